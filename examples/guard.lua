-- Puts guard bytes on both sides of each allocation, and checks them at its release. An overrun
-- makes that release fail, and the memory is freed all the same. Each check waits for the stream.
local cumr = require "cumr"
---@type cumr.Environment
local env = assert(..., "this is a policy: a host loads it, as examples/policy_host.c does")

local GUARD, BYTE = 256, "\xAB" -- the size keeps the allocation aligned
local Guarded = cumr.Adaptor:extend("Guarded")

---@param size integer
---@param stream cumr.Stream?
function Guarded:allocate(size, stream)
  local outer <close>, message, code = self.upstream:allocate(GUARD + size + GUARD, stream)
  if not outer then
    return nil, message, code
  end
  for _, offset in ipairs { 0, GUARD + size } do
    local guard <close> = outer:slice(offset, GUARD)
    guard:fill(BYTE)
  end
  return self:adopt(outer:slice(GUARD, size))
end

---@param ptr integer
---@param size integer
---@param stream cumr.Stream
function Guarded:deallocate(ptr, size, stream)
  for side, start in pairs { before = ptr - GUARD, after = ptr + size } do
    local guard <close> = cumr.Buffer.from_handle(start, GUARD, { stream = stream })
    local count = select(2, guard:read():gsub("[^" .. BYTE .. "]", ""))
    if count > 0 then
      error(("overrun: %d bytes were written %s the %d at 0x%x"):format(count, side, size, ptr), 0)
    end
  end
  return cumr.Adaptor.deallocate(self, ptr, size, stream)
end

return Guarded:new(cumr.CachingMemoryResource:new(env.device))
