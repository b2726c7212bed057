-- A budget for each tenant, with no Lua on the way of an allocation. The host tags its threads
-- "search", "search/index" and so on, and gives the total and their limits as settings such as
--   CUMR_SETTINGS=limit=90%,limit.search=40GiB,limit.search/index=8GiB,limit.chat=25%
local cumr = require "cumr"
---@type cumr.Environment
local env = assert(..., "this is a policy: a host loads it, as examples/policy_host.c does")

local limits = { limit = env.settings.limit, tags = cumr.settings_under(env, "limit.") }
local LEAST = cumr.size("64MiB") -- a cache needs room for a few pages

local cache = cumr.keep(env, "bounded cache", function() -- one that begins limited has small pages
  return cumr.CachingMemoryResource:new(env.device, { limit = limits.limit and LEAST })
end)
local quota = cumr.keep(env, "quota", cumr.Quota, cache, limits)

-- The quota counts what is asked for. So that the total also bounds what is taken from the device,
-- the cache gets it too, and again whenever the host may have changed it.
local followed = -1
local function follow_quota()
  local before, total = followed, quota:usage().limit
  if total ~= before then
    followed = total
    cache:set_limit(total and math.max(total, LEAST))
  end
  return total ~= before
end

follow_quota()
cache.on_exhausted = follow_quota
function cache:trim(keep)
  follow_quota()
  return cumr.CachingMemoryResource.trim(self, keep)
end

return cumr.keep(env, "stats", cumr.Stats, quota)
