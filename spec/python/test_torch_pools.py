"""Graphs and MemPool under cumr.torch.install, on a GPU."""

import ctypes
import subprocess

import pytest
from support import MIB, ROOT, TRAINING

import cumr

pytestmark = pytest.mark.gpu("torch")

TENANTS = ROOT / "examples/tenants.lua"
POLICIES = {
    "budget": {},
    "by_size": {"threshold": "2MiB"},
    "counting": {},
    "free_list": {},
    "guard": {},
    "pressure": {"limit": "160MiB"},
    "tenants": {"limit": "1GiB"},
    "training": {},
}


@pytest.fixture
def torch():
    import torch

    return torch


def filled(size, value=0):
    import torch

    return torch.full((size,), value, dtype=torch.uint8, device="cuda")


@pytest.mark.parametrize("name", POLICIES)
def test_a_graph_trains_as_eager_code_does_under_each_example(torch, name):
    policy = cumr.torch.install(ROOT / f"examples/{name}.lua", settings=POLICIES[name])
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
    before = policy.stats().current_bytes
    with torch.cuda.graph(graph, stream=side):
        step(graphed)
    torch.cuda.empty_cache()
    assert policy.stats().current_bytes >= torch.cuda.memory_allocated() + 8 * MIB
    others = [filled(size, 9) for size in (4, 4 * MIB) * 8]
    for _ in range(3):
        graph.replay()
    assert torch.equal(eager, graphed)
    assert all(bool((other == 9).all()) for other in others)
    del graph, others
    torch.cuda.empty_cache()
    assert policy.stats().current_bytes <= before


def test_a_captured_backward_pass_is_charged_to_the_tag_around_it(torch):
    policy = cumr.torch.install(TENANTS, settings={"limit.graph": "64MiB"})
    weights, graph = torch.ones(4 * MIB, device="cuda").requires_grad_(), torch.cuda.CUDAGraph()
    with cumr.tag("graph"), torch.cuda.graph(graph):
        with pytest.raises(torch.OutOfMemoryError, match="tag 'graph'"):
            filled(65 * MIB)
        (weights * 3).sum().backward()
    graph.replay()
    stats = policy.stats()
    assert stats.current_bytes - stats.by_tag["graph"].current_bytes < 17 * MIB
    assert stats.by_tag["graph"].current_bytes >= weights.grad.nbytes
    assert weights.grad.unique().tolist() == [3]


def test_a_capture_survives_the_free_of_a_recorded_tensor(torch):
    cumr.torch.install()
    counter, recorded = filled(1) + 0, filled(64 * MIB)
    graph, side, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(), torch.cuda.Stream()
    recorded.record_stream(side)
    recorded.record_stream(stream)
    with torch.cuda.graph(graph, stream=stream):
        del recorded
        inner = filled(MIB, 1)
        side.wait_stream(stream)
        with torch.cuda.stream(side):
            counter += inner[0]
        inner.record_stream(side)
        del inner
        filled(MIB, 7)
        stream.wait_stream(side)
    graph.replay()
    assert counter.item() == 1
    torch.cuda.empty_cache()
    assert torch.cuda.memory_stats()["active_bytes.all.current"] == torch.cuda.memory_allocated()


def test_graphed_callables_train(torch):
    cumr.torch.install()
    layers = tuple(torch.nn.Linear(256, 256).cuda() for _ in range(2))
    inputs = torch.randn(64, 256, device="cuda")
    expected = torch.autograd.grad(layers[1](layers[0](inputs)).sum(), layers[0].weight)
    samples = (inputs.clone(),), (inputs.clone().requires_grad_(),)
    first, second = torch.cuda.make_graphed_callables(layers, samples)
    second(first(inputs)).sum().backward()
    assert torch.equal(layers[0].weight.grad, expected[0])


def test_a_checkpoint_brings_a_pools_blocks_back(torch):
    cumr.torch.install()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tensors = [filled(size) for size in (5, 3 * MIB, 30 * MIB)]
    pool, addresses = graph.pool(), {tensor.data_ptr() for tensor in tensors}
    state, allocated = torch._C._cuda_getCheckpointState(0, pool), torch.cuda.memory_allocated()
    assert torch._C._cuda_checkPoolLiveAllocations(0, pool, addresses)
    del tensors
    assert not torch._C._cuda_checkPoolLiveAllocations(0, pool, addresses)
    torch._C._cuda_setCheckpointPoolState(0, state, [], [])
    assert torch._C._cuda_checkPoolLiveAllocations(0, pool, addresses)
    assert torch.cuda.memory_allocated() == allocated
    for address in addresses:
        torch.cuda.caching_allocator_delete(address)


def test_a_pool_lends_its_memory_when_the_quota_is_used_up(torch):
    cumr.torch.install(TRAINING, settings={"limit": "48MiB"})
    pool = torch.cuda.MemPool(use_on_oom=True)
    with torch.cuda.use_mem_pool(pool):
        address = filled(40 * MIB).data_ptr()
    assert filled(30 * MIB).data_ptr() == address
    assert pool.use_count() == 1


def test_a_pool_of_another_policy_is_beside_the_installed_one(torch):
    policy = cumr.torch.install()
    pool = cumr.torch.mem_pool(TRAINING, settings={"limit": "64MiB"})
    with torch.cuda.use_mem_pool(pool):
        tensor = filled(32 * MIB)
        with pytest.raises(torch.OutOfMemoryError, match="cumr: .*quota"):
            filled(40 * MIB)
    assert (pool.policy.stats().current_bytes, policy.stats().current_bytes) == (32 * MIB, 0)
    assert torch.cuda.memory_allocated() == tensor.nbytes


SOURCE = """
extern int cuMemAlloc_v2(void **, unsigned long), cuMemFree_v2(void *);
int segments;
void *get(unsigned long size) { void *p = 0; segments += !cuMemAlloc_v2(&p, size); return p; }
void put(void *p) { segments -= !cuMemFree_v2(p); }
"""


def test_a_pools_own_allocator_is_used_and_counted(torch, tmp_path):
    path = str(tmp_path / "source.so")
    command = "cc", "-shared", "-fPIC", "-o", path, "-xc", "-"
    subprocess.run(command, input=SOURCE, text=True, check=True)
    ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
    segments = ctypes.c_int.in_dll(ctypes.CDLL(path), "segments")
    cumr.torch.install()
    source = torch.cuda.memory.CUDAPluggableAllocator(path, "get", "put")
    pool = torch.cuda.MemPool(source.allocator())
    with torch.cuda.use_mem_pool(pool):
        tensors = [filled(size, 3) for size in (1, 2, 2 * MIB)]
        with pytest.raises(torch.OutOfMemoryError, match="pool's allocator"):
            filled(1 << 40)
    assert segments.value == len(pool.snapshot()) == 2
    assert torch.cuda.memory_reserved() == 22 * MIB
    assert tensors[1].tolist() == [3, 3]
    del tensors, pool
    assert segments.value == torch.cuda.memory_reserved() == 0
