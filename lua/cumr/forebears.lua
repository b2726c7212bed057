-- Which of an older run's limited resources a newer one takes the place of.
--
-- They have no names, and the order in which a loop makes them can change from run to run. What
-- tells one tenant's from another's is the tags of the requests that the script routes to it.

local ipairs, next, setmetatable = ipairs, next, setmetatable

local WEAK_KEYS = { __mode = "k" }

---@class cumr.member: cumr.account
---@field kind string only those of one kind take each other's place
---@field birth integer the later it was made, the greater
---@field depth integer how many of its source are beneath it
---@field tags table<string, boolean> those that it has served, with "" for none
---@field is_behind_router boolean?
---@field first_limits table<string, integer>? of a Quota, as its first run left them

---One run of a script on one device.
---@class cumr.generation
---@field device any
---@field members cumr.member[] in the order of their making
---@field place table<cumr.member, "stacked"|"routed"|"late"> late ones came after the script's end
---@field groups table<cumr.generation, table<string, table>> what peers_of has found

---@type table<string, table<cumr.member, boolean>>
local served_by = {}

local forebears = {}

---@param member cumr.member
---@param tag string
function forebears.note_tag(member, tag)
  served_by[tag] = served_by[tag] or setmetatable({}, WEAK_KEYS)
  member.tags[tag], served_by[tag][member] = true, true
end

---Those like member that only this generation has: a list, which also gives the index of each.
---@param generation cumr.generation
---@param other cumr.generation
---@param member cumr.member
---@param place string or "any", for all that can have a limit
---@return table
local function peers_of(generation, other, member, place)
  local groups = generation.groups[other] or {}
  local key = member.kind .. place .. member.depth
  if not groups[key] then
    local peers = {}
    for _, peer in ipairs(generation.members) do
      local is_like = place == "any" and (peer.limit or peer.source == "Quota")
        or generation.place[peer] == place and (place == "stacked" or peer.depth == member.depth)
      if is_like and peer.kind == member.kind and not other.place[peer] then
        peers[#peers + 1], peers[peer] = peer, #peers + 1
      end
    end
    generation.groups[other], groups[key] = groups, peers
  end
  return groups[key]
end

---Whether its tags show that it does not belong to some other tenant than this tag's.
---@param member cumr.member
---@param tag string
---@param peers table
---@return boolean
local function could_serve(member, tag, peers)
  local root, only = tag:match("^[^/]*"), nil
  for served in next, member.tags do
    local other = served:match("^[^/]*")
    if other == root or only and other ~= only then
      return true
    end
    for peer in next, served_by[served] do
      if peer ~= member and peers[peer] then
        return true
      end
    end
    only = other
  end
  return false
end

---The one that needs no request to be known: at the same height of the returned stack, or else the
---only one that there is to choose.
---@param member cumr.member
---@param new cumr.generation
---@param old cumr.generation
---@return cumr.member?
function forebears.by_place(member, new, old)
  local own = new.place[member]
  local place = #peers_of(old, new, member, own) > 0 and own or "any"
  local olds, peers = peers_of(old, new, member, place), peers_of(new, old, member, place)
  if peers[member] and (place == "stacked" or #olds == 1 and #peers == 1) then
    return olds[#olds - #peers + peers[member]] -- from the top, which is made last
  end
end

---The one that served this tag. Where several did, as under a script that routes by size, it is the
---most alike. The one that was made at the same turn needs some sign that it is the same.
---@param member cumr.member
---@param new cumr.generation
---@param old cumr.generation
---@param tag string
---@return cumr.member?
function forebears.by_tag(member, new, old, tag)
  local olds, peers = peers_of(old, new, member, "routed"), peers_of(new, old, member, "routed")
  local twin = #olds == #peers and olds[peers[member]]
  local function likeness(peer)
    return (peer.depth == member.depth and 8 or 0)
      + (peer.limit == member.limit and 2 or 0)
      + (peer.tags[tag] and 2 or 0)
      + (peer == twin and 1 or 0)
  end
  local best
  for peer in next, served_by[tag] or {} do
    if old.place[peer] and not new.place[peer] and peer.kind == member.kind then
      best = best or twin or peer
      best = likeness(peer) > likeness(best) and peer or best
    end
  end
  local is_same = twin
    and (could_serve(twin, tag, olds) or twin.tags[""] and twin.limit == member.limit)
  return best or is_same and twin or nil
end

return forebears
