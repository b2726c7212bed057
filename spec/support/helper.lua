-- What the specs share. Everything here works on both back ends. Requiring it fails each test of
-- the file that leaks, and undoes what a test did to the simulator and the collector.
local assert = require "luassert"
local busted = require "busted"
local cumr = require "cumr"

local helper = {}

helper.KiB, helper.MiB = 1 << 10, 1 << 20

---More than any device has.
helper.ABSURD_SIZE = 1 << 60

---A small_pool has room for one block of this size, but not for two.
helper.MOST_OF_POOL = 20 * helper.MiB

helper.is_simulated = cumr.backend() == "sim"

require("cumr.busted").strict = true

busted.after_each(function()
  if helper.is_simulated then
    cumr.sim.fail_call(0)
    cumr.sim.configure { devices = 1, memory = "80GiB" }
  end
  collectgarbage("restart")
end)

---An `it` that is skipped, visibly, unless the condition holds.
---@param condition boolean
---@param need string
---@return fun(name: string, body: function)
function helper.it_if(condition, need)
  return function(name, body)
    if condition then
      busted.it(name, body)
    else
      busted.pending(name .. " (needs " .. need .. ")")
    end
  end
end

helper.it_on_simulator = helper.it_if(helper.is_simulated, "the simulator")

---Asserts that the text has each of the fragments, taken literally.
---@param text string
---@param ... string
function helper.contains(text, ...)
  assert.is_string(text)
  for _, fragment in ipairs { ... } do
    assert.matches(fragment, text, 1, true)
  end
end

---Asserts that the action raises a message with each of the fragments.
---@param action function
---@param ... string
function helper.raises(action, ...)
  local ok, message = pcall(action)
  assert.is_false(ok, "no error was raised")
  helper.contains(message, ...)
end

---Asserts that the action raises that very value.
---@param expected any
---@param action function
function helper.raises_value(expected, action)
  local ok, value = pcall(action)
  assert.is_false(ok, "no error was raised")
  assert.equal(expected, value)
end

---A function that tells how far a live count has moved since this call.
---@param kind string? allocations by default
---@return fun(): integer
function helper.counter(kind)
  kind = kind or "allocations"
  local start = cumr.live()[kind]
  return function()
    return cumr.live()[kind] - start
  end
end

---Makes garbage: the function's results go with its frame, and stay in no register of the caller.
---@param make function
---@param ... any
function helper.drop(make, ...)
  make(...)
end

---A subclass whose instances list their releases in `releases`, as { ptr, size, stream }.
---@param Base table
---@param keeps_blocks boolean? whether the override leaves out the call to its base
---@return table
function helper.recording(Base, keeps_blocks)
  local Recording = Base:extend("Recording")
  function Recording:init(...)
    Base.init(self, ...)
    self.releases = {}
  end
  function Recording:deallocate(ptr, size, stream)
    table.insert(self.releases, { ptr, size, stream })
    if not keeps_blocks then
      return Base.deallocate(self, ptr, size, stream)
    end
  end
  return Recording
end

---A recording resource with a pool of its own.
function helper.recording_pool()
  return helper.recording(cumr.DeviceMemoryResource):new(0, {})
end

---@param Class table? DeviceMemoryResource by default
function helper.small_pool(Class)
  return (Class or cumr.DeviceMemoryResource):new(0, { max_size = "32MiB" })
end

---The bytes in use in a pool, once every queued release has run.
---@param pool table
---@return integer
function helper.used_bytes(pool)
  pool.device:sync()
  return pool.attributes.used_mem_current
end

---The ways in which Lua lets go. Each takes a function that makes the buffer.
---@type { name: string, release: fun(make: function) }[]
helper.endings = {
  {
    name = "close",
    release = function(make)
      make():close()
    end,
  },
  {
    name = "the end of a <close> scope",
    release = function(make)
      local _ <close> = make()
    end,
  },
  {
    name = "collection",
    release = function(make)
      helper.drop(make)
      collectgarbage()
    end,
  },
}

return helper
