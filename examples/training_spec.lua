require "cumr.busted"
local cumr = require "cumr"
local process = require "spec.support.process"

local function load(settings, previous)
  local env = { device = cumr.device(0), settings = settings, previous = previous }
  return assert(loadfile("examples/training.lua"))(env)
end

describe("the training policy's limit", function()
  local MiB = 1 << 20

  it("bounds the pages of the cache", function()
    local cache = load({ limit = "80MiB" }).upstream
    local _ <close> = assert(cache:allocate(80 * MiB))
    assert.equal("out_of_memory", select(3, cache:allocate(1)))
  end)

  it("can be raised and lowered by the host, and a reload leaves that be", function()
    local mr = load { limit = "8MiB" }
    mr:set_limit("128MiB")
    assert(mr:allocate(128 * MiB)):close()
    mr:set_limit("4MiB")
    mr:trim("4MiB")
    assert.is_nil((mr.upstream:allocate(66 * MiB)))
    assert.equal(4 * MiB, load({ limit = "8MiB" }, mr):usage().limit)
  end)
end)

describe("a reload of the training policy", function()
  it("keeps the stack and what it counts, and changes or lifts the limit", function()
    local log <close> = process.file("")
    for _, trace in ipairs { false, log.path } do
      local mr = load { limit = "4KiB", trace = trace or nil }
      local _ <close> = assert(mr:allocate(4096))
      assert.equal(mr, load({ limit = "5KiB", trace = trace or nil }, mr))
      assert.matches("4096 are in use of the total limit of 5120", select(2, mr:allocate(2048)))
      assert.equal(mr, load({ trace = trace or nil }, mr))
      assert(mr:allocate(2048)):close()
    end
  end)

  it("starts and stops a trace over the same quota", function()
    local log <close> = process.file("")
    local quota = load {}
    local traced = load({ trace = log.path }, quota)
    assert.equal(quota, traced.upstream)
    assert.same({}, traced:events())
    assert.equal(quota, load({}, traced))
  end)

  it("takes over from another policy", function()
    local other = cumr.Quota:new(cumr.DeviceMemoryResource:new(0))
    assert.equal(4096, load({ limit = "4KiB" }, other):usage().limit)
    assert.is_nil(other:usage().limit)
  end)
end)
