local cumr = require "cumr"
local helper = require "spec.support.helper"
local lfs = require "lfs"
local process = require "spec.support.process"

local Descriptor, Socket = cumr.IPCDescriptor, cumr.IPCSocket
local Virtual, import = cumr.VirtualMemoryResource, cumr.Buffer.from_ipc_descriptor
local raises, PAGE = helper.raises, 2 * helper.MiB

-- A buffer of two chunks.
local function grown_buffer()
  local mr = Virtual:new(0)
  local first <close> = assert(mr:allocate(PAGE))
  local buffer = assert(mr:modify_allocation(first, 3 * PAGE))
  buffer:write("seam", PAGE - 2)
  return buffer
end

-- Each case is a fragment of the error, and the arguments.
local function refuses(action, cases)
  for _, case in ipairs(cases) do
    raises(function()
      action(table.unpack(case, 2))
    end, case[1])
  end
end

local function fails(code, fragment, result, message, actual_code)
  assert.same({ nil, code }, { result, actual_code })
  helper.contains(message, fragment)
end

describe("an IPCDescriptor", function()
  it("tells its size, offset and chunks", function()
    local descriptor <close> = grown_buffer():slice(10, PAGE):ipc_descriptor()
    assert.same({ PAGE, 10 }, { descriptor.size, descriptor.offset })
    assert.same({ PAGE, 2 * PAGE }, descriptor.sizes)
    assert.same({ 2, 144 }, { #descriptor.fds, #descriptor.message })
  end)

  for _, ending in ipairs(helper.endings) do
    it("owns its file descriptors until " .. ending.name, function()
      local buffer = grown_buffer()
      buffer:ipc_descriptor():close()
      collectgarbage()
      local before, live = process.open_fds(), helper.counter("ipc_descriptors")
      ending.release(function()
        local descriptor = buffer:ipc_descriptor()
        assert.same({ before + 2, 1 }, { process.open_fds(), live() })
        return descriptor
      end)
      assert.same({ before, 0 }, { process.open_fds(), live() })
    end)
  end

  it("can be closed twice, and then refuses every use", function()
    local descriptor = grown_buffer():ipc_descriptor()
    descriptor:close()
    descriptor:close()
    assert.is_true(descriptor.is_closed)
    refuses(import, { { "descriptor is closed", Virtual:new(0), descriptor } })
    refuses(descriptor.send, { { "descriptor is closed", descriptor, 0 } })
    raises(function()
      return descriptor.fds
    end, "descriptor is closed")
  end)

  it("is rebuilt from file descriptors with their sizes, or with its message", function()
    local original, mr = grown_buffer():ipc_descriptor(), Virtual:new(0)
    local part = Descriptor.from_fds(original.fds, original.sizes, { offset = PAGE - 2, size = 4 })
    local whole = Descriptor.from_message(original.message, original.fds)
    original:close()
    assert.equal("seam", import(mr, part):read())
    assert.equal("seam", import(mr, whole):read(PAGE - 2, 4))
  end)

  it("is refused, naming the chunk and the cause, with everything rolled back", function()
    local buffer, mr = grown_buffer(), Virtual:new(0)
    local good <close> = buffer:ipc_descriptor()
    local fds = good.fds
    import(mr, good):close()
    collectgarbage()
    local before = { process.open_fds(), cumr.live() }
    refuses(function(...)
      local descriptor <close> = Descriptor.from_fds(...)
      import(mr, descriptor)
    end, {
      { "a size of 8 but no chunks", {}, {}, { size = 8 } },
      { "chunk 1 has a size of zero", fds, { PAGE, 0 } },
      { "chunk 1 has a size of 5, which is not aligned", fds, { PAGE, 5 } },
      { "chunk 1 has a size of 6291456, which is not that of", fds, { PAGE, 3 * PAGE } },
      { "chunk 1 is no allocation", { fds[1], 2 }, good.sizes },
      { "chunk 1: file descriptor 2147483647 is not open", { fds[1], 1 << 40 }, good.sizes },
      { "2 fds and 1 sizes", fds, { PAGE } },
      { "fds[2]", { fds[1], -1 }, good.sizes },
      { "sizes must be", fds, PAGE },
      { "size must be more than 0", fds, good.sizes, { size = 0 } },
      { "bytes of its chunks", fds, good.sizes, { offset = 3 * PAGE } },
    })
    refuses(Descriptor.from_message, {
      { "truncated at chunk 1", good.message:sub(1, -2), fds },
      { "message must be a string", 5, fds },
    })
    assert.same(before, { process.open_fds(), cumr.live() })
  end)
end)

describe("a Buffer", function()
  it("that is imported goes through deallocate on the stream given, and not allocate", function()
    local mr, stream = helper.recording(Virtual):new(0), cumr.device(0):create_stream()
    mr.allocate = error
    local buffer = import(mr, grown_buffer():ipc_descriptor(), stream)
    local ptr = buffer.ptr
    assert.equal(mr, buffer.memory_resource)
    buffer:close()
    assert.same({ { ptr, 3 * PAGE, stream } }, mr.releases)
  end)

  local function imported_from(Class)
    return function()
      local original = assert(Class:new(0, { ipc_enabled = true }):allocate(PAGE))
      local descriptor <close> = assert(original:ipc_descriptor())
      local mr = helper.recording(Class):new(0, { ipc_descriptor = descriptor })
      return assert(import(mr, descriptor)), original
    end
  end

  for kind, make in pairs {
    ["imported from a pool"] = imported_from(cumr.DeviceMemoryResource),
    ["imported from a pinned pool"] = imported_from(cumr.PinnedMemoryResource),
    ["imported from virtual memory"] = function()
      return assert(import(helper.recording(Virtual):new(0), grown_buffer():ipc_descriptor()))
    end,
    grown = function()
      local mr = helper.recording(Virtual):new(0)
      local original = assert(mr:allocate(PAGE))
      return assert(mr:modify_allocation(original, 2 * PAGE)), original
    end,
  } do
    for _, ending in ipairs(helper.endings) do
      it(("that is %s reaches deallocate once at %s"):format(kind, ending.name), function()
        local mr, expected, original
        ending.release(function()
          local buffer
          buffer, original = make()
          mr = buffer.memory_resource
          expected = { { buffer.ptr, buffer.size, mr.device.default_stream } }
          return buffer
        end)
        assert.same(expected, mr.releases)
        local _ <close> = original
        mr:close()
      end)
    end
  end

  helper.it_on_simulator("of too many chunks is refused an export", function()
    local mr = Virtual:new(0)
    local buffer = assert(mr:allocate(PAGE))
    for chunks = 2, 1025 do
      local smaller <close> = buffer
      buffer = assert(mr:modify_allocation(smaller, chunks * PAGE))
    end
    refuses(buffer.ipc_descriptor, { { "cannot export a buffer of 1025 chunks", buffer } })
    buffer:close()
  end)

  it("that is imported can be adopted by an adaptor", function()
    local mr = Virtual:new(0)
    local adopted = cumr.Adaptor:new(mr):adopt(import(mr, grown_buffer():ipc_descriptor()))
    assert.equal("seam", adopted:read(PAGE - 2, 4))
    refuses(adopted.ipc_descriptor, { { "forward the descriptor", adopted } })
  end)

  it("says why it cannot be exported", function()
    local buffer, closed = grown_buffer(), grown_buffer()
    closed:close()
    refuses(buffer.ipc_descriptor, {
      { "closed", closed },
      { "empty", Virtual:new(0):allocate(0) },
      { "ipc_enabled", cumr.DeviceMemoryResource:new(0):allocate(8) },
      { "MemoryResource cannot share", cumr.SynchronousMemoryResource:new(0):allocate(8) },
      { "no resource of cumr's allocated", cumr.Buffer.from_handle(buffer.ptr, 8) },
    })
  end)

  it("is imported only by the right kind of resource", function()
    local pool = cumr.DeviceMemoryResource:new(0, { ipc_enabled = true })
    local pooled = pool:allocate(8)
    local virtual, of_pool <close> = grown_buffer():ipc_descriptor(), pooled:ipc_descriptor()
    refuses(import, {
      { "needs a VirtualMemoryResource", pool, virtual },
      { "needs a DeviceMemoryResource", Virtual:new(0), of_pool },
      { "the option ipc_descriptor", pool, of_pool },
      { "cannot share", cumr.SynchronousMemoryResource:new(0), virtual },
      { "cannot share", cumr.MemoryResource:new(), virtual },
      { "descriptor must be", pool, "text" },
      { "mr must be", virtual, virtual },
    })
  end)
end)

describe("an IPCSocket", function()
  local name, path

  before_each(function()
    name = process.unused_path()
    path = name.path
  end)

  after_each(function()
    local _ <close> = name
  end)

  it("carries descriptors both ways, also when it is given as a number", function()
    local listener <close> = assert(Socket.listen(path))
    local client <close> = assert(Socket.connect(path))
    local server <close> = assert(listener:accept(0))
    assert.is_true(grown_buffer():ipc_descriptor():send(client))
    assert.is_true(Descriptor.receive(server.fd):send(server.fd, 1))
    assert.equal("seam", import(Virtual:new(0), Descriptor.receive(client, 0)):read(PAGE - 2, 4))
  end)

  for _, wait in ipairs {
    "listener:accept()",
    "cumr.IPCDescriptor.receive(cumr.IPCSocket.connect(path))",
    "cumr.IPCSocket.connect(path .. '.none', 60)",
  } do
    it("lets Ctrl-C end " .. wait, function()
      local result = process.run { process.cumr_lua, "-e", ([[
        local cumr, path = require "cumr", %q
        local listener <close> = assert(cumr.IPCSocket.listen(path))
        local _ <close> = io.popen("sleep 0.2; kill -INT $PPID")
        %s]]):format(path, wait) }
      helper.contains(result.stderr, "interrupted")
      assert.is_nil(lfs.attributes(path))
    end)
  end

  it("tells a timeout from a peer that has gone", function()
    local listener <close> = assert(Socket.listen(path))
    fails("timeout", "accept at " .. path, listener:accept(0.01))
    local client <close> = assert(Socket.connect(path))
    fails("timeout", "receive", Descriptor.receive(client, 0.01))
    listener:accept():close()
    fails("closed", "the peer has closed", Descriptor.receive(client))
    fails("closed", "the peer has closed", grown_buffer():ipc_descriptor():send(client))
  end)

  it("waits for a listener only as long as it is told to, and leaves nothing open", function()
    collectgarbage()
    local before = process.open_fds()
    fails("io", "No such file", Socket.connect(path))
    fails("timeout", "connect to " .. path, Socket.connect(path, 0.03))
    fails("io", "listen at", Socket.listen(path .. "/nowhere"))
    assert.equal(before, process.open_fds())
  end)

  for _, ending in ipairs(helper.endings) do
    it("has a file that is its user's alone until " .. ending.name, function()
      ending.release(function()
        local listener = assert(Socket.listen(path))
        assert.equal("rw-------", lfs.attributes(path, "permissions"))
        return listener
      end)
      assert.is_nil((lfs.attributes(path)))
    end)
  end

  it("neither replaces nor disturbs a listener that is alive", function()
    local listener <close> = assert(Socket.listen(path))
    fails("io", "in use", Socket.listen(path))
    fails("timeout", "accept", listener:accept(0))
    assert(Socket.connect(path)):close()
  end)

  it("removes no file but its own", function()
    local listener = assert(Socket.listen(path))
    os.remove(path)
    assert(io.open(path, "w")):close()
    listener:close()
    fails("io", "in use", Socket.listen(path))
    assert.equal("file", lfs.attributes(path, "mode"))
  end)

  it("raises for misuse", function()
    local listener <close> = assert(Socket.listen(path))
    local client, closed = assert(Socket.connect(path)), assert(Socket.connect(path))
    closed:close()
    refuses(Socket.listen, { { "1 to 107", "" }, { "not 108", ("x"):rep(108) }, { "path", {} } })
    refuses(Socket.accept, { { "only a socket from listen", client }, { "is closed", closed } })
    refuses(Descriptor.receive, {
      { "is listening", listener },
      { "socket is closed", closed },
      { "socket must be", "text" },
      { "no Unix stream socket", 1 << 20 },
      { "timeout must be 0 or more", client, -1 },
      { "timeout must be 0 or more", client, 0 / 0 },
      { "a number of seconds", client, "1" },
    })
  end)
end)

describe("a cache's Buffer", function()
  it("is imported by virtual memory, and by no cache", function()
    local cache = cumr.CachingMemoryResource:new(0, { limit = "64MiB" })
    local buffer <close> = assert(cumr.Stats:new(cache):allocate(3 * PAGE))
    buffer:write("seam", 2 * PAGE - 2)
    local descriptor <close> = buffer:slice(2 * PAGE - 2, 4):ipc_descriptor()
    assert.is_true(cache.is_ipc_enabled)
    assert.same({ PAGE - 2, { PAGE, PAGE } }, { descriptor.offset, descriptor.sizes })
    local imported <close> = assert(import(Virtual:new(0), descriptor))
    assert.equal("seam", imported:read())
    raises(function()
      import(cache, descriptor)
    end, "a cache cannot import")
  end)
end)

describe("an import that grows", function()
  for _, name in ipairs { "VirtualMemoryResource", "CachingMemoryResource" } do
    it("never takes the bytes that follow it in a " .. name, function()
      local exporter <close> = cumr[name]:new(0)
      local mr <close> = Virtual:new(0)
      local buffer <close> = assert(exporter:allocate(4096))
      local descriptor <close> = buffer:ipc_descriptor()
      local imported <close> = import(mr, descriptor)
      for _, size in ipairs { 4097, 16 * PAGE } do
        raises(function()
          mr:modify_allocation(imported, size)
        end, "ends inside a chunk")
      end
      local alias <close> = assert(mr:modify_allocation(imported, 4096))
      assert.equal(4096, alias.size)
    end)
  end

  it("gets memory of its own where it ends with its chunk", function()
    local mr <close> = Virtual:new(0)
    local buffer <close> = grown_buffer()
    local descriptor <close> = buffer:slice(PAGE - 512, 512):ipc_descriptor()
    local imported <close> = import(mr, descriptor)
    local grown <close> = assert(mr:modify_allocation(imported, 1024))
    local again <close> = assert(mr:modify_allocation(grown, 2048))
    again:write("xy", 511)
    assert.equal("sxam", buffer:read(PAGE - 2, 4))
  end)
end)
