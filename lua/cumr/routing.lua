-- Asks a Router's script for a route. The request that the script gets notes what is read of it,
-- and C reuses the decision for every request that would have told the script the same.

---@type cumr.native, table
local native, cumr = ...

local next, rawequal, setmetatable, tostring = next, rawequal, setmetatable, tostring
local type, getlocal = type, debug and debug.getlocal
local fail, to_bytes = native.fail, cumr.size

local routing = {}

---For each Router that has been asked, the resources that must stay open: true while a route leads
---there, and false while only blocks may be left.
---@type table<table, table<table, boolean>>
local targets = setmetatable({}, { __mode = "k" })

---@type table<table, boolean>
local was_target = setmetatable({}, { __mode = "k" })

local is_sweep_due = false
local Sweeper = {}

---Lets go of the forgotten resources that have no blocks, and looks again after each collection.
local function sweep()
  local is_any_left = false
  for _, own in next, targets do
    for target, is_routed in next, own do
      if not is_routed and native.is_done_with(target) then
        own[target] = nil
      end
      is_any_left = is_any_left or own[target] == false
    end
  end
  if is_any_left and not is_sweep_due then
    setmetatable({}, Sweeper)
    is_sweep_due = true
  end
end

function Sweeper.__gc()
  is_sweep_due = false
  sweep()
end

---Is told of each resource that a route leads to, with the tag if that decided, or else "".
---@type fun(target: table, tag: string)?
routing.on_target = nil

-- What a decision depends on once it has read a field. A Stream also shows whether it is capturing.
local DEPENDS = {
  size = { "size" },
  tag = { "tag" },
  is_capturing = { "is_capturing" },
  stream = { "is_capturing", "stream", "tag" },
}

---@param facts table<string, any>
---@param ask fun(question: string|integer)
---@return cumr.Request
local function new_request(facts, ask)
  local request = {}
  local function is_at_least(self, size)
    if not rawequal(self, request) then
      fail("call is_at_least on the request, with ':', not '.'")
    end
    local bytes = to_bytes(size)
    ask(bytes)
    return facts.size >= bytes
  end
  return setmetatable(request, {
    __name = "cumr.Request",
    __index = function(_, key)
      if key == "is_at_least" then
        return is_at_least
      elseif not DEPENDS[key] then
        local known = "size, tag, stream, is_capturing and is_at_least"
        fail("a request has no '" .. tostring(key) .. "'; it has " .. known)
      end
      for _, question in next, DEPENDS[key] do
        ask(question)
      end
      return facts[key]
    end,
    __newindex = function(_, key)
      fail("cannot set '" .. tostring(key) .. "': a request is read-only")
    end,
  })
end

---Such a method would take the Router for the request, find no tag there, and serve everyone.
---@param route any
local function check_parameters(route)
  if getlocal and type(route) == "function" and getlocal(route, 1) == "request" then
    fail("route gets the Router first; define it with ':', as function router:route(request)")
  end
end

---@param router table
---@param size integer
---@param tag string?
---@param is_capturing boolean
---@param stream cumr.Stream?
---@return (string|integer)[] questions a field's name, or the size that was compared with
---@return any target
---@return any message
function routing.route(router, size, tag, is_capturing, stream)
  local questions, is_asked = {}, {}
  local facts = { size = size, tag = tag, is_capturing = is_capturing, stream = stream }
  local request = new_request(facts, function(question)
    questions[#questions + 1] = not is_asked[question] and question or nil
    is_asked[question] = true
  end)
  targets[router] = targets[router] or {}
  local target, message
  if router.route ~= nil then
    check_parameters(router.route)
    target, message = router:route(request)
  end
  if rawequal(target, router) then
    return questions
  elseif target then
    targets[router][target], was_target[target] = true, true
    if routing.on_target then
      routing.on_target(target, is_asked.tag and tag or "")
    end
  end
  return questions, target, message
end

---After a reload, the host must reach a kept resource before any request is routed to it again.
---@param router table
---@param kept table all that the script has kept, at any depth
function routing.introduce(router, kept)
  local left, seen = { next(was_target) and not router.is_closed and kept or nil }, {}
  while #left > 0 do
    local value = left[#left] --[[@as table]]
    left[#left] = nil
    if was_target[value] and not value.is_closed then
      targets[router] = targets[router] or {}
      targets[router][value] = true
      native.router_introduce(router, value)
    end
    for _, field in next, value do
      if type(field) == "table" and not seen[field] then
        left[#left + 1], seen[field] = field, true
      end
    end
  end
end

---@param router table
local function forget(router)
  native.router_forget(router)
  local own = targets[router] or {}
  for target in next, own do
    own[target] = false
  end
end

---@param router table
function routing.forget(router)
  forget(router)
  sweep()
end

function routing.forget_all()
  local routers = {}
  for router in next, targets do
    routers[#routers + 1] = router
  end
  for _, router in next, routers do
    forget(router)
  end
  sweep()
end

---@param router table? nil stands for any class of them
function routing.method_changed(router)
  if not router then
    routing.forget_all()
  elseif targets[router] then
    routing.forget(router)
  end
end

return routing
