"""The converter's output, which may be compressed."""

import contextlib
import errno
import gzip
import lzma
import os
import shutil
from collections.abc import Iterator
from typing import IO, cast

_OTHER_SUFFIXES = (".zip", ".bz2", ".zst", ".lzma", ".lz4", ".7z")


def check_output(name: str, source: str | None) -> None:
    if name.lower().endswith(_OTHER_SUFFIXES):
        raise ValueError(f"cannot write {name}: cumr compresses only as .gz or .xz")
    if source and os.path.isfile(name) and os.path.samefile(name, source):
        raise ValueError(f"cannot write {name}: it is the input")


@contextlib.contextmanager
def _replacing(name: str) -> Iterator[IO[bytes]]:
    path = os.path.realpath(name)
    exists = os.path.exists(path)
    if exists and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), name)
    draft = os.path.join(os.path.dirname(path), f".cumr-{os.urandom(8).hex()}")
    try:
        with open(draft, "xb") as file:
            if exists:
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, error.strerror, name) from None
        raise


def _is_stream(name: str) -> bool:
    """A device, a pipe or an open descriptor, which a new file must not replace."""
    is_descriptor = os.path.abspath(name).startswith(("/dev/std", "/dev/fd/", "/proc/"))
    return is_descriptor or (os.path.exists(name) and not os.path.isfile(name))


@contextlib.contextmanager
def writing(name: str) -> Iterator[IO[bytes]]:
    """Compresses as the name says. The file gets that name only once it is whole."""
    with open(name, "ab") if _is_stream(name) else _replacing(name) as file:
        if name.lower().endswith(".gz"):
            with gzip.GzipFile(name, "wb", fileobj=file) as packed:
                yield cast(IO[bytes], packed)
        elif name.lower().endswith(".xz"):
            with lzma.open(file, "wb") as xz:
                yield xz
        else:
            yield file
