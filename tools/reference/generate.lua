-- Makes docs/c.md from the public headers, and docs/lua.md from the editor stubs.
--   lua5.4 tools/reference/generate.lua [--check]     from the root; it needs clang and dkjson
-- Either way it fails if a public name has no description. With --check it writes nothing, and also
-- fails if a page is out of date.
package.path = "tools/reference/?.lua;" .. package.path
local page = require "page"

local is_check, is_sound = arg[1] == "--check", true

---@param problem string
local function complain(problem)
  io.stderr:write(problem, "\n")
  is_sound = false
end

for _, language in ipairs { "c", "lua" } do
  local body, undescribed = require("from_" .. language)()
  for _, name in ipairs(undescribed) do
    complain(name .. " has no description")
  end
  local path = "docs/" .. language .. ".md"
  local frame = page.read("tools/reference/" .. language .. ".md.in")
  local before, after = assert(frame:match("^(.-)<!%-%- the declarations %-%->(.*)$"))
  local text = "<!-- Do not edit: ./dev reference makes this page. See tools/reference. -->\n"
    .. before .. table.concat(body, "\n\n") .. after
  if not is_check then
    local file <close> = assert(io.open(path, "w"))
    assert(file:write(text))
  elseif page.read(path) ~= text then
    complain(path .. " is out of date: run ./dev reference")
  end
end
os.exit(is_sound)
