"""A policy under CuPy.

The allocator is a Python function, since CuPy's C hooks pass no stream and cannot fail.
"""

import gc
import sys
from ctypes import c_void_p
from typing import Any, ClassVar

from . import _native
from ._policy import Policy, Settings, StrPath, as_policy

__all__ = ["install"]


class _Block:
    """Owns an array's memory, and frees it on the stream that it was allocated on."""

    __slots__ = ("device", "instance", "ptr")

    # Here and not in the block: the collector could destroy a stream before a block in its cycle.
    streams: ClassVar[dict[int, object]] = {}
    releases: ClassVar[int] = 0

    def __init__(self, instance: c_void_p, ptr: int, device: int, stream: object) -> None:
        self.instance, self.ptr, self.device = instance, ptr, device
        self.streams[ptr] = stream

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if is_finalizing():  # streams and modules go in any order then
            return
        stream = self.streams.pop(self.ptr)  # first, as another thread may get the address at once
        _native.free(self.instance, self.ptr, self.device)
        _Block.releases += 1
        del stream


def _collect() -> bool:
    """Says whether arrays were among the garbage."""
    before = _Block.releases
    gc.collect()
    return _Block.releases != before


def install(policy: Policy | StrPath | None = None, *, settings: Settings | None = None) -> Policy:
    """Makes a policy CuPy's allocator, on every device, and returns it.

    The arguments are those of `cumr.Policy`, or a Policy. Arrays from before keep their memory.
    A refusal raises `cupy.cuda.memory.OutOfMemoryError` with the policy's message.
    """
    from cupy import cuda

    get_device, get_stream = cuda.runtime.getDevice, cuda.get_current_stream
    # CuPy is on device 0 until it is told otherwise, where LOCAL_RANK is the better guess.
    loaded = as_policy(policy, settings, get_device() or None)
    instance = loaded._instance

    def allocate(size: int, may_collect: bool = True) -> Any:
        device = get_device()
        stream, ptr = get_stream(device), c_void_p()
        try:
            _native.allocate(instance, size, device, stream.ptr, ptr)
        except _native.OutOfMemoryError as refusal:
            if may_collect and _collect():
                return allocate(size, may_collect=False)
            raise _out_of_memory(cuda, size, refusal) from None
        address = ptr.value or 0
        owner = _Block(instance, address, device, stream) if address else None
        return cuda.MemoryPointer(cuda.UnownedMemory(address, size, owner, device), 0)

    cuda.set_allocator(allocate)
    return loaded


def _out_of_memory(cuda: Any, size: int, refusal: Exception) -> MemoryError:
    error: MemoryError = cuda.memory.OutOfMemoryError(size, -1)
    error.args = (f"Out of memory allocating {size:,} bytes. cumr: {refusal}",)
    return error
