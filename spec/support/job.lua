-- Runs programs under cumr run.
local assert = require "luassert"
local process = require "spec.support.process"

local build = assert(os.getenv("CUMR_BUILD"))
local job = { cumr = build .. "/cumr", folder = build .. "/spec/job/" }
job.scenes = job.folder .. "scenes"
job.is_simulated = os.getenv("CUMR_BACKEND") == "sim"

---Runs cumr run with these words. A table among them stands for its own words.
---@param command table as for process.run
function job.run(command)
  local words = { job.cumr, "run", stdin = command.stdin, env = command.env }
  for _, word in ipairs(command) do
    local more = type(word) == "table" and word or { word }
    table.move(more, 1, #more, #words + 1, words)
  end
  return process.run(words)
end

---Plays a scene of spec/job under its limit, on the back end that the specs run on.
---@param options string[]
---@param ... string the scene and its word
function job.play(options, ...)
  return job.run { "--limit", "256MiB", options, job.scenes, { ... }, env = process.same_backend }
end

---Asserts that a scene passes and says nothing.
---@param options string[]
---@param ... string
function job.passes(options, ...)
  process.prints("", job.play({ "-q", table.unpack(options) }, ...))
end

---A temporary folder, which is removed when its <close> variable goes out of scope.
---@return { path: string, list: fun(): string[] }
function job.folder_for_files()
  local path = process.run({ "mktemp", "-d", "-p", "/tmp" }).stdout:match("[^\n]+")
  local function list()
    local names = {}
    for name in process.run({ "ls", path, env = { LC_ALL = "C" } }).stdout:gmatch("[^\n]+") do
      table.insert(names, name)
    end
    return names
  end
  return setmetatable({ path = path, list = list }, {
    __close = function()
      process.run { "rm", "-r", path }
    end,
  })
end

return job
