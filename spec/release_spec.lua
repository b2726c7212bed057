local cumr = require "cumr"
local helper = require "spec.support.helper"

local MiB = helper.MiB

local origins = {
  allocate = function(mr, size, stream)
    return assert(mr:allocate(size, stream))
  end,
  from_handle = function(mr, size, stream)
    local ptr = assert(mr:allocate(size)):detach()
    return cumr.Buffer.from_handle(ptr, size, { mr = mr, stream = stream })
  end,
}

local derivations = {
  extend = function(Base)
    return Base:extend("Sub")
  end,
  ["a hand-made metatable"] = function(Base)
    return setmetatable({}, { __index = Base })
  end,
}

-- in_use tells what the driver has given out, in a unit that is 0 when all is back.
local sources = {
  { name = "DeviceMemoryResource", pool = "a new pool", options = {}, in_use = helper.used_bytes },
  { name = "DeviceMemoryResource", pool = "the device's pool", in_use = helper.used_bytes },
  {
    name = "VirtualMemoryResource",
    in_use = function()
      local live = cumr.live()
      return live.reservations + live.physical_allocations
    end,
  },
}

local function check_one_release(source, derive, origin, ending)
  local Base, calls = cumr[source.name], {}
  local Sub = derive(Base)
  function Sub:deallocate(ptr, size, stream)
    table.insert(calls, { self, ptr, size, stream, math.type(ptr), math.type(size) })
    return Base.deallocate(self, ptr, size, stream)
  end
  local device = cumr.device(0)
  local mr, stream, size = Sub:new(device, source.options), device:create_stream(), MiB + 24
  local idle, ptr = source.in_use(mr), nil

  ending.release(function()
    local buffer = origin(mr, size, stream)
    ptr = buffer.ptr
    assert.is_true(source.in_use(mr) > idle)
    assert.equal(0, #calls)
    return buffer
  end)

  assert.equal(1, #calls)
  assert.equal(mr, table.remove(calls[1], 1))
  assert.same({ ptr, size, stream, "integer", "integer" }, calls[1])
  assert.equal(idle, source.in_use(mr))
  cumr.collect()
  assert.equal(1, #calls)
end

for _, source in ipairs(sources) do
  for derivation, derive in pairs(derivations) do
    local on = source.pool and " on " .. source.pool or ""
    describe(("a %s subclass%s, made with %s,"):format(source.name, on, derivation), function()
      for name, origin in pairs(origins) do
        for _, ending in ipairs(helper.endings) do
          it(("sees one release of a buffer from %s on %s"):format(name, ending.name), function()
            check_one_release(source, derive, origin, ending)
          end)
        end
      end
    end)
  end
end

describe("a release", function()
  it("happens once, however many ways the buffer is let go", function()
    local mr = helper.recording_pool()
    helper.drop(function()
      local buffer <close> = mr:allocate(256)
      buffer:close()
      buffer:close()
    end)
    cumr.collect()
    assert.equal(1, #mr.releases)
  end)

  it("happens when an error leaves the scope, and the error goes on", function()
    local mr, failure = helper.recording_pool(), {}
    helper.raises_value(failure, function()
      local _ <close> = mr:allocate(256)
      error(failure)
    end)
    assert.equal(1, #mr.releases)
  end)

  it("happens when a suspended coroutine that has the buffer is closed or collected", function()
    local mr = helper.recording_pool()
    local function start()
      local thread = coroutine.create(function()
        local _ <close> = mr:allocate(256)
        coroutine.yield()
      end)
      assert(coroutine.resume(thread))
      return thread
    end
    assert(coroutine.close(start()))
    assert.equal(1, #mr.releases)
    helper.drop(start)
    cumr.collect()
    assert.equal(2, #mr.releases)
  end)

  it("reaches a resource whose coroutine has been collected", function()
    local buffer = coroutine.wrap(function()
      return helper.recording_pool():allocate(256)
    end)()
    cumr.collect()
    local mr = buffer.memory_resource
    buffer:close()
    assert.equal(1, #mr.releases)
  end)

  it("finds its buffer closed already, so closing it again there does nothing", function()
    local mr = cumr.DeviceMemoryResource:new(0)
    local buffer, states = mr:allocate(256), {}
    function mr:deallocate(...)
      table.insert(states, buffer.is_closed)
      buffer:close()
      return cumr.DeviceMemoryResource.deallocate(self, ...)
    end
    buffer:close()
    assert.same({ true }, states)
  end)

  it("of an empty buffer reaches no override", function()
    for _, Base in ipairs { cumr.DeviceMemoryResource, cumr.VirtualMemoryResource } do
      local mr, allocations = helper.recording(Base):new(0), helper.counter()
      local empty = assert(mr:allocate(0))
      assert.same({ 0, 0, "", 0 }, { empty.ptr, empty.size, empty:read(), allocations() })
      assert.equal(mr, empty.memory_resource)
      empty:close()
      assert.same({}, mr.releases)
    end
  end)
end)
