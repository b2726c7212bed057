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
      if not weights or not mr:allocate(300) then return nil, "no memory" end
      weights:close()]]
    local result = sweep(job.path)
    assert.equal(1, result.code)
    assert.matches("^with allocation 1 failing, it raised [^\n]*:2: attempt", result.stdout)
    assert.matches("\nwith allocation 3 failing, it leaked what it made at [^\n]*:3", result.stdout)
    assert.matches("\n3 allocations failed in turn; problems: 2\n$", result.stdout)
  end)
end)
