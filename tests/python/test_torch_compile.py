"""The operators, under opcheck and torch.compile."""

import dataclasses
import functools

import pytest

torch = pytest.importorskip("torch")
for module in ("_inductor.compile_fx", "testing._internal.optests"):
    pytest.importorskip(f"torch.{module}")  # or each forked rank would

import moe_layers as layers
import moe_reference as reference
import moe_training as training
import ranks
import torch.distributed as dist
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils.checkpoint import checkpoint

import ubep
from ubep.torch import Config, Group

CONFIG = Config(max_tokens=12, hidden=128, topk=3, experts=6, timeout_ms=100_000)
ops = torch.ops.ubep


def changed(**changes):
    return dataclasses.replace(CONFIG, **changes)


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def own_batch(group, counts, seed=0):
    return reference.draw(seed, counts, CONFIG.hidden, CONFIG.topk, CONFIG.experts)[group.rank]


class WholeRounds(Group):
    """opcheck repeats one operator, and half a round cannot be repeated. This adds the other."""

    def _dispatch(self, *arguments):
        arrivals = super()._dispatch(*arguments)
        super()._combine(arrivals.rows, None, None, None)
        return arrivals

    def _combine(self, *arguments):
        super()._dispatch(self._encode_tokens(*self.sent), *self._form.fresh(None, True))
        return super()._combine(*arguments)


@pytest.mark.parametrize("changes", [{"dedup": False, "alignment": 2}, {"layout": "rank"}])
@ranks.on(2)
def test_every_operator_passes_opcheck(changes):
    group, rounds = Group(changed(**changes)), WholeRounds(changed(**changes))
    x, ids, weights = own_batch(group, (5, 9))
    rounds.sent = x, ids, weights, None, None, None, 0
    rows, *_, origins, _, shares = ops.dispatch(group.name, x, ids, weights)
    route, late = ops.last_route(group.name, origins), None if "layout" in changes else weights

    def leaf(tensor):
        return None if tensor is None else tensor.clone().requires_grad_()

    cases = [
        (ops.last_route, group, origins),
        (ops.dispatch, group, leaf(x), ids, leaf(weights)),
        (ops.dispatch, group, leaf(x), ids, None, None, None, None, 0, None, True),
        (ops.dispatch_along, group, leaf(x), *route, len(rows), False, None, None),
        (ops.combine, group, leaf(rows), *route, len(x), leaf(shares), leaf(late), None, True),
        (ops.combine_backward, group, x, rows, *route, len(rows), late, True),
        (ops.combine_with_weights, group, rows, *route, len(x), shares, False),
        (ops.count_rows, group, ids, 0),
        (ops.begin_round, rounds, x, ids, weights),
        (ops.end_round, rounds, rows, len(x), None, None),
    ]
    defined = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("ubep::")}
    assert defined == {case[0].default.name() for case in cases}
    for operator, owner, *arguments in cases:
        outcomes = torch.library.opcheck(operator.default, (owner.name, *arguments))
        assert len(outcomes) == 4 and set(outcomes.values()) == {"SUCCESS"}


@ranks.on(2)
def test_inductor_trains_two_layers_with_any_number_of_tokens():
    def layer(group, x, ids, *others):
        group.combine(group.dispatch(x, ids).rows)  # of no use to this rank, but its peer is eager
        return checkpoint(training.by_exact_round, group, x, ids, *others, use_reentrant=False)

    def eager(group, x, ids, *others):
        group.combine(group.dispatch(x, ids).rows)
        return training.by_exact_round(group, x, ids, *others)

    with Group(CONFIG) as group:
        # Scalar kernels take half as long to build, and a cached graph might be an older ubep's.
        torch._inductor.config.cpp.vec_isa_ok = torch._inductor.config.fx_graph_cache = False
        torch._functorch.config.enable_autograd_cache = False
        counter = CompileCounterWithBackend("inductor")
        ours = compiled(training.twice(layer), counter, dynamic=True)
        model = training.twice(eager) if group.rank else ours
        for counts in ((7, 0), (11, 4), (2, 12)):
            training.check(group, model, counts, plain=training.twice(training.in_one_process))
        assert counter.frame_count == (0 if group.rank else 1)


@ranks.on(2)
def test_compiled_gradients_are_those_of_one_process():
    in_part = ["weights" if dist.get_rank() else "x"]
    for layer, changes, frozen in [
        (training.by_exact_round, {"layout": "rank", "shared_expert": True}, in_part),
        (training.with_late_weights, {"dedup": False, "alignment": 4}, ()),
        (training.by_route, {"slot_capacity": 24}, ()),
        (training.by_route, {}, ["x", "weights"]),
    ]:
        with Group(changed(**changes)) as group:
            training.check(group, compiled(layer), (9, 3 if frozen is in_part else 0), frozen)


@ranks.on(2)
def test_a_compiled_round_needs_no_routes_and_gives_the_bits_of_an_eager_one():
    def as_in_the_guide(x, ids, weights):
        arrivals = group.dispatch(x, ids, weights)
        counts = arrivals.slot_rows.tolist()
        by_slot = torch.split(arrivals.rows[: sum(counts)], counts)
        own = zip(group.placement[group.rank], by_slot, strict=True)
        return group.combine(torch.cat([rows * (expert + 1) for expert, rows in own]))

    group, function = Group(changed(routes=False)), compiled(as_in_the_guide, dynamic=True)
    for seed, counts in enumerate([(5, 9), (12, 2), (4, 4)]):
        if seed == 2:
            group.set_placement([[5, 0, 3], [1, 4, 2]])
        batch = own_batch(group, counts, seed)
        assert reference.same_bits(function(*batch), as_in_the_guide(*batch))
    assert group.counters().totals.combines == 6


@ranks.on(2)
def test_a_round_or_a_route_may_cross_the_edge_of_a_graph():
    group = Group(CONFIG)
    batch = own_batch(group, (5, 9))
    dispatch, combine = compiled(group.dispatch), compiled(group.combine)
    out, sums = group.new_arrivals(), torch.empty_like(batch.x)
    with torch.no_grad():
        assert dispatch(*batch, out=out) is out
        reference.assert_sums(group.combine(layers.run_experts(group, out)), batch, roundings=2)
        combine(layers.run_experts(group, group.dispatch(*batch)), out=sums)
        reference.assert_sums(sums, batch, roundings=2)

        counts = compiled(group.count_rows)(batch.ids)
        arrivals, route = compiled(group.dispatch_routed)(*batch)
        assert torch.equal(counts.slot_rows, out.slot_rows) and counts.rows == route.capacity
        results = layers.run_experts(group, arrivals)
        assert torch.equal(group.combine_along(route, results), sums)
        route = group.dispatch_routed(*batch)[1]
        again, picks = compiled(group.combine_with_weights)(
            route, results, arrivals.weights * 0 + 1
        )
        assert torch.equal(again, sums) and torch.equal(picks, (batch.ids >= 0).float())

    def in_two_graphs(group, x, ids, weights, _, matrices):
        return combine(training.experts(group, dispatch(x, ids, weights), matrices))

    training.check(group, in_two_graphs, (5, 9))


@ranks.on(1)
def test_eager_and_compiled_calls_keep_one_order_of_rounds():
    def turn(rows, batch):
        return group.combine(rows), group.dispatch(*batch).rows

    group = Group(CONFIG)
    batches = [own_batch(group, (count,), count) for count in (3, 5, 7, 2)]
    expected = [group.combine(group.dispatch(*batch).rows) for batch in batches]
    rows = [group.dispatch(*batches[0]).rows, compiled(group.dispatch)(*batches[1]).rows]
    for number in (0, 1):
        sums, more = compiled(turn)(rows[number], batches[number + 2])
        assert torch.equal(sums, expected[number])
        rows.append(more)
    group.combine_send(rows[2])
    assert torch.equal(group.combine_receive(), expected[2])
    assert torch.equal(compiled(group.combine)(rows[3]), expected[3])


@ranks.on(2)
def test_a_compiled_combine_that_loses_an_expert_still_ends_its_round():
    group = Group(changed(elastic=True))
    if group.rank:
        return
    group.regroup([1])
    combine = compiled(group.combine)
    for trains in (False, True):
        x, ids, weights = own_batch(group, (6, 0))
        x.requires_grad_(trains)
        with pytest.raises(ubep.LostExpert):
            combine(group.dispatch(x, ids, weights).rows)
        near = torch.zeros(5, 3, dtype=torch.int32) + torch.arange(3)
        assert torch.equal(combine(group.dispatch(x[:5], near).rows), 3 * x[:5])


@ranks.on(1)
def test_compiled_calls_deliver_scales_and_name_a_bad_tensor():
    group = Group(changed(payload="fp8", slot_capacity=12, scale_layout="column"))
    x, ids, weights = own_batch(group, (7,))
    dispatch = compiled(functools.partial(group.dispatch_routed, weights=weights))
    ours, theirs = dispatch(x, ids)[0], group.dispatch_routed(x, ids, weights)[0]
    has_arrived = ours.origins[..., 0] >= 0
    assert has_arrived.sum() == theirs.slot_rows.sum() and not ours.scales[~has_arrived].any()
    assert ours.scales.stride() == theirs.scales.stride() and ours.slots is None
    assert torch.equal(ours.scales[has_arrived], theirs.scales[has_arrived])
    assert torch.equal(ours.rows.float()[has_arrived], theirs.rows.float()[has_arrived])
    with pytest.raises(ubep.BadInput, match="x has dtype torch.float32"):
        dispatch(x.float(), ids)
