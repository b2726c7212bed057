-- What every resource does for a script, as it comes and subclassed. A new resource joins with a
-- row in `kinds`.
local cumr = require "cumr"
local features = require "spec.support.features"
local helper = require "spec.support.helper"

local SIZE = 4096

local function over(Class, options)
  return function()
    return Class:new(0, options)
  end
end

-- A name, the class and its options. `source` makes new's first argument, if that is no device.
local kinds = {
  { "a borrowed pool", cumr.DeviceMemoryResource },
  { "an owned pool", cumr.DeviceMemoryResource, {} },
  { "a borrowed pinned pool", cumr.PinnedMemoryResource, host = true, cuda_13 = true },
  { "an owned pinned pool", cumr.PinnedMemoryResource, {}, host = true },
  { "managed memory", cumr.ManagedMemoryResource, managed = true },
  {
    "a managed pool",
    cumr.ManagedMemoryResource,
    { pooled = true },
    managed = true,
    cuda_13 = true,
  },
  { "legacy pinned memory", cumr.LegacyPinnedMemoryResource, host = true },
  { "synchronous memory", cumr.SynchronousMemoryResource },
  { "graph memory", cumr.GraphMemoryResource, in_capture = true },
  { "VMM", cumr.VirtualMemoryResource },
  {
    "host VMM",
    cumr.VirtualMemoryResource,
    { location_type = "host" },
    host = true,
    cuda_13 = true,
  },
  { "NUMA VMM", cumr.VirtualMemoryResource, { location_type = "host_numa" }, host = true },
  { "the cache", cumr.CachingMemoryResource },
  { "an adaptor", cumr.Adaptor, source = over(cumr.PinnedMemoryResource, {}), host = true },
  { "a Quota", cumr.Quota, source = over(cumr.CachingMemoryResource) },
  { "a Stats", cumr.Stats, { track_live = true }, source = over(cumr.DeviceMemoryResource, {}) },
  { "a Faults", cumr.Faults, source = over(cumr.VirtualMemoryResource) },
  { "a Trace", cumr.Trace, source = over(cumr.GraphMemoryResource), in_capture = true },
}

local stream

local function in_graph(buffer)
  local graph = stream:begin_capture()
  buffer:fill(0, stream)
  graph:end_capture():launch()
  return graph
end

local holders = {
  ["a slice"] = function(buffer)
    return buffer:slice(1, 1)
  end,
  ["a tensor"] = cumr.Buffer.to_dlpack,
  ["a graph"] = in_graph,
}

local function conform(kind, is_subclassed)
  local it = kind.cuda_13 and features.it_with_cuda_13 or it
  local Base, options = kind[2], kind[3]
  local mr, allocations, reservations

  local function new(Class)
    return Class:new(kind.source and kind.source() or 0, options)
  end

  ---What allocate returns. The memory then exists.
  local function allocate(size)
    local graph <close> = kind.in_capture and stream:begin_capture() or nil
    local buffer, message, code = mr:allocate(size or SIZE, stream)
    if graph then
      graph:end_capture():launch()
    end
    return buffer, message, code
  end

  local function assert_releases(count, live)
    assert.equal(live, allocations())
    if is_subclassed then
      assert.equal(count, #mr.releases)
    end
  end

  before_each(function()
    stream, allocations = cumr.device(0):create_stream(), helper.counter()
    reservations = helper.counter("reservations")
    mr = new(is_subclassed and helper.recording(Base) or Base)
  end)

  after_each(function()
    stream, mr = nil, nil
    collectgarbage()
    -- A cache lasts until a thread of the driver's has destroyed the graphs that used it.
    local deadline = os.clock() + 1
    while reservations() > 0 and os.clock() < deadline do
      cumr.collect()
    end
  end)

  it("and its buffers say who can reach them", function()
    local buffer <close> = allocate()
    for _, object in ipairs { mr, buffer, buffer:slice(1, 1), (allocate(0)) } do
      assert.equal(cumr.device(0), object.device)
      assert.is_true(object.is_device_accessible)
      assert.equal(kind.host or kind.managed or false, object.is_host_accessible)
      assert.equal(kind.managed or false, object.is_managed)
    end
    assert.equal(mr, buffer.memory_resource)
  end)

  it("gives aligned memory that holds what is put there", function()
    local first <close>, second = allocate(6), allocate(6)
    assert.same({ 6, 0, 0 }, { first.size, first.ptr % 256, second.ptr % 256 })
    first:fill("ab")
    first:write("end", 3)
    first:copy_to(second)
    first:fill(0)
    assert.equal("abaend", second:read())
  end)

  it("has nothing to release after no bytes, or too many", function()
    allocate(0):close()
    local buffer, message, code = allocate(helper.ABSURD_SIZE)
    assert.same({ nil, "out_of_memory" }, { buffer, code })
    helper.contains(message, helper.ABSURD_SIZE .. " bytes")
    assert_releases(0, 0)
  end)

  for _, ending in ipairs(helper.endings) do
    it("releases a buffer once at " .. ending.name, function()
      local ptr
      ending.release(function()
        local buffer = allocate()
        ptr = buffer.ptr
        return buffer
      end)
      assert_releases(1, 0)
      if is_subclassed then
        assert.same({ ptr, SIZE, stream }, mr.releases[1])
      end
    end)
  end

  for name, hold in pairs(holders) do
    it("releases a buffer that " .. name .. " holds once, however that ends", function()
      for count, ending in ipairs(helper.endings) do
        ending.release(function()
          local buffer = allocate()
          local holder = hold(buffer)
          buffer:close()
          assert_releases(count - 1, 1)
          return holder
        end)
        assert_releases(count, 0)
      end
    end)
  end

  it("does not ruin a capture by a release in it or beside it", function()
    local inside, beside = allocate(), allocate()
    stream:sync()
    local graph <close> = stream:begin_capture()
    inside:close()
    beside:close(mr.device.default_stream)
    graph:end_capture():launch()
    assert_releases(2, 0)
  end)

  it("serves its buffers after it is closed", function()
    local buffer = allocate()
    mr:close()
    buffer:write("still")
    assert.equal("still", buffer:read(0, 5))
    buffer:close()
    assert_releases(1, 0)
  end)

  it("calls a deallocate that was set later, and frees the block if that raises", function()
    local buffer = allocate()
    function mr.deallocate()
      error("no, thanks")
    end
    helper.raises(function()
      buffer:close()
    end, "no, thanks")
    assert_releases(0, 0)
  end)

  if is_subclassed then
    it("hands a kept block out again, and frees it at its end", function()
      mr = new(helper.recording(Base, true))
      local first = allocate()
      local ptr = first.ptr
      first:write("kept")
      first:close()
      assert_releases(1, 1)
      local again = cumr.Buffer.from_handle(ptr, 4, { mr = mr })
      assert.equal("kept", again:read())
      again:close()
      mr:close()
      assert_releases(2, 0)
    end)
  end
end

for _, kind in ipairs(kinds) do
  describe(kind[1], function()
    conform(kind, false)
  end)
  describe(kind[1] .. ", subclassed,", function()
    conform(kind, true)
  end)
end
