"""What a replay's outputs may not overwrite, and what an interrupted one leaves."""

import csv
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from tool import command, needs_sim, run

pytestmark = needs_sim
SMALL = "--ranks 2 --lanes 2 --tokens 4 --experts 4 --topk 2 --hidden 256 --protocol ubep"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "words, cause",
    [
        ("in/t.npy --html in/t.npy", "--html would overwrite the input in/t.npy"),
        ("in/t.npy --timeline link", "--timeline would overwrite the input"),
        ("in/t.npy --csv twin", "--csv would overwrite the input"),
        ("in --html in/t.npy", "--html would overwrite the input in"),
        ("- --csv in/t.npy", "--csv would overwrite the input -"),
        ("--html new --timeline in/../new", "--timeline and --html would both write"),
        ("--csv dangling --html new", "--csv and --html would both write"),
        ("--csv old --timeline ./old", "would both write"),
        ("--csv old --html nowhere/p.html", "cannot write nowhere/p.html"),
        ("--timeline in", "cannot write in"),
        ("--html ''", "--html needs the name of a file"),
    ],
)
def test_a_bad_output_is_refused_before_anything_runs(tmp_path, words, cause):
    (tmp_path / "in").mkdir()
    ids = np.random.default_rng(1).random((16, 1, 4)).argsort()[..., :2].astype(np.int32)
    np.save(tmp_path / "in/t.npy", ids)
    (tmp_path / "link").symlink_to("in/t.npy")
    (tmp_path / "dangling").symlink_to("new")
    os.link(tmp_path / "in/t.npy", tmp_path / "twin")
    (tmp_path / "old").write_text("kept")
    before = contents(tmp_path)
    with open(tmp_path / "in/t.npy") as trace:
        done = run(f"replay {SMALL} {words}", cwd=tmp_path, stdin=trace)
    assert done.returncode == 2 and cause in done.stderr and not done.stdout
    assert contents(tmp_path) == before


def test_an_output_may_not_be_where_the_table_goes(tmp_path):
    with open(tmp_path / "out", "w") as out:
        words = command(f"replay {SMALL} --html", tmp_path / "out")
        done = subprocess.run(words, stdout=out, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and "where the command prints" in done.stderr


def living_in_session(session):
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, _, own_session, *_ = path.read_text().rpartition(")")[2].split()
        except (OSError, ValueError):
            continue
        if int(own_session) == session and state != "Z":
            found.append(path.parent.name)
    return found


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("where", ["--jobs 2", "--backend host"])
def test_an_interrupted_replay_keeps_its_rows_and_leaves_no_process(tmp_path, where, number):
    rows, page = tmp_path / "calls.csv", tmp_path / "p.html"
    rows.touch()
    page.write_text("an earlier page")
    with subprocess.Popen(
        command(f"replay {SMALL} {where} --steps 1000000 --csv {rows} --html {page}"),
        stdout=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as tool:
        try:
            wait_until(lambda: rows.read_text().count("\n") > 3)
            wait_until(lambda: len(living_in_session(tool.pid)) > 1)
            seen = rows.read_text()
            tool.send_signal(number)  # to it alone, and not to its children
            assert tool.wait(60) == -number
        finally:
            tool.kill()
    wait_until(lambda: not living_in_session(tool.pid))
    text = rows.read_text()
    assert text.startswith(seen) and text.endswith("\n")
    kept = list(csv.DictReader(text.splitlines()))
    assert [int(row["step"]) for row in kept] == list(range(len(kept)))
    assert all(None not in row and None not in row.values() for row in kept)
    assert page.read_text() == "an earlier page" and len(list(tmp_path.iterdir())) == 2
