-- An out-of-memory drill: runs a job with its first allocation failing, then its second, and so on,
-- and says where it crashes or leaks.
--   cumr-lua examples/oom_sweep.lua [JOB.lua]
-- A job is a script that gets a resource. It returns nil and a message if it runs out of memory.
-- What it has not closed by then is a leak, even if the collector would find it some day.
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
local nth, problems = 0, 0

repeat
  nth = nth + 1
  faults:configure { nth = nth }
  cumr.collect()
  collectgarbage("stop")
  local known_leaks = #mr:live_allocations()
  local has_survived, message = pcall(job, mr)
  local live, is_last = mr:live_allocations(), faults:counts().injected == 0
  collectgarbage("restart")
  if not has_survived or #live > known_leaks then
    local leak = has_survived and "it leaked what it made at " .. live[#live].where
    local which = is_last and "no allocation" or "allocation " .. nth
    print(("with %s failing, %s"):format(which, leak or "it raised " .. tostring(message)))
    problems = problems + 1
  end
until is_last

print(("%d allocations failed in turn; problems: %d"):format(nth - 1, problems))
os.exit(problems == 0, true)
