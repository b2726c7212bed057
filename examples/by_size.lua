-- Routes by size. What is as large as the setting threshold gets pages of its own, which go back to
-- the device at its release, and so cannot leave a hole in the cache that all else comes from.
local cumr = require "cumr"
---@type cumr.Environment
local env = assert(..., "this is a policy: a host loads it, as examples/policy_host.c does")

local threshold = cumr.size(env.settings.threshold or "1GiB")
local large = cumr.keep(env, "large", cumr.VirtualMemoryResource, env.device)
local mr = cumr.Router:new(cumr.keep(env, "small", cumr.CachingMemoryResource, env.device))

-- Only the cache keeps what a capture releases for as long as its graph may use it.
function mr.route(_, request)
  return request:is_at_least(threshold) and not request.is_capturing and large
end

return mr
