"""Counts the tokens that ubep's combine calls return, in a file for each process."""

import functools
import os
from pathlib import Path


def keep(folder):
    from ubep import deep_ep

    def counted(combine):
        @functools.wraps(combine)
        def call(*arguments, **options):
            results = combine(*arguments, **options)
            with Path(folder, str(os.getpid())).open("a") as file:
                print(len(results[0]), file=file)
            return results

        return call

    deep_ep.Buffer.low_latency_combine = counted(deep_ep.Buffer.low_latency_combine)
    deep_ep.Buffer.combine = counted(deep_ep.Buffer.combine)
    deep_ep.ElasticBuffer.combine = counted(deep_ep.ElasticBuffer.combine)


def take(folder):
    """Each process's tokens since the last call."""
    counts = {}
    for file in Path(folder).iterdir():
        counts[int(file.name)] = sum(map(int, file.read_text().split()))
        file.unlink()
    return counts
