-- Keeps the most recently used models awake within a budget, the setting of that name. Each tag
-- under "models" is one model, and model_server.py shows the host's side. Sleeping models that
-- pass the setting pinned go to the setting folder, if given. models_spec.lua tests it.
local cumr = require "cumr"
---@type cumr.Environment
local env = assert(..., "this is a policy: a host loads it, as examples/model_server.py does")
local settings = env.settings

cumr.let_sleep("models/*", { from_outside = true })
cumr.configure_host_copies { pinned_limit = settings.pinned, directory = settings.folder }

local Cache = cumr.CachingMemoryResource
local mr = cumr.keep(env, "cache", Cache, env.device, { limit = settings.budget })

---The least recently used model that can sleep, if those that can have that many bytes together.
---@param bytes integer
local function choose(bytes)
  local oldest
  for _, model in ipairs(mr:sleepers()) do
    if not model.is_asleep and not model.is_in_use then
      oldest, bytes = oldest or model.tag, bytes - model.bytes
    end
  end
  return bytes <= 0 and oldest or nil
end

-- It runs when a request or a wake finds no room. cumr puts the tag that it returns to sleep.
function mr.on_exhausted(_, _, _, _, shortage)
  return choose(shortage.missing)
end

-- Another process of the group needs memory.
function mr:on_pressure()
  local tag = choose(0)
  if tag then
    self:sleep { tag = tag }
  end
end

return mr
