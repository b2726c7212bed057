local cumr = require "cumr"
local helper = require "spec.support.helper"

local function faults(options)
  return cumr.Faults:new(cumr.DeviceMemoryResource:new(0), options)
end

local ODD_TAG = [[b "quoted" \n]]
local tags = { [0] = "a/x", "ab", ODD_TAG }

---Asks for 1 byte, then 2 and so on. Returns the sizes that failed, and their messages.
local function failures(mr, count)
  local sizes, messages = {}, {}
  for size = 1, count or 9 do
    local buffer <close>, message, code = cumr.with_tag(tags[size % 3], mr.allocate, mr, size)
    if not buffer then
      assert.equal("out_of_memory", code)
      table.insert(sizes, size)
      table.insert(messages, message)
    end
  end
  return sizes, messages
end

local function options_in(message)
  return assert(load("return " .. message:match("repeat it with (.*)")))()
end

describe("a Faults", function()
  local plans = {
    ["nothing without options"] = { nil, {} },
    ["the nth request"] = { { nth = 4 }, { 4 } },
    ["all from the nth with persist"] = { { nth = 7, persist = true }, { 7, 8, 9 } },
    ["a range of sizes"] = { { min_size = 3, max_size = "4B", chance = 1 }, { 3, 4 } },
    ["all at a chance of 1"] = { { chance = 1 }, { 1, 2, 3, 4, 5, 6, 7, 8, 9 } },
    ["a tag and those beneath it"] = { { tag = "a", chance = 1 }, { 3, 6, 9 } },
    ["a tag that has to be escaped"] = { { tag = ODD_TAG, chance = 1 }, { 2, 5, 8 } },
    ["the nth of the candidates"] = { { tag = "a", min_size = 4, nth = 2 }, { 9 } },
    ["every candidate at a chance of 1"] = { { chance = 1, max_size = 2 }, { 1, 2 } },
    ["none at a chance of 0"] = { { chance = 0, tag = "a" }, {} },
    ["the same ones for a seed"] = { { chance = 0.5, seed = 42 }, { 2, 3, 4, 5, 7, 9 } },
    ["all after the first by chance"] = {
      { chance = 0.1, seed = 42, persist = true },
      { 5, 6, 7, 8, 9 },
    },
  }
  for name, plan in pairs(plans) do
    it("fails " .. name .. ", and each message repeats the run so far", function()
      local sizes, messages = failures(faults(plan[1]))
      assert.same(plan[2], sizes)
      for index, message in ipairs(messages) do
        helper.contains(message, "injected fault for " .. sizes[index] .. " bytes")
        local repeated = failures(faults(options_in(message)), sizes[index])
        assert.same({ table.unpack(sizes, 1, index) }, repeated)
      end
    end)
  end

  it("fails about as many as its chance says, and others for another seed", function()
    local sizes, messages = failures(faults { chance = 1 / 3, seed = 1 }, 900)
    assert.near(300, #sizes, 50)
    assert.equal(1 / 3, options_in(messages[#messages]).chance)
    assert.are_not.same(sizes, (failures(faults { chance = 1 / 3, seed = 2 }, 900)))
  end)

  it("says which candidate it was, and writes its options as Lua", function()
    local _, messages = failures(faults { chance = 0.1, seed = 42, min_size = 2 })
    local expected = "out of memory: injected fault for 6 bytes (candidate 5); "
      .. "repeat it with { chance = 0.1, seed = 42, min_size = 2 }"
    assert.same({ expected }, messages)
  end)

  it("counts, and begins again when it is configured", function()
    local mr = faults { tag = "a", nth = 2 }
    failures(mr)
    assert.same({ candidates = 3, injected = 1 }, mr:counts())
    mr:configure { nth = 1 }
    assert.same({ 1 }, (failures(mr)))
    mr:configure()
    assert.same({}, (failures(mr)))
    assert.same({ candidates = 9, injected = 0 }, mr:counts())
  end)

  it("is not retried at any level, and causes no collection", function()
    local inner = faults { nth = 2 }
    local routing = cumr.Adaptor:new(cumr.Quota:new(inner))
    function routing:allocate(size, stream)
      return self.upstream:allocate(size, stream)
    end
    local mr, allocations = cumr.Stats:new(routing), helper.counter()
    collectgarbage("stop")
    helper.drop(mr.allocate, mr, 1)
    assert.equal("out_of_memory", select(3, mr:allocate(1)))
    assert.same({ candidates = 2, injected = 1 }, inner:counts())
    assert.equal(1, allocations())
  end)

  it("runs on_exhausted, its own or one above it, which may try again", function()
    local inner = faults()
    for _, mr in ipairs { cumr.Quota:new(inner), inner } do
      inner:configure { nth = 1 }
      function mr.on_exhausted()
        return true
      end
      assert(mr:allocate(1)):close()
      assert.same({ candidates = 2, injected = 1 }, inner:counts())
    end
  end)

  it("repeats a failure that outlasted on_exhausted", function()
    local mr = faults { nth = 2, persist = true }
    function mr.on_exhausted(_, _, _, attempt)
      return attempt < 3
    end
    local _, messages = failures(mr, 2)
    mr:configure(options_in(messages[1]))
    assert.same({ 2 }, (failures(mr, 2)))
  end)

  it("says what is wrong with an option, and keeps those that it had", function()
    local mr = faults { nth = 3 }
    local bad = {
      ["unknown option 'size'"] = { size = 1 },
      ["nth counts from 1"] = { nth = 0 },
      ["chance must be from 0 to 1"] = { chance = 2 },
      ["a number from 0 to 1"] = { chance = "5%" },
      ["not both"] = { nth = 1, chance = 0.5 },
      ["seed must be"] = { chance = 0.5, seed = 0.5 },
      ["more than max_size"] = { min_size = 2, max_size = 1, nth = 1 },
      ["max_size must be more than 0"] = { max_size = 0 },
      ["empty part"] = { tag = "/", nth = 1 },
      ["tag alone fails nothing; add nth or chance"] = { tag = "a" },
      ["min_size alone fails nothing"] = { min_size = 0 },
      ["persist alone fails nothing"] = { persist = true },
      ["seed alone fails nothing"] = { seed = 0 },
      ["seed needs a chance above 0"] = { nth = 1, seed = 1 },
      ["persist needs nth, or a chance above 0"] = { chance = 0, persist = true },
    }
    for cause, options in pairs(bad) do
      helper.raises(function()
        mr:configure(options)
      end, cause)
    end
    assert.same({ 3 }, (failures(mr)))
  end)
end)
