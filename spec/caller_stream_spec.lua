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
