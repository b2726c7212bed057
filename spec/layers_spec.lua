local check = require "spec.layers.check"

describe("src/", function()
  it("uses only what lies beneath each folder in spec/layers/table.lua", function()
    local build = assert(os.getenv("CUMR_BUILD"))
    local problems = check.run(require "spec.layers.table", "src", build)
    assert.equal("", table.concat(problems, "\n"))
  end)
end)

describe("the check of layers", function()
  local root, files

  local function shell(command)
    assert(os.execute((command:gsub("ROOT", root))), command)
  end

  local function problems(layers, flags)
    for path, text in pairs(files) do
      shell((path:gsub("^(.*)/.*", "mkdir -p ROOT/src/%1 ROOT/CMakeFiles/src/%1")))
      local file <close> = assert(io.open(root .. "/src/" .. path, "w"))
      file:write(text)
    end
    for path in pairs(files) do
      if flags and path:find("%.c$") then
        local compile = "cd ROOT/src && cc -c %s -I. %s -o ../CMakeFiles/src/%s.o"
        shell(compile:format(flags, path, path))
      end
    end
    return check.run(layers, root .. "/src", root)
  end

  before_each(function()
    root = os.tmpname()
    shell("rm ROOT")
    files = {
      ["low/low.h"] = "int low(void);",
      ["low/low.c"] = "int low(void) { return 1; }",
      ["high/high.h"] = "int high(void);",
      ["high/high.c"] = '#include "low/low.h"\nint high(void) { return low(); }',
    }
  end)

  after_each(function()
    shell("rm -r ROOT")
  end)

  local layers = { { "low" }, { "high" } }

  for _, flags in ipairs { "-O2", "-O2 -flto" } do
    it("passes a tree that runs one way, built with " .. flags, function()
      assert.same({}, problems(layers, flags))
    end)

    it("finds a call upwards that needs no header, built with " .. flags, function()
      files["low/up.c"] = "int high(void);\nint up(void) { return high(); }"
      assert.same(
        { "low/up.c refers to high of high/high.c, which is not beneath it" },
        problems(layers, flags)
      )
    end)
  end

  for _, name in ipairs { '"high/high.h"', "<high/high.h>", '"../high/high.h"' } do
    it("finds an #include upwards of " .. name, function()
      files["low/up.h"] = "#include " .. name
      assert.same(
        { "low/up.h includes high/high.h, which is not beneath it" },
        problems(layers, "")
      )
    end)
  end

  it("keeps the folders of one row apart", function()
    assert.equal(2, #problems({ { "low", "high" } }, ""))
  end)

  it("finds a folder that is missing from the table, unless /** covers it", function()
    files["low/inner/inner.h"] = '#include "low/low.h"'
    assert.same({ "low/inner is missing from the table" }, problems(layers, ""))
    assert.same({}, problems({ { "low/**" }, { "high" } }, ""))
  end)

  it("finds an entry that is stale or repeated", function()
    assert.same(
      { "gone is in the table, but has no sources", "low is in the table twice" },
      problems({ { "low", "low" }, { "high", "gone" } }, "")
    )
  end)

  it("fails when it has nothing to check", function()
    files["high/high.c"] = ""
    assert.same(
      { "found no #include between folders", "found no reference between folders" },
      problems(layers)
    )
  end)
end)
