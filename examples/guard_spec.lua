require "cumr.busted"
local cumr = require "cumr"

local function write_at(offset, text)
  local mr = assert(loadfile("examples/guard.lua")) { device = cumr.device(0) }
  local buffer = assert(mr:allocate(100))
  cumr.Buffer.from_handle(buffer.ptr + offset, #text):write(text) -- as a stray kernel would
  local is_released, message = pcall(buffer.close, buffer)
  assert.equal(0, mr.upstream:usage().live_bytes)
  return is_released, message
end

describe("guard bytes", function()
  it("let a write of the whole allocation pass", function()
    assert.is_true((write_at(0, ("x"):rep(100))))
  end)

  it("catch a write past the end", function()
    assert.matches("overrun: 2 bytes were written after the 100", select(2, write_at(98, "four")))
  end)

  it("are not checked for what a capture allocates or releases", function()
    local mr = assert(loadfile("examples/guard.lua")) { device = cumr.device(0) }
    local stream = cumr.device(0):create_stream()
    local earlier = assert(mr:allocate(100, stream))
    local graph <close> = stream:begin_capture()
    assert(mr:allocate(100, stream)):close()
    local later = assert(mr:allocate(100, stream))
    earlier:close()
    graph:end_capture()
    later:close()
    assert.equal(0, mr.upstream:usage().live_bytes)
  end)

  it("catch a write before the start", function()
    assert.matches("overrun: 1 bytes were written before", select(2, write_at(-1, "x")))
  end)
end)
