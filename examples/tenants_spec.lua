require "cumr.busted"
local cumr = require "cumr"

local function load(settings, previous)
  local env = { device = cumr.device(0), settings = settings, previous = previous }
  return assert(loadfile("examples/tenants.lua"))(env)
end

local function allocate(mr, tag, size)
  return cumr.with_tag(tag, mr.allocate, mr, size)
end

describe("budgets for tenants", function()
  it("refuse one tenant and go on serving the other", function()
    local mr = load { ["limit.search"] = "4KiB", ["limit.chat"] = "8KiB", trace = "another's" }
    local _ <close> = assert(allocate(mr, "search/index", 3072))
    local buffer, message, code = allocate(mr, "search/query", 2048)
    assert.same({ nil, "refused" }, { buffer, code })
    assert.matches("'search' uses 3072 of its limit of 4096", message)
    assert.equal(8192, allocate(mr, "chat", 8192).size)
  end)

  it("hold all tenants to the total, and say who has what", function()
    local mr = load { limit = "4KiB", ["limit.search"] = "50%" }
    local _ <close> = assert(allocate(mr, "search", 3072))
    assert.matches("total limit of 4096", select(2, allocate(mr, "chat", 2048)))
    assert.equal(3072, mr:snapshot().by_tag.search.current_bytes)
  end)

  it("count what was allocated before a reload, which sets, changes and lifts limits", function()
    local mr = load { limit = "1MiB", ["limit.search"] = "4KiB", ["limit.chat"] = "1KiB" }
    local _ <close> = assert(allocate(mr, "search", 4096))
    assert.equal(mr, load({ ["limit.search"] = "5KiB", ["limit.mail"] = "2KiB" }, mr))
    assert.matches("uses 4096 of its limit of 5120", select(2, allocate(mr, "search", 2048)))
    assert.equal(2048, mr.upstream:usage("mail").limit)
    assert.is_nil(mr.upstream:usage("chat").available_bytes)
  end)

  it("stay as they were if a reload has a bad limit", function()
    local mr = load { ["limit.search"] = "4KiB" }
    assert.is_false((pcall(load, { ["limit.chat"] = "lots" }, mr)))
    assert.equal(4096, mr.upstream:usage("search").limit)
  end)

  it("take over from another policy", function()
    local other = cumr.Stats:new(cumr.DeviceMemoryResource:new(0))
    assert.equal(4096, load({ limit = "4KiB" }, other).upstream:usage().limit)
  end)
end)
