-- A budget for each tenant, with no Lua on the way of an allocation. The host tags its threads
-- "search", "search/index" and so on, and gives settings such as
--   CUMR_SETTINGS=total=90%,search=40GiB,search/index=8GiB,chat=25%
local cumr = require "cumr"
---@type cumr.Environment
local env = assert(..., "this is a policy: a host loads it, as examples/policy_host.c does")

local tags = {}
for name, limit in pairs(env.settings) do
  tags[name] = name ~= "total" and limit or nil
end

local cache = cumr.CachingMemoryResource:new(env.device)
return cumr.Stats:new(cumr.Quota:new(cache, { limit = env.settings.total, tags = tags }))
