-- The cache, with the setting limit=SIZE, and with metered=yes under a Quota and Stats. faults=yes
-- puts it under Faults, and trace=ring or trace=FILE under a Trace, which may have stacks=yes.
local cumr = require "cumr"
local env = ...

local mr = cumr.CachingMemoryResource:new(env.device, { limit = env.settings.limit })
if env.settings.metered then
  env.device.default_stream:set_tag("other") -- so that each call looks for its stream's tag
  return cumr.Stats:new(cumr.Quota:new(mr, { limit = "50%", tags = { other = "1GiB" } }))
end
if env.settings.faults then
  return cumr.Faults:new(mr, { nth = math.maxinteger })
end
local trace = env.settings.trace
local options = { path = trace ~= "ring" and trace or nil, stacks = env.settings.stacks ~= nil }
return trace and cumr.Trace:new(mr, options) or mr
