-- What a script adds to a 1 KiB pair from a C host, on one thread and on eight. run.lua calls it.

local TAGGED = "CUMR_BENCH_TAGS=1"
local NO_BUDGET = "CUMR_LIMITS=max_callback_instructions=none"
local NONE, TURNS = math.huge, 5

-- The targets: for one thread against the peer, and for the slowest of eight against one. At 8,
-- the eight together do as much as one, which is the best that taking turns can give.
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

local function takes_turns(subject)
  return subject[3] >= 8 and subject[3] < NONE
end

return function(tools)
  local function measure(subject, threads, rounds)
    local job = ("pairs %d 1KiB %d"):format(threads, rounds)
    local script = subject.script and "scripted_policy.lua"
      or subject.example and "../../examples/" .. subject.example
    local settings = subject.script and "script=" .. subject.script or ""
    return assert(tools.measure(job, settings, script, subject.variables))
  end

  -- A neighbour on the same core can halve a thread's speed, so a thread counts its best round.
  -- That would flatter threads that take turns. They count their usual round, and so does the one
  -- thread that they are compared with.
  local pytorch
  for _ = 1, TURNS do
    for _, subject in ipairs(SUBJECTS) do
      local one = measure(subject, 1, 30)
      subject.best = math.min(subject.best or NONE, one.best_pair)
      if subject[3] and takes_turns(subject) then
        subject.one = (subject.one or 0) + one.pair / TURNS
        subject.eight = (subject.eight or 0) + measure(subject, 8, 5).pair / TURNS
      elseif subject[3] then
        subject.one = subject.best
        subject.eight = math.min(subject.eight or NONE, measure(subject, 8, 100).best_pair)
      end
    end
    pytorch = tools.pytorch_pair and math.min(pytorch or NONE, tools.pytorch_pair())
  end

  for index, subject in ipairs(SUBJECTS) do
    local label, limit, limit_for_eight = table.unpack(subject)
    if subject.peer and pytorch then
      tools.row(label .. " / PyTorch, ns", subject.best, pytorch, limit)
    elseif index > 1 then
      limit = subject.peer and NONE or limit
      tools.row(label .. " / the cache, ns", subject.best, SUBJECTS[1].best, limit)
    end
    if limit_for_eight then
      tools.row(label .. ", 8 threads / 1, ns", subject.eight, subject.one, limit_for_eight)
    end
  end
end
