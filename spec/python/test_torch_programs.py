"""Programs that know nothing of cumr give the same results under its launcher as without."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import ROOT, run

PROGRAMS = {
    "fine_tune": ("transformers", "accelerate"),
    "static_generate": ("transformers",),
    "sharded": (),
    "monitored": ("lightning",),
    "pinned_loader": (),
}


def outcome(folder, *arguments):
    folder.mkdir()
    result = run(
        sys.executable,
        *arguments,
        cwd=folder,
        CUBLAS_WORKSPACE_CONFIG=":4096:8",
        TORCHINDUCTOR_DETERMINISTIC="1",
        TORCHINDUCTOR_COMPILE_THREADS="2",
        NCCL_SOCKET_IFNAME="lo",
        OMP_NUM_THREADS="1",
    )
    assert result.returncode == 0 and "cumr:" not in result.stderr, result.stderr
    return json.loads((folder / "outcome.json").read_text())


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=pytest.mark.gpu("torch", *more)) for name, more in PROGRAMS.items()],
)
def test_a_program_has_the_same_results_under_the_launcher(name, tmp_path):
    program = ROOT / f"spec/python/programs/{name}.py"
    with ThreadPoolExecutor() as threads:
        plain = threads.submit(outcome, tmp_path / "plain", program)
        launched = outcome(tmp_path / "launched", "-m", "cumr.torch", program)
    assert (plain.result()["backend"], launched["backend"]) == ("native", "cumr")
    assert launched["peak_bytes"] > 0
    assert launched["results"] == plain.result()["results"]
