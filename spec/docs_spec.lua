local cumr = require "cumr"
local process = require "spec.support.process"

local pages = { "README.md", "CONTRIBUTING.md" }
for path in process.run({ "find", "docs", "-name", "*.md" }).stdout:gmatch("[^\n]+") do
  table.insert(pages, path)
end
table.sort(pages)

describe("the Lua code in", function()
  -- That of these is run below, or by the Python tests.
  local runs_elsewhere =
    { ["docs/testing.md"] = true, ["docs/tutorial.md"] = true, ["docs/python.md"] = true }
  local pages_with_code = {}
  for _, path in ipairs(pages) do
    if not runs_elsewhere[path] and process.read(path):find("\n```lua") then
      table.insert(pages_with_code, path)
    end
  end

  it("the manual is found", function()
    assert.is_true(#pages_with_code >= 8, "only in: " .. table.concat(pages_with_code, " "))
  end)

  for _, path in ipairs(pages_with_code) do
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

describe("the tutorial", function()
  local page = process.read("docs/tutorial.md")

  local function saved_as(name)
    return assert(page:match("`" .. name .. "`:\n\n```lua\n(.-)```"))
  end

  it("has scripts that print what their comments say", function()
    local lines = 0
    for code in page:gmatch("```lua\n(.-)```") do
      if code ~= saved_as("capped_spec.lua") then
        local expected = ""
        for line in code:gmatch("%-%-> ([^\n]*\n)") do
          expected, lines = expected .. line:gsub(" ", "\t"), lines + 1
        end
        local env = process.same_backend
        local result = process.run { process.cumr_lua, "-", stdin = code, env = env }
        result.stdout = result.stdout:gsub(" ", "\t")
        process.prints(expected, result)
      end
    end
    assert.is_true(lines > 0)
  end)

  it("has a policy that replays as shown", function()
    local policy <close> = process.file(saved_as("capped.lua"), ".lua")
    local log, setting, shown =
      page:match("run replay (%S+) %-%-policy capped%.lua %-%-setting (%S+)\n(.-)%.%.%.\n")
    local result =
      process.run { process.cumr_lua, "replay", log, "--policy", policy.path, "--setting", setting }
    local printed = result.stdout:gsub(policy.path:gsub("%p", "%%%0"), "capped.lua")
    assert.equal(shown, printed:sub(1, #shown))
  end)

  it("has a spec that the policy passes", function()
    local policy <close> = process.file(saved_as("capped.lua"), ".lua")
    local code = saved_as("capped_spec.lua"):gsub("capped%.lua", policy.path)
    local spec <close> = process.file(code, ".lua")
    local result = process.busted(spec.path)
    assert.same({ 0, "" }, { result.code, result.stderr })
    assert.matches("^ok 1 ", result.stdout)
  end)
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

describe("docs/c.md", function()
  local page = process.read("docs/c.md")

  it("has a program that builds and runs", function()
    local source <close> = process.file(page:match("```c\n(.-)```"), ".c")
    local program <close> = process.unused_path()
    local build = os.getenv("CUMR_BUILD")
    local sanitize = process.read(build .. "/CMakeCache.txt"):match("\nCUMR_SANITIZE:STRING=(%S+)")
    process.prints("", process.run {
      "cc", "-std=c11", "-Wall", "-Isrc/include", source.path, "-o", program.path, "-L" .. build,
      "-Wl,-rpath," .. build, "-lcumr", sanitize and "-fsanitize=" .. sanitize,
    })
    process.prints("", process.run { env = process.same_backend, program.path })
  end)

  it("names every public function", function()
    for line in io.lines("api/functions.txt") do
      local name = line:match("^[%w_]+")
      assert.is_number(page:find("\n### " .. name .. "\n", 1, true), name)
    end
  end)
end)

describe("the links in the manual", function()
  local function has_heading(path, anchor)
    for heading in process.read(path):gmatch("\n#+ ([^\n]+)") do
      if heading:lower():gsub("[^%w _-]", ""):gsub(" ", "-") == anchor then
        return true
      end
    end
    return false
  end

  it("lead to a file and a heading", function()
    local count = 0
    for _, path in ipairs(pages) do
      for file, anchor in process.read(path):gmatch("%]%(([%w_./-]*)#?([%w_-]*)%)") do
        local target = file == "" and path or (path:match(".*/") or "") .. file
        assert(io.open(target)):close()
        assert.is_true(anchor == "" or has_heading(target, anchor), path .. ": #" .. anchor)
        count = count + 1
      end
    end
    assert.is_true(count > #pages)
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
