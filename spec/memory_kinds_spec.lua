local cumr = require "cumr"
local features = require "spec.support.features"
local helper = require "spec.support.helper"

local Pool, Pinned = cumr.DeviceMemoryResource, cumr.PinnedMemoryResource
local Managed = cumr.ManagedMemoryResource
local raises, MiB = helper.raises, helper.MiB

local function refuses(Class, options, ...)
  raises(function()
    Class:new(0, options)
  end, ...)
end

describe("a PinnedMemoryResource", function()
  features.it_with_cuda_13("without options borrows the one pinned pool", function()
    local pools = helper.counter("pools")
    local first, second = Pinned:new(0), Pinned:new(0)
    assert.same({ second.handle, false, 0 }, { first.handle, first.is_handle_owned, pools() })
    assert.is_nil(first.numa_id)
  end)

  it("with options owns a pool on a NUMA node, by default the device's", function()
    local pools = helper.counter("pools")
    local nearest, chosen = Pinned:new(0, {}), Pinned:new(0, { numa_id = 0 })
    assert.is_true(nearest.is_handle_owned and nearest.numa_id >= 0)
    assert.same({ 0, 2 }, { chosen.numa_id, pools() })
    assert.same({ false, false }, { chosen.is_mapped, chosen.is_ipc_enabled })
  end)

  it("has a pool's limit, attributes and trim", function()
    local mr = Pinned:new(0, { max_size = "32MiB", release_threshold = "1GiB" })
    assert.equal(1 << 30, mr.attributes.release_threshold)
    local _, message, code = mr:allocate(256 * MiB)
    assert.equal("out_of_memory", code)
    helper.contains(message, "pinned host memory", "max_size")
    local buffer = mr:allocate(MiB)
    assert.equal(MiB, helper.used_bytes(mr))
    buffer:close()
    assert.equal(0, helper.used_bytes(mr))
    mr:trim()
    assert.equal(0, mr.attributes.reserved_mem_current)
  end)

  it("refuses bad options by name", function()
    refuses(Pinned, { numa_id = 999 }, "NUMA node 999")
    refuses(Pinned, { numa_id = 1 << 40 }, "NUMA node 1099511627776")
    refuses(Pinned, { numa_id = -1 }, "numa_id")
    refuses(Pinned, { numa_id = "near" }, "numa_id")
    refuses(Pinned, { ipc_enabled = 1 }, "ipc_enabled", "boolean")
    refuses(Pinned, { node = 0 }, "unknown option 'node'", "numa_id")
  end)
end)

describe("a synchronous resource", function()
  for _, Class in ipairs { cumr.SynchronousMemoryResource, cumr.LegacyPinnedMemoryResource } do
    it("such as " .. Class.__name .. " has no options, no pool and nothing to trim", function()
      refuses(Class, { max_size = 1 }, "there are no options")
      local mr = Class:new(0, {})
      assert.same({}, { mr.handle, mr.attributes, mr.peers })
      local buffer <close> = mr:allocate(4)
      buffer:fill("x")
      mr:trim()
      assert.equal("xxxx", buffer:read())
    end)
  end

  it("allocates during a capture, and frees only after one on any stream", function()
    local allocations, stream = helper.counter(), cumr.device(0):create_stream()
    local graph <close> = stream:begin_capture()
    cumr.SynchronousMemoryResource:new(0):allocate(4, stream):close(stream.device.default_stream)
    assert.equal(1, allocations())
    graph:end_capture()
    assert.equal(0, allocations())
  end)

  helper.it_on_simulator("takes the device's memory, unless it is pinned", function()
    cumr.device(0):sync()
    cumr.sim.configure { memory = "64MiB" }
    local mr = cumr.SynchronousMemoryResource:new(0)
    local first = mr:allocate(48 * MiB)
    assert.equal("out_of_memory", select(3, mr:allocate(48 * MiB)))
    assert.is_userdata((cumr.LegacyPinnedMemoryResource:new(0):allocate(48 * MiB)))
    first:close()
    assert.is_userdata((mr:allocate(48 * MiB)))
  end)
end)

describe("managed memory", function()
  local function allocate(options)
    local buffer = Managed:new(0, options or {}):allocate(2 * MiB)
    buffer.device:sync()
    return buffer
  end

  it("has the preferred location that its resource was given", function()
    assert.is_nil(Managed:new(0).preferred_location)
    for _, location in ipairs { cumr.device(0), "host", { numa_id = 0 } } do
      assert.same(location, Managed:new(0, { preferred_location = location }).preferred_location)
    end
    local buffer <close> = allocate { preferred_location = 0 }
    assert.equal(cumr.device(0), buffer:managed_state().preferred_location)
  end)

  features.it_with_cuda_13("from a pool has attributes, and says why it takes no advice", function()
    local buffer <close> = allocate { pooled = true, preferred_location = 0 }
    assert.equal(2 * MiB, buffer.memory_resource.attributes.used_mem_current)
    assert.equal(cumr.device(0), buffer:managed_state().preferred_location)
    buffer:prefetch("host")
    raises(function()
      buffer:advise { read_mostly = true }
    end, "no advice", "not pooled")
  end)

  it("refuses a location that is none, and a pool's other options", function()
    refuses(Managed, { preferred_location = "cpu" }, "preferred_location", '"host"')
    refuses(Managed, { preferred_location = 63 }, "device 63")
    refuses(Managed, { preferred_location = {} }, "numa_id")
    refuses(Managed, { preferred_location = { numa_id = 0, id = 0 } }, "unknown option 'id'")
    refuses(Managed, { max_size = MiB }, "unknown option 'max_size'")
  end)

  it("keeps its contents wherever it is prefetched", function()
    local buffer <close> = allocate()
    buffer:write("moved")
    for _, location in ipairs { "host", buffer.device } do
      buffer:prefetch(location, buffer.device:create_stream())
      buffer.device:sync()
      assert.equal(location, buffer:managed_state().last_prefetch_location)
      assert.equal("moved", buffer:read(0, 5))
    end
  end)

  it("changes only the advice that is named", function()
    local buffer <close> = allocate()
    local device = buffer.device
    assert.same({ read_mostly = false, accessed_by = {} }, buffer:managed_state())
    buffer:advise { read_mostly = true, preferred_location = "host", accessed_by = { "host", 0 } }
    local all = { read_mostly = true, preferred_location = "host" }
    all.accessed_by = { device, "host" }
    assert.same(all, buffer:managed_state())
    buffer:advise {}
    assert.same(all, buffer:managed_state())
    buffer:advise { preferred_location = false, accessed_by = { device } }
    assert.same({ read_mostly = true, accessed_by = { device } }, buffer:managed_state())
    buffer:advise { read_mostly = false, accessed_by = {} }
    assert.same({ read_mostly = false, accessed_by = {} }, buffer:managed_state())
  end)

  it("applies none of the advice if some is bad", function()
    local buffer <close> = allocate()
    for fragment, advice in pairs {
      ["NUMA"] = { accessed_by = { { numa_id = 0 } } },
      ["accessed_by"] = { accessed_by = "host" },
      ["device 63"] = { preferred_location = 63 },
      ["unknown option 'often'"] = { often = true },
    } do
      advice.read_mostly = true
      raises(function()
        buffer:advise(advice)
      end, fragment)
    end
    assert.is_false(buffer:managed_state().read_mostly)
  end)

  it("is still managed as an adaptor's slice, and when it is empty", function()
    local mr = cumr.Adaptor:new(Managed:new(0, {}))
    local slice = mr:allocate(4 * MiB):slice(2 * MiB, 2 * MiB)
    slice.device:sync()
    for _, buffer in ipairs { slice, mr:allocate(0) } do
      buffer:prefetch(0)
      buffer:advise { read_mostly = true }
      assert.equal(buffer.size > 0, buffer:managed_state().read_mostly)
    end
  end)

  it("is the only memory that takes a prefetch or advice", function()
    local buffer <close> = Pinned:new(0, {}):allocate(4)
    for method, argument in pairs { prefetch = 0, advise = {}, managed_state = false } do
      raises(function()
        buffer[method](buffer, argument)
      end, "not managed memory")
    end
  end)
end)

describe("a pool's peers", function()
  local it = helper.it_on_simulator

  local function peers_of(mr)
    local ids = {}
    for i, device in ipairs(mr:peers()) do
      ids[i] = device.device_id
    end
    return ids
  end

  local function can_fill(buffer, id)
    local stream <close> = cumr.device(id):create_stream()
    local ok = pcall(buffer.fill, buffer, id, stream)
    stream:sync()
    return ok
  end

  it("always have the devices that map the same pinned pool", function()
    cumr.sim.configure { devices = 3 }
    local buffer <close> = assert(Pinned:new(0, { ipc_enabled = true }):allocate(16))
    local descriptor <close> = assert(buffer:ipc_descriptor())
    local first <close> = Pinned:new(1, { ipc_descriptor = descriptor })
    local imported <close> = assert(cumr.Buffer.from_ipc_descriptor(first, descriptor))
    local second <close> = Pinned:new(0, { ipc_descriptor = descriptor, peers = { 2 } })
    assert.same({ 1, 2 }, peers_of(second))
    assert.is_true(can_fill(imported, 1))
  end)

  for _, Class in ipairs { Pool, Pinned } do
    it("are the devices last given to a " .. Class.__name .. ", for old memory too", function()
      cumr.sim.configure { devices = 4 }
      local mr = Class:new(0, { peers = { 1 } })
      local buffer <close> = mr:allocate(4)
      assert.same({ true, false }, { can_fill(buffer, 1), can_fill(buffer, 3) })
      mr:set_peers { 3, cumr.device(2), 3, 0 }
      assert.same({ 2, 3 }, peers_of(mr))
      assert.same({ false, true }, { can_fill(buffer, 1), can_fill(buffer, 3) })
      mr:set_peers {}
      assert.same({}, peers_of(mr))
      assert.is_true(can_fill(buffer, 0))
    end)
  end

  it("need a link to its device, unless the memory is the host's", function()
    cumr.sim.configure { devices = 5 }
    local mr <close> = Pool:new(0, { peers = { 1 } })
    for fragment, devices in pairs {
      ["device 4 does not support peer access to device 0"] = { 2, 4 },
      ["device 5 does not exist"] = { 5 },
      ["devices must be"] = 2,
    } do
      raises(function()
        mr:set_peers(devices)
      end, fragment)
    end
    assert.same({ 1 }, peers_of(mr))
    refuses(Pool, { peers = { 4 } }, "peer access")
    local pinned <close> = Pinned:new(0, { peers = { 4 } })
    assert.same({ 4 }, peers_of(pinned))
  end)

  it("do not pass to the next pool", function()
    cumr.sim.configure { devices = 2 }
    Pool:new(0, { peers = { 1 } }):close()
    assert.same({}, peers_of(Pool:new(0, {})))
  end)

  it("cannot shut another device out of the pinned pool that both have borrowed", function()
    cumr.sim.configure { devices = 2 }
    local first, second = Pinned:new(0), Pinned:new(1)
    raises(function()
      first:set_peers {}
    end, "device 1 cannot lose its access")
    assert.is_true(can_fill(second:allocate(4), 1))
  end)
end)
