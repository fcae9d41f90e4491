"""Critical paths of calls whose cause is known, and their timelines."""

import collections
import itertools
import json
import resource

import numpy as np
import pytest
from tool import needs_sim, needs_small_address_space, replay, run, times

pytestmark = needs_sim
SMALL = "--ranks 8 --lanes 4 --tokens 8 --experts 16 --topk 2 --hidden 7168"
OPERATIONS = ("dispatch", "combine")


def profiles(report):
    return [r["explanation"][operation] for r in report["results"] for operation in OPERATIONS]


def assert_has_no_gap(profile):
    edges = [0] + [leg["to_us"] for leg in profile["path"]]
    assert [leg["from_us"] for leg in profile["path"]] == edges[:-1]
    assert edges[-1] == profile["us"] == pytest.approx(sum(profile["part_us"].values()), abs=1e-4)
    last = profile["path"][-1]
    assert profile["slowest_rank"] in (last["rank"], last["waiter"]) and profile["complete"]


@pytest.mark.parametrize(
    "words",
    ["--protocol bsp,ubep,onesided,auto", "--sync flag", "--sync checksum --network flow"]
    + ["--sync sentinel --set poll_ns=0", "--protocol ubep --set rank_in_flight=1"],
)
def test_the_path_of_the_slowest_call_explains_all_of_its_time(words):
    words = f"{SMALL} --routing zipf:1 --steps 3 {words}"
    report = replay(f"{words} --explain")
    assert times(report) == times(replay(words))
    for result in report["results"]:
        both_us = sum(result["explanation"][operation]["us"] for operation in OPERATIONS)
        assert both_us == pytest.approx(result["round_trip_us"]["max"])
    for profile in profiles(report):
        assert_has_no_gap(profile)
        assert "wait" not in profile["part_us"] and "late" not in profile["part_us"]


def test_a_hot_expert_is_named(tmp_path):
    ids = np.full((64, 1, 2), 11, np.int32)  # half of all rows, on rank 5
    ids[:, 0, 1] = np.arange(64) % 10
    np.save(tmp_path / "hot.npy", ids)
    words = f"{SMALL} --axes token,layer,topk --set link_gb_per_s=10 --protocol bsp,ubep --explain"
    report = replay(words, tmp_path / "hot.npy")
    for profile, link in zip(profiles(report), ["node.down.5", "node.up.5"] * 2, strict=True):
        cause = profile["causes"][0]
        assert cause["link"] == link and cause["bytes_over_mean"] == pytest.approx(4, rel=0.05)
        assert cause["load"] == dict(rank=5, received=4, sent=1, expert=11, expert_share=1)
    said = " ".join(run(f"replay {words}", tmp_path / "hot.npy").stdout.split())
    assert "Rank 5 receives 4.0 times the mean rows, 100% of them for expert 11." in said


@pytest.mark.parametrize(
    "fault, expected, said",
    [
        ("--slow-rank 3:20", dict(kind="rank", rank=3, slowdown=20), "slower by 20x"),
        ("--degrade-link 6:50", dict(kind="link", slowdown=50), "rank 6. It is busy"),
        ("--ranks 18 --degrade-link pod.1:900", dict(kind="link", slowdown=900), "ranks 16-17"),
        ("--late 2:200", dict(kind="late", rank=2, us=200), "rank 2 enters"),
        ("--set memory_gb_per_s=2", dict(kind="rank", part="memory"), "part is memory"),
    ],
)
def test_a_fault_is_found(fault, expected, said):
    for profile in profiles(replay(f"{SMALL} --protocol bsp,ubep --explain {fault}")):
        assert_has_no_gap(profile)
        cause = profile["causes"][0]
        assert {key: cause.get(key) for key in expected} == expected and said in cause["text"]


def test_a_tie_is_no_saving():
    report = replay(
        f"{SMALL} --protocol bsp,ubep --sync fused --schedule expert --count-lanes 0 --explain"
    )
    assert "takes as long as" in report["results"][1]["explanation"]["over_fastest"]["text"]


def test_a_barrier_costs_what_the_system_says():
    report = replay(f"{SMALL} --protocol ubep,bsp --set barrier_ns=100000 --explain")
    fastest, other = (result["explanation"] for result in report["results"])
    assert fastest["over_fastest"] is None and "barrier" not in fastest["dispatch"]["part_us"]
    assert other["dispatch"]["part_us"]["barrier"] == pytest.approx(300)
    excess = other["over_fastest"]
    ubep_us, bsp_us = (result["round_trip_us"]["mean"] for result in report["results"])
    assert sum(excess["phase_us"].values()) == pytest.approx(bsp_us - ubep_us)
    assert excess["text"].startswith("ubep takes") and "less in barrier" in excess["text"]
    assert "--sync fused" in excess["text"] and "--dedup" not in excess["text"]


def read_tracks(path):
    """{(process, thread): its events, in nanoseconds}, which must not overlap."""
    events = json.loads(path.read_text())["traceEvents"]
    names = {(e["pid"], e.get("tid")): e["args"]["name"] for e in events if e["ph"] == "M"}
    tracks = collections.defaultdict(list)
    for event in (e for e in events if e["ph"] == "X"):
        start = round(1000 * event["ts"])
        track = names[event["pid"], None], names[event["pid"], event["tid"]]
        tracks[track].append((start, start + round(1000 * event["dur"]), event))
    for track in tracks.values():
        assert all(a[0] < a[1] <= b[0] for a, b in itertools.pairwise(track))
    return tracks


def test_the_timeline_has_the_phases_of_the_table(tmp_path):
    report = replay(f"{SMALL} --protocol bsp,auto --timeline", tmp_path / "t.json")
    tracks = read_tracks(tmp_path / "t.json")
    for result in report["results"]:
        name = result["protocol"]
        for rank, lane in itertools.product(range(8), range(4)):
            assert tracks[f"{name} rank {rank}", f"lane {lane}"]
        assert [e["name"] for *_, e in tracks[f"{name} critical path", "calls"]] == [*OPERATIONS]
        for operation in OPERATIONS:
            rank = result["explanation"][operation]["slowest_rank"]
            sums = [dict.fromkeys(result["phase_us"][operation], 0) for _ in range(4)]
            for lane, phases in enumerate(sums):
                for *_, event in tracks[f"{name} rank {rank}", f"lane {lane}"]:
                    phases[event["name"]] += event["dur"] * (event["cat"] == operation)
            assert pytest.approx(result["phase_us"][operation], abs=0.02) in sums


def test_a_large_timeline_is_bounded_and_keeps_every_rank(tmp_path):
    words = "--ranks 64 --tokens 24 --protocol auto --dedup off --bundle off --timeline"
    report = replay(words, tmp_path / "t.json")
    tracks = read_tracks(tmp_path / "t.json")
    lanes = collections.Counter(process for process, _ in tracks if "rank" in process)
    assert len(lanes) == 64 and min(lanes.values()) <= 2
    assert all(lanes[f"auto rank {profile['slowest_rank']}"] == 48 for profile in profiles(report))
    assert sum(map(len, tracks.values())) < 2 * 2 * 32768
    call = tracks["auto critical path", "calls"][0][2]
    assert "of 64 ranks have all their lanes" in call["args"]["left_out"]


@needs_small_address_space
def test_an_event_log_that_overflows_is_reported():
    words = "--ranks 4 --lanes 1024 --tokens 1024 --topk 1 --hidden 256 --routing hot:1"
    done = run(
        f"replay {words} --protocol bsp --explain --json",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30)),
    )
    assert done.returncode == 0, done.stderr
    profile = profiles(json.loads(done.stdout))[0]
    assert not profile["complete"] and profile["path"][-1]["to_us"] == profile["us"]


def test_on_the_host_the_path_leads_to_a_late_rank(tmp_path):
    words = "--backend host --ranks 2 --lanes 2 --tokens 4 --hidden 256 --protocol ubep"
    report = replay(f"{words} --late 1:200000 --timeline", tmp_path / "t.json")
    for profile in profiles(report):
        assert_has_no_gap(profile)
        assert profile["path"][0]["rank"] == 1 and profile["path"][0]["part_us"]["late"] >= 190000
    tracks = read_tracks(tmp_path / "t.json")
    waits = [e for lane in "01" for *_, e in tracks["ubep rank 0", f"lane {lane}"] if "args" in e]
    assert max(waits, key=lambda event: event["dur"])["args"] == {"for_rank": 1}


@pytest.mark.parametrize(
    "words, cause", [("replay --dead-rank 1", "drop --dead-rank"), ("bench", "'ubep replay'")]
)
def test_what_cannot_be_explained_is_refused(words, cause):
    done = run(f"{words} {SMALL} --explain")
    assert done.returncode == 2 and cause in done.stderr and not done.stdout
