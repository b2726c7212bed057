-- A policy for a training job: the cache, under a quota, with an optional trace. It overrides
-- nothing, so no allocation enters Lua. Its settings:
--   limit=20GiB or limit=50%    the most that the job may have on each device
--   trace=trace-{rank}.csv      where each process logs its requests
local cumr = require "cumr"
local env = assert(..., "this is a policy: a host loads it, as examples/train.py does")

local cache = cumr.CachingMemoryResource:new(env.device)
local quota = cumr.Quota:new(cache, { limit = env.settings.limit })

return env.settings.trace and cumr.Trace:new(quota, { path = env.settings.trace }) or quota
