-- The steps of a load or a reload, which src/policy/ calls: begin, then enter and leave for each
-- device, and last commit or undo.

---@type table, fun(name: string): table
local _, part = ...
local keeping, settings, succession = part "keeping", part "settings", part "succession"

local ipairs, next, pcall = ipairs, next, pcall
local routing, stack_of = part("resources").routing, part("heirs").stack_of

---The settings in use, and those of them that no script has run with yet.
local values, unchecked = {}, {}

---The one under way.
---@type table
local load = {}

local runs = {}

---@param changes table<string, string|false>
function runs.begin(changes)
  local reading, due = { values = {}, asked = {}, limits = {} }, {}
  for name, value in next, values do
    reading.values[name], due[name] = value, unchecked[name]
  end
  for name, value in next, changes do
    reading.values[name], due[name] = value or nil, value and true or nil
  end
  load = { reading = reading, due = due, undo = {} }
end

---@param env table
function runs.enter(env)
  env.settings, load.unwatch = settings.watch(load.reading)
  load.run = keeping.begin(env, load.undo)
  succession.begin(env, load.undo)
end

---@param mr table
function runs.leave(mr)
  for _, lower in ipairs(stack_of(mr)) do
    if lower.__source == "Router" then
      local kept = {}
      for name, entry in next, load.run.kept do
        kept[name] = entry.value
      end
      routing.introduce(lower, kept)
      break
    end
  end
  succession.finish(mr, load.run.kept)
  load.unwatch()
  keeping.finish(load.run, mr)
end

---@param name string
---@return boolean
function runs.was_read(name)
  return settings.was_read(load.reading, name)
end

---@return string?
function runs.complaint()
  return load.run and settings.complaint(load.reading, load.due)
end

function runs.commit()
  routing.forget_all()
  values, unchecked = load.reading.values, load.run and {} or load.due
  load = {}
end

function runs.undo()
  local steps = load.undo or {}
  load = {}
  succession.abandon()
  for index = #steps, 1, -1 do
    pcall(steps[index]) -- the script may have closed the resource
  end
  routing.forget_all()
end

return runs
