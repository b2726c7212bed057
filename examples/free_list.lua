-- A free list written in Lua, over cuMemAlloc. A block is reused for the same size on the stream
-- that released it, where that needs no wait. A graph may use at each launch what was allocated or
-- released in its capture, so those blocks are kept off the lists. C frees them all at the end.
local cumr = require "cumr"
---@type cumr.Environment
local env = assert(..., "this is a policy: a host loads it, as examples/policy_host.c does")

local Base = cumr.SynchronousMemoryResource
local FreeList = Base:extend("FreeList")
local lists, captured = {}, {}

local function list_for(size, stream)
  local key = size .. " on " .. (stream or env.device.default_stream).id
  lists[key] = lists[key] or { size = size }
  return lists[key]
end

function FreeList:allocate(size, stream)
  local is_capturing = stream and stream.is_capturing
  local ptr = not is_capturing and table.remove(list_for(size, stream))
  if ptr then
    return cumr.Buffer.from_handle(ptr, size, { mr = self })
  end
  local buffer, message, code = Base.allocate(self, size, stream)
  if buffer and is_capturing then
    captured[buffer.ptr] = true
  end
  return buffer, message, code
end

function FreeList.deallocate(_, ptr, size, stream) -- without a call of the base, the block is kept
  if not captured[ptr] and not stream.is_capturing then
    table.insert(list_for(size, stream), ptr)
  end
end

function FreeList:trim(keep)
  local old = lists
  lists = {}
  for _, list in pairs(old) do
    for _, ptr in ipairs(list) do
      Base.deallocate(self, ptr, list.size)
    end
  end
  return Base.trim(self, keep)
end

function FreeList:on_exhausted(_, _, attempt)
  self:trim()
  return attempt == 1
end

return FreeList:new(env.device)
