"""What PyTorch's users do every day, under cumr.torch.install."""

import copy
import ctypes
import gc
import os
import time

import pytest
from support import GIB, MIB, python

import cumr

needs = pytest.mark.gpu
pytestmark = needs("torch")


@pytest.fixture
def torch():
    import torch

    return torch


def install():
    """A fixture would also run in the process that only starts the test's own."""
    import torch

    policy = cumr.torch.install()
    assert torch.cuda.get_allocator_backend() == "cumr"
    torch.manual_seed(0)
    return policy


def bytes_tensor(size):
    import torch

    return torch.empty(size, dtype=torch.uint8, device="cuda")


def tiny_gpt2():
    import transformers

    shape = {"n_layer": 2, "n_head": 4, "n_embd": 64, "vocab_size": 512, "initializer_range": 0.2}
    config = transformers.GPT2Config(**shape, bos_token_id=None, eos_token_id=None)
    return transformers.GPT2LMHeadModel(config).eval()


def perceptron():
    from torch import nn

    return nn.Sequential(nn.Linear(96, 256), nn.Tanh(), nn.Linear(256, 96)).cuda()


def gradients(model, inputs):
    model.zero_grad()
    model(inputs).square().mean().backward()
    return [parameter.grad.to("cpu", copy=True) for parameter in model.parameters()]


def test_the_figures_follow_a_tensor_and_keep_its_peak_until_a_reset(torch):
    install()
    cuda, size = torch.cuda, 48 * MIB
    tensor = bytes_tensor(size)
    assert cuda.memory_allocated() == size <= cuda.memory_reserved() < 2 * size
    stats = cuda.memory_stats()
    assert stats["requested_bytes.all.current"] == stats["active_bytes.all.current"] == size
    assert stats["allocation.all.current"] == 1
    assert f"{size >> 10} KiB" in cuda.memory_summary()
    del tensor
    assert (cuda.memory_allocated(), cuda.max_memory_allocated()) == (0, size)
    cuda.reset_peak_memory_stats()
    assert cuda.max_memory_allocated() == 0


def test_torch_accelerator_counts_and_empties_the_same_memory(torch):
    policy = install()
    tensor = bytes_tensor(320 * MIB)
    assert torch.accelerator.memory_allocated() == tensor.nbytes
    del tensor
    assert torch.accelerator.max_memory_allocated() == 320 * MIB
    assert torch.accelerator.memory_reserved() >= 320 * MIB
    torch.accelerator.empty_cache()
    assert torch.accelerator.memory_reserved() == policy.cache_usage().reserved_bytes == 0


def test_a_memory_fraction_caps_what_is_reserved_until_it_is_lifted(torch):
    install()
    fraction = GIB / torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction(fraction)
    assert torch.cuda.get_per_process_memory_fraction() == pytest.approx(fraction)
    bytes_tensor(600 * MIB)
    kept = bytes_tensor(900 * MIB)
    with pytest.raises(torch.OutOfMemoryError):
        bytes_tensor(200 * MIB)
    assert kept.nbytes <= torch.cuda.max_memory_reserved() <= GIB
    assert torch.cuda.memory_stats()["num_ooms"] == 1
    torch.cuda.set_per_process_memory_fraction(1.0)
    assert bytes_tensor(2 * GIB).fill_(3)[-1].item() == 3


def test_the_history_has_a_tensors_life_and_the_stack_that_made_it(torch):
    install()
    torch.cuda.memory._record_memory_history(stacks="python")
    dropped, kept = bytes_tensor(6 * MIB), bytes_tensor(10 * MIB)
    address = dropped.data_ptr()
    del dropped
    snapshot = torch.cuda.memory._snapshot()
    events = [
        event
        for event in snapshot["device_traces"][0]
        if event.get("addr") == address and not event["action"].startswith("segment")
    ]
    assert [event["action"] for event in events] == ["alloc", "free_requested", "free_completed"]
    assert events[0]["size"] == 6 * MIB
    blocks = [block for segment in snapshot["segments"] for block in segment["blocks"]]
    (live,) = (block for block in blocks if block["state"] == "active_allocated")
    assert (live["address"], live["requested_size"]) == (kept.data_ptr(), kept.nbytes)
    for record in (events[0], live):
        assert "bytes_tensor" in [frame["name"] for frame in record["frames"]]


def test_the_profiler_sees_an_allocation_and_its_free(torch):
    install()
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        bytes_tensor(24 * MIB)
    usage = {row.key: row.self_device_memory_usage for row in profile.key_averages()}
    assert (usage["aten::empty"], usage["[memory]"]) == (24 * MIB, -24 * MIB)


def test_a_convolution_is_right_under_cudnn_benchmark(torch):
    install()
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    layer, images = torch.nn.Conv2d(12, 24, 5), torch.randn(4, 12, 48, 48)
    expected = gradients(layer, images)
    torch.testing.assert_close(gradients(layer.cuda(), images.cuda()), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_a_compiled_model_has_the_gradients_of_the_eager_one(torch, mode):
    install()
    eager = perceptron()
    compiled = torch.compile(copy.deepcopy(eager), mode=mode)
    for _ in range(5):
        inputs = torch.randn(32, 96, device="cuda")
        torch.compiler.cudagraph_mark_step_begin()
        torch.testing.assert_close(gradients(compiled, inputs), gradients(eager, inputs))
    pools = {tuple(segment["segment_pool_id"]) for segment in torch.cuda.memory_snapshot()}
    assert len(pools - {(0, 0)}) == (mode == "reduce-overhead")


def test_reduce_overhead_records_a_new_branch_beside_the_live_output_of_a_replay(torch):
    """The new graph is recorded in the pool as a checkpoint has it after the first graph."""
    install()
    first, second, third = (
        torch.compile(function, mode="reduce-overhead")
        for function in (lambda x: x + 1, lambda x: x * 2, lambda x: x * -3)
    )
    for number, (branch, factor) in enumerate(([(second, 2)] * 4 + [(third, -3)] * 4) * 2):
        torch.compiler.cudagraph_mark_step_begin()
        middle = first(torch.full((MIB,), float(number), device="cuda"))
        last = branch(middle)
        assert middle.unique().tolist() == [number + 1]
        assert last.unique().tolist() == [factor * (number + 1)]
        del middle, last
    assert torch._inductor.cudagraph_trees.get_manager(0).debug_checkpointing_counter > 0


def test_sixteen_graphs_in_one_pool_share_their_temporary(torch):
    policy = install()
    values, pool = torch.zeros(32 * MIB, device="cuda"), torch.cuda.graph_pool_handle()
    graphs = [torch.cuda.CUDAGraph() for _ in range(16)]
    for number, graph in enumerate(graphs):
        with torch.cuda.graph(graph, pool=pool):
            values.copy_(values + number)
    assert 2 * values.nbytes <= torch.cuda.memory_reserved() < 3 * values.nbytes
    assert 2 * values.nbytes <= policy.stats().peak_bytes < 3 * values.nbytes
    for graph in graphs:
        graph.replay()
    assert values.min().item() == values.max().item() == sum(range(16))


@pytest.mark.parametrize("memory", ["tensor", "workspace"])
def test_a_pool_keeps_what_a_dropped_graph_allocated_for_the_graph_that_remains(torch, memory):
    install()
    wide = torch.ones(32, 256 << 10, device="cuda")  # cuBLAS splits this product in its workspace
    tall = wide.t().contiguous()
    product, scratch = wide @ tall, []

    def work():
        if memory == "workspace":
            torch.mm(wide, tall, out=product)
            return
        if not scratch:
            scratch.append(bytes_tensor(32 * MIB))
        scratch[0].fill_(1)

    pool, graphs = torch.cuda.graph_pool_handle(), [torch.cuda.CUDAGraph() for _ in range(2)]
    for graph in graphs:
        with torch.cuda.graph(graph, pool=pool):
            work()
    del graphs[0], scratch[:]
    gc.collect()
    torch.cuda.synchronize()
    time.sleep(0.25)  # the driver says on a thread of its own that a graph is gone
    bystanders = [bytes_tensor(8 * MIB).fill_(7) for _ in range(24)]
    graphs[0].replay()
    assert [int((tensor != 7).sum()) for tensor in bystanders] == [0] * 24


def test_a_mem_pool_keeps_its_freed_memory_to_itself_until_it_is_gone(torch):
    policy = install()
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        address = bytes_tensor(40 * MIB).data_ptr()
    assert policy.stats().peak_bytes >= 40 * MIB
    outside = bytes_tensor(40 * MIB)
    with torch.cuda.use_mem_pool(pool):
        inside = bytes_tensor(40 * MIB).fill_(5)
    assert inside.data_ptr() == address != outside.data_ptr()
    assert inside[-1].item() == 5
    assert sum(segment["allocated_size"] for segment in pool.snapshot()) == inside.nbytes
    del inside, outside, pool
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == policy.stats().current_bytes == 0


def square_in_rank(_rank, tensor):
    tensor.square_().cpu()


def test_a_spawned_child_changes_its_parents_tensor(torch):
    install()
    tensor = torch.arange(1000, device="cuda")
    torch.multiprocessing.spawn(square_in_rank, (tensor,))
    assert tensor.tolist() == [number**2 for number in range(1000)]


def test_distributed_data_parallel_over_nccl_has_the_plain_gradients(torch, tmp_path):
    install()
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("nccl", f"file://{tmp_path}/store", rank=0, world_size=1)
    plain, inputs = perceptron(), torch.randn(32, 96, device="cuda")
    parallel = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(plain))
    for _ in range(3):  # it lays its buckets out anew after the first step
        torch.testing.assert_close(gradients(parallel, inputs), gradients(plain, inputs))
    torch.distributed.destroy_process_group()


@needs("torch", "transformers")
def test_generate_gives_the_tokens_that_it_gives_on_the_cpu(torch):
    install()
    model, prompt = tiny_gpt2().double(), torch.tensor([[5, 8, 13, 21]])
    expected = model.generate(prompt, max_new_tokens=12).tolist()
    assert len(set(expected[0])) > 6
    assert model.cuda().generate(prompt.cuda(), max_new_tokens=12).tolist() == expected


@needs("torch", "transformers", "accelerate")
def test_an_automatic_device_map_loads_a_model_onto_the_gpu(torch, tmp_path):
    policy = install()
    saved = tiny_gpt2()
    saved.save_pretrained(tmp_path)
    loaded = type(saved).from_pretrained(tmp_path, device_map="auto")
    assert {parameter.device.type for parameter in loaded.parameters()} == {"cuda"}
    assert policy.stats().total_bytes > 0
    torch.testing.assert_close(loaded.state_dict(), saved.state_dict(), check_device=False)


@needs("torch", "transformers", "accelerate")
def test_the_transformers_trainer_learns_and_reports_its_memory(torch, tmp_path):
    install()
    import transformers

    tokens = torch.randperm(24)
    options = transformers.TrainingArguments(
        str(tmp_path),
        max_steps=10,
        learning_rate=3e-3,
        logging_steps=1,
        save_strategy="no",
        skip_memory_metrics=False,
        report_to=[],
    )
    rows = [{"input_ids": tokens, "labels": tokens}] * 16
    trainer = transformers.Trainer(tiny_gpt2(), options, train_dataset=rows)
    assert trainer.train().metrics["train_mem_gpu_peaked_delta"] > 0
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert losses[-1] < 0.7 * losses[0]


@needs("torch", "lightning")
def test_lightning_fits_a_model_on_the_gpu(torch, tmp_path):
    policy = install()
    import lightning
    from lightning.pytorch.plugins.environments import LightningEnvironment

    class Line(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.slope = torch.nn.Parameter(torch.zeros(()))

        def training_step(self, batch):
            return (self.slope * batch - 3 * batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.25)

    quiet = {"logger": False, "enable_checkpointing": False, "default_root_dir": tmp_path}
    one_process = LightningEnvironment()  # or it would start MPI to look for a cluster
    trainer = lightning.Trainer(accelerator="cuda", max_epochs=1, plugins=one_process, **quiet)
    trainer.fit(line := Line(), torch.utils.data.DataLoader(torch.ones(20)))
    assert line.slope.item() == pytest.approx(3, abs=1e-4)
    assert policy.stats().total_count > 20


def test_a_device_side_assert_costs_at_most_one_line_of_cumrs():
    code = """
import cumr, torch
cumr.torch.install()
with torch.cuda.stream(torch.cuda.Stream()):
    tensors = [torch.zeros(size, device="cuda") for size in (100, 1 << 20) * 200]
tensors[0][torch.full((1,), 100, device="cuda")].cpu()
"""
    result = python(code)
    assert result.returncode == 1 and "device-side assert" in result.stderr, result.stderr
    assert sum(line.startswith("cumr") for line in result.stderr.splitlines()) <= 1, result.stderr


@pytest.mark.parametrize("size", [512, 64 * MIB])
def test_a_tensors_pages_serve_rdma_and_can_be_exported(size):
    install()
    tensor, driver = bytes_tensor(size), ctypes.CDLL("libcuda.so.1")
    address, value = ctypes.c_uint64(tensor.data_ptr()), ctypes.c_int()
    device_has_rdma, pointer_has_rdma, posix_fd = 110, 15, 1
    tensor.zero_()  # which makes the context current
    assert driver.cuDeviceGetAttribute(ctypes.byref(value), device_has_rdma, 0) == 0
    flag = ctypes.c_uint64()
    assert driver.cuPointerGetAttribute(ctypes.byref(flag), pointer_has_rdma, address) == 0
    assert flag.value == value.value
    page, no_flags = ctypes.c_uint64(), ctypes.c_uint64()
    assert driver.cuMemRetainAllocationHandle(ctypes.byref(page), address) == 0
    assert driver.cuMemExportToShareableHandle(ctypes.byref(value), page, posix_fd, no_flags) == 0
    os.close(value.value)
    assert driver.cuMemRelease(page) == 0
