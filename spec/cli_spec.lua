local cumr = require "cumr"
local helper = require "spec.support.helper"
local process = require "spec.support.process"

local prints = process.prints

local function cumr_lua(command)
  table.insert(command, 1, process.cumr_lua)
  return process.run(command)
end

describe("cumr-lua", function()
  it("prints its usage, and runs nothing, for --help", function()
    for _, flag in ipairs { "--help", "-h" } do
      local result = cumr_lua { flag, "-e", "os.exit(3)" }
      assert.same({ 0, "" }, { result.code, result.stderr })
      helper.contains(result.stdout, "usage: cumr-lua", "--backend", "--version", "-e", "-W")
    end
  end)

  it("prints the module's version and Lua's for --version", function()
    for _, flag in ipairs { "--version", "-v" } do
      local result = cumr_lua { flag, stdin = "os.exit(3)" }
      assert.equal(0, result.code)
      assert.equal(cumr.version, result.stdout:match("^cumr%-lua (%S+) %(Lua 5%.4%.%d+%)\n$"))
    end
  end)

  for message, command in pairs {
    ["unrecognized option '--fast'"] = { "--fast" },
    ["unrecognized option '-x'"] = { "-W", "-x" },
    ["unrecognized option '--help=me'"] = { "--help=me" },
    ["only --backend may come before replay"] = { "-W", "replay", "-" },
    ["'-e' needs a value"] = { "-e" },
    ["'--backend' needs a value"] = { "--backend" },
    ['"tpu"; it must be cuda, sim or auto'] = { "--backend", "tpu" },
  } do
    it("fails with its usage, and says: " .. message, function()
      local result = cumr_lua(command)
      assert.same({ 1, "" }, { result.code, result.stdout })
      helper.contains(result.stderr, "cumr-lua: ", message, "usage:")
    end)
  end

  it("has the module built in, and not as a global", function()
    prints("nil\ttable\n", cumr_lua {
      "-e", 'print(cumr, type(require("cumr").Adaptor))', env = { LUA_CPATH = "", LUA_PATH = "" },
    })
  end)

  it("puts itself and its options below 0 in arg", function()
    local result = cumr_lua { "--backend", "sim", "-", stdin = "print(table.unpack(arg, -3, 0))" }
    prints(process.cumr_lua .. "\t--backend\tsim\t-\n", result)
  end)

  it("takes a - after -- for the name of a file", function()
    local result = cumr_lua { "--", "-", stdin = "print(1)" }
    assert.same({ 1, "" }, { result.code, result.stdout })
    helper.contains(result.stderr, "cannot open -")
  end)
end)

describe("cumr-lua replay", function()
  local LOG = "spec/fixtures/trace-v1.csv"

  it("takes options on both sides of the log, whatever POSIXLY_CORRECT says", function()
    local result = cumr_lua {
      "--backend=sim", "replay", "--policy=cache", LOG, "--json", env = { POSIXLY_CORRECT = "1" },
    }
    assert.same({ "{", "" }, { result.stdout:sub(1, 1), result.stderr })
  end)

  it("is the name of a script after --", function()
    helper.contains(cumr_lua({ "--", "replay" }).stderr, "cannot open replay")
  end)

  for message, words in pairs {
    ["'--report' needs a value"] = { LOG, "--report=" },
    ["'--policy' needs a value"] = { LOG, "--policy", "" },
    ["cannot open --odd.lua"] = { LOG, "--policy=--odd.lua" },
    ["unrecognized option '-j'"] = { LOG, "-j" },
    ["'more' would be a second log"] = { LOG, "--", "more" },
  } do
    it("says: " .. message, function()
      local result = cumr_lua { "replay", table.unpack(words) }
      assert.same({ 1, "" }, { result.code, result.stdout })
      helper.contains(result.stderr, "cumr-lua replay: " .. message)
    end)
  end
end)

describe("cumr-lua does as lua5.4 does", function()
  local SCRIPT = {}

  local function run(program, case, path)
    local command = { program, stdin = case.stdin }
    for _, word in ipairs(case) do
      table.insert(command, word == SCRIPT and path or word)
    end
    local result = process.run(command)
    result.stderr = result.stderr:gsub("^lua5%.4:", "cumr-lua:")
    return result
  end

  local show = "print(#arg, arg[1], arg[2], arg[3], select('#', ...), ...)"
  local second_line = "print(debug.getinfo(1).currentline)"

  for name, case in pairs {
    ["with a script's arguments"] = { SCRIPT, "a b", "", "-e", text = show .. "print(arg[0])" },
    ["with several -e before a script"] = { "-e", "x=1", "-ex=x+1", SCRIPT, text = "print(x)" },
    ["with -e alone"] = { "-e", show, stdin = "print('not read')" },
    ["with -"] = { "-", "a", "b", stdin = show },
    ["with no arguments"] = { stdin = show },
    ["with --"] = { "--", SCRIPT, "--", text = show },
    ["with -W"] = { "-W", "-e", "warn('careful')" },
    ["without -W"] = { "-e", "warn('careful')" },
    ["with a BOM"] = { SCRIPT, text = "\xEF\xBB\xBFprint(1)" },
    ["with CRLF"] = { SCRIPT, text = "print(#[[a\r\nb]])\r\n" .. second_line },
    ["with a shebang"] = { SCRIPT, text = "#!/usr/bin/env cumr-lua\n" .. second_line },
    ["with all three on stdin"] = { "-", stdin = "\xEF\xBB\xBF#!cumr-lua\r\n" .. second_line },
    ["with a script that returns a number"] = { SCRIPT, text = "return 3" },
    ["with os.exit(7)"] = { "-e", "io.write('partial') os.exit(7)", code = 7 },
    ["with os.exit(false)"] = { "-e", "os.exit(false)", code = 1 },
    ["with a missing script"] = { "no/such/script.lua", code = 1 },
    ["with a syntax error"] = { SCRIPT, text = "print(1) local = 1", code = 1 },
    ["with an error in -e"] = { "-e", "error('stop')", SCRIPT, text = "print(1)", code = 1 },
    ["with a traceback"] = { SCRIPT, text = "local function f() error('stop') end\nf()", code = 1 },
    ["with an error that is a table"] = { "-e", "error({})", code = 1 },
    ["with an error that is nil"] = { "-e", "error()", code = 1 },
    ["with an error that has __tostring"] = {
      "-e", "error(setmetatable({}, { __tostring = function() return 'mine' end }))", code = 1,
    },
    ["with finalizers after an error"] = {
      "-e", "x = setmetatable({}, { __gc = function() print('gone') end }) error('stop')", code = 1,
    },
  } do
    it(name, function()
      local script <close> = process.file(case.text or "")
      local expected = run("lua5.4", case, script.path)
      assert.equal(case.code or 0, expected.code)
      assert.same(expected, run(process.cumr_lua, case, script.path))
    end)
  end
end)

describe("examples/recording.lua", function()
  for name, program in pairs { ["cumr-lua"] = process.cumr_lua, ["the module"] = process.lua } do
    it("records its three releases under " .. name, function()
      local result = process.run { program, "examples/recording.lua", env = process.same_backend }
      local greeting = "hello from " .. cumr.device().name
      prints(greeting .. "\nfreed: 1024, 2048, 4096\nlive allocations: 0\n", result)
    end)
  end
end)
