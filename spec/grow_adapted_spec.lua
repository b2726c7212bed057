-- Growing a Buffer that has come through adaptors.
local cumr = require "cumr"
local helper = require "spec.support.helper"

local PAGE = 2 * helper.MiB

describe("a Buffer under a Quota and Stats", function()
  local source, stats, mr

  local function charged()
    return { mr:usage("t").used_bytes, stats:snapshot().by_tag.t.current_bytes }
  end

  local function allocate(size, from)
    local buffer = assert(cumr.with_tag("t", mr.allocate, from or mr, size))
    buffer:write("kept")
    return buffer
  end

  before_each(function()
    source = cumr.VirtualMemoryResource:new(0)
    stats = cumr.Stats:new(source, { track_live = true })
    mr = cumr.Quota:new(stats, { limit = 4 * PAGE })
  end)

  after_each(function()
    source, stats, mr = nil, nil, nil
  end)

  it("grows in place, and is charged once for its new size", function()
    local small = allocate(2 * PAGE)
    local large = assert(source:modify_allocation(small, 4 * PAGE - 1))
    assert.same({ small.ptr, "kept", "t" }, { large.ptr, large:read(0, 4), large.tag })
    assert.equal(mr, large.memory_resource)
    assert.same({ { 4 * PAGE, 4 * PAGE - 1 }, 1 }, { charged(), #stats:live_allocations() })
    small:close()
    assert.same({ 4 * PAGE, 4 * PAGE - 1 }, charged())
    large:close()
    assert.same({ 0, 0 }, charged())
  end)

  it("stays charged until the original is closed too, also if it has moved", function()
    local small = allocate(PAGE)
    local moved = assert(mr:modify_allocation(small, 4 * PAGE))
    assert.not_equal(small.ptr, moved.ptr)
    moved:close()
    assert.same({ { 4 * PAGE, 4 * PAGE }, "kept" }, { charged(), small:read(0, 4) })
    small:close()
    assert.same({ 0, 0 }, charged())
  end)

  it("is refused past the limit, and left as it was", function()
    local buffer <close> = allocate(PAGE)
    local _, message, code = mr:modify_allocation(buffer, 4 * PAGE + 1)
    helper.contains(message, "quota exceeded: tag 't'")
    assert.same({ "refused", { PAGE, PAGE } }, { code, charged() })
    mr:set_limit(nil)
    assert.equal("out_of_memory", select(3, mr:modify_allocation(buffer, helper.ABSURD_SIZE)))
    assert.same({ PAGE, PAGE }, charged())
    assert(mr:modify_allocation(buffer, 2 * PAGE)):close()
  end)

  it("grows only as the newest of its line", function()
    local first <close> = allocate(1024)
    local newest = first
    for size = 1025, 2000 do
      newest = assert(mr:modify_allocation(newest, size))
    end
    helper.raises(function() mr:modify_allocation(first, PAGE) end, "grown already")
    assert.same({ PAGE, 2000 }, charged())
  end)

  it("sleeps with its charge", function()
    local _ <close> = assert(mr:modify_allocation(allocate(PAGE), 2 * PAGE))
    assert.same({ 2 * PAGE, 0, 2 * PAGE }, { mr:sleep(), mr:usage().used_bytes, mr:wake() })
    assert.same({ 2 * PAGE, 2 * PAGE }, charged())
  end)

  it("is a release and an allocation to a Trace, and two Buffers to an override", function()
    local trace = cumr.Trace:new(cumr.Router:new(mr))
    local top = helper.recording(cumr.Adaptor):new(trace)
    local small = allocate(PAGE, top)
    local large = assert(top:modify_allocation(small, 2 * PAGE))
    large:close()
    small:close()
    local rows = {}
    for index, event in ipairs(trace:events()) do
      rows[index] = event.action .. " " .. event.size // PAGE
    end
    assert.same({ "allocate 1", "free 1", "allocate 2", "free 2" }, rows)
    assert.same({ PAGE, 2 * PAGE, { 0, 0 } }, { top.releases[1][2], top.releases[2][2], charged() })
  end)

  it("must be of virtual memory, and have passed the resource that is asked", function()
    local cached = cumr.Quota:new(cumr.CachingMemoryResource:new(0))
    helper.raises(function() cached:modify_allocation(cached:allocate(1), 2) end,
      "from a CachingMemoryResource")
    helper.raises(function() mr:modify_allocation(source:allocate(1), 2) end, "not this resource's")
  end)
end)
