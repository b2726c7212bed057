local cumr = require "cumr"
local gate = require "gate"
local helper = require "spec.support.helper"

local Pool, MiB = cumr.DeviceMemoryResource, helper.MiB

describe("a device", function()
  it("is one object, whether it is asked for by number or by default", function()
    local device = cumr.device(0)
    for _, other in ipairs { cumr.device(), cumr.device(device), Pool:new(0).device } do
      assert.is_true(rawequal(device, other))
    end
  end)

  it("tells its number, its name and its memory", function()
    local device = cumr.device(0)
    local free, total = device:memory_info()
    assert.equal(0, device.device_id)
    assert.equal(helper.is_simulated, device.name == "cumr simulator")
    assert.equal("cumr.Device 0 (" .. device.name .. ")", tostring(device))
    assert.is_true(0 < free and free <= total)
  end)

  it("has a default stream, which is not counted and cannot be closed", function()
    local device, streams = cumr.device(0), helper.counter("streams")
    local stream = device.default_stream
    assert.equal(0, streams())
    stream:close()
    assert.equal(stream, device.default_stream)
    assert.same({ device, false }, { stream.device, stream.is_closed })
  end)
end)

describe("a stream", function()
  for _, ending in ipairs(helper.endings) do
    it("has a handle and a device, and is destroyed on " .. ending.name, function()
      local streams = helper.counter("streams")
      ending.release(function()
        local stream = cumr.device(0):create_stream()
        assert.equal("integer", math.type(stream.handle))
        assert.same({ cumr.device(0), 1 }, { stream.device, streams() })
        return stream
      end)
      assert.equal(0, streams())
    end)
  end

  it("has an id that is never reused", function()
    local seen = { [cumr.device(0).default_stream.id] = true }
    for _ = 1, 100 do
      local stream <close> = cumr.device(0):create_stream()
      assert.is_nil(seen[stream.id])
      seen[stream.id] = true
    end
  end)

  it("equals another object for the same stream, and nothing else", function()
    local device, mr = cumr.device(0), helper.recording_pool()
    local stream = device:create_stream()
    local buffer = mr:allocate(256, stream)
    stream:close()
    buffer:close()
    assert.is_false(rawequal(stream, mr.releases[1][3]))
    assert.is_true(stream == mr.releases[1][3])
    for _, other in ipairs { device:create_stream(), device.default_stream, device, io.stdout } do
      assert.is_false(stream == other or other == stream)
    end
  end)

  it("waits for another's work without making the host wait", function()
    local device = cumr.device(0)
    local first, second = device:create_stream(), device:create_stream()
    local buffer = Pool:new(device):allocate(4, second)
    buffer:fill("0")
    second:sync()
    local open = gate.hold(first.handle)
    buffer:fill("1", first)
    second:wait(first)
    buffer:fill("2", second)
    assert.is_true(open(), "the host waited for the stream")
    first:sync()
    assert.equal("2222", buffer:read())
  end)
end)

describe("with several devices,", function()
  local it = helper.it_on_simulator

  it("each resource takes memory from its own, and releases on its default stream", function()
    cumr.sim.configure { devices = 3 }
    assert.equal(3, cumr.device_count())
    for number, Base in ipairs { Pool, cumr.VirtualMemoryResource } do
      local device, untouched = cumr.device(number), cumr.device(0):memory_info()
      local mr, free = helper.recording(Base):new(number), device:memory_info()
      local buffer = mr:allocate(64 * MiB)
      assert.same({ number, device }, { device.device_id, buffer.device })
      assert.equal(device, cumr.Buffer.from_handle(buffer.ptr, 1).device)
      assert.equal(free - 64 * MiB, (device:memory_info()))
      assert.equal(untouched, (cumr.device(0):memory_info()))
      buffer:close()
      assert.equal(device.default_stream, mr.releases[1][3])
      assert.not_equal(cumr.device(0).default_stream, mr.releases[1][3])
      device:sync()
    end
  end)

  it("a buffer is copied from one to another, after a wait between them", function()
    cumr.sim.configure { devices = 2 }
    local near, far = cumr.device(0):create_stream(), cumr.device(1):create_stream()
    local source, target = Pool:new(0):allocate(4, near), Pool:new(1):allocate(4, far)
    cumr.sim.hold(near)
    source:fill("x")
    far:wait(near)
    target:copy_from(source)
    cumr.sim.resume(near)
    assert.equal("xxxx", target:read())
  end)

  it("a buffer that is adopted from another device stays on that one", function()
    cumr.sim.configure { devices = 2 }
    local upstream = helper.recording(Pool):new(1, {})
    local buffer = Pool:new(0):adopt(upstream:allocate(4))
    assert.equal(cumr.device(1), buffer.device)
    buffer:close()
    assert.equal(cumr.device(1).default_stream, upstream.releases[1][3])
  end)
end)
