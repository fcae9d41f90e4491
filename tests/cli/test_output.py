"""The table, the JSON and the CSV."""

import csv
import json
import os
import pty
import re
import statistics
import subprocess

import pytest
from tool import EXAMPLE, command, needs_sim, replay, run

pytestmark = needs_sim
SMALL = "--ranks 8 --tokens 16 --protocol bsp,ubep"


def read_csv(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def test_the_json_summarises_the_rows_of_the_csv(tmp_path):
    report = replay(f"{SMALL} --steps 101 --jobs 2 --csv", tmp_path / "calls.csv")
    rows = read_csv(tmp_path / "calls.csv")
    assert report["schema"] == 1
    for result in report["results"]:
        mine = [row for row in rows if row["protocol"] == result["protocol"]]
        assert [int(row["step"]) for row in mine] == list(range(101))
        for operation in ("dispatch", "combine"):
            times = sorted(float(row[f"{operation}_us"]) for row in mine)
            mean = statistics.mean(times)
            expected = {"mean": mean, "p50": times[50], "p99": times[99], "max": times[100]}
            assert result[f"{operation}_us"] == pytest.approx(expected)
            assert sum(result["phase_us"][operation].values()) == pytest.approx(mean)
            floor = statistics.mean(float(row[f"{operation}_floor_us"]) for row in mine)
            assert result["floor_us"][operation] == pytest.approx(floor)


def test_the_table_has_the_same_figures():
    first, second = replay(SMALL)["results"]
    totals = [r["dispatch_us"]["mean"] + r["combine_us"]["mean"] for r in (first, second)]
    done = run(f"replay {SMALL}")
    row = next(line for line in done.stdout.splitlines() if line.startswith("ubep")).split()
    assert row[1] == f"{second['dispatch_us']['mean']:.1f}"
    assert row[6] == f"{second['floor_us']['combine']:.1f}"
    assert row[8].rstrip("*") == f"±{second['calibration']['round_trip']['band']:.0%}"
    assert row[9:] == [f"{totals[0] / totals[1] - 1:+.1%}", "verified"]
    assert max(map(len, done.stdout.splitlines())) <= 100
    assert "note:" in done.stderr and "note:" not in done.stdout and "\r" not in done.stderr


def test_what_was_changed_is_shown(tmp_path):
    changes = "--sync sentinel --lanes 5 --set link_gb_per_s=10 --set poll_ns=1 --routing hot:2"
    done = run(f"replay {SMALL} {changes} --csv", tmp_path / "calls.csv")
    assert "cm384 with link_gb_per_s=10, poll_ns=1 (5 lanes a rank" in done.stdout
    row = read_csv(tmp_path / "calls.csv")[1]
    shown = [row[key] for key in ("sync", "count_lanes", "lanes", "set", "routing", "placement")]
    assert shown == ["sentinel", "auto", "5", "link_gb_per_s=10 poll_ns=1", "hot:2", "contiguous"]


def test_the_answer_comes_first_and_verbose_has_the_rest():
    report = replay(SMALL)
    fastest = min(report["results"], key=lambda result: result["round_trip_us"]["mean"])
    brief, verbose = run(f"replay {SMALL}"), run(f"replay {SMALL} --verbose")
    answer = f"Fastest: {fastest['protocol']}, with {fastest['round_trip_us']['mean']:.1f} us"
    assert brief.stdout.startswith(answer) and len(brief.stdout.splitlines()) <= 24
    assert brief.stdout.endswith("--verbose adds: Errors; Switches.\n")
    assert (
        brief.stderr == f"note: Made {len(report['notes'])} assumptions, which --verbose lists.\n"
    )
    assert verbose.stdout.startswith(brief.stdout.split("--verbose adds")[0])
    assert "count-lanes" in verbose.stdout and "count-lanes" not in brief.stdout
    assert verbose.stderr.splitlines() == [f"note: {note}" for note in report["notes"]]


def test_a_warning_about_the_data_needs_no_verbose():
    words = "replay --ranks 8 --tokens 512 --hidden 64 --experts 32 --layers 0 --protocol bsp"
    assert "whole tokens are resampled" in run(words, EXAMPLE).stderr


def test_a_long_run_shows_its_progress_in_a_pipe_and_keeps_its_rows(tmp_path):
    words = f"replay {SMALL} --jobs 1 --steps 100000 --csv"
    with subprocess.Popen(command(words, tmp_path / "calls.csv"), stderr=subprocess.PIPE) as tool:
        line = next(line for line in tool.stderr if not line.startswith(b"note: "))
        tool.kill()
    done = re.fullmatch(rb"progress: (\d+)/200000 calls, about \d+ s left\n", line)
    assert 0 < int(done[1]) <= len(read_csv(tmp_path / "calls.csv"))


def test_a_terminal_gets_a_progress_bar():
    screen, terminal = pty.openpty()
    subprocess.run(command(f"replay {SMALL}"), stdout=subprocess.DEVNULL, stderr=terminal)
    os.close(terminal)
    shown = b""
    while b"1/2 calls" not in shown:
        shown += os.read(screen, 4096)
    os.close(screen)
    assert b"[###############...............]" in shown


def test_a_name_from_a_users_file_stays_text(tmp_path):
    system = json.loads(run("systems h100x8 --json").stdout)
    system["name"] = '=1+1,"x"'
    (tmp_path / "mine.json").write_text(json.dumps(system))
    report = replay(f"{SMALL} --system {tmp_path}/mine.json --csv", tmp_path / "calls.csv")
    assert report["system"] == '=1+1,"x"'
    assert read_csv(tmp_path / "calls.csv")[0]["system"] == '\'=1+1,"x"'


def test_built_in_names_work_from_any_directory(tmp_path):
    done = run(f"replay {SMALL} --system nvl72 --model deepseek-v3", cwd=tmp_path)
    assert done.returncode == 0 and "hidden 7168" in done.stdout


def test_a_full_disk_is_an_error():
    done = run(f"replay {SMALL} --csv /dev/full")
    assert done.returncode == 1 and "cannot write /dev/full" in done.stderr
