-- Compares the public names of an installed cumr with the lists in a folder. From the checkout:
--   cumr-lua --backend sim spec/api/check.lua PREFIX LISTS [--add]
-- --add puts new names in the lists. Nothing here takes one out.
package.path = "./?.lua"
local prefix, folder, adds = arg[1], arg[2], arg[3] == "--add"

---@param list string
---@return string
local function path_of(list)
  return folder .. "/" .. list .. ".txt"
end

---@param list string
---@return string
local function read(list)
  local file <close> = assert(io.open(path_of(list)))
  return file:read("a")
end

---@param set table<string, any>
---@return string[]
local function sorted_keys(set)
  local keys = {}
  for key in pairs(set) do
    table.insert(keys, key)
  end
  table.sort(keys)
  return keys
end

local signatures, types = require("spec.api.headers").read(prefix)
local functions, faults = require("spec.api.libraries").read(prefix, signatures, read("functions"))
local found = {
  functions = functions,
  types = types,
  lua = require("spec.api.module").read(),
  commands = require("spec.api.commands").read(prefix),
}

local new, texts = {}, {}
for _, list in ipairs(sorted_keys(found)) do
  local is_found, is_listed = {}, {}
  for _, line in ipairs(found[list]) do
    is_found[line] = true
  end
  for line in read(list):gmatch("[^\n]+") do
    is_listed[line] = true
    if not is_found[line] then
      table.insert(faults, ("gone or changed, in %s.txt: %s"):format(list, line))
    end
  end
  local lines = sorted_keys(is_found)
  for _, line in ipairs(lines) do
    if not is_listed[line] then
      table.insert(new, "new: " .. line)
    end
  end
  texts[list] = table.concat(lines, "\n") .. "\n"
end

for _, lines in ipairs { faults, new } do
  for _, line in ipairs(lines) do
    print(line)
  end
end
if #faults > 0 then
  print("Programs depend on the listed names. See docs/install.md#what-is-stable.")
  os.exit(1)
elseif #new > 0 and not adds then
  print("If these are meant to be public, add them with: ./dev api")
  os.exit(1)
elseif #new > 0 then
  for list, text in pairs(texts) do
    local file <close> = assert(io.open(path_of(list), "w"))
    assert(file:write(text))
  end
end
