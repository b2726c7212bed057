-- What a stretch of code leaked, and what it released that was older than itself.

---@type cumr.native, table
local native, cumr = ...

local leaks = {}

---@alias cumr.counts table<string, integer>

---@class cumr.findings
---@field leaked string[]
---@field released string[] what was live before, and is no more

-- How each kind of thing is told, and the live count that it is in.
local KINDS = {
  out = { noun = "allocation", count = "allocations" },
  kept = { noun = "block", count = "allocations", note = " that its resource keeps" },
  part = { noun = "adopted slice" },
  pool = { noun = "pool", count = "pools" },
  cache = { noun = "cache" },
  stream = { noun = "stream", count = "streams" },
  graph = { noun = "graph", count = "graphs" },
  descriptor = { noun = "IPC descriptor", count = "ipc_descriptors" },
}

-- These follow the allocations, except that a cache holds on to them by design.
local PAGES = { reservations = true, physical_allocations = true }

---@param count integer
---@param noun string
---@return string
local function several(count, noun)
  return ("%d %s%s"):format(count, noun, count == 1 and "" or "s")
end

---@param a cumr.counts
---@param b cumr.counts
---@return boolean
function leaks.are_equal(a, b)
  for name, count in pairs(a) do
    if b[name] ~= count then
      return false
    end
  end
  return true
end

---@param thing cumr.native.thing
---@return string
local function describe(thing)
  local kind = KINDS[thing.kind]
  local size = thing.bytes > 0 and " of " .. several(thing.bytes, "byte") or ""
  local total = thing.bytes > 0 and thing.count > 1 and " in all" or ""
  local where = thing.where ~= "" and ", made at " .. thing.where or ""
  return several(thing.count, kind.noun) .. size .. total .. (kind.note or "") .. where
end

---Begins a stretch.
---@return cumr.counts before
function leaks.watch()
  native.watch()
  return cumr.live()
end

---@param before cumr.counts
---@param things cumr.native.thing[]
---@param has_cache boolean
---@return cumr.findings
local function compare(before, things, has_cache)
  local after, findings, has_block = cumr.live(), { leaked = {}, released = {} }, {}
  for _, thing in ipairs(things) do
    local name = KINDS[thing.kind].count
    if name then
      after[name] = after[name] - thing.count
    end
    -- An adaptor's entry for a block is listed right after the block, and is the same leak.
    if thing.kind ~= "part" or not has_block[thing.where] then
      table.insert(findings.leaked, describe(thing))
    end
    has_block[thing.where] = name == "allocations"
  end
  local shows_pages = not has_cache and #things == 0 and after.allocations == before.allocations
  for name, count in pairs(after) do
    local change, noun = count - before[name], name:gsub("_", " "):sub(1, -2)
    if change ~= 0 and (shows_pages or not PAGES[name]) then
      table.insert(change > 0 and findings.leaked or findings.released,
        several(math.abs(change), noun))
    end
  end
  table.sort(findings.released)
  return findings
end

---Ends a stretch. It collects garbage only if there is something that this could change.
---@param before cumr.counts
---@return cumr.findings
function leaks.find(before)
  if leaks.are_equal(before, cumr.live()) then
    local things, has_cache = native.new_things()
    if #things == 0 then
      return compare(before, things, has_cache)
    end
  end
  cumr.collect()
  return compare(before, native.new_things())
end

return leaks
