"""A model of 3072 tensors and 8 GiB goes to the host and back: by a sleep, or with `to`.

Its argument is sleep, to, or pinned for `to` with non_blocking. The last two are under PyTorch's
own allocator. It prints the median milliseconds.
"""

import statistics
import sys
import time

import torch

import cumr

ROUNDS = 3


def make_model():
    layers = [torch.nn.Linear(1024, 1364, device="cuda") for _ in range(1536)]
    return torch.nn.Sequential(*layers)


def digest(model):
    return sum(float(parameter.double().sum()) for parameter in model.parameters())


def main(way):
    torch.set_grad_enabled(False)
    if way == "sleep":
        policy = cumr.torch.install()
        cumr.let_sleep("model")
    with cumr.tag("model"):
        model = make_model()
    before, times = digest(model), []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        if way == "sleep":
            policy.sleep("model")
            policy.wake("model")
        else:
            model.to("cpu", non_blocking=way == "pinned")
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
            model.to("cuda", non_blocking=way == "pinned")
            torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1000)
    assert digest(model) == before
    print("trip", statistics.median(times))


if __name__ == "__main__":
    main(sys.argv[1])
