"""Trains ResNet-50 and GPT-2 under PyTorch's allocator and under policies, and compares them.

    python spec/bench/training.py [POLICY]...

Each allocator has a process, and they take turns at the same steps, so that a drift in the clocks
hits all alike. The step ratio is the median over the rounds. It needs torchvision, transformers
and a GPU with 80 GB, and exits with 1 if a target is missed.
"""

import multiprocessing
import os
import random
import statistics
import sys
import time
from pathlib import Path

STEPS, ROUNDS = 8, 21  # in a round; the first round is not timed
MOST_STEP_RATIO = 1.02
MOST_FOOTPRINT_RATIO = {"gpt2": 0.70}
DEFAULT_POLICY = Path(__file__).parents[2] / "examples/training.lua"


def resnet50(torch):
    import torchvision

    model = torchvision.models.resnet50().cuda()

    def loss():
        images = torch.randn(128, 3, 224, 224, device="cuda")
        labels = torch.randint(1000, (128,), device="cuda")
        return torch.nn.functional.cross_entropy(model(images), labels)

    return torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9), loss


def gpt2(torch):
    import transformers

    transformers.logging.set_verbosity_error()
    with torch.device("cuda"):
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(use_cache=False))
    lengths = random.Random(0)

    def loss():
        tokens = torch.randint(50257, (8, lengths.randint(128, 1024)), device="cuda")
        return model(tokens, labels=tokens).loss

    return torch.optim.AdamW(model.parameters(), lr=1e-4), loss


def train(torch, build, policy, pipe):
    torch.manual_seed(0)
    optimizer, compute_loss = build(torch)
    while pipe.recv():
        losses = []
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(STEPS):
            with torch.autocast("cuda", torch.bfloat16):
                loss = compute_loss()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.detach())
        torch.cuda.synchronize()
        pipe.send(((time.perf_counter() - start) / STEPS, torch.stack(losses).tolist()))
    # Neither gives memory back unasked, so what it has now is the most that it had.
    return policy.cache_usage().reserved_bytes if policy else torch.cuda.memory_reserved()


def serve(script, pipe):
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    for name in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"):
        os.environ.pop(name, None)
    import gc

    import torch

    import cumr

    policy = script and cumr.torch.install(script)
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    for build in (resnet50, gpt2):
        footprint = train(torch, build, policy, pipe)
        gc.collect()
        torch.cuda.empty_cache()
        pipe.send(footprint)


def ask(pipe, goes_on):
    pipe.send(goes_on)
    return pipe.recv()


def measure(pipes):
    """For each allocator: its timed rounds, its losses and its footprint."""
    times, losses = {name: [] for name in pipes}, {name: [] for name in pipes}
    for number in range(ROUNDS):
        for name in list(pipes)[:: -1 if number % 2 else 1]:
            seconds, new_losses = ask(pipes[name], True)
            times[name].append(seconds)
            losses[name] += new_losses
    return {name: (times[name][1:], losses[name], ask(pipes[name], False)) for name in pipes}


def report(model, results):
    base_times, base_losses, base_footprint = results["PyTorch"]
    is_met = True
    for name, (times, losses, footprint) in results.items():
        ratios = sorted(own / base for own, base in zip(times, base_times, strict=True))
        step_ratio, footprint_ratio = statistics.median(ratios), footprint / base_footprint
        checks = {
            "losses": losses == base_losses,
            "step": step_ratio <= MOST_STEP_RATIO,
            "footprint": footprint_ratio <= MOST_FOOTPRINT_RATIO.get(model, float("inf")),
        }
        missed = [check for check, holds in checks.items() if not holds and name != "PyTorch"]
        is_met &= not missed
        print(
            f"{model:9}{name:16}"
            f" step {1000 * statistics.median(times):6.2f} ms, {step_ratio:.3f}"
            f" ({ratios[0]:.3f} to {ratios[-1]:.3f});"
            f" footprint {footprint >> 20:6} MiB, {footprint_ratio:.3f};"
            f" {len(losses)} losses from {losses[0]:.4f} to {losses[-1]:.4f},"
            f" {'the same' if checks['losses'] else 'different'}"
            + (f"; MISSED: {', '.join(missed)}" if missed else ""),
            flush=True,
        )
    return is_met


def main():
    scripts = {"PyTorch": None} | {
        Path(path).name: path for path in sys.argv[1:] or [DEFAULT_POLICY]
    }
    context, pipes = multiprocessing.get_context("spawn"), {}
    for name, script in scripts.items():
        pipes[name], theirs = context.Pipe()
        context.Process(target=serve, args=(script, theirs), daemon=True).start()
        theirs.close()  # so that a worker's death ends the wait for it
    outcomes = [report(model, measure(pipes)) for model in ("resnet50", "gpt2")]
    sys.exit(0 if all(outcomes) else 1)


if __name__ == "__main__":
    main()
