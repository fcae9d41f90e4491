"""usage: python -m bundling.repair WHEEL FOLDER

Makes a manylinux wheel in FOLDER: auditwheel copies the libraries in, and their licences follow.

Debian's SimGrid links ns-3 and the Fortran runtime, for models that the tool never selects. They
would add 28 MB unpacked, and ns-3 is under version 2 alone of the GPL, which cannot be combined
with GSL's version 3. So they stay out, and a stub defines the names that SimGrid took from them.
"""

import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path

from bundling import licences
from bundling.programs import compile_library, loaded_with, needed_by, run

UNUSED_BY_TOOL = ("libns3*", "libgfortran.*")
STUB_NAME = "libubep-simgrid-stub.so"

# These make and destroy global variables of SimGrid's, which only its ns-3 model reads.
CALLED_ON_EVERY_RUN = {
    "_ZN3ns34Time10StaticInitEv",
    "_ZN3ns319InternetStackHelperC1Ev",
    "_ZN3ns319InternetStackHelperD1Ev",
}

STUB_HEAD = r"""
#include <stdio.h>
#include <stdlib.h>

static void refuse(const char *name)
{
    fprintf(stderr, "ubep: SimGrid called %s, of a library that this wheel leaves out; "
                    "install ubep from its source\n", name);
    abort();
}
"""


def symbols(selection: str, *libraries: Path) -> dict[str, tuple[str, str]]:
    """For each dynamic symbol, nm's letter for its kind, and its version or nothing."""
    found = {}
    for line in run("nm", "--dynamic", "--portability", selection, *libraries).splitlines():
        if line and not line.endswith(":"):
            versioned_name, kind, *_ = line.split()
            name, _, version = versioned_name.partition("@")
            found[name] = kind, version.lstrip("@")
    return found


def stub_definition(name: str, kind: str) -> str:
    if kind not in "TWi":
        return f"void *{name}[8];"
    body = "" if name in CALLED_ON_EVERY_RUN else f'refuse("{name}");'
    return f"void {name}(void) {{ {body} }}"


def stub_unused(simgrid: Path, scratch: Path) -> bool:
    """Makes the bundled SimGrid need the stub in place of what is left out. Says if ns-3 was."""
    unused = [
        name
        for name in needed_by(simgrid)
        if any(fnmatch(name, pattern) for pattern in UNUSED_BY_TOOL)
    ]
    if not unused:
        return False
    paths = loaded_with(simgrid)
    defined = symbols("--defined-only", *(paths[name] for name in unused))
    taken = {
        name: defined[name] for name in symbols("--undefined-only", simgrid) if name in defined
    }

    # The loader wants each version that SimGrid was linked against.
    nodes: dict[str, str] = {"UBEP_STUB": ""}
    for name, (_, version) in taken.items():
        if version:
            nodes[version] = f"{nodes.get(version, '')}{name}; "
    script = scratch / "stub.map"
    script.write_text("".join(f"{version} {{ {names}}};\n" for version, names in nodes.items()))
    compile_library(
        STUB_HEAD + "\n".join(stub_definition(name, kind) for name, (kind, _) in taken.items()),
        simgrid.with_name(STUB_NAME),
        [f"-Wl,-soname,{STUB_NAME}", f"-Wl,--version-script={script}"],
    )
    changes = [word for name in unused for word in ("--replace-needed", name, STUB_NAME)]
    run("patchelf", *changes, simgrid)
    run("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN", simgrid)
    return any("ns3" in name for name in unused)


def repair(plain: Path, out: Path, scratch: Path) -> None:
    exclusions = [f"--exclude={pattern}" for pattern in UNUSED_BY_TOOL]
    run("auditwheel", "repair", "--only-plat", "-z0", *exclusions, "-w", scratch, plain)
    (repaired,) = scratch.glob("*.whl")
    run("wheel", "unpack", "--dest", scratch / "unpacked", repaired)
    (tree,) = (scratch / "unpacked").iterdir()

    bundled = sorted((tree / "ubep.libs").iterdir())
    (simgrid,) = tree.glob("ubep.libs/libsimgrid-*")
    had_ns3 = stub_unused(simgrid, scratch)
    licences.add(tree, bundled, had_ns3)

    out.mkdir(parents=True, exist_ok=True)
    run("wheel", "pack", "--dest-dir", out, tree)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        repair(Path(sys.argv[1]), Path(sys.argv[2]), Path(folder))
