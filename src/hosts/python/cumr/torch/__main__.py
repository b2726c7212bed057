"""python -m cumr.torch: runs a program with cumr as PyTorch's allocator, or builds that ahead.

The program gets a new interpreter, so nothing of the launcher shows in it. _startup/sitecustomize.py
does the rest, there and in each Python that it starts.
"""

import argparse
import json
import os
import re
import sys
from pathlib import Path
from typing import NoReturn

from .._native import Error
from . import _build

_STARTUP = str(Path(__file__).absolute().with_name("_startup"))


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = (part.strip(" \t\r\n") for part in text.partition("="))
    if not name or not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name, value


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m cumr.torch",
        usage="%(prog)s [--policy FILE] [--setting NAME=VALUE]... (SCRIPT | -m MODULE) [ARGS]\n"
        "       %(prog)s --build",
        description="Run a Python program, unchanged, with cumr as PyTorch's allocator in it and "
        "in the Python processes that it starts. All that follows SCRIPT or MODULE is the program's.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--policy",
        metavar="FILE",
        help="a Lua script; by default CUMR_POLICY, or else a plain cache",
    )
    parser.add_argument(
        "--setting",
        metavar="NAME=VALUE",
        type=_setting,
        action="append",
        default=[],
        help="for the policy's env.settings; may be repeated",
    )
    parser.add_argument(
        "--build",
        action="store_true",
        help="compile the allocator for the installed PyTorch into the package, so that no later "
        "run needs a compiler. This needs no GPU",
    )
    return parser


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """The launcher's words and the program's, which argparse would not leave as they are."""
    at = 0
    while at < len(words) and re.match("-[^m]", words[at]) and words[at] != "--":
        at += 2 if words[at] in ("--policy", "--setting") else 1
    return words[:at], words[at:]


def _interpreter_options() -> list[str]:
    """What came before -m cumr.torch, such as torchrun's -u."""
    words = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    match = re.fullmatch(r"(.*\0|)(-\w*)m\0?cumr\.torch", "\0".join(words), re.DOTALL)
    if not match:
        return []
    return match[1].split("\0")[:-1] + ([] if match[2] == "-" else [match[2]])


def _launch(policy: str | None, settings: dict[str, str], program: list[str]) -> NoReturn:
    launch = {"policy": policy, "settings": settings, "prefix": sys.prefix}
    inherited = os.environ.get("PYTHONPATH")
    variables = {
        "CUMR_TORCH_LAUNCH": json.dumps(launch),
        "PYTHONPATH": _STARTUP + os.pathsep + inherited if inherited else _STARTUP,
    }
    command = [sys.executable, *_interpreter_options(), *program]
    os.execve(sys.executable, command, os.environ | variables)


def _build_ahead() -> None:
    try:
        path = _build.build_ahead()
        _build.load()
    except (Error, ImportError) as error:
        sys.exit(f"cumr: {error}")
    print(path)


def main() -> None:
    parser = _parser()
    own, program = _split(sys.argv[1:])
    options = parser.parse_args(own)
    if options.build:
        if program or options.policy is not None or options.setting:
            parser.error("--build takes no program, policy or setting")
        return _build_ahead()

    if program in ([], ["-m"], ["--"]):
        parser.error("name a script, or a module after -m")
    if sys.flags.ignore_environment or sys.flags.no_site:
        parser.error("Python's -E, -I and -S would run the program without cumr")
    if os.pathsep in _STARTUP:
        parser.error(f"PYTHONPATH cannot hold {_STARTUP}; install cumr in a path with no colon")
    policy = (os.environ.get("CUMR_POLICY") or None) if options.policy is None else options.policy
    if policy is not None:
        # Each process reads it for itself, so a pipe would not do.
        if not os.path.isfile(policy) or not os.access(policy, os.R_OK):
            source = " of CUMR_POLICY" if options.policy is None else ""
            parser.error(f"the policy {policy!r}{source} is not a file that can be read")
        policy = os.path.abspath(policy)
    elif options.setting:
        parser.error("--setting needs a --policy, or CUMR_POLICY")
    _launch(policy, dict(options.setting), program)


if __name__ == "__main__":
    main()
