-- What the installed headers declare. A declaration of a form that is not known here is an error,
-- so that nothing goes unlisted.
local shell = require "spec.api.shell"

local headers = {}

---@param text string
---@return string
local function tidy(text)
  return (text:gsub("%s+", " "):gsub("^ ", ""):gsub(" $", ""))
end

-- A parameter's name is no part of the interface.
---@param result string
---@param parameters string with their parentheses
---@return string
local function signature(result, parameters)
  local types = {}
  for parameter in parameters:sub(2, -2):gmatch("[^,]+") do
    table.insert(types, tidy((tidy(parameter):gsub("([ *])[%w_]+$", "%1"))))
  end
  return ("%s (%s)"):format(tidy(result), table.concat(types, ", "))
end

-- The declarations of a text, without those within their braces.
---@param text string
---@return string[]
local function declarations(text)
  local hidden = text:gsub("%b{}", function(body)
    return (body:gsub(";", "\0"))
  end)
  local list = {}
  for declaration in hidden:gmatch("([^;]+);") do
    table.insert(list, tidy((declaration:gsub("\0", ";"))))
  end
  return list
end

-- Each probe is the arguments of a printf that prints one line of the list.
---@param probes string[]
---@param struct string
---@param path string of an inner struct or union, with its dot
---@param body string with its braces
local function probe_fields(probes, struct, path, body)
  for _, field in ipairs(declarations(body:sub(2, -2))) do
    ---@param name string
    ---@param type string
    local function probe(name, type)
      local format = '"field %s.%s%s: %s at %%zu\\n", offsetof(%s, %s%s)'
      table.insert(probes, format:format(struct, path, name, type, struct, path, name))
    end
    local inner, member = field:match("^%a+ (%b{}) ([%w_]+)$")
    local result, callback, parameters = field:match("^(.-)%(%*([%w_]+)%)(%b())$")
    if inner then
      probe_fields(probes, struct, path .. member .. ".", inner)
    elseif callback then
      probe(callback, signature(result, parameters))
    else
      local type, names = (field .. ";"):match("^([%w_ *]-) ([%w_*]+[%[,;].*)$")
      assert(type, "cannot read the field " .. field)
      for stars, name, bounds in names:gmatch("(%**)([%w_]+)([^,;]*)") do
        probe(name, tidy(type .. " " .. stars .. bounds))
      end
    end
  end
end

---@param probes string[]
---@param name string
---@param body string
local function probe_struct(probes, name, body)
  probe_fields(probes, name, "", body)
  if body:find("^{ ?size_t struct_size;") then
    table.insert(probes, ('"struct %s: may grow\\n"'):format(name))
  else
    table.insert(probes, ('"struct %s: %%zu bytes\\n", sizeof(%s)'):format(name, name))
  end
end

---@param probes string[]
---@param name string
---@param body string
local function probe_enum(probes, name, body)
  for constant in body:gmatch("[{,] ?([%w_]+)") do
    table.insert(probes, ('"constant %s: %s %%d\\n", %s'):format(constant, name, constant))
  end
end

---@param text string
---@param functions table<string, string>
---@param probes string[]
local function read_declaration(text, functions, probes)
  text = tidy((text:gsub("__attribute__ ?%b()", "")))
  local result, name, parameters = text:match("^CUMR_API (.-)([%w_]+)(%b())$")
  if name then
    functions[name] = signature(result, parameters)
    return
  end
  local kind, body, type = text:match("^typedef (%a+) [%w_ ]*(%b{}) ([%w_]+)$")
  if kind then
    return (kind == "enum" and probe_enum or probe_struct)(probes, type, body)
  elseif text:find("^enum %b{}$") then
    return probe_enum(probes, "int", text)
  end
  result, name, parameters = text:match("^typedef (.-)%(%*([%w_]+)%)(%b())$")
  if name then
    type = signature(result, parameters)
  else
    type, name = text:match("^typedef ([%w_ *]-) ?([%w_]+)$")
  end
  if name then
    table.insert(probes, ('"type %s: %s\\n"'):format(name, type))
  else
    assert(text:find("^struct [%w_]+$"), "cannot read the declaration " .. text)
  end
end

---@param text string
---@param functions table<string, string>
---@param probes string[]
local function read_header(text, functions, probes)
  text = text:gsub("/%*.-%*/", ""):gsub("\\\n", "")
  text = text:gsub("\n#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM.-\n#endif", "") -- only variants
  for name, value in text:gmatch("\n#define ([%w_]+)([^\n]*)") do
    if name == "CUMR_VERSION" or name == "CUMR_API" then
      table.insert(probes, ('"macro %s\\n"'):format(name))
    elseif value ~= "" then
      table.insert(probes, ('"%%s\\n", %q'):format("macro " .. name .. ": " .. tidy(value)))
    end
  end
  for _, declaration in ipairs(declarations((text:gsub("\n#[^\n]*", "")))) do
    read_declaration(declaration, functions, probes)
  end
end

-- Offsets and values are the compiler's.
---@param folder string
---@param includes string[]
---@param probes string[]
---@return string
local function run_probes(folder, includes, probes)
  local program = os.tmpname()
  local command = "cc -x c -I%s -o %s -"
  local compiler = assert(io.popen(command:format(shell.quote(folder), shell.quote(program)), "w"))
  compiler:write(table.concat(includes), "#include <stdio.h>\nint main(void) {\n")
  compiler:write("printf(", table.concat(probes, ");\nprintf("), ");\n}\n")
  local is_built = compiler:close()
  local output = is_built and shell.output(shell.quote(program))
  os.remove(program)
  return assert(output, "the program that measures the headers does not compile")
end

---@param prefix string where cumr is installed
---@return table<string, string> functions each one's signature
---@return string[] lines all else
function headers.read(prefix)
  local folder, functions, probes, includes, lines = prefix .. "/include", {}, {}, {}, {}
  for name in shell.output("cd " .. shell.quote(folder) .. " && ls cumr/*.h"):gmatch("[^\n]+") do
    table.insert(lines, "header " .. name)
    table.insert(includes, ("#include <%s>\n"):format(name))
    local file <close> = assert(io.open(folder .. "/" .. name))
    read_header(file:read("a"), functions, probes)
  end
  for line in run_probes(folder, includes, probes):gmatch("[^\n]+") do
    table.insert(lines, line)
  end
  return functions, lines
end

return headers
