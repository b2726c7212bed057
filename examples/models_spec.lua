require "cumr.busted"
local cumr = require "cumr"

describe("models.lua", function()
  local mr, models

  local function awake()
    local names = ""
    for _, name in ipairs { "a", "b", "c" } do
      names = names .. (models[name].is_asleep and "" or name)
    end
    return names
  end

  local function use(name)
    assert(mr:wake { tag = "models/" .. name })
    assert.equal(name, models[name]:read(0, 1))
  end

  before_each(function()
    local env = { device = cumr.device(0), settings = { budget = "20MiB" } }
    mr, models = assert(loadfile("examples/models.lua"))(env), {}
    for _, name in ipairs { "a", "b", "c" } do
      models[name] = assert(cumr.with_tag("models/" .. name, mr.allocate, mr, 8 << 20))
      models[name]:fill(name)
    end
  end)

  after_each(function()
    mr, models = nil, nil
  end)

  it("puts the model to sleep that has waited longest", function()
    assert.equal("bc", awake())
    for _, step in ipairs { "b bc", "a ab", "c ac", "a ac", "b ab" } do
      use(step:sub(1, 1))
      assert.equal(step:sub(3), awake())
    end
  end)

  it("passes over one that is in use, and refuses when all are", function()
    cumr.stay_awake("models/b", use, "a")
    assert.equal("ab", awake())
    local _, message = cumr.stay_awake("models", mr.wake, mr, { tag = "models/c" })
    assert.matches("the cache is at its limit", message)
    assert.equal("ab", awake())
  end)

  it("evicts nothing for a request that cannot fit", function()
    assert.equal("out_of_memory", select(3, mr:allocate(100 << 20)))
    assert.equal("bc", awake())
  end)

  it("passes over one that another process may be using", function()
    assert(models.b:ipc_descriptor()):close()
    use("a")
    assert.equal("ab", awake())
  end)

  it("gives a model up for a neighbour", function()
    mr:on_pressure(1)
    assert.equal("c", awake())
  end)
end)
