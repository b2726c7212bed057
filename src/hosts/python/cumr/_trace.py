"""Traces, in RMM's CSV format."""

import codecs
import io
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from . import _files

ALLOCATE, FREE, FAILURE = "allocate", "free", "allocate failure"

_HEADER = "Thread,Time,Action,Pointer,Size,Stream"
_DAY = 86_400_000_000
_HEX = r"(\(nil\)|(?:0x)?[0-9a-fA-F]{1,16})"
_ROW = re.compile(
    rf"[^,]*,(\d\d):(\d\d):(\d\d)\.(\d{{6}}),({ALLOCATE}|{FREE}|{FAILURE}),{_HEX},(\d{{1,20}}),{_HEX}"
)


class Event(NamedTuple):
    microseconds: int
    action: str
    ptr: int
    size: int
    stream: int


def _address(text: str) -> int:
    return 0 if text == "(nil)" else int(text, 16)


def _lines(file: io.BufferedReader) -> Iterator[str]:
    """An archive that stops early ends in a line with no newline, as a file that is cut does."""
    try:
        is_wide = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        with io.TextIOWrapper(file, "utf-16" if is_wide else "utf-8", "replace") as text:
            for line in text:
                yield line.removeprefix("\ufeff")  # on any line, since files get joined
    except EOFError:
        yield "..."


def _is_cut_short(stream: str, earlier: set[str]) -> bool:
    """A last row with no newline may be whole. Only the rows before it can show that it is not."""
    return stream not in earlier and any(other.startswith(stream) for other in earlier)


def _parse(lines: Iterator[str], name: str) -> tuple[list[Event], int | None]:
    """Also gives the line at which the trace is cut."""
    if next(lines, "").strip() != _HEADER:
        raise ValueError(f"{name} is no trace: it does not begin with {_HEADER}")
    events: list[Event] = []
    streams: set[str] = set()
    midnight = latest = 0
    for number, line in enumerate(lines, 2):
        if line.strip() in ("", _HEADER):
            continue
        row = _ROW.fullmatch(line.strip())
        if not line.endswith("\n") and (not row or _is_cut_short(row.groups()[-1], streams)):
            return events, number
        if not row:
            raise ValueError(f"{name}:{number}: {line.strip()[:100]!r} is no row of {_HEADER}")
        hours, minutes, seconds, fraction, action, ptr, size, stream = row.groups()
        time = ((int(hours) * 60 + int(minutes)) * 60 + int(seconds)) * 1_000_000 + int(fraction)
        if midnight + time < latest - _DAY // 2:  # rows have the time of day alone
            midnight += _DAY
        latest = midnight + time
        streams.add(stream)
        events.append(Event(latest, action, _address(ptr), int(size), _address(stream)))
    return events, None


def read(name: str) -> list[Event]:
    """Warns of a cut, such as a killed job leaves, and gives the rows before it."""
    with _files.reading(name) as file:
        events, cut = _parse(_lines(file), name)
    if cut:
        warnings.warn(f"{name} is cut at line {cut}, which was skipped", stacklevel=3)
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
