"""Tells when an event loop turns to another context, which Python has no hook for before 3.14.

asyncio's loops run every callback through `Handle._run`. uvloop's handles are compiled, but a task
schedules each of its steps with the loop's `call_soon`.
"""

import contextlib
import functools
import importlib
import sys
import threading
from collections.abc import Callable
from contextvars import Context
from typing import Any

_Switch = Callable[[Context | None], None]  # None is the current one

_followed: dict[str, object] = {}


class _Thread(threading.local):
    is_in_step = False


_thread = _Thread()
_NO_CONTEXT = Context()


def _follow_tasks(loop_class: Any, switch: _Switch) -> None:
    create_task, run_in_executor = loop_class.create_task, loop_class.run_in_executor

    @functools.wraps(create_task)
    def create(loop: Any, *arguments: Any, **keywords: Any) -> Any:
        switch(keywords.get("context"))  # an eager task takes its first step at once
        try:
            return create_task(loop, *arguments, **keywords)
        finally:
            switch(None)

    def work(context: Context, function: Callable[..., object], *arguments: object) -> object:
        switch(context)
        try:
            return function(*arguments)
        finally:
            switch(None)

    @functools.wraps(run_in_executor)
    def run(loop: Any, executor: Any, func: Any, *arguments: Any) -> Any:
        target = func.func if isinstance(func, functools.partial) else func
        context = getattr(target, "__self__", None)  # as from asyncio.to_thread
        if isinstance(context, Context):
            func = functools.partial(work, context, func)
        return run_in_executor(loop, executor, func, *arguments)

    loop_class.create_task, loop_class.run_in_executor = create, run


def _follow_asyncio(asyncio: Any, switch: _Switch) -> None:
    run_handle = asyncio.Handle._run

    @functools.wraps(run_handle)
    def run(handle: Any) -> None:
        switch(handle._context)
        try:
            run_handle(handle)
        finally:
            switch(None)

    asyncio.Handle._run = run
    _follow_tasks(asyncio.BaseEventLoop, switch)


def _follow_uvloop(uvloop: Any, switch: _Switch) -> None:
    call_soon, run_forever = uvloop.Loop.call_soon, uvloop.Loop.run_forever

    def step(callback: Callable[..., object], *arguments: object) -> None:
        switch(None)
        _thread.is_in_step = True
        try:
            callback(*arguments)
        finally:
            _thread.is_in_step = False
            switch(_NO_CONTEXT)

    def schedule(loop: Any, callback: Any, *arguments: Any, context: Any = None) -> Any:
        return call_soon(loop, step, callback, *arguments, context=context)

    def run(loop: Any) -> None:
        try:
            run_forever(loop)
        finally:
            switch(None)

    uvloop.Loop.call_soon, uvloop.Loop.run_forever = schedule, run
    _follow_tasks(uvloop.Loop, switch)


def follow(switch: _Switch, *, loads_uvloop: bool) -> None:
    """From now on `switch` hears of each change. uvloop must be followed before its task runs."""
    if loads_uvloop:
        importlib.import_module("asyncio")
        with contextlib.suppress(ImportError):
            importlib.import_module("uvloop")
    for name, begin in (("asyncio", _follow_asyncio), ("uvloop", _follow_uvloop)):
        claim = object()
        if name in sys.modules and _followed.setdefault(name, claim) is claim:
            begin(sys.modules[name], switch)


def is_running() -> bool:
    """Every kind of event loop sets these hooks for as long as it runs on a thread."""
    return sys.get_asyncgen_hooks().firstiter is not None


def find_obstacle() -> str | None:
    """Why the end of the running task's step would go unnoticed, if it would."""
    asyncio = sys.modules["asyncio"]
    loop = asyncio._get_running_loop()
    if isinstance(loop, asyncio.BaseEventLoop) or _thread.is_in_step:
        return None
    if loop and not asyncio.current_task(loop):  # a plain callback cannot await
        return None
    if loop and isinstance(loop, getattr(sys.modules.get("uvloop"), "Loop", ())):
        return "in this step of a uvloop task; install cumr before the loop starts"
    return "under this event loop; it follows those of asyncio and uvloop"
