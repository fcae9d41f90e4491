"""The commands that record.py runs with a release and the tests run again, and their output."""

import csv
import json
import re
import shlex
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
FILES = HERE / "files"
RECORD = HERE / "record"

SHAPE = "--hidden 256 --experts 16 --topk 2"
SMALL = f"{SHAPE} --ranks 4 --tokens 8"
PLAN = "plan --model granite-3.1-1b-a400m --jobs 1"
PLACE = "place routes.npz --model config.json --ranks 4 --fit 0.5 --json"

# All run in a copy of files/. They reach no key that only a GPU or a failed `verify` gives.
OUTPUTS = {
    "stats of routes": "trace stats routes.npz --ranks 4 --json --csv out.csv",
    "stats of counts": "trace stats counts.npz --ranks 4 --topk 2 --json --csv out.csv",
    "stats of generated": "trace stats generated.npz --model config.json --json --csv out.csv",
    "system": "systems system.json --json",
    "calibrated system": "systems calibrated.json --json",
    "built-in system": "systems cm384 --set pod.latency_ns=3000 --json",
    "copy of nvl72": "systems nvl72.json --json",
    "place sglang": f"{PLACE} --compare sglang.json",
    "place vllm-ascend": f"{PLACE} --compare vllm-ascend.json",
    "place tensorrt-llm": f"{PLACE} --compare tensorrt-llm.yaml",
    "place without dense layers": "place generated.npz --model config.json --compare sglang.json"
    " --ranks 4 --json",
    "replay": "replay routes.npz --model config.json --ranks 4 --steps 2 --controls --dtype fp8"
    " --placement eplb --slots 20 --fit 0.5 --set lanes=8 --json --csv out.csv",
    "replay calibrated": f"replay {SMALL} --system calibrated.json --protocol bsp --json",
    "replay explained": f"replay {SHAPE} --ranks 4 --tokens 32 --routing hot:1 --protocol bsp,ubep"
    " --combine pull --degrade-link 0-3:100 --explain --timeline out.json --html out.html --json",
    "replay with faults": f"replay {SHAPE} --ranks 32 --tokens 2 --lanes 4 --protocol bsp,ubep"
    " --slow-rank 1:2 --degrade-link 2:2 --degrade-link pod.1:4 --late 3:20 --late random:1"
    " --combine pull --explain --json --csv out.csv",
    "replay with a dead rank": f"replay {SMALL} --lanes 2 --protocol ubep --dead-rank 1"
    " --timeout 1 --json --csv out.csv",
    "replay that fails": f"replay {SMALL} --lanes 2 --protocol ubep --set dispatch_ns=10000000"
    " --slow-rank 1:1000 --timeout 1 --json",
    "replay with switches": f"replay {SMALL} --lanes 4 --sync flag --schedule balanced"
    " --count-lanes 1 --dedup on --layout expert --combine push --bundle off --overlap off"
    " --network flow --payload full --seed 2 --jobs 2 --batches full --json",
    "replay on the host": f"replay {SHAPE} --backend host --ranks 2 --lanes 1 --tokens 4"
    " --vector portable --protocol ubep --json --csv out.csv",
    "bench": f"bench {SHAPE} --ranks 2 --lanes 1 --tokens 4 --steps 2 --protocol ubep --json"
    " --csv out.csv",
    "plan": f"{PLAN} --system nvl72,cm384 --ranks 4,8 --tpot-ms 10 --load 100000 --price 2"
    " --finalists 1 --most-rows 512 --json --csv out.csv --html out.html",
    "plan out of reach": f"{PLAN} --system nvl72 --ranks 4 --tpot-ms 0.01 --p99 --isl 64 --osl 64"
    " --weights fp8 --kv fp8 --drafts 0-1 --acceptance 0.5 --microbatches 1,2 --redundant 4"
    " --routing zipf:0.5 --link-rate 2x --latency 0.5x --oversubscription 2 --engine ideal"
    " --finalists 0 --json",
    "calibrate": "calibrate bench.csv --system host --rows-of host --fit dispatch_ns"
    " --jobs 1 --json --out out.json --costs out.h --ranks 2",
    "judge a system": "calibrate bench.csv --judge --jobs 1 --json",
    "calibrate engines": "calibrate --tpot tpot.csv --jobs 1 --json --out out.json",
    "judge engines": "calibrate --tpot tpot.csv --engines engines.json --judge --jobs 1 --json",
    "reproduce": "reproduce fig3b --jobs 1 --json",
    "verify": "verify --runs 2 --ranks 2 --rounds 2 --sync flag --jobs 1 --json",
    "doctor": "doctor --json",
}

# The values that come from a stored file, and so must stay. Times, fits and notes may improve.
ALL = r"(?!stdout\.notes)"
COMPARED = r"stdout\.(layers|slots|ranks|experts|fit\.|(fitted|held_out)\.compared\.)"
STORED = {
    "stats of routes": ALL,
    "stats of counts": ALL,
    "stats of generated": ALL,
    "system": ALL,
    "calibrated system": ALL,
    "copy of nvl72": ALL,
    "place sglang": COMPARED,
    "place vllm-ascend": COMPARED,
    "place tensorrt-llm": COMPARED,
    "place without dense layers": COMPARED,
    "replay calibrated": r"stdout\.(basis|calibrated|results\[0\]\.calibration\.)",
    "judge a system": r"stdout\.(errors\.\w+\.rows|rows\[\d+\]\.(?!simulated|error))",
    "judge engines": r"stdout\.(?!errors|.*(error|worst|tpot_ms))",
}

# Each of these was interrupted, and left the CSV of its name.
SWEEP = f"{PLAN} --ranks 4,8 --batch 4,8 --redundant 0 --finalists all --json"
INTERRUPTED = {
    "replay-cm384.csv": f"replay {SMALL} --steps 2 --protocol bsp,ubep --json",
    "replay-trace.csv": "replay routes.npz --model config.json --system calibrated.json --ranks 4"
    " --layers 1 --steps 2 --placement sglang.json --protocol bsp,ubep --json",
    "replay-auto.csv": f"replay {SMALL} --steps 4 --system system.json --protocol auto --json",
    "replay-nvl72.csv": f"replay {SMALL} --steps 4 --system nvl72 --protocol bsp --json",
    "replay-own-nvl72.csv": f"replay {SMALL} --steps 2 --system nvl72.json --protocol bsp,ubep"
    " --json",
    "replay-trace-ubep.csv": "replay routes.npz --model config.json --system calibrated.json"
    " --ranks 4 --layers 1 --steps 4 --placement sglang.json --protocol ubep --json",
    "replay-own-nvl72-ubep.csv": f"replay {SMALL} --steps 4 --system nvl72.json"
    " --protocol ubep --json",
    "plan-own-engine.csv": f"{SWEEP} --system system.json --engines engines.json",
    "plan-bsp.csv": f"{SWEEP} --system system.json --protocol bsp",
    "plan-onesided.csv": f"{SWEEP} --system system.json --protocol onesided",
    "plan-auto.csv": f"{SWEEP} --system system.json --protocol auto",
}


def run(tool: Path | str, words: str, folder: Path) -> subprocess.CompletedProcess[str]:
    command = [str(tool), *shlex.split(words)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)


def succeed(tool: Path | str, words: str, folder: Path) -> str:
    done = run(tool, words, folder)
    assert done.returncode == 0, f"ubep {words}: exit {done.returncode}: {done.stderr}"
    return done.stdout


def rows_of(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def outputs_of(tool: Path | str, name: str, folder: Path) -> dict[str, Any]:
    """What a command prints, and the JSON and CSV that it writes."""
    for old in folder.glob("out.*"):
        old.unlink()
    words = OUTPUTS[name]
    done = run(tool, words, folder)
    assert done.returncode == (1 if name == "replay that fails" else 0), done.stderr
    outputs = {"stdout": json.loads(done.stdout)}
    if "out.json" in words:
        outputs["file"] = json.loads((folder / "out.json").read_text())
    if "out.csv" in words:
        outputs["csv"] = rows_of(folder / "out.csv")
    return outputs


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each plain value, under a path such as stdout.results[0].gain.total."""
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from leaves(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and value:
        for index, item in enumerate(value):
            yield from leaves(item, f"{path}[{index}]")
    else:
        yield path, value


def keys_of(outputs: dict[str, Any]) -> dict[str, bool]:
    """Each key path, such as stdout.results[].gain.total, and whether it ever has a value."""
    keys: dict[str, bool] = {}
    for path, value in leaves(outputs):
        path = re.sub(r"\[\d+\]", "[]", re.sub(r"(\[\d+\])+$", "", path))
        keys[path] = keys.get(path, False) or value not in (None, "", [], {})
    return keys


def recorded(name: str) -> Any:
    return json.loads((RECORD / name).read_text())
