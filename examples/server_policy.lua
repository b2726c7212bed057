-- The policy of examples/server.c. Change LARGEST while the server runs, and send it SIGHUP.
local cumr = require "cumr"
local env = assert(..., "this is a policy: a host loads it, as examples/server.c does")

local LARGEST = cumr.size("1MiB")

-- A reload keeps the warm pool, and the counts. Those are in a table that the old script shares,
-- since the blocks that it made still go back through its deallocate.
local pool = cumr.keep(env, "pool", cumr.DeviceMemoryResource, env.device, {})
local counts = cumr.keep(env, "counts", { granted = 0, refused = 0, in_use = 0 })

local Base = cumr.Adaptor
local Limited = Base:extend("Limited")

function Limited:allocate(size, stream)
  if size > LARGEST then
    counts.refused = counts.refused + 1
    return nil, ("%d bytes is more than a request may have"):format(size)
  end
  local buffer, message, code = Base.allocate(self, size, stream)
  if buffer then
    counts.granted, counts.in_use = counts.granted + 1, counts.in_use + size
  end
  return buffer, message, code
end

function Limited:deallocate(ptr, size, stream)
  counts.in_use = counts.in_use - size
  return Base.deallocate(self, ptr, size, stream)
end

local report = "so far: %d granted, %d refused, %d bytes in use"
print(report:format(counts.granted, counts.refused, counts.in_use))

local mr = Limited:new(pool)
return mr
