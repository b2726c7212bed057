-- How a value was made, so that a later run of a script can have it again with other limits.

---@type table, fun(name: string): table
local cumr, part = ...

local getmetatable, next, pack, rawequal, type = getmetatable, next, table.pack, rawequal, type

---@class cumr.recipe
---@field make any a class or a function
---@field arguments table
---@field limits table<string, any> as the script wrote them, by tag; the total's is under ""

local recipes = {}

---@param value any
---@return boolean
local function is_plain(value)
  return type(value) == "table" and getmetatable(value) == nil
end

local DEEPEST = 4

---@param value any
---@param depth integer
---@return any
local function copy(value, depth)
  if not is_plain(value) or depth == 0 then
    return value
  end
  local result = {}
  for key, item in next, value do
    result[key] = copy(item, depth - 1)
  end
  return result
end

---@param a any
---@param b any
---@param depth integer
---@return boolean
local function are_equal(a, b, depth)
  if depth == 0 or not (is_plain(a) and is_plain(b)) then
    return a == b
  end
  for key, item in next, a do
    if not are_equal(item, b[key], depth - 1) then
      return false
    end
  end
  for key in next, b do
    if a[key] == nil then
      return false
    end
  end
  return true
end

---@param make any
---@param ... any
---@return cumr.recipe
function recipes.new(make, ...)
  local arguments, limits = copy(pack(...), DEEPEST), {}
  local options = arguments[2] == nil and {} or arguments[2]
  arguments.n = nil
  local is_quota = rawequal(make, cumr.Quota)
  if (is_quota or rawequal(make, cumr.CachingMemoryResource)) and is_plain(options) then
    if is_quota and is_plain(options.tags) and options.tags[""] == nil then
      limits, options.tags = options.tags, nil
    end
    limits[""], options.limit = options.limit, nil
    arguments[2] = options
  end
  return { make = make, arguments = arguments, limits = limits }
end

---Whether they differ in their limits at most. A script's functions are new at each run.
---@param a cumr.recipe
---@param b cumr.recipe
---@return boolean
function recipes.match(a, b)
  local are_functions = type(a.make) == "function" and type(b.make) == "function"
  return (are_functions or rawequal(a.make, b.make))
    and are_equal(a.arguments, b.arguments, DEEPEST)
end

---@param mr table
---@param limit any
---@param tag string
local function set_limit(mr, limit, tag)
  if tag == "" then
    mr:set_limit(limit)
  else
    mr:set_limit(limit, tag)
  end
end

---Sets only the limits that the script has changed, so those that its host has set since stand.
---@param mr table
---@param old cumr.recipe
---@param new cumr.recipe
---@param undo function[] gets what sets them back
function recipes.change_limits(mr, old, new, undo)
  local changed = {}
  for _, limits in next, { old.limits, new.limits } do
    for tag in next, limits do
      changed[tag] = old.limits[tag] ~= new.limits[tag] or nil
    end
  end
  if next(changed) then -- so that a bad one raises before any has changed
    local tags = copy(new.limits, 1)
    tags[""] = nil
    local upstream = rawequal(new.make, cumr.Quota) and mr.upstream or mr
    local options = { limit = new.limits[""], tags = tags }
    part("heirs").Trial:new(upstream, options):close()
    part("settings").note_options(options)
  end
  for tag in next, changed do
    local before = old.limits[tag]
    if rawequal(new.make, cumr.Quota) then
      before = mr:usage(tag ~= "" and tag or nil).limit
    end
    undo[#undo + 1] = function()
      set_limit(mr, before, tag)
    end
    set_limit(mr, new.limits[tag], tag)
  end
end

return recipes
