local cumr = require "cumr"
local helper = require "spec.support.helper"

local function quota(options, Class)
  return (Class or cumr.Quota):new(cumr.DeviceMemoryResource:new(0), options)
end

local function allocate_as(tag, mr, size)
  return cumr.with_tag(tag, mr.allocate, mr, size)
end

local function assert_refused(expected, buffer, message, code)
  assert.same({ nil, "refused" }, { buffer, code })
  helper.contains(message, expected)
end

describe("a Quota", function()
  it("admits to the byte, and again once something is released", function()
    local mr = quota { limit = "1KiB" }
    local first, _ <close> = assert(mr:allocate(1000)), assert(mr:allocate(24))
    assert.same({ used_bytes = 1024, limit = 1024, available_bytes = 0, sleeping_bytes = 0 },
      mr:usage())
    assert_refused("asks for 1 bytes", mr:allocate(1))
    assert.equal(0, mr:allocate(0).size)
    first:close()
    assert.equal(1000, mr:allocate(1000).size)
  end)

  it("names the tag, the request, the use and the tightest limit in a refusal", function()
    local mr = quota { limit = 1000, tags = { a = 500, ["a/x"] = 300 } }
    local _ <close> = assert(allocate_as("a/y", mr, 100))
    assert_refused(
      "quota exceeded: tag 'a/x/1' asks for 600 bytes, and 'a/x' uses 0 of its limit of 300",
      allocate_as("a/x/1", mr, 600)
    )
    assert_refused(
      "tag 'a/y' asks for 401 bytes, and 'a' uses 100 of its limit of 500",
      allocate_as("a/y", mr, 401)
    )
    assert_refused(
      "tag 'ab' asks for 901 bytes, and 100 are in use of the total limit of 1000",
      allocate_as("ab", mr, 901)
    )
    assert_refused("a request with no tag asks for 901 bytes", mr:allocate(901))
    assert.same({ used_bytes = 100, available_bytes = 400, sleeping_bytes = 0 }, mr:usage("a/y"))
  end)

  it("keeps every figure in a refusal that names the longest tags", function()
    local parent = ("p"):rep(253)
    local mr = quota { tags = { [parent] = 1 } }
    local expected = ("'%s/c' asks for 2 bytes, and '%s' uses 0 of"):format(parent, parent)
    assert_refused(expected, allocate_as(parent .. "/c", mr, 2))
  end)

  it("with no limit refuses nothing, and passes on a lack of memory", function()
    local mr = quota()
    local _ <close> = mr:allocate(1)
    for _, size in ipairs { helper.ABSURD_SIZE, math.maxinteger } do
      assert.equal("out_of_memory", select(3, mr:allocate(size)))
    end
    assert.same({ used_bytes = 1, sleeping_bytes = 0 }, mr:usage())
  end)

  it("takes a share of the device", function()
    local _, total = cumr.device(0):memory_info()
    local mr = quota { limit = "100%", tags = { a = "12.5%", b = "0%" } }
    assert.equal(total, mr:usage().limit)
    assert.equal(total // 8, mr:usage("a").limit)
    assert_refused("limit of 0", allocate_as("b", mr, 1))
    mr:set_limit("29%", "a")
    assert.equal(total * 29 // 100, mr:usage("a").limit)
  end)

  it("frees nothing under a lowered limit, and refuses until that is met", function()
    local mr = quota()
    local first, second <close> = allocate_as("a", mr, 100), allocate_as("a", mr, 100)
    mr:set_limit(100, "a")
    assert_refused("uses 200 of its limit of 100", allocate_as("a", mr, 1))
    first:close()
    assert_refused("uses 100 of its limit of 100", allocate_as("a", mr, 1))
    assert.is_false(second.is_closed)
    mr:set_limit(nil, "a")
    assert.equal(1000, allocate_as("a", mr, 1000).size)
  end)

  it("on another is bound by both, and charges neither for a refusal", function()
    local shared = quota { limit = 150 }
    local first, second = cumr.Quota:new(shared, { limit = 100 }), cumr.Quota:new(shared)
    local _ <close> = assert(first:allocate(100))
    assert_refused("total limit of 100", first:allocate(1))
    assert_refused("total limit of 150", second:allocate(51))
    assert.same({ 100, 0 }, { shared:usage().used_bytes, second:usage().used_bytes })
  end)

  it("collects Lua's garbage before it refuses", function()
    local mr = cumr.Stats:new(quota { limit = 100 })
    collectgarbage("stop")
    helper.drop(mr.allocate, mr, 100)
    assert.equal(100, mr:allocate(100).size)
  end)

  it("runs its own on_exhausted before it refuses, and nobody else's", function()
    local mr = quota { limit = 100 }
    local outer, victim, calls = cumr.Adaptor:new(mr), mr:allocate(100), {}
    outer.on_exhausted, mr.upstream.on_exhausted = error, error
    function mr.on_exhausted(_, size, _, attempt)
      table.insert(calls, { size, attempt })
      victim:close()
      return attempt == 1
    end
    outer:allocate(60):close()
    assert_refused("asks for 101 bytes", outer:allocate(101))
    assert.same({ { 60, 1 }, { 101, 1 }, { 101, 2 } }, calls)
  end)

  it("does not charge for what it adopts, in on_exhausted or elsewhere", function()
    local mr = quota { limit = 100 }
    function mr:on_exhausted(size, stream)
      return self.upstream:allocate(size, stream)
    end
    local own <close> = mr:allocate(10)
    local spilled, adopted = mr:allocate(200), mr:adopt(mr.upstream:allocate(300))
    assert.equal(own.size, mr:usage().used_bytes)
    spilled:close()
    adopted:close()
    assert.equal(own.size, mr:usage().used_bytes)
  end)

  it("charges a kept block to its first tag until it is freed", function()
    local mr = quota(nil, helper.recording(cumr.Quota, true))
    allocate_as("a", mr, 100):close()
    local ptr = mr.releases[1][1]
    local again = cumr.with_tag("b", cumr.Buffer.from_handle, ptr, 10, { mr = mr })
    assert.equal("a", again.tag)
    again:close()
    assert.same({ 100, 0 }, { mr:usage("a").used_bytes, mr:usage("b").used_bytes })
    cumr.Quota.deallocate(mr, ptr, 10)
    assert.equal(0, mr:usage("a").used_bytes)
  end)

  it("charges the request when its upstream gives more, and refunds if that raises", function()
    local mr = quota()
    function mr.upstream:allocate(size, stream)
      if size == 100 then
        error("too much")
      end
      return cumr.DeviceMemoryResource.allocate(self, 2 * size, stream)
    end
    function mr.upstream.deallocate()
      error("no, thanks")
    end
    local buffer = mr:allocate(10)
    helper.raises(function()
      mr:allocate(100)
    end, "too much")
    assert.same({ 20, 10 }, { buffer.size, mr:usage().used_bytes })
    helper.raises(function()
      buffer:close()
    end, "no, thanks")
    assert.equal(0, mr:usage().used_bytes)
  end)

  it("takes no fraction for bytes, as a number or as text", function()
    local mr = cumr.Quota:new(cumr.DeviceMemoryResource:new(0), { limit = 1 })
    for _, limit in ipairs { 0.5, 1.0, "0.5", "1.0" } do
      helper.raises(function()
        mr:set_limit(limit)
      end, "write a share of the device as text")
    end
    assert.equal(1, mr:usage().limit)
    mr:set_limit(2e9)
    assert.equal(2000000000, mr:usage().limit)
  end)

  it("says what is wrong with an option", function()
    local bad = {
      ["the options are limit, tags"] = { limits = 1 },
      ["write a share of the device as text"] = { limit = 0.5 },
      ["must not be negative"] = { limit = -1 },
      ["is not a share"] = { limit = "half%" },
      ["not 101%"] = { limit = "101%" },
      ["a table of limits by tag"] = { tags = "a" },
      ["each key of tags must be a string"] = { tags = { "a" } },
      ["a key of tags is empty"] = { tags = { [""] = 1 } },
      ["empty part"] = { tags = { ["a/"] = 1 } },
      ["the limit of 'a'"] = { tags = { a = "lots" } },
    }
    for cause, options in pairs(bad) do
      helper.raises(function()
        quota(options)
      end, cause)
    end
    helper.raises(function()
      quota():set_limit()
    end, "needs a limit")
  end)
end)
