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
  local pipe = assert(io.popen("export CUMR_BACKEND=" .. cumr.backend() .. "; " .. command))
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

-- A shared machine can halve its speed for seconds at a time. So the two sides of a short timing
-- take turns, and each counts its best. The order changes, as a place in it can mean a slow core.
local function best_of_turns(...)
  local best, sides = {}, { ... }
  for turn = 1, 8 do
    for place = 1, #sides do
      local side = (turn + place) % #sides + 1
      best[side] = math.min(best[side] or math.huge, sides[side]())
    end
  end
  return table.unpack(best)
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
  local function peer_pair()
    local found = figures("python3 " .. quote(here .. "/cuda_core_pair.py"))
    return found and found.cuda_core
  end
  if on_gpu and peer_pair() then
    local ours, theirs = best_of_turns(lua_pair, peer_pair)
    row(label, ours, theirs, 1 / 4)
  else
    print(("%-58s %9.1f   skipped: needs a GPU and cuda.core"):format(label, lua_pair()))
  end
end

function benchmarks.scale()
  local found = program("scale")
  for _, kind in ipairs { "pointers", "buffers", "lua" } do
    for _, figure in ipairs { { "time", "ns a pair", 6 }, { "bytes", "host bytes each", 1.1 } } do
      local key, unit, limit = table.unpack(figure)
      local many, few = found[kind .. ".1000000." .. key], found[kind .. ".1000." .. key]
      row(("a million live / a thousand, %s, %s"):format(kind, unit), many, few, limit)
    end
  end
end

function benchmarks.grow()
  local found = program("grow")
  local copy = math.min(found.virtual_copy, found.pool_copy)
  local label = ("growing %d MiB by %d, %%s / new and copy, us"):format(found.size, found.added)
  row(label:format("in place"), found.in_place, copy, 1 / 3)
  row(label:format("remapped"), found.moved, copy, 1 / 3)
end

-- The specs that spend their time in one process, not in others or in long loops.
local QUICK_SPECS = { "adaptor", "bad_input", "buffer", "caller_stream", "class", "device",
  "exhaustion", "ledger", "override", "pool", "pure_lua", "release", "size" }

function benchmarks.specs()
  local function suite(options)
    local modules = ("%s/?.so;%s/spec/?.so;%s"):format(build, build, package.cpath)
    local timed = "TIMEFORMAT='seconds %%R'; time lua5.4 $(command -v busted) %s %s >/dev/null"
    local files = "spec/{" .. table.concat(QUICK_SPECS, ",") .. "}_spec.lua"
    local command = ("cd %s/../.. && CUMR_BUILD=%s CUMR_SPEC_LUA=lua5.4 LUA_CPATH=%s"):format(
      quote(here), quote(build), quote(modules)
    ) .. " bash -c " .. quote(timed:format(options, files)) .. " 2>&1"
    return function()
      return assert(figures(command), "the specs failed").seconds * 1000
    end
  end
  local ours, theirs = best_of_turns(suite "", suite "--helper=spec/bench/collect_always.lua")
  row("specs under cumr.busted / collecting after each, ms", ours, theirs, 1)
end

-- Builds the PyTorch peer, and returns its library; nil where there is no PyTorch or no GPU.
local function build_pytorch()
  local locate = "import importlib.util as u; print(u.find_spec('torch').origin[:-12])"
  local torch = on_gpu and io.popen("python3 -c " .. quote(locate)):read("l")
  local library = build .. "/spec/pytorch.so"
  local command = "c++ -std=c++20 -O2 -shared -fPIC %s -o %s"
    .. " -I${CUDA_HOME:-/usr/local/cuda}/include"
    .. " -I%s/include -L%s/lib -Wl,-rpath,%s/lib -lc10_cuda -lc10"
  torch = torch and quote(torch)
  local source = quote(here .. "/pytorch.cpp")
  if torch and os.execute(command:format(source, quote(library), torch, torch, torch)) then
    return library
  end
end

local function measure(variables, library, symbols, job)
  local words = { variables, quote(build .. "/spec/bench_plugin"), quote(library), symbols, job }
  return figures(table.concat(words, " "))
end

local function measure_cache(job, settings)
  local policy = settings and quote(here .. "/cache_policy.lua") or ""
  local variables = ("CUMR_POLICY=%s CUMR_SETTINGS=%s"):format(policy, settings or "")
  local library = build .. "/libcumr_plugin.so"
  return measure(variables, library, "cumr_plugin_alloc cumr_plugin_free", job)
end

-- Returns PyTorch's figures by default, and with expandable segments.
local function measure_pytorch(library, job)
  local modes = {}
  for index, setting in ipairs { "False", "True" } do
    local variables = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:" .. setting
    modes[index] = assert(measure(variables, library, "pytorch_alloc pytorch_free", job))
  end
  return modes[1], modes[2]
end

local function compare_log(path, pytorch)
  local name, job, mib = path:match("([^/]*)%.csv"), "log " .. quote(path), 1 << 20
  local ours = assert(measure_cache(job))
  if pytorch then
    local plain, expandable = measure_pytorch(pytorch, job)
    local best = math.min(plain.warm, expandable.warm)
    row(name .. ", warm ns / PyTorch", ours.warm, best, ours.streams > 1 and 1 / 2 or 1 / 4)
    row(name .. ", cold ms / expandable", ours.cold, expandable.cold, 1)
    if ours.streams == 1 then
      row(name .. ", MiB / expandable", ours.footprint / mib, expandable.footprint / mib, 1.01)
    end
  end
  if ours.streams > 1 or not pytorch then
    local limit = ours.streams > 1 and 1.35 or math.huge
    row(name .. ", MiB / requested", ours.footprint / mib, ours.peak / mib, limit)
    row(name .. ", MiB, last pass / first", ours.footprint / mib, ours.first_footprint / mib, 1)
  end
  local limited = measure_cache(job, ("limit=%d"):format(math.floor(ours.peak * 1.05)))
  local footprint = limited and limited.footprint or math.huge
  row(name .. ", MiB under a limit / requested", footprint / mib, ours.peak / mib, 1.051)
end

local function our_pair(job, settings)
  return function()
    return assert(measure_cache(job, settings)).pair
  end
end

local function pytorch_pair(pytorch, job)
  return pytorch and function()
    local plain, expandable = measure_pytorch(pytorch, job)
    return math.min(plain.pair, expandable.pair)
  end
end

local function compare_pairs(pytorch)
  local one, large = "pairs 1 1KiB", "pairs 8 4MiB"
  local alone, together, theirs =
    best_of_turns(our_pair(one), our_pair("pairs 8 1KiB"), pytorch_pair(pytorch, one))
  row("1 KiB pair, 8 threads / 1, ns", together, alone, 2)
  if pytorch then
    row("1 KiB pair / PyTorch, ns", alone, theirs, 1 / 4)
    theirs = pytorch_pair(pytorch, large)()
    row("4 MiB pair, 8 threads / PyTorch, ns", our_pair(large)(), theirs, 1 / 4)
  end
end

function benchmarks.cache()
  local pytorch = build_pytorch()
  if not pytorch then
    print("skipped: the comparisons with PyTorch need it and a GPU")
  end
  local logs = quote(os.getenv("CUMR_BENCH_LOGS") or here .. "/../logs")
  for path in io.popen("ls " .. logs .. "/*.csv.xz"):lines() do
    compare_log(path, pytorch)
  end
  compare_pairs(pytorch)
  local found = program("cache_scale")
  for _, sizes in ipairs { "mixed", "equal" } do
    local label = ("cache, a million live / a thousand, %s sizes, ns"):format(sizes)
    row(label, found[sizes .. ".1000000"], found[sizes .. ".1000"], 6)
  end
end

function benchmarks.adaptors()
  for _, size in ipairs { "1KiB", "4MiB" } do
    local one, eight = "pairs 1 " .. size, "pairs 8 " .. size
    local plain, alone, together = best_of_turns(
      our_pair(one, ""),
      our_pair(one, "metered=yes"),
      our_pair(eight, "metered=yes")
    )
    row(size .. " pair, under Quota and Stats / the cache alone, ns", alone, plain, 2)
    row(size .. " pair under Quota and Stats, 8 threads / 1, ns", together, alone, 3)
  end
  local one, log = "pairs 1 1KiB", os.tmpname()
  local plain, faults, ring, file = best_of_turns(
    our_pair(one, ""),
    our_pair(one, "faults=yes"),
    our_pair(one, "trace=ring"),
    function()
      local time = our_pair(one, "trace=" .. log .. " CUMR_BENCH_TAG=tenant/model")()
      os.remove(log)
      return time
    end
  )
  row("1KiB pair, under Faults / the cache alone, ns", faults, plain, 2.5)
  row("1KiB pair, under a Trace's ring / the cache alone, ns", ring, plain, 2.5)
  row("1KiB pair, with a tag in a Trace's file / the cache alone, ns", file, plain, 2.5)
end

function benchmarks.scripts()
  dofile(here .. "/scripts.lua") {
    build = build, here = here, quote = quote, row = row, figures = figures,
    pytorch = build_pytorch(),
  }
end

function benchmarks.run()
  dofile(here .. "/job.lua") {
    build = build, here = here, quote = quote, row = row, figures = figures, on_gpu = on_gpu,
  }
end

function benchmarks.replay()
  dofile(here .. "/replay.lua") {
    build = build, here = here, quote = quote, row = row, on_gpu = on_gpu,
  }
end

local function has(modules)
  return os.execute(("python3 -c 'import %s' 2>/dev/null"):format(modules))
end

-- Installs this checkout's package, and returns a command for a Python that finds it.
-- CUMR_BENCH_PYTHON names one that has it already.
local function python_with_package()
  if os.getenv("CUMR_BENCH_PYTHON") then
    return os.getenv("CUMR_BENCH_PYTHON")
  end
  local site = quote(build .. "/bench/site")
  local install = "python3 -m pip install --quiet --no-deps --upgrade --target %s %s"
    .. " --config-settings=build-dir=%s %s"
  local isolation = has "scikit_build_core" and "--no-build-isolation" or ""
  install = install:format(site, isolation, quote(build .. "/bench/wheel"), quote(here .. "/../.."))
  assert(os.execute(install), "the package did not build")
  return ("CUMR_BACKEND=cuda PYTHONPATH=%s${PYTHONPATH:+:$PYTHONPATH} python3"):format(site)
end

function benchmarks.sleep()
  local found = program("sleep")
  local label = ("%d MiB, %%s, ms"):format(found.size)
  local copy = math.max(found.copy_out, found.copy_in)
  row(label:format("first sleep / pinning and a copy"), found.first_sleep,
    found.pin + found.copy_out, 1 / 5)
  row(label:format("sleep / a pinned copy"), found.sleep, found.copy_out, 1.15)
  row(label:format("wake / a pinned copy"), found.wake, found.copy_in, 1.15)
  row(label:format("exchange / a pinned copy"), found.exchange, copy, 1.3)
  row(label:format("exchange / a copy each way at once"), found.exchange, found.copy_both,
    math.huge)
  row("another tag's longest request meanwhile / the target, ms", found.stall, 10, 1)
  if not (on_gpu and has "torch") then
    return print("skipped: the model of many tensors needs a GPU and PyTorch")
  end
  local script = python_with_package() .. " " .. quote(here .. "/sleep_model.py") .. " "
  local function trip(way)
    return assert(figures(script .. way)).trip
  end
  local ours = trip "sleep"
  row("3072 tensors out and back / to(), ms", ours, trip "to", 1 / 5)
  row("the same / to() with non_blocking, ms", ours, trip "pinned", math.huge)
end

function benchmarks.group()
  dofile(here .. "/group.lua") {
    build = build, here = here, quote = quote, row = row, figures = figures,
    best_of_turns = best_of_turns, python = on_gpu and has "torch" and python_with_package(),
  }
end

-- PyTorch with this checkout's package as its allocator. It prints its own rows.
function benchmarks.torch(part)
  if not (on_gpu and has "torch, torchvision, transformers") then
    return print("skipped: torch needs a GPU, PyTorch, torchvision and transformers")
  end
  local words = { python_with_package(), quote(here .. "/pytorch/run.py"), part and quote(part) }
  missed = missed + (os.execute(table.concat(words, " ")) and 0 or 1)
end

io.stdout:setvbuf("line")
print(cumr.device(0).name .. (on_gpu and "" or ": the targets hold only for a GPU"))
print(("%-58s %9s %9s %6s %7s"):format("", "cumr", "peer", "ratio", "at most"))
local all = { "pair", "lua", "scale", "grow", "sleep", "cache", "adaptors", "scripts", "run",
  "group", "replay", "specs", "torch" }
for _, name in ipairs(#arg > 1 and { table.unpack(arg, 2) } or all) do
  local part = name:match("^torch:(.+)")
  assert(benchmarks[part and "torch" or name], "no benchmark is named " .. name)(part)
end
os.exit(missed == 0, true)
