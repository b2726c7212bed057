-- Members of groups, each in a process of its own, and the commands that reach them.
local assert = require "luassert"
local job = require "spec.support.job"
local json = require "dkjson"
local process = require "spec.support.process"

local group = { member = assert(os.getenv("CUMR_BUILD")) .. "/spec/group/member" }

local function quote(word)
  return "'" .. word:gsub("'", [['\'']]) .. "'"
end

local Member = {}
Member.__index = Member

function Member:send(line)
  self.input:write(line, "\n"):flush()
end

function Member:ask(line)
  self:send(line)
  return self.output:read("l")
end

---Each command must succeed.
function Member:does(...)
  for _, line in ipairs { ... } do
    assert.equal("ok", self:ask(line), line)
  end
  return self
end

function Member:signal(name)
  assert(os.execute(("kill -%s %d"):format(name, self.pid)))
  group.soon(function()
    return name ~= "STOP" or process.read(("/proc/%d/stat"):format(self.pid)):find("%) T ")
  end)
end

---Waits for its end, and returns whether that was a good one.
function Member:finish()
  self.is_finished = true
  local has_succeeded = self.input:close()
  self.output:close()
  return has_succeeded
end

function Member:kill()
  self:signal("KILL")
  self:finish()
end

local Site = {}
Site.__index = Site

---A folder of its own for groups. Its end ends its members, which must have said nothing on stderr
---that the spec has not read.
function group.site()
  local files = job.folder_for_files()
  local uid = process.run({ "id", "-u" }).stdout:match("%d+")
  local env = { CUMR_DIR = files.path }
  for name, value in pairs(process.same_backend) do
    env[name] = value
  end
  local folder = files.path .. "/cumr-" .. uid
  return setmetatable({ files = files, folder = folder, env = env, members = {} }, Site)
end

function Site:__close(failure)
  local _ <close> = self.files
  local all_end_well = true
  for _, member in ipairs(self.members) do
    if not member.is_finished then
      os.execute(("kill -CONT %d 2>/dev/null"):format(member.pid))
      all_end_well = member:finish() and all_end_well
    end
  end
  if not failure then
    assert.same({ true, "" }, { all_end_well, self:errors() })
  end
end

---What the members have written to stderr since the last call.
function Site:errors()
  local path = self.files.path .. "/errors"
  assert(io.open(path, "a")):close()
  local text = process.read(path)
  assert(io.open(path, "w")):close()
  return text
end

function Site:write(name, text)
  local path = self.files.path .. "/" .. name
  local file <close> = assert(io.open(path, "wb"))
  assert(file:write(text))
  return path
end

---Writes a policy, in which `mr` is a cache that reloads keep.
function Site:policy(body, name)
  return self:write(name or "policy.lua", 'local cumr, env = require "cumr", ...\n'
    .. 'local mr = cumr.keep(env, "cache", cumr.CachingMemoryResource, env.device)\n' .. body)
end

---Starts spec/group/member.c. Names in the table are its variables, and its list comes before it
---on the command line.
function Site:start(options)
  local words = { "exec env -u CUDA_VISIBLE_DEVICES" }
  local pipe = ("%s/pipe-%d"):format(self.files.path, #self.members)
  for _, variables in ipairs { self.env, options } do
    for name, value in pairs(variables) do
      if type(name) == "string" and value then
        table.insert(words, name .. "=" .. quote(value))
      end
    end
  end
  for _, word in ipairs(options) do
    table.insert(words, quote(word))
  end
  assert(os.execute("mkfifo " .. pipe))
  local line = ("%s %s >%s 2>>%s/errors"):format(table.concat(words, " "),
    quote(options[0] or group.member), pipe, self.files.path)
  local member = setmetatable({ input = assert(io.popen(line, "w")) }, Member)
  member.output = assert(io.open(pipe))
  member.pid = assert(math.tointeger(tonumber(member.output:read("l"))), "it has not started")
  table.insert(self.members, member)
  return member
end

---The same in the group g, which waits a minute unless the table says otherwise.
function Site:join(options)
  options = options or {}
  options.CUMR_GROUP, options.CUMR_GROUP_WAIT = "g", options.CUMR_GROUP_WAIT or "60"
  return self:start(options)
end

function Site:cumr(...)
  return process.run { env = self.env, job.cumr, ... }
end

function Site:limit(size, ...)
  local result = self:cumr("limit", "g", size, ...)
  assert.same({ 0, "" }, { result.code, result.stderr })
  return result.stdout
end

function Site:top()
  local result = self:cumr("top", "--json")
  assert.same({ 0, "" }, { result.code, result.stderr })
  return assert(json.decode(result.stdout))
end

---The one row that top has for a member.
function Site:row(member)
  local found
  for _, row in ipairs(self:top().processes) do
    if row.pid == member.pid then
      assert.is_nil(found)
      found = row
    end
  end
  return assert(found, "top does not show it")
end

function Site:held()
  return self:top().groups[1].held_bytes
end

---Calls the function until it returns true, for half a minute at most.
function group.soon(is_so)
  local deadline = os.time() + 30
  while not is_so() do
    assert(os.time() < deadline, "it has not come about")
    os.execute("sleep 0.02")
  end
end

return group
