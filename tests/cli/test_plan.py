"""`ubep plan`. Most cases only estimate, which is quick and takes the same way to the report."""

import csv
import json
import math
import re

import pytest
from planning import best, plan, prose
from tool import EXAMPLE, ROOT, needs_sim, replay, run

pytestmark = needs_sim

V3 = "--model deepseek-v3 --system nvl72 --finalists 0"
SMALL = "--model olmoe-1b-7b --system cm384 --ranks 8"


def changes(words):
    return {change["name"]: change for change in plan(words)["systems"][0]["changes"]}


def test_an_ideal_step_can_be_worked_out_by_hand():
    one = best(f"{V3} --engine ideal --ranks 32 --batch 64 --isl 4000 --osl 192 --kv bf16")
    ms_a_byte = 1e3 / (0.84 * 8e12)
    step, memory = one["step_ms"], one["memory_gb"]
    assert step["attention"] == pytest.approx(64 * 4096 * 70272 * ms_a_byte)
    assert step["projections"] == pytest.approx(61 * 187.1e6 * ms_a_byte, rel=1e-3)
    assert step["experts"] == pytest.approx(58 * 8 * 44.04e6 * ms_a_byte, rel=1e-3)
    dense = 3 * 396.4e6 + 58 * (44.04e6 + 2 * 7168 * 256) + 2 * 926.7e6
    assert step["dense"] == pytest.approx(dense * ms_a_byte, rel=1e-3)
    assert step["dispatch"] == pytest.approx(58e-3 * one["layer_us"]["dispatch"])
    assert step["engine"] == 0 and one["extrapolated_in"] == "engine"
    assert memory["kv"] == pytest.approx(64 * 4192 * 70272e-9)
    assert memory["experts"] == pytest.approx(58 * 8 * 44.04e-3, rel=1e-3)
    for parts in (step, memory):
        assert sum(parts.values()) == pytest.approx(2 * parts["total"])
    assert one["tokens_per_s_per_rank"] == pytest.approx(64e3 / step["total"])


def test_drafts_share_a_step_and_micro_batches_read_the_weights_twice():
    words = f"{V3} --ranks 32 --batch 16 --engine ideal"
    plain, halves = best(words), best(f"{words} --microbatches 2")
    drafted = best(f"{words} --drafts 2 --acceptance 0.5")
    assert drafted["tpot_ms"] == pytest.approx(drafted["step_ms"]["total"] / 1.75)
    assert drafted["step_ms"]["drafts"] > 0 == plain["step_ms"]["drafts"]
    assert halves["step_ms"]["experts"] == pytest.approx(2 * plain["step_ms"]["experts"], rel=0.02)
    assert halves["step_ms"]["dispatch"] == pytest.approx(0, abs=1e-9)
    assert halves["tpot_ms"] > plain["tpot_ms"]


def test_a_simulated_layer_takes_what_a_replay_does():
    one = best(f"{SMALL} --batch 64 --protocol bsp")
    (result,) = replay(f"{SMALL} --tokens 64 --protocol bsp --steps 4")["results"]
    assert one["basis"] == "simulated"
    layer = one["layer_us"]
    assert layer["dispatch"] + layer["combine"] == pytest.approx(
        result["round_trip_us"]["mean"], rel=0.05
    )
    estimate = best(f"{SMALL} --batch 64 --protocol bsp --finalists 0")
    assert estimate["basis"] == "estimated"
    assert estimate["tpot_ms"] != one["tpot_ms"] == pytest.approx(estimate["tpot_ms"], rel=0.1)


def test_protocols_are_paired_and_jobs_change_nothing():
    words = f"{SMALL} --batch 64 --protocol bsp"
    other = changes(words)["--protocol ubep"]
    alone = best(f"{SMALL} --batch 64 --protocol ubep")
    assert other["same_batch"]["basis"] == "simulated"
    assert other["same_batch"]["tpot_ms"] == pytest.approx(alone["tpot_ms"])
    assert alone["layer_us"]["busiest_experts"] == best(words)["layer_us"]["busiest_experts"]
    assert other["tpot_change"] == pytest.approx(
        alone["tpot_ms"] / best(words)["tpot_ms"] - 1, abs=1e-6
    )
    assert changes(words)["free dispatch and combine"]["tpot_change"] < other["tpot_change"] < 0
    assert plan(f"{words} --jobs 1") == plan(f"{words} --jobs 3")


@pytest.mark.parametrize(
    ("engine", "layout"), [("sglang", "rank"), ("cloudmatrix-infer", "expert")]
)
@pytest.mark.parametrize("protocol", ["bsp", "onesided", "ubep", "auto"])
def test_every_protocol_delivers_the_engines_layout(engine, layout, protocol):
    one = best(f"{SMALL} --batch 64 --engine {engine} --protocol {protocol}")
    dedup = "--dedup on" if (layout == "rank") != (protocol == "onesided") else ""
    words = f"{SMALL} --tokens 64 --protocol {protocol} --layout {layout} {dedup} --steps 4"
    (result,) = replay(words)["results"]
    assert one["layout"] == layout
    assert one["layer_us"]["dispatch"] + one["layer_us"]["combine"] == pytest.approx(
        result["round_trip_us"]["mean"], rel=0.05
    )


def test_the_recommendation_is_simulated_and_no_batch_above_it_would_do():
    report = plan(f"{SMALL} --tpot-ms 8")
    chosen = report["recommendation"]
    assert chosen == report["candidates"][0] and report["closest"] is None
    assert (chosen["basis"], chosen["binds"]) == ("simulated", "latency")
    assert chosen["tpot_ms"] <= 8 < best(f"{SMALL} --batch {chosen['batch'] + 2}")["tpot_ms"]


def test_a_layer_beyond_most_rows_stays_an_estimate():
    report = plan(f"{SMALL} --batch 64 --most-rows 1000")
    assert report["simulations"] > 0 and report["recommendation"]["basis"] == "estimated"
    assert report["recommendation"]["scaled_from"] == 1000 // (8 * 8)


def test_a_slow_rank_is_waited_for_once():
    healthy = best(f"{SMALL} --batch 64 --protocol bsp")
    words = f"{SMALL} --batch 64 --protocol bsp --slow-rank 3:2"
    assert 1.6 * healthy["tpot_ms"] < best(words)["tpot_ms"] < 2 * healthy["tpot_ms"]
    assert "faults" in best(words)["extrapolated_in"]
    without = changes(words)["without the what-ifs"]["same_batch"]
    assert without["p99_ms"] == pytest.approx(healthy["p99_ms"])


@pytest.mark.parametrize(
    "what_if", ["--link-rate 0.1x", "--latency 9000", "--oversubscription 8", "--degrade-link 3:8"]
)
def test_a_worse_fabric_slows_only_the_exchange(what_if):
    words = f"{V3} --ranks 32 --batch 64"
    before, after = best(words), best(f"{words} {what_if}")
    assert after["step_ms"]["combine"] > 1.2 * before["step_ms"]["combine"]
    assert after["step_ms"]["experts"] == before["step_ms"]["experts"]
    assert before["expected_error"] > 0 and after["expected_error"] is None


def test_a_search_is_ordered_and_its_front_is_not_dominated():
    report = plan("--model deepseek-v3 --system nvl72,cm384 --tpot-ms 50 --finalists 0")
    rates = [each["tokens_per_s_per_rank"] for each in report["candidates"]]
    assert rates == sorted(rates, reverse=True)
    assert all(each["tpot_ms"] <= 50 and each["fits_memory"] for each in report["candidates"])
    for point in report["pareto"]:
        assert not any(
            each["system"] == point["system"]
            and each["tpot_ms"] < point["tpot_ms"]
            and each["tokens_per_s_per_rank"] > point["tokens_per_s_per_rank"]
            for each in report["candidates"]
        )
    dies = report["systems"][1]["best"]
    assert dies["chips"] == dies["ranks"] / 2
    assert dies["tokens_per_s_per_chip"] == pytest.approx(2 * dies["tokens_per_s_per_rank"])


def test_memory_binds_under_long_prompts_and_p99_under_its_flag():
    words = f"{V3} --ranks 32 --isl 60000"
    chosen = best(f"{words} --tpot-ms 200")
    assert chosen["binds"] == "memory"
    assert not best(f"{words} --batch {chosen['batch'] + 1}")["fits_memory"]
    words = f"{V3} --ranks 32 --osl 16000 --tpot-ms 30"
    assert best(f"{words} --p99")["p99_ms"] <= 30 < best(words)["p99_ms"]


def test_load_and_price():
    words = "--model deepseek-v3 --system cm384 --tpot-ms 50 --finalists 0 --load 2e6 --price 3"
    chosen, system = best(words), plan(words)["systems"][0]
    groups = math.ceil(2e6 / (chosen["ranks"] * chosen["tokens_per_s_per_rank"]))
    assert chosen["ranks_needed"] == groups * chosen["ranks"]
    assert chosen["ranks_needed"] == min(each["ranks_needed"] for each in plan(words)["candidates"])
    assert chosen["pods"] == math.ceil(groups / (768 // chosen["ranks"]))
    assert chosen["cost_per_hour"] == 3 * chosen["ranks_needed"] / 2
    costs = [system[key]["cost_per_million_tokens"] for key in ("if_faster", "best", "if_slower")]
    assert costs[0] < costs[1] == pytest.approx(3e6 / 3600 / chosen["tokens_per_s_per_chip"])
    assert costs[1] < costs[2]
    assert "without prefill" in prose(words)


def test_the_ranking_flips_where_the_cheaper_system_first_fits():
    words = "--model deepseek-v3 --system nvl72,cm384 --tpot-ms 50 --finalists 0"
    words += " --price nvl72=10,cm384=1"
    assert [stage["leader"] for stage in plan(words)["ranking"]] == ["nvl72", "cm384"]
    assert plan(words)["recommendation"]["system"] == "cm384"
    assert "The ranking flips" in prose(f"{words} --verbose")


def test_redundant_experts_pay_only_under_skew():
    words = "--model deepseek-v3 --system cm384 --ranks 128 --batch 48 --finalists 0"
    assert best(words)["redundant"] == 0 < best(f"{words} --routing zipf:1")["redundant"]


def test_a_trace_gives_the_routing():
    words = "--model granite-3.1-1b-a400m --system cm384 --ranks 32 --batch 64 --redundant 0"
    words += " --finalists 0"
    traced = best(words, EXAMPLE)
    assert traced["step_ms"]["imbalance"] > 2 * best(words)["step_ms"]["imbalance"]
    assert "routing" in traced["extrapolated_in"]
    assert plan(f"{words} --layers 5", EXAMPLE)["layer"] == 5


def test_when_nothing_will_do_it_says_what_comes_closest():
    report = plan(f"{V3} --tpot-ms 1")
    assert report["recommendation"] is None and report["candidates"] == []
    assert report["closest"]["tpot_ms"] == min(point["tpot_ms"] for point in report["pareto"])
    assert re.search(r"ms over the limit.*the largest parts are", prose(f"{V3} --tpot-ms 1"))
    assert re.search(r"nothing fits in memory.*would need \d+", prose(f"{V3} --ranks 2"))
    advice = prose(V3.replace("nvl72", "h100x8"))
    assert "h100x8 has no larger group" in advice and "smaller batch" not in advice


def test_an_own_system_gives_the_same_in_every_form(tmp_path):
    system = json.loads((ROOT / "simmodel" / "systems" / "nvl72.json").read_text())
    system["name"] = name = "=<b>&\"'"
    paths = [tmp_path / file for file in ("mine.json", "out.csv", "out.html")]
    paths[0].write_text(json.dumps(system))
    words = "--model deepseek-v3 --tpot-ms 50 --finalists 0 --system"
    mine = best(words, paths[0], "--csv", paths[1], "--html", paths[2])
    assert mine["system"] == name and "system" in mine["extrapolated_in"]
    assert mine["tpot_ms"] == best(f"{words} nvl72")["tpot_ms"]
    with open(paths[1]) as file:
        rows = list(csv.DictReader(file))
    assert rows[0]["system"] == f"'{name}" and float(rows[0]["tpot_ms"]) == mine["tpot_ms"]
    assert {row["meets_limit"] for row in rows} == {"true", "false"}
    page = paths[2].read_text()
    assert name not in page and "=&#60;b&#62;" in page and "<svg" in page
    assert f"{mine['tpot_ms']:.1f} ms a token" in page and not re.search(r"\b(nan|inf)\b", page)

    done = run(f"plan {words}", paths[0], "--csv", paths[0])
    assert done.returncode == 2 and json.loads(paths[0].read_text()) == system


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--system nvl72", "needs --model"),
        (f"{V3} --tpot-ms nan", "--tpot-ms takes a number"),
        (f"{V3} --p99", "needs that too"),
        (f"{V3} --batch 8,", "--batch takes whole numbers"),
        (f"{V3} --ranks 128", "nvl72: it has 72 ranks"),
        (f"{V3} --ranks 8 --slow-rank 9:2", "--slow-rank '9:2'"),
        (f"{V3} --engine tgi", "the engines are cloudmatrix-infer, sglang, trtllm, vllm, ideal"),
        (f"{V3} --protocol nccl", "must be one of bsp, deepep"),
        (f"{V3} --price 2,5", "--price takes one number"),
        (f"{V3} --price cm384=2", "which --system does not"),
        (f"{V3} --link-rate 0x", "--link-rate 0x"),
        (f"{V3} --batch 1 --microbatches 2", "two micro-batches"),
        (f"{V3} --ranks 1-72 --batch 1-4096", "shorten one"),
        (f"{V3} --routing balanced", "cannot take --routing balanced"),
        ("--model mixtral --system host", "host has no tflops_16bit"),
        ("--model mixtral --system cm384 --weights nvfp4", "cm384 has no tflops_4bit"),
    ],
)
def test_bad_input_is_refused(words, message):
    done = run(f"plan {words}")
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_the_answer_comes_first_and_verbose_lists_the_assumptions():
    words = f"{V3} --tpot-ms 50"
    brief, verbose = run(f"plan {words}"), run(f"plan {words} --verbose")
    assert brief.stdout.splitlines()[1].startswith("Recommended: nvl72")
    notes = plan(words)["notes"]
    assert brief.stderr == f"note: Made {len(notes)} assumptions, which --verbose lists.\n"
    assert verbose.stderr.splitlines() == [f"note: {note}" for note in notes]
