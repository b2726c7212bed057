-- A budget for each tenant, with no Lua on the way of an allocation. The host tags its threads
-- "search", "search/index" and so on, and gives the total and their limits as settings such as
--   CUMR_SETTINGS=limit=90%,limit.search=40GiB,limit.search/index=8GiB,limit.chat=25%
local cumr = require "cumr"
---@type cumr.Environment
local env = assert(..., "this is a policy: a host loads it, as examples/policy_host.c does")

local tags = {}
for name, limit in pairs(env.settings) do
  local tag = name:match("^limit%.(.*)")
  if tag then
    tags[tag] = limit
  end
end
local limits = { limit = env.settings.limit, tags = tags }

-- A reload keeps the stack, or what the tenants have already would not count against their limits.
---@type table?
local mr = env.previous
if mr and mr.tenants then
  cumr.Quota:new(mr, limits):close() -- so that a bad limit raises before any has changed
  for tag in pairs(mr.tenants) do
    mr.upstream:set_limit(tags[tag], tag)
  end
  for tag, limit in pairs(tags) do
    mr.upstream:set_limit(limit, tag)
  end
  mr.upstream:set_limit(limits.limit)
else
  mr = cumr.Stats:new(cumr.Quota:new(cumr.CachingMemoryResource:new(env.device), limits))
end
mr.tenants = tags
return mr
