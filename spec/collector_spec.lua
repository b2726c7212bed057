local cumr = require "cumr"
local helper = require "spec.support.helper"

local Pool = cumr.DeviceMemoryResource

describe("a handle", function()
  for how, let_go in pairs {
    closed = function(object)
      object:close()
      object:close()
    end,
    dropped = function() end,
  } do
    it("to a buffer keeps its " .. how .. " resource, pool and stream working", function()
      local pools, streams, releases = helper.counter("pools"), helper.counter("streams"), nil
      local function make()
        local mr, stream = helper.recording_pool(), cumr.device(0):create_stream()
        local buffer = mr:allocate(5, stream)
        releases = mr.releases
        let_go(mr)
        let_go(stream)
        return buffer, stream.id
      end
      local buffer, id = make()
      cumr.collect()
      assert.same({ 1, 1 }, { pools(), streams() })
      buffer:write("alive")
      assert.equal("alive", buffer:read())
      buffer:close()
      assert.equal(1, #releases)
      helper.drop(function()
        local stream = table.remove(releases)[3]
        assert.same({ id, false }, { stream.id, stream.is_closed })
      end)
      cumr.collect()
      assert.same({ 0, 0 }, { pools(), streams() })
    end)
  end

  it("to an adopted buffer keeps its dropped upstream's override", function()
    local releases
    local function make()
      local upstream = helper.recording_pool()
      releases = upstream.releases
      return cumr.MemoryResource:new():adopt(upstream:allocate(512):slice(256, 256))
    end
    local buffer = make()
    cumr.collect()
    buffer:close()
    assert.equal(1, #releases)
  end)

  it("to a closed buffer keeps nothing alive", function()
    local pools = helper.counter("pools")
    local function make()
      return Pool:new(0, {}):allocate(256)
    end
    local buffer = make()
    buffer:close()
    cumr.collect()
    assert.same({ true, 0 }, { buffer.is_closed, pools() })
  end)
end)

describe("the collector", function()
  for through, tie in pairs {
    ["a field of the resource"] = function(mr)
      mr.buffer = mr:allocate(256)
    end,
    ["a slice"] = function(mr)
      mr.slice = mr:allocate(256):slice(0, 8)
    end,
    ["an adaptor"] = function(mr)
      mr.buffer = cumr.Adaptor:new(mr):allocate(256)
    end,
    ["an adopted buffer"] = function(mr)
      mr.buffer = cumr.MemoryResource:new():adopt(mr:allocate(256))
    end,
    ["a block that an adaptor keeps"] = function(mr)
      mr.adaptor = cumr.Adaptor:new(mr)
      mr.adaptor:allocate(256):detach()
    end,
    ["a buffer that was routed to an adaptor"] = function(mr)
      local router = cumr.MemoryResource:new()
      function router.allocate(_, size)
        return mr:allocate(size)
      end
      mr.buffer = cumr.Adaptor:new(router):allocate(256)
    end,
    ["an owner"] = function(mr)
      local owner = { mr:allocate(256) }
      owner.view = cumr.Buffer.from_handle(owner[1].ptr, 8, { owner = owner })
    end,
    ["an owner that is a Buffer"] = function(mr)
      local owner = mr:allocate(256)
      mr.view = cumr.Buffer.from_handle(owner.ptr, 8, { owner = owner })
    end,
    ["the owner of a foreign block"] = function(mr)
      local owner = mr:allocate(256)
      mr.piece = cumr.Buffer.from_handle(owner.ptr, 8, { mr = Pool:new(0), owner = owner })
    end,
  } do
    it("ends a cycle through " .. through .. ", and runs the override", function()
      local live, releases = cumr.live(), nil
      helper.drop(function()
        local mr = helper.recording_pool()
        releases = mr.releases
        tie(mr)
      end)
      cumr.collect()
      assert.equal(1, #releases)
      assert.same(live, cumr.live())
    end)
  end

  helper.it_on_simulator("hears of large dropped buffers long before memory runs out", function()
    local mr = Pool:new(0, {})
    for _ = 1, 1000 do
      helper.drop(mr.allocate, mr, 64 * helper.MiB)
    end
    assert.is_true(mr.attributes.used_mem_high < 2048 * helper.MiB)
  end)

  it("keeps up with a loop that closes what it makes", function()
    local parent, most = Pool:new(0):allocate(8), 0
    local start = collectgarbage("count")
    for _ = 1, 200000 do
      parent:slice(0, 8):close()
      most = math.max(most, collectgarbage("count"))
    end
    assert.is_true(most < 3 * start + 1024)
  end)

  it("is left alone while it is stopped", function()
    local mr = helper.recording_pool()
    collectgarbage("stop")
    for _ = 1, 200 do
      helper.drop(mr.allocate, mr, helper.MiB)
    end
    assert.same({}, mr.releases)
    cumr.collect()
    assert.equal(200, #mr.releases)
  end)
end)

describe("a release that the collector starts", function()
  local log, victims

  local function collect_a_buffer()
    helper.drop(victims.allocate, victims, 256)
    collectgarbage()
  end

  local function policy()
    collect_a_buffer()
    table.insert(log, "policy")
  end

  before_each(function()
    log, victims = {}, Pool:new(0)
    function victims:deallocate(...)
      table.insert(log, "release")
      return Pool.deallocate(self, ...)
    end
  end)

  local function new_allocate()
    return function(self, ...)
      policy()
      return Pool.allocate(self, ...)
    end
  end

  for inside, run in pairs {
    ["deallocate"] = function(mr)
      function mr:deallocate(...)
        policy()
        return Pool.deallocate(self, ...)
      end
      mr:allocate(256):close()
    end,
    ["on_exhausted"] = function(mr)
      function mr.on_exhausted()
        policy()
      end
      mr:allocate(helper.ABSURD_SIZE)
    end,
    ["an allocate that an adaptor calls"] = function(mr)
      mr.allocate = new_allocate()
      cumr.Adaptor:new(mr):allocate(256)
    end,
    ["an allocate that Lua calls"] = function(mr)
      mr.allocate = new_allocate()
      mr:allocate(256)
    end,
    ["an allocate that returns without a call into cumr"] = function(mr)
      function mr.allocate()
        policy()
        return nil, "not today"
      end
      mr:allocate(256)
    end,
    ["an allocate that raises"] = function(mr)
      function mr.allocate()
        policy()
        error("no thanks")
      end
      assert.is_false((pcall(mr.allocate, mr, 256)))
    end,
    ["the allocate of a hand-made class"] = function()
      setmetatable({ allocate = new_allocate() }, { __index = Pool }):new(0):allocate(256)
    end,
    ["the first allocate of a pure Lua resource with a hand-made class"] = function()
      local Own = setmetatable({}, { __index = cumr.MemoryResource })
      function Own:allocate()
        policy()
        return cumr.Buffer.from_handle(0, 0, { mr = self })
      end
      Own:new():allocate(0)
    end,
    ["an allocate that is a callable table"] = function(mr)
      mr.allocate = setmetatable({}, {
        __call = function(_, resource, size)
          policy()
          return Pool.allocate(resource, size)
        end,
      })
      mr:allocate(256)
    end,
    ["a method that allocate ends with"] = function(mr)
      mr.carve = new_allocate()
      function mr:allocate(size)
        return self:carve(size)
      end
      mr:allocate(256)
    end,
    ["a function of any form that allocate ends with"] = function(mr)
      function mr.allocate()
        return policy()
      end
      mr:allocate(256)
    end,
    ["a trim that Lua calls"] = function(mr)
      mr.trim = policy
      mr:trim()
    end,
    ["a coroutine that allocate runs"] = function(mr)
      function mr.allocate()
        coroutine.wrap(collect_a_buffer)()
        table.insert(log, "policy")
      end
      mr:allocate(256)
    end,
    ["an allocate that goes on to use cumr"] = function(mr)
      function mr:allocate(size)
        collect_a_buffer()
        Pool.allocate(self, size):close()
        cumr.live()
        table.insert(log, "policy")
      end
      mr:allocate(256)
    end,
  } do
    it("inside " .. inside .. " waits until that has returned", function()
      run(Pool:new(0))
      assert.same({ "policy", "release" }, log)
    end)
  end

  for name, let_through in pairs {
    ["cumr.poll"] = cumr.poll,
    ["cumr.collect"] = cumr.collect,
    ["a base allocate that finds no memory"] = function(mr)
      Pool.allocate(mr, helper.ABSURD_SIZE)
    end,
  } do
    it("inside an override runs when that calls " .. name, function()
      local mr = Pool:new(0)
      function mr:allocate(size)
        policy()
        let_through(self)
        table.insert(log, "end")
        return Pool.allocate(self, size)
      end
      for _, caller in ipairs { mr, cumr.Adaptor:new(mr) } do
        log = {}
        caller:allocate(256)
        assert.same({ "policy", "release", "end" }, log)
      end
    end)
  end

  it("outside an override runs at once", function()
    policy()
    assert.same({ "release", "policy" }, log)
  end)

  it("inside an override leaves the script's debug hook in place", function()
    local mr = Pool:new(0)
    local function hook() end
    mr.allocate = new_allocate()
    debug.sethook(hook, "", 1000)
    mr:allocate(256)
    local found = debug.gethook()
    debug.sethook()
    cumr.poll()
    assert.equal(hook, found)
    assert.same({ "policy", "release" }, log)
  end)
end)
