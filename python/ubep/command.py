"""The `ubep` command that pip installs."""

import os
import signal
import sys
from typing import NoReturn

from ubep import build
from ubep.errors import Error


def _become_tool(arguments: list[str]) -> NoReturn:
    path = build.tool_path()
    # Python ignores these two, and the tool would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(path, [str(path), *arguments])


def _print_left_out() -> None:
    if lines := build.left_out():
        print("This installation lacks:", *lines, sep="\n  ", file=sys.stderr)
        print(f"To add a part, {build.REINSTALL}.\n", file=sys.stderr, flush=True)


def main() -> int:
    arguments = sys.argv[1:]
    if arguments[:1] == ["doctor"]:
        _print_left_out()
    try:
        _become_tool(arguments)
    except Error as error:
        print(f"ubep: {error}", file=sys.stderr)
        return 2
