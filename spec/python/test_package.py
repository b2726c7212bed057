"""The wheel, as it is installed."""

import importlib.metadata
import lzma
import re
import sys
import sysconfig
from pathlib import Path

import pytest
from support import ROOT, TRAINING, python, run
from test_dlpack import NEEDS_NUMPY

import cumr


def test_the_wheel_is_for_any_python_3_and_carries_its_types_and_licences():
    package = importlib.metadata.distribution("cumr")
    assert re.search(r"^Tag: py3-none-\w*linux", package.read_text("WHEEL"), re.MULTILINE)
    assert package.version == cumr.__version__
    assert "Lua.org" in package.read_text("licenses/third_party/lua/LICENSE")
    assert Path(cumr.__file__).with_name("py.typed").exists()
    assert ROOT not in Path(cumr.__file__).parents


def test_an_import_loads_no_framework_no_driver_and_no_lua_but_its_own():
    code = """
import sys, cumr, cumr.torch, cumr.cupy
assert not {"torch", "cupy", "numpy"} & set(sys.modules)
print(open("/proc/self/maps").read())
"""
    result = python(code, CUMR_BACKEND="cuda")
    assert (result.returncode, result.stderr) == (0, "")
    assert "libcuda" not in result.stdout
    folders = set(re.findall(r"(/\S+)/lib(?:lua|cumr)", result.stdout))
    assert folders == {str(Path(cumr.__file__).with_name("lib").resolve())}


C_MODULE = """
void lua_pushboolean(void *state, int value);
int luaopen_answer(void *state) { lua_pushboolean(state, 1); return 1; }
"""


@pytest.mark.parametrize("remedy", [None, "linked", "preloaded"])
def test_a_lua_c_module_that_cannot_see_lua_is_explained_and_each_remedy_works(
    script, tmp_path, remedy
):
    (lua,) = Path(cumr.__file__).with_name("lib").glob("liblua*")
    (tmp_path / "answer.c").write_text(C_MODULE)
    link = [lua] if remedy == "linked" else []
    built = run("cc", "-shared", "-fPIC", "-o", "answer.so", "answer.c", *link, cwd=tmp_path)
    assert built.returncode == 0, built.stderr
    path = script("assert(require 'answer') return cumr.CachingMemoryResource:new(env.device)")
    result = python(
        "import cumr, sys; cumr.Policy(sys.argv[1])",
        path,
        LUA_CPATH_5_4=f"{tmp_path}/?.so",
        LD_PRELOAD=str(lua) if remedy == "preloaded" else "",
    )
    if remedy:
        assert (result.returncode, result.stderr) == (0, "")
    else:
        assert "does not see cumr's Lua: link the module" in result.stderr


def test_the_command_line_gives_the_version():
    assert run(sys.executable, "-m", "cumr", "--version").stdout == f"cumr {cumr.__version__}\n"


def test_the_wheel_alone_replays_a_log_under_an_example_policy(tmp_path):
    examples = Path(run(sys.executable, "-m", "cumr", "examples").stdout.strip())
    assert (examples / "training.lua").read_text() == TRAINING.read_text()
    assert not (examples / "recording.lua").exists()  # a script, not a policy
    rows = "Thread,Time,Action,Pointer,Size,Stream\n1,00:00:00.000001,allocate,0x100,4096,0\n"
    (tmp_path / "log.csv.xz").write_bytes(lzma.compress(rows.encode()))
    program = Path(sysconfig.get_path("scripts"), "cumr-lua")
    command = program, "replay", tmp_path / "log.csv.xz", "--policy", examples / "training.lua"
    result = run(*command)
    assert (result.returncode, result.stderr) == (0, "")
    assert "training.lua" in result.stdout
    assert run(*command, "--setting", "limit=1KiB").returncode == 2


def guide_examples():
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))):
        for number, code in enumerate(re.findall(r"(?s)```python\n(.*?)```", path.read_text()), 1):
            imports = " ".join(re.findall(r"(?m)^(?:import|from) .*", code))
            needs = [name for name in ("torch", "cupy") if name in imports]
            marks = [pytest.mark.gpu(*needs)] if needs else []
            marks += [NEEDS_NUMPY] if "numpy" in imports else []
            yield pytest.param(code, id=f"{path.stem}-{number}", marks=marks)


@pytest.mark.parametrize("code", list(guide_examples()))
def test_the_code_in_the_guide_runs(code):
    result = python(code, cwd=ROOT)
    assert (result.returncode, result.stderr) == (0, "")
