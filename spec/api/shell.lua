-- Runs the programs that the names are had from.
local shell = {}

---@param word string
---@return string
function shell.quote(word)
  return "'" .. word:gsub("'", [['\'']]) .. "'"
end

---The output of a command that must succeed.
---@param command string
---@return string
function shell.output(command)
  local pipe = assert(io.popen(command))
  local text = pipe:read("a")
  assert(pipe:close(), "failed: " .. command)
  return text
end

return shell
