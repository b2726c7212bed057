-- What a script adds to a 1 KiB pair from a C host, on one thread and on eight. run.lua calls it.

local ONE, EIGHT, TAGGED = "pairs 1 1KiB", "pairs 8 1KiB", "CUMR_BENCH_TAGS=1"
local NO_BUDGET = "CUMR_LIMITS=max_callback_instructions=none"
local NONE, ROUNDS = math.huge, 6

-- The targets: for one thread against the peer, and for the slowest of eight against one. At 8,
-- the eight together do as much as one.
local SUBJECTS = {
  { "the cache alone", NONE, NONE },
  { "by_size.lua", 1.25, 1.3, example = "by_size.lua" },
  { "a Router to a cache for each tag", 1.25, 1.3, script = "caches", variables = TAGGED },
  { "a Router to a Quota for each tag", NONE, NONE, script = "quotas", variables = TAGGED },
  { "budget.lua", 2, 2.5, example = "budget.lua" },
  { "a Watcher that sums every event", 2.5, 8, script = "watcher" },
  { "Levels", NONE, NONE, script = "levels" },
  { "deallocate in Lua", 0.8, 10, script = "deallocate", peer = "PyTorch" },
  { "both overrides in Lua", 1.5, 10, script = "both", peer = "PyTorch" },
  { "deallocate, no budget", NONE, script = "deallocate", peer = "PyTorch", variables = NO_BUDGET },
  { "both, no budget", NONE, script = "both", peer = "PyTorch", variables = NO_BUDGET },
}

return function(tools)
  local function time(subject, job)
    if subject.script then
      local settings = "script=" .. subject.script
      return tools.our_pair(job, settings, "scripted_policy.lua", subject.variables)()
    end
    return tools.our_pair(job, "", subject.example and "../../examples/" .. subject.example)()
  end

  -- All take turns, and each counts its best.
  local alone, together, pytorch = {}, {}, nil
  for _ = 1, ROUNDS do
    for index, subject in ipairs(SUBJECTS) do
      alone[index] = math.min(alone[index] or NONE, time(subject, ONE))
      together[index] = subject[3] and math.min(together[index] or NONE, time(subject, EIGHT))
    end
    pytorch = tools.pytorch_pair and math.min(pytorch or NONE, tools.pytorch_pair())
  end

  for index, subject in ipairs(SUBJECTS) do
    local label, limit, limit_for_eight = table.unpack(subject)
    if subject.peer and pytorch then
      tools.row(label .. " / PyTorch, ns", alone[index], pytorch, limit)
    elseif index > 1 then
      tools.row(label .. " / the cache, ns", alone[index], alone[1], subject.peer and NONE or limit)
    end
    if limit_for_eight then
      tools.row(label .. ", 8 threads / 1, ns", together[index], alone[index], limit_for_eight)
    end
  end
end
