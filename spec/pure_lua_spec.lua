local cumr = require "cumr"
local helper = require "spec.support.helper"
local process = require "spec.support.process"

-- It hands out numbers that are no addresses, and so nobody may touch them.
local Numbers = helper.recording(cumr.MemoryResource, true)

function Numbers:allocate(size, stream)
  self.last = (self.last or 0) + 4096
  return cumr.Buffer.from_handle(self.last, size, { mr = self, stream = stream })
end

local function memory_of(object)
  return { object.device, object.is_device_accessible, object.is_host_accessible }
end

describe("a resource written wholly in Lua", function()
  for _, ending in ipairs(helper.endings) do
    it("gets its deallocate, with no stream, on " .. ending.name, function()
      local mr, allocations = Numbers:new(), helper.counter()
      ending.release(function()
        local buffer = mr:allocate(100)
        assert.equal(mr, buffer.memory_resource)
        assert.equal(1, allocations())
        return buffer
      end)
      assert.same({ { 4096, 100 } }, mr.releases)
      assert.equal(0, allocations())
    end)
  end

  for _, backend in ipairs { "cuda", "auto" } do
    it("works without loading a driver when the back end is " .. backend, function()
      process.prints("4096\t100\tnil\nallocations\t0\ndriver\tfalse\n", process.run {
        process.lua, "spec/fixtures/lua/pure_resource.lua", env = { CUMR_BACKEND = backend },
      })
    end)
  end

  it("works as a table with a hand-made metatable, without new", function()
    local mr = setmetatable({ releases = {} }, { __index = Numbers })
    mr:allocate(100):close()
    assert.same({ { 4096, 100 } }, mr.releases)
  end)

  it("is host memory of no device unless it says otherwise", function()
    local mr = Numbers:new()
    assert.same({ nil, false, true }, memory_of(mr))
    assert.same({ nil, false, true }, memory_of(mr:allocate(8)))
  end)

  it("passes the device and the access that it sets on to its buffers", function()
    local device = cumr.device(0)
    local Shared = Numbers:extend("Shared")
    function Shared:init(is_host_accessible)
      Numbers.init(self)
      self.device, self.is_device_accessible = device, true
      self.is_host_accessible = is_host_accessible
    end
    for _, is_host_accessible in ipairs { false, true } do
      local mr = Shared:new(is_host_accessible)
      local buffer = mr:allocate(8)
      assert.same({ device, true, is_host_accessible }, memory_of(buffer))
      buffer:close()
      assert.same({ { 4096, 8, device.default_stream } }, mr.releases)
    end
  end)

  it("may hand a pointer out again once its deallocate has returned, at any size", function()
    local mr = Numbers:new()
    for _, size in ipairs { 8, 800 } do
      cumr.Buffer.from_handle(4096, size, { mr = mr }):close()
    end
    assert.same({ { 4096, 8 }, { 4096, 800 } }, mr.releases)
  end)

  it("can be the upstream of an adaptor", function()
    local upstream = Numbers:new()
    local adaptor = helper.recording(cumr.Adaptor):new(upstream)
    adaptor:allocate(100):close()
    assert.same({ nil, false, true }, memory_of(adaptor))
    assert.same({ { 4096, 100 } }, adaptor.releases)
    assert.same({ { 4096, 100 } }, upstream.releases)
  end)

  it("gets an error, not a crash, when its made-up address is touched", function()
    local buffer = Numbers:new():allocate(8)
    for method, argument in pairs { read = 0, write = "x", fill = 0 } do
      helper.raises(function()
        buffer[method](buffer, argument)
      end, "not host memory")
    end
  end)

  it("must define allocate, since MemoryResource is abstract", function()
    helper.raises(function()
      cumr.MemoryResource:new():allocate(8)
    end, "abstract", "allocate")
  end)
end)
