local helper = require "spec.support.helper"
local process = require "spec.support.process"

-- `last` is older than the module, so Lua finalizes it afterwards and it can look for leaks. Not so
-- in a build with sanitizers, whose interpreter has the module built in; there they do the looking.
local PRELUDE = [[
  local cumr
  last = package.loaded.cumr or setmetatable({}, { __gc = function(self)
    if self.action then self.action() end
    for kind, count in pairs(cumr.live()) do
      if count ~= 0 then print("leaked", kind) end
    end
  end })
  cumr = require "cumr"
  local Pool = cumr.DeviceMemoryResource
  local mr = Pool:new(0, {})
  function mr:deallocate(ptr, size, stream)
    print("release", size)
    return Pool.deallocate(self, ptr, size, stream)
  end
]]

local it_on_stock_lua = helper.it_if(process.has_stock_lua, "a build without sanitizers")

local function run(code, env)
  return process.run { process.lua, "-W", "-e", PRELUDE .. code, env = env }
end

describe("when the state closes,", function()
  for how, case in pairs {
    ["at the script's end"] = { "", 0 },
    ["in os.exit(3, true)"] = { "os.exit(3, true)", 3 },
    ["in os.exit(3, true) inside a coroutine"] = { "coroutine.wrap(os.exit)(3, true)", 3 },
  } do
    it("open buffers go through their overrides " .. how, function()
      local result = run([[
        first = mr:allocate(1, cumr.device(0):create_stream())
        second = cumr.Adaptor:new(mr):allocate(2):slice(0, 1)
        third = cumr.VirtualMemoryResource:new(0):allocate(3)
        mr:allocate(4):detach()
      ]] .. case[1])
      local stdout = "release\t2\nrelease\t1\n"
      assert.same({ code = case[2], stdout = stdout, stderr = "" }, result)
    end)
  end

  it("a block that an adaptor keeps goes through its upstream's override", function()
    process.prints("release\t1\n", run [[
      adaptor = cumr.Adaptor:new(mr)
      adaptor:allocate(1):detach()
    ]])
  end)

  it("a buffer that a finalizer makes is released too", function()
    process.prints("release\t1\n", run [[
      late = setmetatable({}, { __gc = function() made = mr:allocate(1) end })
    ]])
  end)

  it("an override that allocates at every release cannot keep it open", function()
    local result = run [[
      function mr:deallocate(...)
        Pool.deallocate(self, ...)
        again = self:allocate(1)
      end
      first = mr:allocate(1)
    ]]
    assert.same({ 0, "" }, { result.code, result.stdout })
  end)

  it("an override that raises is reported, and the other buffers are released", function()
    local result = run [[
      first = mr:allocate(1)
      local failing = Pool:new(0)
      function failing:deallocate() error("no thanks") end
      second = failing:allocate(2)
    ]]
    assert.same({ 0, "release\t1\n" }, { result.code, result.stdout })
    helper.contains(result.stderr, "deallocate", "no thanks")
  end)

  for method, call in pairs {
    allocate = "cumr.Adaptor:new(other):allocate(2)",
    deallocate = "other:allocate(2):close()",
    on_exhausted = "other:allocate(1 << 60)",
  } do
    it("os.exit(3, true) inside " .. method .. " does not wait for that to return", function()
      local result = run(([[
        first = mr:allocate(1)
        local other = Pool:new(0)
        function other:%s() os.exit(3, true) end
        %s
      ]]):format(method, call))
      assert.same({ 3, "" }, { result.code, result.stderr })
      assert.matches("^release\t1\n", result.stdout)
    end)
  end

  it_on_stock_lua("a finalizer that outlives the module can close, but not allocate", function()
    local result = run [[
      local buffer, stream = mr:allocate(1), cumr.device(0):create_stream()
      function last.action()
        buffer:close() stream:close() mr:close() cumr.collect()
        print(pcall(mr.allocate, mr, 2))
      end
    ]]
    assert.same({ 0, "" }, { result.code, result.stderr })
    assert.matches("^release\t1\nfalse\t[^\n]*clos[^\n]*\n$", result.stdout)
  end)

  it("the back end in use gets everything back, quietly", function()
    process.prints("release\t1\n", run([[
      first = mr:allocate(1, cumr.device(0):create_stream())
      second = cumr.VirtualMemoryResource:new(0):allocate(2)
      second:fill(0)
    ]], process.same_backend))
  end)
end)

describe("a cache's block whose stream and resource are closed", function()
  local SETUP = [[
    local Cache = cumr.CachingMemoryResource
    local cache, stream = Cache:new(0), cumr.device(0):create_stream()
    function cache:deallocate(ptr, size, on)
      print("release", size)
      return Cache.deallocate(self, ptr, size, on)
    end
    first = cache:allocate(1, stream)
    first:fill(0)
    stream:close() cache:close()
  ]]

  -- Only the cases with an env run on a GPU, where a process is dear.
  for how, case in pairs {
    ["is released once at the script's end"] = { "", "release\t1\n" },
    ["is released once in os.exit(0, true)"] =
      { "os.exit(0, true)", "release\t1\n", env = process.same_backend },
    ["is released once by a <close> variable in os.exit(0, true)"] =
      { "local held <close> = first os.exit(0, true)", "release\t1\n" },
    ["is not released again in os.exit(0, true)"] =
      { "first:close() os.exit(0, true)", "release\t1\n" },
    ["is left alone by os.exit(0)"] = { "os.exit(0)", "" },
  } do
    for name, program in pairs { lua = process.lua, ["cumr-lua"] = process.cumr_lua } do
      it(how .. ", under " .. name, function()
        local code = PRELUDE .. SETUP .. case[1]
        process.prints(case[2], process.run { program, "-W", "-e", code, env = case.env })
      end)
    end
  end

  it("is released once when the script dies of an error", function()
    local result = run(SETUP .. "error('fatal', 0)")
    assert.same({ 1, "release\t1\n" }, { result.code, result.stdout })
    assert.matches("^[^\n]*: fatal\n", result.stderr)
  end)
end)

describe("an exit that does not close the state", function()
  it("runs no override and prints nothing", function()
    local result = run("first = mr:allocate(1) os.exit(3)", process.same_backend)
    assert.same({ code = 3, stdout = "", stderr = "" }, result)
  end)

  it("is quiet from inside an override, whose block it leaves alone", function()
    process.prints("entered\n", run [[
      first = mr:allocate(1)
      local other = Pool:new(0)
      function other:deallocate() print("entered") os.exit(0) end
      other:allocate(2):close()
    ]])
  end)
end)
