"""Replays and plans spread over MPI processes, and resumed from their CSV."""

import csv
import fcntl
import io
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from tool import EXAMPLE, MPI_SETTINGS, ROOT, UBEP, command, needs_sim, run

pytestmark = needs_sim
needs_mpi = pytest.mark.skipif(
    not Path(UBEP).with_name("ubep-mpi-proxy").exists() or not shutil.which("mpirun"),
    reason="needs a build with MPI",
)
JOB = "replay --json --hidden 256 --experts 32 --axes token,layer,topk --ranks 8 --tokens 8"
JOB += " --layers 0-2 --steps 2 --protocol bsp,ubep"


def mpirun(*words):
    return subprocess.run(
        ["mpirun", *map(str, words)],
        capture_output=True,
        text=True,
        timeout=300,
        env=os.environ | MPI_SETTINGS,
        stdin=subprocess.DEVNULL,
    )


def whole_run(path, words=JOB, trace=EXAMPLE):
    done = run(f"{words} --csv", path, trace)
    assert done.returncode == 0, done.stderr
    return done, path.read_bytes()


def cut_within_row(text, row):
    return b"".join(text.splitlines(keepends=True)[: row + 1])[:-40]


@pytest.mark.parametrize("faults", ["", "--slow-rank 1:3"])
def test_a_resumed_replay_gives_the_same_bytes(faults, tmp_path):
    path = tmp_path / "calls.csv"
    whole, rows = whole_run(path, f"{JOB} {faults}")
    path.write_bytes(cut_within_row(rows, 8))
    resumed, again = whole_run(path, f"{JOB} {faults} --resume")
    assert "7 of 12 calls are done" in resumed.stderr
    assert (resumed.stdout, again) == (whole.stdout, rows)


def table_of(rows):
    return list(csv.reader(io.StringIO(rows.decode())))


def as_saved(table, spell=lambda number: f"{number:.10g}", delimiter=","):
    """As a spreadsheet writes it."""

    def cell(text):
        try:
            return spell(float(text)) if "." in text else text.replace("true", "TRUE")
        except ValueError:
            return text

    out = io.StringIO()
    csv.writer(out, delimiter=delimiter).writerows(map(cell, row) for row in table)
    return out.getvalue().encode("utf-8-sig")


def test_saved_rows_are_not_run_again(tmp_path):
    path = tmp_path / "calls.csv"
    header, first, *rest = table_of(whole_run(path)[1])
    for column in map(header.index, ("dispatch_us", "dispatch_wait_us")):
        first[column] = f"{float(first[column]) + 90000:.6f}"
    path.write_bytes(as_saved([header, first, *rest[:3]]))
    report = json.loads(whole_run(path, f"{JOB} --resume")[0].stdout)
    assert report["results"][0]["dispatch_us"]["max"] > 90000


@pytest.mark.parametrize(
    "save",
    [
        as_saved,
        lambda table: as_saved(table, lambda number: f"{number:.10g}".replace(".", ","), ";"),
        lambda table: as_saved([table[0], *table[:0:-1], [""] * len(table[0])], delimiter="\t"),
        lambda table: as_saved([row[::-1] for row in table]),
    ],
    ids=["saved", "decimal comma", "sorted", "columns moved"],
)
def test_a_spreadsheets_copy_resumes_to_the_same_bytes(save, tmp_path):
    path = tmp_path / "calls.csv"
    whole, rows = whole_run(path)
    path.write_bytes(save(table_of(rows)[:9]))
    resumed, again = whole_run(path, f"{JOB} --resume")
    assert "8 of 12 calls are done" in resumed.stderr
    assert (resumed.stdout, again) == (whole.stdout, rows)


@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda table: as_saved(table, lambda number: f"{number:.3f}"), "were rounded"),
        (lambda table: as_saved([*row, "notes"] for row in table), "a column 'notes'"),
        (lambda table: as_saved([*table, ["", "Total"]]), "line 14: "),
        (
            lambda table: as_saved(table[:2] + table[3:]),
            "none for protocol bsp, layer 0 and step 1",
        ),
        (lambda table: as_saved(table, lambda number: "#####"), "'#####', which is no time"),
    ],
    ids=["rounded", "own column", "own row", "gap", "no number"],
)
def test_a_copy_that_lost_or_gained_something_is_refused_and_kept(save, cause, tmp_path):
    path = tmp_path / "calls.csv"
    path.write_bytes(copy := save(table_of(whole_run(path)[1])))
    done = run(f"{JOB} --resume --csv", path, EXAMPLE)
    assert (done.returncode, path.read_bytes()) == (2, copy) and cause in done.stderr


def test_a_csv_of_the_first_release_is_resumed_but_for_the_rows_of_its_bsp(tmp_path):
    path = Path(shutil.copy(ROOT / "tests" / "cases" / "replay_schema_1.csv", tmp_path))
    stored = path.read_bytes()
    words = "replay --ranks 4 --tokens 4 --experts 8 --topk 2 --hidden 64 --steps 2 --resume"
    system = ROOT / "tests" / "simmodel" / "toy.json"
    done = run(f"{words} --protocol bsp,onesided,auto --csv", path, "--system", system)
    assert (done.returncode, path.read_bytes()) == (2, stored)
    assert "line 2: " in done.stderr and "a release that timed it otherwise" in done.stderr

    released = b"".join(line for line in stored.splitlines(True) if b",bsp," not in line)
    path.write_bytes(released)
    done = run(f"{words} --protocol onesided,auto --csv", path, "--system", system)
    assert done.returncode == 0 and "4 of 6 calls are done" in done.stderr
    assert [row[1] for row in table_of(path.read_bytes().removeprefix(released))] == [
        "auto-rank"
    ] * 2


def test_resuming_from_nothing_starts_afresh(tmp_path):
    assert whole_run(tmp_path / "a.csv", f"{JOB} --resume")[1] == whole_run(tmp_path / "b.csv")[1]


def test_the_rows_of_another_job_are_refused_and_kept(tmp_path):
    path, trace = tmp_path / "calls.csv", Path(shutil.copy(EXAMPLE, tmp_path))
    rows = whole_run(path, trace=trace)[1]

    def refusal(words):
        done = run(f"{JOB} {words} --resume --csv", path, trace)
        assert (done.returncode, path.read_bytes()) == (2, rows)
        return done.stderr

    assert "line 2: its hidden is 256, and this command's is 512" in refusal("--hidden 512")
    assert "line 8: this command makes no further row for protocol 'ubep'" in refusal(
        "--protocol bsp"
    )
    assert "line 1: it has no column faults" in refusal("--slow-rank 0:2")
    assert "simulated replays" in refusal("--backend host")
    np.save(trace, np.load(trace)[::-1])
    assert "line 2: it came from another trace" in refusal("")
    path.write_bytes(rows := b"my notes")
    assert "no CSV of a replay" in refusal("")


@needs_mpi
def test_a_cluster_gives_the_bytes_of_one_process_afresh_or_resumed(tmp_path):
    path = tmp_path / "calls.csv"
    alone, rows = whole_run(path)
    for kept in (b"", cut_within_row(rows, 5)):
        path.write_bytes(kept)
        spread = mpirun("-n", 3, *command(f"{JOB} --jobs 2 --resume --csv", path, EXAMPLE))
        assert spread.returncode == 0, spread.stderr
        assert (spread.stdout, path.read_bytes()) == (alone.stdout, rows)
        assert spread.stderr.endswith(alone.stderr) and spread.stderr.count("--verbose") == 1


@needs_mpi
def test_bad_input_is_told_once():
    done = mpirun("-n", 3, *command(f"{JOB} --system nowhere", EXAMPLE))
    assert (done.returncode, done.stderr.count("ubep: ")) == (2, 1)


@needs_mpi
def test_processes_with_different_inputs_are_refused():
    first, other = (command(f"replay --ranks 4 --tokens 2 --seed {seed}") for seed in (1, 2))
    done = mpirun("-n", 1, *first, ":", "-n", 1, *other)
    assert done.returncode == 2
    assert "process 1 of the cluster has other inputs" in done.stderr


@needs_mpi
def test_the_death_of_a_process_ends_the_job_and_keeps_its_rows(tmp_path):
    path = tmp_path / "calls.csv"
    words = command("replay --ranks 8 --tokens 8 --hidden 64 --steps 100000 --csv", path)
    quiet = {name: subprocess.DEVNULL for name in ("stdin", "stdout", "stderr")}
    job = subprocess.Popen(["mpirun", "-n", "2", *words], env=os.environ | MPI_SETTINGS, **quiet)
    try:
        deadline = time.monotonic() + 120
        while not path.exists() or path.read_text().count("\n") < 5:
            assert job.poll() is None and time.monotonic() < deadline
            time.sleep(0.02)
        members = subprocess.check_output(["pgrep", "-P", str(job.pid)], text=True).split()
        os.kill(int(members[-1]), signal.SIGKILL)
        assert job.wait(120) != 0
    finally:
        job.terminate()
    steps = [row.split(",")[12] for row in path.read_text().splitlines()[1:]]
    assert steps == [str(step) for step in range(len(steps))]


PLAN = "plan --json --model olmoe-1b-7b --system cm384 --ranks 8 --redundant 0 --finalists all"
SWEEP = f"{PLAN} --batch 4-48:4"


def interrupted_plan(path):
    """Its report cannot be written whole, so it is still running when it is killed."""
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    job = subprocess.Popen(
        command(f"{SWEEP} --csv", path), stdout=writer, stderr=subprocess.DEVNULL
    )
    deadline = time.monotonic() + 120
    while not path.exists() or path.read_text().count("\n") < 7:
        assert job.poll() is None and time.monotonic() < deadline
        time.sleep(0.01)
    job.kill()
    job.wait()
    os.close(reader)
    os.close(writer)
    return cut_within_row(path.read_bytes(), 6)


@pytest.fixture(scope="module")
def plans(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plans")
    whole = run(f"{SWEEP} --csv", folder / "whole.csv")
    return whole.stdout, (folder / "whole.csv").read_bytes(), interrupted_plan(folder / "cut.csv")


@needs_sim
@pytest.mark.parametrize("processes", [1, pytest.param(3, marks=needs_mpi)])
def test_a_resumed_plan_gives_the_same_bytes(plans, processes, tmp_path):
    report, rows, unfinished = plans
    path = tmp_path / "plan.csv"
    path.write_bytes(unfinished)
    words = (f"{SWEEP} --resume --csv", path)
    done = run(*words) if processes == 1 else mpirun("-n", processes, *command(*words))
    assert done.stderr.count("Resumed: 5 of ") == 1, done.stderr
    assert (done.stdout, path.read_bytes()) == (report, rows)


@needs_sim
@pytest.mark.parametrize("change", ["--seed 2", "--degrade-link 0:2", "--latency 2x"])
def test_the_simulations_of_another_plan_are_not_used(plans, change, tmp_path):
    (tmp_path / "plan.csv").write_bytes(plans[2])
    done = run(f"{PLAN} --batch 4,8 {change} --resume --csv", tmp_path / "plan.csv")
    assert "Resumed: 0 of " in done.stderr


@needs_sim
def test_a_plan_does_not_resume_from_a_damaged_file(plans, tmp_path):
    path = tmp_path / "plan.csv"
    for text, cause in [(b"notes\n", "no CSV of a plan"), (plans[2] + b"\n1,x\n", "line ")]:
        path.write_bytes(text)
        done = run(f"{SWEEP} --resume --csv", path)
        assert (done.returncode, path.read_bytes()) == (2, text) and cause in done.stderr
