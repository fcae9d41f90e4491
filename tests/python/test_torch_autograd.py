"""Gradients through dispatch and combine, in eager mode."""

import dataclasses
import functools
import runpy
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("torch._dynamo")  # or an operator's first call would, in each forked rank

import moe_training as training
import ranks
from torch.utils.checkpoint import checkpoint

import ubep
from ubep.torch import Config, Group, Opaque

CONFIG = Config(max_tokens=40, hidden=128, topk=3, experts=6, timeout_ms=30_000)


def group_with(**changes):
    return Group(dataclasses.replace(CONFIG, **changes))


def refused(words, kind=ubep.BadInput):
    return pytest.raises(kind, match=words)


@pytest.fixture(autouse=True)
def new_memory_holds_nan():
    """So that padding which is left as it was shows in the gradients."""
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("counts", [(40, 17), (9, 0, 30)])
def test_gradients_are_those_of_one_process(counts):
    def play():
        for changes in [
            {},
            {"layout": "rank"},
            {"layout": "rank", "shared_expert": True, "combine_hidden": 48},
            {"dedup": False, "alignment": 4, "shared_expert": True, "lanes": 2},
            {"slot_capacity": 60, "slots_per_rank": 4, "dtype": torch.float16},
            {"elastic": True, "window_tokens": 2, "combine_hidden": 256},
        ]:
            with group_with(**changes) as group:
                for layer in (training.by_round, training.by_exact_round, training.by_route):
                    training.check(group, layer, counts)
                if changes.get("dedup") is False or "dtype" in changes:
                    training.check(group, training.with_late_weights, counts)

    ranks.run(len(counts), play)


@ranks.on(2)
def test_a_rank_that_needs_less_still_serves_the_others_backward_pass():
    def idle_experts(group, x, ids, weights, _, matrices):
        arrivals = group.dispatch(x, ids, weights)
        if arrivals.slot_rows.any():
            return group.combine(training.experts(group, arrivals, matrices))
        matrices.grad = torch.zeros_like(matrices)
        return group.combine(torch.empty(0, 128, dtype=torch.bfloat16))

    for layout in ("expert", "rank"):
        with group_with(layout=layout) as group:
            for frozen in (["x"], ["weights"]):
                training.check(group, training.by_round, (5, 8), frozen if group.rank else ())
            whole = training.draw(CONFIG, (5, 8))
            to_rank_0 = whole._replace(ids=whole.ids.clamp(max=2))
            training.check(group, idle_experts, (5, 8), whole=to_rank_0)
            training.check(group, training.by_round, (0, 0))


@ranks.on(2)
def test_a_combine_cannot_be_the_first_to_need_a_gradient_unless_it_has_a_route():
    with group_with(dedup=False) as group:
        training.check(group, training.by_route, (6, 11), frozen=["x", "weights"])

        x, ids, weights, _, matrices = training.draw(CONFIG, (6,))
        results = training.experts(group, group.dispatch(x, ids), matrices.requires_grad_())
        for late in ((results,), (results.detach(), weights.requires_grad_())):
            with refused(r"give the dispatch x.requires_grad_\(\)"):
                group.combine(*late)
        with refused("a round with no gradient is in flight"):
            group.dispatch(x, ids, weights)
        group.combine(results.detach())


@ranks.on(2)
def test_a_dispatch_that_lost_its_combine_does_not_lend_its_route_to_the_next():
    with group_with() as group:
        x, ids, weights, *_ = training.draw(CONFIG, (7,))
        for dispatch in (group.dispatch, torch.compile(group.dispatch, backend="eager")):
            dispatch(x.requires_grad_(), ids.flip(0), weights)
            for tokens in (x, x.detach()):
                with refused(r"awaits its combine: call drop_dispatch\(\)"):
                    dispatch(tokens, ids, weights)
            group.drop_dispatch()
            training.check(group, training.by_round, (7, 7))


@ranks.on(2)
def test_layers_share_a_group_and_may_be_checkpointed_or_interleaved():
    def interleaved(group, x, ids, weights, _, matrices):
        halves = zip(*(tensor.tensor_split(2) for tensor in (x, ids, weights)), strict=True)
        return torch.cat(
            [
                group.combine_along(route, training.experts(group, arrivals, matrices))
                for arrivals, route in [group.dispatch_routed(*half) for half in halves]
            ]
        )

    with group_with() as group:
        plain = training.twice(training.in_one_process)
        saving = (
            functools.partial(checkpoint, training.by_round, use_reentrant=reenters)
            for reenters in (False, True)
        )
        for layer in (training.by_round, interleaved, *saving):
            for counts in ((12, 7), (3, 0)):
                training.check(group, training.twice(layer), counts, plain=plain)


@ranks.on(2)
def test_a_quantised_payload_trains_weights_and_refuses_tokens():
    x, ids, weights, *_ = training.draw(CONFIG, (7,))
    for payload in ("fp8", "int8", "mxfp8", Opaque(torch.bfloat16, 128)):
        with group_with(payload=payload) as group:
            name = payload if isinstance(payload, str) else "Opaque"
            with refused(f"payload '{name}' has no gradient"):
                group.dispatch(x.clone().requires_grad_(), ids, weights)
            leaf = weights.clone().requires_grad_()
            arrivals = group.dispatch(x, ids, leaf)
            assert not arrivals.rows.requires_grad
            group.combine(torch.ones(len(arrivals.rows), 128, dtype=x.dtype)).sum().backward()
            assert torch.equal(leaf.grad, 128.0 * (ids >= 0))


@ranks.on(1)
def test_what_has_no_gradient_is_refused_and_the_group_goes_on():
    group, plain = group_with(dedup=False), group_with(routes=False)
    x, ids, weights, *_ = training.draw(CONFIG, (7,))
    x.requires_grad_()
    arrivals, route = group.dispatch_routed(x, ids, weights)
    rows, wide = arrivals.rows, x[:, :8].float()
    for words, call in {
        r"Config\(routes=True\)": lambda: plain.dispatch(x, ids),
        "`out` has no gradient": lambda: group.dispatch(x, ids, out=group.new_arrivals()),
        "x requires grad, and has no gradient here": lambda: group.dispatch_send(x, ids),
        "ids is list": lambda: group.dispatch(x, ids.tolist()),
        r"ids has shape \[3, 3\]": lambda: group.dispatch(x, ids[:3]),
        "has dtype torch.float32, but sums are": lambda: group.dispatch_along(route, wide),
        "given `ids`": lambda: group.combine_along(route, rows, weights, ids=ids),
        "combine_with_weights|no gradient here": lambda: group.combine_with_weights(
            route, rows, arrivals.weights
        ),
        "no round is due": lambda: group.combine(rows),
    }.items():
        with refused(words):
            call()
    with refused("create_graph=True", ubep.Unsupported):
        torch.autograd.grad(group.combine_along(route, rows).sum(), x, create_graph=True)

    rows = group.dispatch(x, ids).rows
    for words, call in {
        "takes a whole combine": lambda: group.combine_send(rows.detach()),
        "results has 1 rows": lambda: group.combine(rows[:1]),
    }.items():
        with refused(words):
            call()
    assert torch.equal(group.combine(rows), group.combine(group.dispatch(x.detach(), ids).rows))
    training.check(group, training.by_round, (7,))


@ranks.on(2)
def test_ranks_that_disagree_on_the_need_of_a_gradient_get_an_error():
    x, ids, *_ = training.draw(CONFIG, (7,))
    torch.distributed.barrier()
    group = group_with(timeout_ms=2000)
    with refused("for rank 0" if group.rank else "each rank's x or weights must", ubep.Timeout):
        group.dispatch(x.requires_grad_(group.rank == 0), ids)


def test_routes_are_on_by_default_where_they_change_nothing_else():
    def has_routes(**changes):
        return dataclasses.replace(CONFIG, **changes).sizes(2).route_bytes > 0

    tight = dataclasses.replace(CONFIG, routes=False).sizes(2).window_bytes
    assert has_routes() and has_routes(window_tokens=4) and has_routes(protocol="bsp", routes=True)
    for changes in ({"routes": False}, {"result_rows": -1}, {"max_window_bytes": tight}):
        assert not has_routes(**changes)
    assert not has_routes(protocol="bsp")


@ranks.on(2)
def test_fifty_steps_follow_the_loss_of_one_process():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "pytorch" / "train.py"))
    single, spread = map(torch.tensor, example["both"]())
    assert len(spread) == 50 and spread[-1] < spread[0] / 2
    assert ((spread / single - 1).abs() < 0.02).all()
