"""A PyTorch job whose memory comes in bursts. Two of them share a budget that holds one burst:

    cumr limit demo 9.6GiB
    CUMR_GROUP=demo python -m cumr.torch examples/take_turns.py 0 &
    CUMR_GROUP=demo python -m cumr.torch examples/take_turns.py 1

Job 0 works in the even turns of the clock, and job 1 in the odd ones. It knows nothing of cumr.
"""

import argparse
import time

import torch

GIB = 1 << 30


def work(gibibytes: int) -> float:
    layers = [torch.ones(GIB // 4, device="cuda") for _ in range(gibibytes)]
    return sum(float(layer.mean()) for layer in layers)


def main() -> None:
    parser = argparse.ArgumentParser(description="Use the GPU in every other turn of the clock.")
    parser.add_argument("job", type=int, choices=(0, 1))
    parser.add_argument("--gibibytes", type=int, default=8, help="the size of a burst")
    parser.add_argument("--turns", type=int, default=6)
    parser.add_argument("--seconds", type=float, default=1.5, help="the length of a turn")
    options = parser.parse_args()
    torch.zeros(1, device="cuda")
    for turn in range(options.turns):
        time.sleep((options.job * options.seconds - time.time()) % (2 * options.seconds))
        print(f"job {options.job}, turn {turn}: {work(options.gibibytes):.0f} GiB", flush=True)


if __name__ == "__main__":
    main()
