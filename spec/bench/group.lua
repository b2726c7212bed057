-- What a group costs and gains. run.lua calls it.

local MIB = 1 << 20

-- Two jobs whose bursts of 8 GiB alternate, in 1.2 times that.
local BUDGET = 8192 * 12 // 10 * MIB

---@param tools table
---@param inside string what puts a command into the benchmark's own folder
local function compare_jobs(tools, inside)
  local cumr, quote = require "cumr", tools.quote
  local job = quote(tools.here .. "/../../examples/take_turns.py")
  local function finished(python)
    local both = "%s %s 0 >/dev/null 2>&1 & a=$!; %s %s 1 >/dev/null 2>&1 & b=$!; n=0;"
      .. " wait $a && n=$((n+1)); wait $b && n=$((n+1)); echo finished $n"
    return assert(tools.figures(inside .. both:format(python, job, python, job))).finished
  end
  assert(tools.figures(("%s%s/cumr limit demo %d"):format(inside, quote(tools.build), BUDGET)))
  local ours = finished("CUMR_GROUP=demo " .. tools.python .. " -m cumr.torch")

  -- PyTorch alone gets a device on which as much is free, and room for the two contexts.
  local device = cumr.device(0)
  local before = device:memory_info()
  local probe = "import torch; torch.zeros(1).cuda(); print('free', torch.cuda.mem_get_info()[0])"
  local context = before - assert(tools.figures(tools.python .. " -c " .. quote(probe))).free
  local mr <close> = cumr.VirtualMemoryResource:new(device)
  local _ <close> = assert(mr:allocate(before - BUDGET - 2 * context))
  local theirs = 0
  for _, is_expandable in ipairs { "False", "True" } do
    local mode = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:" .. is_expandable .. " "
    theirs = math.max(theirs, finished(mode .. tools.python))
  end
  tools.row("two alternating jobs / those that finish in a group", 2, ours, 1)
  tools.row("those that finish under PyTorch alone / in a group", theirs, ours, 0.5)
end

return function(tools)
  local quote, row = tools.quote, tools.row
  local folder = io.popen("mktemp -d /tmp/cumr-bench.XXXXXX"):read("l")
  local inside = "export CUMR_DIR=" .. folder .. "; "
  local pair = ("%s/spec/bench_plugin %s/libcumr_plugin.so cumr_plugin_alloc cumr_plugin_free"
    .. " pairs 1 1KiB"):format(quote(tools.build), quote(tools.build))
  local watched = ("(while [ ! -e $CUMR_DIR/end ]; do %s/cumr top >/dev/null; sleep 0.1; done) &"
    .. " CUMR_GROUP=bench %s; touch $CUMR_DIR/end; wait; rm $CUMR_DIR/end")
    :format(quote(tools.build), pair)
  local function timing(command)
    return function()
      return assert(tools.figures(command)).pair
    end
  end

  local found = assert(tools.figures(inside .. quote(tools.build .. "/spec/bench_group")))
  local ours, plain =
    tools.best_of_turns(timing(inside .. watched), timing("CUMR_DIR=none " .. pair))
  row("1 KiB pair, in a group and watched by top / plain, ns", ours, plain, 1.05)
  row("4 GiB from an idle neighbour / a free device and 50, ms", found.from_neighbour,
    found.from_device + 50, 1)
  row("64 processes joining at once / the target, ms", found.joining, 1000, 1)
  if tools.python then
    compare_jobs(tools, inside)
  else
    print("skipped: the two jobs need a GPU and PyTorch")
  end
  os.execute("rm -r " .. folder)
end
