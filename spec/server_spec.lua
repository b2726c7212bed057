-- examples/server.c, as a process that gets signals while its policy is edited.
local process = require "spec.support.process"

local program = os.getenv("CUMR_BUILD") .. "/examples/server"
local WORKERS = 4
local NOTHING_LIVE = "live: 0 allocations, 0 pools, 0 streams"
local SAME_POOL = "\nassert(cumr.live().pools == 1 and pool == env.previous.upstream) return mr"

local original = process.read("examples/server_policy.lua")

local function edited(old, new, text)
  text = text or original
  local first, last = text:find(old, 1, true)
  assert(first, "the example no longer has: " .. old)
  return text:sub(1, first - 1) .. new .. text:sub(last + 1)
end

local Server = {}
Server.__index = Server

-- Skips lines up to one that matches either pattern, and returns its captures.
function Server:expect(pattern, other)
  for line in self.output:lines() do
    table.insert(self.lines, line)
    if line:find(pattern) then
      return line:match(pattern)
    elseif other and line:find(other) then
      return line:match(other)
    end
  end
  self.pid = nil
  error(("the server ended before '%s':\n%s"):format(pattern, table.concat(self.lines, "\n")))
end

function Server:signal(name)
  assert(os.execute(("kill -s %s %d"):format(name, self.pid)))
end

function Server:edit(text)
  local file <close> = assert(io.open(self.policy.path, "w"))
  assert(file:write(text))
end

-- Returns the counts that the new script inherited.
function Server:reload()
  self:signal("HUP")
  local granted, refused = self:expect("^so far: (%d+) granted, (%d+) refused")
  assert.equal("reloaded " .. self.policy.path, self:expect("^reloaded .*", "^the old policy.*"))
  return { granted = tonumber(granted), refused = tonumber(refused) }
end

function Server:reload_until_more(name, than)
  local counts
  repeat
    counts = self:reload()
  until counts[name] > than
  return counts
end

-- Returns how many requests it served and rejected.
function Server:stop(signal)
  self:signal(signal)
  local served, rejected = self:expect("^served (%d+) requests and rejected (%d+)$")
  self.pid = nil
  assert.equal(NOTHING_LIVE .. "\n", self.output:read("a"))
  assert.same({ true, "exit", 0 }, { self.output:close() })
  return tonumber(served), tonumber(rejected)
end

function Server:__close()
  local _ <close> = self.policy
  if self.pid then
    self:signal("KILL")
  end
  if io.type(self.output) == "file" then
    self.output:close()
  end
end

-- The time limit turns a server that hangs into a failed test.
local function start(text)
  local server = setmetatable({ policy = process.file(text), lines = {} }, Server)
  local command = "exec timeout -s KILL 120 '%s' '%s' 2>&1"
  server.output = assert(io.popen(command:format(program, server.policy.path)))
  server.pid = tonumber((server:expect("^serving as process (%d+)$")))
  return server
end

describe("examples/server.c", function()
  it("serves by an edited policy after SIGHUP, with the same pool and counts", function()
    local server <close> = start(original)
    local before = server:reload_until_more("granted", 0)
    assert.equal(0, before.refused)

    server:edit(edited('"1MiB"', "0", edited("\nreturn mr", SAME_POOL)))
    local after = server:reload_until_more("refused", 0)
    assert.is_true(after.granted >= before.granted)

    local served, rejected = server:stop("TERM")
    assert.is_true(served >= after.granted and rejected >= after.refused)
    assert.not_matches("failed", table.concat(server.lines, "\n"))
  end)

  it("prints why a reload failed, and serves on by the old policy", function()
    local announcing = [[
      function mr:allocate(size, stream)
        if ASKED then
          ASKED = false
          io.write("the first policy serves\n")
        end
        return Limited.allocate(self, size, stream)
      end
      return mr
    ]]
    local server <close> = start(edited("\nreturn mr", "\n" .. announcing))
    for cause, text in pairs {
      ["'end' expected"] = edited("\nreturn mr", "\ndo return mr"),
      ["size"] = edited('"1MiB"', '"plenty"'),
      ["must be a resource"] = edited("\nreturn mr", "\nreturn counts"),
    } do
      server:edit(text)
      server:signal("HUP")
      assert.matches(cause, server:expect("^the old policy serves on: (.*)"), 1, true)
    end

    -- Only the policy in service can answer what this failing script asks.
    server:edit("ASKED = true error('not yet')")
    server:signal("HUP")
    server:expect("^the first policy serves$")

    server:edit(original)
    server:reload()
    local served, rejected = server:stop("INT")
    assert.same({ true, 0 }, { served > 0, rejected })
  end)

  it("fails the requests that a bug in its policy hits, and recovers at the next reload", function()
    local server <close> = start(edited("counts.in_use - size", "counts.typo - size"))
    server:expect("^a request failed: deallocate: .*'typo'")
    server:edit(original)
    -- With more granted than there are workers, one of those requests has ended.
    server:reload_until_more("granted", server:reload().granted + WORKERS)
    assert.is_true(server:stop("TERM") > 0)
  end)

  it("says why it cannot start", function()
    local result = process.run { program, "examples/absent.lua" }
    assert.same({ 1, "" }, { result.code, result.stdout })
    assert.matches("cannot open examples/absent.lua", result.stderr, 1, true)
  end)
end)
