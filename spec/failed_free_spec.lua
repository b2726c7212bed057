local cumr = require "cumr"
local helper = require "spec.support.helper"

local SIZE = 2 * helper.MiB

local function close_failing(buffer)
  cumr.sim.fail_call(1)
  assert.is_false((pcall(buffer.close, buffer)))
end

for _, name in ipairs { "DeviceMemoryResource", "VirtualMemoryResource" } do
  for kind, Source in pairs {
    [name] = cumr[name],
    [name .. " with an override"] = helper.recording(cumr[name]),
  } do
    describe("a free that the driver fails in a " .. kind, function()
      local source, quota, stats, stream, allocations

      before_each(function()
        source, stream = Source:new(0), cumr.device(0):create_stream()
        allocations = helper.counter()
        quota = cumr.Quota:new(source, { limit = SIZE })
        stats = cumr.Stats:new(quota, { track_live = true })
      end)

      after_each(function()
        stream:close()
      end)

      local function counts()
        local figures, used = stats:snapshot().by_tag.a, quota:usage("a").used_bytes
        return { allocations(), used, figures.current_bytes, figures.current_count }
      end

      local function allocate()
        return assert(cumr.with_tag("a", stats.allocate, stats, SIZE, stream))
      end

      helper.it_on_simulator("counts until a later try succeeds", function()
        close_failing(allocate())
        assert.same({ 1, SIZE, SIZE, 1 }, counts())
        for _ = 1, 10 do
          cumr.sim.fail_call(1)
          cumr.poll()
        end
        assert.same({ 1, SIZE, SIZE, 1 }, counts())
        cumr.poll()
        assert.same({ 0, 0, 0, 0 }, counts())
        assert.equal(1, #(source.releases or { true }))
      end)

      helper.it_on_simulator("makes room for the next request", function()
        close_failing(allocate())
        allocate():close()
        assert.same({ 0, 0, 0, 0 }, counts())
      end)

      helper.it_on_simulator("is not repeated once the script has freed the block", function()
        local buffer = allocate()
        local ptr = buffer.ptr
        close_failing(buffer)
        cumr[name].deallocate(source, ptr, SIZE)
        assert.same({ 0, 0, 0, 0 }, counts())
        cumr.poll()
        assert.same({ 0, 0, 0, 0 }, counts())
      end)

      helper.it_on_simulator("ends when the script hands the block out again", function()
        local buffer = allocate()
        local ptr = buffer.ptr
        close_failing(buffer)
        local again <close> = cumr.Buffer.from_handle(ptr, SIZE, { mr = source, stream = stream })
        cumr.poll()
        again:fill(1)
        assert.same({ 1, 0, 0, 0 }, counts())
      end)

      helper.it_on_simulator("is left to a script that has caught the failure", function()
        local ptr = source:allocate(SIZE, stream):detach()
        cumr.sim.fail_call(1)
        assert.is_false((pcall(cumr[name].deallocate, source, ptr, SIZE)))
        cumr.poll()
        assert.equal(1, allocations())
        cumr[name].deallocate(source, ptr, SIZE)
      end)

      helper.it_on_simulator("does not keep the resource from ending", function()
        close_failing(allocate())
        stats:close()
        quota:close()
        source:close()
        assert.equal(0, allocations())
      end)
    end)
  end
end
