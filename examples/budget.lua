-- A policy that keeps its host within a budget, the setting of that name. Before it refuses, it
-- asks the host to make room, if the host has a function "evict". budget_spec.lua tests it.
local cumr = require "cumr"
local env = assert(..., "this is a policy: a host loads it, as examples/policy_host.c does")

local cache = cumr.keep(env, "cache", cumr.CachingMemoryResource, env.device)
local stats = cumr.keep(env, "stats", cumr.Stats, cache)
local mr = cumr.keep(env, "quota", cumr.Quota, stats, { limit = env.settings.budget or "1GiB" })

local function releases()
  local now = stats:snapshot()
  return now.total_count - now.current_count
end

-- Another thread may take the room first, so it tries again for as long as anything is released.
function mr:on_exhausted(size, _, attempt)
  local before, missing = releases(), size - (self:usage().available_bytes or size)
  if env.host.evict and (missing > 0 or attempt > 1) then
    env.host.evict(missing > 0 and missing or size)
  end
  return attempt == 1 or releases() > before
end

return mr
