-- The four adaptors on one another, over each kind of source. conformance_spec.lua has each alone.
local cumr = require "cumr"
local helper = require "spec.support.helper"

local Numbers = cumr.MemoryResource:extend("Numbers")

function Numbers:allocate(size)
  self.last = (self.last or 0) + 4096
  return cumr.Buffer.from_handle(self.last, size, { mr = self })
end

function Numbers.deallocate() end

local sources = {
  ["a pool"] = cumr.DeviceMemoryResource,
  ["the cache"] = cumr.CachingMemoryResource,
  ["VMM"] = cumr.VirtualMemoryResource,
  ["legacy pinned memory"] = cumr.LegacyPinnedMemoryResource,
  ["a resource written in Lua"] = Numbers,
}

local names = { "Quota", "Stats", "Faults", "Trace" }

describe("all four adaptors, subclassed,", function()
  for source, Source in pairs(sources) do
    it("see an allocation once over " .. source .. ", whichever is on top", function()
      for turn = 1, #names do
        local mr, layers, allocations = helper.recording(Source):new(0), {}, helper.counter()
        layers.source = mr
        for place = 1, #names do
          local name = names[(turn + place) % #names + 1]
          mr = helper.recording(cumr[name]):new(mr)
          layers[name] = mr
        end
        local buffer = cumr.with_tag("a/x", mr.allocate, mr, 100)
        assert.same({ 1, "a/x" }, { allocations(), buffer.tag })
        local charge = Source == cumr.VirtualMemoryResource and 2 << 20 or 100
        assert.equal(charge, layers.Quota:usage("a").used_bytes)
        assert.equal(100, layers.Stats:snapshot().by_tag.a.current_bytes)
        buffer:close()
        assert.same({ 0, 0 }, { allocations(), layers.Quota:usage().used_bytes })
        assert.same({ 1, 2 }, { layers.Faults:counts().candidates, #layers.Trace:events() })
        for _, layer in pairs(layers) do
          assert.equal(1, #layer.releases)
        end
      end
    end)
  end

  it("pass a trim on to the cache", function()
    local cache = cumr.CachingMemoryResource:new(0)
    local mr = cache
    for _, name in ipairs(names) do
      mr = cumr[name]:extend():new(mr)
    end
    mr:allocate(100):close()
    mr.device:sync()
    assert.is_true(cache:usage().reserved_bytes > 0)
    mr:trim()
    assert.equal(0, cache:usage().reserved_bytes)
  end)
end)
