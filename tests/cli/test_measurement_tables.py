"""The CSV files of `ubep calibrate`, as people and spreadsheets save them."""

import csv
import io
import json
import shlex

import pytest
from tool import ROOT, needs_sim, run

pytestmark = needs_sim
CASES = ROOT / "tests" / "cases"
CALLS = """system,protocol,op,ranks,tokens,hidden,topk,experts,dtype,routing,latency_us,use
host,bsp,dispatch,2,4,7168,2,8,bf16,uniform,1234,fit
host,ubep,combine,2,8,1000,2,8,bf16,uniform,12.5,test
"""
TPOT = (CASES / "tpot_ok.csv").read_text()


def rewritten(text, cells, delimiter=","):
    """With whole cells replaced."""
    out = io.StringIO()
    rows = ([cells.get(cell, cell) for cell in row] for row in csv.reader(io.StringIO(text)))
    csv.writer(out, delimiter=delimiter).writerows(rows)
    return out.getvalue()


def with_columns(text, names, cells):
    heading, *rows = text.splitlines()
    return "\n".join([f"{heading},{names}", *(f"{row},{cells}" for row in rows), ""])


@pytest.fixture
def calibrate(tmp_path):
    def call(text, words="--judge"):
        (tmp_path / "rows.csv").write_text(text, encoding="utf-8", newline="")
        return run(f"calibrate --json {words} rows.csv", cwd=tmp_path)

    return call


def rows(done):
    assert done.returncode == 0, done.stderr
    return [row | {"line": 0} for row in json.loads(done.stdout)["rows"]]


def refusal(done):
    assert (done.returncode, done.stdout) == (2, "")
    return done.stderr


SAME_CALLS = {
    "words": rewritten(CALLS, {"latency_us": "Latency Us", "topk": "Top-K"}),
    "unit in brackets": rewritten(CALLS, {"latency_us": "Latency (µs)"}),
    "unit in a cell": rewritten(CALLS, {"12.5": "12.5 us", "1234": "1234µs"}),
    "units row": CALLS.replace("use\n", "use\n-,-,-,GPUs,-,,,,,,µs,\n"),
    "total": CALLS + "Total,,,4,12,8168,4,16,,,1246.5,\n",
    "average": CALLS + ",,,,,,,,,Average:,623.25,\n",
    "comment": CALLS + "# host,bsp,dispatch,2,4,7168,2,8,bf16,uniform,99,fit\n",
    "fence": f"```csv\n{CALLS}```\n",
    "commas": rewritten(CALLS, {"7168": "7,168", "1000": "1,000", "1234": "1,234"}),
    "commas and decimals": rewritten(CALLS, {"7168": "7,168.00", "1234": "1,234.0"}),
    "points": rewritten(
        CALLS, {"7168": "7.168", "1000": "1.000", "1234": "1.234", "12.5": "12,5"}, ";"
    ),
    "spaces": rewritten(CALLS, {"7168": "7\xa0168", "1234": "1\u202f234,0", "12.5": "12,5"}, ";"),
    "apostrophes": rewritten(CALLS, {"7168": "7'168", "1234": "1’234.00"}, "\t"),
    "three decimals": rewritten(CALLS, {"2": "2.000", "12.5": "12.500"}),
    "pasted": rewritten(CALLS, {"host": "host\xa0", "bsp": "\xa0bsp", "12.5": "\xa012.5\xa0"}),
    "index": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CALLS.splitlines())),
    "remarks": with_columns(CALLS, "Run ID,Checked by,p99_us,lanes,", "7,Ann,20,,ask Bo"),
}
SAME_TPOT = {
    "words": rewritten(TPOT, {"tpot_ms": "Tpot Ms", "microbatches": "Micro-batches"}),
    "total": TPOT + "Grand Total,,,,6,5120,2304,14,2,1.9,3,46.7,,\n",
    "commas": rewritten(TPOT, {"1024": "1,024", "2048": "2,048"}),
    "per cent": rewritten(TPOT, {"0.7": "70%", "0.5": "50 %"}),
    "results": with_columns(TPOT, "TTFT (ms),Throughput", "300,4000"),
}


@pytest.mark.parametrize("form", SAME_CALLS)
def test_times_of_calls_read_as_clean_ones(form, calibrate):
    clean = rows(calibrate(CALLS))
    assert [row["measured_us"] for row in clean] == [1234, 12.5]
    assert rows(calibrate(SAME_CALLS[form])) == clean


@pytest.mark.parametrize("form", SAME_TPOT)
def test_times_per_token_read_as_clean_ones(form, calibrate):
    assert rows(calibrate(SAME_TPOT[form])) == rows(calibrate(TPOT))


def test_a_whole_number_settles_its_own_comma(calibrate):
    text = rewritten(CALLS, {"7168": "7,168", "12.5": "12"})
    assert rows(calibrate(text))[0] == rows(calibrate(CALLS))[0]


@pytest.mark.parametrize(
    ("cells", "delimiter", "cause"),
    [
        ({"1234": "1,234", "12.5": "12"}, ",", "line 2: latency_us is '1,234', whose comma"),
        ({"1234": "1.234", "12.5": "12"}, ";", "line 2: latency_us is '1.234', whose point"),
        ({"1000": "1,000", "12.5": "12"}, "\t", "line 3: hidden is '1,000', whose comma"),
        ({"1234": "1.234", "12.5": "12,5", "4": "4.0"}, ";", "line 2: latency_us is '1.234'"),
        ({"7168": "716.833"}, ",", "line 2: hidden must be a whole number"),
        ({"1234": "12,34.0"}, ",", "line 2: latency_us must be a number"),
        ({"1234": "12 34"}, ",", "line 2: latency_us must be a number"),
        ({"1234": "1.2 ms"}, ",", "line 2: latency_us must be a number"),
        ({"host": "#REF!", "4": "#REF!"}, ",", "line 2: tokens must be a number"),
        ({"latency_us": "Latency (ms)"}, ",", "no heading has a column latency_us"),
    ],
)
def test_a_number_in_doubt_is_refused(cells, delimiter, cause, calibrate):
    assert cause in refusal(calibrate(rewritten(CALLS, cells, delimiter)))


def test_a_heading_in_windows_1252_is_read(calibrate, tmp_path):
    (tmp_path / "excel.csv").write_text(CALLS.replace("_us", " (µs)"), encoding="cp1252")
    assert rows(run("calibrate --json --judge", tmp_path / "excel.csv")) == rows(calibrate(CALLS))


@pytest.mark.parametrize("text", [CALLS, TPOT], ids=["calls", "tpot"])
def test_the_rows_under_a_merged_cell_are_not_left_out(text, calibrate):
    heading, first, *rest = text.splitlines()
    merged = "\n".join([heading, first, *(row[row.index(",") :] for row in rest)])
    words = "--judge --system host" if text == CALLS else "--judge"
    assert "line 3: system is empty" in refusal(calibrate(merged, words))


def test_a_row_of_other_units_is_refused(calibrate):
    assert "line 2" in refusal(calibrate(CALLS.replace("use\n", "use\n,,,,,,,,,,ms,\n")))


def test_draft_tokens_is_named_with_the_column_that_it_may_stand_for(calibrate):
    message = refusal(calibrate((CASES / "tpot_draft_tokens.csv").read_text()))
    assert "could change the result: draft_tokens" in message and " drafts, " in message


@pytest.mark.parametrize("text", [CALLS, TPOT], ids=["calls", "tpot"])
def test_the_flag_that_a_refusal_prints_sets_unknown_columns_aside(text, calibrate):
    wider = with_columns(text, 'Layout,"Bo\'s SMs, each"', "rank,20")
    flag = shlex.split(refusal(calibrate(wider)).partition(" give ")[2])
    assert flag == ["--ignore-columns", "Layout, Bo s SMs  each"]
    assert rows(calibrate(wider, f"--judge {shlex.join(flag)}")) == rows(calibrate(text))


def test_the_acceptance_of_drafts_is_not_guessed(calibrate):
    assert "line 3: drafts is 1" in refusal(calibrate(rewritten(TPOT, {"0.5": ""})))
    without_drafts = TPOT.replace(",0,0.7,", ",0,,")
    assert rows(calibrate(without_drafts)) == rows(calibrate(TPOT))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_refusal_counts_lines_of_any_ending(end, calibrate):
    assert "line 3: " in refusal(calibrate(CALLS.replace("12.5", "n/a").replace("\n", end)))


def test_every_kind_of_generated_routing_can_be_judged(calibrate):
    for routing in ("balanced", "zipf:1", "hot:1", "imbalance:1.5"):
        assert len(rows(calibrate(CALLS.replace("uniform", routing)))) == 2


def test_a_number_under_no_name_is_refused(calibrate):
    assert "line 2: column 13 has the number 4" in refusal(calibrate(with_columns(CALLS, "", "4")))


def test_an_engines_habits_do_not_follow_the_order_of_its_rows(calibrate, tmp_path):
    heading, *lines = TPOT.splitlines()
    lines = [f"{line},{cells}" for line, cells in zip(lines, [",", "bsp,bf16", ","], strict=True)]
    seen = []
    for order in (lines, [lines[1], lines[0], lines[2]]):
        done = calibrate("\n".join([f"{heading},protocol,kv", *order]), "--out engines.json")
        (engine,) = json.loads((tmp_path / "engines.json").read_text())["engines"]
        assert engine["protocol"] == "bsp"
        seen.append(sorted(rows(done), key=lambda row: row["measured_ms"]))
    assert seen[0] == [pytest.approx(row) for row in seen[1]]


@pytest.mark.parametrize("switch", ["--layout rank", "--placement balanced", "--slots 10"])
def test_a_benchmark_with_switches_is_not_judged_as_its_preset(switch, calibrate, tmp_path):
    shape = "--tokens 2 --hidden 64 --experts 8 --topk 2 --steps 2"
    words = f"bench {shape} --protocol auto {switch} --csv"
    assert run(words, tmp_path / "bench.csv").returncode == 0
    bench = (tmp_path / "bench.csv").read_text()
    assert rows(calibrate(CALLS + bench)) == rows(calibrate(CALLS))
    assert "line 2 ran with switches" in refusal(calibrate(bench.replace("context", "fit")))


@pytest.mark.parametrize(
    ("text", "system"), [(CALLS, "host"), (TPOT, "nvl72")], ids=["calls", "tpot"]
)
def test_a_file_that_the_rows_name_is_not_replaced(text, system, calibrate, tmp_path):
    kept = run(f"systems {system} --json").stdout
    (tmp_path / "mine.json").write_text(kept)
    done = calibrate(rewritten(text, {system: "mine.json"}), "--out mine.json")
    assert "--out" in refusal(done) and (tmp_path / "mine.json").read_text() == kept
