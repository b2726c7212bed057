require "cumr.busted"
local cumr = require "cumr"

local MiB = 1 << 20

local function load(host)
  local env = { device = cumr.device(0), settings = { limit = "8MiB" }, host = host }
  return assert(loadfile("examples/pressure.lua"))(env)
end

describe("a policy under pressure", function()
  it("first gives back what the device's pool holds idle", function()
    local mr, pool = load {}, cumr.DeviceMemoryResource:new(0)
    pool.attributes.release_threshold = "1GiB"
    pool:allocate(MiB):close()
    pool.device:sync()
    assert.is_true(pool.attributes.reserved_mem_current > 0)
    mr:allocate(10 * MiB):close()
    assert.equal(0, pool.attributes.reserved_mem_current)
    pool.attributes.release_threshold = 0
  end)

  it("then evicts only as much as it needs", function()
    local cached = {}
    local mr = load {
      evict = function()
        table.remove(cached):close()
        return true
      end,
    }
    cached = { mr:allocate(2 * MiB), mr:allocate(2 * MiB), mr:allocate(4 * MiB) }
    assert.is_false(mr:allocate(4 * MiB).is_managed)
    assert.equal(2, #cached)
  end)

  it("at last spills to managed memory, which works like any other", function()
    local mr = load { evict = function() return false end }
    local _ <close> = assert(mr:allocate(6 * MiB))
    local spilled <close> = assert(mr:allocate(4 * MiB))
    assert.is_true(spilled.is_managed)
    spilled:write("still runs")
    assert.equal("still runs", spilled:read(0, 10))
  end)

  it("counts what it spills against a budget, also across a reload", function()
    local env = { device = cumr.device(0), settings = { limit = "8MiB", budget = "12MiB" } }
    env.host = {}
    local mr = assert(loadfile("examples/pressure.lua"))(env)
    local _ <close> = assert(mr:allocate(10 * MiB))
    env = { device = env.device, settings = env.settings, host = {}, previous = mr }
    mr = assert(loadfile("examples/pressure.lua"))(env)
    assert.equal("refused", select(3, mr:allocate(4 * MiB)))
  end)

  it("does not spill in a capture, whose graph would outlive the block", function()
    local mr, stream = load {}, cumr.device(0):create_stream()
    local graph <close> = stream:begin_capture()
    assert.equal("out_of_memory", select(3, mr:allocate(10 * MiB, stream)))
    graph:end_capture()
  end)
end)
