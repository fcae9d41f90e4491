"""Trains a small MoE with its experts spread over the ranks, beside a copy in one process.

torchrun --nproc-per-node 2 train.py [--compile]
"""

import argparse
import copy
import sys

import torch
import torch.distributed as dist

from ubep.torch import Config, Group

TOKENS, HIDDEN, EXPERTS, TOPK, LAYERS, STEPS = 32, 64, 8, 2, 2, 50


class Layer(torch.nn.Module):
    """In one process, until it is spread."""

    def __init__(self) -> None:
        super().__init__()
        self.router = torch.nn.Linear(HIDDEN, EXPERTS, bias=False)
        self.up = torch.nn.Parameter(torch.randn(EXPERTS, HIDDEN, 2 * HIDDEN) / HIDDEN**0.5)
        self.down = torch.nn.Parameter(torch.randn(EXPERTS, 2 * HIDDEN, HIDDEN) / HIDDEN)
        self.group: Group | None = None

    def spread(self, group: Group) -> None:
        own, self.group = group.placement[group.rank], group
        self.up, self.down = (torch.nn.Parameter(w.detach()[own]) for w in (self.up, self.down))

    def experts(self, rows: torch.Tensor) -> torch.Tensor:
        """Of [experts, rows, hidden]."""
        return torch.nn.functional.gelu(rows @ self.up) @ self.down

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        weights, ids = self.router(x).softmax(1).topk(TOPK)
        if self.group is None:
            picked = self.experts(x[None])[ids, torch.arange(len(x))[:, None]]
            return x + (picked * weights[..., None]).sum(1)
        arrivals = self.group.dispatch(x.bfloat16(), ids, weights)
        return x + self.group.combine(self.experts(arrivals.rows.float()).bfloat16())


def batch(step: int, ranks: int) -> tuple[torch.Tensor, torch.Tensor]:
    """All ranks' tokens, and what the model should make of them."""
    x = torch.randn(ranks * TOKENS, HIDDEN, generator=torch.Generator().manual_seed(step))
    return x, x + x.roll(1, 1).tanh() + 0.5


def train(model: torch.nn.Module, ranks: int, rank: int | None = None) -> list[float]:
    """Each step's loss over the whole batch. With a `rank`, this process has its share of that."""
    optimizer, losses = torch.optim.Adam(model.parameters(), 3e-3), []
    routers = [weights for name, weights in model.named_parameters() if "router" in name]
    for step in range(STEPS):
        x, target = batch(step, ranks)
        if rank is not None:
            x, target = x.chunk(ranks)[rank], target.chunk(ranks)[rank]
        loss = (model(x) - target).square().sum() / (ranks * TOKENS * HIDDEN)
        optimizer.zero_grad()
        loss.backward()
        loss = loss.detach()
        if rank is not None:  # an expert's gradient is whole already, as it met all its tokens
            for partial in (loss, *(weights.grad for weights in routers)):
                dist.all_reduce(partial)
        optimizer.step()
        losses.append(float(loss))
    return losses


def both(compiles: bool = False) -> tuple[list[float], list[float]]:
    """The losses of the model in one process, and of the spread one."""
    torch.manual_seed(0)
    ranks, layers = dist.get_world_size(), [Layer() for _ in range(LAYERS)]
    model = torch.nn.Sequential(*layers)
    single = train(copy.deepcopy(model), ranks)
    config = Config(
        max_tokens=TOKENS, hidden=HIDDEN, topk=TOPK, experts=EXPERTS, slot_capacity=ranks * TOKENS
    )
    with Group(config) as group:
        for layer in layers:
            layer.spread(group)
        if compiles:
            model.compile(fullgraph=True)
        return single, train(model, ranks, group.rank)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--compile", action="store_true", help="the spread model, as one graph")
    options = parser.parse_args()
    dist.init_process_group("gloo")
    single, spread = both(options.compile)
    apart = max(abs(ours / theirs - 1) for theirs, ours in zip(single, spread, strict=True))
    if dist.get_rank() == 0:
        print("step  one process  spread")
        for step in (*range(0, STEPS, 10), STEPS - 1):
            print(f"{step + 1:4} {single[step]:12.4f} {spread[step]:7.4f}")
        print(f"The losses are never more than {apart:.2%} apart.")
    dist.destroy_process_group()
    return 0 if apart < 0.02 else 1


if __name__ == "__main__":
    sys.exit(main())
