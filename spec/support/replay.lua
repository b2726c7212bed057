-- Writes logs, runs cumr-lua replay on them, and reads its JSON.
local assert = require "luassert"
local process = require "spec.support.process"

local replay = {}

replay.HEADER = "Thread,Time,Action,Pointer,Size,Stream\n"

local function quoted(text)
  return text and '"' .. text:gsub('"', '""') .. '"' or ""
end

---A log of rows { action, pointer, size [, stream] }, which may have a thread, a time, a tag and a
---stack.
---@param rows table[]
---@return string
function replay.log(rows)
  local lines = { replay.HEADER }
  for index, row in ipairs(rows) do
    local origin = (row.tag or row.stack) and "," .. quoted(row.tag) .. "," .. quoted(row.stack)
    lines[1] = origin and replay.HEADER:gsub("\n", ",Tag,Stack\n") or lines[1]
    lines[index + 1] = ("%s,%s,%s,0x%x,%d,0x%x%s\n"):format(
      row.thread or "7", row.time or ("09:00:00.%06d"):format(index), row[1], row[2], row[3],
      row[4] or 0, origin or ""
    )
  end
  return table.concat(lines)
end

---A policy in a temporary file. Its code has `cumr` and `env`.
---@param code string
---@param suffix string?
function replay.policy(code, suffix)
  return process.file('local cumr, env = require "cumr", ... ' .. code, suffix or ".lua")
end

---A policy whose footprint is its live bytes, in pages of 2 MiB.
replay.EXACT = "return cumr.VirtualMemoryResource:new(env.device)"

---Runs it on a log that is on standard input.
---@param log string
---@param ... string
function replay.run(log, ...)
  return process.run { stdin = log, process.cumr_lua, "replay", "-", ... }
end

---null becomes false.
---@param json string
---@return table
function replay.decode(json)
  assert.is_number(utf8.len(json))
  assert.not_matches(",%s*[%]}]\n", json)
  return assert(require("dkjson").decode(json, 1, false, nil, nil))
end

---The figures of a run that must be silent on stderr, with the exit code that they call for.
---@param result table
---@return table
function replay.figures_of(result)
  assert.equal("", result.stderr)
  local figures, code = replay.decode(result.stdout), 0
  for _, policy in ipairs(figures.policies) do
    code = policy.failures > 0 and 2 or code
  end
  assert.equal(code, result.code)
  return figures
end

---@param log string
---@param ... string
function replay.figures(log, ...)
  return replay.figures_of(replay.run(log, "--json", ...))
end

---Asserts that a run gave no figures, and an error with that text in it.
---@param message string
---@param result table
function replay.fails(message, result)
  assert.matches(message, result.stderr, 1, true)
  assert.same({ 1, "" }, { result.code, result.stdout })
end

return replay
