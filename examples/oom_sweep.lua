-- An out-of-memory drill: runs a job with its first allocation failing, then its second, and so on,
-- and says where it crashes or leaks.
--   cumr-lua examples/oom_sweep.lua [JOB.lua]
-- A job is a script that gets a resource. It returns nil and a message if it runs out of memory.
local cumr = require "cumr"

---@param mr cumr.MemoryResource
local function sample_job(mr)
  local input <close>, message = mr:allocate(4096)
  if not input then
    return nil, message
  end
  local output <close> = mr:allocate(4096) or input:slice(0, input.size) -- or else in place
  input:copy_to(output)
  return true
end

local job = arg[1] and assert(loadfile(arg[1])) or sample_job
local faults = cumr.Faults:new(cumr.CachingMemoryResource:new(0))
local mr = cumr.Stats:new(faults, { track_live = true })
local nth, problems, known_leaks = 0, 0, 0

repeat
  nth = nth + 1
  faults:configure { nth = nth }
  local has_survived, message = pcall(job, mr)
  cumr.collect()
  local live = mr:live_allocations()
  if not has_survived or #live > known_leaks then
    local leak = has_survived and "it leaked what it made at " .. live[#live].where
    print(("with allocation %d failing, %s"):format(nth, leak or "it raised " .. tostring(message)))
    problems = problems + 1
  end
  known_leaks = #live
until faults:counts().injected == 0

print(("%d allocations failed in turn; problems: %d"):format(nth - 1, problems))
os.exit(problems == 0, true)
