-- The flags of the installed commands, and the environment variables that cumr reads.
local shell = require "spec.api.shell"

local commands = {}

-- A flag counts if the help names it and the program takes it.
---@param lines string[]
---@param folder string the one with the commands
---@param command string
local function add_flags(lines, folder, command)
  local start = ("PATH=%s:$PATH; CUMR_DIR=none %s "):format(shell.quote(folder), command)
  for names in shell.output(start .. "--help"):gmatch("\n  (%-.-)  ") do
    for flag in (" " .. names):gmatch(" (%-[%w-]*)") do
      local answer = shell.output(start .. flag .. " </dev/null 2>&1 || true")
      if not answer:find("unrecognized option") then
        table.insert(lines, command .. " " .. flag)
      end
    end
  end
end

---@param prefix string where cumr is installed
---@return string[] lines
function commands.read(prefix)
  local lines = {}
  for _, command in ipairs { "cumr", "cumr check", "cumr convert", "cumr limit", "cumr metrics",
    "cumr reload", "cumr replay", "cumr run", "cumr sleep", "cumr top", "cumr trim", "cumr wake",
    "cumr-lua", "cumr-lua replay" } do
    add_flags(lines, prefix .. "/bin", command)
  end
  local sources = shell.output("find src -name '*.c' -exec cat {} +")
  for name in sources:gmatch('%("(CUMR_[%u_]+)"[,)]') do
    table.insert(lines, "variable " .. name)
  end
  for name in sources:gmatch('cumr_group_variable%("([%u_]+)"') do
    table.insert(lines, "variable CUMR_" .. name)
  end
  local package = shell.output("find src -name '*.py' -exec cat {} +")
  for name in package:gmatch('environ%["(CUMR_[%u_]+)"%]') do
    table.insert(lines, "variable " .. name)
  end
  return lines
end

return commands
