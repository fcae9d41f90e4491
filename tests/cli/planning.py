"""Runs `ubep plan`, once for each question."""

import json
from functools import cache

from tool import run


@cache
def plan(words, *paths):
    done = run(f"plan --json {words}", *paths)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def best(words, *paths):
    return plan(words, *paths)["systems"][0]["best"]


@cache
def report(words):
    done = run(f"plan {words}")
    assert done.returncode == 0, done.stderr
    return done.stdout


def prose(words):
    return " ".join(report(words).split())
