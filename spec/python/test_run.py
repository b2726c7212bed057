"""The wheel's cumr run, and frameworks that run under it unchanged."""

import json
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import GIB, MIB, run

import cumr

PROGRAM = Path(__file__).with_name("programs") / "unaware.py"
RUN = Path(sysconfig.get_path("scripts"), "cumr"), "run"
LIMIT = 4 * GIB


def test_the_wheel_has_the_command():
    assert run(RUN[0], "--version").stdout == f"cumr {cumr.__version__}\n"


def test_a_child_with_its_own_environment_is_held_to_the_limit():
    child = """if True:
        import ctypes
        driver, made = ctypes.CDLL("libcuda.so.1"), ctypes.byref(ctypes.c_void_p())
        driver.cuInit(0), driver.cuCtxCreate_v2(made, 0, 0)
        print(*(driver.cuMemAlloc_v2(made, ctypes.c_size_t(size << 20)) for size in (60, 6, 4)))
    """
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}], env={{}})"
    result = run(*RUN, "--limit", "64MiB", sys.executable, "-c", parent)
    assert result.stdout == "0 2 0\n"
    assert "peak 64 MiB of the limit of 64 MiB; 1 refusal" in result.stderr


def test_the_package_works_under_it_beside_a_policy_of_the_command():
    code = "import cumr; policy = cumr.Policy(); print(policy.allocate(1024).size)"
    options = "--backend", "sim", "--policy", "cache"
    result = run(*RUN, *options, sys.executable, "-c", code, CUMR_BACKEND="cuda")
    assert result.stdout == "1024\n"
    assert "peak 2 MiB with no limit" in result.stderr


def case(framework, name="", **variables):
    marks = pytest.mark.gpu(framework, "pynvml")
    return pytest.param(framework, variables, id=framework + name, marks=marks)


@pytest.mark.parametrize(
    ("framework", "variables"),
    [
        case("torch"),
        case("torch", "-expandable", PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True"),
        case("torch", "-async", PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync"),
        case("cupy"),
        case("jax"),
        case("numba"),
    ],
)
def test_a_framework_gives_the_same_results_within_the_limit(framework, variables):
    def report_of(options):
        if options is None:  # where JAX would take most of a GPU that other tests use
            own = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
            result = run(sys.executable, PROGRAM, framework, **variables, **own)
        else:
            words = *RUN, "--limit", str(LIMIT), *options, sys.executable, PROGRAM, framework
            result = run(*words, "fill", **variables)
            assert "of the limit of 4 GiB" in result.stderr
            assert "newer than" not in result.stderr
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout.splitlines()[-1])

    with ThreadPoolExecutor() as threads:
        alone, *limited = threads.map(report_of, [None, [], ["--policy", "cache"]])
    for report in limited:
        assert report["digest"] == alone["digest"]
        assert report["total"] == report["nvml_total"] == LIMIT
        assert "out of memory" in report["error"].lower().replace("_", " ")
        assert LIMIT * 0.7 <= report["bytes"] <= LIMIT
        if framework == "jax":
            assert LIMIT * 0.7 <= report["counted"] <= LIMIT * 0.8
        if report["held"]:  # NVML does not know a container's process ids
            context = report["held_before"] - report["counted"]
            assert context < 1.5 * GIB
            assert report["held"] <= LIMIT + context + 32 * MIB
