-- A policy for a training job: the cache, under a quota, with an optional trace. It overrides
-- nothing, so no allocation enters Lua. Its settings:
--   limit=20GiB or limit=50%         the most that the job may have on each device
--   trace=trace-{rank}-{device}.csv  where requests are logged. Each device needs its own file, so
--                                    leave out {device} only if a process uses one
local cumr = require "cumr"
local env = assert(..., "this is a policy: a host loads it, as examples/train.py does")
local limit, path = env.settings.limit, env.settings.trace

-- A reload keeps the stack: a second cache could not use the memory of the first, and a second
-- quota would not count it.
local mr = env.previous
local kept = mr and mr.training
local quota = kept and kept.quota
  or cumr.Quota:new(cumr.CachingMemoryResource:new(env.device), { limit = limit })
if not kept or kept.path ~= path then
  mr = path and cumr.Trace:new(quota, { path = path }) or quota
end

quota:set_limit(limit)
mr.training = { quota = quota, path = path }
return mr
