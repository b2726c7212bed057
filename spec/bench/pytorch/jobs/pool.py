"""Captures a model at 16 batch sizes into one pool, as a server does."""

import torch
from torch import nn

from .stepping import digest

WIDTH, LAYERS, BATCHES = 2048, 4, range(8192, 0, -512)


class Job:
    def __init__(self, is_rising):
        self.batches = sorted(BATCHES, reverse=not is_rising)

    @torch.no_grad()
    def capture(self):
        """Returns the bytes that the graphs add to what is reserved."""
        torch.manual_seed(0)
        options = {"device": "cuda", "dtype": torch.bfloat16}
        self.model = nn.Sequential()
        for _ in range(LAYERS):
            self.model.append(nn.LayerNorm(WIDTH, **options))
            self.model.append(nn.Linear(WIDTH, 4 * WIDTH, **options)).append(nn.GELU())
            self.model.append(nn.Linear(4 * WIDTH, WIDTH, **options))
        self.inputs = torch.randn(max(BATCHES), WIDTH, **options)
        stream, pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            self.model(self.inputs[:8])
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        before, self.graphs = torch.cuda.memory_reserved(), {}
        for batch in self.batches:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), pool=pool, stream=stream):
                self.graphs[graph] = self.model(self.inputs[:batch])
        return torch.cuda.memory_reserved() - before

    def replay(self):
        for graph in self.graphs:
            graph.replay()
        return digest(torch.cat([output[::64] for output in self.graphs.values()]))
