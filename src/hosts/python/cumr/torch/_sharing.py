"""Lets a process that has PyTorch's own allocator receive tensors from one that has cumr's.

PyTorch's allocator cannot read cumr's handles. So a handle is pickled in a way that makes its
receiver import this module, which then maps the memory in that allocator's stead.
"""

import functools
import os
from collections.abc import Callable
from ctypes import POINTER, c_bool, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from .. import _native

_out = POINTER(c_void_p)
_is_own = _native._function("torch_is_own_handle", c_bool, c_char_p, c_size_t)
_open = _native._checked("torch_import_open", c_char_p, c_size_t, c_int, _out, _out)
_close = _native._function("torch_import_close", None, c_void_p)


class _Handle(bytes):
    def __reduce__(self) -> tuple[Callable[[bytes], bytes], tuple[bytes]]:
        return _unpickle, (bytes(self),)


def _unpickle(content: bytes) -> bytes:
    enable()
    return _Handle(content)


def _is_ours(handle: object) -> bool:
    return isinstance(handle, bytes) and bool(_is_own(handle, len(handle)))


class _Import:
    """The sender's pages, mapped for as long as this lives."""

    def __init__(self, handle: bytes, device: int) -> None:
        # The module's names may be gone when this ends.
        self._close, self._getpid, self._process = _close, os.getpid, os.getpid()
        self._import, start = c_void_p(), c_void_p()
        self.tell_sender: Callable[[], object] | None = None
        _open(handle, len(handle), device, self._import, start)
        self.start = start.value or 0

    def __del__(self) -> None:
        self._close(self._import)  # which waits for the device
        if self.tell_sender and self._getpid() == self._process:
            self.tell_sender()


def _receive(
    index: int,
    handle: bytes,
    size: int,
    offset: int,
    counter: bytes,
    counter_offset: int,
    event: bytes,
    has_event: bool,
) -> Any:
    import torch

    device, pages = torch.device("cuda", index), _Import(handle, index)
    if has_event:
        torch.cuda.Event.from_ipc_handle(device, event).wait(torch.cuda.current_stream(device))
    storage = torch._C._construct_storage_from_data_pointer(pages.start + offset, device, size)
    storage._cumr_import = pages  # PyTorch keeps a storage's attributes while a tensor uses it
    release_counter = torch.UntypedStorage._release_ipc_counter_cuda
    pages.tell_sender = functools.partial(release_counter, counter, counter_offset)
    return storage


@functools.cache
def enable() -> None:
    """Wraps the two methods through which torch.multiprocessing sends and receives a storage."""
    import torch

    their_share = torch.UntypedStorage._share_cuda_
    their_receive = torch.UntypedStorage._new_shared_cuda

    def share(storage: Any) -> tuple[Any, ...]:
        if hasattr(storage, "_cumr_import"):
            raise _native.unsupported(
                "cannot send a CUDA tensor that was received from another process; send a clone"
            )
        device, handle, *rest = their_share(storage)
        return device, _Handle(handle) if _is_ours(handle) else handle, *rest

    def receive(device: int, handle: bytes, *rest: Any) -> Any:
        if not _is_ours(handle):
            return their_receive(device, handle, *rest)
        if torch.cuda.get_allocator_backend() != "cumr":
            return _receive(device, handle, *rest)
        try:
            return their_receive(device, handle, *rest)
        except RuntimeError:
            _Import(handle, device)  # says if the sender is gone, which PyTorch's event does not
            raise

    torch.UntypedStorage._share_cuda_ = share
    torch.UntypedStorage._new_shared_cuda = staticmethod(receive)
