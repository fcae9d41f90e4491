"""`ubep balance`, and the replica rules that it compares."""

import json
import re
from functools import cache

import numpy as np
import pytest
from scipy.optimize import linprog
from tool import EXAMPLE, ROOT, needs_sim, replay, run, shared

pytestmark = needs_sim

DRIFT = ROOT / "examples" / "drift" / "granite-drift.npz"
GRANITE = "--model granite-3.1-1b-a400m --system cm384 --ranks 16 --slots 48"
QUICK = f"{GRANITE} --layers 4,12,20"
QWEN = "--model qwen3-30b-a3b --system cm384 --ranks 32 --slots 160 --tokens 8 --samples 1"


@cache
def balance(words, trace):
    done = run(f"balance --json {words}", trace)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    return report | {policy["name"]: policy for policy in report["policies"]}


def saved(folder, ids):
    np.save(folder / "ids.npy", ids)
    return folder / "ids.npy"


def shuffled(ids):
    return np.random.default_rng(0).permutation(ids)


def test_rebalancing_pays_where_the_kind_of_text_changes():
    report = balance(f"{QUICK} --tokens 32", DRIFT)
    ours, static, periodic = (
        report[name] for name in ("ubep-rotate", "static-eplb", "periodic-eplb")
    )
    assert report["recommendation"]["rebalances"] and not report["recommendation"]["too_short"]
    assert report["bound"]["imbalance"] < report["ubep-load"]["imbalance"] < ours["imbalance"]
    assert ours["imbalance"] < 0.8 * static["imbalance"] < report["none"]["imbalance"]
    assert 0 == static["bytes_moved"] < ours["bytes_moved"] < periodic["bytes_moved"] / 4
    assert ours["bytes_moved"] == ours["experts_moved"] * 3 * 1024 * 512 * 2
    for policy in report["policies"]:
        parts = sum(policy[f"{part}_us"] for part in ("dispatch", "experts", "combine", "copying"))
        assert policy["layer_us"] == pytest.approx(parts)
        more_ms = 24 * (policy["layer_us"] - static["layer_us"]) / 1e3
        assert policy["tpot_ms"] - static["tpot_ms"] == pytest.approx(more_ms, abs=1e-5)


def test_shuffled_tokens_leave_nothing_to_rebalance(tmp_path):
    report = balance(f"{QUICK} --tokens 32", saved(tmp_path, shuffled(np.load(DRIFT)["ids"])))
    assert not report["recommendation"]["rebalances"]
    assert report["ubep-load"]["experts_moved"] < report["periodic-eplb"]["experts_moved"] / 20
    assert report["static-eplb"]["imbalance"] < report["periodic-eplb"]["imbalance"]
    by_name = report[report["recommendation"]["best_static"]]
    still = [each["layer_us"] for each in report["policies"] if not each["experts_moved"]]
    assert by_name["layer_us"] == min(still)  # so no replica rule's gain passes for rebalancing's


def test_copying_that_a_short_interval_cannot_repay_is_not_done():
    report = balance(f"{QUICK} --tokens 32 --interval 1", DRIFT)
    usual = balance(f"{QUICK} --tokens 32", DRIFT)
    assert report["ubep-rotate"]["experts_moved"] < usual["ubep-rotate"]["experts_moved"] / 4
    assert not report["recommendation"]["rebalances"]
    periodic = report["periodic-eplb"]
    assert periodic["copying_us"] == pytest.approx(1000 * usual["periodic-eplb"]["copying_us"])
    fastest_us = periodic["bytes_moved"] / 16 / 210e3  # with every link full
    assert fastest_us < periodic["copying_us"] * 8 * 3 < 4 * fastest_us


def test_no_policy_sees_the_future(tmp_path):
    ids = np.load(DRIFT)["ids"]
    ids[-1024:] = (ids[-1024:] + 7) % 32
    whole, changed = (balance(f"{QUICK} --tokens 32", it) for it in (DRIFT, saved(tmp_path, ids)))
    for one, other in zip(whole["policies"], changed["policies"], strict=True):
        for key, same in (("imbalance", 6), ("experts_moved", 7)):
            figures = [[window[key] for window in policy["windows"]] for policy in (one, other)]
            assert figures[0][:same] == figures[1][:same]
        assert one["imbalance"] != other["imbalance"]


def test_a_layer_that_was_not_counted_yet_does_not_show_the_future_either(tmp_path):
    def first_window(last_hot):
        counts = np.full((32, 24, 32), 1000)
        counts[:16, 0], counts[16:, 0, :4], counts[24:, 0, last_hot] = 0, 3000, 3500
        words = f"{GRANITE} --axes step,layer,expert --keep-repeats --layers 0 --samples 1"
        return balance.__wrapped__(words, saved(tmp_path, counts))["static-eplb"]["windows"][0]

    assert first_window(9)["imbalance"] == first_window(20)["imbalance"] > 1.3


def test_a_policy_without_spares_is_that_of_a_group_without_them():
    lean = balance(f"{QUICK} --tokens 32 --slots 32".replace("--slots 48", ""), DRIFT)
    report = balance(f"{QUICK} --tokens 32", DRIFT)
    for name, twin in (("static-nospare", "static-eplb"), ("ubep-nospare", "ubep-rotate")):
        assert report[name]["imbalance"] == lean[twin]["imbalance"] > report[twin]["imbalance"]


def test_with_no_balancing_the_busiest_rank_can_be_counted_by_hand():
    batches = np.load(DRIFT)["ids"][4096:, [4, 12, 20]].reshape(8, 512, 3, 8).swapaxes(1, 2)
    busiest = [np.bincount(each // 2).max() for each in batches.reshape(24, -1)]
    report = balance(f"{QUICK} --tokens 32", DRIFT)
    assert report["none"]["imbalance"] == pytest.approx(np.mean(busiest) / 256)


def least_busiest(counts, placement):
    """A linear program: rows for each slot, and then the most on any rank."""
    held, ranks = placement.ravel(), len(placement)
    on_rank = np.c_[np.repeat(np.eye(ranks), placement.shape[1], 1), -np.ones(ranks)]
    of_expert = np.c_[held == np.arange(len(counts))[:, None], np.zeros(len(counts))]
    return linprog(np.eye(len(held) + 1)[-1], on_rank, np.zeros(ranks), of_expert, counts).fun


def split_over_optimum(folder, ids, words, experts, ranks, layers):
    """For each batch of 256 tokens of the second half, in each of the layers."""
    half = len(ids) // 512 * 256
    ratios = []
    for layer in layers:
        trace = saved(folder, ids[: 2 * half])
        windows = balance.__wrapped__(f"{words} --layers {layer}", trace)["static-load"]["windows"]
        counts = np.bincount(ids[:half, layer].ravel(), minlength=experts)
        placement = eplb(counts, ranks, int(re.search(r"--slots (\d+)", words)[1]))
        for window in windows:
            batch = ids[256 * window["first_batch"] :][:256, layer].ravel()
            best = least_busiest(np.bincount(batch, minlength=experts), placement)
            ratios.append(window["imbalance"] * len(batch) / ranks / best)
    return np.array(ratios)


def eplb(counts, ranks, slots):
    copies, loads, held = np.ones(len(counts), int), np.zeros(ranks), [[] for _ in range(ranks)]
    spares = []
    for _ in range(slots - len(counts)):
        spares.append(np.argmax(counts / copies))
        copies[spares[-1]] += 1
    for expert in sorted([*range(len(counts)), *spares], key=lambda e: -counts[e] / copies[e]):
        rank = min((r for r in range(ranks) if len(held[r]) < slots // ranks), key=loads.item)
        held[rank].append(expert)
        loads[rank] += counts[expert] / copies[expert]
    return np.array(held)


def test_the_split_is_within_3_percent_of_a_linear_programs_on_average(tmp_path):
    words = f"{GRANITE} --tokens 16 --samples 1"
    ratios = split_over_optimum(tmp_path, np.load(DRIFT)["ids"], words, 32, 16, (2, 11, 20))
    assert len(ratios) == 48 and ratios.min() > 1 - 1e-6
    assert ratios.mean() < 1.015 and np.quantile(ratios, 0.9) < 1.03


def test_and_so_it_is_on_the_qwen3_trace_and_its_tokens_shuffled(tmp_path):
    ids = np.load(shared("traces/qwen3-30b-a3b.npy"))
    for tokens in (ids, shuffled(ids)):
        ratios = split_over_optimum(tmp_path, tokens, QWEN, 128, 32, range(0, 48, 12))
        assert ratios.min() > 1 - 1e-6 and ratios.mean() < 1.03


def test_the_qwen3_trace_and_its_tokens_shuffled(tmp_path):
    trace = shared("traces/qwen3-30b-a3b.npy")
    report = balance(QWEN, trace)
    assert report["ubep-load"]["imbalance"] <= 2.0 and report["static-eplb"]["imbalance"] > 3.7
    assert report["recommendation"]["too_short"]
    steady = balance(QWEN, saved(tmp_path, shuffled(np.load(trace))))
    assert steady["ubep-load"]["imbalance"] <= 1.19 and not steady["recommendation"]["rebalances"]


def test_fewest_saves_reading_weights_in_a_small_batch(tmp_path):
    ids = np.random.default_rng(1).random((512, 32, 8)).argsort()[:, :, :2]
    words = "--model mixtral-8x7b --system cm384 --ranks 8 --slots 16 --tokens 2 --samples 1"
    report = balance(f"{words} --layers 0", saved(tmp_path, ids))
    assert report["static-fewest"]["layer_us"] < 0.85 * report["static-eplb"]["layer_us"]


def test_a_choice_by_counts_is_charged_for_and_the_nearest_copy_is_free():
    def dispatch_us(rule):
        words = "--model deepseek-v3 --system nvl72 --ranks 16 --slots 272 --tokens 4 --steps 1"
        (result,) = replay(f"{words} --placement eplb --protocol auto --replicas {rule}")["results"]
        return result["dispatch_us"]["mean"]

    plain = dispatch_us("rotate")
    assert dispatch_us("nearest") == pytest.approx(plain, rel=0.02)
    assert plain + 2 * 0.79 < dispatch_us("fewest") < dispatch_us("load") < plain + 12


def test_the_answer_comes_first_and_the_page_plots_it_over_time(tmp_path):
    done = run(f"balance {QUICK} --tokens 32 --html", tmp_path / "page.html", DRIFT)
    name = balance(f"{QUICK} --tokens 32", DRIFT)["recommendation"]["name"]
    assert done.stdout.startswith(f"Recommended: {name}, ") and f"\n{name} * " in done.stdout
    assert "Rebalancing would pay" in done.stdout and len(done.stdout.splitlines()) <= 32
    page = (tmp_path / "page.html").read_text()
    assert page.count("<svg") == 2 and not re.search(r"\b(nan|inf)\b", page)


def test_a_short_trace_is_said_to_be_so_and_jobs_change_nothing():
    words = f"{QUICK} --tokens 64"
    assert "too short to tell" in " ".join(run(f"balance {words}", EXAMPLE).stdout.split())
    assert balance(f"{words} --jobs 1", EXAMPLE) == balance(f"{words} --jobs 3", EXAMPLE)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--ranks 16", "needs --model"),
        (f"{GRANITE} --tokens 128", "too short to tell: it does not fill two batches of 2048"),
        (f"{GRANITE} --window 100", "--window 100 is longer"),
        ("--model granite-3.1-1b-a400m --ranks 16 --slots 16", "--slots"),
        ("--model granite-3.1-1b-a400m --ranks 2 --slots 80", "more slots than the model's 32"),
        ("--model granite-3.1-1b-a400m --ranks 128", "72"),
        ("--model granite-3.1-1b-a400m --system host", "host has no tflops_16bit"),
    ],
)
def test_bad_input_is_refused(words, message):
    done = run(f"balance {words}", EXAMPLE)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
