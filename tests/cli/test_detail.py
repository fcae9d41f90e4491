"""What waits for --verbose, and the pages that hold all of it."""

import html
import json
import re

import numpy as np
import pytest
from placing import draw_trace
from tool import ROOT, needs_sim, run

LAYERS = 9
READING = "--axes token,layer,topk --experts 16"
BY_LAYER = {"place": f"place {READING} --ranks 4", "stats": f"trace stats {READING}"}


@pytest.fixture
def trace(tmp_path):
    np.save(tmp_path / "t.npy", draw_trace(1, 256, LAYERS, 16, 2))
    return tmp_path / "t.npy"


def output(words, *paths):
    done = run(words, *paths)
    assert done.returncode == 0, done.stderr
    return done.stdout


def first_layers(text):
    """The layers in the first table of them."""
    table = re.search(r"^ *layer  .*?^ *mean ", text, re.M | re.S)[0]
    return [int(layer) for layer in re.findall(r"^ *(\d+)  ", table, re.M)]


@pytest.mark.parametrize("name", BY_LAYER)
def test_the_worst_layers_and_the_mean_are_shown_and_all_with_verbose(name, trace):
    words = BY_LAYER[name]
    report = json.loads(output(f"{words} --json", trace))
    if name == "place":
        figures = report["fitted"]["ubep"]["by_layer"]
    else:
        figures = [layer["imbalance"] for layer in report["by_layer"]]
    brief, verbose = output(words, trace), output(f"{words} --verbose", trace)
    assert first_layers(brief) == sorted(np.argsort(np.negative(figures), kind="stable")[:5])
    mean = re.search(r"^ *mean +(.*)", brief, re.M)[1].split()[2 if name == "place" else 0]
    assert float(mean) == pytest.approx(np.mean(figures), abs=0.006)
    assert brief.endswith("--verbose adds: Every layer.\n")
    assert first_layers(verbose.split("== Every layer ==")[1]) == list(range(LAYERS))


@pytest.mark.parametrize("name", BY_LAYER)
def test_a_page_has_every_layer_and_the_command(name, trace):
    page = trace.with_name("p.html")
    words = f"{BY_LAYER[name]} --html {page}"
    assert output(words, trace) == output(BY_LAYER[name], trace)
    text = html.unescape(page.read_text())
    assert text.split("Every layer")[1].count("<tr") > LAYERS
    assert f"<pre>ubep {words} {trace}</pre>" in text


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("place t.npy --output same --html same", "would both write"),
        ("trace stats t.npy --csv same --html same", "would both write"),
        pytest.param("calibrate --tpot --out same --html same", "both write", marks=needs_sim),
    ],
)
def test_a_page_overwrites_no_other_output(words, cause, trace):
    before = trace.read_bytes()
    done = run(words, cwd=trace.parent)
    assert done.returncode == 2 and cause in done.stderr
    assert trace.read_bytes() == before and list(trace.parent.iterdir()) == [trace]


@needs_sim
@pytest.mark.parametrize(
    ("flag", "rows"),
    [
        (
            "",
            "system,protocol,op,dtype,ranks,tokens,hidden,experts,topk,routing,latency_us,use\n"
            "cm384,bsp,dispatch,bf16,4,4,256,8,2,uniform,50,test\n",
        ),
        ("--tpot", None),
    ],
)
def test_a_calibrations_page_has_its_errors(flag, rows, tmp_path):
    measured = tmp_path / "m.csv" if rows else ROOT / "tests" / "cases" / "tpot_ok.csv"
    if rows:
        measured.write_text(rows)
    page = tmp_path / "p.html"
    text = output(f"calibrate {flag} {'--judge' if rows else ''} --html {page}", measured)
    error = re.search(r"mean error [\d.]+%", text)[0]
    assert error in page.read_text() and "<table" in page.read_text()


@needs_sim
def test_a_plan_says_its_verdict_once_and_keeps_its_details_for_verbose():
    words = "plan --model deepseek-v3 --system nvl72 --tpot-ms 50 --finalists 0"
    brief, verbose = output(words), output(f"{words} --verbose")
    for heading in ("Pareto front", "Where a step's time", "What one change would do", "How sure"):
        assert f"== {heading}" in verbose and f"== {heading}" not in brief
    assert brief.count("Recommended:") == verbose.count("Recommended:") == 1
    assert "All figures are modelled. Brackets are error bands" in brief


def test_generate_and_convert_list_their_assumptions_with_verbose(tmp_path):
    words = f"trace generate --experts 8 --topk 2 --output {tmp_path / 'a.npz'}"
    brief, verbose = run(words), run(f"{words} --verbose")
    assert "which --verbose lists" in brief.stderr and "No --tokens" not in brief.stderr
    assert "No --tokens" in verbose.stderr
    again = output(f"trace convert --verbose --output {tmp_path / 'b.npz'}", tmp_path / "a.npz")
    assert again.startswith("Wrote ")


def test_verify_counts_its_runs_by_sync_with_verbose():
    assert "sentinel" not in output("verify --runs 2")
    assert "sentinel" in output("verify --runs 2 --verbose")


def test_doctor_leads_with_what_works():
    brief, verbose = output("doctor"), output("doctor --verbose")
    assert re.match(r"Works here: .*the host back end", brief) and "GSL" not in brief
    assert "== Wire formats" in verbose and "== Wire formats" not in brief
    assert json.loads(output("doctor --json"))["built"]["gsl"] is True


@needs_sim
def test_reproduce_lists_the_measured_calls_with_verbose():
    assert "The measured calls" in output("reproduce fig3b --verbose")
