-- cumr top, metrics, trim and reload, and cumr run in a group.
local group = require "spec.support.group"
local helper = require "spec.support.helper"
local job = require "spec.support.job"
local process = require "spec.support.process"

local contains, MIB = helper.contains, 1 << 20

local function needing(program)
  return helper.it_if(process.run({ "sh", "-c", "command -v " .. program }).code == 0, program)
end

local site

before_each(function()
  site = group.site()
end)

after_each(function()
  local _ <close> = site
end)

local HOSTILE = 'a"b\\c\u{9B}2J\u{202E}é'

local function start_hostile()
  local path = site.files.path .. '/na"me\n\27[31m\255'
  assert.equal(0, process.run({ "ln", "-s", group.member, path }).code)
  return site:join { [0] = path }:does("tag " .. HOSTILE, "take 3MiB", "tag \254", "take 2MiB",
    "tag \255", "take 1MiB")
end

describe("cumr top", function()
  it("says so if there is nothing to see", function()
    contains(site:cumr("top").stdout, "no cumr process uses a device")
    assert.same({ groups = {}, processes = {} }, site:top())
  end)

  it("has the figures of each process, in a group or not", function()
    site:limit("400MiB")
    local member = site:join { CUMR_GROUP_SHARE = "100MiB" }:does("take 400MiB", "drop")
    site:cumr("trim", "g")
    member:does("take 200MiB", "drop", "tag model/kv", "take 60MiB", "tag model", "take 40MiB")
    local alone = site:start { CUMR_POLICY = "examples/training.lua",
      CUMR_SETTINGS = "limit=128MiB" }
    contains(alone:does("take 64MiB"):ask("take 100MiB"), "refused")
    local row, uuid = site:row(member), site:top().groups[1].uuid
    assert.matches("^GPU%-%x+%-%x+%-%x+%-%x+%-%x+$", uuid)
    assert.same({ id = row.id, pid = member.pid, own_pid = member.pid, name = "member", group = "g",
      answered = true, device = 0, uuid = uuid, live_bytes = 100 * MIB, reserved_bytes = 200 * MIB,
      peak_bytes = 400 * MIB, share_bytes = 100 * MIB, refusals = 0, sleeping_bytes = 0,
      tags = { { tag = "model/kv", bytes = 60 * MIB }, { tag = "model", bytes = 40 * MIB } } }, row)
    local heading = "     PID DEV        LIVE    RESERVED        PEAK       LIMIT REFUSALS  PROCESS"
    process.prints(table.concat({
      "group g on " .. uuid,
      "  [##########..........]  200 MiB of 400 MiB; 1 member",
      heading,
      ("%8d   0     100 MiB     200 MiB     400 MiB           -        0  member")
        :format(member.pid),
      "             [#####=====..........]  share 100 MiB  60 MiB model/kv, 40 MiB model",
      "",
      "in no group",
      heading,
      ("%8d   0      64 MiB      64 MiB      64 MiB     128 MiB        1  member")
        :format(alone.pid),
      "             [##########..........]",
      "",
    }, "\n"), site:cumr("top"))
  end)

  it("counts a tag once under several Stats, and across a reload", function()
    local member = site:start { CUMR_POLICY = site:policy "return cumr.Stats:new(mr)" }
    member:does("tag a", "take 8MiB")
    assert.equal(0, site:cumr("reload", tostring(member.pid)).code)
    member:does("take 4MiB")
    assert.same({ { tag = "a", bytes = 12 * MIB } }, site:row(member).tags)
  end)

  it("shows a script by its name, and none of its arguments", function()
    local script = site:write("serve.lua", 'require "cumr".device(0) '
      .. 'print(io.open("/proc/self/stat"):read("n")) io.flush() io.read()')
    assert.equal("cumr-lua serve.lua",
      site:row(site:start { process.cumr_lua, script, [0] = "secret.py" }).name)
  end)

  it("does not see a process whose CUMR_DIR is none", function()
    site:start { CUMR_DIR = "none" }:does("take 1")
    assert.same({}, site:top().processes)
  end)

  it("keeps tags and names as text", function()
    local row = site:row(start_hostile())
    assert.same({ 'na"me\n\27[31m\u{FFFD}', HOSTILE }, { row.name, row.tags[1].tag })
    local text = site:cumr("top").stdout
    contains(text, 'na"me\u{FFFD}\u{FFFD}[31m\u{FFFD}\n', '3 MiB a"b\\c\u{FFFD}2J\u{FFFD}é,')
    site:limit("40MiB")
    contains(site:join { CUMR_GROUP_WAIT = "0" }:ask("take 40MiB"), 'na"me??[31m?[')
  end)

  needing("script")("refreshes in a terminal, and shows what fits", function()
    for _ = 1, 3 do
      site:start {}:does("take 1")
    end
    local line = ("stty rows 6; timeout --foreground 2 '%s' top --interval 0.05"):format(job.cumr)
    local result = process.run { "script", "-qc", line, "/dev/null",
      env = { CUMR_DIR = site.files.path, TERM = "xterm", SHELL = "/bin/sh" } }
    assert.is_true(select(2, result.stdout:gsub("\27%[H", "")) >= 2, result.stdout)
    contains(result.stdout, "4 more lines")
    assert.matches("\27%[%?7h\27%[J$", result.stdout)
  end)

  it("and its like refuse what they do not know, and have help", function()
    for _, command in ipairs { "top", "metrics", "limit", "trim", "reload" } do
      contains(site:cumr(command, "--help").stdout, "usage: cumr " .. command)
      contains(site:cumr("--help").stdout, "\n  " .. command .. " ")
      local result = site:cumr(command, "--sideways")
      assert.same({ 1, "" }, { result.code, result.stdout })
      contains(result.stderr, "unrecognized option '--sideways'")
    end
    contains(site:cumr("top", "g").stderr, "unexpected argument 'g'")
    contains(site:cumr("top", "--interval", "0").stderr, "at least 0.01")
  end)
end)

describe("cumr metrics", function()
  local function samples(text, name)
    local found = {}
    for labels, value in text:gmatch("\n" .. name .. "{([^\n]*)} (%d+)") do
      table.insert(found, { labels = labels, value = tonumber(value) })
    end
    return found
  end

  it("has the figures of top", function()
    site:limit("400MiB")
    local member = site:join { CUMR_GROUP_SHARE = "40MiB", CUMR_GROUP_CAP = "200MiB" }
    member:does("take 100MiB", "drop", "tag a", "take 20MiB"):ask("take 1GiB")
    local text = site:cumr("metrics").stdout
    for name, value in pairs { group_budget_bytes = 400 * MIB, group_held_bytes = 100 * MIB,
      group_members = 1, group_readable = 1, process_live_bytes = 20 * MIB,
      process_reserved_bytes = 100 * MIB, process_peak_reserved_bytes = 100 * MIB,
      process_limit_bytes = 200 * MIB, process_share_bytes = 40 * MIB, process_refusals_total = 1,
      process_answered = 1, tag_live_bytes = 20 * MIB } do
      local found = samples(text, "cumr_" .. name)
      assert.same({ 1, value }, { #found, found[1].value }, name)
    end
    assert.matches(('^uid="%%d+",group="g",uuid="GPU%%-[%%x-]+",process="member",pid="%d",'
      .. 'id="%%x+",tag="a"$'):format(member.pid), samples(text, "cumr_tag_live_bytes")[1].labels)
  end)

  it("has only the eight largest tags of a process", function()
    local member = site:start {}
    for index = 1, 40 do
      member:does("tag t" .. index, "take " .. (index * 7 % 41) .. "KiB")
    end
    local sizes = {}
    for index, sample in ipairs(samples(site:cumr("metrics").stdout, "cumr_tag_live_bytes")) do
      sizes[index] = sample.value >> 10
    end
    assert.same({ 40, 39, 38, 37, 36, 35, 34, 33 }, sizes)
  end)

  it("keeps tags as text, and apart", function()
    start_hostile()
    contains(site:cumr("metrics").stdout, [[tag="a\"b\\c\\x9b2J]],
      [[process="na\"me\\x0a\\x1b[31m\\xff"]], [[tag="\\xfe"]], [[tag="\\xff"]])
  end)

  needing("promtool")("passes promtool", function()
    site:limit("400MiB")
    site:cumr("limit", "empty", "50%")
    start_hostile()
    site:start {}:does("take 1"):signal("STOP")
    local text = site:cumr("metrics").stdout
    assert.equal(2, #samples(text, "cumr_process_answered"))
    process.prints("", process.run { "promtool", "check", "metrics", stdin = text })
  end)

  it("keeps a file fresh, and takes it away at its end", function()
    local path, member = site.files.path .. "/cumr.prom", site:start {}:does("take 20MiB")
    local writer = site:start { "sh", "-c", 'echo $$; exec "$@"', "sh", job.cumr, "metrics",
      "--interval=0.02", "--file", [0] = path }
    for _, size in ipairs { 20, 40 } do
      group.soon(function()
        local text = io.open(path) and process.read(path)
        return text and samples(text, "cumr_process_live_bytes")[1].value == size * MIB
      end)
      member:does("take 20MiB")
    end
    writer:signal("TERM")
    assert.is_true(writer:finish())
    assert.is_nil(table.concat(site.files.list(), " "):find("prom"))
    process.prints("", site:cumr("metrics", "--once", "--file", path))
    assert.equal(site:cumr("metrics").stdout, process.read(path))
  end)

  it("says why it cannot write a file", function()
    contains(site:cumr("metrics", "--file", "/no/such/cumr.prom").stderr,
      "cannot write /no/such/cumr.prom: No such file")
    contains(site:cumr("metrics", "--file", site.files.path).stderr, "is not a plain file")
  end)
end)

describe("cumr trim", function()
  it("reaches one process, or a group, and leaves live memory alone", function()
    local first, second, outsider = site:join(), site:join(), site:start {}
    for _, member in ipairs { first, second, outsider } do
      member:does("take 100MiB", "drop", "take 20MiB")
    end
    process.prints(("member[%d] gave back 80 MiB\n"):format(first.pid),
      site:cumr("trim", tostring(first.pid)))
    assert.equal(120 * MIB, site:held())
    assert.equal(0, site:cumr("trim", "g").code)
    assert.same({ 40 * MIB, 100 * MIB }, { site:held(), site:row(outsider).reserved_bytes })
  end)

  it("says what it cannot find", function()
    contains(site:cumr("trim", "1").stderr, "process 1 is not among this user's cumr processes")
    contains(site:cumr("trim", "h").stderr, "there is no group h")
    contains(site:cumr("trim").stderr, "name a process id or a group")
    site:limit("1GiB")
    process.prints("group g has no members\n", site:cumr("trim", "g"))
  end)
end)

describe("cumr reload", function()
  local QUOTA = "return cumr.Quota:new(mr, { limit = env.settings.limit or '%s' })"

  it("has a group read its file again, and changes settings", function()
    local policy = site:policy(QUOTA:format("100MiB"))
    local member = site:join { CUMR_POLICY = policy }:does("take 80MiB")
    site:join():does("take 1")
    contains(member:ask("take 80MiB"), "refused")
    site:policy(QUOTA:format("200MiB"))
    contains(site:cumr("reload", "g").stdout, "has reloaded its policy", "has no policy script")
    contains(member:does("take 80MiB"):ask("take 80MiB"), "refused")
    assert.equal(0, site:cumr("reload", "g", "--setting", "limit = 1GiB").code)
    member:does("take 800MiB")
  end)

  it("shows a script's error, and the old one serves on", function()
    local member = site:start { CUMR_POLICY = site:policy "return mr" }:does("take 1")
    local pid = tostring(member.pid)
    contains(site:cumr("reload", pid, "--setting", "limt=1").stderr, '"limt"')
    site:policy 'error "a\27typo"'
    local result = site:cumr("reload", pid)
    assert.same({ 1, "" }, { result.code, result.stdout })
    contains(result.stderr, "policy.lua:3: a\u{FFFD}typo")
    member:does("take 1")
  end)

  it("fails if there is no script, or the settings are too long", function()
    local pid = tostring(site:start {}:does("take 1").pid)
    contains(site:cumr("reload", pid).stderr, "nothing was reloaded")
    contains(site:cumr("reload", pid, "--setting", "a=" .. ("b"):rep(5000)).stderr, "longer than")
  end)
end)

describe("a timer", function()
  it("gives memory back in a host that is doing nothing, also after reloads", function()
    local member = site:start { CUMR_POLICY = "examples/idle.lua" }:does("take 100MiB", "drop")
    assert.equal(100 * MIB, site:row(member).reserved_bytes)
    assert.equal(0, site:cumr("reload", tostring(member.pid), "--setting", "idle=0.02").code)
    group.soon(function()
      return site:row(member).reserved_bytes == 0
    end)
  end)
end)

describe("cumr run --group", function()
  -- The member uses the driver that cumr run gives it, which may be the simulator.
  local function run(...)
    local words = { job.cumr, "run", "-q", "--group", "g", ... }
    return site:start(table.move({ "env", "-i", "CUMR_BACKEND=cuda" }, 1, 3, #words + 1, words))
  end

  before_each(function()
    site:limit("400MiB")
  end)

  it("counts a plain program, which sees the budget as its device", function()
    site:join():does("take 300MiB", "drop")
    local plain = run("--wait", "60", "--share", "40MiB")
    assert.equal("100 of 400 ok", plain:ask("info"))
    plain:does("malloc 300MiB")
    contains(plain:ask("malloc 200MiB"), "out_of_memory")
    local row = site:row(plain)
    assert.same({ "g", 300 * MIB, 300 * MIB, 40 * MIB, 1 },
      { row.group, row.live_bytes, row.reserved_bytes, row.share_bytes, row.refusals })
    site:limit("1GiB")
    assert.equal("724 of 1024 ok", plain:ask("info"))
  end)

  it("has a plain program wait for room", function()
    local holder, plain = site:join():does("take 300MiB"), run("--wait", "60")
    plain:send("malloc 300MiB")
    os.execute("sleep 0.3")
    holder:does("drop")
    assert.equal("ok", plain.output:read("l"))
  end)

  it("gives back what its policy has idle, and takes a limit as the cap", function()
    local cached = run("--policy", "cache", "--limit", "300MiB"):does("malloc 300MiB", "drop")
    contains(cached:ask("malloc 320MiB"), "out_of_memory")
    site:join():does("take 400MiB", "drop")
    cached:does("malloc 300MiB")
  end)

  it("counts a program's own cumr once, which gives and gets as any member", function()
    local inner, other = run("--wait", "60"):does("tag a", "take 300MiB"), site:join()
    local row = site:row(inner)
    assert.same({ 300 * MIB, 300 * MIB, "a" }, { site:held(), row.live_bytes, row.tags[1].tag })
    assert.equal(1, site:top().groups[1].members)
    inner:does("drop")
    other:does("take 400MiB", "drop")
    inner:does("take 380MiB", "join g")
    contains(inner:ask("leave"), "cumr run has put this process in its group")
  end)

  it("has a program's own cumr wait for more than its share", function()
    local holder = site:join():does("take 200MiB")
    local inner = run("--wait", "60", "--share", "200MiB"):does("take 0")
    inner:send("take 380MiB")
    os.execute("sleep 0.3")
    holder:does("drop")
    assert.equal("ok", inner.output:read("l"))
  end)

  it("takes CUMR_GROUP too, and tells of a group that has no budget", function()
    local env = { CUMR_DIR = site.files.path, CUMR_GROUP = "typo" }
    assert.same({ code = 0, stdout = "",
      stderr = "cumr: group typo has no budget; `cumr limit typo SIZE` sets one\n" },
      job.run { "true", env = env })
    contains(site:cumr("run", "--group=g", job.cumr, "run", "--group=h", "true").stderr,
      "cannot join group h: this job is in group g")
    contains(site:cumr("run", "--share", "1GiB", "true").stderr, "need a --group")
    contains(site:cumr("run", "--group=g", "--share=2GiB", "--limit=1GiB", "true").stderr,
      "--share is more than --limit")
  end)
end)
