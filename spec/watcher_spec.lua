local cumr = require "cumr"
local helper = require "spec.support.helper"
local process = require "spec.support.process"

local Cache, Pool, Watcher = cumr.CachingMemoryResource, cumr.DeviceMemoryResource, cumr.Watcher
local raises = helper.raises

---A Watcher, and a function that gives its events since the last look as "action size; ...".
local function watched(upstream)
  local mr, heard = Watcher:new(upstream or Cache:new(0)), {}
  function mr.on_events(_, events)
    for action, size in events do
      table.insert(heard, action .. " " .. size)
    end
  end
  return mr, function()
    local text = table.concat(heard, "; ")
    heard = {}
    return text
  end
end

---Makes two events for each size from 1 to count.
local function churn(mr, count)
  for size = 1, count do
    assert(mr:allocate(size)):close()
  end
end

---Calls the action inside an override, where no on_events can run.
local function inside_override(action)
  local door <close> = cumr.MemoryResource:extend("Door"):new()
  function door.allocate()
    action()
    return nil, "done"
  end
  assert.equal("done", (select(2, door:allocate(1))))
end

describe("a Watcher's event", function()
  for name, make in pairs {
    ["a cache"] = function()
      return Cache:new(0)
    end,
    ["a pool"] = function()
      return Pool:new(0)
    end,
    ["virtual memory"] = function()
      return cumr.VirtualMemoryResource:new(0)
    end,
    ["an override"] = helper.recording_pool,
    ["a Router"] = function()
      local router, other = cumr.Router:new(Cache:new(0)), Pool:new(0)
      function router.route(_, request)
        return request.tag and other
      end
      return router
    end,
  } do
    it("has the action, the requested size, the address, tag and stream over " .. name, function()
      local mr, heard = Watcher:new(make()), {}
      local first <close>, second = cumr.device(0):create_stream(), cumr.device(0):create_stream()
      function mr.on_events(_, events)
        for action, size, ptr, tag, stream in events do
          table.insert(heard, { action, size, ptr, tag or false, stream })
        end
      end
      local plain, tagged = mr:allocate(1), cumr.with_tag("a/b", mr.allocate, mr, 1001, first)
      local plain_ptr, tagged_ptr = plain.ptr, tagged.ptr
      tagged:close(second)
      cumr.with_tag("other", plain.close, plain)
      assert.is_nil((cumr.with_tag("big", mr.allocate, mr, helper.ABSURD_SIZE, first)))
      assert.same({
        { "allocate", 1, plain_ptr, false, 0 },
        { "allocate", 1001, tagged_ptr, "a/b", first.handle },
        { "free", 1001, tagged_ptr, "a/b", second.handle },
        { "free", 1, plain_ptr, false, 0 },
        { "allocate failure", helper.ABSURD_SIZE, 0, "big", first.handle },
      }, { table.unpack(heard, 1, 5) })
    end)
  end

  it("comes once for a request that fails with no garbage to collect", function()
    local mr, heard = watched()
    cumr.collect()
    assert.is_nil((mr:allocate(helper.ABSURD_SIZE)))
    assert.equal("allocate failure " .. helper.ABSURD_SIZE, heard())
  end)

  it("is not made for an empty request, or for the end of a slice", function()
    local mr, heard = watched()
    mr:allocate(0):close()
    local buffer = mr:allocate(8)
    buffer:slice(1, 2):close()
    cumr.poll()
    assert.equal("allocate 8", heard())
    buffer:close()
  end)

  it("tells of a refusal beneath the Watcher, and not of one above it", function()
    local beneath, heard_beneath = watched()
    local above, heard_above = watched(cumr.Quota:new(beneath, { limit = 10 }))
    assert.is_nil((above:allocate(11)))
    assert.same({ "allocate failure 11", "" }, { heard_above(), heard_beneath() })
  end)

  it("has no address for a failure, also after an earlier attempt had one", function()
    local mr, addresses = Watcher:new(cumr.Faults:new(Cache:new(0), { nth = 2 })), {}
    function mr.on_events(_, events)
      for action, _, ptr in events do
        addresses[action] = ptr
      end
    end
    mr:allocate(1):close()
    assert.is_nil((mr:allocate(1)))
    assert.equal(0, addresses["allocate failure"])
  end)

  for _, ending in ipairs(helper.endings) do
    it("comes once for a release by " .. ending.name, function()
      local mr, heard = watched()
      ending.release(function()
        return mr:allocate(5)
      end)
      cumr.poll()
      assert.equal("allocate 5; free 5", heard())
    end)
  end

  it("comes for a block that a capture allocates, and leaves the capture whole", function()
    local mr, heard = watched()
    local stream <close> = cumr.device(0):create_stream()
    local graph = stream:begin_capture()
    local buffer = assert(mr:allocate(7, stream))
    buffer:fill("g")
    cumr.poll()
    assert.equal("allocate 7", heard())
    buffer:close()
    graph:end_capture():launch()
    stream:sync()
    graph:close()
    cumr.poll()
    assert.equal("free 7", heard())
  end)

  it("is not made by sleep or wake, and comes for a block that ends asleep", function()
    local virtual = cumr.VirtualMemoryResource:new(0)
    local mr, heard = watched(virtual)
    local buffer = mr:allocate(9)
    virtual:sleep()
    virtual:wake()
    virtual:sleep()
    buffer:close()
    cumr.poll()
    assert.equal("allocate 9; free 9", heard())
  end)
end)

describe("a Watcher's events arrive", function()
  it("at a poll, once, and with no call if there are none", function()
    local mr, heard = watched()
    churn(mr, 2)
    assert.equal("", heard())
    cumr.poll()
    assert.equal("allocate 1; free 1; allocate 2; free 2", heard())
    local calls = 0
    function mr.on_events()
      calls = calls + 1
    end
    cumr.poll()
    assert.equal(0, calls)
  end)

  it("by themselves, in order, as each 512 have gathered", function()
    local mr, count = Watcher:new(Cache:new(0)), 0
    function mr.on_events(_, events)
      for action, size in events do
        local is_next = size == count // 2 + 1 and (action == "free") == (count % 2 == 1)
        count = is_next and count + 1 or math.mininteger
      end
    end
    for size = 1, 2000 do
      mr:allocate(size):close()
      assert(2 * size - count <= 514 and (size > 255 or count == 0), size)
    end
    cumr.poll()
    assert.equal(4000, count)
  end)

  it("before an allocation fails, even on another resource of the script", function()
    local mr, heard = watched()
    churn(mr, 1)
    assert.is_nil((Pool:new(0):allocate(helper.ABSURD_SIZE)))
    assert.equal("allocate 1; free 1", heard())
  end)

  for name, place in pairs { beneath = 1, on = 2, above = 3 } do
    it("before an on_exhausted runs " .. name .. " the Watcher", function()
      local faults = cumr.Faults:new(Cache:new(0), { nth = 2 })
      local mr, heard = watched(faults)
      local stack, seen = { faults, mr, cumr.Adaptor:new(mr) }, nil
      stack[place].on_exhausted = function()
        seen = heard()
      end
      churn(stack[3], 1)
      assert.is_nil((stack[3]:allocate(11)))
      assert.equal("allocate 1; free 1" .. (place > 1 and "; allocate failure 11" or ""), seen)
    end)
  end

  it("when it is closed, and one by one for the blocks that outlast that", function()
    local mr, heard = watched()
    local first, second = mr:allocate(1), mr:allocate(2)
    mr:close()
    assert.equal("allocate 1; allocate 2", heard())
    first:close()
    assert.equal("free 1", heard())
    second:close()
    assert.equal("free 2", heard())
  end)

  it("when it is collected, also together with its blocks", function()
    local heard
    helper.drop(function()
      local mr
      mr, heard = watched()
      churn(mr, 1)
      mr.own = mr:allocate(2)
    end)
    cumr.collect()
    assert.equal("allocate 1; free 1; allocate 2; free 2", heard())
  end)

  it("from a Watcher that only an adaptor or a block still has", function()
    local heard, above
    helper.drop(function()
      local mr
      mr, heard = watched()
      above = cumr.Adaptor:new(mr)
    end)
    local buffer = above:allocate(3)
    above:close()
    cumr.collect()
    buffer:close()
    cumr.poll()
    assert.equal("allocate 3; free 3", heard())
  end)

  it("inside an override that polls, or whose request finds no memory", function()
    local mr, heard = watched()
    inside_override(function()
      churn(mr, 1)
      cumr.poll()
      assert.equal("allocate 1; free 1", heard())
      churn(mr, 1)
      Pool:new(0):allocate(helper.ABSURD_SIZE)
      assert.equal("allocate 1; free 1", heard())
    end)
  end)

  it("otherwise only after the override that made them", function()
    local mr, heard = watched()
    local during
    inside_override(function()
      churn(mr, 300)
      during = heard()
    end)
    cumr.poll()
    assert.equal("", during)
    assert.equal(599, select(2, heard():gsub(";", "")))
  end)

  it("from a finalizer, past a full buffer", function()
    local mr, heard = watched()
    helper.drop(setmetatable, {}, {
      __gc = function()
        churn(mr, 600)
      end,
    })
    collectgarbage()
    cumr.poll()
    assert.equal(1199, select(2, heard():gsub(";", "")))
  end)

  it("from a coroutine", function()
    local mr, heard = watched()
    coroutine.wrap(function()
      churn(mr, 1)
      cumr.poll()
    end)()
    assert.equal("allocate 1; free 1", heard())
  end)

  it("at a subclass's method, with the Watcher as self", function()
    local Counting = Watcher:extend("Counting")
    function Counting:on_events(events)
      for _ in events do
        self.count = (self.count or 0) + 1
      end
    end
    local one, other = Counting:new(Cache:new(0)), Counting:new(Pool:new(0))
    churn(one, 1)
    churn(other, 2)
    cumr.poll()
    assert.same({ 2, 4 }, { one.count, other.count })
  end)
end)

describe("on_events", function()
  it("gets at most 1024 events in a call", function()
    local mr, counts = Watcher:new(Cache:new(0)), {}
    function mr.on_events(_, events)
      table.insert(counts, 0)
      for _ in events do
        counts[#counts] = counts[#counts] + 1
      end
    end
    inside_override(function()
      churn(mr, 1100)
    end)
    cumr.poll()
    assert.same({ 1024, 1024, 152 }, counts)
  end)

  it("drops the events of its call that it does not read", function()
    local mr, firsts = Watcher:new(Cache:new(0)), {}
    function mr.on_events(_, events)
      table.insert(firsts, (select(2, events())))
    end
    inside_override(function()
      churn(mr, 1100)
    end)
    cumr.poll()
    churn(mr, 1)
    cumr.poll()
    assert.same({ 1, 513, 1025, 1 }, firsts)
  end)

  it("may be missing, and then nothing piles up", function()
    local mr, heard = watched()
    local on_events = mr.on_events
    mr.on_events = nil
    churn(mr, 300)
    cumr.poll()
    mr.on_events = on_events
    churn(mr, 1)
    cumr.poll()
    assert.equal("allocate 1; free 1", heard())
  end)

  it("has an iterator that gives nothing afterwards, not even during a later call", function()
    local mr, kept, counts = Watcher:new(Cache:new(0)), nil, {}
    function mr.on_events(_, events)
      table.insert(counts, select("#", (kept or events)()))
      kept = events
    end
    for _ = 1, 2 do
      churn(mr, 2)
      cumr.poll()
    end
    mr:close()
    collectgarbage()
    assert.same({ 5, 0 }, counts)
    assert.is_nil((kept()))
  end)

  it("may allocate and poll, and hears of that in a later call", function()
    local mr, depth, heard = Watcher:new(Cache:new(0)), 0, {}
    function mr:on_events(events)
      depth = depth + 1
      for action, size in events do
        table.insert(heard, depth .. " " .. action .. " " .. size)
        if action == "allocate" and size == 1 then
          self:allocate(2):close()
          cumr.poll()
        end
      end
      depth = depth - 1
    end
    churn(mr, 1)
    cumr.poll()
    cumr.poll()
    assert.same({ "1 allocate 1", "1 free 1", "1 allocate 2", "1 free 2" }, heard)
  end)

  it("cannot keep a poll from ending by allocating in every call", function()
    local mr, calls = Watcher:new(Cache:new(0)), 0
    function mr:on_events()
      calls = calls + 1
      if calls < 1000 then
        churn(self, 300)
      end
    end
    churn(mr, 1)
    cumr.poll()
    mr.on_events = nil
    assert.is_true(calls > 0 and calls < 100)
  end)

  it("may close its own Watcher, and still reads the rest", function()
    local mr, count = Watcher:new(Cache:new(0)), 0
    function mr:on_events(events)
      for _ in events do
        self:close()
        collectgarbage()
        count = count + 1
      end
    end
    churn(mr, 2)
    cumr.poll()
    assert.equal(4, count)
  end)

  local function run(body)
    return process.script([[
      local mr = cumr.Watcher:new(cumr.CachingMemoryResource:new(0))
      ]] .. body .. [[
      for size = 1, 3 do assert(mr:allocate(size)):close() end
      cumr.poll()
      print("polled")
    ]])
  end

  it("has its error reported, and goes on after the last event that it read", function()
    local result = run [[
      function mr:on_events(events)
        for action, size in events do
          assert(action == "allocate", "no thanks")
          print(size)
        end
      end
    ]]
    assert.same({ 0, "1\n2\n3\npolled\n" }, { result.code, result.stdout })
    assert.equal(3, select(2, result.stderr:gsub("on_events: [^\n]*no thanks", "")))
  end)

  it("gives no event twice if a finalizer reads while the iterator is at work", function()
    local result = run [[
      local count, current, reader = 0, function() end, {}
      function reader.__gc()
        if current() then count = count + 1 end
        setmetatable({}, reader)
      end
      setmetatable({}, reader)
      function mr:on_events(events)
        current = events
        for _ in events do count = count + 1 end
      end
      for i = 1, 10000 do
        cumr.with_tag(("a tag that takes memory"):rep(5) .. i % 500, mr.allocate, mr, 1):close()
      end
      cumr.poll()
      print(count)
    ]]
    assert.same({ 0, "20000\npolled\n" }, { result.code, result.stdout })
    helper.contains(result.stderr, "a finalizer has read this event")
  end)

  for cause, body in pairs {
    ["no thanks"] = "function mr:on_events() error('no thanks') end ",
    ["attempt to call a number"] = "mr.on_events = 7 ",
    ["yield"] = "function mr:on_events() coroutine.yield() end ",
  } do
    it("loses a call's events if it fails before it reads any: " .. cause, function()
      local result = run(body)
      assert.same({ 0, "polled\n" }, { result.code, result.stdout })
      helper.contains(result.stderr, cause)
      assert.equal(1, select(2, result.stderr:gsub("cumr: on_events", "")))
    end)
  end
end)

describe("a Watcher", function()
  it("refuses at once inside a callback that is 65,536 events ahead, but no release", function()
    local mr, count = Watcher:new(Cache:new(0)), 0
    function mr.on_events(_, events)
      for _ in events do
        count = count + 1
      end
    end
    local early, made, refusal = mr:allocate(1), 1, nil
    inside_override(function()
      while not refusal and made < 70000 do
        local buffer, message, code = mr:allocate(1)
        refusal = not buffer and { message, code }
        made = made + (buffer and 2 or 0)
        local _ <close> = buffer
      end
      early:close()
    end)
    assert.equal("refused", refusal[2])
    helper.contains(refusal[1], "65536 events", "current callback")
    assert.is_true(made >= 65536 and made <= 65536 + 514)
    churn(mr, 1)
    cumr.poll()
    assert.equal(made + 3, count)
  end)

  it("needs an open upstream, and takes no options", function()
    local closed = Pool:new(0)
    closed:close()
    raises(function()
      Watcher:new()
    end, "upstream")
    raises(function()
      Watcher:new(closed)
    end, "closed")
    raises(function()
      Watcher:new(Pool:new(0), { batch = 1 })
    end, "batch")
  end)
end)

describe("at the end of the state", function()
  local MAKE = "local mr = cumr.Watcher:new(cumr.CachingMemoryResource:new(0))\n"
  local OPEN = "local file = assert(io.open(os.getenv('LOG'), 'w'))\n"
  local USE = [[
    function mr:on_events(events)
      for action, size in events do file:write(action, " ", size, "\n") end
    end
    mr:allocate(1):close()
  ]]

  local function assert_logs(expected, program, code)
    local log <close> = process.file("")
    code = 'local cumr = require "cumr"\n' .. code
    process.prints("", process.run { program, "-W", "-e", code, env = { LOG = log.path } })
    assert.equal(expected, process.read(log.path))
  end

  for name, program in pairs { ["cumr-lua"] = process.cumr_lua, ["lua5.4"] = process.lua } do
    for how, last in pairs { ["the script's end"] = "", ["os.exit"] = "os.exit(0, true)" } do
      it(("a file older than the Watcher gets all at %s in %s"):format(how, name), function()
        local code = OPEN .. MAKE .. USE .. "held = mr:allocate(2) " .. last
        assert_logs("allocate 1\nfree 1\nallocate 2\nfree 2\n", program, code)
      end)
    end

    it("the events of a later finalizer arrive in " .. name, function()
      local early = "local late = setmetatable({}, { __gc = function(t) t.buffer:close() end })\n"
      local code = OPEN .. early .. MAKE .. USE .. "late.buffer = mr:allocate(2) kept = late"
      assert_logs("allocate 1\nfree 1\nallocate 2\nfree 2\n", program, code)
    end)

    it("an on_events that always allocates cannot keep it open in " .. name, function()
      assert_logs("", program, [[
        local cache = cumr.CachingMemoryResource:new(0)
        local mr = cumr.Watcher:new(cache)
        function mr:on_events() pcall(function() self:allocate(1):close() end) end
        mr:allocate(1):close()
      ]])
    end)
  end

  it("a file newer than the Watcher gets all in cumr-lua", function()
    assert_logs("allocate 1\nfree 1\n", process.cumr_lua, MAKE .. OPEN .. USE)
  end)
end)
