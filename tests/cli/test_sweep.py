"""Replays with lists for --system, --ranks, --tokens and --placement."""

import csv
import io
import itertools
import json
import re
import signal
import subprocess
import time

import pytest
from test_cluster import as_saved, cut_within_row, mpirun, needs_mpi, table_of, whole_run
from tool import EXAMPLE, command, needs_sim, replay, run

pytestmark = needs_sim
TRACE = "--hidden 256 --experts 32 --axes token,layer,topk --layers 0-1 --steps 1 --lanes 4"
JOB = f"replay --json {TRACE} --protocol bsp,ubep --fit 0.5"
LISTS = {
    "system": ["nvl72", "cm384"],
    "ranks": [4, 8],
    "tokens": [2, 6],
    "placement": ["contiguous", "eplb"],
}
SWEEP = f"{JOB} --system nvl72,cm384 --ranks 4,8 --tokens 2-6:4 --placement contiguous,eplb"
SMALL = "--hidden 256 --experts 8 --topk 2 --lanes 4"


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text.decode())))


def sweep(words, *paths, **options):
    done = run(f"replay --json {words}", *paths, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def totals_us(report):
    return [result["round_trip_us"]["mean"] for result in report["results"]]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return whole_run(tmp_path_factory.mktemp("sweep") / "calls.csv", SWEEP)


def test_every_combination_gives_what_its_single_run_does(whole, tmp_path):
    reports, rows = [], []
    for values in itertools.product(*LISTS.values()):
        flags = " ".join(f"--{name} {value}" for name, value in zip(LISTS, values, strict=True))
        done, text = whole_run(tmp_path / "one.csv", f"{JOB} {flags}")
        reports.append(json.loads(done.stdout))
        rows += rows_of(text)
    report = json.loads(whole[0].stdout)
    assert (report["sweep"], report["left_out"], report["runs"]) == (LISTS, [], reports)
    assert rows_of(whole[1]) == rows and len(rows) == 16 * 2 * 2


def test_a_list_of_one_value_is_a_plain_replay():
    plain = run(f"replay {SMALL} --ranks 4 --tokens 2 --system nvl72")
    listed = run(f"replay {SMALL} --ranks 4,4 --tokens 2-2 --system nvl72,nvl72")
    assert plain.returncode == 0 and (listed.stdout, listed.stderr) == (plain.stdout, plain.stderr)


def test_the_trace_is_read_once(whole):
    with EXAMPLE.open("rb") as trace:
        piped = json.loads(run(f"{SWEEP} -", stdin=trace).stdout)
    runs = json.loads(whole[0].stdout)["runs"]
    assert list(map(totals_us, piped["runs"])) == list(map(totals_us, runs))


def test_the_table_has_the_answer_and_each_total():
    words = f"{SMALL} --system nvl72,cm384 --ranks 2,4 --tokens 4 --protocol bsp,ubep"
    runs = sweep(words)["runs"]
    text = run(f"replay {words}").stdout
    wins = sum(ubep < bsp for bsp, ubep in map(totals_us, runs))
    assert wins > 2 and text.startswith(f"Fastest: ubep in {wins} of 4 combinations")
    best = [min(totals_us(one)) for one in runs]
    assert f"takes {min(best):.1f} us" in text and max(best[:2]) < min(best[2:])
    assert "Fastest system, all else equal: nvl72 in 2 of 2 cases." in text
    rows = [line.split()[:6] for line in text.splitlines() if line.startswith(("nvl72 ", "cm384 "))]
    assert rows == [
        [one["system"], str(one["ranks"]), "4", "1", *(f"{us:.1f}" for us in totals_us(one))]
        for one in runs
    ]


def test_layouts_are_compared_apart():
    text = run(f"replay {SMALL} --ranks 2,4 --tokens 4 --protocol bsp,onesided").stdout
    assert "Result by expert: bsp takes" in text and "Result by rank: onesided takes" in text
    assert "gain" not in text


def test_the_plot_has_a_line_for_each_other_combination(tmp_path):
    words = f"{SMALL} --system nvl72,cm384 --ranks 4 --tokens 2,4,8 --protocol bsp,ubep --html"
    runs = sweep(words, tmp_path / "page.html")["runs"]
    (chart,) = re.findall("<svg.*?</svg>", (tmp_path / "page.html").read_text(), re.DOTALL)
    legend = {"bsp: nvl72", "bsp: cm384", "ubep: nvl72", "ubep: cm384", "tokens a rank"}
    assert legend <= set(re.findall(">([^<]+)</text>", chart))
    dots = re.findall('cx="([^"]+)"[^>]*fill="([^"]+)"><title>([^<]+)', chart)
    assert len({x for x, _, _ in dots}) == 3 and len({colour for _, colour, _ in dots}) == 4
    assert sorted(tip for _, _, tip in dots) == sorted(
        f"{name}, {one['system']}, {one['tokens']} tokens: {us:.1f} us"
        for one in runs
        for name, us in zip(("bsp", "ubep"), totals_us(one), strict=True)
    )


def test_without_a_swept_number_the_plot_has_bars(tmp_path):
    words = f"{SMALL} --system nvl72,cm384 --ranks 4 --tokens 2 --protocol bsp --html"
    sweep(words, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert ">bsp: nvl72<" in page and ">bsp: cm384<" in page and "<svg" not in page


def test_what_cannot_exist_is_left_out_with_one_note():
    words = f"{SMALL} --system h100x8,cm384 --ranks 8,16 --tokens 1,2 --protocol bsp"
    done = run(f"replay --json {words}")
    report = json.loads(done.stdout)
    assert len(report["runs"]) == 6 and done.returncode == 0
    left_out = [(one["system"], one["ranks"], one["tokens"]) for one in report["left_out"]]
    assert left_out == [("h100x8", 16, 1), ("h100x8", 16, 2)]
    assert re.findall("Left out (.*?): h100x8 has 8 ranks", done.stderr) == ["h100x8, 16 ranks"]


def test_a_note_names_the_combinations_that_it_is_about():
    notes = sweep(f"{SMALL} --ranks 2,4 --tokens 1,2 --protocol bsp")["notes"]
    assert "No --system: assumed cm384." in notes
    assert [note.split(";")[0] for note in notes if "Placed" in note] == [
        "2 ranks: Placed the experts in order, 4 a rank",
        "4 ranks: Placed the experts in order, 2 a rank",
    ]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--system nvl72 --ranks 80,90", "no combination can run; 80 ranks: nvl72 has 72"),
        ("--system nvl72,cm38", "unknown system 'cm38'"),
        ("--system nvl72,", "empty name"),
        ("--placement eplb,epbl", 'unknown placement "epbl"'),
        (f"--placement eplb,{EXAMPLE}", "is this a trace?"),
        ("--placement eplb,-", "not a pipe"),
        ("--ranks 2,4 --protocol bps", "ubep: unknown protocol 'bps'"),
        ("--ranks 8,", "--ranks takes whole numbers"),
        ("--tokens 8-4", "--tokens takes whole numbers"),
        ("--ranks 1-64 --tokens 1-64", "4096 combinations"),
        ("--ranks 2,768 --tokens 100000 --payload full --hidden 7168", "GiB"),
        ("--ranks 2,4 --explain", "--explain looks into one replay"),
        ("--ranks 2,4 --dead-rank 1", "--dead-rank looks into one replay"),
        ("--system nvl72,cm384 --backend host", "no effect on the host"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(words, cause, tmp_path):
    done = run(f"replay {SMALL} {words} --csv", tmp_path / "calls.csv", stdin=subprocess.DEVNULL)
    assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr
    assert not list(tmp_path.iterdir())


def test_bench_takes_no_list():
    done = run("bench --ranks 1,2")
    assert done.returncode == 2 and "--ranks takes a whole number" in done.stderr


def test_files_may_have_commas_in_their_names(tmp_path):
    (tmp_path / "a,b.json").write_text(run("systems nvl72 --json").stdout)
    (tmp_path / "eplb,2.json").write_text(json.dumps([list(range(8))[::-1]]))
    words = f"{SMALL} --ranks 4 --tokens 2 --protocol bsp"
    one = sweep(f"{words} --system a,b.json --placement eplb,2.json", cwd=tmp_path)
    lists = "--system cm384,a,b.json --placement eplb,2.json,eplb"
    report = sweep(f"{words} {lists}", cwd=tmp_path)
    assert report["sweep"] == {
        "system": ["cm384", "a,b.json"],
        "placement": ["eplb,2.json", "eplb"],
    }
    assert report["runs"][2] == one
    done = run(f"replay {words} {lists} --csv a,b.json", cwd=tmp_path)
    assert done.returncode == 2 and "would overwrite the input" in done.stderr


def test_systems_of_one_name_are_told_apart(tmp_path):
    copy, path = tmp_path / "copy.json", tmp_path / "calls.csv"
    copy.write_text(run("systems nvl72 --json").stdout)
    words = f"{JOB} --ranks 4 --tokens 2 --system nvl72,{copy}"
    done, text = whole_run(path, words)
    assert [row["system_file"] for row in rows_of(text)] == 4 * ["nvl72"] + 4 * [str(copy)]
    assert [one["system_file"] for one in json.loads(done.stdout)["runs"]] == ["nvl72", str(copy)]
    path.write_bytes(cut_within_row(text, 7))
    assert whole_run(path, f"{words} --resume")[1] == text


def test_a_column_that_one_combination_has_is_there_for_all(tmp_path):
    words = f"{JOB} --ranks 4 --tokens 2 --system"
    alone = rows_of(whole_run(tmp_path / "one.csv", f"{words} host")[1])
    rows = rows_of(whole_run(tmp_path / "all.csv", f"{words} host,nvl72")[1])
    assert "dispatch_band" not in alone[0] and len(rows) == 8
    assert rows[:4] == [row | {"dispatch_band": "", "combine_band": ""} for row in alone]


def test_faults_apply_to_every_combination():
    words = f"{SMALL} --tokens 2 --protocol ubep --slow-rank 3:2"
    report = sweep(f"{words} --ranks 2,4,8")
    assert [one["ranks"] for one in report["left_out"]] == [2]
    assert report["runs"] == [replay(f"{words} --ranks {ranks}") for ranks in (4, 8)]


def test_a_sweep_runs_on_the_host():
    runs = sweep("--backend host --hidden 256 --ranks 1,2 --tokens 2,4 --protocol ubep")["runs"]
    assert [(one["ranks"], one["tokens"]) for one in runs] == [(1, 2), (1, 4), (2, 2), (2, 4)]
    assert all(one["basis"] == "measured" and one["results"][0]["verified"] for one in runs)


@pytest.mark.parametrize(
    ("cut", "kept"),
    [
        (lambda text: cut_within_row(text, 23), 22),
        (lambda text: cut_within_row(text, 9), 8),
        (lambda text: as_saved([table_of(text)[0], *table_of(text)[22:0:-1]]), 22),
        (lambda text: text, 64),
    ],
    ids=["within a combination", "between two", "sorted in a spreadsheet", "finished"],
)
def test_a_resumed_sweep_gives_the_same_bytes(cut, kept, whole, tmp_path):
    path = tmp_path / "calls.csv"
    path.write_bytes(cut(whole[1]))
    resumed, again = whole_run(path, f"{SWEEP} --resume")
    assert f"{kept} of 64 calls are done" in resumed.stderr
    assert (resumed.stdout, again) == (whole[0].stdout, whole[1])


def test_a_killed_sweep_resumes(whole, tmp_path):
    path = tmp_path / "calls.csv"
    with subprocess.Popen(
        command(f"{SWEEP} --jobs 1 --csv", path, EXAMPLE), stdout=subprocess.DEVNULL
    ) as job:
        while job.poll() is None and (not path.exists() or path.read_bytes().count(b"\n") < 7):
            time.sleep(0.001)
        job.send_signal(signal.SIGKILL)
    resumed, again = whole_run(path, f"{SWEEP} --resume")
    assert "calls are done" in resumed.stderr and again == whole[1]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("--ranks 4,16", "no combination of system 'nvl72', ranks '8'"),
        ("--tokens 2,4,6", "none for nvl72, 4 ranks, 4 tokens, contiguous placement, protocol bsp"),
        ("--dtype fp8", "its dtype is bf16"),
        ("--fit 0.25", "another trace"),
    ],
)
def test_a_file_of_other_settings_is_refused(change, cause, whole, tmp_path):
    path = tmp_path / "calls.csv"
    path.write_bytes(whole[1])
    done = run(f"{SWEEP} {change} --resume --csv", path, EXAMPLE)
    assert done.returncode == 2 and cause in done.stderr
    assert path.read_bytes() == whole[1]


@needs_mpi
@pytest.mark.parametrize(("processes", "kept"), [(2, 0), (3, 22)])
def test_mpirun_changes_no_byte(processes, kept, whole, tmp_path):
    path = tmp_path / "calls.csv"
    path.write_bytes(cut_within_row(whole[1], kept + 1))
    done = mpirun("-n", processes, *command(f"{SWEEP} --resume --csv", path, EXAMPLE))
    assert done.returncode == 0, done.stderr
    assert (done.stdout, path.read_bytes()) == (whole[0].stdout, whole[1])


@needs_mpi
def test_processes_must_agree_on_every_combination():
    first, other = (
        command(f"replay {SMALL} --tokens 2 --ranks {ranks}") for ranks in ("2,4", "2,8")
    )
    done = mpirun("-n", 1, *first, ":", "-n", 1, *other)
    assert done.returncode != 0 and "other inputs than the first" in done.stderr
