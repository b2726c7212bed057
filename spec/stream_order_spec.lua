local cumr = require "cumr"
local gate = require "gate"
local helper = require "spec.support.helper"

local SIZE = 4096

describe("the stream of a release", function()
  -- Streams are named by number, and 0 is the device's default.
  for _, case in ipairs {
    { "the device's default if none was ever given", expected = 0 },
    { "the allocation's", allocated = 1, expected = 1 },
    { "the one set on the buffer before the allocation's", allocated = 1, set = 2, expected = 2 },
    { "the one given to close before all others", allocated = 1, set = 2, given = 3, expected = 3 },
    { "the default stream if that is given", allocated = 1, given = 0, expected = 0 },
  } do
    it("is " .. case[1] .. ", through an adaptor too", function()
      local device, pool = cumr.device(0), helper.recording_pool()
      local adaptor = helper.recording(cumr.Adaptor):new(pool)
      local streams = { [0] = device.default_stream }
      for number = 1, 3 do
        streams[number] = device:create_stream()
      end
      for _, mr in ipairs { pool, adaptor } do
        local buffer = mr:allocate(SIZE, streams[case.allocated])
        device:sync()
        if case.set then
          buffer:set_deallocation_stream(streams[case.set])
        end
        buffer:close(streams[case.given])
      end
      local expected = streams[case.expected]
      assert.same(
        { expected, expected, expected },
        { pool.releases[1][3], adaptor.releases[1][3], pool.releases[2][3] }
      )
    end)
  end

  for _, ending in ipairs(helper.endings) do
    it("is the one set on the buffer on " .. ending.name, function()
      local mr, stream = helper.recording_pool(), cumr.device(0):create_stream()
      ending.release(function()
        local buffer = mr:allocate(SIZE)
        buffer:set_deallocation_stream(stream)
        return buffer
      end)
      assert.equal(stream, mr.releases[1][3])
    end)
  end

  it("stays good for a policy that keeps the block, after the caller has closed it", function()
    local device = cumr.device(0)
    local mr = helper.recording(cumr.DeviceMemoryResource, true):new(device, {})
    do
      local stream <close> = device:create_stream()
      mr:allocate(SIZE, stream):close()
    end
    local ptr, size, released_on = table.unpack(mr.releases[1])
    device.default_stream:wait(released_on)
    cumr.DeviceMemoryResource.deallocate(mr, ptr, size, released_on)
    assert.equal(0, helper.used_bytes(mr))
  end)

  it("is upstream the one that an adaptor's override passes to its base", function()
    local pool, stream = helper.recording_pool(), cumr.device(0):create_stream()
    local adaptor = cumr.Adaptor:new(pool)
    function adaptor:deallocate(ptr, size)
      return cumr.Adaptor.deallocate(self, ptr, size, stream)
    end
    adaptor:allocate(SIZE):close()
    assert.equal(stream, pool.releases[1][3])
  end)
end)

describe("with the allocation's stream held back,", function()
  -- Everything is done once beforehand, so that the driver has no reason of its own to wait.
  local function prepare(Class)
    local device = cumr.device(0)
    local pool, held, other = Class:new(device, {}), device:create_stream(), device:create_stream()
    pool.attributes.reuse_allow_internal_dependencies = false
    local witness = pool:allocate(SIZE, held)
    for _, stream in ipairs { held, other } do
      local scratch <close> = pool:allocate(SIZE, stream)
      device:sync()
      scratch:fill(0)
      scratch:copy_to(witness)
    end
    device:sync()
    return pool, held, other, witness
  end

  for name, Class in pairs {
    ["a plain pool"] = cumr.DeviceMemoryResource,
    ["an overridden deallocate"] = helper.recording(cumr.DeviceMemoryResource),
  } do
    for _, ending in ipairs(helper.endings) do
      it(("%s gives no other stream the block after %s"):format(name, ending.name), function()
        local pool, held, other, witness = prepare(Class)
        local open, ptr
        ending.release(function()
          local buffer = pool:allocate(SIZE, held)
          ptr = buffer.ptr
          buffer:write(("a"):rep(SIZE))
          open = gate.hold(held.handle)
          buffer:copy_to(witness)
          return buffer
        end)
        local rival = pool:allocate(SIZE, other)
        rival:fill("b")
        other:sync()
        assert.is_true(open(), "the host waited for the stream")
        assert.not_equal(ptr, rival.ptr)
        assert.equal(("a"):rep(SIZE), witness:read())
      end)
    end
  end

  helper.it_on_simulator("a release on a stream that runs frees the block at once", function()
    local pool, held, other = prepare(cumr.DeviceMemoryResource)
    local buffer = pool:allocate(SIZE, held)
    local ptr, open = buffer.ptr, gate.hold(held.handle)
    buffer:close(other)
    assert.equal(ptr, pool:allocate(SIZE, other).ptr)
    assert.is_true(open())
  end)

  it("a parent's release waits for the work of a slice that was closed on that stream", function()
    local pool, held, other, witness = prepare(cumr.DeviceMemoryResource)
    local parent = pool:allocate(SIZE, other)
    parent:write(("a"):rep(SIZE))
    local slice, open = parent:slice(0, SIZE), gate.hold(held.handle)
    slice:copy_to(witness, held)
    slice:close(held)
    parent:close()
    pool:allocate(SIZE, other):fill("b")
    assert.is_true(open(), "the host waited for the stream")
    assert.equal(("a"):rep(SIZE), witness:read())
  end)

  it("a kept block is safe to reuse on another stream after wait", function()
    local pool, held, other, witness = prepare(helper.recording(cumr.DeviceMemoryResource, true))
    local first = pool:allocate(SIZE, held)
    first:write(("a"):rep(SIZE))
    local open = gate.hold(held.handle)
    first:copy_to(witness)
    first:close()
    local ptr, size, released_on = table.unpack(table.remove(pool.releases))
    other:wait(released_on)
    local second = cumr.Buffer.from_handle(ptr, size, { mr = pool, stream = other })
    second:fill("b")
    assert.is_true(open(), "the host waited for the stream")
    assert.equal(("a"):rep(SIZE), witness:read())
    assert.equal(("b"):rep(SIZE), second:read())
  end)

  it("a virtual memory release waits for the stream before it unmaps", function()
    local _, held, _, witness = prepare(cumr.DeviceMemoryResource)
    local buffer = cumr.VirtualMemoryResource:new(0):allocate(SIZE, held)
    buffer:write(("a"):rep(SIZE))
    local open = gate.hold(held.handle)
    buffer:copy_to(witness)
    buffer:close()
    assert.is_false(open(), "the host did not wait for the stream")
    assert.equal(("a"):rep(SIZE), witness:read())
  end)
end)
