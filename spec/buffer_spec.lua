local cumr = require "cumr"
local helper = require "spec.support.helper"

local from_handle = cumr.Buffer.from_handle

for _, name in ipairs { "DeviceMemoryResource", "VirtualMemoryResource" } do
  describe("a buffer from a " .. name, function()
    local function holding(text)
      local buffer = cumr[name]:new(0):allocate(#text)
      buffer:write(text)
      return buffer
    end

    it("has the size asked for, at an integer address aligned to 256 bytes", function()
      local mr = cumr[name]:new(0)
      for _, size in ipairs { 1, 255, 1024.0, 2 * helper.MiB + 1 } do
        local buffer = mr:allocate(size)
        assert.same({ "integer", "integer" }, { math.type(buffer.ptr), math.type(buffer.size) })
        assert.same({ 0, size, false }, { buffer.ptr % 256, buffer.size, buffer.is_closed })
        assert.equal(mr, buffer.memory_resource)
        assert.equal(mr.device, buffer.device)
        buffer:write("z", size - 1)
        assert.equal("z", buffer:read(size - 1))
      end
    end)

    it("reads and writes any bytes, at offsets that start at 0", function()
      local buffer = holding("\0\255cdefgh")
      buffer:write("XY", 3)
      assert.equal("\0\255cXYfgh", buffer:read())
      assert.equal("fgh", buffer:read(5))
      assert.equal("cX", buffer:read(2, 2))
      assert.equal("\0", buffer:read(nil, 1))
      assert.equal("", buffer:read(8))
    end)

    it("is filled with a byte, or a pattern of 1, 2 or 4", function()
      local buffer = holding("........")
      for pattern, text in pairs { [65] = "AAAA", b = "bbbb", cd = "cdcd", efgh = "efgh" } do
        buffer:fill(pattern)
        assert.equal(text:rep(2), buffer:read())
      end
    end)

    it("is copied in both directions, and the copy returns its destination", function()
      local a, b, c = holding("aaaa"), holding("bbbb"), holding("cccc")
      assert.equal(b, a:copy_to(b))
      assert.equal(a, a:copy_from(c))
      assert.same({ "cccc", "aaaa", "cccc" }, { a:read(), b:read(), c:read() })
    end)

    it("shares its memory with its slices, and theirs", function()
      local buffer = holding("........")
      local slice = buffer:slice(2, 4)
      slice:fill("x")
      slice:slice(1, 2):write("YZ")
      assert.same({ buffer.ptr + 2, 4 }, { slice.ptr, slice.size })
      assert.equal("..xYZx..", buffer:read())
      assert.equal(0, buffer:slice(8, 0).size)
    end)

    it("keeps its size once it is closed, and says that it is", function()
      local buffer = holding("abcd")
      assert.matches("^cumr.Buffer %(4 bytes at 0x%x+%)$", tostring(buffer))
      buffer:close()
      assert.same({ true, 4 }, { buffer.is_closed, buffer.size })
      assert.equal("cumr.Buffer (4 bytes, closed)", tostring(buffer))
    end)
  end)
end

describe("a buffer's transfers", function()
  for name, wait in pairs {
    read = function(buffer, stream)
      buffer:read(0, 1, stream)
    end,
    write = function(buffer, stream)
      buffer:write("x", 0, stream)
    end,
  } do
    helper.it_on_simulator(name .. " waits for the stream given, or else the buffer's", function()
      local device, stalls = cumr.device(0), cumr.sim.stalls()
      local own, other = device:create_stream(), device:create_stream()
      local buffer = cumr.DeviceMemoryResource:new(device):allocate(8, own)
      cumr.sim.hold(own)
      wait(buffer, other)
      assert.equal(stalls, cumr.sim.stalls())
      wait(buffer)
      assert.equal(stalls + 1, cumr.sim.stalls())
    end)
  end

  it("read host memory, and copy it to a device", function()
    -- %p gives the address of the string's header, which is shorter than 128 bytes.
    local text = ("h"):rep(256)
    local on_host = from_handle(tonumber(("%p"):format(text)) + 128, 4, { owner = text })
    assert.same({ nil, true }, { on_host.device, on_host.is_host_accessible })
    assert.equal("hhhh", on_host:read())
    assert.equal("hhhh", on_host:copy_to(cumr.DeviceMemoryResource:new(0):allocate(4)):read())
  end)
end)

describe("a slice", function()
  for _, ending in ipairs(helper.endings) do
    it("keeps its closed parent's memory, which is released whole on " .. ending.name, function()
      local mr, ptr = helper.recording_pool(), nil
      ending.release(function()
        local parent = mr:allocate(1024)
        local middle = parent:slice(512, 512)
        local slice = middle:slice(8, 4)
        ptr = parent.ptr
        parent:write("kept", 520)
        parent:close()
        middle:close()
        assert.equal("kept", slice:read())
        assert.same({}, mr.releases)
        return slice
      end)
      assert.same({ { ptr, 1024, mr.device.default_stream } }, mr.releases)
    end)
  end

  it("releases nothing while its parent is open", function()
    local mr = helper.recording_pool()
    local parent = mr:allocate(1024)
    parent:slice(0, 1024):close()
    assert.same({}, mr.releases)
    assert.is_false(parent.is_closed)
  end)

  it("leaves the release on the stream that its parent's close was given", function()
    local mr, stream = helper.recording_pool(), cumr.device(0):create_stream()
    local parent = mr:allocate(1024)
    local slice = parent:slice(0, 8)
    parent:close(stream)
    slice:close()
    assert.equal(stream, mr.releases[1][3])
  end)

  it("can be sliced again a hundred thousand times over", function()
    local mr = helper.recording_pool()
    local buffer = mr:allocate(8)
    for _ = 1, 100000 do
      local parent <close> = buffer
      buffer = parent:slice(0, 8)
    end
    buffer:close()
    assert.equal(1, #mr.releases)
  end)
end)

describe("from_handle without a resource", function()
  it("borrows: it finds the memory's device, and neither counts nor frees it", function()
    local mr = helper.recording_pool()
    local buffer = mr:allocate(8)
    local allocations = helper.counter()
    local view = from_handle(buffer.ptr + 4, 4)
    assert.same({ nil, mr.device, 0 }, { view.memory_resource, view.device, allocations() })
    view:write("view")
    view:close()
    assert.equal("view", buffer:read(4))
    assert.same({}, mr.releases)
  end)

  it("keeps an owner alive while it or a slice of it is open", function()
    local alive = setmetatable({}, { __mode = "k" })
    local function wrap()
      local owner = {}
      alive[owner] = true
      return from_handle(4096, 8, { owner = owner }):slice(0, 4)
    end
    local slice = wrap()
    cumr.collect()
    assert.is_table((next(alive)))
    slice:close()
    cumr.collect()
    assert.is_nil(next(alive))
  end)

  it("keeps the memory of an owner that is a Buffer, even after that is closed", function()
    local mr = helper.recording_pool()
    local owner = mr:allocate(8)
    local view = from_handle(owner.ptr, 8, { owner = owner })
    owner:write("borrowed")
    owner:close()
    assert.equal("borrowed", view:read())
    assert.same({}, mr.releases)
    view:close()
    assert.equal(1, #mr.releases)
  end)
end)
