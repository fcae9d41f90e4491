"""V1's interface for prefill and training: one row for each token and rank."""

import dataclasses

import torch

from ubep.deep_ep import counts, flat
from ubep.deep_ep.arguments import (
    Bias,
    Rows,
    aligned,
    check_alignment,
    check_cap,
    local_experts,
    pack_like,
    refuse,
    unpack,
)
from ubep.deep_ep.channels import Channels
from ubep.deep_ep.events import EventOverlap, finish, wait_for
from ubep.deep_ep.masks import ShrinkingChannels
from ubep.errors import BadInput, Unsupported
from ubep.torch import Group
from ubep.torch.tensors import address, as_tensor, ids_address, matrix_shape, picks_shape

_MOST_PICKS = 64  # of the library

Dispatched = tuple[
    Rows, torch.Tensor | None, torch.Tensor | None, list[int] | None, "Handle | None", EventOverlap
]


@dataclasses.dataclass
class Config:
    """Only `num_sms` counts, when a group is made. The rest tunes queues that we do not have."""

    num_sms: int = 20
    num_max_nvl_chunked_send_tokens: int = 6
    num_max_nvl_chunked_recv_tokens: int = 256
    num_max_rdma_chunked_send_tokens: int = 6
    num_max_rdma_chunked_recv_tokens: int = 256

    def get_nvl_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        """Nothing is set aside until a dispatch shows how much is needed."""
        return 0

    def get_rdma_buffer_size_hint(self, hidden_bytes: int, num_ranks: int) -> int:
        return 0


@dataclasses.dataclass(eq=False, slots=True)
class Handle:
    batch: flat.Batch
    rank: int

    def __getitem__(self, index: int) -> torch.Tensor:
        """The first of DeepEP's tuple: in this rank's column, the rows from ranks 0 to i."""
        if index != 0:
            raise Unsupported(f"ubep has `handle[0]` of a dispatch, and no `handle[{index}]`")
        counts = self.batch.source_rows
        matrix = counts.new_zeros(len(counts), len(counts))
        matrix[:, self.rank] = counts.cumsum(0)
        return matrix


class Prefill:
    num_sms: int = 20
    rank: int
    group_size: int
    _channels: Channels
    _masks: ShrinkingChannels | None
    _last_topk = 0

    def get_dispatch_layout(
        self,
        topk_idx: torch.Tensor,
        num_experts: int,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
    ) -> tuple[torch.Tensor, None, torch.Tensor, torch.Tensor, EventOverlap]:
        """Gives tokens for each rank, None, tokens for each expert, is_token_in_rank and event."""
        slots = local_experts(num_experts, self.group_size)
        tokens, topk = matrix_shape("topk_idx", topk_idx)
        ids_address("topk_idx", topk_idx, topk_idx.device, (tokens, topk))
        wait_for(previous_event)
        picked = counts.named_by(topk_idx, num_experts)  # dispatch reports the ids out of range
        in_rank = picked.view(tokens, self.group_size, slots).any(2)
        per_rank, per_expert = in_rank.sum(0, dtype=torch.int32), picked.sum(0, dtype=torch.int32)
        return per_rank, None, per_expert, in_rank, finish(async_finish)

    def dispatch(
        self,
        x: Rows,
        handle: Handle | None = None,
        num_tokens_per_rank: torch.Tensor | None = None,
        num_tokens_per_rdma_rank: torch.Tensor | None = None,
        is_token_in_rank: torch.Tensor | None = None,
        num_tokens_per_expert: torch.Tensor | None = None,
        topk_idx: torch.Tensor | None = None,
        topk_weights: torch.Tensor | None = None,
        expert_alignment: int = 1,
        num_worst_tokens: int = 0,
        config: Config | None = None,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
        **others: object,
    ) -> Dispatched:
        """Gives recv_x, local ids, weights, tokens for each local expert, handle and event."""
        refuse("dispatch", **others)
        self._check_unmasked("dispatch")
        check_alignment(expert_alignment)
        wait_for(previous_event)
        rows, scales, payload = unpack(x)
        if handle is not None:
            if topk_idx is not None or topk_weights is not None:
                raise BadInput("with a handle, topk_idx and topk_weights must be None")
            out = flat.dispatch_again(self._channels, _batch_of(handle), rows, scales, payload)
            return pack_like(x, out.rows, out.scales), None, None, None, None, finish(async_finish)

        per_expert = as_tensor("num_tokens_per_expert", num_tokens_per_expert)
        local_experts(per_expert.numel(), self.group_size)
        if topk_idx is not None:
            ids, experts = topk_idx, per_expert.numel()
        elif topk_weights is None:
            ids, experts = self._ranks_as_ids(rows, is_token_in_rank), self.group_size
        else:
            raise BadInput("topk_weights are given, and need topk_idx")
        tokens, topk = flat.check_tokens(rows, ids, topk_weights)
        if num_worst_tokens:
            check_cap("num_worst_tokens", num_worst_tokens, tokens)
            width = topk if tokens else self._last_topk or topk
            agreed = counts.Counts(num_worst_tokens, width, num_worst_tokens, [])
        else:
            per_rank = as_tensor("num_tokens_per_rank", num_tokens_per_rank)
            own = counts.own_rows(
                self.group_size, payload, ids, experts, is_token_in_rank, per_rank, per_expert
            )
            agreed = counts.exchange(self._counting_group(own), own, ids, experts)

        # If no rank has tokens, any top-k will do that all choose alike.
        self._last_topk = agreed.topk or self._last_topk
        kind = flat.Kind(payload, self._last_topk or 1, experts, rows.device)
        sms = config.num_sms if config else self.num_sms
        batch = flat.Batch(kind, agreed.most_tokens, sms, ids.clone(), agreed.rows)
        if num_worst_tokens:
            self._check_worst_case(kind, num_worst_tokens)
            out = flat.dispatch_as_round(self._channels, batch, rows, scales, topk_weights)
        else:
            out = flat.dispatch_routed(self._channels, batch, rows, scales, topk_weights)
            batch.channel.group.wait()  # the counts that we return could not show a later failure

        assert out.slots is not None and out.weights is not None
        slots, weights = out.slots.long(), out.weights
        if num_worst_tokens:
            is_spare = torch.arange(num_worst_tokens, device=kind.device) >= out.source_rows.sum()
            slots.masked_fill_(is_spare[:, None], -1)
        if not agreed.topk and not agreed.rows:
            slots, weights = slots.view(0, topk), weights.view(0, topk)
        return (
            pack_like(x, out.rows, out.scales),
            None if topk_idx is None else slots,
            None if topk_weights is None else weights,
            [aligned(count, expert_alignment) for count in agreed.expert_rows],
            Handle(batch, self.rank),
            finish(async_finish),
        )

    def combine(
        self,
        x: torch.Tensor,
        handle: Handle,
        topk_weights: torch.Tensor | None = None,
        bias: Bias | None = None,
        config: Config | None = None,
        previous_event: EventOverlap | None = None,
        async_finish: bool = False,
        allocate_on_comm_stream: bool = False,
        **others: object,
    ) -> tuple[torch.Tensor, torch.Tensor | None, EventOverlap]:
        """Adds up each token's rows, which the caller has weighted, and its rows of `topk_weights`.

        Gives both sums, and the event.
        """
        refuse("combine", **others)
        self._check_unmasked("combine")
        batch = _batch_of(handle)
        wait_for(previous_event)
        if topk_weights is not None:
            shape = picks_shape(
                "topk_weights", topk_weights, matrix_shape("x", x)[0], batch.kind.topk
            )
            address("topk_weights", topk_weights, x.device, torch.float32, shape)
        sums, _ = flat.combine(self._channels, batch, x, None, bias)
        if topk_weights is not None:
            topk_weights = self._sum_weights(batch, topk_weights, x.dtype)
        return sums, topk_weights, finish(async_finish)

    def _sum_weights(
        self, batch: flat.Batch, weights: torch.Tensor, dtype: torch.dtype
    ) -> torch.Tensor:
        """A combine sums in 16 bits, which hold any byte. So each rank's floats go back as bytes,
        in a place of the row that no other rank fills: that of the first pick that it serves."""
        assert batch.slots is not None
        topk, rows = batch.kind.topk, min(len(weights), batch.capacity)
        first = (batch.slots[:rows] >= 0).byte().argmax(1)
        is_own = first[:, None] == torch.arange(topk, device=weights.device)
        as_bytes = weights[:rows].reshape(rows, topk).view(torch.uint8).to(dtype)
        results = (is_own[:, :, None] * as_bytes[:, None, :]).flatten(1)
        returned, _ = flat.combine(self._channels, batch, results)
        sums = returned.to(torch.uint8).view(torch.float32).view(-1, topk, topk).sum(1)
        sums.masked_fill_(returned[:, :1].isnan(), torch.nan)
        # An id that a token repeats travelled as its first pick.
        ids = batch.ids.view(-1, topk)
        firsts = (ids[:, :, None] == ids[:, None, :]).byte().argmax(2)
        return sums.gather(1, firsts).where(ids >= 0, sums).view(batch.ids.shape)

    def _check_worst_case(self, kind: flat.Kind, num_worst_tokens: int) -> None:
        """With no counts, it is all that tells each rank how large a group to make."""
        if not self._channels.find(kind, num_worst_tokens):
            (given,) = self._channels.gather([num_worst_tokens], kind.device)
            if len(set(given)) > 1:
                raise BadInput(f"ranks differ in num_worst_tokens: they have {given}")

    def _ranks_as_ids(self, rows: torch.Tensor, in_rank: torch.Tensor | None) -> torch.Tensor:
        """For a dispatch without top-k, in which each rank is taken for one expert."""
        in_rank, ranks = as_tensor("is_token_in_rank", in_rank), self.group_size
        address("is_token_in_rank", in_rank, rows.device, torch.bool, (len(rows), ranks))
        ids = torch.arange(ranks, device=rows.device).where(in_rank, -1)
        return ids if ranks <= _MOST_PICKS else ids.topk(_MOST_PICKS).values

    def _counting_group(self, own: torch.Tensor) -> Group:
        kind = ("counts", own.shape[1], own.device)
        channel = self._channels.largest(kind) or self._channels.add(
            kind, counts.config_for(self.group_size, own.dtype, own.shape[1]), own.device
        )
        return channel.group

    def _check_unmasked(self, call: str) -> None:
        if self._masks:
            self._masks.apply_changes()
        if self._masks and self._masks.masked:
            raise Unsupported(f"ranks are masked, and as in DeepEP `{call}` cannot skip them")


def _batch_of(handle: object) -> flat.Batch:
    if not isinstance(handle, Handle):
        raise BadInput("the handle is not one that dispatch gave")
    return handle.batch
