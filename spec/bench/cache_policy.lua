-- The cache, with the setting limit=SIZE, or with override=yes a deallocate written in Lua.
local cumr = require "cumr"
local env = ...

local Base = cumr.CachingMemoryResource
local mr = Base:new(env.device, { limit = env.settings.limit })
if env.settings.override then
  local released = 0
  function mr:deallocate(ptr, size, stream)
    released = released + size
    return Base.deallocate(self, ptr, size, stream)
  end
end
return mr
