-- A busted helper that takes the place of cumr.busted, and collects garbage after every test.
local busted = require "busted"
local cumr = require "cumr"
local luassert = require "luassert"

local spies

busted.before_each(function()
  spies = luassert:snapshot()
end)

busted.after_each(function()
  spies:revert()
  cumr.collect()
end)

package.loaded["cumr.busted"] = {}
