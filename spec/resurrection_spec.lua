-- Buffers and resources that outlive their coroutine, their finalizer or every outside reference.
local cumr = require "cumr"
local helper = require "spec.support.helper"

local SIZE = 512

-- Lua runs finalizers newest first. A holder that is older than its buffer finds that closed.
local function holder(finalize)
  return setmetatable({}, { __gc = finalize })
end

-- Each runs its argument in a coroutine, and leaves that beyond resuming.
local deaths = {
  returned = function(body)
    coroutine.wrap(body)()
  end,
  raised = function(body)
    assert.is_false((coroutine.resume(coroutine.create(function()
      body()
      error("no thanks")
    end))))
  end,
  ["was closed"] = function(body)
    local thread = coroutine.create(function()
      body()
      coroutine.yield()
    end)
    assert(coroutine.resume(thread))
    assert(coroutine.close(thread))
  end,
  ["was dropped while suspended"] = function(body)
    coroutine.wrap(function()
      body()
      coroutine.yield()
    end)()
  end,
}

local sources = { "DeviceMemoryResource", "VirtualMemoryResource", "CachingMemoryResource" }

for _, name in ipairs(sources) do
  local Base = cumr[name]

  local function recording()
    return helper.recording(Base):new(0, {})
  end

  describe("a resurrected buffer of a " .. name, function()
    it("is closed, was released once, and raises when it is used", function()
      local mr, saved = recording(), nil
      helper.drop(function()
        holder(function(self)
          saved = self.buffer
        end).buffer = mr:allocate(SIZE)
      end)
      cumr.collect()
      local successor <close> = assert(mr:allocate(SIZE))
      successor:write("intact")

      assert.same({ true, SIZE }, { saved.is_closed, saved.size })
      for method, arguments in pairs { fill = { 0 }, read = {}, slice = { 0, 8 }, detach = {} } do
        helper.raises(function()
          saved[method](saved, table.unpack(arguments))
        end, "is closed")
      end
      helper.raises(function()
        mr:adopt(saved)
      end, "is closed")
      saved:close()
      saved = nil
      cumr.collect()
      assert.same({ 1, "intact" }, { #mr.releases, successor:read(0, 6) })
    end)

    it("may be used and closed by a finalizer that runs before its own", function()
      local mr, contents = recording(), nil
      helper.drop(function()
        local buffer = mr:allocate(SIZE)
        buffer:write("intact")
        holder(function()
          contents = buffer:read(0, 6)
          buffer:close()
        end)
      end)
      cumr.collect()
      assert.same({ "intact", 1 }, { contents, #mr.releases })
    end)

    it("lives on in a slice that a finalizer takes, though its resource was garbage", function()
      local releases, slice
      helper.drop(function()
        local mr = recording()
        local buffer = mr:allocate(SIZE)
        buffer:write("intact")
        releases = mr.releases
        holder(function()
          slice = buffer:slice(0, 6)
        end)
      end)
      cumr.collect()
      assert.same({ "intact", 0 }, { slice:read(), #releases })
      slice:close()
      assert.equal(1, #releases)
    end)
  end)

  describe("a " .. name .. " that is garbage", function()
    it("is closed when its own deallocate resurrects it", function()
      local live, saved = cumr.live(), nil
      helper.drop(function()
        local mr = Base:new(0, {})
        function mr:deallocate(...)
          saved = self
          return Base.deallocate(self, ...)
        end
        mr:allocate(SIZE)
      end)
      cumr.collect()
      assert.same(live, cumr.live())
      helper.raises(function()
        saved:allocate(SIZE)
      end, "is closed")
      saved:close()
    end)

    for _, mode in ipairs { "incremental", "generational" } do
      it("in a cycle with its buffers sees each release and ends (" .. mode .. ")", function()
        local previous_mode = collectgarbage(mode)
        finally(function()
          collectgarbage(previous_mode)
        end)
        local live, releases = cumr.live(), 0
        helper.drop(function()
          local mr, buffers = Base:new(0, {}), {}
          function mr:deallocate(...)
            releases = releases + 1
            -- Closing the others from here races with their own finalizers.
            local other = table.remove(buffers, 1)
            if other then
              other:close()
            end
            return Base.deallocate(self, ...)
          end
          for i = 1, 8 do
            buffers[i] = mr:allocate(SIZE)
          end
          mr.slice = mr:allocate(SIZE):slice(0, 8)
          mr:allocate(SIZE):detach()
          collectgarbage()
        end)
        cumr.collect()
        assert.equal(9, releases)
        assert.same(live, cumr.live())
      end)
    end
  end)

  describe("the overrides of a " .. name, function()
    for death, run in pairs(deaths) do
      it("all run after the coroutine that defined them " .. death, function()
        local mr, early, log = nil, nil, {}
        run(function()
          local entries = log -- an upvalue that lies on the coroutine's stack
          mr = Base:new(0, {})
          early = mr:allocate(SIZE)
          for _, method in ipairs { "allocate", "deallocate", "on_exhausted" } do
            mr[method] = function(...)
              table.insert(entries, method)
              return Base[method] and Base[method](...)
            end
          end
        end)
        cumr.collect()
        local adaptor = cumr.Adaptor:new(mr)
        early:close()
        helper.drop(adaptor.allocate, adaptor, SIZE)
        collectgarbage()
        assert.is_nil((adaptor:allocate(helper.ABSURD_SIZE)))
        assert.same({ "deallocate", "allocate", "deallocate", "allocate", "on_exhausted" }, log)
      end)
    end

    it("see the buffer of a coroutine that raised, at its close or its collection", function()
      local mr = recording()
      local function die()
        local thread = coroutine.create(function()
          local _ <close> = mr:allocate(SIZE)
          error("no thanks")
        end)
        assert.is_false((coroutine.resume(thread)))
        return thread
      end
      assert.is_false((coroutine.close(die())))
      assert.equal(1, #mr.releases)
      helper.drop(die)
      cumr.collect()
      assert.equal(2, #mr.releases)
    end)
  end)
end
