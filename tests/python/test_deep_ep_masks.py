"""`enable_shrink`: survivors mask a rank that stops, and let it in again."""

import os
import signal
import time

import pytest

torch = pytest.importorskip("torch")

import ranks
import torch.distributed as dist
from test_deep_ep import layout_of

import ubep
from ubep.deep_ep import Buffer

TIMEOUT_MS = 1500
RANKS = 3


def make_buffer():
    os.environ["UBEP_TIMEOUT_MS"] = str(TIMEOUT_MS)
    dist.barrier()
    return Buffer(dist.group.WORLD, low_latency_mode=True, enable_shrink=True)


def mask_of(buffer):
    mask = torch.full((buffer.group_size,), 7, dtype=torch.int32)
    buffer.low_latency_query_mask_buffer(mask)
    return mask.tolist()


def layer(buffer, number=0, cap=2, hooks=False, between=lambda: None):
    """Each token picks every rank's expert, which gives 2 ** rank + 8 * the layer's number."""
    x, ids = torch.ones(2, 128, dtype=torch.bfloat16), torch.arange(RANKS).repeat(2, 1)
    rows, _, handle, _, hook = buffer.low_latency_dispatch(
        x, ids, cap, RANKS, use_fp8=False, return_recv_hook=hooks
    )
    if hooks:
        hook()
    between()
    sums, _, hook = buffer.low_latency_combine(
        rows * (2**buffer.rank + 8 * number),
        ids,
        torch.ones(2, RANKS),
        handle,
        return_recv_hook=hooks,
    )
    if hooks:
        hook()
    (value,) = sums.nan_to_num(-1).unique().tolist()
    return value


@pytest.mark.parametrize(
    "when, hooks", [("first", False), ("dispatch", True), ("combine", False), ("growth", True)]
)
def test_survivors_mask_a_killed_rank_and_skip_its_experts(when, hooks):
    def play():
        def die(now):
            if buffer.rank == 0 and when in now:
                os.kill(os.getpid(), signal.SIGKILL)

        buffer = make_buffer()
        time.sleep(0.1 * (buffer.rank == 0))  # until the others have left the set-up
        die(["first"])
        if when != "first":
            assert layer(buffer) == 7 and mask_of(buffer) == [0, 0, 0]
        die(["dispatch", "growth"])
        cap = 9 if when == "growth" else 2
        assert layer(buffer, 1, cap, hooks, lambda: die(["combine"])) == 6 + 16
        assert mask_of(buffer) == [1, 0, 0]
        assert layer(buffer, 2, 20, hooks) == 6 + 32
        with pytest.raises(ubep.Unsupported, match="ranks are masked"):
            buffer.dispatch(torch.ones(2, 128))
        buffer.destroy()
        return "served"

    assert ranks.run(RANKS, play, replacement=lambda: None) == [None, "served", "served"]


@ranks.on(RANKS)
def test_survivors_that_stop_in_different_calls_never_mix_layers():
    buffer = make_buffer()
    assert layer(buffer) == 7
    if buffer.rank == 0:
        time.sleep(TIMEOUT_MS / 1000)
        buffer._masks._fault = ubep.Timeout("as if it had missed the first dispatch alone")
        buffer._masks._calls -= 2  # so that it is a layer behind rank 1
    if buffer.rank < 2:
        sums = [layer(buffer, number) for number in range(buffer.rank, 3)]
        assert sums == [-1, 3 + 16, 3 + 32][buffer.rank :]


@ranks.on(RANKS)
def test_a_slow_rank_learns_that_it_was_masked_and_returns():
    buffer = make_buffer()
    assert layer(buffer) == 7
    if buffer.rank != 1:
        assert [layer(buffer), layer(buffer)] == [5, 5] and mask_of(buffer) == [0, 1, 0]
    dist.barrier()
    if buffer.rank == 1:
        assert layer(buffer) == -1 and mask_of(buffer) == [1, 0, 1]
    dist.barrier()
    buffer.get_local_buffer_tensor(dtype=torch.int8, use_rdma_buffer=True).zero_()
    buffer.low_latency_clean_mask_buffer()
    x, ids = torch.ones(1, 8).bfloat16(), torch.tensor([[1]])
    rows, *_ = buffer.dispatch(x, topk_idx=ids, **layout_of(buffer, ids, RANKS))
    assert len(rows) == RANKS * (buffer.rank == 1)
    assert layer(buffer, 1) == 7 + 24 and mask_of(buffer) == [0, 0, 0]
    buffer.destroy()
    assert not ranks.windows()


@ranks.on(RANKS)
def test_a_rank_that_answers_the_roll_call_is_not_masked_and_the_failure_is_raised():
    buffer = make_buffer()
    assert layer(buffer) == 7
    if buffer.rank == 1:
        time.sleep(1.1 * TIMEOUT_MS / 1000)
        buffer._masks._fault = ubep.Timeout("rank 1 was late")
    with pytest.raises(ubep.Timeout, match="rank 1"):
        layer(buffer)
    assert mask_of(buffer) == [0, 0, 0] and layer(buffer) == 7


@ranks.on(RANKS)
def test_a_mask_is_set_by_hand_and_a_rank_returns_to_groups_made_without_it():
    buffer = make_buffer()
    assert layer(buffer) == 7
    with pytest.raises(ubep.BadInput, match="rank_to_mask is 3"):
        buffer.low_latency_update_mask_buffer(3, True)
    buffer.low_latency_update_mask_buffer(2, True)
    assert mask_of(buffer) == [0, 0, 1]
    if buffer.rank == 2:
        with pytest.raises(ubep.Broken, match="rank 2 is masked"):
            layer(buffer)
    else:
        assert [layer(buffer), layer(buffer, cap=30)] == [3, 3]
        buffer.low_latency_clean_mask_buffer()  # as vLLM scales down
        buffer.low_latency_update_mask_buffer(2, True)
        assert layer(buffer) == 3
    dist.barrier()
    buffer.low_latency_update_mask_buffer(2, False)
    assert [layer(buffer), layer(buffer, cap=30)] == [7, 7] and mask_of(buffer) == [0, 0, 0]


@ranks.on(RANKS)
def test_a_rank_stops_just_as_the_first_results_turn_out_wider_than_the_rows():
    buffer, ids = make_buffer(), torch.arange(RANKS)[None]
    for _ in range(2 * (buffer.rank < 2) or 1):
        rows, _, handle, _, _ = buffer.low_latency_dispatch(
            torch.ones(1, 8).byte(), ids, 1, RANKS, use_fp8=False
        )
        if buffer.rank < 2:
            results = rows.repeat(1, 1, 2).bfloat16()
            sums, _, _ = buffer.low_latency_combine(results, ids, torch.ones(1, RANKS), handle)
            assert sums.tolist() == [[2] * 16]
