-- The module's functions for groups.
local cumr = require "cumr"
local helper = require "spec.support.helper"
local job = require "spec.support.job"
local process = require "spec.support.process"

local contains, MIB = helper.contains, 1 << 20

describe("cumr.join_group", function()
  after_each(function()
    cumr.leave_group()
  end)

  it("counts every resource, and can change its terms", function()
    assert.is_nil(cumr.group_usage())
    assert.equal(0, process.run({ job.cumr, "limit", "from-lua", "400MiB" }).code)
    local cache <close> = cumr.CachingMemoryResource:new(0)
    local virtual <close> = cumr.VirtualMemoryResource:new(0)
    local _ <close> = assert(cache:allocate(100 * MIB))
    cumr.join_group("from-lua", { share = "20MiB", cap = "200MiB", wait = 0 })
    local _ <close> = assert(virtual:allocate(60 * MIB))
    assert.same({ name = "from-lua", budget = 400 * MIB, held_bytes = 160 * MIB,
      own_bytes = 160 * MIB, available_bytes = 40 * MIB, member_count = 1 }, cumr.group_usage(0))
    contains(select(2, cache:allocate(100 * MIB)), "a cap of 200.00 MiB", "its share is 20.00 MiB")
    contains(select(2, pcall(cumr.join_group, "from-lua", { share = "1GiB", cap = "1GiB" })),
      "cannot guarantee a share")
    assert.equal(40 * MIB, cumr.group_usage().available_bytes)
    cumr.join_group("from-lua", { cap = "1GiB" })
    assert.equal(240 * MIB, cumr.group_usage().available_bytes)
    virtual:sleep()
    assert.equal(100 * MIB, cumr.group_usage().held_bytes)
    virtual:wake()
  end)

  it("makes a group that has no budget", function()
    cumr.join_group("unlimited")
    assert.same({ name = "unlimited", held_bytes = 0, own_bytes = 0, member_count = 1 },
      cumr.group_usage())
  end)

  it("refuses a mistake by its name", function()
    for cause, options in pairs {
      ["not a percentage"] = { share = "50%" },
      ["a cap of 0"] = { cap = 0 },
      ["less than a page"] = { cap = 8 },
      ["more than the cap"] = { share = "2GiB", cap = "1GiB" },
      ["wait must be a number"] = { wait = "long" },
      ["wait must be from 0"] = { wait = -1 },
      ["the options are"] = { limit = 1 },
    } do
      contains(select(2, pcall(cumr.join_group, "g", options)), cause)
    end
    contains(select(2, pcall(cumr.join_group, "a/b")), 'name is "a/b"')
    assert.is_nil(cumr.group_usage())
  end)
end)
