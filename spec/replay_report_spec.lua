local helper = require "spec.support.helper"
local process = require "spec.support.process"
local replay = require "spec.support.replay"

local MiB, contains = helper.MiB, helper.contains

local function report(log, ...)
  local page <close> = process.file("", ".html")
  assert.equal("", replay.run(log, "--report", page.path, ...).stderr)
  return process.read(page.path)
end

-- The levels of one of the first chart's areas, as shares of the chart's width and height.
local function levels(page, class)
  local found = {}
  for x, y in page:match("<path class='" .. class .. "' d='(.-)'"):gmatch("H([%d.]+)V(%d+%.%d)") do
    table.insert(found, { x = (x - 64) / 884, height = (198 - y) / 176 })
  end
  return found
end

local function ticks(page)
  local labels = {}
  for label in page:gmatch("y='216'[^>]*>(.-) ?<") do
    table.insert(labels, label)
  end
  return table.concat(labels, ", ")
end

describe("the report of a replay", function()
  it("keeps a peak of one row among 20,000, at its time", function()
    local rows = {}
    for index = 1, 20000, 2 do
      local size = index == 5001 and 20 * MiB or 2 * MiB
      rows[index], rows[index + 1] = { "allocate", 1, size }, { "free", 1, size }
    end
    local page = report(replay.log(rows))
    local most = levels(page, "stripe b0")
    assert.equal(3, #most)
    assert.near(0.25, most[2].x, 0.005)
    for index, height in ipairs { 0.1, 1, 0.1 } do
      assert.near(height, most[index].height, 0.001)
    end
    assert.same({ { x = 0, height = 1 } }, levels(page, "reserved"))
    assert.same({}, levels(page, "least"))
  end)

  it("lists what was live at the peak, and nothing from before or after it", function()
    local page = report(replay.log {
      { "allocate", 1, 100 }, { "allocate", 2, 3 * MiB }, { "free", 2, 3 * MiB },
      { "allocate", 3, 2 * MiB, 0x70 }, { "allocate", 4, 6 * MiB, 2 }, { "free", 4, 6 * MiB },
      { "allocate", 5, 5 * MiB },
    })
    contains(page, "8.00 MiB in 3 blocks at line 6.", [[
<tr><td>6 MiB<td>6<td>thread 7
<tr><td>2 MiB<td>5<td>0x70
<tr><td>100 B<td>2<td>default
</table>]])
  end)

  it("draws the room that a job had when it failed", function()
    contains(report(process.read("spec/fixtures/trace-v2.csv")), ">room in the job, 8 MiB<")
  end)

  it("has a chart for each policy, with its peak or its failure", function()
    local exact <close> = replay.policy(replay.EXACT)
    local page = report(
      replay.log { { "allocate", 1, MiB }, { "allocate", 2, 9 * MiB } }, "--setting=budget=2MiB",
      "--policy", exact.path, "--policy=examples/budget.lua", "--policy", exact.path
    )
    assert.equal(3, select(2, page:gsub("Memory by time", "")))
    assert.equal(1, select(2, page:gsub("<g class='failure'", "")))
    assert.equal(2, select(2, page:gsub("Live at the peak", "")))
    contains(page, "first failure at line 3, allocating 9 MiB: quota exceeded",
      "Live at the peak</h3>\n<p>10 MiB in 2 blocks", "Verdict: real need",
      "Live at the failure</h3>\n<p>1 MiB in 1 block at line 3.")
  end)

  it("stacks the tags beneath the device's size, and maps the addresses", function()
    local page = report(replay.log {
      { "allocate", 1, 8 * MiB, tag = "a" }, { "allocate", 2, 4 * MiB, tag = "b" },
      { "allocate", 3, 2 * MiB }, { "free", 2, 4 * MiB }, { "allocate", 4, 16 * MiB },
    }, "--device-memory=16MiB")
    local function heights(stripe)
      local found = {}
      for index, level in ipairs(levels(page, "stripe " .. stripe)) do
        found[index] = math.floor(level.height * 16 + 0.5)
      end
      return found
    end
    assert.same({ { 2 }, { 8, 10 }, { 8, 12, 14, 10 } },
      { heights "b0", heights "b1", heights "b2" })
    contains(page, "<path d='M64 22.0H948'/><text x='68' y='35.0'>device, 16 MiB<")
    local map = page:match("<svg class='map'.-</svg>")
    assert.near(1536 * 8 / 14, select(2, map:gsub("class='b1'", "")), 2)
    assert.not_matches("class='b2'", map)
  end)

  it("stays small for a long log with many tags and stacks", function()
    local rows = {}
    for index = 1, 20000 do
      local name = tostring(index % 997)
      rows[index] = { "allocate", index, 4096, tag = name,
        stack = (name .. " | "):rep(9) .. "main" }
    end
    assert.is_true(#report(replay.log(rows)) < 300000)
  end)

  local has_browser = process.run({ "sh", "-c", "command -v chromium" }).code == 0
  helper.it_if(has_browser and process.has_stock_lua, "chromium and a build with no sanitizer")(
    "shows tags and frames with markup as text in a browser", function()
      local markup = [[</td></svg><img src=x onerror="document.title=1"><script>1</script>&lt;]]
      local page <close> = process.file(report(replay.log {
        { "allocate", 1, 8 * MiB, tag = markup, stack = "a.py:1 <module> | " .. markup },
        { "allocate failure", 0, 99 * MiB, tag = markup, stack = markup },
      }, "--device-memory=16MiB"), ".html")
      local line = [[own=$(mktemp -d); HOME=$own chromium --headless --no-sandbox --disable-gpu \
        --user-data-dir="$own" --host-resolver-rules='MAP * ~NOTFOUND' --dump-dom "file://$0"
        rm -rf "$own"]]
      local tree = process.run({ "sh", "-c", line, page.path }).stdout
      local text = markup:gsub("[&<>]", { ["&"] = "&amp;", ["<"] = "&lt;", [">"] = "&gt;" })
      contains(tree, "</span>" .. text .. "</span>", '<td class="text">' .. text .. "</td>",
        "<pre>a.py:1 &lt;module&gt;\n" .. text .. "\n</pre>",
        "</svg>\n</div>\n<p class=\"verdict\">")
      assert.not_matches("<img", tree)
      assert.not_matches("<script", tree)
    end
  )

  for name, case in pairs {
    ["past midnight"] = { "23:59:58.5", "00:00:00.1", "23:59:59.9", "00:00:03", last = "4 s" },
    ["after a date"] = { "2026-01-02 10:00:00", "2026-01-02T10:06:00", last = "6 min" },
    ["of two runs as if they followed each other"] = { "50", "53", "10", "13", last = "6 s" },
    ["as lines if one is unreadable"] = { "10:00:00", "10:00:09", "noon", last = "line 4" },
  } do
    it("draws times " .. name, function()
      local rows = {}
      for index, time in ipairs(case) do
        rows[index] = { "allocate", index, 8, time = time }
      end
      assert.equal(case.last, ticks(report(replay.log(rows))):match("[^,]*$"):sub(2))
    end)
  end

  it("keeps text from the log, the policy and the command line as text", function()
    local markup, escaped = "<q a='b'>&\xFF", "&#60;q a=&#39;b&#39;&#62;&#38;\u{FFFD}"
    local rows = { { "allocate", 1, 8, 2, thread = markup }, { "allocate", 2, 9 } }
    local log <close> = process.file(replay.log(rows), markup)
    local page <close> = process.file("", ".html")
    local policy <close> = replay.policy([[
      local mr = cumr.DeviceMemoryResource:new(env.device)
      local value = env.settings["<q>"]
      function mr:allocate(size)
        if size == 9 then return nil, "<q>" .. value end
        return cumr.DeviceMemoryResource.allocate(self, size)
      end
      return mr]], markup)
    local found = replay.figures_of(process.run {
      process.cumr_lua, "replay", log.path, "--json", "--report", page.path,
      "--policy", policy.path, "--setting", "<q>=" .. markup,
    })
    assert.equal((log.path:gsub("\xFF", "\u{FFFD}")), found.log.name)
    local text = process.read(page.path)
    assert.not_matches("<q", text)
    contains(text, escaped .. "</title>", "thread " .. escaped, escaped .. "</h2>",
      "&#60;q&#62;=" .. escaped, "9 B: &#60;q&#62;")
  end)

  it("has nothing to fetch or run, and only numbers in the chart of an empty log", function()
    local page = report(replay.HEADER)
    contains(page, "default-src 'none'", "<svg", "</html>")
    for _, pattern in ipairs { "<script", "href", "src=", "url%(", "nan", "inf" } do
      assert.not_matches(pattern, page)
    end
  end)

  it("overwrites neither its log nor, after an error, an earlier report", function()
    local log <close> = process.file(replay.HEADER)
    replay.fails("the report would overwrite the input",
      process.run { process.cumr_lua, "replay", log.path, "--report", log.path })
    replay.fails("it is empty", replay.run("", "--report", log.path))
    assert.equal(replay.HEADER, process.read(log.path))
  end)
end)
