"""What every simulated replay must satisfy."""

import csv
import json

import pytest
from tool import EXAMPLE, PRESETS, SYNCS, needs_sim, replay, run, shared, times

pytestmark = needs_sim
SYSTEMS = ["cm384", "nvl72", "nvl72-gb300", "nvl576", "h100x8"]


def test_the_example_at_384_ranks():
    words = "--model granite-3.1-1b-a400m --system cm384 --ranks 384 --tokens 128 --layers 12"
    report = replay(f"{words} --protocol bsp,ubep", EXAMPLE)
    assert [result["protocol"] for result in report["results"]] == ["bsp", "ubep"]
    assert report["basis"] == "simulated"
    assert "ranks" in report["results"][0]["calibration"]["dispatch"]["outside"]
    notes = " ".join(report["notes"])
    assert "resampled" in notes and "replicas" in notes


def test_a_published_trace_at_384_ranks():
    trace = shared("traces/qwen3-30b-a3b.npy")
    words = "--model qwen3-30b-a3b --system cm384 --ranks 384 --tokens 128 --layers 24"
    report = replay(f"{words} --protocol bsp,ubep", trace)
    assert [result["calls"] for result in report["results"]] == [1, 1]


@pytest.mark.parametrize("schedule", ["token", "token-pull", "pick"])
def test_the_token_schedules_at_384_ranks(schedule):
    words = f"--system cm384 --ranks 384 --tokens 2 --hidden 512 --schedule {schedule}"
    report = replay(f"{words} --set workgroup_lanes=16 --payload full")
    assert report["results"][0]["switches"]["schedule"] == schedule


@pytest.mark.parametrize("name", ["olmoe-1b-7b", "kimi-linear-48b"])
def test_published_jsonl_traces(name):
    report = replay(f"--model {name} --ranks 8 --tokens 16", shared(f"traces/{name}.jsonl"))
    assert report["results"][0]["calls"] == 2 * len(report["layers"])


@pytest.mark.parametrize("sync", SYNCS)
def test_full_payloads_at_384_ranks(sync):
    words = f"--system cm384 --ranks 384 --tokens 2 --hidden 512 --protocol ubep --sync {sync}"
    report = replay(f"{words} --routing uniform --payload full")
    assert report["payload"] == "full"
    assert report["results"][0]["switches"]["sync"] == sync


def test_the_largest_system():
    assert replay("--system cm384 --ranks 768 --tokens 2 --protocol ubep")["ranks"] == 768


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("routing", ["uniform", "balanced", "zipf:1.2", "hot:2"])
def test_no_call_is_under_its_floor_even_if_only_the_wire_costs_time(system, routing, tmp_path):
    free = ["poll_ns", "fence_ns", "barrier_ns", "entry_ns", "dispatch_ns", "combine_ns"]
    free += ["acquire_ns", "meet_ns", "step_ns", "pull_ns", "return_trip", "workgroup_gb_per_s"]
    free += ["peer_loss"]
    settings = [f"{key}=0" for key in free] + ["in_flight=unlimited", "efficiency=1"]
    settings += ["lane_gb_per_s=100000", "memory_gb_per_s=1000000"]
    words = f"--system {system} --routing {routing} --ranks 8 --tokens 32 --steps 2"
    words += "".join(f" --set {setting}" for setting in settings)
    replay(f"{words} --protocol {PRESETS} --csv", tmp_path / "calls.csv")
    with open(tmp_path / "calls.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 10
    for operation in ("dispatch", "combine"):
        ratios = [float(r[f"{operation}_us"]) / float(r[f"{operation}_floor_us"]) for r in rows]
        assert min(ratios) >= 1
        assert min(ratios) < 1.6, "a floor that nothing comes near tests nothing"


@pytest.mark.parametrize(
    "words",
    [
        *(f"--system cm384 --protocol auto --sync {sync}" for sync in SYNCS),
        f"--system cm384 --protocol {PRESETS} --dtype int8",
        f"--system nvl72 --protocol {PRESETS} --dtype nvfp4",
        "--system nvl72 --protocol ubep --sync sentinel --dtype fp8",
        "--system nvl72 --protocol ubep --combine pull",
        "--system nvl72 --schedule token --dedup off --combine pull",
        "--system nvl72 --schedule token-pull --layout rank",
        "--system nvl72 --protocol onesided --schedule token-pull",
        "--system cm384 --schedule token-pull --dtype fp8",
        "--system h200-ib --protocol deepep --dtype fp8",
        "--system nvl72 --protocol deepep,bsp --dtype nvfp4",
    ],
)
def test_tagged_and_full_payloads_take_the_same_time(words):
    words += " --ranks 20 --tokens 9 --hidden 2880 --experts 50 --routing zipf:1"
    assert replay(words)["results"] == replay(f"{words} --payload full")["results"]


@pytest.mark.parametrize("output", ["", "--json"])
def test_the_same_seed_gives_the_same_bytes_with_one_job_or_three(output, tmp_path):
    def outputs(words):
        path = tmp_path / "calls.csv"
        shape = "--model granite-3.1-1b-a400m --ranks 24 --tokens 100 --layers 0,3-5 --steps 2"
        done = run(f"replay {shape} {output} {words} --csv", path, EXAMPLE)
        assert done.returncode == 0, done.stderr
        return done.stdout, done.stderr, path.read_bytes()

    first = outputs("--seed 7")
    assert outputs("--seed 7 --jobs 1") == first
    assert outputs("--seed 7 --jobs 3") == first
    assert outputs("--seed 8")[2] != first[2]


@pytest.mark.parametrize("sync", SYNCS)
def test_rows_arrive_whole_in_the_flow_model(sync):
    # Under fair sharing a small message lands before a large one that started earlier.
    words = f"--ranks 6 --tokens 16 --protocol ubep --sync {sync} --network flow --payload full"
    assert replay(f"{words} --set in_flight=unlimited")["network"] == "flow"


def test_flow_repeats_too():
    words = "--ranks 4 --tokens 8 --steps 2 --network flow"
    assert replay(f"{words} --jobs 1") == replay(f"{words} --jobs 2")


def test_each_mechanism_helps_where_lanes_wait_on_latency():
    def dispatch_us(switches):
        # The mix of distances matters only where lanes wait on latency rather than on their link
        # or their rank's places. On cm384 as calibrated it does not (docs/results/paper.md).
        shape = (
            "--ranks 64 --tokens 64 --dtype int8 --set in_flight=1 --set rank_in_flight=unlimited"
        )
        return times(replay(f"{shape} --protocol ubep {switches}"))[0]

    assert dispatch_us("") < dispatch_us("--sync barrier")
    assert dispatch_us("") < dispatch_us("--schedule balanced") < dispatch_us("--schedule expert")
    assert dispatch_us("") < dispatch_us("--count-lanes 40")


def test_the_one_sided_baseline_copies_no_result_before_it_is_pulled():
    def send_us(tokens):
        report = replay(f"--system nvl72 --ranks 8 --tokens {tokens} --protocol onesided")
        return report["results"][0]["phase_us"]["combine"]["send"]

    assert max(send_us(1), send_us(512)) < 2  # a fence and a flag


def test_a_row_for_many_slots_is_copied_out_as_fast_with_flags_as_fused():
    def copying_us(sync):
        words = "--system cm384 --set lane_gb_per_s=9 --ranks 2 --tokens 128"  # lanes set the pace
        report = replay(f"{words} --protocol auto --sync {sync}")
        return report["results"][0]["phase_us"]["dispatch"]["receive"]

    assert copying_us("flag") < 1.05 * copying_us("fused")


def test_a_system_that_is_written_out_replays_like_the_built_in_one(tmp_path):
    (tmp_path / "mine.json").write_text(run("systems nvl72 --json").stdout)
    words = "--ranks 8 --tokens 8 --system"
    assert times(replay(words, tmp_path / "mine.json")) == times(replay(words, "nvl72"))


def test_an_assumed_fabric_is_called_extrapolated():
    done = run("replay --system nvl576 --ranks 4 --tokens 2")
    assert "Extrapolated" in done.stdout and "No measurement" in done.stdout
    assert json.loads(run("replay --system nvl576 --ranks 4 --json").stdout)["extrapolated"]
