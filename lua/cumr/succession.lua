-- Makes limits hold across the reloads of a script that simply makes its resources at each run: a
-- new Quota or limited cache in the returned stack is the heir of the one that it replaces.

---@type table, fun(name: string): table
local cumr, part = ...

local ipairs, next, rawget, setmetatable, type = ipairs, next, rawget, setmetatable, type

local WEAK_KEYS = { __mode = "k" }

---The run under way.
---@type { previous: table?, undo: function[] }?
local current

---What a script last gave a cache as its limit, and the limits that its first run gave a Quota.
---@type table<table, any>, table<table, table<string, integer>>
local cache_limits, first_limits = setmetatable({}, WEAK_KEYS), setmetatable({}, WEAK_KEYS)

local Cache = cumr.CachingMemoryResource
local init_cache, set_cache_limit = Cache.init, Cache.set_limit

---@param cache table
---@param device any
---@param options any
function Cache.init(cache, device, options)
  init_cache(cache, device, options)
  cache_limits[cache] = options and options.limit
end

---@param cache table
---@return any
local function limit_of(cache)
  return cache_limits[cache]
end

---A run that fails must not leave a cache with a limit other than that of the Quota above it.
---@param cache table
---@param ... any
function Cache.set_limit(cache, ...)
  set_cache_limit(cache, ...)
  local before = cache_limits[cache]
  if current then
    current.undo[#current.undo + 1] = function()
      cache:set_limit(before)
    end
  end
  cache_limits[cache] = ...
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

---A limit that was set or lifted after the older run stands, unless this run asks for another.
---@param quota table
---@param limits table<string, integer> as this run gave them
---@param forebear table
local function take_over_limits(quota, limits, forebear)
  local first, last = first_limits[forebear] or {}, cumr.Quota.limits(forebear)
  for _, tags in ipairs { first, last } do
    for tag in next, tags do
      if limits[tag] == first[tag] then
        cumr.Quota.set_limit(quota, last[tag], tag ~= "" and tag or nil)
      end
    end
  end
end

local succession = {}

---@param previous table?
---@param undo function[]
function succession.begin(previous, undo)
  current = { previous = previous, undo = undo }
end

---@param mr table what the script returned
function succession.finish(mr)
  local old, stack = stack_of(current and current.previous), stack_of(mr)
  local replaced = only_in("Quota", old, stack)
  for place, quota in ipairs(only_in("Quota", stack, old)) do
    local limits, forebear = cumr.Quota.limits(quota), replaced[place]
    first_limits[quota] = first_limits[quota] or limits
    if forebear then
      take_over_limits(quota, limits, forebear)
      part("heirs").inherit(quota, forebear)
    end
  end
  local cache = only_in("CachingMemoryResource", stack, old)[1]
  local old_cache = only_in("CachingMemoryResource", old, stack)[1]
  if cache and old_cache and limit_of(cache) then
    part("heirs").inherit_pages(cache, old_cache, limit_of, set_cache_limit)
  end
  current = nil
end

function succession.abandon()
  current = nil
end

return succession
