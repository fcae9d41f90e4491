"""What ranks tell each other before a dispatch of V1's prefill, so that each can size its output.

It is a round of a small group of its own. So it waits, and fails, as any other round does.
"""

from dataclasses import dataclass

import torch

from ubep.deep_ep.arguments import local_experts
from ubep.errors import BadId, BadInput
from ubep.torch import Config, Group, Opaque
from ubep.torch.tensors import address

# The first columns of the row that each rank sends to each other. Its experts' counts follow.
_AGREED = ("the hidden size", "the bytes of a value", "the scales of a row")
_CHECKED = ("topk_idx", "is_token_in_rank", "num_tokens_per_rank")
_COLUMNS = ("tokens", "top-k", *_AGREED, *_CHECKED, "rows")


@dataclass(frozen=True)
class Counts:
    most_tokens: int  # of any rank
    topk: int  # 0 if no rank has tokens
    rows: int  # that come to this rank
    expert_rows: list[int]


def config_for(ranks: int, dtype: torch.dtype, width: int) -> Config:
    """Of a group for `swap`."""
    payload = Opaque(dtype, width)
    return Config(
        max_tokens=ranks,
        hidden=1,
        topk=1,
        experts=ranks,
        payload=payload,
        layout="rank",
        routes=False,
        max_sms=1,
    )


def swap(group: Group, own: torch.Tensor) -> list[list[int]]:
    """Gives own[r] to rank r, and waits. Gives the columns of the rows that the members sent."""
    excluded = group.excluded
    to = torch.arange(group.ranks, device=group.device)[:, None]
    if excluded:
        to[excluded] = -1
    out = group.dispatch(own, to, out=group.new_arrivals(group.ranks, origins=False))
    group.combine(torch.empty((group.ranks, 1), dtype=group.config.dtype, device=group.device))
    group.wait()
    columns: list[list[int]] = out.rows[: group.ranks - len(excluded)].T.tolist()
    return columns


def named_by(ids: torch.Tensor, count: int) -> torch.Tensor:
    """bool [tokens, count]. Ids below and above that range name nothing."""
    named = torch.zeros((len(ids), count + 2), dtype=torch.bool, device=ids.device)
    return named.scatter_(1, ids.long().clamp(-1, count) + 1, True)[:, 1:-1]


def own_rows(
    ranks: int,
    payload: Opaque,
    topk_idx: torch.Tensor,
    experts: int,
    in_rank: torch.Tensor | None,
    per_rank: torch.Tensor,
    per_expert: torch.Tensor,
) -> torch.Tensor:
    """A row for each rank. DeepEP routes by `in_rank` and we by the ids, so they must agree."""
    device = topk_idx.device
    address("num_tokens_per_rank", per_rank, device, torch.int32, (ranks,))
    address("num_tokens_per_expert", per_expert, device, torch.int32, (per_expert.numel(),))
    picked = named_by(topk_idx // local_experts(experts, ranks), ranks)
    if in_rank is None:
        in_rank = picked
    else:
        address("is_token_in_rank", in_rank, device, torch.bool, picked.shape)
    faults = (_is_bad(topk_idx, experts), in_rank != picked, per_rank != picked.sum(0))
    shape = [*topk_idx.shape, payload.width, payload.dtype.itemsize, payload.scales]
    head = torch.cat([per_rank.new_tensor(shape), torch.stack([fault.any() for fault in faults])])
    return torch.cat([head.expand(ranks, -1), per_rank[:, None], per_expert.view(ranks, -1)], 1)


def exchange(group: Group, own: torch.Tensor, topk_idx: torch.Tensor, experts: int) -> Counts:
    """The CPU waits here, as it does in DeepEP. What is wrong on one rank is raised on all."""
    columns = swap(group, own)
    said = dict(zip(_COLUMNS, columns, strict=False))

    for name in _AGREED:
        if len(set(said[name])) > 1:
            raise BadInput(f"ranks differ in {name}: they have {said[name]}")
    widths = {width for width, tokens in zip(said["top-k"], said["tokens"], strict=True) if tokens}
    if len(widths) > 1:
        raise BadInput(f"ranks differ in top-k: they have {said['top-k']}")
    if said["topk_idx"][group.rank]:
        token, pick = _is_bad(topk_idx, experts).nonzero()[0].tolist()
        raise BadId(
            f"rank {group.rank}: token {token} picks expert {int(topk_idx[token, pick])}, but "
            f"there are {experts} experts"
        )
    if any(said["topk_idx"]):
        raise BadId(f"rank {said['topk_idx'].index(1)} has an id out of range in topk_idx")
    for name in _CHECKED[1:]:
        if any(said[name]):
            raise BadInput(
                f"on rank {said[name].index(1)}, {name} is not that of topk_idx; call "
                "get_dispatch_layout after the last change to topk_idx"
            )
    per_expert = [sum(column) for column in columns[len(_COLUMNS) :]]
    return Counts(max(said["tokens"]), max(widths, default=0), sum(said["rows"]), per_expert)


def _is_bad(ids: torch.Tensor, experts: int) -> torch.Tensor:
    return (ids < -1) | (ids >= experts)
