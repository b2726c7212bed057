local cumr = require "cumr"
local helper = require "spec.support.helper"

describe("a stack", function()
  it("of 128 adaptors works, and takes no more", function()
    local mr = cumr.CachingMemoryResource:new(0)
    for depth = 1, 128 do
      mr = (depth % 2 == 0 and cumr.Quota or cumr.Stats):new(mr)
    end
    assert(mr:allocate(1)):close()
    helper.raises(function()
      cumr.Adaptor:new(mr)
    end, "more than 128 adaptors")
  end)

  for how, layer in pairs {
    adopt = function(buffer)
      return cumr.MemoryResource:new():adopt(buffer)
    end,
    from_handle = function(buffer)
      local _ <close>, mr = buffer, cumr.MemoryResource:new()
      return cumr.Buffer.from_handle(buffer.ptr, buffer.size - 1, { mr = mr })
    end,
  } do
    it("of blocks that " .. how .. " makes ends at 256", function()
      local allocations, buffer = helper.counter(), cumr.DeviceMemoryResource:new(0):allocate(1024)
      for _ = 1, 256 do
        buffer = layer(buffer)
      end
      helper.raises(function()
        layer(buffer)
      end, "256 times")
      buffer:close()
      assert.equal(0, allocations())
    end)
  end
end)

describe("a Quota that refuses among many Buffers", function()
  local COUNT = 20000
  local quota, buffers

  before_each(function()
    quota = cumr.Quota:new(cumr.CachingMemoryResource:new(0), { limit = COUNT * 512 })
    buffers = {}
    for i = 1, COUNT do
      buffers[i] = assert(quota:allocate(512))
    end
  end)

  after_each(function()
    for _, buffer in pairs(buffers) do
      buffer:close()
    end
    quota:close()
    quota.upstream:close()
  end)

  it("does not collect at every refusal", function()
    local collections, is_counting, counter = 0, true, {}
    function counter.__gc()
      collections = collections + 1
      return is_counting and setmetatable({}, counter)
    end
    helper.drop(setmetatable, {}, counter)
    for _ = 1, 200 do
      assert.equal("refused", select(3, quota:allocate(512)))
    end
    is_counting = false
    assert.is_true(collections < 20, collections)
  end)

  it("collects for as long as that makes room", function()
    for i = 1, 5 do
      buffers[i] = nil
      buffers[i] = assert(quota:allocate(512))
    end
  end)

  it("collects again once it has more Buffers than when that was in vain", function()
    assert.is_nil((quota:allocate(512)))
    quota:set_limit((COUNT + 1) * 512)
    helper.drop(quota.allocate, quota, 512)
    assert(quota:allocate(512)):close()
  end)
end)

describe("a cache's limit", function()
  it("can be raised, lowered and lifted from Lua", function()
    local mr <close> = cumr.CachingMemoryResource:new(0, { limit = "2MiB" })
    for _, case in ipairs { { "50%", true }, { "4MiB", false }, { nil, true } } do
      mr:set_limit(case[1])
      local buffer <close> = mr:allocate(8 * helper.MiB)
      assert.equal(case[2], buffer ~= nil)
    end
  end)
end)
