"""The analyses give the tool's own figures, whatever holds the routing."""

import json
import subprocess
import tempfile

import numpy as np
import pandas as pd
import pytest
import torch

import ubep
from ubep.build import tool_path

SMALL = {"ranks": 4, "tokens": 8, "hidden": 256, "experts": 16}


@pytest.fixture
def ids():
    """[64 tokens][3 layers][top-2], of 16 experts; the lower ones are busier."""
    scores = np.random.default_rng(1).gumbel(size=(64, 3, 16)) - 0.2 * np.arange(16)
    return np.argsort(-scores, axis=2)[:, :, :2]


def times(records):
    return [(call["layer"], call["dispatch_us"], call["combine_us"]) for call in records.calls]


def test_replay_has_the_figures_of_the_command(ids, tmp_path):
    np.save(tmp_path / "ids.npy", ids)
    flags = [f"--{name}={value}" for name, value in SMALL.items()]
    command = [tool_path(), "replay", tmp_path / "ids.npy", *flags, "--json"]
    printed = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    records = ubep.replay(ids, **SMALL)
    assert records.json == printed | {"trace": "the array"}
    frame = pd.DataFrame(records).set_index("protocol")
    assert list(frame.index) == ["bsp", "ubep", "auto"]
    assert frame.verified.all() and (frame.ranks == 4).all()
    assert frame.dispatch_us_mean["ubep"] == printed["results"][1]["dispatch_us"]["mean"]
    assert any("cm384" in note for note in records.notes)

    calls = pd.DataFrame(records.calls)
    assert len(calls) == 3 * 3 * 2 and calls.verified.dtype == bool
    means = calls.groupby("protocol").combine_us.mean()
    assert means["bsp"] == pytest.approx(frame.combine_us_mean["bsp"])


def test_every_holder_of_the_same_routing_gives_the_same_times(ids, tmp_path):
    ubep.Trace(ids).save(tmp_path / "saved")
    torch.save(torch.tensor(ids), tmp_path / "ids.pt")
    holders = [ids.tolist(), torch.tensor(ids), ubep.Trace(ids), np.asfortranarray(ids)]
    holders += [tmp_path / "saved", str(tmp_path / "ids.pt")]
    holders += [pd.DataFrame({"token": range(64), "experts": ids.tolist()})]
    expected = times(ubep.replay(ids, protocol="ubep", **SMALL))
    for holder in holders:
        assert times(ubep.replay(holder, protocol="ubep", **SMALL)) == expected
    turned = ubep.replay(ids.swapaxes(0, 1), axes=["layer", "token", "topk"], **SMALL)
    assert times(turned) == times(ubep.replay(ids, **SMALL))


def test_keywords_become_flags(ids, tmp_path):
    records = ubep.replay(
        ids,
        protocol=["auto", "ubep"],
        layers=range(1, 3),
        dedup=False,
        count_lanes=np.int64(3),
        slow_rank=["1:2", "2:3"],
        steps=1.0,
        seed=None,
        keep_repeats=True,
        csv=tmp_path / "calls.csv",
        **SMALL,
    )
    assert records.json["layers"] == [1, 2]
    assert [slow["factor"] for slow in records.json["faults"]["slow_ranks"]] == [2, 3]
    assert (records[1]["switches_dedup"], records[1]["switches_count_lanes"]) == ("off", 3)
    assert len(pd.read_csv(tmp_path / "calls.csv")) == len(records.calls) == 4


def test_a_model_and_a_placement_may_be_in_memory(ids):
    model = {"hidden_size": 512, "num_experts": 16, "num_experts_per_tok": 2}
    slots = np.tile(np.arange(20) % 16, (3, 1))
    (record,) = ubep.replay(ids, model=model, placement=slots, ranks=4, tokens=8, protocol="ubep")
    assert (record["hidden"], record["slots"], record["placement"]) == (512, 20, "the placement")


def test_lists_give_a_record_for_each_combination_and_protocol(ids):
    options = SMALL | {"protocol": ["bsp", "ubep"], "steps": 1, "system": "h100x8"}
    records = ubep.replay(ids, **options | {"ranks": [2, 4, 16]})
    singles = [ubep.replay(ids, **options | {"ranks": ranks}) for ranks in (2, 4)]
    assert len(records) == 4 and list(records) == [*singles[0], *singles[1]]
    assert records.calls == singles[0].calls + singles[1].calls
    assert any(note.startswith("Left out 16 ranks") for note in records.notes)


def test_a_list_may_hold_placements_and_systems_in_memory(ids):
    options = SMALL | {"protocol": "ubep", "steps": 1}
    plain = np.tile(np.arange(16), (3, 1))
    mixed = ubep.replay(ids, placement=["contiguous", plain], **options)
    assert [record["placement"] for record in mixed] == ["contiguous", "placement 2"]
    assert times(mixed)[:3] == times(mixed)[3:]
    arrays = ubep.replay(ids, placement=[plain, np.roll(plain, 2)], **options)
    assert times(arrays)[:3] == times(mixed)[:3] != times(arrays)[3:]
    layers_by_rank = ubep.replay(ids, placement=list(plain.reshape(3, 4, 4)), **options)
    assert times(layers_by_rank) == times(mixed)[:3]

    printed = subprocess.run([tool_path(), "systems", "nvl72", "--json"], capture_output=True)
    systems = ubep.replay(ids, system=[json.loads(printed.stdout)] * 2, **options)
    assert [record["system_file"] for record in systems] == ["system 1", "system 2"]


@pytest.mark.parametrize("dense", [0, 1])
def test_place_returns_a_placement_that_a_replay_takes(ids, dense):
    ids[:, :dense] = -1
    placement = ubep.place(ids, experts=16, ranks=4, slots=20).placement
    assert (placement.shape, placement.dtype) == ((3, 20), np.int32)
    assert all(set(row) == set(range(16)) for row in placement.tolist())
    options = SMALL | {"protocol": "ubep", "slots": 20}
    given = times(ubep.replay(ids, placement=placement, **options))
    assert given == times(ubep.replay(ids, placement="ubep", **options))
    assert given != times(ubep.replay(ids, **options))


def test_a_layer_with_fewer_slots_leaves_each_ranks_last_ones_empty(ids):
    compared = np.tile(np.arange(20) % 16, (3, 1))
    compared[1, 16:] = -1
    by_rank = ubep.place(ids, experts=16, ranks=4, compare=compared).placement.reshape(3, 4, 5)
    assert (by_rank[1, :, 4] == -1).all() and (by_rank < 0).sum() == 4
    assert set(by_rank[1, :, :4].ravel()) == set(range(16))


def test_a_replay_on_the_host_is_measured(ids):
    (record,) = ubep.replay(ids, backend="host", protocol="ubep", **SMALL | {"ranks": 2})
    assert (record["basis"], record["verified"]) == ("measured", True)


def test_trace_stats_agree_with_numpy(ids):
    loads = np.array([np.bincount(ids[:, layer].ravel(), minlength=16) for layer in range(3)])
    for source in (ids, ubep.Trace(counts=loads[None])):
        frame = pd.DataFrame(ubep.trace_stats(source, experts=16))
        assert list(frame.imbalance) == pytest.approx(loads.max(axis=1) / loads.mean(axis=1))
        assert list(frame.busiest_expert) == list(loads.argmax(axis=1))


def test_place_scores_the_map_that_it_writes(ids, tmp_path):
    records = ubep.place(ids, experts=16, model_layers="0-2", ranks=4, output=tmp_path / "map.json")
    slots = np.array(json.loads((tmp_path / "map.json").read_text())["physical_to_logical_map"])
    assert np.array_equal(records.placement, slots)
    loads = np.array([np.bincount(ids[:, i].ravel(), minlength=16)[slots[i]] for i in range(3)])
    by_rank = loads.reshape(3, 4, 4).sum(axis=2)
    busiest = pd.DataFrame(records).set_index("placement")["mean"]
    assert busiest["ubep"] == pytest.approx((by_rank.max(axis=1) / by_rank.mean(axis=1)).mean())
    assert busiest["ubep"] < busiest["contiguous"]


def test_plan_recommends_the_best_of_its_candidates():
    asked = {"system": "nvl72", "ranks": [8, 16], "batch": np.array([8, 32]), "finalists": 0}
    asked |= {"redundant": 0, "price": {"nvl72": 3.6}}
    records = ubep.plan("qwen3-30b-a3b", tpot_ms=50, **asked)
    frame = pd.DataFrame(records).set_index(["ranks", "batch"])
    assert sorted(frame.index) == [(8, 8), (8, 32), (16, 8), (16, 32)]
    assert records.recommendation["tokens_per_s_per_chip"] == frame.tokens_per_s_per_chip.max()
    assert np.allclose(frame.cost_per_million_tokens, 1000 / frame.tokens_per_s_per_chip)
    assert len(records.pareto) == frame.on_front.sum()
    too_tight = ubep.plan("qwen3-30b-a3b", tpot_ms=0.5, **asked)
    assert too_tight.recommendation is None and too_tight.closest["tpot_ms"] > 0.5


def test_balance_gives_a_record_for_each_policy():
    ids = np.random.default_rng(3).random((256, 32, 8)).argsort()[:, :, :2]
    asked = {"system": "cm384", "ranks": 4, "slots": 12, "layers": 0, "samples": 1}
    records = ubep.balance(ids, model="mixtral-8x7b", **asked)
    frame = pd.DataFrame(records).set_index("name")
    assert list(frame.index[frame.is_recommended]) == [records.json["recommendation"]["name"]]
    assert frame.imbalance["static-load"] < frame.imbalance["static-eplb"]


def test_rebalance_gives_a_new_hot_expert_the_spare_slot():
    placement = np.array([[0, 1, 2], [2, 3, -1]])
    costs = {"row_ns": 10, "move_ns": 1000}
    assert ubep.rebalance(placement, [100] * 4, [1000] * 4, **costs).moves == 0
    made = ubep.rebalance(placement.astype(np.int32).T.copy().T, [5000, 100, 100, 100], **costs)
    assert (made.placement.tolist(), made.moves) == ([[0, 1, 2], [2, 3, 0]], 1)
    assert (made.imbalance_after, made.saving_ns, made.copying_ns) == (1, 25000, 1000)
    assert placement[1, 2] == -1
    for recent, message in (
        ([1, 2, 3], "holds expert 3"),
        ([1, 2, 3, -4], "whole numbers from 0"),
        ([[1, 2, 3, 4]], r"numbers \[experts\]"),
    ):
        with pytest.raises(ubep.BadInput, match=message):
            ubep.rebalance(placement, recent, **costs)


def test_plan_sizes_a_service():
    asked = {"system": "h200-ib", "tpot_ms": 50, "finalists": 0}
    service = ubep.plan("qwen3-30b-a3b", rps=50, ttft_ms=1000, **asked).service
    assert service["chips"] == service["prefill_chips"] + service["decode_chips"] > 0
    assert ubep.plan("qwen3-30b-a3b", **asked).service is None


def test_plan_takes_a_trace_in_memory():
    ids = np.random.default_rng(3).random((256, 32, 8)).argsort()[:, :, :2]
    options = {"system": "nvl72", "ranks": 4, "batch": 8, "redundant": 0}
    (record,) = ubep.plan("mixtral-8x7b", ids, **options)
    assert (record["routing"], record["basis"]) == ("the array", "simulated")


def test_a_trace_comes_back_from_the_tool_whole(ids):
    weights = np.random.default_rng(2).random(ids.shape, dtype=np.float32)
    tokens = np.arange(64)
    given = ubep.Trace(ids, weights, step=tokens // 16, source_rank=tokens % 4, experts=32)
    loaded = ubep.load_trace(given)
    assert loaded.experts == 32
    for name in ("ids", "weights", "step", "source_rank"):
        assert np.array_equal(getattr(loaded, name), getattr(given, name))


def test_saving_a_loaded_trace_settles_nothing_and_spares_its_source(tmp_path):
    source = tmp_path / "in" / "counts.csv"
    source.parent.mkdir()
    rows = (f"{layer},{expert},{9 + expert}\n" for layer in range(2) for expert in range(6))
    source.write_text("layer,expert,count\n" + "".join(rows))
    trace = ubep.load_trace(source.parent, topk=2)
    for path in source, source.with_name("new.npz"):
        with pytest.raises(ubep.BadInput, match="also an input|a later run"):
            trace.save(path)
    trace.save(tmp_path / "out.npz")
    with pytest.raises(ubep.BadInput, match="or --experts N$"):
        ubep.replay(tmp_path / "out.npz", hidden=64)
    again = ubep.load_trace(tmp_path / "out.npz", experts=8)
    assert again.counts.shape == (1, 2, 8) and again.topk == 2 and again.names_layers


@pytest.mark.parametrize(
    ("trace", "options", "message"),
    [
        (np.full((8, 2, 2), -7), {"axes": ["token", "layer", "topk"]}, "^the array: .*-7"),
        (np.full((8, 2, 2), 0.5), {}, "^the array: "),
        ([[1, 2], [3]], {}, "not a rectangular array"),
        (np.broadcast_to(0, (10**8, 1000, 1000)), {}, "more than fits in memory"),
        ({"ids": 1}, {}, "not numbers"),
        ("--missing.npy", {}, "^--missing.npy: "),
        (None, {"ranks": 0}, "--ranks takes a whole number"),
        (None, {"rankz": 4}, "unknown option '--rankz"),
        (None, {"model": 7}, "model= takes a name"),
        (None, {"help": True}, "command line only"),
        (None, {"csv": True}, "csv= takes the path"),
        (None, {"csv": False}, "csv= takes the path"),
    ],
)
def test_bad_input_is_raised_and_leaves_no_file(trace, options, message, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(ubep.BadInput, match=message):
        ubep.replay(trace, **options)
    assert not list(tmp_path.iterdir())


def test_a_failed_run_is_not_bad_input():
    with pytest.raises(ubep.Error) as caught:
        ubep.replay(degrade_link="0:1000", timeout=1, ranks=2, tokens=4096, hidden=32768, steps=1)
    assert type(caught.value) is ubep.Error and "rank" in str(caught.value)


def test_a_trace_names_the_array_that_does_not_fit(ids):
    with pytest.raises(ubep.BadInput, match=r"step has shape \(3,\)"):
        ubep.Trace(ids, step=[0, 1, 2])
    with pytest.raises(ubep.BadInput, match="ids, or else counts"):
        ubep.Trace()
