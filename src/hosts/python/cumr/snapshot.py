"""Converts between cumr's traces and PyTorch's memory snapshots. It does not need PyTorch.

An input may be packed with gzip or xz, and an output is if its name ends in .gz or .xz. Bad input
raises ValueError. After any failure an older output is as it was.
"""

import bisect
import os
import pickle
from collections.abc import Iterator, Mapping
from typing import Any

from . import _files, _trace, _unpickle
from ._policy import StrPath
from ._trace import ALLOCATE, FAILURE, FREE, Event

__all__ = ["from_trace", "to_trace"]

# A block's owner lets go at free_requested. When it can be reused is the allocator's business.
_ACTIONS = {"alloc": ALLOCATE, "free_requested": FREE, "free": FREE, "oom": FAILURE}
_PAGE = 2 << 20


def _number(record: Mapping[str, Any], key: str, default: int | None = None) -> int:
    value = record.get(key, default)
    if type(value) is not int or not 0 <= value < 1 << 64:
        raise ValueError(f'a record has no valid "{key}"')
    return value


def _records(value: object, name: str) -> list[Mapping[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise ValueError(f'"{name}" is not a list of dictionaries')
    return value


def _history(entries: list[Mapping[str, Any]]) -> Iterator[Event]:
    for entry in entries:
        name = entry.get("action")
        if not isinstance(name, str):
            raise ValueError('a record has no valid "action"')  # noqa: TRY004 (it is file content)
        if action := _ACTIONS.get(name):
            ptr = 0 if action == FAILURE else _number(entry, "addr")
            size, stream = _number(entry, "size"), _number(entry, "stream", 0)
            yield Event(_number(entry, "time_us", 0), action, ptr, size, stream)


def _live_blocks(segment: Mapping[str, Any]) -> Iterator[Event]:
    ptr, stream = _number(segment, "address"), _number(segment, "stream", 0)
    for block in _records(segment.get("blocks"), "blocks"):
        size = _number(block, "size")
        if block.get("state") == "active_allocated":
            yield Event(0, ALLOCATE, ptr, _number(block, "requested_size", size), stream)
        ptr += size


def _events(snapshot: object, device: int | None) -> list[Event]:
    if not isinstance(snapshot, Mapping) or "segments" not in snapshot:
        raise ValueError('it is not a dictionary with "segments"')
    segments = _records(snapshot["segments"], "segments")
    traces = snapshot.get("device_traces", [])
    if not isinstance(traces, list):
        raise ValueError('"device_traces" is not a list')  # noqa: TRY004 (it is file content)
    used = {number for number, trace in enumerate(traces) if trace}
    used.update(_number(segment, "device", 0) for segment in segments)
    if not used:
        raise ValueError("it is empty; was torch.cuda.memory._record_memory_history() called?")
    if device is None and len(used) == 1:
        (device,) = used
    if device is None or device not in used:
        raise ValueError(f"choose a device among those that it has: {sorted(used)}")
    entries = _records(traces[device], "device_traces") if device < len(traces) else []
    own = [segment for segment in segments if segment.get("device", 0) == device]
    live = [block for segment in own for block in _live_blocks(segment)]
    return _trace.complete(list(_history(entries)), live)


def to_trace(
    snapshot: StrPath | Mapping[str, Any], trace: StrPath, *, device: int | None = None
) -> None:
    """Writes one device's history as a trace. `device` is needed if the snapshot has several.

    `snapshot` is a file from `torch.cuda.memory._dump_snapshot`, of which no code is run, or the
    result of `_snapshot`. Blocks that are older than its history are allocated at the start.
    """
    source = None if isinstance(snapshot, Mapping) else os.fspath(snapshot)
    _files.check_output(os.fspath(trace), source)
    content, is_cut = (b"", False) if source is None else _files.read(source)
    if is_cut:
        raise ValueError(f"{source} cannot be decompressed: it stops early")
    try:
        events = _events(snapshot if source is None else _unpickle.loads(content), device)
    except ValueError as error:
        raise ValueError(f"cannot convert {source or 'the snapshot'}: {error}") from None
    _trace.write(events, os.fspath(trace))


def _runs(events: list[Event]) -> list[tuple[int, int]]:
    """The runs of pages that were ever used. The viewer needs each block to be in a segment."""
    runs: list[tuple[int, int]] = []
    spans = {(event.ptr, event.ptr + event.size) for event in events if event.action == ALLOCATE}
    for ptr, past in sorted(spans):
        start, end = ptr - ptr % _PAGE, past + -past % _PAGE
        if runs and start <= runs[-1][1]:
            start, previous_end = runs.pop()
            end = max(end, previous_end)
        runs.append((start, end))
    return runs


def _entry(action: str, event: Event) -> dict[str, Any]:
    return {
        "action": action,
        **({"device_free": 0} if action == "oom" else {"addr": event.ptr}),
        "size": event.size,
        "stream": event.stream,
        "time_us": event.microseconds,
        "frames": [],
    }


def _block(ptr: int, size: int, state: str) -> dict[str, Any]:
    return {"address": ptr, "size": size, "requested_size": size, "state": state, "frames": []}


def _segment(run: Event, live: list[Event]) -> dict[str, Any]:
    blocks, at, end = [], run.ptr, run.ptr + run.size
    for block in sorted(live, key=lambda block: block.ptr):
        if block.ptr < at:
            raise ValueError(f"the block at {block.ptr:#x} overlaps another")
        if block.ptr > at:
            blocks.append(_block(at, block.ptr - at, "inactive"))
        blocks.append(_block(block.ptr, block.size, "active_allocated"))
        at = block.ptr + block.size
    if at < end:
        blocks.append(_block(at, end - at, "inactive"))
    used = sum(block.size for block in live)
    return {
        "device": 0,
        "address": run.ptr,
        "total_size": run.size,
        "allocated_size": used,
        "active_size": used,
        "requested_size": used,
        "stream": run.stream,
        "segment_type": "large",
        "segment_pool_id": (0, 0),
        "is_expandable": False,
        "frames": [],
        "blocks": blocks,
    }


def _snapshot(events: list[Event]) -> dict[str, Any]:
    runs = _runs(events)
    segments: dict[int, tuple[Event, dict[int, Event]]] = {}  # by run, with its live blocks
    history = []
    for event in events:
        if event.action == FAILURE:
            history.append(_entry("oom", event))
            continue
        start, end = runs[bisect.bisect(runs, event.ptr, key=lambda run: run[0]) - 1]
        if start not in segments:
            segments[start] = event._replace(ptr=start, size=end - start), {}
            history.append(_entry("segment_alloc", segments[start][0]))
        live = segments[start][1]
        if event.action == ALLOCATE:
            live[event.ptr] = event
            history.append(_entry("alloc", event))
        else:
            freed = event._replace(size=live.pop(event.ptr).size)
            history += _entry("free_requested", freed), _entry("free_completed", freed)
    return {
        "segments": [_segment(run, list(live.values())) for run, live in segments.values()],
        "device_traces": [history],
    }


def from_trace(trace: StrPath, snapshot: StrPath) -> None:
    """Writes a trace as a snapshot for PyTorch's viewer. A cut last line is skipped with a warning.

    A trace has no stacks and no segments, so each run of pages that was ever used shows as one.
    """
    source = os.fspath(trace)
    _files.check_output(os.fspath(snapshot), source)
    events = [event for event in _trace.read(source) if event.ptr or event.action == FAILURE]
    try:
        content = _snapshot(_trace.complete(events))
    except ValueError as error:
        raise ValueError(f"cannot convert {source}: {error}") from None
    with _files.writing(os.fspath(snapshot)) as file:
        file.write(pickle.dumps(content, protocol=4))  # the viewer reads no later one
