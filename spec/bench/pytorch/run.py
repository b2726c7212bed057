"""Compares PyTorch under cumr with PyTorch's own allocator, in both of its modes.

    python spec/bench/pytorch/run.py [PART]...

It needs the installed package, torchvision, transformers, a C++ compiler and a GPU of 80 GB to
itself. CUMR_POLICY names a policy for cumr's side. It exits with 1 if a target is missed.
"""

import os
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import parts
import report
from workers import COUNTED, Trio

OVERRIDES = {
    "policy": Path(__file__).parent.parent / "scripted_policy.lua",
    "settings": {"script": "both"},
}
STACKS = {
    "policy": Path(__file__).parent.parent / "cache_policy.lua",
    "settings": {"trace": os.devnull, "stacks": "yes"},
}

# A part is a generator. All run side by side up to their first yield, and again up to their
# second; what follows has the machine to itself. Those that hold memory meanwhile end first.
PARTS = {
    "gpt2-graphed": parts.steps("gpt2", "GPT-2 step", is_graphed=True),
    "resnet50-graphed": parts.steps("resnet50", "ResNet-50 step", is_graphed=True),
    "generate-graphed": parts.steps("generate", "a token of generate", is_graphed=True),
    "gpt2": parts.steps("gpt2", "GPT-2 step", is_graphed=False),
    "gpt2-overrides": parts.steps("gpt2", "GPT-2 step, both overrides", False, OVERRIDES),
    "gpt2-stacks": parts.steps("gpt2", "GPT-2 step, both recording stacks", False, STACKS),
    "gpt2-counted": parts.steps("gpt2", "GPT-2 step, under cumr run", False, COUNTED),
    "resnet50": parts.steps("resnet50", "ResNet-50 step", is_graphed=False),
    "generate": parts.steps("generate", "a token of generate", is_graphed=False),
    "pairs": parts.pairs,
    "pool": parts.pool("largest first", is_rising=False),
    "pool-rising": parts.pool("smallest first", is_rising=True),
    "cap": parts.smallest_cap("GPT-2", stream_count=1, layers=12, batch=8),
    "cap-streams": parts.smallest_cap("4 GPT-2s on 4 streams", stream_count=4, layers=4, batch=4),
}


def run(name, trio):
    try:
        yield from PARTS[name](trio)
    except Exception:  # noqa: BLE001 - the other parts go on
        traceback.print_exc()
        report.require(False, f"{name} did not finish")
    finally:
        trio.close()


def main(names):
    if set(names) - set(PARTS):
        sys.exit(f"{__doc__}\nThe parts: {' '.join(PARTS)}")
    start = time.monotonic()
    running = [run(name, Trio()) for name in PARTS if name in names or not names]
    with ThreadPoolExecutor(len(running)) as threads:
        for stage in ("compiled and searched", "warm"):
            list(threads.map(lambda part: next(part, None), running))
            report.note(f"{stage} after {time.monotonic() - start:.0f} s")
    for part in running:
        next(part, None)
    report.note(f"done after {time.monotonic() - start:.0f} s")
    sys.exit(1 if report.missed else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
