-- The body of docs/c.md. clang says where each declaration is, and which fields have a comment. The
-- page then quotes the header: a declaration as code, and the comment above it as prose.
local json = require "dkjson"
local page = require "page"
local shell = require "spec.api.shell"

local FOLDER = "src/include/cumr/"

-- The order of the page. A header that is not here comes last.
local ORDER = [[cumr status device resource buffer memory pool managed virtual sleep graph ipc
  dlpack tag quota stats faults trace group sim policy binding plugin]]

-- These macros only serve to declare the other names.
local INTERNAL = { CUMR_API = true, CUMR_PER_THREAD_VARIANT = true }

---@class reference.declaration
---@field name string
---@field heading string? if it is not the name
---@field first integer its first byte in the header
---@field last integer
---@field members table[]? clang's nodes for its fields or constants

---@param location table clang's, which has two parts inside a macro
---@return table
local function in_file(location)
  return location.expansionLoc or location
end

---@param node table
---@param kind string a pattern
---@return table[]
local function children(node, kind)
  local found = {}
  for _, child in ipairs(node.inner or {}) do
    table.insert(found, child.kind:find(kind) and child or nil)
  end
  return found
end

---@param path string
---@param text string
---@return reference.declaration[] list in the order of the file
local function declarations(path, text)
  local command = "clang -fsyntax-only -fparse-all-comments -Isrc/include -Xclang -ast-dump=json "
  local list = {}
  for _, node in ipairs(assert(json.decode(shell.output(command .. path))).inner) do
    local from, to = in_file(node.range.begin), in_file(node.range["end"])
    local members = children(node, node.kind == "EnumDecl" and "^EnumConstant" or "^Field")
    local is_forward = node.kind == "RecordDecl" and not node.completeDefinition
    if from.offset and not from.includedFrom and not is_forward then
      -- A typedef comes after the struct or enum that it contains, and takes its place.
      if list[#list] and list[#list].first > from.offset then
        members = table.remove(list).members
      end
      local name, last = node.name or members[1].name, text:find(";", to.offset + 1, true)
      table.insert(list, { name = name, first = from.offset + 1, last = last, members = members })
    end
  end
  -- The syntax tree has no macros. An include guard has no value.
  for first, name, after in text:gmatch("\n()#define (CUMR_[%w_]+)[ (][^\n]+()") do
    if not INTERNAL[name] then
      local heading = name .. " macro" -- else CUMR_VERSION would have cumr_version's anchor
      table.insert(list, { name = name, heading = heading, first = first, last = after - 1 })
    end
  end
  table.sort(list, function(a, b)
    return a.first < b.first
  end)
  return list
end

---@param comment string? what is between the markers
---@return string?
local function unwrap(comment)
  return comment and (comment:gsub("\n %* ?", "\n"):match("^%s*(%S.-)%s*$"))
end

---@param text string
---@param first integer
---@return string? comment the one that has the lines just above that byte to itself
local function comment_above(text, first)
  local comment, rest = text:sub(1, first - 1):match("^.*\n/%*(.-)%*/(.*)$")
  return rest == "\n" and unwrap(comment) or nil
end

-- The conventions explain struct_size, and a length or a user pointer is explained with the field
-- before it.
---@param member table
---@param previous table?
---@return boolean
local function is_described(member, previous)
  local is_companion = member.name:find("_count$") or member.name:find("_user$")
  return member.name == "struct_size"
    or #children(member, "^FullComment") > 0
    or (is_companion and previous and previous.type.qualType:find("%*")) ~= nil
end

---@return string[] names
local function header_names()
  local names, is_listed = {}, {}
  local files = ORDER:gsub("%S+", "%0.h") .. " " .. shell.output("ls " .. FOLDER)
  for name in files:gmatch("%S+") do
    table.insert(names, not is_listed[name] and name or nil)
    is_listed[name] = true
  end
  return names
end

---@return string[] blocks of Markdown
---@return string[] undescribed
return function()
  local headers, anchors, undescribed = {}, {}, {}
  for _, name in ipairs(header_names()) do
    local text = page.read(FOLDER .. name)
    local list = declarations(FOLDER .. name, text)
    table.insert(headers, { name = name, text = text, list = list })
    anchors[name] = name:gsub("%.", "")
    for _, declaration in ipairs(list) do
      anchors[declaration.name] = (declaration.heading or declaration.name):lower():gsub(" ", "-")
    end
  end
  anchors["dlpack.h"] = nil -- in prose, that is DLPack's own

  local blocks, contents = {}, "| Header | Is for |\n|---|---|"
  ---@param name string
  ---@param comment string?
  local function describe(name, comment)
    table.insert(blocks, comment and page.prose(comment, anchors))
    table.insert(undescribed, not comment and name or nil)
  end
  for _, header in ipairs(headers) do
    local name, text = header.name, header.text
    local summary = unwrap(text:match("^/%*(.-)%*/"))
    local sentence = ((summary or "") .. " "):gsub("%s+", " "):match("^(.-%.) ")
    contents = ("%s\n| [%s](#%s) | %s |"):format(contents, name, name:gsub("%.", ""), sentence)
    table.insert(blocks, "## " .. name)
    table.insert(blocks, ("[`#include <cumr/%s>`](../%s)"):format(name, FOLDER .. name))
    describe(name, summary)
    for _, each in ipairs(header.list) do
      local code = text:sub(each.first, each.last)
      if code:find("^CUMR_API ") then
        code = code:gsub("^CUMR_API ", ""):gsub("\n" .. (" "):rep(#"CUMR_API "), "\n")
      end
      table.insert(blocks, ("### %s\n\n```c\n%s\n```"):format(each.heading or each.name, code))
      describe(each.name, comment_above(text, each.first))
      for i, member in ipairs(each.members or {}) do
        -- The comment above an enum of one constant describes that constant.
        if #each.members > 1 and not is_described(member, each.members[i - 1]) then
          table.insert(undescribed, each.name .. "." .. member.name)
        end
      end
    end
  end
  table.insert(blocks, 1, contents)
  return blocks, undescribed
end
