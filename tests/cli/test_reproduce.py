"""`ubep reproduce`, on its cheapest figures."""

import csv
import json
import math
import xml.etree.ElementTree as ET

import pytest
from tool import ROOT, needs_sim, replay, run

pytestmark = needs_sim


def reproduce(words, *paths):
    done = run(f"reproduce --json {words}", *paths)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def points(panel):
    return {(point["series"], point["x"]): point for point in panel["points"]}


def system_with(folder, **values):
    system = json.loads((ROOT / "simmodel" / "systems" / "cm384.json").read_text())
    for key, value in values.items():
        if isinstance(system[key], dict):
            system[key]["value"] = value
        else:
            system[key] = value
    path = folder / "system.json"
    path.write_text(json.dumps(system))
    return path


def test_a_gain_is_that_of_the_replay_it_stands_for():
    (figure,) = reproduce("fig8")["figures"]
    shape = "--ranks 64 --experts 64 --tokens 128 --hidden 7168 --topk 8 --dtype int8"
    results = replay(f"--system cm384 {shape} --steps 1 --seed 1 --protocol bsp,ubep")["results"]
    bsp, ubep = (result["dispatch_us"]["mean"] for result in results)
    gains, times = map(points, figure["panels"])
    assert times["bsp", "128"]["simulated"] == pytest.approx(bsp, rel=1e-4)
    assert gains["ubep", "128"]["simulated"] == pytest.approx(100 * (bsp / ubep - 1), abs=0.01)
    for gain in gains.values():
        low, high = gain["published"]
        nearest = min(max(gain["simulated"], low), high)
        assert gain["difference"] == pytest.approx(gain["simulated"] - nearest, abs=1e-4)
    assert figure["claims"][0]["met"] == all(
        abs(gain["difference"]) <= 10 for gain in gains.values()
    )
    band = results[0]["calibration"]["dispatch"]["band"]
    assert times["bsp", "128"]["band"] == pytest.approx(bsp * band, rel=1e-4)
    shares = (
        times[name, "128"]["band"] / times[name, "128"]["simulated"] for name in ("bsp", "ubep")
    )
    assert gains["ubep", "128"]["band"] == pytest.approx(
        100 * bsp / ubep * math.hypot(*shares), rel=1e-3
    )
    assert gains["ubep", "32"]["outside"]


def test_the_split_is_scored_by_the_published_figure():
    with open(ROOT / "measurements" / "count_lanes.csv") as file:
        extra = {
            (f"{row['ranks']} ranks", row["tokens"], int(row["count_lanes"])): float(
                row["extra_us"]
            )
            for row in csv.DictReader(file)
        }
    report = reproduce("split")
    (figure,) = report["figures"]
    choices, prices = map(points, figure["panels"])
    assert report["cases"] == 0 and len(choices) == 15
    score = 0
    for case, choice in choices.items():
        assert 1 <= choice["simulated"] <= 16
        assert extra[(*case, choice["published"])] == 0
        price = extra.get((*case, choice["simulated"]))
        assert prices[case]["published"] == price
        score += price is not None and price <= 3
    (claim,) = figure["claims"]
    assert claim["met"] == (score >= 12)
    assert f"it is in {score}, and the best constant in 11" in claim["text"]
    assert f"- {'met' if claim['met'] else 'missed'}, split:" in run("reproduce split").stdout


def test_fig11_is_the_paired_cut_in_p99(tmp_path):
    (figure,) = reproduce("fig11 --system", system_with(tmp_path, lanes=4))["figures"]
    cuts, times = map(points, figure["panels"])
    cases = [x for series, x in times if series == "bsp"]
    for case in cases:
        cut = 100 * (1 - times["ubep", case]["simulated"] / times["bsp", case]["simulated"])
        assert cuts["ubep", case]["simulated"] == pytest.approx(cut, abs=1e-4)
        assert cuts["ubep", case]["outside"]
    largest = max(cuts["ubep", case]["simulated"] for case in cases)
    assert len(cases) == 5 and cuts["ubep", "largest"]["published"] == 11.1
    assert figure["claims"][1]["met"] == (abs(largest - 11.1) <= 3)


def test_results_follow_the_system(tmp_path):
    (fig10,) = reproduce("fig10 --system", system_with(tmp_path, barrier_ns=50000))["figures"]
    (split,) = reproduce("split --system", system_with(tmp_path, poll_ns=50000))["figures"]
    assert points(fig10["panels"][0])["fused", "512"]["simulated"] > 50
    assert {point["simulated"] for point in split["panels"][0]["points"]} == {16}
    assert split["claims"][0]["met"] is False


def test_jobs_and_repeated_names_change_nothing():
    assert reproduce("fig10 --jobs 1") == reproduce("FIG10,fig10 --jobs 3")


def test_tables_and_plots_say_what_they_show(tmp_path):
    name = "a<b>&\"c'"
    system = system_with(tmp_path, name=name)
    done = run("reproduce fig10,split --out", tmp_path / "plots", "--system", system)
    assert done.returncode == 0, done.stderr
    for words in ("fused, published", "fused, simulated", "fused, difference", "fused, band"):
        assert words in done.stdout
    assert {path.name for path in (tmp_path / "plots").iterdir()} == {"fig10.svg", "split.svg"}
    for path in (tmp_path / "plots").iterdir():
        text = " ".join(ET.parse(path).getroot().itertext())
        assert f"simulated, on {name}" in text
        assert "nan" not in path.read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fig99", "unknown figure 'fig99'; the figures are table4, "),
        ("fig10,", "unknown figure ''"),
        ("fig8 fig9", "takes one name"),
        ("--jobs 0", "--jobs"),
        ("--system absent.json", "absent.json"),
        ("table4 --system nvl72", "table4: "),
        ("fig10 --out absent/plots", "cannot make the folder"),
        ("fig10 --out file", "cannot write file/fig10.svg"),
    ],
)
def test_bad_input_is_refused(tmp_path, words, message):
    (tmp_path / "file").touch()
    done = run(f"reproduce {words}", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
