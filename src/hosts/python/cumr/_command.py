"""What pip puts on PATH. The programs themselves stay beside the libraries that they need."""

import os
import signal
import sys
from pathlib import Path


def find(name: str) -> Path:
    program = Path(__file__).with_name("bin") / name
    if not program.exists():
        raise FileNotFoundError(
            f"{name}: this package was built without it. Install zlib and liblzma "
            "(Debian: zlib1g-dev and liblzma-dev), and then cumr again."
        )
    return program


def _become(name: str) -> None:
    try:
        program = find(name)
    except FileNotFoundError as error:
        sys.exit(str(error))
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, sys.argv)


def cumr() -> None:
    _become("cumr")


def cumr_lua() -> None:
    _become("cumr-lua")
