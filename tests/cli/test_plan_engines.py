"""`ubep calibrate --tpot`, and the engines that it gives to `ubep plan`."""

import gzip
import json

import numpy as np
import pytest
from tool import ROOT, needs_sim, run

pytestmark = needs_sim

OVERHEADS = ("layer_us", "token_mb", "matmul_share")
HEADING = "system,engine,model,weights,ranks,isl,osl,batch,tpot_ms,use\n"
CASE = "cm384,mine,olmoe-1b-7b,{},4,512,512,{},{},{}\n"


def report_of(words, *paths):
    done = run(words, *paths, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_shipped_engines_are_what_the_published_rows_give(tmp_path):
    report = report_of("calibrate --tpot --out", tmp_path / "engines.json")
    shipped = json.loads((ROOT / "experiments" / "plan" / "engines.json").read_text())["engines"]
    fitted = json.loads((tmp_path / "engines.json").read_text())["engines"]
    assert len(fitted) == len(shipped) == 4
    for new, old in zip(fitted, shipped, strict=True):
        for key, value in old.items():
            slack = 0.03 if key.endswith("_share") else 0.5 if isinstance(value, float) else 0
            close = pytest.approx(value, rel=0.03, abs=slack) if slack else value
            assert new[key] == close, f"{key}: run ubep calibrate --tpot --out on engines.json"
    rows = [row for row in report["rows"] if row["use"] == "test" and row["phase"] == "decode"]
    misses = [abs(row["error"]) for row in rows]
    test = report["decode"]["errors"]["test"]
    assert test["rows"] == len(misses) == 23 and test["worst"] == max(misses)
    assert test["mean"] == pytest.approx(sum(misses) / 23, rel=1e-4)
    # The aims are 10% and 19 rows. docs/results/accuracy.md says what stands in the way.
    assert test["mean"] <= 0.115 < report["line_errors"]["test"]["mean"] / 2
    assert sum(abs(row["measured_ms"] / row["tpot_ms"] - 1) <= row["band"] for row in rows) >= 18
    assert report["prefill"]["errors"]["test"]["mean"] <= 0.15


def test_an_own_engine_is_found_again_from_its_fit_rows_alone(tmp_path):
    truth = {"name": "mine", "layer_us": 40, "token_mb": 15, "matmul_share": 0.6}
    truth |= {"serial_share": 1, "saturation_tokens": 1024}
    true, fitted, table = (tmp_path / name for name in ("true.json", "fitted.json", "mine.csv"))
    true.write_text(json.dumps({"schema": 1, "engines": [truth]}))
    batches = (1, 2, 3, 4, 6, 8, 16, 64, 128, 256)
    cases = [(weights, batch) for weights in ("bf16", "int8") for batch in batches]
    table.write_text(HEADING + "".join(CASE.format(*case, 1, "test") for case in cases))
    times = [
        row["tpot_ms"] for row in report_of("calibrate --judge --engines", true, table)["rows"]
    ]
    rows = [CASE.format(*case, time, "fit") for case, time in zip(cases, times, strict=True)]
    table.write_text(HEADING + "".join(rows) + CASE.format("int8", 32, 1000, "test"))

    report = report_of("calibrate --out", fitted, table)
    (engine,) = report["engines"]
    for key in OVERHEADS:  # the rows leave some room for the pull towards the usual values
        assert engine[key] == pytest.approx(truth[key], rel=0.25)
    assert report["errors"]["fit"]["worst"] < 0.01 and report["errors"]["test"]["mean"] > 0.9
    line_ms = np.polyval(np.polyfit(batches, times[len(batches) :], 1), 32)
    assert report["rows"][-1]["line_ms"] == pytest.approx(line_ms, rel=1e-4)

    words = "plan --model olmoe-1b-7b --system cm384 --ranks 4 --isl 512 --osl 512 --batch 32"
    planned = report_of(f"{words} --weights int8 --engines", fitted)["recommendation"]
    assert planned["engine"] == "mine" and planned["expected_error"] > 0.9
    assert planned["tpot_ms"] == pytest.approx(report["rows"][-1]["tpot_ms"], rel=1e-3)


def test_an_engine_is_fitted_over_systems_and_phases_and_judged_at_the_real_lengths(tmp_path):
    paths = [tmp_path / name for name in ("decode.csv", "prefill.csv")]
    heading = HEADING.replace("use", "use,mean_length_share")
    rows = [
        CASE.format("int8", 8, 5, "fit,1"),
        "nvl72,mine,olmoe-1b-7b,fp8,4,1000,1000,8,3,fit,0.9",
    ]
    paths[0].write_text(heading + "".join(rows))
    paths[1].write_text(
        "system,engine,model,weights,ranks,isl,tokens_per_rank_per_pass,tokens_per_s_per_rank,use\n"
        "nvl72,mine,olmoe-1b-7b,fp8,2,1000,2000,200000,fit\n"
    )
    report = report_of("calibrate --tpot", *paths, "--out", tmp_path / "engines.json")
    (engine,) = json.loads((tmp_path / "engines.json").read_text())["engines"]
    assert (engine["system"], engine["prefill_systems"]) == ("cm384, nvl72", "nvl72")
    assert engine["most_context"] == 900 + 900 // 2
    assert abs(report["rows"][2]["error"]) < 0.1 and report["rows"][2]["phase"] == "prefill"

    kept = paths[1].read_text()
    done = run("calibrate", *paths, "--out", paths[1])
    assert done.returncode == 2 and "overwrite" in done.stderr and paths[1].read_text() == kept
    paths[1].write_text(kept.splitlines()[0])
    done = run("calibrate", *paths)
    assert done.returncode == 2 and "prefill.csv: it has no rows" in done.stderr


def test_a_system_is_fitted_to_one_file():
    done = run("calibrate a.csv b.csv")
    assert done.returncode == 2 and "one CSV file, but got both" in done.stderr


def test_rows_may_be_piped_or_packed(tmp_path):
    text = HEADING + CASE.format("int8", 2, 5, "fit")
    (tmp_path / "mine.csv.gz").write_bytes(gzip.compress(text.encode()))
    (row,) = report_of("calibrate", tmp_path / "mine.csv.gz")["rows"]
    piped = run("calibrate --tpot --json -", input=text)
    assert piped.returncode == 0 and json.loads(piped.stdout)["rows"] == [row]
    done = run("calibrate -", input=text)
    assert done.returncode == 2 and "give --tpot" in done.stderr


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "it has no rows"),
        (CASE.format("fp3", 8, 5, "fit"), "line 2: weights must be one of"),
        (CASE.format("int8", 0, 5, "fit"), "line 2: batch must be"),
        (CASE.format("int8", 8, 5, "test"), "engine mine has no row whose use is 'fit'"),
        (CASE.format("nvfp4", 8, 5, "fit"), "line 2: cm384 has no tflops_4bit"),
    ],
)
def test_bad_rows_are_refused(tmp_path, rows, message):
    (tmp_path / "mine.csv").write_text(HEADING + rows)
    done = run("calibrate --tpot", tmp_path / "mine.csv")
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.parametrize(
    ("engine", "message"),
    [
        ({"name": "mine"}, 'engine 1: it has no "layer_us"'),
        ({"name": None}, 'engine 1: it has no "name"'),
        ({"name": "mine", "layer_ns": 1}, "unknown key 'layer_ns'"),
        ({"name": "mine", "layer_us": -1}, "layer_us must be a number from 0"),
    ],
)
def test_a_bad_engine_file_is_refused(tmp_path, engine, message):
    (tmp_path / "mine.json").write_text(json.dumps({"schema": 1, "engines": [engine]}))
    done = run("plan --model mixtral --engines", tmp_path / "mine.json")
    assert done.returncode == 2 and "mine.json" in done.stderr and message in done.stderr
