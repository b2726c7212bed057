"""CUDA tensors between processes, each of which has cumr's allocator or PyTorch's own.

cumr is imported only by a process that installs it, so a plain receiver starts without it.
"""

import contextlib
import multiprocessing
import os
import resource
import sys
import time

import pytest
from support import GIB, MIB

pytestmark = pytest.mark.gpu("torch")
each_receiver = pytest.mark.parametrize("receiver", ["native", "cumr"])
each_direction = pytest.mark.parametrize(
    ("sender", "receiver"), [("cumr", "native"), ("cumr", "cumr"), ("native", "cumr")]
)

LONG = 2_000_000_000  # cycles, about a second
held = []  # by the other process


def become(backend, policy=None):
    import torch

    if backend == "cumr":
        import cumr

        cumr.torch.install(policy)
    assert torch.cuda.get_allocator_backend() == backend
    return torch


def serve(backend, pipe):
    become(backend)
    assert ("cumr" in sys.modules) == (backend == "cumr")

    def answer():
        function, *arguments = pipe.recv()
        return function(*arguments)

    while True:
        try:
            pipe.send(answer())
        except EOFError:
            return held.clear()
        except RuntimeError as error:
            pipe.send(RuntimeError(str(error)))


@contextlib.contextmanager
def other_process(backend):
    """Yields a way to call a function of this module there."""
    context = multiprocessing.get_context("spawn")
    pipe, theirs = context.Pipe()
    process = context.Process(target=serve, args=(backend, theirs), daemon=True)
    process.start()
    theirs.close()

    def call(*request):
        pipe.send(request)
        if isinstance(result := pipe.recv(), RuntimeError):
            raise result
        return result

    yield call
    pipe.close()
    process.join()
    assert process.exitcode == 0


def hold(*tensors):
    held.extend(tensors)


def drop():
    held.clear()


def add(amount):
    for tensor in held:
        tensor.add_(amount).flatten()[0].item()


def extremes():
    return [(tensor.min().item(), tensor.max().item()) for tensor in held]


def addresses():
    return [tensor.data_ptr() for tensor in held]


def limit_files():
    limit = max(map(int, os.listdir("/proc/self/fd"))) + 100
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))


def send_back():
    return held[0]


def pickle_a_new_tensor():
    import torch

    held.append(torch.ones(4, device="cuda"))
    return bytes(multiprocessing.reduction.ForkingPickler.dumps(held[0]))


@each_direction
def test_each_side_sees_the_others_writes(sender, receiver):
    with other_process(receiver) as call:
        torch = become(sender)
        whole = torch.zeros(3 * MIB, dtype=torch.int32, device="cuda")
        small, neighbour = (torch.full((5, 7), 10.0, device="cuda") for _ in range(2))
        call(hold, whole[MIB : 2 * MIB], small.t())
        call(add, 1)
        assert [part.unique().tolist() for part in whole.chunk(3)] == [[0], [1], [0]]
        assert (small.unique().tolist(), neighbour.unique().tolist()) == ([11], [10])
        whole.fill_(5)
        small.fill_(6)
        torch.cuda.synchronize()
        assert call(extremes) == [(5, 5), (6, 6)]


@each_direction
def test_the_receiver_waits_for_the_work_that_was_queued_before_the_sending(sender, receiver):
    with other_process(receiver) as call:
        torch = become(sender)
        first, tensor = (torch.zeros(MIB, device="cuda") for _ in range(2))
        call(hold, first)
        call(extremes)  # so that nothing is left to load
        torch.cuda._sleep(LONG)
        call(hold, tensor.fill_(3))
        assert call(extremes) == [(0, 0), (3, 3)]


@each_receiver
def test_a_tensor_of_more_pages_than_files_can_be_open_arrives_whole(receiver):
    with other_process(receiver) as call:
        torch = become("cumr")
        tensor = torch.arange(5 * GIB // 8, device="cuda")
        call(hold, tensor[:1].clone())  # the driver opens its own files
        call(drop)
        call(limit_files)
        limit_files()
        call(hold, tensor)
        call(add, 7)
        assert call(extremes) == [(7, len(tensor) + 6)]
        assert tensor[::4099].tolist() == list(range(7, len(tensor) + 7, 4099))


@each_receiver
def test_many_small_tensors_share_the_mappings_of_their_pages(receiver):
    with other_process(receiver) as call:
        torch = become("cumr")
        tensors = [torch.full((100,), number, device="cuda") for number in range(1500)]
        call(hold, torch.ones(MIB, device="cuda"))  # which starts CUDA there
        call(drop)
        start = time.perf_counter()
        call(hold, *tensors)
        print(f"{1e6 * (time.perf_counter() - start) / len(tensors):.0f} us a tensor")
        assert call(extremes) == [(number, number) for number in range(1500)]
        pages = {tensor.data_ptr() // (2 * MIB) for tensor in tensors}
        assert len({address // (2 * MIB) for address in call(addresses)}) == len(pages) < 4


@each_direction
def test_a_dropped_tensor_stays_for_its_receiver_and_then_returns(sender, receiver):
    with other_process(receiver) as call:
        torch = become(sender)
        tensor = torch.full((64 * MIB,), 1, dtype=torch.uint8, device="cuda")
        call(hold, tensor, tensor[1:])
        call(hold, tensor)
        assert call(addresses)[0] == call(addresses)[2]
        del tensor
        torch.cuda.ipc_collect()
        torch.cuda.empty_cache()
        torch.full((64 * MIB,), 2, dtype=torch.uint8, device="cuda")
        torch.cuda.synchronize()
        assert torch.cuda.memory_allocated() == 64 * MIB
        assert call(extremes) == [(1, 1)] * 3
        call(drop)
        torch.cuda.ipc_collect()
        torch.cuda.empty_cache()
        assert torch.cuda.memory_allocated() == torch.cuda.memory_reserved() == 0


@each_receiver
def test_a_received_tensor_cannot_be_sent_on(receiver):
    with other_process(receiver) as call:
        tensor = become("cumr").ones(4, device="cuda")
        call(hold, tensor)
        with pytest.raises(RuntimeError, match="received from another process"):
            call(send_back)


@each_receiver
def test_a_sender_that_has_ended_is_named(receiver):
    with other_process("cumr") as call:
        become(receiver)
        pickled = call(pickle_a_new_tensor)
    with pytest.raises(RuntimeError, match=r"process \d+, which sent this tensor, has ended"):
        multiprocessing.reduction.ForkingPickler.loads(pickled)


def test_a_tensor_of_a_driver_pool_is_refused_by_its_sender(script):
    torch = become("cumr", script("return cumr.DeviceMemoryResource:new(env.device, {})"))
    with pytest.raises(RuntimeError, match="cannot send.*driver pool.*CachingMemoryResource"):
        multiprocessing.reduction.ForkingPickler.dumps(torch.ones(4, device="cuda"))
