"""Programs that know no cumr, for test_run.py: python unaware.py FRAMEWORK [fill].

Each prints a digest of its results. With fill it then takes blocks until one is refused, and prints
what the device seemed to have, how many fitted, and what the process really held before and after.
"""

import hashlib
import json
import os
import sys

import numpy
import pynvml

BLOCK = 128 << 20


def really_held():
    pynvml.nvmlInit()
    device = pynvml.nvmlDeviceGetHandleByIndex(0)
    processes = pynvml.nvmlDeviceGetComputeRunningProcesses(device)
    return sum(process.usedGpuMemory for process in processes if process.pid == os.getpid())


def with_torch():
    import torch
    import torch.distributed as dist

    torch.manual_seed(0)
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    model = torch.nn.Sequential(*[torch.nn.Linear(512, 512) for _ in range(3)]).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    batch, side, graph = torch.randn(64, 512).cuda(), torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def step():
        model(batch).square().mean().backward()
        for parameter in model.parameters():
            dist.all_reduce(parameter.grad)
        optimizer.step()
        optimizer.zero_grad()

    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        step()
    for _ in range(5):
        graph.replay()
    result = model(batch).detach().cpu().numpy()
    graph.reset()
    dist.destroy_process_group()
    assert torch.cuda.get_device_properties(0).total_memory == torch.cuda.mem_get_info()[1]
    return (
        result,
        torch.cuda.mem_get_info,
        lambda: torch.empty(BLOCK, dtype=torch.uint8, device="cuda"),
        torch.OutOfMemoryError,
    )


def with_cupy():
    import cupy

    values = cupy.asarray(numpy.random.default_rng(0).random((512, 512), numpy.float32))
    result = cupy.sort(values @ values).get()
    return (
        result,
        cupy.cuda.runtime.memGetInfo,
        lambda: cupy.empty(BLOCK, cupy.uint8),
        cupy.cuda.memory.OutOfMemoryError,
    )


def with_jax():
    import jax
    from cuda.bindings import runtime

    assert jax.default_backend() == "gpu"
    values = jax.numpy.arange(1 << 20) * 7919 % 1009
    result = numpy.asarray(jax.jit(jax.numpy.cumsum)(values))
    source = numpy.zeros(BLOCK, numpy.uint8)
    return (
        result,
        lambda: runtime.cudaMemGetInfo()[1:],
        lambda: jax.device_put(source).block_until_ready(),
        (jax.errors.JaxRuntimeError, ValueError),
    )


def with_numba():
    numpy.row_stack = numpy.vstack  # which numba-cuda needs, and NumPy 2.5 has removed
    from numba import cuda

    @cuda.jit
    def square(values):
        values[cuda.grid(1)] **= 2

    values = cuda.to_device(numpy.arange(4096, dtype=numpy.float32))
    square[32, 128](values)
    return (
        values.copy_to_host(),
        cuda.current_context().get_memory_info,
        lambda: cuda.device_array(BLOCK, numpy.uint8),
        Exception,  # its class differs between releases
    )


def main():
    result, memory_info, allocate, refusal = globals()["with_" + sys.argv[1]]()
    report = {"digest": hashlib.sha256(result.tobytes()).hexdigest()}
    if "fill" in sys.argv:
        (free, total), blocks = memory_info(), []
        report |= {"total": total, "counted": total - free, "held_before": really_held()}
        try:
            while len(blocks) < 100:
                blocks.append(allocate())
        except refusal as error:
            report["error"] = str(error)
        device = pynvml.nvmlDeviceGetHandleByIndex(0)
        report |= {"bytes": len(blocks) * BLOCK, "held": really_held()}
        report["nvml_total"] = pynvml.nvmlDeviceGetMemoryInfo(device).total
    print(json.dumps(report))


main()
