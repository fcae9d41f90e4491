"""The step model of `ubep plan`: prefill, what saturates, overlap, and the bands."""

import pytest
from planning import best, plan
from tool import needs_sim, replay

pytestmark = needs_sim

V3 = "--model deepseek-v3 --finalists 0"
PREFILL = f"{V3} --phase prefill --microbatches 1"


def test_an_ideal_pass_of_prefill_can_be_worked_out_by_hand():
    one = best(f"{PREFILL} --system nvl72 --engine ideal --ranks 8 --isl 4096 --chunk 16384")
    ms_a_product = 2e3 / (0.8 * 5000e12)
    step = one["step_ms"]
    assert (one["chunk"], one["batch"], one["tpot_ms"]) == (16384, 4, None)
    assert step["projections"] == pytest.approx(16384 * 61 * 187.1e6 * ms_a_product, rel=1e-3)
    assert step["experts"] == pytest.approx(16384 * 58 * 8 * 44.04e6 * ms_a_product, rel=1e-3)
    assert one["tokens_per_s_per_rank"] == pytest.approx(16384e3 / step["total"])
    assert one["memory_gb"]["kv"] == pytest.approx(
        2 * 16384 * 70272e-9 / (1 + (one["kv"] == "fp8"))
    )


def test_a_long_prompt_takes_several_passes_and_attention_grows_with_it():
    words = f"{PREFILL} --system nvl72 --ranks 8 --chunk 4096 --isl"
    short, long = best(f"{words} 4096"), best(f"{words} 32768")
    assert long["step_ms"]["attention"] == pytest.approx(
        8 * short["step_ms"]["attention"], rel=0.05
    )
    assert long["ttft_ms"] == pytest.approx(8.5 * long["step_ms"]["total"], rel=0.01)


def test_a_limit_on_ttft_takes_a_smaller_chunk():
    words = f"{V3} --phase prefill --system nvl72"
    free, limited = best(words), best(f"{words} --ttft-ms 300")
    assert limited["ttft_ms"] <= 300 < free["ttft_ms"] and limited["chunk"] < free["chunk"]
    rates = [each["tokens_per_s_per_rank"] for each in plan(words)["candidates"]]
    assert rates == sorted(rates, reverse=True) and rates[0] == free["tokens_per_s_per_rank"]


def test_on_a_superpod_the_exchange_of_prefill_is_simulated():
    words = "--model olmoe-1b-7b --system cm384 --ranks 8 --protocol bsp"
    one = best(f"{words} --phase prefill --isl 512 --chunk 512 --microbatches 1")
    (result,) = replay(f"{words} --tokens 512 --steps 2")["results"]
    assert one["basis"] == "simulated"
    assert one["layer_us"]["dispatch"] + one["layer_us"]["combine"] == pytest.approx(
        result["round_trip_us"]["mean"], rel=0.1
    )


def test_across_network_cards_prefill_sends_one_row_a_node():
    one = best(f"{PREFILL} --system h800-ib --ranks 32 --chunk 8192 --redundant 0")
    other_nodes = 3 * (1 - 0.75**8)  # that a token's 8 picks reach, and not the 6 picks there
    us_at_line_rate = 8192 * other_nodes * 2 * 7168 / 50e3
    assert us_at_line_rate * 0.95 < one["layer_us"]["combine"] < 1.5 * us_at_line_rate


def test_the_overhead_of_a_token_falls_as_the_batch_grows():
    def overhead_ms(batch):
        return best(f"{V3} --system nvl72 --ranks 48 --batch {batch}")["step_ms"]["engine"]

    assert 0 < overhead_ms(1440) - overhead_ms(1408) < (overhead_ms(64) - overhead_ms(32)) / 4


def overlap_gain(words):
    one, two = (best(f"{words} --microbatches {count}") for count in (1, 2))
    return two["tokens_per_s_per_rank"] / one["tokens_per_s_per_rank"] - 1


def test_two_micro_batches_gain_and_lose_where_they_were_seen_to():
    """LMSYS (2025-05-05) and arXiv 2506.12708v3."""
    h100 = f"{V3} --system h100-ib --engine sglang --redundant 32"
    at = {
        batch: overlap_gain(f"{h100} --ranks 72 --isl 2000 --osl 100 --batch {batch}")
        for batch in (32, 64, 128, 256)
    }
    assert at[32] < at[64] < 0 < at[128] < at[256]
    assert overlap_gain(f"{h100} --phase prefill --ranks 32 --isl 4096 --chunk 16384") > 0.2
    cm384 = f"{V3} --system cm384 --ranks 320 --isl 4096 --osl 256 --drafts 1"
    assert all(0 < overlap_gain(f"{cm384} --batch {batch}") < 0.15 for batch in (32, 48, 64))


def test_a_band_widens_away_from_the_measured_rows():
    def band(words):
        return best(f"--finalists 0 --system nvl72 --batch 64 {words}")["error_band"]

    measured, larger = (
        band("--model deepseek-v3 --ranks 32"),
        band("--model deepseek-v3 --ranks 72"),
    )
    assert 0.1 < measured < larger < band("--model qwen3.5-397b-a17b --ranks 72")
    assert band("--model deepseek-v3 --ranks 32 --engine ideal") is None
