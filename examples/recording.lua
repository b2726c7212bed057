-- A pool that records every release, however it comes about.
local cumr = require "cumr"

local Base = cumr.DeviceMemoryResource
local Recording = Base:extend("Recording")

function Recording:init(device, options)
  Base.init(self, device, options)
  self.freed = {}
end

function Recording:deallocate(ptr, size, stream)
  table.insert(self.freed, size)
  return Base.deallocate(self, ptr, size, stream)
end

local device = cumr.device(0)
local stream = device:create_stream()
local mr = Recording:new(device)

local greeting = assert(mr:allocate(1024, stream))
greeting:write("hello")
print(greeting:read(0, 5) .. " from " .. device.name)
greeting:close() -- by hand

do
  local scratch <close> = assert(mr:allocate(2048, stream)) -- at the end of the block
  scratch:fill(0)
end

assert(mr:allocate(4096, stream)) -- by the collector
cumr.collect()

print("freed: " .. table.concat(mr.freed, ", "))
print("live allocations: " .. cumr.live().allocations)
