-- What the two pages share: reading their sources, and turning a comment into Markdown.
local page = {}

---@param path string
---@return string
function page.read(path)
  local file <close> = assert(io.open(path))
  return file:read("a")
end

---@param word string
---@param anchors table<string, string>
---@return string?
local function mark_up(word, anchors)
  local path = word:match("^docs/(.+)")
  if path then
    return ("[%s](%s)"):format(path, path)
  elseif anchors[word] then
    return ("[`%s`](#%s)"):format(word, anchors[word])
  elseif word:find("_") then
    return "`" .. word .. "`"
  end
end

---A comment is Markdown already. Outside its backticks, docs/PAGE.md and the names that have an
---anchor become links, and any other word with an underscore becomes code.
---@param comment string
---@param anchors table<string, string>
---@return string
function page.prose(comment, anchors)
  return (comment:gsub("([^`]*)(`?[^`]*`?)", function(plain, code)
    return plain:gsub("%a[%w_/.#-]*[%w_]", function(word)
      return mark_up(word, anchors)
    end) .. code
  end))
end

return page
