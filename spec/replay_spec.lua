local helper = require "spec.support.helper"
local process = require "spec.support.process"
local replay = require "spec.support.replay"

local MiB, contains, fails, figures = helper.MiB, helper.contains, replay.fails, replay.figures

local LOG = replay.log {
  { "allocate", 0xa000, 4 * MiB },
  { "allocate", 0xb000, 10 * MiB },
  { "free", 0xa000, 4 * MiB },
  { "allocate", 0xa000, 2 * MiB },
  { "free", 0xb000, 10 * MiB },
}

local function shell(line, stdin, env)
  return process.run { "sh", "-c", line, process.cumr_lua, stdin = stdin, env = env }
end

describe("cumr-lua replay", function()
  it("gives the log's figures, the device's and the plain cache's as JSON", function()
    assert.same({
      log = {
        name = "-", rows = 5, allocations = 3, frees = 2, logged_failures = 0, unmatched_frees = 0,
        never_freed = 1, streams = 1, peak_requested_bytes = 14 * MiB, cut_line = false,
        absurd_failures = 0, inferred_frees = 0, is_last_state = false,
      },
      device = { backend = "sim", name = "cumr simulator", memory_bytes = 80 << 30 },
      policies = {
        {
          name = "cache", peak_requested_bytes = 14 * MiB, peak_reserved_bytes = 20 * MiB,
          failures = 0, first_failure = false, explanation = false,
          measured_reserved_bytes = 20 * MiB, smallest_device_bytes = false,
        },
      },
    }, figures(LOG))
  end)

  it("prints a table, what it skipped, and the first failure with the policy's words", function()
    local log = LOG .. "7,,free,0xf000,1,0\n7,,allocate failure,(nil),99,0\n7,,allo"
    local result = replay.run(log, "--policy", "examples/budget.lua", "--setting", "budget=8MiB")
    assert.same({ code = 2, stderr = "", stdout = [[
standard input
7 rows on 1 stream, asking for 14 MiB at the peak. Device: cumr simulator, 80 GiB.
Skipped 1 free with no allocation, as in a log begun mid-run.
Replayed 1 request that failed in the job itself.
The log is cut at line 9, which was skipped.

peak requested  peak reserved   ratio  failures  policy
         4 MiB          6 MiB   1.500         1  examples/budget.lua

examples/budget.lua: first failure at line 3, allocating 10 MiB: ]]
      .. "quota exceeded: a request with no tag asks for 10485760 bytes, "
      .. "and 4194304 are in use of the total limit of 8388608\n" .. [[

examples/budget.lua: why it failed
  Line 3 asks for 10 MiB. It failed in the replay.
  In the replay, 4 MiB was reserved: 4 MiB live, 0 B cached but unusable, ]] .. [[
0 B pending on streams, 0 B held by graphs. The quota left 4 MiB.
  Verdict: real need. The quota is at least 6 MiB too small.
]] }, result)
  end)

  it("runs out of memory on a smaller device, and goes on", function()
    local found = figures(LOG, "--device-memory=12MiB")
    local policy, failure = found.policies[1], found.policies[1].first_failure
    assert.equal(12 * MiB, found.device.memory_bytes)
    assert.equal(14 * MiB, found.log.peak_requested_bytes)
    assert.same({ 1, 4 * MiB }, { policy.failures, policy.peak_requested_bytes })
    assert.same({ 3, "allocate", 10 * MiB, "out_of_memory" },
      { failure.line, failure.action, failure.size_bytes, failure.code })
  end)

  it("counts a free that raises as a failure", function()
    local policy <close> = replay.policy [[
      local mr = cumr.DeviceMemoryResource:new(env.device)
      function mr:deallocate() error('a "b"\\\1', 0) end
      return mr]]
    local found = figures(LOG, "--policy", policy.path).policies[1]
    local failure = found.first_failure
    assert.same({ 2, 4, "free", "script" },
      { found.failures, failure.line, failure.action, failure.code })
    contains(failure.message, 'a "b"\\\1')
  end)

  it("keeps what one policy leaves in a borrowed pool out of the next one's figures", function()
    local policy <close> = replay.policy "return cumr.DeviceMemoryResource:new(env.device)"
    local alone = figures(LOG, "--policy", policy.path).policies[1]
    assert.equal(32 * MiB, alone.peak_reserved_bytes)
    assert.same({ alone, alone },
      figures(LOG, "--policy", policy.path, "--policy", policy.path).policies)
  end)

  it("compares the plain cache with a script, and reads a file of its name as ./cache", function()
    local result = shell([[
      folder=$(mktemp -d) && cd "$folder" &&
      echo 'local cumr, env = require "cumr", ... ]] .. replay.EXACT .. [[' >cache &&
      "$0" replay - --json --policy cache --policy ./cache; rm -r "$folder"]], LOG)
    local policies = replay.figures_of(result).policies
    assert.same(figures(LOG).policies[1], policies[1])
    assert.same({ "./cache", 14 * MiB }, { policies[2].name, policies[2].peak_reserved_bytes })
  end)

  it("remarks on a policy that reserves less than it serves", function()
    local policy <close> = replay.policy "return cumr.LegacyPinnedMemoryResource:new(env.device)"
    local report <close> = process.file("")
    local result = replay.run(LOG, "--policy", policy.path, "--report", report.path)
    local remark = ": at least 14 MiB of the peak was not in the device's memory"
    contains(result.stdout, policy.path .. remark)
    contains(process.read(report.path), remark)
  end)

  it("counts what a policy reserves while it loads", function()
    local policy <close> = replay.policy [[
      local mr = cumr.VirtualMemoryResource:new(env.device)
      mr.slab = mr:allocate(6 << 20)
      return mr]]
    local found = figures(replay.HEADER, "--policy", policy.path)
    assert.equal(6 * MiB, found.policies[1].peak_reserved_bytes)
  end)

  it("gives a pipe to each of several policies, also if one prints and reads", function()
    local noisy <close> = replay.policy('print("[" .. io.read("a") .. "]") ' .. replay.EXACT)
    for count = 1, 2 do
      local policies = (" --policy " .. noisy.path):rep(count)
      local result = shell('cat | "$0" replay - --json' .. policies, LOG)
      assert.same({ 0, ("[]\n"):rep(count) }, { result.code, result.stderr })
      assert.equal(14 * MiB, replay.decode(result.stdout).policies[count].peak_reserved_bytes)
    end
  end)

  it("gives each policy the same rows of a log that grows meanwhile", function()
    local log <close> = process.file(LOG)
    local appends <close> = replay.policy([[
      assert(os.execute("echo 7,,allocate,0xc000,99000000,0 >>" .. env.settings.log))
    ]] .. replay.EXACT)
    local found = replay.figures_of(process.run {
      process.cumr_lua, "replay", log.path, "--json", "--setting", "log=" .. log.path,
      "--policy", appends.path, "--policy", appends.path,
    })
    assert.equal(14 * MiB, found.policies[2].peak_requested_bytes)
  end)

  it("gives a Trace another name where a file exists, be that the log or any other", function()
    local log <close> = process.file(LOG)
    local other <close> = process.file("another rank's")
    local policy <close> = replay.policy [[
      local mr = cumr.Trace:new(cumr.DeviceMemoryResource:new(env.device), env.settings)
      mr:allocate(1 << 60)
      return mr]]
    local piped = "cat " .. log.path .. ' | "$0" replay -'
    for _, input in ipairs { '"$0" replay ' .. log.path, piped } do
      for path, text in pairs { [log.path] = LOG, [other.path] = "another rank's" } do
        for _, option in ipairs { "path", "dump_path" } do
          local line = "%s --policy %s --setting ' %s = %s '"
          assert.equal(0, shell(line:format(input, policy.path, option, path)).code)
          assert.equal(text, process.read(path))
          contains(process.read(path .. ".replay-1"), ",allocate failure,")
          os.remove(path .. ".replay-1")
        end
      end
    end
  end)

  it("lets a script's io and os change no file that exists", function()
    local file <close> = process.file("the job's")
    for _, change in ipairs {
      'io.open(path, "w"):write("new"):close() assert(io.open(path):read("a") == "new")',
      'io.open(path, "a"):write("!"):close() assert(io.lines(path)() == "the job\'s!")',
      'io.open(path, "r+"):write("new"):close()',
      'io.output(path):write("new"):close()',
      "assert(os.remove(path))",
      "assert(os.rename(os.tmpname(), path))",
    } do
      local body = ("local path = %q %s\n"):format(file.path, change)
      local policy <close> = replay.policy(body .. replay.EXACT)
      assert.equal(0, replay.run(LOG, "--policy", policy.path).code)
      assert.equal("the job's", process.read(file.path))
      os.remove(file.path .. ".replay-1")
    end
  end)

  it("names a setting that none of the policies read", function()
    local both = { "--policy=examples/budget.lua", "--policy=examples/training.lua" }
    assert.equal(0, replay.run(LOG, "--setting=limit=1GiB", table.unpack(both)).code)
    fails('"limt"', replay.run(LOG, "--setting=limt=1GiB", table.unpack(both)))
    fails('"limit"', replay.run(LOG, "--setting=limit=1GiB", both[1]))
    fails('"limit"', replay.run(LOG, "--setting=limit=1GiB", "--policy=cache"))
  end)

  it("calls the policy on the log's streams, with one of its own for each thread's 0x2", function()
    local policy <close> = replay.policy [[
      local Base, names, count = cumr.DeviceMemoryResource, {}, 0
      local mr = Base:new(env.device)
      names[env.device.default_stream.id] = "default"
      local function show(stream)
        local id = (stream or env.device.default_stream).id
        if not names[id] then names[id], count = count + 1, count + 1 end
        io.write(names[id], " ")
      end
      function mr:allocate(size, stream) show(stream) return Base.allocate(self, size, stream) end
      function mr:deallocate(...) show((select(3, ...))) return Base.deallocate(self, ...) end
      return mr]]
    local result = replay.run(replay.log {
      { "allocate", 1, 8, 0 }, { "allocate", 2, 8, 1 }, { "allocate", 3, 8, 0x70 },
      { "allocate", 4, 8, 2, thread = "a" }, { "allocate", 5, 8, 2, thread = "b" },
      { "free", 1, 8, 0x70, thread = "b" }, { "free", 3, 8, 2, thread = "a" },
      { "allocate", 1, 8, 0x70 },
    }, "--json", "--policy", policy.path)
    assert.equal("default default 1 2 3 1 2 1 ", result.stderr)
    assert.equal(4, replay.decode(result.stdout).log.streams)
  end)

  it("keeps few streams open of a log that has thousands, but those with live blocks", function()
    local rows = { { "allocate", 9, 8, 0x10 } }
    for stream = 2, 2000 do
      table.insert(rows, { "allocate", 1, 8, stream << 4 })
      table.insert(rows, { "free", 1, 8, stream << 4 })
    end
    table.insert(rows, { "allocate", 1, 1, 0x10 })
    local policy <close> = replay.policy [[
      local mr = cumr.DeviceMemoryResource:new(env.device)
      function mr:allocate(size, stream)
        if size == 1 then collectgarbage() return nil, tostring(cumr.live().streams) end
        return cumr.DeviceMemoryResource.allocate(self, size, stream)
      end
      return mr]]
    local found = figures(replay.log(rows), "--policy", policy.path)
    assert.equal(2000, found.log.streams)
    assert.near(257, tonumber(found.policies[1].first_failure.message), 1)
  end)

  for seed = 1, 4 do
    it("agrees with a model of a budget on a random log, seed " .. seed, function()
      math.randomseed(seed)
      local budget, rows, live, used, asked = 200000, {}, {}, 0, 0
      local log = {
        name = "-", rows = 3000, allocations = 0, frees = 0, logged_failures = 0, streams = 3,
        unmatched_frees = 0, never_freed = 0, peak_requested_bytes = 0, cut_line = false,
        absurd_failures = 0, inferred_frees = 0, is_last_state = false,
      }
      local peak, failures, first = 0, 0, nil
      for index = 1, log.rows do
        local pointer, size, chance = math.random(400) << 9, math.random(2000), math.random(20)
        local block, action = live[pointer], "free"
        if chance == 1 then
          action, log.logged_failures = "allocate failure", log.logged_failures + 1
          log.peak_requested_bytes = math.max(log.peak_requested_bytes, asked + size)
          if used + size <= budget then
            peak = math.max(peak, used + size)
          else
            failures, first = failures + 1, first or { index + 1, size }
          end
        elseif block then
          size, live[pointer] = block.size, nil
          used, asked = used - block.served, asked - size
          log.frees, log.never_freed = log.frees + 1, log.never_freed - 1
        elseif chance == 2 then
          log.frees, log.unmatched_frees = log.frees + 1, log.unmatched_frees + 1
        else
          local served = used + size <= budget and size or 0
          action, live[pointer] = "allocate", { size = size, served = served }
          used, asked = used + served, asked + size
          log.allocations, log.never_freed = log.allocations + 1, log.never_freed + 1
          if served == 0 then
            failures, first = failures + 1, first or { index + 1, size }
          end
        end
        peak = math.max(peak, used)
        log.peak_requested_bytes = math.max(log.peak_requested_bytes, asked)
        rows[index] = { action, pointer, size, math.random(0, 2) << 8 }
      end
      local found =
        figures(replay.log(rows), "--policy=examples/budget.lua", "--setting=budget=" .. budget)
      local policy = found.policies[1]
      assert.same(log, found.log)
      assert.same({ peak, failures, first }, {
        policy.peak_requested_bytes, policy.failures,
        { policy.first_failure.line, policy.first_failure.size_bytes },
      })
    end)
  end

  it("finds a recorded job's peak, and the same footprint on either back end", function()
    local found = replay.figures_of(process.run {
      process.cumr_lua, "replay", "spec/logs/resnet50-train.csv.xz", "--json",
      env = process.same_backend,
    })
    assert.equal(process.same_backend.CUMR_BACKEND, found.device.backend)
    assert.equal(17624, found.log.rows)
    assert.near(10852, found.policies[1].peak_requested_bytes / MiB, 1)
    assert.near(10954, found.policies[1].peak_reserved_bytes / MiB, 109)
  end)

  helper.it_if(process.has_stock_lua, "a build with no sanitizer")(
    "takes no more host memory for five times the rows", function()
      local function host_kib(pairs)
        local lines = { replay.HEADER }
        for pointer = 1, pairs do
          lines[pointer + 1] = ("1,%d,allocate,%x,8,0\n1,%d,free,%x,8,0\n"):format(
            pointer, pointer, pointer, pointer
          )
        end
        local result = replay.run(
          table.concat(lines), "--report=/dev/null", "--policy=spec/bench/host_memory_policy.lua"
        )
        return tonumber(result.stderr:match("^host_kib (%d+)"))
      end
      assert.near(host_kib(40000), host_kib(200000), 1024)
    end
  )

  it("shows a long run's progress on a terminal and erases it, but not in a file", function()
    local log <close> =
      process.file(LOG .. "7,,allocate,0xe000,99000000,0\n" .. ("7,,free,1,0,0\n"):rep(58))
    local slow <close> = replay.policy [[
      local mr = cumr.DeviceMemoryResource:new(env.device)
      function mr:on_exhausted() os.execute("sleep 1.05") end
      return mr]]
    local command = ("%s replay %s --device-memory 32MiB --policy %s"):format(
      process.cumr_lua, log.path, slow.path
    )
    local both = "%s >/dev/null & script -qc '%s' /dev/null; wait"
    local result = shell(both:format(command, command))
    assert.equal("", result.stderr)
    contains(result.stdout, "\r\27[Kreplaying: 64 rows, 100%\r\27[K" .. log.path)
  end)
end)

describe("a trace that cumr wrote", function()
  local JOB = [[
    local cache = cumr.CachingMemoryResource:new(0)
    local stats = cumr.Stats:new(cumr.Quota:new(cache, { tags = { job = "600MiB" } }))
    cumr.set_tag("job")
    local mr = cumr.Trace:new(stats, { path = os.getenv("LOG") })
    local device = cumr.device(0)
    local streams = { device.default_stream, device:create_stream(), device:create_stream() }
    local live, reserved, refused = {}, 0, 0
    math.randomseed(SEED)
    for _ = 1, 3000 do
      local slot, stream = math.random(200), streams[math.random(3)]
      if live[slot] then
        live[slot]:close(stream)
        live[slot] = nil
      else
        live[slot] = mr:allocate(math.random(1 << math.random(4, 27)), stream)
        refused = refused + (live[slot] and 0 or 1)
      end
      local free, total = device:memory_info()
      reserved = math.max(reserved, total - free)
    end
    for _, buffer in pairs(live) do buffer:close() end
    local seen = stats:snapshot()
    print(seen.total_count, seen.peak_bytes, reserved, refused > 0)]]

  for seed = 1, 3 do
    it("replays to the job's own figures, with seed " .. seed, function()
      local log <close> = process.file("", ".csv")
      local job = process.script(JOB:gsub("SEED", seed), { LOG = log.path, CUMR_BACKEND = "sim" })
      local quota <close> = replay.policy [[
        return cumr.Quota:new(cumr.CachingMemoryResource:new(0), { tags = { job = "600MiB" } })]]
      local found = figures(process.read(log.path), "--policy", quota.path)
      local policy = found.policies[1]
      process.prints(("%d\t%d\t%d\t%s\n"):format(found.log.allocations, policy.peak_requested_bytes,
        policy.measured_reserved_bytes, found.log.logged_failures > 0), job)
      assert.same({ 3, 0, found.log.logged_failures },
        { found.log.streams, found.log.never_freed, policy.failures })
    end)
  end

  it("opens whole in format 1", function()
    assert.same({
      name = "-", rows = 4, allocations = 2, frees = 1, logged_failures = 1, unmatched_frees = 0,
      never_freed = 1, streams = 2, peak_requested_bytes = 3 * MiB + 1024, cut_line = false,
      absurd_failures = 1, inferred_frees = 0, is_last_state = false,
    }, figures(process.read("spec/fixtures/trace-v1.csv")).log)
  end)
end)

describe("the command line of cumr-lua replay", function()
  it("is explained by --help, and named in cumr-lua's", function()
    local result = process.run { process.cumr_lua, "replay", "--help" }
    assert.same({ 0, "" }, { result.code, result.stderr })
    contains(result.stdout, "--policy", "--setting", "--device-memory", "--json", "--report")
    contains(process.run({ process.cumr_lua, "--help" }).stdout, "cumr-lua replay LOG")
  end)

  for message, words in pairs {
    ["no log is named"] = { "--json" },
    ["'p.lua' would be a second log"] = { "-", "p.lua" },
    ["unrecognized option '--fast'"] = { "-", "--fast" },
    ["'--policy' needs a value"] = { "-", "--policy" },
    ["'--report' needs a value"] = { "-", "--report", "--json" },
    ['--setting is "x"; write NAME=VALUE'] = { "-", "--setting", "x" },
    ["--setting needs a --policy"] = { "-", "--setting", "x=1" },
    ['--device-memory "lots" is not a size'] = { "-", "--device-memory", "lots" },
    ["give a unit, as in 24GiB"] = { "-", "--device-memory", "24" },
    ["more than the 16 TiB that can be simulated"] = { "-", "--device-memory", "100TiB" },
    ["cannot open later.lua"] = { "-", "--policy", "cache", "--policy", "later.lua" },
    ["simulator, but --backend is cuda"] = { "-", "--device-memory=1G", "--backend=cuda" },
    ["it must be cuda, sim or auto"] = { "-", "--backend", "tpu" },
    ["cannot open --json: No such file"] = { "--", "--json" },
    ["spec: cannot read: Is a directory"] = { "spec" },
    ["cannot open no.lua"] = { "-", "--policy", "no.lua" },
    ["cannot write no/such.html: No such file"] = { "-", "--report", "no/such.html" },
    ["cannot write spec: Is a directory"] = { "-", "--report", "spec" },
  } do
    it("is refused with: " .. message, function()
      fails(message, process.run { stdin = LOG, process.cumr_lua, "replay", table.unpack(words) })
    end)
  end

  it("selects the simulator for --device-memory, unless cuda was asked for", function()
    local function run(variable, options)
      return shell(('"$0" %s replay - --json --device-memory 1GiB'):format(options), LOG,
        { CUMR_BACKEND = variable })
    end
    assert.equal("sim", replay.figures_of(run(false, "")).device.backend)
    assert.equal("sim", replay.figures_of(run("cuda", "--backend auto")).device.backend)
    fails("but CUMR_BACKEND is cuda", run("cuda", ""))
    fails("but --backend is cuda", run("sim", "--backend cuda"))
  end)

  it("says once that it falls back to the simulator", function()
    local policy = "--policy=examples/budget.lua"
    local result = replay.run(LOG, "--backend=auto", policy, policy)
    assert.matches("^cumr%-lua: no usable GPU [^\n]*\n$", result.stderr)
  end)

  it("finds a syntax error in the last policy before it runs the first", function()
    local first <close> = replay.policy "print('it ran')"
    local last <close> = replay.policy "local = 1"
    local result = replay.run(LOG, "--policy", first.path, "--policy", last.path)
    fails(last.path .. ":1:", result)
    assert.not_matches("it ran", result.stderr)
  end)

  it("writes no report over a policy", function()
    local policy <close> = replay.policy(replay.EXACT)
    local text = process.read(policy.path)
    fails("the report would overwrite the input",
      replay.run(LOG, "--policy", "cache", "--policy", policy.path, "--report", policy.path))
    assert.equal(text, process.read(policy.path))
  end)

  it("names a policy that raises while it loads, or whose process is killed", function()
    local raises <close> = replay.policy "error('no tenants')"
    local killed <close> = replay.policy "os.execute('kill -TERM $PPID')"
    fails(raises.path .. ":1: no tenants", replay.run(LOG, "--policy", raises.path))
    fails(killed.path .. " was ended by signal 15", replay.run(LOG, "--policy", killed.path))
  end)

  it("fails when the figures, the report or the copy of a long log cannot be written", function()
    fails("cannot write the figures: No space", shell('"$0" replay - >/dev/full', LOG))
    fails("cannot write /dev/full: No space", shell('"$0" replay - --report /dev/full >&2', LOG))
    local long = replay.HEADER .. ("7,,free,1,1,0\n"):rep(70000)
    local result = shell('"$0" replay -', long, { TMPDIR = "no/such" })
    fails("cannot keep a copy of the log in no/such", result)
  end)

  it("leaves a script named replay to ./replay and to --", function()
    process.prints("./replay\nreplay\n", shell [[
      folder=$(mktemp -d) && cd "$folder" && echo 'print(arg[0])' >replay &&
      "$0" ./replay && "$0" -- replay; rm -r "$folder"]])
    fails("write ./replay", process.run { process.cumr_lua, "-e", "x = 1", "replay" })
  end)
end)
