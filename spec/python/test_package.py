"""The wheel, as it is installed."""

import importlib.metadata
import re
import sys
from pathlib import Path

import pytest
from support import ROOT, python, run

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


def guide_examples():
    text = (ROOT / "README.md").read_text() + (ROOT / "docs/python.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert blocks
    for number, code in enumerate(blocks, 1):
        needs = [name for name in ("torch", "cupy") if name in code.partition("\n")[0]]
        yield pytest.param(code, id=str(number), marks=[pytest.mark.gpu(*needs)] if needs else [])


@pytest.mark.parametrize("code", list(guide_examples()))
def test_the_code_in_the_guide_runs(code):
    result = python(code, cwd=ROOT)
    assert (result.returncode, result.stderr) == (0, "")
