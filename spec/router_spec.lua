local cumr = require "cumr"
local helper = require "spec.support.helper"

local Router, Cache = cumr.Router, cumr.CachingMemoryResource
local contains, raises, MiB = helper.contains, helper.raises, helper.MiB

local usual, own, asked

before_each(function()
  usual, own, asked = Cache:new(0), Cache:new(0), 0
end)

after_each(function()
  usual, own = nil, nil
end)

---A Router over `usual`, whose calls of `decide` are counted in `asked`.
local function router(decide, Class)
  local mr = (Class or Router):new(usual)
  function mr:route(request)
    asked = asked + 1
    return decide(request, self)
  end
  return mr
end

local function to_own()
  return own
end

local function allocate_as(tag, mr, size, stream)
  return cumr.with_tag(tag, mr.allocate, mr, size, stream)
end

---Which of the two caches serves such a request.
local function server(mr, size, tag, stream)
  local before = own:usage().live_bytes
  local _ <close> = assert(allocate_as(tag, mr, size or 1, stream))
  return own:usage().live_bytes > before and "own" or "usual"
end

local function fails(mr, ...)
  raises(function()
    mr:allocate(1)
  end, ...)
end

local function collect()
  for _ = 1, 3 do
    collectgarbage()
  end
end

describe("what route returns", function()
  it("sends the request to a resource, and the Buffer is the Router's", function()
    local mr = router(to_own)
    local buffer = assert(allocate_as("a", mr, 1000))
    assert.equal(mr, buffer.memory_resource)
    assert.same({ 1000, "a" }, { buffer.size, buffer.tag })
    assert.same({ 1000, 0 }, { own:usage().live_bytes, usual:usage().live_bytes })
    buffer:close()
    assert.equal(0, own:usage().live_bytes)
  end)

  for name, decide in pairs {
    nothing = function() end,
    ["false"] = function()
      return false
    end,
    ["the Router"] = function(_, self)
      return self
    end,
    ["the upstream"] = function(_, self)
      return self.upstream
    end,
  } do
    it("means the upstream if it is " .. name, function()
      local mr = router(decide)
      local _ <close> = mr:allocate(1)
      local _ <close> = mr:allocate(2)
      assert.same({ 3, 1 }, { usual:usage().live_bytes, asked })
    end)
  end

  it("means the upstream if there is no route", function()
    assert.equal("usual", server(Router:new(usual)))
  end)

  it("refuses with a message, which is remembered for each case", function()
    local mr = router(function(request)
      return nil, "no %s for " .. request.tag
    end)
    for _, tag in ipairs { "a", "b", "a", "b" } do
      assert.same({ nil, "no %s for " .. tag, "refused" }, { allocate_as(tag, mr, 1) })
    end
    assert.equal(2, asked)
  end)

  it("gives the same for a very long message each time", function()
    local mr = router(function()
      return nil, ("long "):rep(10000)
    end)
    local first = { mr:allocate(1) }
    contains(first[2], "long long")
    assert.same(first, { mr:allocate(1) })
  end)

  it("is not asked for when the size is 0", function()
    assert.same({ 0, 0 }, { router(error):allocate(0).size, asked })
  end)

  it("is asked for again after an error, which the request fails with", function()
    local problem = {}
    local mr = router(function()
      return asked > 2 and own or error(problem)
    end)
    for _ = 1, 2 do
      helper.raises_value(problem, function()
        mr:allocate(1)
      end)
    end
    assert.same({ "own", "own", 3 }, { server(mr), server(mr), asked })
  end)

  it("must be an open resource", function()
    local closed = Cache:new(0)
    closed:close()
    for _, wrong in ipairs { true, 7, "cache", {}, cumr.device(0) } do
      fails(router(function()
        return wrong
      end), "what route returns")
    end
    fails(router(function()
      return closed
    end), "closed")
    fails(router(function()
      return Cache
    end), "is a class")
  end)

  it("must have memory that the device can reach, if the Router's is", function()
    local Host = cumr.MemoryResource:extend("Host")
    function Host:allocate(size)
      return cumr.Buffer.from_handle(4096, size, { mr = self })
    end
    function Host.deallocate() end
    fails(router(function()
      return Host:new()
    end), "cannot reach")
    local over_host = Router:new(Host:new())
    over_host.route = to_own
    assert.equal("own", server(over_host))
  end)

  it("must not stand on the Router, directly or by another Router's routes", function()
    fails(router(function(_, self)
      return cumr.Stats:new(cumr.Quota:new(self))
    end), "circle")
    local first, second
    first = router(function()
      return second
    end)
    second = router(function()
      return first
    end)
    fails(first, "circle")
    fails(second, "circle")
    second.route = to_own
    assert.equal("own", server(first))
  end)

  it("cannot lead through Routers without end", function()
    local function another()
      return router(another)
    end
    fails(another(), "the routes lead through more than")
  end)

  it("cannot come from an allocation that needs the same decision", function()
    local mr = router(function(_, self)
      return self:allocate(1)
    end)
    assert.is_false((pcall(mr.allocate, mr, 1)))
    mr.route = to_own
    assert.equal("own", server(mr))
  end)
end)

describe("a Router's request", function()
  it("has the size, the tag, the stream and its state of capture", function()
    local stream <close>, seen = cumr.device(0):create_stream(), {}
    local mr = router(function(request)
      seen = { request.size, request.tag, request.stream.handle, request.is_capturing }
    end)
    server(mr, 123, "a/b", stream)
    assert.same({ 123, "a/b", stream.handle, false }, seen)
    stream:set_tag("of the stream")
    server(mr, 5, nil, stream)
    assert.same({ 5, "of the stream", stream.handle, false }, seen)
    server(mr, 6)
    assert.same({ 6, nil, cumr.device(0).default_stream.handle, false }, seen)
  end)

  it("names a mistake in its use", function()
    for fragment, misuse in pairs {
      ["a request has no 'bytes'"] = "return request.bytes",
      ["read-only"] = "request.size = 1",
      ["with ':'"] = "request.is_at_least(1)",
      ["a lot"] = "request:is_at_least('a lot')",
      ["-1"] = "request:is_at_least(-1)",
      ["nil"] = "request:is_at_least()",
    } do
      fails(router(load("local request = ... " .. misuse)), fragment)
    end
  end)
end)

describe("a Router's decision", function()
  local stream, other

  before_each(function()
    stream, other = cumr.device(0):create_stream(), cumr.device(0):create_stream()
  end)

  after_each(function()
    stream:close()
    other:close()
  end)

  it("holds for every request if route reads nothing", function()
    local mr = router(to_own)
    assert.same({ "own", "own" }, { server(mr), server(mr, 3 * MiB, "a", stream) })
    assert.equal(1, asked)
  end)

  it("holds for all sizes on the same side of each that was compared", function()
    local mr = router(function(request)
      return request:is_at_least(100) and not request:is_at_least("1KiB") and own
    end)
    for _, size in ipairs { 99, 1, 100, 1023, 500, 1024, 3 * MiB, 99, 100 } do
      assert.equal(size >= 100 and size < 1024 and "own" or "usual", server(mr, size, "t" .. size))
    end
    assert.equal(3, asked)
  end)

  it("holds for that very size if route reads it", function()
    local mr = router(function(request)
      return request.size % 2 == 1 and own
    end)
    for _, size in ipairs { 1, 2, 3, 3, 2, 1 } do
      assert.equal(size == 2 and "usual" or "own", server(mr, size))
    end
    assert.equal(3, asked)
  end)

  for name, read in pairs {
    ["request.tag"] = function(request)
      return request.tag
    end,
    ["cumr.get_tag"] = function()
      return cumr.get_tag()
    end,
  } do
    it("holds for that very tag if route uses " .. name, function()
      local mr = router(function(request)
        return read(request) == "chat" and own
      end)
      for size = 1, 2 do
        assert.equal("usual", server(mr, size))
        assert.equal("own", server(mr, size, "chat"))
        assert.equal("usual", server(mr, size, "chat/draft"))
      end
      assert.equal(3, asked)
    end)
  end

  it("tells the thread's tag from the stream's if route uses cumr.get_tag", function()
    local mr = router(function()
      return cumr.get_tag() == "chat" and own
    end)
    stream:set_tag("chat")
    assert.equal("usual", server(mr, 1, nil, stream))
    assert.equal("own", server(mr, 1, "chat"))
  end)

  it("holds for that stream with that tag if route reads the stream", function()
    local mr = router(function(request)
      return request.stream.handle == stream.handle and own
    end)
    for size = 1, 2 do
      assert.equal("own", server(mr, size, nil, stream))
      assert.equal("usual", server(mr, size, nil, other))
      assert.equal("usual", server(mr, size))
      assert.equal("own", server(mr, size, "a", stream))
    end
    assert.equal(4, asked)
  end)

  for name, case in pairs {
    is_capturing = { "return (...).is_capturing", 2 },
    ["stream.is_capturing"] = { "return (...).stream.is_capturing", 4 },
  } do
    it("holds for one state of capture if route reads " .. name, function()
      local is_capturing, pool = load(case[1]), helper.recording_pool()
      local mr = router(function(request)
        return is_capturing(request) and own or pool
      end)
      for _, on in ipairs { stream, other, stream } do
        mr:allocate(1, on):close()
        local graph <close> = on:begin_capture()
        local buffer = assert(mr:allocate(2, on))
        buffer:fill("g", on)
        graph:end_capture():launch()
        assert.same({ "gg", 2 }, { buffer:read(), own:usage().live_bytes })
        buffer:close()
      end
      assert.same({ 3, case[2] }, { #pool.releases, asked })
    end)
  end

  it("depends only on what was read on the way to it", function()
    local mr = router(function(request)
      return request:is_at_least(100) and request.tag == "a" and own
    end)
    for _, tag in ipairs { "a", "b", "c" } do
      assert.equal("usual", server(mr, 1, tag))
    end
    assert.equal(1, asked)
    assert.same({ "own", "usual", 3 }, { server(mr, 100, "a"), server(mr, 100, "b"), asked })
  end)

  it("is right if the script starts to ask other questions", function()
    local mr = router(function(request)
      if asked == 1 then
        return request.tag == "a" and own
      end
      return request:is_at_least(100) and own
    end)
    assert.equal("own", server(mr, 1, "a"))
    for _ = 1, 2 do
      assert.same({ "own", "usual" }, { server(mr, 100, "b"), server(mr, 1, "b") })
    end
    assert.equal(3, asked)
  end)

  it("agrees with the script for random requests, and no case is asked twice", function()
    math.randomseed(1)
    local tags, streams, seen = { "a", "b", "a/b" }, { stream, other }, {}
    local function decide(request)
      local tag = request:is_at_least(40) and (request.tag or "none")
      local case = tag == "a" and request.size
        or tag == "b" and "on " .. request.stream.handle
        or tag and tag .. tostring(request:is_at_least(70))
        or "small"
      return case, string.byte(tostring(case), -1) % 2 == 1
    end
    local mr = router(function(request)
      local case, is_own = decide(request)
      assert.is_nil(seen[case])
      seen[case] = true
      return is_own and own
    end)
    for _ = 1, 2000 do
      local size, tag, on = math.random(100), tags[math.random(4)], streams[math.random(2)]
      local model = { size = size, tag = tag, stream = on }
      function model.is_at_least(_, least)
        return size >= least
      end
      assert.equal(select(2, decide(model)) and "own" or "usual", server(mr, size, tag, on))
    end
  end)

  it("is one of about 32,000, beyond which the Router starts again", function()
    local mr = router(function(request)
      return nil, tostring(request.size)
    end)
    local function ask_up_to(last)
      for size = 1, last do
        if select(2, mr:allocate(size)) ~= tostring(size) then
          error("a wrong decision for " .. size)
        end
      end
    end
    ask_up_to(32000)
    ask_up_to(32000)
    assert.equal(32000, asked)
    ask_up_to(33000)
    assert.equal(33000, asked)
    ask_up_to(10)
    ask_up_to(10)
    assert.equal(33010, asked)
  end)
end)

describe("a Router that forgets", function()
  it("asks anew, and releases old blocks to the resource that served them", function()
    local target = own
    local mr = router(function()
      return target
    end)
    local old = mr:allocate(1000)
    target = nil
    assert.equal("own", server(mr))
    mr:forget()
    assert.same({ "usual", "usual", 2 }, { server(mr), server(mr), asked })
    old:close()
    assert.same({ 0, 0 }, { own:usage().live_bytes, usual:usage().live_bytes })
  end)

  it("inside route uses that decision once", function()
    local mr = router(function(_, self)
      self:forget()
      return asked % 2 == 1 and own
    end)
    assert.same({ "own", "usual", "own" }, { server(mr), server(mr), server(mr) })
  end)

  it("does so when it gets another route, or loses it", function()
    local mr = Router:new(usual)
    assert.equal("usual", server(mr))
    mr.route = to_own
    assert.equal("own", server(mr))
    mr.route = nil
    assert.equal("usual", server(mr))
  end)

  it("does so when its class gets another route", function()
    local Parent = Router:extend("Parent")
    local mr = Parent:extend("Child"):new(usual)
    assert.equal("usual", server(mr))
    Parent.route = to_own
    assert.equal("own", server(mr))
    function Parent.route() end
    assert.equal("usual", server(mr))
  end)

  it("leaves other Routers alone", function()
    local mr, bystander = router(to_own), router(to_own)
    server(mr)
    server(bystander)
    mr:forget()
    mr.route = nil
    assert.same({ "own", 2 }, { server(bystander), asked })
  end)

  it("must be a Router", function()
    raises(function()
      Router.forget(own)
    end, "is no Router")
    raises(Router.forget, "resource")
  end)
end)

describe("a resource behind a Router", function()
  local reservations

  ---Each case gets a new cache, which only the Router has.
  local function hoarder()
    reservations = helper.counter("reservations")
    return router(function()
      return Cache:new(0)
    end)
  end

  it("lives while a route leads to it, and after that while it has a block", function()
    local mr = hoarder()
    mr:allocate(1):close()
    collect()
    local buffer = mr:allocate(2)
    assert.same({ 1, 2 }, { asked, mr:usage().live_bytes })
    mr:forget()
    collect()
    buffer:write("ok")
    assert.same({ "ok", 2 }, { buffer:read(), mr:usage().live_bytes })
    assert.is_true(reservations() > 0)
    buffer:close()
    collect()
    assert.equal(0, reservations())
  end)

  it("is collected with the Router, even if it refers to that", function()
    reservations = helper.counter("reservations")
    local weak = setmetatable({}, { __mode = "v" })
    helper.drop(function()
      weak.router = router(function(_, self)
        weak.target = Cache:new(0)
        weak.target.router = self
        return weak.target
      end)
      weak.router:allocate(1):close()
    end)
    collect()
    assert.same({ {}, 0 }, { weak, reservations() })
  end)

  it("ends when the Router is closed and its last block is gone", function()
    local mr = hoarder()
    local buffer = mr:allocate(2)
    mr:close()
    fails(mr, "closed")
    buffer:write("ok")
    buffer:close()
    mr, buffer = nil, nil -- luacheck: ignore 311
    collect()
    assert.equal(0, reservations())
  end)

  it("keeps its overrides when only the Router has it", function()
    local log = {}
    local mr = router(function()
      local target = helper.recording(cumr.Adaptor):new(own)
      target.releases = log
      return target
    end)
    for _ = 1, 2 do
      mr:allocate(1):close()
      collect()
    end
    assert.same({ 2, 1 }, { #log, asked })
  end)

  it("stays open for the script while a route leads to it", function()
    local weak = setmetatable({}, { __mode = "v" })
    local mr = router(function()
      weak.target = cumr.Stats:new(own)
      return weak.target
    end)
    mr:allocate(1):close()
    collect()
    assert.equal(1, weak.target:snapshot().total_count)
  end)

  it("is one of at most 4096, and makes room when it ends", function()
    local mr = router(function(request)
      return request.size and cumr.Adaptor:new(own)
    end)
    for size = 1, 4096 do
      mr:allocate(size):close()
    end
    raises(function()
      assert(mr:allocate(4097))
    end, "4096 resources")
    assert.equal("own", server(mr, 4096))
    mr:forget()
    collect()
    assert.equal("own", server(mr, 4097))
  end)

  it("can be another Router, which decides for itself", function()
    local inner = router(function(request)
      return request.tag == "a" and own
    end)
    local mr = router(function(request)
      return request:is_at_least(100) and inner
    end)
    for _ = 1, 2 do
      assert.equal("usual", server(mr, 1, "a"))
      assert.same({ "own", "usual" }, { server(mr, 100, "a"), server(mr, 100, "b") })
    end
    assert.equal(4, asked)
  end)

  it("runs its on_exhausted before the Router's, which can change the routes", function()
    local full, log = cumr.Faults:new(usual, { chance = 1 }), {}
    local target = full
    local mr = router(function()
      return target
    end)
    function full.on_exhausted()
      table.insert(log, "target")
    end
    function mr.on_exhausted()
      table.insert(log, "Router")
    end
    assert.equal("out_of_memory", select(3, mr:allocate(2)))
    assert.same({ "target", "Router" }, log)
    function mr:on_exhausted()
      target = own
      self:forget()
      return true
    end
    assert.equal("own", server(mr, 2))
  end)

  it("is limited by a Quota above the Router", function()
    local mr = cumr.Quota:new(
      router(function(request)
        return request.tag and own
      end),
      { limit = 100 }
    )
    local _ <close> = allocate_as("a", mr, 60)
    local _ <close> = mr:allocate(40)
    assert.equal("refused", select(3, allocate_as("a", mr, 1)))
    assert.equal("refused", select(3, mr:allocate(1)))
  end)

  it("is reached by the Router's trim, usage, sleep and wake", function()
    local to = { own, cumr.VirtualMemoryResource:new(0), cumr.VirtualMemoryResource:new(0) }
    local mr = router(function(request)
      return to[request.size]
    end)
    local buffers = {}
    for size = 1, 4 do
      buffers[size] = mr:allocate(size)
      buffers[size]:write(("x"):rep(size))
    end
    assert.equal(5, mr:usage().live_bytes)
    assert.equal(4 * MiB, mr:sleep())
    assert.same({ false, true }, { buffers[1].is_asleep, buffers[3].is_asleep })
    assert.equal(4 * MiB, mr:wake())
    for size, buffer in ipairs(buffers) do
      assert.equal(("x"):rep(size), buffer:read(0, size))
      buffer:close()
    end
    mr.device:sync()
    mr:trim(0)
    assert.same({ 0, 0 }, { own:usage().reserved_bytes, usual:usage().reserved_bytes })
  end)
end)

describe("a Router", function()
  it("needs an upstream, and has no options", function()
    raises(function()
      Router:new()
    end, "upstream")
    raises(function()
      Router:new(usual, { route = to_own })
    end, "route")
  end)

  it("sees every release in a deallocate override", function()
    local mr = router(function(request)
      return request.tag and own
    end, helper.recording(Router))
    assert.same({ "own", "usual" }, { server(mr, 1, "a"), server(mr, 2) })
    assert.same({ 1, 2 }, { mr.releases[1][2], mr.releases[2][2] })
    assert.equal(0, mr:usage().live_bytes)
  end)

  it("of a subclass has routes of its own for each instance", function()
    local Split = Router:extend("Split")
    function Split:init(threshold)
      Router.init(self, usual)
      self.threshold = threshold
    end
    function Split:route(request)
      return request:is_at_least(self.threshold) and own
    end
    assert.same({ "own", "usual" }, { server(Split:new(10), 50), server(Split:new(100), 50) })
  end)
end)

describe("a route that is defined with '.'", function()
  it("is an error, since it would take the Router for the request", function()
    local mr = Router:new(usual)
    function mr.route(request)
      return nil, request.tag
    end
    fails(mr, "define it with ':'")
  end)
end)
