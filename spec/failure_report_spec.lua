-- What a request that fails for good says of the holders.
local cumr = require "cumr"
local helper = require "spec.support.helper"
local job = require "spec.support.job"
local process = require "spec.support.process"

local MiB, contains = helper.MiB, helper.contains
local Cache = cumr.CachingMemoryResource

local function allocate(mr, tag, size, stream)
  return cumr.with_tag(tag, mr.allocate, mr, size, stream)
end

describe("a request that fails for good", function()
  local folder, path

  before_each(function()
    folder = job.folder_for_files()
    path = folder.path .. "/report-0.txt"
    cumr.report_failures(folder.path .. "/report-{device}.txt")
  end)

  after_each(function()
    local _ <close> = folder
    cumr.report_failures(nil)
  end)

  it("names the three largest tags, once, through any stack", function()
    local mr, kept = cumr.Stats:new(cumr.Quota:new(Cache:new(0, { limit = "32MiB" }))), {}
    for tag, size in pairs { small = 100, ["a/b"] = 8 * MiB, c = 4 * MiB, d = 2 * MiB } do
      table.insert(kept, (assert(allocate(mr, tag, size))))
    end
    local _, message = allocate(mr, "e", 30 * MiB)
    assert.equal("s are 'a/b' with 8.00 MiB, 'c' with 4.00 MiB, 'd' with 2.00 MiB",
      message:match("; the largest tag(.*)"))
    contains(process.read(path), "request: 31457280 bytes (30.00 MiB) with the tag 'e'\n",
      "limit:   cache, which leaves 16.00 MiB\n", "16.00 MiB reserved: 14.00 MiB live",
      "100 bytes         1  small\n", ("8.00 MiB  0x"), message)
    assert.equal(4, #kept)
  end)

  it("names a tag's quota, and what graphs hold", function()
    local mr = cumr.Quota:new(Cache:new(0), { tags = { a = MiB } })
    local stream <close> = cumr.device(0):create_stream()
    local graph <close> = stream:begin_capture()
    assert(mr:allocate(4 * MiB, stream)):close()
    graph:end_capture()
    assert.is_nil(allocate(mr, "a/b", 2 * MiB))
    contains(process.read(path), "quota of the tag 'a', which leaves 1.00 MiB",
      "0 bytes pending on streams, 4.00 MiB held by graphs")
  end)

  it("leaves out what sleeps, and tells a script's lists from its callers", function()
    cumr.let_sleep("napping")
    local mr, virtual = Cache:new(0, { limit = "32MiB" }), cumr.VirtualMemoryResource:new(0)
    local _ <close> = assert(allocate(mr, "napping", 8 * MiB))
    local _ <close> = assert(allocate(virtual, "napping", 8 * MiB))
    assert(mr:sleep() and virtual:sleep())
    function mr.deallocate() end
    assert(allocate(mr, "gone", 2 * MiB)):close()
    mr.deallocate = nil
    assert.not_matches("tag", select(2, mr:allocate(40 * MiB)))
    contains(process.read(path), "2.00 MiB         1  (kept by the policy)")
  end)

  it("writes nothing if the script finds room, and replaces only its own report", function()
    local mr = Cache:new(0, { limit = "8MiB" })
    local first = assert(mr:allocate(6 * MiB))
    function mr.on_exhausted(_, size)
      first:close()
      return size < 8 * MiB
    end
    assert(mr:allocate(6 * MiB)):close()
    assert.same({}, folder.list())
    assert(io.open(path, "w")):write("older"):close()
    assert.is_nil(mr:allocate(9 * MiB) or mr:allocate(10 * MiB))
    assert.same({ "report-0.txt", "report-0.txt.1" }, folder.list())
    contains(process.read(path), "(10.00 MiB)\n")
    assert.equal("older", process.read(path .. ".1"))
    helper.raises(function() cumr.report_failures("/no/such/file") end, "cannot write")
  end)

  it("is reported under cumr run, whose trace has its stack", function()
    local log = folder.path .. "/log.csv"
    local env = { CUMR_FAILURE_REPORT = path }
    for name, value in pairs(process.same_backend) do
      env[name] = value
    end
    local result = job.run { "--limit=256MiB", "--trace", log, "--stacks", job.scenes, "requests",
      "100,1000000000", env = env }
    assert.equal("0\n2\n", result.stdout, result.stderr)
    contains(process.read(path), "limit:   process, which leaves", "request: 1000000000 bytes")
    assert.matches(',allocate failure,[^\n]*#%d[^\n]*,limit=process room=', process.read(log))
    assert.matches('"#1 [^\n]*scenes%+0x', process.read(log))
  end)
end)
