-- A policy that gives its cached memory back when the program has allocated nothing for a while.
-- The setting idle is that time in seconds, by default a minute. idle_spec.lua tests it.
local cumr = require "cumr"
local env = assert(..., "this is a policy: a host loads it, as examples/policy_host.c does")

local cache = cumr.keep(env, "cache", cumr.CachingMemoryResource, env.device)
local mr = cumr.keep(env, "stats", cumr.Stats, cache)

local seen
function mr:on_timer()
  local count = self:snapshot().total_count
  if count == seen then self:trim() else seen = count end
end
mr:set_timer(env.settings.idle or 60)

return mr
