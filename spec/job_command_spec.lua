-- The command cumr, and how cumr run starts a program and reports on it.
local cumr = require "cumr"
local helper = require "spec.support.helper"
local job = require "spec.support.job"
local process = require "spec.support.process"
local replay = require "spec.support.replay"

local contains = helper.contains
local LIMITED = { "--limit", "256MiB" }
local SMALL = "268435456 268435456\n"
local NO_DRIVER = { "--backend", "cuda" }

local function shell(line, ...)
  return process.run { "sh", "-c", line, job.cumr, ... }
end

local function executable(text)
  local file = process.file(text)
  process.run { "chmod", "+x", file.path }
  return file
end

describe("cumr", function()
  it("has a version, and help for itself and for each command", function()
    process.prints("cumr " .. cumr.version .. "\n", process.run { job.cumr, "--version" })
    contains(process.run({ job.cumr, "--help" }).stdout, "  run ", "  replay ")
    contains(job.run({ "--help" }).stdout, "usage: cumr run", "--limit", "--policy", "--quiet")
    contains(process.run({ job.cumr, "replay", "-h" }).stdout, "usage: cumr replay LOG")
  end)

  it("refuses an unknown command, and none", function()
    local result = process.run { job.cumr, "wa\27lk" }
    assert.same({ 1, "" }, { result.code, result.stdout })
    contains(result.stderr, "unrecognized command 'wa\u{FFFD}lk'", "usage: cumr COMMAND")
    assert.equal(1, process.run({ job.cumr }).code)
  end)

  it("replays as cumr-lua does", function()
    local log = "spec/fixtures/trace-v1.csv"
    local function figures(program)
      local found = replay.figures_of(process.run { program, "replay", log, "--json" })
      return { found.log, found.policies[1].peak_reserved_bytes }
    end
    assert.same(figures(process.cumr_lua), figures(job.cumr))
    contains(process.run({ job.cumr, "replay", "no.csv" }).stderr,
      "cumr replay: cannot open no.csv")
  end)
end)

describe("cumr run passes through", function()
  it("the words, the standard files and the exit code", function()
    local result = job.run { LIMITED, "sh", "-c", 'cat; echo "$0" "$@" >&2; exit 7', "-q", "", "--",
      stdin = "in" }
    assert.same({ code = 7, stdout = "in", stderr = "-q  --\n" }, result)
  end)

  it("the process id, and so every signal", function()
    local ids = shell('echo $$; exec "$0" run --policy cache sh -c \'echo $$; kill -SEGV $$\'')
    assert.matches("^(%d+)\n%1\n$", ids.stdout)
    assert.equal("signal 11", ids.code)
  end)

  it("the signals that are ignored, and the open files", function()
    local before = "trap '' HUP PIPE; exec 7</dev/null; exec "
    for _, show in ipairs { "grep -E '^Sig(Ign|Blk)' /proc/self/status", "ls /proc/self/fd" } do
      process.prints(shell(before .. show).stdout,
        shell(before .. '"$0" run --policy cache ' .. show))
    end
  end)

  it("another preloaded library, which stays first", function()
    local result = job.run { "sh", "-c", "echo $LD_PRELOAD",
      env = { LD_PRELOAD = process.has_stock_lua and "libm.so.6" } }
    assert.matches(process.has_stock_lua and "^libm.so.6:/.*preload" or "^/.*preload",
      result.stdout)
  end)
end)

describe("under cumr run", function()
  it("a program with no driver finds the same names as alone", function()
    local words = { job.folder .. "bystander", "names", job.folder .. "liblookalike.so" }
    local round = "none\nnone\nnone\nits own cudnnCreate\nits own cuInit\nitself, and no next\n"
    process.prints(round:rep(2), process.run(words))
    process.prints(round:rep(2), job.run { NO_DRIVER, LIMITED, words })
  end)

  it("a program that uses cumr is counted once, and keeps its own figures", function()
    local code = [[
      local cumr = require "cumr"
      local mr <close> = cumr.CachingMemoryResource:new(0)
      local pool <close> = cumr.DeviceMemoryResource:new(0)
      local cached <close> = assert(mr:allocate(100 << 20))
      local pooled <close> = assert(pool:allocate(128 << 20))
      print(mr:usage().live_bytes, select(3, mr:allocate(100 << 20)))]]
    for _, options in ipairs { {}, { "--policy", "cache" } } do
      local result = job.run { "--backend", "sim", LIMITED, options, process.cumr_lua, "-e", code,
        env = { CUMR_BACKEND = false } }
      assert.same({ 0, "104857600\tout_of_memory\n" }, { result.code, result.stdout },
        result.stderr)
      contains(result.stderr, "0 B never freed")
    end
  end)

  for _, way in ipairs { "execve", "execvpe", "execle", "execv", "execvp", "execl", "execlp",
    "fexecve", "posix_spawn", "posix_spawnp", "system", "popen" } do
    it("a child with an environment of its own keeps the limit: " .. way, function()
      process.prints(SMALL,
        job.run { LIMITED, job.folder .. "bystander", way, job.scenes, "print_size" })
    end)
  end

  it("a call that was meant for a stub loads the driver, if there is one", function()
    local folder <close> = job.folder_for_files()
    local words = { NO_DRIVER, job.folder .. "bystander", "stub", env = {} }
    if job.is_simulated then
      process.prints("100\n", job.run(words))
    end
    shell('cp "$0"-run/libcumr_sim_driver.so "$1"/libcuda.so.1', folder.path)
    words.env.LD_LIBRARY_PATH = folder.path
    process.prints("0\n", job.run(words))
  end)

  it("a child of another C library gets no preload, and a word", function()
    local bytes = process.read(job.folder .. "bystander")
    local file <close> = executable((bytes:gsub("ld%-linux", "ld-musl-", 1)))
    contains(job.run({ LIMITED, "sh", "-c", file.path }).stderr,
      "uses the musl C library, so the limit")
  end)

  it("the program's CUMR_SETTINGS is not the policy's", function()
    for _, policy in ipairs { "cache", "examples/training.lua" } do
      process.prints("0\n", job.run { "-q", "--policy", policy, job.scenes, "requests", "4096",
        env = { CUMR_SETTINGS = "limit=1KiB" } })
    end
  end)

  it("a shell's children keep the limit", function()
    local line = '"$0" print_size; unset LD_PRELOAD; "$0" print_size; env -i "$0" print_size'
    process.prints(SMALL:rep(3), job.run { LIMITED, "sh", "-c", line, job.scenes })
  end)

  it("a second cumr run can lower the limit and cannot raise it", function()
    local function within(outer, inner)
      return job.run { "--limit", outer, job.cumr, "run", "--limit", inner, job.scenes,
        "print_size" }
    end
    process.prints(SMALL, within("1GiB", "256MiB"))
    process.prints(SMALL, within("256MiB", "1GiB"))
    process.prints(SMALL, within("256MiB", "50%"))
  end)

  it("a policy and a trace keep their places when the program changes its folder", function()
    local folder <close> = job.folder_for_files()
    local line = 'cp examples/by_size.lua "$1" && cd "$1" && exec "$0" run -q --policy by_size.lua'
      .. ' --trace log.csv sh -c \'cd / && exec "$0" requests 1\' "$2"'
    process.prints("0\n", shell(line, folder.path, job.scenes))
    assert.same({ "by_size.lua", "log.csv" }, folder.list())
  end)

  it("auto falls back to the simulator, and says so", function()
    local result = job.run { "--backend", "auto", LIMITED, job.scenes, "print_size" }
    assert.same({ SMALL, "cumr: no usable GPU; using the simulator\n" },
      { result.stdout, result.stderr })
  end)
end)

describe("the summary of cumr run", function()
  it("has the first refusal, the peak, the refusals and what was never freed", function()
    local result = job.play({}, "known")
    assert.same({ 0, "" }, { result.code, result.stdout })
    assert.matches("^cumr: scenes%[%d+%], device 0: first refusal, of 1 GiB: [^\n]*limit",
      result.stderr)
    contains(result.stderr, "device 0: peak 96 MiB of the limit of 256 MiB; 2 refusals; "
      .. "36 MiB never freed, in 2 blocks\n      not counted: the context")
    assert.equal(3, select(2, result.stderr:gsub("\n", "")))
  end)

  it("has as never freed what ends with a context, but no exit handler's block", function()
    contains(job.play({}, "context_end", "reset").stderr, "600 MiB never freed, in 6 blocks")
    contains(job.play({}, "late_free").stderr, "0 B never freed")
  end)

  it("does not end a program whose stderr nobody reads", function()
    local line = '{ sleep 0.1; "$0" run --limit 256MiB "$1" known; echo $? >&3; } 3>&2 2>&1 | true'
    assert.equal("0\n", shell(line, job.scenes).stderr)
  end)

  it("comes once from each process that took memory", function()
    assert.equal(2, select(2, job.play({}, "forks").stderr:gsub("peak", "")))
  end)
end)

describe("the trace of cumr run", function()
  local function figures(path)
    local log = replay.figures_of(process.run { job.cumr, "replay", path, "--json" }).log
    return { log.allocations, log.frees, log.logged_failures, log.peak_requested_bytes }
  end

  for mode, options in pairs { counted = {}, served = { "--policy", "cache" } } do
    it("has every row when the program is killed: " .. mode, function()
      local folder <close> = job.folder_for_files()
      local path = folder.path .. "/log.csv"
      assert.equal("signal 9",
        job.play({ "--trace", path, table.unpack(options) }, "known", "dies").code)
      assert.same({ 3, 1, 2, (96 + 1024) << 20 }, figures(path))
    end)
  end

  it("has the limit of the policy that refused", function()
    local folder <close> = job.folder_for_files()
    local path = folder.path .. "/log.csv"
    job.run { "--policy=examples/training.lua", "--setting=limit=256MiB", "--trace", path,
      job.scenes, "known" }
    contains(process.read(path), ",limit=quota room=")
  end)

  it("has a file for each process and device, and moves an older one aside", function()
    local folder <close> = job.folder_for_files()
    local path = folder.path .. "/log.csv"
    job.run { LIMITED, "--trace", path, job.scenes, "known" }
    job.run { LIMITED, "--trace", path, "sh", "-c", '"$0" two_devices; "$0" known', job.scenes }
    assert.matches("^log%.%d+%-0%.csv log%.%d+%-0%.csv log%.csv log%.csv%.1$",
      table.concat(folder.list(), " "))
    assert.same({ 3, 1, 2, (96 + 1024) << 20 }, figures(path .. ".1"))
  end)

  it("fills in the fields of its name", function()
    local folder <close> = job.folder_for_files()
    job.run { LIMITED, "--trace", folder.path .. "/{rank}-{device}-{pid}", job.scenes,
      "two_devices", env = { RANK = "5" } }
    assert.matches("^5%-0%-(%d+) 5%-1%-%1$", table.concat(folder.list(), " "))
  end)

  it("stays out of a file that gets its descriptor", function()
    local folder <close> = job.folder_for_files()
    local own = folder.path .. "/own"
    local result =
      job.run { "-q", "--trace", folder.path .. "/log.csv", job.scenes, "closes_files", own }
    contains(result.stderr, "Bad file descriptor")
    assert.equal("", process.read(own))
  end)

  it("says once that it cannot be written, and the program goes on", function()
    local result = job.run { "-q", LIMITED, "--trace", "/dev/full", job.scenes, "known" }
    assert.equal(0, result.code)
    assert.matches("^cumr: cannot write the trace /dev/full: [^\n]*\n$", result.stderr)
  end)
end)

describe("cumr run starts nothing", function()
  local function refuses(code, message, words)
    local result = job.run(words)
    assert.same({ code, "" }, { result.code, result.stdout }, result.stderr)
    contains(result.stderr, "cumr run: ", message)
  end

  for message, words in pairs {
    ["unrecognized option '--fast'"] = { "--fast" },
    ["'--limit' needs a value"] = { "--limit", "--quiet" },
    ["'--trace' needs a value"] = { "--trace=" },
    ['--limit "lots" is not a size'] = { "--limit", "lots" },
    ['--limit "-1GiB" is negative'] = { "--limit", "-1GiB" },
    ["give a unit, as in 8GiB"] = { "--limit", "8" },
    ['"150%" is not a share'] = { "--limit", "150%" },
    ['"0x10%" is not a share'] = { "--limit", "0x10%" },
    ['"nan%" is not a share'] = { "--limit", "nan%" },
    ['--backend is "tpu"'] = { "--backend", "tpu" },
    ["write NAME=VALUE"] = { "--policy", "p.lua", "--setting", "x" },
    ["--setting needs a --policy"] = { "--policy", "cache", "--setting", "x=1" },
    ["cannot open no.lua"] = { "--policy", "no.lua" },
    ["limt"] = { "--policy", "examples/training.lua", "--setting", "limt=1GiB" },
    ["cannot write the trace no/such.csv: No such file"] = { "--trace", "no/such.csv" },
    ["cannot write the trace spec: Is a directory"] = { "--trace", "spec" },
    ["has an unknown field"] = { "--trace", "{host}.csv" },
    ["a trace is plain text"] = { "--trace", "log.csv.gz" },
  } do
    it("and says: " .. message, function()
      refuses(125, message, { words, "--", "echo", "started" })
    end)
  end

  for message, script in pairs {
    ["near <eof>"] = "return (",
    ["it broke"] = "error('it broke')",
    ["resource"] = "return 1",
    ["ends its process"] = "os.execute('kill -9 $PPID')",
    ["a device cannot use"] = [[local cumr = require "cumr"
      return cumr.MemoryResource:new { is_device_accessible = false, is_host_accessible = true }]],
  } do
    it("under a policy of which it says: " .. message, function()
      local file <close> = process.file(script, ".lua")
      refuses(125, message, { "--policy", file.path, "echo", "started" })
      refuses(125, message, { NO_DRIVER, "--policy", file.path, "echo", "started" })
    end)
  end

  it("that the trial of a good policy would leave or print", function()
    local folder <close> = job.folder_for_files()
    local file <close> = process.file([[local cumr, env = require "cumr", ...
      print("loading")
      return cumr.Trace:new(cumr.CachingMemoryResource:new(env.device),
        { path = env.settings.log })]])
    process.prints("",
      job.run { "--policy", file.path, "--setting", "log=" .. folder.path .. "/a", "true" })
    assert.same({}, folder.list())
  end)

  it("without a program that it can run", function()
    refuses(125, "no program is named", { LIMITED, "--" })
    refuses(127, "cannot run no-such-program: No such file", { "no-such-program" })
    refuses(126, "cannot run ./README.md: Permission denied", { "./README.md" })
    refuses(126, "Is a directory", { "./spec" })
  end)

  it("that is linked statically, also as a script's interpreter", function()
    local script <close> = executable("#! " .. job.folder .. "static -x\n")
    refuses(125, "static is linked statically", { job.folder .. "static" })
    refuses(125, "static is linked statically", { script.path })
    refuses(125, "is linked statically",
      { "static", env = { PATH = job.folder .. ":/usr/bin:/bin" } })
  end)

  it("that is for another processor", function()
    local bytes = process.read(job.folder .. "bystander")
    local file <close> = executable(bytes:sub(1, 18) .. "\3\0" .. bytes:sub(21))
    refuses(125, "is for another kind of processor", { file.path })
  end)

  local is_root = process.run({ "id", "-u" }).stdout == "0\n"
  helper.it_if(is_root, "root")("that is setuid or setgid, and warns of such a child", function()
    for mode, word in pairs { ["u+s"] = "setuid", ["g+s"] = "setgid" } do
      local file <close> = executable(process.read("/bin/true"))
      shell('chown 1:1 "$1" && chmod 755 "$1" && chmod "$2" "$1"', file.path, mode)
      refuses(125, "is " .. word, { file.path })
      local folder, name = file.path:match("(.*)/(.*)")
      local result = job.run { LIMITED, "env", "PATH=" .. folder, name }
      contains(result.stderr, word .. ", so the limit does not hold")
    end
  end)
end)
