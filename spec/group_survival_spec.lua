-- What a group survives. spec/c/group_chaos_test.c kills members at random.
local group = require "spec.support.group"
local helper = require "spec.support.helper"
local job = require "spec.support.job"
local process = require "spec.support.process"

local contains, MIB = helper.contains, 1 << 20
local it_simulated = helper.it_if(job.is_simulated, "the simulator")

-- Each process that this starts has the process id 1.
local UNSHARE = { "unshare", "--user", "--map-current-user", "--pid", "--fork", "--kill-child",
  "--mount-proc" }
local function has(...)
  return process.run({ ... }).code == 0
end
local it_with_namespaces = helper.it_if(has("env", table.unpack(table.move({ "true" }, 1, 1,
  #UNSHARE + 1, { table.unpack(UNSHARE) }))), "PID namespaces")
local it_as_root = helper.it_if(has("setpriv", "--reuid=65534", "true"), "a second user")

local site, state

before_each(function()
  site = group.site()
  site:limit("400MiB")
  state = site.folder .. "/g.group"
end)

after_each(function()
  local _ <close> = site
end)

local function overwrite(offset, bytes)
  local file <close> = assert(io.open(state, "r+b"))
  file:seek("set", offset)
  assert(file:write(bytes))
end

local function sockets()
  return select(2, process.run({ "ls", site.folder }).stdout:gsub("%.socket", ""))
end

describe("a member's memory and share", function()
  it("are free at once after SIGKILL", function()
    local victim = site:join { CUMR_GROUP_SHARE = "100MiB" }:does("take 380MiB")
    local heir = site:join { CUMR_GROUP_WAIT = "0" }:does("take 20MiB")
    victim:kill()
    heir:does("take 380MiB")
  end)

  it("go to one that is waiting when it is killed", function()
    local victim, heir = site:join():does("take 400MiB"), site:join()
    heir:send("take 400MiB")
    os.execute("sleep 0.1")
    victim:kill()
    assert.equal("ok", heir.output:read("l"))
  end)

  it("are free after its exit, and nothing of it stays in the folder", function()
    local ending, killed = site:join():does("take 100MiB"), site:join():does("take 100MiB")
    assert.is_true(ending:finish())
    killed:kill()
    assert.equal(1, sockets())
    site:join { CUMR_GROUP_WAIT = "0" }:does("take 400MiB")
    assert.equal(1, sockets())
  end)

  it("are not kept by a forked child that outlives it", function()
    local parent = site:join():does("take 400MiB")
    local child = parent:ask("fork"):match("%d+")
    parent:kill()
    site:join():does("take 400MiB")
    assert.equal(1, #site:top().processes)
    assert(os.execute("kill " .. child))
  end)

  it("are not lost when a forked child ends", function()
    local parent = site:join():does("take 400MiB")
    assert(os.execute("kill " .. parent:ask("fork"):match("%d+")))
    assert.same({ 400 * MIB, true }, { site:held(), site:row(parent).answered })
  end)

  it("belong to a child that was forked between the join and the first use", function()
    local member = site:start {}:does("join g")
    member.pid = tonumber(member:ask("detach"):match("%d+"))
    member:does("take 100MiB")
    assert.same({ 100 * MIB, "g" }, { site:held(), site:row(member).group })
    member:finish()
    group.soon(function()
      return site:held() == 0
    end)
  end)
end)

describe("a stopped member", function()
  it("holds up nobody past the deadline, and is named", function()
    local stopped = site:join():does("take 200MiB", "drop")
    site:join():does("take 200MiB", "drop")
    stopped:signal("STOP")
    local asker = site:join { CUMR_GROUP_WAIT = "1" }:does("take 200MiB")
    contains(asker:ask("take 100MiB"), ("member[%d] holds 200.00 MiB"):format(stopped.pid))
    assert.equal(2, site:cumr("limit", "g", "300MiB", "--wait", "0.1").code)
    local row = site:row(stopped)
    assert.same({ false, 200 * MIB, "member" }, { row.answered, row.reserved_bytes, row.name })
    contains(site:cumr("top").stdout, "member (no answer)")
    local result = site:cumr("trim", "g", "--wait", "0.3")
    assert.equal(1, result.code)
    contains(result.stderr, ("process %d has not answered"):format(stopped.pid))
    stopped:signal("CONT")
    asker:does("take 100MiB")
  end)

  it("pins nothing that it was only about to claim", function()
    local stopped = site:join():does("take 0")
    stopped:signal("STOP")
    local first_use = process.read(state):find("\0\0\0\0\0\0\0\128", 1, true) - 1 - 16
    overwrite(first_use, ("<i8"):pack(math.mininteger | 400 * MIB))
    site:join { CUMR_GROUP_WAIT = "0" }:does("take 400MiB")
    assert.equal(0, ("<i8"):unpack(process.read(state), first_use + 1))
  end)

  it("does nothing for requests that have lapsed when it goes on", function()
    local stopped = site:join():does("take 300MiB", "drop")
    stopped:signal("STOP")
    contains(site:join { CUMR_GROUP_WAIT = "0.1" }:ask("take 200MiB"), "out_of_memory")
    stopped:signal("CONT")
    assert.equal(300 * MIB, site:row(stopped).reserved_bytes)
  end)
end)

describe("members in PID namespaces of their own", function()
  it_with_namespaces("share the budget although their process ids are equal", function()
    local first, second = site:join { table.unpack(UNSHARE) }, site:join { table.unpack(UNSHARE) }
    assert.same({ 1, 1 }, { first.pid, second.pid })
    first:does("take 300MiB", "drop")
    second:does("take 300MiB")
    local rows = site:top().processes
    assert.same({ 1, 1, 300 * MIB, 0 },
      { rows[1].own_pid, rows[2].own_pid, rows[1].reserved_bytes, rows[2].reserved_bytes })
    second.pid = rows[1].pid
    second:kill()
    site:join { table.unpack(UNSHARE) }:does("take 400MiB") -- it has the dead one's id too
    site:errors() -- unshare may tell of the signal
  end)

  it_with_namespaces("are shown, and reached by their group, from another one", function()
    site:join():does("take 300MiB", "drop")
    local function inside(...)
      local words = { env = site.env, table.unpack(UNSHARE) }
      return process.run(table.move({ job.cumr, ... }, 1, 4, #words + 1, words)).stdout
    end
    assert.matches("%(%d+%) +0 +0 B +300 MiB", inside("top"))
    contains(inside("trim", "g"), "gave back 300 MiB")
  end)
end)

describe("devices", function()
  it_simulated("are matched whatever numbers the members give them", function()
    local plain = site:join():does("devices 2", "take 400MiB", "device 1", "take 300MiB")
    local swapped = site:join { CUDA_VISIBLE_DEVICES = "1,0", CUMR_GROUP_WAIT = "1" }
    swapped:does("devices 2", "take 100MiB", "device 1")
    contains(swapped:ask("take 100MiB"), "holds 400.00 MiB")
    plain:does("drop")
    swapped:does("take 100MiB")
    local groups = site:top().groups
    assert.same({ 100 * MIB, 400 * MIB }, { groups[1].held_bytes, groups[2].held_bytes })
  end)
end)

describe("a state file", function()
  local function truncate(size)
    return function()
      assert(os.execute(("truncate -s %d %s"):format(size, state)))
    end
  end

  local DAMAGED = "the state of group g, is damaged; remove it"
  for _, case in ipairs {
    { "that is empty", truncate(0), DAMAGED },
    { "that is cut short", truncate(5000), DAMAGED },
    { "of another kind", function() overwrite(0, "#!/bin/sh") end, DAMAGED },
    { "whose budget has a flipped bit", function() overwrite(20, "\1") end, DAMAGED },
    { "of another version", function() overwrite(12, "\7") end,
      "has version 7, and this cumr has version 1" },
  } do
    local what, spoil, cause = table.unpack(case)
    it(what .. " is named by all, and the group goes on once it is removed", function()
      local member = site:join():does("take 100MiB")
      spoil()
      contains(member:ask("take 100MiB"), state, cause)
      contains(site:join():ask("take 1"), state, cause)
      for _, words in ipairs { { "limit", "g", "1GiB" }, { "trim", "g" },
        { "run", "--group", "g", "true" } } do
        local result = site:cumr(table.unpack(words))
        assert.is_true(result.code ~= 0)
        contains(result.stderr, state, cause)
      end
      contains(site:top().groups[1].error, cause)
      contains(site:cumr("top").stdout, cause, "member\n")
      assert.matches('cumr_group_readable{[^}]*} 0\n', site:cumr("metrics").stdout)
      assert(os.remove(state))
      member:does("take 100MiB")
      assert.same({ 200 * MIB, 400 * MIB }, { site:held(), site:top().groups[1].budget_bytes })
    end)
  end

  for _, is_set_again in ipairs { false, true } do
    local budget = is_set_again and "a budget that is set again" or "the old budget"
    it("that is removed lets no newcomer pass " .. budget, function()
      site:join():does("take 300MiB")
      assert(os.remove(state))
      if is_set_again then
        site:limit("400MiB")
      end
      contains(site:join { CUMR_GROUP_WAIT = "0" }:ask("take 300MiB"), "out_of_memory")
      site:join():does("take 100MiB")
      assert.same({ 400 * MIB, 400 * MIB }, { site:held(), site:top().groups[1].budget_bytes })
    end)
  end

  it("with noise in its slots loses nobody's memory", function()
    local member = site:join():does("take 300MiB")
    math.randomseed(1)
    overwrite(48, (("."):rep(16000):gsub(".", function()
      return string.char(math.random(0, 255))
    end)))
    group.soon(function()
      return site:held() == 300 * MIB
    end)
    member:does("take 100MiB")
    contains(site:join { CUMR_GROUP_WAIT = "0" }:ask("take 20MiB"), "holds 400.00 MiB")
  end)

  it("comes back with its folder, from a member that is doing nothing", function()
    local member = site:join():does("take 300MiB", "drop")
    assert(os.execute("rm -r " .. site.folder))
    group.soon(function()
      return (site:top().processes[1] or {}).answered
    end)
    assert.same({ 300 * MIB, 400 * MIB }, { site:held(), site:top().groups[1].budget_bytes })
    site:join():does("take 400MiB")
    assert.equal(0, site:row(member).reserved_bytes)
  end)
end)

describe("another user", function()
  it("is kept out by the modes of the folder and the file", function()
    assert.equal("700\n600\n", process.run({ "stat", "-c", "%a", site.folder, state }).stdout)
    assert(os.execute("chmod 750 " .. site.folder))
    contains(site:join():ask("take 1"), "is open to other users")
    contains(site:cumr("top").stderr, "is open to other users")
    site:start {}:does("take 1")
    assert.equal(0, sockets())
  end)

  it("cannot have the folder lead elsewhere", function()
    assert(os.execute(("mv %s %s.real && ln -s %s.real %s"):format(site.folder, site.folder,
      site.folder, site.folder)))
    contains(site:join():ask("take 1"), "is not a folder of this user's")
  end)

  it_as_root("can neither read nor steer a group", function()
    local member = site:join():does("take 300MiB", "drop")
    local copy = site.files.path .. "/copy"
    process.prints("", process.run { "sh", "-ec", [[mkdir "$0"; cd "$CUMR_BUILD"
      cp -P cumr libcumr*.so* "$0"; chmod -R a+rX "$0"; chmod 1777 "$0/.."]], copy })
    local function as_other(...)
      return process.run { env = { CUMR_DIR = site.files.path, LD_LIBRARY_PATH = copy },
        "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", ... }
    end
    contains(as_other("cat", state).stderr, "Permission denied")
    contains(as_other(copy .. "/cumr", "top").stdout, "no cumr process")
    assert.equal(1, as_other(copy .. "/cumr", "trim", tostring(member.pid)).code)
    assert.equal(0, as_other(copy .. "/cumr", "limit", "g", "0").code) -- a group of that user's own
    assert.same({ 300 * MIB, 400 * MIB }, { site:held(), site:top().groups[1].budget_bytes })
    assert(os.execute("chown 65534 " .. site.folder))
    contains(site:join():ask("take 1"), "is not a folder of this user's")
  end)
end)
