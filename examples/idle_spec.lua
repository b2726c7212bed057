-- A test calls on_timer itself, and so need not wait a minute.
require "cumr.busted"
local cumr = require "cumr"

describe("idle.lua", function()
  local function load(settings)
    return assert(loadfile("examples/idle.lua")) { device = cumr.device(0), settings = settings }
  end

  local function use(mr)
    mr:allocate(64 << 20):close()
    mr.device:sync()
  end

  it("keeps its memory while the program allocates, and no longer", function()
    local mr <close> = load {}
    for _ = 1, 3 do
      use(mr)
      mr:on_timer()
      assert.is_true(mr.upstream:usage().reserved_bytes >= 64 << 20)
    end
    mr:on_timer()
    assert.equal(0, mr.upstream:usage().reserved_bytes)
  end)

  it("does that by itself, after the time in its setting", function()
    local mr <close> = load { idle = "0.01" }
    local deadline = os.time() + 30
    use(mr)
    while mr.upstream:usage().reserved_bytes > 0 do
      assert.is_true(os.time() < deadline)
    end
  end)
end)
