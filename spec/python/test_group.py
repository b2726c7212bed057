"""Groups from Python, and under PyTorch."""

import json
import os
import subprocess
import sys
import sysconfig
import uuid
from pathlib import Path

import pytest
from support import GIB, MIB, ROOT, python, run

import cumr

COMMAND = Path(sysconfig.get_path("scripts"), "cumr")


def make_group(budget):
    name = f"python-{uuid.uuid4()}"
    assert run(COMMAND, "limit", name, str(budget)).returncode == 0
    return name


def test_a_process_joins_and_gives_back_while_it_waits_for_a_child():
    name = make_group(400 * MIB)
    code = """if True:
        import cumr, subprocess, sys
        assert cumr.group_usage() is None
        cumr.join_group(sys.argv[1], share="20MiB", cap=1 << 30, wait=60)
        policy = cumr.Policy()
        policy.allocate("300MiB").close()
        print(cumr.group_usage())
        if sys.argv[3] == "parent":
            subprocess.run([sys.executable, "-c", sys.argv[2], *sys.argv[1:3], "child"], check=True)
            print(policy.cache_usage().reserved_bytes)
            cumr.leave_group()
            assert cumr.group_usage() is None
    """
    result = python(code, name, code, "parent", PYTHONUNBUFFERED="1")
    expected = [
        cumr.GroupUsage(name, 400 * MIB, 300 * MIB, 300 * MIB, 100 * MIB, 1),
        cumr.GroupUsage(name, 400 * MIB, 300 * MIB, 300 * MIB, 80 * MIB, 2),
        0,
    ]
    assert (result.stdout.splitlines(), result.stderr) == ([str(each) for each in expected], "")


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"share": "50%"}, ValueError, "not a percentage"),
        ({"cap": 0}, ValueError, "a cap of 0"),
        ({"wait": -1}, ValueError, "wait must be from 0"),
        ({"wait": float("nan")}, ValueError, "wait must be from 0"),
        ({"share": "2GiB", "cap": "1GiB"}, cumr.Error, "more than the cap"),
    ],
)
def test_a_mistake_is_named(options, error, cause):
    with pytest.raises(error, match=cause):
        cumr.join_group("g", **options)
    assert cumr.group_usage() is None


def test_top_has_the_tags_and_reload_reaches_the_policy(script):
    path = script("return cumr.CachingMemoryResource:new(env.device)")
    code = """if True:
        import cumr, sys
        policy = cumr.Policy(sys.argv[1])
        with cumr.tag("weights"):
            kept = policy.allocate("8MiB")
        print("ready", flush=True)
        input()
        print(policy.quota_usage().limit, policy.stats().by_tag["weights"].current_bytes)
    """
    with subprocess.Popen(
        [sys.executable, "-c", code, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:
        assert child.stdout.readline() == "ready\n"
        rows = json.loads(run(COMMAND, "top", "--json").stdout)["processes"]
        tags = [row["tags"] for row in rows if row["pid"] == child.pid]
        assert tags == [[{"tag": "weights", "bytes": 8 * MIB}]]
        Path(path).write_text((ROOT / "examples/budget.lua").read_text())
        assert run(COMMAND, "reload", str(child.pid), "--setting", "budget=2GiB").returncode == 0
        assert child.communicate("\n")[0] == f"{2 * GIB} {8 * MIB}\n"


@pytest.mark.gpu("torch")
@pytest.mark.parametrize("launcher", [(), (COMMAND, "run", "-q")], ids=["alone", "under cumr run"])
def test_two_pytorch_jobs_take_turns_in_a_budget_for_one(launcher):
    variables = os.environ | {"CUMR_GROUP": make_group(5 * GIB)}
    command = *launcher, sys.executable, "-m", "cumr.torch", ROOT / "examples/take_turns.py"
    jobs = [
        subprocess.Popen(
            [*command, job, "--gibibytes=4", "--turns=4"], env=variables, stdout=subprocess.PIPE
        )
        for job in "01"
    ]
    outputs = [job.communicate(timeout=200)[0] for job in jobs]
    assert [output.count(b": 4 GiB\n") for output in outputs] == [4, 4]


@pytest.mark.gpu("torch")
def test_pytorch_computes_the_same_while_it_is_trimmed_from_outside():
    code = """if True:
        import os, subprocess, sys, torch
        torch.manual_seed(0)
        torch.zeros(1, device="cuda")
        loop = f'while "$0" trim {os.getpid()} >/dev/null 2>&1; do :; done'
        if sys.argv[1]: subprocess.Popen(["sh", "-c", loop, sys.argv[1]])
        total, side = torch.zeros((), device="cuda"), torch.cuda.Stream()
        for step in range(200):
            x = torch.randn(1 << 18 + step % 6, device="cuda")
            if step % 10 == 0:
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, stream=side):
                    y = (x * 2).sum()
                graph.replay()
                total += y
            total += (x + 1).sum()
        print(total.item())
    """
    trimmed = python("import cumr; cumr.torch.install()\n" + code, COMMAND)
    assert (trimmed.stdout, trimmed.stderr) == (python(code, "").stdout, "")
