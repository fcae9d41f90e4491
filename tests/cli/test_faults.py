"""Slow ranks, degraded links, late ranks and dead ranks in a replay."""

import csv
import json

import numpy as np
import pytest
from test_by_hand import COSTS, ONE_SWITCH, TWO_TIERS, both_networks
from tool import PRESETS, SYNCS, needs_sim, replay, run

SMALL = "--ranks 32 --lanes 4 --tokens 4 --experts 64 --topk 4 --hidden 512"
HOST = "--backend host --ranks 3 --tokens 4 --experts 6 --topk 2 --hidden 64"
MIXED = "--slow-rank 3:2 --degrade-link pod.1:50 --degrade-link 0,4-5:2 --late 7:9 --late random:5"
OPERATIONS = ("dispatch", "combine")

# On the paper system of test_by_hand.py, in ns: rank 0 sends rank 1 one fused row.
ONE_ROW = [[1], [-1]]
HEALTHY = [5000 + 752 + (1000 + 1024) + 752, 7000 + 496 + (1000 + 512) + 496]


@pytest.fixture
def on_paper(tmp_path):
    def result(tiers, picks, words):
        system = {"schema": 1, "name": "paper", "lanes": 1, "atomic_bytes": 512, "memory_gb": 1}
        (tmp_path / "system.json").write_text(json.dumps({**system, **COSTS, "tiers": tiers}))
        np.save(tmp_path / "trace.npy", np.array(picks, dtype=np.int32).reshape(-1, 1, 1))
        shape = f"--ranks {len(picks)} --experts {len(picks)} --tokens 1 --hidden 240"
        return replay(
            f"{shape} --axes token,layer,topk --protocol ubep {words} --system",
            tmp_path / "system.json",
            tmp_path / "trace.npy",
        )["results"][0]

    return result


def slowest_ns(result):
    return [round(1000 * result[f"{operation}_us"]["max"], 3) for operation in OPERATIONS]


def floors_ns(result):
    return [round(1000 * result["floor_us"][operation], 3) for operation in OPERATIONS]


def rows_of(words, tmp_path):
    replay(f"{words} --csv", tmp_path / "calls.csv")
    with open(tmp_path / "calls.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert rows
    assert all(None not in row and None not in row.values() for row in rows)  # none is ragged
    return rows


def assert_phases_add_up(result):
    for operation in OPERATIONS:
        total = sum(result["phase_us"][operation].values())
        assert total == pytest.approx(result[f"{operation}_us"]["mean"], abs=1e-4)


@needs_sim
@both_networks
def test_a_slow_rank_by_hand(on_paper, network):
    result = on_paper(ONE_SWITCH, ONE_ROW, f"--slow-rank 0:2 --network {network}")
    # The result has landed by the time that rank 0 has paid for its combine.
    slow = [2 * (5000 + 752) + (1000 + 1024) + 752, 2 * (7000 + 496)]
    assert slowest_ns(result) == slow
    assert slowest_ns(result["without_faults"]) == HEALTHY
    assert floors_ns(result) == [1000 + 480] * 2
    for operation, after, before in zip(OPERATIONS, slow, HEALTHY, strict=True):
        assert result["max_change"][operation] == pytest.approx(after / before - 1, abs=1e-6)


@needs_sim
def test_slowing_every_rank_is_raising_every_cost():
    base = f"{SMALL} --protocol bsp --set lane_gb_per_s=8 --set memory_gb_per_s=20"
    base += " --set poll_ns=100 --set fence_ns=200 --set entry_ns=0.02"
    base += " --set barrier_ns=2000 --set dispatch_ns=20000 --set combine_ns=20000"
    doubled = "lane_gb_per_s=4 memory_gb_per_s=10 poll_ns=200 fence_ns=400 barrier_ns=4000 "
    doubled += "entry_ns=0.04 dispatch_ns=40000 combine_ns=40000"
    (costly,) = replay(f"{base} --set " + " --set ".join(doubled.split()))["results"]
    (slow,) = replay(f"{base} --slow-rank 0-31:2")["results"]
    assert slow["phase_us"] == costly["phase_us"]


@needs_sim
@both_networks
@pytest.mark.parametrize("link", ["0", "1", "node.1"])
def test_a_ranks_degraded_link_by_hand(on_paper, network, link):
    result = on_paper(ONE_SWITCH, ONE_ROW, f"--degrade-link {link}:4 --network {network}")
    assert slowest_ns(result) == [HEALTHY[0] + 3 * 1024, HEALTHY[1] + 3 * 512]
    assert floors_ns(result) == [1000 + 4 * 480] * 2


@needs_sim
@both_networks
def test_a_degraded_upper_link_by_hand(on_paper, network):
    picks = [[4]] + [[-1]] * 7
    result = on_paper(TWO_TIERS, picks, f"--degrade-link pod.1:1.5 --network {network}")
    # The counts of 4 x 4 pairs cross that link first, and have left it before the row comes.
    assert slowest_ns(result) == [5000 + 752 + (3000 + 1536) + 752, 7000 + 496 + (3000 + 768) + 496]
    assert floors_ns(result) == [3000 + 720] * 2


@needs_sim
def test_a_ranks_link_is_not_the_upper_link_of_the_same_number(on_paper):
    result = on_paper(TWO_TIERS, [[4]] + [[-1]] * 7, "--degrade-link 1:2")
    assert slowest_ns(result) == slowest_ns(result["without_faults"])


@needs_sim
@both_networks
def test_late_ranks_by_hand(on_paper, network):
    result = on_paper(ONE_SWITCH, ONE_ROW, f"--late 0:3 --network {network}")
    assert slowest_ns(result) == [3000 + HEALTHY[0], 3000 + 7000 + 496]
    assert_phases_add_up(result)
    # The clock starts before any rank does.
    result = on_paper(ONE_SWITCH, ONE_ROW, f"--late 0-1:2.5 --network {network}")
    assert slowest_ns(result) == [2500 + ns for ns in HEALTHY]
    assert_phases_add_up(result)


@needs_sim
def test_a_random_spread_is_bounded_fresh_each_call_and_alike_for_all_protocols(tmp_path):
    def delays(words):
        rows = rows_of(f"--ranks 1 --tokens 2 --steps 12 --late random:10 {words}", tmp_path)
        return [
            round(float(row[f"{operation}_us"]) - float(row[f"{operation}_without_faults_us"]), 4)
            for row in rows
            for operation in OPERATIONS
        ]

    drawn = delays("--protocol bsp")
    assert len(set(drawn)) > 20
    assert 0 <= min(drawn) < 3 and 7 < max(drawn) <= 10
    assert delays("--protocol ubep") == drawn
    assert delays("--protocol bsp --seed 2") != drawn


@needs_sim
def test_the_run_without_faults_is_the_plain_replay_and_idle_faults_change_nothing():
    words = f"{SMALL} --steps 3 --protocol {PRESETS}"
    plain = replay(words)
    assert "faults" not in plain
    idle = replay(f"{words} --slow-rank 1:1 --degrade-link 2:1 --late 3:0")["results"]
    mixed = replay(f"{words} {MIXED}")["results"]
    for before, same, after in zip(plain["results"], idle, mixed, strict=True):
        assert set(after) - set(before) == {"without_faults", "p99_change", "max_change"}
        assert same["calibration"]["dispatch"]["outside"].endswith("faults")
        assert {key: same[key] for key in before} == before | {"calibration": same["calibration"]}
        assert after["without_faults"] == {key: before[key] for key in after["without_faults"]}
        assert min(after["max_change"].values()) > 0
        assert_phases_add_up(after)


@needs_sim
def test_the_faults_are_in_the_heading_json_and_csv(tmp_path):
    words = f"{SMALL} --protocol bsp {MIXED}"
    report = replay(words)
    assert report["faults"] == {
        "slow_ranks": [{"rank": 3, "factor": 2}],
        "degraded_links": [{"tier": "pod", "link": 1, "factor": 50}]
        + [{"rank": rank, "factor": 2} for rank in (0, 4, 5)],
        "late_ranks": [{"rank": 7, "us": 9}],
        "late_random_us": 5,
        "dead_ranks": [],
        "timeout_s": 60,
    }
    (result,) = report["results"]
    table = run(f"replay {words}").stdout
    assert "Faults: rank 3 slower by 2x; pod link 1 (ranks 16-31) slower by 50x;" in table
    cells = ["bsp"]
    for operation in OPERATIONS:
        cells += [f"{r[f'{operation}_us']['max']:.1f}" for r in (result["without_faults"], result)]
        cells += [f"{result['max_change'][operation]:+.1%}"]
    assert cells in [line.split() for line in table.splitlines()]

    (plain,), (row,) = rows_of(f"{SMALL} --protocol bsp", tmp_path), rows_of(words, tmp_path)
    shared = [column for column in plain if not column.endswith("_band")]
    assert list(row)[: len(shared) + 1] == [*shared, "faults"]
    assert row["dispatch_band"] == ""
    assert row["faults"].startswith("slow-rank=3:2 degrade-link=pod.1:50 ")
    assert row["combine_without_faults_us"] == plain["combine_us"]


@needs_sim
@pytest.mark.parametrize("faults", [MIXED, f"{MIXED} --dead-rank 9"])
def test_one_job_and_three_give_the_same_bytes(tmp_path, faults):
    outputs = set()
    for jobs in (1, 3):
        path = tmp_path / f"{jobs}.csv"
        done = run(f"replay {SMALL} --steps 4 {faults} --json --jobs {jobs} --csv", path)
        assert done.returncode == 0, done.stderr
        outputs.add((done.stdout, path.read_text()))
    assert len(outputs) == 1


@needs_sim
@both_networks
@pytest.mark.parametrize("ns, died, step", [(7770, "in dispatch", 0), (7780, "in combine", 1)])
def test_a_row_on_its_way_dies_with_its_sender(on_paper, network, ns, died, step):
    """It lands after 5000 + 752 + (1000 + 1024) ns. If it does, rank 1 finishes that round."""
    words = f"--dead-rank 0 --die-at 0:{ns / 1000} --steps 2 --timeout 1 --network {network}"
    outcome = on_paper(ONE_SWITCH, ONE_ROW, f"{words} --serve-on")["serving"]
    assert (outcome["died"], outcome["resumed_step"]) == (died, step)


@needs_sim
@both_networks
def test_a_dead_rank_by_hand(on_paper, network):
    result = on_paper(ONE_SWITCH, ONE_ROW, f"--dead-rank 1 --timeout 2 --network {network}")
    after_us = (5000 + 752 + 2e9) / 1000  # rank 0 sends its row, and then waits for counts
    assert result["timeouts"] == {
        "survivors": 1,
        "gave_up": 1,
        "named": [1],
        "steps": {"dispatch receive": 1},
        "after_us": {"min": after_us, "max": after_us},
    }
    assert "dispatch_us" not in result
    assert slowest_ns(result["without_faults"]) == HEALTHY


@needs_sim
@pytest.mark.parametrize("how", [f"--protocol {PRESETS}", *(f"--sync {sync}" for sync in SYNCS)])
def test_survivors_name_the_dead_and_not_the_slow_or_late(how):
    for result in replay(f"{SMALL} {how} {MIXED} --dead-rank 0,20-21 --dead-rank 31")["results"]:
        timeouts = result["timeouts"]
        assert timeouts["survivors"] == timeouts["gave_up"] == 28
        assert timeouts["named"] == [0, 20, 21, 31]
        assert 60e6 < timeouts["after_us"]["min"] <= timeouts["after_us"]["max"] < 60e6 + 1000


@needs_sim
def test_a_dead_rank_in_the_table_and_csv(tmp_path):
    words = f"{SMALL} --protocol ubep --steps 2 --dead-rank 2,4-5 --timeout 7"
    done = run(f"replay {words}")
    assert "no effect" not in done.stderr
    for part in ("ranks 4-5 dead", "timeout of 7 s", "29 of 29", " 2,4-5 ", "dispatch receive"):
        assert part in done.stdout
    first, second = rows_of(words, tmp_path)
    assert [first[key] for key in ("gave_up", "named", "timeout_s")] == ["29", "2,4-5", "7"]
    assert first["dispatch_us"] == second["dispatch_us"] == second["gave_up"] == ""


@needs_sim
def test_a_live_rank_that_is_slower_than_the_timeout_fails_the_replay():
    words = f"{SMALL} --protocol ubep --set dispatch_ns=2000000 --slow-rank 5:1000"
    done = run(f"replay {words} --timeout 1")
    assert done.returncode == 1
    assert "gave up waiting for rank 5 in dispatch receive" in done.stderr
    assert replay(f"{words} --timeout 3")["results"][0]["dispatch_us"]["max"] > 2e6


@pytest.mark.parametrize("ranks", ["1", "0-2"])
def test_late_ranks_on_the_host(ranks):
    (result,) = replay(f"{HOST} --protocol ubep --steps 5 --late {ranks}:50000")["results"]
    for key in ("dispatch_us", "combine_us"):
        assert result[key]["p50"] >= 50000
        assert result["without_faults"][key]["p50"] < result[key]["p50"]
    assert_phases_add_up(result)


def test_a_dead_rank_on_the_host():
    words = f"{HOST} --lanes 2 --protocol bsp,ubep --dead-rank 1 --late 2:1000 --timeout 1"
    for result in replay(words)["results"]:
        timeouts = result["timeouts"]
        assert (timeouts["survivors"], timeouts["gave_up"], timeouts["named"]) == (2, 2, [1])
        assert timeouts["steps"] == {"dispatch receive": 2}
        assert timeouts["after_us"]["min"] >= 1e6


def assert_refused(words, cause):
    done = run(words)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


@needs_sim
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        *(
            (f"--{flag} 1:{factor}", "from 1 to 1000")
            for flag in ("slow-rank", "degrade-link")
            for factor in ("0", "0.5", "-2", "nan", "inf", "1e999", "1001", "2x", "")
        ),
        *((f"--late 1:{us}", "microseconds from 0") for us in ("-1", "nan", "1e8", "5us", ".")),
        *((f"--slow-rank={text}", "expected") for text in ("", "3", ":2", "-1:2", "1,:2", "1-:2")),
        ("--slow-rank 32:2", "no rank 32"),
        ("--late 0-99999999999999999999:2", "no rank 99999999999999999999"),
        ("--dead-rank 32", "no rank 32"),
        ("--dead-rank 1:2", "expected RANKS"),
        ("--dead-rank 5-3", "backwards"),
        ("--dead-rank 0-30 --dead-rank 31", "no rank would be left"),
        ("--slow-rank 0-3:2 --slow-rank 2:3", "rank 2 is named twice"),
        ("--degrade-link 3:2 --degrade-link node.3:2", "link 3 is named twice"),
        ("--degrade-link rack.0:2", "the tiers are package, node, pod"),
        ("--degrade-link pod.2:2", "links 0 to 1"),
        ("--degrade-link pod.0:2 --ranks 16", "use none of its links"),
        ("--degrade-link 0:2 --ranks 1", "no link"),
        ("--late random:1 --late random:2", "twice"),
        ("--late all:5", "random:MICROSECONDS"),
        ("--late 1:600000 --late random:400000 --timeout 1", "reaches the timeout"),
        ("--ranks 384 --dead-rank " + ",".join(map(str, range(129))), "at most 128"),
    ],
)
def test_bad_values(words, cause):
    assert_refused(f"replay {SMALL} {words}", cause)


def test_what_cannot_work_on_the_host():
    assert_refused(f"replay {HOST} --slow-rank 1:2", "only a simulated")
    assert_refused(f"replay {HOST} --degrade-link 1:2", "only a simulated")
    assert_refused("bench --late 1:2", "bench takes no faults")
