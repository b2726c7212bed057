local cumr = require "cumr"
local helper = require "spec.support.helper"
local process = require "spec.support.process"

describe("Device.enable_peer_access", function()
  -- It cannot be undone, so this has a process of its own.
  it("opens the device's memory to that peer alone", function()
    local result = process.run { process.cumr_lua, "--backend", "sim", "-e", [[
      local cumr = require "cumr"
      cumr.sim.configure { devices = 3 }
      local buffer = cumr.Quota:new(cumr.CachingMemoryResource:new(0)):allocate(4)
      local function can_fill(id)
        return (pcall(buffer.fill, buffer, id, cumr.device(id):create_stream()))
      end
      print(can_fill(1))
      cumr.device(0):enable_peer_access(cumr.device(1))
      print(can_fill(1), can_fill(2))
    ]] }
    process.prints("false\ntrue\tfalse\n", result)
  end)

  helper.it_on_simulator("names devices that have no link", function()
    cumr.sim.configure { devices = 5 }
    helper.raises(function()
      cumr.device(0):enable_peer_access(4)
    end, "device 4 does not support peer access to device 0")
  end)

  it("needs a device", function()
    helper.raises(function()
      cumr.device(0):enable_peer_access()
    end, "a cumr.Device or its number")
  end)
end)
