local cumr = require "cumr"
local helper = require "spec.support.helper"

local Pool, Virtual = cumr.DeviceMemoryResource, cumr.VirtualMemoryResource
local from_handle, raises = cumr.Buffer.from_handle, helper.raises

for name, source in pairs {
  DeviceMemoryResource = cumr.device,
  VirtualMemoryResource = cumr.device,
  Adaptor = function()
    return Pool:new(0)
  end,
} do
  local Base = cumr[name]

  describe("the ledger of a " .. name, function()
    it("keeps a detached block, with no release, until the base deallocate frees it", function()
      local mr, allocations = helper.recording(Base):new(source()), helper.counter()
      local buffer = mr:allocate(1000)
      local ptr = buffer.ptr
      assert.same({ ptr, 1000 }, { buffer:detach() })
      assert.is_true(buffer.is_closed)
      buffer:close()
      assert.equal(1, allocations())
      Base.deallocate(mr, ptr, 1000)
      assert.same({ 0, 0 }, { allocations(), #mr.releases })
    end)

    it("lets a kept block out again, with its contents, at any size up to its own", function()
      local mr, allocations = helper.recording(Base, true):new(source()), helper.counter()
      local buffer = mr:allocate(1000)
      local ptr = buffer.ptr
      buffer:write("kept")
      buffer:close()
      for _, size in ipairs { 4, 1000, 500 } do
        from_handle(ptr, size, { mr = mr }):close()
        assert.equal(size, mr.releases[#mr.releases][2])
      end
      raises(function()
        from_handle(ptr, 1001, { mr = mr })
      end, "size 1001", "1000 bytes")
      assert.equal("kept", from_handle(ptr, 4, { mr = mr }):read())
      assert.equal(1, allocations())
    end)

    it("frees a block whole that went out smaller", function()
      local mr, live = Base:new(source()), cumr.live()
      from_handle(mr:allocate(4 * helper.MiB):detach(), 1, { mr = mr }):close()
      assert.same(live, cumr.live())
    end)

    it("refuses to wrap or free a block that is out", function()
      local mr = Base:new(source())
      local buffer = mr:allocate(4)
      raises(function()
        from_handle(buffer.ptr, 4, { mr = mr })
      end, "ptr", "already out")
      raises(function()
        mr:deallocate(buffer.ptr, 4)
      end, "ptr", "still in use")
      buffer:write("fine")
      assert.equal("fine", buffer:read())
    end)

    it("refuses a double free, an interior pointer and too large a size", function()
      local mr = Base:new(source())
      local ptr = mr:allocate(1024):detach()
      raises(function()
        mr:deallocate(ptr + 256, 256)
      end, "ptr", "not a block")
      raises(function()
        mr:deallocate(ptr, 1025)
      end, "smaller block", "size")
      mr:deallocate(ptr, 1024)
      raises(function()
        mr:deallocate(ptr, 1024)
      end, ("ptr 0x%x"):format(ptr), "double free")
    end)

    it("refuses an override's second call to its base", function()
      local mr, allocations = Base:new(source()), helper.counter()
      function mr:deallocate(...)
        Base.deallocate(self, ...)
        Base.deallocate(self, ...)
      end
      raises(function()
        mr:allocate(256):close()
      end, "double free")
      assert.equal(0, allocations())
    end)

    it("leaves a block alone that an override let out again before it raised", function()
      local mr, again = Base:new(source()), nil
      function mr:deallocate(ptr, size)
        self.deallocate = nil
        again = from_handle(ptr, size, { mr = self })
        error("no thanks")
      end
      raises(function()
        mr:allocate(4):close()
      end, "no thanks")
      again:write("fine")
      assert.equal("fine", again:read())
    end)

    for _, ending in ipairs(helper.endings) do
      it("frees what is kept, with no override, when it ends on " .. ending.name, function()
        local allocations, releases = helper.counter(), nil
        ending.release(function()
          local mr = helper.recording(Base, true):new(source())
          releases = mr.releases
          mr:allocate(100):close()
          mr:allocate(200):detach()
          assert.equal(2, allocations())
          return mr
        end)
        assert.same({ 0, 1 }, { allocations(), #releases })
      end)
    end
  end)
end

describe("detach", function()
  it("refuses a slice, and a buffer that has an open one", function()
    local parent = Pool:new(0):allocate(1024)
    local slice = parent:slice(0, 256)
    raises(function()
      slice:detach()
    end, "cannot detach a slice")
    raises(function()
      parent:detach()
    end, "a slice or C still holds")
    slice:close()
    assert.equal(1024, select(2, parent:detach()))
  end)

  it("keeps the block's stream for when it goes out again", function()
    local mr, stream = helper.recording_pool(), cumr.device(0):create_stream()
    from_handle(mr:allocate(256, stream):detach(), 256, { mr = mr }):close()
    assert.equal(stream, mr.releases[1][3])
  end)
end)

describe("a foreign pointer", function()
  it("is freed by a pool's base, once, though another pool kept it", function()
    local maker, mr, allocations = Pool:new(0, {}), helper.recording_pool(), helper.counter()
    local ptr, size = maker:allocate(1024):detach()
    from_handle(ptr, size, { mr = mr }):close()
    assert.same({ { ptr, size, mr.device.default_stream } }, mr.releases)
    assert.same({ 0, 0 }, { allocations(), helper.used_bytes(maker) })
  end)

  for name, cause in pairs {
    DeviceMemoryResource = "another resource still has it",
    VirtualMemoryResource = "never allocated it",
  } do
    it("that is in use elsewhere is refused by a " .. name .. ", and forgotten", function()
      local mr, buffer = cumr[name]:new(0), Pool:new(0):allocate(4)
      local allocations = helper.counter()
      raises(function()
        from_handle(buffer.ptr, 4, { mr = mr }):close()
      end, "foreign pointer", cause)
      buffer:write("fine")
      assert.same({ "fine", 0 }, { buffer:read(), allocations() })
    end)

    it("with a Buffer as its owner goes back to that, by way of a " .. name, function()
      local mr, upstream = helper.recording(cumr[name]):new(0), helper.recording_pool()
      local owner, allocations = upstream:allocate(1024), helper.counter()
      local piece = from_handle(owner.ptr + 256, 256, { mr = mr, owner = owner })
      assert.equal(0, allocations())
      owner:close()
      assert.same({}, upstream.releases)
      piece:close()
      assert.same({ 256, 1024 }, { mr.releases[1][2], upstream.releases[1][2] })
    end)

    it("with any other owner is not freed by a " .. name, function()
      local mr, maker = helper.recording(cumr[name]):new(0), Pool:new(0, {})
      from_handle(maker:allocate(1024):detach(), 1024, { mr = mr, owner = {} }):close()
      assert.same({ 1, 1024 }, { #mr.releases, helper.used_bytes(maker) })
    end)
  end

  it("whose owner is the resource's own block cannot keep that resource from ending", function()
    local pools = helper.counter("pools")
    do
      local mr <close> = Pool:new(0, {})
      local owner <close> = mr:allocate(1024)
      local piece <close> = from_handle(owner.ptr + 256, 8, { mr = mr, owner = owner })
      assert.error_matches(function()
        piece:detach()
      end, "owner is a block of the same resource")
    end
    assert.equal(0, pools())
  end)

  it("is forgotten when an override returns without calling its base", function()
    local mr, allocations = helper.recording(Virtual, true):new(0), helper.counter()
    from_handle(4096, 256, { mr = mr }):close()
    assert.same({ 1, 0 }, { #mr.releases, allocations() })
    raises(function()
      Virtual.deallocate(mr, 4096, 256)
    end, "not a block")
  end)
end)
