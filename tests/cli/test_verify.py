"""`ubep verify` on the sound core. tests/planted has it on faulty ones."""

import json

import pytest
from tool import SYNCS, run


def verify(words):
    done = run(f"verify --json {words}")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert (report["failures"], report["failed"]) == (0, [])
    return report


def test_thousands_of_runs_pass_in_every_mode_and_width_and_at_384_ranks():
    report = verify("--runs 4500")
    assert report["runs"] == 4500
    assert report["most_ranks"] == 384
    assert report["stale_loads"] > report["rounds"]
    assert report["deaths"]["runs"] == 562
    assert min(report["deaths"].values()) > 0
    for sync in SYNCS:
        for width, runs in report["runs_by_sync_and_width"][sync].items():
            assert runs == 0 if (sync, width) == ("fused", "8") else runs >= 50


def test_a_seed_gives_the_same_run_alone_or_among_others():
    whole = verify("--runs 45 --seed 7 --jobs 2")
    parts = [verify("--runs 44 --seed 7 --jobs 1"), verify("--runs 1 --seed 51")]
    for key in ("rounds", "stale_loads"):
        assert whole[key] == sum(part[key] for part in parts)
    assert whole["stale_loads"] != verify("--runs 45 --seed 8")["stale_loads"]


def test_flags_fix_what_is_otherwise_drawn():
    report = verify("--runs 4 --ranks 9 --rounds 31 --sync sentinel")
    assert (report["rounds"], report["most_ranks"]) == (124, 9)
    assert sum(report["runs_by_sync_and_width"]["sentinel"].values()) == 4


def test_the_host_passes_too():
    assert verify("--backend host --runs 20 --rounds 100")["rounds"] == 2000


def test_host_processes_are_killed_stopped_and_replaced():
    deaths = verify("--backend host --deaths all --runs 2 --seed 3 --ranks 4")["deaths"]
    assert min(deaths[key] for key in ("kills", "stalls", "returns", "replacements")) > 0


def test_deaths_can_be_left_out_and_are_where_no_group_can_be_elastic():
    assert verify("--runs 8")["deaths"]["runs"] == 1
    assert verify("--runs 8 --deaths none")["deaths"]["runs"] == 0
    assert verify("--runs 8 --sync checksum")["deaths"]["runs"] == 0


def test_the_table_ends_in_the_verdict():
    done = run("verify --runs 2")
    assert done.returncode == 0
    assert done.stdout.startswith("0 failures.\n")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--runs 0", "--runs takes a whole number"),
        ("--ranks 769", "--ranks takes a whole number"),
        ("--backend host --ranks 65", "at most 64 on the host"),
        ("--seed 9223372036854775807 --runs 2", "pass the last seed"),
        ("--deaths all --sync sentinel", "needs an elastic group"),
        ("trace.npy", "takes no file"),
    ],
)
def test_bad_input_is_named(words, cause):
    done = run(f"verify {words}")
    assert done.returncode == 2
    assert cause in done.stderr
