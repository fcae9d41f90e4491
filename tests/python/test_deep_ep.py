"""DeepEP's V1 interface against plain PyTorch, called as the engines and its own tests call it."""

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


def with_topk(batches, *widths):
    """Each rank's picks, cut or repeated to its width."""
    return [
        b._replace(
            ids=b.ids.repeat(1, 8)[:, :k].clone(), weights=b.weights.repeat(1, 8)[:, :k].clone()
        )
        for b, k in zip(batches, widths, strict=True)
    ]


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


def serve(received, counts, batches, round_scale=False, use_ue8m0=False, cap=TOKENS):
    """Checks a low-latency dispatch, and runs the experts. Their padding is NaN."""
    rows, scales = received if isinstance(received, tuple) else (received, None)
    slots, height = len(local_experts()), dist.get_world_size() * cap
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


def decode(buffer, batches, use_fp8=False, hooks=False, cap=TOKENS, **scaling):
    x, ids, weights = batch = batches[buffer.rank]
    timing = {"async_finish": not hooks, "return_recv_hook": hooks}
    received, counts, handle, event, hook = buffer.low_latency_dispatch(
        x, ids.int() if hooks else ids, cap, EXPERTS, use_fp8=use_fp8, **scaling, **timing
    )
    hook() if hooks else event.current_stream_wait()
    results = serve(received, counts, batches, cap=cap, **scaling)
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


@pytest.mark.parametrize("hooks", [False, True])
@ranks.on(2)
def test_the_sum_is_over_the_picks_that_the_combine_is_given(hooks):
    buffer, batches = make_buffer(), draw(5, [TOKENS, TOKENS])
    x, ids, weights = batch = batches[buffer.rank]

    def combined(ids_now, weights_now, spoilt=()):
        rows, counts, handle, _, _ = buffer.low_latency_dispatch(
            x, ids, TOKENS, EXPERTS, use_fp8=False
        )
        results = serve(rows, counts, batches)
        results[[slot for slot, e in enumerate(local_experts()) if e in spoilt]] = torch.nan
        sums, _, hook = buffer.low_latency_combine(
            results, ids_now.clone(), weights_now.clone(), handle, return_recv_hook=hooks
        )
        if hooks:
            hook()
        return sums

    # Experts 1 and 6 are on different ranks. Neither their rows nor their weights may be used.
    is_dropped = (ids == 1) | (ids == 6)
    assert (ids == 1).any() and (ids == 6).any()
    fewer = batch._replace(ids=ids.masked_fill(is_dropped, -1))
    unusable = weights.masked_fill(fewer.ids < 0, torch.nan)
    reference.assert_sums(combined(fewer.ids, unusable, spoilt=(1, 6)), fewer)
    assert not combined(torch.full_like(ids, -1), weights, spoilt=range(EXPERTS)).any()

    first_dropped = ids.int().index_fill(1, torch.tensor(0), -1)
    for changed in [
        batch._replace(ids=first_dropped),
        batch._replace(ids=ids.flip(1)),
        with_topk([batch], 2)[0],
    ]:
        reference.assert_sums(combined(changed.ids, changed.weights), changed)

    never_sent = ids.clone()
    never_sent[2, 0] = 3  # that token picked nothing
    assert combined(never_sent, weights).isnan().all(1).tolist() == [t == 2 for t in range(TOKENS)]


@pytest.mark.parametrize("use_fp8", [False, True])
@pytest.mark.parametrize("hooks", [False, True])
@ranks.on(2)
def test_a_decode_is_combined_late_twice_or_never(hooks, use_fp8):
    buffer, sent = make_buffer(), []
    for batches in (draw(seed, [TOKENS, seed]) for seed in range(5)):
        x, ids, _ = batches[buffer.rank]
        received, counts, handle, _, hook = buffer.low_latency_dispatch(
            x, ids, TOKENS, EXPERTS, use_fp8=use_fp8, return_recv_hook=hooks
        )
        if hooks:
            hook()
        x = reference.from_fp8(*reference.to_fp8(x)) if use_fp8 else x
        sent.append((serve(received, counts, batches), batches[buffer.rank], x, handle))

    def combined(results, ids, weights, handle):
        sums, _, hook = buffer.low_latency_combine(
            results, ids, weights, handle, return_recv_hook=hooks
        )
        if hooks:
            hook()
        return sums

    for results, batch, x, handle in (sent[number] for number in (4, 4, 1, 3, 1)):
        reference.assert_sums(combined(results, *batch[1:], handle), batch, x)
    fewer = batch._replace(ids=batch.ids.masked_fill(batch.ids % 3 == 0, -1))
    reference.assert_sums(combined(results, *fewer[1:], handle), fewer, x)
    never_sent = batch.ids.clone()
    never_sent[2:3, 0] = 3  # that token picked nothing
    is_nan = combined(results, never_sent, batch.weights, handle).isnan().all(1)
    assert is_nan.tolist() == [token == 2 for token in range(len(x))]
    decode(buffer, draw(0), use_fp8)
    assert len(ranks.windows()) == 2


@ranks.on(2)
def test_a_rank_that_skips_a_combine_gives_its_peer_nan_and_no_stale_sums():
    buffer, x, ids = make_buffer(), draw(0, [4, 4])[0].x, torch.tensor([[0, EXPERTS - 1]] * 4)
    sent = [buffer.low_latency_dispatch(x, ids, 4, EXPERTS, use_fp8=False) for _ in range(2)]
    for rows, _, handle, _, _ in sent[buffer.rank :]:
        sums, _, _ = buffer.low_latency_combine(rows, ids, torch.ones(4, 2), handle)
        assert torch.equal(sums, 2 * x) if handle is sent[1][2] else sums.isnan().all()


@ranks.on(4)
def test_a_decode_handle_has_each_rows_token_and_each_sources_range():
    buffer, batches = make_buffer(), draw(0)
    x, ids, _ = batches[buffer.rank]
    _, counts, handle, _, _ = buffer.low_latency_dispatch(x, ids, TOKENS, EXPERTS)
    tokens, ranges, *shape = handle
    assert shape == [TOKENS, HIDDEN, EXPERTS]
    assert (tokens.dtype, ranges.dtype) == (torch.int32, torch.int64)
    for slot, expert in enumerate(local_experts()):
        for batch, packed in zip(batches, ranges[slot].tolist(), strict=True):
            first, count = divmod(packed, 1 << 32)
            expected = (batch.ids == expert).any(1).nonzero().flatten()
            assert tokens[slot, first : first + count].tolist() == expected.tolist()
        assert first + count == counts[slot]


@pytest.mark.parametrize("scale_shape", [(), (1,), (EXPERTS,)])
@ranks.on(2)
def test_nvfp4_arrives_as_the_engines_grouped_gemm_takes_it(scale_shape):
    buffer, scale, slots = make_buffer(), torch.full(scale_shape, 3.0), len(local_experts())
    for cap, height in [(128, 256), (TOKENS, 128)]:
        batches = draw(cap, [TOKENS, 3])
        x, ids, weights = batch = batches[buffer.rank]
        (codes, tiles), counts, handle, _, hook = buffer.low_latency_dispatch(
            x, ids, cap, EXPERTS, return_recv_hook=True, use_nvfp4=True, x_global_scale=scale
        )
        hook()
        assert codes.shape == (height, HIDDEN // 2, slots) and codes.dtype == torch.uint8
        assert tiles.shape == (32, 4, height // 128, 4, HIDDEN // 64, slots)
        assert codes.permute(2, 0, 1).is_contiguous()
        assert tiles.permute(5, 2, 4, 0, 1, 3).is_contiguous()
        scales = tiles.permute(5, 2, 1, 0, 4, 3).reshape(slots, height, HIDDEN // 16)
        results = torch.full((slots, height, HIDDEN), torch.nan, dtype=torch.bfloat16)
        for slot, expert in enumerate(local_experts()):
            rows = reference.rows_for(batches, expert)
            expected_codes, expected_scales = reference.to_nvfp4(rows, 3.0)
            assert counts[slot] == len(rows)
            assert torch.equal(codes[: len(rows), :, slot], expected_codes.view(torch.uint8))
            assert reference.same_bits(scales[slot, : len(rows)], expected_scales)
            results[slot, : len(rows)] = reference.run_expert(expert, rows)
        reference.assert_sums(buffer.low_latency_combine(results, ids, weights, handle)[0], batch)


@ranks.on(2)
def test_caps_that_change_share_one_window():
    buffer = make_buffer()
    for cap in [*range(1, 129, 3), 128, 5, 1, 77]:
        decode(buffer, draw(cap, [min(cap, 9), cap % 2]), hooks=cap % 3 == 0, cap=cap)
        assert len(ranks.windows()) == 2  # its own, and its peer's
    assert max(ranks.windows()) <= 2 * Buffer.get_low_latency_rdma_size_hint(
        128, HIDDEN, 2, EXPERTS
    )
    for scaling in [{}, {"round_scale": True, "use_ue8m0": True}]:
        buffer.destroy()
        buffer = make_buffer()
        for cap in [4, 12, 2, 8]:
            decode(buffer, draw(cap, [cap, 1]), use_fp8=True, cap=cap, **scaling)
        assert len(ranks.windows()) == 2


@pytest.mark.parametrize("second", [(3, TOPK, TOPK), (20, TOPK, TOPK), (8, 6, 0)])
@ranks.on(2)
def test_the_cap_or_top_k_changes_with_a_round_in_flight(second):
    buffer, (cap, *widths) = make_buffer(), second
    rounds = [(TOKENS, draw(0, [8, 4])), (cap, with_topk(draw(1, [cap, 0]), *widths))]
    sent = [
        buffer.low_latency_dispatch(
            *batches[buffer.rank][:2], cap, EXPERTS, use_fp8=False, return_recv_hook=True
        )
        for cap, batches in rounds
    ]
    combined = []
    for (cap, batches), (rows, counts, handle, _, hook) in zip(rounds, sent, strict=True):
        hook()
        results = buffer.get_next_low_latency_combine_buffer(handle)
        assert results.shape == rows.shape
        results.copy_(serve(rows, counts, batches, cap=cap))
        _, ids, weights = batches[buffer.rank]
        combined.append(
            buffer.low_latency_combine(
                rows, ids, weights, handle, zero_copy=True, return_recv_hook=True
            )
        )
    for (_, batches), (sums, _, hook) in zip(rounds, combined, strict=True):
        hook()
        reference.assert_sums(sums, batches[buffer.rank])
    assert len(ranks.windows()) == 2


@pytest.mark.parametrize("hooks", [False, True])
@pytest.mark.parametrize(
    "calls",
    [
        # Each rank's tokens, and its top-k.
        [([5, 0], [4, 0]), ([5, 0], [4, 1]), ([0, 5], [9, 4]), ([3, 3], [4, 4]), ([0, 0], [0, 7])],
        [([0, 5], [30, 4]), ([2, 5], [4, 4])],
        [([0, 0], [0, 0]), ([0, 0], [1, 0]), ([5, 0], [4, 0]), ([5, 2], [4, 4])],
        [([0, 0], [4, 4]), ([5, 0], [4, 4]), ([5, 2], [4, 4])],
        [([5, 5], [2, 2]), ([5, 0], [4, 4]), ([0, 5], [0, 6]), ([5, 5], [7, 7]), ([5, 0], [2, 2])],
        [([5, 5], [2, 4]), ([5, 5], [3, 1])],
    ],
)
@ranks.on(2)
def test_decoding_shares_a_window_between_top_k_widths_and_empty_ranks(calls, hooks):
    buffer = make_buffer()
    for seed, (counts, widths) in enumerate(calls):
        decode(buffer, with_topk(draw(seed, counts), *widths), hooks=hooks)
        assert len(ranks.windows()) == 2


@pytest.mark.parametrize("hooks", [False, True])
@pytest.mark.parametrize("packed", [torch.uint8, torch.bfloat16])
@ranks.on(2)
def test_decoding_dispatches_packed_rows_and_combines_wider_results(packed, hooks):
    buffer = make_buffer()

    def begin(seed, cap, counts):
        batch = draw(seed, counts)[buffer.rank]
        values, ids = (batch.x.float().abs() % 16).to(torch.uint8), batch.ids.clone()
        rows, _, handle, _, hook = buffer.low_latency_dispatch(
            (values[:, ::2] | values[:, 1::2] << 4).view(packed),
            ids,
            cap,
            EXPERTS,
            use_fp8=False,
            return_recv_hook=hooks,
        )
        ids[:, 0] = -1  # the caller's again

        def finish(width=HIDDEN):
            if hooks:
                hook()
            codes = rows.view(torch.uint8)
            nibbles = torch.stack([codes & 15, codes >> 4], 3).flatten(2).bfloat16()
            results = torch.stack(list(map(reference.run_expert, local_experts(), nibbles)))
            sums, _, last_hook = buffer.low_latency_combine(
                results[..., :width].contiguous(),
                ids,
                batch.weights,
                handle,
                return_recv_hook=hooks,
            )
            if hooks:
                last_hook()
            reference.assert_sums(sums, batch._replace(ids=ids), values)

        return finish

    first, second = begin(0, 8, [8, 5]), begin(1, 20 if hooks else 8, [0, 7])
    first()
    third = begin(2, 6, [6, 0])
    second(), third()
    assert len(ranks.windows()) == 2
    last = begin(3, 50, [30, 8])
    with pytest.raises(ubep.BadInput, match=r"x has shape .* must have \[4, 100, 1024\]"):
        last(width=128)
    last()
    assert len(ranks.windows()) == 2


def layout_of(buffer, ids, experts=EXPERTS):
    per_rank, _, per_expert, in_rank, _ = buffer.get_dispatch_layout(ids, experts)
    return {
        "num_tokens_per_rank": per_rank,
        "num_tokens_per_expert": per_expert,
        "is_token_in_rank": in_rank,
    }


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
    senders = [each for each in batches if len(each.x)] or [batch]
    everyone = reference.Batch(*map(torch.cat, zip(*senders, strict=True)))
    here = (everyone.ids // each == buffer.rank).any(1)
    if use_fp8:
        assert all(map(reference.same_bits, received, reference.to_fp8(everyone.x[here])))
        received, x = reference.from_fp8(*received), reference.from_fp8(codes, scales)
    else:
        assert reference.same_bits(received, everyone.x[here])
    assert slots.dtype == torch.int64 and slots.shape == shares.shape == (
        len(received),
        everyone.ids.shape[1],
    )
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


def arriving(batches):
    """All ranks' batches as one, and which of its tokens come here."""
    everyone = reference.Batch(*map(torch.cat, zip(*batches, strict=True)))
    return everyone, (everyone.ids // len(local_experts()) == dist.get_rank()).any(1)


@pytest.mark.parametrize("with_topk", [False, True])
@ranks.on(4)
def test_a_prefill_handle_serves_further_dispatches_and_any_combines(with_topk):
    buffer, batches = make_buffer(), draw(0)
    (x, ids, weights), (everyone, here) = batches[buffer.rank], arriving(batches)
    layout = layout_of(buffer, ids)
    picks = {"topk_idx": ids, "topk_weights": weights} if with_topk else {}
    assert Buffer.is_sm90_compiled()
    buffer.dispatch(x, **layout, **picks)  # which is never combined
    rows, slots, shares, counts, handle, _ = buffer.dispatch(x, **layout, **picks)
    assert reference.same_bits(rows, everyone.x[here])
    assert (slots is None, shares is None) == (not with_topk, not with_topk)
    assert counts == [len(reference.rows_for(batches, expert)) for expert in local_experts()]
    ends = torch.tensor([len(batch.x) for batch in batches]).cumsum(0)
    assert handle[0][:, buffer.rank].tolist() == [here[:end].sum() for end in ends]

    wider, *nothing, _ = buffer.dispatch(x.float().repeat(1, 2), handle)
    assert torch.equal(wider, rows.float().repeat(1, 2)) and nothing == [None] * 4
    codes = buffer.dispatch(reference.to_fp8(x), handle)[0]
    assert all(map(reference.same_bits, codes, reference.to_fp8(rows)))
    copies, bias = layout["is_token_in_rank"].sum(1, keepdim=True), torch.ones_like(x)
    for given, added in [(None, 0), (bias, 1), ((bias, 2 * bias), 3)]:
        sums, _, _ = buffer.combine(rows, handle, bias=given)
        assert torch.equal(sums, ((x.float() * copies).bfloat16().float() + added).bfloat16())


@pytest.mark.parametrize("hidden", [8, HIDDEN])
@ranks.on(4)
def test_a_prefill_combine_sums_the_rows_of_weights_in_float32(hidden):
    buffer, batches = make_buffer(), draw(0)
    (x, ids, weights), (everyone, here) = batches[buffer.rank], arriving(batches)
    layout = layout_of(buffer, ids)
    rows, _, shares, _, handle, _ = buffer.dispatch(
        x[:, :hidden].contiguous(), topk_idx=ids, topk_weights=weights, **layout
    )
    is_same = ids[:, :, None] == ids[:, None, :]
    merged = (is_same * weights[:, None, :]).sum(2).where(ids >= 0, 0)
    torch.testing.assert_close(buffer.combine(rows, handle, topk_weights=shares)[1], merged)
    # Entries for other ranks' picks count too, as in DeepEP.
    returned = buffer.combine(rows, handle, topk_weights=everyone.weights[here] * 2**buffer.rank)[1]
    gains = (layout["is_token_in_rank"] * 2 ** torch.arange(4)).sum(1, keepdim=True)
    of_first_picks = weights.gather(1, is_same.byte().argmax(2)).where(ids >= 0, weights)
    torch.testing.assert_close(returned, of_first_picks * gains, rtol=3e-7, atol=0)


@ranks.on(2)
def test_a_rank_without_tokens_or_rows_gives_ids_of_no_width():
    buffer, count = make_buffer(), 3 * dist.get_rank()
    x, ids = torch.ones(count, 8).bfloat16(), torch.full((count, 2 * dist.get_rank()), EXPERTS - 1)
    picks = {"topk_idx": ids, "topk_weights": torch.ones(ids.shape), **layout_of(buffer, ids)}
    for worst in (0, 6):
        rows, _, shares, _, handle, _ = buffer.dispatch(x, num_worst_tokens=worst, **picks)
        sums, weights, _ = buffer.combine(rows, handle, topk_weights=shares)
        assert torch.equal(sums, x) and torch.equal(weights, torch.full(ids.shape, 2.0))
    with pytest.raises(ubep.BadInput, match=r"num_worst_tokens: they have \[300, 303\]"):
        buffer.dispatch(x, num_worst_tokens=300 + count, **picks)


@ranks.on(2)
def test_num_worst_tokens_pads_the_output_and_counts_nothing():
    buffer, sent = make_buffer(), []
    for seed in range(4):
        batches = draw(seed)
        (x, ids, weights), (_, here) = batches[buffer.rank], arriving(batches)
        layout = layout_of(buffer, ids) | {"topk_idx": ids, "topk_weights": weights}
        exact = buffer.dispatch(x, **layout)
        *padded, counts, handle, _ = buffer.dispatch(x, num_worst_tokens=2 * TOKENS, **layout)
        for whole, part in zip(padded, exact, strict=False):
            assert len(whole) == 2 * TOKENS and reference.same_bits(whole[: len(part)], part)
        assert counts == [] and padded[1][here.sum() :].eq(-1).all()
        sent.append((padded[0], handle, x * layout["is_token_in_rank"].sum(1, keepdim=True)))
    for rows, handle, expected in (sent[number] for number in (3, 0, 3)):
        assert torch.equal(buffer.combine(rows, handle)[0], expected)


@ranks.on(2)
def test_prefill_outgrows_its_window_with_a_round_in_flight():
    def windows():
        """But for the two small ones, in which ranks tell each other their counts."""
        sizes = ranks.windows()
        assert max(sizes[:2]) <= 1 << 16
        return len(sizes) - 2

    buffer = make_buffer()
    first = begin_prefill(buffer, draw(0))
    second = begin_prefill(buffer, draw(1, [3, 300]))
    assert windows() == 2
    first(), second()
    assert windows() == 2
    begin_prefill(buffer, draw(2, [520, 1]))()
    assert windows() == 2
    buffer.destroy()
    assert not ranks.windows()


@ranks.on(2)
def test_a_long_prefill_streams_through_a_bounded_window():
    """The batch is long but has few rows that travel, to keep the test quick."""
    buffer, tokens, hidden = make_buffer(), 20_000 if dist.get_rank() else 3, 7168
    x = torch.empty(tokens, hidden, dtype=torch.bfloat16)
    ids, weights = torch.full((tokens, TOPK), -1), torch.ones(tokens, TOPK)
    x[::999], ids[::999, 0], ids[::999, 1] = torch.randn(len(x[::999]), hidden), 0, EXPERTS - 1
    per_rank, _, per_expert, in_rank, _ = buffer.get_dispatch_layout(ids, EXPERTS)
    rows, *_, handle, _ = buffer.dispatch(
        x, None, per_rank, None, in_rank, per_expert, ids, weights
    )
    assert len(rows) == 22 and handle.batch.channel.group.sizes.window_tokens < 20_000
    assert max(ranks.windows()) <= 1 << 30
    sums, _, _ = buffer.combine(rows, handle)
    assert torch.equal(sums[::999], 2 * x[::999]) and not sums[1::999].any()


@ranks.on(2)
def test_two_prefills_that_stream_are_in_flight_together():
    buffer = make_buffer()
    for use_fp8 in (False, True):
        first = begin_prefill(buffer, draw(0, [200, 1]), use_fp8=use_fp8)
        second = begin_prefill(buffer, draw(1, [30, 150]), use_fp8=use_fp8)
        second(), first(), second()


@ranks.on(1)
def test_hooks_work_for_a_batch_that_a_default_group_would_stream():
    buffer, tokens, hidden, topk = make_buffer(), 4096, 7168, 16
    default = ubep.torch.Config(
        max_tokens=tokens, hidden=hidden, topk=topk, experts=topk, dedup=False
    )
    assert default.sizes(1).window_tokens < tokens
    x, ids = torch.empty(tokens, hidden, dtype=torch.bfloat16), torch.full((tokens, topk), -1)
    x[-1], ids[-1, 0] = 3, 1
    rows, counts, handle, _, hook = buffer.low_latency_dispatch(
        x, ids, tokens, topk, use_fp8=False, return_recv_hook=True
    )
    hook()
    weights = torch.ones(tokens, topk)
    sums, _, hook = buffer.low_latency_combine(rows, ids, weights, handle, return_recv_hook=True)
    hook()
    assert counts.sum() == 1 and torch.equal(sums[-1], x[-1])


@ranks.on(2)
def test_prefill_takes_any_top_k_from_a_rank_without_tokens():
    buffer = make_buffer()
    for counts, widths in [
        ([5, 0], [TOPK, 0]),
        ([0, 5], [1, TOPK]),
        ([0, 0], [0, 7]),
        ([5, 0], [TOPK, 9]),
    ]:
        begin_prefill(buffer, with_topk(draw(0, counts), *widths))()
        assert len(ranks.windows()) == 4
    begin_prefill(buffer, with_topk(draw(0, [5, 0]), 6, TOPK))()
    begin_prefill(make_buffer(), with_topk(draw(0, [0, 0]), 0, 3))()


@pytest.mark.parametrize(
    "packed", [torch.uint8, torch.float4_e2m1fn_x2, torch.int32, torch.bfloat16]
)
@ranks.on(2)
def test_packed_rows_are_dispatched_and_results_of_another_width_combined(packed):
    buffer, each = make_buffer(), len(local_experts())

    def begin(seed, counts, hidden=HIDDEN, dtype=torch.bfloat16):
        """Values are whole numbers of 4 bits, and a scale for each 16, so sums are exact."""
        batches = draw(seed, counts)
        values = [(batch.x.float().abs() % 16).to(torch.uint8) for batch in batches]
        scales = [(own[:, ::16] % 2 + 1).to(torch.float8_e4m3fn) for own in values]
        own, ids = values[buffer.rank], batches[buffer.rank].ids
        rows = (own[:, ::2] | own[:, 1::2] << 4).view(packed)
        per_rank, _, per_expert, in_rank, _ = buffer.get_dispatch_layout(ids, EXPERTS)
        (rows, row_scales), _, _, _, handle, _ = buffer.dispatch(
            (rows, scales[buffer.rank]), None, per_rank, None, in_rank, per_expert, ids, ids.float()
        )
        ids.fill_(-1)  # the caller's again

        def widened(nibbles, scales):
            return (nibbles * scales.float().repeat_interleave(16, 1))[:, :hidden]

        def finish():
            here = torch.cat([(b.ids // each == buffer.rank).any(1) for b in draw(seed, counts)])
            codes = rows.view(torch.uint8)
            nibbles = torch.stack([codes & 15, codes >> 4], 2).flatten(1)
            assert rows.dtype is packed and torch.equal(nibbles, torch.cat(values)[here])
            results = widened(nibbles, row_scales) * (1 + buffer.rank)
            sums, _, _ = buffer.combine(results.to(dtype), handle)
            gains = (in_rank * torch.tensor([1, 2])).sum(1, keepdim=True)
            assert reference.same_bits(sums, (widened(own, scales[buffer.rank]) * gains).to(dtype))

        return finish

    first, second = begin(0, [8, 5]), begin(1, [0, 7])
    first()
    third = begin(2, [6, 0])
    second(), third()
    settled = ranks.windows()
    assert len(settled) == 4
    begin(3, [8, 8])()
    assert ranks.windows() == settled
    begin(4, [300, 2])()
    begin(5, [4, 4], hidden=192)()
    begin(6, [4, 4], hidden=192, dtype=torch.float16)()
    begin(7, [4, 4])()
    assert len(ranks.windows()) == 4


@ranks.on(1)
def test_what_is_lacking_is_refused_by_name():
    def lacks(name):
        return pytest.raises(ubep.Unsupported, match=f"`{name}`")

    x, ids, weights = draw(0)[0]
    for options in [{"comm": object()}, {"allow_nvlink_for_low_latency_mode": False}]:
        with lacks(*options):
            Buffer(dist.group.WORLD, **options)
    buffer = make_buffer()
    for options in [{"use_mxfp4": True}, {"dispatch_wait_recv_cost_stats": x}]:
        with lacks(*options):
            buffer.low_latency_dispatch(x, ids, TOKENS, EXPERTS, **options)
    nvfp4 = {"use_nvfp4": True, "x_global_scale": torch.ones(2)}
    buffer.low_latency_dispatch(x, ids, TOKENS, EXPERTS, **nvfp4)
    nvfp4["x_global_scale"][1] = 2
    with lacks("x_global_scale"):
        buffer.low_latency_dispatch(x, ids, TOKENS, EXPERTS, **nvfp4)
    rows, _, handle, _, _ = buffer.low_latency_dispatch(x, ids, TOKENS, EXPERTS, use_fp8=False)
    for options in [{"use_logfmt": True}, {"overlap": True}, {"combine_wait_recv_cost_stats": x}]:
        with lacks(*options):
            buffer.low_latency_combine(rows, ids, weights, handle, **options)
    buffer.low_latency_combine(rows, ids, weights, handle, overlap=False)
    with lacks("quant_mode"):
        buffer.dispatch(x, quant_mode="int8")
    with lacks(r"handle\[1\]"):
        buffer.dispatch(x, **layout_of(buffer, ids))[4][1]
    with lacks("get_local_buffer_tensor"):
        buffer.get_local_buffer_tensor(torch.int8, use_rdma_buffer=True)
    with pytest.raises(ubep.BadInput, match="needs a buffer with enable_shrink"):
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
    with refused("on rank 1, num_tokens_per_rank is not that of topk_idx"):
        buffer.dispatch(x, None, per_rank + buffer.rank, None, in_rank, per_expert, ids, weights)
    with refused("on rank 0, is_token_in_rank is not that of topk_idx"):
        elsewhere = in_rank.roll(1 - buffer.rank, 0)  # with the same counts
        buffer.dispatch(x, None, per_rank, None, elsewhere, per_expert, ids, weights)
    with refused(r"ranks differ in top-k: they have \[4, 8\]"):
        _, *picks = with_topk([reference.Batch(x, ids, weights)], TOPK << buffer.rank)[0]
        buffer.dispatch(x, None, per_rank, None, in_rank, per_expert, *picks)
    bad_ids = ids.clone()
    bad_ids[2, 1] = EXPERTS if buffer.rank else -1
    with refused("token 2 picks expert 8" if buffer.rank else "rank 1 has an id", ubep.BadId):
        buffer.dispatch(x, None, per_rank, None, in_rank, per_expert, bad_ids, weights)
    with refused(r"num_max_dispatch_tokens_per_rank: they have \[8, 16\]"):
        buffer.low_latency_dispatch(x, ids, TOKENS << buffer.rank, EXPERTS)
    begin_prefill(buffer, draw(0))()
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
    program = (
        "from deep_ep import Buffer, ElasticBuffer; from deep_ep.utils import EventOverlap\n"
        "print(Buffer.__module__, ElasticBuffer.__module__, EventOverlap.__module__)"
    )
    modules = python("-c", program, PYTHONPATH=path).split()
    assert modules == ["ubep.deep_ep.buffer", "ubep.deep_ep.elastic", "ubep.deep_ep.events"]
