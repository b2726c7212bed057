"""cumr.torch.mem_pool, on a GPU."""

import pytest
from support import MIB, TRAINING

import cumr

pytestmark = pytest.mark.gpu("torch")


def test_pools_have_their_own_policies_beside_pytorchs_allocator():
    import torch

    outside = torch.ones(MIB, device="cuda")
    with pytest.raises(cumr.Error, match="install earlier"):
        cumr.torch.install()
    small = cumr.torch.mem_pool(TRAINING, settings={"limit": "64MiB"})
    large = cumr.torch.mem_pool(TRAINING)
    with torch.cuda.use_mem_pool(small):
        with pytest.raises(torch.OutOfMemoryError, match="cumr: (?i:.*quota)"):
            torch.ones(32 * MIB, device="cuda")
        first = torch.ones(8 * MIB, device="cuda")
    with torch.cuda.use_mem_pool(large):
        second = torch.ones(32 * MIB, device="cuda")
    assert [pool.policy.stats().current_bytes for pool in (small, large)] == [32 * MIB, 128 * MIB]
    assert torch.cuda.memory_allocated() == (4 + 32 + 128) * MIB
    assert [tensor.sum().item() / MIB for tensor in (outside, first, second)] == [1, 8, 32]


@pytest.mark.parametrize("is_installed", [False, True])
def test_a_segment_is_not_reused_while_a_kernel_still_reads_it(is_installed):
    import torch

    if is_installed:
        cumr.torch.install()
    policy, side = cumr.Policy(TRAINING), torch.cuda.Stream()
    copy = torch.zeros(8 * MIB, device="cuda")
    torch.cuda.synchronize()
    pool = cumr.torch.mem_pool(policy)
    with torch.cuda.stream(side):
        with torch.cuda.use_mem_pool(pool):
            tensor = torch.ones(8 * MIB, device="cuda")
        torch.cuda._sleep(500_000_000)
        copy.copy_(tensor)
    address = tensor.data_ptr()
    del tensor, pool
    torch.cuda.empty_cache()
    assert policy.stats().current_bytes == 0
    pool = cumr.torch.mem_pool(policy)
    with torch.cuda.use_mem_pool(pool):
        assert (other := torch.full((8 * MIB,), 2.0, device="cuda")).data_ptr() == address
    torch.cuda.synchronize()
    assert (copy.max().item(), other.min().item()) == (1, 2)


def test_a_graph_takes_its_memory_from_a_policy_with_no_cache(script):
    import torch

    pool = cumr.torch.mem_pool(script("return cumr.DeviceMemoryResource:new(env.device, {})"))
    inputs, graph = torch.ones(MIB, device="cuda") * 1 + 0, torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool.id):
        outputs = inputs * 2 + 1
    assert pool.policy.stats().current_bytes >= 8 * MIB
    inputs.fill_(5)
    graph.replay()
    assert outputs.unique().tolist() == [11]
