"""Converts between cumr's traces and PyTorch's memory snapshots. It does not need PyTorch.

An input may be packed with gzip or xz, and an output is if its name ends in .gz or .xz. Bad input
raises ValueError. After any failure an older output is as it was.
"""

import contextlib
import os
import pickle
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Mapping
from typing import IO, Any, cast

from . import _command, _files
from ._policy import StrPath

__all__ = ["from_trace", "to_trace"]

_PREFIX = "cumr convert: "


def _convert(source: IO[bytes], name: str, output: str, *options: str) -> None:
    """The command `cumr convert` does the work, with the reader that `cumr replay` uses."""
    command = [os.fspath(_command.find("cumr")), "convert", "-", *options]
    pipe = subprocess.PIPE
    with (
        _files.writing(output) as file,
        subprocess.Popen(command, stdin=source, stdout=pipe, stderr=pipe) as child,
    ):
        shutil.copyfileobj(cast(IO[bytes], child.stdout), file)
        text = cast(IO[bytes], child.stderr).read().decode(errors="replace")
        lines = [
            line.removeprefix(_PREFIX).replace("standard input", name, 1)
            for line in text.splitlines()
            if line.startswith(_PREFIX)
        ]
        if child.wait():
            cause = lines[-1] if lines else f"{name}: the command ended with {child.returncode}"
            raise ValueError(f"cannot convert {cause}")
    for line in lines:
        warnings.warn(line, stacklevel=3)


def to_trace(
    snapshot: StrPath | Mapping[str, Any] | list[Any], trace: StrPath, *, device: int | None = None
) -> None:
    """Writes one device's history as a trace. `device` is needed if the snapshot has several.

    `snapshot` is a file from `torch.cuda.memory._dump_snapshot`, of which no code is run, or the
    result of `_snapshot`. Blocks that are older than its history are allocated at the start.
    """
    options = [] if device is None else [f"--device={device}"]
    with contextlib.ExitStack() as stack:
        source: IO[bytes]
        if isinstance(snapshot, Mapping | list):
            name, source = None, stack.enter_context(tempfile.TemporaryFile())
            pickle.dump(snapshot if isinstance(snapshot, list) else dict(snapshot), source)
            source.seek(0)
        else:
            name, source = os.fspath(snapshot), stack.enter_context(open(snapshot, "rb"))
        _files.check_output(os.fspath(trace), name)
        _convert(source, name or "the snapshot", os.fspath(trace), "--to=trace", *options)


def from_trace(trace: StrPath, snapshot: StrPath) -> None:
    """Writes a trace as a snapshot for PyTorch's viewer. A cut last line is skipped with a warning.

    A trace has no segments, so each run of pages that was ever used shows as one.
    """
    _files.check_output(os.fspath(snapshot), os.fspath(trace))
    with open(trace, "rb") as source:
        _convert(source, os.fspath(trace), os.fspath(snapshot), "--to=snapshot")
