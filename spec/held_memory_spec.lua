-- Limits count what is really held, and idle memory is no reason to fail.
local cumr = require "cumr"
local helper = require "spec.support.helper"

local MIB, device = 1 << 20, cumr.device(0)

local function captured(stream, action)
  local graph = stream:begin_capture()
  action()
  return graph:end_capture()
end

-- The driver says on a thread of its own that a graph is gone.
local function assert_soon_uses(bytes, mr, tag)
  local deadline = os.time() + 3
  while mr:usage(tag).used_bytes ~= bytes and os.time() < deadline do
    device:sync()
  end
  assert.equal(bytes, mr:usage(tag).used_bytes)
end

describe("a Quota over the cache", function()
  local mr, stream

  before_each(function()
    mr = cumr.Quota:new(cumr.CachingMemoryResource:new(0), { tags = { chat = "100MiB" } })
    stream = device:create_stream()
    cumr.set_tag("chat")
  end)

  after_each(function()
    cumr.set_tag(nil)
    mr, stream = nil, nil
  end)

  it("charges a graph's temporaries at their peak, until the graph is gone", function()
    local graph = captured(stream, function()
      for _, size in ipairs { 60, 40, 10, 60 } do
        assert(mr:allocate(size * MIB, stream)):close()
      end
    end)
    assert.equal(60 * MIB, mr:usage("chat").used_bytes)
    local _ <close> = captured(stream, function()
      assert.equal("refused", select(3, mr:allocate(60 * MIB, stream)))
    end)
    graph:close()
    assert_soon_uses(0, mr, "chat")
  end)

  it("charges a graph for temporaries that what it has released cannot serve", function()
    local kept = {}
    local _ <close> = captured(stream, function()
      for size = 20, 23 do
        local _ <close> = assert(mr:allocate(size * MIB, stream))
        cumr.with_tag("other", function()
          kept[#kept + 1] = assert(mr:allocate(24 * MIB, stream)) -- so that they cannot merge
        end)
      end
      assert.equal("refused", select(3, mr:allocate(24 * MIB, stream)))
      assert.equal(86 * MIB, mr:usage("chat").used_bytes)
      kept[#kept + 1] = assert(mr:allocate(MIB, stream))
      assert.equal(87 * MIB, mr:usage("chat").used_bytes)
    end)
  end)

  it("keeps the charge of a graph's block that is released after its capture", function()
    local first, second
    local graph = captured(stream, function()
      first, second = assert(mr:allocate(30 * MIB, stream)), assert(mr:allocate(MIB, stream))
    end)
    first:close()
    assert.equal(31 * MIB, mr:usage("chat").used_bytes)
    graph:close()
    assert_soon_uses(MIB, mr, "chat")
    second:close()
    assert.equal(0, mr:usage("chat").used_bytes)
  end)

  it("keeps the charge of an older block that a capture releases", function()
    local older = assert(mr:allocate(30 * MIB, stream))
    local graph = captured(stream, function()
      older:close()
    end)
    assert.equal(30 * MIB, mr:usage("chat").used_bytes)
    graph:close()
    assert_soon_uses(0, mr, "chat")
  end)

  it("charges a capture anew although it has released an older block of that size", function()
    local older = assert(mr:allocate(MIB, stream))
    local _ <close> = captured(stream, function()
      older:close()
      assert(mr:allocate(MIB, stream)):close()
    end)
    assert.equal(2 * MIB, mr:usage("chat").used_bytes)
  end)

  it("refunds all of a graph's charge after a refusal in its capture", function()
    mr:set_limit(MIB // 2)
    captured(stream, function()
      assert(mr:allocate(MIB // 2, stream)):close()
      assert.equal("refused", select(3, mr:allocate(MIB, stream)))
    end):close()
    assert_soon_uses(0, mr, "chat")
  end)

  it("keeps the charge of a block that graphs recorded until the last is gone", function()
    for _, first_to_go in ipairs { 1, 2 } do
      local older, graphs = assert(mr:allocate(30 * MIB, stream)), {}
      for index = 1, 2 do
        graphs[index] = captured(stream, function()
          older:record_stream(stream)
        end)
      end
      older:close()
      table.remove(graphs, first_to_go):close()
      local deadline = os.clock() + 0.05
      repeat
        assert.equal(30 * MIB, mr:usage("chat").used_bytes)
      until os.clock() > deadline
      graphs[1]:close()
      assert_soon_uses(0, mr, "chat")
    end
  end)

  it("leaves a capture's charge as it was when a request fails upstream", function()
    local faults = cumr.Faults:new(mr.upstream, { nth = 2 })
    mr = cumr.Quota:new(faults)
    local graph = captured(stream, function()
      assert(mr:allocate(30 * MIB, stream)):close()
      assert.is_nil((mr:allocate(20 * MIB, stream)))
      assert.equal(30 * MIB, mr:usage().used_bytes)
      assert(mr:allocate(30 * MIB, stream)):close()
    end)
    assert.equal(30 * MIB, mr:usage().used_bytes)
    graph:close()
    assert_soon_uses(0, mr)
  end)

  it("reads the usage of a tag that was never used, and does not use it up", function()
    local _ <close> = assert(mr:allocate(MIB))
    for user = 1, 70000 do
      mr:usage("chat/" .. user)
    end
    assert.same({ used_bytes = 0, available_bytes = 99 * MIB, sleeping_bytes = 0 },
      mr:usage("chat/new/draft"))
    assert.same({ used_bytes = 0, sleeping_bytes = 0 }, mr:usage("chatter"))
    cumr.set_tag("chat/new")
  end)
end)

describe("a Quota's total", function()
  local LIMIT = 256 * MIB

  -- Small and large blocks have their own addresses, so these leave idle pages behind.
  local function fragment(mr, limit)
    local small = {}
    for index = 1, limit * 3 // 4 // MIB do
      small[index] = assert(mr:allocate(MIB))
    end
    for _, buffer in ipairs(small) do
      buffer:close()
    end
    return assert(mr:allocate(limit * 3 // 4))
  end

  it("is needed to stop a cache from growing beside its idle pages", function()
    local cache = cumr.CachingMemoryResource:new(0)
    local _ = fragment(cumr.Quota:new(cache), LIMIT)
    assert.is_true(cache:usage().reserved_bytes > LIMIT)
  end)

  it("bounds the pages of the cache beneath it, also when it is set later", function()
    for _, is_late in ipairs { false, true } do
      local cache = cumr.CachingMemoryResource:new(0)
      local mr = cumr.Quota:new(cumr.Stats:new(cache), { limit = not is_late and LIMIT or nil })
      mr:set_limit(LIMIT)
      local _ = fragment(mr, LIMIT)
      assert.is_true(cache:usage().reserved_bytes <= LIMIT)
    end
  end)

  it("can be used to the last byte, at the cost of the rounding while that lasts", function()
    local cache = cumr.CachingMemoryResource:new(0)
    local mr, live = cumr.Quota:new(cache, { limit = LIMIT }), {}
    while mr:usage().available_bytes > 0 do
      local size = math.min(mr:usage().available_bytes, #live % 2 == 0 and 3 * MIB + 1 or 70001)
      live[#live + 1] = assert(mr:allocate(size))
    end
    assert.is_true(cache:usage().reserved_bytes <= LIMIT + 8 * MIB)
    for _, buffer in ipairs(live) do
      buffer:close()
    end
    device:sync()
    mr:trim()
    local _ = fragment(mr, LIMIT)
    assert.is_true(cache:usage().reserved_bytes <= LIMIT)
  end)

  it("no longer counts for the cache once its Quota has ended", function()
    for _, options in ipairs { { limit = LIMIT }, {} } do
      local cache = cumr.CachingMemoryResource:new(0)
      cumr.Quota:new(cache, options):close()
      local _ = fragment(cumr.Quota:new(cache, { limit = LIMIT }), LIMIT)
      assert.is_true(cache:usage().reserved_bytes <= LIMIT)
    end
  end)

  it("adds up with those of other Quotas on the cache", function()
    local cache = cumr.CachingMemoryResource:new(0)
    local first = cumr.Quota:new(cache, { limit = LIMIT // 2 })
    local second = cumr.Quota:new(cache, { limit = LIMIT // 2 })
    local _ = { fragment(first, LIMIT // 2), fragment(second, LIMIT // 2) }
    assert.is_true(cache:usage().reserved_bytes <= LIMIT)
  end)

  it("refuses nothing to those who use the cache directly, nor lifts its own limit", function()
    local cache = cumr.CachingMemoryResource:new(0, { limit = 2 * LIMIT })
    local _ = cumr.Quota:new(cache, { limit = MIB })
    local _ <close> = assert(cache:allocate(2 * LIMIT))
    helper.contains(select(2, cache:allocate(1)), "its limit is 512.00 MiB")
  end)
end)

describe("a block that deallocate keeps", function()
  for _, class in ipairs { "CachingMemoryResource", "Adaptor" } do
    it("of a " .. class .. " is not handed out again while a graph writes to it", function()
      local Base, stream, kept = cumr[class], device:create_stream(), nil
      local mr = Base:new(class == "Adaptor" and cumr.CachingMemoryResource:new(0) or 0)
      function mr.deallocate(_, ptr)
        kept = ptr
      end
      local function reissue(offset)
        return cumr.Buffer.from_handle(kept + offset, 256, { mr = mr, stream = stream })
      end
      local graph = captured(stream, function()
        assert(mr:allocate(MIB, stream)):close()
        reissue(0):close() -- the capture itself may
      end)
      for _, offset in ipairs { 0, 512 } do
        helper.contains(select(2, pcall(reissue, offset)), "a graph still uses the kept block")
      end
      graph:close()
      local deadline, is_given, buffer = os.time() + 3
      repeat
        is_given, buffer = pcall(reissue, 0)
      until is_given or os.time() > deadline
      buffer:close()
      Base.deallocate(mr, kept, 256)
    end)
  end

  it("is not mistaken for one that was detached", function()
    local mr, stream, ptr = cumr.CachingMemoryResource:new(0), device:create_stream(), nil
    local _ <close> = captured(stream, function()
      local buffer = assert(mr:allocate(MIB, stream))
      ptr = buffer.ptr
      buffer:detach()
    end)
    local again <close> = cumr.Buffer.from_handle(ptr, MIB, { mr = mr })
    assert.equal(ptr, again.ptr)
  end)
end)

describe("a Quota over virtual memory", function()
  it("charges whole pages behind a script that routes, and refuses by them", function()
    local router, pages = cumr.CachingMemoryResource:new(0), cumr.VirtualMemoryResource:new(0)
    function router.allocate(_, size, stream)
      return pages:allocate(size, stream)
    end
    local mr = cumr.Quota:new(router, { limit = "3MiB" })
    local first = assert(mr:allocate(1))
    assert.equal("refused", select(3, mr:allocate(1)))
    assert.equal(2 * MIB, mr:usage().used_bytes)
    first:close()
    assert.equal(0, mr:usage().used_bytes)
  end)

  it("charges whole pages", function()
    local mr = cumr.Quota:new(cumr.Stats:new(cumr.VirtualMemoryResource:new(0)), { limit = "5MiB" })
    local first, _ <close> = assert(mr:allocate(1)), assert(mr:allocate(512))
    assert.same({ used_bytes = 4 * MIB, limit = 5 * MIB, available_bytes = 0, sleeping_bytes = 0 },
      mr:usage())
    helper.contains(select(2, mr:allocate(1)), "asks for 2097152 bytes")
    first:close()
    assert.equal(2 * MIB, mr:usage().used_bytes)
  end)
end)

describe("idle memory", function()
  local function idle_resources()
    local cache, pool = cumr.CachingMemoryResource:new(0), cumr.DeviceMemoryResource:new(0, {})
    local third = device:memory_info() // 3
    local blocks = { assert(cache:allocate(third)), assert(pool:allocate(third)) }
    for _, block in ipairs(blocks) do
      block:close()
    end
    device:sync()
    return cache, pool, third
  end

  for _, name in ipairs { "Caching", "Device", "Virtual", "Synchronous" } do
    it("of other resources goes to a " .. name .. "MemoryResource that finds none", function()
      local cache, pool, third = idle_resources()
      local _ <close> = cache
      local _ <close> = pool
      local mr <close> = cumr[name .. "MemoryResource"]:new(0, name == "Device" and {} or nil)
      local _ <close> = assert(mr:allocate(third * 5 // 2))
      assert.equal(0, cache:usage().reserved_bytes)
    end)
  end

  it("stays where it is if that could not help", function()
    local cache, pool, third = idle_resources()
    local _ <close> = cache
    local _ <close> = pool
    local limited <close> = cumr.CachingMemoryResource:new(0, { limit = "4MiB" })
    assert.is_nil(limited:allocate(8 * MIB))
    assert.is_nil(cumr.VirtualMemoryResource:new(0):allocate(helper.ABSURD_SIZE))
    assert.is_true(cache:usage().reserved_bytes >= third)
  end)
end)

describe("streams", function()
  helper.it_on_simulator("end at 32768, garbage aside", function()
    local kept = {}
    helper.raises(function()
      for i = 1, 32769 do
        kept[i] = device:create_stream()
      end
    end, "32768 streams")
    kept[#kept] = nil
    device:create_stream():close()
    for _, stream in ipairs(kept) do
      stream:close()
    end
  end)
end)
