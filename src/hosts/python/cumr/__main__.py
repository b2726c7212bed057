"""python -m cumr: finds the example policies, and converts traces and PyTorch's snapshots."""

import argparse
import sys
import warnings
from pathlib import Path

from . import __version__, snapshot


def _show(message: Warning | str, *_where: object, **_options: object) -> None:
    print(f"cumr: {message}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m cumr",
        description="Find the example policies, or convert between traces and PyTorch's memory "
        "snapshots. To replay a trace, see cumr replay --help.",
    )
    parser.add_argument("--version", action="version", version=f"cumr {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("examples", help="print the folder of the example policies")
    to_trace = commands.add_parser("to-trace", help="make a trace to replay from a snapshot")
    to_trace.add_argument("snapshot", help="a file from torch.cuda.memory._dump_snapshot")
    to_trace.add_argument("trace", help="the CSV file to write; a .gz or .xz is compressed")
    to_trace.add_argument("--device", type=int, help="needed if the snapshot has several")
    to_snapshot = commands.add_parser("to-snapshot", help="make a file for PyTorch's viewer")
    to_snapshot.add_argument("trace", help="a CSV file, which may be packed with gzip or xz")
    to_snapshot.add_argument("snapshot", help="the pickle to write")
    arguments = parser.parse_args()
    warnings.showwarning = _show
    try:
        if arguments.command == "examples":
            print(Path(__file__).with_name("examples"))
        elif arguments.command == "to-trace":
            snapshot.to_trace(arguments.snapshot, arguments.trace, device=arguments.device)
        else:
            snapshot.from_trace(arguments.trace, arguments.snapshot)
    except (OSError, ValueError) as error:
        parser.exit(1, f"cumr: {error}\n")


if __name__ == "__main__":
    main()
