"""Tags for the current thread and stream."""

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import TypeVar

from . import _native

_Function = TypeVar("_Function", bound=Callable[..., object])

# Gives pairs of a device and a stream. It is set for a framework that allocates on its own threads.
find_current_streams: Callable[[], list[tuple[int, int]]] = list

# The open blocks of each thread and stream. Those of one stream, or of tasks on one thread, need
# not end in the order that they began, so restoring the tag from before could leave a stale one.
_open: dict[Hashable, dict[object, bytes | None]] = {}
_lock = threading.RLock()  # the collector may end a generator's block in the middle of another


@contextlib.contextmanager
def _tagged(
    key: Hashable, apply: Callable[[bytes | None], None], name: bytes | None
) -> Iterator[None]:
    block = object()
    with _lock:
        apply(name)
        _open.setdefault(key, {})[block] = name
    try:
        yield
    finally:
        with _lock:
            blocks = _open[key]
            del blocks[block]
            if not blocks:
                del _open[key]
            apply(next(reversed(blocks.values()), None))


@contextlib.contextmanager
def _block(name: str | None) -> Iterator[None]:
    text = _native.as_tag(name)
    with contextlib.ExitStack() as stack:
        stack.enter_context(_tagged(threading.get_ident(), _native.tag_set, text))
        for stream in find_current_streams():
            set_tag = functools.partial(_native.stream_set_tag, *stream)
            stack.enter_context(_tagged(stream, set_tag, text))
        yield


def _runs_later(function: Callable[..., object]) -> bool:
    """Whether its body runs only after the call has returned."""
    return any(
        inspect.iscoroutinefunction(body)
        or inspect.isgeneratorfunction(body)
        or inspect.isasyncgenfunction(body)
        for body in (function, inspect.unwrap(function), type(function).__call__)
    )


class _Tag:
    def __init__(self, name: str | None) -> None:
        self._name = name
        self._block = _block(name)

    def __enter__(self) -> None:
        self._block.__enter__()

    def __exit__(self, *_exception: object) -> None:
        self._block.__exit__(None, None, None)

    def __call__(self, function: _Function) -> _Function:
        if _runs_later(function):
            raise TypeError(
                f"cumr.tag cannot decorate {function!r}, whose body runs after the call returns; "
                "use `with cumr.tag(...)` inside it, around code that does not await or yield"
            )
        return _block(self._name)(function)


def tag(name: str | None) -> _Tag:
    """Tags the block's allocations with a path such as "tenant/model".

    The tag is the thread's, so the block must not span an `await` or a `yield`. It also decorates a
    function, and raises TypeError for an async or generator function.

    After `cumr.torch.install` it also tags PyTorch's current stream, since the backward pass runs
    on another thread. Any thread with no tag of its own then has that one on that stream.
    """
    return _Tag(name)
