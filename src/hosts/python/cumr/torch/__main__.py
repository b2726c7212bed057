"""python -m cumr.torch: builds the allocator ahead."""

import argparse
import sys

from .._native import Error
from . import _build


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m cumr.torch")
    parser.add_argument("--build", action="store_true", required=True)
    parser.parse_args()
    try:
        print(_build.build_ahead())
        _build.load()
    except (Error, ImportError) as error:
        sys.exit(f"cumr: {error}")


if __name__ == "__main__":
    main()
