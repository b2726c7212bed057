"""The C libraries: their structs, their signatures, and their failures as exceptions."""

import ctypes
import operator
import re
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

NO_LIMIT = c_size_t(-1).value
NO_DEVICE = -1
PATH = str(Path(__file__).with_name("lib") / "libcumr_python.so")

# A symbol is also searched for in the libraries that this one needs. Calls release the GIL.
library = ctypes.CDLL(PATH)


class Error(RuntimeError):
    """A failure in cumr. `code` is the status as Lua sees it, such as "script"."""

    __module__ = "cumr"
    code: str = "invalid_argument"


class OutOfMemoryError(Error, MemoryError):
    """There is no memory (the code is "out_of_memory"), or the policy said no ("refused")."""

    __module__ = "cumr"


def unsupported(message: str) -> Error:
    error = Error(message)
    error.code = "not_supported"
    return error


class Sized(ctypes.Structure):
    def __init__(self, **fields: object) -> None:
        super().__init__(struct_size=ctypes.sizeof(self), **fields)


class Setting(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("value", c_char_p))


class StatsFigures(Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("tag", c_char_p),
        ("max_size", c_size_t),
        ("current_bytes", c_size_t),
        ("peak_bytes", c_size_t),
        ("current_count", c_size_t),
        ("total_bytes", c_uint64),
        ("total_count", c_uint64),
        ("sleeping_bytes", c_size_t),
    )


class CacheUsage(Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("live_bytes", c_size_t),
        ("reserved_bytes", c_size_t),
        ("pending_bytes", c_size_t),
        ("largest_free_block", c_size_t),
        ("sleeping_bytes", c_size_t),
    )


class QuotaUsage(Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("used_bytes", c_size_t),
        ("limit", c_size_t),
        ("available_bytes", c_size_t),
        ("sleeping_bytes", c_size_t),
    )


class LetSleepOptions(Sized):
    _fields_ = (("struct_size", c_size_t), ("discard", c_bool), ("from_outside", c_bool))


class LeftAwake(Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("bytes", c_size_t),
        ("exported", c_size_t),
        ("imported", c_size_t),
        ("other_tags", c_size_t),
        ("in_use", c_size_t),
    )


class SleepOptions(Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("tag", c_char_p),
        ("discard", c_bool),
        ("left_awake", POINTER(LeftAwake)),
    )


class WakeOptions(Sized):
    _fields_ = (("struct_size", c_size_t), ("tag", c_char_p), ("instead_of", c_char_p))


class Sleeper(Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("tag", c_char_p),
        ("bytes", c_size_t),
        ("is_asleep", c_bool),
        ("is_in_use", c_bool),
        ("idle_seconds", c_double),
    )


class HostCopiesOptions(Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("free_at_wake", c_bool),
        ("pinned_limit", c_size_t),
        ("directory", c_char_p),
    )


class HostCopiesUsage(Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("pinned_bytes", c_size_t),
        ("ordinary_bytes", c_size_t),
        ("file_bytes", c_size_t),
    )


class GroupOptions(Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("share", c_size_t),
        ("cap", c_size_t),
        ("wait_ms", c_int),
    )


class GroupUsage(Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("name", ctypes.c_char * 64),
        ("budget", c_size_t),
        ("held_bytes", c_size_t),
        ("own_bytes", c_size_t),
        ("available_bytes", c_size_t),
        ("member_count", c_size_t),
    )


class DLPackOptions(Sized):
    _fields_ = (
        ("struct_size", c_size_t),
        ("dtype", c_char_p),
        ("shape", POINTER(c_int64)),
        ("ndim", c_size_t),
    )


class PoolId(ctypes.Structure):
    _fields_ = (("first", c_uint64), ("second", c_uint64))


StatsVisitor = ctypes.CFUNCTYPE(None, c_void_p, POINTER(StatsFigures))
SleeperVisitor = ctypes.CFUNCTYPE(None, c_void_p, POINTER(Sleeper))


def _function(name: str, result: Any, *arguments: Any) -> Any:
    function = library["cumr_" + name]
    function.restype, function.argtypes = result, arguments
    return function


_last_error = _function("last_error", c_char_p)
_status_name = _function("status_name", c_char_p, c_int)


# The package's Lua is not global, or the calls of another Lua in the process would be bound to it.
_NO_LUA = re.compile(r"undefined symbol: luaL?_")
_NO_LUA_ADVICE = (
    "\nUnder Python a Lua C module does not see cumr's Lua: link the module with -llua5.4, "
    "or start Python with Lua's shared library in LD_PRELOAD"
)


def check(status: int, _function: object = None, _arguments: object = None) -> None:
    if status:
        message = _last_error().decode(errors="replace")
        if _NO_LUA.search(message):
            message += _NO_LUA_ADVICE
        code = _status_name(status).decode()
        error = (OutOfMemoryError if code in ("out_of_memory", "refused") else Error)(message)
        error.code = code
        try:
            raise error
        finally:
            del error  # or a cycle through this frame would keep the callers' tensors alive


def _checked(name: str, *arguments: Any) -> Any:
    function = _function(name, c_int, *arguments)
    function.errcheck = check
    return function


_p, _out = c_void_p, POINTER(c_void_p)

_version = _function("version", c_char_p)
_parse_size = _checked("parse_size", c_char_p, POINTER(c_size_t))
device_count = _checked("device_count", POINTER(c_int))

instance_open = _checked("instance_open", c_char_p, POINTER(Setting), c_size_t, c_int, c_bool, _out)
instance_resource = _checked("instance_resource", _p, c_int, _out)
instance_devices = _function("instance_devices", c_uint64, _p)
instance_trim = _checked("instance_trim", _p, c_size_t)
instance_reload = _checked("instance_reload_with", _p, c_char_p, POINTER(Setting), c_size_t)
instance_visit_stats = _checked("instance_visit_stats", _p, c_int, StatsVisitor, _p, _p)
instance_close = _function("instance_close", None, _p)
allocate = _checked("python_allocate", _p, c_size_t, c_int, _p, _out)
free = _function("python_free", None, _p, _p, c_int)

resource_trim = _checked("resource_trim", _p, c_size_t)
stats_reset_peaks = _checked("stats_reset_peaks", _p)
cache_get_usage = _checked("cache_get_usage", _p, POINTER(CacheUsage))
cache_set_limit = _checked("cache_set_limit", _p, c_size_t)
cache_set_share = _checked("cache_set_share", _p, c_double)
quota_get_usage = _checked("quota_get_usage", _p, c_char_p, POINTER(QuotaUsage))
quota_set_limit = _checked("quota_set_limit", _p, c_char_p, c_size_t)
quota_set_share = _checked("quota_set_share", _p, c_char_p, c_double)
group_join = _checked("group_join", c_char_p, POINTER(GroupOptions))
group_leave = _checked("group_leave")
group_get_usage = _checked("group_get_usage", c_int, POINTER(GroupUsage))
let_sleep = _checked("let_sleep", c_char_p, POINTER(LetSleepOptions))
sleep = _checked("virtual_sleep", _p, POINTER(SleepOptions), POINTER(c_size_t))
wake = _checked("virtual_wake", _p, POINTER(WakeOptions), POINTER(c_size_t))
stay_awake_begin = _checked("stay_awake_begin", c_char_p)
stay_awake_end = _checked("stay_awake_end", c_char_p)
sleepers_visit = _checked("sleepers_visit", _p, SleeperVisitor, _p)
host_copies_configure = _checked("host_copies_configure", POINTER(HostCopiesOptions))
host_copies_get_usage = _checked("host_copies_get_usage", POINTER(HostCopiesUsage))
poll = _function("poll", None)
trace_flush = _checked("trace_flush", _p)

buffer_allocate = _checked("python_allocate_buffer", _p, c_size_t, _out)
buffer_release = _checked("buffer_release", _p)
buffer_ptr = _function("buffer_ptr", _p, _p)
buffer_size = _function("buffer_size", c_size_t, _p)
buffer_device = _function("buffer_device", c_int, _p)
buffer_is_device_accessible = _function("buffer_is_device_accessible", c_bool, _p)
buffer_is_host_accessible = _function("buffer_is_host_accessible", c_bool, _p)
buffer_is_managed = _function("buffer_is_managed", c_bool, _p)
buffer_is_asleep = _function("buffer_is_asleep", c_bool, _p)
buffer_write = _checked("buffer_write", _p, c_size_t, _p, c_size_t, _p)
buffer_read = _checked("buffer_read", _p, c_size_t, _p, c_size_t, _p)

torch_bind = _function("torch_bind", None, _out)
torch_allocate_for_all = _function("torch_allocate_for_all", None, c_bool)
torch_poll = _function("torch_poll", None, c_int)
torch_pool_set_policy = _checked("torch_pool_set_policy", c_int, PoolId, _p)
torch_find_pool_hooks = _function("torch_find_pool_hooks", _out, _p)

# This one keeps the GIL.
wrap_tensor = ctypes.PYFUNCTYPE(ctypes.py_object, _p)(("cumr_python_wrap_tensor", library))


def address_of(name: str, within: ctypes.CDLL = library) -> int:
    return ctypes.cast(within[name], c_void_p).value or 0


def addresses_of(within: ctypes.CDLL, *names: str) -> "ctypes.Array[c_void_p]":
    return (c_void_p * len(names))(*(address_of(name, within) for name in names))


_function("python_bind_capsules", None, _out)(
    addresses_of(ctypes.pythonapi, "PyCapsule_New", "PyCapsule_IsValid", "PyCapsule_GetPointer")
)


def version() -> str:
    return str(_version().decode())


# ctypes would cut a text at its first NUL and wrap a number around, both in silence.


def as_text(value: str, name: str) -> bytes:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}")
    if "\0" in value:
        raise ValueError(f"{name} has a NUL character")
    return value.encode(errors="surrogateescape")


def as_tag(value: str | None) -> bytes | None:
    return None if value is None else as_text(value, "tag")


def as_count(value: int, name: str, bits: int = 63) -> int:
    number = operator.index(value)
    if not 0 <= number < 1 << bits:
        raise ValueError(f"{name} must be from 0 to 2**{bits} - 1, not {number}")
    return number


def as_share(text: str, name: str) -> float:
    try:
        return float(text.removesuffix("%")) / 100
    except ValueError:
        raise Error(f'{name}: "{text}" is not a share such as "25%"') from None


def as_size(value: int | str, name: str) -> int:
    if not isinstance(value, str):
        return as_count(value, name)
    size = c_size_t()
    _parse_size(as_text(value, name), size)
    return size.value
