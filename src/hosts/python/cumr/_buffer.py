"""A policy's memory as a Python object, and as a DLPack tensor."""

import ctypes
from collections.abc import Sequence
from ctypes import c_int64, c_void_p
from typing import Any

from . import _native

_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED = 1, 2, 3, 13  # DLPack's device types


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

    def __dlpack_device__(self) -> tuple[int, int]:
        reference = self._open()
        device = _native.buffer_device(reference)
        if device < 0 or not _native.buffer_is_device_accessible(reference):
            return _CPU, 0
        if _native.buffer_is_managed(reference):
            return _CUDA_MANAGED, device
        return (_CUDA_HOST, 0) if _native.buffer_is_host_accessible(reference) else (_CUDA, device)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """A capsule. The consumer's stream waits for the buffer's, and the release waits for it."""
        if max_version is None or max_version[0] < 1:
            raise BufferError("cumr exports DLPack 1.0 and later, which this consumer cannot read")
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("cumr exports a buffer where it is, and makes no copy")
        options = _native.DLPackOptions(dtype=self._dtype)
        if self._shape is not None:
            options.ndim = len(self._shape)
            options.shape = (c_int64 * options.ndim)(*self._shape)
        # DLPack's 1 is the default stream, and its -1 asks for no wait, which naming that gives.
        handle = None if stream in (None, 1, -1) else _native.as_count(stream or 0, "stream")
        tensor = c_void_p()
        try:
            _native.buffer_to_dlpack(self._open(), options, handle, tensor)
        except _native.Error as error:
            raise BufferError(str(error)) from None
        return _native.wrap_tensor(tensor)
