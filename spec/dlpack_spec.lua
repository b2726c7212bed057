-- The fields and the deleter are for C to see, in spec/c/dlpack_test.c.
local cumr = require "cumr"
local helper = require "spec.support.helper"

local Pool, raises = cumr.DeviceMemoryResource, helper.raises

describe("a DLPack tensor", function()
  it("has an address until it is closed", function()
    local tensor = Pool:new(0):allocate(8):to_dlpack { dtype = "float64", shape = {} }
    assert.same({ "integer", false }, { math.type(tensor.handle), tensor.is_closed })
    tensor:close()
    tensor:close()
    assert.is_true(tensor.is_closed)
    raises(function()
      return tensor.handle
    end, "the tensor is closed")
    raises(function()
      tensor:detach()
    end, "the tensor is closed")
  end)

  it("is refused for bad options, and then holds nothing", function()
    local mr, closed = helper.recording_pool(), cumr.device(0):create_stream()
    local buffer = mr:allocate(6)
    closed:close()
    for fragment, options in pairs {
      ["options must be a table"] = "float32",
      ["unknown option 'type'"] = { type = "int8" },
      ["dtype must be"] = { dtype = 8 },
      ["unknown dtype 'half'"] = { dtype = "half" },
      ["give a shape"] = { dtype = "int32" },
      ["shape must be"] = { shape = 6 },
      ["an extent of shape"] = { shape = { 2, -3 } },
      ["more elements than the 6"] = { shape = { math.maxinteger, 4 } },
      ["64"] = { shape = { ("\1"):rep(65):byte(1, -1) } },
      ["stream is closed"] = { stream = closed },
    } do
      raises(function()
        buffer:to_dlpack(options)
      end, fragment)
    end
    buffer:close()
    assert.equal(1, #mr.releases)
    raises(function()
      buffer:to_dlpack()
    end, "the buffer is closed")
  end)

  it("keeps the buffer's owner from the collector", function()
    local backing, owners = Pool:new(0):allocate(4), setmetatable({}, { __mode = "k" })
    local tensor
    helper.drop(function()
      local owner = {}
      owners[owner] = true
      tensor = cumr.Buffer.from_handle(backing.ptr, 4, { owner = owner }):to_dlpack()
    end)
    cumr.collect()
    cumr.collect()
    assert.is_table((next(owners)))
    tensor:close()
    cumr.collect()
    assert.is_nil((next(owners)))
  end)

  helper.it_on_simulator("orders its stream between the buffer's and the release", function()
    local device, mr = cumr.device(0), Pool:new(0, {})
    local producer, consumer = device:create_stream(), device:create_stream()
    local buffer, stalls = mr:allocate(2, producer), cumr.sim.stalls()
    cumr.sim.hold(producer)
    buffer:fill("p")
    local tensor = buffer:to_dlpack { stream = consumer }
    assert.same({ "pp", stalls + 1 }, { buffer:read(0, 2, consumer), cumr.sim.stalls() })
    buffer:close()
    cumr.sim.hold(consumer)
    tensor:close()
    producer:sync()
    assert.equal(stalls + 2, cumr.sim.stalls())
  end)
end)

describe("memory that nobody can reach", function()
  it("is not exported, if its resource says so", function()
    local Nowhere = cumr.MemoryResource:extend("Nowhere")
    Nowhere.is_device_accessible, Nowhere.is_host_accessible = false, false
    function Nowhere.deallocate() end
    local buffer <close> = cumr.Buffer.from_handle(4096, 8, { mr = Nowhere:new() })
    helper.raises(function()
      buffer:to_dlpack()
    end, "neither the host nor a device")
  end)

  helper.it_on_simulator("is not exported, if its own device has no access", function()
    cumr.sim.configure { devices = 2 }
    local mr <close> = cumr.VirtualMemoryResource:new(0, { self_access = "none", peers = { 1 } })
    local buffer <close> = mr:allocate(8)
    helper.raises(function()
      buffer:to_dlpack()
    end, "cannot read")
  end)
end)
