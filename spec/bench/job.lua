-- What cumr run costs and gains, against the same program alone. run.lua calls it.

local TURNS, NONE = 3, math.huge

return function(tools)
  local quote, row = tools.quote, tools.row
  local run = quote(tools.build .. "/cumr") .. " run -q --limit 16GiB "

  -- The least of each figure, for commands that take turns.
  local function best_of(...)
    local best = {}
    for _ = 1, TURNS do
      for side, command in ipairs { ... } do
        best[side] = best[side] or {}
        for name, value in pairs(assert(tools.figures(command), command)) do
          best[side][name] = math.min(best[side][name] or math.huge, value)
        end
      end
    end
    return table.unpack(best)
  end

  -- The driver's own start varies by far more than the target, so the two parts are timed apart.
  local function ten_starts(command)
    local loop = "TIMEFORMAT='seconds %%R'; time for _ in {1..10}; do %s/bin/true; done"
    return "bash -c " .. quote(loop:format(command)) .. " 2>&1"
  end
  local script = "--policy " .. quote(tools.here .. "/../../examples/training.lua") .. " "
  local bare, counted, scripted, load = best_of(ten_starts "", ten_starts(run),
    ten_starts(run .. script), run .. quote(tools.build .. "/spec/bench_job_start"))
  row("start-up, added / the target, ms", (counted.seconds - bare.seconds) * 100 + load.first_call,
    20, 1)
  row("the same with the trial of a script, ms",
    (scripted.seconds - bare.seconds) * 100 + load.first_call, 20, 1)

  local program = tools.build .. "/spec/bench_job"
  local compile = ("test %s -nt %s || nvcc -O2 -arch=native %s -o %s"):format(quote(program),
    quote(tools.here .. "/job.cu"), quote(tools.here .. "/job.cu"), quote(program))
  if not (tools.on_gpu and os.execute(compile)) then
    return print("skipped: the rest of run needs a GPU and nvcc")
  end
  program = quote(program)
  local alone, counting, cache =
    best_of(program, run .. program, run .. "--policy cache " .. program)
  for _, case in ipairs {
    { "counting, a kernel launch", counting, "launch", 1.01 },
    { "counting, a cudaMallocAsync pair", counting, "async_pair", 1.25 },
    { "counting, a cudaMalloc pair of 1 KiB", counting, "small_pair", NONE },
    { "the cache, a cudaMallocAsync pair", cache, "async_pair", NONE },
    { "the cache, a cudaMalloc pair of 1 KiB", cache, "small_pair", 1 / 100 },
    { "the cache, a cudaMalloc pair of 256 MiB", cache, "large_pair", 1 / 100 },
    { "the cache, a sort of 2^14", cache, "sort_14", 1 / 1.4 },
    { "the cache, a sort of 2^20", cache, "sort_20", 1 / 1.4 },
    { "the cache, a sort of 2^24", cache, "sort_24", 1 / 1.4 },
  } do
    local label, ours, figure, limit = table.unpack(case)
    row(label .. " / alone, ns", ours[figure], alone[figure], limit)
  end
  row("the cache, that 1 KiB pair / an idle device's wait, ns", cache.small_pair, alone.wait, NONE)
end
