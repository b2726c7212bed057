-- Runs the benchmarks and prints each target as a ratio: cumr-lua run.lua BUILD_DIR [NAME...]
local cumr = require "cumr"

local build = assert(arg[1], "usage: run.lua BUILD_DIR [NAME...]")
local here = arg[0]:match("^(.*)/") or "."
local on_gpu = cumr.backend() == "cuda"
local missed = 0

local function quote(text)
  return "'" .. text:gsub("'", "'\\''") .. "'"
end

-- Returns the "name value" lines that a command prints, or nil if it fails.
local function figures(command)
  local pipe = assert(io.popen("CUMR_BACKEND=" .. cumr.backend() .. " " .. command))
  local found = {}
  for name, value in pipe:read("a"):gmatch("(%S+) (%S+)\n") do
    found[name] = tonumber(value)
  end
  return pipe:close() and found or nil
end

local function program(name, arguments)
  local command = quote(build .. "/spec/bench_" .. name) .. " " .. (arguments or "")
  return assert(figures(command), name .. " failed")
end

-- The target is that ours / theirs is at most limit.
local function row(label, ours, theirs, limit)
  local ratio = ours / theirs
  local verdict = not on_gpu and "" or ratio <= limit and "ok" or "MISSED"
  missed = missed + (verdict == "MISSED" and 1 or 0)
  print(("%-58s %9.1f %9.1f %6.3f %7.3f %s"):format(label, ours, theirs, ratio, limit, verdict))
end

local function lua_pair()
  local Base = cumr.DeviceMemoryResource
  local Counting = Base:extend("Counting")
  local releases, rounds, pairs_in_round = 0, 5, 100000
  function Counting:deallocate(ptr, size, stream)
    releases = releases + 1
    return Base.deallocate(self, ptr, size, stream)
  end
  local device = cumr.device(0)
  local mr <close> = Counting:new(device)
  local stream <close> = device:create_stream()
  local times = {}
  for round = 1, rounds do
    local start = os.clock()
    for _ = 1, pairs_in_round do
      mr:allocate(1024, stream):close()
    end
    times[round] = (os.clock() - start) * 1e9 / pairs_in_round
  end
  assert(releases == rounds * pairs_in_round)
  table.sort(times)
  return times[(rounds + 1) // 2]
end

local benchmarks = {}

function benchmarks.pair()
  local found = program("pair")
  for _, kind in ipairs { "host", "cumr", "default" } do
    local ours, driver = found[kind .. "_stream.cumr"], found[kind .. "_stream.driver"]
    row(("C pair on a pool, %s stream / driver, ns"):format(kind), ours, driver, 1.2)
  end
end

function benchmarks.lua()
  local label = "Lua pair with an override / cuda.core, ns"
  local peer = on_gpu and figures("python3 " .. quote(here .. "/cuda_core_pair.py"))
  if peer then
    row(label, lua_pair(), peer.cuda_core, 1 / 3)
  else
    print(("%-58s %9.1f   skipped: needs a GPU and cuda.core"):format(label, lua_pair()))
  end
end

function benchmarks.scale()
  local found = program("scale")
  for _, kind in ipairs { "pointers", "buffers", "lua" } do
    for _, measure in ipairs { { "time", "ns a pair", 6 }, { "bytes", "host bytes each", 1.1 } } do
      local key, unit, limit = table.unpack(measure)
      local many, few = found[kind .. ".1000000." .. key], found[kind .. ".1000." .. key]
      row(("a million live / a thousand, %s, %s"):format(kind, unit), many, few, limit)
    end
  end
end

print(cumr.device(0).name .. (on_gpu and "" or ": the targets hold only for a GPU"))
print(("%-58s %9s %9s %6s %7s"):format("", "cumr", "peer", "ratio", "at most"))
for _, name in ipairs(#arg > 1 and { table.unpack(arg, 2) } or { "pair", "lua", "scale" }) do
  assert(benchmarks[name], "no benchmark is named " .. name)()
end
os.exit(missed == 0, true)
