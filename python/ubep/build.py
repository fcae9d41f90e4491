"""What CMake built into this copy of the package, and how to get the rest."""

import importlib
from pathlib import Path
from types import ModuleType

from ubep.errors import NotInstalled

# Not resolved: in a build tree, this file is a link to its source.
FOLDER = Path(__file__).absolute().parent
REINSTALL = (
    "pip install ubep from its source (a checkout or its git URL), with --force-reinstall "
    "--no-deps --no-cache-dir"
)


def _read_record() -> list[str]:
    try:
        return (FOLDER / "build.txt").read_text(encoding="utf-8").splitlines()
    except FileNotFoundError:
        raise NotInstalled(
            f"{FOLDER} holds only the sources of ubep: pip install it, or build it with CMake and "
            "put the build tree's python/ on PYTHONPATH"
        ) from None


_, VERSION, *_LEFT_OUT = _read_record()


def left_out() -> list[str]:
    """The parts that this build lacks, each with its remedy in brackets."""
    return list(_LEFT_OUT)


def lacking(part: str) -> NotInstalled:
    """The error for a call that needs `part`, in the words of cmake/Dependencies.cmake."""
    line = next((line for line in _LEFT_OUT if line.startswith(part)), part)
    return NotInstalled(f"this build lacks {line}; to add it, {REINSTALL}")


def tool_path() -> Path:
    """The C tool. Its helper programs lie beside it."""
    path = FOLDER / "bin" / "ubep"
    if not path.exists():
        raise lacking("the ubep tool")
    return path


def require(package: str, purpose: str) -> ModuleType:
    """Imports an optional package."""
    try:
        return importlib.import_module(package)
    except ModuleNotFoundError as error:
        name = package.partition(".")[0]
        if error.name != name:
            raise
        raise NotInstalled(f"{purpose} needs {name}: pip install {name}") from None
