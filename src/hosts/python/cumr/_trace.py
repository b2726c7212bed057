"""Traces, in RMM's CSV format."""

import gzip
import io
import lzma
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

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


def _parse(lines: Iterator[str], name: str) -> Iterator[Event]:
    if next(lines, "").strip() != _HEADER:
        raise ValueError(f"{name} is no trace: it does not begin with {_HEADER}")
    midnight = latest = 0
    for number, line in enumerate(lines, 2):
        if line.isspace():
            continue
        row = _ROW.fullmatch(line.strip())
        if not row:
            raise ValueError(f"{name}:{number}: {line.strip()[:100]!r} is no row of {_HEADER}")
        hours, minutes, seconds, fraction, action, ptr, size, stream = row.groups()
        time = ((int(hours) * 60 + int(minutes)) * 60 + int(seconds)) * 1_000_000 + int(fraction)
        if midnight + time < latest - _DAY // 2:  # rows have the time of day alone
            midnight += _DAY
        latest = midnight + time
        yield Event(latest, action, _address(ptr), int(size), _address(stream))


def read(path: str | os.PathLike[str]) -> list[Event]:
    """The file may be compressed, if its name ends in .xz or .gz."""
    name = os.fspath(path)
    opener = lzma.LZMAFile if name.endswith(".xz") else gzip.GzipFile
    with opener(name) if name.endswith((".xz", ".gz")) else open(name, "rb") as file:
        try:
            return list(_parse(io.TextIOWrapper(file, "ascii", "replace"), name))
        except (EOFError, lzma.LZMAError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{name} cannot be decompressed: {error}") from None


def write(events: Iterable[Event], path: str | os.PathLike[str]) -> None:
    with open(path, "w", encoding="ascii") as file:
        print(_HEADER, file=file)
        for event in events:
            seconds, fraction = divmod(event.microseconds % _DAY, 1_000_000)
            time = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:06}"
            file.write(f"1,{time},{event.action},{event.ptr:#x},{event.size},{event.stream:#x}\n")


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
