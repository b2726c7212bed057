-- Makes limits hold across the reloads of a script that simply makes its resources at each run.
--
-- The nth resource of a built-in class that a run asks for is the nth of the run before, if the
-- arguments differ in their limits at most, and it has a limit or lies beneath a Quota. Where a
-- Quota or a limited cache cannot be had again, its successor counts what it still holds.

---@type table, fun(name: string): table
local cumr, part = ...
local recipes = part "recipes"

local ipairs, next, rawequal, rawget = ipairs, next, rawequal, rawget
local setmetatable, type = setmetatable, type

local WEAK_KEYS, WEAK_VALUES = { __mode = "k" }, { __mode = "v" }

---@class cumr.making
---@field made table<table, table[]> by class, in order and weakly
---@field counts table<table, integer>
---@field recipes table<table, cumr.recipe>
---@field limited table<table, boolean> the caches whose set_limit the run has called
---@field earlier cumr.making?
---@field previous table?
---@field undo function[]?
---@field at_commit function[]?

---By what a script returned.
---@type table<table, cumr.making>
local makings = setmetatable({}, WEAK_KEYS)

---@type cumr.making?
local current

---What a script last gave a cache's set_limit, and the total that a Quota had after its first run.
---@type table<table, any>, table<table, integer|false>
local cache_limits, first_totals = setmetatable({}, WEAK_KEYS), setmetatable({}, WEAK_KEYS)

local succession = {}

---@param making cumr.making
---@param mr table
---@param recipe cumr.recipe
local function note(making, mr, recipe)
  local class = recipe.make
  if type(class) == "table" and rawequal(cumr[class.__name], class) and not making.recipes[mr] then
    making.counts[class] = (making.counts[class] or 0) + 1
    making.made[class] = making.made[class] or setmetatable({}, WEAK_VALUES)
    making.made[class][making.counts[class]], making.recipes[mr] = mr, recipe
  end
end

---The resource and those beneath it.
---@param mr table?
---@return table[]
local function stack_of(mr)
  local stack, seen = {}, {}
  while type(mr) == "table" and not seen[mr] do
    stack[#stack + 1], seen[mr], mr = mr, true, rawget(mr, "upstream")
  end
  return stack
end

---@param making cumr.making
---@param mr table
---@return boolean
local function bears_a_limit(making, mr)
  if making.recipes[mr].limits[""] or cache_limits[mr] then
    return true
  end
  for _, quota in next, making.made[cumr.Quota] or {} do
    for _, beneath in ipairs(stack_of(quota)) do
      if rawequal(beneath, mr) then
        return true
      end
    end
  end
  return false
end

---An earlier script's method serves until the new script is in use.
---@param making cumr.making
---@param mr table
---@param name string
---@param inherited any
local function retire(making, mr, name, inherited)
  local method = mr[name]
  if rawequal(method, inherited) then
    return
  end
  mr[name] = function(...)
    return method(...)
  end
  local stand_in = mr[name] -- as it is stored
  making.undo[#making.undo + 1] = function()
    mr[name] = method
  end
  making.at_commit[#making.at_commit + 1] = function()
    if rawequal(mr[name], stand_in) then
      mr[name] = nil
    end
  end
end

---Blocks go back through the overrides that made them, so a resource with those is left alone.
---@param making cumr.making
---@param recipe cumr.recipe
---@return table?
local function take_over(making, recipe)
  local class, earlier = recipe.make, making.earlier
  local place = (making.counts[class] or 0) + 1
  local mr = earlier and earlier.made[class] and earlier.made[class][place]
  if not earlier or not mr or mr.is_closed or making.recipes[mr] then
    return nil
  end
  local old = earlier.recipes[mr]
  if not (rawequal(mr.allocate, class.allocate) and rawequal(mr.deallocate, class.deallocate)) then
    return nil
  elseif not (recipes.match(old, recipe) and bears_a_limit(earlier, mr)) then
    return nil
  end
  recipes.change_limits(mr, old, recipe, making.undo)
  for _, name in ipairs { "allocate", "deallocate" } do
    making.undo[#making.undo + 1] = function()
      mr[name] = nil
    end
  end
  making.at_commit[#making.at_commit + 1] = function()
    if cache_limits[mr] and not making.limited[mr] then -- the earlier script's, and not this one's
      mr:set_limit(recipe.limits[""])
    end
  end
  retire(making, mr, "on_exhausted", class.on_exhausted)
  retire(making, mr, "trim", class.trim)
  return mr
end

local new = cumr.MemoryResource.new

---@param class any
---@param ... any
---@return table
function cumr.MemoryResource.new(class, ...)
  local making = current
  if not making or type(class) ~= "table" or not rawequal(cumr[class.__name or ""], class) then
    return new(class, ...)
  end
  local recipe = recipes.new(class, ...)
  local mr = take_over(making, recipe) or new(class, ...)
  note(making, mr, recipe)
  return mr
end

local Cache = cumr.CachingMemoryResource
local init_cache, set_cache_limit = Cache.init, Cache.set_limit

---@type table<table, any>
local first_cache_limits = setmetatable({}, WEAK_KEYS)

---@param cache table
---@param device any
---@param options any
function Cache.init(cache, device, options)
  init_cache(cache, device, options)
  first_cache_limits[cache] = options and options.limit
end

---@param cache table
---@return any
local function limit_of(cache)
  if cache_limits[cache] == nil then
    return first_cache_limits[cache]
  end
  return cache_limits[cache]
end

---A run that fails must not leave a cache with a limit other than that of the Quota above it.
---@param cache table
---@param ... any
function Cache.set_limit(cache, ...)
  set_cache_limit(cache, ...)
  local before = cache_limits[cache]
  if current and before ~= nil then
    current.undo[#current.undo + 1] = function()
      cache:set_limit(before)
    end
  end
  if current then
    current.limited[cache] = true
  end
  cache_limits[cache] = ... or false
end

---@param previous table?
---@param undo function[]
---@param at_commit function[]
---@return fun(mr: table, recipe: cumr.recipe) note for a resource that is had again in another way
function succession.begin(previous, undo, at_commit)
  local making = { made = {}, counts = {}, recipes = setmetatable({}, WEAK_KEYS) }
  making.limited = setmetatable({}, WEAK_KEYS)
  making.earlier, making.previous = makings[previous], previous
  making.undo, making.at_commit, current = undo, at_commit, making
  return function(mr, recipe)
    note(making, mr, recipe)
  end
end

---@param source string
---@param stack table[]
---@param other table[]
---@return table[]
local function only_in(source, stack, other)
  local found, is_shared = {}, {}
  for _, mr in ipairs(other) do
    is_shared[mr] = true
  end
  for _, mr in ipairs(stack) do
    if mr.__source == source and not is_shared[mr] and not mr.is_closed then
      found[#found + 1] = mr
    end
  end
  return found
end

---@param mr table what the script returned
function succession.finish(mr)
  local making = current --[[@as cumr.making]]
  local old, stack = stack_of(making.previous), stack_of(mr)
  local replaced = only_in("Quota", old, stack)
  for place, quota in ipairs(only_in("Quota", stack, old)) do
    local total, forebear = cumr.Quota.usage(quota).limit or false, replaced[place]
    if first_totals[quota] == nil then
      first_totals[quota] = total
    end
    if forebear and first_totals[forebear] == total then -- what the host has set since then stands
      cumr.Quota.set_limit(quota, cumr.Quota.usage(forebear).limit)
    end
    if forebear then
      part("heirs").inherit(quota, forebear)
    end
  end
  local cache = only_in("CachingMemoryResource", stack, old)[1]
  local old_cache = only_in("CachingMemoryResource", old, stack)[1]
  if cache and old_cache and limit_of(cache) then
    part("heirs").inherit_pages(cache, old_cache, limit_of, set_cache_limit)
  end
  local before = makings[mr]
  making.undo[#making.undo + 1] = function()
    makings[mr] = before
  end
  makings[mr], current = making, nil
  making.earlier, making.previous, making.undo, making.at_commit = nil, nil, nil, nil
end

function succession.abandon()
  current = nil
end

return succession
