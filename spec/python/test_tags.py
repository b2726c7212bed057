"""Tags, wherever something switches contexts."""

import asyncio
import contextlib
import contextvars
import ctypes
import functools
import gc
import os
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import python

import cumr
from cumr import _native


@functools.cache
def shared_policy():
    return cumr.Policy()


def charged():
    """Who pays for a request as PyTorch makes it: in C, and without the GIL."""
    policy, ptr = shared_policy(), ctypes.c_void_p()
    _native.allocate(policy._instance, 1, 0, None, ptr)
    tags = [tag for tag, row in policy.stats().by_tag.items() if row.current_bytes]
    _native.free(policy._instance, ptr, 0)
    return tags[0] if tags else None


@pytest.fixture(params=["asyncio", "uvloop"])
def run(request):
    return pytest.importorskip(request.param).run


def test_each_task_has_its_own_tag_at_every_step(run):
    policy = cumr.Policy()

    async def serve(tenant, size):
        with cumr.tag(tenant):
            for delay in (0, 0.001, 0):
                await asyncio.sleep(delay)
                assert charged() == tenant
                policy.allocate(size).close()
        assert charged() is None

    async def untagged():
        for _ in range(10):
            await asyncio.sleep(0)
            assert charged() is None

    async def main():
        await asyncio.gather(serve("a", 1), untagged(), serve("b", 10))

    run(main())
    assert {tag: row.total_bytes for tag, row in policy.stats().by_tag.items()} == {"a": 3, "b": 30}


def test_a_tag_passes_to_new_tasks_and_to_thread_but_stays_on_no_worker(run):
    async def child():
        await asyncio.sleep(0)
        return charged()

    async def main():
        with cumr.tag("parent"):
            task = asyncio.create_task(child())
            assert await asyncio.to_thread(charged) == "parent"
            assert await asyncio.get_running_loop().run_in_executor(None, charged) is None
            late = asyncio.create_task(child())
        return await task, await late, charged()

    with cumr.tag("outer"):
        assert run(main()) == ("parent", "parent", "outer")
        assert charged() == "outer"


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs eager tasks")
def test_an_eager_task_leaves_its_maker_the_tag_that_it_had():
    async def child():
        with cumr.tag("child"):
            await asyncio.sleep(0)

    async def main():
        with cumr.tag("parent"):
            task = asyncio.Task(child(), loop=asyncio.get_running_loop(), eager_start=True)
            assert charged() == "parent"
        await task

    asyncio.run(main())


def test_a_buffer_gets_the_tag_of_a_context_that_anything_runs():
    policy = cumr.Policy()
    with cumr.tag("a"):
        context = contextvars.copy_context()
    with cumr.tag("b"):
        context.run(policy.allocate, 1)
        assert charged() == "b"
    assert list(policy.stats().by_tag) == ["a"]


def test_a_worker_thread_has_the_tag_of_each_context_that_it_runs_and_keeps_none():
    with ThreadPoolExecutor(1) as worker:  # as AnyIO's do
        for tenant in ("a", None, "b"):
            with cumr.tag(tenant):
                assert worker.submit(contextvars.copy_context().run, charged).result() == tenant
        worker.submit(contextvars.Context().run, cumr.tag("left open").__enter__).result()
        assert worker.submit(charged).result() is None


def test_the_tag_is_found_among_many_variables_and_never_in_their_values():
    def check():
        with cumr.tag("other"):
            other = contextvars.copy_context()
        for _ in range(500):
            contextvars.ContextVar("filler").set(other)
        assert charged() is None
        with cumr.tag("a"):
            return charged()

    with cumr.tag("around"):
        assert contextvars.Context().run(check) == "a"


def test_each_greenlet_has_its_own_tag():
    greenlet = pytest.importorskip("greenlet").greenlet

    def serve(tenant):
        with cumr.tag(tenant):
            while main.switch(charged()):
                pass

    main, a, b = greenlet.getcurrent(), greenlet(serve), greenlet(serve)
    assert (a.switch("a"), b.switch("b"), charged(), a.switch(True)) == ("a", "b", None, "a")
    a.switch(False)
    assert (b.switch(True), charged()) == ("b", None)
    b.switch(False)


@contextlib.contextmanager
def in_a_helper(name):
    with cumr.tag(name):
        yield


def on_a_stack(name):
    stack = contextlib.ExitStack()
    stack.enter_context(cumr.tag(name))
    return stack


@pytest.mark.parametrize("enter", [cumr.tag, in_a_helper, on_a_stack])
def test_an_abandoned_async_generators_block_ends_when_the_loop_closes_it(run, enter):
    seen = []

    async def tokens():
        with enter("a"):
            try:
                yield
            finally:
                seen.append(charged())

    async def main():
        with cumr.tag("outer"):
            async for _ in tokens():
                break
            await asyncio.sleep(0.01)
            seen.append(charged())
            seen.append(await asyncio.to_thread(charged))
        seen.append(charged())

    run(main())
    assert seen == ["a", "outer", "outer", None]


def test_a_generator_that_is_closed_elsewhere_ends_its_own_block_of_a_shared_tag():
    def generate():
        with tag:
            yield

    tag, first = cumr.tag("a"), contextvars.Context()
    first.run(next, generator := generate())
    with tag:
        generator.close()
        assert (charged(), first.run(charged)) == ("a", None)


def test_a_block_that_went_on_without_its_tag_raises():
    def generate():
        with cumr.tag("a"):
            yield

    contextvars.Context().run(next, generator := generate())
    with pytest.raises(cumr.Error, match="lacks the tag"):
        next(generator)


def test_an_ended_block_keeps_nothing_alive_through_the_contexts_that_copied_it():
    class Tensor:
        pass

    def generate(tensor):
        with tag:
            yield weakref.ref(tensor), contextvars.copy_context()

    tag = cumr.tag("a")
    gc.disable()
    try:
        [(tensor, context)] = generate(Tensor())
        assert (tensor(), context.run(charged)) == (None, "a")
    finally:
        gc.enable()


POOL = """
import contextvars, ctypes, sys, cumr
sys.path.insert(0, sys.argv[1])
from support import call, create_stream

policy, block = cumr.Policy(), ctypes.create_string_buffer(256)
takes = ctypes.CFUNCTYPE(ctypes.c_bool)(lambda: True)
host = (ctypes.c_void_p * 5)(None, ctypes.cast(takes, ctypes.c_void_p))
call("torch_install", policy._instance, host)
pool, stream = cumr._native.PoolId(0, 1), create_stream()
allocate = lambda: call("torch_allocate", 0, ctypes.c_size_t(1), stream, False, block)
with cumr.tag("tensor"):
    context = contextvars.copy_context()
with cumr.tag("capture"):
    assert call("torch_pool_retain", 0, pool, None) == 0
    assert call("torch_route_begin", 0, pool, ctypes.c_void_p(8), stream) == 0
assert context.run(allocate) == allocate() == 0
print(*sorted(policy.stats().by_tag))
"""


def test_a_pools_segment_has_the_tag_of_the_tensors_context_or_else_of_the_captures():
    result = python(POOL, os.path.dirname(__file__))
    assert (result.stdout, result.stderr) == ("capture tensor\n", "")


EXIT = """
import atexit, cumr

policy = cumr.Policy()
atexit.register(lambda: print(policy.allocate(1) and policy.stats().by_tag["last"].total_bytes))
cumr.tag("last").__enter__()
"""


def test_the_exiting_thread_keeps_its_tag():
    assert python(EXIT).stdout == "1\n"


def test_one_tag_can_be_entered_again_and_within_itself():
    tag = cumr.tag("a")
    for _ in range(2):
        with tag:
            with cumr.tag("b"), tag:
                assert charged() == "a"
            assert charged() == "a"
        assert charged() is None


FORKS = """
import os, signal, threading, cumr

def serve():
    while True:
        with cumr.tag("chat"):
            pass

with cumr.tag("chat"):
    threading.Thread(target=serve, daemon=True).start()
for _ in range(30):
    if not (child := os.fork()):
        signal.alarm(5)
        with cumr.tag("chat"):
            os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
os._exit(0)
"""


def test_a_child_can_tag_whatever_other_threads_did_at_the_fork():
    assert python(FORKS).returncode == 0
