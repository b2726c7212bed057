require "cumr.busted"
local cumr = require "cumr"

local function load()
  return assert(loadfile("examples/free_list.lua")) { device = cumr.device(0) }
end

local function use_and_release(mr, size, stream)
  local buffer <close> = assert(mr:allocate(size, stream))
  return buffer.ptr
end

describe("a free list in Lua", function()
  it("reuses a block only for the same size on the same stream", function()
    local mr, stream = load(), cumr.device(0):create_stream()
    local ptr = use_and_release(mr, 1024, stream)
    assert.equal(ptr, use_and_release(mr, 1024, stream))
    assert.not_equal(ptr, use_and_release(mr, 2048, stream))
    assert.not_equal(ptr, use_and_release(mr, 1024))
  end)

  it("gives a capture no listed block, and nobody a block that a graph may use", function()
    local mr, stream = load(), cumr.device(0):create_stream()
    local earlier = assert(mr:allocate(1024, stream))
    local listed = use_and_release(mr, 1024, stream)
    local graph <close> = stream:begin_capture()
    local scratch, later = use_and_release(mr, 1024, stream), assert(mr:allocate(1024, stream))
    local in_graph = { [earlier.ptr] = true, [scratch] = true, [later.ptr] = true }
    for ptr in pairs(in_graph) do
      cumr.Buffer.from_handle(ptr, 1024, { stream = stream }):fill("G") -- as a kernel would
    end
    earlier:close()
    graph:end_capture()
    later:close()
    assert.is_nil(in_graph[listed])
    assert.equal(listed, use_and_release(mr, 1024, stream))
    local first <close> = assert(mr:allocate(1024, stream))
    mr:trim()
    local second <close> = assert(mr:allocate(1024, stream))
    first:write("mine")
    second:write("mine")
    graph:launch()
    assert.same({ "mine", "mine" }, { first:read(0, 4), second:read(0, 4) })
  end)

  it("gets back what a graph used once that is gone", function()
    local mr, stream = load(), cumr.device(0):create_stream()
    local earlier = assert(mr:allocate(1024, stream))
    local graph = stream:begin_capture()
    use_and_release(mr, 4 << 20, stream)
    local later = assert(mr:allocate(1024, stream))
    earlier:close()
    graph:end_capture():close()
    later:close()
    stream:sync()
    mr:trim()
    assert.equal(0, mr:usage().reserved_bytes)
  end)

  it("frees its lists at a trim", function()
    local mr, before = load(), cumr.live().allocations
    use_and_release(mr, 1024)
    mr:trim()
    assert.equal(before, cumr.live().allocations)
  end)

  it("frees its lists before it fails", function()
    local mr, before = load(), cumr.live().allocations
    use_and_release(mr, 1024)
    assert.equal(before + 1, cumr.live().allocations)
    assert.equal("out_of_memory", select(3, mr:allocate(1 << 60)))
    assert.equal(before, cumr.live().allocations)
  end)
end)
