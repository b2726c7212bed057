local cumr = require "cumr"
local helper = require "spec.support.helper"
local match = require "luassert.match"
local process = require "spec.support.process"

local Pool = cumr.DeviceMemoryResource

local function callable(action)
  return setmetatable({}, {
    __call = function(_, ...)
      return action(...)
    end,
  })
end

-- Each returns an instance, and the table that is to get the override.
local places = {
  ["the instance"] = function()
    local mr = Pool:new(0)
    return mr, mr
  end,
  ["the class"] = function()
    local Sub = Pool:extend("Sub")
    return Sub:new(0), Sub
  end,
  ["a distant ancestor"] = function()
    local Ancestor = Pool:extend("Ancestor")
    return Ancestor:extend():extend():new(0), Ancestor
  end,
  ["a hand-made class"] = function()
    local Sub = setmetatable({}, { __index = Pool })
    return Sub:new(0), Sub
  end,
  ["a hand-made ancestor"] = function()
    local Ancestor = setmetatable({}, { __index = Pool })
    return Ancestor:extend("Sub"):new(0), Ancestor
  end,
}

describe("an override", function()
  for place, make in pairs(places) do
    for kind, wrap in pairs { ["function"] = assert, ["callable table"] = callable } do
      it(("that is a %s runs just while %s has it"):format(kind, place), function()
        local mr, holder = make()
        local adaptor, allocations, log = cumr.Adaptor:new(mr), helper.counter(), {}
        local early = { mr:allocate(1), adaptor:allocate(2) }
        for _, method in ipairs { "allocate", "deallocate" } do
          holder[method] = wrap(function(...)
            table.insert(log, method)
            return Pool[method](...)
          end)
        end
        early[1]:close()
        early[2]:close()
        local late = adaptor:allocate(3)
        holder.allocate, holder.deallocate = nil, nil
        late:close()
        adaptor:allocate(4):close()
        assert.same({ "deallocate", "deallocate", "allocate" }, log)
        assert.equal(0, allocations())
      end)
    end
  end

  it("runs for a Lua caller when rawset put it there after the allocation", function()
    local mr, calls = Pool:new(0), 0
    local buffer = mr:allocate(256)
    rawset(mr, "deallocate", function()
      calls = calls + 1
    end)
    buffer:close()
    assert.equal(1, calls)
  end)

  it("runs for a Lua caller when setmetatable put it there after the allocation", function()
    local mr = Pool:new(0)
    local buffer = mr:allocate(256)
    mr.releases = {}
    setmetatable(mr, { __index = helper.recording(Pool) })
    buffer:close()
    assert.equal(1, #mr.releases)
  end)

  it("may be a spy on the instance, whose copy of self harms nothing", function()
    local mr, stream = Pool:new(0, {}), cumr.device(0):create_stream()
    local buffer, survivor = mr:allocate(256, stream), mr:allocate(256)
    local ptr, deallocate = buffer.ptr, spy.on(mr, "deallocate")
    buffer:close()
    assert.spy(deallocate).was_called(1)
    assert.spy(deallocate).was_called_with(match.is_ref(mr), ptr, 256, stream)

    deallocate:revert()
    deallocate:clear()
    cumr.collect()
    survivor:close()
    assert.spy(deallocate).was_not_called()
    assert.equal(0, helper.used_bytes(mr))
  end)

  it("may be a spy on a built-in class", function()
    local buffer = Pool:extend("Sub"):new(0):allocate(256)
    local deallocate = spy.on(Pool, "deallocate")
    buffer:close()
    assert.spy(deallocate).was_called(1)
  end)

  it("may be a stub, which keeps the block until the resource ends", function()
    local mr, allocations = Pool:new(0), helper.counter()
    local deallocate = stub(mr, "deallocate")
    mr:allocate(256):close()
    assert.stub(deallocate).was_called(1)
    assert.equal(1, allocations())
    mr:close()
    assert.equal(0, allocations())
  end)

  it("of allocate gets a number and a Stream from an adaptor", function()
    local device, mr, calls = cumr.device(0), Pool:new(0), {}
    function mr:allocate(size, stream)
      table.insert(calls, { size, stream })
      return Pool.allocate(self, size, stream)
    end
    local adaptor, stream = cumr.Adaptor:new(mr), device:create_stream()
    adaptor:allocate(100, stream)
    adaptor:allocate(200)
    assert.same({ { 100, stream }, { 200, device.default_stream } }, calls)
  end)

  it("may allocate from its own resource and release to it", function()
    local mr, sizes, allocations = Pool:new(0), {}, helper.counter()
    function mr:deallocate(ptr, size, stream)
      if size > 1 then
        self:allocate(size - 1):close()
      end
      table.insert(sizes, size)
      return Pool.deallocate(self, ptr, size, stream)
    end
    mr:allocate(3):close()
    assert.same({ 1, 2, 3 }, sizes)
    assert.equal(0, allocations())
  end)

  it("may close its own resource and still call its base", function()
    local pools = helper.counter("pools")
    local mr = Pool:new(0, {})
    function mr:deallocate(...)
      self:close()
      return Pool.deallocate(self, ...)
    end
    mr:allocate(256):close()
    assert.equal(0, pools())
  end)
end)

describe("a deallocate that fails", function()
  local function failing(value, calls_base)
    local mr = Pool:new(0, {})
    function mr:deallocate(...)
      if calls_base then
        Pool.deallocate(self, ...)
      end
      error(value, 0)
    end
    return mr
  end

  for kind, value in pairs {
    ["a string"] = "no thanks",
    ["a long string"] = ("long "):rep(1000),
    ["a table"] = {},
    ["a number"] = 42,
    ["false"] = false,
    ["a value whose __tostring raises"] = setmetatable({}, { __tostring = error }),
  } do
    it("by raising " .. kind .. " makes close raise that same value", function()
      local mr = failing(value)
      for _, source in ipairs { mr, cumr.Adaptor:new(mr) } do
        for _, ending in ipairs { helper.endings[1], helper.endings[2] } do
          helper.raises_value(value, function()
            ending.release(function()
              return source:allocate(256)
            end)
          end)
        end
      end
    end)
  end

  for when, calls_base in pairs { before = false, after = true } do
    it(when .. " calling its base leaves the buffer closed and the block freed once", function()
      local mr, allocations = failing("no thanks", calls_base), helper.counter()
      local buffer = mr:allocate(256)
      helper.raises_value("no thanks", function()
        buffer:close()
      end)
      assert.is_true(buffer.is_closed)
      assert.same({ 0, 0 }, { allocations(), helper.used_bytes(mr) })
      buffer:close()
    end)
  end

  it("in an adaptor still lets the upstream see the release", function()
    local pool = helper.recording_pool()
    local adaptor = cumr.Adaptor:new(pool)
    function adaptor.deallocate()
      error("no thanks", 0)
    end
    helper.raises_value("no thanks", function()
      adaptor:allocate(256):close()
    end)
    assert.equal(1, #pool.releases)
  end)

  for cause, case in pairs {
    ["is not callable"] = { "attempt to call", { deallocate = 42 } },
    ["yields"] = { "yield", { deallocate = coroutine.yield } },
    ["recurses without end"] = {
      "nested",
      {
        deallocate = function(self)
          self:allocate(256):close()
        end,
      },
    },
    ["cannot be looked up"] = {
      "no such method",
      setmetatable({}, {
        __index = function()
          error("no such method")
        end,
      }),
    },
  } do
    it("because it " .. cause .. " gives the block up", function()
      local message, methods = table.unpack(case)
      local Sub = setmetatable({}, { __index = Pool })
      local mr, allocations = Sub:new(0), helper.counter()
      local buffer = mr:allocate(256)
      getmetatable(Sub).__index = function(_, key)
        return (key == "deallocate" and methods or Pool)[key]
      end
      helper.raises(coroutine.wrap(function()
        buffer:close()
      end), message)
      assert.equal(0, allocations())
    end)
  end

  local collected = [[
    local cumr = require "cumr"
    local mr = cumr.DeviceMemoryResource:new(0)
    function mr:deallocate() error("no thanks") end
    mr:allocate(256)
    cumr.collect()
    print(cumr.live().allocations)
  ]]

  it("in a collected release is printed once by cumr-lua, and the script goes on", function()
    local result = process.run { process.cumr_lua, "-e", collected }
    assert.same({ 0, "0\n" }, { result.code, result.stdout })
    assert.matches("^cumr: deallocate: [^\n]*no thanks\n$", result.stderr)
  end)

  local it_on_stock_lua = helper.it_if(process.has_stock_lua, "a build without sanitizers")
  it_on_stock_lua("in a collected release is a warning under lua5.4", function()
    process.prints("0\n", process.run { process.lua, "-e", collected })
    local result = process.run { process.lua, "-W", "-e", collected }
    assert.same({ 0, "0\n" }, { result.code, result.stdout })
    assert.matches("^Lua warning: cumr: deallocate: [^\n]*no thanks\n$", result.stderr)
  end)
end)

describe("an override on a built-in class", function()
  it("reaches the subclasses that exist already, until it is taken back", function()
    local Base = cumr.DeviceMemoryResource
    local mr <close>, original, calls = Base:extend("Heir"):new(0), Base.deallocate, 0
    finally(function()
      Base.deallocate = original
    end)
    function Base.deallocate(...)
      calls = calls + 1
      return original(...)
    end
    mr:allocate(256):close()
    Base.deallocate = original
    mr:allocate(256):close()
    assert.equal(1, calls)
  end)
end)
