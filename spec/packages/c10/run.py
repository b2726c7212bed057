"""Builds the allocator against a release of PyTorch, and runs check.cpp on it. It needs no GPU.

    run.py FOLDER (oldest | newest | MAJOR.MINOR) [--lint]

It uses the installed package. The parts of PyTorch and CUDA that it needs are kept in FOLDER.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cumr import _native
from cumr.torch import _build

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
WANTED = "torch/include/c10/", "torch/include/torch/headeronly/", "torch/lib/libc10", "nvidia/"


def fetch(folder, release):
    # pip's runtime lacks the headers in crt/.
    packages = ["nvidia-cuda-runtime-cu12", "nvidia-cuda-nvcc-cu12"]
    if release >= (2, 11):
        packages = ["nvidia-cuda-runtime==13.*", "nvidia-cuda-crt==13.*"]
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        download = sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "-d", scratch
        subprocess.run([*download, "torch=={}.{}.*".format(*release), *packages], check=True)
        for path in list(Path(scratch).glob("*.whl")):
            with zipfile.ZipFile(path) as wheel:
                names = [name for name in wheel.namelist() if name.startswith(WANTED)]
                wheel.extractall(Path(scratch, "parts"), names)
        shutil.move(Path(scratch, "parts"), folder)


def lint(torch):
    """On the checkout's files, beside which the linter finds its settings."""
    flags = f"-I{ROOT}/src/hosts/torch", f"-I{ROOT}/src/include", *_build.compile_command(torch)[1:]

    def check(path):
        subprocess.run(["clang-tidy", "--quiet", path, "--", *flags], check=True)

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(check, [*ROOT.glob("src/hosts/torch/c10/*.cpp"), *HERE.glob("*.cpp")]))


def main(store, name, *options):
    ends = {"oldest": _build.OLDEST, "newest": _build.NEWEST}
    release = ends.get(name) or tuple(map(int, name.split(".")))
    version = "{}.{}".format(*release)
    folder = Path(store, version).absolute()
    folder.parent.mkdir(parents=True, exist_ok=True)
    if not folder.exists():
        fetch(folder, release)
    torch = _build.Torch(folder / "torch", version)
    allocator, program = folder / "libcumr_torch.so", folder / "check"
    _build.build(torch, allocator)

    libraries = [
        allocator,
        *folder.glob("torch/lib/*.so"),
        *folder.glob("nvidia/*/lib/libcudart.so.*"),
    ]
    libraries += Path(_native.PATH).parent.glob("libcumr*.so*")
    paths = ":".join({str(library.parent) for library in libraries})
    command = [*_build.compile_command(torch), "-O0", "-fvisibility=default", "-rdynamic"]
    command += [f"-I{ROOT}/src/include", *HERE.glob("*.cpp"), "-o", program]
    subprocess.run([*command, "-Wl,--no-as-needed", *libraries, f"-Wl,-rpath,{paths}"], check=True)
    settings = {"CUMR_BACKEND": "sim", "PYTORCH_CUDA_ALLOC_CONF": "backend:native"}
    subprocess.run([program, ROOT / "examples/training.lua"], env=os.environ | settings, check=True)
    if "--lint" in options:
        lint(torch)


if __name__ == "__main__":
    main(*sys.argv[1:])
