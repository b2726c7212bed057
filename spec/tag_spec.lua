local cumr = require "cumr"
local helper = require "spec.support.helper"

describe("a tag", function()
  local mr

  before_each(function()
    mr = cumr.DeviceMemoryResource:new(0)
  end)

  after_each(function()
    mr = nil
    cumr.set_tag(nil)
  end)

  it("is set for the thread by set_tag, which returns the one before", function()
    assert.is_nil(cumr.set_tag("tenant/model"))
    assert.equal("tenant/model", cumr.get_tag())
    assert.equal("tenant/model", cumr.set_tag(""))
    assert.is_nil(cumr.get_tag())
  end)

  it("must be a path of printable text", function()
    cumr.set_tag("old")
    for tag, cause in pairs { ["a//b"] = "empty part", ["a\0b"] = "zero byte", [1] = "a string" } do
      helper.raises(function()
        cumr.set_tag(tag)
      end, cause)
      helper.raises(function()
        cumr.with_tag(tag, error, "it ran")
      end, cause)
    end
    assert.equal("old", cumr.get_tag())
  end)

  it("lasts for one call under with_tag, which passes arguments and results", function()
    cumr.set_tag("outer")
    local results = table.pack(cumr.with_tag("inner", function(...)
      return cumr.get_tag(), cumr.with_tag(nil, cumr.get_tag), ...
    end, 1, nil))
    assert.same({ "inner", nil, 1, nil, n = 4 }, results)
    assert.equal("outer", cumr.get_tag())
  end)

  it("is put back when with_tag's function raises or tries to yield", function()
    local problem = {}
    helper.raises_value(problem, function()
      cumr.with_tag("inner", error, problem)
    end)
    assert.is_nil(cumr.get_tag())
    helper.raises(coroutine.wrap(function()
      cumr.with_tag("inner", coroutine.yield)
    end), "yield across")
    assert.is_nil(cumr.get_tag())
  end)

  it("comes from the stream when the thread has none", function()
    local stream <close> = mr.device:create_stream()
    stream:set_tag("backward")
    assert.same({ "backward", "backward" }, { stream.tag, cumr.get_tag(stream) })
    assert.equal("backward", mr:allocate(1, stream).tag)
    assert.is_nil(mr:allocate(1).tag)
    assert.equal("forward", cumr.with_tag("forward", mr.allocate, mr, 1, stream).tag)
    stream:set_tag(nil)
    assert.is_nil(mr:allocate(1, stream).tag)
  end)

  it("of the default stream goes to a request that names no stream", function()
    mr.device.default_stream:set_tag("default")
    local buffer <close> = mr:allocate(1)
    mr.device.default_stream:set_tag(nil)
    assert.equal("default", buffer.tag)
  end)

  it("stays with a buffer and its slices", function()
    local buffer <close> = cumr.with_tag("first", mr.allocate, mr, 8)
    cumr.set_tag("second")
    assert.same({ "first", "first" }, { buffer.tag, buffer:slice(1, 1).tag })
    assert.is_nil(cumr.Buffer.from_handle(buffer.ptr, 1).tag)
  end)

  it("stays with a buffer that is adopted whole", function()
    local buffer = cumr.with_tag("first", mr.allocate, mr, 8)
    cumr.set_tag("second")
    assert.equal("first", cumr.Adaptor:new(mr):adopt(buffer).tag)
  end)

  it("is the new user's for a part of a slab, and for a kept block that goes out again", function()
    cumr.set_tag("first")
    local slab <close>, ptr = mr:allocate(512), mr:allocate(8):detach()
    cumr.set_tag("second")
    assert.equal("second", cumr.Adaptor:new(mr):adopt(slab:slice(256, 8)).tag)
    assert.equal("second", cumr.Buffer.from_handle(ptr, 8, { mr = mr }).tag)
  end)
end)
