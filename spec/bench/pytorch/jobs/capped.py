"""Trains GPT-2 on sequences of changing length under a cap, one model on each stream."""

import gc
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel

LENGTHS = (712, 933, 640, 858, 1001, 603, 777, 1024)


class Job:
    def __init__(self, stream_count, layers, batch):
        self.stream_count, self.batch, self.streams = stream_count, batch, None
        self.config = GPT2Config(n_layer=layers, use_cache=False)

    def train(self, cap):
        """Starts from nothing and leaves nothing. Returns None if the memory ran out."""
        self.streams = self.streams or [torch.cuda.Stream() for _ in range(self.stream_count)]
        total = torch.cuda.mem_get_info()[1]
        torch.cuda.set_per_process_memory_fraction(cap / total if cap else 1.0)
        torch.cuda.reset_peak_memory_stats()
        try:
            figures = self._run()
        except torch.OutOfMemoryError:
            figures = None
        torch.cuda.synchronize()
        gc.collect()
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.empty_cache()
        return figures

    def _run(self):
        learners = []
        for stream in self.streams:
            with torch.cuda.stream(stream), torch.device("cuda"):
                model = GPT2LMHeadModel(self.config)
            learners.append((stream, model, torch.optim.AdamW(model.parameters())))
        for _ in range(2):  # the second pass is timed
            torch.cuda.synchronize()
            start = time.perf_counter()
            for step in range(len(LENGTHS)):
                for index, (stream, model, optimizer) in enumerate(learners):
                    with torch.cuda.stream(stream):
                        self._step(model, optimizer, LENGTHS[(step + index) % len(LENGTHS)])
            torch.cuda.synchronize()
        return {
            "ms": 1e3 * (time.perf_counter() - start) / len(LENGTHS),
            "requested": torch.cuda.memory_stats()["requested_bytes.all.peak"],
            "reserved": torch.cuda.max_memory_reserved(),
        }

    def _step(self, model, optimizer, length):
        tokens = torch.randint(self.config.vocab_size, (self.batch, length), device="cuda")
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
