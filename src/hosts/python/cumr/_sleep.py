"""What may sleep, and where its contents go. Both hold for the whole process."""

import contextlib
import os
from collections.abc import Iterator
from ctypes import c_size_t, c_void_p, pointer
from typing import Any

from . import _native
from ._figures import HostCopies, LeftAwake, Sleeper, SleepResult


def let_sleep(tag: str, *, discard: bool = False, from_outside: bool = False) -> None:
    """Lets a tag sleep. Call it before the tag allocates: it gets pages of its own from now on.

    With "models/*", each tag in the place of the star sleeps by itself. With `discard` the contents
    are never saved. With `from_outside`, `cumr sleep` and `cumr wake` may move it.
    """
    options = _native.LetSleepOptions(discard=bool(discard), from_outside=bool(from_outside))
    _native.let_sleep(_native.as_text(tag, "tag"), options)


def configure_host_copies(
    *,
    free_at_wake: bool = False,
    pinned_limit: int | str | None = None,
    directory: str | os.PathLike[str] | None = None,
) -> None:
    """Says where sleeping contents go. What is not given gets its default.

    Up to `pinned_limit`, by default half of the host's memory, they are in pinned memory, which is
    kept for the next sleep unless `free_at_wake`. The rest goes to a file in `directory`, or with
    none to ordinary memory.
    """
    limit = 0 if pinned_limit is None else max(_native.as_size(pinned_limit, "pinned_limit"), 1)
    path = None if directory is None else _native.as_text(os.fspath(directory), "directory")
    _native.host_copies_configure(
        _native.HostCopiesOptions(
            free_at_wake=bool(free_at_wake), pinned_limit=limit, directory=path
        )
    )


def host_copies_usage() -> HostCopies:
    """What the contents of sleeping memory take of the host."""
    usage = _native.HostCopiesUsage()
    _native.host_copies_get_usage(usage)
    return HostCopies(usage.pinned_bytes, usage.ordinary_bytes, usage.file_bytes)


def sleep(resources: list[c_void_p], tag: str | None, discard: bool) -> SleepResult:
    moved, left = 0, [0] * 5
    for mr in resources:
        count, own = c_size_t(), _native.LeftAwake()
        options = _native.SleepOptions(
            tag=_native.as_tag(tag), discard=bool(discard), left_awake=pointer(own)
        )
        _native.sleep(mr, options, count)
        parts = own.bytes, own.exported, own.imported, own.other_tags, own.in_use
        moved, left = moved + count.value, [a + b for a, b in zip(left, parts, strict=True)]
    return SleepResult(moved, LeftAwake(*left))


def wake(
    resources: list[c_void_p], tag: str | None, instead_of: str | None, undo: contextlib.ExitStack
) -> int:
    """If one device has no room, `undo` is left to put those that have woken back to sleep."""
    options = _native.WakeOptions(tag=_native.as_tag(tag), instead_of=_native.as_tag(instead_of))
    moved = 0
    for mr in resources:
        count = c_size_t()
        _native.wake(mr, options, count)
        moved += count.value
        if count.value:
            undo.callback(_sleep_again, mr, tag)
    undo.pop_all()
    return moved


def _sleep_again(mr: c_void_p, tag: str | None) -> None:
    with contextlib.suppress(_native.Error):
        sleep([mr], tag, discard=False)


@contextlib.contextmanager
def staying_awake(tag: str) -> Iterator[None]:
    name = _native.as_text(tag, "tag")
    _native.stay_awake_begin(name)
    try:
        yield
    finally:
        _native.stay_awake_end(name)


def sleepers(mr: c_void_p) -> list[Sleeper]:
    rows: list[Sleeper] = []

    def visit(_user: object, found: Any) -> None:
        row = found.contents
        tag = row.tag.decode(errors="surrogateescape")
        rows.append(Sleeper(tag, row.bytes, row.is_asleep, row.is_in_use, row.idle_seconds))

    _native.sleepers_visit(mr, _native.SleeperVisitor(visit), None)
    return rows
