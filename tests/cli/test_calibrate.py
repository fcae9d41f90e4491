"""`ubep calibrate`, on rows that the simulator made from costs that the test knows."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from tool import ROOT, UBEP, needs_sim, replay, run

pytestmark = needs_sim
needs_two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="only one core")

HEADING = "system,protocol,op,ranks,tokens,hidden,topk,experts,dtype,routing,latency_us,use,source"
ROW = "host,bsp,dispatch,2,4,512,2,8,bf16,uniform,12.5,fit,a test"
SHAPE = "--hidden 2048 --topk 2 --experts 8"
TRUTH = {"dispatch_ns": 9000, "combine_ns": 4000, "lane_gb_per_s": 3}
FIT = "--fit " + ",".join(TRUTH)
STEPS = 8  # as many as calibrate gives to a small row


def simulate(words, tokens):
    """The mean time of each preset's calls."""
    report = replay(
        f"{words} --ranks 2 --tokens {tokens} {SHAPE} --steps {STEPS} --protocol bsp,ubep"
    )
    return {
        (result["protocol"], op): result[f"{op}_us"]["mean"]
        for result in report["results"]
        for op in ("dispatch", "combine")
    }


def save(folder, *lines):
    path = folder / "rows.csv"
    path.write_text("\n".join(lines) + "\n", encoding="utf-8", newline="")
    return path


def calibrate(words, *paths):
    done = run(f"calibrate --json {words}", *paths)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def judged(path, words=""):
    return [row | {"line": 0} for row in calibrate(f"--judge {words}", path)["rows"]]


def refusal(words, *paths, **options):
    done = run(f"calibrate {words}", *paths, **options)
    assert (done.returncode, done.stdout) == (2, "")
    return done.stderr


def bench_row(lanes, atomic_bytes):
    source = f"ubep bench (schema 1): avx2; lanes {lanes}; atomic bytes {atomic_bytes}"
    return f"host,ubep,dispatch,2,4,2048,2,8,bf16,uniform,12.5,fit,{source}"


@pytest.fixture(scope="module")
def rows():
    truth = "--system host" + "".join(f" --set {key}={value}" for key, value in TRUTH.items())
    return [
        f"host,{protocol},{op},2,{tokens},2048,2,8,bf16,uniform,{time_us:.4f},{use},simulated"
        for tokens, use in ((1, "fit"), (8, "test"), (32, "fit"))
        for (protocol, op), time_us in simulate(truth, tokens).items()
    ]


@pytest.fixture(scope="module")
def fitted(rows, tmp_path_factory):
    """The report, and the folder of what was written."""
    folder = tmp_path_factory.mktemp("fitted")
    words = f"{FIT} --jobs 2 --out {folder}/mine.json --ranks 2 --costs {folder}/costs.h"
    return calibrate(words, save(folder, HEADING, *rows)), folder


def test_it_recovers_known_costs(fitted):
    report, _ = fitted
    assert {each["key"]: each["value"] for each in report["parameters"]} == pytest.approx(
        TRUTH, rel=0.02
    )
    assert all(each["low"] < TRUTH[each["key"]] < each["high"] for each in report["parameters"])
    assert [report["errors"][use]["rows"] for use in ("fit", "test")] == [8, 4]
    assert report["errors"]["test"]["worst"] < 0.02


def test_neither_test_rows_nor_jobs_move_the_fit(rows, fitted, tmp_path):
    wrong = [re.sub(r"[\d.]+,test", "5000,test", row) for row in rows]
    report = calibrate(f"{FIT} --jobs 1", save(tmp_path, HEADING, *wrong))
    assert report["parameters"] == fitted[0]["parameters"]
    assert report["errors"]["fit"] == fitted[0]["errors"]["fit"]
    assert report["errors"]["test"]["mean"] > 0.9


def test_the_written_file_gives_the_reported_times(fitted):
    report, folder = fitted
    held_out = [row for row in report["rows"] if row["use"] == "test"]
    reported = {(row["protocol"], row["op"]): row["simulated_us"] for row in held_out}
    assert simulate(f"--system {folder}/mine.json", 8) == pytest.approx(reported, abs=1e-3)
    again = calibrate(f"--judge --system {folder}/mine.json", folder / "rows.csv")
    assert (again["rows"], again["parameters"]) == (report["rows"], [])
    system = json.loads((folder / "mine.json").read_text())
    assert system["calibrated"] is True
    assert [system[key]["basis"] for key in (*TRUTH, "poll_ns")] == ["fitted"] * 3 + ["assumed"]


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no cc")
def test_the_costs_compile_against_the_public_header(fitted):
    report, folder = fitted
    (folder / "main.c").write_text(
        '#include <stdio.h>\n#include "costs.h"\n'
        "int main(void) { const ubep_topology *t = &ubep_calibrated_topology;\n"
        'printf("%g %d %d", t->lane_gb_per_s, t->hop_classes[0], t->hop_classes[1]); }\n'
    )
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include"]
    subprocess.run(["cc", *flags, "main.c", "-o", "main"], cwd=folder, check=True, timeout=600)
    printed = subprocess.check_output([folder / "main"], timeout=600).split()
    assert [float(word) for word in printed] == [report["parameters"][2]["value"], 0, 1]


def test_a_cost_that_is_set_or_has_no_effect_keeps_its_value(tmp_path):
    path = save(tmp_path, HEADING, ROW)
    report = calibrate(f"--set lane_gb_per_s=7 --out {tmp_path}/mine.json", path)
    was_fitted = {each["key"]: each["fitted"] for each in report["parameters"]}
    assert "lane_gb_per_s" not in was_fitted
    assert was_fitted["dispatch_ns"] and not was_fitted["combine_ns"]
    system = json.loads((tmp_path / "mine.json").read_text())
    assert [system[key]["value"] for key in ("lane_gb_per_s", "combine_ns")] == [7, 1000]


def test_a_cost_stops_at_its_upper_bound(tmp_path):
    path = save(tmp_path, HEADING, ROW.replace("12.5", "900"))
    table = run("calibrate --fit dispatch_ns", path).stdout
    assert "at a bound" in table and "No test rows" in table
    (row,) = (line for line in table.splitlines() if line.startswith("dispatch_ns"))
    assert 190000 < float(row.split()[2]) <= 200000


def test_files_of_ubep_bench_work_when_concatenated(tmp_path):
    texts = []
    for tokens in (2, 8):
        words = f"bench --ranks 2 --lanes 2 --vector portable --tokens {tokens} {SHAPE} --steps 2"
        assert run(f"{words} --protocol ubep --csv", tmp_path / "one.csv").returncode == 0
        texts.append((tmp_path / "one.csv").read_text().rstrip())
    report = calibrate(f"--out {tmp_path}/mine.json", save(tmp_path, *texts))
    assert [row["tokens"] for row in report["rows"]] == [2, 2, 8, 8]
    system = json.loads((tmp_path / "mine.json").read_text())
    assert [system[key]["value"] for key in ("lanes", "atomic_bytes")] == [2, 8]


def test_each_row_has_the_lanes_and_atomic_width_of_its_bench_unless_they_are_set(tmp_path):
    ran = [(1, 16), (4, 16), (4, 8)]
    path = save(tmp_path, HEADING, *(bench_row(*each) for each in ran))
    expected = [
        simulate(f"--system host --lanes {lanes} --set atomic_bytes={width}", 4)["ubep", "dispatch"]
        for lanes, width in ran
    ]
    assert expected[0] != expected[1]
    assert [row["simulated_us"] for row in judged(path)] == pytest.approx(expected, abs=1e-3)
    assert "differ in lanes" in run("calibrate --judge", path).stderr
    held = judged(path, "--set lanes=1 --set atomic_bytes=16")
    assert [row["simulated_us"] for row in held] == pytest.approx([expected[0]] * 3, abs=1e-3)


def backwards(line):
    return ",".join(reversed(line.split(",")))


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeffMy times;;\r\n;;\r\n{HEADING}\r\n{ROW}\r\n;;;\r\n\r\n{ROW}\r\n".replace(
            ",", ";"
        ).replace("12.5", "12,5"),
        f"{HEADING}\n{ROW}\n{ROW}".replace(",", "\t"),
        f"{HEADING}\n{ROW}\n{ROW}".upper().replace(",", " , "),
        f'System,system\n{HEADING},notes\n{ROW},"a, b"\n{ROW}',
        f"{HEADING}\n{ROW}\n\ufeff{backwards(HEADING)}\n{backwards(ROW)}",
    ],
    ids=["spreadsheet", "tabs", "typed", "title and notes", "a second heading"],
)
def test_other_spellings_read_the_same(text, tmp_path):
    plain = judged(save(tmp_path, HEADING, ROW, ROW))
    assert [row["measured_us"] for row in plain] == [12.5, 12.5]
    assert judged(save(tmp_path, text)) == plain


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("12.5", "fast", "latency_us must be a number"),
        ("12.5", "nan", "latency_us must be a number"),
        ("12.5", "0", "latency_us must be a number"),
        ("512", "512.5", "hidden must be a whole number"),
        ("dispatch", "gather", "op must be one of dispatch, combine"),
        ("dispatch,2,4,512,2,8,bf16", "combine,2,4,512,2,8,fp8", "a combine is bf16"),
        (",fit,a test", "", "use must be one of"),
        ("a test", "a,test", "more cells than the heading"),
        ("a test", '"a test', "quote"),
        ("a test", "ubep bench; lanes many", "lanes must be a number"),
        ("a test", "ubep bench; atomic bytes 24", "power of two"),
        ("bsp", "nccl", "nccl"),
        ("dispatch,2", "dispatch,300", "256 ranks"),
        ("uniform", "absent.npy", "absent.npy"),
    ],
)
def test_a_bad_row_is_refused_with_its_line(old, new, cause, tmp_path):
    message = refusal("", save(tmp_path, HEADING, ROW, "", ROW.replace(old, new)))
    assert "line 4" in message and cause in message


@pytest.mark.parametrize(
    ("lines", "words", "cause"),
    [
        ([HEADING], "", "no rows"),
        ([HEADING.replace("topk", "k"), ROW], "", "no heading has a column topk"),
        ([HEADING + ",use", ROW], "", "line 1: two columns are named use"),
        ([HEADING, ROW.replace("fit", "test")], "", "--judge"),
        ([HEADING, ROW, ROW.replace("host", "other")], "", "choose one with --system"),
        ([HEADING, ROW], "--system h100x8", "--rows-of"),
        ([HEADING, ROW], "--fit lanes", "not 'lanes'"),
        ([HEADING, ROW], "--fit poll_ns,poll_ns", "twice"),
        ([HEADING, ROW], "--fit poll_ns --set poll_ns=1", "--set holds poll_ns"),
        ([HEADING, ROW], "--judge --out mine.json", "--judge fits nothing"),
        ([HEADING, ROW], "--costs costs.h", "go together"),
        ([HEADING, ROW], "--costs costs.h --ranks 300 --out mine.json", "256 ranks"),
        ([HEADING, ROW], "--out rows.csv", "rows.csv"),
        ([HEADING, ROW], "--out absent/mine.json", "absent"),
        ([HEADING, ROW], "--measure-host", "takes no CSV"),
    ],
)
def test_a_bad_request_is_refused_and_writes_nothing(lines, words, cause, tmp_path):
    path = save(tmp_path, *lines)
    assert cause in refusal(words, path, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text().splitlines() == lines


def test_measuring_the_host_on_one_core_is_refused():
    one = {min(os.sched_getaffinity(0))}
    assert "two cores" in refusal("--measure-host", preexec_fn=lambda: os.sched_setaffinity(0, one))


@needs_two_cores
def test_predict_host_prints_its_table_and_keeps_a_system_that_says_how_it_was_measured(tmp_path):
    script = [sys.executable, ROOT / "scripts" / "predict_host.py", UBEP, "--keep", tmp_path]
    flags = f"--tokens 2,4 {SHAPE} --steps 2 --protocol auto".split()
    table = subprocess.check_output([*script, *flags], encoding="utf-8", timeout=600)
    assert re.findall(r"^\| (\d+) \| `auto` .*% \|.*% \|$", table, re.M) == ["2", "2", "4", "4"]

    system = json.loads((tmp_path / "host.json").read_text())
    assert system["calibrated"] is False
    costs = {
        key: each
        for key, each in (system | system["tiers"][0]).items()
        if ("_ns" in key or "_per_s" in key) and each["value"]
    }
    assert len(costs) == 10
    for cost in costs.values():
        low, high = re.search(r"median of \d+, quartiles (\S+) to (\S+)$", cost["source"]).groups()
        assert cost["basis"] == "measured" and 0 < float(low) <= cost["value"] <= float(high)


# ---- Gains

GAINS = "system,protocol,baseline,op,ranks,tokens,hidden,topk,experts,dtype,routing,latency_us,"
GAINS += "gain_percent,mean_of,use"


def gain_row(tokens, gain, mean=""):
    return f"host,ubep,bsp,dispatch,2,{tokens},2048,2,8,bf16,uniform,,{gain},{mean},fit"


def gain_of(words, tokens):
    times_us = simulate(f"--system host {words}", tokens)
    return 100 * (times_us["bsp", "dispatch"] / times_us["ubep", "dispatch"] - 1)


def test_a_gain_fits_a_cost_that_only_the_baseline_pays(tmp_path):
    rows = [gain_row(tokens, gain_of("--set barrier_ns=900", tokens)) for tokens in (1, 4)]
    calibrate("--fit barrier_ns --out", tmp_path / "out.json", save(tmp_path, GAINS, *rows))
    system = json.loads((tmp_path / "out.json").read_text())
    assert system["barrier_ns"]["value"] == pytest.approx(900, rel=0.05)


def test_the_points_of_a_mean_count_as_one_row(tmp_path):
    mean = (gain_of("", 1) + gain_of("", 32)) / 2
    path = save(tmp_path, GAINS, *(gain_row(tokens, mean, "all") for tokens in (1, 32)))
    errors = calibrate("--judge", path)["errors"]["fit"]
    assert errors["rows"] == 1 and errors["worst"] < 1e-4


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([gain_row(1, 10, "all"), gain_row(2, 20, "all")], "with another gain"),
        ([gain_row(1, 10, "all"), gain_row(2, 10, "all").replace("ubep", "auto")], "or preset"),
        ([gain_row(1, 10).replace(",,10", ",5,10")], "has no latency_us"),
        ([gain_row(1, 10).replace(",bsp", ",")], "baseline"),
        ([gain_row(1, 10).replace(",bsp", ",nccl")], "nccl"),
        ([gain_row(1, -100)], "gain_percent"),
    ],
)
def test_a_bad_gain_is_refused(rows, cause, tmp_path):
    assert cause in refusal("--judge", save(tmp_path, GAINS, *rows))


def test_a_cost_of_zero_can_be_fitted(tmp_path):
    words = "--system host --set link_gb_per_s=0.5"
    shape = f"--ranks 8 --tokens 4 {SHAPE} --steps {STEPS} --protocol bsp"
    (result,) = replay(f"{words} --set peer_loss=0.2 {shape}")["results"]
    row = f"host,bsp,dispatch,8,4,2048,2,8,bf16,uniform,{result['dispatch_us']['mean']},fit,"
    report = calibrate(f"{words} --fit machine.peer_loss", save(tmp_path, HEADING, row))
    assert report["parameters"][0]["value"] == pytest.approx(0.2, rel=0.2)
