local cumr = require "cumr"
local helper = require "spec.support.helper"

local UNITS = { [""] = 1, B = 1 }
for power, prefix in ipairs { "K", "M", "G", "T" } do
  UNITS[prefix .. "iB"] = 1 << 10 * power
  UNITS[prefix .. "B"] = math.tointeger(1000 ^ power)
end

describe("cumr.size", function()
  before_each(function()
    math.randomseed(20240229)
  end)

  it("gives an integer for a number or for text", function()
    for given, bytes in pairs {
      [0] = 0,
      [math.maxinteger] = math.maxinteger,
      ["4096"] = 4096,
      ["512MiB"] = 512 << 20,
      ["1.5 GiB"] = 3 << 29,
      [" .5kib\n"] = 512,
      ["2G"] = 2 << 30,
      ["0.1 KB"] = 100,
      ["22.4GiB"] = 24051816857,
      ["9223372036854775807"] = math.maxinteger,
    } do
      assert.equal(bytes, cumr.size(given))
      assert.equal("integer", math.type(cumr.size(given)))
    end
    assert.equal("integer", math.type(cumr.size(1e3)))
  end)

  for cause, texts in pairs {
    ["is not a size"] = { "", " ", "MiB", ".", "+1", "nan", "inf" },
    ["unknown unit"] = { "1 XB", "1 MiB extra", "1e3", "0x10", "1,5 GiB", "1.2.3", "1 000" },
    ["is negative"] = { "-1", " -0.5 GiB" },
    ["not a whole number"] = { "0.5", "1.1 B" },
    ["too large"] = { "9223372036854775808", "8388608 TiB", "99999999999999999999 TiB" },
    ["too many digits"] = { ("9"):rep(400) },
  } do
    it("quotes text that it refuses as: " .. cause, function()
      for _, text in ipairs(texts) do
        helper.raises(function()
          cumr.size(text)
        end, "size", '"' .. text:sub(1, 20), cause)
      end
    end)
  end

  it("multiplies exactly and rounds down, in any case and spacing, but splits no byte", function()
    for unit, bytes in pairs(UNITS) do
      for _ = 1, 200 do
        local thousandths = math.random(0, 8000) * (math.random(2) == 1 and 125 or 1)
        local spelling = ({ unit, unit:lower(), unit:upper() })[math.random(3)]
        local number = ("%d.%03d"):format(thousandths // 1000, thousandths % 1000)
        local text = number .. (" "):rep(math.random(0, 2)) .. spelling
        local ok, result = pcall(cumr.size, text)
        if bytes > 1 or thousandths % 1000 == 0 then
          assert.equal(thousandths * bytes // 1000, result, text)
        else
          assert.is_false(ok, text)
          helper.contains(result, "not a whole number")
        end
      end
    end
  end)

  it("answers any text with a size or with an error that names the argument", function()
    local pieces = { "0", "7", "99999999", ".", " ", "-", "e", "K", "i", "B", "TiB", "%s", "\0" }
    for _ = 1, 3000 do
      local text = ""
      for _ = 1, math.random(6) do
        text = text .. pieces[math.random(#pieces)]
      end
      local ok, result = pcall(cumr.size, text)
      if ok then
        assert.is_true(math.type(result) == "integer" and result >= 0, text)
        assert.matches("^ *[%d.]+ *%a* *$", text)
      else
        assert.matches(":%d+: size", result)
      end
    end
  end)
end)
