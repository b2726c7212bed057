local cumr = require "cumr"
local gate = require "gate"
local helper = require "spec.support.helper"

local PAGE = 2 * helper.MiB

describe("virtual memory that sleeps", function()
  local mr, pages

  local function allocate(tag, text, size)
    local buffer = assert(cumr.with_tag(tag, mr.allocate, mr, size or PAGE))
    buffer:write(text)
    buffer:write(text, buffer.size - #text)
    return buffer
  end

  local function assert_holds(buffer, text)
    assert.same({ text, text }, { buffer:read(0, #text), buffer:read(buffer.size - #text) })
  end

  before_each(function()
    mr, pages = cumr.VirtualMemoryResource:new(0), helper.counter("physical_allocations")
  end)

  after_each(function()
    mr = nil
  end)

  it("gives its memory back, and wakes at the same address with the same contents", function()
    local buffer = allocate(nil, "weights", 3 * PAGE - 5)
    local ptr = buffer.ptr
    for _ = 1, 2 do
      assert.equal(3 * PAGE, mr:sleep())
      assert.same({ 0, true, true }, { pages(), buffer.is_asleep, buffer:slice(1, 2).is_asleep })
      assert.equal(3 * PAGE, mr:wake())
      assert.same({ 1, false, ptr }, { pages(), buffer.is_asleep, buffer.ptr })
      assert_holds(buffer, "weights")
    end
  end)

  it("saves what was written since the last sleep, also if it is still queued", function()
    local stream <close> = cumr.device(0):create_stream()
    local buffer = allocate(nil, "old")
    mr:sleep()
    mr:wake()
    local open = gate.hold(stream.handle)
    buffer:fill("n", stream)
    mr:sleep()
    assert.is_false(open(), "the sleep did not wait for the stream")
    mr:wake()
    assert_holds(buffer, "nnn")
  end)

  it("goes by tag, with all beneath it", function()
    local weights, kv = allocate("a/weights", "w"), allocate("a/kv", "k", 2 * PAGE)
    local other, plain = allocate("ab", "o"), allocate(nil, "p")
    assert.equal(2 * PAGE, mr:sleep { tag = "a/kv", discard = true })
    assert.equal(PAGE, mr:sleep { tag = "a" })
    assert.same({ true, true, false, false },
      { weights.is_asleep, kv.is_asleep, other.is_asleep, plain.is_asleep })
    assert.equal(PAGE, mr:wake { tag = "a/weights" })
    assert.is_true(kv.is_asleep)
    assert_holds(weights, "w")
    assert.equal(2 * PAGE, mr:wake())
    kv:fill("x")
    assert_holds(kv, "x")
  end)

  it("takes no harm from a second sleep or waking", function()
    local buffer = allocate(nil, "kept")
    assert.same({ 0, PAGE, 0 }, { mr:wake(), mr:sleep(), mr:sleep() })
    assert.equal(0, mr:sleep { discard = true })
    mr:trim()
    assert.same({ PAGE, 0 }, { mr:wake(), mr:wake() })
    assert_holds(buffer, "kept")
  end)

  it("can be freed through its override, and is then not woken", function()
    local ranges = helper.counter("reservations")
    mr = helper.recording(cumr.VirtualMemoryResource):new(0)
    local gone, staying = allocate(nil, "g"), allocate(nil, "s")
    mr:sleep()
    gone:close()
    assert.same({ 1, 1 }, { #mr.releases, ranges() })
    assert.equal(PAGE, mr:wake())
    assert_holds(staying, "s")
  end)

  it("refuses all other use", function()
    local buffer = allocate(nil, "x")
    mr:sleep()
    local awake = allocate(nil, "y")
    for _, use in ipairs {
      function() buffer:read() end,
      function() buffer:write("x") end,
      function() buffer:slice(0, 4):fill(0) end,
      function() awake:copy_from(buffer) end,
      function() buffer:ipc_descriptor() end,
      function() buffer:to_dlpack() end,
      function() mr:modify_allocation(buffer, 2 * PAGE) end,
    } do
      helper.raises(use, "the buffer is asleep")
    end
  end)

  it("keeps the aliases of a grown buffer as one memory, under the first one's tag", function()
    local small = allocate("model", "first")
    local moved = assert(mr:modify_allocation(small, 5 * PAGE))
    assert.not_equal(small.ptr, moved.ptr)
    moved:write("last", 5 * PAGE - 4)
    assert.same({ "model", 5 * PAGE, 0 }, { moved.tag, mr:sleep { tag = "model" }, pages() })
    mr:wake()
    assert.same({ "first", "last" }, { moved:read(0, 5), moved:read(5 * PAGE - 4) })
    moved:write("again")
    assert.equal("again", small:read(0, 5))
  end)

  it("restores a chunk that is read-only, and leaves it so", function()
    local grown = mr:modify_allocation(allocate(nil, "x"), 2 * PAGE, { self_access = "r" })
    local before = grown:read()
    mr:sleep()
    mr:wake()
    assert.is_true(before == grown:read())
    helper.raises(function() grown:fill(0) end, "read-only")
  end)

  it("leaves out what has been shared", function()
    local shared, own = allocate(nil, "s"), allocate(nil, "o")
    local descriptor <close> = assert(shared:ipc_descriptor())
    local imported = cumr.Buffer.from_ipc_descriptor(mr, descriptor)
    assert.equal(PAGE, mr:sleep())
    assert.same({ false, false, true }, { shared.is_asleep, imported.is_asleep, own.is_asleep })
    assert_holds(imported, "s")
  end)

  it("does not fall asleep during a capture, nor ruin one by waking or by a release", function()
    local stream <close> = cumr.device(0):create_stream()
    local sleeper, gone, _ = allocate("a", "kept"), allocate("a", "g"), allocate("b", "b")
    mr:sleep { tag = "a" }
    local graph <close> = stream:begin_capture()
    helper.raises(function() mr:sleep() end, "capturing")
    gone:close()
    mr:wake()
    mr:trim()
    graph:end_capture()
    assert_holds(sleeper, "kept")
    assert.equal(2, pages())
  end)

  it("names a bad option", function()
    helper.raises(function() mr:sleep { copy = true } end, "unknown option 'copy'", "tag, discard")
    helper.raises(function() mr:wake { discard = true } end, "unknown option 'discard'")
    helper.raises(function() mr:sleep "model" end, "options must be a table")
    helper.raises(function() mr:sleep { tag = "a//b" } end, "empty part")
  end)

  helper.it_on_simulator("wakes all or nothing", function()
    local free, total = cumr.device(0):memory_info()
    cumr.sim.configure { memory = total - free + 3 * PAGE }
    local a, b, c = allocate(nil, "a"), allocate(nil, "b"), allocate(nil, "c")
    mr:sleep()
    local intruder = allocate(nil, "i")
    local bytes, message, code = mr:wake()
    assert.same({ nil, "out_of_memory", 1 }, { bytes, code, pages() })
    helper.contains(message, tostring(3 * PAGE), "sleeps on")
    assert.same({ true, true, true }, { a.is_asleep, b.is_asleep, c.is_asleep })
    intruder:close()
    helper.drop(allocate, nil, "garbage")
    assert.equal(3 * PAGE, mr:wake())
    assert.equal("abc", a:read(0, 1) .. b:read(0, 1) .. c:read(0, 1))
  end)

  it("goes by the tag that a kept block was last handed out with", function()
    local ptr, size = allocate("kv", "old"):detach()
    local from_handle = cumr.Buffer.from_handle
    local weights <close> = cumr.with_tag("weights", from_handle, ptr, size, { mr = mr })
    assert.equal(0, mr:sleep { tag = "kv", discard = true })
    assert.equal(PAGE, mr:sleep { tag = "weights" })
    mr:wake()
    assert_holds(weights, "old")
  end)

  it("goes by what the tags of a slab's parts have in common", function()
    local slab <close>, parts = allocate("model/kv", "slab"), cumr.Adaptor:new(mr)
    local _ <close> = cumr.with_tag("model/weights", parts.adopt, parts, slab:slice(0, 256))
    assert.equal(0, mr:sleep { tag = "model/kv", discard = true })
    assert.equal(0, mr:sleep { tag = "model/weights", discard = true })
    assert.equal(PAGE, mr:sleep { tag = "model" })
  end)

  it("does not hand out a kept block while that sleeps", function()
    local ptr, size = allocate(nil, "kept"):detach()
    mr:sleep()
    helper.raises(function()
      cumr.Buffer.from_handle(ptr, size, { mr = mr })
    end, "asleep")
    mr:wake()
    local again <close> = cumr.Buffer.from_handle(ptr, size, { mr = mr })
    assert_holds(again, "kept")
  end)

  helper.it_on_simulator("still does after an export that failed", function()
    local buffer <close> = allocate(nil, "a")
    for call = 1, math.maxinteger do
      cumr.sim.fail_call(call)
      local is_exported, descriptor = pcall(buffer.ipc_descriptor, buffer)
      cumr.sim.fail_call(0)
      assert.equal(is_exported and 0 or PAGE, mr:sleep())
      if is_exported then
        return descriptor:close()
      end
      mr:wake()
    end
  end)

  helper.it_on_simulator("waits for its peers, and lets them in again", function()
    cumr.sim.configure { devices = 2 }
    mr = cumr.VirtualMemoryResource:new(0, { peers = { 1 }, self_access = "none" })
    local stream <close> = cumr.device(1):create_stream()
    local buffer <close> = assert(mr:allocate(PAGE, stream))
    cumr.sim.hold(stream)
    buffer:fill("p")
    mr:sleep()
    mr:wake()
    assert_holds(buffer, "ppp")
  end)
end)

describe("a sleep", function()
  it("says what it left awake, and why", function()
    local mr <close> = cumr.VirtualMemoryResource:new(0)
    local _ <close> = assert(mr:allocate(PAGE))
    local shared <close> = cumr.with_tag("shared", mr.allocate, mr, 3 * PAGE)
    local _ <close> = assert(mr:modify_allocation(shared, 3 * PAGE))
    local elsewhere <close> = cumr.VirtualMemoryResource:new(0):allocate(2 * PAGE)
    local descriptor <close> = elsewhere:ipc_descriptor()
    local _ <close> = cumr.Buffer.from_ipc_descriptor(mr, descriptor)
    shared:ipc_descriptor():close()
    assert.same({ 0 }, { mr:sleep { tag = "other" } })
    assert.same(
      { 0, { bytes = 3 * PAGE, exported = 3 * PAGE, imported = 0, other_tags = 0, in_use = 0 } },
      { mr:sleep { tag = "shared" } }
    )
    assert.same(
      { PAGE, { bytes = 5 * PAGE, exported = 3 * PAGE, imported = 2 * PAGE, other_tags = 0,
        in_use = 0 } },
      { mr:sleep() }
    )
    assert.same({ PAGE }, { mr:wake() })
  end)
end)
