"""Tags for the current thread and stream."""

import contextlib
import functools
import threading
from collections.abc import Callable, Hashable, Iterator

from . import _native

# Gives a device and a stream. It is set for a framework that allocates on threads of its own.
find_current_stream: Callable[[], tuple[int, int]] | None = None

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
def tag(name: str | None) -> Iterator[None]:
    """Tags the block's allocations with a path such as "tenant/model". It is a decorator too.

    After `cumr.torch.install` it also tags PyTorch's current stream, since the backward pass runs
    on another thread. Any thread with no tag of its own then has that one on that stream.
    """
    text = _native.as_tag(name)
    with contextlib.ExitStack() as stack:
        stack.enter_context(_tagged(threading.get_ident(), _native.tag_set, text))
        if find_current_stream:
            stream = find_current_stream()
            set_tag = functools.partial(_native.stream_set_tag, *stream)
            stack.enter_context(_tagged(stream, set_tag, text))
        yield
