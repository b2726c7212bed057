-- A free list written in Lua, over cuMemAlloc. A block is reused for the same size on the stream
-- that released it, where that needs no wait. C frees whatever is on the lists at the end.
local cumr = require "cumr"
---@type cumr.Environment
local env = assert(..., "this is a policy: a host loads it, as examples/policy_host.c does")

local Base = cumr.SynchronousMemoryResource
local FreeList = Base:extend("FreeList")

---@type table<string, { ptr: integer, size: integer }[]>
local lists = {}

---@param size integer
---@param stream cumr.Stream?
local function list_for(size, stream)
  local key = size .. " on " .. (stream or env.device.default_stream).id
  lists[key] = lists[key] or {}
  return lists[key]
end

---@param size integer
---@param stream cumr.Stream?
function FreeList:allocate(size, stream)
  local block = table.remove(list_for(size, stream))
  if block then
    return cumr.Buffer.from_handle(block.ptr, size, { mr = self })
  end
  return Base.allocate(self, size, stream)
end

-- Without a call of the base, the block is kept.
---@param ptr integer
---@param size integer
---@param stream cumr.Stream
function FreeList.deallocate(_, ptr, size, stream)
  table.insert(list_for(size, stream), { ptr = ptr, size = size })
end

-- Frees the lists when the device is full, and tries again if there was anything on them.
function FreeList:on_exhausted()
  local old, has_freed = lists, false
  lists = {}
  for _, list in pairs(old) do
    for _, block in ipairs(list) do
      Base.deallocate(self, block.ptr, block.size)
      has_freed = true
    end
  end
  return has_freed
end

return FreeList:new(env.device)
