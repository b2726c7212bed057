-- The names that a script can use, as the loaded module gives them away.
local cumr = require "cumr"

local module = {}

---@param lines string[]
---@param prefix string
---@param members table
local function add_members(lines, prefix, members)
  for key, value in pairs(members) do
    if type(key) == "string" and not key:find("^_") then
      table.insert(lines, prefix .. key .. (type(value) == "function" and "()" or ""))
    end
  end
end

-- With the inherited ones, since a method may move to a base class.
---@param lines string[]
---@param name string
---@param class table|false
local function add_class(lines, name, class)
  while class do
    local meta = getmetatable(class) or {}
    add_members(lines, name .. ".", class)
    add_members(lines, name .. ".", meta.methods or {})
    class = meta.parent
  end
end

-- A type's __index has its methods and its properties as upvalues.
---@param lines string[]
local function add_types(lines)
  for _, meta in pairs(debug.getregistry()) do
    local name = type(meta) == "table" and rawget(meta, "__name")
    if name and name:find("^cumr%.") then
      for upvalue = 2, 3 do
        add_members(lines, name .. ".", select(2, debug.getupvalue(meta.__index, upvalue)) or {})
      end
      for _, event in ipairs { "__close", "__eq", "__len", "__pairs" } do
        table.insert(lines, meta[event] and name .. "." .. event .. "()" or nil)
      end
    end
  end
end

-- The names that the error of a call lists, after "the options are" or the like.
---@param noun string
---@param call function
---@param ... any
---@return fun(): string
local function names_in_error(noun, call, ...)
  local _, message = pcall(call, ...)
  return (tostring(message):match("the " .. noun .. " are ([^\n]+)") or ""):gmatch("[%w_]+")
end

---@param lines string[]
---@param name string
---@param call function
---@param ... any the arguments before the options
local function add_options(lines, name, call, ...)
  local arguments = { ... }
  ---@param options table
  local function call_with(options)
    arguments[#arguments + 1] = options
    local _, message = pcall(call, table.unpack(arguments))
    arguments[#arguments] = nil
    error(message, 0)
  end
  for option in names_in_error("options", call_with, { ["?"] = true }) do
    table.insert(lines, ("%s{%s}"):format(name, option))
    -- Only these have choices, and "?" would be a file's name to a Trace.
    if name:find("VirtualMemoryResource") then
      for choice in names_in_error("choices", call_with, { [option] = "?" }) do
        table.insert(lines, ('%s{%s = "%s"}'):format(name, option, choice))
      end
    end
  end
end

---@param lines string[]
---@param device cumr.Device
---@param upstream cumr.MemoryResource
local function add_resources(lines, device, upstream)
  for name, class in pairs(cumr) do
    if type(class) == "table" and class.extend then
      local source = name:find("MemoryResource$") and device or upstream
      add_options(lines, "cumr." .. name .. ".new", class.new, class, source)
      local is_made, instance = pcall(class.new, class, source)
      assert(is_made or name == "MemoryResource", "cannot make a " .. name .. " without options")
      add_members(lines, "cumr." .. name .. ".", is_made and instance or {})
    end
  end
end

-- Nothing marks a function that takes options or returns a table, so each is named here.
---@param lines string[]
---@param device cumr.Device
---@param cache cumr.CachingMemoryResource
local function add_tables(lines, device, cache)
  local buffer = cache:allocate(256)
  local virtual = cumr.VirtualMemoryResource:new(device)
  local managed = cumr.ManagedMemoryResource:new(device):allocate(256)
  local faults, stats = cumr.Faults:new(cache), cumr.Stats:new(cache, { track_live = true })
  local trace = cumr.Trace:new(stats)
  local _ <close> = cumr.with_tag("tag", trace.allocate, trace, 256)
  for name, call in pairs {
    ["join_group"] = { cumr.join_group, "api" },
    ["sim.configure"] = { cumr.sim.configure },
    ["Buffer.from_handle"] = { cumr.Buffer.from_handle, buffer.ptr, 256 },
    ["Buffer.to_dlpack"] = { buffer.to_dlpack, buffer },
    ["Buffer.advise"] = { managed.advise, managed },
    ["Faults.configure"] = { faults.configure, faults },
    ["Levels.set_level"] = { cumr.Levels.set_level, cumr.Levels:new(cache), "name" },
    ["IPCDescriptor.from_fds"] = { cumr.IPCDescriptor.from_fds, { 0 }, { 256 } },
    ["VirtualMemoryResource.modify_allocation"] = {
      virtual.modify_allocation,
      virtual,
      virtual:allocate(256),
      512,
    },
    ["VirtualMemoryResource.sleep"] = { virtual.sleep, virtual },
    ["VirtualMemoryResource.wake"] = { virtual.wake, virtual },
  } do
    add_options(lines, "cumr." .. name, table.unpack(call))
  end
  cumr.join_group("api", { cap = "64GiB" })
  local group = assert(cumr.group_usage())
  group.budget = 0 -- only the command can set one
  cumr.leave_group()
  for name, result in pairs {
    ["group_usage()"] = group,
    ["live()"] = cumr.live(),
    ["Buffer.managed_state()"] = managed:managed_state(),
    ["CachingMemoryResource.usage()"] = cache:usage(),
    ["DeviceMemoryResource.attributes"] = cumr.DeviceMemoryResource:new(device).attributes,
    ["Faults.counts()"] = faults:counts(),
    ["Quota.usage()"] = cumr.Quota:new(cache, { limit = 256 }):usage(),
    ["Stats.live_allocations()[]"] = stats:live_allocations()[1],
    ["Stats.snapshot()"] = stats:snapshot(),
    ["Trace.events()[]"] = trace:events()[1],
  } do
    add_members(lines, "cumr." .. name .. ".", result)
  end
end

---@return string[] lines
function module.read()
  local lines = {}
  add_members(lines, "cumr.", cumr)
  for name, value in pairs(cumr) do
    add_class(lines, "cumr." .. name, type(value) == "table" and value)
  end
  for name in pairs(package.preload) do
    table.insert(lines, ('require "%s"'):format(name))
  end
  add_types(lines)
  local device = cumr.device(0)
  local cache = cumr.CachingMemoryResource:new(device)
  add_resources(lines, device, cache)
  add_tables(lines, device, cache)
  return lines
end

return module
