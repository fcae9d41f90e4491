"""Running the compiler and the other tools."""

import re
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path


def run(*command: object, stdin: str = "") -> str:
    """What the command prints. Its failure ends this program, with all that it said."""
    words = [str(word) for word in command]
    done = subprocess.run(words, input=stdin, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}Failed: {' '.join(words)}")
    return done.stdout


def compile_library(source: str, path: Path, flags: Iterable[str] = ()) -> None:
    run("cc", "-shared", "-fPIC", "-O1", "-s", *flags, "-o", path, "-xc", "-", stdin=source)


def needed_by(program: Path) -> list[str]:
    """The names of the libraries that it asks for itself."""
    return run("patchelf", "--print-needed", program).split()


def loaded_with(*programs: Path) -> dict[str, Path]:
    """Where this machine has each library that they need, at any depth."""
    found = re.findall(r"(\S+) => (/.+) \(0x", run("ldd", *programs))
    return {name: Path(path) for name, path in found}
