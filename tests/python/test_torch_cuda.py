"""The path for CUDA tensors, on a test double of the driver. No GPU or CUDA tensor takes part."""

import pytest

torch = pytest.importorskip("torch")

import cuda_stand_in
import moe_reference as reference
import ranks
import torch.distributed as dist

import ubep
from ubep.deep_ep import Buffer
from ubep.torch import Config, Group

pytestmark = pytest.mark.skipif(
    not cuda_stand_in.DOUBLE.exists(), reason="this is not a build tree with the CUDA back end"
)
CONFIG = Config(max_tokens=4, hidden=128, topk=2, experts=4, lanes=2)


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
    with pytest.raises(ubep.BadId):
        buffer.poll()

    def new_shape():
        with pytest.raises(ubep.BadInput, match="before the capture"):
            buffer.low_latency_dispatch(x, ids, 8, 4)

    cuda.capture(new_shape)
    buffer.destroy()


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
