"""A policy script, loaded."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Mapping
from ctypes import c_int, c_void_p
from typing import Any, TypeAlias

from . import _native, _sleep
from ._buffer import Buffer
from ._figures import CacheUsage, QuotaUsage, Sleeper, SleepResult, Stats

StrPath: TypeAlias = str | os.PathLike[str]
Value: TypeAlias = str | int | float | os.PathLike[str]
Settings: TypeAlias = Mapping[str, Value]


def default_device() -> int:
    """Keeps each rank of torchrun from making a context on device 0."""
    rank = os.environ.get("LOCAL_RANK", "")
    if not rank.isdecimal():
        return 0
    count = c_int()
    _native.device_count(count)
    return int(rank) % max(count.value, 1)  # ranks may share a device, or see only their own


def script_path(path: StrPath | None) -> str | None:
    if path is None:
        path = os.environ.get("CUMR_POLICY") or None
    return None if path is None else os.path.abspath(path)


def _setting(name: str, value: object) -> _native.Setting:
    key = _native.as_text(name, "a setting's name")
    # Lua would take the text "False" for true.
    if isinstance(value, bool) or not isinstance(value, str | int | float | os.PathLike):
        raise TypeError(f"setting {name!r} must be text, a number or a path, not {value!r}")
    text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    return _native.Setting(key, _native.as_text(text, f"setting {name!r}"))


def _as_array(pairs: list[_native.Setting]) -> tuple[object, int]:
    return (_native.Setting * len(pairs))(*pairs), len(pairs)


def _answers(function: Callable[..., object], *arguments: object) -> bool:
    try:
        function(*arguments)
    except _native.Error:
        return False
    return True


def _add(sums: Stats, row: _native.StatsFigures, is_earlier: bool) -> Stats:
    """Of a script from before a reload, only the live blocks count."""
    return Stats(
        sums.current_bytes + row.current_bytes,
        sums.peak_bytes + (row.current_bytes if is_earlier else row.peak_bytes),
        sums.current_count + row.current_count,
        sums.total_bytes + (0 if is_earlier else row.total_bytes),
        sums.total_count + (0 if is_earlier else row.total_count),
        sleeping_bytes=sums.sleeping_bytes + row.sleeping_bytes,
    )


class Policy:
    """A script that serves every device. It lasts until `close` or the end of the process.

    With no `path` it is the script that CUMR_POLICY names, or else a plain cache. `settings`
    become the strings of `env.settings`, over those of CUMR_SETTINGS; both need a script. It runs
    now for `device`, by default that of LOCAL_RANK or 0, and for any other at its first use. That
    device is also the default of the methods. With `stats=False` cumr adds no Stats of its own.

    Any thread may call the methods. They raise `cumr.Error`.
    """

    _guess: Callable[[], int | None]

    def __init__(
        self,
        path: StrPath | None = None,
        *,
        settings: Settings | None = None,
        device: int | None = None,
        stats: bool = True,
    ) -> None:
        number = default_device() if device is None else _native.as_count(device, "device", 31)
        self._open(path, settings, number, stats)

    @classmethod
    def _for_no_device(
        cls, path: StrPath | None, settings: Settings | None, guess: Callable[[], int | None]
    ) -> "Policy":
        """Only compiles the script. `guess` names the device for a method that needs one first."""
        self = cls.__new__(cls)
        self._guess = guess
        self._open(path, settings, _native.NO_DEVICE, True)
        return self

    def _open(
        self, path: StrPath | None, settings: Settings | None, device: int, stats: bool
    ) -> None:
        pairs = [_setting(name, value) for name, value in (settings or {}).items()]
        self._path = script_path(path)
        self._device = device
        self._instance = c_void_p()
        text = None if self._path is None else _native.as_text(self._path, "path")
        _native.instance_open(text, *_as_array(pairs), device, stats, self._instance)

    @property
    def path(self) -> str | None:
        """The script in use, or None for the plain cache."""
        return self._path

    @property
    def device(self) -> int:
        """The default of the methods."""
        if self._device != _native.NO_DEVICE:
            return self._device
        in_use, default = _native.instance_devices(self._instance), default_device()
        if in_use:
            return default if in_use >> default & 1 else int(in_use & -in_use).bit_length() - 1
        guess = self._guess()
        return default if guess is None else guess

    def _number(self, device: int | None) -> int:
        number = self.device if device is None else _native.as_count(device, "device", 31)
        _native.torch_poll(number)  # so that the figures have the frees that are done by now
        return number

    def _resource(self, device: int | None) -> c_void_p:
        mr = c_void_p()
        _native.instance_resource(self._instance, self._number(device), mr)
        return mr

    def allocate(self, size: int | str, *, device: int | None = None) -> Buffer:
        """Allocates on the default stream. A size may be text, such as "1.5 GiB"."""
        buffer = c_void_p()
        mr, count = self._resource(device), _native.as_size(size, "size")
        _native.buffer_allocate(mr, count, buffer)
        return Buffer._adopt(buffer)

    def stats(self, *, device: int | None = None) -> Stats:
        """What was requested. Peaks and totals start again when a reload replaces the resource."""
        nothing = Stats(0, 0, 0, 0, 0)
        rows: dict[str | None, Stats] = {None: nothing}

        def visit(is_earlier: int | None, pointer: Any) -> None:
            row = pointer.contents
            if not row.max_size and (row.current_count or not is_earlier):
                tag = row.tag and row.tag.decode(errors="replace")
                rows[tag] = _add(rows.get(tag, nothing), row, bool(is_earlier))

        visitor = _native.StatsVisitor(visit)
        _native.instance_visit_stats(self._instance, self._number(device), visitor, 0, 1)
        by_tag = {tag: row for tag, row in rows.items() if tag is not None}
        return dataclasses.replace(rows[None], by_tag=by_tag)

    def reset_peaks(self, *, device: int | None = None) -> None:
        _native.stats_reset_peaks(self._resource(device))

    def cache_usage(self, *, device: int | None = None) -> CacheUsage:
        """Of the CachingMemoryResource that the script's resource is, or stands on."""
        usage = _native.CacheUsage()
        _native.cache_get_usage(self._resource(device), usage)
        return CacheUsage(
            usage.live_bytes,
            usage.reserved_bytes,
            usage.pending_bytes,
            usage.largest_free_block,
            usage.sleeping_bytes,
        )

    def quota_usage(self, tag: str | None = None, *, device: int | None = None) -> QuotaUsage:
        """Of a tag, or of the total, in the script's nearest Quota."""
        usage = _native.QuotaUsage()
        _native.quota_get_usage(self._resource(device), _native.as_tag(tag), usage)
        return QuotaUsage(
            usage.used_bytes,
            None if usage.limit == _native.NO_LIMIT else usage.limit,
            None if usage.available_bytes == _native.NO_LIMIT else usage.available_bytes,
            usage.sleeping_bytes,
        )

    def set_limit(
        self, limit: int | str | None, tag: str | None = None, *, device: int | None = None
    ) -> None:
        """Sets a limit in the script's nearest Quota, or with no Quota that of its cache.

        It is a size, or a share of the device such as "25%". None lifts it. A new total also trims
        the device's unused memory to it.
        """
        mr, name = self._resource(device), _native.as_tag(tag)
        usage = _native.QuotaUsage()
        set_share = functools.partial(_native.quota_set_share, mr, name)
        set_size = functools.partial(_native.quota_set_limit, mr, name)
        is_cache = not name and not _answers(_native.quota_get_usage, mr, None, usage)
        is_cache = is_cache and _answers(_native.cache_get_usage, mr, _native.CacheUsage())
        if is_cache:
            set_share = functools.partial(_native.cache_set_share, mr)
            set_size = functools.partial(_native.cache_set_limit, mr)
        if isinstance(limit, str) and limit.endswith("%"):
            set_share(_native.as_share(limit, "limit"))
        else:
            set_size(_native.NO_LIMIT if limit is None else _native.as_size(limit, "limit"))
        if not name and not is_cache and limit is not None:
            _native.quota_get_usage(mr, None, usage)
            _native.resource_trim(mr, usage.limit)

    def _resources(self, device: int | None) -> list[c_void_p]:
        in_use = _native.instance_devices(self._instance)
        numbers = [number for number in range(in_use.bit_length()) if in_use >> number & 1]
        return [self._resource(number) for number in (numbers if device is None else [device])]

    def sleep(
        self, tag: str | None = None, *, discard: bool = False, device: int | None = None
    ) -> SleepResult:
        """Moves a tag's memory to the host, and returns when the device has it back.

        The tag must have been given to `cumr.let_sleep`; with none, all such tags sleep. With
        `discard` the contents are lost. It covers every device in use, unless one is named.
        """
        return _sleep.sleep(self._resources(device), tag, discard)

    def wake(
        self, tag: str | None = None, *, instead_of: str | None = None, device: int | None = None
    ) -> int:
        """Brings a tag's memory back at the same addresses, and returns how much that was.

        If there is no room, it raises `cumr.OutOfMemoryError` and all of it sleeps on. The tag
        `instead_of` goes to sleep at the same time, which is quicker than two calls.
        """
        with contextlib.ExitStack() as undo:
            return _sleep.wake(self._resources(device), tag, instead_of, undo)

    @contextlib.contextmanager
    def awake(self, tag: str) -> Iterator[None]:
        """Wakes a tag if it must, and keeps it from any sleep until the block ends."""
        with contextlib.ExitStack() as undo, _sleep.staying_awake(tag):
            _sleep.wake(self._resources(None), tag, None, undo)
            yield

    def sleepers(self, *, device: int | None = None) -> list[Sleeper]:
        """The tags that have pages of their own, the least recently used first."""
        return _sleep.sleepers(self._resource(device))

    def flush_trace(self, *, device: int | None = None) -> None:
        """Writes out the rows that the script's nearest Trace has buffered."""
        _native.trace_flush(self._resource(device))

    def poll(self) -> None:
        """Gives the script the events that its Watchers have buffered."""
        _native.torch_poll(self.device)  # so that the frees that are done by now are among them
        _native.poll()

    def trim(self, keep: int | str = 0) -> None:
        """Gives unused memory back, down to `keep` bytes on each device."""
        _native.instance_trim(self._instance, _native.as_size(keep, "keep"))

    def reload(
        self, path: StrPath | None = None, *, settings: Mapping[str, Value | None] | None = None
    ) -> None:
        """Runs the script again, or another, for each device. If it fails the old one serves on.

        `settings` change those in use, and None removes one.
        """
        pairs = [
            _native.Setting(_native.as_text(name, "a setting's name"), None)
            if value is None
            else _setting(name, value)
            for name, value in (settings or {}).items()
        ]
        script = self._path if path is None else os.path.abspath(path)
        text = None if script is None else _native.as_text(script, "path")
        _native.instance_reload(self._instance, text, *_as_array(pairs))
        self._path = script

    def close(self) -> None:
        """Ends the script. Live memory stays valid and is freed without it; allocations fail."""
        _native.instance_close(self._instance)

    def __enter__(self) -> "Policy":  # noqa: PYI034 (Self needs Python 3.11)
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("a Policy belongs to its process; load the script in the other one")

    def __repr__(self) -> str:
        device = "" if self._device == _native.NO_DEVICE else f", device {self._device}"
        return f"<cumr.Policy {self._path or '(a cache)'}{device}>"


def as_policy(
    policy: Policy | StrPath | None, settings: Settings | None, device: int | None = None
) -> Policy:
    if not isinstance(policy, Policy):
        return Policy(policy, settings=settings, device=device)
    if settings is not None:
        raise ValueError("this Policy is loaded already; give the settings to cumr.Policy")
    return policy
