-- The functions, methods and properties of the module, and a way to see which of them are called.
local cumr = require "cumr"

local members = {}

---@class spec.member
---@field owner table
---@field key string
---@field index function? for a property, the __index that reads it

---@param list table<string, spec.member>
---@param prefix string
---@param owner table
local function add_functions(list, prefix, owner)
  for key, value in pairs(owner) do
    if type(value) == "function" then
      list[prefix .. key] = { owner = owner, key = key }
    end
  end
end

-- A type's __index has its methods and its properties as upvalues.
---@param list table<string, spec.member>
---@param prefix string
---@param metatable table
local function add_type(list, prefix, metatable)
  add_functions(list, prefix, metatable)
  local _, methods = debug.getupvalue(metatable.__index, 2)
  local _, properties = debug.getupvalue(metatable.__index, 3)
  if properties then
    list[prefix .. "__index"], list[prefix .. "__newindex"] = nil, nil
    add_functions(list, prefix, methods)
    for key in pairs(properties) do
      list[prefix .. key] = { owner = properties, key = key, index = metatable.__index }
    end
  end
end

---@return table<string, spec.member> list by names such as "live" and "Buffer.ptr"
function members.list()
  local list = {}
  add_functions(list, "", cumr)
  for name, value in pairs(cumr) do
    if type(value) == "table" then
      add_functions(list, name .. ".", value)
    end
  end
  -- A class keeps the methods that C calls behind its __index.
  add_functions(list, "MemoryResource.", getmetatable(cumr.MemoryResource).methods)
  for _, value in pairs(debug.getregistry()) do
    local name = type(value) == "table" and rawget(value, "__name")
    if name and name:find("^cumr%.") then
      add_type(list, name:sub(#"cumr." + 1) .. ".", value)
    end
  end
  return list
end

---From now on, note gets the name of each member that this coroutine or the collector calls.
---A hook sees the calls, since cumr would take a wrapped method for an override.
---@param note fun(name: string)
function members.watch(note)
  local watched = {}
  for name, member in pairs(members.list()) do
    local called = member.index or member.owner[member.key]
    if member.key == "__gc" then
      -- Lua runs no hook in a finalizer.
      member.owner.__gc = function(object)
        note(name)
        return called(object)
      end
    else
      watched[called] = watched[called] or {}
      watched[called][name] = member
    end
  end
  debug.sethook(function()
    local _, second_argument = debug.getlocal(2, 2)
    for name, member in pairs(watched[debug.getinfo(2, "f").func] or {}) do
      if not member.index or second_argument == member.key then
        note(name)
      end
    end
  end, "c")
end

return members
