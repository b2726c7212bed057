"""A policy under PyTorch. No allocation enters Python or takes the GIL."""

import ctypes
import functools
import os
import threading
from typing import TYPE_CHECKING, Any

from .. import _native, _tags
from .._policy import Policy, Settings, StrPath, as_policy, script_path

if TYPE_CHECKING:
    import torch

__all__ = ["install", "installed", "mem_pool"]

# In the order of cumr_torch_symbols.
_SYMBOLS = (
    (
        "_ZN3c105ErrorC1ENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
        "St10shared_ptrIKNS_9LazyValueIS6_EEEPKv"
    ),
    "_ZTIN3c1016OutOfMemoryErrorE",
)
_REGISTERS_ALL_TENSORS = {
    "NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK",
    "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK",
}

_lock = threading.Lock()
_installed: Policy | None = None
_installed_settings: dict[str, str] = {}

# Older versions of MemPool hold no reference to their allocator, and its segments outlive it.
_pool_allocators: dict[Policy, object] = {}


def _torch() -> Any:
    import torch

    if torch.version.cuda is None:
        raise _native.unsupported(f"PyTorch {torch.__version__} was built without CUDA")
    return torch


def _current_device() -> int | None:
    cuda = _torch().cuda
    return int(cuda.current_device()) if cuda.is_initialized() else None


def _keep_tagged_backward_here(torch: Any) -> None:
    """PyTorch's own threads for the backward pass have no tag, and serve all tenants at once."""
    engine = torch.autograd.Variable._execution_engine

    def run_here(*arguments: object, **keywords: object) -> object:
        with torch.autograd.set_multithreading_enabled(False):
            return engine.run_backward(*arguments, **keywords)

    def choose(_engine: object) -> object:
        return run_here if _tags.current() else engine.run_backward

    kind = type("Engine", (type(engine),), {"run_backward": property(choose)})
    torch.autograd.Variable._execution_engine = kind()


def _keep_generator_states_awake(torch: Any) -> None:
    """The first graph allocates the generator's state, and every graph then uses that."""

    def for_all(method: Any) -> Any:
        @functools.wraps(method)
        def call(*arguments: object, **keywords: object) -> object:
            _native.torch_allocate_for_all(True)
            try:
                return method(*arguments, **keywords)
            finally:
                _native.torch_allocate_for_all(False)

        return call

    graph = torch.cuda.CUDAGraph
    for name in {"capture_begin", "register_generator_state"} & set(dir(graph)):
        setattr(graph, name, for_all(getattr(graph, name)))


def _as_texts(settings: Settings | None) -> dict[str, str]:
    return {name: str(value) for name, value in (settings or {}).items()}


def _asks_for(current: Policy, policy: Policy | StrPath | None, settings: Settings | None) -> bool:
    if isinstance(policy, Policy):
        return policy is current and settings is None
    return (policy is None or script_path(policy) == current.path) and (
        settings is None or _as_texts(settings) == _installed_settings
    )


def install(policy: Policy | StrPath | None = None, *, settings: Settings | None = None) -> Policy:
    """Makes a policy PyTorch's allocator, on every device and for good, and returns it.

    Call it before PyTorch first uses CUDA. The arguments are those of `cumr.Policy`, or a Policy.
    A script is compiled now, and runs for each device at its first use. A refusal raises
    `torch.OutOfMemoryError` with the policy's message.
    """
    global _installed, _installed_settings
    from . import _build, _sharing

    torch = _torch()  # under the launcher, this import installs
    with _lock:
        if _installed and _asks_for(_installed, policy, settings):
            return _installed
        if _installed:
            raise _native.unsupported(
                f"another policy is installed already ({_installed.path or 'a cache'}); "
                "its reload() can replace the script"
            )
        if torch.cuda.is_initialized():
            raise _native.unsupported(
                "PyTorch has begun to use CUDA, and keeps its allocator from then on; call "
                "cumr.torch.install earlier, or start the program with `python -m cumr.torch`, "
                "or use cumr.torch.mem_pool"
            )
        compiled = _build.load()
        if isinstance(policy, Policy):
            loaded = as_policy(policy, settings)
        else:
            loaded = Policy._for_no_device(policy, settings, _current_device)
        _native.check(compiled.cumr_c10_install(loaded._instance))
        _installed, _installed_settings = loaded, _as_texts(settings)
        _keep_tagged_backward_here(torch)
        _keep_generator_states_awake(torch)
        _sharing.enable()
        # It would leave pages registered that are gone. PyTorch ignores it for its own such pages.
        for name in _REGISTERS_ALL_TENSORS & os.environ.keys():
            os.environ[name] = "0"
    return loaded


def installed() -> Policy | None:
    """The policy that `install` or `python -m cumr.torch` has put under PyTorch, if any."""
    return _installed


@functools.cache
def _bind_errors() -> None:
    torch = _torch()
    try:
        _native.torch_bind(_native.addresses_of(ctypes.CDLL(torch._C.__file__), *_SYMBOLS))
    except AttributeError as error:
        raise _native.unsupported(f"cumr does not work with PyTorch {torch.__version__}") from error


def _pool_allocator(policy: Policy) -> object:
    with _lock:
        if policy not in _pool_allocators:
            _bind_errors()
            hooks = _native.torch_find_pool_hooks(policy._instance)
            if not hooks:
                raise _native.unsupported(
                    "too many policies have had a MemPool; pools can share a Policy"
                )
            _pool_allocators[policy] = _torch()._C._cuda_customAllocator(hooks[0], hooks[1])
        return _pool_allocators[policy]


def mem_pool(
    policy: Policy | StrPath | None = None, *, settings: Settings | None = None
) -> "torch.cuda.MemPool":
    """A pool of the current device for `torch.cuda.use_mem_pool`, whose segments a policy gives.

    The arguments are as for `install`. The pool's attribute `policy` is the Policy.
    """
    torch = _torch()
    device = torch.cuda.current_device()
    loaded = as_policy(policy, settings, device)
    if _installed:
        pool = torch.cuda.MemPool()
        _native.torch_pool_set_policy(device, _native.PoolId(*pool.id), loaded._instance)
    else:
        pool = torch.cuda.MemPool(_pool_allocator(loaded))
    pool.policy = loaded
    return pool
