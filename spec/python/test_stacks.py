"""Python's frames in a trace, and what replay makes of a job that died."""

import csv
import json
import sys
from pathlib import Path

import pytest
from support import MIB, ROOT, run

import cumr

TRAINING = ROOT / "examples/training.lua"
SETTINGS = {"limit": "256MiB", "trace": "log.csv", "stacks": "yes"}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def explanation(log, *options):
    result = run(Path(cumr.__file__).with_name("bin") / "cumr", "replay", log, "--json", *options)
    return json.loads(result.stdout)["policies"][0]["explanation"]


def test_a_trace_and_a_report_say_who_held_the_memory():
    def load():
        with cumr.tag('=a,"b"'):
            return policy.allocate(100 * MIB), sys._getframe().f_lineno

    cumr.report_failures(Path("report"))
    with cumr.Policy(TRAINING, settings=SETTINGS) as policy:
        kept = [load() for _ in range(2)]
        with pytest.raises(cumr.OutOfMemoryError, match="largest tag is '=a,\"b\"' with 200.00"):
            load()
    cumr.report_failures(None)
    assert "limit:   quota" in Path("report").read_text()
    with open("log.csv", newline="") as file:
        assert {(len(row), row[6][:2]) for row in csv.reader(file)} == {(9, "Ta"), (9, "'=")}
    found = explanation("log.csv")
    assert found["by_tag"] == [{"tag": '=a,"b"', "bytes": 200 * MIB, "blocks": 2}]
    assert f"{__file__}:{kept[0][1]} load" in found["by_stack"][0]["stack"]
    assert (found["job_memory"]["limit"], found["verdict"]) == ("quota", "real_need")


def leak_until_it_fails(torch):
    model, kept = torch.nn.Linear(1024, 1024, device="cuda"), []
    with pytest.raises(torch.OutOfMemoryError):
        while True:
            output = model(torch.ones(2048, 1024, device="cuda")).relu()
            output.sum().backward()
            kept.append(output.detach().clone())


@pytest.mark.gpu("torch")
def test_a_leak_under_pytorch_is_traced_to_its_line():
    import torch

    policy = cumr.torch.install(TRAINING, settings=SETTINGS)
    leak_until_it_fails(torch)
    policy.flush_trace()
    found = explanation("log.csv")
    assert found["verdict"] == "leak"
    assert found["growth"][0]["stack"][0].endswith(" leak_until_it_fails")


@pytest.mark.gpu("torch")
@pytest.mark.parametrize("options", [{}, {"skip_actions": ["free_requested"]}], ids=str)
def test_so_is_one_in_pytorchs_own_snapshot(options):
    import torch

    torch.cuda.set_per_process_memory_fraction(256 * MIB / torch.cuda.mem_get_info()[1])
    torch.cuda.memory._record_memory_history(**options)
    leak_until_it_fails(torch)
    torch.cuda.memory._dump_snapshot("theirs")
    found = explanation("theirs")
    assert (found["verdict"], found["job_memory"]["limit"]) == ("leak", "process")
    assert found["growth"][0]["stack"][0].endswith(" leak_until_it_fails")


def die(torch, checkpoints, passes):
    """In one pass that is too large for the limit, or in many that each stay."""
    from torch.utils.checkpoint import checkpoint

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first = torch.nn.Linear(64, 256)
            self.layers = torch.nn.ModuleList(
                torch.nn.Sequential(
                    torch.nn.Linear(256, 1024), torch.nn.GELU(), torch.nn.Linear(1024, 256)
                )
                for _ in range(48 if checkpoints else 12)
            )

        def forward(self, x):
            x = self.first(x)
            for layer in self.layers:
                x = x + (checkpoint(layer, x, use_reentrant=False) if checkpoints else layer(x))
            return x

    model, total = Model().cuda(), 0
    with pytest.raises(torch.OutOfMemoryError):
        for _ in range(passes):
            total = total + model(torch.ones(4096 if passes == 1 else 128, 64).cuda()).sum()


@pytest.mark.gpu("torch")
@pytest.mark.parametrize(
    "checkpoints, passes, is_leak", [(False, 1, False), (True, 1, False), (False, 99, True)]
)
def test_layers_are_told_from_steps_that_keep_their_graphs(checkpoints, passes, is_leak):
    import torch

    policy = cumr.torch.install(TRAINING, settings=SETTINGS)
    die(torch, checkpoints, passes)
    policy.flush_trace()
    assert (explanation("log.csv")["verdict"] == "leak") == is_leak
