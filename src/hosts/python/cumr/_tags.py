"""Tags, which are a context variable. Each allocation reads it for itself, in native/tags.c."""

import atexit
import ctypes
import functools
import inspect
import struct
import sys
from collections.abc import Callable
from contextvars import Context, ContextVar, Token, copy_context
from ctypes import POINTER, c_char_p, c_int, c_uint16, c_void_p, py_object, pythonapi
from types import FrameType
from typing import Any, TypeVar, cast

from . import _native

_Function = TypeVar("_Function", bound=Callable[..., object])

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR | inspect.CO_COROUTINE
_TREE_TYPES = "hamt", "hamt_array_node", "hamt_bitmap_node", "hamt_collision_node"
_TP_TRAVERSE, _WORD, _MOST_STATE_WORDS = 71, ctypes.sizeof(c_void_p), 32

_intern = _native._checked("python_intern_tag", c_char_p, POINTER(c_uint16))
current = _native._function("python_tag", c_uint16)  # as an allocation finds it; 0 is none


class _Block(c_int):
    """One entry of a `with`. Its value is the number of its tag, or -1 once it counts no more."""

    tag: "_Tag"
    frame: FrameType | None
    token: "Token[_Blocks]"


class _Blocks(bytes):
    """A context's blocks, innermost first. C knows it by its type, and reads their addresses."""

    items: tuple[_Block, ...] = ()


_blocks = ContextVar("cumr.tag", default=_Blocks())  # noqa: B039 (it never changes)


def _set(*items: _Block) -> Token[_Blocks]:
    items = tuple(item for item in items if item.value >= 0)
    blocks = _Blocks(struct.pack(f"{len(items) + 1}P", *map(ctypes.addressof, items), 0))
    blocks.items = items
    return _blocks.set(blocks)


def _probe(context: Context) -> bool:
    """Runs in that context, to find where a thread's state keeps it."""
    state = ctypes.PYFUNCTYPE(POINTER(c_void_p))(("PyThreadState_Get", pythonapi))()
    place = next((at for at in range(_MOST_STATE_WORDS) if state[at] == id(context)), None)
    tree = [kind for kind in object.__subclasses__() if kind.__name__ in _TREE_TYPES]
    if place is None or len(tree) != len(_TREE_TYPES):
        return False
    get_slot = ctypes.PYFUNCTYPE(c_void_p, py_object, c_int)(("PyType_GetSlot", pythonapi))
    interpreter = (
        *_native.addresses_of(pythonapi, "PyGILState_GetThisThreadState", "PyBytes_AsString"),
        place * _WORD,
        object.__basicsize__ - _WORD,
        *map(id, (_Blocks, *tree)),
        *(get_slot(kind, _TP_TRAVERSE) for kind in (Context, *tree)),
    )
    _native.library.cumr_python_bind_contexts(struct.pack(f"{len(interpreter)}P", *interpreter))
    atexit.register(_native.library.cumr_python_unbind_other_threads)
    _set(_Block(1))
    return bool(current() == 1)


@functools.cache
def _can_read_contexts() -> bool:
    context = copy_context()
    return context.run(_probe, context)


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
        # Those of generators and coroutines, which any context may resume or close.
        self._by_frame: dict[FrameType, list[_Block]] = {}

    def __enter__(self) -> None:
        if not _can_read_contexts():
            raise _native.unsupported(f"cumr.tag does not work with Python {sys.version}")
        number, frame = c_uint16(), sys._getframe(1)
        _intern(_native.as_tag(self._name), number)
        block = _Block(number.value)
        block.tag, block.frame = self, frame if frame.f_code.co_flags & _RESUMABLE else None
        block.token = _set(block, *_blocks.get().items)
        if block.frame:
            self._by_frame.setdefault(frame, []).append(block)

    def __exit__(self, failure: object = None, *_exception: object) -> None:
        items, own = _blocks.get().items, self._by_frame.get(sys._getframe(1))
        candidates = (item for item in items if item.tag is self and hasattr(item, "token"))
        block = own[-1] if own else next(candidates, None)
        if block is not None:
            self._end(block)
            _set(*(item for item in items if item is not block))
        if block not in items and not failure:
            raise _native.unsupported(
                f"the block of cumr.tag({self._name!r}) went on in a context that lacks the tag; "
                "end it before a yield, or enter it around whatever runs the generator"
            )

    def _end(self, block: _Block) -> None:
        if block.frame:
            self._by_frame[block.frame].remove(block)
            if not self._by_frame[block.frame]:
                del self._by_frame[block.frame]
        try:
            _blocks.reset(block.token)
        except ValueError:  # it began in another context, which cannot be changed from here
            block.value = -1
        del block.token, block.frame  # tasks that began in the block go on holding it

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

    The tag is a context variable, so it follows its thread, task or greenlet, and the block may
    span an `await`. It also decorates a function, and raises TypeError for an async or generator
    function.

    After `cumr.torch.install`, a backward pass that starts in the block runs on the same thread.
    """
    return _Tag(name)
