local cumr = require "cumr"
local gate = require "gate"
local helper = require "spec.support.helper"

local Virtual, from_handle = cumr.VirtualMemoryResource, cumr.Buffer.from_handle
local PAGE = 2 * helper.MiB

local Parts = cumr.MemoryResource:extend("Parts")
Parts.device = cumr.device(0)
function Parts.deallocate() end

local function part_at(ptr, options)
  options = options or {}
  options.mr = options.mr or Parts:new()
  return from_handle(ptr, 256, options)
end

-- Each returns a slab's address, and a function that lets the slab go.
local holders = {
  ["a Buffer"] = function(mr)
    local slab = assert(mr:allocate(PAGE))
    return slab.ptr, function()
      slab:close()
    end
  end,
  ["a kept block"] = function(mr)
    local ptr = assert(mr:allocate(PAGE)):detach()
    return ptr, function()
      mr:deallocate(ptr, PAGE)
    end
  end,
}

for holder, make_slab in pairs(holders) do
  describe("a block that from_handle makes inside " .. holder, function()
    for _, kind in ipairs { "Virtual", "Caching", "Device" } do
      local name = kind .. "MemoryResource"
      it("keeps it, its charge and its " .. name .. " alive", function()
        local allocations, source = helper.counter(), cumr[name]:new(0)
        local quota <close> = cumr.Quota:new(source)
        local ptr, let_go = make_slab(quota)
        local first, second = part_at(ptr), part_at(ptr + 512, { owner = {} })
        second:write("kept")
        let_go()
        source:close()
        first:close()
        assert.same({ "kept", PAGE }, { second:read(0, 4), quota:usage().used_bytes })
        second:close()
        assert.same({ 0, 0 }, { allocations(), quota:usage().used_bytes })
      end)
    end

    it("keeps it from being reused before the work on the block's stream is done", function()
      local pool <close> = cumr.DeviceMemoryResource:new(0, {})
      local slow <close> = cumr.device(0):create_stream()
      local ptr, let_go = make_slab(pool)
      local part = part_at(ptr, { stream = slow })
      part:fill(0, pool.device.default_stream)
      pool.device:sync()
      local open = gate.hold(slow.handle)
      part:fill(1)
      part:close()
      let_go()
      local successor <close> = pool:allocate(PAGE)
      successor:fill(2)
      assert.is_true(open())
      pool.device:sync()
      assert.equal("\2", successor:read(0, 1))
    end)

    it("lets it go when it is detached", function()
      local allocations = helper.counter()
      local ptr, let_go = make_slab(Virtual:new(0))
      part_at(ptr + 256):detach()
      let_go()
      assert.equal(0, allocations())
    end)

    it("sleeps with it, and cannot be made meanwhile", function()
      local mr <close> = Virtual:new(0)
      local ptr, let_go = make_slab(mr)
      local part <close> = part_at(ptr + 256)
      mr:sleep()
      assert.is_true(part.is_asleep)
      helper.raises(function()
        part_at(ptr + 512)
      end, "asleep")
      let_go()
    end)

    it("survives a discard of another tag, which says what it left", function()
      local mr <close> = Virtual:new(0)
      local ptr, let_go = cumr.with_tag("job/a", make_slab, mr)
      local part <close> = cumr.with_tag("job/b", part_at, ptr + 256)
      part:write("b's")
      local left = { bytes = PAGE, exported = 0, imported = 0, other_tags = PAGE, in_use = 0 }
      assert.same({ 0, left }, { mr:sleep { tag = "job/a", discard = true } })
      assert.same({ 0 }, { mr:sleep { tag = "job/c", discard = true } })
      assert.equal("b's", part:read(0, 3))
      assert.same({ PAGE }, { mr:sleep { tag = "job" } })
      let_go()
    end)
  end)
end

describe("a slab", function()
  it("is found among many that come and go", function()
    local mr <close> = cumr.CachingMemoryResource:new(0)
    local allocations, slabs, parts = helper.counter(), {}, {}
    for i = 1, 3000 do
      slabs[i] = assert(mr:allocate(512 * (1 + i % 7)))
      if i % 3 == 0 then
        parts[#parts + 1] = part_at(slabs[i - 2].ptr + slabs[i - 2].size - 256)
        slabs[i - 2]:close()
        slabs[i - 1]:close()
      end
    end
    assert.equal(2000, allocations())
    for i, part in ipairs(parts) do
      part:close()
      slabs[3 * i]:close()
      assert.equal(2000 - 2 * i, allocations())
    end
  end)

  it("is not held by a block that only overlaps it", function()
    local allocations, slab = helper.counter(), cumr.DeviceMemoryResource:new(0):allocate(512)
    local _ <close> = part_at(slab.ptr + 384)
    slab:close()
    assert.equal(1, allocations())
  end)

  it("keeps a mere slice that went to another tag through a discard", function()
    local mr <close> = Virtual:new(0)
    local slab <close>, slicer = cumr.with_tag("a", mr.allocate, mr, PAGE), Parts:new()
    function slicer.allocate(_, size)
      return slab:slice(0, size)
    end
    local slice <close> = cumr.with_tag("b", slicer.allocate, slicer, 256)
    assert.equal(0, (mr:sleep { tag = "a", discard = true }))
    assert.is_false(slice.is_asleep)
  end)

  it("keeps a slice through a discard of the tag that has adopted its parent", function()
    local mr <close> = Virtual:new(0)
    local slab, parts = assert(mr:allocate(PAGE)), Parts:new()
    local slice <close> = slab:slice(0, 256)
    local _ <close> = cumr.with_tag("b", parts.adopt, parts, slab)
    assert.equal(0, (mr:sleep { tag = "b", discard = true }))
    assert.is_false(slice.is_asleep)
  end)

  it("of one pool is not freed by another while a block lies in it", function()
    local pool <close> = cumr.DeviceMemoryResource:new(0, {})
    local other <close> = cumr.DeviceMemoryResource:new(0, {})
    local ptr = assert(pool:allocate(PAGE)):detach()
    local whole = from_handle(ptr, PAGE, { mr = other })
    local part <close> = part_at(ptr + 256)
    part:write("kept")
    helper.raises(function()
      whole:close()
    end, "another resource still has it")
    assert.equal("kept", part:read(0, 4))
    pool:deallocate(ptr, PAGE)
  end)

  it("remembers a tag that got a part while it slept", function()
    local mr <close> = Virtual:new(0)
    local slab <close>, parts = cumr.with_tag("a", mr.allocate, mr, PAGE), Parts:new()
    mr:sleep { tag = "a" }
    local part <close> = cumr.with_tag("b", parts.adopt, parts, slab:slice(0, 256))
    assert.equal(PAGE, mr:wake { tag = "a" })
    assert.equal(0, (mr:sleep { tag = "a", discard = true }))
    assert.is_false(part.is_asleep)
  end)

  helper.it_on_simulator("that the host reaches tells a wrapped pointer its device", function()
    cumr.sim.configure { devices = 2 }
    for _, name in ipairs { "LegacyPinned", "Pinned", "Managed" } do
      local mr <close> = cumr[name .. "MemoryResource"]:new(1)
      local slab <close> = assert(mr:allocate(64))
      assert.equal(cumr.device(1), from_handle(slab.ptr + 8, 8).device, name)
    end
  end)
end)
