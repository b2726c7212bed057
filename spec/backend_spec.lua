-- The programs here see no GPU even on a machine that has one, unless they ask to.
local helper = require "spec.support.helper"
local process = require "spec.support.process"

local USE_DEVICE = 'local cumr = require "cumr" cumr.device(0) print(cumr.backend())'

local function run(program, variable, ...)
  local command = { program, "-e", USE_DEVICE, env = { CUMR_BACKEND = variable } }
  table.move({ ... }, 1, select("#", ...), #command + 1, command)
  return process.run(command)
end

local function fails_with(result, ...)
  assert.same({ 1, "" }, { result.code, result.stdout })
  helper.contains(result.stderr, ...)
end

local function lacks_driver(result)
  fails_with(result, "no usable CUDA driver (", "set CUMR_BACKEND=sim to use the simulator")
end

describe("without a GPU, cumr-lua", function()
  local cumr_lua = process.cumr_lua

  for how, choice in pairs {
    ["by default"] = { false },
    ["when CUMR_BACKEND is empty"] = { "" },
    ["when CUMR_BACKEND is auto"] = { "auto" },
    ["when --backend is auto"] = { "cuda", "--backend", "auto" },
  } do
    it("falls back to the simulator " .. how .. ", and says so once on stderr", function()
      local result = run(cumr_lua, table.unpack(choice))
      assert.same({ 0, "sim\n" }, { result.code, result.stdout })
      assert.matches("^cumr%-lua: no usable GPU %([^\n]+%); using the simulator\n$", result.stderr)
    end)
  end

  it("is silent when the simulator was asked for", function()
    process.prints("sim\n", run(cumr_lua, "sim"))
    process.prints("sim\n", run(cumr_lua, "cuda", "--backend", "sim"))
    process.prints("sim\n", run(cumr_lua, false, "--backend=sim"))
  end)

  it("is silent when the script uses no device", function()
    local code = 'print(require("cumr").size("1KiB"))'
    process.prints("1024\n", process.run { cumr_lua, "-e", code, env = { CUMR_BACKEND = false } })
  end)

  it("does not fall back when cuda was asked for", function()
    lacks_driver(run(cumr_lua, "cuda"))
    lacks_driver(run(cumr_lua, "sim", "--backend", "cuda"))
  end)

  it("refuses a CUMR_BACKEND that it does not know", function()
    fails_with(run(cumr_lua, "tpu"), 'CUMR_BACKEND is "tpu"; it must be cuda, sim or auto')
  end)
end)

describe("with a GPU, cumr-lua", function()
  helper.it_if(not helper.is_simulated, "a GPU")("uses it by default, silently", function()
    local visible = process.same_backend.CUDA_VISIBLE_DEVICES
    process.prints("cuda\n", process.run {
      process.cumr_lua, "-e", USE_DEVICE,
      env = { CUMR_BACKEND = false, CUDA_VISIBLE_DEVICES = visible },
    })
  end)
end)

describe("the module under lua5.4", function()
  local it = helper.it_if(process.has_stock_lua, "a build without sanitizers")

  it("defaults to cuda, and without a GPU says how to choose the simulator", function()
    lacks_driver(run(process.lua, false))
  end)

  it("uses the simulator silently when it is asked to, or allowed to", function()
    process.prints("sim\n", run(process.lua, "sim"))
    process.prints("sim\n", run(process.lua, "auto"))
  end)

  it("needs no Lua files and sets no globals", function()
    local code = [[
      setmetatable(_G, { __newindex = function(_, name) error(name) end })
      print(require("cumr").DeviceMemoryResource:extend():new(0):allocate(8).size)
    ]]
    process.prints("8\n", process.run { process.lua, "-e", code, env = { LUA_PATH = "" } })
  end)

  it("is the same table when it is loaded again, as busted does for each file", function()
    process.prints("true\n", process.script [[
      package.loaded.cumr = nil
      print(rawequal(cumr, (require "cumr")))
    ]])
  end)
end)
