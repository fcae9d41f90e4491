"""The path for CUDA tensors, on a test double of the driver. No GPU or CUDA tensor takes part."""

import dataclasses
import os
import time

import pytest

torch = pytest.importorskip("torch")

import cuda_stand_in
import moe_layers as layers
import moe_reference as reference
import moe_training as training
import ranks
import test_torch_serving as serving
import torch.distributed as dist

import ubep
from ubep.deep_ep import Buffer
from ubep.torch import Config, Group

pytestmark = pytest.mark.skipif(
    not cuda_stand_in.DOUBLE.exists(), reason="this is not a build tree with the CUDA back end"
)
CONFIG = Config(max_tokens=4, hidden=128, topk=2, experts=4, lanes=2)
TIMEOUT_MS = 4000  # which a good round must also meet, on a busy machine

# Its first use imports for seconds, which each forked rank would do again.
torch.testing.assert_close(torch.ones(1), torch.ones(1))


def draw(seed):
    return reference.draw(seed, [4] * dist.get_world_size(), 128, 2, 4)


def assert_identity_sums(sums, batch):
    expected = batch.x.float() * (batch.weights * (batch.ids >= 0)).sum(1, keepdim=True)
    torch.testing.assert_close(sums, expected.bfloat16())


@ranks.on(2)
def test_calls_are_queued_on_the_current_stream_and_stay_in_order():
    cuda = cuda_stand_in.Cuda(dist.get_rank())
    batch = draw(0)[dist.get_rank()]
    with Group(CONFIG) as group:
        first, second, out = cuda.new_stream(), cuda.new_stream(), group.new_arrivals()
        out.source_rows.fill_(-1)
        sums = torch.full_like(batch.x, torch.nan)
        with cuda.on(first):
            group.dispatch(*batch, out=out)
        assert out.source_rows.tolist() == [-1, -1]
        with cuda.on(second):
            with pytest.raises(ubep.BadInput, match="room for"):
                group.combine(out.rows[1:])
            group.combine(out.rows, out=sums)
        assert second.waited_for == [first] and sums.isnan().all()
        second.synchronize()
        assert_identity_sums(sums, batch)


@ranks.on(2)
def test_deep_eps_decoding_is_captured_and_replayed():
    cuda, buffer = cuda_stand_in.Cuda(dist.get_rank()), Buffer(dist.group.WORLD)
    x, ids, weights = inputs = draw(0)[buffer.rank]
    sums = torch.empty_like(x)

    def layer():
        rows, _, handle, _, hook = buffer.low_latency_dispatch(
            x, ids, 4, 4, use_fp8=False, return_recv_hook=True
        )
        with cuda.on(elsewhere):  # a hook runs on the stream of its call
            hook()
        assert not elsewhere.waited_for
        buffer.low_latency_combine(rows, ids, weights, handle, out=sums)

    cuda.synchronize()
    elsewhere = cuda.new_stream()
    layer()
    replay = cuda.capture(layer)
    for seed, run in enumerate([replay, replay, replay, layer, replay]):
        for tensor, values in zip(inputs, draw(seed)[buffer.rank], strict=True):
            tensor.copy_(values)
        run()
        cuda.synchronize()
        assert_identity_sums(sums, inputs)

    buffer.poll()
    ids.fill_(4)
    replay()
    cuda.synchronize()
    assert sums.isnan().all()
    with pytest.raises(ubep.BadId):
        buffer.poll()

    def new_shape():
        with pytest.raises(ubep.BadInput, match="before the capture"):
            buffer.low_latency_dispatch(x, ids, 8, 4)

    cuda.capture(new_shape)
    buffer.destroy()


class Decoding:
    """A layer whose experts do nothing."""

    def __init__(self, buffer, cap=4, hooks=False):
        self.buffer, self.cap, self.hooks = buffer, cap, hooks
        self.batch = draw(cap)[buffer.rank]
        self.sums = torch.empty_like(self.batch.x)

    def __call__(self):
        x, ids, weights = self.batch
        rows, self.counts, handle, _, hook = self.buffer.low_latency_dispatch(
            x, ids, self.cap, 4, use_fp8=False, return_recv_hook=self.hooks
        )
        assert rows.shape == (2, 2 * self.cap, 128)
        if hook:
            hook()
        *_, hook = self.buffer.low_latency_combine(
            rows, ids, weights, handle, out=self.sums, return_recv_hook=self.hooks
        )
        if hook:
            hook()

    def check(self, cuda, run):
        self.sums.zero_()
        run()
        cuda.synchronize()
        assert_identity_sums(self.sums, self.batch)


@pytest.mark.parametrize("hooks", [False, True])
@ranks.on(2)
def test_a_replay_after_a_peer_has_stopped_gives_no_rows_and_nan(hooks):
    os.environ["UBEP_TIMEOUT_MS"] = str(TIMEOUT_MS)
    cuda, buffer = cuda_stand_in.Cuda(dist.get_rank()), Buffer(dist.group.WORLD)
    layer = Decoding(buffer, hooks=hooks)
    dist.barrier()
    layer.check(cuda, layer)
    replay = cuda.capture(layer)
    layer.check(cuda, replay)
    good_counts, good_sums = layer.counts.clone(), layer.sums.clone()
    assert good_counts.any()
    if buffer.rank == 0:
        for _ in range(3):
            layer.counts.copy_(good_counts), layer.sums.copy_(good_sums)
            replay()
            cuda.synchronize()
            assert not layer.counts.any() and layer.sums.isnan().all()
        with pytest.raises(ubep.Timeout, match="for rank 1 in"):
            buffer.poll()
        with ranks.gives_up("for rank 1 in close", TIMEOUT_MS):
            buffer.destroy()
        buffer.destroy()
    dist.barrier()


@ranks.on(2)
def test_a_replay_after_a_missed_set_up_gives_no_rows_and_nan():
    os.environ["UBEP_TIMEOUT_MS"] = str(TIMEOUT_MS)
    cuda, buffer = cuda_stand_in.Cuda(dist.get_rank()), Buffer(dist.group.WORLD)
    layer = Decoding(buffer)
    dist.barrier()
    layer.check(cuda, layer)
    replay = cuda.capture(layer)
    layer.check(cuda, replay)
    if buffer.rank == 0:
        with ranks.gives_up("for rank 1 in", TIMEOUT_MS):
            Decoding(buffer, cap=9)()
        replay()
        cuda.synchronize()
        assert not layer.counts.any() and layer.sums.isnan().all()
        buffer.destroy()  # which does not wait for that peer again
    dist.barrier()


@ranks.on(2)
def test_a_graph_outlives_the_growth_of_the_cap():
    cuda, buffer = cuda_stand_in.Cuda(dist.get_rank()), Buffer(dist.group.WORLD)
    small, smaller, large, larger = (Decoding(buffer, cap) for cap in (6, 4, 20, 50))
    small.check(cuda, small)
    replay = cuda.capture(smaller)  # a smaller cap needs no round before its capture
    for layer in (large, larger, large):
        layer.check(cuda, layer)
        smaller.check(cuda, replay)
    smaller.check(cuda, replay if buffer.rank else smaller)
    buffer.destroy()


@ranks.on(2)
def test_prefill_raises_a_failure_in_the_call_that_met_it():
    os.environ["UBEP_TIMEOUT_MS"] = str(TIMEOUT_MS)
    cuda, buffer = cuda_stand_in.Cuda(dist.get_rank()), Buffer(dist.group.WORLD)
    x, ids, weights = draw(0)[buffer.rank]
    per_rank, _, per_expert, in_rank, _ = buffer.get_dispatch_layout(ids, 4)

    def dispatch():
        return buffer.dispatch(x, None, per_rank, None, in_rank, per_expert, ids, weights)

    dist.barrier()
    rows, *_, handle, _ = dispatch()
    sums, _, _ = buffer.combine(rows, handle)
    cuda.synchronize()
    assert torch.equal(sums, x * in_rank.sum(1, keepdim=True))
    if buffer.rank == 0:
        with ranks.gives_up("for rank 1 in", TIMEOUT_MS):
            dispatch()
    dist.barrier()


@ranks.on(2)
def test_a_close_names_the_rank_that_does_not_come():
    cuda_stand_in.Cuda(dist.get_rank())
    dist.barrier()
    group = Group(dataclasses.replace(CONFIG, timeout_ms=TIMEOUT_MS))
    if group.rank == 0:
        with ranks.gives_up("for rank 1 in close", TIMEOUT_MS):
            group.close()
        with pytest.raises(ubep.BadInput, match="closed"):
            group.poll()
    dist.barrier()


@ranks.on(1)
def test_errors_come_later_and_a_broken_off_capture_is_forgotten():
    cuda, (batch,) = cuda_stand_in.Cuda(0), draw(0)
    with Group(CONFIG) as group:
        out, bad_ids = group.new_arrivals(), batch.ids + 4
        group.dispatch(batch.x, bad_ids, out=out)
        sums = group.combine(out.rows)
        group.poll()
        with pytest.raises(ubep.BadId):
            group.wait()

        cuda.capture(lambda: group.dispatch(batch.x[:1], batch.ids[:1], out=out))
        group.wait()
        group.dispatch(*batch, out=out)
        sums = group.combine(out.rows)
        group.wait()
        assert_identity_sums(sums, batch)


@ranks.on(2)
def test_streaming_routes_and_payloads_agree_with_plain_pytorch():
    cuda_stand_in.Cuda(dist.get_rank())
    config = dataclasses.replace(CONFIG, max_tokens=20, window_tokens=4, routes=True)
    with Group(config) as group:
        batch = reference.draw(0, [20, 3], 128, 2, 4)[group.rank]
        arrivals = layers.check_round(group, batch, exact=True)
        assert len(arrivals.rows) == arrivals.slot_rows.sum()
        layers.check_backward(group, (20, 7))
    tiled = {"scale_layout": "tiled", "alignment": 128, "combine_hidden": 64, "dedup": False}
    for payload in ("nvfp4", "mxfp8"):
        with Group(dataclasses.replace(config, payload=payload, **tiled)) as group:
            layers.check_payload(group, (9, 4))


class Finishing(Group):
    """PyTorch's work on these CPU tensors is not behind the stream's, as a GPU's would be."""

    def _run(self, *arguments):
        outcome = super()._run(*arguments)
        self.wait()
        return outcome


@ranks.on(2)
def test_gradients_are_those_of_one_process():
    cuda_stand_in.Cuda(dist.get_rank())
    with Finishing(dataclasses.replace(CONFIG, dedup=False)) as group:
        for layer in (training.by_round, training.with_late_weights):
            training.check(group, layer, (4, 3))
        training.check(group, training.by_route, (4, 0), frozen=["x", "weights"])


@ranks.on(2)
def test_a_graph_places_a_layer_and_makes_and_follows_a_route():
    cuda = cuda_stand_in.Cuda(dist.get_rank())
    with Group(dataclasses.replace(CONFIG, layers=2, routes=True, dedup=False)) as group:
        batch, start = draw(0)[group.rank], group.placement
        placement = torch.tensor(start, dtype=torch.int32)
        out, sums = group.new_arrivals(routed=True), torch.empty_like(batch.x)

        def step():
            with pytest.raises(ubep.BadInput, match="which a capture cannot"):
                group.dispatch_routed(*batch)
            group.place_layer(1, placement)
            _, route = group.dispatch_routed(*batch, layer=1, out=out)
            with pytest.raises(ubep.BadInput, match="but the route needs"):
                group.combine_along(route, out.rows[1:])
            group.combine_along(route, out.rows, out=sums)

        replay = cuda.capture(step)
        for seed, moved in enumerate([[[3, 1], [0, 2]], [[2, 0], [3, 1]]]):
            batches = draw(seed)
            for tensor, values in zip(batch, batches[group.rank], strict=True):
                tensor.copy_(values)
            placement.copy_(torch.tensor(moved))
            replay()
            cuda.synchronize()
            assert group.placements == [start, moved]
            for expert, rows in layers.slots_of(group, out, layer=1):
                assert reference.same_bits(out.rows[rows], reference.rows_for(batches, expert))
            assert_identity_sums(sums, batch)

        placement.zero_()
        replay()
        with pytest.raises(ubep.BadInput, match="layer 1 keeps its placement"):
            group.wait()
        assert_identity_sums(sums, batch)


@ranks.on(1)
def test_peeking_does_not_wait_for_the_stream():
    cuda, (batch,) = cuda_stand_in.Cuda(0), draw(0)
    with Group(CONFIG) as group, cuda.on(cuda.new_stream()):
        layers.check_round(group, batch)
        group.dispatch(*batch)
        assert group.peek_counters().totals.dispatches == 1
        assert group.counters().totals.dispatches == 2


def test_survivors_serve_on_after_a_kill_and_a_replacement_joins(tmp_path):
    last = serving.kill_and_replace(
        tmp_path, lambda rank: cuda_stand_in.Cuda(rank % 2), lanes=2, timeout_ms=TIMEOUT_MS
    )
    assert last == ["replacement", "first", "first"]


@ranks.on(3)
def test_a_close_waits_for_the_members_and_not_for_an_excluded_rank():
    cuda_stand_in.Cuda(dist.get_rank() % 2)
    dist.barrier()
    config = dataclasses.replace(CONFIG, elastic=True, timeout_ms=TIMEOUT_MS)
    first, second = Group(config), Group(config)
    if first.rank:
        first.regroup([0]), second.regroup([0])
        start = time.monotonic()
        first.close()
        assert time.monotonic() - start < TIMEOUT_MS / 1000
    if first.rank == 1:
        with ranks.gives_up("for rank 2 in ubep_regroup", TIMEOUT_MS):
            second.close()
