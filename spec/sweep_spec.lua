-- Every public operation is called under a fault in spec/c/sweep_*_test.c, or is listed here.
local members = require "spec.support.members"
local process = require "spec.support.process"

-- When they succeed, they call neither the driver nor an allocator. When they fail, they call only
-- cumr_set_error, which is swept.
local CANNOT_FAIL = [[
  cumr_version cumr_status_name cumr_last_error cumr_set_report_callback
  cumr_live_count cumr_parse_size cumr_backend_select cumr_sim_fail_call cumr_sim_stalls
  cumr_sim_violations cumr_sim_hold cumr_sim_resume cumr_tag_get cumr_buffer_tag
  cumr_sim_fail_device sim.fail_device sim.fail_call sim.stalls sim.violations sim.hold sim.resume
]]

local function c_functions()
  local names, headers = {}, process.run({ "sh", "-c", "cat src/include/cumr/*.h" }).stdout
  for name in headers:gmatch("\nCUMR_API[^(;]-([%w_]+)%(") do
    names[name] = true
  end
  return names
end

-- Plays each scene once, as spec/c/sweep.h describes.
local function called_by_sweeps()
  local calls <close> = process.file("")
  local sources = process.run({ "sh", "-c", "ls spec/c/sweep_*_test.c" }).stdout
  for name in sources:gmatch("([%w_]+)%.c\n") do
    local program = os.getenv("CUMR_BUILD") .. "/spec/" .. name
    local result = process.run { program, env = { CUMR_SWEEP_CALLS = calls.path } }
    assert.equal(0, result.code, name .. ":\n" .. result.stdout .. result.stderr)
  end
  local names = {}
  for name in io.lines(calls.path) do
    names[name] = true
  end
  return names
end

describe("the sweeps", function()
  local covered

  setup(function()
    covered = called_by_sweeps()
    for name in CANNOT_FAIL:gmatch("%S+") do
      covered[name] = true
    end
  end)

  local function left_out(names)
    local missing = {}
    for name in pairs(names) do
      if not covered[name] then
        table.insert(missing, name)
      end
    end
    table.sort(missing)
    return table.concat(missing, " ")
  end

  it("call every function of the public headers under a fault", function()
    local names = c_functions()
    assert.is_true(names.cumr_allocate and names.luaopen_cumr and names.cumr_plugin_alloc)
    assert.equal("", left_out(names))
  end)

  it("call every function, method and property of the module under a fault", function()
    local names = members.list()
    assert.is_table(names.live and names["MemoryResource.allocate"] and names["Buffer.ptr"])
    assert.equal("", left_out(names))
  end)

  it("excuse only what exists", function()
    local in_c, in_lua = c_functions(), members.list()
    for name in CANNOT_FAIL:gmatch("%S+") do
      assert.is_truthy(in_c[name] or in_lua[name], name)
    end
  end)
end)
