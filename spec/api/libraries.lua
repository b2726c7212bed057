-- The public functions that the installed libraries export.
local cumr = require "cumr"
local shell = require "spec.api.shell"

local libraries = {}

local FILES = {
  libcumr = "libcumr.so",
  libcumr_lua = "libcumr_lua.so",
  libcumr_plugin = "libcumr_plugin.so",
  ["cumr.so"] = "cumr.so",
}
local PRIVATE = "CUMR_PRIVATE_" .. cumr.version
local NEWEST = "CUMR_" .. cumr.version:match("^%d+%.%d+")

-- The version of each symbol; "" for one that has none.
---@param prefix string
---@param file string
---@return table<string, string>
local function exports_of(prefix, file)
  local command = "find %s -name %s -exec nm -D --defined-only --with-symbol-versions {} +"
  local output, versions = shell.output(command:format(shell.quote(prefix), file)), {}
  for kind, name, version in output:gmatch("%x+ (%a) ([^@\n]+)@*([^\n]*)") do
    if kind ~= "A" then -- each version is a symbol too
      versions[name] = version
    end
  end
  return versions
end

---@return table<string, true>
local function internal_names()
  local sources = shell.output("find src -name '*.[ch]' -exec cat {} +"):gsub("_Atomic%b()", "")
  local names = {}
  for name in sources:gmatch("\nCUMR_INTERNAL [^(;%[\n]-([%w_]+)[(;%[\n]") do
    names[name] = true
  end
  return names
end

---@param prefix string where cumr is installed
---@param signatures table<string, string> of the functions in the headers
---@param listed string the text of the list
---@return string[] lines
---@return string[] faults what no change to the list would mend
function libraries.read(prefix, signatures, listed)
  local lines, faults, is_internal, is_exported = {}, {}, internal_names(), {}
  for library, file in pairs(FILES) do
    for name, version in pairs(exports_of(prefix, file)) do
      is_exported[name] = true
      if signatures[name] then
        -- The version scripts come from the list, so a new function is private until it is there.
        local is_new = not ("\n" .. listed):find("\n" .. name .. "@%S+ in " .. library .. ":")
        version = is_new and NEWEST or version
        table.insert(lines, ("%s@%s in %s: %s"):format(name, version, library, signatures[name]))
      elseif not is_internal[name] or version ~= PRIVATE then
        local text = "%s exports %s@%s, which is neither public nor CUMR_INTERNAL and private"
        table.insert(faults, text:format(file, name, version))
      end
    end
  end
  for name in pairs(signatures) do
    if not is_exported[name] then
      table.insert(faults, "no library exports " .. name .. ", which a header declares")
    end
  end
  return lines, faults
end

return libraries
