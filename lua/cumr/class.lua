-- Classes whose overrides C can know of without entering Lua.
--
-- __newindex fires only for absent keys. So a class or an instance keeps the four methods that C
-- calls in a table behind its __index, where every assignment to them is seen. An override is
-- stored there inside a wrapper, which tells C of each call that Lua makes.

---@type cumr.native
local native = ...

local getmetatable, setmetatable, rawget, rawset = getmetatable, setmetatable, rawget, rawset
local next, tostring, type, rawequal = next, tostring, type, rawequal

-- The bits are those of CUMR_OVERRIDES_* in C.
local METHODS = { allocate = 1, deallocate = 2, on_exhausted = 4, trim = 8 }
local ALL_METHODS, UNTRACKED = 15, 16

---@class cumr.metatable: metatable
---@field parent table? the class that lookups go on to
---@field methods table<string, any>? the four methods; absent while a class's instances share it
---@field is_class boolean?
---@field heirs table<cumr.metatable, boolean>? of a built-in class: those that copy its methods
---@field copied table<string, boolean>? the methods that are such copies
---@field __name string?

---@type table<any, boolean>
local is_ours = setmetatable({}, { __mode = "k" })

---@type table<table, cumr.metatable>
local shared_metatables = setmetatable({}, { __mode = "k" })

---For the methods of hand-made classes, which are wrapped as they are looked up.
---@type table<string, table>
local wrappers = {}
for name in next, METHODS do
  wrappers[name] = setmetatable({}, { __mode = "k" })
end

local class = {}

---Is called when a Router, or a class of them, gets another method route.
---@type fun(instance: table?)
class.on_new_route = nil

---@param object table
---@return cumr.metatable?
local function own_metatable(object)
  local meta = getmetatable(object)
  return is_ours[meta] and meta or nil
end

---@param object table
---@return string
local function name_of(object)
  return tostring(object.__name)
end

---@param self table
local function close(self)
  self:close()
end

---A callable table, such as a spy, keeps its fields and stays equal to its wrapper.
---@param callable table
---@return table
local function wrap_table(callable)
  local call = native.wrap(callable, true)
  return setmetatable({}, {
    __index = callable,
    __newindex = callable,
    __call = function(_, ...)
      return call(...)
    end,
    __eq = function(a, b)
      return rawequal(a, callable) or rawequal(b, callable)
    end,
  })
end

---@param name string
---@param method any
---@return any
local function wrap(name, method)
  if type(method) == "function" and method ~= native[name] then
    return native.wrap(method, name == "allocate" or name == "on_exhausted")
  end
  local meta = name == "allocate" and type(method) == "table" and getmetatable(method)
  return type(meta) == "table" and meta.__call and wrap_table(method) or method
end

---@param object table?
---@return boolean
local function has_hand_made_part(object)
  while object do
    local meta = own_metatable(object)
    if not meta then
      return true
    end
    object = meta.parent
  end
  return false
end

---An __index for what inherits from a class whose assignments cannot be seen.
---@param parent table
---@return fun(_: table, key: any): any
local function wrapping_index(parent)
  return function(_, key)
    local value, known = parent[key], wrappers[key]
    if not known or value == nil then
      return value
    end
    known[value] = known[value] or wrap(key, value)
    return known[value]
  end
end

local assign

---@param parent table?
---@param has_methods boolean
---@return cumr.metatable
local function new_metatable(parent, has_methods)
  local index = parent and has_hand_made_part(parent) and wrapping_index(parent) or parent
  ---@type cumr.metatable
  local meta = { parent = parent, __index = index, __newindex = assign }
  if has_methods then
    meta.methods = setmetatable({}, { __index = index })
    meta.__index = meta.methods
  end
  is_ours[meta] = true
  return meta
end

---@param parent table
---@param has_methods boolean
---@return cumr.metatable
local function instance_metatable(parent, has_methods)
  local meta = new_metatable(parent, has_methods)
  meta.__name, meta.__tostring, meta.__close = name_of(parent), parent.__tostring, close
  return meta
end

---@param object table
---@param key any
---@param value any
function assign(object, key, value)
  local is_route = key == "route" and object.__source == "Router"
  local meta = (METHODS[key] or is_route) and own_metatable(object)
  if not meta then
    rawset(object, key, value)
    return
  end
  if not meta.methods then
    meta = instance_metatable(meta.parent, true)
    setmetatable(object, meta)
  end
  value = is_route and value or wrap(key, value)
  meta.methods[key] = value
  if meta.copied then
    meta.copied[key] = nil
  end
  for heir in next, meta.heirs or {} do
    if heir.copied[key] then
      heir.methods[key] = value
    end
  end
  local tell = is_route and class.on_new_route or native.method_changed
  tell(not meta.is_class and object or nil)
end

---@param parent table?
---@param name string
---@return table
function class.derive(parent, name)
  local meta = new_metatable(parent, true)
  meta.is_class, meta.__name = true, "class " .. name
  local source = parent and own_metatable(parent)
  if source and source.heirs then
    source.heirs[meta], meta.copied = true, {}
    for key, method in next, source.methods do
      meta.methods[key], meta.copied[key] = method, true
    end
  end
  return setmetatable({ __name = name }, meta)
end

---Lets the classes derived from this one hold copies of its methods, which are kept up to date.
---That takes two tables out of every lookup.
---@param built_in table
function class.share_methods(built_in)
  getmetatable(built_in).heirs = setmetatable({}, { __mode = "k" })
end

---An instance whose init has not run.
---@param parent table
---@return table
function class.instantiate(parent)
  shared_metatables[parent] = shared_metatables[parent] or instance_metatable(parent, false)
  return setmetatable({}, shared_metatables[parent])
end

---An instance with a metatable of the script's own has nowhere to keep a wrapper but in itself.
---@param instance any
function class.watch_hand_made(instance)
  if type(instance) ~= "table" or own_metatable(instance) then
    return
  end
  local allocate, meta = rawget(instance, "allocate"), getmetatable(instance)
  local parent = type(meta) == "table" and meta.__index
  if allocate == nil and type(parent) == "table" and parent.allocate ~= native.allocate then
    allocate = function(...)
      return parent.allocate(...)
    end
  end
  rawset(instance, "allocate", wrap("allocate", allocate))
end

---"class", "instance", or nil for a table with a hand-made metatable, which could be either.
---@param object table
---@return "class"|"instance"|nil
function class.role(object)
  local meta = own_metatable(object)
  return meta and (meta.is_class and "class" or "instance")
end

---The methods that a C caller has to enter Lua for, as bits.
---@param instance table
---@return integer
function class.overrides(instance)
  local bits = 0
  ---@type table?
  local object = instance
  while object do
    local meta = own_metatable(object)
    if not meta then
      return ALL_METHODS | UNTRACKED
    end
    for name, bit in next, METHODS do
      -- Later assignments to a key that rawset put here would go unseen.
      bits = bits | (rawget(object, name) ~= nil and bit | UNTRACKED or 0)
    end
    object = meta.parent
  end
  for name, bit in next, METHODS do
    bits = bits | (instance[name] ~= native[name] and bit or 0)
  end
  return bits
end

return class
