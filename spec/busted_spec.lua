local helper = require "spec.support.helper"
local process = require "spec.support.process"

-- It takes one line, so that line 2 of a spec is the first of its body.
local IMPORTS = 'local cumr = require "cumr" local Pool = cumr.DeviceMemoryResource '
local PRELUDE = 'local check = require "cumr.busted" ' .. IMPORTS .. "\n"

local function run_text(text, ...)
  local file <close> = process.file(text, ".lua")
  local result = process.busted(file.path, ...)
  result.stdout = result.stdout:gsub(file.path:gsub("%p", "%%%0"), "SPEC")
  result.verdicts = {}
  for verdict in ("\n" .. result.stdout):gmatch("\n([not ]*ok) %d") do
    table.insert(result.verdicts, verdict)
  end
  return result
end

local function run(body)
  return run_text(PRELUDE .. body)
end

local function passes(count, body)
  local result = run(body)
  assert.same({ 0, "", count }, { result.code, result.stderr, #result.verdicts }, result.stdout)
end

-- The first test must fail with those words, and one after it must pass.
local function fails(body, ...)
  local result = run(body .. '\nit("is innocent", function() Pool:new(0, {}):allocate(1) end)')
  assert.same({ 1, { "not ok", "ok" } }, { result.code, result.verdicts }, result.stdout)
  helper.contains(result.stdout, ...)
  return result.stdout
end

describe("cumr.busted fails a test that leaks", function()
  it("a Buffer, and says where that and its pool and stream were made", function()
    fails([[it("leaks", function()
      local mr = Pool:new(0, {})
      local stream = cumr.device(0):create_stream()
      local function make() local buffer = mr:allocate(100, stream) return buffer end
      _G.kept = { stream }
      for i = 2, 4 do _G.kept[i] = make() end
    end)]], "not ok 1 - leaks", "1 pool, made at SPEC:3\n", "1 stream, made at SPEC:4\n",
      "3 allocations of 300 bytes in all, made at SPEC:5, from SPEC:7\n")
  end)

  it("a block that an override did not pass to its base", function()
    fails([[local mr = Pool:new(0) function mr:deallocate() end
    it("leaks", function() mr:allocate(64):close() end)]],
      "1 block of 64 bytes that its resource keeps, made at SPEC:3\n")
  end)

  it("a block from an adaptor, once", function()
    local output = fails([[local mr = cumr.Adaptor:new(cumr.VirtualMemoryResource:new(0))
    it("leaks", function() _G.kept = mr:allocate(1) end)]],
      "1 allocation of 1 byte, made at SPEC:3")
    assert.equal(1, select(2, output:gsub("\n#   ", "")), output)
  end)

  it("a slice of an older slab, which no live count shows", function()
    fails([[local slab, mr = Pool:new(0):allocate(1024), cumr.Adaptor:new(Pool:new(0))
    it("leaks", function() _G.kept = mr:adopt(slab:slice(0, 256)) end)]],
      "1 adopted slice of 256 bytes, made at SPEC:3")
  end)

  it("a fixture that before_each made and nothing closed", function()
    fails([[describe("a cache", function()
      local mr before_each(function() mr = cumr.CachingMemoryResource:new(0) end)
      it("leaks", function() mr:allocate(1):close() end)
    end)]], "1 cache, made at SPEC:3")
  end)

  it("a stream that only a block holds", function()
    fails([[local buffer = Pool:new(0):allocate(1)
    it("leaks", function()
      local stream <close> = cumr.device(0):create_stream()
      buffer:set_deallocation_stream(stream)
    end)]], "leaked:\n#   1 stream\n")
  end)

  it("as much as it releases of something older", function()
    fails([[local mr = Pool:new(0) local buffer = mr:allocate(1)
    it("leaks", function() buffer:close() buffer = mr:allocate(2) end)]], "of 2 bytes, made at")
  end)

  it("in every file, as busted's --helper", function()
    local result = run_text(IMPORTS .. 'it("leaks", function() _G.kept = Pool:new(0, {}) end)',
      "--helper=cumr.busted")
    assert.same({ 1, { "not ok" } }, { result.code, result.verdicts })
  end)
end)

describe("cumr.busted passes", function()
  it("garbage, cycles and the arguments of spies", function()
    passes(1, [[it("drops", function()
      local mr = Pool:new(0, {})
      spy.on(mr, "deallocate")
      mr.own = mr:allocate(1)
      mr:allocate(2, cumr.device(0):create_stream()):close()
    end)]])
  end)

  it("a fixture that the spec's own after_each closes, at any level", function()
    passes(2, [[local mr
    before_each(function() mr = Pool:new(0, {}) end)
    after_each(function() mr:close() end)
    it("uses it", function() mr:allocate(1) end)
    describe("nested", function() it("uses it", function() mr:allocate(1) end) end)]])
  end)

  it("an older cache that takes pages and gives them back", function()
    passes(2, [[local mr = cumr.CachingMemoryResource:new(0)
    it("grows it", function() mr:allocate(64 << 20):close() end)
    it("trims it", function() mr.device:sync() mr:trim() end)]])
  end)

  it("a test after a block whose fixture became garbage", function()
    passes(2, [[describe("first", function()
      local mr
      setup(function() mr = Pool:new(0, {}) end)
      teardown(function() mr = nil end)
      it("uses it", function() mr:allocate(1):close() end)
    end)
    it("collects", function() collectgarbage() end)]])
  end)
end)

describe("cumr.busted", function()
  local RELEASES = [[local buffer = Pool:new(0):allocate(1)
    describe("a test", function() it("that closes", function() buffer:close() end) end)]]

  it("flags a test that released something older than itself", function()
    local result = run(RELEASES)
    assert.same({ 0, { "ok" } }, { result.code, result.verdicts })
    helper.contains(result.stderr, "'a test that closes'", "older than itself: 1 allocation\n")
  end)

  it("fails such a test when it is strict", function()
    fails("check.strict = true " .. RELEASES, "older than itself: 1 allocation\n")
  end)

  it("fails a test in which the simulator saw a violation", function()
    fails([[it("uses freed memory", function()
      local buffer = Pool:new(0, {}):allocate(16)
      local stale = cumr.Buffer.from_handle(buffer.ptr, 16)
      buffer:close()
      pcall(stale.fill, stale, 0)
    end)]], "the simulator saw")
  end)

  it("collects only after a test that left something", function()
    passes(3, [[local collect, count = cumr.collect, 0
    local mr = Pool:new(0)
    it("comes first", function()
      collectgarbage("stop")
      function cumr.collect() count = count + 1 collect() end
      mr:allocate(1):close()
    end)
    it("drops a buffer", function() assert.equal(0, count) mr:allocate(1) end)
    it("comes last", function() assert.equal(1, count) end)]])
  end)

  it("leaves a failure, an error and a pending test as they are", function()
    local result = run [[it("fails", function() _G.kept = Pool:new(0, {}) assert.equal(1, 2) end)
    it("raises", function() error("oops") end)
    it("waits", function() pending("later") end)
    pending("has no body")
    describe("a broken fixture", function()
      before_each(function() error("no fixture") end)
      it("never runs", function() end)
    end)
    it("passes", function() end)]]
    assert.same({ "not ok", "not ok", "ok", "ok", "not ok", "ok" }, result.verdicts)
    helper.contains(result.stdout, "Expected objects to be equal", "oops", "no fixture")
    assert.is_nil(result.stdout:find("leaked"))
  end)

  it("says what it is for when busted is not running", function()
    helper.contains(process.script('require "cumr.busted"').stderr, "for specs that busted runs")
  end)
end)
