-- A limited resource that takes another's place at a reload counts what that one still holds. A
-- Quota or a pool does so in an override, which removes itself once the older blocks are gone. A
-- cache has its limit lowered, and raised again when it runs out.

---@type table
local cumr = ...

local Quota, Cache = cumr.Quota, cumr.CachingMemoryResource
local next, pcall, rawequal, rawget = next, pcall, rawequal, rawget
local ipairs, setmetatable, type = ipairs, setmetatable, type
local set_cache_limit = Cache.set_limit

local MOST_FRUITLESS, SMALLEST_PAGE, POOL_STEP, TRIMS_FOR_A_LIMIT = 64, 2 << 20, 32 << 20, 16
local HARMLESS_WASTE = 64 << 20
local GIVING_UP = "; on_exhausted asked %d times in a row for another try, and freed nothing"

---What is known of a Quota, a cache or a pool. It does not keep that resource alive.
---@class cumr.account
---@field source string
---@field limit any as the script gave it
---@field forebears table<cumr.account, table> weak, so that each lasts only as long as its blocks
---@field notice fun(mr: table, tag: string)? is told of each request
---@field allocate function? the override that was put in place, as it is stored
---@field on_exhausted function? likewise
---@field room integer? what a cache's limit was last lowered to
---@field held_at_trim integer?
---@field waste integer? what a Quota's forebears then kept of the device beyond their bytes
---@field remove fun(mr: table)? takes the override of allocate away

local heirs = {}

---@type table<table, cumr.account>
local accounts = setmetatable({}, { __mode = "k" })
heirs.accounts = accounts

-- Its instances only try limits out, and are no part of a policy.
heirs.Trial = Quota:extend("Quota")
heirs.Trial.init = Quota.init

---@param mr table
---@param tag string? only for a Quota
---@return integer used
---@return integer? limit
---@return integer? asleep
function heirs.usage(mr, tag)
  local account = accounts[mr]
  if mr.is_closed then
    return 0
  elseif account.source == "Quota" then
    local usage = Quota.usage(mr, tag)
    return usage.used_bytes, usage.limit, usage.sleeping_bytes
  elseif account.source == "CachingMemoryResource" then
    local usage = Cache.usage(mr)
    return usage.reserved_bytes, nil, usage.sleeping_bytes
  end
  local most = account.limit and cumr.size(account.limit) or 0
  return mr.attributes.used_mem_current, most > 0 and most + -most % POOL_STEP or nil
end

---@param account cumr.account
---@param tag string?
---@return integer
local function held_before(account, tag)
  local bytes = 0
  for key, old in next, account.forebears do
    local used, _, asleep = heirs.usage(old, tag)
    bytes = bytes + used
    if used + (asleep or 0) == 0 and not tag then
      account.forebears[key] = nil
    end
  end
  return bytes
end

---Nothing allocates from the older resources, so their idle memory would stay beside the limit.
---@param account cumr.account
local function trim_forebears(account)
  for _, old in next, account.forebears do
    if not old.is_closed then
      old:trim()
    end
  end
end

---The resource and those beneath it.
---@param mr any
---@return table[]
function heirs.stack_of(mr)
  local stack, seen = {}, {}
  while type(mr) == "table" and not seen[mr] do
    stack[#stack + 1], seen[mr], mr = mr, true, rawget(mr, "upstream")
  end
  return stack
end

---@param mr table
---@return table?
local function cache_under(mr)
  for _, lower in ipairs(heirs.stack_of(mr)) do
    if lower.is_closed then
      return nil
    elseif lower.__source == "CachingMemoryResource" then
      return lower
    end
  end
end

---A few old blocks can keep many pages of a cache that only they use. The total means the device,
---so it counts those pages too, beyond what any cache wastes.
---@param quota table
---@param limit integer
---@return integer
local function wasted_by_forebears(quota, limit)
  local own, bytes = cache_under(quota), 0
  for _, old in next, accounts[quota].forebears do
    local cache = cache_under(old)
    if cache and cache ~= own then
      local usage = Cache.usage(cache)
      if usage.live_bytes <= heirs.usage(old) then
        bytes = bytes + usage.reserved_bytes - usage.live_bytes
      end
    end
  end
  local harmless = limit // TRIMS_FOR_A_LIMIT
  harmless = harmless > HARMLESS_WASTE and harmless or HARMLESS_WASTE
  return bytes > harmless and bytes - harmless or 0
end

---@param cache table
---@return boolean has_grown
local function leave_room(cache)
  local account = accounts[cache]
  local trial <close> = heirs.Trial:new(cache, { limit = account.limit })
  local limit, before = trial:usage().limit, account.room
  if not limit then
    return false
  end
  trim_forebears(account)
  local room = limit - held_before(account)
  if room ~= before then
    set_cache_limit(cache, room < SMALLEST_PAGE and SMALLEST_PAGE or room)
  end
  account.room = room
  return before ~= nil and room > before
end

---Why a request does not fit, if the older blocks are the reason.
---@param mr table
---@param size integer
---@param tag string?
---@return string?
---@return cumr.Shortage?
local function refusal(mr, size, tag)
  local held, used, limit = held_before(accounts[mr], tag), heirs.usage(mr, tag)
  held = held + (not tag and held > 0 and accounts[mr].waste or 0)
  if limit and held > 0 and size > limit - used - held then
    local text = "%s: %d bytes are asked for, and %d are in use of the %s of %d, "
      .. "%d of them from before a reload"
    local what, name = "quota exceeded", tag and "limit for '" .. tag .. "'" or "total limit"
    if accounts[mr].source ~= "Quota" then
      what, name = "out of memory", "pool's max_size"
    end
    local shortage = { limit_tag = tag, missing = size + used + held - limit, is_wake = false }
    shortage.limit = accounts[mr].source == "Quota" and "quota" or "resource"
    return text:format(what, size, used + held, name, limit, held), shortage
  elseif tag then
    return refusal(mr, size, tag:match("^(.*)/"))
  end
end

---@param mr table
---@param tag string
local function put_to_sleep(mr, tag)
  for _, old in next, accounts[mr].forebears do
    if not old.is_closed then
      Quota.sleep(old, { tag = tag })
    end
  end
  Quota.sleep(mr, { tag = tag })
end

---@param mr table
---@param size integer
---@param stream cumr.Stream?
---@param tag string?
---@return string? message
---@return cumr.Buffer? substitute
local function make_room(mr, size, stream, tag)
  local account = accounts[mr]
  local _, limit = heirs.usage(mr)
  local held, before = held_before(account), account.held_at_trim
  local is_stale = (account.waste or 0) > 0 and held ~= before and refusal(mr, size)
  if limit and (not before or is_stale or before - held > limit // TRIMS_FOR_A_LIMIT) then
    account.held_at_trim = held
    trim_forebears(account)
    account.waste = account.source == "Quota" and wasted_by_forebears(mr, limit) or 0
  end
  if not refusal(mr, size, tag) then
    return nil
  end
  cumr.collect()
  local least, fruitless, attempt = nil, 0, 0
  while true do
    local message, shortage = refusal(mr, size, tag)
    if not (shortage and mr.on_exhausted) then
      return message
    elseif not least or shortage.missing < least then
      least, fruitless = shortage.missing, 0
    elseif fruitless == MOST_FRUITLESS then
      return message .. GIVING_UP:format(MOST_FRUITLESS)
    end
    shortage.tag, attempt, fruitless = tag, attempt + 1, fruitless + 1
    local answer = mr:on_exhausted(size, stream, attempt, shortage)
    if type(answer) == "string" then
      put_to_sleep(mr, answer)
    elseif answer ~= true then
      return message, answer or nil
    end
  end
end

-- A resource that its script has not overridden must serve on when Lua is gone. A state that closes
-- finalizes its newest objects first, so the closer is made anew with each override.
local closer
local Closer = {
  __gc = function(self)
    for mr, account in next, rawequal(self, closer) and accounts or {} do
      if account.remove then
        pcall(account.remove, mr)
      end
    end
  end,
}

---@param mr table
---@param account cumr.account
local function override_allocate(mr, account)
  local allocate, is_quota = mr.allocate, account.source == "Quota"
  local is_cache = account.source == "CachingMemoryResource"
  local own

  ---@param self table
  ---@param size any
  ---@param stream cumr.Stream?
  function mr.allocate(self, size, stream)
    local tag = cumr.get_tag(stream or self.device and self.device.default_stream)
    if account.notice then
      account.notice(self, tag or "")
    end
    if not is_cache and next(account.forebears) then
      local message, substitute = make_room(self, cumr.size(size), stream, is_quota and tag or nil)
      if substitute then
        return self:adopt(substitute)
      elseif message then
        return nil, message, is_quota and "refused" or "out_of_memory"
      end
    elseif not account.notice and account.remove then
      account.remove(self)
    end
    local buffer, message, code = allocate(self, size, stream)
    return buffer, message, code
  end
  own = mr.allocate
  account.allocate, closer = own, setmetatable({}, Closer)
  function account.remove(self)
    if rawequal(self.allocate, own) then
      self.allocate, account.allocate, account.remove = allocate, nil, nil
    end
  end
end

---Puts in place the overrides that mr needs, also where a later run has set its own over them.
---@param mr table
function heirs.watch(mr)
  local account = accounts[mr]
  local is_cache = account.source == "CachingMemoryResource"
  local is_heir = next(account.forebears) and (account.limit or account.source == "Quota")
  if (account.notice or is_heir and not is_cache) and mr.allocate ~= account.allocate then
    override_allocate(mr, account)
  end
  if is_cache and account.limit and (is_heir or account.room) then
    local on_exhausted = mr.on_exhausted
    if not on_exhausted or on_exhausted ~= account.on_exhausted then
      function mr.on_exhausted(self, ...)
        return leave_room(self) or on_exhausted and on_exhausted(self, ...) or nil
      end
      account.on_exhausted = mr.on_exhausted
    end
    if is_heir then
      leave_room(mr)
    end
  end
end

return heirs
