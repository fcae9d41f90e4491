"""The `ubep` command that pip installs: the C tool, and two commands that need Python."""

import importlib
import os
import signal
import subprocess
import sys
from typing import NoReturn

from ubep import build
from ubep.errors import BadInput, Error, NotInstalled
from ubep.text import printable

COMMANDS = {"record": "ubep.record_command", "import": "ubep.import_command"}


def _become_tool(arguments: list[str]) -> NoReturn:
    path = build.tool_path()
    # Python ignores these two, and the tool would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(path, [str(path), *arguments])


def _print_help() -> None:
    try:
        subprocess.run([build.tool_path(), "--help"])
    except NotInstalled as error:
        print(f"usage: ubep COMMAND [options]\n\nMost commands are missing: {error}.")
    print("\nFrom the Python package:")
    for name, module in COMMANDS.items():
        print(f"  {name:10} {importlib.import_module(module).SUMMARY}")


def _print_left_out() -> None:
    if lines := build.left_out():
        print("This installation lacks:", *lines, sep="\n  ", file=sys.stderr)
        print(f"To add a part, {build.REINSTALL}.\n", file=sys.stderr, flush=True)


def _run(arguments: list[str]) -> None:
    command = arguments[0] if arguments else ""
    if command in COMMANDS:
        importlib.import_module(COMMANDS[command]).main(arguments[1:])
    elif command in ("--help", "-h", "help"):
        _print_help()
    else:
        if command == "doctor":
            _print_left_out()
        _become_tool(arguments)


def main() -> int:
    try:
        _run(sys.argv[1:])
    except Error as error:
        print(f"ubep: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, BadInput | NotInstalled) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0
