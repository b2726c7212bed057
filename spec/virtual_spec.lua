local cumr = require "cumr"
local helper = require "spec.support.helper"

local Virtual, MiB, raises = cumr.VirtualMemoryResource, helper.MiB, helper.raises
local PAGE = 2 * MiB

local function page_of(mr)
  local buffer = assert(mr:allocate(PAGE))
  buffer:write("old")
  return buffer
end

describe("a VirtualMemoryResource", function()
  it("takes its handle type, granularity and alignment by name", function()
    local options = { handle_type = "none", granularity = "minimum", addr_align = "1GiB" }
    local mr = Virtual:new(0, options)
    assert.same({ false, true }, { mr.is_ipc_enabled, Virtual:new(0).is_ipc_enabled })
    assert.equal(0, page_of(mr).ptr % (1 << 30))
  end)

  it("is on the host when it is given a NUMA node", function()
    local mr = Virtual:new(0, { numa_id = 0 })
    assert.same({ true, true }, { mr.is_host_accessible, mr.is_device_accessible })
    assert.equal("old", mr:modify_allocation(page_of(mr), "8MiB"):read(0, 3))
  end)

  helper.it_on_simulator("follows an address hint", function()
    local first = page_of(Virtual:new(0, { addr_align = "1GiB" }))
    local hint = first.ptr
    first:close()
    assert.equal(hint, page_of(Virtual:new(0, { addr_hint = hint })).ptr)
  end)

  it("refuses a wrong option by name, also for a new chunk", function()
    local mr = Virtual:new(0)
    local buffer = page_of(mr)
    for _, case in ipairs {
      { { hint = 1 }, "addr_hint" },
      { { handle_type = "fabric" }, "handle_type", "posix_fd" },
      { { granularity = 2 }, "granularity" },
      { { self_access = "w" }, "self_access", "rw" },
      { { self_access = "none" }, "no device could use" },
      { { addr_hint = -1 }, "addr_hint" },
      { { addr_hint = 4096 }, "not a multiple" },
      { { addr_align = 3 }, "power of two" },
      { { location_type = "device", numa_id = 0 }, "numa_id needs" },
      { { peers = 1 }, "peers" },
      { { gpu_direct_rdma = "yes" }, "gpu_direct_rdma" },
    } do
      raises(function()
        Virtual:new(0, case[1])
      end, table.unpack(case, 2))
      raises(function()
        mr:modify_allocation(buffer, 2 * PAGE, case[1])
      end, table.unpack(case, 2))
    end
  end)

  helper.it_on_simulator("gives its peers their access, which a new chunk can change", function()
    cumr.sim.configure { devices = 2 }
    local mr = Virtual:new(0, { peers = { cumr.device(1) }, peer_access = "r" })
    local grown = mr:modify_allocation(page_of(mr), 4 * PAGE, { peer_access = "rw" })
    local stream = cumr.device(1):create_stream()
    assert.equal("old", grown:read(0, 3, stream))
    raises(function()
      grown:write("new", 0, stream)
    end, "device 1 cannot write", "peer_access")
    grown:write("new", PAGE, stream)
    assert.equal("new", grown:read(PAGE, 3))
  end)
end)

for way, size in pairs { ["in place"] = 2 * PAGE, ["by remapping"] = 5 * PAGE } do
  describe("a buffer that grows " .. way, function()
    it("is a new Buffer over the same memory", function()
      local mr = Virtual:new(0)
      local old = page_of(mr)
      local new = mr:modify_allocation(old, size)
      assert.equal(way == "in place", new.ptr == old.ptr)
      assert.same({ PAGE, size }, { old.size, new.size })
      assert.equal(mr, new.memory_resource)
      new:write("n")
      assert.equal("nld", old:read(0, 3))
    end)

    for _, ending in ipairs(helper.endings) do
      it("outlives its input, and the reverse, after " .. ending.name, function()
        local mr = helper.recording(Virtual):new(0)
        local new
        ending.release(function()
          local old = page_of(mr)
          new = mr:modify_allocation(old, size)
          return old
        end)
        ending.release(function()
          return mr:modify_allocation(new, 2 * size)
        end)
        assert.equal("old", new:read(0, 3))
        assert.same({ 2, PAGE, 2 * size }, { #mr.releases, mr.releases[1][2], mr.releases[2][2] })
      end)
    end

    it("is kept apart from its input by an override that keeps both", function()
      local mr = helper.recording(Virtual, true):new(0)
      local chunks = helper.counter("physical_allocations")
      local old = page_of(mr)
      local new = mr:modify_allocation(old, size)
      local old_ptr, new_ptr = old.ptr, new.ptr
      old:close()
      new:close()
      local again = cumr.Buffer.from_handle(old_ptr, PAGE, { mr = mr })
      assert.equal(2, chunks())
      Virtual.deallocate(mr, new_ptr, size)
      assert.equal(1, chunks())
      assert.equal("old", again:read(0, 3))
      raises(function()
        Virtual.deallocate(mr, old_ptr, PAGE)
      end, "still in use")
      assert.equal("old", mr:modify_allocation(again, size):read(0, 3))
    end)

    it("has the options in its new chunk only", function()
      local mr = Virtual:new(0)
      local new = mr:modify_allocation(page_of(mr), size, { self_access = "r" })
      new:write("x", PAGE - 1)
      raises(function()
        new:write("x", PAGE)
      end, "read-only")
    end)
  end)
end

describe("modify_allocation", function()
  it("runs no allocate override, and takes the input's stream", function()
    local mr, stream = helper.recording(Virtual):new(0), cumr.device(0):create_stream()
    local old = mr:allocate(PAGE, stream)
    local allocate = spy.on(mr, "allocate")
    mr:modify_allocation(old, 2 * PAGE):close()
    assert.spy(allocate).was_not_called()
    assert.equal(stream, mr.releases[1][3])
    allocate:revert()
  end)

  it("gives aliases of one address and size a release each", function()
    local mr, live = helper.recording(Virtual):new(0), helper.counter()
    local old = page_of(mr)
    local twin = mr:modify_allocation(old, PAGE)
    assert.same({ old.ptr, 2 }, { twin.ptr, live() })
    old:close()
    assert.equal("old", twin:read(0, 3))
    twin:close()
    assert.same({ 2, 0 }, { #mr.releases, live() })
  end)

  it("lets an override that raises give up only its own alias", function()
    local mr, live = Virtual:extend():new(0), helper.counter()
    local old = page_of(mr)
    local new = mr:modify_allocation(old, 2 * PAGE)
    function mr.deallocate()
      error("no")
    end
    raises(function()
      old:close()
    end, "no")
    mr.deallocate = nil
    assert.same({ 1, "old" }, { live(), new:read(0, 3) })
  end)

  it("returns nil, a message and a code for lack of memory", function()
    local mr = Virtual:new(0)
    local old = page_of(mr)
    local new, message, code = mr:modify_allocation(old, helper.ABSURD_SIZE)
    assert.same({ nil, "out_of_memory", "old" }, { new, code, old:read(0, 3) })
    helper.contains(message, "out of memory")
  end)

  helper.it_on_simulator("collects before it fails, even if that closes the input", function()
    cumr.sim.configure { memory = "16MiB" }
    collectgarbage("stop")
    local mr = Virtual:new(0)
    local old = page_of(mr)
    helper.drop(function()
      setmetatable({ assert(mr:allocate(12 * MiB)) }, {
        __gc = function()
          old:close()
          mr:close()
        end,
      })
    end)
    assert.equal("old", assert(mr:modify_allocation(old, 12 * MiB)):read(0, 3))
    assert.is_true(old.is_closed)
  end)

  it("refuses what is not a whole, open Buffer of its own, or another kind of memory", function()
    local mr = Virtual:new(0)
    local old, closed = page_of(mr), page_of(mr)
    closed:close()
    for _, case in ipairs {
      { "buffer must be", "text", PAGE },
      { "closed", closed, PAGE },
      { "is a slice", old:slice(0, 8), PAGE },
      { "is empty", mr:allocate(0), PAGE },
      { "not this resource's own", page_of(Virtual:new(0)), PAGE },
      { "not this resource's own", page_of(cumr.Adaptor:new(Virtual:new(0))), PAGE },
      { "size", old, -1 },
      { "another handle_type", old, 2 * PAGE, { handle_type = "none" } },
      { "another location", old, 2 * PAGE, { numa_id = 0 } },
    } do
      raises(function()
        mr:modify_allocation(table.unpack(case, 2))
      end, case[1])
    end
  end)
end)
