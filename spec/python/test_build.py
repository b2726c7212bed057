"""The compilation of the allocator, in a copy of the package, with small sources and a stand-in."""

import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import python, run

import cumr
from cumr.torch import _build

STAND_IN = """
import ctypes, os, pathlib, types
__version__ = os.environ.get("VERSION", "2.11.0+cu990")
version = types.SimpleNamespace(
    cuda=os.environ.get("CUDA", "99.0") or None, git_version=os.environ.get("GIT", "abc"))
_C = types.SimpleNamespace(_GLIBCXX_USE_CXX11_ABI="OLD_ABI" not in os.environ)
for name in "c10", "c10_cuda":
    ctypes.CDLL(str(pathlib.Path(__file__).with_name("lib") / f"lib{name}.so"))
"""

SOURCES = {
    "first.cpp": """
#include <c10/stand_in.h>
#include <cuda_runtime_api.h>
#include <cumr/device.h>
int second();
extern "C" CUMR_API int release() { return cumr_version() ? c10() + c10_cuda() + second() : 0; }
""",
    "second.cpp": "int second() { return CUMR_TORCH_VERSION; }",
}

# It logs each call, and stops a link at the file "stall" until that is gone.
COMPILER = """#!/bin/sh
echo "$*" >>"$0.log"
c++ "$@" || exit
case "$*" in *-shared*) while rm "$0.stall" 2>/dev/null; do sleep 100; done ;; esac
"""

LOAD = """
import cumr
from cumr.torch import _build
try:
    print(_build.load().release(), _build.library())
except cumr.Error as error:
    raise SystemExit(f"{error.code}: {error}")
"""


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def write_runtime(folder, major):
    text = f'#include "crt/host_defines.h"\n#define CUDART_VERSION  {major}010\n'
    write(folder / "cuda_runtime_api.h", text)


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    site = tmp_path_factory.mktemp("template")
    skipped = shutil.ignore_patterns("*.cpp", "libcumr_torch*")
    shutil.copytree(Path(cumr.__file__).parent, site / "cumr", ignore=skipped)
    for name, text in SOURCES.items():
        write(site / "cumr/torch/source" / name, text)
    write(site / "torch/__init__.py", STAND_IN)
    write(site / "torch/include/c10/stand_in.h", 'extern "C" int c10(), c10_cuda();')
    for name in ("c10", "c10_cuda"):
        source = write(site / f"torch/lib/{name}.c", f"int {name}(void) {{ return 0; }}")
        options = "-shared", "-fPIC", f"-Wl,-soname,lib{name}.so", "-o", f"lib{name}.so"
        subprocess.run(["cc", *options, source], cwd=source.parent, check=True)
    write_runtime(site / "nvidia/cu99/include", 99)
    write(site / "triton/backends/nvidia/include/crt/host_defines.h")
    return site


@pytest.fixture
def site(template, tmp_path, monkeypatch):
    site = shutil.copytree(template, tmp_path / "site packages")
    write(tmp_path / "compiler", COMPILER).chmod(0o755)
    for name in ("CUMR_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    folders = {"PYTHONPATH": site, "HOME": tmp_path / "home", "TMPDIR": tmp_path / "tmp"}
    for name, path in folders.items():
        path.mkdir(exist_ok=True)
        monkeypatch.setenv(name, str(path))
    monkeypatch.setenv("CXX", f"{tmp_path}/compiler -pipe")
    return site


def load(**variables):
    result = python(LOAD, **variables)
    assert (result.returncode, result.stderr) == (0, "")
    release, path = result.stdout.strip().split(" ", 1)
    return int(release), Path(path)


def refusal(**variables):
    result = python(LOAD, **variables)
    assert result.stderr.startswith("not_supported: "), result
    return result.stderr


def links(tmp_path):
    return (tmp_path / "compiler.log").read_text().count("-shared")


def test_eight_ranks_build_once_and_a_later_run_needs_no_compiler(site, tmp_path):
    with ThreadPoolExecutor(8) as ranks:
        ((release, path),) = set(ranks.map(lambda _: load(), range(8)))
    assert (release, links(tmp_path)) == (211, 1)
    assert tmp_path / "home/.cache/cumr" in path.parents
    assert list(path.parent.iterdir()) == [path]
    assert load(CXX="absent") == (211, path)


def test_another_pytorch_or_other_sources_get_a_build_of_their_own(site):
    builds = [load(), load(VERSION="2.11.1"), load(GIT="def"), load(OLD_ABI="")]
    write(site / "cumr/torch/source/cumr/another.h")
    builds += [load(), load(VERSION="2.8.0a0+git1"), load(VERSION="3.1.0.dev1")]
    assert [release for release, _ in builds] == [211] * 5 + [208, 301]
    assert len({path for _, path in builds}) == len(builds)


def test_a_killed_build_leaves_no_library_and_the_next_clears_up(site, tmp_path):
    stall = write(tmp_path / "compiler.stall")
    with subprocess.Popen([sys.executable, "-c", LOAD], start_new_session=True) as first:
        while stall.exists() and first.poll() is None:
            time.sleep(0.01)
        os.killpg(first.pid, signal.SIGKILL)
    assert list(tmp_path.glob("home/.cache/cumr/*/*.part-*/*.so"))
    _, path = load()
    assert (links(tmp_path), list(path.parent.iterdir())) == (2, [path])


def test_a_file_system_without_locks_will_do(site):
    code = "import fcntl\ndef flock(*_): raise OSError(38, 'no')\nfcntl.flock = flock" + LOAD
    assert python(code).stdout.startswith("211 ")


def test_the_variables_choose_the_cache(site, tmp_path):
    xdg, own = tmp_path / "xdg", tmp_path / "own"
    assert xdg / "cumr" in load(XDG_CACHE_HOME=str(xdg))[1].parents
    assert own in load(XDG_CACHE_HOME=str(xdg), CUMR_CACHE_DIR=str(own))[1].parents
    message = refusal(CUMR_CACHE_DIR=str(write(tmp_path / "file") / "below"))
    assert "file/below" in message and "set CUMR_CACHE_DIR" in message


def test_with_no_home_to_write_in_the_cache_is_a_private_temporary_folder(site, tmp_path):
    home = str(write(tmp_path / "file"))  # which not even root can write in
    private = tmp_path / f"tmp/cumr-{os.geteuid()}"
    _, path = load(HOME=home)
    assert private in path.parents and private.stat().st_mode & 0o777 == 0o700
    assert load(HOME=home, CXX="absent")[1] == path
    private.chmod(0o777)
    assert "is not a private folder" in refusal(HOME=home)


def test_a_build_ahead_serves_any_user_with_no_compiler_and_no_cache(site, tmp_path):
    command = "sh", "-c", 'umask 077 && exec "$0" -m cumr.torch --build', sys.executable
    result = run(*command)
    assert (result.returncode, result.stderr) == (0, "")
    path = Path(result.stdout.strip())
    assert path.parent == site / "cumr/lib" and path.stat().st_mode & 0o777 == 0o755
    assert load(CXX="absent") == (211, path)
    assert not list((tmp_path / "home").iterdir())

    result = run(*command, VERSION="2.12.0", CXX="absent")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("cumr: the allocator for PyTorch 2.12.0")


@pytest.mark.parametrize(
    ("variables", "parts"),
    [
        ({"CXX": "absent"}, ["no C++ compiler 'absent'", "g++", "python -m cumr.torch --build"]),
        ({"CXX": "c++ '"}, ["CXX is", "No closing quotation"]),
        ({"CUDA": "98.1"}, ["headers of CUDA 98", "CUDA_HOME", "python -m cumr.torch --build"]),
        ({"CUDA": ""}, ["built without CUDA"]),
        ({"VERSION": "2.7.1"}, ["PyTorch 2.7.1 is too old", "2.8 to 2.16"]),
        ({"VERSION": "unknown"}, ["'unknown' names no release"]),
    ],
)
def test_what_is_missing_is_named(site, variables, parts):
    message = refusal(**variables)
    assert all(part in message for part in parts), message


@pytest.mark.parametrize(
    ("source", "verb", "detail"),
    [("#error changed", "compile", "#error changed"), ("", "load", "undefined symbol")],
)
def test_a_failure_is_shown_and_a_newer_pytorch_is_called_unsupported(site, source, verb, detail):
    write(site / "cumr/torch/source/second.cpp", source)
    for version, is_newer in (("2.16.3", False), ("2.17.0", True)):
        message = refusal(VERSION=version)
        assert f"does not {verb} with PyTorch {version}" in message and detail in message
        assert ("unsupported: cumr supports PyTorch 2.8 to 2.16" in message) == is_newer


@pytest.mark.parametrize(
    ("variable", "below"), [("CUDA_HOME", "include"), ("CONDA_PREFIX", "targets/any-linux/include")]
)
def test_a_toolkits_headers_serve_if_they_are_of_pytorchs_cuda(site, tmp_path, variable, below):
    write_runtime(tmp_path / "toolkit" / below, 98)
    assert load(CUDA="98.1", **{variable: str(tmp_path / "toolkit")})[0] == 211
    log = (tmp_path / "compiler.log").read_text()
    assert f"toolkit/{below}" in log and "cu99" not in log


def test_the_command_for_a_folder_needs_no_import_of_pytorch(template):
    for version, standard in (("2.13.0", "-std=c++17"), ("2.14.0", "-std=c++20")):
        command = _build.compile_command(_build.Torch(template / "torch", version))
        assert standard in command and str(template / "torch/include") in command
