require "cumr.busted"
local cumr = require "cumr"

local function load(settings)
  return assert(loadfile("examples/tenants.lua")) { device = cumr.device(0), settings = settings }
end

local function allocate(mr, tag, size)
  return cumr.with_tag(tag, mr.allocate, mr, size)
end

describe("budgets for tenants", function()
  it("refuse one tenant and go on serving the other", function()
    local mr = load { search = "4KiB", chat = "8KiB" }
    local _ <close> = assert(allocate(mr, "search/index", 3072))
    local buffer, message, code = allocate(mr, "search/query", 2048)
    assert.same({ nil, "refused" }, { buffer, code })
    assert.matches("'search' uses 3072 of its limit of 4096", message)
    assert.equal(8192, allocate(mr, "chat", 8192).size)
  end)

  it("hold all tenants to the total, and say who has what", function()
    local mr = load { total = "4KiB", search = "50%" }
    local _ <close> = assert(allocate(mr, "search", 3072))
    assert.matches("total limit of 4096", select(2, allocate(mr, "chat", 2048)))
    assert.equal(3072, mr:snapshot().by_tag.search.current_bytes)
  end)
end)
