-- Timers, in a state that is the host's own.
local cumr = require "cumr"
local helper = require "spec.support.helper"
local process = require "spec.support.process"

local contains = helper.contains

local function poll_until(is_so)
  local deadline = os.time() + 30
  repeat
    assert(os.time() < deadline, "it has not come about")
    cumr.poll()
  until is_so()
end

-- Another resource's timer is the clock.
local function let_time_pass()
  local clock <close>, ticks = cumr.MemoryResource:new(), 0
  function clock.on_timer()
    ticks = ticks + 1
  end
  clock:set_timer(0.002)
  poll_until(function()
    return ticks >= 5
  end)
end

local function counting()
  local mr = cumr.CachingMemoryResource:new(0)
  mr.ticks = 0
  function mr:on_timer()
    self.ticks = self.ticks + 1
  end
  return mr
end

describe("a timer", function()
  it("calls on_timer again and again, until it is set to nil or to longer", function()
    for _, later in ipairs { false, 1000 } do
      local mr <close> = counting()
      mr:set_timer(0.001)
      poll_until(function()
        return mr.ticks >= 3
      end)
      mr:set_timer(later or nil)
      let_time_pass()
      local ticks = mr.ticks
      let_time_pass()
      assert.equal(ticks, mr.ticks)
    end
  end)

  it("calls once for all the intervals in which the state was elsewhere", function()
    local mr <close> = counting()
    function mr:on_timer()
      self.ticks = self.ticks + 1
      self:set_timer(1000)
    end
    mr:set_timer(0.001)
    os.execute("sleep 0.05")
    let_time_pass()
    assert.is_true(mr.ticks == 1 or mr.ticks == 2)
  end)

  it("ends with its resource, and does not keep that alive", function()
    local closed, weak = counting(), setmetatable({ counting() }, { __mode = "v" })
    closed:set_timer(0.001)
    weak[1]:set_timer(0.001)
    closed:close()
    local ticks = closed.ticks
    cumr.collect()
    let_time_pass()
    assert.same({ ticks }, { closed.ticks, weak[1] })
  end)

  it("reports an error once, and goes on", function()
    local result = process.script [[
      local mr, ticks = cumr.MemoryResource:new(), 0
      function mr:on_timer() ticks = ticks + 1 error "out of order" end
      mr:set_timer(0.001)
      while ticks < 5 do cumr.poll() end]]
    assert.same({ 0, 1 }, { result.code, (select(2, result.stderr:gsub("out of order", ""))) })
  end)

  it("takes only a time", function()
    local mr <close> = counting()
    for _, seconds in ipairs { 0, -1, 0 / 0, math.huge } do
      contains(select(2, pcall(mr.set_timer, mr, seconds)), "seconds must be from 0.001")
    end
    contains(select(2, pcall(mr.set_timer, mr, "soon")), "seconds must be a number")
    contains(select(2, pcall(mr.set_timer, mr)), "needs seconds, or nil")
  end)
end)
