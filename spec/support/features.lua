-- Specs that need more than the oldest driver that cumr supports.
local cumr = require "cumr"
local helper = require "spec.support.helper"

local features = {}

local _, outcome = pcall(function()
  cumr.ManagedMemoryResource:new(0, { pooled = true }):close()
end)

features.it_with_cuda_13 = helper.it_if(not tostring(outcome):find("takes 13.0"), "CUDA 13")

return features
