"""A policy's memory as a Python object, and as a DLPack tensor."""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Sequence
from ctypes import POINTER, c_bool, c_int, c_int64, c_void_p
from typing import Any

from . import _native

_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED = 1, 2, 3, 13  # DLPack's device types
_HOST = (_CPU, 0)

_REQUEST = c_void_p, POINTER(_native.DLPackOptions), c_void_p  # a buffer, its layout and a stream
_export_as = _native._checked(
    "dlpack_export_as", *_REQUEST, c_int, c_int, c_bool, POINTER(c_void_p)
)
_copy_to_host = _native._checked("dlpack_copy_to_host", *_REQUEST, POINTER(c_void_p))
_watch = _native._checked("python_watch_tensor", c_void_p, POINTER(c_void_p))
_listen = _native._function("python_listen_to_copies", None, c_void_p)

# In the order of torch_symbols.
_TORCH_SYMBOLS = (
    "_ZN2at16getHostAllocatorEN3c1010DeviceTypeE",
    "_ZNK3c104cuda10CUDAStream6streamEv",
    "_ZTVN3c109AllocatorE",
)


@functools.cache
def _listen_to_copies(torch_library: str) -> None:
    with contextlib.suppress(AttributeError):  # a PyTorch without CUDA, or too old to be a consumer
        _listen(_native.addresses_of(ctypes.CDLL(torch_library), *_TORCH_SYMBOLS))


class _AlsoHost(tuple[int, int]):
    """The DLPack device of memory that is the host's as well, so it equals the host's too.

    DLPack gives memory one device, and PyTorch copies whenever its `device=` is unequal to that.
    """

    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        return other in (tuple(self), _HOST)

    def __ne__(self, other: object) -> bool:
        return not self == other


class _Reference:
    """One reference to a cumr_buffer. A call holds it, so no other thread can close it meanwhile."""

    def __init__(self, handle: c_void_p) -> None:
        self._as_parameter_ = handle
        self._release = _native.buffer_release  # the module may be gone at exit

    def __del__(self) -> None:
        self._release(self._as_parameter_)


class Buffer:
    """Memory from `Policy.allocate`, which any `from_dlpack` takes without a copy.

    It goes back to the script's `deallocate` when this object, its views and the tensors made of
    them are all closed or dropped.
    """

    _reference: _Reference | None = None
    _dtype: bytes | None = None
    _shape: tuple[int, ...] | None = None

    def __init__(self) -> None:
        raise TypeError("a Buffer comes from Policy.allocate")

    @classmethod
    def _adopt(cls, handle: c_void_p) -> "Buffer":
        buffer = cls.__new__(cls)
        buffer._reference = _Reference(handle)
        return buffer

    def _open(self) -> _Reference:
        reference = self._reference
        if reference is None:
            raise ValueError("the buffer is closed")
        return reference

    @property
    def ptr(self) -> int:
        return _native.buffer_ptr(self._open()) or 0

    @property
    def size(self) -> int:
        """In bytes. A script may give more than was asked for."""
        return int(_native.buffer_size(self._open()))

    @property
    def is_asleep(self) -> bool:
        """Whether a sleep has taken its memory away. It can then only be closed."""
        return bool(_native.buffer_is_asleep(self._open()))

    @property
    def is_closed(self) -> bool:
        return self._reference is None

    def view(self, dtype: str, shape: Sequence[int] | None = None) -> "Buffer":
        """The same memory, exported as a row-major array of a type such as "float32"."""
        view = Buffer.__new__(Buffer)
        view._dtype = _native.as_text(dtype, "dtype")
        if shape is not None:
            view._shape = tuple(_native.as_count(extent, "an extent") for extent in shape)
        view._reference = self._open()
        return view

    def write(self, data: bytes | bytearray | memoryview, offset: int = 0) -> None:
        """Copies from the host on the default stream, and waits for it."""
        content = data if isinstance(data, bytes) else memoryview(data).tobytes()
        start = _native.as_count(offset, "offset")
        _native.buffer_write(self._open(), start, content, len(content), None)

    def read(self, offset: int = 0, length: int | None = None) -> bytes:
        """Copies to the host on the default stream, and waits for it."""
        start, size = _native.as_count(offset, "offset"), self.size
        count = max(size - start, 0) if length is None else _native.as_count(length, "length")
        content = ctypes.create_string_buffer(min(count, size))  # a longer one is refused
        _native.buffer_read(self._open(), start, content, count, None)
        return content.raw

    def close(self) -> None:
        self._reference = None

    def __enter__(self) -> "Buffer":  # noqa: PYI034 (Self needs Python 3.11)
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("a Buffer cannot be pickled or copied")

    def __repr__(self) -> str:
        if self.is_closed:
            return "<cumr.Buffer, closed>"
        return f"<cumr.Buffer of {self.size} bytes at {self.ptr:#x}>"

    def _devices(self) -> list[tuple[int, int]]:
        """The DLPack devices that it can be exported as. The first is for one who names no stream."""
        reference = self._open()
        device = _native.buffer_device(reference)
        if device < 0 or not _native.buffer_is_device_accessible(reference):
            return [_HOST]
        if _native.buffer_is_managed(reference):
            return [(_CUDA_MANAGED, device), _HOST, (_CUDA, device)]
        if _native.buffer_is_host_accessible(reference):
            return [_HOST, (_CUDA_HOST, 0), (_CUDA_MANAGED, device), (_CUDA, device)]
        return [(_CUDA, device)]

    def __dlpack_device__(self) -> tuple[int, int]:
        """What makes each consumer ask for the memory in a way that it can use.

        CuPy names its stream for CUDA and managed memory, and refuses all else. PyTorch names its
        stream for CUDA memory alone. So managed memory is announced as CUDA's, and pinned memory
        as managed, which leaves it on the host in PyTorch.
        """
        first, *others = self._devices()
        if not others:
            return first
        _, device = others[-1]
        return _AlsoHost((_CUDA_MANAGED if first == _HOST else _CUDA, device))

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """A capsule. The consumer waits for the buffer's stream, and the release waits for it."""
        if max_version is None or max_version[0] < 1:
            raise BufferError("cumr exports DLPack 1.0 and later, which this consumer cannot read")
        devices = self._devices()
        if dl_device is None:
            device = devices[0 if stream is None else -1]
        else:
            device = int(dl_device[0]), int(dl_device[1])
        is_for_host = device == _HOST or (stream is None and device[0] != _CUDA)
        needs_copy = copy or device not in devices
        if device not in (*devices, _HOST):
            raise BufferError(f"the buffer is on DLPack device {devices[-1]}, not on {device}")
        if needs_copy and not is_for_host:
            raise BufferError("cumr copies a buffer only to the CPU")
        if needs_copy and copy is not None and not copy:
            raise BufferError("the CPU cannot reach device memory, and copy=False forbids a copy")

        options = _native.DLPackOptions(dtype=self._dtype)
        if self._shape is not None:
            options.ndim = len(self._shape)
            options.shape = (c_int64 * options.ndim)(*self._shape)
        # DLPack's 1 is the default stream, and its -1 asks for no wait, which naming that gives.
        handle = None if stream in (None, 1, -1) else _native.as_count(stream or 0, "stream")
        tensor = c_void_p()
        if is_for_host and (
            torch_library := getattr(sys.modules.get("torch._C"), "__file__", None)
        ):
            _listen_to_copies(torch_library)
        try:
            if needs_copy:
                _copy_to_host(self._open(), options, handle, tensor)
            else:
                reference = self._open()
                _export_as(reference, options, handle, *device, is_for_host, tensor)
                if is_for_host and len(devices) > 1:
                    _watch(reference, tensor)
        except _native.Error as error:
            raise BufferError(str(error)) from None
        return _native.wrap_tensor(tensor)
