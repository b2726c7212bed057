"""cumr.cupy.install, on a GPU."""

import gc

import pytest
from support import LOGGING, MIB, TRAINING, python

import cumr

pytestmark = pytest.mark.gpu("cupy")


def test_arrays_pass_the_overrides_whose_failures_are_raised(script, tmp_path):
    import cupy

    policy = cumr.cupy.install(script(LOGGING), settings={"log": tmp_path / "log"})
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="13 bytes.*thirteen is unlucky"):
        cupy.empty(13, "uint8")
    with pytest.raises(cumr.Error, match="seventeen is a bug"):
        cupy.empty(17, "uint8")
    assert cupy.empty(0).tolist() == []
    with cumr.tag("small"):
        assert cupy.zeros(3, "uint8").tolist() == [0, 0, 0]
    assert (tmp_path / "log").read_text() == "allocate 3\ndeallocate 3\n"
    assert cupy.sort(cupy.arange(MIB)[::-1])[:3].tolist() == [0, 1, 2]
    assert (policy.stats().current_bytes, policy.stats().by_tag["small"].total_bytes) == (0, 3)
    assert cupy.get_default_memory_pool().total_bytes() == 0


def test_an_array_is_freed_on_its_stream_even_from_a_cycle_with_it(tmp_path):
    import cupy

    policy = cumr.cupy.install(TRAINING, settings={"limit": "6MiB", "trace": tmp_path / "trace"})
    gc.disable()
    cycle = [cupy.cuda.Stream(non_blocking=True)]
    with cycle[0]:
        cycle += cupy.zeros(4 * MIB, "uint8"), cycle
    side = cycle[0].ptr
    del cycle
    cupy.empty(4 * MIB, "uint8")  # fits once the cycle is collected
    policy.flush_trace()
    rows = [line.split(",") for line in (tmp_path / "trace").read_text().splitlines()[1:]]
    assert [(row[2], int(row[5], 16)) for row in rows] == [
        ("allocate", side),
        ("allocate failure", 0),
        ("free", side),
        ("allocate", 0),
        ("free", 0),
    ]


def test_a_capture_allocates_from_a_cache_and_is_refused_without_one(script):
    import cupy

    policy = cumr.cupy.install(TRAINING)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        inputs = cupy.ones(MIB) * 1 + 0
        stream.begin_capture()
        outputs = inputs * 2 + 1
        graph = stream.end_capture()
        others = [cupy.zeros(MIB) for _ in range(4)]
        graph.launch()
        assert outputs.sum() == 3 * MIB and not any(other.any() for other in others)

        policy.reload(script("return cumr.SynchronousMemoryResource:new(env.device)"))
        stream.begin_capture()
        with pytest.raises(cumr.Error, match="CachingMemoryResource"):
            cupy.empty(1)
        stream.end_capture()


@pytest.mark.gpu("cupy", "torch")
def test_one_quota_covers_cupy_and_pytorch_and_the_exit_is_clean():
    code = """
import sys, cumr, cupy, torch
policy = cumr.cupy.install(cumr.torch.install(sys.argv[1]))
with cupy.cuda.Stream():
    array = cupy.zeros(1000, "uint8")
tensor = torch.zeros(24, dtype=torch.uint8, device="cuda")
print(policy.quota_usage().used_bytes)
"""
    result = python(code, TRAINING)
    assert (result.returncode, result.stdout, result.stderr) == (0, "1024\n", "")
