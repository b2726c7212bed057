-- Measures cumr-lua replay: its speed, its host memory, and how well the simulator predicts a GPU.

---@class bench.Tools
---@field build string
---@field here string
---@field quote fun(text: string): string
---@field row fun(label: string, ours: number, theirs: number, limit: number)
---@field on_gpu boolean

local MIB = 1 << 20

-- Each frees all that it allocates, so that copies can follow each other: about 2 million rows.
local COPIES = { { "llama-serve", 16 }, { "four-models-four-streams", 32 } }

---Returns what a replay prints on both outputs, and then its wall time.
---@param tools bench.Tools
---@param log string
---@param options string
---@return string
local function replay(tools, log, options)
  local command = ("TIMEFORMAT='seconds %%R'; time %s replay %s --json %s"):format(
    tools.quote(tools.build .. "/cumr-lua"), tools.quote(log), options
  )
  local pipe = assert(io.popen("LC_ALL=C bash -c " .. tools.quote(command) .. " 2>&1"))
  local output = pipe:read("a")
  assert(pipe:close(), output)
  return output
end

---@param output string
---@param name string
---@return number
local function figure(output, name)
  return (assert(tonumber(output:match('["\n]' .. name .. '"?:? ([%d.]+)')), name))
end

---@param tools bench.Tools
---@param log string
---@param backend string
---@return number
local function ns_a_row(tools, log, backend)
  local best = math.huge
  for _ = 1, 3 do
    local output = replay(tools, log, "--backend " .. backend)
    best = math.min(best, figure(output, "seconds") * 1e9 / figure(output, "rows"))
  end
  return best
end

---With a report, since the curves are what could grow.
---@param tools bench.Tools
---@param log string
---@return number
local function host_kib(tools, log)
  local policy = tools.quote(tools.here .. "/host_memory_policy.lua")
  local output = replay(tools, log, "--backend sim --report /dev/null --policy " .. policy)
  return figure("\n" .. output, "host_kib")
end

---@param tools bench.Tools
---@param name string
---@param copies integer
local function measure_long_log(tools, name, copies)
  local packed = tools.quote(("%s/../logs/%s.csv.xz"):format(tools.here, name))
  local path = os.tmpname()
  local _ <close> = setmetatable({}, {
    __close = function()
      os.remove(path)
    end,
  })
  local function write_log(program, count)
    assert(os.execute(program .. (" " .. packed):rep(count) .. " >" .. tools.quote(path)))
  end
  write_log("xz -dc", 2)
  local short = host_kib(tools, path)
  write_log("xz -dc", copies)
  tools.row(("%s, host KiB, %d copies / 2"):format(name, copies), host_kib(tools, path), short, 1.1)
  tools.row(name .. ", replay ns a row / 1 us", ns_a_row(tools, path, "sim"), 1000, 1)
  if tools.on_gpu then
    tools.row(name .. ", the same on the GPU", ns_a_row(tools, path, "cuda"), 1000, 1)
  end
  write_log("cat", copies)
  tools.row(name .. ", the same from .xz", ns_a_row(tools, path, "sim"), 1000, 1)
end

---@param tools bench.Tools
---@param name string
local function measure_smallest(tools, name)
  local log = ("%s/../logs/%s.csv.xz"):format(tools.here, name)
  local one, all = math.huge, math.huge
  for _ = 1, 3 do
    one = math.min(one, figure(replay(tools, log, "--backend sim"), "seconds"))
    all = math.min(all, figure(replay(tools, log, "--backend sim --smallest"), "seconds"))
  end
  tools.row(name .. ", --smallest / one replay, ms", all * 1e3, one * 1e3, 12)
end

---Each stream holds a block, and makes 25 pairs.
---@param tools bench.Tools
---@param streams integer
---@return number
local function ns_with_streams(tools, streams)
  local path = os.tmpname()
  local file = assert(io.open(path, "w"))
  file:write("Action,Pointer,Size,Stream\n")
  for round = 0, 25 do
    for stream = 16, streams + 15 do
      local cells = ("%x,%d,%x\n"):format(round == 0 and stream or 1, 1024 << round % 13, stream)
      file:write("allocate,", cells, round == 0 and "" or "free," .. cells)
    end
  end
  file:close()
  local time = ns_a_row(tools, path, "sim")
  os.remove(path)
  return time
end

---The simulator gets the GPU's size, on which the cache's pages depend.
---@param tools bench.Tools
---@param path string
local function compare_footprints(tools, path)
  local output = replay(tools, path, "--backend cuda")
  local options = ("--backend sim --device-memory %d"):format(figure(output, "memory_bytes"))
  local real = figure(output, "measured_reserved_bytes") / MIB
  local predicted = figure(replay(tools, path, options), "measured_reserved_bytes") / MIB
  local name = path:match("([^/]*)%.csv")
  if predicted >= real then
    tools.row(name .. ", MiB, simulator / GPU", predicted, real, 1.01)
  else
    tools.row(name .. ", MiB, GPU / simulator", real, predicted, 1.01)
  end
end

---@param tools bench.Tools
return function(tools)
  for _, log in ipairs(COPIES) do
    measure_long_log(tools, log[1], log[2])
    measure_smallest(tools, log[1])
  end
  tools.row("ns a row, 10,000 streams / 1,000", ns_with_streams(tools, 10000),
    ns_with_streams(tools, 1000), 2)
  if not tools.on_gpu then
    print("skipped: the simulator's footprint is compared only with a GPU's")
    return
  end
  local logs = tools.quote(os.getenv("CUMR_BENCH_LOGS") or tools.here .. "/../logs")
  local paths <close> = assert(io.popen("ls " .. logs .. "/*.csv.xz"))
  for path in paths:lines() do
    compare_footprints(tools, path)
  end
end
