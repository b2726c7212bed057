local job = require "spec.support.job"
local process = require "spec.support.process"

describe("threads that take every kind of memory at random under cumr run", function()
  for seed, options in ipairs {
    {},
    { "--policy", "cache" },
    { "--policy", "spec/bench/scripted_policy.lua", "--setting", "script=both" },
  } do
    it("keep the limit, their data and a whole trace: " .. (options[2] or "counted"), function()
      local folder <close> = job.folder_for_files()
      local log = folder.path .. "/log.csv"
      job.passes({ "--trace", log, table.unpack(options) }, "model", tostring(seed))
      local figures = require("spec.support.replay").figures_of(
        process.run { job.cumr, "replay", log, "--json" }).log
      assert.same({ 0, 0 }, { figures.unmatched_frees, figures.never_freed })
      assert.is_true(figures.allocations > 100)
    end)
  end
end)
