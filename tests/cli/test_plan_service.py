"""`ubep plan` for a whole service: its pools, its queues, what it buys, and how it is told."""

import heapq
import math
import re
from collections import deque

import numpy as np
import pytest
from planning import plan, prose, report
from tool import needs_sim, run

pytestmark = needs_sim

V3 = "--model deepseek-v3 --finalists 0"
QWEN = "--model qwen3.5-397b-a17b --isl 4096 --osl 1024 --finalists 0"
LIMITS = "--rps 200 --ttft-ms 2000 --tpot-ms 40"
PURCHASE = "--model qwen3.5-397b-a17b --system nvl72,cm384,h200-ib --isl 4096 --osl 1024 "
PURCHASE += LIMITS
ALL = "nvl72,nvl72-gb300,nvl576,cm384,h100x8,h100-ib,h200-ib,h800-ib,b200-ib"


def service(words):
    return plan(words)["service"]


def prefill_ends(arrivals, pool, isl):
    """One group: each pass takes in as many waiting prompts as it has room for."""
    room, passes = pool["ranks"] * pool["batch"], math.ceil(isl / pool["chunk"])
    waiting, under_way, ends, now = deque(arrivals), [], [], 0
    while waiting or under_way:
        now = now if under_way else max(now, waiting[0])
        while waiting and waiting[0] <= now and len(under_way) < room:
            waiting.popleft()
            under_way.append(passes)
        now += pool["step_ms"]["total"]
        ends += [now] * under_way.count(1)
        under_way = [left - 1 for left in under_way if left > 1]
    return ends


def simulated_ttfts(words, requests=60_000):
    """Poisson arrivals, dealt to the prefill groups in turn, and followed event by event."""
    whole, rng = plan(words), np.random.default_rng(1)
    sized = whole["service"]
    prefill, decode = sized["prefill"], sized["decode"]
    arrivals = np.cumsum(rng.exponential(1e3 / sized["rps"], requests))
    groups, ready = np.arange(requests) % prefill["groups"], np.empty(requests)
    for group in range(prefill["groups"]):
        ready[groups == group] = prefill_ends(arrivals[groups == group], prefill, whole["isl"])
    ready += sized["ttft_parts_ms"]["kv_transfer"]
    free_at, ttfts = [0.0] * (decode["groups"] * decode["ranks"] * decode["batch"]), []
    for request in np.argsort(ready):
        start = max(ready[request], free_at[0])
        heapq.heapreplace(free_at, start + whole["osl"] * decode["tpot_ms"])
        ttfts.append(start - arrivals[request])
    return np.array(ttfts)


@pytest.mark.parametrize(
    "words",
    [
        f"{PURCHASE} --finalists 0",
        f"{V3} --system h200-ib --isl 2000 {LIMITS}",
        f"{V3} --system nvl72 --rps 0.5 --ttft-ms 500 --tpot-ms 40",
        f"{V3} --system nvl72 --rps 8 --isl 4096 --chunk 4096 --prefill-ranks 8 --tpot-ms 40",
        f"{V3} --system nvl72 --rps 3 --isl 30000 --chunk 8192 --prefill-ranks 8 --tpot-ms 40",
        f"{V3} --system nvl72 --rps 2.5 --osl 200 --ranks 8 --batch 2 --prefill-ranks 8",
    ],
    ids=["purchase", "many groups", "nearly idle", "one group", "long prompts", "few places"],
)
def test_ttft_is_that_of_an_event_simulation(words):
    ttfts, sized = simulated_ttfts(words), service(words)
    assert sized["ttft_ms"] == pytest.approx(ttfts.mean(), rel=0.03)
    assert sized["ttft_p99_ms"] == pytest.approx(np.quantile(ttfts, 0.99), rel=0.05)


def test_a_purchase_carries_the_load_within_the_limits_in_whole_units():
    whole = plan(PURCHASE)
    offers = [system["service"] for system in whole["systems"]]
    assert whole["service"] == min(offers, key=lambda offer: offer["chips_bought"])
    assert [offer["unit"] for offer in offers] == ["rack", "node", "node"]
    for offer, unit_chips, ranks_per_chip in zip(offers, (72, 8, 8), (1, 2, 1), strict=True):
        prefill, decode = offer["prefill"], offer["decode"]
        assert offer["ttft_ms"] <= 2000 and offer["tpot_ms"] <= decode["tpot_ms"] <= 40
        assert offer["ttft_ms"] == pytest.approx(sum(offer["ttft_parts_ms"].values()))
        for pool, tokens in ((prefill, 4096), (decode, 1024)):
            capacity = pool["chips"] * ranks_per_chip * pool["tokens_per_s_per_rank"]
            assert pool["use"] == pytest.approx(200 * tokens / capacity) and pool["use"] <= 0.9
        assert offer["chips"] == prefill["chips"] + decode["chips"] <= offer["chips_bought"]
        assert offer["chips_bought"] == math.ceil(offer["chips"] / unit_chips) * unit_chips
        assert offer["chips_bought"] == offer["units"] * unit_chips
        assert offer["if_faster"]["chips"] < offer["chips"] < offer["if_slower"]["chips"]
        in_flight = 200 * 1024 * offer["tpot_ms"] / 1e3  # Little's law
        assert offer["batch_at_load"] == pytest.approx(in_flight / decode["ranks_needed"], abs=3)
    assert [bool(offer["prefill"]["scaled_from"]) for offer in offers] == [True, True, False]
    assert offers[0]["power_kw"] == pytest.approx(1.2 * offers[0]["chips_bought"])
    assert offers[1]["power_kw"] is None
    assert offers[0]["decode"]["unmeasured_layers"] == "grouped-query, linear"


def test_the_pools_follow_the_lengths():
    def prefill_share(isl, osl):
        sized = service(f"{V3} --system h200-ib --rps 500 --tpot-ms 50 --isl {isl} --osl {osl}")
        return sized["prefill"]["chips"] / sized["chips"]

    assert prefill_share(1000, 8000) < 0.1 and prefill_share(8000, 100) > 0.7


def test_the_cache_crosses_a_network_card():
    sized = service(f"{V3} --system nvl72 --isl 4000 --kv bf16 {LIMITS}")
    assert sized["ttft_parts_ms"]["kv_transfer"] == pytest.approx(4000 * 70272 / 50e6)


def test_cost_is_that_of_what_is_bought():
    sized = service(f"{V3} --system nvl72 {LIMITS} --price 3")
    assert sized["chips"] < sized["chips_bought"] == sized["cost_per_hour"] / 3
    millions_an_hour = 200 * 1024 * 3600 / 1e6
    assert sized["cost_per_million_tokens"] == pytest.approx(
        sized["cost_per_hour"] / millions_an_hour
    )


def test_a_tighter_limit_or_a_larger_load_never_takes_fewer_nodes():
    def nodes(rps=200, ttft=2000, tpot=40, more=""):
        words = f"{V3} --system b200-ib --isl 4096 --rps {rps} --ttft-ms {ttft} --tpot-ms {tpot}"
        return service(f"{words} {more}")["units"]

    usual = nodes()
    assert nodes(rps=100) < usual < nodes(rps=400)
    assert nodes(ttft=20000) <= usual < nodes(ttft=400)
    assert nodes(tpot=80) < usual < nodes(tpot=20)
    assert usual <= nodes(more="--p99") and usual < nodes(more="--max-use 0.5")


def test_without_a_rate_or_a_limit_on_ttft_only_decode_is_planned():
    whole = plan(f"{V3} --system nvl72 --tpot-ms 40")
    assert (whole["phase"], whole["service"]) == ("decode", None)
    assert {each["phase"] for each in whole["candidates"]} == {"decode"}


@pytest.mark.parametrize(
    "words",
    [
        PURCHASE,
        f"{V3} --system {ALL} --rps 200 --ttft-ms 600 --tpot-ms 18 --price 2 --p99",
        f"{V3} --system {ALL} --rps 200 --ttft-ms 20 --tpot-ms 4",
        f"--model qwen3-30b-a3b --finalists 0 --system {ALL} --isl 4096 --osl 50 --rps 3 "
        "--ttft-ms 100 --tpot-ms 14 --p99 --link-rate 2x",
        f"{QWEN} --system {ALL} --rps 200 --ttft-ms 20 --tpot-ms 4 --price 2 --link-rate 2x",
        f"{V3} --system {ALL} --tpot-ms 20 --load 1e6",
        f"{V3} --system {ALL} --phase prefill",
    ],
    ids=[
        "purchase",
        "all systems",
        "impossible",
        "every remark",
        "both limits",
        "decode",
        "prefill",
    ],
)
def test_the_answer_fits_a_screen(words):
    assert len(report(words).splitlines()) <= 40
    assert not re.search(r"\b(nan|inf|extrapolated)\b", report(words))


def test_the_table_has_each_figure_of_the_service_with_its_band():
    sized, text = service(PURCHASE), report(PURCHASE)
    due = {
        row: [each[key] for each in (sized, sized["if_faster"], sized["if_slower"])]
        for row, key in (
            ("To buy", "units"),
            ("Chips in use", "chips"),
            ("Chip-hours a million tokens", "chip_hours_per_million_tokens"),
            ("Power of the chips, kW", "power_kw"),
        )
    }
    for name in ("ttft", "tpot"):
        ms, band = sized[f"{name}_ms"], sized[f"{name}_band"]
        due[f"Mean {name.upper()}, ms"] = [ms, (1 - band) * ms, (1 + band) * ms]
    for row, figures in due.items():
        cell = re.search(rf"^{row} +([\d.]+)(?: racks?)? \(([\d.]+)-([\d.]+)\)", text, re.M)
        assert list(map(float, cell.groups())) == pytest.approx(figures, rel=0.005)


@pytest.mark.parametrize(
    ("system", "prefill", "decode", "units"),
    [("cm384", 24, 24, 3), ("cm384", 24, 40, 4), ("h200-ib", 12, 12, 4), ("nvl72", 40, 40, 2)],
)
def test_groups_share_a_node_only_on_a_superpod_and_none_is_split_over_racks(
    system, prefill, decode, units
):
    words = f"{QWEN} --system {system} --rps 1 --prefill-ranks {prefill} --ranks {decode}"
    assert service(f"{words} --tpot-ms 100")["units"] == units


@pytest.mark.parametrize("load", ["--load 50000 --tpot-ms 40", "--phase prefill --rps 20"])
def test_one_phase_under_a_load_is_judged_by_what_is_bought_too(load):
    words = f"{QWEN} --system nvl72,h200-ib --price 3 {load}"
    assert plan(words)["recommendation"]["system"] == "h200-ib"
    assert "Recommended: h200-ib" in prose(words) and "comes from rounding" in prose(words)


def test_savings_are_of_whole_racks():
    words = f"{QWEN} --system nvl72 --ttft-ms 2000"
    assert plan(f"{words} --rps 160 --tpot-ms 35")["systems"][0]["cliff"]["saving"] == 0.5
    small = prose(f"{words} --rps 10 --tpot-ms 15")
    assert "cliff" not in small and "in 1 rack, which only adds headroom" in small


def test_a_tie_is_called_one():
    assert "ties with it" in prose(f"{V3} --system nvl72,nvl72-gb300 --rps 10 --tpot-ms 50")


def test_the_change_that_matters_most_does_what_is_said():
    words = f"{V3} --system nvl72 {LIMITS}"
    change = plan(words)["best_change"]
    changed = service(f"{words} {change['name']}")
    assert changed["chips"] == change["purchase"]["chips"] < service(words)["chips"]
    assert f"({change['name']}): nvl72 would use {changed['chips']:g} chips" in prose(words)


def test_a_cliff_is_told_first_and_is_real():
    words = f"{V3} --system h200-ib --rps 200 --ttft-ms 2000 --tpot-ms"
    cliff = plan(f"{words} 16")["systems"][0]["cliff"]
    looser, tight = service(f"{words} {cliff['at_ms']}"), service(f"{words} 16")
    assert cliff["saving"] == pytest.approx(1 - looser["chips_bought"] / tight["chips_bought"])
    assert cliff["saving"] > 0.5
    assert report(f"{words} 16").splitlines()[1].startswith("The TPOT limit sits on a cliff")
    assert "cliff" not in report(f"{words} 60")


def test_a_verdict_from_rounding_says_so():
    words = f"{V3} --ttft-ms 2000 --tpot-ms 50 --system"
    small = prose(f"{words} nvl72,h200-ib --rps 20")
    assert "Recommended: h200-ib" in small and "verdict comes from rounding" in small
    assert "nvl72 would draw level if" in prose(f"{words} nvl72,b200-ib --rps 10")
    assert "rounding" not in prose(f"{words} nvl72,h200-ib --rps 2000")


@pytest.mark.parametrize(
    ("limits", "phase", "name"),
    [("--ttft-ms 20 --tpot-ms 40", "prefill", "TTFT"), ("--tpot-ms 2", "decode", "TPOT")],
)
def test_an_impossible_limit_is_named(limits, phase, name):
    words = f"{V3} --system nvl72 --rps 200 {limits}"
    assert service(words) is None and plan(words)["closest"]["phase"] == phase
    assert re.search(
        f"No system meets the limits.* its best {name} is [0-9.]+ ms over", prose(words)
    )


def test_both_limits_are_named_if_both_fail():
    text = prose(f"{QWEN} --system cm384 --rps 200 --ttft-ms 300 --tpot-ms 15")
    assert re.search(r"its best TPOT is .* TTFT is \d+ ms over, too", text)


def test_the_page_opens_with_the_table_and_the_chart(tmp_path):
    assert run(f"plan {PURCHASE} --finalists 0 --html", tmp_path / "plan.html").returncode == 0
    page = (tmp_path / "plan.html").read_text()
    marks = ("Recommended: nvl72", "To buy", "<svg", "The change that matters most", "a pass and")
    assert sorted(marks, key=page.index) == list(marks)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--rps 0", "--rps takes a number"),
        ("--rps 5 --load 5000", "--load and --rps both"),
        ("--rps 5 --max-use 90", "--max-use takes a number"),
        ("--ttft-ms -1", "--ttft-ms takes a number"),
        ("--phase decode --ttft-ms 100", "--ttft-ms is for prefill"),
        ("--phase prefill --tpot-ms 40", "--tpot-ms is for decode"),
        ("--chunk 4096", "give --phase both"),
        ("--rps 5 --isl 400000", "the limit of deepseek-v3 is 163840"),
    ],
)
def test_bad_input_is_refused(words, message):
    done = run(f"plan {V3} {words}")
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
