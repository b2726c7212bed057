-- Classes whose overrides C can know of without entering Lua.
--
-- __newindex fires only for absent keys. So a class or an instance keeps the four methods that C
-- calls in a table behind its __index, where every assignment to them is seen.

---@type cumr.native
local native = ...

local getmetatable, setmetatable, rawget, rawset = getmetatable, setmetatable, rawget, rawset
local next, tostring = next, tostring

-- The bits are those of CUMR_OVERRIDES_* in C.
local METHODS = { allocate = 1, deallocate = 2, on_exhausted = 4, trim = 8 }
local ALL_METHODS = 15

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

local class = {}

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

local assign

---@param parent table?
---@param has_methods boolean
---@return cumr.metatable
local function new_metatable(parent, has_methods)
  ---@type cumr.metatable
  local meta = { parent = parent, __index = parent, __newindex = assign }
  if has_methods then
    meta.methods = setmetatable({}, { __index = parent })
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
  local meta = METHODS[key] and own_metatable(object)
  if not meta then
    rawset(object, key, value)
    return
  end
  if not meta.methods then
    meta = instance_metatable(meta.parent, true)
    setmetatable(object, meta)
  end
  meta.methods[key] = value
  if meta.copied then
    meta.copied[key] = nil
  end
  for heir in next, meta.heirs or {} do
    if heir.copied[key] then
      heir.methods[key] = value
    end
  end
  native.method_changed(not meta.is_class and object or nil, value)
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
      return ALL_METHODS
    end
    for name, bit in next, METHODS do
      -- Later assignments to a key that rawset put here would go unseen.
      bits = bits | (rawget(object, name) ~= nil and bit or 0)
    end
    object = meta.parent
  end
  for name, bit in next, METHODS do
    bits = bits | (instance[name] ~= native[name] and bit or 0)
  end
  return bits
end

return class
