-- A policy that keeps its host within a budget, the setting of that name. Before it refuses, it
-- asks the host to make room, if the host has a function "evict". budget_spec.lua tests it.
local cumr = require "cumr"
local env = assert(..., "this is a policy: a host loads it, as examples/policy_host.c does")

local Budget = cumr.Adaptor:extend("Budget")
local budget = cumr.size(env.settings.budget or "1GiB")
local cache = cumr.keep(env, "cache", cumr.CachingMemoryResource, env.device)
local bounded = cumr.keep(env, "quota", cumr.Quota, cache, { limit = budget }) -- for its pages
local account = cumr.keep(env, "account", { used = 0 })

---@param size integer
---@param stream cumr.Stream?
function Budget:allocate(size, stream)
  if account.used + size > budget and env.host.evict then
    env.host.evict(account.used + size - budget)
  end
  local used = account.used
  if used + size > budget then
    return nil, ("%d bytes would pass the budget: %d of %d are in use"):format(size, used, budget)
  end
  local buffer, message, code = cumr.Adaptor.allocate(self, size, stream)
  account.used = account.used + (buffer and size or 0)
  return buffer, message, code
end

---@param ptr integer
---@param size integer
---@param stream cumr.Stream
function Budget:deallocate(ptr, size, stream)
  account.used = account.used - size
  return cumr.Adaptor.deallocate(self, ptr, size, stream)
end

return Budget:new(bounded)
