"""Compiles the allocator's C++ against the user's PyTorch, whose ABI changes with each release."""

import contextlib
import ctypes
import dataclasses
import fcntl
import hashlib
import os
import re
import shlex
import shutil
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from .. import _native

OLDEST, NEWEST = (2, 8), (2, 16)
_FIRST_CXX20 = (2, 14)
_SUPPORTED = "cumr supports PyTorch {}.{} to {}.{}".format(*OLDEST, *NEWEST)
_AHEAD = "run `python -m cumr.torch --build` ahead"

SOURCE = Path(__file__).with_name("source")
_LIBRARIES = Path(_native.PATH).parent
_SYSTEM_HEADERS = Path("/usr/include")
_TOOLKIT = Path("/usr/local/cuda")


@dataclasses.dataclass(frozen=True)
class Torch:
    """What to compile against. `folder` has PyTorch's include and lib."""

    folder: Path
    version: str
    cuda: str | None = None  # None takes the headers of any CUDA
    git_version: str = ""
    has_cxx11_abi: bool = True

    @property
    def release(self) -> tuple[int, int]:
        match = re.match(r"(\d+)\.(\d+)", self.version)
        if not match:
            raise _native.unsupported(
                f"PyTorch's version {self.version!r} names no release; {_SUPPORTED}"
            )
        return int(match[1]), int(match[2])


def imported_torch() -> Torch:
    import torch

    found = Torch(
        Path(torch.__file__).parent,
        str(torch.__version__),
        torch.version.cuda,
        torch.version.git_version,
        torch._C._GLIBCXX_USE_CXX11_ABI,
    )
    if found.release < OLDEST:
        raise _native.unsupported(f"PyTorch {found.version} is too old: {_SUPPORTED}")
    if found.cuda is None:
        raise _native.unsupported(f"PyTorch {found.version} was built without CUDA")
    return found


def _header_folders(torch: Torch) -> Iterator[Path]:
    """Where CUDA's headers may be. Those that came with PyTorch are first."""
    for packages in (torch.folder.parent, *(Path(entry) for entry in sys.path if entry)):
        yield from sorted(packages.glob("nvidia/cu[0-9]*/include"))
        for name in ("nvidia/cuda_runtime", "nvidia/cuda_nvcc", "triton/backends/nvidia"):
            yield packages / name / "include"
    named = (os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"))
    for prefix in (*(Path(name) for name in named if name), Path(sys.prefix), _TOOLKIT):
        yield prefix / "include"
        yield from sorted(prefix.glob("targets/*/include"))
    yield _SYSTEM_HEADERS


def _runtime_major(folder: Path) -> int | None:
    try:
        text = (folder / "cuda_runtime_api.h").read_bytes()
    except OSError:
        return None
    match = re.search(rb"#define\s+CUDART_VERSION\s+(\d+)", text)
    return int(match[1]) // 1000 if match else None


def _cuda_headers(torch: Torch) -> list[Path]:
    """The runtime's, whose ABI is that of their major version, and crt/, which pip's lack."""
    folders = list(_header_folders(torch))
    major = torch.cuda and torch.cuda.partition(".")[0]
    for runtime in folders:
        found = _runtime_major(runtime)
        if found and major in (None, str(found)):
            for crt in (runtime, *folders):
                if os.path.exists(crt / "crt/host_defines.h"):
                    return list(dict.fromkeys((runtime, crt)))
    cuda = f"CUDA {major}" if major else "CUDA"
    raise _native.unsupported(
        f"the allocator for PyTorch {torch.version} is compiled at first use, and the runtime "
        f"headers of {cuda}, with their folder crt, are missing: pip install triton, or set "
        f"CUDA_HOME to a toolkit of {cuda}, or {_AHEAD} where they are"
    )


def _compiler(torch: Torch) -> list[str]:
    try:
        words = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    except ValueError as error:
        raise _native.unsupported(
            f"CXX is {os.environ['CXX']!r}, which is no command: {error}"
        ) from None
    if not shutil.which(words[0]):
        raise _native.unsupported(
            f"the allocator for PyTorch {torch.version} is compiled at first use, and there is no "
            f"C++ compiler {words[0]!r}: install one (Debian: g++), or name one in CXX, or {_AHEAD} "
            "where there is one"
        )
    return words


def _flags(torch: Torch) -> list[str]:
    major, minor = torch.release
    return [
        "-std=c++20" if torch.release >= _FIRST_CXX20 else "-std=c++17",
        "-O2",
        "-DNDEBUG",
        "-fPIC",
        "-fno-plt",
        "-fvisibility=hidden",
        "-pthread",
        f"-DCUMR_TORCH_VERSION={major * 100 + minor}",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.has_cxx11_abi)}",
    ]


def compile_command(torch: Torch) -> list[str]:
    """The compiler, with all its options but the files. It needs no import of PyTorch."""
    command = [*_compiler(torch), *_flags(torch), "-I", str(SOURCE)]
    for folder in (torch.folder / "include", *_cuda_headers(torch)):
        if folder != _SYSTEM_HEADERS:  # naming it would break the C++ library's #include_next
            command += ["-isystem", str(folder)]
    return command


def _run_together(torch: Torch, commands: list[list[str]], scratch: Path) -> None:
    with contextlib.ExitStack() as stack:
        jobs = []
        for command in commands:
            job = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=os.environ | {"TMPDIR": str(scratch)},
            )
            jobs.append((command, stack.enter_context(job)))
            stack.callback(job.kill)
        for command, job in jobs:
            lines = job.communicate()[0].decode(errors="replace").splitlines()
            if job.returncode:
                advice = f"Name another compiler in CXX, or {_AHEAD} with one"
                raise _failure(torch, "compile", advice, shlex.join(command), *lines[:40])


def _failure(torch: Torch, verb: str, advice: str, *details: str) -> _native.Error:
    if torch.release > NEWEST:
        advice = f"That release is unsupported: {_SUPPORTED}"
    summary = f"the allocator does not {verb} with PyTorch {torch.version}. {advice}."
    return _native.unsupported("\n".join((summary, *details)))


def build(torch: Torch, output: Path) -> None:
    """Compiles and links. The output appears whole or not at all."""
    command = compile_command(torch)
    with tempfile.TemporaryDirectory(prefix=f"{output.name}.part-", dir=output.parent) as name:
        scratch = Path(name)
        objects = {path: str(scratch / f"{path.stem}.o") for path in sorted(SOURCE.glob("*.cpp"))}
        compiles = [[*command, "-c", str(path), "-o", made] for path, made in objects.items()]
        _run_together(torch, compiles, scratch)
        # These are loaded before it, so it needs no search path, and they bring CUDA's runtime.
        needed = torch.folder / "lib/libc10.so", torch.folder / "lib/libc10_cuda.so", _native.PATH
        linked = scratch / output.name
        link = [*command, "-shared", "-Wl,--no-as-needed", "-o", str(linked), *objects.values()]
        _run_together(torch, [[*link, *map(str, needed), "-ldl"]], scratch)
        linked.chmod(0o755)
        with linked.open("rb") as file:
            os.fsync(file.fileno())
        linked.replace(output)


def _build_once(torch: Torch, output: Path) -> Path:
    lock_path = output.with_suffix(".lock")
    with lock_path.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError:
            pass  # on a file system without locks each process builds, which is only slower
        else:
            for abandoned in output.parent.glob(f"{output.name}.part-*"):
                shutil.rmtree(abandoned, ignore_errors=True)
        if not output.exists():
            build(torch, output)
        lock_path.unlink(missing_ok=True)  # whoever comes later finds the output
    return output


def _file_name(torch: Torch) -> str:
    facts = torch.version, torch.git_version, torch.cuda, os.uname().machine, _flags(torch)
    digest = hashlib.sha256(repr(facts).encode())
    for path in sorted(SOURCE.rglob("*")):
        if path.is_file():
            digest.update(repr((str(path.relative_to(SOURCE)), path.read_bytes())).encode())
    return "libcumr_torch-{}.{}-{}.so".format(*torch.release, digest.hexdigest()[:16])


def _private_folder() -> Path:
    """In the temporary folder, where another user could have put a library first."""
    folder = Path(tempfile.gettempdir(), f"cumr-{os.geteuid()}")
    with contextlib.suppress(FileExistsError):
        folder.mkdir(0o700)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise PermissionError(f"{folder} is not a private folder of this user's")
    return folder


def _home_folder() -> Path:
    for base in (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")):
        if os.path.isabs(base):
            return Path(base, "cumr")
    raise FileNotFoundError("there is no home folder")


def _named_folder() -> Path:
    return Path(os.environ["CUMR_CACHE_DIR"]).absolute()


def _from_cache(torch: Torch, name: str) -> Path:
    places = (
        [_named_folder] if os.environ.get("CUMR_CACHE_DIR") else [_home_folder, _private_folder]
    )
    # Hosts and containers may share a home, and what one links may not load in another.
    system = (os.confstr("CS_GNU_LIBC_VERSION") or "libc").replace(" ", "-")
    reasons = []
    for place in places:
        try:
            path = place() / system / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if os.statvfs(path.parent).f_flag & os.ST_NOEXEC:
                raise PermissionError(f"{path.parent} is mounted noexec")
            return path if path.exists() else _build_once(torch, path)
        except OSError as error:
            reasons.append(str(error))
    raise _native.unsupported(
        f"the allocator for PyTorch {torch.version} cannot be built ({'; '.join(reasons)}): set "
        f"CUMR_CACHE_DIR to a folder that this user can write, or {_AHEAD}"
    )


def library() -> Path:
    """The C++ part for the imported PyTorch. It is built now, unless that was done before."""
    torch = imported_torch()
    name = _file_name(torch)
    return _LIBRARIES / name if (_LIBRARIES / name).exists() else _from_cache(torch, name)


def build_ahead() -> Path:
    """Builds into the package, where `library` looks first."""
    torch = imported_torch()
    path = _LIBRARIES / _file_name(torch)
    try:
        return path if path.exists() else _build_once(torch, path)
    except OSError as error:
        raise _native.unsupported(
            f"cannot build into the package ({error}): run this as the user who installed cumr"
        ) from None


def load() -> ctypes.CDLL:
    """Loads `library()`. A symbol that this PyTorch lacks shows only now."""
    path = library()
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        advice = f"Delete {path}, and it is built again"
        raise _failure(imported_torch(), "load", advice, str(error)) from None
