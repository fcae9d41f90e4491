"""A peer that stalls, in ubep.torch and ubep.deep_ep: each wait ends, and no output looks valid."""

import dataclasses
import multiprocessing
import os
import signal
import socket

import pytest

torch = pytest.importorskip("torch")

import ranks
import torch.distributed as dist

import ubep
from ubep.deep_ep import Buffer, ElasticBuffer
from ubep.torch import Config, Group

TIMEOUT_MS = 2000  # which set-up must also meet, on a busy machine
CONFIG = Config(max_tokens=4, hidden=128, topk=2, experts=6, timeout_ms=TIMEOUT_MS)


@pytest.fixture(autouse=True)
def _short_timeout(monkeypatch):
    monkeypatch.setenv("UBEP_TIMEOUT_MS", str(TIMEOUT_MS))


def batch(tokens=2, hidden=128, topk=2):
    ids = torch.tensor([[0, 5, 1, 4][:topk]]).repeat(tokens, 1)
    return torch.ones(tokens, hidden, dtype=torch.bfloat16), ids, torch.ones(tokens, topk)


def decode(buffer, cap=4, out=None, **shape):
    x, ids, weights = batch(**shape)
    rows, _, handle, _, _ = buffer.low_latency_dispatch(x, ids, cap, 6, use_fp8=False)
    return buffer.low_latency_combine(rows, ids, weights, handle, out=out)[0]


def prefill(buffer, **shape):
    x, ids, weights = batch(**shape)
    per_rank, _, per_expert, in_rank, _ = buffer.get_dispatch_layout(ids, 6)
    rows, *_, handle, _ = buffer.dispatch(
        x, None, per_rank, None, in_rank, per_expert, ids, weights
    )
    return buffer.combine(rows, handle)[0]


def gives_up(whom):
    return ranks.gives_up(whom, TIMEOUT_MS)


@pytest.mark.parametrize("source", ["argument", "environment"])
@ranks.on(3)
def test_set_up_names_the_missing_rank_and_may_be_tried_again(source):
    config = CONFIG if source == "argument" else dataclasses.replace(CONFIG, timeout_ms=0)
    if source == "argument":
        os.environ["UBEP_TIMEOUT_MS"] = "100000"
    dist.barrier()
    if dist.get_rank() != 1:
        with gives_up("for rank 1 in set-up"):
            Group(config)
    dist.barrier()  # the process group is unspoilt
    with Group(config) as group:
        assert group.combine(group.dispatch(*batch()).rows).eq(2).all()


@ranks.on(3)
def test_a_rank_whose_config_is_wrong_says_so_though_its_peers_are_missing():
    if dist.get_rank() == 0:
        with pytest.raises(ubep.BadInput, match="topk is 0"):
            Group(dataclasses.replace(CONFIG, topk=0))
        with gives_up("for ranks 1, 2 in set-up"):
            Group(CONFIG)


@pytest.mark.parametrize("fate", [signal.SIGSTOP, signal.SIGKILL])
def test_set_up_ends_if_the_stores_server_stops(fate):
    listener = socket.create_server(("127.0.0.1", 0))
    address = listener.getsockname()

    def serve():
        _store = dist.TCPStore(*address, is_master=True, master_listen_fd=listener.detach())
        signal.pause()

    def play():
        engines_own = dist.ProcessGroup(dist.TCPStore(*address), 1, 2)
        os.kill(server.pid, fate)
        with pytest.raises(ubep.Timeout, match="rank 1 gave up .* rank 0"):
            Group(CONFIG, engines_own)

    server = multiprocessing.get_context("fork").Process(target=serve)
    server.start()
    listener.close()
    try:
        ranks.run(1, play)
    finally:
        server.kill()
        server.join()


@pytest.mark.parametrize(
    "call, is_first, changes",
    [
        (decode, True, {}),
        (decode, False, {}),
        (decode, False, {"cap": 9}),
        (decode, False, {"hidden": 256}),
        (decode, False, {"topk": 4}),
        (decode, False, {"tokens": 0, "topk": 1}),
        (prefill, True, {}),
        (prefill, False, {}),
    ],
)
@ranks.on(3)
def test_deep_ep_names_a_stalled_rank_which_fails_in_its_turn(call, is_first, changes):
    buffer = Buffer(dist.group.WORLD)
    dist.barrier()
    if not is_first:
        assert call(buffer).eq(2).all()
    if buffer.rank != 1:
        with gives_up("for rank 1 in"):
            call(buffer, **changes)
        with pytest.raises(ubep.Broken):
            call(buffer, **changes)
        with pytest.raises(ubep.Broken):
            buffer.poll()
    dist.barrier()
    if buffer.rank == 1:
        with gives_up("for ranks 0, 2 in"):
            call(buffer, **{**changes, "tokens": 2})
    buffer.destroy()
    dist.barrier()
    assert not ranks.windows()
    assert call(Buffer(dist.group.WORLD)).eq(2).all()


@pytest.mark.parametrize("do_cpu_sync", [False, True])
@ranks.on(2)
def test_an_elastic_buffer_waits_as_long_as_it_is_told(do_cpu_sync):
    os.environ["UBEP_TIMEOUT_MS"] = "100000"
    buffer = ElasticBuffer(None, num_max_tokens_per_rank=4, num_gpu_timeout_secs=TIMEOUT_MS / 1000)
    dist.barrier()
    rows, *_, handle, _ = buffer.dispatch(*batch(), num_experts=6, do_cpu_sync=do_cpu_sync)
    if buffer.rank_idx == 0:
        with gives_up("for rank 1 in"):
            buffer.combine(rows, handle)
        with pytest.raises(ubep.Broken):
            buffer.dispatch(*batch(), num_experts=6, do_cpu_sync=do_cpu_sync)


@ranks.on(2)
def test_a_late_call_does_not_meet_one_on_its_peers_next_buffer():
    buffer = Buffer(dist.group.WORLD)
    if buffer.rank == 0:
        with gives_up("for rank 1 in"):
            decode(buffer)
        buffer = Buffer(dist.group.WORLD)
    dist.barrier()
    with gives_up(f"for rank {1 - buffer.rank} in"):
        decode(buffer)


@ranks.on(2)
def test_results_of_a_new_width_name_a_stalled_rank():
    buffer, (x, ids, weights) = Buffer(dist.group.WORLD), batch()
    per_rank, _, per_expert, in_rank, _ = buffer.get_dispatch_layout(ids, 6)
    dist.barrier()
    rows, *_, handle, _ = buffer.dispatch(
        x, None, per_rank, None, in_rank, per_expert, ids, weights
    )
    if buffer.rank == 0:
        with gives_up("for rank 1 in"):
            buffer.combine(rows.repeat(1, 2), handle)


@pytest.mark.parametrize("failing", ["dispatch", "combine"])
@ranks.on(2)
def test_outputs_that_are_used_again_lose_the_last_good_round(failing):
    dist.barrier()
    group = Group(CONFIG)
    good = group.dispatch(*batch())
    assert good.slot_rows.any() and group.combine(good.rows).eq(2).all()

    def arrivals_are_emptied(call):
        out = dataclasses.replace(
            good, slot_rows=good.slot_rows.clone(), source_rows=good.source_rows.clone()
        )
        with pytest.raises(ubep.Broken):
            call(out=out)
        return not out.slot_rows.any() and not out.source_rows.any()

    def sums_are_nan(call):
        with torch.inference_mode():  # as engines make them
            out = torch.full((2, 128), 2, dtype=torch.bfloat16)
        with pytest.raises(ubep.Broken):
            call(out=out)
        return out.isnan().all()

    if failing == "combine":
        group.dispatch(*batch())
    if group.rank == 0:
        if failing == "combine":
            assert sums_are_nan(lambda out: group.combine(good.rows, out=out))
        assert arrivals_are_emptied(lambda out: group.dispatch(*batch(), out=out))
        assert arrivals_are_emptied(group.dispatch_receive)
        assert sums_are_nan(lambda out: group.combine(good.rows, out=out))
        assert sums_are_nan(group.combine_receive)


@pytest.mark.parametrize("failing", ["dispatch", "combine"])
@ranks.on(2)
def test_every_pending_hook_spoils_its_output_and_keeps_raising(failing):
    buffer, (x, ids, weights) = Buffer(dist.group.WORLD), batch()
    dist.barrier()
    # Of two dispatches, the second's send would already wait for the peer.
    outs = [decode(buffer) for _ in range(1 if failing == "dispatch" else 2)]
    if buffer.rank == 1 and failing == "dispatch":
        return
    totals = torch.zeros(3, dtype=torch.int32)
    sent = [
        buffer.low_latency_dispatch(x, ids, 4, 6, totals, use_fp8=False, return_recv_hook=True)
        for _ in outs
    ]
    hooks = [hook for *_, hook in sent]

    def combine(number, **options):
        rows, _, handle, _, _ = sent[number]
        return buffer.low_latency_combine(rows, ids, weights, handle, out=outs[number], **options)

    if failing == "combine":
        hooks[1]()
        if buffer.rank == 1:
            return
        hooks = [combine(number, return_recv_hook=True)[2] for number in (0, 1)]
    else:
        sent[0][1].fill_(4)  # as memory that the last step gave back may hold
    with gives_up("for rank 1 in"):
        hooks[-1]()
    if failing == "dispatch":
        assert not sent[0][1].any() and not totals.any()
        with pytest.raises(ubep.Broken):
            combine(0)
    assert all(out.isnan().all() for out in outs)
    for hook in hooks:
        with pytest.raises(ubep.Broken):
            hook()


@pytest.mark.parametrize("in_halves", [False, True])
@ranks.on(1)
def test_a_failed_combine_that_is_made_again_writes_only_its_own_sums(in_halves):
    with Group(CONFIG) as group:
        short, long = group.dispatch(*batch(tokens=1)), group.dispatch(*batch(tokens=4))
        if in_halves:
            group.combine_send(short.rows)
            group.combine_send(long.rows)
        group.disconnect()
        memory = torch.ones(4, CONFIG.hidden, dtype=torch.bfloat16)
        for _ in range(3):
            memory.fill_(1)
            with pytest.raises(ubep.Broken):
                if in_halves:
                    group.combine_receive(out=memory[:1])
                else:
                    group.combine(short.rows, out=memory[:1])
            assert memory[:1].isnan().all() and memory[1:].eq(1).all()


@ranks.on(2)
def test_a_larger_batch_after_a_timeout_does_not_widen_the_failed_combine():
    buffer = Buffer(dist.group.WORLD, low_latency_mode=True)
    x, ids, weights = batch(tokens=1)
    rows, _, handle, _, _ = buffer.low_latency_dispatch(x, ids, 4, 6, use_fp8=False)
    if dist.get_rank() == 0:
        memory = torch.ones(4, 128, dtype=torch.bfloat16)
        for _ in range(2):
            with pytest.raises(ubep.Broken):
                buffer.low_latency_combine(rows, ids, weights, handle, out=memory[:1])
            with pytest.raises(ubep.Broken):
                decode(buffer, tokens=4)
        assert memory[:1].isnan().all() and memory[1:].eq(1).all()
    dist.barrier()


@ranks.on(1)
def test_every_dispatch_of_a_broken_group_leaves_no_origin_or_slot():
    with Group(dataclasses.replace(CONFIG, layout="rank")) as group:
        out = group.new_arrivals()
        group.disconnect()
        for _ in range(3):
            marks = out.origins.fill_(1), out.slots.fill_(1)
            out.source_rows.fill_(1)
            with pytest.raises(ubep.Broken):
                group.dispatch(*batch(), out=out)
            assert all(each.eq(-1).all() for each in marks) and not out.source_rows.any()
