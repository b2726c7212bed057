local cumr = require "cumr"
local helper = require "spec.support.helper"
local process = require "spec.support.process"

local SECONDS, ROUNDS, PEER = 60, 3, "spec/fixtures/lua/ipc_peer.lua"

local function start(...)
  return process.start { env = process.same_backend, process.cumr_lua, ... }
end

describe("two processes", function()
  local function share(listener, class_name)
    local virtual = class_name == "VirtualMemoryResource"
    local mr <close> = cumr[class_name]:new(0, not virtual and { ipc_enabled = true } or nil)
    local small <close> = assert(mr:allocate(1000))
    local buffer <close> = virtual and mr:modify_allocation(small, "7MiB") or small
    buffer:write("ping", buffer.size - 4)
    local socket <close> = assert(listener:accept(SECONDS))
    local descriptor <close> = assert(buffer:ipc_descriptor())
    assert.is_true(descriptor:send(socket))
    assert.equal("closed", select(3, cumr.IPCDescriptor.receive(socket, SECONDS)))
    assert.equal("pong", buffer:read(buffer.size - 4, 4))
  end

  for _, kind in ipairs { "Device", "Pinned", "Virtual" } do
    local class_name = kind .. "MemoryResource"
    it("share the memory of a " .. class_name .. ", and neither gains a file", function()
      local name <close> = process.unused_path()
      local listener <close> = assert(cumr.IPCSocket.listen(name.path))
      local finish = start(PEER, name.path, class_name, tostring(ROUNDS))
      local baseline
      for _ = 1, ROUNDS do
        share(listener, class_name)
        baseline = baseline or process.open_fds()
        assert.equal(baseline, process.open_fds())
      end
      process.prints(("ping 2\t0\t0\n"):rep(ROUNDS), finish())
    end)
  end

  it("play the example share.lua", function()
    local name <close> = process.unused_path()
    local taker = start("examples/share.lua", "take", name.path)
    local giver = start("examples/share.lua", "give", name.path)
    process.prints("the taker reads ping\n", taker())
    process.prints("the giver reads pong\n", giver())
  end)
end)

describe("a process at its limit of open files", function()
  it("closes the descriptors that are garbage, and else returns the code io", function()
    local code = [[
      local cumr = require "cumr"
      local buffer = cumr.VirtualMemoryResource:new(0):allocate(1)
      collectgarbage("stop")
      for _ = 1, 300 do assert(buffer:ipc_descriptor()) end
      local held, descriptor, message, code = {}
      repeat
        descriptor, message, code = buffer:ipc_descriptor()
        held[#held + 1] = descriptor
      until not descriptor
      print(code, message:match("RLIMIT_NOFILE"))
      held[1]:close()
      print(buffer:ipc_descriptor().size)
    ]]
    local line = 'ulimit -n 128 && exec "$0" -'
    local command = { "sh", "-c", line, process.cumr_lua, stdin = code, env = process.same_backend }
    process.prints("io\tRLIMIT_NOFILE\n1\n", process.run(command))
  end)
end)

describe("a listener that was killed", function()
  it("leaves a file that refuses connections, and that the next listener replaces", function()
    local name <close> = process.unused_path()
    local code = "local _ = assert(cumr.IPCSocket.listen(%q)) os.execute('kill -9 $PPID')"
    assert.equal("signal 9", process.script(code:format(name.path)).code)
    helper.contains(select(2, cumr.IPCSocket.connect(name.path)), "refused")
    local listener <close> = assert(cumr.IPCSocket.listen(name.path))
    local _ <close> = assert(cumr.IPCSocket.connect(name.path))
    assert(listener:accept(SECONDS)):close()
  end)
end)
