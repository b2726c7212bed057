local process = require "spec.support.process"

describe("a leak report", function()
  it("names what a C host still has when it closes the policy, and nothing else", function()
    local host = os.getenv("CUMR_BUILD") .. "/examples/policy_host"
    local result = process.run { host, "examples/leak_report.lua", env = process.same_backend }
    assert.equal(0, result.code)
    assert.matches("^leaked 4096 bytes, made at policy_host%+0x%x+[^\n]*\n$", result.stderr)
  end)

  it("names the tag and the line of a script's leak at its exit", function()
    local result = process.script([[
      mr = loadfile("examples/leak_report.lua") { device = cumr.device(0) }
      cumr.set_tag("model")
      mr:allocate(100):close()
      mr:allocate(200):detach()]], process.same_backend)
    assert.equal("leaked 200 bytes for model, made at (command line):4\n", result.stderr)
  end)
end)
