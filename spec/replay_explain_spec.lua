-- What replay says of a failure, and of the device that would do.
local cumr = require "cumr"
local helper = require "spec.support.helper"
local job = require "spec.support.job"
local process = require "spec.support.process"
local replay = require "spec.support.replay"

local MiB, contains, figures = helper.MiB, helper.contains, replay.figures
local FAILURE = "allocate failure"

local function explain(rows, ...)
  return figures(replay.log(rows), ...).policies[1].explanation
end

---Weights, and then steps that each free 40 MiB, of which some keep a block.
local function training(steps, keeps)
  local rows = { { "allocate", 1, 20 * MiB, tag = "weights" } }
  for step = 1, steps do
    table.insert(rows, { "allocate", 2, 40 * MiB, tag = "work" })
    if keeps(step) then
      local size = 4 * MiB + 512 * step
      table.insert(rows, { "allocate", 2 + step, size, tag = "kept",
        stack = "a.py:3 f | a.py:9 g" })
    end
    table.insert(rows, { "free", 2, 40 * MiB })
  end
  return rows
end

describe("a request that failed in the job", function()
  local DIED = { { "allocate", 1, 14 * MiB, tag = "a" }, { FAILURE, 0, 6 * MiB, tag = "b" } }

  it("counts in the peak, and fails on a device that is too small for it", function()
    local found = figures(replay.log(DIED), "--device-memory=16MiB")
    local policy = found.policies[1]
    assert.same({ 20 * MiB, 1 }, { found.log.peak_requested_bytes, policy.failures })
    assert.same({
      line = 3, size_bytes = 6 * MiB, tag = "b", stack = {}, live_bytes = 14 * MiB,
      failed_in_job = true, failed_in_replay = true, job_memory = false, growth = {},
      replay_memory = {
        limit = "device", limit_tag = false, room_bytes = 2 * MiB, reserved_bytes = 14 * MiB,
        live_bytes = 14 * MiB, cached_bytes = 0, pending_bytes = 0, graph_bytes = 0,
      },
      by_tag = { { tag = "a", bytes = 14 * MiB, blocks = 1 } },
      by_stack = { { stack = {}, bytes = 14 * MiB, blocks = 1 } },
      verdict = "real_need",
    }, policy.explanation)
  end)

  it("still shows its holders on a device that serves it, with no verdict", function()
    local found = explain(DIED)
    assert.same({ false, "a", "unknown" },
      { found.failed_in_replay, found.by_tag[1].tag, found.verdict })
  end)

  it("is freed at once if the job went on, and yields to a later failure", function()
    local rows = { { FAILURE, 0, 12 * MiB }, { "allocate", 1, 12 * MiB } }
    assert.equal(0, figures(replay.log(rows), "--device-memory=12MiB").policies[1].failures)
    rows[1][3], rows[3] = 99 * MiB, { "allocate", 2, 4 * MiB }
    assert.equal(4, explain(rows, "--device-memory=12MiB").line)
  end)

  for _, size in ipairs { "18446744073709550592", "-1024", "1.84467E+19", "99999999999999999" } do
    it("is reported and skipped if its size is " .. size, function()
      local log = replay.log { DIED[1] } .. "7,,allocate failure,(nil)," .. size .. ",0\n"
      local found = figures(log).log
      assert.same({ 1, 14 * MiB }, { found.absurd_failures, found.peak_requested_bytes })
      contains(replay.run(log).stdout, "of an absurd size", "Line 3 asks for")
    end)
  end
end)

describe("the verdict", function()
  it("is a leak if something piles up from step to step, and names it", function()
    local rows = training(30, function() return true end)
    local found = explain(rows, "--device-memory=128MiB")
    local growth = found.growth[1]
    assert.same({ "leak", 1, "kept", { "a.py:3 f", "a.py:9 g" } },
      { found.verdict, #found.growth, growth.tag, growth.stack })
    assert.equal(found.by_tag[1].bytes, growth.bytes)
    contains(replay.run(replay.log(rows), "--device-memory=128MiB").stdout, "Verdict: a leak.",
      "blocks with the tag 'kept' at a.py:3 f, from a.py:9 g", "  weights\n")
  end)

  it("is a leak whatever a handler frees, but only if the request would fit without it", function()
    for size, verdict in pairs { [64] = "leak", [4096] = "real_need" } do
      local rows = training(20, function() return true end)
      table.insert(rows, { FAILURE, 0, 9999 * MiB })
      table.insert(rows, { FAILURE, 0, size * MiB })
      for step = 1, 20 do
        table.insert(rows, { "free", 2 + step, 0 })
      end
      table.insert(rows, { "allocate", 2, 512 })
      assert.equal(verdict, explain(rows, "--device-memory=150MiB").verdict)
    end
  end)

  it("is no leak if that ended long ago, or if the job frees it later", function()
    local rows = training(40, function(step) return step <= 10 end)
    table.insert(rows, { FAILURE, 0, 100 * MiB })
    assert.equal("real_need", explain(rows, "--device-memory=128MiB").verdict)
    rows = training(30, function() return true end)
    for step = 1, 30 do
      table.insert(rows, { "free", 2 + step, 0 })
    end
    table.insert(rows, { "allocate", 2, MiB })
    assert.equal("real_need", explain(rows, "--device-memory=128MiB").verdict)
  end)

  it("is no leak for a recorded job that dies in its first steps, or later", function()
    for name, ends in pairs {
      ["gpt2-train-varlen"] = { 1000, 4006, 4066, 8358, 30000 },
      ["groupby-sort"] = { 2628, 4300, 15000, 16500 },
      ["four-models-four-streams"] = { 5800, 8854 },
    } do
      for _, lines in ipairs(ends) do
        local line = ("xz -dc spec/logs/%s.csv.xz | head -n %d"):format(name, lines)
        local log = process.run({ "sh", "-c", line }).stdout .. "1,,allocate failure,0,1000000,0\n"
        assert.same({}, figures(log).policies[1].explanation.growth)
      end
    end
  end)

  it("is a leak that begins late", function()
    local found = explain(training(600, function(step) return step > 560 end),
      "--device-memory=200MiB")
    assert.same({ "leak", "kept" }, { found.verdict, found.growth[1].tag })
  end)

  it("is a leak that is older than the log, as in a history that has wrapped", function()
    local rows = training(20, function() return true end)
    for index = 1, 300 do
      table.insert(rows, 1, { "allocate", 1000 + index, 4 * MiB, stack = "a.py:3 f | a.py:9 g" })
    end
    table.insert(rows, { FAILURE, 0, 100 * MiB })
    local found = explain(rows, "--device-memory=1400MiB")
    assert.same({ "leak", 320 }, { found.verdict, found.growth[1].blocks })
  end)

  it("is a leak under tags that count the steps", function()
    local rows = training(30, function() return true end)
    for _, row in ipairs(rows) do
      row.tag, row.stack = row.stack and "step/" .. row[2] or row.tag, nil
    end
    assert.matches("^step/%d+$", explain(rows, "--device-memory=128MiB").growth[1].tag)
  end)

  it("concerns only the blocks under a quota that was met, and says what they need", function()
    local rows = training(30, function() return true end)
    table.insert(rows, { "allocate", 2, 50 * MiB, tag = "work" })
    table.insert(rows, { "allocate", 99, 10 * MiB, tag = "work" })
    for quota, verdict in pairs {
      ['kept = "64MiB"'] = "Verdict: a leak.",
      ['work = "48MiB"'] = "Verdict: real need. The quota is at least 12 MiB too small.",
    } do
      local policy <close> = replay.policy(
        "return cumr.Quota:new(cumr.CachingMemoryResource:new(0), { tags = {" .. quota .. "} })")
      contains(replay.run(replay.log(rows), "--policy", policy.path).stdout, verdict)
    end
  end)

  it("does so for the quota that the job met, too", function()
    local log <close> = process.unused_path()
    local mr = cumr.Trace:new(cumr.Quota:new(cumr.CachingMemoryResource:new(0),
      { tags = { chat = "4MiB" } }), { path = log.path })
    local kept = {}
    for step = 1, 20 do
      cumr.set_tag("search")
      assert(mr:allocate(8 * MiB)):close()
      kept[step] = assert(mr:allocate(MiB))
    end
    cumr.set_tag("chat/kv")
    assert.is_nil(mr:allocate(5 * MiB))
    cumr.set_tag(nil)
    assert(mr:flush())
    local found = figures(process.read(log.path)).policies[1].explanation
    assert.same({ "real_need", "chat" }, { found.verdict, found.job_memory.limit_tag })
    for _, buffer in ipairs(kept) do
      buffer:close()
    end
    mr:close()
  end)

  it("holds a limit over more tags than a process can have", function()
    local rows = {}
    for index = 1, 33000 do
      rows[index] = { "allocate", index, 512, tag = "a/" .. index .. "/kv" }
    end
    local found = explain(rows, "--policy=examples/tenants.lua",
      "--setting=limit.a=" .. 32900 * 512)
    assert.equal(32902, found.line)
  end)

  it("points out what has built up with no sign of steps", function()
    local rows = {}
    for index = 1, 20 do
      rows[index] = { "allocate", index, 2 * MiB, stack = "a.py:3 f" }
    end
    contains(replay.run(replay.log(rows), "--device-memory=36MiB").stdout, "Verdict: real need.",
      "built up in one place: 36 MiB in 18 blocks at a.py:3 f")
  end)

  it("is a leak under weights that outweigh all that the job frees", function()
    local rows = training(400, function() return true end)
    rows[1][3] = 8000 * MiB
    assert.equal("leak", explain(rows, "--device-memory=9500MiB").verdict)
  end)

  it("is no leak for a cache that is full, and gives up an old block for each new one", function()
    local rows = training(60, function() return true end)
    for step = 60, 41, -1 do
      table.insert(rows, 3 * step + 2, { "free", 2 + step - 40, 0 })
    end
    for step = 61, 100 do
      table.move({ { "allocate", 2, 40 * MiB }, { "free", 2 + step - 40, 0 }, { "free", 2, 0 },
        { "allocate", 2 + step, 4 * MiB, tag = "kept", stack = "a.py:3 f | a.py:9 g" } },
        1, 4, #rows + 1, rows)
    end
    table.insert(rows, { FAILURE, 0, 100 * MiB })
    local found = explain(rows, "--device-memory=256MiB")
    assert.same({ "real_need", "kept", {} }, { found.verdict, found.by_tag[1].tag, found.growth })
  end)

  describe("in a log with Python's stacks", function()
    ---Rounds that each keep 4 MiB and free that much, after a small block from first(round).
    local function verdict(where, freed, first)
      local rows = {}
      for round = 1, 40 do
        table.move({
          { "allocate", 1, 512, stack = first(round) }, { "free", 1, 0 },
          { "allocate", 1, freed, stack = "m.py:5 f | " .. where },
          { "allocate", 1 + round, 4 * MiB, stack = "m.py:6 f | " .. where }, { "free", 1, 0 },
        }, 1, 5, #rows + 1, rows)
      end
      table.insert(rows, { FAILURE, 0, 60 * MiB })
      return explain(rows, "--device-memory=210MiB").verdict
    end
    local LAYER = "l.py:1 forward | m.py:9 forward | t.py:2 main"
    local EMBEDDING = "e.py:1 forward | m.py:8 forward | t.py:2 main"

    it("is no leak in the layers of one pass, or of a loader", function()
      assert.equal("real_need", verdict(LAYER, 40 * MiB, function(round)
        return round == 1 and EMBEDDING or LAYER
      end))
      local loader = "m.py:9 from_pretrained | t.py:1 main"
      assert.equal("real_need", verdict(loader, 40 * MiB, function() return loader end))
    end)

    it("is no leak in layers that the job's own code calls one by one", function()
      local function relu() return "t.py:2 main" end
      assert.equal("real_need", verdict("l.py:1 forward | t.py:2 main", 4 * MiB, relu))
    end)

    it("is a leak in functions that are only named like a model's", function()
      for _, where in ipairs { "t.py:2 run_forward_model", "frame.py:7 _apply" } do
        assert.equal("leak", verdict(where, 40 * MiB, function() return where end))
      end
    end)

    it("is a leak if each round is a pass", function()
      assert.equal("leak", verdict(LAYER, 40 * MiB, function() return EMBEDDING end))
    end)

    it("is a leak even if nearly all is kept, where the job comes back to its own code", function()
      assert.equal("leak", verdict(LAYER, 512, function() return "t.py:1 main" end))
      assert.equal("real_need", verdict(LAYER, 512, function() return EMBEDDING end))
    end)
  end)

  it("is fragmentation if the request and the live blocks would fit", function()
    local rows = {}
    for index = 1, 16 do
      rows[index] = { "allocate", index, MiB }
    end
    for index = 1, 16, 2 do
      table.insert(rows, { "free", index, MiB })
    end
    table.insert(rows, { "allocate", 99, 4 * MiB })
    local found = explain(rows, "--device-memory=16MiB")
    assert.same({ "fragmentation", 8 * MiB }, { found.verdict, found.replay_memory.cached_bytes })
    table.insert(rows, { "allocate", 98, 9 * MiB })
    contains(replay.run(replay.log(rows), "--device-memory=16MiB").stdout,
      "Verdict: real need. The job goes on to need 21 MiB")
  end)

  it("names a tag's quota, or the policy's own refusal", function()
    local rows = { { "allocate", 1, MiB, tag = "a/x" }, { "allocate", 2, 9 * MiB, tag = "b" },
      { "allocate", 3, 2 * MiB, tag = "a/y" } }
    local quota <close> = replay.policy [[
      return cumr.Quota:new(cumr.CachingMemoryResource:new(0), { tags = { a = "2MiB" } })]]
    local found = explain(rows, "--policy", quota.path)
    local memory = found.replay_memory
    assert.same({ 4, "quota", "a", MiB, "real_need" },
      { found.line, memory.limit, memory.limit_tag, memory.room_bytes, found.verdict })
    local stubborn <close> = replay.policy [[local mr = cumr.CachingMemoryResource:new(0)
      function mr.allocate() return nil, "no" end return mr]]
    assert.equal("policy", explain(rows, "--policy", stubborn.path).verdict)
  end)

  it("comes from the job's own figures in a trace of format 2", function()
    local found = figures(process.read("spec/fixtures/trace-v2.csv"))
    local moment = found.policies[1].explanation
    assert.same({
      limit = "cache", limit_tag = false, room_bytes = 2 * MiB, reserved_bytes = 6 * MiB,
      live_bytes = 3147264, cached_bytes = 3142656, pending_bytes = 512, graph_bytes = 1024,
    }, moment.job_memory)
    assert.same({ 5, "real_need", "model/a", { "train.py:7 load", "train.py:30 <module>" } },
      { found.log.rows, moment.verdict, moment.tag, moment.stack })
    assert.same({ '=1+1, "b"', 2 }, { moment.by_tag[3].tag, moment.by_stack[1].blocks })
  end)
end)

describe("a snapshot that was made from a trace", function()
  it("keeps the failure's figures", function()
    local trace = "spec/fixtures/trace-v2.csv"
    local snapshot = process.run({ job.cumr, "convert", trace, "--to=snapshot" }).stdout
    assert.same(figures(process.read(trace)).policies[1].explanation.job_memory,
      figures(snapshot).policies[1].explanation.job_memory)
  end)
end)

describe("the sizes of devices", function()
  local LOG = replay.log { { "allocate", 1, 30 * MiB }, { "allocate", 2, 7 * MiB } }

  local function fits(size, ...)
    return replay.run(LOG, "--device-memory=" .. size, ...).code == 0
  end

  it("have a smallest for each policy, also from a device that is too small", function()
    local double <close> = replay.policy [[local Base = cumr.VirtualMemoryResource
      local mr = Base:new(0)
      function mr:allocate(size, stream) return Base.allocate(self, 2 * size, stream) end
      return mr]]
    for _, device in ipairs { "80GiB", "8MiB" } do
      local found = figures(LOG, "--smallest", "--device-memory", device, "--policy=cache",
        "--policy", double.path).policies
      assert.same({ 38 * MiB, 74 * MiB },
        { found[1].smallest_device_bytes, found[2].smallest_device_bytes })
    end
    assert.same({ true, false }, { fits("38MiB"), fits("36MiB") })
  end)

  it("have one for a script that raises when memory runs out", function()
    local strict <close> = replay.policy [[local Base = cumr.VirtualMemoryResource
      local mr = Base:new(0)
      function mr:allocate(size, stream) return (assert(Base.allocate(self, size, stream))) end
      return mr]]
    local found = figures(LOG, "--smallest", "--device-memory=8MiB", "--policy", strict.path)
    assert.equal(38 * MiB, found.policies[1].smallest_device_bytes)
  end)

  it("have none under a budget that is too low", function()
    local words = { "--smallest", "--policy=examples/budget.lua", "--setting=budget=8MiB" }
    assert.is_false(figures(LOG, table.unpack(words)).policies[1].smallest_device_bytes)
    contains(replay.run(LOG, table.unpack(words)).stdout, "a larger device does not help")
  end)

  it("have a peak on which the log replays, though the limit is a share", function()
    local half = { "--policy=examples/training.lua", "--setting=limit=25%" }
    local policy = figures(LOG, table.unpack(half)).policies[1]
    assert.same({ 148 * MiB, true },
      { policy.peak_reserved_bytes, fits("148MiB", table.unpack(half)) })
    assert.is_true(policy.measured_reserved_bytes < 64 * MiB)
  end)

  it("are tried in silence, and change no file", function()
    local file <close> = process.unused_path()
    local chatty <close> = replay.policy(([[print("loaded") local path = %q
      io.open(path, "a"):write("x"):close()
      io.open(path .. "~", "w"):close() os.rename(path .. "~", path .. "+") os.remove(path .. "+")
      return cumr.CachingMemoryResource:new(0)]]):format(file.path))
    assert.equal("loaded\n", replay.run(LOG, "--smallest", "--policy", chatty.path).stderr)
    assert.same({ "x", "" }, { process.read(file.path), process.read("/dev/null") })
  end)
end)
