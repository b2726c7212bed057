local cumr = require "cumr"
local helper = require "spec.support.helper"

local Pool, LARGE, ABSURD = cumr.DeviceMemoryResource, helper.MOST_OF_POOL, helper.ABSURD_SIZE

describe("a lack of memory", function()
  for _, name in ipairs { "DeviceMemoryResource", "VirtualMemoryResource" } do
    it("makes a " .. name .. " return nil, a message and out_of_memory", function()
      local mr, live = cumr[name]:new(0), cumr.live()
      for _, source in ipairs { mr, cumr.Adaptor:new(mr) } do
        for _, size in ipairs { ABSURD, math.maxinteger } do
          local buffer, message, code = source:allocate(size)
          assert.same({ nil, "out_of_memory" }, { buffer, code })
          helper.contains(message, "out of memory", size .. " bytes", "device 0")
        end
      end
      assert.same(live, cumr.live())
    end)
  end

  it("lets `or` fall back to another resource, until there is room again", function()
    local small, spare = helper.small_pool(), Pool:new(0, {})
    local function allocate()
      return small:allocate(LARGE) or spare:allocate(LARGE)
    end
    local first, second = allocate(), allocate()
    assert.equal(small, first.memory_resource)
    assert.equal(spare, second.memory_resource)
    first:close()
    assert.equal(small, allocate().memory_resource)
  end)

  it("is first met by collecting dropped buffers, even with the collector stopped", function()
    local pool = helper.small_pool(helper.recording(Pool))
    collectgarbage("stop")
    for _, mr in ipairs { pool, pool, cumr.Adaptor:new(pool), pool } do
      helper.drop(function()
        assert.is_userdata((mr:allocate(LARGE)))
      end)
    end
    assert.equal(3, #pool.releases)
    assert.is_false(collectgarbage("isrunning"))
  end)
end)

describe("on_exhausted", function()
  it("gets the size, the stream and the attempt, and fails by returning nothing", function()
    local mr, stream, calls = Pool:new(0), cumr.device(0):create_stream(), {}
    function mr.on_exhausted(_, size, on, attempt)
      table.insert(calls, { size, on, attempt })
      if attempt < 2 then
        return true
      end
    end
    local buffer, message, code = mr:allocate(ABSURD, stream)
    assert.same({ nil, "out_of_memory" }, { buffer, code })
    helper.contains(message, ABSURD .. " bytes")
    assert.same({ { ABSURD, stream, 1 }, { ABSURD, stream, 2 } }, calls)
  end)

  it("does not run while there is memory, or garbage to make some", function()
    local mr = helper.small_pool()
    local on_exhausted = stub(mr, "on_exhausted")
    collectgarbage("stop")
    helper.drop(mr.allocate, mr, LARGE)
    assert.is_userdata((mr:allocate(LARGE)))
    assert.stub(on_exhausted).was_not_called()
  end)

  for how, evict in pairs {
    closes = function(victims)
      table.remove(victims):close()
    end,
    ["only drops"] = table.remove,
  } do
    it("that " .. how .. " a buffer and returns true gets the allocation through", function()
      local mr = helper.small_pool()
      local victims = { mr:allocate(LARGE) }
      function mr.on_exhausted()
        evict(victims)
        return true
      end
      assert.equal(LARGE, assert(mr:allocate(LARGE)).size)
      assert.same({}, victims)
    end)
  end

  it("is retried only a bounded number of times", function()
    local mr, attempts = Pool:new(0), 0
    function mr.on_exhausted()
      attempts = attempts + 1
      return attempts < 1000
    end
    assert.equal("out_of_memory", select(3, mr:allocate(ABSURD)))
    assert.is_true(attempts > 1 and attempts < 1000)
  end)

  it("may return a Buffer, which the resource adopts", function()
    local mr, spare = helper.small_pool(helper.recording(Pool)), helper.recording_pool()
    function mr.on_exhausted(_, size, stream)
      return spare:allocate(size, stream)
    end
    local buffer = assert(mr:allocate(2 * LARGE))
    local release = { buffer.ptr, 2 * LARGE, mr.device.default_stream }
    assert.equal(mr, buffer.memory_resource)
    buffer:close()
    assert.same({ { release }, { release } }, { mr.releases, spare.releases })
  end)

  it("runs once on an upstream, and then once on its adaptor", function()
    local pool, order = cumr.VirtualMemoryResource:new(0), {}
    local adaptor = cumr.Adaptor:new(pool)
    function pool.on_exhausted()
      table.insert(order, "upstream")
    end
    function adaptor.on_exhausted()
      table.insert(order, "adaptor")
    end
    assert.is_nil((adaptor:allocate(ABSURD)))
    assert.same({ "upstream", "adaptor" }, order)
  end)

  it("does not run for a refusal", function()
    local pool = Pool:new(0)
    stub(pool, "allocate", nil, "not today")
    local adaptor = cumr.Adaptor:new(pool)
    local on_exhausted = stub(adaptor, "on_exhausted")
    assert.equal("refused", select(3, adaptor:allocate(256)))
    assert.stub(on_exhausted).was_not_called()
  end)

  it("makes allocate raise the value that it raises", function()
    local mr, failure = Pool:new(0), {}
    function mr.on_exhausted()
      error(failure)
    end
    helper.raises_value(failure, function()
      mr:allocate(ABSURD)
    end)
  end)

  it("may close the resource and the stream of the allocation", function()
    local pools = helper.counter("pools")
    local mr, stream = Pool:new(0, {}), cumr.device(0):create_stream()
    function mr:on_exhausted(_, _, attempt)
      self:close()
      stream:close()
      return attempt == 1
    end
    assert.equal("out_of_memory", select(3, mr:allocate(ABSURD, stream)))
    assert.equal(0, pools())
  end)

  it("may not return a Buffer that is too small, or another type", function()
    local mr, spare, allocations = Pool:new(0), Pool:new(0), helper.counter()
    local results = { ["too small"] = spare:allocate(256), ["got number"] = 1, ["the tag"] = "yes" }
    for message, result in pairs(results) do
      function mr.on_exhausted()
        return result
      end
      helper.raises(function()
        mr:allocate(ABSURD)
      end, message)
    end
    assert.equal(0, allocations())
  end)
end)
