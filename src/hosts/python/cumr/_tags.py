"""Tags, which follow the context as `contextvars` do.

C reads a thread's tag. So that is set when a block begins or ends, when an event loop turns to
another task, and around the package's own allocations.
"""

import functools
import inspect
import threading
from collections.abc import Callable
from contextvars import Context, ContextVar
from typing import Any, TypeVar, cast

from . import _loops, _native

_Function = TypeVar("_Function", bound=Callable[..., object])
_Blocks = tuple[tuple[object, bytes | None], ...]

# The open blocks, which need not end in the order that they began.
_blocks: ContextVar[_Blocks] = ContextVar("cumr.tag", default=())

# A framework's. It is called when a thread gets a tag, and what it returns when that has none again.
while_tagged: Callable[[], Callable[[], object]] | None = None
_has_native_callers = False


class _Thread(threading.local):
    tag: bytes | None = None
    undo: Callable[[], object] | None = None


_thread = _Thread()


def _apply(blocks: _Blocks) -> None:
    name = blocks[-1][1] if blocks else None
    if name != _thread.tag:
        _native.tag_set(name)
        _thread.tag = name
    if name and while_tagged and not _thread.undo:
        _thread.undo = while_tagged()
    elif not name and _thread.undo:
        _thread.undo()
        _thread.undo = None


def _switch(context: Context | None) -> None:
    _apply(_blocks.get() if context is None else context.get(_blocks, ()))


def call_tagged(function: Callable[..., object], *arguments: object) -> None:
    """Calls under the context's tag, whatever has switched the context."""
    blocks = _blocks.get()
    name, before = blocks[-1][1] if blocks else None, _thread.tag
    if name == before:
        function(*arguments)
        return
    _native.tag_set(name)
    try:
        function(*arguments)
    finally:
        _native.tag_set(before)


def serve_native_callers(*, may_tag: bool = True) -> None:
    """For a framework whose allocations run no Python, and so need the thread's tag to be right.

    Unless the program `may_tag`, its event loops are left alone until it does.
    """
    global _has_native_callers
    _has_native_callers = True
    if may_tag:
        _loops.follow(_switch, loads_uvloop=True)
    _switch(None)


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

    def __enter__(self) -> None:
        if _has_native_callers or _loops.is_running():
            _loops.follow(_switch, loads_uvloop=False)
        if _loops.is_running():
            obstacle = _has_native_callers and _loops.find_obstacle()
            if obstacle:
                raise _native.unsupported(f"cumr.tag cannot follow PyTorch's tensors {obstacle}")
        blocks = (*_blocks.get(), (self, _native.as_tag(self._name)))
        _apply(blocks)
        _blocks.set(blocks)

    def __exit__(self, *_exception: object) -> None:
        blocks = _blocks.get()
        for at in reversed(range(len(blocks))):  # none, if the collector ends another's block
            if blocks[at][0] is self:
                _blocks.set(blocks[:at] + blocks[at + 1 :])
                _switch(None)
                return

    def __call__(self, function: _Function) -> _Function:
        if _runs_later(function):
            raise TypeError(
                f"cumr.tag cannot decorate {function!r}, whose body runs after the call returns; "
                "use `with cumr.tag(...)` inside it"
            )

        @functools.wraps(function)
        def tagged(*arguments: Any, **keywords: Any) -> object:
            with _Tag(self._name):
                return function(*arguments, **keywords)

        return cast("_Function", tagged)


def tag(name: str | None) -> _Tag:
    """Tags the block's allocations with a path such as "tenant/model".

    The tag follows the thread or the asyncio task, as a context variable does, so the block may
    span an `await`. It also decorates a function, and raises TypeError for an async or generator
    function.

    After `cumr.torch.install`, a backward pass that starts in the block runs on the same thread.
    """
    return _Tag(name)
