"""One round over two processes, with an installed copy. scripts/test-python runs it."""

import sys
import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing

import ubep
from ubep.torch import Config, Group


def play(rank, folder):
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    x = (torch.arange(3.0) + 4 * rank + 1).to(torch.bfloat16)[:, None].repeat(1, 128)
    ids = torch.tensor([[0, 1]] * 3)
    weights = torch.tensor([[0.5, 0.25]] * 3)
    with Group(Config(max_tokens=3, hidden=128, topk=2, experts=2)) as group:
        arrivals = group.dispatch(x, ids, weights)
        # Expert e, on rank e, multiplies by e + 2.
        sums = group.combine(arrivals.rows * (rank + 2))
        assert torch.equal(sums, x * (0.5 * 2 + 0.25 * 3)), sums
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    assert ubep.__file__.startswith(sys.prefix), f"{ubep.__file__} is not the installed copy"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(play, (folder,), nprocs=2, start_method="fork")
