"""What pip puts on PATH as cumr-lua. The program itself stays beside the libraries that it needs."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).with_name("bin") / "cumr-lua"
    if not program.exists():
        sys.exit(
            "cumr-lua: this package was built without it. Install zlib and liblzma "
            "(Debian: zlib1g-dev and liblzma-dev), and then cumr again."
        )
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, sys.argv)
