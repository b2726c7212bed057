"""Sharing a budget with other processes."""

import math

from . import _native
from ._figures import GroupUsage
from ._policy import default_device

_NO_WAIT = -1
_LONGEST_WAIT = 86400


def _as_size(value: int | str | None, name: str) -> int:
    if isinstance(value, str) and "%" in value:
        raise ValueError(f'{name} must be a size such as "8GiB", not a percentage')
    return 0 if value is None else _native.as_size(value, name)


def _as_milliseconds(wait: float | None) -> int:
    if wait is None:
        return 0
    if not 0 <= wait <= _LONGEST_WAIT:
        raise ValueError(f"wait must be from 0 to {_LONGEST_WAIT} seconds, not {wait}")
    return math.ceil(wait * 1000) or _NO_WAIT


def join_group(
    name: str,
    *,
    share: int | str | None = None,
    cap: int | str | None = None,
    wait: float | None = None,
) -> None:
    """Makes the process a member of a group, with all its policies. It loads no driver.

    No other member may take its `share` of a device, and it may not pass its `cap`. A request
    waits `wait` seconds for the others to give memory back. What is not given stays as it was.
    """
    options = _native.GroupOptions(
        share=_as_size(share, "share"), cap=_as_size(cap, "cap"), wait_ms=_as_milliseconds(wait)
    )
    if cap is not None and not options.cap:
        raise ValueError("a cap of 0 would let nothing in")
    _native.group_join(_native.as_text(name, "name"), options)


def leave_group() -> None:
    """What the process holds no longer counts against the group's budget."""
    _native.group_leave()


def group_usage(device: int | None = None) -> GroupUsage | None:
    """The figures of the process's group, or None. The device is by default LOCAL_RANK or 0."""
    usage = _native.GroupUsage()
    number = default_device() if device is None else _native.as_count(device, "device", 31)
    _native.group_get_usage(number, usage)
    if not usage.name:
        return None
    return GroupUsage(
        usage.name.decode(),
        None if usage.budget == _native.NO_LIMIT else usage.budget,
        usage.held_bytes,
        usage.own_bytes,
        None if usage.available_bytes == _native.NO_LIMIT else usage.available_bytes,
        usage.member_count,
    )
