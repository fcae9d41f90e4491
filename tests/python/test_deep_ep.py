"""ubep.deep_ep against plain PyTorch, called as vLLM and SGLang call DeepEP."""

import os
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")

import moe_reference as reference
import ranks
import torch.distributed as dist

import ubep
from ubep.deep_ep import Buffer, Config

TOKENS, HIDDEN, TOPK, EXPERTS = 8, 1024, 4, 8


def draw(seed, counts=None):
    counts = counts or [(TOKENS, 0, 5, 1)[(seed + r) % 4] for r in range(dist.get_world_size())]
    return reference.draw(seed, counts, HIDDEN, TOPK, EXPERTS)


def local_experts():
    each = EXPERTS // dist.get_world_size()
    return range(dist.get_rank() * each, (dist.get_rank() + 1) * each)


def make_buffer():
    size = dist.get_world_size()
    return Buffer(
        group=dist.group.WORLD,
        num_nvl_bytes=Buffer.get_dispatch_config(size).get_nvl_buffer_size_hint(2 * HIDDEN, size),
        num_rdma_bytes=Buffer.get_low_latency_rdma_size_hint(TOKENS, HIDDEN, size, EXPERTS),
        low_latency_mode=True,
        num_qps_per_rank=EXPERTS // size,
        allow_nvlink_for_low_latency_mode=True,
        allow_mnnvl=False,
        explicitly_destroy=True,
        enable_shrink=False,
    )


def unpacked(words):
    return torch.exp2(words.contiguous().view(torch.uint8).float() - 127)


def serve(received, counts, batches, round_scale=False, use_ue8m0=False):
    """Checks a low-latency dispatch, and runs the experts. Their padding is NaN."""
    rows, scales = received if isinstance(received, tuple) else (received, None)
    slots, height = len(local_experts()), dist.get_world_size() * TOKENS
    assert rows.shape == (slots, height, HIDDEN) and rows.is_contiguous()
    assert counts.dtype == torch.int32
    if scales is not None:
        columns = HIDDEN // (512 if use_ue8m0 else 128)
        assert scales.dtype == (torch.int32 if use_ue8m0 else torch.float32)
        assert scales.shape == (slots, height, columns)
        assert scales.stride() == (height * columns, 1, height)
        scales = unpacked(scales) if use_ue8m0 else scales
    results = torch.full(rows.shape, torch.nan, dtype=torch.bfloat16)
    for slot, expert in enumerate(local_experts()):
        expected = reference.rows_for(batches, expert)
        count = len(expected)
        assert counts[slot] == count
        if scales is None:
            assert reference.same_bits(rows[slot, :count], expected)
        else:
            codes, expected_scales = reference.to_fp8(expected, round_scale)
            assert reference.same_bits(rows[slot, :count], codes)
            assert reference.same_bits(scales[slot, :count], expected_scales)
            expected = reference.from_fp8(rows[slot, :count], scales[slot, :count])
        results[slot, :count] = reference.run_expert(expert, expected)
    return results


def decode(buffer, batches, use_fp8=False, hooks=False, **scaling):
    x, ids, weights = batch = batches[buffer.rank]
    timing = {"async_finish": not hooks, "return_recv_hook": hooks}
    received, counts, handle, event, hook = buffer.low_latency_dispatch(
        x, ids.int() if hooks else ids, TOKENS, EXPERTS, use_fp8=use_fp8, **scaling, **timing
    )
    hook() if hooks else event.current_stream_wait()
    results = serve(received, counts, batches, **scaling)
    out = torch.full_like(x, torch.nan) if hooks else None
    sums, event, hook = buffer.low_latency_combine(
        x=results, topk_idx=ids, topk_weights=weights, handle=handle, out=out, **timing
    )
    hook() if hooks else event.current_stream_wait()
    assert sums is out or not hooks
    if use_fp8:
        x = reference.from_fp8(*reference.to_fp8(x, scaling.get("round_scale")))
    reference.assert_sums(sums, batch, x)


@pytest.mark.parametrize("size", [2, 4])
def test_decoding_agrees_with_plain_pytorch(size):
    def play():
        buffer = make_buffer()
        for seed in range(4):
            hooks = seed >= 2
            decode(buffer, draw(seed), False, hooks)
            decode(buffer, draw(seed), True, hooks)
            decode(buffer, draw(seed), True, hooks, round_scale=True)
            decode(buffer, draw(seed), True, hooks, round_scale=True, use_ue8m0=True)
        crowd = [b._replace(ids=torch.zeros_like(b.ids)) for b in draw(0, [TOKENS] * size)]
        decode(buffer, crowd, True)
        buffer.destroy()

    ranks.run(size, play)


@ranks.on(2)
def test_two_batches_overlap_through_hooks():
    buffer, rounds = make_buffer(), [draw(2), draw(3)]
    totals = torch.ones(len(local_experts()), dtype=torch.int32)
    sent = [
        buffer.low_latency_dispatch(
            *batches[buffer.rank][:2], TOKENS, EXPERTS, totals, use_fp8=False, return_recv_hook=True
        )
        for batches in rounds
    ]
    _, ids, weights = rounds[0][buffer.rank]
    with pytest.raises(ubep.BadInput, match="hook"):
        buffer.low_latency_combine(sent[0][0], ids, weights, sent[0][2])
    sent[1][4](), sent[0][4](), sent[1][4]()
    assert torch.equal(totals, 1 + sent[0][1] + sent[1][1])
    with pytest.raises(ubep.Unsupported, match="older `handle`"):
        buffer.low_latency_combine(sent[1][0], ids, weights, sent[1][2])

    combined = []
    for batches, (received, counts, handle, _, _) in zip(rounds, sent, strict=True):
        _, ids, weights = batches[buffer.rank]
        buffer.get_next_low_latency_combine_buffer(handle).copy_(serve(received, counts, batches))
        # Only the hook holds on to these weights, and the whole call must first run it.
        combined.append(
            buffer.low_latency_combine(
                received,
                ids,
                weights.clone(),
                handle,
                zero_copy=True,
                return_recv_hook=not combined,
            )
        )
    for batches, (sums, _, _) in zip(rounds, combined, strict=True):
        reference.assert_sums(sums, batches[buffer.rank])


def begin_prefill(buffer, batches, use_fp8=False, alignment=1):
    """Checks the layout and the dispatch. Gives a function that combines, and checks that."""
    x, ids, weights = batch = batches[buffer.rank]
    experts, each = local_experts(), len(local_experts())
    per_rank, per_host, per_expert, in_rank, event = buffer.get_dispatch_layout(
        ids,
        EXPERTS,
        previous_event=Buffer.capture(),
        async_finish=True,
        allocate_on_comm_stream=True,
    )
    expected = torch.stack([(ids // each == r).any(1) for r in range(buffer.group_size)], 1)
    assert torch.equal(in_rank, expected) and per_host is None
    assert reference.same_bits(per_rank, expected.sum(0).int())
    assert per_expert.tolist() == [len(reference.rows_for([batch], e)) for e in range(EXPERTS)]

    codes, scales = reference.to_fp8(x)
    received, slots, shares, counts, handle, event = buffer.dispatch(
        (codes, scales.T.contiguous().T) if use_fp8 else x,
        topk_idx=ids,
        topk_weights=weights,
        num_tokens_per_rank=per_rank,
        num_tokens_per_rdma_rank=per_host,
        is_token_in_rank=in_rank,
        num_tokens_per_expert=per_expert,
        previous_event=event,
        expert_alignment=alignment,
        config=Config(24, 8, 256),
    )
    assert event.event is None
    everyone = reference.Batch(*map(torch.cat, zip(*batches, strict=True)))
    here = (everyone.ids // each == buffer.rank).any(1)
    if use_fp8:
        assert all(map(reference.same_bits, received, reference.to_fp8(everyone.x[here])))
        received, x = reference.from_fp8(*received), reference.from_fp8(codes, scales)
    else:
        assert reference.same_bits(received, everyone.x[here])
    assert slots.dtype == torch.int64 and slots.shape == shares.shape == (len(received), TOPK)
    assert ((slots == -1) | (slots + experts[0] == everyone.ids[here])).all()
    assert not shares[slots == -1].any()
    sizes = [len(reference.rows_for(batches, expert)) for expert in experts]
    assert counts == [-(-size // alignment) * alignment for size in sizes]

    def finish():
        results = torch.zeros(received.shape)
        for slot, expert in enumerate(experts):
            results += (shares * (slots == slot)).sum(1, True) * reference.run_expert(
                expert, received
            )
        sums, _, event = buffer.combine(results.bfloat16(), handle, async_finish=True)
        with event:
            pass
        reference.assert_sums(sums, batch, x, roundings=2)

    return finish


@pytest.mark.parametrize("size", [2, 4])
def test_prefill_agrees_with_plain_pytorch_between_decodes(size):
    def play():
        buffer = make_buffer()
        for seed in range(3):
            begin_prefill(buffer, draw(seed), use_fp8=seed == 1, alignment=4**seed)()
            buffer.clean_low_latency_buffer(TOKENS, HIDDEN, EXPERTS)
            decode(buffer, draw(seed))
        begin_prefill(buffer, draw(0, [0] * size))()
        begin_prefill(buffer, [b._replace(ids=b.ids.clamp(max=1)) for b in draw(0)])()
        buffer.destroy()

    ranks.run(size, play)


@ranks.on(2)
def test_prefill_outgrows_its_window_with_a_round_in_flight():
    def windows():
        with open("/proc/self/maps") as maps:
            return len({line.split()[4] for line in maps if "memfd:ubep" in line})

    buffer = make_buffer()
    first = begin_prefill(buffer, draw(0))
    second = begin_prefill(buffer, draw(1, [3, 300]))
    assert windows() == 4
    first(), second()
    assert windows() == 2
    begin_prefill(buffer, draw(2, [520, 1]))()
    assert windows() == 2
    buffer.destroy()
    assert windows() == 0


@ranks.on(1)
def test_what_is_lacking_is_refused_by_name():
    def lacks(name):
        return pytest.raises(ubep.Unsupported, match=f"`{name}`")

    x, ids, weights = draw(0)[0]
    for options in [
        {"enable_shrink": True},
        {"comm": object()},
        {"allow_nvlink_for_low_latency_mode": False},
    ]:
        with lacks(*options):
            Buffer(dist.group.WORLD, **options)
    buffer = make_buffer()
    for options in [
        {"use_nvfp4": True},
        {"x_global_scale": x},
        {"dispatch_wait_recv_cost_stats": x},
    ]:
        with lacks(*options):
            buffer.low_latency_dispatch(x, ids, TOKENS, EXPERTS, **options)
    rows, _, handle, _, _ = buffer.low_latency_dispatch(x, ids, TOKENS, EXPERTS, use_fp8=False)
    for options in [{"use_logfmt": True}, {"overlap": True}, {"combine_wait_recv_cost_stats": x}]:
        with lacks(*options):
            buffer.low_latency_combine(rows, ids, weights, handle, **options)
    buffer.low_latency_combine(rows, ids, weights, handle, overlap=False)
    with lacks("handle"):
        buffer.low_latency_combine(rows, ids, weights, handle)
    for options in [{"handle": handle}, {"num_worst_tokens": 8}, {"topk_idx": None}]:
        with lacks(*options):
            buffer.dispatch(x, **{"topk_idx": ids, "topk_weights": weights, **options})
    for options in [{"bias": x}, {"topk_weights": weights}]:
        with lacks(*options):
            buffer.combine(x, handle, **options)
    with lacks("low_latency_query_mask_buffer"):
        buffer.low_latency_query_mask_buffer(ids)


@ranks.on(2)
def test_bad_input_is_named():
    def refused(words, kind=ubep.BadInput):
        return pytest.raises(kind, match=words)

    buffer = make_buffer()
    x, ids, weights = draw(0, [TOKENS, TOKENS])[buffer.rank]
    with refused("multiple of the 2 ranks"):
        buffer.low_latency_dispatch(x, ids, TOKENS, 7)
    with refused("8 tokens.* is 4"):
        buffer.low_latency_dispatch(x, ids, 4, EXPERTS)
    with refused("use_ue8m0 needs round_scale"):
        buffer.low_latency_dispatch(x, ids, TOKENS, EXPERTS, use_ue8m0=True)
    with refused("topk_idx has dtype"):
        buffer.low_latency_dispatch(x, ids.float(), TOKENS, EXPERTS)

    rows, _, handle, _, _ = buffer.low_latency_dispatch(x, ids, TOKENS, EXPERTS, use_fp8=False)
    with refused("topk_weights has dtype"):
        buffer.low_latency_combine(rows, ids, weights.half(), handle, return_recv_hook=True)
    with refused(r"x has shape \[3, 16, 1024\]"):
        buffer.low_latency_combine(rows[1:], ids, weights, handle, return_recv_hook=True)
    with refused("out has shape"):
        buffer.low_latency_combine(rows, ids, weights, handle, out=x[1:], return_recv_hook=True)
    with refused("out overlaps x"):
        buffer.low_latency_combine(rows, ids, weights, handle, out=rows[0, :TOKENS])
    with refused("topk_idx has shape"):
        buffer.low_latency_dispatch(x, ids[1:], TOKENS, EXPERTS, use_fp8=False)
    with refused("x has strides"):
        buffer.low_latency_dispatch(x.T.contiguous().T, ids, TOKENS, EXPERTS, use_fp8=False)
    with refused("not one that dispatch gave"):
        buffer.combine(x, handle)
    buffer.low_latency_combine(rows, ids, weights, handle)
    with refused("token 0", ubep.BadId):
        buffer.low_latency_dispatch(x, ids + 99, TOKENS, EXPERTS, use_fp8=False)
    with refused("earlier call", ubep.Broken):
        buffer.low_latency_dispatch(x, ids, TOKENS, EXPERTS, use_fp8=False)

    per_rank, _, per_expert, in_rank, _ = buffer.get_dispatch_layout(ids, EXPERTS)
    narrowed = x[:, : 512 << buffer.rank].contiguous()
    with refused(r"ranks differ in the hidden size: they have \[512, 1024\]"):
        buffer.dispatch(narrowed, None, per_rank, None, in_rank, per_expert, ids, weights)
    with refused("num_tokens_per_rank is not that of topk_idx"):
        buffer.dispatch(x, None, per_rank + 1, None, in_rank, per_expert, ids, weights)
    buffer.destroy()
    with refused("destroyed"):
        buffer.low_latency_dispatch(x, ids, TOKENS, EXPERTS)


def test_an_engine_imports_it_as_deep_ep():
    def python(*arguments, **environment):
        command = [sys.executable, *arguments]
        return subprocess.check_output(
            command, text=True, timeout=120, env=os.environ | environment
        )

    folder = python("-m", "ubep.stand_ins").strip()
    path = os.pathsep.join([folder, os.environ.get("PYTHONPATH", "")])
    program = "import deep_ep as d; print(d.Buffer.__module__, hasattr(d, 'ElasticBuffer'))"
    assert python("-c", program, PYTHONPATH=path) == "ubep.deep_ep.buffer False\n"
