-- A free list written in Lua, over the cache. A block is reused for the same size on the stream
-- that released it, where that needs no wait. A graph may use at each launch what was allocated or
-- released in its capture, so those blocks go to the cache, which knows when the graph is gone.
local cumr = require "cumr"
---@type cumr.Environment
local env = assert(..., "this is a policy: a host loads it, as examples/policy_host.c does")

local Base = cumr.CachingMemoryResource
local mr = cumr.keep(env, "free list", Base, env.device)
local lists, captured = cumr.keep(env, "lists", {}), cumr.keep(env, "captured", {})

local function list_for(size, stream)
  local key = size .. " on " .. (stream or env.device.default_stream).id
  lists[key] = lists[key] or { size = size }
  return lists[key]
end

function mr:allocate(size, stream)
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

function mr:deallocate(ptr, size, stream)
  if captured[ptr] or stream.is_capturing then
    captured[ptr] = nil
    return Base.deallocate(self, ptr, size, stream)
  end
  table.insert(list_for(size, stream), ptr) -- without a call of the base, the block is kept
end

function mr:trim(keep)
  local old = {}
  for key, list in pairs(lists) do
    old[key], lists[key] = list, nil
  end
  for _, list in pairs(old) do
    for _, ptr in ipairs(list) do
      Base.deallocate(self, ptr, list.size)
    end
  end
  return Base.trim(self, keep)
end

function mr:on_exhausted(_, _, attempt)
  self:trim()
  return attempt == 1
end

return mr
