-- spec/c/trace_test.c has the format, full disks, reloads and forks.
local cumr = require "cumr"
local helper = require "spec.support.helper"
local process = require "spec.support.process"

local function trace(options)
  return cumr.Trace:new(cumr.Quota:new(cumr.DeviceMemoryResource:new(0), { limit = 100 }), options)
end

---The action and the size of each row, such as "allocate 8; free 8".
local function summary(text)
  local rows = {}
  assert.matches("^Thread,Time,Action,Pointer,Size,Stream,Tag,Stack,Memory\n", text)
  for action, size in text:gmatch("\n%d+,[%d:.]+,([%a ]+),[^,]+,(%d+),") do
    table.insert(rows, action .. " " .. size)
  end
  return table.concat(rows, "; ")
end

local function rows_of(path)
  return summary(process.read(path))
end

---What was moved aside, oldest first. It removes those files.
local function take_older(path)
  local texts = {}
  while io.open(path .. "." .. #texts + 1) do
    table.insert(texts, process.read(path .. "." .. #texts + 1))
    os.remove(path .. "." .. #texts)
  end
  return texts
end

---Runs code in another process, where `mr` is a Trace with those options.
local function run_with(options, code, env)
  local make = "mr = cumr.Trace:new(cumr.DeviceMemoryResource:new(0), { %s }) "
  return process.script(make:format(options) .. code, env)
end

describe("a Trace", function()
  it("remembers the last events, oldest first", function()
    local mr, stream <close> = trace { ring = 3 }, cumr.device(0):create_stream()
    assert.same({}, mr:events())
    mr:allocate(1):close()
    local buffer = cumr.with_tag("a", mr.allocate, mr, 8, stream)
    local ptr = buffer.ptr
    mr:allocate(101)
    buffer:close(mr.device.default_stream)
    local events = mr:events()
    for _, event in ipairs(events) do
      assert.near(os.time(), event.microseconds / 1e6, 60)
      assert.is_true(event.thread > 0)
      event.microseconds, event.thread = nil, nil
    end
    assert.same({
      { action = "allocate", ptr = ptr, size = 8, stream = stream.handle, tag = "a" },
      { action = "allocate failure", ptr = 0, size = 101, stream = 0 },
      { action = "free", ptr = ptr, size = 8, stream = 0, tag = "a" },
    }, events)
  end)

  it("logs a kept block's free when that happens, and nothing of what it adopts", function()
    local file <close> = process.file("")
    local upstream = cumr.DeviceMemoryResource:new(0)
    local mr = helper.recording(cumr.Trace, true):new(upstream, { path = file.path })
    mr:allocate(8):close()
    mr:adopt(upstream:allocate(5)):close()
    assert.is_true(mr:flush())
    assert.equal("allocate 8", rows_of(file.path))
    mr:close()
    assert.equal("allocate 8; free 8", rows_of(file.path))
  end)

  it("writes its rows out at a failure, and dumps the ring afresh at each", function()
    local log <close> = process.file("")
    local dump <close> = process.file("untouched")
    local mr <close> = trace { path = log.path, dump_path = dump.path, ring = 2 }
    mr:allocate(1):close()
    assert.equal("untouched", process.read(dump.path))
    helper.contains(select(2, mr:allocate(101)), "quota exceeded")
    assert.equal("allocate 1; free 1; allocate failure 101", rows_of(log.path))
    assert.equal("free 1; allocate failure 101", rows_of(dump.path))
    mr:allocate(102)
    assert.equal("allocate failure 101; allocate failure 102", rows_of(dump.path))
    assert.same({ "untouched" }, take_older(dump.path))
  end)

  it("dumps on request, but not over a log that is being written", function()
    local log <close> = process.file("")
    local dump <close> = process.file(("a longer file"):rep(100))
    local mr <close> = trace { path = log.path }
    mr:allocate(1):close()
    assert.is_true(mr:dump(dump.path) and mr:flush())
    assert.equal(process.read(log.path), process.read(dump.path))
    assert.same({ ("a longer file"):rep(100) }, take_older(dump.path))
    local bad = { [log.path] = "is being written", [log.path .. "/x"] = "cannot open" }
    for path, cause in pairs(bad) do
      local ok, message, code = mr:dump(path)
      assert.same({ nil, "io" }, { ok, code })
      helper.contains(message, cause)
    end
    assert.equal("allocate 1; free 1", rows_of(log.path))
  end)

  it("dumps to stderr without a path", function()
    local result = run_with("", "mr:allocate(8):close() assert(mr:dump())")
    assert.same({ 0, "allocate 8; free 8" }, { result.code, summary(result.stderr) })
  end)

  it("reports once that it cannot dump, and the failure keeps its own message", function()
    local code = "for _ = 1, 3 do assert(select(2, mr:allocate(1 << 60)):find('out of mem')) end"
    local result = run_with("dump_path = '/dev/full'", code)
    assert.equal(0, result.code)
    assert.matches("^cumr: cannot write the trace /dev/full: No space[^\n]*\n$", result.stderr)
  end)

  it("returns nil, a message and io from flush once the disk is full", function()
    local result = run_with("path = '/dev/full'", "mr:allocate(8):close() print(mr:flush())")
    assert.matches("^nil\tcannot write the trace /dev/full: No space.*\tio\n$", result.stdout)
    assert.matches("^cumr: [^\n]*\n$", result.stderr)
  end)

  it("puts the process id and the device in a name", function()
    local pid = process.read("/proc/self/stat"):match("%d+")
    local file <close> = process.file("", "-" .. pid .. "-0")
    trace({ path = file.path:gsub("%-%d+%-0$", "-{pid}-{device}") }):close()
    assert.equal("", rows_of(file.path))
  end)

  local variables = { "RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID", "NO_RANK" }
  for _, variable in ipairs(variables) do
    local rank = variable == "NO_RANK" and "0" or "12"
    it("puts the rank " .. rank .. " in a name when " .. variable .. " is 12", function()
      local env = { RANK = "../x", OMPI_COMM_WORLD_RANK = false, PMI_RANK = "", SLURM_PROCID = "" }
      env[variable] = "12"
      local file <close> = process.file("", "-" .. rank)
      local options = ("path = %q"):format(file.path:gsub("%d+$", "{rank}"))
      process.prints("", run_with(options, "mr:allocate(8):close()", env))
      assert.equal("allocate 8; free 8", rows_of(file.path))
    end)
  end

  it("writes its rows when the process exits with it alive", function()
    local file <close> = process.file("")
    local code = "mr:allocate(1):close() held = mr:allocate(2) os.exit(0)"
    process.prints("", run_with(("path = %q"):format(file.path), code, process.same_backend))
    assert.equal("allocate 1; free 1; allocate 2", rows_of(file.path))
  end)

  it("refuses a file that another process is writing, and leaves it whole", function()
    local file <close> = process.file("")
    local mr, options = trace { path = file.path }, ("path = %q"):format(file.path)
    mr:allocate(1):close()
    helper.contains(run_with(options, "").stderr, "another process is writing", "{pid} or {rank}")
    mr:close()
    assert.equal("allocate 1; free 1", rows_of(file.path))
    process.prints("", run_with(options, ""))
    assert.equal("", rows_of(file.path))
    assert.equal("allocate 1; free 1", summary(take_older(file.path)[1]))
  end)

  it("moves the log of each earlier run aside, also behind a link", function()
    local file <close> = process.file("the crash")
    local link <close> = process.unused_path()
    assert(os.execute(("ln -s %s %s"):format(file.path, link.path)))
    for size, path in ipairs { file.path, link.path } do
      local mr <close> = trace { path = path }
      mr:allocate(size):close()
    end
    local older = take_older(file.path)
    assert.same({ 2, "the crash", "allocate 1; free 1" }, { #older, older[1], summary(older[2]) })
    assert.equal("allocate 2; free 2", rows_of(file.path))
  end)

  it("has written all rows of a process that hangs for a second and is killed", function()
    local file <close> = process.file("")
    local code = "for _ = 1, 50 do mr:allocate(1):close() end os.execute('sleep 1; kill -9 $PPID')"
    assert.not_equal(0, run_with(("path = %q"):format(file.path), code).code)
    assert.equal(("allocate 1; free 1"):rep(50, "; "), rows_of(file.path))
  end)

  for _, case in ipairs { { "path", "stderr" }, { "dump_path", "stderr" }, { "path", "stdout" } } do
    local option, name = table.unpack(case)
    it(("adds to a job's redirected %s that is its %s"):format(name, option), function()
      local job <close> = process.file(([[
        local cumr, output = require "cumr", io.%s
        output:write("before\n"):flush()
        local mr = cumr.Trace:new(cumr.DeviceMemoryResource:new(0), { %s = "/dev/%s" })
        mr:allocate(1 << 60)
        output:write("after\n")]]):format(name, option, name))
      local log <close> = process.file("")
      local redirect = name == "stdout" and ">" or "2>"
      local line = ('"$0" "$1" %s"$2" && "$0" "$1" %s>"$2"'):format(redirect, redirect)
      process.prints("", process.run { "sh", "-c", line, process.cumr_lua, job.path, log.path })
      local run = "before\nThread,[^\n]*\n[^\n]*,allocate failure,[^\n]*\nafter\n"
      assert.matches("^" .. run .. run .. "$", process.read(log.path))
    end)
  end

  helper.it_on_simulator("refuses the file of another device, and leaves it whole", function()
    cumr.sim.configure { devices = 2 }
    local function second(path)
      return cumr.Trace:new(cumr.DeviceMemoryResource:new(1), { path = path })
    end
    local file <close> = process.file("", "-0")
    local other <close> = process.file("")
    local mr <close> = trace { path = file.path }
    mr:allocate(1):close()
    helper.raises(function()
      second(file.path)
    end, "put {device} in its name")
    second(other.path):close()
    local _ <close> = trace { path = "/dev/null" }
    second("/dev/null"):close()
    assert.is_true(mr:flush())
    assert.equal("allocate 1; free 1", rows_of(file.path))
  end)

  it("says what is wrong with an option, and leaves an older file as it was", function()
    local file <close> = process.file("older")
    local new <close> = process.unused_path()
    local function respelled(path)
      return (path:gsub("/([^/]*)$", "/./%1"))
    end
    local bad = {
      ["No such file or directory (it is the dump_path)"] =
        { path = file.path, dump_path = new.path .. "/x" },
      ["Is a directory"] = { path = file.path, dump_path = "spec" },
      ["dump_path and path are both"] = { path = file.path, dump_path = respelled(file.path) },
      ["are both " .. new.path] = { path = respelled(new.path), dump_path = new.path },
      ["ends in .gz, but a trace is plain text"] = { path = new.path .. ".gz" },
      ["ends in .XZ"] = { path = file.path, dump_path = new.path .. ".XZ" },
      ["the fields are {pid}, {rank} and {device}"] = { path = file.path, dump_path = "{host}" },
      ["ring must be at least 1"] = { path = file.path, ring = 0 },
      ["a ring has at most"] = { path = file.path, ring = 1 << 40 },
      ["the path is empty"] = { path = "" },
      ["the path is too long"] = { path = ("{pid}"):rep(5000) },
      ["cannot open the trace"] = { path = file.path .. "/x" },
      ["path must be a string"] = { path = true },
    }
    for cause, options in pairs(bad) do
      helper.raises(function()
        trace(options)
      end, cause)
    end
    assert.equal("older", process.read(file.path))
    assert.is_nil((io.open(new.path)))
  end)
end)
