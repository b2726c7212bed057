-- What a script adds to a 1 KiB pair from a C host, on one thread and on eight. run.lua calls it.

local TAGS, NO_BUDGET, NONE = "CUMR_BENCH_TAGS=1", "CUMR_BENCH_NO_BUDGET=1", math.huge

-- The targets: for one thread against the peer, and for the slowest of eight against one. At 8,
-- the eight together do as much as one, which is the best that taking turns can give.
local SUBJECTS = {
  { "the cache alone", NONE, NONE, policy = "cache_policy.lua" },
  { "by_size.lua", 1.25, 1.3, policy = "../../examples/by_size.lua" },
  { "a Router to a cache for each tag", 1.25, 1.3, script = "caches", variables = TAGS },
  { "a Router to a Quota for each tag", NONE, NONE, script = "quotas", variables = TAGS },
  { "budget.lua", 2, 2.5, policy = "../../examples/budget.lua" },
  { "a Watcher that sums every event", 2.5, 8, script = "watcher" },
  { "Levels", NONE, NONE, script = "levels" },
  { "deallocate in Lua", 0.8, 10, script = "deallocate", is_override = true },
  { "both overrides in Lua", 1.5, 10, script = "both", is_override = true },
  { "deallocate, no budget", NONE, script = "deallocate", is_override = true,
    variables = NO_BUDGET },
  { "both, no budget", NONE, script = "both", is_override = true, variables = NO_BUDGET },
}

return function(tools)
  local function path(name)
    return tools.quote(tools.here .. "/" .. name)
  end

  local function measure(subject, threads, peer, more_variables)
    return assert(tools.figures(table.concat({
      subject.variables or "",
      more_variables or "",
      subject.script and "CUMR_BENCH_SCRIPT=" .. subject.script or "",
      tools.quote(tools.build .. "/spec/bench_policy_pair"),
      path(subject.policy or "scripted_policy.lua"),
      threads,
      peer,
    }, " ")))
  end

  -- In the mode in which PyTorch is faster.
  local function against_pytorch(subject)
    local peer = tools.quote(tools.pytorch) .. " pytorch_alloc pytorch_free"
    local setting = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:"
    local plain = measure(subject, 0, peer, setting .. "False")
    local expandable = measure(subject, 0, peer, setting .. "True")
    return plain.ratio > expandable.ratio and plain or expandable
  end

  for _, subject in ipairs(SUBJECTS) do
    local label, limit, limit_for_eight = table.unpack(subject)
    local found = measure(subject, limit_for_eight and 8 or 0, path "cache_policy.lua")
    local limit_here = subject.is_override and NONE or limit
    tools.row(label .. " / the cache, ns", found.peer * found.ratio, found.peer, limit_here)
    if subject.is_override and tools.pytorch then
      local other = against_pytorch(subject)
      tools.row(label .. " / PyTorch, ns", other.peer * other.ratio, other.peer, limit)
    end
    if limit_for_eight then
      local together = found.alone * found.threads_ratio
      tools.row(label .. ", 8 threads / 1, ns", together, found.alone, limit_for_eight)
    end
  end
end
