-- Holds a tree of C to a table of layers, by its #include lines and by its objects' symbols.
local shell = require "spec.api.shell"

local check, quote = {}, shell.quote

---@param command string
---@return string[]
local function lines_of(command)
  local lines = {}
  for line in shell.output(command):gmatch("[^\n]+") do
    table.insert(lines, line)
  end
  return lines
end

local function folder_of(path)
  return path:match("^(.*)/") or "."
end

local function without_dots(path)
  local count
  repeat
    path, count = path:gsub("/%./", "/"):gsub("[^/.][^/]*/%.%./", "", 1)
  until count == 0
  return path
end

---The entry that covers a file: its folder's own, or else the nearest that ends in "/**".
local function unit_of(rows, path)
  local folder = folder_of(path)
  if rows[folder] then
    return folder
  end
  while folder ~= "." and not rows[folder .. "/**"] do
    folder = folder_of(folder)
  end
  return folder ~= "." and folder .. "/**" or nil
end

local function visit_includes(source, files, visit)
  for path in pairs(files) do
    for line in io.lines(source .. "/" .. path) do
      local name = line:match('^%s*#%s*include%s*["<](.-)[">]')
      for _, root in ipairs(name and { folder_of(path) .. "/", "", "include/" } or {}) do
        local header = without_dots(root .. name)
        if files[header] then
          visit(path, header, "includes " .. header)
          break
        end
      end
    end
  end
end

---The symbols of an object for link-time optimization can be read only with the compiler's plug-in.
---Without that, nm shows a marker in their place or fails.
local function symbols_of(object)
  for _, nm in ipairs { "nm", "gcc-nm", "llvm-nm" } do
    local ok, lines = pcall(lines_of, nm .. " -P -g " .. quote(object) .. " 2>/dev/null")
    if ok and #lines > 0 and not table.concat(lines):find("__gnu_lto_slim", 1, true) then
      return lines
    end
  end
end

---A source that is gone may have left its object behind, which does not count.
local function visit_references(build, files, visit, complain)
  local definitions, references = {}, {}
  local folders = quote(build) .. "/CMakeFiles " .. quote(build) .. "/spec/CMakeFiles"
  for _, object in ipairs(lines_of("find " .. folders .. " -name '*.o' 2>/dev/null || true")) do
    local path = object:sub(#build + 1):match("/src/(.*)%.o$")
    local symbols = files[path] and symbols_of(object)
    if files[path] and not symbols then
      complain("nm finds no symbols in " .. object)
    end
    for _, line in ipairs(symbols or {}) do
      local name, kind = line:match("^(%S+) (%a)")
      if kind:find("[Uwv]") then
        table.insert(references, { path, name })
      elseif not path:find("^hosts/run/preload/") then -- which has the C library's names
        definitions[name] = path
      end
    end
  end
  for _, reference in ipairs(references) do
    local path, name = table.unpack(reference)
    if definitions[name] then
      visit(path, definitions[name], ("refers to %s of %s"):format(name, definitions[name]))
    end
  end
end

---@param layers string[][] as in table.lua
---@param source string the folder that the table describes
---@param build string with objects such as CMakeFiles/cumr.dir/src/core/base/tag.c.o
---@return string[] problems
function check.run(layers, source, build)
  local problems, rows, files, is_used = {}, {}, {}, {}
  local function complain(problem)
    problems[problem] = true
  end
  for row, units in ipairs(layers) do
    for _, unit in ipairs(units) do
      if rows[unit] then
        complain(unit .. " is in the table twice")
      end
      rows[unit] = row
    end
  end
  for _, path in ipairs(lines_of("cd " .. quote(source) .. " && find . -type f")) do
    if path:find("%.[ch]$") or path:find("%.[ch]pp$") then
      path = path:sub(3)
      files[path] = true
      local unit = unit_of(rows, path)
      if unit then
        is_used[unit] = true
      else
        complain(folder_of(path) .. " is missing from the table")
      end
    end
  end
  for unit in pairs(rows) do
    if not is_used[unit] then
      complain(unit .. " is in the table, but has no sources")
    end
  end

  local crossings = 0
  local function visit(path, target, what)
    local from, to = unit_of(rows, path), unit_of(rows, target)
    if from and to and from ~= to then
      crossings = crossings + 1
      if rows[to] >= rows[from] then
        complain(("%s %s, which is not beneath it"):format(path, what))
      end
    end
  end
  visit_includes(source, files, visit)
  if crossings == 0 then
    complain("found no #include between folders")
  end
  crossings = 0
  visit_references(build, files, visit, complain)
  if crossings == 0 then
    complain("found no reference between folders")
  end
  local sorted = {}
  for problem in pairs(problems) do
    table.insert(sorted, problem)
  end
  table.sort(sorted)
  return sorted
end

return check
