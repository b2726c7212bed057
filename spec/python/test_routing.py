"""What cumr.Policy reaches behind a Router and a Watcher."""

import pytest
from support import KIB, MIB

import cumr

# The tags a and b have a cache each. TOP wraps the Router, and each event is a line of the log.
TENANTS = """
local function tenant(limit)
  return cumr.Stats:new(cumr.Quota:new(cumr.CachingMemoryResource:new(env.device), { limit = limit }))
end
local to, router = { a = tenant("256MiB"), b = tenant("512MiB") }, cumr.Router:new(tenant("1GiB"))
local log = assert(io.open(env.settings.log, "a"))
log:setvbuf("no")
function router:route(request)
  log:write(("route %s\\n"):format(request.tag))
  if request.tag == "guest" then return nil, "guests get no GPU memory" end
  return to[request.tag]
end
local mr = cumr.Watcher:new(TOP)
function mr:on_events(events)
  for action, size, _, tag in events do log:write(("%s %d %s\\n"):format(action, size, tag)) end
end
return mr
"""


@pytest.fixture
def load(script, tmp_path):
    def load(top="router", loader=cumr.Policy, **options):
        path = script(TENANTS.replace("TOP", top))
        return loader(path, settings={"log": tmp_path / "log"}, **options)

    return load


@pytest.fixture
def lines(tmp_path):
    return lambda: (tmp_path / "log").read_text().splitlines()


def allocate_as(tag, policy, size):
    with cumr.tag(tag):
        return policy.allocate(size)


def one_each(policy):
    return [policy.allocate(1), allocate_as("a", policy, 20), allocate_as("b", policy, 300)]


@pytest.mark.parametrize("stats", [True, False])
def test_stats_count_each_block_once_whichever_route_it_took(load, stats):
    policy = load(stats=stats)
    buffers = one_each(policy)
    figures = policy.stats()
    assert (figures.current_bytes, figures.current_count) == (321, 3)
    assert {tag: row.current_bytes for tag, row in figures.by_tag.items()} == {"a": 20, "b": 300}
    buffers.pop().close()
    assert (policy.stats().current_bytes, policy.stats().peak_bytes) == (21, 321)
    policy.reset_peaks()
    assert policy.stats().peak_bytes == 21


def test_stats_take_in_the_blocks_of_the_routes_from_before_a_reload(load):
    policy = load()
    buffers = one_each(policy)
    policy.reload()
    buffers += one_each(policy)
    assert policy.stats().current_bytes == 642
    assert policy.stats().by_tag["b"].current_bytes == 600


def test_the_usage_of_caches_and_quotas_is_added_up(load):
    policy = load()
    buffers = one_each(policy)
    assert policy.cache_usage().live_bytes == sum(buffer.size for buffer in buffers)
    assert policy.quota_usage() == cumr.QuotaUsage(321, 1792 * MIB, 1024 * MIB - 1)
    assert policy.quota_usage("a").used_bytes == 20


def test_a_trim_reaches_every_cache(load):
    policy = load()
    for buffer in one_each(policy):
        buffer.close()
    assert policy.cache_usage().reserved_bytes >= 6 * MIB
    policy.trim()
    assert policy.cache_usage().reserved_bytes == 0


@pytest.mark.parametrize(("limit", "tag"), [(KIB, None), ("50%", None), (KIB, "a")])
def test_a_limit_cannot_be_set_on_several_quotas(load, limit, tag):
    policy = load()
    one_each(policy)
    with pytest.raises(cumr.Error, match="3 resources of the class Quota behind a Router"):
        policy.set_limit(limit, tag)
    assert policy.quota_usage().limit == 1792 * MIB


def test_a_quota_above_the_router_takes_a_limit_for_all_routes(load):
    policy = load("cumr.Quota:new(router)")
    buffers = one_each(policy)
    policy.set_limit(400)
    for tag in ("a", "b", "c"):
        with pytest.raises(cumr.OutOfMemoryError, match="total limit of 400"):
            allocate_as(tag, policy, 80)
    buffers.pop().close()
    assert allocate_as("a", policy, 379).size == 379


def test_route_is_asked_once_for_a_tag_and_events_arrive_at_a_poll(load, lines):
    policy = load()
    for size in (1, 2):
        allocate_as("a", policy, size).close()
    assert lines() == ["route a"]
    policy.poll()
    policy.poll()
    assert lines() == ["route a", "allocate 1 a", "free 1 a", "allocate 2 a", "free 2 a"]


def test_a_refusal_is_raised_with_its_message_after_the_watcher_has_heard_of_it(load, lines):
    policy = load()
    with pytest.raises(cumr.OutOfMemoryError, match="guests get no GPU memory") as caught:
        allocate_as("guest", policy, 5)
    assert caught.value.code == "refused"
    assert lines() == ["route guest", "allocate failure 5 guest"]


@pytest.mark.gpu("torch")
def test_tensors_and_a_graph_are_routed_by_tag_and_watched(load, lines):
    import torch

    def filled(size, value):
        return torch.empty(size, dtype=torch.uint8, device="cuda").fill_(value)

    def watched_bytes(tag):
        torch.cuda.synchronize()
        policy.poll()
        signs = {"allocate": 1, "free": -1}
        rows = [line.rsplit(maxsplit=2) for line in lines()]
        return sum(signs[row[0]] * int(row[1]) for row in rows if row[0] in signs and row[2] == tag)

    policy = load(loader=cumr.torch.install)
    with cumr.tag("a"):
        values = filled(4 * MIB, 1)
        with pytest.raises(torch.OutOfMemoryError, match="(?i)quota"):
            filled(300 * MIB, 0)
    with cumr.tag("guest"), pytest.raises(torch.OutOfMemoryError, match="guests get no GPU"):
        filled(KIB, 0)
    assert watched_bytes("a") == policy.quota_usage("a").used_bytes == 4 * MIB

    graph = torch.cuda.CUDAGraph()
    with cumr.tag("b"):
        with torch.cuda.graph(graph):
            values.copy_(values + 1)
        assert policy.quota_usage("b").used_bytes >= 4 * MIB
        bystanders = [filled(4 * MIB, 7) for _ in range(8)]
    for _ in range(3):
        graph.replay()
    assert values.min().item() == values.max().item() == 4
    assert all(tensor.min().item() == tensor.max().item() == 7 for tensor in bystanders)

    before = watched_bytes("b")
    del bystanders, values
    assert (watched_bytes("a"), watched_bytes("b")) == (0, before - 32 * MIB)
    assert [lines().count(f"route {tag}") for tag in ("a", "b", "guest")] == [1, 1, 1]
