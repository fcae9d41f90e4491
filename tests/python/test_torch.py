"""ubep.torch on CPU tensors."""

import dataclasses
import gc
import os
import signal
import threading
import time

import numpy as np
import pytest

torch = pytest.importorskip("torch")

import moe_reference as reference
import ranks
import torch.distributed as dist

import ubep
from ubep.torch import Config, Group, Opaque

SMALL = Config(max_tokens=8, hidden=256, topk=3, experts=6, timeout_ms=30_000)


def small(**changes):
    return dataclasses.replace(SMALL, **changes)


def draw(seed=0, counts=(8, 5), dtype=torch.bfloat16):
    return reference.draw(seed, counts, SMALL.hidden, SMALL.topk, SMALL.experts, dtype)


def serve(group, arrivals, batches, results=None):
    """Checks the rows of each slot, and runs its expert."""
    config, first = group.config, 0
    results = torch.empty_like(arrivals.rows) if results is None else results
    rows, outputs = arrivals.rows.flatten(0, -2), results.flatten(0, -2)
    for expert, count in zip(group.placement[group.rank], arrivals.slot_rows.tolist(), strict=True):
        assert reference.same_bits(rows[first : first + count], reference.rows_for(batches, expert))
        outputs[first : first + count] = reference.run_expert(expert, rows[first : first + count])
        unit = config.alignment or 1
        first += config.slot_capacity or -(-count // unit) * unit
    return results


def refused(words, kind=ubep.BadInput):
    return pytest.raises(kind, match=words)


@ranks.on(2)
def test_rounds_agree_with_plain_pytorch():
    for changes in [
        {},
        {"dtype": torch.float16, "protocol": "bsp"},
        {"alignment": 4, "lanes": 2, "sync": "sentinel"},
        {"slot_capacity": 16, "dedup": False},
        {"placement": [[5, 0, 3], [1, 4, 2]], "combine": "pull"},
        {"result_rows": -1},
    ]:
        with Group(small(**changes)) as group:
            out = group.new_arrivals()
            for seed, counts in enumerate([(8, 5), (0, 8), (0, 0), (1, 3)]):
                batches = draw(seed, counts, group.config.dtype)
                x, ids, weights = batch = batches[group.rank]
                assert group.dispatch(x, ids.int() if seed % 2 else ids, weights, out=out) is out
                buffer = group.result_buffer() if group.config.result_rows else None
                sums = group.combine(serve(group, out, batches, buffer))
                reference.assert_sums(sums, batch, roundings=2)


@ranks.on(2)
def test_two_rounds_overlap_and_a_send_is_done_with_its_tensors():
    with Group(small(dedup=False)) as group:
        rounds = [draw(1), draw(2, (3, 8))]
        for batches in rounds:
            x, ids = batches[group.rank].x.clone(), batches[group.rank].ids.clone()
            group.dispatch_send(x, ids)
            x.zero_(), ids.fill_(99)
        with refused("in flight"):
            group.dispatch_send(*rounds[0][group.rank])
        for batches in rounds:
            results = serve(group, group.dispatch_receive(), batches)
            group.combine_send(results)
            results.zero_()
        for batches in rounds:
            batch = batches[group.rank]
            out = torch.empty_like(batch.x)
            assert group.combine_receive(batch.weights, out=out) is out
            reference.assert_sums(out, batch)


@ranks.on(2)
def test_a_combine_skips_the_picks_that_its_ids_leave_out():
    batches = draw()
    batch = batches[dist.get_rank()]
    fewer = batch._replace(ids=batch.ids.masked_fill(batch.ids % 3 == 0, -1))
    with Group(small(dedup=False)) as group:
        for is_whole in (True, False):
            arrivals = group.dispatch(*batch)
            results = serve(group, arrivals, batches)
            results[: arrivals.slot_rows[0]] = torch.nan  # of expert 0 or 3
            with refused("ids are given, and need weights"):
                group.combine(results, ids=fewer.ids)
            if is_whole:
                sums = group.combine(results, batch.weights, ids=fewer.ids)
            else:
                group.combine_send(results)
                sums = group.combine_receive(batch.weights, ids=fewer.ids.int())
            reference.assert_sums(sums, fewer)


@ranks.on(2)
def test_a_rank_without_tokens_may_give_any_top_k():
    with Group(small(dedup=False)) as group:
        for width in (0, 1, 9):
            batches = draw(counts=(8, 0))
            x, ids, weights = batch = batches[group.rank]
            if not len(x):
                ids, weights = ids.new_empty(0, width), weights.new_empty(0, width)
            results = serve(group, group.dispatch(x, ids, weights), batches)
            reference.assert_sums(group.combine(results, weights, ids=ids), batch)


@ranks.on(2)
def test_packed_rows_go_out_and_wider_results_come_back():
    ids = torch.tensor([[0, 5, -1]])
    with Group(small(payload=Opaque(torch.uint8, 128))) as group:
        rows = group.dispatch(torch.full((1, 128), 0x31 + group.rank, dtype=torch.uint8), ids).rows
        sums = group.combine(torch.cat([rows & 15, rows >> 4], 1).bfloat16())
    assert sums.tolist() == [[2 * (1 + group.rank)] * 128 + [6] * 128]


@ranks.on(2)
def test_fp16_parts_of_a_sum_may_exceed_its_range():
    with Group(small(dtype=torch.float16, dedup=True)) as group:
        arrivals = group.dispatch(
            torch.ones(1, 256, dtype=torch.float16), torch.tensor([[0, 1, 3]])
        )
        sums = group.combine(torch.full_like(arrivals.rows, (40_000, -60_000)[group.rank]))
    assert sums.eq(20_000).all()


@ranks.on(2)
def test_rows_are_read_in_the_window_which_outlasts_the_group():
    batches = draw()
    with Group(small(protocol="onesided", rows_in_window=True)) as group:
        arrivals = group.dispatch(*batches[group.rank])
        window = group.row_buffer()
        rows = torch.cat([window[s, :n] for s, n in enumerate(arrivals.source_rows.tolist())])
        results = torch.zeros(rows.shape)
        for slot, expert in enumerate(group.placement[group.rank]):
            weights = (arrivals.weights * (arrivals.slots == slot))[: len(rows)].sum(1, True)
            results += weights * reference.run_expert(expert, rows)
        reference.assert_sums(group.combine(results.bfloat16()), batches[group.rank], roundings=2)
    del group
    gc.collect()
    source, token = arrivals.origins[0].tolist()
    assert torch.equal(window[source, 0], batches[source].x[token])


@ranks.on(1)
def test_a_large_output_is_used_again_only_once_no_view_of_it_is_left():
    (batch,) = batches = draw(counts=(4,))
    with Group(small(slot_capacity=16384)) as group:

        def rows_of_a_round():
            arrivals = group.dispatch(*batch)
            serve(group, arrivals, batches)
            group.combine(arrivals.rows)
            return arrivals.rows

        kept = rows_of_a_round()[-1, -1].detach().fill_(7)
        other = rows_of_a_round()
        assert other[-1, -1].data_ptr() != kept.data_ptr()
        other[-1, -1] = 0
        del kept
        again = rows_of_a_round()
    assert again[-1, -1].eq(7).all()


@ranks.on(2)
def test_payloads_come_with_their_scales():
    batches = draw()
    x, ids, weights = batches[dist.get_rank()]
    rows = torch.cat([reference.rows_for(batches, 3 * dist.get_rank() + i) for i in range(3)])
    codes, scales = reference.to_fp8(rows)
    own_codes, own_scales = reference.to_fp8(x)
    opaque = Opaque(torch.float8_e4m3fn, 256, torch.float32, 2)
    for payload, sent, sent_scales in [("fp8", x, None), (opaque, own_codes, own_scales)]:
        with Group(small(payload=payload)) as group:
            arrivals = group.dispatch(sent, ids, weights, scales=sent_scales)
        assert reference.same_bits(arrivals.rows[: len(rows)], codes)
        assert reference.same_bits(arrivals.scales[: len(rows)], scales)
    with Group(small(payload="int8")) as group:
        arrivals = group.dispatch(x, ids, weights)
    step = arrivals.scales[: len(rows)]
    assert ((arrivals.rows[: len(rows)] * step - rows).abs() <= 0.501 * step).all()


@ranks.on(2)
def test_placement_counters_and_a_shared_expert():
    x, ids = torch.ones(2, 256, dtype=torch.bfloat16), torch.tensor([[0, 1, -1], [0, 5, -1]])
    with Group(small(shared_expert=True)) as group:
        assert group.placement == [[0, 1, 2, 6], [3, 4, 5, 6]]
        group.set_placement(torch.tensor([[5, 4, 3, 6], [2, 1, 0, 6]]))
        arrivals = group.dispatch(x, ids, shared_weights=torch.tensor([0.5, 4.0]))
        assert group.combine(arrivals.rows)[:, 0].tolist() == [2.5, 6]
        served = [[0, 0, 0, 0, 0, 2, 2], [4, 2, 0, 0, 0, 0, 2]]
        assert group.counters().expert_rows == served[group.rank]
        group.reset_counters()
        assert not any(group.counters().expert_rows)
        with refused("2 rows, one a rank, of 4"):
            group.set_placement([[0, 1, 2], [3, 4, 5]])


@ranks.on(2)
def test_a_placement_may_be_a_flat_array():
    layers = np.array([[0, 1, 2, 3, 3, 4, 5, 0], [5, 4, 3, 2, 2, 1, 0, 5]], np.int32)
    with Group(small(placement=layers[0])) as group:
        assert group.placement == layers[0].reshape(2, 4).tolist()
        group.set_placement(layers[1])
        assert group.placement == layers[1].reshape(2, 4).tolist()
        with refused("2 rows, one a rank, of 4"):
            group.set_placement(layers[1, :7])


@ranks.on(1)
def test_a_wrong_tensor_is_named_and_nothing_is_sent():
    (batch,) = batches = draw(counts=(4,))
    x, ids, weights = batch
    group = Group(SMALL)
    out = group.new_arrivals()
    for words, changes in {
        "x has dtype torch.float32, and must have torch.bfloat16": {"x": x.float()},
        r"x has shape \[4, 128\], and must have \[4, 256\]": {"x": x[:, :128].contiguous()},
        "x has shape .* two dimensions": {"x": x[None]},
        r"x has strides \[1, 4\]": {"x": x.T.contiguous().T},
        "x is on device meta, but the group is on cpu": {"x": x.to("meta")},
        "x has layout torch.sparse_coo": {"x": x.to_sparse()},
        "x has 12 tokens, but the group's max_tokens is 8": {"x": x.repeat(3, 1)},
        "requires grad, and a call with `out`": {"x": x.clone().requires_grad_(), "out": out},
        "ids is list, and must be a tensor": {"ids": ids.tolist()},
        "ids has dtype torch.int16": {"ids": ids.short()},
        r"ids has shape \[3, 3\]": {"ids": ids[:3]},
        "weights has dtype torch.bfloat16": {"weights": weights.bfloat16()},
        "scales are given": {"scales": weights},
        "no shared_expert": {"shared_weights": weights[:, 0]},
        "out is Tensor": {"out": out.rows},
        "out.origins has shape": {"out": dataclasses.replace(out, origins=out.origins[1:])},
        "out overlaps x": {"x": out.rows[1:5], "out": out},
    }.items():
        with refused(words):
            group.dispatch(**{**batch._asdict(), **changes})
    with refused("no round is due"):
        group.combine(out.rows)

    results = serve(group, group.dispatch(x, ids, weights, out=out), batches)
    arrived = int(out.slot_rows.sum())
    for words, changes in {
        f"results has {arrived - 1} rows.* {arrived}": {"results": results[: arrived - 1]},
        "results has dtype torch.float16": {"results": results.half()},
        r"out has shape \[3, 256\], and must have \[4, 256\]": {"out": x[:3].clone()},
        "out overlaps results": {"out": results[:4]},
        "dedup": {"weights": weights},
    }.items():
        with refused(words):
            group.combine(**{"results": results, **changes})
    reference.assert_sums(group.combine(results[:arrived]), batch, roundings=2)
    group.close()
    group.close()
    with refused("closed"):
        group.dispatch(x, ids)


def test_a_wrong_config_is_named():
    for words, changes in {
        "dtype is torch.float32": {"dtype": torch.float32},
        "sync is 'quick', and must be one of None, 'barrier'": {"sync": "quick"},
        "hidden is 4294967552": {"hidden": 2**32 + 256},
        "topk is 2.5": {"topk": 2.5},
        "topk is 0": {"topk": 0},
        "unknown protocol": {"protocol": "fast"},
        "needs payload 'fp8'": {"scale_layout": "column"},
        "the placement must have 2 rows": {"placement": [0, 1]},
    }.items():
        with refused(words):
            small(**changes).sizes(2)
    with refused("init_process_group"):
        Group(SMALL)
    with refused("the device is meta"):
        SMALL.sizes(2, "meta")


@ranks.on(2)
def test_a_failed_set_up_raises_on_every_rank():
    rank = dist.get_rank()
    with refused("ranks differ in hidden"):
        Group(small(hidden=128 << rank))
    with refused("^topk is 0" if rank else "rank 1 could not join the group: topk is 0"):
        Group(small(topk=1 - rank))
    with refused("^the device is meta" if rank else "rank 1 could not join .* device is meta"):
        Group(SMALL, device="meta" if rank else "cpu")


@ranks.on(3)
def test_a_group_may_be_some_of_the_ranks():
    two = dist.new_group([1, 2])
    if dist.get_rank() == 0:
        with refused("not a process group that this rank belongs to"):
            Group(SMALL, two)
        return
    batches = draw()
    with Group(SMALL, two) as group:
        arrivals = group.dispatch(*batches[group.rank])
        sums = group.combine(serve(group, arrivals, batches))
    reference.assert_sums(sums, batches[dist.get_rank() - 1], roundings=2)


@ranks.on(1)
def test_a_bad_id_spares_the_round_and_an_overflow_breaks_the_group():
    x = torch.ones(1, 256, dtype=torch.bfloat16)
    with Group(SMALL) as group:
        with refused("token 0", ubep.BadId) as caught:
            group.dispatch(x, torch.tensor([[0, 2**32 + 1, 2]]))
        assert group.combine(caught.value.arrivals.rows)[0, 0] == 2
        with refused("3 rows", ubep.Overflow):
            group.dispatch(x, torch.tensor([[0, 1, 2]]), out=group.new_arrivals(2))
        with refused("earlier call", ubep.Broken):
            group.combine(x)


@ranks.on(2)
def test_a_wait_frees_the_gil_and_ends_by_naming_the_rank():
    group, seen = Group(small(timeout_ms=400)), []

    def meanwhile():
        while not seen:
            time.sleep(0.01)
            try:
                group.poll()
            except ubep.Error as error:
                seen.append(str(error))

    if group.rank == 0:
        thread = threading.Thread(target=meanwhile, daemon=True)
        thread.start()
        with refused("waiting for rank 1", ubep.Timeout):
            group.dispatch(*draw()[0])
        thread.join()
        assert "another thread is in a call" in seen[0]
        assert group.counters().missing == [1]


@ranks.on(2)
def test_ctrl_c_in_a_call_ends_the_group():
    group, batch = Group(SMALL), draw()[dist.get_rank()]

    def interrupt_once_in_the_call():
        while not group._member._lock.locked():
            time.sleep(0.001)
        time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        dist.barrier()

    if group.rank == 1:
        dist.barrier()
        group.dispatch(*batch)
        return
    signal.signal(signal.SIGINT, signal.default_int_handler)
    thread = threading.Thread(target=interrupt_once_in_the_call)
    thread.start()
    with pytest.raises(KeyboardInterrupt):
        group.dispatch(*batch)
    thread.join()
    # The library has that round, and would write its 8 sums into the output of this one's 1.
    with refused("make a new group", ubep.Broken):
        group.dispatch(batch.x[:1], batch.ids[:1])


@ranks.on(1)
def test_a_forked_child_is_refused_and_leaves_the_group_alone():
    (batch,) = batches = draw(counts=(4,))
    group = Group(small(lanes=2))
    if (child := os.fork()) == 0:
        try:
            group.dispatch(*batch)
        except ubep.BadInput as error:
            os._exit("fork" not in str(error))
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    reference.assert_sums(
        group.combine(serve(group, group.dispatch(*batch), batches)), batch, roundings=2
    )
