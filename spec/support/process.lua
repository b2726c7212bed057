-- Runs programs. Unless a spec says otherwise they get the simulator and see no GPU.
local assert = require "luassert"

local process = {}

process.cumr_lua = assert(os.getenv("CUMR_BUILD"), "run the specs with ./dev test") .. "/cumr-lua"

---An interpreter that can load the module: lua5.4, or cumr-lua if the build has a sanitizer.
process.lua = assert(os.getenv("CUMR_SPEC_LUA"))
process.has_stock_lua = process.lua ~= process.cumr_lua

---The environment in which a program gets the back end that the specs run on.
process.same_backend = {
  CUMR_BACKEND = os.getenv("CUMR_BACKEND"),
  CUDA_VISIBLE_DEVICES = os.getenv("CUDA_VISIBLE_DEVICES") or false,
}

local function quote(word)
  return "'" .. word:gsub("'", [['\'']]) .. "'"
end

---@param path string
---@return string
function process.read(path)
  local file <close> = assert(io.open(path))
  return file:read("a")
end

---A temporary file, which is removed when its <close> variable goes out of scope.
---@param text string
---@param suffix string?
---@return { path: string }
function process.file(text, suffix)
  local name = os.tmpname()
  local path = name .. (suffix or "")
  local file <close> = assert(io.open(path, "wb"))
  assert(file:write(text))
  return setmetatable({ path = path }, {
    __close = function()
      os.remove(path)
      os.remove(name)
    end,
  })
end

local function environment(changes)
  local variables = { CUMR_BACKEND = "sim", CUDA_VISIBLE_DEVICES = "" }
  for name, value in pairs(changes or {}) do
    variables[name] = value
  end
  local words = { "env" }
  for name, value in pairs(variables) do
    if value then
      table.insert(words, name .. "=" .. quote(value))
    else
      table.insert(words, 2, "-u " .. name)
    end
  end
  return words
end

---Starts a program, and returns a function that waits for its result.
---@param command { [integer]: string, stdin: string?, env: table<string, string|false>? }
---@return fun(): { code: integer|string, stdout: string, stderr: string }
function process.start(command)
  local input, errors = process.file(command.stdin or ""), process.file("")
  local words = environment(command.env)
  for _, word in ipairs(command) do
    table.insert(words, quote(word))
  end
  local line = ("exec %s <%s 2>%s"):format(table.concat(words, " "), input.path, errors.path)
  local pipe = assert(io.popen(line))
  return function()
    local _ <close> = input
    local _ <close> = errors
    local stdout = pipe:read("a")
    local _, how, code = pipe:close()
    return {
      code = how == "exit" and code or how .. " " .. code,
      stdout = stdout,
      stderr = process.read(errors.path),
    }
  end
end

---The same, and waits.
---@param command table
function process.run(command)
  return process.start(command)()
end

---How many files this process has open.
---@return integer
function process.open_fds()
  local count = 0
  for _ in require("lfs").dir("/proc/self/fd") do
    count = count + 1
  end
  return count
end

---A name that no file has. What gets it is removed as for process.file.
---@return { path: string }
function process.unused_path()
  local file = process.file("", ".socket")
  os.remove(file.path)
  return file
end

---Runs code, in which `cumr` is the module, with warnings on.
---@param code string
---@param env table<string, string|false>?
function process.script(code, env)
  return process.run { process.lua, "-W", "-e", 'local cumr = require "cumr" ' .. code, env = env }
end

---Runs a spec on the simulator, with TAP as its output.
---@param ... string
function process.busted(...)
  local busted = process.run({ "sh", "-c", "command -v busted" }).stdout:match("[^\n]+")
  return process.run { process.lua, busted, "--output=TAP", ... }
end

---Asserts that a program succeeded, printed that, and was silent on stderr.
---@param stdout string
---@param result table
function process.prints(stdout, result)
  assert.same({ code = 0, stdout = stdout, stderr = "" }, result)
end

return process
