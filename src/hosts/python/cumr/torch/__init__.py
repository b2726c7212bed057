"""A policy under PyTorch. No allocation enters Python or takes the GIL."""

import ctypes
import functools
import threading
from typing import TYPE_CHECKING, Any

from .. import _native, _tags
from .._policy import Policy, Settings, StrPath, as_policy

if TYPE_CHECKING:
    import torch

__all__ = ["install", "mem_pool"]

# In the order of cumr_torch_symbols.
_SYMBOLS = (
    (
        "_ZN3c105ErrorC1ENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
        "St10shared_ptrIKNS_9LazyValueIS6_EEEPKv"
    ),
    "_ZTIN3c1016OutOfMemoryErrorE",
    "aoti_torch_get_current_cuda_stream",
)

_lock = threading.Lock()
_installed: Policy | None = None

# Older versions of MemPool hold no reference to their allocator, and its segments outlive it.
_pool_allocators: dict[Policy, object] = {}


def _unsupported(message: str) -> _native.Error:
    error = _native.Error(message)
    error.code = "not_supported"
    return error


@functools.cache
def _torch() -> Any:
    import torch

    if torch.version.cuda is None:
        raise _unsupported(f"PyTorch {torch.__version__} was built without CUDA")
    try:
        _native.torch_bind(_native.addresses_of(ctypes.CDLL(torch._C.__file__), *_SYMBOLS))
    except AttributeError as error:
        raise _unsupported(f"cumr does not work with PyTorch {torch.__version__}") from error
    return torch


def _current_stream() -> tuple[int, int]:
    stream = _torch().cuda.current_stream()
    return stream.device_index, stream.cuda_stream


def install(policy: Policy | StrPath | None = None, *, settings: Settings | None = None) -> Policy:
    """Makes a policy PyTorch's allocator, on every device and for good, and returns it.

    Call it before PyTorch first uses CUDA. The arguments are those of `cumr.Policy`, or a Policy.
    A refusal raises `torch.OutOfMemoryError` with the policy's message.
    """
    global _installed
    torch = _torch()
    with _lock:
        if _installed:
            raise _unsupported("a policy is installed already; its reload() can replace the script")
        if torch.cuda.is_initialized():
            raise _unsupported(
                "PyTorch has begun to use CUDA, and keeps its allocator from then on; "
                "call cumr.torch.install earlier, or use cumr.torch.mem_pool"
            )
        loaded = as_policy(policy, settings)
        allocator = torch.cuda.memory.CUDAPluggableAllocator(
            _native.PATH, "cumr_torch_allocate", "cumr_torch_free"
        )
        hooks = allocator.allocator()
        hooks.set_record_stream_fn(_native.address_of("cumr_torch_record_stream"))
        hooks.set_reset_fn(_native.address_of("cumr_torch_empty_cache"))
        hooks.set_begin_allocate_to_pool(_native.address_of("cumr_torch_begin_capture"))
        hooks.set_end_allocate_to_pool_fn(_native.address_of("cumr_torch_end_capture"))
        _native.torch_install(loaded._instance)
        torch.cuda.memory.change_current_allocator(allocator)
        _installed = loaded
        _tags.find_current_stream = _current_stream
    return loaded


def _pool_allocator(policy: Policy) -> object:
    with _lock:
        if policy not in _pool_allocators:
            hooks = _native.torch_find_pool_hooks(policy._instance)
            if not hooks:
                raise _unsupported("too many policies have had a MemPool; pools can share a Policy")
            _pool_allocators[policy] = _torch()._C._cuda_customAllocator(hooks[0], hooks[1])
        return _pool_allocators[policy]


def mem_pool(
    policy: Policy | StrPath | None = None, *, settings: Settings | None = None
) -> "torch.cuda.MemPool":
    """A pool of the current device for `torch.cuda.use_mem_pool`, whose segments a policy gives.

    The arguments are as for `install`. The pool's attribute `policy` is the Policy.
    """
    torch = _torch()
    if _installed:
        raise _unsupported("a MemPool needs PyTorch's own allocator, which install has replaced")
    loaded = as_policy(policy, settings, torch.cuda.current_device())
    pool = torch.cuda.MemPool(_pool_allocator(loaded))
    pool.policy = loaded
    return pool
