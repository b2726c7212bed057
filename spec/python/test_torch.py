"""cumr.torch.install, on a GPU."""

import asyncio
import contextvars
import ctypes
import os
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import GIB, LOGGING, MIB, ROOT, TRAINING, python, run

import cumr

pytestmark = pytest.mark.gpu("torch")

POOL = "return cumr.DeviceMemoryResource:new(env.device, {})"
LONG = 500_000_000  # cycles, about a quarter of a second


@pytest.fixture
def torch():
    import torch

    return torch


def bytes_tensor(size, value=None):
    import torch

    tensor = torch.empty(size, dtype=torch.uint8, device="cuda")
    return tensor if value is None else tensor.fill_(value)


def test_tensors_pass_the_overrides_whose_failures_are_raised(torch, script, tmp_path):
    cumr.torch.install(script(LOGGING), settings={"log": tmp_path / "log"})
    with pytest.raises(torch.OutOfMemoryError, match="^CUDA out of memory.*thirteen is unlucky"):
        bytes_tensor(13)
    with pytest.raises(torch.OutOfMemoryError, match="cumr: .*out of memory"):
        bytes_tensor(1024 * GIB)
    with pytest.raises(RuntimeError, match="policy.lua:.*seventeen is a bug") as caught:
        bytes_tensor(17)
    assert not isinstance(caught.value, torch.OutOfMemoryError)
    assert bytes_tensor(0).tolist() == []
    assert bytes_tensor(3, 7).tolist() == [7, 7, 7]
    assert (tmp_path / "log").read_text().endswith("allocate 3\ndeallocate 3\n")


def test_training_goes_on_after_a_quota_refuses_in_either_pass(torch):
    policy = cumr.torch.install(TRAINING, settings={"limit": "512MiB"})
    torch.manual_seed(0)
    model = torch.nn.Linear(1024, 1024).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=10)

    def forward(rows):
        optimizer.zero_grad()
        return model(torch.randn(rows, 1024, device="cuda")).square().mean()

    def train():
        for _ in range(10):
            (loss := forward(256)).backward()
            optimizer.step()
        return loss.item()

    first, settled = train(), policy.stats().current_bytes
    with pytest.raises(torch.OutOfMemoryError, match="(?i)quota"):
        forward(100_000)
    loss = forward(256)
    policy.set_limit(policy.quota_usage().used_bytes + 4096)
    with pytest.raises(torch.OutOfMemoryError, match="(?i)quota"):
        loss.backward()
    del loss
    policy.set_limit("512MiB")
    assert train() < first
    assert policy.stats().current_bytes == settled


def test_a_tag_covers_the_backward_pass_and_ends_with_its_block(torch):
    policy = cumr.torch.install()
    with cumr.tag("weights"):
        weights = torch.ones(MIB, device="cuda", requires_grad=True)
    loss = weights.square().sum()
    with cumr.tag("backward"):
        loss.backward()
    with ThreadPoolExecutor() as threads:
        threads.submit(bytes_tensor, 64 * MIB).result()
    by_tag = policy.stats().by_tag
    assert by_tag["weights"].current_bytes == by_tag["backward"].current_bytes == 4 * MIB
    assert by_tag["backward"].peak_bytes < 64 * MIB


def test_tensors_and_gradients_are_charged_to_the_task_that_made_them(torch):
    policy = cumr.torch.install()

    async def serve(tenant, count):
        with cumr.tag(tenant):
            await asyncio.sleep(0)
            weights = torch.ones(count, device="cuda", requires_grad=True)
            await asyncio.sleep(0)
            await asyncio.to_thread(weights.square().sum().backward)
            untagged = asyncio.get_running_loop().run_in_executor(None, bytes_tensor, MIB)
            return weights, await untagged

    async def main():
        return await asyncio.gather(serve("a", MIB), serve("b", 2 * MIB))

    _kept = asyncio.run(main())
    by_tag = policy.stats().by_tag
    assert (by_tag["a"].current_bytes, by_tag["b"].current_bytes) == (8 * MIB, 16 * MIB)
    assert torch._C._is_multithreading_enabled()


def test_a_worker_thread_charges_the_context_that_it_runs_also_in_a_pool(torch):
    policy, pool = cumr.torch.install(), torch.cuda.MemPool()

    def serve(count):
        weights = torch.ones(count, device="cuda", requires_grad=True)
        weights.square().sum().backward()
        with torch.cuda.use_mem_pool(pool):
            return weights, bytes_tensor(64 * MIB)

    kept = []
    with ThreadPoolExecutor(1) as worker:
        for tenant, count in (("a", MIB), ("b", 2 * MIB), (None, MIB)):
            with cumr.tag(tenant):
                kept.append(worker.submit(contextvars.copy_context().run, serve, count).result())
    by_tag = policy.stats().by_tag
    assert (by_tag["a"].current_bytes, by_tag["b"].current_bytes) == (72 * MIB, 80 * MIB)


def test_the_backward_pass_allocates_while_another_thread_has_the_gil(torch, script, tmp_path):
    log = tmp_path / "log"
    cumr.torch.install(script(LOGGING), settings={"log": log})
    result = torch.ones(1001, device="cuda", requires_grad=True)
    for _ in range(30_000):
        result = result.neg()  # it saves no tensor, to free which PyTorch itself takes the GIL
    worker = threading.Thread(target=result.sum().backward)
    libc = ctypes.PyDLL(None)  # whose calls keep the GIL
    with log.open("rb") as file:
        under_way = log.stat().st_size + 1000
        worker.start()
        while log.stat().st_size < under_way and worker.is_alive():
            time.sleep(0.001)
        before = libc.lseek(file.fileno(), 0, 2)
        libc.usleep(100_000)
        after = libc.lseek(file.fileno(), 0, 2)
    worker.join()
    assert after - before > 10 * len("allocate 4004\n")


@pytest.mark.parametrize("policy", ["cache", "overrides", "pool"])
def test_record_stream_keeps_a_side_streams_tensor_from_being_overwritten(
    torch, script, tmp_path, policy
):
    path = {"cache": TRAINING, "overrides": script(LOGGING), "pool": script(POOL, "pool.lua")}
    settings = {"log": tmp_path / "log"} if policy == "overrides" else None
    cumr.torch.install(path[policy], settings=settings)
    side = torch.cuda.Stream()

    def survives(size, records):
        tensor, copy = bytes_tensor(size, 1), bytes_tensor(size, 0)
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(LONG)
            copy.copy_(tensor)
        if records:
            tensor.record_stream(side)
        del tensor
        others = [bytes_tensor(size, 2) for _ in range(4)]
        torch.cuda.synchronize()
        del others
        return bool((copy.cpu() == 1).all())

    for size in (4096, 8 * MIB, 64 * MIB):
        assert survives(size, records=True)
        assert not survives(size, records=False)


def test_empty_cache_trims_and_a_reload_takes_over_from_live_tensors(torch, script, tmp_path):
    policy = cumr.torch.install(TRAINING)
    kept = bytes_tensor(3, 5)
    bytes_tensor(GIB)
    assert policy.cache_usage().reserved_bytes > GIB
    torch.cuda.empty_cache()
    assert policy.cache_usage().reserved_bytes <= 4 * MIB
    policy.reload(script(LOGGING), settings={"log": tmp_path / "log"})
    assert (kept + kept).tolist() == [10, 10, 10]
    del kept
    assert (tmp_path / "log").read_text() == "allocate 3\ndeallocate 3\n"
    assert policy.stats().current_bytes == 0


def test_a_second_install_gives_the_same_policy_or_raises(torch, script):
    assert cumr.torch.installed() is None
    policy = cumr.torch.install(TRAINING, settings={"limit": "1GiB"})
    assert cumr.torch.installed() is cumr.torch.install() is cumr.torch.install(policy) is policy
    assert cumr.torch.install(TRAINING, settings={"limit": "1GiB"}) is policy
    for path, settings in ((script(POOL), None), (TRAINING, {"limit": "2GiB"})):
        with pytest.raises(cumr.Error, match="installed already .*training.lua"):
            cumr.torch.install(path, settings=settings)
    assert torch.cuda.get_allocator_backend() == "cumr"


def has_context():
    driver, flags, is_active = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint(), ctypes.c_int()
    driver.cuDevicePrimaryCtxGetState(0, ctypes.byref(flags), ctypes.byref(is_active))
    return bool(is_active.value)


def test_no_context_is_opened_before_the_first_tensor(torch):
    cumr.torch.install(TRAINING)
    with cumr.tag("early"):
        torch.cuda.init()
    torch.cuda.set_per_process_memory_fraction(0.5, 0)
    torch.cuda.reset_peak_memory_stats(0)
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved(0) == 0 and torch.cuda.memory_snapshot() == []
    assert not has_context()
    bytes_tensor(1)
    assert has_context()


def test_a_child_forked_after_the_install_can_use_cuda():
    code = """
import os, sys, cumr, torch
policy = cumr.torch.install(sys.argv[1])
if not os.fork():
    tensor = torch.ones(4, device="cuda")
    print(policy.stats().current_bytes, tensor.tolist(), flush=True)
    os._exit(0)
os.wait()
"""
    assert python(code, TRAINING).stdout == "16 [1.0, 1.0, 1.0, 1.0]\n"


def test_a_threads_first_tensor_gives_it_a_current_context(torch):
    def context_after_a_tensor():
        context = ctypes.c_void_p()
        bytes_tensor(1)
        ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context))
        return context.value

    cumr.torch.install()
    with ThreadPoolExecutor() as threads:
        first = context_after_a_tensor()
        assert first and threads.submit(context_after_a_tensor).result() == first


def test_raw_memory_can_be_had_and_a_wrong_pointer_raises(torch):
    cumr.torch.install()
    ptr = torch.cuda.caching_allocator_alloc(1000, stream=torch.cuda.Stream())
    assert torch.cuda.memory_allocated() == 1024
    torch.cuda.caching_allocator_delete(ptr)
    with pytest.raises(RuntimeError, match="invalid device pointer"):
        torch.cuda.caching_allocator_delete(ptr)


def test_a_tensor_outlives_the_external_stream_that_made_it(torch):
    cumr.torch.install()
    bytes_tensor(1)
    driver, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert driver.cuStreamCreate(ctypes.byref(handle), 1) == 0
    with torch.cuda.stream(torch.cuda.ExternalStream(handle.value)):
        tensors = [bytes_tensor(size, 3) for size in (2, 8 * MIB)]
    assert driver.cuStreamSynchronize(handle) == driver.cuStreamDestroy_v2(handle) == 0
    assert tensors[0].tolist() == [3, 3]
    del tensors
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0


def test_nccl_is_kept_from_registering_every_page(torch, monkeypatch):
    monkeypatch.setenv("TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK", "1")
    cumr.torch.install()
    assert os.environ["TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"] == "0"


def test_with_caching_off_a_free_gives_the_memory_back(torch):
    cumr.torch.install()
    torch.cuda.init()
    torch.cuda.caching_allocator_enable(False)
    bytes_tensor(64 * MIB, 1)
    assert torch.cuda.memory_reserved() == 0


@pytest.mark.parametrize("limit", ["quota", "cache", "fraction"])
def test_cudnn_benchmark_asks_for_no_workspace_past_a_limit(torch, script, limit):
    cache = 'return cumr.CachingMemoryResource:new(env.device, { limit = "400MiB" })'
    cumr.torch.install(
        script(cache) if limit == "cache" else TRAINING,
        settings={"limit": "400MiB"} if limit == "quota" else None,
    )
    if limit == "fraction":
        torch.cuda.set_per_process_memory_fraction(400 * MIB / torch.cuda.mem_get_info()[1])
    torch.backends.cudnn.benchmark = True
    images = torch.ones(32, 64, 112, 112, device="cuda")
    result = torch.conv2d(images, torch.ones(64, 64, 5, 5, device="cuda"))
    assert result[3, 5, 7, 9].item() == pytest.approx(64 * 25, rel=1e-3)
    assert torch.cuda.max_memory_allocated() <= 400 * MIB
    assert torch.cuda.memory_stats()["num_ooms"] == 0


def test_an_exit_with_live_tensors_is_clean_twenty_times(script, tmp_path):
    code = """
import sys, cumr, torch
settings = None if "training" in sys.argv[1] else {"log": sys.argv[2]}
policy = cumr.torch.install(sys.argv[1], settings=settings)
weights = torch.ones(512, 512, device="cuda", requires_grad=True)
(weights @ weights).sum().backward()
sys.late = torch.ones(1 << 24, device="cuda"), torch.from_dlpack(policy.allocate(64))
sys.late[0].record_stream(torch.cuda.Stream())
torch.cuda._sleep(100_000_000)
"""
    paths = [script(LOGGING), TRAINING] * 10
    with ThreadPoolExecutor(10) as threads:
        results = list(threads.map(lambda path: python(code, path, tmp_path / "log"), paths))
    assert [(result.returncode, result.stderr) for result in results] == [(0, "")] * 20


def test_two_ranks_train_under_torchrun_and_each_writes_its_trace(tmp_path):
    torchrun = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"
    local = "--standalone", "--local-addr=127.0.0.1"
    result = run(
        *torchrun, *local, ROOT / "examples/train.py", cwd=tmp_path, GLOO_SOCKET_IFNAME="lo"
    )
    assert result.returncode == 0 and "cumr:" not in result.stderr, result.stderr
    for rank in (0, 1):
        first, last = re.search(rf"rank {rank}: loss (\S+) -> (\S+),", result.stdout).groups()
        assert float(last) < float(first) / 2
        trace = tmp_path / f"trace-{rank}.csv"
        assert trace.read_text().count(f",{512 * 256 * 4},") >= 50
        cumr.snapshot.from_trace(trace, tmp_path / "snapshot")
