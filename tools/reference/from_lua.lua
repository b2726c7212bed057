-- The body of docs/lua.md, from the editor stubs. The language server's own export is not used: it
-- expands aliases, and gives a field that has no description that of its type.
local page = require "page"

---@class reference.annotation
---@field tag string such as "field" for ---@field
---@field text string the name and the type
---@field description string? what follows " # "

---A paragraph of the stubs: a class, an alias, a function, or plain comments for the page.
---@class reference.entry
---@field kind "class"|"alias"|"function"|"text"
---@field name string?
---@field base string? what a class extends, or what an alias stands for
---@field description string
---@field annotations reference.annotation[]

---@param paragraph string
---@return reference.entry
local function parse(paragraph)
  local entry, lines = { kind = "text", annotations = {} }, {}
  for line in paragraph:gmatch("[^\n]+") do
    local tag, rest = line:match("^%-%-%-@(%a+) (.*)")
    if tag == "class" or tag == "alias" then
      entry.kind, entry.name, entry.base = tag, rest:match("^([%w.]+):? ?(.*)")
    elseif tag then
      local text, description = rest:match("^(.-) # (.+)")
      table.insert(entry.annotations, { tag = tag, text = text or rest, description = description })
    elseif line:find("^function ") then
      entry.kind, entry.name = "function", line:match("^function ([^(]+)")
    elseif line:find("^%-%-") then
      table.insert(lines, line:match("^%-%-[- ]?(.*)"))
    else
      assert(line:find(" = {}$") or line == "return cumr", "cannot read: " .. line)
    end
  end
  entry.description = table.concat(lines, "\n")
  return entry
end

---@param type string
---@return string markdown in which each of cumr's types is a link
local function linked(type)
  return (type:gsub("[|<]", "\\%0"):gsub("cumr%.(%w+)", function(name)
    return ("[%s](#%s)"):format(name, name:lower())
  end))
end

---@param entry reference.entry
---@return string markdown its signature, its description, and those of its parameters and results
local function render_function(entry)
  local name = entry.name:gsub("^cumr%.(%w+:)", "%1")
  local parameters, results, notes, types = {}, {}, {}, {}
  for _, each in ipairs(entry.annotations) do
    local label, type = each.text:match("^(%S+) (.*)")
    if each.tag == "return" then
      type, label = each.text:match("^(.-) ([%l_.]+)$")
      table.insert(results, label and label .. ": " .. type or each.text)
    elseif each.tag == "param" and label ~= "self" then
      table.insert(parameters, label .. ": " .. type)
    end
    if each.description then
      table.insert(notes, ("- `%s`: %s"):format(label, page.prose(each.description, {})))
    end
    -- A code block cannot link to the options.
    table.insert(types, each.text:match("cumr%.%w+Options"))
  end
  local signature = ("%s(%s)"):format(name, table.concat(parameters, ", "))
  if #results > 0 then
    signature = signature .. "\n  -> " .. table.concat(results, ", ")
  end
  signature = name .. signature:sub(#name + 1):gsub("cumr%.", ""):gsub(": T$", "")
  local parts = { "#### " .. name, "```text\n" .. signature .. "\n```" }
  table.insert(parts, page.prose(entry.description, {}))
  table.insert(notes, types[1] and "- The options are those of " .. linked(types[1]) .. ".")
  table.insert(parts, notes[1] and table.concat(notes, "\n"))
  return table.concat(parts, "\n\n")
end

---@param entry reference.entry
---@return string markdown
local function render_type(entry)
  local parts = { "### " .. entry.name:gsub("^cumr%.", "") }
  table.insert(parts, entry.kind == "alias" and linked(entry.base) or nil)
  table.insert(parts, page.prose(entry.description, {}))
  if entry.kind == "class" and entry.base ~= "" then
    table.insert(parts, "It also has everything that " .. linked(entry.base) .. " has.")
  end
  local rows = { "| Field | Type | Meaning |\n|---|---|---|" }
  for _, field in ipairs(entry.annotations) do
    local name, type = field.text:match("^(%S+) (.*)")
    local meaning = page.prose(field.description or "", {})
    table.insert(rows, ("| `%s` | %s | %s |"):format(name, linked(type), meaning))
  end
  table.insert(parts, rows[2] and table.concat(rows, "\n"))
  return table.concat(parts, "\n\n")
end

-- api/lua.txt is read from the running module, so it has the names that the stubs forgot.
---@param known table<string, string> the names in the stubs, with the base of each class
---@param fields table<string, boolean> the fields of all classes
---@return string[] missing
local function missing_from_stubs(known, fields)
  local function has(class, member)
    return known[class] and (known[class .. "." .. member] or has(known[class], member))
  end
  local missing = {}
  for line in io.lines("api/lua.txt") do
    local name = line:gsub("%(%)$", "")
    local class, member = name:match("^(cumr%.%w+)%.([%w_]+)$")
    local field = name:match("{([%w_]+)") or not class and name:match("^cumr%..+%.([%w_]+)$")
    local is_exempt = name:find("^require") or name:find("%.__")
    if not (is_exempt or known[name] or fields[field] or class and has(class, member)) then
      table.insert(missing, line)
    end
  end
  return missing
end

---@return string[] blocks of Markdown
---@return string[] undescribed
return function()
  local stubs = page.read("lua/cumr/types/cumr.lua"):match("\n\n(.*)\nreturn cumr\n$")
  local blocks, sections, undescribed, known, fields = {}, {}, {}, { ["cumr.sim"] = "" }, {}
  for paragraph in (stubs .. "\n"):gmatch("(.-)\n\n") do
    local entry = parse(paragraph)
    if entry.kind == "text" then
      local title = assert(entry.description:match("^## ([^\n]+)"), "cannot read: " .. paragraph)
      table.insert(sections, ("- [%s](#%s)"):format(title, title:lower():gsub(" ", "-")))
      table.insert(blocks, page.prose(entry.description, {}))
    else
      known[entry.name:gsub(":", ".")] = entry.base or ""
      table.insert(undescribed, entry.description == "" and entry.name or nil)
      table.insert(blocks, (entry.kind == "function" and render_function or render_type)(entry))
    end
    for _, field in ipairs(entry.kind == "class" and entry.annotations or {}) do
      local name = field.text:match("%S+")
      known[entry.name .. "." .. name], fields[name] = "", true
      table.insert(undescribed, not field.description and entry.name .. "." .. name or nil)
    end
  end
  table.insert(blocks, 1, table.concat(sections, "\n"))
  local missing = missing_from_stubs(known, fields)
  return blocks, table.move(missing, 1, #missing, #undescribed + 1, undescribed)
end
