-- Sleep in a group, and from outside.
local group = require "spec.support.group"
local helper = require "spec.support.helper"

local MIB = 1 << 20
local site

before_each(function()
  site = group.site()
  site:limit("24MiB")
end)

after_each(function()
  local _ <close> = site
end)

local function join(more)
  local policy = site:policy([[
    mr:set_limit("256MiB")
    cumr.let_sleep("open/*", { from_outside = true })
    cumr.let_sleep("own")
    ]] .. (more or "") .. " return mr")
  return site:join { CUMR_POLICY = policy, CUMR_GROUP_WAIT = more and "0.2" }
end

local function outcome(...)
  local result = site:cumr(...)
  return { result.code, ((result.stdout .. result.stderr):gsub("%[%d+%]", "")) }
end

describe("cumr sleep and cumr wake", function()
  it("move a tag, whose bytes then count against no budget", function()
    local member = join():does("tag open/a", "take 16MiB", "tag own", "take 2MiB")
    local pid = tostring(member.pid)
    assert.same({ 0, "member put 16 MiB to sleep\n" }, outcome("sleep", pid, "open/a"))
    assert.same({ 2 * MIB, 16 * MIB }, { site:held(), site:row(member).sleeping_bytes })
    helper.contains(site:cumr("top").stdout, "asleep 16 MiB")
    helper.contains(site:cumr("metrics").stdout, "cumr_process_sleeping_bytes{")
    site:join():does("take 20MiB", "drop") -- idle memory, which the wake has to ask for
    assert.same({ 0, "member woke 16 MiB\n" }, outcome("wake", pid))
    assert.same({ 18 * MIB, 0 }, { site:held(), site:row(member).sleeping_bytes })
    assert.same({ 0, "member put 16 MiB to sleep\n" }, outcome("sleep", pid))
  end)

  it("leave all asleep if the group has no room, and tell the script so", function()
    local member = join([[function mr:on_exhausted(_, _, _, shortage)
      io.stderr:write(shortage.limit, " ", shortage.missing >> 20, "\n")
    end]]):does("tag open/a", "take 16MiB")
    assert.equal(0, outcome("sleep", "g")[1])
    site:join():does("take 20MiB")
    local result = outcome("wake", tostring(member.pid), "open/a")
    assert.equal(1, result[1])
    helper.contains(result[2], "its group has no room", "holds 20.0", "'open/a' sleeps on")
    helper.contains(site:errors(), "group 12\n")
    assert.equal(16 * MIB, site:row(member).sleeping_bytes)
  end)

  it("touch only what the policy allows, and name each mistake", function()
    local pid = tostring(join():does("tag own", "take 2MiB").pid)
    for message, words in pairs {
      ["does not allow this for 'own'"] = { "sleep", pid, "own" },
      ["does not allow this for any tag"] = { "wake", tostring(site:start {}:does("take 1").pid) },
      ["never used the tag 'open/b'"] = { "sleep", pid, "open/b" },
      ["has an empty part"] = { "sleep", pid, "open//" },
      ["the tag is empty"] = { "sleep", pid, "" },
      ["unexpected argument 'b'"] = { "wake", pid, "a", "b" },
    } do
      local result = outcome(table.unpack(words))
      assert.equal(1, result[1])
      helper.contains(result[2], message)
    end
    assert.equal(2 * MIB, site:held())
  end)
end)
