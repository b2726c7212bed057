-- The checks of a policy, in a replay and under cumr check.
local helper = require "spec.support.helper"
local job = require "spec.support.job"
local process = require "spec.support.process"
local replay = require "spec.support.replay"

local MiB, contains = helper.MiB, helper.contains

local function check(...)
  return process.run { job.cumr, "check", ... }
end

local BASE = [[local Base = cumr.CachingMemoryResource
  local mr, kept = cumr.keep(env, "cache", Base, env.device), cumr.keep(env, "kept", {})
  local function wrap(ptr, size) return cumr.Buffer.from_handle(ptr, size, { mr = mr }) end
]]

---A free list by size. key and reuse are more of its code.
local function free_list(key, reuse)
  return BASE .. ([[
    local function list(size, stream)
      local key = size .. " " .. %s
      kept[key] = kept[key] or {}
      return kept[key]
    end
    function mr:allocate(size, stream)
      local entry = table.remove(list(size, stream))
      if not entry then return Base.allocate(self, size, stream) end
      %s
      return wrap(entry.ptr, size)
    end
    function mr:deallocate(ptr, size, stream)
      table.insert(list(size, stream), { ptr = ptr, id = stream.id })
    end
    return mr]]):format(key, reuse or "")
end

---It cuts its blocks from one slab, at those offsets.
local function bump(offset, release)
  return ([[local cache = cumr.CachingMemoryResource:new(0)
    local slab = cumr.VirtualMemoryResource:new(0):allocate(64 << 20)
    local Bump, start, count = cumr.MemoryResource:extend("Bump"), slab.ptr, 0
    local function stale()
      local block <close> = cache:allocate(4 << 20)
      return block.ptr - start
    end
    function Bump:init() self.device = env.device end
    function Bump:allocate(size)
      count = count + 1
      return cumr.Buffer.from_handle(start + %s, size, { mr = self })
    end
    function Bump:deallocate() local _ = slab, cache %s end
    return Bump:new()]]):format(offset, release or "")
end

local LOG = replay.log {
  { "allocate", 1, MiB, 0x70 }, { "allocate", 2, MiB, 0x70 }, { "free", 1, MiB, 0x70 },
  { "allocate", 3, MiB, 0x80 }, { "free", 2, MiB, 0x70 },
}

describe("a planted fault", function()
  for name, case in pairs {
    ["blocks that overlap"] = { bump "count * 256", 3, "overlap", "overlaps the one from" },
    ["a misaligned block"] = { bump "8", 2, "script", "not aligned to 256" },
    ["a block in no memory"] = { bump "(1 << 30)", 2, "unmapped", "not all in mapped memory" },
    ["memory that goes too early"] = { bump("(count == 2 and stale() or count << 21)",
      "env.device:sync() cache:trim()"), 6, "unmapped" },
    ["reuse on another stream"] = { free_list "(stream.is_capturing and tostring {} or '')", 5,
      "unordered", "freed on another stream" },
  } do
    it("of " .. name .. " fails at its line, and under a seed that repeats it", function()
      local policy <close> = replay.policy(case[1])
      local json = replay.run(LOG, "--json", "--policy", policy.path).stdout
      local found = replay.decode(json).policies[1].first_failure
      assert.same({ case[2], case[3] }, { found.line, found.code })
      if not case[4] then
        return
      end
      local result = check(policy.path, "--seed=7", "--runs=3")
      assert.equal(2, result.code)
      contains(found.message, case[4])
      contains(result.stdout, case[4])
      local again = check(policy.path, "--seed", result.stdout:match("%-%-seed (%d+)"))
      assert.equal(result.stdout:gsub("0x%x+", ""), (again.stdout:gsub("0x%x+", "")))
    end)
  end

  for message, code in pairs {
    ["captured"] = BASE .. [[function mr:allocate(size, stream)
      assert(not stream.is_capturing, "captured") return Base.allocate(self, size, stream) end
      return mr]],
    [" graph "] = free_list "stream.id",
    ["that graph can still run"] = BASE .. [[
      local scratch, is_taken = cumr.VirtualMemoryResource:new(0):allocate(1 << 20), false
      function mr:allocate(size, stream)
        if is_taken or size > scratch.size or not stream.is_capturing then
          return Base.allocate(self, size, stream)
        end
        is_taken = true
        return wrap(scratch.ptr, size)
      end
      function mr:deallocate(ptr, size, stream)
        if ptr ~= scratch.ptr then return Base.deallocate(self, ptr, size, stream) end
        is_taken = false
      end
      return mr]],
    ["does it keep what is freed?"] = BASE .. "function mr.deallocate() end return mr",
    ["a graph still uses the kept block"] = process.read("examples/free_list.lua")
      :gsub("not is_capturing and tag or nil", "tag"),
    ["reloading: "] = BASE .. "assert(not env.previous, 'a second time') return mr",
    ["filling the device: "] = BASE .. "function mr.on_exhausted() error('lost') end return mr",
    ["shutting down: "] = BASE .. [[
      KEPT = setmetatable({}, { __gc = function() os.exit(3) end })
      if env.previous then getmetatable(kept.last).__gc = nil end
      kept.last = KEPT return mr]],
  } do
    it("that no log has is found by cumr check: " .. message, function()
      local policy <close> = replay.policy(code)
      local result = check(policy.path)
      assert.equal(2, result.code)
      contains(result.stdout, message)
    end)
  end
end)

describe("a sound policy", function()
  it("may reuse a block on another stream after a wait", function()
    local policy <close> = replay.policy(free_list("''", "env.device:sync()"))
    assert.equal(0, replay.figures(LOG, "--policy", policy.path).policies[1].failures)
  end)

  local shipped = process.run({ "grep", "-l", "this is a policy", "-r", "examples" }).stdout
  for path in ("cache\n" .. shipped):gmatch("[^\n]+") do
    it("such as " .. path .. " passes cumr check", function()
      local result = check(path, "--runs=2")
      assert.same({ 0, "" }, { result.code, result.stderr })
      contains(result.stdout, "no fault in 2 runs")
    end)
  end
end)

describe("cumr check", function()
  it("names what keeps it from checking", function()
    local picky <close> = replay.policy(BASE .. [[function mr:allocate(size, stream)
      if cumr.get_tag() ~= "mine" then return nil, "whose?" end
      return Base.allocate(self, size, stream) end return mr]])
    for message, words in pairs {
      ["no policy is named"] = {},
      ["no/such.lua"] = { "no/such.lua" },
      ['--seed "x" is not a whole number'] = { "cache", "--seed=x" },
      ["has an empty part"] = { "cache", "--tag=a/" },
      ["refused every request"] = { picky.path, "--runs=1" },
    } do
      replay.fails(message, check(table.unpack(words)))
    end
    assert.equal(0, check(picky.path, "--runs=1", "--tag=mine").code)
  end)
end)
