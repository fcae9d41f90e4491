#!/usr/bin/env python3
"""Simulates `auto` beside the presets on a grid, by size, or with its mechanisms one by one."""

import argparse
import itertools
import math

from timed_replay import timed_replay

STEPS = [
    ("`ubep`, with rows dealt regardless of distance", "--protocol ubep --schedule balanced"),
    ("`ubep`", "--protocol ubep"),
    ("+ dedup", "--protocol auto --bundle off --overlap off"),
    ("+ dedup, overlap", "--protocol auto --bundle off"),
    ("+ dedup, bundle", "--protocol auto --overlap off"),
    ("`auto`: all three", "--protocol auto"),
]
SIZES = {
    "cm384": [(8, 1024), (16, 8), (64, 32), (128, 128)],
    "nvl72": [(8, 8), (8, 1024), (32, 32), (64, 128)],
    "nvl72-gb300": [(32, 32)],
    "nvl576": [(144, 32)],
    "h100x8": [(8, 8), (8, 128)],
    **{f"{gpu}-ib": [(16, 128), (32, 16)] for gpu in ("h100", "h200", "h800", "b200")},
}
# In each layout, the presets that can give it.
RIVALS = {"expert": ["bsp", "ubep", "deepep", "onesided"], "rank": ["onesided"]}
CURVE_TOKENS = (1, 4, 16, 17, 18, 64, 256, 1024, 4096)
# What `auto` could have chosen instead.
OTHER_SETTINGS = {
    "cm384": ["--combine push", "--dedup off", "--schedule token", "--schedule token-pull"],
    "nvl72": ["--schedule token", "--sync barrier", "--schedule token --sync barrier"],
}


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def ablate(ubep: str, others: list[str]) -> None:
    sizes = (16, 64, 256)
    row("Dispatch, µs", *(f"{ranks} ranks" for ranks in sizes))
    row(*["---"] * (1 + len(sizes)))
    for name, flags in STEPS:
        runs = (
            timed_replay(
                ubep,
                ["--ranks", str(ranks), "--dtype", "int8", "--steps", "1", *flags.split(), *others],
            )
            for ranks in sizes
        )
        row(name, *(f"{run.times_us[0]:.1f}" for run in runs))


def compare(ubep: str, case: list[str], layout: str) -> tuple[float, str, float | None]:
    """`auto`'s round trip over the best preset's; that preset; and the band of the ratio."""
    runs = {
        name: timed_replay(ubep, [*case, "--layout", layout, "--protocol", name])
        for name in ["auto", *RIVALS[layout]]
    }
    best = min(RIVALS[layout], key=lambda name: sum(runs[name].times_us))
    ours, theirs = runs["auto"], runs[best]
    ratio = sum(ours.times_us) / sum(theirs.times_us)
    if ours.band is None or theirs.band is None:
        return ratio, best, None
    return ratio, best, ratio * math.hypot(ours.band, theirs.band)


def over_workloads(ubep: str, cases: list[list[str]], layout: str) -> tuple[str, str, str]:
    ratios, rivals, bands = zip(*(compare(ubep, case, layout) for case in cases), strict=True)
    band = "none" if None in bands else f"±{max(bands):.2f}"
    names = ", ".join(f"`{name}`" for name in RIVALS[layout] if name in rivals)
    return f"{min(ratios):.2f}–{max(ratios):.2f}", band, names


def sweep(ubep: str, workloads: list[str]) -> None:
    row("System", "Ranks × tokens", "By expert", "Band", "Best preset", "By rank", "Band")
    row(*["---"] * 7)
    for system, sizes in SIZES.items():
        for ranks, tokens in sizes:
            size = f"--system {system} --ranks {ranks} --tokens {tokens} --steps 1"
            cases = [f"{size} {workload}".split() for workload in workloads]
            by_expert, by_rank = (over_workloads(ubep, cases, layout) for layout in RIVALS)
            row(f"`{system}`", f"{ranks} × {tokens:,}", *by_expert, *by_rank[:2])


def curves(ubep: str, others: list[str]) -> None:
    """`auto`'s round trip at each size, and its ratio to the best of all settings."""
    row("System", "Ranks", *(f"{tokens:,}" for tokens in CURVE_TOKENS))
    row(*["---"] * (2 + len(CURVE_TOKENS)))
    for (system, settings), ranks in itertools.product(OTHER_SETTINGS.items(), (8, 16, 64)):
        cells = []
        for tokens in CURVE_TOKENS:
            steps = 4 if tokens < 64 else 1
            case = f"--system {system} --ranks {ranks} --tokens {tokens} --steps {steps}"
            case += " --max-window-mib unbounded"  # a round that streams ignores these switches
            trips_us = [
                sum(
                    timed_replay(
                        ubep, [*f"{case} --protocol auto {flags}".split(), *others]
                    ).times_us
                )
                for flags in ["", *settings]
            ]
            cells.append(f"{trips_us[0]:,.1f} ({trips_us[0] / min(trips_us):.2f})")
        row(f"`{system}`", ranks, *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ubep", help="the tool, such as build/ubep")
    parser.add_argument(
        "--grid",
        action="append",
        metavar="FLAGS",
        help="a workload, as flags of replay; may be repeated",
    )
    parser.add_argument("--curves", action="store_true", help="from 1 to 4,096 tokens")
    given, others = parser.parse_known_args()
    if given.curves:
        curves(given.ubep, others)
    elif given.grid:
        sweep(given.ubep, [" ".join([workload, *others]) for workload in given.grid])
    else:
        ablate(given.ubep, others)


if __name__ == "__main__":
    main()
