-- A Quota or a cache that takes another's place at a reload counts what that one still holds. A
-- Quota does so in an override, which removes itself once the older blocks are gone. A cache has
-- its limit lowered, and raised again when it runs out.

---@type table
local cumr = ...

local Quota, Cache = cumr.Quota, cumr.CachingMemoryResource
local next, rawequal, setmetatable = next, rawequal, setmetatable

local MOST_ATTEMPTS, SMALLEST_PAGE, TRIMS_FOR_A_LIMIT = 64, 2 << 20, 16

---@type table<table, table<integer, table>>
local forebears_of = setmetatable({}, { __mode = "k" })

---@param forebears table<integer, table>
---@param tag string?
---@return integer
local function held_by(forebears, tag)
  local bytes = 0
  for _, old in next, forebears do
    bytes = bytes + (old.is_closed and 0 or Quota.usage(old, tag).used_bytes)
  end
  return bytes
end

---Why a request does not fit, if the older blocks are the reason.
---@param quota table
---@param size integer
---@param tag string?
---@return string?
local function refusal(quota, size, tag)
  while true do
    local usage, held = Quota.usage(quota, tag), held_by(forebears_of[quota], tag)
    if usage.limit and held > 0 and size > usage.limit - usage.used_bytes - held then
      local text = "quota exceeded: %d bytes are asked for, and %d are in use of the %s of %d, "
        .. "%d of them from before a reload"
      local limit = tag and "limit for '" .. tag .. "'" or "total limit"
      return text:format(size, usage.used_bytes + held, limit, usage.limit, held)
    elseif not tag then
      return nil
    end
    tag = tag:match("^(.*)/")
  end
end

---@param quota table
---@param size integer
---@param stream cumr.Stream?
---@return string? message
---@return cumr.Buffer? substitute
local function make_room(quota, size, stream)
  local tag = cumr.get_tag(stream or quota.device and quota.device.default_stream)
  if not refusal(quota, size, tag) then
    return nil
  end
  cumr.collect()
  for attempt = 1, MOST_ATTEMPTS do
    local message = refusal(quota, size, tag)
    local answer = message and quota.on_exhausted and quota:on_exhausted(size, stream, attempt)
    if answer ~= true then
      return message, answer or nil
    end
  end
  return refusal(quota, size, tag)
end

local heirs = {}

---The list is weak, since a replaced resource is to last only as long as its blocks.
---@param mr table
---@param replaced table
---@return boolean is_first
local function add_forebear(mr, replaced)
  local forebears, count = setmetatable({ replaced }, { __mode = "v" }), 1
  for _, old in next, forebears_of[replaced] or {} do
    count = count + 1
    forebears[count] = not rawequal(old, mr) and old or nil
  end
  local is_first = not forebears_of[mr]
  forebears_of[mr] = forebears
  return is_first
end

---@param cache table
---@param replaced table
---@param limit_of fun(cache: table): any as the script gave it
---@param set_limit fun(cache: table, bytes: integer) without that being taken for the script's
function heirs.inherit_pages(cache, replaced, limit_of, set_limit)
  local last

  ---@return boolean has_grown
  local function leave_room()
    local trial <close> = Quota:extend():new(cache, { limit = limit_of(cache) })
    local room, before = trial:usage().limit, last
    for _, old in next, room and forebears_of[cache] or {} do
      if not old.is_closed then
        old:trim()
        room = room - Cache.usage(old).reserved_bytes
      end
    end
    last = room
    if room and room ~= before then
      set_limit(cache, room < SMALLEST_PAGE and SMALLEST_PAGE or room)
    end
    return room ~= nil and before ~= nil and room > before
  end

  if add_forebear(cache, replaced) then
    local on_exhausted = cache.on_exhausted
    cache.on_exhausted = function(...)
      return leave_room() or on_exhausted and on_exhausted(...) or nil
    end
  end
  leave_room()
end

---@param quota table
---@param replaced table
function heirs.inherit(quota, replaced)
  if not add_forebear(quota, replaced) then
    return
  end
  local allocate, guarded, held_at_trim = quota.allocate, nil, math.huge

  ---Nothing allocates from the older resources, so their idle memory would stay beside the limit.
  ---@param held integer
  local function trim_forebears(held)
    local total = Quota.usage(quota).limit
    if total and held_at_trim - held > total // TRIMS_FOR_A_LIMIT then
      held_at_trim = held
      for _, old in next, forebears_of[quota] do
        if not old.is_closed then
          old:trim()
        end
      end
    end
  end

  ---@param self table
  ---@param size any
  ---@param stream cumr.Stream?
  local function guard(self, size, stream)
    local held = forebears_of[self] and held_by(forebears_of[self]) or 0
    if held > 0 then
      trim_forebears(held)
      local message, substitute = make_room(self, cumr.size(size), stream)
      if substitute then
        return self:adopt(substitute)
      elseif message then
        return nil, message, "refused"
      end
    elseif rawequal(self.allocate, guarded) then
      self.allocate, forebears_of[self] = allocate, nil
    end
    local buffer, message, code = allocate(self, size, stream)
    return buffer, message, code
  end
  quota.allocate = guard
  guarded = quota.allocate -- as it is stored
end

return heirs
