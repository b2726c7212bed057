local process = require "spec.support.process"
local replay = require "spec.support.replay"

local HEADER, fails, figures = replay.HEADER, replay.fails, replay.figures

local ROWS = [[
11,09:00:00.000001,allocate,0x7f00aa00,3145728,0x0
12,09:00:00.000002,allocate,0x7f00bb00,1024,0x55e0
11,09:00:00.000003,allocate failure,(nil),99999999999,0
11,09:00:00.000004,allocate,(nil),0,(nil)
11,09:00:00.000005,free,(nil),0,(nil)
12,09:00:00.000006,free,0x7f00aa00,3145728,0x55e0
]]
local CLEAN = HEADER .. ROWS

local function through(command, text)
  local result = process.run { "sh", "-c", command, stdin = text }
  assert.equal(0, result.code)
  return result.stdout
end

local function changed(pattern, replacement, text)
  local result, count = (text or CLEAN):gsub(pattern, replacement)
  assert(count > 0)
  return result
end

local function utf16(order, text)
  return string.pack(order .. "I2", 0xFEFF) .. text:gsub(".", order == ">" and "\0%0" or "%0\0")
end

local SIZE_LAST = changed("([^,\n]*),([^,\n]*)\n", "%2,%1\n")

describe("a log gives the figures of a clean one", function()
  local expected = {
    name = "-", rows = 6, allocations = 3, frees = 2, logged_failures = 1, unmatched_frees = 0,
    never_freed = 1, streams = 2, peak_requested_bytes = 100003146751,
    absurd_failures = 0, inferred_frees = 0, is_last_state = false, cut_line = false,
  }

  for name, log in pairs {
    ["as RMM writes it"] = CLEAN,
    ["with CRLF"] = changed("\n", "\r\n"),
    ["with CR"] = changed("\n", "\r"),
    ["with no newline at the end"] = CLEAN:sub(1, -2),
    ["with a BOM"] = "\xEF\xBB\xBF" .. changed("Thread,Time,", "", changed("\n%d+,[^,]*,", "\n")),
    ["in UTF-16LE"] = utf16("<", changed("\n", "\r\n")),
    ["in UTF-16BE, longer than the buffers"] = utf16(">", HEADER .. ("\n"):rep(50000) .. ROWS),
    ["with blank lines and empty rows"] = changed("\n", '\n\n \t\n,,"",,,\n'),
    ["with a title"] = 'sep=,\n"Job 7, size and time\n\n' .. CLEAN,
    ["with titles that name columns"] =
      "job 7, time, size, stream\nsize,size,action,pointer,stream\n" .. CLEAN,
    ["with a pointer for no bytes"] = changed("%(nil%),0,", "0x10,0,"),
    ["with a live block's pointer for no bytes"] = changed("%(nil%),0,", "0x7f00aa00,0,"),
    ["with Size last and no newline at the end"] = SIZE_LAST:sub(1, -2),
    ["with semicolons and decimal commas"] = changed("[,.]", { [","] = ";", ["."] = "," }),
    ["with tabs"] = changed(",", "\t"),
    ["with quotes"] = changed("[^,\n]+", '"%0"'),
    ["with blanks around cells"] = changed(",", " \u{A0}, \t"),
    ["in capitals"] = CLEAN:upper(),
    ["with Size as the last column"] = SIZE_LAST,
    ["with an index column"] = "," .. HEADER .. changed("[^\n]+", "0,%0", ROWS),
    ["with notes in some rows"] =
      changed("Stream", "Stream,Notes", changed(",0\n", ',0,"a ""b"", c"\n')),
    ["with a separator after each line"] = changed("\n", ",\n"),
    ["with the header again"] = changed("\n12", "\n" .. HEADER .. "12"),
    ["with pointers that lack 0x"] = changed("0x", ""),
    ["with thousands marks"] = changed("1024", "1 024", changed("3145728", '"3,145,728"')),
    ["with sizes as pandas writes floats"] = changed("3145728", "3145728.0"),
    ["with deallocate for free"] = changed("free", "deallocate"),
    ["with frees that have no size"] = changed("(free,%w+),%d+", "%1,"),
    ["with a spreadsheet's errors for threads and times"] = changed("\n%d+,[^,]*", "\n#N/A,####"),
  } do
    it(name, function()
      assert.same(expected, figures(log).log)
    end)
  end

  for _, packer in ipairs { "gzip", "xz -0" } do
    it("packed by " .. packer .. " in members that part inside a row, with padding", function()
      local log = through(packer, CLEAN:sub(1, 60)) .. through(packer, CLEAN:sub(61)) .. "\0\0\0\0"
      assert.same(expected, figures(log).log)
    end)

    it("packed by " .. packer .. " with padding between its members", function()
      local log = through(packer, CLEAN:sub(1, 60)) .. "\0\0\0\0" .. through(packer, CLEAN:sub(61))
      assert.same(expected, figures(log).log)
    end)

    it("packed by " .. packer .. ", but not with rows added after the archive", function()
      fails("archive is damaged", replay.run(through(packer, CLEAN) .. CLEAN))
    end)

    it("packed by " .. packer .. ", from a pipe that gives a byte at first", function()
      local file <close> = process.file(through(packer, utf16("<", CLEAN)))
      local line = '(head -c 1 "$1"; sleep 0.05; tail -c +2 "$1") | "$0" replay - --json'
      local result = process.run { "sh", "-c", line, process.cumr_lua, file.path }
      assert.same(expected, replay.figures_of(result).log)
    end)
  end
end)

describe("a log that is cut", function()
  it("inside its last row loses only that row", function()
    local row = '7,"09:00:01",allocate,0xcc00,4096,0x'
    for length = 1, #row, 5 do
      local log = figures(CLEAN .. row:sub(1, length)).log
      assert.same({ 6, 8 }, { log.rows, log.cut_line })
    end
  end)

  it("inside a known stream or the size of a free, or before a tail of zeros, says so", function()
    for _, whole in ipairs { CLEAN, SIZE_LAST } do
      local log = figures(whole:sub(1, -3)).log
      assert.same({ 5, 7 }, { log.rows, log.cut_line })
    end
    assert.equal(8, figures(CLEAN .. "\0\0\0").log.cut_line)
  end)

  it("where an allocation's size may go on is replayed, with a remark", function()
    local log = SIZE_LAST .. "7,,allocate,0xcc00,0,4096"
    local remark = "Line 8 has no newline, so its size may be cut. It was replayed."
    assert.same(figures(log .. "\n"), figures(log))
    assert.matches(remark, replay.run(log).stdout, 1, true)
    assert.not_matches("newline", replay.run(log .. "\n").stdout)
    assert.not_matches("newline", replay.run(SIZE_LAST:sub(1, -2)).stdout)
  end)

  it("inside a tag loses that row", function()
    local whole = process.read("spec/fixtures/trace-v2.csv")
    assert.equal(3, figures(whole:match("^.-,model")).log.cut_line)
  end)

  it("at its start has frees with no allocation", function()
    assert.equal(1, figures(HEADER .. ROWS:match("\n(.*)")).log.unmatched_frees)
  end)

  for _, packer in ipairs { "gzip", "xz -0" } do
    it("inside an archive of " .. packer .. " keeps its rows, unlike a damaged one", function()
      local rows = {}
      for index = 1, 3000 do
        rows[index] = { "allocate", index * 7919, 100 }
      end
      local packed = through(packer, replay.log(rows))
      local log = figures(packed:sub(1, #packed // 2)).log
      assert.near(1500, log.rows, 300)
      assert.same({ log.rows + 2, log.rows * 100 }, { log.cut_line, log.peak_requested_bytes })
      fails("the archive is cut before the end of the header", replay.run(packed:sub(1, 12)))
      fails("archive is damaged", replay.run(packed:sub(1, -7) .. "damage"))
    end)

    it("inside a long file of " .. packer .. ", which is unpacked ahead, does the same", function()
      local pair = replay.log { { "allocate", 1, 100 }, { "free", 1, 100 } }:rep(5000)
      local function run(content)
        local file <close> = process.file(content)
        return process.run { process.cumr_lua, "replay", file.path, "--json" }
      end
      local packed = through(packer, pair)
      local log = replay.figures_of(run(packed .. packed:sub(1, 12))).log
      assert.same({ 10000, 15001 }, { log.rows, log.cut_line })
      fails("archive is damaged", run(packed .. pair))
      fails("line 15001", run(packed .. through(packer, "7,,what,1,1,0\n") .. packed))
    end)
  end
end)

describe("a bad log is refused with", function()
  local function row(text)
    return CLEAN .. "\r\n7,," .. text .. "\n" .. ROWS
  end

  for message, log in pairs {
    ["it is empty"] = "",
    ["no line from 1 to 2 is the header Thread,"] = "a,b\n1,2\n",
    ["no line from 1 to 1000 is the header"] = ("text\n"):rep(2000),
    ["line 1: a row comes before the header"] = ROWS,
    ["line 2: the header has no column Size"] = "title\n" .. changed("Size", "Bytes"),
    ["line 2: the header has no column Stream"] =
      "size,time,action\n" .. changed(",Stream", "", HEADER),
    ["line 1: the header has two columns named Size"] = changed("Time", "size"),
    ["no line from 1 to 1 is the header Thread,Time,Action,Pointer,Size,Stream; a log is CSV or"] =
      "BZh91AY&SY",
    ["line 1: it has a NUL byte; a log is"] = through("tar cz spec/fixtures/trace-v1.csv"),
    ["line 1: it has a NUL byte"] = utf16("<", CLEAN):sub(3),
    ["line 8: the text is not valid UTF-16"] = utf16("<", CLEAN) .. "\0\xDC\n\0",
    ['line 9: Action "resize" is not allocate, free or'] = row "resize,0x1,8,0",
    ['line 9: Action "\u{FFFD}[2J\u{FFFD}" is not'] = row "\27[2J\xFF,0x1,8,0",
    ['line 9: Size "1.2E+09" has an exponent, as when a spreadsheet'] =
      row "allocate,0x1,1.2E+09,0",
    ['line 9: Pointer "7,00E+12" has an exponent'] = row 'allocate,"7,00E+12",8,0',
    ['line 9: Size "512.000" may have a thousands mark or a decimal'] = row "allocate,1,512.000,0",
    ['line 9: Size "1.5" is not a whole number of bytes'] = row "allocate,0x1,1.5,0",
    ['line 9: Size "-8" is negative'] = row "allocate,0x1,-8,0",
    ['line 9: Size "" is empty'] = row "allocate,0x1,,0",
    ['line 9: Size "9223372036854775808" is too large'] = row "allocate,1,9223372036854775808,0",
    ["line 9: the live blocks add up to 8 EiB"] = row "allocate,0x1,9223372036854775807,0",
    ['line 9: Pointer "0x10000000000000000" has more than 64'] = row "free,0x10000000000000000,8,0",
    ['line 9: Pointer "(nil)" is null'] = row "allocate,(nil),8,0",
    ['line 9: Stream "main" is not a hexadecimal number'] = row "allocate,0x1,8,main",
    ["line 9: it has only 5 of the header's 6 cells"] = row "allocate,0x1,8",
    ["line 9: it has more cells than the header's 6"] = row "allocate,0x1,1,024,0",
    ["line 9: the quotes of cell 4 do not match"] = row 'allocate,"0x1,8,0',
    ["line 9: 0x7f00bb00 is allocated again, with no free since line 3"] =
      row "allocate,7f00bb00,8,0",
    ["line 9: 0x7f00bb00 is freed with 8 bytes, but line 3 allocated 1024"] =
      row "free,7f00bb00,8,0",
    ['line 8: Size "many" is not a number of bytes'] = CLEAN .. "7,,allocate,0x1,many,0",
  } do
    it(message, function()
      fails("cumr-lua replay: standard input: " .. message, replay.run(log))
    end)
  end

  it("the length of a line, before it has ended", function()
    local result = process.run { "timeout", "20", process.cumr_lua, "replay", "/dev/zero" }
    fails("/dev/zero: line 1: the line is longer than 65536 bytes", result)
  end)
end)
