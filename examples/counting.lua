-- A policy that counts every allocation and release, for a C host or the plug-in library:
--   CUMR_POLICY=examples/counting.lua
-- For each moment at which nothing was left in use, it gives its totals to the host's function
-- report, or with the setting report=yes prints them.
local cumr = require "cumr"
local env = assert(..., "this is a policy: a host loads it, as examples/policy_host.c does")

local report = env.settings.report == "yes" and print or env.host and env.host.report
local pool = cumr.keep(env, "pool", cumr.DeviceMemoryResource, env.device, {})
local mr = cumr.keep(env, "watcher", cumr.Watcher, pool)
local counts, bytes = cumr.keep(env, "counts", {}), cumr.keep(env, "bytes", {})

function mr.on_events(_, events)
  for action, size in events do
    counts[action], bytes[action] = (counts[action] or 0) + 1, (bytes[action] or 0) + size
    if report and action == "free" and counts.free == counts.allocate then
      local totals = "%d allocations of %d bytes, %d releases of %d bytes"
      report(totals:format(counts.allocate, bytes.allocate, counts.free, bytes.free))
    end
  end
end

return mr
