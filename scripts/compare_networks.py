#!/usr/bin/env python3
"""Compares the `port` network model with `flow`, in simulated time and in processor time."""

import argparse
import itertools

from timed_replay import timed_replay


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ubep", help="the tool, such as build/ubep")
    parser.add_argument("--system", default="cm384")
    parser.add_argument("--ranks", default="16,32")
    parser.add_argument("--tokens", default="128")
    parser.add_argument("--routing", default="uniform,zipf:1")
    parser.add_argument("--protocol", default="bsp,ubep,onesided,auto")
    parser.add_argument("--in-flight", default="unlimited")
    given, others = parser.parse_known_args()

    print("| Ranks | Routing | Preset | Dispatch µs: flow, port | Gap |", end="")
    print(" Combine µs: flow, port | Gap | `port` runs faster by |")
    print("|---" * 8 + "|")
    lists = (given.ranks, given.routing, given.protocol)
    for ranks, routing, protocol in itertools.product(*(text.split(",") for text in lists)):
        arguments = [
            *("--system", given.system, "--ranks", ranks, "--tokens", given.tokens),
            *("--routing", routing, "--protocol", protocol),
            *("--set", f"in_flight={given.in_flight}", *others),
        ]
        flow, port = (
            timed_replay(given.ubep, [*arguments, "--network", model]) for model in ("flow", "port")
        )
        cells = [ranks, routing, protocol]
        for slow, fast in zip(flow.times_us, port.times_us, strict=True):
            cells += [f"{slow:.1f}, {fast:.1f}", f"{fast / slow - 1:+.1%}"]
        cells.append(f"{flow.cpu_s / port.cpu_s:.0f}×")
        print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
