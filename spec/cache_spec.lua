local cumr = require "cumr"
local gate = require "gate"
local helper = require "spec.support.helper"

local Cache, KiB, MiB = cumr.CachingMemoryResource, helper.KiB, helper.MiB
local SIZES = { small = 4 * KiB, large = 4 * MiB }

describe("CachingMemoryResource", function()
  it("refuses bad options", function()
    for fragment, options in pairs {
      ["limit"] = { limt = "1GiB" },
      ["more than 0"] = { limit = 0 },
      ["2 MiB"] = { limit = "1MiB" },
      ["lots"] = { limit = "lots" },
      ["-1"] = { limit = -1 },
      ["150%"] = { limit = "150%" },
      ["write a share"] = { limit = 0.5 },
    } do
      helper.raises(function()
        Cache:new(0, options)
      end, fragment)
    end
  end)

  it("gives its figures, and trims down to what it is told to keep", function()
    local mr = Cache:new(0, { limit = "64MiB" })
    local hole, kept = mr:allocate(6 * MiB), mr:allocate(2 * MiB - 1)
    hole:close()
    assert.same({
      live_bytes = kept.size,
      reserved_bytes = 8 * MiB,
      pending_bytes = 0,
      sleeping_bytes = 0,
      largest_free_block = 6 * MiB,
    }, mr:usage())
    mr:trim("4MiB")
    assert.equal(4 * MiB, mr:usage().reserved_bytes)
    cumr.Adaptor:new(mr):trim()
    assert.equal(2 * MiB, mr:usage().reserved_bytes)
  end)

  it("takes a share of the device as its limit", function()
    local _, total = cumr.device(0):memory_info()
    local mr <close> = Cache:new(0, { limit = "1%" })
    assert.is_nil((mr:allocate(total // 100 + 1)))
    assert(mr:allocate(total // 101 - 4 * MiB)):close()
  end)

  it("has no figures once closed, nor for another kind of resource", function()
    local mr = Cache:new(0)
    mr:close()
    helper.raises(function()
      mr:usage()
    end, "closed")
    helper.raises(function()
      Cache.usage(cumr.VirtualMemoryResource:new(0))
    end, "is no CachingMemoryResource")
  end)

  it("collects garbage, then asks on_exhausted, then fails with its figures", function()
    local mr = Cache:new(0, { limit = "8MiB" })
    local on_exhausted = stub(mr, "on_exhausted")
    collectgarbage("stop")
    helper.drop(mr.allocate, mr, 6 * MiB)
    local _ <close> = assert(mr:allocate(6 * MiB))
    assert.stub(on_exhausted).was_not_called()
    local buffer, message, code = mr:allocate(4 * MiB)
    assert.same({ nil, "out_of_memory" }, { buffer, code })
    assert.stub(on_exhausted).was_called(1)
    helper.contains(message, 4 * MiB .. " bytes", "6.00 MiB live", "limit is 8.00 MiB")
  end)

  it("adopts the buffer that on_exhausted returns, which its figures leave out", function()
    local mr, spare = Cache:new(0, { limit = "2MiB" }), helper.recording_pool()
    function mr.on_exhausted(_, size, stream)
      return spare:allocate(size, stream)
    end
    local buffer = mr:allocate(4 * MiB)
    assert.equal(mr, buffer.memory_resource)
    assert.equal(0, mr:usage().live_bytes)
    buffer:record_stream(mr.device:create_stream())
    buffer:close()
    assert.equal(1, #spare.releases)
  end)

  for kind, size in pairs(SIZES) do
    for _, ending in ipairs(helper.endings) do
      it(("runs a subclass's deallocate for a %s block on %s"):format(kind, ending.name), function()
        local mr, stream, ptr = helper.recording(Cache):new(0), cumr.device(0):create_stream(), nil
        ending.release(function()
          local buffer = mr:allocate(size, stream)
          ptr = buffer.ptr
          return buffer
        end)
        assert.same({ { ptr, size, stream } }, mr.releases)
        assert.equal(0, mr:usage().live_bytes)
        assert.equal(ptr, mr:allocate(size, stream).ptr)
      end)
    end

    it("takes back part of a detached " .. kind .. " block, and frees it whole", function()
      local mr = Cache:new(0)
      local ptr = mr:allocate(size):detach()
      local buffer = cumr.Buffer.from_handle(ptr, 1, { mr = mr })
      helper.raises(function()
        cumr.Buffer.from_handle(ptr, 1, { mr = mr })
      end, "out")
      assert.equal(size, mr:usage().live_bytes)
      buffer:close()
      assert.equal(0, mr:usage().live_bytes)
    end)
  end
end)

describe("record_stream", function()
  local function reusing(Base)
    local Reusing = Base:extend("Reusing")
    function Reusing:deallocate(ptr)
      self.kept = ptr
    end
    function Reusing:allocate(size, stream)
      return self.kept and cumr.Buffer.from_handle(self.kept, size, { mr = self, stream = stream })
        or Base.allocate(self, size, stream)
    end
    return Reusing
  end

  for name, make in pairs {
    ["a cache"] = function()
      return Cache:new(0)
    end,
    ["a pool"] = helper.recording_pool,
    ["an adapted cache"] = function()
      return helper.recording(cumr.Adaptor):new(Cache:new(0))
    end,
    ["a script that reuses a cache's blocks"] = function()
      return reusing(Cache):new(0)
    end,
  } do
    it("keeps " .. name .. " from overwriting what a side stream has yet to read", function()
      local mr, device = make(), cumr.device(0)
      local home, side = device:create_stream(), device:create_stream()
      local buffer, copy = mr:allocate(KiB, home), cumr.DeviceMemoryResource:new(0):allocate(KiB)
      device:sync()
      copy:copy_from(buffer, home)
      buffer:write(("o"):rep(KiB), 0, home)
      copy:fill(0, home)
      device:sync()
      local slice = buffer:slice(0, 1)
      slice:record_stream(side)
      slice:close()
      local open = gate.hold(side.handle)
      copy:copy_from(buffer, side)
      buffer:close()
      local later <close> = mr:allocate(KiB, home)
      later:fill(1, home)
      assert.is_true(open())
      device:sync()
      assert.equal(("o"):rep(KiB), copy:read())
    end)
  end

  it("needs an open buffer and a stream", function()
    local buffer = Cache:new(0):allocate(KiB)
    helper.raises(function()
      buffer:record_stream("side")
    end, "stream")
    buffer:close()
    helper.raises(function()
      buffer:record_stream(cumr.device(0).default_stream)
    end, "closed")
  end)

  it("gives a capture what a long warm-up has freed", function()
    local mr <close> = cumr.CachingMemoryResource:new(0, { limit = "64MiB" })
    local stream <close> = cumr.device(0):create_stream()
    for _ = 1, 600 do
      assert(mr:allocate(48 << 20, stream)):close()
    end
    stream:sync()
    local _ <close> = stream:begin_capture()
    assert(mr:allocate(48 << 20, stream)):close()
  end)
end)
