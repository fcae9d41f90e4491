"""usage: python -m bundling.check WHEEL PLAIN_WHEEL

Uses WHEEL where the system's libraries cannot be loaded. PLAIN_WHEEL is the same build with nothing
bundled: it must fail there, and where it can load them it must give the same results.

Hiding files takes privileges, so the loader does the hiding. It puts each path that it would open
to an auditor (rtld-audit(7)), in every process, and ours refuses all but a few folders.
"""

import _ctypes
import json
import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from importlib import metadata
from pathlib import Path

from bundling.licences import NOTICE_NAME
from bundling.programs import compile_library, loaded_with, needed_by, run

TRACE = Path(__file__).resolve().parents[2] / "examples" / "granite-3.1-1b-a400m.npy"

# Before glibc 2.34, the threads and dlopen were in files of their own.
LIBC = re.compile(r"(libc|libm|libdl|libpthread|librt|libutil|ld-linux[\w-]*)\.so\.\d+")
# The part of what manylinux promises that the tool and NumPy use.
PROMISED = "c.so.6 m.so.6 dl.so.2 pthread.so.0 rt.so.1 gcc_s.so.1 stdc++.so.6 z.so.1"

AUDITOR = r"""
#include <stdint.h>
#include <string.h>

static const char *const folders[] = {FOLDERS, NULL};

unsigned la_version(unsigned version) { return version; }

const char *la_objsearch(const char *name, uintptr_t *cookie, unsigned flag)
{
    if (!strchr(name, '/'))
        return name; /* each path that is tried for it comes here next */
    for (const char *const *folder = folders; *folder; folder++)
        if (strncmp(name, *folder, strlen(*folder)) == 0)
            return name;
    return NULL;
}
"""

SHAPE = "--layers 0 --steps 1 --tokens 8 --hidden 256 --experts 32"
# These print the same on every run. The flow network is SimGrid's solver.
REPEATABLE = [
    f"replay trace.npy {SHAPE} --ranks 16 --network port",
    f"replay trace.npy {SHAPE} --ranks 16 --network flow",
    "plan --model qwen3-30b-a3b --system nvl72 --ranks 8 --batch 32 --tpot-ms 50",
]
ON_HOST = f"replay trace.npy {SHAPE} --ranks 2 --backend host"

PYTHON_API = """
import ctypes, numpy, ubep
ubep.Trace(numpy.load("trace.npy")[:512], experts=32).save("trace.npz")
assert all(row["verified"] for row in ubep.replay("trace.npz", layers=0, ranks=8, hidden=256))
assert ubep.plan("qwen3-30b-a3b", system="nvl72", ranks=8, batch=32, tpot_ms=50).recommendation
ctypes.CDLL(str(ubep.build.FOLDER / "lib" / "libubep.so")).ubep_create
"""


def require(condition: object, complaint: str) -> None:
    if not condition:
        sys.exit(f"The wheel fails its check: {complaint}")


class Installation:
    """A wheel, installed in a folder of its own."""

    def __init__(self, wheel: Path, folder: Path) -> None:
        self.folder = folder
        run("pip", "install", "--no-index", "--no-deps", "--no-compile", "--target", folder, wheel)

    def attempt(self, words: list[str], settings: dict[str, str]) -> tuple[int, str, str]:
        done = subprocess.run(
            [sys.executable, *words],
            env={"PYTHONPATH": str(self.folder), **settings},
            cwd=self.folder.parent,
            capture_output=True,
            text=True,
            timeout=300,
        )
        return done.returncode, done.stdout, done.stderr

    def python(self, words: list[str], settings: dict[str, str]) -> str:
        code, printed, said = self.attempt(words, settings)
        require(code == 0, f"python {' '.join(words)} ended with {code}:\n{printed}{said}")
        return printed


def ubep(command: str) -> list[str]:
    return ["-m", "ubep", *command.split()]


class Confinement:
    """Leaves a process `home`, Python's own modules, and the libraries that every Linux has."""

    def __init__(self, home: Path) -> None:
        self.folders = (f"{home}/", *(f"{sysconfig.get_path(p)}/" for p in ("stdlib", "platlib")))
        self.accounts = home / "accounts"
        base, auditor = home / "base", home / "auditor.so"
        self.accounts.mkdir()
        base.mkdir()

        python = [Path(sys.executable), Path(_ctypes.__file__)]
        libraries = loaded_with(*python)
        for name in PROMISED.split():
            libraries[f"lib{name}"] = Path(run("cc", f"-print-file-name=lib{name}").strip())
        for name, path in libraries.items():
            (base / name).symlink_to(path)

        quoted = ",".join(json.dumps(folder, ensure_ascii=False) for folder in self.folders)
        compile_library(AUDITOR, auditor, [f"-DFOLDERS={quoted}"])
        self.settings = {
            "LD_AUDIT": str(auditor),
            "LD_LIBRARY_PATH": str(base),
            "LD_DEBUG": "files",
            "LD_DEBUG_OUTPUT": str(self.accounts / "process"),
        }

    def loaded(self) -> set[str]:
        """By the loader's own account, which does not depend on the auditor."""
        text = "".join(path.read_text() for path in self.accounts.iterdir())
        return set(re.findall(r"calling init: (.+)", text))


def check_contents(folder: Path) -> None:
    beyond = [
        name for name in needed_by(folder / "ubep/lib/libubep.so") if not LIBC.fullmatch(name)
    ]
    require(not beyond, f"libubep.so needs {', '.join(beyond)}, and may need only libc")

    (info,) = folder.glob("*.dist-info")
    for name in metadata.Distribution.at(info).metadata.get_all("License-File", []):
        require((info / "licenses" / name).is_file(), f"it declares {name}, and lacks it")
    notice = (info / "licenses" / NOTICE_NAME).read_text(encoding="utf-8")
    for library in folder.glob("ubep.libs/*"):
        is_ours = library.name.startswith("libubep-")
        require(is_ours or library.name in notice, f"{NOTICE_NAME} does not list {library.name}")


def check_use(wheel: Installation, plain: Installation, confined: Confinement) -> None:
    code, _, said = plain.attempt(ubep(REPEATABLE[0]), confined.settings)
    require(
        code and "bin/ubep: error while loading shared libraries" in said,
        f"the system's libraries are not hidden, since a wheel without them gave {code}:\n{said}",
    )

    for command in REPEATABLE:
        ours, theirs = (
            wheel.python(ubep(command), confined.settings),
            plain.python(ubep(command), {}),
        )
        require(ours == theirs, f"ubep {command} gives\n{ours}and with nothing bundled\n{theirs}")
    require("verified" in wheel.python(ubep(ON_HOST), confined.settings), f"ubep {ON_HOST}")
    wheel.python(["-c", PYTHON_API], confined.settings)

    code, _, said = wheel.attempt(ubep("bench --ranks 2 --protocol mpi"), confined.settings)
    require(code == 2 and "libopenmpi-dev" in said, f"no remedy for the lack of MPI:\n{said}")


def check_account(wheel: Installation, confined: Confinement) -> None:
    loaded = confined.loaded()
    outside = [
        path
        for path in sorted(loaded)
        if not path.startswith(confined.folders) and not LIBC.fullmatch(os.path.basename(path))
    ]
    require(not outside, f"it loaded {', '.join(outside)}")
    idle = set(os.listdir(wheel.folder / "ubep.libs")) - set(map(os.path.basename, loaded))
    require(not idle, f"it bundles {', '.join(sorted(idle))}, and never loaded that")


def check(wheel_path: Path, plain_path: Path, home: Path) -> None:
    (home / "trace.npy").symlink_to(TRACE)
    wheel = Installation(wheel_path, home / "wheel")
    plain = Installation(plain_path, home / "plain")
    confined = Confinement(home)
    check_use(wheel, plain, confined)
    check_account(wheel, confined)
    check_contents(wheel.folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        check(Path(sys.argv[1]), Path(sys.argv[2]), Path(scratch).resolve())
