"""A job whose steps are timed, and whose results must not depend on the allocator."""

import gc
import hashlib
import os
import time

import torch


def digest(tensor):
    assert tensor.isfinite().all()
    return hashlib.sha256(tensor.cpu().flatten().view(torch.uint8).numpy()).hexdigest()[:16]


class Stepping:
    """A subclass has build(), and step(), which returns a tensor of its own."""

    steps_in_round = 2
    units_in_step = 1

    def __init__(self, is_graphed):
        self.is_graphed, self.results = is_graphed, []

    def warm_up(self):
        torch.use_deterministic_algorithms(True)
        torch.utils.deterministic.fill_uninitialized_memory = False
        torch.manual_seed(0)
        self.random = torch.Generator("cuda").manual_seed(0)  # apart from what a compilation draws
        with torch.device("cuda"):
            self.build()
        for _ in range(5):
            self.step()
        pools = {tuple(segment["segment_pool_id"]) for segment in torch.cuda.memory_snapshot()}
        assert bool(pools - {(0, 0)}) == self.is_graphed, "CUDA graphs are not used as intended"
        gc.collect()
        gc.disable()

    def time_round(self):
        """In microseconds. Every allocator's turn is on the same core."""
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
        torch.cuda.synchronize()
        start = time.perf_counter()
        results = [self.step() for _ in range(self.steps_in_round)]
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        self.results += [result.cpu() for result in results]
        return 1e6 * seconds / self.steps_in_round / self.units_in_step

    def digest(self):
        return digest(torch.stack(self.results))


class Training(Stepping):
    """A subclass has create(), which returns a model and its optimizer, and loss()."""

    def build(self):
        self.model, self.optimizer = self.create()
        self.forward = torch.compile(
            self.model, mode="reduce-overhead", disable=not self.is_graphed
        )

    def step(self):
        torch.compiler.cudagraph_mark_step_begin()
        with torch.autocast("cuda", torch.bfloat16):
            loss = self.loss()
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach().clone()
