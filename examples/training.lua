-- A policy for a training job: the cache, under a quota, with an optional trace. No allocation
-- that succeeds enters Lua. Its settings:
--   limit=20GiB or limit=50%         the most that the job may have on each device
--   trace=trace-{rank}-{device}.csv  where requests are logged. Each device needs its own file, so
--                                    leave out {device} only if a process uses one
--   stacks=yes                       puts each request's call stack into that log
local cumr = require "cumr"
local env = assert(..., "this is a policy: a host loads it, as examples/train.py does")
local limit, path = env.settings.limit, env.settings.trace
local stacks = env.settings.stacks or "no"
assert(stacks == "yes" or stacks == "no", "the setting stacks must be yes or no")
assert(stacks == "no" or path, "the setting stacks needs a trace")

local LEAST = cumr.size("64MiB") -- a cache needs room for a few pages

local cache = cumr.keep(env, "bounded cache", function() -- one that begins limited has small pages
  return cumr.CachingMemoryResource:new(env.device, { limit = limit and LEAST })
end)
local quota = cumr.keep(env, "quota", cumr.Quota, cache, { limit = limit })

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

local options = { path = path, stacks = stacks == "yes" }
return path and cumr.keep(env, "trace", cumr.Trace, quota, options) or quota
