-- env.settings, which notes what a script reads of it while it loads.

local concat, sort = table.concat, table.sort
local next, rawset, setmetatable, type = next, rawset, setmetatable, type

---@class cumr.reading
---@field values table<string, string>
---@field asked table<any, boolean> by name, whether or not there is such a setting
---@field is_listed boolean? a script has gone through all of them with pairs
---@field limits table<any, boolean> the values that the script has given to resources as limits
---@field lacks_limit boolean? it has left a resource without the limit that it could have had

---That of the script that is loading.
---@type cumr.reading?
local current

---@type table<table, { values: table<string, string> }>
local readings = setmetatable({}, { __mode = "k" })

local settings = {}

---A table for one run, and a function that makes it a plain one.
---@param reading cumr.reading
---@return table
---@return function
function settings.watch(reading)
  local view, values = {}, {}
  for name, value in next, reading.values do
    values[name] = value
  end
  readings[view], current = { values = values }, reading
  setmetatable(view, {
    __index = function(_, name)
      if type(name) == "string" then
        reading.asked[name] = true
      end
      return values[name]
    end,
    __newindex = values,
    __pairs = function()
      reading.is_listed = true
      return next, values
    end,
  })
  return view, function()
    readings[view], current = nil, nil
    for name, value in next, values do
      rawset(view, name, value)
    end
    setmetatable(view, nil)
  end
end

---@param env table
---@param prefix string
---@return table<string, string>
function settings.under(env, prefix)
  local found, given = {}, env.settings or {}
  for name in next, readings[given] and readings[given].values or given do
    if type(name) == "string" and name:sub(1, #prefix) == prefix then
      found[name:sub(#prefix + 1)] = given[name]
    end
  end
  return found
end

---@param options table those of a Quota, a cache or a pool
function settings.note_options(options)
  if current then
    current.limits[options.limit or options.max_size or false] = true
    for _, limit in next, options.tags or {} do
      current.limits[limit] = true
    end
  end
end

---@param limit any the total that a Quota or a cache has got, if any
function settings.note_total(limit)
  if current and not limit then
    current.lacks_limit = true
  end
end

---Whether they differ only in case, in one character, or in the order of two.
---@param a string
---@param b string
---@return boolean
local function is_slip(a, b)
  if a == b or #b < 4 then
    return false
  end
  a, b = a:lower(), b:lower()
  local at = 1
  while at <= #a and a:byte(at) == b:byte(at) do
    at = at + 1
  end
  a, b = a:sub(at), b:sub(at)
  return a:sub(2) == b:sub(2) or a == b:sub(2) or a:sub(2) == b
    or a:sub(1, 2):reverse() .. a:sub(3) == b
end

---Whether its first word is a slip for a name that the script asked for, or for a missing limit.
---@param reading cumr.reading
---@param name string
---@return boolean
local function is_suspect(reading, name)
  local word = name:match("^[%w_]*")
  if reading.asked[name] or reading.asked[word] then
    return false
  end
  for asked in next, reading.asked do
    if is_slip(word, asked) then
      return true
    end
  end
  -- The plural is a name in its own right, as for a list that the script takes apart.
  return reading.lacks_limit == true and word:lower() ~= "limits" and is_slip(word, "limit")
end

---A loop does not show which settings it used. So it counts for all but the suspect ones, and for
---those too if a resource has got a limit that can have come from no other.
---@param reading cumr.reading
---@param name string
---@return boolean
function settings.was_read(reading, name)
  if reading.asked[name] or not reading.is_listed then
    return reading.asked[name] or false
  elseif not is_suspect(reading, name) then
    return true
  end
  local value = reading.values[name]
  for other, its in next, reading.values do
    if its == value and not is_suspect(reading, other) then
      return false
    end
  end
  return reading.limits[value] or false
end

---Whether the script asked for a setting that there is not, by a slip for this name.
---@param reading cumr.reading
---@param name string
---@return boolean
local function was_mistyped(reading, name)
  for asked in next, reading.asked do
    if not reading.values[asked] and is_slip(asked, name) then
      return true
    end
  end
  return false
end

---@param names table<string, any>
---@return string
local function list(names)
  local quoted = {}
  for name in next, names do
    quoted[#quoted + 1] = '"' .. name .. '"'
  end
  sort(quoted)
  return concat(quoted, ", ")
end

---@param reading cumr.reading
---@param names table<string, boolean> those that have to be read; the rest are an earlier script's
---@return string?
function settings.complaint(reading, names)
  local unread = {}
  for name in next, reading.values do
    local is_due = names[name] or was_mistyped(reading, name)
    unread[name] = is_due and not settings.was_read(reading, name) or nil
  end
  local first = next(unread)
  return first and ("the script did not read the setting%s %s while it loaded; it read %s"):format(
    next(unread, first) and "s" or "",
    list(unread),
    next(reading.asked) and list(reading.asked) or "none"
  )
end

return settings
