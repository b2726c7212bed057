-- A free list written in Lua, over the cache. A block is reused for the same size on the stream
-- that released it, where that needs no wait, and for the same tag, with which it may sleep.
-- A graph may use at each launch what was allocated or released in its capture, so those blocks go
-- to the cache, which knows when the graph is gone.
local cumr = require "cumr"
---@type cumr.Environment
local env = assert(..., "this is a policy: a host loads it, as examples/policy_host.c does")

local Base = cumr.CachingMemoryResource
local mr = cumr.keep(env, "free list", Base, env.device)
local lists, tags = cumr.keep(env, "lists", {}), cumr.keep(env, "tags", {}) -- tags is by address

local function list_for(size, stream, tag)
  local key = ("%d on %d for %s"):format(size, stream.id, tag)
  lists[key] = lists[key] or { size = size }
  return lists[key]
end

function mr:allocate(size, stream)
  stream = stream or env.device.default_stream
  local tag, is_capturing = cumr.get_tag(stream) or "", stream.is_capturing
  local ptr = not is_capturing and table.remove(list_for(size, stream, tag))
  if ptr then
    return cumr.Buffer.from_handle(ptr, size, { mr = self })
  end
  local buffer, message, code = Base.allocate(self, size, stream)
  if buffer then
    tags[buffer.ptr] = not is_capturing and tag or nil
  end
  return buffer, message, code
end

function mr:deallocate(ptr, size, stream)
  if not tags[ptr] or stream.is_capturing then
    tags[ptr] = nil
    return Base.deallocate(self, ptr, size, stream)
  end
  table.insert(list_for(size, stream, tags[ptr]), ptr) -- with no call of the base, it is kept
end

function mr:trim(keep)
  local old = {}
  for key, list in pairs(lists) do
    old[key], lists[key] = list, nil
  end
  for _, list in pairs(old) do
    for _, ptr in ipairs(list) do
      tags[ptr] = nil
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
