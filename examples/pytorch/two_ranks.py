"""One MoE layer on CPU tensors: torchrun --nproc-per-node 2 two_ranks.py"""

import torch
import torch.distributed as dist

from ubep.torch import Config, Group

dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
x = torch.randn(16, 512, dtype=torch.bfloat16)
weights, ids = torch.rand(16, 8).topk(2)

with Group(Config(max_tokens=16, hidden=512, topk=2, experts=8)) as group:
    arrivals = group.dispatch(x, ids, weights)
    counts = arrivals.slot_rows.tolist()
    by_slot = torch.split(arrivals.rows[: sum(counts)], counts)
    experts = group.placement[group.rank]
    results = [rows * 2**expert for expert, rows in zip(experts, by_slot, strict=True)]
    y = group.combine(torch.cat(results))

expected = x.float() * (weights * 2**ids).sum(1, keepdim=True)
torch.testing.assert_close(y, expected.bfloat16())
print(f"rank {group.rank}: served {counts} rows for experts {experts}, and its sums are right")
dist.destroy_process_group()
