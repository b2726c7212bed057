local cumr = require "cumr"
local gate = require "gate"

local Pool, from_handle = cumr.DeviceMemoryResource, cumr.Buffer.from_handle

describe("a Buffer that an allocate makes for a Lua caller", function()
  local device = cumr.device(0)

  local forms = {
    ["an adopted slice"] = function(self, size)
      return self:adopt(self.slab:slice(0, size))
    end,
    ["an adopted slice from before"] = function(self)
      return self:adopt(self.piece)
    end,
    ["a wrapped pointer"] = function(self, size)
      return from_handle(self.slab.ptr, size, { mr = self, owner = self.slab })
    end,
  }

  for name, make in pairs(forms) do
    for _, is_default in ipairs { false, true } do
      local which = is_default and "the default stream" or "the caller's stream"
      it("is released on " .. which .. " if it is " .. name, function()
        local upstream <close> = Pool:new(device)
        local mr <close> = cumr.Adaptor:new(upstream)
        local slabs <close>, seen = device:create_stream(), nil
        local callers <close> = device:create_stream()
        local slab <close> = upstream:allocate(4096, slabs)
        local piece <close> = slab:slice(256, 256)
        mr.slab, mr.piece = slab, piece
        function mr.allocate(self, size, _)
          return (make(self, size))
        end
        function mr.deallocate(self, ptr, size, stream)
          seen = stream
          return cumr.Adaptor.deallocate(self, ptr, size, stream)
        end
        mr:allocate(256, not is_default and callers or nil):close()
        assert.equal(is_default and device.default_stream or callers, seen)
      end)
    end
  end

  it("keeps its slab from being reused before the caller's work is done", function()
    local upstream <close> = Pool:new(device, {})
    local mr <close> = cumr.Adaptor:new(upstream)
    local slow <close> = device:create_stream()
    local slab = upstream:allocate(4096)
    function mr:allocate(size, _)
      return self:adopt(slab:slice(0, size))
    end
    slab:fill(0)
    device:sync()
    local open = gate.hold(slow.handle)
    local piece = mr:allocate(256, slow)
    piece:fill(1, slow)
    piece:close()
    slab:close()
    local successor <close> = upstream:allocate(4096)
    successor:fill(2)
    assert.is_true(open())
    device:sync()
    assert.equal("\2", successor:read(0, 1))
  end)
end)

describe("the stream of a request", function()
  local device = cumr.device(0)
  local upstream, slab, stream, other, released

  local function carve(self, size)
    return self:adopt(slab:slice(0, size))
  end

  local function note_release(self, ptr, size, on)
    table.insert(released, on)
    return cumr.Adaptor.deallocate(self, ptr, size, on)
  end

  local function resource(allocate)
    local mr = cumr.Adaptor:new(upstream)
    mr.allocate, mr.deallocate = allocate, note_release
    return mr
  end

  local function hand_made_class(allocate)
    local Class = { allocate = allocate, deallocate = note_release }
    Class.__index = Class
    return setmetatable(Class, { __index = cumr.Adaptor })
  end

  before_each(function()
    upstream, released = Pool:new(0), {}
    stream, other = device:create_stream(), device:create_stream()
    slab = upstream:allocate(4096, other)
  end)

  after_each(function()
    slab:close()
    stream:close()
    other:close()
  end)

  local function nested(depth, self, size)
    return (depth == 0 and carve(self, size) or nested(depth - 1, self, size))
  end

  local overrides = {
    ["ends in a tail call"] = function(self, size, _)
      return carve(self, size)
    end,
    ["has no stream parameter"] = carve,
    ["takes ..."] = function(...)
      return (carve(...))
    end,
    ["assigns to its parameter"] = function(self, size, on)
      on = on and other
      return carve(self, size), on
    end,
    ["goes a hundred calls deep"] = function(self, size)
      return nested(100, self, size)
    end,
    ["works in a coroutine"] = function(self, size)
      return coroutine.wrap(carve)(self, size)
    end,
    ["has no debug information"] = load(string.dump(function(self, size)
      return self:carve(size)
    end, true)),
    ["is a callable table"] = setmetatable({}, {
      __call = function(_, ...)
        return carve(...)
      end,
    }),
  }

  local makers = {
    ["an instance"] = resource,
    ["a hand-made class"] = function(allocate)
      return hand_made_class(allocate):new(upstream)
    end,
    ["a hand-made instance"] = function(allocate)
      local mr = setmetatable({}, hand_made_class(allocate))
      mr:init(upstream)
      return mr
    end,
  }

  for how, allocate in pairs(overrides) do
    for whose, make in pairs(makers) do
      it(("reaches the block when the allocate of %s %s"):format(whose, how), function()
        local mr = make(allocate)
        mr.carve = carve
        mr:allocate(256, stream):close()
        mr:allocate(256):close()
        assert.same({ stream.id, device.default_stream.id }, { released[1].id, released[2].id })
      end)
    end
  end

  it("reaches a block that the base allocated without it", function()
    local mr = resource(function(self, size)
      return cumr.Adaptor.allocate(self, size)
    end)
    mr:allocate(256, stream):close()
    assert.equal(stream, released[1])
  end)

  it("gives way to a stream that the script has set", function()
    local mr = resource(function(self, size)
      local buffer = carve(self, size)
      buffer:set_deallocation_stream(other)
      return buffer
    end)
    mr:allocate(256, stream):close()
    assert.equal(other, released[1])
  end)

  it("is each coroutine's own, and nobody's while that is suspended", function()
    local mr = resource(function(self, size)
      coroutine.yield()
      carve(self, size):close()
    end)
    local first, second = coroutine.wrap(mr.allocate), coroutine.wrap(mr.allocate)
    first(mr, 256, stream)
    second(mr, 256)
    carve(mr, 256):close()
    first()
    second()
    assert.same({ other.id, stream.id, device.default_stream.id }, {
      released[1].id,
      released[2].id,
      released[3].id,
    })
  end)

  it("is forgotten when the override raises, in a coroutine too", function()
    local mr = resource(function()
      error("no thanks")
    end)
    local thread = coroutine.create(mr.allocate)
    assert.is_false((pcall(mr.allocate, mr, 256, stream)))
    assert.is_false((coroutine.resume(thread, mr, 256, stream)))
    carve(mr, 256):close()
    assert.equal(other, released[1])
  end)

  it("is not taken from a function that only looks like an override", function()
    local function lookalike(self, size, _)
      return (carve(self, size))
    end
    lookalike(resource(), 256, stream):close()
    assert.equal(other, released[1])
  end)
end)

describe("a fallback with `or` whose every part fails", function()
  local function failing_policy(allocate)
    local mr = cumr.Adaptor:new(Pool:new(0))
    mr.allocate = allocate
    return mr
  end

  local function either(self, size)
    return self.upstream:allocate(size) or self.upstream:allocate(size)
  end

  local function assert_out_of_memory(buffer, message, code)
    assert.is_nil(buffer)
    assert.matches("cannot allocate", message)
    assert.equal("out_of_memory", code)
  end

  it("gives C the last failure", function()
    assert_out_of_memory(cumr.Adaptor:new(failing_policy(either)):allocate(1 << 60))
  end)

  it("passes the last failure through adopt", function()
    local mr = failing_policy(function(self, size)
      return self:adopt(either(self, size))
    end)
    assert_out_of_memory(mr:allocate(1 << 60))
  end)
end)
