"""Tests run on the simulator, but one marked gpu runs on the driver, in a process of its own."""

import ctypes
import functools
import importlib.util
import os
import sys

import pytest
from support import ROOT, run

ON_GPU = "CUMR_SPEC_GPU_TEST" in os.environ
WANTS_SIMULATOR = os.environ.get("CUMR_BACKEND") == "sim"
TAP = None if "PYTEST_XDIST_WORKER" in os.environ else os.environ.pop("CUMR_TAP", None)

os.environ.setdefault("CUMR_SPEC_WANTS_SIMULATOR", "yes" if WANTS_SIMULATOR else "no")
os.environ["CUMR_BACKEND"] = "cuda" if ON_GPU else "sim"
for variable in ("CUMR_POLICY", "CUMR_SETTINGS", "CUMR_LIMITS", "LOCAL_RANK", "RANK"):
    os.environ.pop(variable, None)


@functools.cache
def has_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def pytest_runtest_setup(item):
    marker = item.get_closest_marker("gpu")
    if not marker or ON_GPU:
        return
    if os.environ["CUMR_SPEC_WANTS_SIMULATOR"] == "yes" or not has_gpu():
        pytest.skip("needs a GPU")
    for module in marker.args:
        if not importlib.util.find_spec(module):
            pytest.skip(f"needs {module}")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if ON_GPU or not pyfuncitem.get_closest_marker("gpu"):
        return None
    pytest_arguments = "-m", "pytest", "-p", "no:cacheprovider", "-qs", pyfuncitem.nodeid
    result = run(sys.executable, *pytest_arguments, cwd=ROOT, CUMR_SPEC_GPU_TEST="yes")
    if result.returncode or "cumr:" in result.stderr:  # a failure with no caller is reported there
        pytest.fail(f"exit code {result.returncode}\n{result.stdout}{result.stderr}", pytrace=False)
    return True


@pytest.fixture
def script(tmp_path):
    """Writes a policy, in which cumr and env are defined."""

    def write(body, name="policy.lua"):
        path = tmp_path / name
        path.write_text(f'local cumr, env = require "cumr", ...\n{body}')
        return path

    return write


results = {}


def pytest_runtest_logreport(report):
    if report.failed or (report.skipped or report.when == "call") and report.nodeid not in results:
        results[report.nodeid] = report


def pytest_sessionfinish():
    if not TAP:
        return
    with open(TAP, "w") as file:
        for number, (name, report) in enumerate(results.items(), 1):
            skip = (
                f" # SKIP {name.rpartition('/')[2]}: {report.longrepr[2].removeprefix('Skipped: ')}"
                if report.skipped
                else ""
            )
            print(f"{'not ok' if report.failed else 'ok'} {number} - {name}{skip}", file=file)
        print(f"1..{len(results)}", file=file)
