local cumr = require "cumr"
local helper = require "spec.support.helper"

local Pool, raises = cumr.DeviceMemoryResource, helper.raises

-- The calls are written as text, so that each can be the name of its test.
local function run(code, value)
  local device = cumr.device(0)
  local mr, stream = Pool:new(device, {}), device:create_stream()
  local closed = { mr = Pool:new(device), stream = device:create_stream(), buffer = mr:allocate(8) }
  for _, object in pairs(closed) do
    object:close()
  end
  local names = {
    cumr = cumr, Pool = Pool, Virtual = cumr.VirtualMemoryResource, Adaptor = cumr.Adaptor,
    from_handle = cumr.Buffer.from_handle, device = device, mr = mr, stream = stream,
    buffer = mr:allocate(8), closed = closed, x = value,
  }
  cumr.collect() -- what an earlier run left
  local chunk, live = assert(load(code, "=script", "t", names)), cumr.live()
  local ok, message = pcall(chunk)
  assert.is_false(ok, "no error was raised")
  assert.same(live, cumr.live())
  assert.is_false(names.buffer.is_closed)
  assert.matches("^script:1: ", message)
  return message
end

local function refuses(cases)
  for code, fragment in pairs(cases) do
    it("is refused in " .. code, function()
      helper.contains(run(code), fragment)
    end)
  end
end

describe("a bad number", function()
  local causes = {
    { -1, "must not be negative" },
    { math.mininteger, "must not be negative" },
    { -math.huge, "must not be negative" },
    { 1.5, "must be an integer, not fractional" },
    { 0 / 0, "must be a number, got NaN" },
    { 2 ^ 63, "is too large" },
    { math.huge, "is too large" },
    { true, "must be a number" },
    { {}, "must be a number" },
  }
  for code, argument in pairs {
    ["mr:allocate(x)"] = "size",
    ["Adaptor:new(mr):allocate(x)"] = "size",
    ["mr:deallocate(x, 8)"] = "ptr",
    ["mr:deallocate(buffer.ptr, x)"] = "size",
    ["mr:trim(x)"] = "keep",
    ["Pool:new(device, { max_size = x })"] = "max_size",
    ["Pool:new(device, { release_threshold = x })"] = "release_threshold",
    ["mr.attributes.release_threshold = x"] = "release_threshold",
    ["from_handle(x, 8)"] = "ptr",
    ["from_handle(4096, x, { mr = mr })"] = "size",
    ["buffer:slice(x, 1)"] = "offset",
    ["buffer:slice(0, x)"] = "size",
    ["buffer:read(x)"] = "offset",
    ["buffer:read(0, x)"] = "length",
    ["buffer:write('a', x)"] = "offset",
    ["buffer:fill(x)"] = "value",
    ["cumr.size(x)"] = "size",
    ["cumr.sim.fail_call(x)"] = "n",
  } do
    it("is refused by name and cause in " .. code, function()
      for _, case in ipairs(causes) do
        helper.contains(run(code, case[1]), ": " .. argument .. " " .. case[2])
      end
    end)
  end
end)

describe("a value of the wrong type", function()
  refuses {
    ["mr:allocate()"] = "size must be a number, got nil",
    ["mr:allocate('8')"] = "size must be a number, got string",
    ["mr:allocate(8, device)"] = "stream must be a cumr.Stream, got cumr.Device",
    ["mr:deallocate(buffer, 8)"] = "ptr must be a number, got cumr.Buffer",
    ["mr:adopt(buffer.ptr)"] = "buffer must be a cumr.Buffer, got number",
    ["mr.attributes.reuse_allow_opportunistic = 1"] = "opportunistic must be a boolean, got number",
    ["buffer:close(0)"] = "stream must be a cumr.Stream, got number",
    ["buffer:set_deallocation_stream()"] = "stream must be a cumr.Stream, got nothing",
    ["buffer:write(1)"] = "text must be a string, got number",
    ["buffer:copy_to('text')"] = "destination must be a cumr.Buffer, got string",
    ["buffer:copy_from(mr)"] = "source must be a cumr.Buffer, got DeviceMemoryResource",
    ["stream:wait(device)"] = "other must be a cumr.Stream, got cumr.Device",
    ["from_handle(4096, 8, mr.allocate)"] = "options must be a table, got function",
    ["from_handle(4096, 8, { mr = {} })"] = "mr must be a resource, got table",
    ["from_handle(4096, 8, { mr = Pool })"] = "DeviceMemoryResource is a class, not a resource",
    ["from_handle(4096, 8, { mr = mr, stream = 1 })"] = "stream must be a cumr.Stream, got number",
    ["Pool:new(stream)"] = "device must be a cumr.Device or its number, got cumr.Stream",
    ["Pool:new(device, '1GiB')"] = "options must be a table, got string",
    ["Pool:extend(1)"] = "name must be a string, got number",
    ["Pool:allocate(8)"] = "DeviceMemoryResource is a class, not a resource",
    ["mr:new(device)"] = "new must be called on a class, not on an instance",
    ["Adaptor:new()"] = "upstream must be a resource, got nil",
    ["Adaptor:new(device)"] = "upstream must be a resource, got cumr.Device",
  }
end)

describe("a dot for a colon", function()
  local cases = {}
  for code in ([[
    Pool.new(device) Pool.new() Pool.extend('Sub') Pool.init(device) Adaptor.new(mr)
    mr.allocate(8) mr.deallocate(buffer.ptr,8) mr.adopt(buffer) mr.trim() mr.close()
    buffer.close() buffer.read() buffer.write('a') buffer.fill(0) buffer.slice(0,1) buffer.detach()
    buffer.copy_to(buffer) buffer.copy_from(buffer) buffer.set_deallocation_stream(stream)
    stream.sync() stream.wait(stream) stream.close()
    device.create_stream() device.sync() device.memory_info()
  ]]):gmatch("%S+") do
    cases[code] = "':', not '.'"
  end
  refuses(cases)
end)

describe("a closed object", function()
  refuses {
    ["return closed.buffer.ptr"] = "the buffer is closed",
    ["closed.buffer:read()"] = "the buffer is closed",
    ["closed.buffer:write('a')"] = "the buffer is closed",
    ["closed.buffer:fill(0)"] = "the buffer is closed",
    ["closed.buffer:slice(0, 1)"] = "the buffer is closed",
    ["closed.buffer:detach()"] = "the buffer is closed",
    ["closed.buffer:set_deallocation_stream(stream)"] = "the buffer is closed",
    ["buffer:copy_to(closed.buffer)"] = "destination is closed",
    ["buffer:copy_from(closed.buffer)"] = "source is closed",
    ["mr:adopt(closed.buffer)"] = "buffer is closed",
    ["from_handle(4096, 8, { owner = closed.buffer })"] = "owner is closed",
    ["closed.mr:allocate(8)"] = "the resource is closed",
    ["closed.mr:adopt(buffer)"] = "the resource is closed",
    ["closed.mr:trim()"] = "the resource is closed",
    ["Adaptor:new(closed.mr)"] = "upstream is closed",
    ["from_handle(4096, 8, { mr = closed.mr })"] = "mr is closed",
    ["return closed.stream.handle"] = "the stream is closed",
    ["closed.stream:sync()"] = "the stream is closed",
    ["stream:wait(closed.stream)"] = "other is closed",
    ["mr:allocate(8, closed.stream)"] = "stream is closed",
    ["buffer:close(closed.stream)"] = "stream is closed",
    ["buffer:fill(0, closed.stream)"] = "stream is closed",
  }
end)

describe("a range that does not fit", function()
  refuses {
    ["buffer:slice(4, 5)"] = "offset 4 and size 5 are out of bounds for a buffer of 8 bytes",
    ["buffer:slice(9, 0)"] = "offset 9 and size 0 are out of bounds",
    ["buffer:slice(~0 >> 1, ~0 >> 1)"] = "out of bounds",
    ["buffer:slice(2, 4):read(0, 5)"] = "out of bounds for a buffer of 4 bytes",
    ["buffer:read(9)"] = "offset 9",
    ["buffer:read(0, 1 << 60)"] = "out of bounds",
    ["buffer:write('abc', 6)"] = "offset 6 and size 3 are out of bounds",
    ["buffer:copy_to(buffer:slice(0, 4))"] = "the source has 8 bytes and the destination 4",
    ["buffer:slice(0, 4):copy_to(buffer:slice(2, 4))"] = "overlap",
    ["buffer:fill(256)"] = "value must be a byte from 0 to 255, got 256",
    ["buffer:fill('abc')"] = "a pattern has 1, 2 or 4 bytes, not 3",
    ["buffer:slice(1, 4):fill('ab')"] = "must divide the buffer's address and size",
    ["from_handle(0, 8, { mr = mr })"] = "ptr is null",
  }
end)

describe("a missing device", function()
  refuses {
    ["Pool:new()"] = "device must be a cumr.Device or its number, got nil",
    ["Virtual:new()"] = "device must be a cumr.Device or its number, got nil",
    ["cumr.device(cumr.device_count())"] = "does not exist; there",
    ["cumr.device(-1)"] = "device must not be negative",
    ["cumr.device(1 << 32)"] = "device 4294967296 does not exist",
    ["Pool:new(99, {})"] = "device 99 does not exist",
  }
end)

describe("an unknown or read-only name", function()
  refuses {
    ["Pool:new(0, { max = 1 })"] = "option 'max'; the options are max_size, release_threshold",
    ["Pool:new(0, { 1024 })"] = "unknown option '1'",
    ["Pool:new(0, { max_size = '1 XB' })"] = 'max_size: "1 XB" has an unknown unit',
    ["Virtual:new(0, { max_size = 1 })"] = "unknown option 'max_size'",
    ["Adaptor:new(mr, { limit = 1 })"] = "unknown option 'limit'",
    ["device:create_stream { fast = true }"] = "unknown option 'fast'",
    ["from_handle(4096, 8, { resource = mr })"] = "'resource'; the options are mr, owner, stream",
    ["return mr.attributes.used"] = "unknown attribute 'used'; the attributes are",
    ["mr.attributes.used_mem_current = 0"] = "read-only",
    ["mr.attributes.used_mem_high = 1"] = "can only be reset to 0",
    ["buffer.size = 16"] = "cannot set 'size': a cumr.Buffer is read-only",
  }
end)

describe("an init", function()
  for _, name in ipairs { "DeviceMemoryResource", "VirtualMemoryResource", "Adaptor" } do
    it("that skips " .. name .. "'s is told to call it", function()
      local Lazy = cumr[name]:extend("Lazy")
      function Lazy.init() end
      raises(function()
        Lazy:new(0)
      end, "Lazy", "must call " .. name .. ".init")
      raises(function()
        setmetatable({}, { __index = Lazy }):allocate(8)
      end, "Lazy", "must call " .. name .. ".init")
    end)
  end

  it("that calls its base twice is refused", function()
    local Eager, pools = Pool:extend("Eager"), helper.counter("pools")
    function Eager:init()
      Pool.init(self, 0, {})
      Pool.init(self, 0, {})
    end
    raises(function()
      Eager:new()
    end, "already initialized")
    assert.equal(0, pools())
  end)
end)

describe("an allocate override that C calls", function()
  local function slice(mr, offset, size)
    local outer <close> = Pool.allocate(mr, 1024)
    return outer:slice(offset, size)
  end

  for what, case in pairs {
    ["nothing"] = { "must be a cumr.Buffer", function() end },
    ["a pointer"] = { "got number", function() return 4096 end },
    ["a closed Buffer"] = {
      "is closed",
      function(mr)
        local buffer <close> = slice(mr, 0, 256)
        return buffer
      end,
    },
    ["too little"] = { "255 bytes for a request of 256", slice, 0, 255 },
    ["misaligned device memory"] = { "not aligned to 256", slice, 8, 256 },
  } do
    it("may not return " .. what, function()
      local mr, allocations = Pool:new(0), helper.counter()
      function mr:allocate()
        return case[2](self, case[3], case[4])
      end
      local ok, message = pcall(cumr.Adaptor.allocate, cumr.Adaptor:new(mr), 256)
      assert.is_false(ok)
      helper.contains(message, "allocate", case[1])
      assert.equal(0, allocations())
    end)
  end
end)
