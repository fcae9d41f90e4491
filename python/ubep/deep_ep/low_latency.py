"""V1's interface for decoding: padded outputs, and counts that stay on the device."""

import functools
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch.utils.weak import WeakTensorKeyDictionary

from ubep.deep_ep.arguments import (
    SUMMED_DTYPES,
    ResultForm,
    Rows,
    aligned,
    check_cap,
    check_totals,
    likely_results,
    local_experts,
    refuse,
)
from ubep.deep_ep.channels import Channels
from ubep.deep_ep.events import EventOverlap, finish
from ubep.deep_ep.masks import ShrinkingChannels
from ubep.deep_ep.rounds import Channel, Hook, Round
from ubep.errors import BadInput, Broken, Unsupported
from ubep.torch import UNBOUNDED, Arrivals, Config, Opaque, devices
from ubep.torch.arrivals import Form
from ubep.torch.config import ScaleLayout
from ubep.torch.tensors import address, as_tensor, ids_address, matrix_shape, spoil

_TILE_ROWS = 128


class Kind(NamedTuple):
    """What calls must have in common to share a group."""

    device: torch.device
    hidden: int
    experts: int
    dtype: torch.dtype = torch.bfloat16
    payload: Literal["plain", "fp8", "nvfp4"] = "plain"
    round_scales: bool = False
    scale_layout: ScaleLayout = "row"

    def height(self, ranks: int, cap: int) -> int:
        """The rows of a slot."""
        return aligned(ranks * cap, _TILE_ROWS) if self.payload == "nvfp4" else ranks * cap


@dataclass(eq=False, slots=True)
class Handle:
    kind: Kind
    cap: int
    tokens: int
    ranks: int
    counts: torch.Tensor
    origins: torch.Tensor
    begun: tuple[Channel, Round] | None = None
    is_received: bool = True
    results: torch.Tensor | None = None  # for zero_copy

    @property
    def shape(self) -> tuple[int, int]:
        """The slots, and the rows of each."""
        return self.origins.shape[0], self.origins.shape[1]

    def __getitem__(self, index: int) -> object:
        """DeepEP's tuple. It starts with each row's token, and each source's first row and rows."""
        if index in (1, -4):
            sources = self.sources() // self.cap
            counts = sources.new_zeros(len(sources), self.ranks + 1)
            counts = counts.scatter_add_(1, sources, torch.ones_like(sources))[:, :-1]
            return (counts.cumsum(1) - counts) << 32 | counts
        return (self.origins[..., 1], None, self.cap, self.kind.hidden, self.kind.experts)[index]

    def sources(self) -> torch.Tensor:
        """For each row of each slot, its rank * cap + its token; for padding, ranks * cap."""
        ranks, tokens = self.origins.long().unbind(2)
        is_used = torch.arange(ranks.shape[1], device=ranks.device) < self.counts[:, None]
        return (ranks * self.cap + tokens).where(is_used, self.ranks * self.cap)


Sent = tuple[Arrivals, Handle, Hook | None]
Summed = tuple[torch.Tensor, Hook | None]


def config_for(
    kind: Kind,
    ranks: int,
    max_tokens: int,
    topk: int,
    results: ResultForm | None = None,
    elastic: bool = False,
) -> Config:
    rows, (hidden, dtype) = Opaque(kind.dtype, kind.hidden), (kind.hidden, kind.dtype)
    if kind.payload == "plain":
        hidden, dtype = results or likely_results(hidden, dtype)
    return Config(
        max_tokens=max_tokens,
        hidden=hidden,
        topk=topk,
        experts=kind.experts,
        slots_per_rank=local_experts(kind.experts, ranks),
        slot_capacity=kind.height(ranks, max_tokens),
        dedup=False,  # the weights come too late for ranks to sum first
        max_window_bytes=UNBOUNDED,  # hooks need halves, which a round that streams lacks
        dtype=dtype,
        payload=kind.payload if rows == Opaque(dtype, hidden) else rows,
        round_scales=kind.round_scales,
        scale_layout=kind.scale_layout,
        routes=False,
        elastic=elastic,
    )


def _as_grouped_gemms_take_it(rows: torch.Tensor, scales: torch.Tensor) -> Rows:
    """NVFP4 as views [rows, hidden / 2, slots] and [32, 4, tiles down, 4, tiles across, slots]."""
    slots, height, width = scales.shape
    tiles = scales.view(slots, height // _TILE_ROWS, width // 4, 32, 4, 4)
    return rows.view(torch.uint8).permute(1, 2, 0), tiles.permute(3, 4, 1, 5, 2, 0)


def _nothing() -> None:
    """The hook of a call that is done already."""


class LowLatency:
    rank: int
    group_size: int
    _channels: Channels
    _masks: ShrinkingChannels | None

    def __init__(self) -> None:
        self._results: dict[Kind, ResultForm] = {}  # as the first combine of each kind had them
        self._checked_scales: Any = WeakTensorKeyDictionary()

    @staticmethod
    def get_low_latency_rdma_size_hint(
        num_max_dispatch_tokens_per_rank: int, hidden: int, num_ranks: int, num_experts: int
    ) -> int:
        """Our window for bf16 and top-8. A buffer sizes itself, whatever it is given."""
        kind = Kind(torch.device("cuda"), hidden, num_experts)
        config = config_for(kind, num_ranks, num_max_dispatch_tokens_per_rank, 8)
        return config.sizes(num_ranks, kind.device).window_bytes

    def clean_low_latency_buffer(
        self, num_max_dispatch_tokens_per_rank: int, hidden: int, num_experts: int
    ) -> None:
        """There is nothing to clean: prefill has windows of its own."""

    # ---- dispatch ----

    def low_latency_dispatch(
        self,
        x: torch.Tensor,
        topk_idx: torch.Tensor,
        num_max_dispatch_tokens_per_rank: int,
        num_experts: int,
        cumulative_local_expert_recv_stats: torch.Tensor | None = None,
        dispatch_wait_recv_cost_stats: torch.Tensor | None = None,
        use_fp8: bool = True,
        round_scale: bool = False,
        use_ue8m0: bool = False,
        async_finish: bool = False,
        return_recv_hook: bool = False,
        *,
        use_nvfp4: bool = False,
        x_global_scale: torch.Tensor | None = None,
        **others: object,
    ) -> tuple[Rows, torch.Tensor, Handle, EventOverlap, Hook | None]:
        """Gives recv_x, recv_count, handle, event and hook. `use_nvfp4` overrides `use_fp8`."""
        if others or dispatch_wait_recv_cost_stats is not None:
            others["dispatch_wait_recv_cost_stats"] = dispatch_wait_recv_cost_stats
            refuse("low_latency_dispatch", **others)
        tokens, hidden = matrix_shape("x", x)
        matrix_shape("topk_idx", topk_idx)
        cap, totals = num_max_dispatch_tokens_per_rank, cumulative_local_expert_recv_stats
        check_cap("num_max_dispatch_tokens_per_rank", cap, tokens)
        if totals is not None:
            check_totals(totals, x.device, local_experts(num_experts, self.group_size))
        if x_global_scale is not None:
            self._check_global_scale(x_global_scale, x.device, use_nvfp4)
        if use_nvfp4:
            kind = Kind(x.device, hidden, num_experts, x.dtype, "nvfp4", False, "tiled")
        elif not use_fp8:
            kind = Kind(x.device, hidden, num_experts, x.dtype)
        elif use_ue8m0 and not round_scale:
            raise BadInput("use_ue8m0 needs round_scale")
        else:
            layout: ScaleLayout = "ue8m0" if use_ue8m0 else "column"
            kind = Kind(x.device, hidden, num_experts, x.dtype, "fp8", bool(round_scale), layout)

        send = self._send_shrinking if self._masks else self._send
        out, handle, hook = send(kind, cap, x, topk_idx, x_global_scale, totals, return_recv_hook)
        rows: Rows = out.rows
        if out.scales is not None:
            both = out.rows, out.scales
            rows = _as_grouped_gemms_take_it(*both) if use_nvfp4 else both
        return rows, out.slot_rows, handle, finish(async_finish), hook

    def _check_global_scale(self, scale: torch.Tensor, device: torch.device, is_used: bool) -> None:
        """vLLM repeats it for each expert. To compare those waits for a GPU, so it is noted."""
        if not is_used:
            raise BadInput("x_global_scale is given, and needs use_nvfp4")
        shape = as_tensor("x_global_scale", scale).shape if scale.numel() else (1,)
        address("x_global_scale", scale, device, torch.float32, shape)
        version = 0 if scale.is_inference() else scale._version
        if scale.numel() == 1 or (scale.is_cuda and self._checked_scales.get(scale) == version):
            return
        if not devices.place_for(device).is_capturing():
            if scale.min() != scale.max():
                raise Unsupported(
                    "a token is quantised once, so `x_global_scale` must be one value"
                )
            self._checked_scales[scale] = version

    def _send(
        self,
        kind: Kind,
        cap: int,
        x: torch.Tensor,
        topk_idx: torch.Tensor,
        global_scale: torch.Tensor | None,
        totals: torch.Tensor | None,
        defers: bool,
    ) -> Sent:
        channel = self._channels.find(kind, cap)
        if channel is None or topk_idx.shape[1] != channel.topk:
            channel, sent = self._fit(kind, cap, channel, x, topk_idx, totals)
            if sent:
                return sent[0], sent[1], _nothing if defers else None
        return self._send_on(channel, kind, cap, x, topk_idx, global_scale, totals, defers)

    def _send_on(
        self,
        channel: Channel,
        kind: Kind,
        cap: int,
        x: torch.Tensor,
        topk_idx: torch.Tensor,
        global_scale: torch.Tensor | None,
        totals: torch.Tensor | None,
        defers: bool,
    ) -> Sent:
        group, tokens, height = channel.group, x.shape[0], kind.height(self.group_size, cap)
        if not defers and channel.dispatches.due:
            channel.dispatches.run_all()
        begun, (out, rest) = channel.begin(
            height, group.dispatch_padded, x, topk_idx, global_scale, tokens, height, defers
        )
        assert out.origins is not None
        handle = Handle(
            kind, cap, tokens, group.ranks, out.slot_rows, out.origins, (channel, begun), not rest
        )
        if not rest:
            if totals is not None:
                totals.add_(out.slot_rows)
            return out, handle, None

        def receive() -> None:
            rest()
            handle.is_received = True
            if totals is not None:
                totals.add_(out.slot_rows)

        return out, handle, channel.dispatches.defer(group.on_this_stream(receive))

    def _fit(
        self,
        kind: Kind,
        cap: int,
        channel: Channel | None,
        x: torch.Tensor,
        topk_idx: torch.Tensor,
        totals: torch.Tensor | None,
    ) -> tuple[Channel, Sent | None]:
        """For a cap that no group holds, or another top-k than that of `channel`.

        All ranks see the cap grow, but the top-k of one without tokens says nothing. So ranks that
        need a wider group announce it, and send a blank round. A rank without tokens takes part in
        the round as usual, and then looks whether it was one. If not, its call is done.
        """
        tokens, topk = len(x), topk_idx.shape[1]
        address("x", x, kind.device, kind.dtype, x.shape)
        ids_address("topk_idx", topk_idx, kind.device, (tokens, topk))
        if channel is not None:
            group, key = channel.group, f"blank/{channel.number}/{channel.rounds}"
            if group.is_capturing():
                if not tokens or topk <= group.config.topk:
                    return channel, None
            elif tokens and topk <= channel.topk:
                return channel, None
            else:
                if tokens:
                    self._channels.announce(key)
                sent = self._send_on(channel, kind, cap, x[:0], topk_idx[:0], None, totals, False)
                channel.checked(group.wait)
                if not tokens and not self._channels.is_announced(key):
                    return channel, sent
        return self._new_channel(kind, channel, cap, tokens, topk), None

    def _new_channel(
        self, kind: Kind, unfit: Channel | None, cap: int, tokens: int, topk: int
    ) -> Channel:
        old = unfit or self._channels.largest(kind)
        own = [int(cap), topk, topk if tokens else -1]
        caps, widths, needs = self._channels.gather(own, kind.device)
        if len(set(caps)) > 1:
            raise BadInput(f"ranks differ in num_max_dispatch_tokens_per_rank: they have {caps}")
        needed = max(*needs, old.topk if old else -1)
        if old:  # doubling keeps new groups few, and all that graphs hold within twice the last
            cap = max(cap, old.group.config.max_tokens * (1 if unfit else 2))
        width = max(1, *(widths if needed < 0 else [needed]))
        results = self._results.get(kind)
        config = config_for(kind, self.group_size, cap, width, results, bool(self._masks))
        channel = self._channels.add(kind, config, kind.device, unfit)
        channel.topk = needed if needed < 0 else config.topk
        return channel

    # ---- combine ----

    def _result_form(self, kind: Kind) -> ResultForm:
        return self._results.get(kind) or likely_results(kind.hidden, kind.dtype)

    def get_next_low_latency_combine_buffer(self, handle: Handle) -> torch.Tensor:
        """For `zero_copy`. Any tensor would do, as results go from it straight to their peers."""
        if _checked(handle).results is None:
            kind = handle.kind
            width, dtype = self._result_form(kind)
            shape = (*handle.shape, width)
            handle.results = torch.empty(shape, dtype=dtype, device=kind.device)
        assert handle.results is not None
        return handle.results

    def low_latency_combine(
        self,
        x: torch.Tensor,
        topk_idx: torch.Tensor,
        topk_weights: torch.Tensor,
        handle: Handle,
        use_logfmt: bool = False,
        zero_copy: bool = False,
        async_finish: bool = False,
        return_recv_hook: bool = False,
        out: torch.Tensor | None = None,
        combine_wait_recv_cost_stats: torch.Tensor | None = None,
        **others: object,
    ) -> tuple[torch.Tensor, EventOverlap, Hook | None]:
        """Gives combined_x, event and hook. The sum is over the picks that `topk_idx` has now."""
        if others or use_logfmt or combine_wait_recv_cost_stats is not None:
            others["combine_wait_recv_cost_stats"] = combine_wait_recv_cost_stats
            refuse("low_latency_combine", use_logfmt=use_logfmt, **others)
        _checked(handle)
        if zero_copy:
            if handle.results is None:
                raise BadInput(
                    "zero_copy needs the results in get_next_low_latency_combine_buffer()"
                )
            x = handle.results
        combine = self._combine_shrinking if self._masks else self._combine
        try:
            out, hook = combine(handle, x, topk_idx, topk_weights, out, return_recv_hook)
        except Broken:
            spoil(out)
            raise
        handle.results = None
        return out, finish(async_finish), hook

    def _combine(
        self,
        handle: Handle,
        x: torch.Tensor,
        topk_idx: torch.Tensor,
        topk_weights: torch.Tensor,
        out: torch.Tensor | None,
        defers: bool,
    ) -> Summed:
        if handle.begun and not handle.is_received and handle.begun[1] in handle.begun[0].open:
            handle.begun[0].group.poll()  # since a failure leaves a round so too
            raise BadInput("the hook of this handle's dispatch has not been called")
        if handle.kind not in self._results:
            self._learn_results(handle, x)
        if not (handle.begun and handle.begun[0].turn_to(handle.begun[1])):
            handle, x = self._repeat_round(handle, x, topk_idx, topk_weights, out)
        assert handle.begun
        channel, begun = handle.begun
        if not defers and channel.combines.due:
            channel.combines.run_all()
        out, rest = channel.group.combine_padded(
            x, topk_idx, topk_weights, out, handle.tokens, begun.rows, defers
        )
        channel.open.popleft()
        return out, channel.combines.defer(channel.group.on_this_stream(rest)) if rest else None

    def _learn_results(self, handle: Handle, x: torch.Tensor) -> None:
        """The first proper results of a kind settle their form, which its groups may not have."""
        kind = handle.kind
        form = guess = likely_results(kind.hidden, kind.dtype)
        if kind.payload == "plain":
            if getattr(x, "dtype", None) not in SUMMED_DTYPES or x.shape[:-1] != handle.shape:
                return
            form = x.shape[2], x.dtype
        self._results[kind] = form
        channel = self._channels.find(kind, handle.cap)
        if form != guess and channel:
            try:
                self._new_channel(kind, channel, handle.cap, 0, channel.group.config.topk)
            except Broken:
                del self._results[kind]  # for survivors to try again
                raise

    def _repeat_round(
        self,
        handle: Handle,
        x: torch.Tensor,
        topk_idx: torch.Tensor,
        topk_weights: torch.Tensor,
        out: torch.Tensor | None,
    ) -> tuple[Handle, torch.Tensor]:
        """For a handle whose round has ended: one of the same picks, and the results in its order.

        A pick that the first round lacked gets NaN.
        """
        kind, device, tokens = handle.kind, handle.kind.device, handle.tokens
        width, dtype = self._result_form(kind)
        address("x", x, device, dtype, (*handle.shape, width))
        picks = (tokens, matrix_shape("topk_idx", topk_idx)[1])
        address("topk_weights", topk_weights, device, torch.float32, picks)
        if out is not None:
            address("out", out, device, dtype, (tokens, width))
        size = (tokens, kind.hidden * kind.dtype.itemsize)
        nan = torch.empty(size, dtype=torch.uint8, device=device).fill_(0xFF).view(kind.dtype)
        again = self._send(kind, handle.cap, nan, topk_idx, None, None, False)[1]
        assert again.begun
        again.begun[0].turn_to(again.begun[1])

        slots, height = handle.shape
        numbers = torch.arange(height, device=device).expand(slots, -1)
        rows = numbers.new_full((slots, height + 1), -1).scatter_(1, handle.sources(), numbers)
        rows = rows.gather(1, again.sources())
        results = x[torch.arange(slots, device=device)[:, None], rows]
        return again, results.masked_fill_(rows[..., None] < 0, torch.nan)

    # ---- with enable_shrink ----

    def _send_shrinking(
        self,
        kind: Kind,
        cap: int,
        x: torch.Tensor,
        topk_idx: torch.Tensor,
        global_scale: torch.Tensor | None,
        totals: torch.Tensor | None,
        defers: bool,
    ) -> Sent:
        """On the CPU it is one whole call, which can be made again after a timeout."""
        masks, slots = self._masks, local_experts(kind.experts, self.group_size)
        assert masks

        def send() -> Sent:
            ids = masks.skipping_masked(topk_idx, slots)
            return self._send(kind, cap, x, ids, global_scale, totals, defers and masks.queues)

        out, handle, hook = masks.attempt(send, functools.partial(self._no_rows, kind, cap, len(x)))
        return out, handle, masks.guarded(hook or _nothing) if defers else None

    def _no_rows(self, kind: Kind, cap: int, tokens: int) -> Sent:
        config, ranks = config_for(kind, self.group_size, cap, 1), self.group_size
        form = Form(config, config.sizes(ranks, kind.device), ranks, kind.device)
        out = form.fresh(None, origins=True)[0]
        assert out.origins is not None
        return out, Handle(kind, cap, tokens, ranks, out.slot_rows.zero_(), out.origins), None

    def _combine_shrinking(
        self,
        handle: Handle,
        x: torch.Tensor,
        topk_idx: torch.Tensor,
        topk_weights: torch.Tensor,
        out: torch.Tensor | None,
        defers: bool,
    ) -> Summed:
        masks = self._masks
        assert masks

        def combine() -> Summed:
            ids = masks.skipping_masked(as_tensor("topk_idx", topk_idx), handle.shape[0])
            return self._combine(handle, x, ids, topk_weights, out, defers and masks.queues)

        def no_sums() -> Summed:
            sums = x.new_empty(handle.tokens, x.shape[-1]) if out is None else out
            spoil(sums)
            return sums, None

        sums, hook = masks.attempt(combine, no_sums)
        return sums, masks.guarded(hook or _nothing) if defers else None


def _checked(handle: Handle) -> Handle:
    if not isinstance(handle, Handle):
        raise BadInput("the handle is not one that low_latency_dispatch gave")
    return handle
