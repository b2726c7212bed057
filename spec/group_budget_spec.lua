-- Several processes within one budget. The cache's pages have 20 MiB.
local group = require "spec.support.group"
local helper = require "spec.support.helper"
local job = require "spec.support.job"
local process = require "spec.support.process"

local contains, MIB = helper.contains, 1 << 20
local it_simulated = helper.it_if(job.is_simulated, "the simulator")

local function short(more)
  more = more or {}
  more.CUMR_GROUP_WAIT = "0.1"
  return more
end

-- It holds five blocks of 40 MiB, and drops as many as it is asked for.
local EVICTS = [[
local kept = {}
for index = 1, 5 do kept[index] = assert(mr:allocate(40 << 20)) end
function mr:on_pressure(bytes)
  io.stderr:write("asked for ", bytes >> 20, "\n")
  for _ = 1, math.ceil(bytes / (40 << 20)) do table.remove(kept) end
end
return mr]]

local site

before_each(function()
  site = group.site()
  site:limit("400MiB")
end)

after_each(function()
  local _ <close> = site
end)

describe("a member that needs room", function()
  it("gets the idle memory of one that is doing nothing", function()
    local first, second = site:join():does("take 300MiB", "drop"), site:join()
    for _ = 1, 2 do
      assert.equal(300 * MIB, site:held())
      second:does("take 300MiB", "drop")
      group.soon(function() -- the request goes on once there is enough
        return site:row(first).reserved_bytes == 0
      end)
      assert.equal(300 * MIB, site:row(second).reserved_bytes)
      first, second = second, first
    end
    assert.same({ 0, 0 }, { site:row(first).refusals, site:row(second).refusals })
  end)

  it("leaves the others' idle memory alone while the budget has room", function()
    local first = site:join():does("take 200MiB", "drop")
    site:join():does("take 200MiB")
    assert.equal(200 * MIB, site:row(first).reserved_bytes)
  end)

  for _, class in ipairs { "DeviceMemoryResource", "VirtualMemoryResource",
    "SynchronousMemoryResource" } do
    it("gives and gets on a " .. class, function()
      local policy = site:policy(("return cumr.%s:new(env.device%s)"):format(class,
        class == "DeviceMemoryResource" and ", {}" or ""))
      local cache = site:join():does("take 300MiB", "drop")
      local other = site:join { CUMR_POLICY = policy }:does("take 256MiB")
      assert.same({ 256 * MIB, 256 * MIB }, { site:held(), site:row(other).live_bytes })
      other:does("drop", "sync")
      cache:does("take 400MiB")
    end)
  end

  it("waits for memory that is freed meanwhile", function()
    local first, second = site:join():does("take 300MiB"), site:join():does("take 20MiB")
    second:send("take 300MiB")
    os.execute("sleep 0.1")
    assert.equal(320 * MIB, site:held())
    first:does("drop")
    assert.equal("ok", second.output:read("l"))
  end)

  it("fails at its deadline, and says who holds what", function()
    local first = site:join { CUMR_GROUP_SHARE = "100MiB" }:does("take 300MiB")
    local second = site:join(short()):does("take 20MiB")
    contains(second:ask("take 200MiB"), "out_of_memory: ", "its group has no room",
      "group g has a budget of 400.00 MiB: member[" .. first.pid .. "] holds 300.00 MiB (its share "
      .. "is 100.00 MiB), this process holds 20.00 MiB; the request waited ")
    assert.same({ 1, 320 * MIB }, { site:row(second).refusals, site:held() })
    second:does("take 80MiB")
  end)

  it("waits again for a smaller request right after it has failed", function()
    site:join():does("take 300MiB")
    local second = site:join(short())
    second:send("take 300MiB")
    second:send("take 200MiB")
    for _ = 1, 2 do
      contains(second.output:read("l"), "the request waited")
    end
  end)

  it("is never refused while the others keep freeing", function()
    local policy = site:policy "return cumr.SynchronousMemoryResource:new(env.device)"
    local members = {}
    for index = 1, 4 do
      members[index] = site:join { CUMR_POLICY = policy }:does("take 0")
    end
    for _, member in ipairs(members) do
      member:send(("take 250MiB\ndrop\n"):rep(500) .. "sync")
    end
    for _, member in ipairs(members) do
      for _ = 1, 1001 do
        assert.equal("ok", member.output:read("l"))
      end
    end
  end)

  for name, options in pairs { budget = {}, cap = { CUMR_GROUP_CAP = "300MiB" } } do
    it("first reuses what its other resources have idle, at the " .. name, function()
      options.CUMR_POLICY = site:policy [[
        local other = cumr.keep(env, "other", cumr.CachingMemoryResource, env.device)
        other:allocate(280 << 20):close()
        function mr:on_exhausted() error "there was idle memory" end
        return mr]]
      options.CUMR_GROUP_WAIT = "0"
      site:join(options):does("take 280MiB")
    end)
  end

  it("does not wait for what the others could never give", function()
    site:join { CUMR_GROUP_SHARE = "100MiB" }:does("take 200MiB")
    local asker = site:join { CUMR_GROUP_WAIT = "86400" }
    for _, size in ipairs { "380MiB", "1GiB", "1PiB" } do
      assert.matches("^out_of_memory: .* holds 200.00 MiB [^;]*$", asker:ask("take " .. size))
    end
  end)

  it("asks nobody with a wait of 0", function()
    site:join():does("take 300MiB", "drop")
    contains(site:join { CUMR_GROUP_WAIT = "0" }:ask("take 200MiB"), "out_of_memory")
    assert.equal(300 * MIB, site:held())
  end)

  it("tries its own on_exhausted after the idle memory, and before it waits", function()
    local policy = site:policy [[
      local spare = assert(mr:allocate(100 << 20))
      local quota = cumr.Quota:new(mr)
      function quota:on_exhausted()
        io.stderr:write("evicts\n")
        spare:close()
        return true
      end
      return quota]]
    local first = site:join():does("take 200MiB", "drop")
    local second = site:join { CUMR_POLICY = policy, CUMR_GROUP_WAIT = "86400" }
    second:does("take 200MiB")
    assert.equal("", site:errors())
    first:does("take 100MiB")
    second:does("take 100MiB")
    assert.equal("evicts\n", site:errors())
  end)

  it("waits outside an override that only passes the failure on", function()
    local policy = site:policy [[
      function mr:allocate(size, stream)
        return cumr.CachingMemoryResource.allocate(self, size, stream) or nil, "no"
      end
      return mr]]
    local first, second = site:join():does("take 300MiB"), site:join { CUMR_POLICY = policy }
    second:does("take 1MiB"):send("take 300MiB")
    os.execute("sleep 0.1")
    assert.equal(0, site:cumr("reload", tostring(second.pid)).code)
    first:does("drop")
    assert.equal("ok", second.output:read("l"))
  end)

  it("gets room to wake and to grow", function()
    local neighbour = site:join()
    local script = site:write("script.lua", [[
      local cumr = require "cumr"
      local mr = cumr.VirtualMemoryResource:new(0)
      local buffer = assert(mr:allocate(200 << 20))
      buffer:write("kept")
      mr:sleep()
      io.stdout:setvbuf("line")
      print(io.open("/proc/self/stat"):read("n"))
      io.read() mr:wake() print(buffer:read(0, 4))
      io.read() print(mr:modify_allocation(buffer, 380 << 20).size >> 20)]])
    local sleeper = site:join { process.cumr_lua, [0] = script }
    neighbour:does("take 400MiB", "drop")
    assert.equal("kept", sleeper:ask(""))
    neighbour:does("take 200MiB", "drop")
    assert.equal("380", sleeper:ask(""))
  end)

  it_simulated("asks the others when the device itself is full", function()
    site:limit("none")
    local first = site:join():does("take 300MiB", "drop")
    local second = site:join():does("memory 100MiB", "take 80MiB")
    contains(second:ask("take 80MiB"), "the device has too little free", "group g has no budget")
    assert.equal(0, site:row(first).reserved_bytes)
  end)
end)

describe("a policy under pressure", function()
  it("hears what is missing, and evicts while its host does nothing", function()
    local holder = site:join { CUMR_POLICY = site:policy(EVICTS) }:does("take 0")
    site:join():does("take 280MiB")
    assert.equal("asked for 80\n", site:errors())
    assert.equal(120 * MIB, site:row(holder).reserved_bytes)
  end)

  it("hears nothing if idle memory is enough", function()
    site:join { CUMR_POLICY = site:policy(EVICTS) }:does("take 200MiB", "drop")
    site:join():does("take 200MiB")
  end)

  it("is asked for no more than it has beyond its share", function()
    site:join():does("take 100MiB")
    local holder = site:join { CUMR_POLICY = site:policy(EVICTS), CUMR_GROUP_SHARE = "160MiB" }
    holder:does("take 0")
    contains(site:join { CUMR_GROUP_WAIT = "1" }:ask("take 200MiB"), "out_of_memory")
    assert.equal("asked for 40\n", site:errors())
    assert.equal(160 * MIB, site:row(holder).reserved_bytes)
  end)

  it("is the only one that hears if it gives enough", function()
    for _ = 1, 2 do
      site:join { CUMR_POLICY = site:policy(EVICTS) }:does("take 0")
    end
    site:join():does("take 80MiB")
    assert.equal("asked for 80\n", site:errors())
    assert.equal(400 * MIB, site:held())
  end)

  it("may be slow, while its process goes on answering", function()
    local gate = site:write("gate", "")
    local policy = site:policy(([[
      function mr:on_pressure()
        io.stderr:write("begins\n")
        os.execute("while [ -e %s ]; do sleep 0.02; done")
      end
      return mr]]):format(gate))
    local holder, asker = site:join { CUMR_POLICY = policy }:does("take 300MiB"), site:join()
    asker:send("take 200MiB")
    group.soon(function()
      return site:errors() == "begins\n"
    end)
    assert.is_true(site:row(holder).answered)
    holder:does("drop")
    local answer = asker.output:read("l")
    assert(os.remove(gate))
    assert.equal("ok", answer)
  end)

  it("may fail, and serves on", function()
    local policy = site:policy 'function mr:on_pressure() error "not now" end return mr'
    local holder = site:join { CUMR_POLICY = policy }:does("take 300MiB")
    contains(site:join { CUMR_GROUP_WAIT = "0.8" }:ask("take 200MiB"), "out_of_memory")
    contains(site:errors(), "on_pressure", "not now")
    holder:does("drop", "take 400MiB")
  end)

  it("hears at its next call if the state is the host's own", function()
    local script = site:write("script.lua", [[
      local cumr = require "cumr"
      local mr = cumr.CachingMemoryResource:new(0)
      local buffer = assert(mr:allocate(300 << 20))
      function mr:on_pressure() buffer = nil end
      io.stdout:setvbuf("line")
      print(io.open("/proc/self/stat"):read("n"))
      while buffer do cumr.poll() os.execute("sleep 0.01") end
      io.read()]])
    site:join { process.cumr_lua, [0] = script }
    site:join():does("take 400MiB")
  end)
end)

describe("a share", function()
  it("is kept free for its member, and nobody asks that for it", function()
    local owner = site:join(short { CUMR_GROUP_SHARE = "200MiB" }):does("take 100MiB", "drop")
    local other = site:join(short()):does("take 200MiB")
    contains(other:ask("take 20MiB"), "holds 100.00 MiB (its share is 200.00 MiB)")
    assert.equal(100 * MIB, site:row(owner).reserved_bytes)
    owner:does("take 200MiB")
    other:does("drop")
  end)

  it("is refused if the budget has no room for it", function()
    site:join { CUMR_GROUP_SHARE = "300MiB" }:does("take 0")
    assert.equal("refused: group g cannot guarantee a share of 200.00 MiB: its budget is 400.00 "
      .. "MiB, and the other members' shares are 300.00 MiB",
      site:join { CUMR_GROUP_SHARE = "200MiB" }:ask("take 0"))
    assert.equal(1, site:top().groups[1].members)
  end)

  it("is not taken by a process that uses no device", function()
    site:join { CUMR_GROUP_SHARE = "400MiB" }:does("join g")
    site:join():does("take 400MiB")
  end)
end)

describe("a cap", function()
  it("refuses at once, and troubles nobody", function()
    site:join():does("take 200MiB", "drop")
    local capped = site:join { CUMR_GROUP_CAP = "100MiB", CUMR_GROUP_WAIT = "86400" }
    capped:does("take 100MiB")
    contains(capped:ask("take 200MiB"), "the process is at its limit",
      "a cap of 100.00 MiB for this process")
    assert.same({ 300 * MIB, 100 * MIB }, { site:held(), site:row(capped).limit_bytes })
  end)
end)

describe("joining late", function()
  it("counts what the process holds, until it leaves", function()
    local member = site:start {}:does("take 100MiB", "join g", "join g")
    assert.equal(100 * MIB, site:held())
    contains(member:ask("join h"), "this process is in group g")
    member:does("leave", "take 1GiB")
    assert.equal(0, site:held())
    contains(member:ask("join g"), "refused: this process holds 1.11 GiB of device 0 already")
    member:does("take 1GiB")
    assert.is_nil(site:row(member).group)
  end)
end)

describe("cumr limit", function()
  it("raises a budget for running members, and lifts it", function()
    local member = site:join():does("take 400MiB")
    contains(site:limit("1GiB"), "group g has a budget of 1 GiB on each device\n",
      "400 MiB is held")
    member:does("take 600MiB")
    contains(site:limit("none"), "group g has no budget")
    member:does("take 1GiB")
  end)

  it("removes a group that has neither a budget nor members", function()
    local member = site:join():does("take 1")
    site:limit("none")
    assert.equal(0, site:cumr("trim", "g").code)
    member:finish()
    site:limit("none")
    contains(site:cumr("trim", "g").stderr, "there is no group g")
  end)

  it("gives a budget to a group that had none", function()
    local member = site:start { CUMR_GROUP = "h" }:does("take 500MiB", "drop")
    assert.equal(0, site:cumr("limit", "h", "100MiB").code)
    contains(member:ask("take 200MiB"), "group h has a budget of 100.00 MiB")
  end)

  it("gets back idle memory, and then has policies evict", function()
    site:join { CUMR_POLICY = site:policy(EVICTS) }:does("take 200MiB", "drop")
    contains(site:limit("120MiB"), "120 MiB is held, and 280 MiB came back")
    assert.equal("asked for 80\n", site:errors())
  end)

  it("says what is still over, which goes back once it is free", function()
    local member = site:join(short { CUMR_GROUP_SHARE = "200MiB" }):does("take 300MiB")
    local result = site:cumr("limit", "g", "100MiB", "--wait", "0.1")
    assert.equal(2, result.code)
    contains(result.stdout, ("still 200 MiB over: member[%d] holds 300.00 MiB"):format(member.pid),
      "shares add up to 200 MiB")
    contains(site:cumr("top").stdout, "300 MiB of 100 MiB, 200 MiB over")
    contains(member:ask("take 20MiB"), "out_of_memory")
    member:does("drop")
    group.soon(function()
      return site:held() == 0
    end)
  end)

  it_simulated("takes a share of the device, and one device", function()
    local member = site:join():does("devices 2", "memory 10GiB")
    site:limit("10%")
    contains(site:cumr("top").stdout, "0 B of 10% of the device; 0 members")
    member:does("take 1000MiB", "device 1", "take 1000MiB", "drop")
    local groups = site:top().groups
    assert.same({ 1 << 30, 1 << 30 }, { groups[1].budget_bytes, groups[2].budget_bytes })
    site:limit("2GiB", "--device", groups[2].uuid:upper())
    site:limit("100MiB", "--device=0")
    contains(site:limit("1GiB", "--device", (groups[2].uuid:gsub("%x$", "f"))),
      "no member has used")
    member:does("take 2000MiB", "device 0")
    contains(member:ask("take 120MiB"), "a budget of 100.00 MiB")
    site:limit("3GiB")
    member:does("take 3000MiB")
  end)

  it("refuses a mistake by its name, and changes nothing", function()
    for cause, words in pairs {
      ["name a group and a size"] = { "g" },
      ["less than a page of 2 MiB; give a unit"] = { "g", "8" },
      ["write a size as one word"] = { "g", "8", "GiB" },
      ["has an unknown unit"] = { "g", "8GoB" },
      ["not a share from"] = { "g", "120%" },
      ['the group is "../g"'] = { "../g", "1GiB" },
      ["is not just a number"] = { "123", "1GiB" },
      ["a whole UUID"] = { "g", "1GiB", "--device", "GPU-12" },
      ["device 99 does not exist"] = { "g", "1GiB", "--device", "99" },
      ["write seconds"] = { "g", "1GiB", "--wait", "soon" },
    } do
      local result = site:cumr("limit", table.unpack(words))
      assert.same({ 1, "" }, { result.code, result.stdout })
      contains(result.stderr, cause)
    end
    assert.equal(400 * MIB, site:top().groups[1].budget_bytes)
  end)
end)

describe("the variables", function()
  it("may have blanks around them, or be empty", function()
    local member = site:start { CUMR_GROUP = " g\r", CUMR_GROUP_SHARE = "0.1 GB\r",
      CUMR_GROUP_WAIT = " .5s\r", CUMR_GROUP_CAP = "" }:does("take 1")
    assert.same({ "g", 100000000 }, { site:row(member).group, site:row(member).share_bytes })
    assert.is_nil(site:row(site:start { CUMR_GROUP = "" }:does("take 1")).group)
  end)

  it("fail the first use of a device if they are wrong", function()
    for cause, variables in pairs {
      ['CUMR_GROUP is "a b"'] = { CUMR_GROUP = "a b" },
      ["CUMR_GROUP_SHARE must be a size"] = { CUMR_GROUP_SHARE = "50%" },
      ["CUMR_GROUP_CAP \"8\" is less than a page"] = { CUMR_GROUP_CAP = "8" },
      ["is more than the cap"] = { CUMR_GROUP_SHARE = "2GiB", CUMR_GROUP_CAP = "1GiB" },
      ['CUMR_GROUP_WAIT is "1,5"'] = { CUMR_GROUP_WAIT = "1,5" },
      ["must be an absolute path"] = { CUMR_DIR = "here" },
      ["CUMR_DIR is none"] = { CUMR_DIR = "none" },
      ["cannot make /no/such"] = { CUMR_DIR = "/no/such" },
    } do
      variables.CUMR_GROUP = variables.CUMR_GROUP or "g"
      contains(site:start(variables):ask("take 1"), cause)
    end
  end)

  it("do not reach a replay", function()
    site:limit("0")
    local env = { CUMR_GROUP = "g", CUMR_DIR = site.files.path }
    local result = process.run { job.cumr, "replay", "spec/fixtures/trace-v1.csv", env = env }
    assert.same({ 0, "" }, { result.code, result.stderr })
  end)
end)
