"""Tags under event loops and forks. The thread's tag in C is what PyTorch's allocator reads."""

import asyncio
import contextvars
import ctypes
import sys

import pytest
from support import call, python

import cumr
from cumr import _tags


def tag_in_c():
    name = call("tag_get", result=ctypes.c_char_p)
    return name and name.decode()


@pytest.fixture(params=["asyncio", "uvloop"])
def run(request, monkeypatch):
    module = pytest.importorskip(request.param)
    monkeypatch.setattr(_tags, "_has_native_callers", False)  # so that it is put back
    _tags.serve_native_callers()
    return module.run


def test_each_task_has_its_own_tag_at_every_step(run):
    policy = cumr.Policy()

    async def serve(tenant, size):
        with cumr.tag(tenant):
            for delay in (0, 0.001, 0):
                await asyncio.sleep(delay)
                assert tag_in_c() == tenant
                policy.allocate(size).close()
        assert tag_in_c() is None

    async def untagged():
        for _ in range(10):
            await asyncio.sleep(0)
            assert tag_in_c() is None

    async def main():
        await asyncio.gather(serve("a", 1), untagged(), serve("b", 10))

    run(main())
    assert {tag: row.total_bytes for tag, row in policy.stats().by_tag.items()} == {"a": 3, "b": 30}


def test_a_tag_passes_to_new_tasks_and_to_thread_but_stays_on_no_worker(run):
    async def child():
        await asyncio.sleep(0)
        return tag_in_c()

    async def main():
        with cumr.tag("parent"):
            task = asyncio.create_task(child())
            assert await asyncio.to_thread(tag_in_c) == "parent"
            assert await asyncio.get_running_loop().run_in_executor(None, tag_in_c) is None
            late = asyncio.create_task(child())
        return await task, await late, tag_in_c()

    with cumr.tag("outer"):
        assert run(main()) == ("parent", "parent", "outer")
        assert tag_in_c() == "outer"


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs eager tasks")
def test_an_eager_task_leaves_its_maker_the_tag_that_it_had():
    async def child():
        with cumr.tag("child"):
            await asyncio.sleep(0)

    async def main():
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        with cumr.tag("parent"):
            task = asyncio.create_task(child())
            assert tag_in_c() == "parent"
        await task

    asyncio.run(main())


def test_a_buffer_gets_the_tag_of_a_context_that_anything_runs():
    policy = cumr.Policy()
    with cumr.tag("a"):
        context = contextvars.copy_context()
    with cumr.tag("b"):
        context.run(policy.allocate, 1)
        assert tag_in_c() == "b"
    assert list(policy.stats().by_tag) == ["a"]


def test_under_a_framework_it_raises_in_a_loop_that_it_cannot_follow(monkeypatch):
    monkeypatch.setattr(_tags, "_has_native_callers", True)
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=print)  # as Trio does
    try:
        with pytest.raises(cumr.Error, match="under this event loop"), cumr.tag("a"):
            pass
    finally:
        sys.set_asyncgen_hooks(*hooks)


def test_one_tag_can_be_entered_again_and_within_itself():
    tag = cumr.tag("a")
    for _ in range(2):
        with tag:
            with cumr.tag("b"), tag:
                assert tag_in_c() == "a"
            assert tag_in_c() == "a"
        assert tag_in_c() is None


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
