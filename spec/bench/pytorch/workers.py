"""A process for each allocator, which holds one job and calls its methods on request."""

import importlib
import multiprocessing
import os
import subprocess
import threading
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

ALLOCATORS = ("default", "expandable", "cumr")
VARIABLES = {
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
    "OMP_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
    "TORCHINDUCTOR_COMPILE_THREADS": "6",
    "TORCHINDUCTOR_DETERMINISTIC": "1",
    "TRANSFORMERS_VERBOSITY": "error",
}
COUNTED = "counted"  # in the place of a policy: PyTorch's own allocator, under cumr run

job = None
spawning = threading.Lock()


def _variables_of_cumr_run():
    command = Path(find_spec("cumr").origin).with_name("bin") / "cumr"
    listing = subprocess.check_output(
        [command, "run", "-q", "--limit", "64GiB", "env", "-0"], text=True
    )
    return dict(entry.split("=", 1) for entry in listing.split("\0") if entry)


def _load(allocator, name, options, policy):
    global job
    if allocator == "expandable":
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    import torch

    is_installed = allocator == "cumr" and policy != COUNTED
    if is_installed:
        import cumr

        cumr.torch.install(**policy or {})
    elif isinstance(policy, dict) and policy.get("settings", {}).get(
        "stacks"
    ):  # the peer records too
        torch.cuda.memory._record_memory_history(stacks="python", max_entries=100_000)
    assert torch.cuda.get_allocator_backend() == ("cumr" if is_installed else "native")
    if allocator == "cumr" and not is_installed:
        assert "libcumr_preload" in Path("/proc/self/maps").read_text()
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
        loads = []
        for name, worker in self._workers.items():
            with spawning:
                is_counted = name == "cumr" and policy == COUNTED
                with mock.patch.dict(os.environ, _variables_of_cumr_run() if is_counted else {}):
                    loads.append(worker.submit(_load, name, job_name, options, policy))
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
