-- Routes by size. What is as large as the setting threshold gets pages of its own, which go back to
-- the device at its release, and so cannot leave a hole in the cache that all else comes from.
local cumr = require "cumr"
---@type cumr.Environment
local env = assert(..., "this is a policy: a host loads it, as examples/policy_host.c does")

local threshold = cumr.size(env.settings.threshold or "1GiB")
local mr = cumr.keep(env, "small", cumr.CachingMemoryResource, env.device)
mr.large = cumr.keep(env, "large", cumr.VirtualMemoryResource, env.device)

-- A Buffer goes back to the resource that made it, so there is no deallocate to write. Only the
-- cache keeps what a capture releases for as long as its graph may use it.
---@param size integer
---@param stream cumr.Stream?
function mr:allocate(size, stream)
  if size >= threshold and not (stream and stream.is_capturing) then
    return self.large:allocate(size, stream)
  end
  return cumr.CachingMemoryResource.allocate(self, size, stream)
end

---@param keep cumr.Size?
function mr:trim(keep)
  self.large:trim()
  return cumr.CachingMemoryResource.trim(self, keep)
end

return mr
