"""Traces, in RMM's CSV format."""

import warnings
from collections.abc import Iterable
from ctypes import c_uint64
from itertools import takewhile
from typing import NamedTuple

from . import _files, _native

ALLOCATE, FREE, FAILURE = _ACTIONS = "allocate", "free", "allocate failure"  # as log_action

_HEADER = "Thread,Time,Action,Pointer,Size,Stream"
_DAY = 86_400_000_000


class Event(NamedTuple):
    microseconds: int
    action: str
    ptr: int
    size: int
    stream: int


def _is_cut_short(stream: str, earlier: set[str]) -> bool:
    """A last row with no newline may be whole. Only the rows before it can show that it is not."""
    return stream not in earlier and any(other.startswith(stream) for other in earlier)


def read(name: str) -> list[Event]:
    """Warns of a cut, such as a killed job leaves, and gives the rows before it."""
    text, is_cut = _files.read(name)
    rows, cut = (c_uint64 * 6 * (text.count(b"\n") + text.count(b"\r")))(), c_uint64()
    try:
        _native.read_trace(text, len(text), is_cut, rows, cut)
    except _native.Error as error:
        raise ValueError(f"{name}: {error}") from None
    events: list[Event] = []
    midnight = 0
    for action, time, ptr, size, stream, doubtful_line in takewhile(any, rows):
        if doubtful_line and _is_cut_short(f"{stream:x}", {f"{row.stream:x}" for row in events}):
            cut.value = doubtful_line
            break
        if events and midnight + time < events[-1].microseconds - _DAY // 2:
            midnight += _DAY  # rows have the time of day alone
        events.append(Event(midnight + time, _ACTIONS[action - 1], ptr, size, stream))
    if cut:
        warnings.warn(f"{name} is cut at line {cut.value}, which was skipped", stacklevel=3)
    return events


def write(events: Iterable[Event], name: str) -> None:
    with _files.writing(name) as file:
        file.write(f"{_HEADER}\n".encode())
        for event in events:
            seconds, fraction = divmod(event.microseconds % _DAY, 1_000_000)
            time = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:06}"
            row = f"1,{time},{event.action},{event.ptr:#x},{event.size},{event.stream:#x}\n"
            file.write(row.encode())


def complete(events: list[Event], live_at_end: Iterable[Event] = ()) -> list[Event]:
    """Puts in front the allocations that were made before the record began.

    Those are the blocks that it only frees, and those of `live_at_end` that it never mentions.
    """
    earlier: list[Event] = []
    is_live: dict[int, bool] = {}
    for event in events:
        if event.action == FAILURE:
            continue
        allocates = event.action == ALLOCATE
        if is_live.get(event.ptr) == allocates:
            raise ValueError(f"{event.ptr:#x} is {'allocated' if allocates else 'freed'} twice")
        if event.ptr not in is_live and not allocates:
            earlier.append(event)
        is_live[event.ptr] = allocates
    earlier += (block for block in live_at_end if block.ptr not in is_live)
    start = events[0].microseconds if events else 0
    return [block._replace(microseconds=start, action=ALLOCATE) for block in earlier] + events
