"""cumr.Policy and cumr.tag, on the simulator."""

import contextlib
import copy
import functools
import gc
import os
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import KIB, MIB, TRAINING, configure_devices, python

import cumr

CACHE = "return cumr.CachingMemoryResource:new(env.device)"
REFUSING = """
local mr = cumr.CachingMemoryResource:new(env.device)
function mr:allocate() return nil, ("<%s>"):format(WHAT) end
return mr
"""


def refusal(policy, **options):
    with pytest.raises(cumr.OutOfMemoryError) as caught:
        policy.allocate(1, **options)
    assert caught.value.code == "refused"
    return str(caught.value)


def test_settings_reach_the_script_whole_and_win_over_the_variable(script, monkeypatch, tmp_path):
    monkeypatch.setenv("CUMR_SETTINGS", "a=old,b=kept")
    path = script(
        "local text = env.settings.a .. env.settings.b .. env.settings.c"
        + REFUSING.replace("WHAT", "text")
    )
    assert "<x=1, é kept7>" in refusal(cumr.Policy(path, settings={"a": "x=1, é ", "c": 7}))
    assert f"<oldkept{tmp_path}>" in refusal(cumr.Policy(path, settings={"c": tmp_path}))


def test_with_no_path_it_is_the_variables_script_or_a_cache(script, monkeypatch):
    plain = cumr.Policy()
    with plain.allocate(KIB):
        assert (plain.path, plain.cache_usage().live_bytes) == (None, KIB)
    with pytest.raises(cumr.Error, match="no script"):
        plain.reload()
    monkeypatch.setenv("CUMR_POLICY", str(script(REFUSING.replace("WHAT", "'named'"))))
    assert "<named>" in refusal(cumr.Policy())


def test_settings_that_no_script_would_read_are_refused(monkeypatch):
    with pytest.raises(cumr.Error, match='no script to read the setting "limit";'):
        cumr.Policy(settings={"limit": "1GiB"})
    assert cumr.Policy(settings={}).path is None
    monkeypatch.setenv("CUMR_SETTINGS", "limit=1GiB")
    with pytest.raises(cumr.Error, match='"limit" of CUMR_SETTINGS'):
        cumr.Policy()


@pytest.mark.parametrize("stats", [True, False])
def test_a_plain_cache_takes_a_script_on_every_device_or_on_none(script, stats):
    configure_devices(3)
    policy = cumr.Policy(device=1, stats=stats)
    old = policy.allocate(4, device=2)
    old.write(b"kept")
    with pytest.raises(cumr.Error, match="not on two"):
        policy.reload(script(f"assert(env.device.device_id ~= 2, 'not on two') {CACHE}"))
    assert (policy.path, policy.allocate(1).size) == (None, 1)
    path = script(REFUSING.replace("WHAT", "env.device.device_id"))
    policy.reload(path)
    assert policy.path == str(path)
    assert all(f"<{n}>" in refusal(policy, device=n) for n in range(3))
    script(REFUSING.replace("WHAT", "'again'"))
    policy.reload()
    assert all("<again>" in refusal(policy, device=n) for n in range(3))
    assert not stats or policy.stats(device=2).current_bytes == 4
    policy.close()
    assert old.read() == b"kept"


@pytest.mark.parametrize(
    ("body", "code", "message"),
    [
        (None, "invalid_argument", "absent.lua"),
        ("return return", "script", "policy.lua:2:"),
        ("return 1", "script", "must be a resource"),
        ("while true do end", "script", "budget of 1000 "),
    ],
)
def test_a_script_that_does_not_load_raises(script, monkeypatch, body, code, message):
    monkeypatch.setenv("CUMR_LIMITS", "max_load_instructions=1000")
    with pytest.raises(cumr.Error, match=message) as caught:
        cumr.Policy(script(body) if body else "absent.lua")
    assert caught.value.code == code


BAD_CALLS = [
    (ValueError, "size must be", lambda policy: policy.allocate(-1)),
    (ValueError, "size must be", lambda policy: policy.allocate(2**64 + 1)),
    (TypeError, "integer", lambda policy: policy.allocate(1.5)),
    (cumr.Error, "lots", lambda policy: policy.allocate("lots")),
    (MemoryError, "out of memory", lambda policy: policy.allocate("1 TiB")),
    (cumr.Error, "device 40 does not exist", lambda policy: policy.stats(device=40)),
    (ValueError, "device must be", lambda policy: policy.stats(device=2**32)),
    (cumr.Error, "no Quota", lambda policy: policy.set_limit(1, "a")),
    (cumr.Error, "no Trace", lambda policy: policy.flush_trace()),
    (TypeError, "belongs to its process", copy.copy),
    (ValueError, "NUL", lambda _: cumr.Policy(f"{TRAINING}\0")),
    (TypeError, "'on' must be", lambda _: cumr.Policy(TRAINING, settings={"on": False})),
    (cumr.Error, "tag", lambda _: cumr.tag("a//b").__enter__()),
]


@pytest.mark.parametrize(("error", "message", "action"), BAD_CALLS)
def test_bad_input_is_named(error, message, action):
    with cumr.Policy() as policy, pytest.raises(error, match=message):
        action(policy)


def test_a_refusal_leaves_no_cycle_that_would_keep_the_callers_objects():
    policy = cumr.Policy(TRAINING, settings={"limit": 1})

    def attempt():
        held = cumr.Policy()
        with contextlib.suppress(cumr.OutOfMemoryError):
            policy.allocate(2)
        return weakref.ref(held)

    gc.disable()
    try:
        assert attempt()() is None
    finally:
        gc.enable()


def test_stats_count_by_tag_and_last_while_reloads_keep_the_resource(script):
    policy = cumr.Policy(script(CACHE))
    with cumr.tag("a/b"):
        first = policy.allocate(KIB)
    policy.reload(script("return env.previous"))
    with cumr.tag("a"), policy.allocate(2 * KIB):
        first.close()
        stats = policy.stats()
        policy.reset_peaks()
    assert stats.by_tag == {
        "a": cumr.Stats(2 * KIB, 3 * KIB, 1, 3 * KIB, 2),
        "a/b": cumr.Stats(0, KIB, 0, KIB, 1),
    }
    assert (stats.current_bytes, stats.peak_bytes) == (2 * KIB, 3 * KIB)
    assert policy.stats().peak_bytes == 2 * KIB


def test_a_new_resource_starts_the_peaks_and_totals_again_but_old_blocks_count(script):
    policy = cumr.Policy(script(CACHE))
    with cumr.tag("old"):
        old = policy.allocate(1)
        policy.allocate(1000)
    policy.reload()
    policy.allocate(100)
    with policy.allocate(10):
        assert policy.stats() == cumr.Stats(11, 101, 2, 110, 2, {"old": cumr.Stats(1, 1, 1, 0, 0)})
        old.close()
        assert policy.stats() == cumr.Stats(10, 100, 1, 110, 2)


def test_without_its_own_stats_it_reads_the_scripts(script):
    with pytest.raises(cumr.Error, match="no Stats"):
        cumr.Policy(script(CACHE), stats=False).stats()
    path = script("return cumr.Stats:new(cumr.CachingMemoryResource:new(env.device))")
    policy = cumr.Policy(path, stats=False)
    with policy.allocate(5):
        assert policy.stats().current_bytes == 5


def test_a_quota_is_read_and_changed_by_tag():
    policy = cumr.Policy(TRAINING)
    assert policy.quota_usage() == cumr.QuotaUsage(0, None, None)
    policy.set_limit("1KiB", "tenant")
    with cumr.tag("tenant/model"), policy.allocate(KIB):
        assert "tenant" in refusal(policy)
        assert policy.quota_usage("tenant") == cumr.QuotaUsage(KIB, KIB, 0)
        policy.set_limit(None, "tenant")
        assert policy.allocate(1).size == 1


@pytest.mark.parametrize("share", ["25%", "12.5%", "29%", "0%", "100%"])
def test_a_limit_may_be_a_share_of_the_device_as_in_lua(share):
    policy = cumr.Policy(TRAINING, settings={"limit": share})
    policy.set_limit(share, "tenant")
    assert policy.quota_usage("tenant").limit == policy.quota_usage().limit is not None


@pytest.mark.parametrize("share", ["%", "half%", "25%%", "101%", "-1%", "nan%"])
def test_a_bad_share_is_named(share):
    with pytest.raises(cumr.Error, match="share"):
        cumr.Policy(TRAINING).set_limit(share)


def test_tags_nest_may_end_in_any_order_and_stay_on_their_thread():
    policy = cumr.Policy()
    outer, inner = cumr.tag("outer"), cumr.tag("inner")
    outer.__enter__()
    with cumr.tag(None):
        policy.allocate(1)
    policy.allocate(10)
    inner.__enter__()
    with ThreadPoolExecutor() as threads:
        threads.submit(policy.allocate, 100).result()
    outer.__exit__(None, None, None)
    policy.allocate(1000)
    inner.__exit__(None, None, None)
    policy.allocate(10000)
    totals = {tag: row.total_bytes for tag, row in policy.stats().by_tag.items()}
    assert totals == {"outer": 10, "inner": 1000}


def test_a_tag_decorates_each_call_of_a_function_also_one_that_raises():
    policy = cumr.Policy()

    @cumr.tag("call")
    def allocate(size):
        return policy.allocate(size).size

    assert (allocate.__name__, allocate(1), allocate(10)) == ("allocate", 1, 10)
    with pytest.raises(ValueError, match="size must be"):
        allocate(-1)
    policy.allocate(100)
    assert policy.stats().by_tag["call"].total_bytes == 11


def test_a_tag_refuses_to_decorate_a_body_that_would_run_without_it():
    async def coroutine():
        pass

    def generator():
        yield

    async def async_generator():
        yield

    class Handler:
        async def __call__(self):
            pass

    wrapped = functools.partial(coroutine), contextlib.contextmanager(generator), Handler()
    for target in (coroutine, generator, async_generator, *wrapped):
        with pytest.raises(TypeError, match="cannot decorate .* inside it"):
            cumr.tag("late")(target)


def test_a_reload_changes_settings_and_leaves_the_hosts_limit():
    policy = cumr.Policy(TRAINING, settings={"limit": "8MiB"})
    policy.set_limit("128MiB")
    policy.reload()
    policy.allocate("128MiB").close()
    with pytest.raises(cumr.Error, match='"limt"'):
        policy.reload(settings={"limit": "2MiB", "limt": "1"})
    assert policy.quota_usage().limit == 128 * MIB
    policy.reload(settings={"limit": "4MiB"})
    assert policy.quota_usage().limit == 4 * MIB
    policy.reload(settings={"limit": None})
    assert policy.quota_usage().limit is None


@pytest.mark.parametrize("path", [TRAINING, None])
def test_the_hosts_limit_bounds_the_device(path):
    policy = cumr.Policy(path)
    policy.allocate("256MiB").close()
    policy.set_limit("80MiB")
    assert policy.cache_usage().reserved_bytes <= 80 * MIB
    with pytest.raises(cumr.OutOfMemoryError):
        policy.allocate("81MiB")


def test_a_failed_reload_leaves_the_old_script_and_the_folder_may_change(script, monkeypatch):
    monkeypatch.chdir(script(REFUSING.replace("WHAT", "'old'")).parent)
    policy = cumr.Policy("policy.lua")
    monkeypatch.chdir("/")
    with pytest.raises(cumr.Error, match="broken"):
        policy.reload(script("error('broken')", "other.lua"))
    assert "<old>" in refusal(policy)
    script(REFUSING.replace("WHAT", "'new'"))
    policy.reload()
    assert "<new>" in refusal(policy)


def test_one_policy_serves_trims_and_reloads_each_device(script):
    configure_devices(3)
    policy = cumr.Policy(script(CACHE), device=1)
    policy.allocate(4 * MIB)
    policy.allocate(8 * MIB, device=2)
    assert [policy.stats(device=n).total_bytes for n in (None, 2)] == [4 * MIB, 8 * MIB]
    assert all(policy.cache_usage(device=n).reserved_bytes for n in (1, 2))
    policy.trim()
    assert not any(policy.cache_usage(device=n).reserved_bytes for n in (1, 2))
    policy.reload(script(REFUSING.replace("WHAT", "env.device.device_id")))
    assert all(f"<{n}>" in refusal(policy, device=n) for n in range(3))


@pytest.mark.parametrize("stats", [True, False])
def test_a_trim_reaches_the_override_of_a_script_that_was_replaced(script, stats, capfd):
    noting = """
    local mr = cumr.CachingMemoryResource:new(env.device)
    function mr:trim(keep) io.stderr:write("trim ", keep, ";") end
    return mr"""
    policy = cumr.Policy(script(noting), stats=stats)
    with policy.allocate(KIB):
        policy.trim(1)
        policy.reload(script(CACHE))
        policy.trim(2)
    policy.trim(3)
    assert capfd.readouterr().err == "trim 1;trim 2;"


def test_a_rank_gets_its_device_and_its_own_trace(monkeypatch, tmp_path):
    configure_devices(3)
    monkeypatch.setenv("LOCAL_RANK", "5")
    monkeypatch.setenv("RANK", "13")
    policy = cumr.Policy(TRAINING, settings={"trace": tmp_path / "{rank}-{device}.csv"})
    policy.allocate(77)
    policy.flush_trace()
    assert os.listdir(tmp_path) == ["13-2.csv"]
    assert (tmp_path / "13-2.csv").read_text().count(",77,") == 2


def test_a_close_during_allocations_refuses_the_rest_and_keeps_live_memory():
    policy = cumr.Policy(TRAINING)
    kept = policy.allocate(4)
    kept.write(b"kept")

    def allocate_until_closed():
        with pytest.raises(cumr.Error) as caught:
            while True:
                policy.allocate(KIB)
        return caught.value.code

    with ThreadPoolExecutor() as threads:
        codes = [threads.submit(allocate_until_closed) for _ in range(4)]
        for _ in range(20):
            while policy.stats().total_count < 10 and not any(code.done() for code in codes):
                pass
            policy.reload()
        policy.close()
    assert {code.result() for code in codes} == {"state_closed"}
    assert kept.read() == b"kept"


def test_a_forked_child_is_refused_and_leaves_quietly():
    code = """
import os, sys, cumr
policy = cumr.Policy()
buffer = policy.allocate(4)
buffer.write(b"mine")
if os.fork() == 0:
    try:
        policy.allocate(4)
    except cumr.Error as error:
        print("fork" in str(error))
    sys.exit()
print(os.wait()[1], buffer.read())
"""
    result = python(code, PYTHONWARNINGS="ignore")
    assert (result.stdout, result.stderr) == ("True\n0 b'mine'\n", "")
