"""Runs one `ubep replay` of one protocol, and measures the run itself."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass


@dataclass
class Run:
    times_us: tuple[float, float]  # dispatch and combine, as the replay reports them
    band: float | None  # of the round trip, where the simulator has one
    wall_s: float
    cpu_s: float
    peak_bytes: int


def timed_replay(ubep: str, arguments: list[str]) -> Run:
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile("w+") as notes:
        start = time.monotonic()
        child = subprocess.Popen([ubep, "replay", "--json", *arguments], stdout=out, stderr=notes)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        wall_s = time.monotonic() - start
        if child.returncode != 0:
            notes.seek(0)
            sys.exit(notes.read())
        out.seek(0)
        (result,) = json.load(out)["results"]
    return Run(
        (result["dispatch_us"]["mean"], result["combine_us"]["mean"]),
        result.get("calibration", {}).get("round_trip", {}).get("band"),
        wall_s,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss * 1024,
    )
