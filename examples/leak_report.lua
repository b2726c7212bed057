-- Lists on stderr what is still allocated when the policy is closed, and where it was made. The
-- plug-in library closes its policy at exit. addr2line turns a frame of C into a line.
local cumr = require "cumr"
---@type cumr.Environment
local env = assert(..., "this is a policy: a host loads it, as examples/policy_host.c does")

local cache = cumr.keep(env, "cache", cumr.CachingMemoryResource, env.device)
local mr = cumr.keep(env, "tracker", cumr.Stats, cache, { track_live = true })

local function report()
  for _, leak in ipairs(mr.is_closed and {} or mr:live_allocations()) do
    local owner = leak.tag and " for " .. leak.tag or ""
    io.stderr:write(("leaked %d bytes%s, made at %s\n"):format(leak.size, owner, leak.where))
  end
end

-- Lua finalizes the newest objects first, so this runs while the resource is still open.
mr.reporter = mr.reporter or setmetatable({}, { __gc = report })

return mr
