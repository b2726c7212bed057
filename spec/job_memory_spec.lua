-- What cumr run does to a program's memory. The scenes are in spec/job.
local helper = require "spec.support.helper"
local job = require "spec.support.job"
local process = require "spec.support.process"

local it_on_simulator = helper.it_if(job.is_simulated, "the simulator")
local COUNTED, CACHE = {}, { "--policy", "cache" }

local function policy(body)
  return process.file('local cumr, env = require "cumr", ...\n' .. body, ".lua")
end

describe("cumr run sees a program that finds the driver's functions", function()
  for route, how in pairs {
    linked = "by linking",
    handle = "with dlsym and the driver's handle",
    default = "with RTLD_DEFAULT",
    next = "with RTLD_NEXT",
    self = "with its own handle",
    first = "with the first cuGetProcAddress",
    second = "with the second cuGetProcAddress",
    runtime12 = "as a runtime of CUDA 12 does",
    runtime13 = "as a runtime of CUDA 13 does",
  } do
    it(how, function()
      job.passes(COUNTED, "route", route)
    end)
  end

  it("and leaves all other functions as they are", function()
    job.passes(COUNTED, "other_names")
  end)

  it("or else says that it did not", function()
    helper.contains(job.play(COUNTED, "unseen").stderr, "neither counted nor limited")
  end)

  helper.it_if(process.has_stock_lua, "no sanitizer")("or that it may not have", function()
    local result = job.play(COUNTED, "deep_binding", job.folder .. "liblookalike.so")
    helper.contains(result.stderr, "loaded liblookalike.so with RTLD_DEEPBIND")
  end)

  it_on_simulator("under the driver's other name", function()
    job.passes(COUNTED, "other_name")
  end)
end)

describe("cumr run holds a program on the CUDA runtime to its limit", function()
  local has_nvcc = process.run({ "sh", "-c", "command -v nvcc" }).code == 0
  for _, flags in ipairs { "-cudart static", "-cudart shared", "--default-stream per-thread" } do
    helper.it_if(has_nvcc and not job.is_simulated, "a GPU and nvcc")(flags, function()
      local program <close> = process.unused_path()
      local compile = "nvcc spec/job/alone/runtime.cu -o " .. program.path .. " " .. flags
      assert.equal(0, process.run({ "sh", "-c", compile }).code)
      for _, options in ipairs { COUNTED, CACHE } do
        process.prints("", job.run { "-q", "--limit", "256MiB", options, program.path,
          env = process.same_backend })
      end
    end)
  end
end)

describe("the limit of cumr run", function()
  for _, kind in ipairs { "plain", "pitched", "managed", "array", "volume", "mipmap", "ordered",
    "pooled", "mapped", "graphed" } do
    it("holds for " .. kind .. " memory, and does not drift", function()
      job.passes(COUNTED, "fill", kind)
    end)
  end

  for scene, sentence in pairs {
    odd_sizes = "counts what the driver rounds a size up to",
    scattered = "counts a page for as long as one block lives in it",
    mapped_life = "counts physical memory until it is released and unmapped",
    lingering = "counts a plain block that is freed in stream order until the host has waited",
    destroyed_pool = "counts the blocks that outlive their pool",
    graph_scratch = "holds at a graph's upload and launch",
  } do
    it(sentence, function()
      job.passes(COUNTED, scene)
    end)
  end

  it("gives back what ends with the last release of a context", function()
    job.passes(COUNTED, "context_end", "release")
  end)

  it("is what NVML shows", function()
    job.passes(COUNTED, "nvml",
      job.is_simulated and job.folder .. "libnvml.so" or "libnvidia-ml.so.1")
  end)

  it("may be less than the context takes", function()
    process.prints("2097152 2097152\n", job.play({ "-q", "--limit", "2MiB" }, "print_size"))
  end)

  it_on_simulator("may be a share of the device, or be left out", function()
    local function size(options)
      return job.run { options, job.scenes, "print_size" }
    end
    process.prints("21474836480 21474836480\n", size { "--limit", "25%" })
    process.prints("85899345920 85899345920\n", size {})
    process.prints("85899345920 85899345920\n", size { "--limit", "1TiB" })
  end)
end)

for mode, options in pairs { ["that only counts"] = COUNTED, ["with the cache"] = CACHE } do
  describe("cumr run " .. mode, function()
    for scene, sentence in pairs {
      device_size = "shows the limit as the device",
      mistakes = "answers mistakes as the driver does",
      host_memory = "leaves host memory out",
      full_pool = "goes on serving stream-ordered requests at the limit",
      forks = "survives a fork before and after the first use",
      late_free = "serves a program's exit handlers",
      free_waits = "waits for the device in cuMemFree",
      plain_after_ordered = "gives cuMemAlloc no memory that a stream still uses",
      crossed_frees = "frees either kind of pointer in either way",
      fragments = "shows as free only what a request can have",
      exportable_pool = "leaves a pool that can be exported to the driver",
    } do
      it(sentence, function()
        job.passes(options, scene)
      end)
    end

    for _, ending in ipairs { "destroy", "reset" } do
      it("gives back what ends with a context's " .. ending, function()
        job.passes(options, "context_end", ending)
      end)
    end

    it("keeps what is copied", function()
      process.prints("through the device and back\n",
        job.play({ "-q", table.unpack(options) }, "copies"))
    end)

    it("ruins no capture", function()
      job.passes(options, "during_capture")
    end)

    for scene, sentence in pairs {
      two_devices = "has a limit for each device",
      small_device = "passes on the device's own lack of memory",
      fault = "passes on a device's fault",
      peers = "lets a peer use the memory",
    } do
      it_on_simulator(sentence, function()
        job.passes(options, scene, options == CACHE and "frees" or nil)
      end)
    end
  end)
end

describe("cumr run with a policy", function()
  local it_on_gpu = helper.it_if(not job.is_simulated, "a GPU")

  for _, kind in ipairs { "plain", "ordered", "pooled", "graphed" } do
    it("holds " .. kind .. " memory to the limit, and gives up idle pages", function()
      job.passes(CACHE, "fill", kind)
    end)
  end

  it("answers for the block and not for the page", function()
    job.passes(CACHE, "pointer_queries")
  end)

  it_on_gpu("answers so as the driver does", function()
    job.passes(COUNTED, "pointer_queries")
  end)

  it_on_simulator("keeps one device's state when another is reset", function()
    job.passes({ "--policy", "examples/training.lua", "--setting", "limit=128MiB" }, "reset_of_one")
  end)

  it("says once that old-style IPC needs the driver's memory", function()
    process.prints("0 0\n", job.play({ "-q" }, "ipc"))
    local result = job.play({ "-q", "--policy", "cache" }, "ipc")
    assert.same({ 0, "1 1\n" }, { result.code, result.stdout })
    assert.matches("^cumr: cudaIpcGetMemHandle [^\n]* run without %-%-policy\n$", result.stderr)
  end)

  it("runs its overrides, with its settings and a device of the limit's size", function()
    local script <close> = policy [[
      local Base = cumr.CachingMemoryResource
      local mr, word = Base:new(env.device), env.settings.word
      function mr:allocate(size, stream)
        print(word, size, select(2, env.device:memory_info()))
        if size == 13 then return nil, "unlucky" end
        return Base.allocate(self, size, stream)
      end
      function mr:deallocate(ptr, size, stream)
        print("free", size)
        return Base.deallocate(self, ptr, size, stream)
      end
      return mr]]
    local result =
      job.play({ "--policy", script.path, "--setting", "word=a,b=c" }, "requests", "7,13")
    assert.equal("a,b=c\t7\t268435456\n0\nfree\t7\na,b=c\t13\t268435456\n2\n", result.stdout)
    helper.contains(result.stderr, "first refusal, of 13 B: unlucky", "1 refusal;")
  end)

  it("tells of a script's error once, as text, even when it is quiet", function()
    local script <close> = policy [[
      local mr = cumr.CachingMemoryResource:new(env.device)
      function mr:allocate() error("\27[2Jbroken") end
      return mr]]
    local result = job.play({ "-q", "--policy", script.path }, "requests", "7,8")
    assert.same({ 0, "2\n2\n" }, { result.code, result.stdout })
    assert.equal(1, select(2, result.stderr:gsub("broken", "")))
    assert.is_nil(result.stderr:find("\27", 1, true))
  end)

  for _, source in ipairs { "DeviceMemoryResource", "VirtualMemoryResource",
    "SynchronousMemoryResource" } do
    it("counts the memory of a " .. source .. " once", function()
      local script <close> = policy("return cumr." .. source .. ":new(env.device)")
      job.passes({ "--policy", script.path }, "fill", "plain")
      job.passes({ "--policy", script.path }, "free_waits")
    end)
  end

  it_on_simulator("serves a program from each policy in examples/", function()
    local count = 0
    for name in require("lfs").dir("examples") do
      if name:find("%.lua$") and process.read("examples/" .. name):find("this is a policy") then
        local result = job.play({ "--policy", "examples/" .. name }, "requests", "4096")
        assert.equal(0, result.code, name .. result.stderr)
        assert.matches("%f[^\n\0]0\n", result.stdout)
        count = count + 1
      end
    end
    assert.is_true(count >= 8)
  end)
end)
