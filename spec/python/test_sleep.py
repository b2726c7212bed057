"""Sleep and wake from Python, and under PyTorch."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import GIB, MIB, ROOT, configure_devices, python, run

import cumr

MODELS = ROOT / "examples/models.lua"
NOTHING_LEFT = cumr.LeftAwake(0, 0, 0, 0, 0)


def load(policy, tag, size, **options):
    with cumr.tag(tag):
        buffer = policy.allocate(size, **options)
    buffer.write(tag.encode())
    return buffer


def test_a_tag_sleeps_and_shows_apart_in_the_figures(script):
    cumr.let_sleep("py/a")
    cache = 'cumr.CachingMemoryResource:new(env.device, { limit = "64MiB" })'
    with cumr.Policy(script(f"return cumr.Quota:new({cache})")) as policy:
        model, other = load(policy, "py/a", 4 * MIB), load(policy, "py/b", 2 * MIB)
        assert policy.sleep("py/a") == cumr.SleepResult(4 * MIB, NOTHING_LEFT)
        assert (model.is_asleep, other.is_asleep) == (True, False)
        assert policy.cache_usage() == cumr.CacheUsage(2 * MIB, 2 * MIB, 0, 0, 4 * MIB)
        assert policy.quota_usage() == cumr.QuotaUsage(2 * MIB, None, None, 4 * MIB)
        stats = policy.stats()
        assert (stats.current_bytes, stats.by_tag["py"].sleeping_bytes) == (6 * MIB, 4 * MIB)
        with pytest.raises(cumr.OutOfMemoryError, match="'py/a' is asleep"):
            load(policy, "py/a", 1)
        with pytest.raises(cumr.Error, match="'py/b' may not sleep"):
            policy.sleep("py/b")
        assert (policy.wake("py/a"), model.read(0, 4)) == (4 * MIB, b"py/a")


def test_a_block_keeps_its_tag_awake_and_the_policy_evicts_another():
    with cumr.Policy(MODELS, settings={"budget": "20MiB"}) as policy:
        models = {name: load(policy, f"models/{name}", 8 * MIB) for name in "abc"}
        with policy.awake("models/a"):
            assert models["a"].read(0, 8) == b"models/a"
            found = [(each.tag, each.is_asleep, each.is_in_use) for each in policy.sleepers()]
            assert found == [
                ("models/b", True, False),
                ("models/c", False, False),
                ("models/a", False, True),
            ]
            left = cumr.LeftAwake(8 * MIB, 0, 0, 0, 8 * MIB)
            assert policy.sleep() == cumr.SleepResult(8 * MIB, left)
        assert policy.wake("models/b", instead_of="models/a") == 8 * MIB
        assert models["a"].is_asleep


def test_a_block_whose_wake_fails_keeps_nothing_awake():
    with cumr.Policy(MODELS, settings={"budget": "20MiB"}) as policy:
        model = load(policy, "models/a", 8 * MIB)
        with policy.allocate(16 * MIB), pytest.raises(cumr.OutOfMemoryError, match="sleeps on"):
            policy.awake("models/a").__enter__()
        assert (policy.wake(), policy.sleep().bytes, model.is_asleep) == (8 * MIB, 8 * MIB, True)


def test_all_devices_wake_or_none_and_a_reload_changes_nothing():
    configure_devices(2)
    try:
        with cumr.Policy(MODELS, settings={"budget": "20MiB"}) as policy:
            parts = [load(policy, "models/a", 8 * MIB, device=device) for device in (0, 1)]
            assert policy.sleep("models/a").bytes == 16 * MIB
            policy.reload()
            with policy.allocate(16 * MIB, device=1), pytest.raises(cumr.OutOfMemoryError):
                policy.wake("models/a")
            assert [part.is_asleep for part in parts] == [True, True]
            assert policy.wake("models/a") == 16 * MIB
            assert [part.read(0, 8) for part in parts] == [b"models/a"] * 2
    finally:
        configure_devices(1)


def test_the_contents_can_go_to_a_file_and_a_process_can_end_asleep(tmp_path):
    code = """if True:
        import cumr, sys
        cumr.let_sleep("a")
        cumr.configure_host_copies(pinned_limit=0, directory=sys.argv[1])
        policy = cumr.Policy()
        policy.set_limit("64MiB")
        with cumr.tag("a"):
            buffer = policy.allocate("2MiB")
        policy.sleep("a")
        print(cumr.host_copies_usage())
    """
    result = python(code, tmp_path)
    assert (result.stdout, result.stderr) == (f"{cumr.HostCopies(0, 0, 2 * MIB)}\n", "")
    assert not list(tmp_path.iterdir())


@pytest.mark.gpu("torch")
def test_the_example_server_answers_as_it_does_with_no_sleep():
    def serve(*options):
        command = sys.executable, ROOT / "examples/model_server.py", *options
        requests = "a 1\nb 2\nc 3\na 4\nc 5\nb 6\nb 7\n"
        return subprocess.run(command, input=requests, capture_output=True, text=True, check=False)

    tight, roomy = serve("--budget", "1.4GiB"), serve()
    assert tight.stderr.split() == " ".join(f"asleep: models/{x}" for x in "bcabbaa").split()
    assert roomy.stderr.split() == ["asleep:"] * 7
    assert len(set(roomy.stdout.splitlines())) == 7
    assert tight.stdout == roomy.stdout


@pytest.mark.gpu("torch")
def test_what_pytorch_shares_among_models_does_not_sleep_with_the_first():
    import torch

    policy = cumr.torch.install()
    cumr.let_sleep("m/*")
    models = {}
    for name in "ab":
        with cumr.tag(f"m/{name}"), torch.no_grad():
            layer = torch.nn.Linear(2048, 2048, device="cuda", dtype=torch.half)
            x = torch.ones(8, 2048, device="cuda", dtype=torch.half)
            expected = (layer(x) @ layer.weight).cpu()
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                outputs = layer(x) @ layer.weight, torch.rand(4, device="cuda")
            models[name] = layer, x, graph, outputs, expected
    tagged = policy.stats().by_tag
    assert tagged["m/a"].current_bytes == tagged["m/b"].current_bytes < 16 * MIB
    for asleep, awake in ("ab", "ba"):
        policy.wake(f"m/{awake}", instead_of=f"m/{asleep}")
        layer, x, graph, outputs, expected = models[awake]
        graph.replay()
        assert torch.equal(outputs[0].cpu(), expected)
        assert torch.equal((layer(x) @ layer.weight).cpu(), expected)
    torch.cuda.memory_snapshot()


@pytest.mark.gpu("torch")
def test_training_and_generation_take_turns_and_the_device_gets_the_memory():
    import torch

    policy = cumr.torch.install()
    cumr.let_sleep("train", from_outside=True)
    cumr.let_sleep("kv", discard=True)
    command = Path(sysconfig.get_path("scripts"), "cumr")

    def train(sleeps):
        torch.manual_seed(0)
        with cumr.tag("train"):
            model = torch.nn.Sequential(*(torch.nn.Linear(4096, 4096) for _ in range(4))).cuda()
            optimizer = torch.optim.Adam(model.parameters())
        with cumr.tag("kv"):
            kv = torch.empty(GIB, dtype=torch.uint8, device="cuda")
        for step in range(3):
            with cumr.tag("train"):
                model(torch.ones(8, 4096, device="cuda")).square().mean().backward()
                optimizer.step()
            if sleeps and step:
                assert policy.sleep("train").left_awake.bytes == 0
            elif sleeps:
                assert run(command, "sleep", str(os.getpid())).returncode == 0
            assert not sleeps or policy.cache_usage().reserved_bytes < 1.2 * GIB
            assert int(kv.fill_(step)[-1]) == step
            if sleeps:
                policy.wake("train", instead_of="kv")
                policy.wake("kv")
        return [parameter.detach().cpu() for parameter in model.parameters()]

    assert all(map(torch.equal, train(sleeps=True), train(sleeps=False)))


@pytest.mark.gpu("cupy")
def test_cupy_arrays_sleep():
    import cupy

    policy = cumr.cupy.install()
    cumr.let_sleep("a")
    with cumr.tag("a"):
        array = cupy.arange(1 << 24)
    assert policy.sleep("a").bytes == policy.wake("a") >= array.nbytes
    assert int(array.sum()) == sum(range(1 << 24))
