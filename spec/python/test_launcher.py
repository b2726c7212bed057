"""python -m cumr.torch. On the simulator PyTorch is a stand-in that records what is installed."""

import ast
import json
import os
import shutil
import signal
import sys
import venv
from pathlib import Path

import pytest
from support import TRAINING, run

import cumr

PACKAGES = Path(cumr.__file__).parents[1]

STAND_IN = """
import os, sys, torch.nn
installs = []
devices = os.environ.get("CUDA_VISIBLE_DEVICES")

def record(policy, *, settings):
    assert is_whole
    if "REFUSAL" in os.environ:
        raise RuntimeError(os.environ.pop("REFUSAL"))
    installs.append([policy, settings])

# As late as can be, so that it is the launcher's affair to make cumr importable.
import builtins
plain_import = builtins.__import__
def patching_import(name, *arguments, **options):
    module = plain_import(name, *arguments, **options)
    if name == "cumr.torch":
        sys.modules[name].install = record
    return module
builtins.__import__ = patching_import
is_whole = True
"""

SHOW = "import json, torch; print(json.dumps(torch.installs))"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder. Its lib, which is on PYTHONPATH, has the stand-in."""
    (tmp_path / "lib/torch").mkdir(parents=True)
    (tmp_path / "lib/torch/__init__.py").write_text(STAND_IN)
    (tmp_path / "lib/torch/nn.py").write_text("Linear = None")
    (tmp_path / "policy.lua").write_text("")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "lib"), prepend=os.pathsep)
    return tmp_path


def launch(*words, code=None, flags=(), **variables):
    if code is not None:
        Path("train.py").write_text(code)
    return run(sys.executable, *flags, "-m", "cumr.torch", *words, **variables)


def answer(result):
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def test_the_policy_and_settings_arrive_as_written_wherever_the_script_goes(folder):
    settings = {"tags": "a=1,b=2", "empty": "", "odd": '"é \udcff\\', "twice": "last"}
    words = [word for pair in settings.items() for word in ("--setting", " = ".join(pair))]
    code = f"import os; os.chdir('/')\n{SHOW}"
    result = launch(
        "--setting=twice=first", "--policy", "policy.lua", *words, "train.py", code=code
    )
    assert answer(result) == [[str(folder / "policy.lua"), settings]]


def test_the_policy_is_by_default_that_of_the_variable_or_else_none(folder):
    assert answer(launch("train.py", code=SHOW)) == [[None, None]]
    result = launch("--setting", "a=b", "train.py", CUMR_POLICY="policy.lua")
    assert answer(result) == [[str(folder / "policy.lua"), {"a": "b"}]]


OBSERVER = """
import sys
print(sys.argv, sys.path, __name__, __file__, __spec__ and __spec__.name, sys.flags)
print(sys.warnoptions, sys._xoptions, sys.stdout.write_through)
print(sorted(set(sys.modules) - {"sitecustomize"}))
import torch
print(type(torch.__loader__), type(torch.__spec__.loader), [type(f) for f in sys.meta_path])
def fail():
    raise ValueError("the script's own")
fail()
"""


@pytest.mark.parametrize(
    "program", [["train.py"], ["-m", "train"], ["-mtrain"], ["--", "train.py"]]
)
@pytest.mark.parametrize("flags", [[], ["-uO", "-W", "ignore", "-X", "utf8"]])
def test_a_program_sees_what_it_does_under_plain_python(folder, program, flags):
    words = *program, "--policy", "--", "--help", "-m", "", "a b", "--build"
    launched = launch(*words, code=OBSERVER, flags=flags)
    plain = run(sys.executable, *flags, *words)
    assert plain.stderr.endswith("ValueError: the script's own\n")
    assert (launched.returncode, launched.stdout, launched.stderr) == (
        1,
        plain.stdout,
        plain.stderr,
    )


@pytest.mark.parametrize(
    "words", [["-Om", "cumr.torch"], ["-Omcumr.torch"], ["-O", "-mcumr.torch"]]
)
def test_an_interpreter_option_may_be_joined_to_the_m(folder, words):
    Path("train.py").write_text("import sys; print(sys.flags.optimize)")
    assert answer(run(sys.executable, *words, "train.py")) == 1


def test_the_exit_code_and_a_fatal_signal_are_the_programs(folder):
    assert launch("train.py", code="raise SystemExit(7)").returncode == 7
    code = "import signal; signal.raise_signal(signal.SIGTERM)"
    assert launch("train.py", code=code).returncode == -signal.SIGTERM


@pytest.mark.parametrize("statement", ["import torch", "from torch import nn", "import torch.nn"])
def test_it_installs_once_and_only_when_the_script_imports_pytorch(folder, statement):
    code = f"""
import importlib.util, os, sys
assert importlib.util.find_spec("torch").loader.is_package("torch")
assert not {{"torch", "cumr"}} & set(sys.modules)
os.environ["CUDA_VISIBLE_DEVICES"] = "3"
{statement}
assert sys.modules["torch"].installs and sys.modules["torch"].devices == "3"
{SHOW}
"""
    assert answer(launch("train.py", code=code)) == [[None, None]]


CHILDREN = """
import json, multiprocessing, sys

class Report:
    def __init__(self):
        import torch
        self.installs = torch.installs

if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
        print(json.dumps(pool.apply(Report).installs))
"""


@pytest.mark.parametrize("method", ["spawn", "forkserver", "fork"])
def test_a_child_gets_the_policy_and_the_scripts_classes(folder, method):
    result = launch("--policy=policy.lua", "--setting", "a=1,2", "train.py", method, code=CHILDREN)
    assert answer(result) == [[str(folder / "policy.lua"), {"a": "1,2"}]]


def test_under_two_launchers_the_inner_one_decides(folder):
    inner = "-m", "cumr.torch", "--policy", TRAINING, "train.py"
    result = launch("--policy", "policy.lua", "--setting", "a=b", *inner, code=SHOW)
    assert answer(result) == [[str(TRAINING), None]]


def test_a_failure_to_install_is_raised_by_the_import_and_by_each_later_one(folder):
    code = """
try:
    import torch
except RuntimeError as error:
    print(error)
from torch.nn import Linear
print("went on")
"""
    result = launch("train.py", code=code, REFUSAL="no compiler")
    assert (result.returncode, result.stdout) == (1, "no compiler\n")
    assert result.stderr.endswith("RuntimeError: no compiler\n")


def test_another_sitecustomize_still_runs_and_may_import_pytorch(folder):
    (folder / "lib/sitecustomize.py").write_text("import torch; installs = list(torch.installs)")
    code = "import json, sitecustomize; print(json.dumps(sitecustomize.installs))"
    assert answer(launch("train.py", code=code)) == [[None, None]]


def test_a_broken_sitecustomize_is_reported_and_cumr_is_installed_all_the_same(folder):
    (folder / "lib/sitecustomize.py").write_text("import not_there")
    result = launch("train.py", code=SHOW)
    assert result.stdout == "[[null, null]]\n"
    assert result.stderr.count("No module named 'not_there'") == 2  # the launcher's Python too


def test_a_finder_that_asks_all_the_others_does_not_get_in_the_way(folder):
    code = f"""
import importlib.util, sys
class Asking:
    is_asking = False
    def find_spec(self, name, path, target=None):
        if name == "torch" and not self.is_asking:
            self.is_asking = True
            return importlib.util.find_spec(name)
sys.meta_path.insert(int(sys.argv[1]), Asking())
{SHOW}
"""
    for place in "01":
        assert answer(launch("train.py", place, code=code)) == [[None, None]]


@pytest.fixture
def bare_python(folder, monkeypatch):
    """Of an environment that has no cumr."""
    venv.create(folder / "bare", symlinks=True)
    monkeypatch.setenv("PYTHONPATH", str(folder / "lib"))
    return folder / "bare/bin/python"


def test_a_python_that_has_no_cumr_runs_as_before(folder, bare_python):
    (folder / "cumr").mkdir()  # such as a checkout, which is no package
    code = f"import subprocess, sys; subprocess.run([sys.argv[1], '-c', {SHOW!r}], check=True)"
    assert answer(launch("train.py", bare_python, code=code)) == []


def test_a_cumr_that_only_the_launcher_had_on_its_path_is_installed(folder, bare_python):
    shutil.copytree(PACKAGES / "cumr", folder / "cumr")
    (folder / "job").mkdir()
    (folder / "job/train.py").write_text(SHOW)
    assert answer(run(bare_python, "-m", "cumr.torch", "job/train.py")) == [[None, None]]


def test_a_pytorch_that_a_pth_file_imported_gets_it_too(folder, bare_python):
    (packages,) = folder.glob("bare/lib/*/site-packages")
    (packages / "early.pth").write_text(f"{PACKAGES}\nimport torch\n")
    (folder / "train.py").write_text(SHOW)
    command = bare_python, "-m", "cumr.torch", "train.py"
    assert answer(run(*command)) == [[None, None]]
    result = run(*command, REFUSAL="no compiler")
    assert (result.returncode, result.stdout) == (1, "")
    assert "no compiler" in result.stderr


def test_an_old_python_can_read_the_startup_file():
    source = (PACKAGES / "cumr/torch/_startup/sitecustomize.py").read_text()
    ast.parse(source, feature_version=(3, 6))


@pytest.mark.parametrize(
    ("words", "options", "message"),
    [
        (["--policy", "absent.lua", "train.py"], {}, "policy 'absent.lua' is not a file"),
        (["--policy", "lib", "train.py"], {}, "policy 'lib' is not a file"),
        (["--policy", "", "train.py"], {}, "policy '' is not a file"),
        (["train.py"], {"CUMR_POLICY": "absent.lua"}, "'absent.lua' of CUMR_POLICY"),
        (
            ["--policy=policy.lua", "--setting", "limit", "train.py"],
            {},
            "'limit' is not NAME=VALUE",
        ),
        (["--policy=policy.lua", "--setting", "=1", "train.py"], {}, "'=1' is not NAME=VALUE"),
        (["--setting", "a=b", "train.py"], {}, "--setting needs a --policy"),
        (["--polcy", "policy.lua", "train.py"], {}, "unrecognized arguments: --polcy"),
        (["--policy"], {}, "expected one argument"),
        ([], {}, "name a script"),
        (["-m"], {}, "name a script"),
        (["--build", "train.py"], {}, "--build takes no program"),
        (["train.py"], {"flags": ["-I"]}, "would run the program without cumr"),
    ],
)
def test_bad_arguments_are_refused_before_the_script_starts(folder, words, options, message):
    result = launch(*words, code="print('started')", **options)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_the_help_names_each_option():
    result = launch("--help")
    assert result.returncode == 0
    for text in ("--policy FILE", "--setting NAME=VALUE", "-m MODULE", "--build"):
        assert text in result.stdout


REAL = """
import os, sys
import torch

def check():
    import cumr

    assert not torch.cuda.is_initialized()
    values = torch.ones(1 << 20, device="cuda")
    assert torch.cuda.get_allocator_backend() == "cumr"
    policy = cumr.torch.installed()
    assert policy.quota_usage().limit == 1 << 30
    assert policy.stats().current_bytes >= values.nbytes
    print("checked rank", os.environ.get("RANK"), flush=True)

if __name__ == "__main__":
    if sys.argv[1:]:
        child = torch.multiprocessing.get_context(sys.argv[1]).Process(target=check)
        child.start()
        child.join()
        assert child.exitcode == 0
    check()
"""

LAUNCHER = "-m", "cumr.torch", "--policy", str(TRAINING), "--setting", "limit=1GiB"
# By address, since a machine with no network may be unable to resolve its own name.
TORCHRUN = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"


@pytest.mark.gpu("torch")
@pytest.mark.parametrize("method", ["spawn", "forkserver", "fork"])
def test_pytorch_allocates_from_the_policy_in_a_script_and_in_its_child(tmp_path, method):
    (tmp_path / "train.py").write_text(REAL)
    result = run(sys.executable, *LAUNCHER, "train.py", method, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, "checked rank None\n" * 2), result.stderr
    assert "cumr:" not in result.stderr


@pytest.mark.gpu("torch")
@pytest.mark.parametrize("words", [TORCHRUN + LAUNCHER, LAUNCHER + TORCHRUN], ids=["in", "around"])
def test_pytorch_allocates_from_the_policy_under_torchrun(tmp_path, words):
    (tmp_path / "train.py").write_text(REAL)
    result = run(sys.executable, *words, "train.py", cwd=tmp_path)
    assert (result.returncode, result.stdout) == (0, "checked rank 0\n"), result.stderr
    assert "cumr:" not in result.stderr
