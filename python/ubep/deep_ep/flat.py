"""Dispatch into one matrix, and its combine, for V1's prefill and for V2.

A dispatch makes a route, which any number of combines and further dispatches can follow. One that
may not wait for the GPU is for inference, so it is a round, which is faster. If such a batch is
asked for more than a round gives, or its group has been replaced, it gets a new route from its ids.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch

from ubep.deep_ep.arguments import (
    SUMMED_DTYPES,
    Bias,
    aligned,
    biases,
    likely_results,
    local_experts,
)
from ubep.deep_ep.channels import Channels
from ubep.deep_ep.rounds import Channel, Round
from ubep.errors import BadInput
from ubep.torch import Arrivals, Config, Opaque, Route
from ubep.torch.tensors import address, ids_address, matrix_shape

_TOKEN_STEP = 256  # a larger round streams, so that a window stays small


class Kind(NamedTuple):
    """What dispatches must have in common to share a group."""

    payload: Opaque
    topk: int
    experts: int
    device: torch.device
    alignment: int = 0  # of each expert's rows; 0 for a row for each token and rank
    sums_first: bool = True  # on the experts' ranks


@dataclass(eq=False, slots=True)
class Batch:
    """What a handle keeps of its dispatch."""

    kind: Kind
    cap: int  # that holds any rank's tokens, and is the same on all
    sms: int
    ids: torch.Tensor
    capacity: int = 0  # of its output
    channel: Channel = field(init=False)
    begun: Round | None = None
    route: Route | None = None
    source_rows: torch.Tensor = field(init=False)
    slot_rows: torch.Tensor = field(init=False)
    slots: torch.Tensor | None = None
    origins: torch.Tensor | None = None

    def note(self, channel: Channel, out: Arrivals) -> Arrivals:
        self.channel, self.source_rows, self.slot_rows = channel, out.source_rows, out.slot_rows
        self.slots, self.origins = out.slots, out.origins
        return out


def config_for(kind: Kind, ranks: int, tokens: int, sms: int) -> Config:
    hidden, dtype = likely_results(kind.payload.width, kind.payload.dtype)
    return Config(
        max_tokens=aligned(max(tokens, 1), _TOKEN_STEP),
        window_tokens=_TOKEN_STEP,
        routes=True,
        hidden=hidden,  # which bounds rows along a route, and so may grow
        combine_hidden=hidden,
        topk=kind.topk,
        experts=kind.experts,
        slots_per_rank=local_experts(kind.experts, ranks),
        dtype=dtype,
        payload=kind.payload,
        layout="expert" if kind.alignment else "rank",
        alignment=kind.alignment if kind.alignment > 1 else 0,
        dedup=kind.sums_first,
        max_sms=sms,
    )


def check_tokens(rows: torch.Tensor, ids: object, weights: object) -> tuple[int, int]:
    """Gives the shape of the ids."""
    device, shape = rows.device, rows.shape
    address("x", rows, device, rows.dtype, shape)
    picks = (shape[0], matrix_shape("topk_idx", ids)[1])
    ids_address("topk_idx", ids, device, picks)
    if weights is not None:
        address("topk_weights", weights, device, torch.float32, picks)
    return picks


def _channel_for(channels: Channels, batch: Batch) -> Channel:
    """All ranks have the same cap, so all outgrow a group in the same call."""
    kind = batch.kind
    if channel := channels.find(kind, batch.cap):
        return channel
    config = config_for(kind, channels.peers.ranks, batch.cap, batch.sms)
    if old := channels.largest(kind):
        tokens = max(config.max_tokens, aligned(old.group.config.max_tokens * 3 // 2, _TOKEN_STEP))
        config = replace(old.group.config, max_tokens=tokens, max_sms=batch.sms)
    return channels.add(kind, config, kind.device)


def count_rows(channels: Channels, batch: Batch) -> list[int]:
    """Sets the exact capacity, for which the CPU waits. Gives each local expert's tokens."""
    group = _channel_for(channels, batch).group
    if group.is_capturing():
        raise BadInput("a dispatch in a CUDA graph needs do_cpu_sync=False")
    *slot_rows, batch.capacity = group.count_flat(batch.ids)
    return slot_rows


def dispatch_as_round(
    channels: Channels,
    batch: Batch,
    rows: torch.Tensor,
    scales: torch.Tensor | None,
    weights: torch.Tensor | None,
) -> Arrivals:
    channel, room = _channel_for(channels, batch), batch.capacity
    batch.begun, out = channel.begin(
        room, channel.group.dispatch_flat, rows, scales, batch.ids, weights, room
    )
    return batch.note(channel, out)


def dispatch_routed(
    channels: Channels,
    batch: Batch,
    rows: torch.Tensor,
    scales: torch.Tensor | None,
    weights: torch.Tensor | None,
    zeroes_padding: bool = False,
) -> Arrivals:
    channel = _channel_for(channels, batch)
    out, batch.route = channel.group.dispatch_with_route(
        rows, scales, batch.ids, weights, batch.capacity, zeroes_padding
    )
    return batch.note(channel, out)


def _route_for(
    channels: Channels, batch: Batch, width: int, dtype: torch.dtype | None = None
) -> Route:
    """In a group that takes rows of so many 16-bit values, and sums in that dtype."""
    kind = batch.kind
    channel = batch.channel if batch.channel.is_current else _channel_for(channels, batch)
    config = channel.group.config
    if width > config.hidden or dtype not in (None, config.dtype):
        config = replace(
            config,
            hidden=max(width, config.hidden),
            combine_hidden=width if dtype and batch.begun else config.combine_hidden,
            dtype=dtype or config.dtype,
        )
        channel = channels.add(kind, config, kind.device, channel)
    if batch.route is None or batch.channel is not channel:
        payload, tokens = kind.payload, len(batch.ids)
        rows = torch.empty(tokens, payload.width, dtype=payload.dtype, device=kind.device)
        scales = torch.empty(tokens, payload.scales, dtype=payload.scale_dtype, device=kind.device)
        batch.begun = None
        dispatch_routed(channels, batch, rows, scales if payload.scales else None, None)
    assert batch.route
    if batch.channel.group.is_capturing():
        batch.channel.group.was_captured = True
        batch.channel.captured_routes.append(batch.route)
    return batch.route


def dispatch_again(
    channels: Channels,
    batch: Batch,
    rows: torch.Tensor,
    scales: torch.Tensor | None,
    payload: Opaque,
    weights: torch.Tensor | None = None,
    zeroes_padding: bool = False,
) -> Arrivals:
    """Other rows of the same tokens, to the same places."""
    address("x", rows, batch.kind.device, rows.dtype, (len(batch.ids), payload.width))
    if scales is None and weights is None and not zeroes_padding:
        route = _route_for(channels, batch, -(-payload.width * rows.dtype.itemsize // 2))
        return batch.channel.group.dispatch_along(route, rows)
    check_tokens(rows, batch.ids, weights)  # the same ids always give the same order
    alike = Batch(
        batch.kind._replace(payload=payload), batch.cap, batch.sms, batch.ids, batch.capacity
    )
    return dispatch_routed(channels, alike, rows, scales, weights, zeroes_padding)


def combine(
    channels: Channels,
    batch: Batch,
    x: torch.Tensor,
    weights: torch.Tensor | None = None,
    bias: Bias | None = None,
) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Each token's plain sum; and for each pick, what `weights` held on its expert's rank."""
    shape, channel = matrix_shape("x", x), batch.channel
    if x.dtype not in SUMMED_DTYPES:
        raise BadInput(f"x has dtype {x.dtype}, and must have one of {SUMMED_DTYPES}")
    if not shape[1]:
        raise BadInput("x has rows of no width")
    if shape[0] < batch.capacity:
        raise BadInput(f"x has {shape[0]} rows, but the dispatch gave {batch.capacity}")
    address("x", x, batch.kind.device, x.dtype, shape)
    terms, config, picks = biases(bias, x, batch.ids.shape[0]), channel.group.config, None
    suits_round = weights is None and shape[1] == config.combine_hidden and x.dtype is config.dtype
    if batch.begun and suits_round and channel.turn_to(batch.begun):
        sums = channel.group.combine_flat(x, batch.ids.shape[0])
        channel.open.popleft()
    elif weights is None:
        route = _route_for(channels, batch, shape[1], x.dtype)
        sums = batch.channel.group.combine_flat(x, route.tokens, route)
    else:
        each = () if batch.kind.alignment else (batch.kind.topk,)
        address("topk_weights", weights, x.device, torch.float32, (shape[0], *each))
        route = _route_for(channels, batch, shape[1], x.dtype)
        sums, picks = batch.channel.group.combine_with_weights(route, x, weights, weighted=False)
    return sum(terms, sums.float()).to(sums.dtype) if terms else sums, picks
