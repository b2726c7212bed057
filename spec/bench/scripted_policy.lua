-- The cache under one of the scripts below, which the setting script names.
local cumr = require "cumr"
local env = ...

local Cache = cumr.CachingMemoryResource
local cache, scripts = Cache:new(env.device), {}
local allocated, released = 0, 0

local function route_by_tag(make)
  local router, tenants = cumr.Router:new(cache), {}
  function router.route(_, request)
    tenants[request.tag] = tenants[request.tag] or make()
    return tenants[request.tag]
  end
  return router
end

function scripts.caches()
  return route_by_tag(function()
    return Cache:new(env.device)
  end)
end

function scripts.quotas()
  return route_by_tag(function()
    return cumr.Quota:new(cache, { limit = "1GiB" })
  end)
end

function scripts.watcher()
  local watcher, total = cumr.Watcher:new(cache), 0
  function watcher.on_events(_, events)
    local sum = 0
    for _, size in events do
      sum = sum + size
    end
    total = total + sum
  end
  return watcher
end

function scripts.levels()
  local levels = cumr.Levels:new(cache)
  levels:set_level("live", { live = "1GiB" })
  levels:set_level("reserved", { reserved = "1GiB" })
  return levels
end

function scripts.deallocate()
  function cache:deallocate(ptr, size, stream)
    released = released + size
    return Cache.deallocate(self, ptr, size, stream)
  end
  return cache
end

function scripts.both()
  function cache:allocate(size, stream)
    allocated = allocated + size
    return Cache.allocate(self, size, stream)
  end
  return scripts.deallocate()
end

return scripts[env.settings.script]()
