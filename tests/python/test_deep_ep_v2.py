"""DeepEP's V2 interface against plain PyTorch."""

import itertools

import pytest

torch = pytest.importorskip("torch")

import moe_reference as reference
import ranks
import torch.distributed as dist
from test_deep_ep import EXPERTS, HIDDEN, TOKENS, TOPK, arriving, draw, local_experts, with_topk

import ubep
from ubep.deep_ep import ElasticBuffer


def make_buffer(cap=TOKENS, **options):
    return ElasticBuffer(
        dist.group.WORLD, num_max_tokens_per_rank=cap, hidden=HIDDEN, num_topk=TOPK, **options
    )


def check_counts(handle, batches, is_synced):
    """Gives each local expert's first row and its rows, as they lie when expanded."""
    _, here = arriving(batches)
    ends = torch.tensor([len(batch.x) for batch in batches]).cumsum(0)
    by_rank = handle.psum_num_recv_tokens_per_scaleup_rank
    assert by_rank.dtype == torch.int32 and by_rank.tolist() == [here[:end].sum() for end in ends]
    counts = [len(reference.rows_for(batches, expert)) for expert in local_experts()]
    padded = [-(-count // handle.expert_alignment) * handle.expert_alignment for count in counts]
    firsts = [0, *itertools.accumulate(padded)]
    last = [first + count for first, count in zip(firsts, counts, strict=False)]
    by_expert = handle.psum_num_recv_tokens_per_expert
    assert by_expert.dtype == torch.int32
    assert by_expert.tolist() == (last if handle.do_expand else firsts[1:])
    assert handle.num_recv_tokens_per_expert_list == (padded if is_synced else [])
    assert handle.num_unaligned_recv_tokens_per_expert.tolist() == counts
    return [slice(*span) for span in zip(firsts, last, strict=False)]


def serve(rows, slots, shares, spans, batches):
    """Checks what arrived, and gives the experts' weighted results. Their padding is NaN."""
    results, (everyone, here) = torch.full(rows.shape, torch.nan), arriving(batches)
    if slots is None:
        assert shares.shape == (len(rows),)
        for expert, span in zip(local_experts(), spans, strict=True):
            assert reference.same_bits(rows[span], reference.rows_for(batches, expert))
            results[span] = shares[span, None] * reference.run_expert(expert, rows[span])
    else:
        count = here.sum()
        rows, slots, shares = rows[:count], slots[:count], shares[:count]
        assert reference.same_bits(rows, everyone.x[here]) and slots.dtype == torch.int64
        results[:count] = sum(
            (shares * (slots == slot)).sum(1, True) * reference.run_expert(expert, rows)
            for slot, expert in enumerate(local_experts())
        )
    return results.bfloat16()


def begin(buffer, batches, cap=None, **options):
    """Checks a dispatch. Gives a function that combines, and checks that."""
    batch = batches[buffer.rank_idx]
    ids, totals = batch.ids.clone(), torch.ones(len(local_experts()), dtype=torch.int32)
    rows, slots, shares, handle, event = buffer.dispatch(
        batch.x, ids, batch.weights, totals, EXPERTS, cap, **options
    )
    ids.fill_(0)  # the caller's again
    assert event.event is None and (slots is None) == options.get("do_expand", False)
    is_synced = options.get("do_cpu_sync", True)
    spans = check_counts(handle, batches, is_synced)
    assert totals.tolist() == [1 + span.stop - span.start for span in spans]
    if not is_synced:
        most = len(batches) * (cap or buffer.num_max_tokens_per_rank)
        assert len(rows) == most if slots is not None else len(rows) >= most * min(TOPK, len(spans))
    elif slots is None:
        assert len(rows) == sum(handle.num_recv_tokens_per_expert_list)
    else:
        assert len(rows) == arriving(batches)[1].sum()
    results = serve(rows, slots, shares, spans, batches)

    def finish():
        sums, nothing, event = buffer.combine(
            results, handle, previous_event=buffer.capture(), async_with_compute_stream=True
        )
        event.current_stream_wait()
        assert nothing is None
        reference.assert_sums(sums, batch, roundings=3)

    return finish


@pytest.mark.parametrize("size", [2, 4])
def test_every_mode_agrees_with_plain_pytorch(size):
    def play():
        for reduces in (True, False):
            buffer = make_buffer(allow_multiple_reduction=reduces, explicitly_destroy=True)
            modes = itertools.product((False, True), (False, True), (1, 4))
            for seed, (expands, syncs, alignment) in enumerate(modes):
                mode = {"do_expand": expands, "do_cpu_sync": syncs, "expert_alignment": alignment}
                crowd = [b._replace(ids=b.ids.clamp(max=1)) for b in draw(seed, [TOKENS] * size)]
                for batches in (draw(seed), draw(0, [0] * size), crowd):
                    begin(buffer, batches, **mode)()
            buffer.barrier()
            buffer.destroy()
            assert not ranks.windows()

    ranks.run(size, play)


@pytest.mark.parametrize("do_cpu_sync", [False, True])
@ranks.on(2)
def test_handles_are_combined_in_any_order_and_outlive_their_window(do_cpu_sync):
    buffer = make_buffer()
    caps = [4, 8, 2, 300, 1, 8]
    begun = [begin(buffer, draw(cap, [cap, cap % 3]), cap, do_cpu_sync=do_cpu_sync) for cap in caps]
    for number in (4, 5, 5, 0, 3, 1):
        begun[number]()
    assert len(ranks.windows()) == 2


@pytest.mark.parametrize("do_expand", [False, True])
@pytest.mark.parametrize("do_cpu_sync", [False, True])
@ranks.on(2)
def test_a_backward_pass_sends_rows_again_and_returns_each_picks_number(do_cpu_sync, do_expand):
    buffer, batches = make_buffer(), draw(3, [TOKENS, 5])
    distinct = [torch.rand(len(b.x), EXPERTS, generator=torch.manual_seed(1)) for b in batches]
    batches = [
        b._replace(ids=scores.topk(TOPK).indices.where(b.ids >= 0, -1))
        for b, scores in zip(batches, distinct, strict=True)
    ]
    x, ids, weights = batches[buffer.rank_idx]
    mode = {"do_expand": do_expand, "expert_alignment": 4}
    rows, slots, shares, handle, _ = buffer.dispatch(
        x, ids, weights, num_experts=EXPERTS, do_cpu_sync=do_cpu_sync, **mode
    )
    spans = check_counts(handle, batches, do_cpu_sync)
    used = torch.cat([torch.arange(len(rows))[span] for span in spans])
    used = used if do_expand else torch.arange(arriving(batches)[1].sum())

    again, same_slots, nothing, same, _ = buffer.dispatch(-x, handle=handle, **mode)
    assert again.shape == rows.shape and torch.equal(again[used], -rows[used])
    assert same is handle and nothing is None
    assert do_expand or torch.equal(same_slots[used], slots[used])
    (codes, scales), _, doubled, _, _ = buffer.dispatch(
        reference.to_fp8(x),
        topk_weights=2 * weights,
        handle=handle,
        do_zero_padding=True,
        use_tma_aligned_col_major_sf=True,
        **mode,
    )
    assert scales.stride() == (1, -(-len(rows) // 4) * 4)
    assert all(map(reference.same_bits, (codes[used], scales[used]), reference.to_fp8(rows[used])))
    assert torch.equal(doubled[used], 2 * shares[used])
    if do_expand:
        is_padding = torch.ones(len(rows), dtype=torch.bool).index_fill(0, used, False)
        assert is_padding.any()
        assert not any(part[is_padding].float().any() for part in (codes, scales, doubled))

    ones, bias = torch.ones_like(rows), torch.full_like(x, 16)
    sums, picks, _ = buffer.combine(ones, handle, topk_weights=doubled, bias=(bias, bias))
    owners = ids // len(local_experts())
    terms = (ids >= 0).sum(1) if do_expand else (owners == 0).any(1) + 1 * (owners == 1).any(1)
    assert torch.equal(sums, (32 + terms[:, None]).expand_as(x).bfloat16())
    assert torch.equal(picks, (2 * weights).where(ids >= 0, 0))


@pytest.mark.parametrize("do_cpu_sync", [False, True])
@ranks.on(2)
def test_packed_rows_bring_wider_results(do_cpu_sync):
    buffer = make_buffer()
    for seed in range(3):
        x, ids, _ = draw(seed, [TOKENS, 3])[buffer.rank_idx]
        codes, scales = (x[:, :64].float().abs() % 16).byte(), torch.ones(len(x), 1).int()
        (rows, _), _, shares, handle, _ = buffer.dispatch(
            (codes, scales), ids, num_experts=EXPERTS, do_cpu_sync=do_cpu_sync
        )
        sums, _, _ = buffer.combine(rows.repeat(1, 2).half(), handle)
        copies = sum((ids // len(local_experts()) == rank).any(1) for rank in range(2))
        assert shares is None and torch.equal(sums, (codes.repeat(1, 2) * copies[:, None]).half())
        assert len(ranks.windows()) == 2


@ranks.on(2)
def test_layers_have_fewer_picks_than_the_buffers_and_a_rank_no_tokens():
    buffer = make_buffer()
    for widths in [(2, 2), (TOPK, TOPK), (2, 2)]:
        begin(buffer, with_topk(draw(0, [5, 0]), *widths))()


@ranks.on(1)
def test_inference_stays_a_round_after_wider_rows_have_followed_a_route():
    buffer, (x, ids, _) = make_buffer(), draw(0)[0]
    buffer.dispatch(x.float(), handle=buffer.dispatch(x, ids, num_experts=EXPERTS)[3])
    rows, *_, handle, _ = buffer.dispatch(x, ids, num_experts=EXPERTS, do_cpu_sync=False)
    group = handle._batch.channel.group
    group.reset_counters()
    assert torch.equal(buffer.combine(rows, handle)[0], x * (ids >= 0).any(1, keepdim=True))
    assert (group.counters().totals.dispatches, group.counters().totals.combines) == (0, 1)


@ranks.on(1)
def test_the_size_hint_grows_with_the_tokens():
    """torchtitan relies on that to replace a buffer."""
    hints = [ElasticBuffer.get_buffer_size_hint(None, n, HIDDEN, TOPK) for n in (1, 2, 256, 9000)]
    assert hints == sorted(set(hints))
    assert make_buffer(256).num_bytes == hints[2]


@ranks.on(2)
def test_what_is_lacking_or_wrong_is_named():
    def refused(words, kind=ubep.BadInput):
        return pytest.raises(kind, match=words)

    with refused("`num_cpu_bytes`", ubep.Unsupported):
        make_buffer(num_cpu_bytes=1 << 21)
    buffer = make_buffer()
    x, ids, weights = draw(0, [TOKENS, TOKENS])[buffer.rank_idx]
    with refused("`defer_epilogue`", ubep.Unsupported):
        buffer.dispatch(x, ids, num_experts=EXPERTS, defer_epilogue=True)
    with refused("num_experts is None"):
        buffer.dispatch(x, ids)
    with refused("8 tokens, but num_max_tokens_per_rank is 4"):
        buffer.dispatch(x, ids, num_experts=EXPERTS, num_max_tokens_per_rank=4)
    with refused("expert_alignment is 0"):
        buffer.dispatch(x, ids, num_experts=EXPERTS, expert_alignment=0)
    with refused("topk_weights has dtype"):
        buffer.dispatch(x, ids, weights.half(), num_experts=EXPERTS)
    with refused("token 0", ubep.BadId):
        buffer.dispatch(x, ids + 99, num_experts=EXPERTS)
    rows, *_, handle, _ = buffer.dispatch(x, ids, num_experts=EXPERTS)
    with refused("do_expand is True, but the handle's is False"):
        buffer.dispatch(x, handle=handle, do_expand=True)
    with refused("x has shape"):
        buffer.dispatch(x[1:], handle=handle)
    with refused(f"x has {len(rows) - 1} rows, but the dispatch gave"):
        buffer.combine(rows[1:], handle)
    with refused("bias has shape"):
        buffer.combine(rows, handle, bias=x[1:])
    with refused("not one that an ElasticBuffer"):
        buffer.combine(rows, None)
    begin(buffer, draw(0))()
    buffer.destroy()
    with refused("destroyed"):
        buffer.combine(rows, handle)
