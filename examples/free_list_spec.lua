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

  it("frees its lists before it fails", function()
    local mr, before = load(), cumr.live().allocations
    use_and_release(mr, 1024)
    assert.equal(before + 1, cumr.live().allocations)
    assert.equal("out_of_memory", select(3, mr:allocate(1 << 60)))
    assert.equal(before, cumr.live().allocations)
  end)
end)
