-- Sleep by tag on the cache. Under the limit here, all pages have 2 MiB.
local cumr = require "cumr"
local gate = require "gate"
local helper = require "spec.support.helper"

local MIB, PAGE = helper.MiB, 2 * helper.MiB
local Cache = cumr.CachingMemoryResource

cumr.let_sleep("a")
cumr.let_sleep("a/kv", { discard = true })
cumr.let_sleep("each/*")

describe("a tag that may sleep on the cache", function()
  local mr, pages

  local function allocate(tag, text, size, stream)
    local buffer = assert(cumr.with_tag(tag, mr.allocate, mr, size or PAGE, stream))
    buffer:write(text)
    buffer:write(text, buffer.size - #text)
    return buffer
  end

  local function assert_holds(buffer, text)
    assert.same({ text, text }, { buffer:read(0, #text), buffer:read(buffer.size - #text) })
  end

  local function left(cause, bytes)
    local figures = { bytes = bytes, exported = 0, imported = 0, other_tags = 0, in_use = 0 }
    figures[cause] = bytes
    return figures
  end

  before_each(function()
    mr, pages = Cache:new(0, { limit = "256MiB" }), helper.counter("physical_allocations")
  end)

  after_each(function()
    mr = nil
  end)

  it("leaves the device and comes back the same, while other tags stay in use", function()
    local large, small = allocate("a", "large", 2 * PAGE - 7), allocate("a/x", "small", 100)
    local other, plain = allocate("ab", "other", 100), allocate(nil, "plain")
    for _ = 1, 2 do
      assert.same({ 3 * PAGE }, { mr:sleep { tag = "a" } })
      assert.same({ 2, true, true, false }, { pages(), large.is_asleep, small.is_asleep,
        other.is_asleep })
      local usage = mr:usage()
      assert.same({ PAGE + 100, 2 * PAGE, 3 * PAGE },
        { usage.live_bytes, usage.reserved_bytes, usage.sleeping_bytes })
      assert_holds(other, "other")
      assert_holds(allocate(nil, "new", 100), "new")
      cumr.collect()
      assert.same({ 0, 3 * PAGE, 0 }, { mr:sleep { tag = "a" }, mr:wake { tag = "a" }, mr:wake() })
      assert_holds(large, "large")
      assert_holds(small, "small")
    end
    assert_holds(plain, "plain")
  end)

  it("changes nothing for tags that may not", function()
    local first, second = allocate("b", "1", 512), allocate("c", "2", 512)
    assert.same({ 1, first.ptr + 512 }, { pages(), second.ptr })
  end)

  it("gives the device its memory by the time that the call returns", function()
    local _ <close> = allocate("a", "x", 8 * PAGE)
    local before = helper.is_simulated and mr.device:memory_info()
    mr:sleep()
    assert.equal(0, pages())
    assert.equal(before and before + 8 * PAGE, before and mr.device:memory_info())
  end)

  it("saves what is still queued, and leaves out what is free", function()
    local stream <close> = mr.device:create_stream()
    local buffer = allocate("a", "old", PAGE, stream)
    allocate("a", "gone", 4 * PAGE, stream):close()
    local open = gate.hold(stream.handle)
    buffer:fill("n", stream)
    assert.equal(PAGE, mr:sleep())
    assert.is_false(open(), "the sleep did not wait for the stream")
    assert.same({ 0, PAGE }, { pages(), mr:wake() })
    assert_holds(buffer, "nnn")
  end)

  it("keeps or discards its contents as its rule or the call says", function()
    local weights, kv = allocate("a", "w"), allocate("a/kv/1", "k", 2 * PAGE)
    cumr.configure_host_copies { pinned_limit = 0 }
    finally(cumr.configure_host_copies)
    assert.same({ 3 * PAGE, PAGE },
      { mr:sleep { tag = "a" }, cumr.host_copies_usage().ordinary_bytes })
    assert.same({ 2 * PAGE, false, true }, { mr:wake { tag = "a/kv/1" }, kv.is_asleep,
      weights.is_asleep })
    mr:wake()
    assert_holds(weights, "w")
    assert.same({ 3 * PAGE, 0 },
      { mr:sleep { discard = true }, cumr.host_copies_usage().ordinary_bytes })
    mr:wake()
    kv:fill("x")
    assert_holds(kv, "x")
  end)

  it("is each one in the place of a star", function()
    local one, two = allocate("each/1/w", "1", 100), allocate("each/2", "2", 100)
    assert.same({ PAGE, true, false },
      { mr:sleep { tag = "each/1" }, one.is_asleep, two.is_asleep })
    assert.same({ PAGE, 2 * PAGE }, { mr:sleep { tag = "each" }, mr:wake { tag = "each" } })
  end)

  it("can come and go without end", function()
    local ranges = helper.counter("reservations")
    for index = 1, 40 do
      allocate("each/" .. index, "x"):close()
    end
    assert.equal(2 * 16, ranges())
  end)

  it("refuses all use but a release while it sleeps", function()
    local buffer, awake = allocate("a", "x"), allocate(nil, "y")
    mr:sleep()
    for _, use in ipairs {
      function() buffer:read() end,
      function() buffer:slice(0, 4):fill(0) end,
      function() awake:copy_from(buffer) end,
      function() buffer:ipc_descriptor() end,
      function() buffer:to_dlpack() end,
    } do
      helper.raises(use, "the buffer is asleep")
    end
    assert.same({ nil, "cannot allocate while the tag 'a' is asleep; wake it first", "refused" },
      { cumr.with_tag("a/x", mr.allocate, mr, 1) })
  end)

  it("does not wake what was released meanwhile, and is awake once nothing is left", function()
    local staying, gone = allocate("a", "s"), allocate("a", "g", 3 * PAGE)
    mr:sleep()
    gone:close()
    mr.device:sync()
    assert.equal(PAGE, mr:wake())
    assert_holds(staying, "s")
    mr:sleep()
    staying:close()
    assert_holds(allocate("a", "again"), "again")
    assert.equal(0, mr:usage().sleeping_bytes)
  end)

  it("runs its graphs again after a wake", function()
    local stream <close> = mr.device:create_stream()
    local input, output = allocate("a", "in", 2), allocate(nil, "..", 2)
    local graph <close> = stream:begin_capture()
    local temporary = assert(cumr.with_tag("a", mr.allocate, mr, 3 * MIB, stream))
    temporary:slice(0, 2):copy_from(input, stream)
    output:copy_from(temporary:slice(0, 2), stream)
    helper.raises(function() mr:sleep() end, "capturing")
    temporary:close()
    graph:end_capture()
    assert.same({ 3 * PAGE, 1, 3 * PAGE }, { mr:sleep(), pages(), mr:wake() })
    graph:launch(stream)
    stream:sync()
    assert.equal("in", output:read())
  end)

  it("wakes beside a capture without ruining it", function()
    local stream <close> = mr.device:create_stream()
    local buffer = allocate("a", "kept")
    mr:sleep()
    local graph <close> = stream:begin_capture()
    assert.equal(PAGE, mr:wake())
    graph:end_capture()
    assert_holds(buffer, "kept")
  end)

  it("stays awake for as long as it is kept so", function()
    local buffer, kv = allocate("a/x", "x"), allocate("a/kv", "k")
    assert.same({ PAGE, left("in_use", PAGE) }, { cumr.stay_awake("a/y", mr.sleep, mr) })
    assert.same({ false, true, PAGE }, { buffer.is_asleep, kv.is_asleep, mr:wake() })
    assert.same({ 0, left("in_use", 2 * PAGE) }, { cumr.stay_awake("a", mr.sleep, mr) })
    assert.is_false(pcall(cumr.stay_awake, "a", error))
    assert.same({ 2 * PAGE }, { mr:sleep() })
  end)

  it("says what it had allocated before it might sleep", function()
    local early = { allocate("late", "e", 3 * MIB), allocate("late/x", "e", 1000) }
    cumr.let_sleep("late")
    local _ <close> = allocate("late", "l")
    assert.same({ PAGE, left("other_tags", 3 * MIB + 1000) }, { mr:sleep { tag = "late" } })
    assert_holds(early[1], "e")
  end)

  it("leaves exported pages awake", function()
    local shared, own = allocate("a", "s"), allocate("a", "o")
    shared:ipc_descriptor():close()
    assert.same({ PAGE, left("exported", PAGE) }, { mr:sleep() })
    assert.same({ true, "s" }, { own.is_asleep, shared:read(0, 1) })
  end)

  it("leaves a block awake that a script has handed on to another tag", function()
    local ptr, size = allocate("a", "old"):detach()
    local other <close> = cumr.with_tag("b", cumr.Buffer.from_handle, ptr, size, { mr = mr })
    assert.same({ 0, left("other_tags", PAGE) }, { mr:sleep { tag = "a", discard = true } })
    assert_holds(other, "old")
  end)

  it("changes places with another, in memory that holds only the larger", function()
    local one, two = allocate("each/1", "1", 5 * PAGE), allocate("each/2", "2", 3 * PAGE)
    local small = allocate("each/2", "s", 100)
    mr:sleep { tag = "each/2" }
    mr:set_limit(5 * PAGE)
    for _ = 1, 2 do
      assert.equal(4 * PAGE, mr:wake { tag = "each/2", instead_of = "each/1" })
      assert.same({ true, 4 }, { one.is_asleep, pages() })
      assert_holds(two, "2")
      assert_holds(small, "s")
      assert.equal(5 * PAGE, mr:wake { tag = "each/1", instead_of = "each" })
      assert.same({ true, 5 }, { two.is_asleep, pages() })
      assert_holds(one, "1")
    end
  end)

  it("is listed, the least recently used first", function()
    local _ = { allocate("each/1", "1"), allocate("each/2", "2", 2 * PAGE), allocate("b", "b") }
    mr:sleep { tag = "each/2" }
    mr:wake { tag = "each/1" }
    local found = cumr.stay_awake("each/1", mr.sleepers, mr)
    assert.is_true(found[1].idle_seconds > found[2].idle_seconds)
    found[1].idle_seconds, found[2].idle_seconds = nil, nil
    assert.same({
      { tag = "each/2", bytes = 2 * PAGE, is_asleep = true, is_in_use = false },
      { tag = "each/1", bytes = PAGE, is_asleep = false, is_in_use = true },
    }, found)
  end)

  it("sleeps in every cache behind a Router, through any adaptor", function()
    local second, router = Cache:new(0, { limit = "64MiB" }), cumr.Router:new(mr)
    function router.route(_, request)
      return request:is_at_least(MIB) and second
    end
    mr = cumr.Trace:new(router)
    local large, small = allocate("a", "l"), allocate("a", "s", 100)
    assert.same({ 2 * PAGE, 1, 2 * PAGE }, { mr:sleep { tag = "a" }, #mr:sleepers(), mr:wake() })
    assert_holds(large, "l")
    assert_holds(small, "s")
  end)

  it("is named in each mistake", function()
    for message, mistake in pairs {
      ["'b' may not sleep on the cache; name it with let_sleep"] = { mr.sleep, mr, { tag = "b" } },
      ["'b' may not sleep"] = { mr.wake, mr, { tag = "a", instead_of = "b" } },
      ["'a/x' shares its pages with the rest of 'a'"] = { mr.sleep, mr, { tag = "a/x" } },
      ["'a/kv' cannot go to sleep in a"] = { mr.wake, mr, { tag = "a", instead_of = "a/kv" } },
      ["a * must be the whole of the last part"] = { cumr.let_sleep, "model-*" },
      ["name the tag"] = { cumr.let_sleep, "" },
      ["unknown option 'keep'"] = { cumr.let_sleep, "a", { keep = true } },
      ["action must be a function"] = { cumr.stay_awake, "a" },
      ["No such file"] = { cumr.configure_host_copies, { directory = "/no/such/folder" } },
    } do
      helper.raises(function() mistake[1](table.unpack(mistake, 2)) end, message)
    end
  end)
end)
