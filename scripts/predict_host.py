#!/usr/bin/env python3
"""Predicts `ubep bench --backend host` from micro-benchmarks, and prints the error in Markdown.

For comparison, it also fits the costs to the bench itself, leaving out one size at a time.
"""

import argparse
import csv
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

Row = dict[str, str]


def tool(ubep: str, *arguments: str | Path) -> str:
    done = subprocess.run([ubep, *arguments], stdout=subprocess.PIPE, text=True, timeout=1800)
    if done.returncode != 0:
        sys.exit(done.returncode)
    return done.stdout


def bench(ubep: str, tokens: str, flags: list[str], path: Path) -> list[Row]:
    tool(ubep, "bench", "--backend", "host", "--tokens", tokens, *flags, "--csv", path)
    with path.open(newline="") as file:
        return [row for row in csv.DictReader(file) if row["use"] == "fit"]


def write(rows: list[Row], held_out: list[str], path: Path) -> Path:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        for row in rows:
            writer.writerow(row | {"use": "test" if row["tokens"] in held_out else "fit"})
    return path


def held_out_us(ubep: str, *arguments: str | Path) -> list[float]:
    report = json.loads(tool(ubep, "calibrate", "--json", *arguments))
    return [row["simulated_us"] for row in report["rows"] if row["use"] == "test"]


def print_costs(path: Path) -> None:
    system = json.loads(path.read_text())
    (tier,) = system["tiers"]
    print("| Cost | Measured | Repeats |\n|---|---|---|")
    for key, entry in (*system.items(), *tier.items()):
        if isinstance(entry, dict) and entry.get("basis") == "measured":
            print(f"| `{key}` | {entry['value']:g} | {entry['source'].split('; ')[-1]} |")


def print_errors(rows: list[Row], predictions: dict[str, list[float]]) -> None:
    measured = [float(row["latency_us"]) for row in rows]
    errors = {
        name: [ours / theirs - 1 for ours, theirs in zip(times, measured, strict=True)]
        for name, times in predictions.items()
    }
    heading = "".join(f" Simulated µs, {name} | Error |" for name in predictions)
    print(f"| Tokens | Preset | Call | Measured µs |{heading}")
    print("|---" * (4 + 2 * len(predictions)) + "|")
    for i, row in enumerate(rows):
        cells = "".join(
            f" {predictions[name][i]:,.0f} | {errors[name][i]:+.0%} |" for name in errors
        )
        print(
            f"| {row['tokens']} | `{row['protocol']}` | {row['op']} | {measured[i]:,.0f} |{cells}"
        )
    for label, summary in (("Mean", statistics.fmean), ("Worst", max)):
        cells = "".join(f" | {summary([abs(e) for e in each]):.0%} |" for each in errors.values())
        print(f"| {label} | | | |{cells}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `ubep bench`.")
    parser.add_argument("ubep", help="the tool, such as build/ubep")
    parser.add_argument("--tokens", default="8,32,128")
    parser.add_argument("--keep", type=Path, help="a folder for the system and CSV files")
    given, others = parser.parse_known_args()
    sizes = list(dict.fromkeys(given.tokens.split(",")))
    flags = shlex.split("--ranks 2 --hidden 7168 --experts 256 --topk 8 --protocol bsp,ubep,auto")

    with tempfile.TemporaryDirectory() as scratch:
        folder = given.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        system, load = folder / "host.json", os.getloadavg()[0]
        tool(given.ubep, "calibrate", "--measure-host", "--out", system)
        rows = [
            row
            for size in sizes
            for row in bench(given.ubep, size, flags + others, folder / f"bench-{size}.csv")
        ]
        if not rows:
            sys.exit("no row is of a preset as it stands; leave out the switches")
        everything = write(rows, sizes, folder / "bench.csv")
        predictions = {
            "from micro-benchmarks": held_out_us(
                given.ubep, everything, "--system", system, "--judge"
            )
        }
        if len(sizes) > 1:
            predictions["fitted to the other sizes"] = [
                time_us
                for size in sizes
                for time_us in held_out_us(
                    given.ubep, write(rows, [size], folder / f"but-{size}.csv")
                )
            ]
        print(f"The load was {load:.1f} at the start.\n")
        print_costs(system)
        print()
        print_errors(rows, predictions)


if __name__ == "__main__":
    main()
