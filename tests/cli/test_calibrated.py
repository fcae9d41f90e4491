"""The calibrated systems against published rows, and what `auto` makes of them."""

import csv
import json
import math

import pytest
from tool import ROOT, needs_sim, replay, run, times

pytestmark = needs_sim
TABLE_4 = "--system cm384 --model deepseek-v3 --dtype int8 --tokens 128 --routing uniform --steps 1"


def calibration_of(system):
    return json.loads(run(f"systems {system} --json").stdout)["calibration"]


def published_rows():
    for name in ("alltoall.csv", "alltoall-libraries.csv"):
        with open(ROOT / "measurements" / name, newline="") as file:
            yield from csv.DictReader(file)


@pytest.mark.parametrize(
    ("system", "most_ranks", "tokens"),
    [
        ("cm384", 32, 128),
        ("nvl72", 32, 16),
        ("h100x8", 8, 16),
        ("h800-ib", 16, 128),
        ("h200-ib", 16, 16),
        ("b200-ib", 8, 128),
    ],
)
def test_published_rows_have_the_errors_that_their_system_records(
    system, most_ranks, tokens, tmp_path
):
    """A change to the core or the simulator outdates those, and the bands with them."""
    rows = [
        row
        for row in published_rows()
        if row["system"] == system
        and row["use"] != "context"
        and int(row["ranks"]) <= most_ranks
        and int(row["tokens"]) == tokens
    ]
    with open(tmp_path / "rows.csv", "w", newline="") as file:
        writer = csv.DictWriter(file, next(published_rows()), extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    judged = json.loads(run("calibrate --judge --json", tmp_path / "rows.csv").stdout)["rows"]
    recorded = calibration_of(system)["rows"]
    assert len(judged) == len(rows) >= 2
    for row in judged:
        call = [row[key] for key in ("use", "protocol", "op", "dtype")]
        sizes = [row[key] for key in ("ranks", "tokens", "hidden")]
        errors = [each[-1] for each in recorded if each[:4] == call and each[5:8] == sizes]
        assert any(abs(error - 100 * row["error"]) < 0.2 for error in errors), row


@pytest.mark.parametrize("system", ["cm384", "nvl72", "h100x8", "h100-ib", "h800-ib"])
def test_the_mean_error_on_held_out_rows_is_under_a_tenth(system):
    errors = [abs(row[-1]) for row in calibration_of(system)["rows"] if row[0] == "test"]
    assert len(errors) >= 7 and sum(errors) / len(errors) <= 10


def differences(call):
    return {key: call[key] for key in ("inside", "outside")}


def test_each_result_says_how_it_differs_from_the_measured_calls():
    bsp, ubep, auto = (
        result["calibration"]
        for result in replay(f"{TABLE_4} --ranks 16 --protocol bsp,ubep,auto")["results"]
    )
    for call in bsp["dispatch"], bsp["combine"], ubep["dispatch"]:
        assert differences(call) == {"inside": True, "outside": ""} and call["distance"] == 0
    for call in ubep["combine"], auto["dispatch"]:
        assert differences(call) == {"inside": False, "outside": "protocol"}
        assert call["distance"] == 2
    assert (
        0 < bsp["test_error"]["mean"] < 0.1
        and bsp["test_error"]["mean"] < bsp["test_error"]["worst"] < 0.3
    )
    assert "held-out measurements" in run(f"replay {TABLE_4} --ranks 8 --protocol bsp").stdout


def band_of(words, *paths):
    (result,) = replay(f"--steps 1 --protocol auto {words}", *paths)["results"]
    return result["calibration"]["round_trip"]


def test_a_band_is_stretched_beyond_the_farthest_held_out_call():
    near = band_of("--system nvl72 --ranks 8 --tokens 8")
    far = band_of("--system nvl72 --ranks 2 --tokens 1 --hidden 16 --experts 2 --topk 1")
    assert 0.05 < near["band"] <= 0.2 < far["band"] and near["distance"] < far["distance"]
    assert far["stretched"] and not near["stretched"]


def test_borrowed_costs_lie_farther_out_than_a_systems_own():
    own, borrowed = (
        band_of(f"--system {name} --ranks 8 --tokens 8") for name in ("nvl72", "nvl72-gb300")
    )
    assert borrowed["distance"] == pytest.approx(math.hypot(own["distance"], 2))


def test_borrowed_costs_on_another_fabric_have_no_band(tmp_path):
    file = json.loads(run("systems nvl72-gb300 --json").stdout)
    file["tiers"][0]["link_gb_per_s"] = 9
    (tmp_path / "slow.json").write_text(json.dumps(file))
    assert band_of("--ranks 2 --tokens 2 --system", tmp_path / "slow.json")["band"] is None


@pytest.mark.parametrize(("ranks", "crosses"), [(8, False), (16, True)])
def test_a_replay_across_nodes_says_that_the_library_has_no_rdma(ranks, crosses):
    done = run(f"replay --system h200-ib --ranks {ranks} --tokens 1 --protocol deepep")
    assert done.returncode == 0 and ("no RDMA" in done.stdout) == crosses


@pytest.mark.parametrize(
    "words",
    [
        "--system nvl576",
        "--system host",
        "--system nvl72 --set latency_ns=5000",
        "--system nvl72-gb300 --set lane_gb_per_s=50",
        "--system nvl72 --lanes 32",
        "--system nvl72 --slow-rank 1:2",
        "--system cm384 --network flow",
    ],
)
def test_there_is_no_band_where_no_measurement_is_like_the_call(words):
    words += " --ranks 2 --tokens 2"
    assert band_of(words) == {"band": None, "distance": None, "stretched": False}
    assert "No measurement" in run(f"replay {words} --steps 1").stdout


@pytest.mark.parametrize(
    ("change", "outside"),
    [
        ("--ranks 4", "ranks"),
        ("--tokens 8 --dtype bf16", "dtype, tokens"),
        ("--routing zipf:1", "routing"),
        ("--schedule balanced", "protocol"),
        ("--set pod.latency_ns=3000", "system"),
        ("--system nvl576", "system"),
        ("--ranks 8", "ranks"),  # measured there was only a combine
        ("--experts 16", "experts"),
        ("--slots 512", "placement"),
    ],
)
def test_what_is_outside_is_named(change, outside):
    (result,) = replay(f"{TABLE_4} --ranks 16 --protocol bsp {change}")["results"]
    assert differences(result["calibration"]["dispatch"]) == {"inside": False, "outside": outside}


@pytest.mark.parametrize(
    ("system", "words"),
    [
        ("cm384", "--ranks 16 --dtype int8 --protocol bsp"),
        ("nvl72", "--ranks 8 --tokens 4 --routing balanced --protocol onesided"),
    ],
)
def test_an_edited_copy_of_a_system_is_outside(system, words, tmp_path):
    def outside():
        (tmp_path / "mine.json").write_text(json.dumps(file))
        (result,) = replay(f"{words} --system", tmp_path / "mine.json")["results"]
        return result["calibration"]["dispatch"]["outside"]

    file = json.loads(run(f"systems {system} --json").stdout) | {"name": "mine"}
    assert outside() == ""
    file["tiers"][0]["latency_ns"] = 5
    assert outside() == "system"


def test_bundles_and_overlap_each_shorten_a_dispatch():
    def dispatch_us(words):
        return times(replay(f"{TABLE_4} --ranks 64 --protocol {words}"))[0]

    auto = dispatch_us("auto")
    assert auto <= 0.8 * dispatch_us("ubep")
    assert auto < 0.95 * dispatch_us("auto --bundle off")
    assert auto < 0.97 * dispatch_us("auto --overlap off")


def test_auto_pulls_results_off_a_hot_rank_sooner_than_it_could_push_them():
    def combine_us(words):
        shape = "--system cm384 --ranks 64 --tokens 32 --hidden 2048 --routing zipf:1"
        return times(replay(f"{shape} --protocol auto {words}"))[1]

    assert combine_us("") < 0.7 * combine_us("--combine push")
    unlimited = "--set rank_in_flight=unlimited"  # then pulling has little to gain
    assert combine_us(unlimited) < 1.1 * combine_us(f"{unlimited} --combine pull")


@pytest.mark.parametrize(
    ("shape", "rivals"),
    [
        ("--system cm384 --tokens 256 --layout rank", "onesided"),
        ("--system cm384 --tokens 1024 --layout rank", "onesided"),
        ("--system nvl72 --tokens 1024 --layout rank", "onesided"),
        ("--system nvl72 --tokens 1024 --layout expert", "ubep,onesided"),
        ("--system nvl72 --tokens 64 --layout expert", "bsp,ubep,onesided"),
    ],
)
def test_auto_is_within_two_percent_of_the_best_preset(shape, rivals):
    report = replay(f"{shape} --ranks 8 --dtype int8 --protocol auto,{rivals}")
    ours, *theirs = zip(times(report)[::2], times(report)[1::2], strict=True)
    assert ours[0] <= 1.02 * min(dispatch for dispatch, _ in theirs)
    assert sum(ours) <= 1.02 * min(map(sum, theirs))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--sync flag --bundle on", "bundle 'on' needs sync 'fused'"),
        ("--count-lanes 0 --overlap on", "overlap 'on' needs count lanes"),
    ],
)
def test_switches_that_conflict_are_refused(words, cause):
    done = run(f"replay --ranks 4 {words}")
    assert done.returncode == 2
    assert cause in done.stderr
