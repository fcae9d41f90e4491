#!/usr/bin/env python3
"""Times the simulator itself: one dispatch and combine, and again with ten times the tokens."""

import argparse

from timed_replay import timed_replay


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ubep", help="the tool, such as build/ubep")
    parser.add_argument("--system", default="cm384")
    parser.add_argument("--ranks", default="384")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--protocol", default="bsp,ubep,onesided,auto")
    parser.add_argument("--repeats", type=int, default=3, help="the fastest counts")
    given, others = parser.parse_known_args()

    sizes = (given.tokens, 10 * given.tokens)
    print(f"| Preset | {sizes[0]} tokens | {sizes[1]} tokens | Ratio of times |")
    print("|---" * 4 + "|")
    for protocol in given.protocol.split(","):
        arguments = ["--system", given.system, "--ranks", given.ranks, "--protocol", protocol]
        small, large = (
            min(
                (
                    timed_replay(given.ubep, [*arguments, "--tokens", str(tokens), *others])
                    for _ in range(given.repeats)
                ),
                key=lambda run: run.wall_s,
            )
            for tokens in sizes
        )
        cells = [f"{run.wall_s:.1f} s, {run.peak_bytes / 2**20:.0f} MiB" for run in (small, large)]
        ratio = large.wall_s / small.wall_s
        print(f"| {protocol} | {cells[0]} | {cells[1]} | {ratio:.1f} |", flush=True)


if __name__ == "__main__":
    main()
