-- Sleeping memory and limits, and what on_exhausted is told.
local cumr = require "cumr"
local helper = require "spec.support.helper"

local MIB = helper.MiB
local Cache, Quota, Virtual = cumr.CachingMemoryResource, cumr.Quota, cumr.VirtualMemoryResource

cumr.let_sleep("m/*")

local function allocate(mr, tag, size)
  local buffer, message, code = cumr.with_tag(tag, mr.allocate, mr, size * MIB)
  if buffer then
    buffer:write(tag or "-")
  end
  return buffer, message, code
end

---Notes the shortages that on_exhausted hears of, and answers with the words in turn.
local function listen(mr, ...)
  local heard, answers = {}, { ... }
  function mr.on_exhausted(_, size, _, _, shortage)
    shortage.size = size
    table.insert(heard, shortage)
    return table.remove(answers, 1)
  end
  return heard
end

local sources = {
  cache = function() return Cache:new(0, { limit = "256MiB" }) end,
  ["virtual memory"] = function() return Virtual:new(0) end,
}

for name, make in pairs(sources) do
  describe("sleeping bytes of " .. name, function()
    local source, stats, mr

    before_each(function()
      source = make()
      stats = cumr.Stats:new(source)
      mr = Quota:new(stats, { limit = 10 * MIB, tags = { m = 8 * MIB } })
    end)

    after_each(function()
      source, stats, mr = nil, nil, nil
    end)

    local function figures(tag)
      local usage, all = mr:usage(tag), stats:snapshot()
      local own = all.by_tag[tag] or all
      assert.same({ usage.sleeping_bytes, usage.used_bytes + usage.sleeping_bytes },
        { own.sleeping_bytes, own.current_bytes })
      return { usage.used_bytes // MIB, usage.sleeping_bytes // MIB }
    end

    it("count against no limit, and show apart", function()
      local _ = { assert(allocate(mr, "m/a", 4)), assert(allocate(mr, "m/a/x", 2)) }
      source:sleep { tag = "m/a" }
      assert.same({ { 0, 6 }, { 0, 2 } }, { figures(), figures("m/a/x") })
      local _ = { assert(allocate(mr, "m/b", 8)), assert(allocate(mr, nil, 2)) }
      assert.same({ { 10, 6 }, { 8, 6 } }, { figures(), figures("m") })
      assert.equal("refused", select(3, allocate(mr, nil, 2)))
    end)

    it("give no credit by their release", function()
      local first, second = allocate(mr, "m/a", 4), allocate(mr, "m/a", 2)
      mr:sleep()
      local _ <close> = assert(allocate(mr, nil, 10))
      first:close()
      assert.same({ 10, 2 }, figures())
      second:close()
      assert.same({ { 10, 0 }, "refused" }, { figures(), (select(3, allocate(mr, nil, 2))) })
    end)

    it("stay whole if the Quota has no room for them", function()
      local model = allocate(mr, "m/a", 6)
      mr:sleep()
      local other, heard = allocate(mr, "m/b", 4), listen(mr)
      local _, message, code = source:wake { tag = "m/a" }
      helper.contains(message, "'m' uses 4194304 of its limit", "so all of 'm/a' sleeps on")
      assert.same({ "refused", true, { 4, 6 } }, { code, model.is_asleep, figures() })
      assert.same({ { limit = "quota", limit_tag = "m", missing = 2 * MIB, size = 6 * MIB,
        tag = "m/a", is_wake = true } }, heard)
      other:close()
      assert.same({ 6 * MIB, "m/a", { 6, 0 } }, { mr:wake(), model:read(0, 3), figures() })
    end)

    it("are made by the tags that on_exhausted returns, for a request and for a wake", function()
      local a, b = allocate(mr, "m/a", 4), allocate(mr, "m/b", 4)
      listen(mr, "m/a", "m/b", "m/c")
      local c = assert(allocate(mr, "m/c", 6))
      assert.same({ true, true, { 6, 8 } }, { a.is_asleep, b.is_asleep, figures() })
      assert.same({ 4 * MIB, true, { 4, 10 } }, { mr:wake { tag = "m/a" }, c.is_asleep, figures() })
      assert.equal("m/a", a:read(0, 3))
    end)

    it("are never those of the tag that asks", function()
      local own = allocate(mr, "m/a", 6)
      listen(mr, "m")
      assert.same({ "refused", false }, { select(3, allocate(mr, "m/a", 4)), own.is_asleep })
    end)
  end)
end

describe("a Quota beside another", function()
  it("gets no room from that one's sleeping bytes", function()
    local source = Virtual:new(0)
    local first, second = Quota:new(source), Quota:new(source, { limit = 4 * MIB })
    local _ = { allocate(first, nil, 4), allocate(second, nil, 2) }
    source:sleep()
    local _ <close> = assert(allocate(second, nil, 4))
    assert.equal("refused", select(3, allocate(second, nil, 2)))
  end)
end)

describe("a wake", function()
  it("gets the cache's idle pages before it asks the script, as a request does", function()
    local mr = Cache:new(0, { limit = 16 * MIB })
    local model, heard = allocate(mr, "m/a", 10), listen(mr)
    mr:sleep()
    allocate(mr, nil, 12):close()
    assert.equal(10 * MIB, mr:wake())
    model:close()
    allocate(mr, "m/b", 14):close()
    allocate(mr, nil, 16):close()
    assert.same({}, heard)
  end)

  it("asks each level, from the source up", function()
    local cache = Cache:new(0, { limit = 16 * MIB })
    local mr = cumr.Stats:new(cache)
    local model = allocate(mr, "m/a", 10)
    mr:sleep()
    local _ <close> = allocate(mr, "m/b", 12)
    local spare <close> = Virtual:new(0):allocate(10 * MIB) -- which is of no use to a wake
    local lower, upper = listen(cache, spare), listen(mr, "m/b")
    assert.same({ 10 * MIB, "m/a" }, { mr:wake { tag = "m/a" }, model:read(0, 3) })
    local expected = { limit = "cache", missing = 6 * MIB, size = 10 * MIB, tag = "m/a",
      is_wake = true }
    assert.same({ { expected }, { expected } }, { lower, upper })
  end)

  it("leaves the other tag asleep too if even that is not enough", function()
    local mr = Cache:new(0, { limit = 16 * MIB })
    local a = allocate(mr, "m/a", 12)
    mr:sleep()
    local b, _ = allocate(mr, "m/b", 4), allocate(mr, nil, 8)
    local _, message, code = mr:wake { tag = "m/a", instead_of = "m/b" }
    helper.contains(message, "the cache is at its limit, and 4.00 MiB is missing")
    assert.same({ "out_of_memory", true, true }, { code, a.is_asleep, b.is_asleep })
  end)

  helper.it_on_simulator("on a full device trims the others, and then asks", function()
    local free, total = cumr.device(0):memory_info()
    cumr.sim.configure { memory = total - free + 64 * MIB }
    local mr, other = Virtual:new(0), Cache:new(0)
    local _ <close> = allocate(mr, nil, 40)
    mr:sleep()
    allocate(other, nil, 40):close()
    local heard = listen(mr)
    assert.same({ 40 * MIB, 40 * MIB, {} }, { mr:wake(), mr:sleep(), heard })
    local _ <close> = allocate(other, nil, 40)
    assert.is_nil(mr:wake())
    assert.same({ "device", 16 * MIB }, { heard[1].limit, heard[1].missing })
  end)
end)

describe("on_exhausted", function()
  local function shortage_of(mr, tag, size)
    local heard = listen(mr)
    assert.is_nil(allocate(mr, tag, size))
    assert.same({ tag, false }, { heard[1].tag, heard[1].is_wake })
    return { heard[1].limit, heard[1].missing // MIB, heard[1].limit_tag }
  end

  it("learns which limit was met, and how much is missing", function()
    local cache = Cache:new(0, { limit = 32 * MIB })
    local quota = Quota:new(cache, { limit = 24 * MIB, tags = { t = 8 * MIB } })
    local _ = { allocate(quota, "t/a", 6), allocate(quota, nil, 10) }
    allocate(cache, nil, 4):close()
    assert.same({ "quota", 4, "t" }, shortage_of(quota, "t/b", 6))
    assert.same({ "quota", 2 }, shortage_of(quota, nil, 10))
    assert.same({ "cache", 4 }, shortage_of(cache, "x", 20))
    cache.on_exhausted = nil
    assert.same({ "cache", 4 }, shortage_of(cumr.Stats:new(cumr.Router:new(cache)), nil, 20))
    assert.same({ "resource", 40 }, shortage_of(helper.small_pool(), nil, 40))
    assert.same({ "resource", 2 }, shortage_of(cumr.Faults:new(cache, { chance = 1 }), nil, 2))
  end)

  it("learns that it is the device", function()
    local free = cumr.device(0):memory_info() // MIB
    local found = shortage_of(Cache:new(0), nil, 2 * free)
    assert.equal("device", found[1])
    assert.is_true(helper.is_simulated and found[2] == free or found[2] > free // 2)
  end)

  it("is asked for as long as it frees something", function()
    local mr, blocks = Quota:new(Cache:new(0), { limit = 200 * 1024 }), {}
    for index = 1, 200 do
      blocks[index] = mr:allocate(1024)
    end
    function mr.on_exhausted()
      table.remove(blocks):close()
      return true
    end
    assert(mr:allocate(150 * 1024)):close()
    assert.equal(50, #blocks)
  end)

  it("is given up on, in words, after 64 answers that free nothing", function()
    local mr, calls = Quota:new(Cache:new(0), { limit = 1024 }), 0
    function mr.on_exhausted()
      calls = calls + 1
      mr:allocate(1):close()
      return true
    end
    helper.contains(select(2, mr:allocate(2048)), "quota exceeded", "64 times in a row")
    assert.equal(64, calls)
  end)
end)

describe("a tag that can sleep beneath another", function()
  cumr.let_sleep("nest")
  cumr.let_sleep("nest/kv")
  local mr, weights, kv

  local function used(tag)
    return mr:usage(tag).used_bytes // MIB
  end

  before_each(function()
    mr = Quota:new(sources.cache(), { limit = "50MiB", tags = { ["nest/kv"] = "20MiB" } })
    weights, kv = assert(allocate(mr, "nest/w", 16)), assert(allocate(mr, "nest/kv", 20))
  end)

  after_each(function()
    mr, weights, kv = nil, nil, nil
  end)

  it("is credited with it, and charged only when it wakes itself", function()
    mr:sleep { tag = "nest" }
    assert.equal(0, used())
    local _ <close> = assert(allocate(mr, nil, 30))
    assert(mr:wake { tag = "nest/w" })
    assert.same({ false, true, 46, 0 }, { weights.is_asleep, kv.is_asleep, used(), used "nest/kv" })
  end)

  it("stays charged if it stays awake", function()
    cumr.stay_awake("nest/kv", mr.sleep, mr, { tag = "nest" })
    assert.same({ 0, 20 }, { used "nest/w", used "nest/kv" })
    assert.equal("refused", select(3, allocate(mr, "nest/kv", 1)))
  end)

  it("cannot be named once it has allocated on the other's pages", function()
    for _, late in ipairs { "nest/w", "nest/*" } do
      helper.raises(function() cumr.let_sleep(late) end, "already allocated on the pages of 'nest'")
    end
    cumr.let_sleep("nest/unused")
  end)
end)

describe("a tag that can sleep", function()
  it("earns a Quota nothing for bytes that went past it", function()
    local cache = sources.cache()
    local mr = Quota:new(cache, { limit = "10MiB" })
    local shared <close> = assert(allocate(mr, "m/a", 8))
    assert(shared:ipc_descriptor()):close()
    local _ <close> = assert(allocate(cache, "m/a", 8))
    assert.same({ 8 * MIB, 8 * MIB }, { cache:sleep { tag = "m/*" }, mr:usage().used_bytes })
  end)

  it("comes down to a limit that was lowered", function()
    local mr, blocks = sources.cache(), {}
    for i = 1, 8 do
      blocks[i] = assert(allocate(mr, "m/a", 4))
    end
    mr:set_limit("8MiB")
    blocks[1]:close()
    assert.equal("out_of_memory", select(3, allocate(mr, "m/a", 4)))
    for i = 2, 7 do
      blocks[i]:close()
    end
    mr.device:sync()
    assert.is_true(mr:usage().reserved_bytes <= 8 * MIB)
  end)
end)
