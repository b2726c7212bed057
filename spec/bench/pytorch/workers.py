"""A process for each allocator, which holds one job and calls its methods on request."""

import importlib
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

ALLOCATORS = ("default", "expandable", "cumr")
VARIABLES = {
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
    "OMP_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
    "TORCHINDUCTOR_COMPILE_THREADS": "6",
    "TORCHINDUCTOR_DETERMINISTIC": "1",
    "TRANSFORMERS_VERBOSITY": "error",
}

job = None


def _load(allocator, name, options, policy):
    global job
    if allocator == "expandable":
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    import torch

    if allocator == "cumr":
        import cumr

        cumr.torch.install(**policy or {})
    assert torch.cuda.get_allocator_backend() == ("cumr" if allocator == "cumr" else "native")
    job = importlib.import_module("jobs." + name).Job(**options)


def _call(method, arguments):
    return getattr(job, method)(*arguments)


class Trio:
    def __init__(self):
        for name in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"):
            os.environ.pop(name, None)
        os.environ.update(VARIABLES)
        context = multiprocessing.get_context("spawn")
        self._workers = {name: ProcessPoolExecutor(1, context) for name in ALLOCATORS}

    def load(self, job_name, policy=None, **options):
        """Makes the Job of that module in jobs/, which does not use the GPU before it is called."""
        workers = self._workers.items()
        loads = [worker.submit(_load, name, job_name, options, policy) for name, worker in workers]
        for future in loads:
            future.result()

    def one(self, allocator, method, *arguments):
        return self._workers[allocator].submit(_call, method, arguments).result()

    def at_once(self, method, *arguments, allocators=ALLOCATORS):
        calls = {name: self._workers[name].submit(_call, method, arguments) for name in allocators}
        return {name: future.result() for name, future in calls.items()}

    def in_turns(self, count, method, *arguments):
        """Short turns in a changing order, so that a drift in the clocks hits all alike."""
        results = {name: [] for name in ALLOCATORS}
        for number in range(count):
            for name in (ALLOCATORS * 2)[number % 3 :][:3]:
                results[name].append(self.one(name, method, *arguments))
        return results

    def close(self):
        for worker in self._workers.values():
            worker.shutdown()
