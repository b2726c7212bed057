local cumr = require "cumr"
local helper = require "spec.support.helper"

local Pool, MiB = cumr.DeviceMemoryResource, helper.MiB

local function reserved_after_use(mr, size)
  mr:allocate(size):close()
  mr.device:sync()
  return mr.attributes.reserved_mem_current
end

describe("a DeviceMemoryResource", function()
  it("without options borrows the device's pool, which is neither counted nor destroyed", function()
    local pools = helper.counter("pools")
    local first, second = Pool:new(0), Pool:new(0)
    assert.equal(first.handle, second.handle)
    assert.equal(0, pools())
    first:close()
    assert.equal(256, second:allocate(256).size)
  end)

  for _, ending in ipairs(helper.endings) do
    it("with options, even none, owns a new pool until " .. ending.name, function()
      local pools = helper.counter("pools")
      ending.release(function()
        local mr = Pool:new(0, {})
        assert.not_equal(Pool:new(0).handle, mr.handle)
        assert.equal(1, pools())
        return mr
      end)
      assert.equal(0, pools())
    end)
  end

  it("gives no more than max_size", function()
    local mr = Pool:new(0, { max_size = "64MiB" })
    assert.equal("out_of_memory", select(3, mr:allocate(65 * MiB)))
    assert.is_userdata((mr:allocate(48 * MiB)))
  end)

  it("keeps its memory by default, until it is trimmed", function()
    local mr = Pool:new(0, {})
    assert.equal(math.maxinteger, mr.attributes.release_threshold)
    assert.is_true(reserved_after_use(mr, 96 * MiB) >= 96 * MiB)
    mr:trim("1GiB")
    assert.is_true(mr.attributes.reserved_mem_current >= 96 * MiB)
    mr:trim()
    assert.equal(0, mr.attributes.reserved_mem_current)
  end)

  it("is trimmed through an adaptor, but not of memory in use", function()
    local mr = Pool:new(0, {})
    local buffer = mr:allocate(4)
    buffer:write("safe")
    local before = reserved_after_use(mr, 96 * MiB)
    cumr.Adaptor:new(mr):trim()
    assert.is_true(mr.attributes.reserved_mem_current < before)
    assert.equal("safe", buffer:read())
  end)

  it("gives memory above release_threshold back at a sync", function()
    assert.equal(0, reserved_after_use(Pool:new(0, { release_threshold = 0 }), MiB))
    assert.is_true(reserved_after_use(Pool:new(0, { release_threshold = "64MiB" }), MiB) >= MiB)
  end)
end)

describe("a pool for IPC", function()
  helper.it_on_simulator("waits at its end for a block that another pool has freed", function()
    local stream <close> = cumr.device(0):create_stream()
    local other <close> = cumr.DeviceMemoryResource:new(0)
    local mr, stalls = cumr.DeviceMemoryResource:new(0, { ipc_enabled = true }), cumr.sim.stalls()
    local ptr, size = mr:allocate(1024, stream):detach()
    cumr.sim.hold(stream)
    cumr.Buffer.from_handle(ptr, size, { mr = other, stream = stream }):close()
    mr:close()
    assert.equal(stalls + 1, cumr.sim.stalls())
  end)
end)

describe("a pool's attributes", function()
  it("follow its use, and a high-water mark can be reset", function()
    local mr = Pool:new(0, {})
    local attributes = mr.attributes
    local _ <close> = mr:allocate(MiB)
    mr:allocate(2 * MiB):close()
    assert.same({ MiB, 3 * MiB }, { helper.used_bytes(mr), attributes.used_mem_high })
    attributes.used_mem_high = 0
    assert.is_true(attributes.used_mem_high <= MiB)
  end)

  it("can be set and listed", function()
    local attributes, listed = Pool:new(0, {}).attributes, {}
    attributes.release_threshold = "1.5 KiB"
    attributes.reuse_allow_opportunistic = false
    for name, value in pairs(attributes) do
      listed[name] = value
    end
    assert.same({
      release_threshold = 1536,
      reserved_mem_current = 0,
      reserved_mem_high = 0,
      reuse_allow_internal_dependencies = true,
      reuse_allow_opportunistic = false,
      reuse_follow_event_dependencies = true,
      used_mem_current = 0,
      used_mem_high = 0,
    }, listed)
  end)

  it("can be read after the resource's close, for as long as a buffer keeps the pool", function()
    local mr = Pool:new(0, {})
    local buffer = mr:allocate(MiB)
    mr:close()
    assert.same({ true, MiB }, { mr.is_closed, helper.used_bytes(mr) })
    buffer:close()
    helper.raises(function()
      helper.used_bytes(mr)
    end, "the resource is closed")
  end)
end)

describe("a VirtualMemoryResource", function()
  it("holds a reservation and a physical allocation for each buffer", function()
    local mr = cumr.VirtualMemoryResource:new(0)
    local ranges, physical = helper.counter("reservations"), helper.counter("physical_allocations")
    local first, second = mr:allocate(1), mr:allocate(3 * MiB)
    assert.same({ 2, 2 }, { ranges(), physical() })
    first:close()
    assert.same({ 1, 1 }, { ranges(), physical() })
    second:close()
    assert.same({ 0, 0 }, { ranges(), physical() })
  end)
end)

describe("a closed resource", function()
  it("has no pool's handle, but keeps a field of that name that is the script's", function()
    local pool, own = cumr.DeviceMemoryResource:new(0, {}), cumr.MemoryResource:new()
    own.handle = pool.handle
    pool:close()
    own:close()
    assert.is_nil(pool.handle)
    assert.is_number(own.handle)
  end)
end)
