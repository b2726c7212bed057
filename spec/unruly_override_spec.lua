-- Overrides that do what they should not, over each source of memory, for Lua callers.
local cumr = require "cumr"
local helper = require "spec.support.helper"

local ABSURD, LARGE, SIZE = helper.ABSURD_SIZE, helper.MOST_OF_POOL, 512

local function in_coroutine(action)
  local thread = coroutine.create(action)
  assert(coroutine.resume(thread))
  assert.equal("dead", coroutine.status(thread), "a yield got out of the override")
end

local function on_main_thread(action)
  action()
end

local function dead_coroutine()
  local resume = coroutine.wrap(function() end)
  resume()
  return resume
end

-- Each gets the release: mr, ptr, size, base (which takes another pointer), the buffer itself and
-- a neighbour that is in use. `raises` is what close then says.
local deallocates = {
  ["raises before its base"] = {
    raises = "no thanks",
    function()
      error("no thanks")
    end,
  },
  ["raises after its base"] = {
    raises = "no thanks",
    function(release)
      release.base()
      error("no thanks")
    end,
  },
  ["yields before its base"] = {
    raises = "yield",
    function(release)
      coroutine.yield()
      release.base()
    end,
  },
  ["yields after its base"] = {
    raises = "yield",
    function(release)
      release.base()
      coroutine.yield()
    end,
  },
  ["calls its base twice"] = {
    raises = "double free",
    function(release)
      release.base()
      release.base()
    end,
  },
  ["gives its base an interior pointer"] = {
    raises = "is not a block",
    function(release)
      release.base(release.ptr + 256)
    end,
  },
  ["gives its base a block that is in use"] = {
    raises = "still in use",
    function(release)
      release.base(release.neighbour.ptr)
    end,
  },
  ["gives its base another kept block, and so keeps its own,"] = {
    kept = 1,
    function(release)
      release.base((release.mr:allocate(SIZE):detach()))
    end,
  },
  ["closes its own buffer on both sides of its base"] = {
    function(release)
      release.buffer:close()
      release.base()
      release.buffer:close()
    end,
  },
  ["closes its own resource before its base"] = {
    function(release)
      release.mr:close()
      release.base()
    end,
  },
  ["closes its own resource and raises"] = {
    raises = "no thanks",
    function(release)
      release.mr:close()
      error("no thanks")
    end,
  },
  ["allocates and releases before its base"] = {
    function(release)
      local inner <close> = assert(release.mr:allocate(2 * SIZE))
      assert(inner.ptr ~= release.ptr)
      release.base()
    end,
  },
  ["allocates after its base, perhaps the same address, and raises"] = {
    raises = "no thanks",
    kept = 1,
    function(release)
      release.base()
      assert(release.mr:allocate(SIZE)):detach()
      error("no thanks")
    end,
  },
  ["calls its base from a coroutine of its own"] = {
    function(release)
      coroutine.wrap(release.base)()
    end,
  },
  ["resumes a dead coroutine"] = {
    raises = "dead coroutine",
    function()
      dead_coroutine()()
    end,
  },
}

local function check_deallocate(Base, case, ending, run)
  local live, allocations = cumr.live(), helper.counter()
  local mr, calls, has_returned = Base:new(0, {}), 0, false
  local neighbour = assert(mr:allocate(SIZE))
  neighbour:write("intact")
  -- A weak key lasts through its own finalizer, so the override reaches a collected buffer too.
  local buffers = setmetatable({}, { __mode = "k" })
  function mr:deallocate(ptr, size, stream)
    self.deallocate, calls = nil, calls + 1
    local function base(other)
      Base.deallocate(self, other or ptr, size, stream)
    end
    case[1] { mr = self, ptr = ptr, base = base, buffer = next(buffers), neighbour = neighbour }
    has_returned = true
  end

  run(function()
    local ok, message = pcall(ending.release, function()
      local buffer = assert(mr:allocate(SIZE))
      buffers[buffer] = true
      return buffer
    end)
    assert.equal(not case.raises or ending.name == "collection", ok, message)
    helper.contains(message or "", not ok and case.raises or "")
  end)

  assert.same({ 1, not case.raises }, { calls, has_returned })
  assert.equal(1 + (case.kept or 0), allocations())
  assert.equal("intact", neighbour:read(0, 6))
  neighbour:close()
  mr:close()
  assert.same(live, cumr.live())
end

-- Each gets the resource and its base. `made` is how many blocks it takes from that.
local allocates = {
  ["raises before its base"] = {
    raises = "no thanks",
    made = 0,
    function()
      error("no thanks")
    end,
  },
  ["raises after its base"] = {
    raises = "no thanks",
    made = 1,
    function(_, base)
      base()
      error("no thanks")
    end,
  },
  ["calls its base twice"] = {
    made = 2,
    function(_, base)
      base()
      return base()
    end,
  },
  ["closes its own resource after its base"] = {
    made = 1,
    function(mr, base)
      local buffer = base()
      mr:close()
      return buffer
    end,
  },
  ["resumes a dead coroutine"] = {
    raises = "dead coroutine",
    made = 1,
    function(_, base)
      return dead_coroutine()(base())
    end,
  },
}

local function check_allocate(Base, case, is_adapted, run)
  local mr = helper.recording(Base):new(0, {})
  local caller = is_adapted and cumr.Adaptor:new(mr) or mr
  function mr:allocate(size, stream)
    return case[1](self, function()
      return assert(Base.allocate(self, size, stream))
    end)
  end
  run(function()
    local function use()
      local buffer <close> = assert(caller:allocate(SIZE))
      buffer:write("usable")
      assert.equal("usable", buffer:read(0, 6))
    end
    if case.raises then
      helper.raises(use, case.raises)
    else
      use()
    end
  end)
  cumr.collect()
  assert.equal(case.made, #mr.releases)
end

local exhausteds = {
  ["yields"] = { raises = "yield", coroutine.yield },
  ["is a dead coroutine"] = { raises = "dead coroutine", dead_coroutine() },
  ["raises with a buffer open"] = {
    raises = "no thanks",
    function(mr)
      local _ <close> = assert(mr:allocate(SIZE))
      error("no thanks")
    end,
  },
  ["returns a buffer that it closed"] = {
    raises = "is closed",
    function(mr)
      local buffer <close> = assert(mr:allocate(SIZE))
      return buffer
    end,
  },
  ["evicts a buffer whose deallocate raises"] = {
    raises = "no thanks",
    function(mr)
      function mr.deallocate()
        error("no thanks")
      end
      assert(mr:allocate(SIZE)):close()
    end,
  },
}

-- `small` makes one with room for one LARGE block. VMM is bounded only by its device.
local sources = {
  DeviceMemoryResource = { it_small = it, small = helper.small_pool },
  CachingMemoryResource = {
    it_small = it,
    small = function(Class)
      return Class:new(0, { limit = "32MiB" })
    end,
  },
  VirtualMemoryResource = {
    it_small = helper.it_on_simulator,
    small = function(Class)
      local free, total = cumr.device(0):memory_info()
      cumr.sim.configure { memory = total - free + 32 * helper.MiB }
      return Class:new(0)
    end,
  },
}

for name, source in pairs(sources) do
  local Base = cumr[name]

  describe("a deallocate of a " .. name, function()
    for behaviour, case in pairs(deallocates) do
      it("that " .. behaviour .. " runs once and loses no block, however Lua lets go", function()
        for _, ending in ipairs(helper.endings) do
          check_deallocate(Base, case, ending, on_main_thread)
          check_deallocate(Base, case, ending, in_coroutine)
        end
      end)
    end
  end)

  describe("an allocate of a " .. name, function()
    for behaviour, case in pairs(allocates) do
      it("that " .. behaviour .. " has all that it made released through deallocate", function()
        for _, is_adapted in ipairs { false, true } do
          check_allocate(Base, case, is_adapted, on_main_thread)
          check_allocate(Base, case, is_adapted, in_coroutine)
        end
      end)
    end

    local function yielding()
      local mr = helper.recording(Base):new(0, {})
      function mr:allocate(size, stream)
        local buffer = assert(Base.allocate(self, size, stream))
        coroutine.yield("paused")
        return buffer
      end
      return mr
    end

    it("may yield when Lua calls it, and loses nothing if it is never resumed", function()
      local mr = yielding()
      local resume = coroutine.wrap(mr.allocate)
      assert.equal("paused", resume(mr, SIZE))
      resume():close()
      assert.equal("paused", coroutine.wrap(mr.allocate)(mr, SIZE))
      cumr.collect()
      assert.equal(2, #mr.releases)
    end)

    it("fails by yielding when an adaptor calls it", function()
      local mr = yielding()
      in_coroutine(function()
        helper.raises(function()
          cumr.Adaptor:new(mr):allocate(SIZE)
        end, "yield")
      end)
      cumr.collect()
      assert.equal(1, #mr.releases)
    end)

    it("fails an adaptor's call by closing the buffer that it returns", function()
      local mr = helper.recording(Base):new(0, {})
      function mr:allocate(size, stream)
        local buffer <close> = assert(Base.allocate(self, size, stream))
        return buffer
      end
      helper.raises(function()
        cumr.Adaptor:new(mr):allocate(SIZE)
      end, "is closed")
      assert.equal(1, #mr.releases)
    end)
  end)

  describe("an on_exhausted of a " .. name, function()
    for behaviour, case in pairs(exhausteds) do
      it("that " .. behaviour .. " fails that allocation and no other", function()
        for _, run in ipairs { on_main_thread, in_coroutine } do
          local mr <close>, allocations = Base:new(0, {}), helper.counter()
          mr.on_exhausted = case[1]
          run(function()
            helper.raises(function()
              mr:allocate(ABSURD)
            end, case.raises)
          end)
          assert.equal(0, allocations())
          assert.equal(SIZE, select(2, assert(mr:allocate(SIZE)):detach()))
        end
      end)
    end

    source.it_small("that evicts and then closes its resource still gets its block", function()
      local mr = source.small(helper.recording(Base))
      local victim = assert(mr:allocate(LARGE))
      function mr:on_exhausted()
        victim:close()
        self:close()
        return true
      end
      in_coroutine(function()
        local buffer <close> = assert(mr:allocate(LARGE))
        buffer:write("usable")
        assert.equal("usable", buffer:read(0, 6))
      end)
      assert.equal(2, #mr.releases)
    end)
  end)
end
