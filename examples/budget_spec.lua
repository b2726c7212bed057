-- How to test a policy, with or without a GPU:
--   CUMR_BACKEND=sim LUA_CPATH='build/test/?.so;;' busted examples/budget_spec.lua
require "cumr.busted" -- from here on, a test that leaks fails
local cumr = require "cumr"

describe("a budget of 4 KiB", function()
  local mr, host

  before_each(function()
    host = {}
    local env = { device = cumr.device(0), settings = { budget = "4KiB" }, host = host }
    mr = assert(loadfile("examples/budget.lua"))(env)
  end)

  after_each(function()
    mr, host = nil, nil
  end)

  it("refuses what does not fit, until something is released", function()
    local first = assert(mr:allocate(3072))
    local buffer, message = mr:allocate(2048)
    assert.is_nil(buffer)
    assert.matches("3072 are in use of the total limit of 4096", message)
    first:close()
    assert.equal(2048, mr:allocate(2048).size)
  end)

  it("is one budget for all reloads", function()
    local first <close> = assert(mr:allocate(3072))
    local env = { device = mr.device, settings = { budget = "4KiB" }, host = host, previous = mr }
    mr = assert(loadfile("examples/budget.lua"))(env)
    assert.is_nil((mr:allocate(2048)))
    first:close()
    assert.equal(4096, mr:allocate(4096).size)
  end)

  it("asks the host for the bytes that are missing", function()
    local cached = assert(mr:allocate(3072))
    host.evict = spy.new(function()
      cached:close()
    end)
    assert.equal(2048, mr:allocate(2048).size)
    assert.spy(host.evict).was_called_with(1024)
  end)

  it("asks again for as long as the host frees something, and no longer", function()
    local cached, asked = {}, {}
    for index = 1, 3 do
      cached[index] = assert(mr:allocate(1024))
    end
    local _ <close> = assert(mr:allocate(1024))
    function host.evict(bytes)
      asked[#asked + 1] = bytes
      local _ <close> = table.remove(cached)
    end
    assert.is_nil((mr:allocate(4096)))
    assert.same({ 4096, 3072, 2048, 1024 }, asked)
  end)

  it("does not charge for what the device refused", function()
    stub(mr.upstream, "allocate").returns(nil, "the device is full", "out_of_memory")
    assert.same({ nil, "the device is full", "out_of_memory" }, { mr:allocate(4096) })
    mr.upstream.allocate:revert()
    assert.equal(4096, mr:allocate(4096).size)
  end)
end)
