local cumr = require "cumr"
local helper = require "spec.support.helper"
local process = require "spec.support.process"

local Cache, Levels, Pool = cumr.CachingMemoryResource, cumr.Levels, cumr.DeviceMemoryResource
local MiB, GiB, raises = helper.MiB, 1 << 30, helper.raises

---Hands out numbers, so that any size fits.
local Numbers = cumr.MemoryResource:extend("Numbers")

function Numbers:allocate(size)
  self.next = (self.next or 4096) + size
  return cumr.Buffer.from_handle(self.next - size, size, { mr = self })
end

function Numbers.deallocate() end

---Levels, and a function that gives its crossings since the last look as "+name bytes; -name ...".
local function levelled(upstream, levels)
  local mr, heard = Levels:new(upstream or Cache:new(0)), {}
  function mr.on_level(_, name, is_above, bytes)
    table.insert(heard, (is_above and "+" or "-") .. name .. " " .. bytes)
  end
  for name, level in pairs(levels or {}) do
    mr:set_level(name, level)
  end
  return mr, function()
    local text = table.concat(heard, "; ")
    heard = {}
    return text
  end
end

local function allocate(mr, size, tag)
  return assert(cumr.with_tag(tag, mr.allocate, mr, size))
end

local function inside_override(action)
  local door <close> = Numbers:new()
  function door.allocate()
    action()
    return nil, "done"
  end
  assert.equal("done", (select(2, door:allocate(1))))
end

describe("a level of live bytes", function()
  for name, Class in pairs {
    ["a cache"] = Cache,
    ["a pool"] = Pool,
    ["virtual memory"] = cumr.VirtualMemoryResource,
  } do
    it("is crossed at its very byte, before the call returns, over " .. name, function()
      local mr, heard = levelled(Class:new(0), { a = { live = 1000 } })
      local most <close> = mr:allocate(999)
      assert.equal("", heard())
      local last = mr:allocate(1)
      assert.equal("+a 1000", heard())
      mr:allocate(most.size):close()
      assert.equal("", heard())
      last:close()
      assert.equal("-a 999", heard())
    end)
  end

  it("counts a tag and those beneath it, and no other", function()
    local mr, heard = levelled(nil, { chat = { live = 10, tag = "chat" } })
    local _ <close> = allocate(mr, 100)
    local _ <close> = allocate(mr, 100, "chatter")
    local _ <close> = allocate(mr, 6, "chat")
    assert.equal("", heard())
    allocate(mr, 5, "chat/draft/1"):close()
    assert.equal("+chat 11; -chat 6", heard())
  end)

  it("is passed lowest first on the way up, and highest first on the way down", function()
    local mr, heard = levelled(nil, { a = { live = 1 }, b = { live = 2 }, c = { live = "1KiB" } })
    mr:allocate(1024):close()
    assert.equal("+a 1024; +b 1024; +c 1024; -c 0; -b 0; -a 0", heard())
  end)

  it("is not moved by an empty or a failed request", function()
    local mr, heard = levelled(nil, { a = { live = 1 } })
    mr:allocate(0):close()
    assert.is_nil((mr:allocate(helper.ABSURD_SIZE)))
    assert.equal("", heard())
  end)

  helper.it_on_simulator("may be a share of the device", function()
    cumr.sim.configure { memory = "100MiB" }
    local mr, heard = levelled(nil, { a = { live = "10%" } })
    local _ <close> = mr:allocate(10 * MiB - 1)
    mr:allocate(1):close()
    assert.equal(("+a %d; -a %d"):format(10 * MiB, 10 * MiB - 1), heard())
  end)

  for _, ending in ipairs(helper.endings) do
    it("falls at a release by " .. ending.name, function()
      local mr, heard = levelled(nil, { a = { live = 1 } })
      ending.release(function()
        return mr:allocate(5)
      end)
      cumr.poll()
      assert.equal("+a 5; -a 0", heard())
    end)
  end

  it("falls when the last block of closed or collected Levels goes", function()
    for _, closes in ipairs { true, false } do
      local buffer, heard
      helper.drop(function()
        local mr
        mr, heard = levelled(nil, { a = { live = 1 } })
        buffer = mr:allocate(5)
        local _ <close> = closes and mr or nil
      end)
      cumr.collect()
      buffer:close()
      assert.equal("+a 5; -a 0", heard())
    end
  end)

  for seed = 1, 4 do
    it("agrees with a plain model, with seed " .. seed, function()
      local TAGS = { "", "a", "a/x", "a/x/y", "a/z", "b" }
      local mr, heard = Levels:new(Numbers:new()), {}
      local sums, levels, blocks, crossings = {}, {}, {}, 0
      local scale = ({ 8, 1000, GiB, 12 * GiB })[seed]
      function mr.on_level(_, name, is_above, bytes)
        assert(not heard[name])
        heard[name] = { is_above, bytes }
      end
      local function count(tag, change)
        for _, each in ipairs(TAGS) do
          local is_within = each == "" or (tag .. "/"):sub(1, #each + 1) == each .. "/"
          sums[each] = (sums[each] or 0) + (is_within and change or 0)
        end
      end
      count("", 0)
      math.randomseed(seed)
      for step = 1, 6000 do
        local tag, slot = TAGS[math.random(#TAGS)], math.random(12)
        local name = "level " .. slot
        if math.random(12) > 1 and blocks[slot] then
          count(blocks[slot].tag or "", -blocks[slot].size)
          blocks[slot]:close()
          blocks[slot] = nil
        elseif math.random(8) > 1 and not blocks[slot] then
          local size = math.random(math.random(3) == 1 and 4 or scale)
          blocks[slot] = allocate(mr, size, tag ~= "" and tag or nil)
          count(tag, size)
        elseif math.random(5) > 1 then
          local spread = math.random(2) == 1 and 2 or scale
          local bytes = math.max(1, sums[tag] + math.random(-spread, spread))
          levels[name] = { tag = tag, bytes = bytes, is_above = (levels[name] or {}).is_above }
          mr:set_level(name, { live = bytes, tag = tag ~= "" and tag or nil })
          cumr.poll()
        else
          levels[name] = nil
          mr:set_level(name, nil)
        end
        for each, level in pairs(levels) do
          local sum, told = sums[level.tag], heard[each]
          local is_above = sum >= level.bytes
          local has_crossed = is_above ~= (level.is_above or false)
          if has_crossed ~= (told ~= nil) or told and (told[1] ~= is_above or told[2] ~= sum) then
            error(("%s is wrong at step %d"):format(each, step))
          end
          level.is_above, heard[each] = is_above, nil
          crossings = crossings + (has_crossed and 1 or 0)
        end
        assert(not next(heard), step)
      end
      mr.on_level = nil
      assert.is_true(crossings > 1000)
    end)
  end
end)

describe("a level of reserved bytes", function()
  it("rises with a cache's pages, stays at a release, and falls after a trim", function()
    local cache = Cache:new(0)
    local mr, heard = levelled(cumr.Stats:new(cache), { a = { reserved = "8MiB" } })
    mr:allocate(1):close()
    assert.equal("", heard())
    mr:allocate(8 * MiB):close()
    assert.equal("+a " .. cache:usage().reserved_bytes, heard())
    cache.device:sync()
    cache:trim(0)
    cumr.poll()
    assert.equal("-a 0", heard())
  end)

  it("notices at its next request what did not come through it", function()
    local cache = Cache:new(0)
    local mr, heard = levelled(cache, { a = { reserved = "8MiB" } })
    mr:allocate(1):close()
    local _ <close> = cache:allocate(8 * MiB)
    local _ <close> = mr:allocate(1)
    assert.equal("+a " .. cache:usage().reserved_bytes, heard())
  end)

  it("follows a pool", function()
    local pool = Pool:new(0, { release_threshold = "1GiB" })
    local mr, heard = levelled(pool, { a = { reserved = 1 } })
    mr:allocate(1):close()
    assert.equal("+a " .. pool.attributes.reserved_mem_current, heard())
    pool.device:sync()
    pool:trim(0)
    cumr.poll()
    assert.equal("-a 0", heard())
  end)

  it("follows virtual memory through sleep and wake", function()
    local virtual = cumr.VirtualMemoryResource:new(0)
    local mr, heard = levelled(virtual, { a = { reserved = "2MiB" } })
    local buffer = mr:allocate(1)
    assert.equal("+a " .. 2 * MiB, heard())
    virtual:sleep()
    cumr.poll()
    assert.equal("-a 0", heard())
    virtual:wake()
    cumr.poll()
    assert.equal("+a " .. 2 * MiB, heard())
    buffer:close()
    cumr.poll()
    assert.equal("-a 0", heard())
  end)

  it("adds up what is behind a Router, and counts a cache on two routes once", function()
    local cache, virtual = Cache:new(0), cumr.VirtualMemoryResource:new(0)
    local router, targets = cumr.Router:new(cache), { v = virtual, q = cumr.Quota:new(cache) }
    function router.route(_, request)
      return targets[request.tag]
    end
    local mr, heard = levelled(router)
    local _ <close> = allocate(mr, 1)
    local reserved = cache:usage().reserved_bytes
    mr:set_level("a", { reserved = reserved + 1 })
    local _ <close> = allocate(mr, 1, "q")
    assert.equal("", heard())
    local _ <close> = allocate(mr, 1, "v")
    assert.equal("+a " .. reserved + 2 * MiB, heard())
  end)

  it("notices a resource that was full before a route first led to it", function()
    local router, other = cumr.Router:new(Cache:new(0)), Cache:new(0)
    function router.route()
      return other
    end
    local _ <close> = other:allocate(1)
    local mr, heard = levelled(router, { a = { reserved = 1 } })
    cumr.poll()
    assert.equal("", heard())
    local _ <close> = mr:allocate(1)
    assert.equal("+a " .. other:usage().reserved_bytes, heard())
  end)

  it("leaves a capture whole while it looks at a pool and a cache", function()
    local router, pool = cumr.Router:new(Cache:new(0)), Pool:new(0, {})
    function router.route(_, request)
      return not request.is_capturing and pool
    end
    local mr, heard = levelled(router)
    local stream <close> = cumr.device(0):create_stream()
    local _ <close> = mr:allocate(1, stream)
    mr:set_level("a", { reserved = pool.attributes.reserved_mem_current + 1 })
    local graph <close> = stream:begin_capture()
    local buffer <close> = assert(mr:allocate(2, stream))
    buffer:fill("g")
    assert.matches("^%+a %d+$", heard())
    graph:end_capture():launch()
    assert.equal("gg", buffer:read())
  end)

  it("is refused over a resource that reserves nothing", function()
    raises(function()
      levelled(Numbers:new(), { a = { reserved = 1 } })
    end, "use live")
  end)
end)

describe("set_level", function()
  it("tells of a new level only if it is reached, and of a move only across the bytes", function()
    local mr, heard = levelled()
    local _ <close> = mr:allocate(10)
    for _, step in ipairs { { 11, "" }, { 10, "+a 10" }, { 1, "" }, { 11, "-a 10" }, { 12, "" } } do
      mr:set_level("a", { live = step[1] })
      cumr.poll()
      assert.equal(step[2], heard())
    end
  end)

  it("has on_level run by the next request", function()
    local mr, heard = levelled()
    local _ <close> = mr:allocate(10)
    mr:set_level("a", { live = 10 })
    local _ <close> = mr:allocate(1)
    assert.equal("+a 10", heard())
  end)

  it("moves a level between live and reserved bytes", function()
    local mr, heard = levelled(cumr.VirtualMemoryResource:new(0), { a = { live = 100 } })
    local _ <close> = mr:allocate(10)
    mr:set_level("a", { reserved = 100 })
    cumr.poll()
    mr:set_level("a", { live = 100 })
    cumr.poll()
    assert.equal(("+a %d; -a 10"):format(2 * MiB), heard())
  end)

  it("removes a level in silence, and one of that name then starts anew", function()
    local mr, heard = levelled(nil, { a = { live = 1 } })
    local _ <close> = mr:allocate(10)
    mr:set_level("a", nil)
    mr:set_level("never set", nil)
    cumr.poll()
    assert.equal("+a 10", heard())
    mr:set_level("a", { live = 1 })
    cumr.poll()
    assert.equal("+a 10", heard())
  end)

  it("takes 256 levels with names of 63 bytes", function()
    local mr, heard = levelled()
    for bytes = 1, 256 do
      mr:set_level(("%063d"):format(bytes), { live = bytes })
    end
    raises(function()
      mr:set_level("more", { live = 1 })
    end, "at most 256 levels")
    mr:set_level(("%063d"):format(256), { live = 1000 })
    local _ <close> = mr:allocate(256)
    assert.equal(255, select(2, heard():gsub("%+" .. ("%d"):rep(63) .. " 256", "")))
  end)

  for _, case in ipairs {
    { "name", n = 3, nil, { live = 1 } },
    { "name", n = 3, {}, { live = 1 } },
    { "name", n = 3, "a\0b", { live = 1 } },
    { "at most 63 bytes", n = 3, ("x"):rep(64), { live = 1 } },
    { "or nil to remove", n = 2, "a" },
    { "table", n = 3, "a", 5 },
    { "either live or reserved", n = 3, "a", {} },
    { "either live or reserved", n = 3, "a", { live = 1, reserved = 1 } },
    { "alive", n = 3, "a", { alive = 1 } },
    { "have no tag", n = 3, "a", { reserved = 1, tag = "t" } },
    { "at least 1 byte", n = 3, "a", { live = 0 } },
    { "at least 1 byte", n = 3, "a", { reserved = "0%" } },
    { "live", n = 3, "a", { live = -1 } },
    { "live", n = 3, "a", { live = "much" } },
    { "tag", n = 3, "a", { live = 1, tag = true } },
    { "tag", n = 3, "a", { live = 1, tag = "a//b" } },
  } do
    it("raises for bad input, and leaves the level as it was: " .. case[1], function()
      local mr, heard = levelled(nil, { a = { live = 5 } })
      raises(function()
        mr:set_level(table.unpack(case, 2, case.n))
      end, case[1])
      mr:allocate(4):close()
      mr:allocate(5):close()
      assert.equal("+a 5; -a 0", heard())
    end)
  end

  it("raises for a share of no device, for closed Levels and for another resource", function()
    local mr = Levels:new(Numbers:new())
    raises(function()
      mr:set_level("a", { live = "10%" })
    end, "device")
    raises(function()
      Levels.set_level(Pool:new(0), "a", { live = 1 })
    end, "Levels")
    mr:close()
    raises(function()
      mr:set_level("a", { live = 1 })
    end, "closed")
  end)
end)

describe("on_level", function()
  it("waits until the override that crossed the level has returned", function()
    local mr, heard = levelled(nil, { a = { live = 1 } })
    local during
    inside_override(function()
      mr:allocate(3):close()
      during = heard()
    end)
    assert.same({ "", "+a 3; -a 0" }, { during, heard() })
  end)

  it("misses crossings in pairs once 64 wait, and ends on the right side", function()
    local mr, heard = levelled(nil, { a = { live = 1 } })
    local last
    inside_override(function()
      for _ = 1, 100 do
        mr:allocate(1):close()
      end
      last = mr:allocate(1)
    end)
    assert.equal(("+a 1; -a 0; "):rep(31) .. "+a 1", heard())
    last:close()
    assert.equal("-a 0", heard())
  end)

  it("may evict, and hears of the fall when it has returned", function()
    local mr, heard = Levels:new(Cache:new(0)), {}
    local spare = mr:allocate(6)
    function mr.on_level(_, _, is_above, bytes)
      spare:close()
      table.insert(heard, { is_above, bytes })
    end
    mr:set_level("a", { live = 10 })
    local _ <close> = mr:allocate(4)
    assert.same({ { true, 10 }, { false, 4 } }, heard)
  end)

  it("cannot keep a call from ending by crossing its level again and again", function()
    local mr, calls = Levels:new(Cache:new(0)), 0
    function mr:on_level()
      calls = calls + 1
      if calls < 10000 then
        self:allocate(10):close()
      end
    end
    mr:set_level("a", { live = 10 })
    mr:allocate(10):close()
    mr.on_level = nil
    assert.is_true(calls > 1 and calls < 10000)
  end)

  it("may remove a level whose crossing waits, and close its Levels", function()
    local mr, heard = levelled(nil, { a = { live = 1 }, b = { live = 2 }, c = { live = 3 } })
    local note = mr.on_level
    function mr:on_level(name, is_above, bytes)
      note(self, name, is_above, bytes)
      if name == "a" and is_above then
        self:set_level("b", nil)
        self:close()
      end
    end
    mr:allocate(3):close()
    assert.equal("+a 3; +c 3; -c 0; -a 0", heard())
  end)

  it("may change the routes of a Router beneath", function()
    local router, is_tight = cumr.Router:new(Cache:new(0)), false
    local mr = Levels:new(router)
    function router.route()
      return nil, is_tight and "tight" or nil
    end
    function mr.on_level(_, _, is_above)
      is_tight = is_above
      router:forget()
    end
    mr:set_level("a", { live = 10 })
    local buffer = mr:allocate(10)
    assert.equal("tight", (select(2, mr:allocate(1))))
    buffer:close()
    assert(mr:allocate(1)):close()
  end)

  it("has its error reported, while the request and the other levels go on", function()
    local result = process.script [[
      local mr = cumr.Levels:new(cumr.CachingMemoryResource:new(0))
      function mr:on_level(name, is_above)
        assert(name == "b", "no thanks")
        print(is_above)
      end
      mr:set_level("a", { live = 1 })
      mr:set_level("b", { live = 2 })
      assert(mr:allocate(2)):close()
    ]]
    assert.same({ 0, "true\nfalse\n" }, { result.code, result.stdout })
    assert.equal(2, select(2, result.stderr:gsub("on_level: [^\n]*no thanks", "")))
  end)

  it("hears of the fall that the end of the state brings", function()
    process.prints("true\nfalse\n", process.script [[
      local mr = cumr.Levels:new(cumr.CachingMemoryResource:new(0))
      function mr:on_level(_, is_above) print(is_above) end
      mr:set_level("a", { live = 1 })
      held = mr:allocate(2)
    ]])
  end)
end)
