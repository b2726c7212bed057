-- Every public operation is in a sweep of spec/c/sweep_*_test.c, or is listed here.
local cumr = require "cumr"

-- They call neither the driver nor an allocator.
local CANNOT_FAIL = [[
  cumr_version cumr_status_name cumr_last_error cumr_set_error cumr_set_report_callback
  cumr_live_count cumr_parse_size cumr_backend_select cumr_sim_fail_call cumr_sim_stalls
  cumr_sim_violations cumr_sim_hold cumr_sim_resume cumr_tag_get cumr_buffer_tag
  cumr_sim_fail_device sim.fail_device sim.fail_call sim.stalls sim.violations sim.hold sim.resume
]]

local function read_all(pattern)
  local files <close> = assert(io.popen("cat " .. pattern))
  return (files:read("a"):gsub("/%*.-%*/", ""))
end

local function c_functions()
  local names = {}
  for name in read_all("src/include/cumr/*.h"):gmatch("\nCUMR_API[^(;]-([%w_]+)%(") do
    names[name] = true
  end
  return names
end

local function add_members(names, prefix, members)
  for key, value in pairs(members) do
    if type(value) == "function" or type(value) == "userdata" then
      names[prefix .. key] = true
    end
  end
end

-- A type's __index has its methods and its properties as upvalues; a property is a userdata there.
local function add_type(names, prefix, metatable)
  add_members(names, prefix, metatable)
  local _, methods = debug.getupvalue(metatable.__index, 2)
  local _, properties = debug.getupvalue(metatable.__index, 3)
  if properties then
    names[prefix .. "__index"], names[prefix .. "__newindex"] = nil, nil
    add_members(names, prefix, methods)
    add_members(names, prefix, properties)
  end
end

local function lua_members()
  local names = {}
  add_members(names, "", cumr)
  for name, value in pairs(cumr) do
    if type(value) == "table" then
      add_members(names, name .. ".", value)
    end
  end
  -- A class keeps the methods that C calls behind its __index.
  add_members(names, "MemoryResource.", getmetatable(cumr.MemoryResource).methods)
  for _, value in pairs(debug.getregistry()) do
    local name = type(value) == "table" and rawget(value, "__name")
    if name and name:find("^cumr%.") then
      add_type(names, name:sub(#"cumr." + 1) .. ".", value)
    end
  end
  return names
end

local function swept()
  local names, sources = {}, read_all("spec/c/sweep_*_test.c")
  for call in sources:gmatch("FAULTED[%u_]*(%b())") do
    for name in call:gmatch("([%w_]+)%(") do
      names[name] = true
    end
  end
  for name in sources:gmatch('MEMBER%("([^"]+)"') do
    names[name] = true
  end
  return names
end

local function left_out(names)
  local known, missing = swept(), {}
  for name in CANNOT_FAIL:gmatch("%S+") do
    known[name] = true
  end
  for name in pairs(names) do
    if not known[name] then
      table.insert(missing, name)
    end
  end
  table.sort(missing)
  return table.concat(missing, " ")
end

describe("the sweeps", function()
  it("make every function of the public headers fail", function()
    local names = c_functions()
    assert.is_true(names.cumr_allocate and names.luaopen_cumr and names.cumr_plugin_alloc)
    assert.equal("", left_out(names))
  end)

  it("make every function, method and property of the module fail", function()
    local names = lua_members()
    assert.is_true(names.live and names["MemoryResource.allocate"] and names["Buffer.ptr"])
    assert.equal("", left_out(names))
  end)

  it("excuse only what exists", function()
    local in_c, in_lua = c_functions(), lua_members()
    for name in CANNOT_FAIL:gmatch("%S+") do
      assert.is_true(in_c[name] or in_lua[name], name)
    end
  end)
end)
