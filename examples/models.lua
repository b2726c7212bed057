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

-- It runs when a request or a wake finds no room. cumr puts the tag that it returns to sleep.
function mr:on_exhausted()
  for _, model in ipairs(self:sleepers()) do -- the least recently used come first
    if not model.is_asleep and not model.is_in_use then
      return model.tag
    end
  end
end

-- Another process of the group needs memory.
function mr:on_pressure()
  local tag = self:on_exhausted()
  if tag then
    self:sleep { tag = tag }
  end
end

return mr
