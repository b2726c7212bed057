local cumr = require "cumr"
local process = require "spec.support.process"

describe("the Lua code in", function()
  local listing = "grep -l '^```lua' README.md docs/*.md | grep -v -e testing.md -e python.md"
  for path in process.run({ "sh", "-c", listing }).stdout:gmatch("[^\n]+") do
    it(path .. " runs", function()
      local count = 0
      for code in process.read(path):gmatch("```lua\n(.-)```") do
        local env = not code:find("cumr.sim.", 1, true) and process.same_backend or nil
        local result = process.run { process.cumr_lua, "-", stdin = code, env = env }
        assert.same({ 0, "" }, { result.code, result.stderr })
        count = count + 1
      end
      assert.is_true(count > 0)
    end)
  end
end)

describe("the spec in docs/testing.md", function()
  it("passes", function()
    local code = process.read("docs/testing.md"):match("```lua\n(.-)```")
    local file <close> = process.file(code, ".lua")
    local result = process.busted(file.path)
    assert.same({ 0, "" }, { result.code, result.stderr })
    assert.matches("^ok 1 ", result.stdout)
  end)
end)

describe("the example", function()
  local function run(name, ...)
    local program = os.getenv("CUMR_BUILD") .. "/examples/" .. name
    return process.run { env = process.same_backend, program, ... }
  end

  it("policy_host allocates through counting.lua, and frees when it is gone", function()
    local totals = "1 allocations of 1024 bytes, 1 releases of 1024 bytes\n"
    process.prints(totals .. "live allocations: 0\n", run("policy_host", "examples/counting.lua"))
  end)

  it("own_state shows Lua the release before the state's end and not the one after", function()
    process.prints("Lua sees a release of 1024 bytes\nlive allocations: 0\n", run("own_state"))
  end)
end)

describe("the editor stubs", function()
  local stubs = dofile("lua/cumr/types/cumr.lua")

  it("name only what the module has", function()
    for name, stub in pairs(stubs) do
      assert.equal(type(stub), type(cumr[name]), name)
      for member in pairs(type(stub) == "table" and stub or {}) do
        assert.is_function(cumr[name][member], name .. "." .. member)
      end
    end
  end)

  it("name every class and function of the module", function()
    for name, value in pairs(cumr) do
      assert.is_true(stubs[name] ~= nil or type(value) == "string", name)
      for member, method in pairs(type(value) == "table" and value or {}) do
        assert.is_true(stubs[name][member] ~= nil or type(method) ~= "function", member)
      end
    end
  end)
end)
