"""DeepEP's V2 and its masks in graphs, on the test double of the CUDA driver."""

import os

import pytest

torch = pytest.importorskip("torch")

import cuda_stand_in
import ranks
import torch.distributed as dist
from test_deep_ep_masks import mask_of
from test_torch_cuda import TIMEOUT_MS, Decoding, draw, pytestmark  # noqa: F401

import ubep
from ubep.deep_ep import Buffer, ElasticBuffer


@pytest.mark.parametrize("do_expand", [False, True])
@ranks.on(2)
def test_v2_without_a_cpu_sync_is_captured_and_replayed(do_expand):
    cuda = cuda_stand_in.Cuda(dist.get_rank())
    buffer = ElasticBuffer(None, num_max_tokens_per_rank=8)
    x, ids, _ = draw(0)[buffer.rank_idx]
    options = {"num_experts": 4, "do_expand": do_expand, "do_handle_copy": False}
    outputs = []

    def layer(cap=4):
        rows, *_, handle, _ = buffer.dispatch(
            x, ids, num_max_tokens_per_rank=cap, do_cpu_sync=False, **options
        )
        outputs.append(buffer.combine(rows, handle)[0])

    layer(8)
    replay = cuda.capture(layer)
    for seed in range(3):
        for tensor, values in zip((x, ids), draw(seed)[buffer.rank_idx], strict=False):
            tensor.copy_(values)
        replay()
        cuda.synchronize()
        places = ids if do_expand else ids // 2
        copies = sum((places == place).any(1, keepdim=True) for place in range(4))
        assert torch.equal(outputs[-1], x * copies)
    buffer.poll()

    def counting():
        with pytest.raises(ubep.BadInput, match="do_cpu_sync"):
            buffer.dispatch(x, ids, **options)

    cuda.capture(counting)
    buffer.destroy()


@ranks.on(2)
def test_a_graph_serves_on_once_the_mask_has_been_queried_and_again_once_it_is_cleaned():
    os.environ["UBEP_TIMEOUT_MS"] = str(TIMEOUT_MS)
    cuda = cuda_stand_in.Cuda(dist.get_rank())
    dist.barrier()
    buffer = Buffer(dist.group.WORLD, enable_shrink=True)
    layer = Decoding(buffer, hooks=True)
    layer.check(cuda, layer)
    replay = cuda.capture(layer)
    layer.check(cuda, replay)
    assert mask_of(buffer) == [0, 0]
    if buffer.rank == 0:
        replay()
        layer()
        assert mask_of(buffer) == [0, 1] and layer.sums.isnan().all()
        layer.batch.ids.clamp_(max=1)  # as an engine moves the lost experts
        layer.check(cuda, replay)
    dist.barrier()
    buffer.low_latency_clean_mask_buffer()
    layer.batch.ids.copy_(draw(9)[buffer.rank].ids)
    layer.check(cuda, replay)
    assert mask_of(buffer) == [0, 0]
    buffer.destroy()


@ranks.on(2)
def test_a_graph_that_follows_a_route_outlives_the_growth_of_the_cap():
    cuda, buffer = cuda_stand_in.Cuda(dist.get_rank()), ElasticBuffer(None)
    x, ids, _ = draw(0)[buffer.rank_idx]
    handle, sums = buffer.dispatch(x, ids, None, None, 4, 4)[3], []
    replay = cuda.capture(
        lambda: sums.append(buffer.combine(buffer.dispatch(x, handle=handle)[0], handle)[0])
    )
    buffer.dispatch(x, ids, None, None, 4, 300)
    replay()
    cuda.synchronize()
    assert torch.equal(sums[0], x * sum((ids // 2 == rank).any(1, True) for rank in range(2)))
    buffer.destroy()
