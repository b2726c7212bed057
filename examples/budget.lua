-- A policy that keeps its host within a budget, the setting of that name. Before it refuses, it
-- asks the host to make room, if the host has a function "evict". budget_spec.lua tests it.
local cumr = require "cumr"
local env = assert(..., "this is a policy: a host loads it, as examples/policy_host.c does")

local cache = cumr.keep(env, "cache", cumr.CachingMemoryResource, env.device)
local mr = cumr.keep(env, "quota", cumr.Quota, cache, { limit = env.settings.budget or "1GiB" })

-- Another thread may take the room first, so it tries again for as long as the host frees any.
function mr:on_exhausted(size, _, attempt)
  local room = self:usage().available_bytes or size
  if room < size and env.host.evict then
    env.host.evict(size - room)
  end
  return attempt == 1 or (self:usage().available_bytes or size) > room
end

return mr
