"""Gives an unpacked wheel the licences of the libraries in it, and metadata that names them."""

import hashlib
import platform
import re
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

from bundling.programs import run

DOCUMENTS = Path("/usr/share/doc")
FULL_TEXTS = Path("/usr/share/common-licenses")
NOTICE_NAME = "BUNDLED.md"

# The SPDX names of what covers each source package's library. Copyright files are partly prose, and
# also cover tests and packaging, so these were read from them. All can be combined with the GPL 3.
TERMS = {
    "boost": ["BSL-1.0", "BSD-3-Clause"],
    "bzip2": ["bzip2-1.0.6"],
    "gsl": ["GPL-3.0-or-later"],
    "jansson": ["MIT"],
    "libcsv": ["LGPL-2.1-or-later"],
    "libyaml": ["MIT"],
    "libzip": ["BSD-3-Clause"],
    "libzstd": ["BSD-3-Clause"],
    "openssl": ["Apache-2.0"],
    "simgrid": ["LGPL-2.1-only", "BSD-2-Clause", "BSD-3-Clause"],
    "xz-utils": ["0BSD"],
    "yajl": ["ISC"],
}
# Boost.Stacktrace holds a copy of GCC's libbacktrace, whose terms Boost's file does not give.
LINKED_IN = {"boost": "libgcc-s1"}
# Copyright files cite these, but not always by their path.
FULL_TEXT_OF = {
    "Apache-2.0": "Apache-2.0",
    "GPL-2.0-only": "GPL-2",
    "GPL-3.0-or-later": "GPL-3",
    "LGPL-2.1-only": "LGPL-2.1",
    "LGPL-2.1-or-later": "LGPL-2.1",
}

NOTICE = """\
# What this wheel bundles

ubep's own source is under Apache-2.0 (`LICENSE`). The `ubep` tool in this wheel links GSL, which
is under the GPL, so **the wheel as a whole may be passed on only under the GPL, version 3**.
Whoever passes it on must also provide the source of ubep ({archive}.tar.gz, which was built
with it) and of the packages below. Using the wheel carries no such duty. `libubep.so` links none
of these libraries, and it and the Python files stay under Apache-2.0.

The libraries in `ubep.libs/` come from these source packages of {system}:

| Source package | Version | Licences | Files |
|---|---|---|---|
{rows}

`bundled/PACKAGE/` has each one's copyright file, which also lists the files with other terms.
`bundled/common-licenses/` has the texts that those cite.

To get a package's source, run `apt-get source PACKAGE=VERSION` on that system. Superseded versions
are kept at `https://snapshot.debian.org/package/PACKAGE/VERSION/`, and Ubuntu's at
`https://launchpad.net/ubuntu/+source/PACKAGE/VERSION`.

The libraries' code is unchanged. Their names, search paths and lists of needed libraries were
rewritten by ubep's `scripts/wheel`. Each is loaded dynamically, so another build of it can take its
place under the same file name. Any `libubep-*.so` beside them is ubep's own.
"""

NS3_NOTICE = """
This SimGrid was compiled against ns-3, which is under version 2 alone of the GPL. The ns-3
libraries are not bundled, and the tool never selects that model. But SimGrid's binary still holds
inline functions from ns-3's headers, which is why `GPL-2.0-only` is listed. Those terms conflict
with version 3: to be clear of them, build the wheel with a SimGrid package made without ns-3.
"""


@dataclass
class Source:
    """A source package, and what the wheel has of it."""

    name: str
    version: str
    terms: list[str]
    copyright_files: list[Path]
    files: list[str] = field(default_factory=list)


def packages_of(libraries: list[Path]) -> dict[Path, str]:
    """The installed package of each, by the hash that auditwheel puts in a copy's name."""
    names = {path: re.sub(r"-[0-9a-f]{8}(?=\.)", "", path.name, count=1) for path in libraries}
    owners = {}
    for line in run("dpkg-query", "--search", *(f"*/{n}" for n in names.values())).splitlines():
        package, _, original = line.partition(": ")
        digest = hashlib.sha256(Path(original).read_bytes()).hexdigest()[:8]
        stem, _, suffix = Path(original).name.partition(".")
        owners[f"{stem}-{digest}.{suffix}"] = package
    if strays := [path.name for path in libraries if path.name not in owners]:
        sys.exit(f"No licence is known for {', '.join(strays)}: it is from no installed package.")
    return {path: owners[path.name] for path in libraries}


def sources_of(libraries: list[Path]) -> dict[str, Source]:
    sources: dict[str, Source] = {}
    for library, package in packages_of(libraries).items():
        fields = "${Package} ${source:Package} ${source:Version}"
        binary, name, version = run("dpkg-query", "--show", "--showformat", fields, package).split()
        family = name if name in TERMS else name.rstrip("0123456789.")
        if family not in TERMS:
            sys.exit(
                f"The tool needs {library.name}, whose licence is not known here. Read "
                f"{DOCUMENTS / binary / 'copyright'}. If it can be combined with the GPL 3, add "
                f"{name} to TERMS in scripts/bundling/licences.py."
            )
        holders = [binary, LINKED_IN[family]] if family in LINKED_IN else [binary]
        files = [DOCUMENTS / holder / "copyright" for holder in holders]
        source = sources.setdefault(name, Source(name, version, list(TERMS[family]), files))
        source.files.append(library.name)
    return sources


def carry(original: Path, copy: Path, source: Source) -> None:
    if not original.is_file() or not original.stat().st_size:
        sys.exit(
            f"The wheel must carry {original} for {source.name}, and it is missing or empty. "
            "Install its package again, with no path-exclude for it in /etc/dpkg/dpkg.cfg.d."
        )
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(original, copy)


def carry_licences(source: Source, folder: Path) -> None:
    for path in source.copyright_files:
        carry(path, folder / source.name / f"{path.parent.name}.copyright", source)
    own = source.copyright_files[0].read_text(encoding="utf-8", errors="replace")
    cited = set(re.findall(r"common-licenses/([\w.-]*\w)", own))
    for name in cited | {FULL_TEXT_OF[term] for term in source.terms if term in FULL_TEXT_OF}:
        carry(FULL_TEXTS / name, folder / FULL_TEXTS.name / name, source)


def notice(archive: str, sources: list[Source]) -> str:
    rows = "\n".join(
        f"| {each.name} | {each.version} | {', '.join(each.terms)} | {', '.join(each.files)} |"
        for each in sources
    )
    system = platform.freedesktop_os_release()["PRETTY_NAME"]
    return NOTICE.format(archive=archive, system=system, rows=rows)


def declare(info: Path, terms: set[str]) -> None:
    """Edits the text, since the email package would fold the long lines of the other fields."""
    path, folder = info / "METADATA", info / "licenses"
    head, gap, description = path.read_text(encoding="utf-8").partition("\n\n")
    (own,) = re.findall(r"^License-Expression: (.+)$", head, re.MULTILINE)
    lines = [line for line in head.split("\n") if not line.startswith("License-")]
    lines.append(f"License-Expression: {' AND '.join([own, *sorted(terms - {own})])}")
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    lines += [f"License-File: {file.relative_to(folder)}" for file in files]
    path.write_text("\n".join(lines) + gap + description, encoding="utf-8")


def add(tree: Path, libraries: list[Path], had_ns3: bool) -> None:
    (info,) = tree.glob("*.dist-info")
    by_name = sources_of(libraries)
    if had_ns3:
        by_name["simgrid"].terms.append("GPL-2.0-only")
    sources = [by_name[name] for name in sorted(by_name)]
    for source in sources:
        carry_licences(source, info / "licenses" / "bundled")
    text = notice(info.stem, sources) + (NS3_NOTICE if had_ns3 else "")
    (info / "licenses" / NOTICE_NAME).write_text(text, encoding="utf-8")
    declare(info, {term for source in sources for term in source.terms})
