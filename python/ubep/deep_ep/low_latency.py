"""The interface for decoding: padded outputs, and counts that stay on the device."""

from collections.abc import Callable

import torch

from ubep.deep_ep.events import EventOverlap, finish
from ubep.deep_ep.padded import check_ids
from ubep.deep_ep.rounds import Channel, Handle, Hook, due_handle, local_experts, refuse, timeout_ms
from ubep.errors import BadInput
from ubep.torch import Config
from ubep.torch.tensors import address, matrix_shape

Rows = torch.Tensor | tuple[torch.Tensor, torch.Tensor]


def config_for(
    ranks: int,
    max_tokens: int,
    hidden: int,
    topk: int,
    experts: int,
    dtype: torch.dtype = torch.bfloat16,
    use_fp8: bool = False,
    round_scale: bool = False,
    use_ue8m0: bool = False,
) -> Config:
    return Config(
        max_tokens=max_tokens,
        hidden=hidden,
        topk=topk,
        experts=experts,
        slots_per_rank=local_experts(experts, ranks),
        slot_capacity=ranks * max_tokens,
        dedup=False,  # the weights come too late for ranks to sum first
        dtype=dtype,
        payload="fp8" if use_fp8 else "plain",
        round_scales=use_fp8 and round_scale,
        scale_layout="row" if not use_fp8 else "ue8m0" if use_ue8m0 else "column",
        timeout_ms=timeout_ms(),
    )


class LowLatency:
    group_size: int
    _connect: Callable[[Config, torch.device], Channel]

    def __init__(self) -> None:
        self._decoding: dict[tuple[object, ...], Channel] = {}

    @staticmethod
    def get_low_latency_rdma_size_hint(
        num_max_dispatch_tokens_per_rank: int, hidden: int, num_ranks: int, num_experts: int
    ) -> int:
        """Our window for bf16 and top-8. A buffer sizes itself, whatever it is given."""
        config = config_for(num_ranks, num_max_dispatch_tokens_per_rank, hidden, 8, num_experts)
        return config.sizes(num_ranks, "cuda").window_bytes

    def clean_low_latency_buffer(
        self, num_max_dispatch_tokens_per_rank: int, hidden: int, num_experts: int
    ) -> None:
        """There is nothing to clean: prefill has windows of its own."""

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
        **others: object,
    ) -> tuple[Rows, torch.Tensor, Handle, EventOverlap, Hook | None]:
        """Gives recv_x, recv_count, handle, event and hook. A new shape makes a new group."""
        if others or dispatch_wait_recv_cost_stats is not None:
            others["dispatch_wait_recv_cost_stats"] = dispatch_wait_recv_cost_stats
            refuse("low_latency_dispatch", **others)
        if use_fp8 and use_ue8m0 and not round_scale:
            raise BadInput("use_ue8m0 needs round_scale")
        (tokens, hidden), topk = matrix_shape("x", x), matrix_shape("topk_idx", topk_idx)[1]
        shape = (num_max_dispatch_tokens_per_rank, hidden, topk, num_experts, x.dtype)
        form = (bool(use_fp8), bool(use_fp8 and round_scale), bool(use_fp8 and use_ue8m0))
        channel = self._decoding.get((shape, form, x.device))
        if channel is None:
            check_ids(topk_idx, x.device, (tokens, topk))
            channel = self._connect(config_for(self.group_size, *shape, *form), x.device)
            self._decoding[shape, form, x.device] = channel
        group, totals = channel.group, cumulative_local_expert_recv_stats
        if totals is not None:
            slots = (group.sizes.slots_per_rank,)
            address("cumulative_local_expert_recv_stats", totals, x.device, torch.int32, slots)

        if not return_recv_hook:
            channel.dispatches.run_all()
        out, rest = channel.dispatch(
            lambda: group.dispatch_padded(x, topk_idx, tokens, return_recv_hook)
        )
        handle = channel.begin(tokens)

        def receive() -> None:
            if rest:
                rest()
            handle.is_received = True
            if totals is not None:
                totals.add_(out.slot_rows)

        hook = None
        if rest:
            hook = channel.dispatches.defer(group.on_this_stream(receive))
        else:
            receive()
        rows = out.rows if out.scales is None else (out.rows, out.scales)
        return rows, out.slot_rows, handle, finish(async_finish), hook

    def get_next_low_latency_combine_buffer(self, handle: Handle) -> torch.Tensor:
        """For `zero_copy`. Any tensor would do, as results go from it straight to their peers."""
        handle = due_handle(handle, "low_latency_dispatch", padded=True)
        group, config = handle.channel.group, handle.channel.group.config
        if handle.results is None:
            shape = (group.sizes.slots_per_rank, config.slot_capacity, config.hidden)
            handle.results = torch.empty(shape, dtype=config.dtype, device=group.device)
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
        """Gives combined_x, event and hook. The picks are those of the dispatch."""
        if others or use_logfmt or combine_wait_recv_cost_stats is not None:
            others["combine_wait_recv_cost_stats"] = combine_wait_recv_cost_stats
            refuse("low_latency_combine", use_logfmt=use_logfmt, **others)
        channel = due_handle(handle, "low_latency_dispatch", padded=True).channel
        group, config = channel.group, channel.group.config
        if zero_copy:
            if handle.results is None:
                raise BadInput(
                    "zero_copy needs the results in get_next_low_latency_combine_buffer()"
                )
            x = handle.results
        check_ids(topk_idx, group.device, (handle.tokens, config.topk))
        if not return_recv_hook:
            channel.combines.run_all()
        out, rest = group.combine_padded(x, topk_weights, out, handle.tokens, return_recv_hook)
        hook = channel.combines.defer(group.on_this_stream(rest)) if rest else None
        channel.handles.popleft().results = None
        return out, finish(async_finish), hook
