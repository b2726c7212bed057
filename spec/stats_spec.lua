local cumr = require "cumr"
local helper = require "spec.support.helper"
local process = require "spec.support.process"

local function stats(options, Class)
  return (Class or cumr.Stats):new(cumr.DeviceMemoryResource:new(0), options)
end

local function figures(current, peak, total, current_count, total_count, more)
  local row = more or {}
  row.current_bytes, row.peak_bytes, row.total_bytes = current, peak, total
  row.current_count, row.total_count = current_count, total_count
  row.sleeping_bytes = not row.max_size and 0 or nil
  return row
end

describe("a Stats", function()
  it("counts nothing at first, nor for an empty or a failed request", function()
    local mr = stats()
    mr:allocate(0):close()
    assert.is_nil((cumr.with_tag("a", mr.allocate, mr, helper.ABSURD_SIZE)))
    assert.same(figures(0, 0, 0, 0, 0, { by_tag = {}, by_size = {} }), mr:snapshot())
  end)

  it("has current, peak and total figures in all, by tag and by size class", function()
    local mr = stats()
    cumr.with_tag("a/x", mr.allocate, mr, 1024):close()
    local _ <close> = cumr.with_tag("a/y", mr.allocate, mr, 513)
    mr:allocate(1025):close()
    mr:allocate(1):close()
    local parts = {
      by_tag = {
        a = figures(513, 1024, 1537, 1, 2),
        ["a/x"] = figures(0, 1024, 1024, 0, 1),
        ["a/y"] = figures(513, 513, 513, 1, 1),
      },
      by_size = {
        figures(0, 1, 1, 0, 1, { max_size = 1 }),
        figures(513, 1024, 1537, 1, 2, { max_size = 1024 }),
        figures(0, 1025, 1025, 0, 1, { max_size = 2048 }),
      },
    }
    assert.same(figures(513, 1538, 2563, 1, 4, parts), mr:snapshot())
  end)

  it("lowers its peaks to the current figures on request", function()
    local mr = stats()
    local _ <close> = cumr.with_tag("a", mr.allocate, mr, 100)
    cumr.with_tag("a", mr.allocate, mr, 101):close()
    mr:reset_peaks()
    local now = mr:snapshot()
    assert.same(figures(100, 100, 201, 1, 2), now.by_tag.a)
    assert.same({ 100, 100 }, { now.peak_bytes, now.by_size[1].peak_bytes })
  end)

  it("counts a kept block until it is freed, and never what it adopts", function()
    local mr = stats({ track_live = true }, helper.recording(cumr.Stats, true))
    mr:allocate(100):close()
    mr:adopt(mr.upstream:allocate(5)):close()
    assert.same({ 100, 1 }, { mr:snapshot().current_bytes, #mr:live_allocations() })
    for _, release in ipairs(mr.releases) do
      cumr.Stats.deallocate(mr, table.unpack(release))
    end
    assert.same({ 0, 0 }, { mr:snapshot().current_bytes, #mr:live_allocations() })
  end)

  it("lists the live allocations, oldest first, with the lines that made them", function()
    local inner = stats { track_live = true }
    local mr = cumr.Quota:new(inner)
    local line = debug.getinfo(1, "l").currentline
    local first <close>, gone = inner:allocate(1), mr:allocate(2)
    local last <close> = coroutine.wrap(function()
      return (cumr.with_tag("a", mr.allocate, mr, 3))
    end)()
    gone:close()
    local live = inner:live_allocations()
    for _, allocation in ipairs(live) do
      allocation.where = tonumber(allocation.where:match("^[^,]*stats_spec.lua:(%d+)"))
    end
    assert.same({
      { ptr = first.ptr, size = 1, where = line + 1 },
      { ptr = last.ptr, size = 3, where = line + 3, tag = "a" },
    }, live)
  end)

  it("says what it lacks", function()
    helper.raises(function()
      stats():live_allocations()
    end, "track_live")
    helper.raises(function()
      stats { track_live = 1 }
    end, "track_live must be a boolean")
    helper.raises(function()
      local mr = stats()
      mr:close()
      mr:snapshot()
    end, "closed")
  end)
end)

describe("where a C host allocated", function()
  local HOST = [[
    #include <cumr/cumr.h>
    #include <stdio.h>
    static void show(void *user, const cumr_live_allocation *live) { puts(live->where); }
    int main(void) {
      cumr_stats_options options = { sizeof options, .track_live = true };
      cumr_resource *source, *mr;
      void *ptr;
      cumr_synchronous_memory_resource_create(0, &source);
      cumr_stats_create(source, &options, &mr);
      cumr_allocate(mr, 8, NULL, &ptr);
      cumr_stats_visit_live(mr, show, NULL);
      cumr_deallocate(mr, ptr);
      cumr_resource_release(mr);
      cumr_resource_release(source);
    }]]

  for kind, flags in pairs { ["-pie"] = "-fpie", ["-no-pie"] = "-fno-pie" } do
    it("is an address that addr2line resolves, if it was linked with " .. kind, function()
      local source <close> = process.file(HOST, ".c")
      local program <close> = process.unused_path()
      local build = os.getenv("CUMR_BUILD")
      local cache = process.read(build .. "/CMakeCache.txt")
      local sanitize = cache:match("\nCUMR_SANITIZE:STRING=(%S+)")
      process.prints("", process.run {
        "cc", "-g", kind, flags, "-Isrc/include", source.path, "-o", program.path, "-L" .. build,
        "-Wl,-rpath," .. build, "-lcumr", sanitize and "-fsanitize=" .. sanitize,
      })
      local address = process.run({ program.path }).stdout:match("%.socket%+(0x%x+)")
      local place = process.run({ "addr2line", "-e", program.path, address }).stdout
      assert.equal(source.path .. ":10", place:match("%S+"))
    end)
  end
end)
