#!/usr/bin/env python3
"""Checks which folder includes which, and that no files include each other in a cycle."""

import graphlib
import posixpath
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PUBLIC_HEADERS = "ubep"

# A folder may include those that it names, and all that they may. It can only name one above it.
USES = {
    "support": "",
    "scheduler": "support",
    "core": "scheduler",
    "simmodel": "support",
    "backends": "core",
    "backends/cpu": "backends",
    "backends/host": "backends/cpu",
    "backends/cuda": "backends/host",
    "backends/hostile": "backends/cpu",
    "backends/sim": "backends/cpu simmodel",
    "api": "backends/cuda",
    "io": "support",
    "report": "io",
    "scheduler/placement": "scheduler simmodel",
    "traces/model": "io",
    "traces": "traces/model",
    "traces/formats/text": "traces",
    "traces/formats": "traces/formats/text",
    "traces/placement": "traces scheduler/placement",
    "traces/workload": "traces/formats traces/placement",
    "traces/stats": "traces/workload",
    "experiments/cluster": "support",
    "experiments/harness": "api",
    "experiments/bench": "experiments/harness experiments/cluster",
    "experiments/bench/gpu": "experiments/bench",
    "experiments/verify": "experiments/harness backends/hostile",
    "experiments/doctor": "experiments/verify experiments/bench/gpu",
    "experiments/place": "traces/workload",
    "experiments/replay": "experiments/bench/gpu backends/sim traces/workload",
    "experiments/explain": "experiments/replay",
    "experiments/calibrate": "experiments/replay",
    "experiments/plan": "experiments/calibrate",
    "experiments/balance": "experiments/plan",
    "experiments/reproduce": "experiments/plan",
    "cli": "report experiments/replay",
    "cli/systems": "cli",
    "cli/trace": "cli traces/stats",
    "cli/place": "cli experiments/place",
    "cli/verify": "cli experiments/verify",
    "cli/doctor": "cli experiments/doctor",
    "cli/replay": "cli experiments/explain",
    "cli/plan": "cli experiments/plan",
    "cli/balance": "cli experiments/balance",
    "cli/calibrate": "cli/systems experiments/plan",
    "cli/reproduce": "cli experiments/reproduce",
}


def allowed_folders() -> dict[str, set[str]]:
    allowed: dict[str, set[str]] = {}
    for folder, uses in USES.items():
        allowed[folder] = {folder, PUBLIC_HEADERS}.union(*(allowed[used] for used in uses.split()))
    return allowed


def includes_by_file() -> dict[str, list[str]]:
    patterns = [
        "*.c",
        "*.h",
        "*.cpp",
        "*.cu",
        "*.cuh",
        "*.c.in",
        ":!tests",
        ":!examples",
        ":!include",
    ]
    paths = subprocess.check_output(["git", "ls-files", *patterns], cwd=ROOT, text=True).split()
    return {path: re.findall(r'#include "(.+)"', (ROOT / path).read_text()) for path in paths}


def main() -> None:
    allowed, includes = allowed_folders(), includes_by_file()
    faults = [
        f"{path} may not include {header}; see USES in scripts/check_includes.py"
        for path, headers in includes.items()
        for header in headers
        if posixpath.dirname(header) not in allowed.get(posixpath.dirname(path), ())
    ]
    # A source file and its header are one unit, so two halves of one job show as a cycle.
    units: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    for path, headers in includes.items():
        unit = posixpath.splitext(path)[0]
        units.add(unit, *{posixpath.splitext(header)[0] for header in headers} - {unit})
    try:
        units.prepare()
    except graphlib.CycleError as error:
        faults.append("these include each other: " + ", ".join(error.args[1]))
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
