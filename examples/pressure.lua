-- Survives a full device: it trims, then asks the host to evict, and then spills to managed memory,
-- which is slow but runs. Lua is entered only when the cache has run out. The setting limit bounds
-- the cache, and budget all that is asked for, spills too. The host's function evict(size) returns
-- whether it let go of anything.
local cumr = require "cumr"
---@type cumr.Environment
local env = assert(..., "this is a policy: a host loads it, as examples/policy_host.c does")

local limit, budget = env.settings.limit, env.settings.budget
local mr = cumr.keep(env, "primary", cumr.CachingMemoryResource, env.device, { limit = limit })
local shared_pool = cumr.DeviceMemoryResource:new(env.device) -- what cudaMallocAsync uses
local on_host = { preferred_location = "host" }
local spill = cumr.keep(env, "spill", cumr.ManagedMemoryResource, env.device, on_host)

local MOST_EVICTIONS = 16

---@param size integer
---@param stream cumr.Stream?
---@param attempt integer
---@param shortage cumr.Shortage
function mr.on_exhausted(_, size, stream, attempt, shortage)
  if attempt == 1 then
    shared_pool:trim()
    return true
  end
  if attempt <= 1 + MOST_EVICTIONS and env.host.evict and env.host.evict(size) then
    return true
  end
  -- Only the cache keeps a block for its graph, and a wake needs its own addresses.
  if not (stream and stream.is_capturing or shortage.is_wake) then
    return (spill:allocate(size, stream))
  end
end

return budget and cumr.keep(env, "budget", cumr.Quota, mr, { limit = budget }) or mr
