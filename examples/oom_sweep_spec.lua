local process = require "spec.support.process"

local function sweep(job)
  return process.run { process.cumr_lua, "examples/oom_sweep.lua", job, env = process.same_backend }
end

describe("an out-of-memory sweep", function()
  it("passes a job that handles every failure", function()
    process.prints("2 allocations failed in turn; problems: 0\n", sweep())
  end)

  it("finds the failure that a job crashes on, and the one that it leaks on", function()
    local job <close> = process.file [[
      local mr = ...
      mr:allocate(100):close()
      weights = mr:allocate(200)
      local scratch <close> = weights and mr:allocate(300)
      if not scratch then return nil, "no memory" end
      weights:close()]]
    local result = sweep(job.path)
    assert.equal(1, result.code)
    assert.matches("^with allocation 1 failing, it raised [^\n]*:2: attempt", result.stdout)
    assert.matches("\nwith allocation 3 failing, it leaked what it made at [^\n]*:3", result.stdout)
    assert.matches("\n3 allocations failed in turn; problems: 2\n$", result.stdout)
  end)

  it("finds a buffer that an error path leaves to the collector", function()
    local job <close> = process.file [[
      local mr = ...
      local first = mr:allocate(10)
      local second <close> = first and mr:allocate(10)
      if not second then return nil, "no memory" end
      first:close()]]
    assert.matches("^with allocation 2 failing, it leaked what it made at [^\n]*:2[^\n]*\n"
      .. "2 allocations failed in turn; problems: 1\n$", sweep(job.path).stdout)
  end)

  it("blames no allocation for a job that is broken anyway", function()
    local job <close> = process.file "local _ <close> = (...):allocate(10) error('broken', 0)"
    assert.matches("\nwith no allocation failing, it raised broken\n1 ", sweep(job.path).stdout)
  end)
end)
