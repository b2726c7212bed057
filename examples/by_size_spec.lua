require "cumr.busted"
local cumr = require "cumr"

describe("routing by size", function()
  it("keeps what is large out of the cache, and returns it to the device at once", function()
    local env = { device = cumr.device(0), settings = { threshold = "4MiB" } }
    local mr = assert(loadfile("examples/by_size.lua"))(env)
    local small <close> = assert(mr:allocate((4 << 20) - 1))
    local pages = cumr.live().physical_allocations
    local large = assert(mr:allocate(4 << 20))
    assert.equal(small.size, mr:usage().live_bytes)
    assert.equal(pages + 1, cumr.live().physical_allocations)
    large:close()
    assert.equal(pages, cumr.live().physical_allocations)
  end)

  it("leaves a capture to the cache", function()
    local env = { device = cumr.device(0), settings = { threshold = "4MiB" } }
    local mr, stream = assert(loadfile("examples/by_size.lua"))(env), env.device:create_stream()
    local _ <close> = stream:begin_capture()
    local large <close> = assert(mr:allocate(4 << 20, stream))
    assert.equal(large.size, mr:usage().live_bytes)
  end)

  it("trims its cache, and lets its large blocks sleep", function()
    local env = { device = cumr.device(0), settings = { threshold = "4MiB" } }
    local mr = assert(loadfile("examples/by_size.lua"))(env)
    local large <close> = assert(mr:allocate(4 << 20))
    assert(mr:allocate(1024)):close()
    mr:trim()
    assert.same({ 0, large.size }, { mr:usage().reserved_bytes, mr:sleep() })
  end)
end)
