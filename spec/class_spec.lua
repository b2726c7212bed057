local cumr = require "cumr"
local helper = require "spec.support.helper"

local Pool = cumr.DeviceMemoryResource

describe("a resource class", function()
  for name, source in pairs {
    DeviceMemoryResource = cumr.device,
    VirtualMemoryResource = cumr.device,
    Adaptor = function()
      return Pool:new(0)
    end,
  } do
    it(name .. " makes tables that say where their memory is", function()
      local mr = cumr[name]:new(source())
      assert.is_table(mr)
      assert.is_nil(getmetatable(mr).__gc)
      assert.equal(cumr.device(0), mr.device)
      assert.same({ true, false }, { mr.is_device_accessible, mr.is_host_accessible })
    end)

    it(name .. " can be subclassed to any depth, by both means in turn", function()
      local Class, order, expected = cumr[name], {}, {}
      for depth = 1, 20 do
        local Base = Class
        Class = depth % 2 == 0 and Base:extend() or setmetatable({}, { __index = Base })
        function Class:deallocate(...)
          table.insert(order, depth)
          return Base.deallocate(self, ...)
        end
        table.insert(expected, 1, depth)
      end
      local mr, allocations = Class:new(source()), helper.counter()
      mr:allocate(256):close()
      assert.same(expected, order)
      assert.equal(0, allocations())
    end)
  end

  it("passes all the arguments of new to init", function()
    local Sub = Pool:extend("Sub")
    function Sub:init(...)
      Pool.init(self, 0)
      self.arguments = table.pack(...)
    end
    assert.same({ "a", nil, 3, n = 3 }, Sub:new("a", nil, 3).arguments)
  end)

  it("names its instances, unless it defines __tostring", function()
    assert.matches("^Named: ", tostring(Pool:extend("Named"):new(0)))
    local Custom = Pool:extend("Custom")
    function Custom.__tostring()
      return "my pool"
    end
    assert.equal("my pool", tostring(Custom:new(0)))
  end)

  it("keeps an override from its base, its siblings and other instances", function()
    local Sub, Sibling = Pool:extend("Sub"), Pool:extend("Sibling")
    local first, second = Sibling:new(0), Sibling:new(0)
    Sub.deallocate, first.deallocate = print, print
    assert.equal(print, Sub:new(0).deallocate)
    for _, other in ipairs { Pool, Sibling, second } do
      assert.equal(cumr.MemoryResource.deallocate, other.deallocate)
    end
  end)

  it("works with a constructor of the script's own", function()
    local Own = setmetatable({}, { __index = helper.recording(Pool) })
    Own.__index = Own
    local mr = setmetatable({}, Own)
    mr:init(0)
    mr:allocate(256):close()
    assert.equal(1, #mr.releases)
  end)

  it("lets go at once of the pool of an init that raises", function()
    local Failing, failure, pools = Pool:extend("Failing"), {}, helper.counter("pools")
    function Failing:init()
      Pool.init(self, 0, {})
      error(failure)
    end
    collectgarbage("stop")
    helper.raises_value(failure, function()
      Failing:new()
    end)
    assert.equal(0, pools())
  end)

  it("is collected with its last instance", function()
    local classes = setmetatable({}, { __mode = "k" })
    helper.drop(function()
      local Class = helper.recording(Pool)
      classes[Class] = true
      Class:new(0):allocate(256):close()
    end)
    cumr.collect()
    collectgarbage()
    assert.is_nil(next(classes))
  end)
end)
