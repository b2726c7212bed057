-- What a script adds to a 1 KiB pair from a C host, on one thread and on eight. run.lua calls it.

local ONE, EIGHT, TAGGED = "pairs 1 1KiB", "pairs 8 1KiB", "CUMR_BENCH_TAGS=1"
local NONE = math.huge

-- The targets: for one thread against the peer, and for the slowest of eight against one. At 8,
-- the eight together do as much as one.
local SUBJECTS = {
  { "by_size.lua", 1.25, 1.3, example = "by_size" },
  { "a Router to a cache for each tag", 1.25, 1.3, script = "caches", variables = TAGGED },
  { "a Router to a Quota for each tag", NONE, NONE, script = "quotas", variables = TAGGED },
  { "budget.lua", 2, 2.5, example = "budget" },
  { "a Watcher that sums every event", 2.5, 8, script = "watcher" },
  { "Levels", NONE, NONE, script = "levels" },
  { "deallocate in Lua", 0.8, 10, script = "deallocate", peer = "PyTorch" },
  { "both overrides in Lua", 1.5, 10, script = "both", peer = "PyTorch" },
}

return function(tools)
  local function timer(subject, job)
    if subject.example then
      return tools.our_pair(job, "", "../../examples/" .. subject.example .. ".lua")
    end
    local settings = "script=" .. subject.script
    return tools.our_pair(job, settings, "scripted_policy.lua", subject.variables)
  end

  local plain = tools.our_pair(ONE, "")
  local one, eight = tools.best_of_turns(plain, tools.our_pair(EIGHT, ""))
  tools.row("the cache alone, 8 threads / 1, ns", eight, one, NONE)
  for _, subject in ipairs(SUBJECTS) do
    local label, limit, limit_for_eight = table.unpack(subject)
    local peer = subject.peer and tools.pytorch_pair
    local alone, together, theirs =
      tools.best_of_turns(timer(subject, ONE), timer(subject, EIGHT), peer or plain)
    local name = peer and subject.peer or "the cache"
    limit = subject.peer and not peer and NONE or limit
    tools.row(("%s / %s, ns"):format(label, name), alone, theirs, limit)
    tools.row(label .. ", 8 threads / 1, ns", together, alone, limit_for_eight)
  end
end
