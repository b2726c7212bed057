local cumr = require "cumr"
local helper = require "spec.support.helper"

local Adaptor, Pool = cumr.Adaptor, cumr.DeviceMemoryResource

describe("an adaptor", function()
  for _, ending in ipairs(helper.endings) do
    it("stack sees a block from the outside in, and counts it once, on " .. ending.name, function()
      local log, allocations = {}, helper.counter()
      local function logged(Base, name)
        local Class = Base:extend(name)
        for _, method in ipairs { "allocate", "deallocate" } do
          Class[method] = function(...)
            table.insert(log, name .. " " .. method)
            return Base[method](...)
          end
        end
        return Class
      end
      local inner = logged(Adaptor, "inner"):new(logged(Pool, "pool"):new(0))
      local outer = logged(Adaptor, "outer"):new(inner)
      assert.equal(inner, outer.upstream)
      ending.release(function()
        local buffer = outer:allocate(256)
        assert.equal(outer, buffer.memory_resource)
        assert.equal(1, allocations())
        return buffer
      end)
      assert.same({
        "outer allocate", "inner allocate", "pool allocate",
        "outer deallocate", "inner deallocate", "pool deallocate",
      }, log)
      assert.equal(0, allocations())
    end)
  end

  it("keeps a block from its upstream until it calls its base, or ends", function()
    local pool = helper.recording_pool()
    local adaptor = helper.recording(Adaptor, true):new(pool)
    adaptor:allocate(100):close()
    adaptor:allocate(200):close()
    assert.same({}, pool.releases)
    Adaptor.deallocate(adaptor, table.unpack(adaptor.releases[1]))
    assert.same({ adaptor.releases[1] }, pool.releases)
    adaptor:close()
    assert.same(adaptor.releases, pool.releases)
  end)

  for code, results in pairs {
    refused = { nil, "not today" },
    out_of_memory = { nil, "not today", "out_of_memory" },
  } do
    it("passes on its upstream's failure with the code " .. code, function()
      local upstream = Pool:new(0)
      function upstream.allocate()
        return table.unpack(results, 1, 3)
      end
      assert.same({ nil, "not today", code }, { Adaptor:new(upstream):allocate(256) })
    end)
  end

  it("raises the very value that its upstream's allocate raises", function()
    local upstream, failure = Pool:new(0), {}
    function upstream.allocate()
      error(failure)
    end
    helper.raises_value(failure, function()
      Adaptor:new(Adaptor:new(upstream)):allocate(256)
    end)
  end)

  it("goes on using an upstream that has been closed, overrides and all", function()
    local pool = helper.recording_pool()
    function pool:allocate(size, stream)
      return Pool.allocate(self, size * 2, stream)
    end
    local adaptor = Adaptor:new(pool)
    pool:close()
    adaptor:allocate(256):close()
    assert.equal(512, pool.releases[1][2])
  end)

  it("leaves its upstream open when it is closed", function()
    local pool = Pool:new(0)
    Adaptor:new(pool):close()
    assert.equal(256, pool:allocate(256).size)
  end)
end)

describe("a resource that returns another's Buffer", function()
  local function router(Base, upstream, adopts)
    local mr = helper.recording(Base):new(0)
    function mr:allocate(size, stream)
      if adopts then
        return self:adopt(upstream:allocate(size, stream))
      end
      return upstream:allocate(size, stream)
    end
    return mr
  end

  for _, name in ipairs { "MemoryResource", "DeviceMemoryResource", "VirtualMemoryResource" } do
    it("only routes it, as a " .. name, function()
      local upstream = helper.recording_pool()
      local mr = router(cumr[name], upstream)
      assert.equal(upstream, mr:allocate(256).memory_resource)
      Adaptor:new(mr):allocate(256)
      cumr.collect()
      assert.same({ 0, 2 }, { #mr.releases, #upstream.releases })
    end)

    it("sees the release before its upstream if it adopts it, as a " .. name, function()
      local upstream, stream = helper.recording_pool(), cumr.device(0):create_stream()
      local mr, allocations = router(cumr[name], upstream, true), helper.counter()
      local buffer = mr:allocate(256, stream)
      local release = { buffer.ptr, 256, stream }
      assert.equal(mr, buffer.memory_resource)
      assert.equal(1, allocations())
      buffer:write("adopted")
      assert.equal("adopted", buffer:read(0, 7))
      buffer:close()
      assert.same({ { release }, { release } }, { mr.releases, upstream.releases })
      assert.equal(0, allocations())
    end)
  end
end)

describe("adopt", function()
  it("takes the Buffer over, so that closing the old one releases nothing", function()
    local upstream = helper.recording_pool()
    local inner = upstream:allocate(256)
    local adopted = Pool:new(0):adopt(inner)
    assert.is_true(inner.is_closed)
    inner:close()
    assert.equal(0, #upstream.releases)
    adopted:close()
    assert.equal(1, #upstream.releases)
  end)

  it("returns a Buffer of the resource's own as it is", function()
    local mr = Pool:new(0)
    local buffer = mr:allocate(256)
    assert.equal(buffer, mr:adopt(buffer))
    assert.is_false(buffer.is_closed)
  end)

  it("passes a failed allocation through", function()
    local mr = Pool:new(0)
    local buffer, message, code = cumr.MemoryResource:new():adopt(mr:allocate(helper.ABSURD_SIZE))
    assert.same({ nil, "out_of_memory" }, { buffer, code })
    helper.contains(message, "out of memory")
  end)

  it("makes an empty buffer the resource's, with nothing to release", function()
    local mr = helper.recording_pool()
    local empty = mr:adopt(Pool:new(0):allocate(0))
    assert.equal(mr, empty.memory_resource)
    empty:close()
    assert.same({}, mr.releases)
  end)

  it("refuses a slice of the resource's own block, and leaves the slice open", function()
    local mr = Pool:new(0)
    local slice = mr:allocate(1024):slice(256, 256)
    helper.raises(function()
      mr:adopt(slice)
    end, "slice of its own block")
    assert.is_false(slice.is_closed)
  end)

  it("refuses a second block at the same address", function()
    local mr, outer = cumr.MemoryResource:new(), Pool:new(0):allocate(1024)
    local _ <close> = mr:adopt(outer:slice(0, 256))
    helper.raises(function()
      mr:adopt(outer:slice(0, 512))
    end, "already a block")
  end)

  it("makes a slab, whose memory goes upstream after its last piece", function()
    local upstream, allocations = helper.recording_pool(), helper.counter()
    local mr, slab = helper.recording(Adaptor):new(upstream), upstream:allocate(1024)
    local start = slab.ptr
    local first, second = mr:adopt(slab:slice(0, 256)), mr:adopt(slab:slice(256, 100))
    assert.equal(1, allocations())
    slab:close()
    first:close()
    second:write("still here")
    assert.equal("still here", second:read(0, 10))
    assert.same({}, upstream.releases)
    second:close()
    local stream = mr.device.default_stream
    assert.same({ { start, 256, stream }, { start + 256, 100, stream } }, mr.releases)
    assert.same({ { start, 1024, stream } }, upstream.releases)
  end)

  it("makes a guard, whose deallocate can still read the margins", function()
    local Guard, margins = Adaptor:extend("Guard"), {}
    function Guard:allocate(size, stream)
      local outer = self.upstream:allocate(size + 512, stream)
      outer:fill("G")
      local inner = self:adopt(outer:slice(256, size))
      self[inner.ptr] = outer
      return inner
    end
    function Guard:deallocate(ptr, size, stream)
      local outer <close> = self[ptr]
      table.insert(margins, outer:read(255, 1, stream) .. outer:read(256 + size, 1, stream))
      return Adaptor.deallocate(self, ptr, size, stream)
    end
    local mr, allocations = Guard:new(Pool:new(0)), helper.counter()
    for _, overrun in ipairs { 0, 1 } do
      local buffer <close> = mr:allocate(100)
      cumr.Buffer.from_handle(buffer.ptr, 100 + overrun):fill("x")
    end
    assert.same({ "GG", "Gx" }, margins)
    assert.equal(0, allocations())
  end)
end)
