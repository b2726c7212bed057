local cumr = require "cumr"
local helper = require "spec.support.helper"
local process = require "spec.support.process"

local Pool, Virtual = cumr.DeviceMemoryResource, cumr.VirtualMemoryResource
local sim, raises, MiB = cumr.sim, helper.raises, helper.MiB

describe("the simulator", function()
  local it = helper.it_on_simulator

  it("has devices of the size that it is given, which all resources share", function()
    local device = cumr.device(0)
    device:sync()
    sim.configure { memory = "64MiB" }
    assert.same({ 64 * MiB, 64 * MiB }, { device:memory_info() })
    local pool, virtual = Pool:new(device, {}), Virtual:new(device)
    local buffer = virtual:allocate(48 * MiB)
    for _, mr in ipairs { pool, virtual } do
      assert.equal("out_of_memory", select(3, mr:allocate(32 * MiB)))
    end
    buffer:close()
    assert.is_userdata((pool:allocate(64 * MiB)))
  end)

  it("gives more memory than the host has, if little of it is touched", function()
    for _, mr in ipairs { Pool:new(0, {}), Virtual:new(0) } do
      local buffer <close> = assert(mr:allocate(30 << 30))
      buffer:write("end", buffer.size - 3)
      assert.equal("end", buffer:read(buffer.size - 3))
    end
  end)

  it("runs a held stream's work only when that is resumed", function()
    local stream, stalls = cumr.device(0):create_stream(), sim.stalls()
    local buffer = Pool:new(0):allocate(4)
    buffer:fill("a")
    sim.hold(stream)
    buffer:fill("b", stream)
    assert.equal("aaaa", buffer:read())
    sim.resume(stream)
    assert.equal("bbbb", buffer:read())
    assert.equal(stalls, sim.stalls())
  end)

  it("resumes a held stream that the only thread waits for, and counts a stall", function()
    local device = cumr.device(0)
    for _, stream in ipairs { device:create_stream(), device.default_stream } do
      for _, waited_for in ipairs { stream, device } do
        local stalls = sim.stalls()
        sim.hold(stream)
        waited_for:sync()
        waited_for:sync()
        assert.equal(stalls + 1, sim.stalls())
      end
    end
  end)

  it("refuses a configuration that makes no sense", function()
    for message, options in pairs {
      ["devices must be at least 1"] = { devices = 0 },
      ["from 1 to 16"] = { devices = 17 },
      ["devices must be an integer"] = { devices = 1.5 },
      ["memory must be more than 0"] = { memory = 0 },
      ["the options are devices, memory"] = { size = 1 },
      ["options must be a table"] = 2,
    } do
      raises(function()
        sim.configure(options)
      end, message)
    end
  end)

  helper.it_if(not helper.is_simulated, "a GPU")("cannot be controlled on a GPU", function()
    local stream = cumr.device(0):create_stream()
    for name, argument in pairs { configure = {}, hold = stream, resume = stream, fail_call = 1 } do
      raises(function()
        sim[name](argument)
      end, "CUMR_BACKEND=sim")
    end
  end)
end)

describe("a failed driver call", function()
  local it = helper.it_on_simulator

  it("comes once, unless it is cancelled", function()
    local mr = Pool:new(0)
    sim.fail_call(1)
    sim.fail_call(0)
    mr:trim()
    sim.fail_call(1)
    raises(function()
      mr:trim()
    end, "failed with CUDA_ERROR_UNKNOWN")
    mr:trim()
  end)

  it("raises from allocate, with no retry and no on_exhausted", function()
    local mr = Virtual:new(0)
    local on_exhausted = stub(mr, "on_exhausted", true)
    sim.fail_call(1)
    raises(function()
      mr:allocate(256)
    end, "CUDA_ERROR_UNKNOWN")
    assert.stub(on_exhausted).was_not_called()
  end)

  it("is not taken by holding or resuming a stream", function()
    local stream = cumr.device(0):create_stream()
    sim.fail_call(1)
    sim.hold(stream)
    sim.resume(stream)
    raises(function()
      stream:sync()
    end, "CUDA_ERROR_UNKNOWN")
  end)
end)

describe("a destroy that fails", function()
  for kind, make in pairs {
    pools = "cumr.DeviceMemoryResource:new(0, {})",
    streams = "cumr.device(0):create_stream()",
  } do
    it("is reported, and stays counted in " .. kind, function()
      local result = process.script(([[
        local object = %s
        cumr.sim.fail_call(1)
        object:close()
        print(cumr.live().%s)
      ]]):format(make, kind))
      assert.same({ 0, "1\n" }, { result.code, result.stdout })
      assert.matches("^cumr: leaked [^\n]*CUDA_ERROR_UNKNOWN\n$", result.stderr)
    end)
  end
end)

describe("the simulator counts and reports", function()
  for name, case in pairs {
    ["work on a block that has been freed"] = {
      "use after free",
      [[local view = cumr.Buffer.from_handle(pooled.ptr, 4)
        pooled:close()
        pcall(view.fill, view, 0)]],
    },
    ["a free that overtakes another stream's work"] = {
      "use after free",
      "pooled:fill(0, held) pooled:close()",
    },
    ["a write that overtakes another stream's work"] = {
      "reuse with work pending",
      "pooled:fill(0, held) pooled:fill(1)",
    },
    ["an unmap that overtakes another stream's work"] = {
      "unmap with work pending",
      "mapped:fill(0, held) mapped:close()",
    },
  } do
    it(name, function()
      local result = process.script([[
        local held = cumr.device(0):create_stream()
        local pooled = cumr.DeviceMemoryResource:new(0):allocate(4)
        local mapped = cumr.VirtualMemoryResource:new(0):allocate(4)
        cumr.sim.hold(held)
      ]] .. case[2] .. " cumr.sim.resume(held) print(cumr.sim.violations())")
      assert.same({ 0, "1\n" }, { result.code, result.stdout })
      assert.matches("^cumr: simulator: " .. case[1] .. "[^\n]*\n$", result.stderr)
    end)
  end
end)
