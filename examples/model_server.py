"""Serves three models on a card that holds two. It reads requests such as "a 7", one a line:

    printf 'a 1\\nb 2\\nc 3\\na 4\\n' | python examples/model_server.py --budget 1.4GiB

models.lua decides which model sleeps. The answers are the same with no budget.
"""

import argparse
import sys
from pathlib import Path

import torch

import cumr

WIDTH, LAYERS, BATCH = 4096, 8, 16


class Model:
    """Its weights, its input and its graph's memory all have its tag, and so sleep together."""

    def __init__(self, policy: cumr.Policy, name: str) -> None:
        self.policy, self.tag = policy, f"models/{name}"
        torch.manual_seed(ord(name))
        with policy.awake(self.tag), cumr.tag(self.tag), torch.device("cuda"):
            self.layers = torch.nn.Sequential(
                *(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS))
            )
            self.input = torch.zeros(BATCH, WIDTH)
            self.layers(self.input)  # a graph needs a warm-up
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph):
                self.output = self.layers(self.input)

    def answer(self, number: float) -> float:
        with self.policy.awake(self.tag):
            self.input.fill_(number)
            self.graph.replay()
            return float(self.output.sum())


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve the models a, b and c, of 512 MiB each.")
    parser.add_argument("--budget", help="the device memory to use, such as 1.4GiB")
    budget = parser.parse_args().budget
    settings = {"budget": budget} if budget else {}
    policy = cumr.torch.install(Path(__file__).with_name("models.lua"), settings=settings)
    torch.set_grad_enabled(False)
    models = {name: Model(policy, name) for name in "abc"}
    for line in sys.stdin:
        name, number = line.split()
        print(f"{name}: {models[name].answer(float(number))!r}", flush=True)
        asleep = [each.tag for each in policy.sleepers() if each.is_asleep]
        print("asleep:", *asleep, file=sys.stderr)


if __name__ == "__main__":
    main()
