-- The resource classes. It fills in the module's table, and returns what the C side calls.

---@type cumr.native, table, table, table
local native, class, cumr, routing = ...

local rawset, setmetatable, tostring, type = rawset, setmetatable, tostring, type
local fail = native.fail

-- Each class inherits __source: the name of the class whose init gives it memory, or false.
local MemoryResource = class.derive(nil, "MemoryResource")
MemoryResource.__source = false
MemoryResource.is_closed = false
MemoryResource.is_managed = false
MemoryResource.is_ipc_enabled = false
MemoryResource.allocate = native.allocate
MemoryResource.deallocate = native.deallocate
MemoryResource.adopt = native.adopt
MemoryResource.trim = native.trim
MemoryResource.modify_allocation = native.modify_allocation
MemoryResource.sleep = native.sleep
MemoryResource.wake = native.wake
MemoryResource.sleepers = native.sleepers
MemoryResource.set_timer = native.set_timer
MemoryResource.close = native.close

function MemoryResource:init()
  class.watch_hand_made(self)
end

---@param value any
---@param method string
local function check_class(value, method)
  if type(value) ~= "table" or value.__source == nil then
    fail(method .. " must be called on a class, as Class:" .. method .. "(...); use ':', not '.'")
  elseif class.role(value) == "instance" or native.has_proxy(value) then
    local got = "not on an instance of " .. tostring(value.__name)
    fail(method .. " must be called on a class, " .. got .. "; use ':', not '.'")
  end
end

---@param instance table
local function check_instance(instance)
  if class.role(instance) == "class" then
    fail(instance.__name .. " is a class, not a resource; make one with its new method")
  end
  class.watch_hand_made(instance)
end

---@param instance table
local function refuse_skipped_init(instance)
  local name, source = tostring(instance.__name), instance.__source
  fail("the " .. name .. " is not initialized: its init must call " .. source .. ".init(self, ...)")
end

---What a resource written in Lua says of its memory, with the defaults filled in.
---@param instance table
---@return any device
---@return boolean is_device_accessible
---@return boolean is_host_accessible
---@return boolean is_managed
local function memory_of(instance)
  local on_device, on_host = instance.is_device_accessible, instance.is_host_accessible
  if instance.is_managed then
    return instance.device, true, true, true
  end
  if on_device == nil then
    on_device = instance.device ~= nil
  end
  if on_host == nil then
    on_host = not on_device
  end
  return instance.device, on_device, on_host, false
end

---@param name string?
---@return table
function MemoryResource:extend(name)
  check_class(self, "extend")
  if name ~= nil and type(name) ~= "string" then
    fail("name must be a string, got " .. type(name))
  end
  return class.derive(self, name or self.__name)
end

-- What a failed init has made is let go at once, not left to the collector.
local unfinished = {
  ---@param guard { instance: table? }
  __close = function(guard)
    if guard.instance and native.has_proxy(guard.instance) then
      native.close(guard.instance)
    end
  end,
}

---@param ... any
---@return table
function MemoryResource:new(...)
  check_class(self, "new")
  local instance = class.instantiate(self)
  local guard <close> = setmetatable({ instance = instance }, unfinished)
  instance:init(...)
  guard.instance = nil
  if native.has_proxy(instance) then
    return instance
  elseif instance.__source then
    refuse_skipped_init(instance)
  end
  local _, on_device, on_host = memory_of(instance)
  rawset(instance, "is_device_accessible", on_device)
  rawset(instance, "is_host_accessible", on_host)
  return instance
end

local for_c = { overrides = class.overrides, check_instance = check_instance }
for_c.routing, for_c.route, class.on_new_route = routing, routing.route, routing.method_changed

---A class whose memory comes from C.
---@param name string
---@param init function
---@return table
function for_c.define(name, init)
  local source = class.derive(MemoryResource, name)
  source.__source, source.init = name, init
  -- Inheriting these would add two tables to every lookup.
  source.allocate, source.deallocate = native.allocate, native.deallocate
  class.share_methods(source)
  return source
end

---For a table without a C side: whether it may get an abstract one, and for what memory.
---@param instance table
---@return boolean is_resource
---@return any device
---@return boolean? is_device_accessible
---@return boolean? is_host_accessible
---@return boolean? is_managed
function for_c.describe(instance)
  if instance.__source == nil then
    return false
  end
  check_instance(instance)
  if instance.__source then
    refuse_skipped_init(instance)
  end
  return true, memory_of(instance)
end

local peers = {
  peers = native.peers,
  set_peers = native.set_peers,
}

-- Each class's init, and the methods that only it has.
local built_in = {
  DeviceMemoryResource = { native.init_device_memory, peers },
  PinnedMemoryResource = { native.init_pinned_memory, peers },
  ManagedMemoryResource = { native.init_managed_memory },
  SynchronousMemoryResource = { native.init_synchronous_memory },
  LegacyPinnedMemoryResource = { native.init_legacy_pinned_memory },
  GraphMemoryResource = { native.init_graph_memory },
  VirtualMemoryResource = { native.init_virtual_memory },
  CachingMemoryResource = {
    native.init_caching_memory,
    { usage = native.cache_usage, set_limit = native.cache_set_limit },
  },
  Adaptor = { native.init_adaptor },
  Quota = {
    native.init_quota,
    {
      set_limit = native.quota_set_limit,
      usage = native.quota_usage,
      limits = native.quota_limits,
    },
  },
  Stats = {
    native.init_stats,
    {
      snapshot = native.stats_snapshot,
      reset_peaks = native.stats_reset_peaks,
      live_allocations = native.stats_live_allocations,
    },
  },
  Faults = {
    native.init_faults,
    { configure = native.faults_configure, counts = native.faults_counts },
  },
  Trace = {
    native.init_trace,
    { flush = native.trace_flush, dump = native.trace_dump, events = native.trace_events },
  },
  Router = { native.init_router, { forget = routing.forget, usage = native.cache_usage } },
  Watcher = { native.init_watcher },
  Levels = { native.init_levels, { set_level = native.levels_set_level } },
}

---@type table<string, table>
local classes = {}
for name, parts in next, built_in do
  classes[name] = for_c.define(name, parts[1])
  for method, body in next, parts[2] or {} do
    classes[name][method] = body
  end
  cumr[name] = classes[name]
end
cumr.MemoryResource = MemoryResource

---The table for a resource that was made in C.
---@param kind string
---@return table
function for_c.instantiate(kind)
  return class.instantiate(classes[kind] or MemoryResource)
end

return for_c
