-- The plain cache, with no override. At its end it prints the process's peak host memory.
local cumr = require "cumr"
local env = ...

local mr = cumr.CachingMemoryResource:new(env.device)
mr.at_end = setmetatable({}, {
  __gc = function()
    local status <close> = assert(io.open("/proc/self/status"))
    print("host_kib " .. status:read("a"):match("VmHWM:%s*(%d+)"))
  end,
})
return mr
