"""PyTorch's statistics, history and snapshots under cumr.torch.install, on a GPU."""

import json
import pickle
import time

import pytest
from support import GIB, MIB, ROOT, TRAINING, python

import cumr

pytestmark = pytest.mark.gpu("torch")

FIGURES = """
import json, sys, torch
if sys.argv[1] == "cumr":
    import cumr
    cumr.torch.install()
torch.cuda.set_per_process_memory_fraction(0.02)  # or PyTorch fills the device before it fails
rows, side = [], torch.cuda.Stream()
def look():
    rows.append(torch.cuda.memory_stats())
def make(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")
kept = [make(size) for size in (1, 513, 1 << 20, (1 << 20) + 1, 50_000_001)]
look()
with torch.cuda.stream(side):
    torch.cuda._sleep(500_000_000)
kept.pop().record_stream(side)
look()
torch.cuda.synchronize()
kept[1] = make(7)
torch.cuda.reset_peak_memory_stats()
look()
torch.cuda.reset_accumulated_memory_stats()
try:
    make(1 << 42)
except torch.OutOfMemoryError:
    del kept
look()
print(json.dumps(rows))
"""
SAME_MEANING = "allocat", "active", "requested", "inactive", "oversize", "num_ooms", "max_split"


@pytest.fixture
def torch():
    import torch

    return torch


def test_the_statistics_are_those_of_pytorchs_allocator():
    settings = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    ours, theirs = (
        json.loads(python(FIGURES, name, **settings).stdout) for name in ("cumr", "native")
    )
    assert [row.keys() for row in ours] == [row.keys() for row in theirs]
    for our_row, their_row in zip(ours, theirs, strict=True):
        keys = [key for key in their_row if key.startswith(SAME_MEANING)]
        assert {key: our_row[key] for key in keys} == {key: their_row[key] for key in keys}


def undo_events(snapshot):
    """As the viewer does, which fails on a range that is not within one segment."""
    ranges = {(it["address"], it["address"] + it["total_size"]) for it in snapshot["segments"]}
    for event in reversed(snapshot["device_traces"][0]):
        if not event["action"].startswith("segment_"):
            continue
        start, end = event["addr"], event["addr"] + event["size"]
        if event["action"] in ("segment_alloc", "segment_map"):
            (old,) = (it for it in ranges if it[0] <= start and end <= it[1])
            ranges.remove(old)
            ranges |= {it for it in ((old[0], start), (end, old[1])) if it[0] < it[1]}
        elif event["action"] == "segment_unmap":
            touching = {it for it in ranges if it[1] == start or it[0] == end}
            bounds = [start, end, *(bound for it in touching for bound in it)]
            ranges = ranges - touching | {(min(bounds), max(bounds))}
        else:
            ranges.add((start, end))
    return ranges


@pytest.mark.parametrize("name", ["training", "counting"])
def test_pytorchs_tools_read_a_snapshot_with_graphs_and_streams(torch, tmp_path, name):
    from torch.cuda import _memory_viz

    cumr.torch.install(ROOT / f"examples/{name}.lua")
    torch.cuda.memory._record_memory_history(stacks="python")
    for size in (30 * MIB, 5 * MIB):
        graph, inputs = torch.cuda.CUDAGraph(), torch.ones(size, device="cuda")
        with torch.cuda.graph(graph), torch.profiler.record_function("capture"):
            outputs = (inputs * 2).sum()
        inputs.record_stream(torch.cuda.Stream())
    torch.cuda.empty_cache()
    torch.cuda.memory._dump_snapshot(tmp_path / "snapshot")
    snapshot = pickle.loads((tmp_path / "snapshot").read_bytes())

    segments = snapshot["segments"]
    assert sum(it["allocated_size"] for it in segments) == torch.cuda.memory_allocated()
    assert (
        name != "training"
        or sum(it["total_size"] for it in segments) == torch.cuda.memory_reserved()
    )
    blocks = {block["address"]: (it, block) for it in segments for block in it["blocks"]}
    segment, block = blocks[outputs.data_ptr()]
    assert segment["segment_pool_id"] == graph.pool()
    assert any(frame["filename"] == __file__ for frame in block["frames"])
    assert undo_events(snapshot) == set()
    assert "total_allocated" in _memory_viz.segsum(snapshot)
    assert "del " in _memory_viz.trace(snapshot)
    assert "<html" in _memory_viz.trace_plot(snapshot) and "<html" in _memory_viz.segment_plot(
        snapshot
    )
    assert "Allocated memory" in torch.cuda.memory_summary()
    cumr.snapshot.to_trace(tmp_path / "snapshot", tmp_path / "trace.csv")
    assert f",{120 * MIB}," in (tmp_path / "trace.csv").read_text()


def test_the_history_keeps_its_newest_entries_and_ends_when_told(torch):
    cumr.torch.install()
    torch.cuda.memory._record_memory_history(context=None, max_entries=3)
    for size in (1, 2, 3):
        torch.empty(size, dtype=torch.uint8, device="cuda")
    events = torch.cuda.memory._snapshot()["device_traces"][0]
    assert [(it["action"], it["size"]) for it in events] == [
        ("alloc", 3),
        ("free_requested", 3),
        ("free_completed", 3),
    ]
    assert events[0]["time_us"] / 1e6 == pytest.approx(time.time(), abs=60)
    torch.cuda.memory._record_memory_history(None)
    torch.empty(1, device="cuda")
    assert torch.cuda.memory._snapshot()["device_traces"][0] == []


def test_an_observer_of_a_refusal_can_take_a_snapshot(torch):
    cumr.torch.install(TRAINING, settings={"limit": "1GiB"})
    torch.cuda.memory._record_memory_history()
    seen = []

    def observe(device, size, _total, _free):
        last = torch.cuda.memory._snapshot()["device_traces"][0][-1]
        seen.append((device, size, last["action"], last["size"]))

    torch._C._cuda_attach_out_of_memory_observer(observe)
    with pytest.raises(torch.OutOfMemoryError, match="Tried to allocate 2.00 GiB.*cumr: quota"):
        torch.empty(2 * GIB, dtype=torch.uint8, device="cuda")
    assert seen == [(0, 2 * GIB, "oom", 2 * GIB)]


@pytest.mark.parametrize(
    "setting", ["per_process_memory_fraction:0.25", "backend:native", "backend:cudaMallocAsync"]
)
def test_it_works_with_pytorchs_settings(setting):
    code = """
import cumr, torch
cumr.torch.install()
torch.cuda.memory._record_memory_history()
tensor = torch.ones(1, device="cuda")
print(len(torch.cuda.memory_snapshot()), round(torch.cuda.get_per_process_memory_fraction(), 3))
"""
    result = python(code, PYTORCH_CUDA_ALLOC_CONF=setting)
    assert result.stdout == ("1 0.25\n" if "fraction" in setting else "1 1.0\n"), result.stderr
