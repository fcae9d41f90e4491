#!/usr/bin/env python3
"""Times the simulator itself, in processor time: one checked dispatch and combine."""

import argparse
import statistics

from timed_replay import Run, timed_replay


def described(runs: list[Run]) -> str:
    peak_gib = max(run.peak_bytes for run in runs) / 2**30
    return f"{statistics.median(run.cpu_s for run in runs):.1f} s, {peak_gib:.2f} GiB"


def ratio(runs: list[Run], others: list[Run]) -> float:
    return statistics.median(run.cpu_s for run in runs) / statistics.median(
        run.cpu_s for run in others
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ubep", help="the tool, such as build/ubep")
    parser.add_argument("--against", help="another build of the tool, to take turns with")
    parser.add_argument("--system", default="cm384")
    parser.add_argument("--ranks", default="384")
    parser.add_argument("--tokens", default="128")
    parser.add_argument("--many-tokens", default="4096", help="run once; 0 leaves it out")
    parser.add_argument("--protocol", default="bsp,ubep,auto")
    parser.add_argument("--repeats", type=int, default=5, help="the median counts")
    given, others = parser.parse_known_args()

    columns = ["Preset", f"{given.tokens} tokens"]
    columns += ["The other build", "Ratio of times"] if given.against else []
    columns += [f"{given.many_tokens} tokens", "Times as long"] if int(given.many_tokens) else []
    print("|", " | ".join(columns), "|")
    print("|---" * len(columns) + "|")
    for protocol in given.protocol.split(","):
        job = ["--system", given.system, "--ranks", given.ranks, "--protocol", protocol, *others]
        own, theirs = [], []
        for _ in range(given.repeats):
            own.append(timed_replay(given.ubep, [*job, "--tokens", given.tokens]))
            if given.against:
                theirs.append(timed_replay(given.against, [*job, "--tokens", given.tokens]))
        cells = [protocol, described(own)]
        if theirs:
            cells += [described(theirs), f"{ratio(own, theirs):.2f}"]
        if int(given.many_tokens):
            large = [timed_replay(given.ubep, [*job, "--tokens", given.many_tokens])]
            cells += [described(large), f"{ratio(large, own):.0f}"]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
