-- require "cumr.busted": fails each test that leaks, in the block that requires it.

---@type table, table
local leaks, cumr = ...

local is_found, busted = pcall(require, "busted")
if not is_found or not busted.subscribe then
  error("cumr.busted is for specs that busted runs", 0)
end
local luassert = require "luassert"

---@class cumr.busted
---@field strict boolean whether a test that releases something older than itself fails too
local settings = { strict = false }

local TEST_END = { "test", "end" }

---@class cumr.busted.test
---@field before cumr.counts
---@field violations integer
---@field spies table
---@field subscriber table
---@field element table? busted's, once the test's body has passed
---@field parent table?

---@type cumr.busted.test
local test

---The counts after the last test; nil once a block has ended, whose fixtures may be garbage.
---@type cumr.counts?
local settled

---@param element table
---@return string
local function full_name(element)
  local parent = busted.parent(element)
  local is_nested = parent and parent.descriptor == "describe"
  return (is_nested and full_name(parent) .. " " or "") .. tostring(element.name)
end

---@param findings cumr.findings
---@return string[]
local function failures_of(findings)
  local failures = {}
  if #findings.leaked > 0 then
    table.insert(failures, "the test leaked:\n  " .. table.concat(findings.leaked, "\n  "))
  end
  if #findings.released > 0 then
    local text = "released something older than itself: " .. table.concat(findings.released, ", ")
    if settings.strict then
      table.insert(failures, "the test " .. text)
    else
      io.stderr:write(("cumr.busted: '%s' %s\n"):format(full_name(test.element), text))
    end
  end
  if cumr.sim.violations() ~= test.violations then
    table.insert(failures, "the simulator saw the test corrupt memory; its report says how")
  end
  return failures
end

local function end_test()
  busted.unsubscribe(test.subscriber.id, TEST_END)
  test.spies:revert() -- luassert keeps every spy, and so the Streams that it was called with
  local findings = leaks.find(test.before)
  settled = cumr.live()
  local element, parent = test.element, test.parent
  if not element then
    return
  end
  local failures = failures_of(findings)
  if #failures > 0 then
    local message = table.concat(failures, "\n")
    busted.publish({ "failure", "it" }, element, parent, message, element.trace)
  end
  busted.publish(TEST_END, element, parent, #failures > 0 and "failure" or "success")
end

---The spec's own after_each may be what closes a fixture, so end_test has to come after it.
---@param block table?
local function move_check_to_end(block)
  while block do
    for index, hook in ipairs(block.after_each or {}) do
      if hook.run == end_test then
        table.insert(block.after_each, (table.remove(block.after_each, index)))
        return
      end
    end
    block = busted.parent(block)
  end
end

---busted announces a result before it runs after_each, so a success is held back until the check.
---@param element table
---@param parent table
---@param status string
---@return nil
---@return boolean goes_on
local function hold_back_success(element, parent, status)
  move_check_to_end(parent)
  if status == "success" then
    test.element, test.parent = element, parent
  end
  return nil, status ~= "success"
end

local function begin_test()
  if not settled or not leaks.are_equal(settled, cumr.live()) then
    cumr.collect()
  end
  test = {
    before = leaks.watch(),
    violations = cumr.sim.violations(),
    spies = luassert:snapshot(),
    subscriber = busted.subscribe(TEST_END, hold_back_success, { priority = 1 }),
  }
end

---@return nil
---@return boolean goes_on
local function note_block_end()
  for _, count in pairs(settled or {}) do
    if count > 0 then
      settled = nil
    end
  end
  return nil, true
end

leaks.watch()
busted.before_each(begin_test)
busted.after_each(end_test)
busted.subscribe({ "describe", "end" }, note_block_end)
busted.subscribe({ "file", "end" }, note_block_end)

return settings
