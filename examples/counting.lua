-- A policy that counts bytes in both overrides, for a C host or the plug-in library:
--   CUMR_POLICY=examples/counting.lua
-- Whenever nothing is left in use it gives its totals to the host's function report, or with the
-- setting report=yes prints them.
local cumr = require "cumr"
local env = assert(..., "this is a policy: a host loads it, as examples/policy_host.c does")

local Base = cumr.DeviceMemoryResource
local Counting = Base:extend("Counting")
local report = env.settings.report == "yes" and print or env.host and env.host.report
local sums = cumr.keep(env, "sums", { allocations = 0, allocated = 0, releases = 0, released = 0 })

function Counting:allocate(size, stream)
  local buffer, message, code = Base.allocate(self, size, stream)
  if buffer then
    sums.allocations, sums.allocated = sums.allocations + 1, sums.allocated + size
  end
  return buffer, message, code
end

function Counting:deallocate(ptr, size, stream)
  sums.releases, sums.released = sums.releases + 1, sums.released + size
  if report and sums.releases == sums.allocations then
    local totals = "%d allocations of %d bytes, %d releases of %d bytes"
    report(totals:format(sums.allocations, sums.allocated, sums.releases, sums.released))
  end
  return Base.deallocate(self, ptr, size, stream)
end

return Counting:new(env.device, {})
