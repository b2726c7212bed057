require "cumr.busted"
local cumr = require "cumr"

describe("routing by size", function()
  it("keeps what is large out of the cache, and returns it to the device at once", function()
    local env = { device = cumr.device(0), settings = { threshold = "4MiB" } }
    local mr = assert(loadfile("examples/by_size.lua"))(env)
    local small <close> = assert(mr:allocate((4 << 20) - 1))
    local pages = cumr.live().physical_allocations
    local large = assert(mr:allocate(4 << 20))
    assert.equal(mr.large, large.memory_resource)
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
    assert.equal(mr, large.memory_resource)
  end)

  it("trims both its sources", function()
    local mr = assert(loadfile("examples/by_size.lua")) { device = cumr.device(0), settings = {} }
    local trims = 0
    function mr.large.trim()
      trims = trims + 1
    end
    assert(mr:allocate(1024)):close()
    mr:trim()
    assert.same({ 1, 0 }, { trims, mr:usage().reserved_bytes })
  end)
end)
