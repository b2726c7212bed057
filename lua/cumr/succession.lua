-- Makes limits hold across the reloads of a script that simply makes its resources at each run. It
-- notes the Quotas, caches and pools that a run makes or keeps; forebears.lua pairs them with those
-- of the runs before, and heirs.lua makes the new count what the old still hold.

---@type table, fun(name: string): table
local cumr, part = ...
local forebears, heirs, settings = part "forebears", part "heirs", part "settings"

local ipairs, next, rawget, setmetatable, type = ipairs, next, rawget, setmetatable, type
local sort, stack_of = table.sort, heirs.stack_of

local Quota, Cache = cumr.Quota, cumr.CachingMemoryResource
local WEAK_KEYS = { __mode = "k" }

---@type table<table, cumr.member>, table<cumr.member, table>
local members, resources = heirs.accounts, setmetatable({}, { __mode = "kv" })

---The last that each resource was part of. An older generation lasts as long as one of them does.
---@type table<table, cumr.generation>
local generations = setmetatable({}, WEAK_KEYS)

---@type table<cumr.generation, boolean>
local living = setmetatable({}, WEAK_KEYS)

---By device, or under false for a script that has none.
---@type table<any, cumr.generation>
local latest = {}

---The run under way.
---@type { device: any, previous: table?, made: table[], undo: function[] }?
local current

local births = 0

---@param mr table
---@param choose function one of forebears.lua
---@param tag string?
local function inherit(mr, choose, tag)
  local member, new = members[mr], generations[mr]
  for old in next, living do
    local is_older = old.device == new.device and not old.place[member]
    local forebear = is_older and resources[choose(member, new, old, tag)]
    if forebear and generations[forebear] == old then
      member.forebears[members[forebear]], member.held_at_trim = forebear, nil
    end
  end
  heirs.watch(mr)
end

---@param mr table
---@param generation cumr.generation
local function join_late(mr, generation)
  generations[mr], generation.place[members[mr]] = generation, "late"
end

---@param mr table
---@return boolean
local function is_empty(mr)
  local used, _, asleep = heirs.usage(mr)
  return used + (asleep or 0) == 0
end

---@param mr table
---@param tag string
local function notice(mr, tag)
  local member, generation = members[mr], generations[mr]
  local newest = generation and latest[generation.device]
  if newest ~= generation and is_empty(mr) then -- a script still has it, as in a global
    join_late(mr, newest)
    for _, heir in next, members do
      heir.forebears[member] = nil
    end
  end
  if generation and not member.tags[tag] then
    inherit(mr, forebears.by_tag, tag)
    forebears.note_tag(member, tag)
  end
end

---A Router says which tags it sends to a resource, so that one's requests need not enter Lua.
---@param target table
---@param tag string
part("resources").routing.on_target = function(target, tag)
  for _, mr in ipairs(stack_of(target)) do
    local member = members[mr]
    if member and not mr.is_closed and (member.notice or member.is_behind_router) then
      notice(mr, tag)
      member.notice, member.is_behind_router = nil, true
    end
  end
end

---@param mr table
---@param source string
---@param limit any
local function enrol(mr, source, limit)
  local kind = source .. (mr.is_host_accessible and " of the host" or "")
  local member = { source = source, kind = kind, limit = limit, depth = 0, tags = {} }
  births = births + 1
  member.birth, member.forebears = births, setmetatable({}, { __mode = "v" })
  members[mr], resources[member] = member, mr
  for _, lower in ipairs(stack_of(rawget(mr, "upstream"))) do
    member.depth = member.depth + (lower.__source == source and 1 or 0)
  end
  local generation = latest[mr.device or false] or latest[next(latest)]
  if current then
    current.made[#current.made + 1] = mr
  elseif generation and (limit or source == "Quota") then -- as for a tenant's first request
    join_late(mr, generation)
    member.notice = notice
    heirs.watch(mr)
  end
end

for source, option in next, {
  Quota = "limit",
  CachingMemoryResource = "limit",
  DeviceMemoryResource = "max_size",
  PinnedMemoryResource = "max_size",
} do
  local init = cumr[source].init
  cumr[source].init = function(mr, ...)
    init(mr, ...)
    local _, options = ...
    if options or option == "limit" then -- a borrowed pool is the same one at each run
      enrol(mr, source, options and options[option])
      settings.note_options(options or {})
    end
    if source == "CachingMemoryResource" and options then
      settings.note_total(options.limit)
    end
  end
end

local set_cache_limit = Cache.set_limit

---A run that fails must not leave a cache with a limit other than that of the Quota above it.
---@param cache table
---@param ... any
function Cache.set_limit(cache, ...)
  set_cache_limit(cache, ...)
  local member = members[cache] or {}
  local before = member.limit
  if current then
    current.undo[#current.undo + 1] = function()
      cache:set_limit(before)
    end
  end
  member.limit, member.room = ..., nil
end

---The Quota that a host reaches through mr, and sets limits on.
---@param mr table?
---@return table?
local function hosts_quota(mr)
  for _, lower in ipairs(stack_of(mr)) do
    if members[lower] and members[lower].source == "Quota" and not lower.is_closed then
      return lower
    end
  end
end

---A limit that was set or lifted after the older run stands, unless this run asks for another.
---@param quota table
---@param forebear table
local function take_over_limits(quota, forebear)
  local limits, first = members[quota].first_limits or {}, members[forebear].first_limits or {}
  local last = Quota.limits(forebear)
  for _, tags in ipairs { first, last } do
    for tag in next, tags do
      if limits[tag] == first[tag] then
        Quota.set_limit(quota, last[tag], tag ~= "" and tag or nil)
      end
    end
  end
end

---What a run has made, kept, or built on.
---@param returned table
---@param made table[]
---@param kept table<string, cumr.kept>
---@return table<table, "stacked"|"routed">
local function places_in_run(returned, made, kept)
  local places = {}
  local function add(top, place)
    for _, mr in ipairs(stack_of(top)) do
      local member = members[mr]
      if member and (member.limit or member.source == "Quota" or place == "stacked") then
        places[mr] = not mr.is_closed and place or nil
      end
    end
  end
  for _, mr in ipairs(made) do
    add(mr, "routed")
  end
  for _, entry in next, kept do
    add(entry.value, "routed")
    for _, field in next, type(entry.value) == "table" and entry.value or {} do
      add(field, "routed")
    end
  end
  add(returned, "stacked")
  return places
end

local succession = {}

---@param env table
---@param undo function[]
function succession.begin(env, undo)
  current = { device = rawget(env, "device") or false, previous = env.previous, made = {} }
  current.undo = undo
end

---@param returned table
---@param kept table<string, cumr.kept>
function succession.finish(returned, kept)
  local run = current --[[@as table]]
  local device, places = run.device, places_in_run(returned, run.made, kept)
  local new = { device = device, members = {} }
  new.place, new.groups = setmetatable({}, WEAK_KEYS), setmetatable({}, WEAK_KEYS)
  local before, earlier = latest[device], {}
  run.undo[#run.undo + 1] = function()
    latest[device] = before
    for mr in next, places do
      generations[mr] = earlier[mr]
    end
  end
  for mr, place in next, places do
    local member = members[mr]
    earlier[mr], generations[mr] = generations[mr], new
    new.members[#new.members + 1], new.place[member] = member, place
    -- Requests reach the returned stack without Lua, and it has to stay so.
    member.notice = place == "routed" and notice or nil
    if member.source == "Quota" then
      local limits = Quota.limits(mr)
      member.first_limits = member.first_limits or limits
      settings.note_total(limits[""])
    end
  end
  sort(new.members, function(a, b)
    return a.birth < b.birth
  end)
  latest[device], living[new] = new, true
  local quota, replaced = hosts_quota(returned), hosts_quota(run.previous)
  if quota and replaced and not earlier[quota] and not places[replaced] then
    take_over_limits(quota, replaced)
  end
  for mr in next, places do
    inherit(mr, forebears.by_place)
  end
  current = nil
end

function succession.abandon()
  current = nil
end

return succession
