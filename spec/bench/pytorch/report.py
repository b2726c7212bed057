"""The table of results, in the columns of run.lua."""

import math
import statistics

missed = []


def note(text):
    print("  " + text, flush=True)


def require(holds, failure):
    if not holds:
        missed.append(failure)
        note("MISSED: " + failure)


def row(label, figures, limit, ratio=None):
    """Sets cumr's figure beside the smaller of PyTorch's. The target is a ratio of at most limit."""
    ours, theirs = figures["cumr"], min(figures["default"], figures["expandable"])
    ratio = ratio or ours / theirs
    if ratio > limit:
        missed.append(label)
    verdict = "MISSED" if ratio > limit else "ok"
    print(f"{label:58} {ours:9.1f} {theirs:9.1f} {ratio:6.3f} {limit:7.3f} {verdict}")
    note(f"default {figures['default']:.1f}, expandable {figures['expandable']:.1f}")


def timed_row(label, rounds, limit):
    """The ratio is the median over the rounds, each against the same round of the faster mode."""
    medians = {name: statistics.median(times) for name, times in rounds.items()}
    faster = min("default", "expandable", key=medians.get)
    ratios = sorted(a / b for a, b in zip(rounds["cumr"], rounds[faster], strict=True))
    row(label, medians, limit, statistics.median(ratios))
    outside = max(0, math.floor(len(ratios) / 2 - math.sqrt(len(ratios))))  # by the sign test
    note(f"the ratio's 95% interval is {ratios[outside]:.3f} to {ratios[-1 - outside]:.3f}")
