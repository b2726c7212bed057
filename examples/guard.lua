-- Puts guard bytes on both sides of each allocation, and checks them at its release. An overrun
-- makes that release fail, and the memory is freed all the same. Each check waits for the stream.
-- A capture can neither write nor read the guards, so what it allocates or releases goes unchecked.
local cumr = require "cumr"
---@type cumr.Environment
local env = assert(..., "this is a policy: a host loads it, as examples/policy_host.c does")

local GUARD, BYTE = 256, "\xAB" -- the size keeps the allocation aligned
local Guarded = cumr.Adaptor:extend("Guarded")
local is_armed = {}

---@param size integer
---@param stream cumr.Stream?
function Guarded:allocate(size, stream)
  local outer <close>, message, code = self.upstream:allocate(GUARD + size + GUARD, stream)
  if not outer then
    return nil, message, code
  end
  local is_capturing = stream and stream.is_capturing
  is_armed[outer.ptr + GUARD] = not is_capturing or nil
  for _, offset in ipairs(is_capturing and {} or { 0, GUARD + size }) do
    local guard <close> = outer:slice(offset, GUARD)
    guard:fill(BYTE)
  end
  return self:adopt(outer:slice(GUARD, size))
end

---@param ptr integer
---@param size integer
---@param stream cumr.Stream
function Guarded:deallocate(ptr, size, stream)
  local checks = is_armed[ptr] and not stream.is_capturing
  is_armed[ptr] = nil
  for side, start in pairs(checks and { before = ptr - GUARD, after = ptr + size } or {}) do
    local guard <close> = cumr.Buffer.from_handle(start, GUARD, { stream = stream })
    local count = select(2, guard:read():gsub("[^" .. BYTE .. "]", ""))
    if count > 0 then
      error(("overrun: %d bytes were written %s the %d at 0x%x"):format(count, side, size, ptr), 0)
    end
  end
  return cumr.Adaptor.deallocate(self, ptr, size, stream)
end

return Guarded:new(cumr.keep(env, "cache", cumr.CachingMemoryResource, env.device))
