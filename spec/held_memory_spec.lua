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

  it("reads the usage of a tag that was never used, and does not use it up", function()
    local _ <close> = assert(mr:allocate(MIB))
    for user = 1, 70000 do
      mr:usage("chat/" .. user)
    end
    assert.same({ used_bytes = 0, available_bytes = 99 * MIB }, mr:usage("chat/new/draft"))
    assert.same({ used_bytes = 0 }, mr:usage("chatter"))
    cumr.set_tag("chat/new")
  end)
end)

describe("a Quota over virtual memory", function()
  it("charges whole pages", function()
    local mr = cumr.Quota:new(cumr.Stats:new(cumr.VirtualMemoryResource:new(0)), { limit = "5MiB" })
    local first, _ <close> = assert(mr:allocate(1)), assert(mr:allocate(512))
    assert.same({ used_bytes = 4 * MIB, limit = 5 * MIB, available_bytes = 0 }, mr:usage())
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
