"""cumr.torch.install, on a GPU."""

import ctypes
import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import GIB, LOGGING, MIB, ROOT, ROUTING, TRAINING, python, run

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
    cumr.torch.install(path[policy], settings={"log": tmp_path / "log"})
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
    policy = cumr.torch.install(TRAINING, settings={"log": tmp_path / "log"})
    kept = bytes_tensor(3, 5)
    bytes_tensor(GIB)
    assert policy.cache_usage().reserved_bytes > GIB
    torch.cuda.empty_cache()
    assert policy.cache_usage().reserved_bytes <= 4 * MIB
    policy.reload(script(LOGGING))
    assert (kept + kept).tolist() == [10, 10, 10]
    del kept
    assert (tmp_path / "log").read_text() == "allocate 3\ndeallocate 3\n"
    assert policy.stats().current_bytes == 0


@pytest.mark.parametrize("overrides", [False, True])
def test_a_graph_trains_as_eager_code_does_and_keeps_its_memory(torch, script, tmp_path, overrides):
    path = script(LOGGING) if overrides else TRAINING
    policy = cumr.torch.install(path, settings={"log": tmp_path / "log"})
    inputs = torch.randn(1024, 1024, device="cuda")
    eager, graphed = (torch.eye(1024, device="cuda").requires_grad_() for _ in range(2))

    def step(weights):
        (gradient,) = torch.autograd.grad((inputs @ weights).tanh().square().mean(), weights)
        weights.data -= 100 * gradient

    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        for weights in (eager, eager, eager, eager, graphed):
            step(weights)
    with torch.cuda.graph(graph, stream=side):
        step(graphed)
    torch.cuda.empty_cache()
    others = [bytes_tensor(size, 9) for size in (4, 4 * MIB) * 16]
    for _ in range(3):
        graph.replay()
    assert torch.equal(eager, graphed)
    assert all(bool((other == 9).all()) for other in others)
    assert policy.cache_usage().pending_bytes >= 4 * MIB
    del graph
    torch.cuda.synchronize()
    for _ in range(100):  # the driver says on a thread of its own that the graph is gone
        torch.cuda.empty_cache()
        if not policy.cache_usage().pending_bytes:
            break
        time.sleep(0.01)
    assert policy.cache_usage().pending_bytes == 0


def test_without_a_cache_a_capture_survives_a_recorded_free_and_refuses_to_allocate(torch, script):
    cumr.torch.install(script(POOL))
    counter, recorded = bytes_tensor(1, 0), bytes_tensor(64 * MIB)
    counter += 1
    recorded.record_stream(torch.cuda.Stream())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        del recorded
        with pytest.raises(RuntimeError, match="CUDA graph.*CachingMemoryResource"):
            bytes_tensor(1)
        counter += 1
    graph.replay()
    assert counter.item() == 2


def test_a_capture_survives_the_refusal_of_a_block_that_is_routed_past_the_cache(torch, script):
    cumr.torch.install(script(ROUTING))
    inputs = bytes_tensor(1, 1) + 0
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(RuntimeError, match="CUDA graph.*would outlive"):
            bytes_tensor(8 * MIB)
        outputs = inputs + 1
    torch.cuda.empty_cache()
    graph.replay()
    assert outputs.item() == 2


def test_what_the_guide_says_cannot_be_done_raises(torch):
    policy = cumr.torch.install()
    images, kernel = torch.ones(1, 1, 8, 8, device="cuda"), torch.ones(1, 1, 3, 3, device="cuda")
    torch.backends.cudnn.benchmark = True
    for action, message in (
        (lambda: cumr.torch.install(policy), "installed already"),
        (cumr.torch.mem_pool, "install has replaced"),
        (torch.cuda.MemPool, "(?i)support"),
        (torch.cuda.memory_allocated, "support"),
        (torch.cuda.memory._snapshot, "support"),
        (images.untyped_storage()._share_cuda_, "support"),
        (lambda: torch.conv2d(images, kernel), "support"),
    ):
        with pytest.raises(RuntimeError, match=message):
            action()


def test_an_exit_with_live_tensors_is_clean_twenty_times(script, tmp_path):
    code = """
import sys, cumr, torch
policy = cumr.torch.install(sys.argv[1], settings={"log": sys.argv[2]})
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
