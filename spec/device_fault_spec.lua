-- A fault lasts as long as its process, so each test has one.
local process = require "spec.support.process"

local function run(code)
  local prelude = 'local cumr = require "cumr" '
  return process.run { process.cumr_lua, "-W", "--backend", "sim", "-e", prelude .. code }
end

describe("after a device has faulted,", function()
  it("calls raise the driver's error, and nothing is said of the releases", function()
    process.prints("", run [[
      local stream, kept = cumr.device(0):create_stream(), {}
      local sleeper = cumr.VirtualMemoryResource:new(0)
      local asleep = sleeper:allocate(1)
      sleeper:sleep()
      local resources = { cumr.CachingMemoryResource:new(0), cumr.PinnedMemoryResource:new(0, {}),
        cumr.Quota:new(cumr.DeviceMemoryResource:new(0, {}), { limit = "1GiB" }), sleeper }
      for i = 1, 200 do
        kept[i] = resources[i % 4 + 1]:allocate(1024, stream)
        kept[i]:record_stream(stream.device.default_stream)
      end
      local graph = stream:begin_capture()
      resources[1]:allocate(1024, stream):fill(1)
      graph:end_capture()
      graph:launch()
      local unfinished = cumr.device(0):create_stream():begin_capture()

      cumr.sim.fail_device()
      local function fails(...)
        local ok, message = pcall(...)
        assert(not ok and message:find("CUDA_ERROR_ASSERT"), message)
      end
      for i = 1, 100 do kept[i]:close() end
      for _, mr in ipairs(resources) do fails(mr.allocate, mr, 1024, stream) end
      fails(kept[200].read, kept[200])
      fails(sleeper.wake, sleeper)
      fails(graph.launch, graph)
      fails(unfinished.end_capture, unfinished)
      fails(cumr.Buffer.from_handle, asleep.ptr, 1)
    ]])
  end)

  it("one warning stands for all the overrides that fail", function()
    local result = run [[
      local mr = cumr.DeviceMemoryResource:new(0)
      function mr:deallocate(_, _, stream) stream:sync() end
      kept = {}
      for i = 1, 100 do kept[i] = mr:allocate(1024) end
      cumr.sim.fail_device()
    ]]
    assert.equal(0, result.code)
    assert.equal(1, select(2, result.stderr:gsub("cumr: ", "")))
    assert.matches("CUDA_ERROR_ASSERT", result.stderr)
  end)
end)
