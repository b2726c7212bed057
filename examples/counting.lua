-- A policy that counts bytes in both overrides, for a C host or the plug-in library:
--   CUMR_POLICY=examples/counting.lua
-- With the setting report=yes it prints its totals whenever nothing is left in use.
local cumr = require "cumr"
local env = assert(..., "this is a policy: a host loads it, as examples/policy_host.c does")

local Base = cumr.DeviceMemoryResource
local Counting = Base:extend("Counting")
local allocations, allocated, releases, released = 0, 0, 0, 0

function Counting:allocate(size, stream)
  local buffer, message, code = Base.allocate(self, size, stream)
  if buffer then
    allocations, allocated = allocations + 1, allocated + size
  end
  return buffer, message, code
end

function Counting:deallocate(ptr, size, stream)
  releases, released = releases + 1, released + size
  if releases == allocations and env.settings.report == "yes" then
    local totals = "%d allocations of %d bytes, %d releases of %d bytes"
    print(totals:format(allocations, allocated, releases, released))
  end
  return Base.deallocate(self, ptr, size, stream)
end

return Counting:new(env.device, {})
