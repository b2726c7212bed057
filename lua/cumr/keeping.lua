-- cumr.keep: what one run of a script hands to the next, which finds it through env.previous.

---@type table, fun(name: string): table
local _, part = ...
local recipes = part "recipes"

local rawget, setmetatable, type = rawget, setmetatable, type

---@class cumr.kept
---@field value any
---@field recipe cumr.recipe

---@class cumr.run
---@field kept table<string, cumr.kept>
---@field earlier table<string, cumr.kept>
---@field undo function[]
---@field has_no_host boolean?

---@type table<table, cumr.run>
local runs = setmetatable({}, { __mode = "k" })

---@type table<table, table<string, cumr.kept>>
local kept_with = setmetatable({}, { __mode = "k" })

local keeping = {}

---@param mr any
---@return table<string, cumr.kept>
local function find_earlier(mr)
  local seen = {}
  while type(mr) == "table" and not kept_with[mr] and not seen[mr] do
    seen[mr], mr = true, rawget(mr, "upstream")
  end
  return kept_with[mr] or {}
end

---Starts a run whose end a host will tell of. It hands on only what it asks for.
---@param env table
---@param undo function[]
---@return cumr.run
function keeping.begin(env, undo)
  runs[env] = { kept = {}, earlier = find_earlier(env.previous), undo = undo }
  return runs[env]
end

---@param run cumr.run
---@param mr table what the script returned
function keeping.finish(run, mr)
  local before = kept_with[mr]
  run.undo[#run.undo + 1] = function()
    kept_with[mr] = before
  end
  kept_with[mr], run.earlier, run.undo = run.kept, {}, {}
end

---@param value any
---@return boolean
local function is_class(value)
  return type(value) == "table" and value.__source ~= nil and value.extend ~= nil
    and getmetatable(value).is_class == true
end

---@param env table
---@param name string
---@param make any
---@param ... any
---@return any
function keeping.keep(env, name, make, ...)
  if not runs[env] then -- no host says what such a run returns, so it is known by what it keeps
    local earlier = find_earlier(env.previous)
    runs[env] = { kept = earlier, earlier = earlier, undo = {}, has_no_host = true }
  end
  local run = runs[env]
  local is_value = type(make) == "table" and not is_class(make)
  local recipe = recipes.new(not is_value and make, ...)
  local old = run.kept[name] or run.earlier[name]
  local value = old and old.value
  local is_resource = type(value) == "table" and value.__source ~= nil
  if old and recipes.match(old.recipe, recipe) and not (is_resource and value.is_closed) then
    recipes.change_limits(value, old.recipe, recipe, run.undo)
  elseif is_value then
    value = make
  elseif type(make) == "function" then
    value = make(...)
  else
    value = make:new(...)
  end
  run.kept[name] = { value = value, recipe = recipe }
  if run.has_no_host and type(value) == "table" then
    kept_with[value] = run.kept
  end
  return value
end

return keeping
