local cumr = require "cumr"
local helper = require "spec.support.helper"
local process = require "spec.support.process"

local Pool, GraphMemory = cumr.DeviceMemoryResource, cumr.GraphMemoryResource
local raises = helper.raises

local device, stream

before_each(function()
  device = cumr.device(0)
  stream = device:create_stream()
end)

after_each(function()
  stream:close()
end)

describe("a graph", function()
  it("runs its work at each launch, by default on the stream that was captured", function()
    local buffer <close>, other = Pool:new(0):allocate(2, stream), device:create_stream()
    buffer:write("aa")
    local graph <close> = stream:begin_capture()
    buffer:fill("g")
    assert.same({ true }, { stream.is_capturing, graph.exec_handle })
    assert.equal(graph, graph:end_capture())
    assert.same({ false, "integer" }, { stream.is_capturing, math.type(graph.exec_handle) })
    assert.equal("aa", buffer:read())
    graph:launch()
    assert.equal("gg", buffer:read())
    buffer:write("aa")
    graph:launch(other)
    assert.equal("gg", buffer:read(0, 2, other))
  end)

  it("takes in the work of a stream that branches off and joins again", function()
    local buffer <close>, branch = Pool:new(0):allocate(2, stream), device:create_stream()
    local graph <close> = stream:begin_capture()
    branch:wait(stream)
    buffer:fill("b", branch)
    stream:wait(branch)
    graph:end_capture():launch()
    assert.equal("bb", buffer:read())
  end)

  it("is ruined by a branch that does not join, and the stream works on", function()
    local buffer <close>, branch = Pool:new(0):allocate(2, stream), device:create_stream()
    local graph <close> = stream:begin_capture()
    branch:wait(stream)
    buffer:fill("b", branch)
    raises(function()
      graph:end_capture()
    end, "UNJOINED")
    raises(function()
      graph:launch()
    end, "capture failed")
    buffer:fill("s")
    assert.equal("ss", buffer:read())
  end)

  it("survives all that is refused during its capture", function()
    local mr = Pool:new(0)
    local buffer <close> = mr:allocate(2, stream)
    local graph <close> = stream:begin_capture()
    for _, call in ipairs {
      { buffer.read, buffer },
      { buffer.write, buffer, "x" },
      { mr.allocate, mr, 1, stream },
      { stream.sync, stream },
      { stream.begin_capture, stream },
      { device.sync, device },
    } do
      raises(function()
        call[1](table.unpack(call, 2))
      end, "captur")
    end
    buffer:fill("g")
    graph:end_capture():launch()
    assert.equal("gg", buffer:read())
  end)

  it("names what is wrong with a call", function()
    local graph, closed = stream:begin_capture(), Pool:new(0):allocate(1)
    closed:close()
    for fragment, call in pairs {
      ["not the default stream"] = { stream.begin_capture, device.default_stream },
      ["buffer must be a cumr.Buffer"] = { graph.keep, graph, {} },
      ["buffer is closed"] = { graph.keep, graph, closed },
      ["stream must be"] = { graph.launch, graph, "default" },
      ["a cumr.Graph"] = { graph.launch, stream },
    } do
      raises(function()
        call[1](table.unpack(call, 2))
      end, fragment)
    end
    graph:close()
    graph:close()
    assert.is_true(graph.is_closed)
    raises(function()
      graph:launch()
    end, "the graph is closed")
  end)

  for _, ending in ipairs(helper.endings) do
    it("abandons its capture at " .. ending.name, function()
      local graphs, mr = helper.counter("graphs"), helper.recording_pool()
      ending.release(function()
        local buffer <close> = mr:allocate(1, stream)
        local graph = stream:begin_capture()
        buffer:fill(0)
        assert.equal(1, graphs())
        return graph
      end)
      assert.same({ false, 0, 1 }, { stream.is_capturing, graphs(), #mr.releases })
    end)
  end

  it("keeps both sides of a copy and what it is given, also when all else is closed", function()
    local mr = helper.recording_pool()
    local source, target = mr:allocate(2, stream), mr:allocate(2, stream)
    local unused, view = mr:allocate(2, stream), cumr.Buffer.from_handle(target.ptr, 2)
    source:write("ok")
    local graph = stream:begin_capture()
    target:copy_from(source)
    graph:end_capture():keep(unused)
    for _, object in ipairs { source, target, unused, mr, stream } do
      object:close()
    end
    graph:launch(device.default_stream)
    assert.same({ "ok", 0 }, { view:read(), #mr.releases })
    graph:close()
    assert.equal(3, #mr.releases)
  end)

  it("keeps a buffer's owner and its resource's override from the collector", function()
    local events, backing = {}, Pool:new(0):allocate(4, stream)
    local graph
    helper.drop(function()
      local mr = Pool:new(0, {})
      function mr:deallocate(...)
        events.released = true
        return Pool.deallocate(self, ...)
      end
      local owner = setmetatable({}, {
        __gc = function()
          events.collected = true
        end,
      })
      local buffer = mr:allocate(4, stream)
      graph = stream:begin_capture()
      buffer:copy_from(cumr.Buffer.from_handle(backing.ptr, 4, { owner = owner }))
      graph:end_capture()
    end)
    cumr.collect()
    cumr.collect()
    assert.same({}, events)
    graph:close()
    cumr.collect()
    assert.same({ released = true, collected = true }, events)
  end)

  it("can be closed by an override that the end of its capture runs", function()
    local mr, branch = Pool:new(0, {}), device:create_stream()
    local buffer = mr:allocate(4, branch)
    local slice = buffer:slice(0, 1)
    local graph = stream:begin_capture()
    function mr:deallocate(...)
      graph:close()
      return Pool.deallocate(self, ...)
    end
    slice:close(stream)
    buffer:close()
    assert.is_false(graph.is_closed)
    assert.is_true(graph:end_capture().is_closed)
  end)

  it("ends quietly when the program does in mid-capture", function()
    local code = [[
      stream = cumr.device(0):create_stream()
      buffer = cumr.VirtualMemoryResource:new(0):allocate(4, stream)
      graph = stream:begin_capture()
      buffer:fill(0)
      scratch = cumr.GraphMemoryResource:new(0):allocate(4, stream)
      print(stream.is_capturing)
    ]]
    process.prints("true\n", process.script(code, process.same_backend))
  end)
end)

describe("a GraphMemoryResource", function()
  it("allocates only on a stream that is capturing", function()
    raises(function()
      GraphMemory:new(0):allocate(1, stream)
    end, "only on a stream that is capturing")
  end)

  it("shows an override the release of scratch memory at once, and not at a launch", function()
    local mr, output = helper.recording(GraphMemory):new(0), Pool:new(0):allocate(2, stream)
    local graph <close> = stream:begin_capture()
    do
      local scratch <close> = cumr.Adaptor:new(mr):allocate(2, stream)
      scratch:fill("s")
      scratch:copy_to(output)
    end
    assert.equal(1, #mr.releases)
    graph:end_capture():launch()
    graph:launch()
    assert.same({ "ss", 1 }, { output:read(), #mr.releases })
  end)

  it("gives memory that a second graph can use and keep", function()
    local allocations, output = helper.counter(), Pool:new(0):allocate(2, stream)
    local first = stream:begin_capture()
    local shared = GraphMemory:new(0):allocate(2, stream)
    shared:fill("f")
    first:end_capture():launch()
    local second = stream:begin_capture()
    shared:copy_to(output)
    shared:close()
    first:close()
    second:end_capture():launch()
    assert.same({ "ff", 2 }, { output:read(), allocations() })
    second:close()
    assert.equal(1, allocations())
  end)

  it("has the device's four figures, which a trim and a reset lower", function()
    local mr = GraphMemory:new(0)
    local attributes, graph = mr.attributes, stream:begin_capture()
    local buffer = mr:allocate(helper.MiB, stream)
    graph:end_capture():launch()
    stream:sync()
    local count = 0
    for name, value in pairs(attributes) do
      assert.is_true(value >= helper.MiB, name)
      count = count + 1
    end
    assert.equal(4, count)
    buffer:close()
    graph:close()
    device:sync()
    mr:trim("1GiB")
    assert.is_true(attributes.reserved_mem_current >= helper.MiB)
    mr:trim()
    attributes.reserved_mem_high = 0
    assert.same({ 0, 0 }, { attributes.reserved_mem_current, attributes.reserved_mem_high })
    raises(function()
      return attributes.release_threshold
    end, "only the attributes of used and reserved memory")
    raises(function()
      attributes.used_mem_current = 0
    end, "read-only")
  end)

  helper.it_on_simulator("refuses a stream of another device", function()
    cumr.sim.configure { devices = 2 }
    local _ <close> = stream:begin_capture()
    raises(function()
      GraphMemory:new(1):allocate(1, stream)
    end, "the stream is on device 0")
  end)

  helper.it_on_simulator("runs out of memory at the launch", function()
    cumr.sim.configure { memory = "64MiB" }
    local graph <close> = stream:begin_capture()
    local _ <close> = GraphMemory:new(0):allocate(128 * helper.MiB, stream)
    graph:end_capture()
    local message = "out of memory: device 0 has no room for the graph's allocations"
    assert.same({ nil, message, "out_of_memory" }, { graph:launch() })
  end)

  helper.it_on_simulator("gets the idle memory of other resources for a launch", function()
    cumr.sim.configure { memory = "256MiB" }
    local cache <close> = cumr.CachingMemoryResource:new(0)
    assert(cache:allocate(200 * helper.MiB)):close()
    local graph <close> = stream:begin_capture()
    assert(GraphMemory:new(0):allocate(128 * helper.MiB, stream)):close()
    assert(graph:end_capture():launch())
    assert.equal(0, cache:usage().reserved_bytes)
  end)

  helper.it_on_simulator("collects garbage before a launch fails", function()
    cumr.sim.configure { memory = "64MiB" }
    local graph <close> = stream:begin_capture()
    local _ <close> = GraphMemory:new(0):allocate(32 * helper.MiB, stream)
    graph:end_capture()
    local mr = cumr.VirtualMemoryResource:new(0)
    helper.drop(mr.allocate, mr, 60 * helper.MiB)
    assert.is_true(graph:launch())
  end)

  it("refuses its memory before the launch, except to a later capture", function()
    local first <close> = stream:begin_capture()
    local buffer <close> = assert(GraphMemory:new(0):allocate(4, stream))
    first:end_capture()
    raises(function()
      buffer:read()
    end, "until its graph has been launched")
    local second <close> = stream:begin_capture()
    buffer:fill("s")
    second:end_capture()
    assert(first:launch() and second:launch())
    assert.equal("ssss", buffer:read())
  end)
end)
