"""What each part asks of its three processes, and its targets."""

import tempfile

import report
from workers import ALLOCATORS, COUNTED

MIB = 1 << 20
STEP_ROUNDS, PAIR_ROUNDS = 30, 9
CAP_STEPS, MOST_CAP = 200, 3  # a cap is searched in 200ths of the peak, up to 3 times the peak


def require_same(results):
    same = results["cumr"] == results["default"] == results["expandable"]
    report.require(same, f"the results differ: {results}")


def steps(job, label, is_graphed, policy=None):
    def part(trio):
        trio.load(job, policy, is_graphed=is_graphed)
        if is_graphed:
            trio.one("default", "warm_up")
        yield
        if is_graphed:  # from the inductor's cache, so that all run the same kernels
            trio.at_once("warm_up", allocators=("expandable", "cumr"))
        yield
        if not is_graphed:
            trio.at_once("warm_up")
        rounds = trio.in_turns(STEP_ROUNDS, "time_round")
        if policy == COUNTED:  # the peer is the same program alone
            rounds["expandable"] = rounds["default"]
        report.timed_row(f"{label}{', reduce-overhead' * is_graphed} / PyTorch, us", rounds, 1.01)
        require_same(trio.at_once("digest"))

    return part


def pairs(trio):
    trio.load("pairs")
    with tempfile.TemporaryDirectory() as folder:
        trio.one("default", "build", library := folder + "/pairs.so")
        trio.at_once("open", library)
    yield
    yield
    for threads, label, limit in ((1, "1 thread", 1 / 2), (8, "slowest of 8 threads", 1 / 20)):
        rounds = trio.in_turns(PAIR_ROUNDS, "time_round", threads)
        report.timed_row(f"1 KiB pair through c10, {label} / PyTorch, ns", rounds, limit)


def pool(label, is_rising):
    def part(trio):
        trio.load("pool", is_rising=is_rising)
        yield
        yield
        reserved = {name: size / MIB for name, size in trio.at_once("capture").items()}
        report.row(f"16 graphs in one pool, {label} / PyTorch, MiB reserved", reserved, 1.05)
        require_same(trio.at_once("replay"))

    return part


def smallest_cap(label, **shape):
    def part(trio):
        def train(allocator, cap_steps):
            return trio.one(allocator, "train", peak * cap_steps // CAP_STEPS)

        def search(allocator):
            fails, fits = CAP_STEPS - 1, CAP_STEPS + 7
            while not train(allocator, fits):
                assert fits < MOST_CAP * CAP_STEPS, f"{allocator} fits under no cap"
                fails, fits = fits, fits + 2 * (fits - fails)
            while fits - fails > 1:
                middle = (fails + fits) // 2
                fails, fits = (fails, middle) if train(allocator, middle) else (middle, fits)
            return fits

        trio.load("capped", **shape)
        peak = trio.one("expandable", "train", None)["requested"]
        caps = {name: search(name) for name in ALLOCATORS}
        yield
        yield
        runs = {}
        for name in ALLOCATORS:
            while not (run := train(name, caps[name])):  # streams interleave differently now
                assert caps[name] < MOST_CAP * CAP_STEPS, f"{name} fits under no cap"
                caps[name] += 1
            runs[name] = run
        sizes = {name: peak * caps[name] // CAP_STEPS for name in ALLOCATORS}
        in_mib = {name: size / MIB for name, size in sizes.items()}
        report.row(f"{label}, smallest cap / PyTorch, MiB", in_mib, float("inf"))
        for name, run in runs.items():
            report.note(
                f"{name}: {caps[name] / CAP_STEPS:.3f} times the peak of {peak // MIB} MiB,"
                f" {run['ms']:.1f} ms a step"
            )
            if run["reserved"] > sizes[name]:
                report.note(f"{name} reserved {run['reserved'] // MIB} MiB, more than its cap")
        report.require(runs["cumr"]["reserved"] <= sizes["cumr"], "cumr passed its cap")
        report.note(f"expandable, no cap: {trio.one('expandable', 'train', None)['ms']:.1f} ms")

    return part
