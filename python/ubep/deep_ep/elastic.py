"""DeepEP's V2 interface: one dispatch and one combine, for decode, prefill and training."""

import functools

import torch
import torch.distributed as dist

from ubep.deep_ep import flat
from ubep.deep_ep.arguments import (
    Bias,
    Rows,
    aligned,
    check_alignment,
    check_cap,
    check_totals,
    local_experts,
    pack_like,
    refuse,
    unpack,
)
from ubep.deep_ep.channels import Channels
from ubep.deep_ep.events import EventHandle, EventOverlap, finish, wait_for
from ubep.errors import BadInput
from ubep.torch import Arrivals, Opaque
from ubep.torch.peers import checked

_DEFAULT_SMS = 32  # the library's
_TMA_BYTES = 16


class EPHandle:
    """From a dispatch. Its tensors are worked out when they are asked for, on the device."""

    def __init__(self, batch: flat.Batch, cap: int, alignment: int, counts: list[int]) -> None:
        self._batch, self.num_max_tokens_per_rank, self.expert_alignment = batch, cap, alignment
        self._counts = counts

    @property
    def do_expand(self) -> bool:
        return bool(self._batch.kind.alignment)

    @property
    def num_experts(self) -> int:
        return self._batch.kind.experts

    @property
    def num_sms(self) -> int:
        return self._batch.sms

    @property
    def topk_idx(self) -> torch.Tensor:
        return self._batch.ids

    @property
    def num_recv_tokens_per_expert_list(self) -> list[int]:
        """With their padding. It is empty without `do_cpu_sync`."""
        return [aligned(count, self.expert_alignment) for count in self._counts]

    @property
    def num_unaligned_recv_tokens_per_expert(self) -> torch.Tensor:
        return self._batch.slot_rows

    @property
    def psum_num_recv_tokens_per_expert(self) -> torch.Tensor:
        """Where each expert's padding ends or, if expanded, where its rows do."""
        counts, unit = self._batch.slot_rows, self.expert_alignment
        if unit == 1:
            return counts.cumsum(0, dtype=torch.int32)
        padding = -counts % unit
        ends = (counts + padding).cumsum(0, dtype=torch.int32)
        return ends - padding if self.do_expand else ends

    @property
    def psum_num_recv_tokens_per_scaleup_rank(self) -> torch.Tensor:
        """A token counts once, whatever the experts that it picked here."""
        batch = self._batch
        if batch.kind.sums_first:
            return batch.source_rows.cumsum(0, dtype=torch.int32)
        assert batch.origins is not None  # the library has counted a row for each pick
        ends, ranks = self.psum_num_recv_tokens_per_expert, len(batch.source_rows)
        rows = torch.arange(batch.capacity, device=ends.device)[:, None]
        is_used = ((rows < ends) & (rows >= ends - batch.slot_rows)).any(1)
        tokens = (batch.origins[:, 0].long() * batch.cap + batch.origins[:, 1]).where(is_used, -1)
        came = ends.new_zeros(ranks * batch.cap + 1).scatter_(0, tokens + 1, 1)[1:]
        return came.view(ranks, -1).sum(1).cumsum(0, dtype=torch.int32)


@functools.cache
def _size_hint(ranks: int, tokens: int, hidden: int, topk: int) -> int:
    kind = flat.Kind(Opaque(torch.bfloat16, hidden), topk, ranks * topk, torch.device("cuda"))
    window = flat.config_for(kind, ranks, tokens, 0).sizes(ranks, kind.device).window_bytes
    return window + tokens  # since torchtitan makes a new buffer only if this has grown


def _by_column(scales: torch.Tensor) -> torch.Tensor:
    strides = (1, aligned(len(scales), _TMA_BYTES // scales.dtype.itemsize))
    return scales.new_empty_strided(scales.shape, strides).copy_(scales)


class ElasticBuffer:
    """All ranks are one scale-up domain, and the order of rows is always deterministic.

    So the options for RDMA, for overlap and for sizes are taken, and not needed.
    """

    def __init__(
        self,
        group: dist.ProcessGroup | None,
        num_bytes: int | None = None,
        num_cpu_bytes: int = 0,
        num_max_tokens_per_rank: int = 0,
        hidden: int = 0,
        num_topk: int = 0,
        use_fp8_dispatch: bool = False,
        deterministic: bool = False,
        allow_hybrid_mode: bool = True,
        allow_multiple_reduction: bool = True,
        prefer_overlap_with_compute: bool = True,
        sl_idx: int | None = None,
        num_allocated_qps: int = 0,
        num_cpu_timeout_secs: float = 0,
        num_gpu_timeout_secs: float = 0,
        explicitly_destroy: bool = False,
        **others: object,
    ) -> None:
        refuse("ElasticBuffer", num_cpu_bytes=num_cpu_bytes, **others)
        if min(num_cpu_timeout_secs, num_gpu_timeout_secs) < 0:
            raise BadInput("num_cpu_timeout_secs and num_gpu_timeout_secs must not be negative")
        call_ms, set_up_ms = round(1000 * num_gpu_timeout_secs), round(1000 * num_cpu_timeout_secs)
        self._channels = Channels(group, False, call_ms, set_up_ms)
        self._topk = num_topk
        peers = self._channels.peers
        self.group, self.rank_idx, self.num_ranks = peers.process_group, peers.rank, peers.ranks
        self.num_max_tokens_per_rank = num_max_tokens_per_rank
        self.num_bytes = num_bytes or self.get_buffer_size_hint(
            self.group, num_max_tokens_per_rank, hidden, num_topk
        )
        self.deterministic, self.explicitly_destroy = deterministic, explicitly_destroy
        self.allow_hybrid_mode, self.num_allocated_qps = allow_hybrid_mode, num_allocated_qps
        self.allow_multiple_reduction = allow_multiple_reduction
        self.prefer_overlap_with_compute = prefer_overlap_with_compute
        self.num_scaleout_ranks, self.num_scaleup_ranks = self.get_logical_domain_size()
        self.num_rdma_ranks, self.num_nvlink_ranks = self.get_physical_domain_size()
        self.scaleout_rank_idx, self.scaleup_rank_idx = 0, self.rank_idx

    @staticmethod
    def get_buffer_size_hint(
        group: dist.ProcessGroup | None,
        num_max_tokens_per_rank: int,
        hidden: int,
        num_topk: int = 0,
        use_fp8_dispatch: bool = False,
        allow_hybrid_mode: bool = True,
        allow_multiple_reduction: bool = True,
    ) -> int:
        """About our window for bf16. A buffer sizes itself, whatever it is given."""
        ranks = checked(group).size()
        return _size_hint(ranks, num_max_tokens_per_rank, max(hidden, 1), num_topk or 8)

    def get_theoretical_num_sms(
        self, num_experts: int, num_topk: int, *rates: float, **named_rates: float
    ) -> int:
        return _DEFAULT_SMS

    def get_theoretical_num_qps(self, num_sms: int) -> int:
        return 0

    def get_physical_domain_size(self) -> tuple[int, int]:
        return 1, self.num_ranks

    get_logical_domain_size = get_physical_domain_size

    @staticmethod
    def capture() -> EventHandle:
        return EventHandle()

    def get_comm_stream(self) -> torch.cuda.Stream:
        return torch.cuda.current_stream()

    def barrier(self, use_comm_stream: bool = True, with_cpu_sync: bool = False) -> None:
        """The CPU always waits."""
        self._channels.barrier()

    def poll(self) -> None:
        """Not DeepEP's. Raises what a GPU has run into, which no replay of a graph can do."""
        self._channels.poll()

    def destroy(self) -> None:
        """All ranks call it together."""
        self._channels.destroy()

    def dispatch(
        self,
        x: Rows,
        topk_idx: torch.Tensor | None = None,
        topk_weights: torch.Tensor | None = None,
        cumulative_local_expert_recv_stats: torch.Tensor | None = None,
        num_experts: int | None = None,
        num_max_tokens_per_rank: int | None = None,
        expert_alignment: int | None = None,
        num_sms: int = 0,
        num_qps: int = 0,
        previous_event: EventHandle | None = None,
        previous_event_before_epilogue: EventHandle | None = None,
        async_with_compute_stream: bool = False,
        allocate_on_comm_stream: bool = False,
        handle: EPHandle | None = None,
        do_handle_copy: bool = True,
        do_cpu_sync: bool | None = None,
        do_expand: bool = False,
        *,
        do_zero_padding: bool = False,
        use_tma_aligned_col_major_sf: bool = False,
        **others: object,
    ) -> tuple[Rows, torch.Tensor | None, torch.Tensor | None, EPHandle, EventOverlap]:
        """Gives recv_x, local ids (None if expanded), weights, handle and event."""
        if others:
            refuse("dispatch", **others)
        rows, scales, payload = unpack(x)
        totals, zeroes = cumulative_local_expert_recv_stats, do_zero_padding and do_expand
        if handle is None:
            tokens, topk = flat.check_tokens(rows, topk_idx, topk_weights)
            cap = num_max_tokens_per_rank or self.num_max_tokens_per_rank
            check_cap("num_max_tokens_per_rank", cap, tokens)
            alignment = 1 if expert_alignment is None else expert_alignment
            check_alignment(alignment)
            kind = flat.Kind(
                payload,
                topk or self._topk,
                num_experts,  # type: ignore[arg-type]
                rows.device,
                alignment if do_expand else 0,
                self.allow_multiple_reduction or not do_expand,
            )
        else:
            kind = _batch_of(handle).kind
            if topk_idx is not None or do_cpu_sync:
                raise BadInput("with a handle, topk_idx and do_cpu_sync must be None")
            given = num_experts, num_max_tokens_per_rank, expert_alignment, bool(do_expand)
            _check_same(handle, *given)
        slots = local_experts(kind.experts, self.num_ranks)
        if totals is not None:
            check_totals(totals, rows.device, slots)
        if previous_event or previous_event_before_epilogue:
            wait_for(previous_event)
            wait_for(previous_event_before_epilogue)

        channels = self._channels
        if handle is not None:
            batch = handle._batch
            out = flat.dispatch_again(channels, batch, rows, scales, payload, topk_weights, zeroes)
        else:
            assert topk_idx is not None
            ids = topk_idx.clone() if do_handle_copy else topk_idx
            batch = flat.Batch(
                kind, max(cap, self.num_max_tokens_per_rank), num_sms or _DEFAULT_SMS, ids
            )
            counts: list[int] = []
            if do_cpu_sync is None or do_cpu_sync:
                counts = flat.count_rows(channels, batch)
            else:
                batch.capacity = _worst_case(kind, self.num_ranks * cap, slots)
            if counts or do_expand:  # a round has no weights for rows that are grouped by expert
                out = flat.dispatch_routed(channels, batch, rows, scales, topk_weights, zeroes)
            else:
                out = flat.dispatch_as_round(channels, batch, rows, scales, topk_weights)
            handle = EPHandle(batch, cap, alignment, counts)
        if totals is not None:
            totals.add_(out.slot_rows)
        is_wide = batch.ids.dtype is torch.int64
        return (
            out.rows if scales is None else _with_scales(x, out, use_tma_aligned_col_major_sf),
            out.slots.long() if out.slots is not None and is_wide else out.slots,
            None if topk_weights is None else out.weights,
            handle,
            finish(async_with_compute_stream),
        )

    def combine(
        self,
        x: torch.Tensor,
        handle: EPHandle,
        topk_weights: torch.Tensor | None = None,
        bias: Bias | None = None,
        num_sms: int = 0,
        num_qps: int = 0,
        previous_event: EventHandle | None = None,
        previous_event_before_epilogue: EventHandle | None = None,
        async_with_compute_stream: bool = False,
        allocate_on_comm_stream: bool = False,
        **others: object,
    ) -> tuple[torch.Tensor, torch.Tensor | None, EventOverlap]:
        """Adds up each token's rows, which the caller has weighted.

        Gives the sums, each pick's entry of `topk_weights`, and the event.
        """
        if others:
            refuse("combine", **others)
        if previous_event or previous_event_before_epilogue:
            wait_for(previous_event)
            wait_for(previous_event_before_epilogue)
        sums, picks = flat.combine(self._channels, _batch_of(handle), x, topk_weights, bias)
        return sums, picks, finish(async_with_compute_stream)


def _batch_of(handle: object) -> flat.Batch:
    if not isinstance(handle, EPHandle):
        raise BadInput("the handle is not one that an ElasticBuffer's dispatch gave")
    return handle._batch


def _check_same(handle: EPHandle, *given: int | None) -> None:
    names = ("num_experts", "num_max_tokens_per_rank", "expert_alignment", "do_expand")
    for name, value in zip(names, given, strict=True):
        if value not in (None, getattr(handle, name)):
            raise BadInput(f"{name} is {value}, but the handle's is {getattr(handle, name)}")


def _worst_case(kind: flat.Kind, tokens: int, slots: int) -> int:
    if not kind.alignment:
        return tokens
    return aligned(tokens * min(kind.topk, slots) + (kind.alignment - 1) * slots, kind.alignment)


def _with_scales(x: Rows, out: Arrivals, by_column: bool) -> Rows:
    assert out.scales is not None
    return pack_like(x, out.rows, _by_column(out.scales) if by_column else out.scales)
