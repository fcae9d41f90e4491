#!/usr/bin/env python3
"""Times a round through ubep.torch against all_to_all_single on gloo, and the binding's overhead.

Each job takes every token to the experts that it picked, grouped by expert, and brings back the
weighted sum. The experts do nothing. docs/results/performance.md has the method.
"""

import argparse
import datetime
import functools
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from unittest import mock

import torch
import torch.distributed as dist

from ubep.deep_ep import Buffer, ElasticBuffer
from ubep.libubep import Member
from ubep.torch import Config, Group

Job = Callable[[], object]
WARM_UP_ROUNDS = 5
TIMEOUT = datetime.timedelta(minutes=2)


class Batch:
    def __init__(self, tokens: int, hidden: int, topk: int, experts: int) -> None:
        self.config = Config(max_tokens=tokens, hidden=hidden, topk=topk, experts=experts)
        self.x = torch.randn(tokens, hidden).bfloat16()
        scores, self.ids = torch.rand(tokens, experts).topk(topk)
        self.weights = scores / scores.sum(1, keepdim=True)  # so that each sum is its token


def through_ubep(batch: Batch, group: Group) -> Job:
    arrivals, sums = group.new_arrivals(), torch.empty_like(batch.x)

    def job() -> torch.Tensor:
        group.dispatch(batch.x, batch.ids, batch.weights, out=arrivals)
        return group.combine(arrivals.rows, out=sums)

    return job


def exchange(
    out: torch.Tensor, rows: torch.Tensor, takes: list[int], gives: list[int]
) -> torch.Tensor:
    out = out[: sum(takes)]
    dist.all_to_all_single(out, rows, takes, gives)
    return out


def pick_rows(out: torch.Tensor, rows: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    return torch.index_select(rows, 0, index, out=out[: len(index)])


def weighted_sums(
    rows: torch.Tensor, index: torch.Tensor, weights: torch.Tensor, counts: torch.Tensor
) -> torch.Tensor:
    """PyTorch's one fused gather, multiply and add."""
    return torch.nn.functional.embedding_bag(
        index, rows, counts.cumsum(0) - counts, mode="sum", per_sample_weights=weights.bfloat16()
    )


def gloo_by_pick(batch: Batch) -> Job:
    """A row for each pick, as Megatron's all-to-all dispatcher sends them."""
    c, ranks = batch.config, dist.get_world_size()
    one, other = torch.empty(2, ranks * c.max_tokens * c.topk, c.hidden, dtype=torch.bfloat16)
    slots = torch.arange(c.experts) % (c.experts // ranks)
    picks_each = torch.full((c.max_tokens,), c.topk)

    def job() -> torch.Tensor:
        order = batch.ids.flatten().argsort(stable=True)
        counts = batch.ids.flatten().bincount(minlength=c.experts)
        coming = torch.empty_like(counts)
        dist.all_to_all_single(coming, counts)
        gives, takes = (
            counts.view(ranks, -1).sum(1).tolist(),
            coming.view(ranks, -1).sum(1).tolist(),
        )
        arrived = exchange(other, pick_rows(one, batch.x, order // c.topk), takes, gives)
        by_slot = slots.repeat_interleave(coming).argsort(stable=True)
        results = pick_rows(one, arrived, by_slot)
        returned = exchange(one, pick_rows(other, results, by_slot.argsort()), gives, takes)
        return weighted_sums(returned, order.argsort(), batch.weights.flatten(), picks_each)

    return job


def gloo_by_rank(batch: Batch) -> Job:
    """A row for each token and rank, with sums made where the experts are, as ubep's dedup does."""
    c, ranks, rank = batch.config, dist.get_world_size(), dist.get_rank()
    one, other = torch.empty(2, ranks * c.max_tokens * c.topk, c.hidden, dtype=torch.bfloat16)
    routing = torch.empty(ranks, c.max_tokens, 2 * c.topk)
    each = c.experts // ranks

    def job() -> torch.Tensor:
        # Every rank gets all the routing, which is small, and saves an exchange of counts.
        own = torch.cat([batch.ids.float(), batch.weights], 1)
        dist.all_to_all_single(routing, own.repeat(ranks, 1, 1))
        ids, weights = torch.split(routing.flatten(0, 1), c.topk, 1)
        goes = (batch.ids // each == torch.arange(ranks)[:, None, None]).any(2)
        is_here = ids // each == rank
        comes = is_here.any(1)
        gives, takes = goes.sum(1).tolist(), comes.view(ranks, -1).sum(1).tolist()
        tokens = goes.nonzero()[:, 1]
        arrived = exchange(other, pick_rows(one, batch.x, tokens), takes, gives)
        by_slot = ids[is_here].argsort(stable=True)
        results = pick_rows(one, arrived, is_here[comes].nonzero()[by_slot, 0])
        parts = weighted_sums(results, by_slot.argsort(), weights[is_here], is_here[comes].sum(1))
        returned = exchange(other, parts, gives, takes)
        return weighted_sums(
            returned, tokens.argsort(stable=True), torch.ones(len(tokens)), goes.sum(0)
        )

    return job


def alternate(jobs: dict[str, Job], rounds: int) -> dict[str, float]:
    """Each job's median in microseconds. A round takes as long as its slowest rank."""
    times = torch.zeros(len(jobs), WARM_UP_ROUNDS + rounds, dtype=torch.float64)
    for turn in range(times.shape[1]):
        for number, job in enumerate(jobs.values()):
            dist.barrier()
            start = time.perf_counter_ns()
            job()
            times[number, turn] = (time.perf_counter_ns() - start) / 1000
    dist.all_reduce(times, dist.ReduceOp.MAX)
    return dict(zip(jobs, times[:, WARM_UP_ROUNDS:].median(1).values.tolist(), strict=True))


def compare_rounds(batch: Batch, rounds: int) -> str:
    with Group(batch.config) as group:
        jobs = {
            "ubep": through_ubep(batch, group),
            "pick": gloo_by_pick(batch),
            "rank": gloo_by_rank(batch),
        }
        for job in jobs.values():
            torch.testing.assert_close(job(), batch.x, rtol=0.03, atol=0)
        us = alternate(jobs, rounds)
    gain = min(us["pick"], us["rank"]) / us["ubep"]
    return f"{len(batch.x):6} {us['ubep']:9.0f} {us['pick']:13.0f} {us['rank']:13.0f} {gain:15.1f}"


def call_us(job: Job, rounds: int) -> float:
    """Of one of a round's two calls."""
    times = []
    for _ in range(rounds):
        start = time.perf_counter_ns()
        job()
        times.append(time.perf_counter_ns() - start)
    return statistics.median(times) / 2000


def bare_calls(job: Job) -> Job:
    """The library's calls in a job, with no Python around them. The job owns their memory."""
    with mock.patch.object(Member, "call", autospec=True, side_effect=Member.call) as spy:
        job()
    calls = [
        functools.partial(function, member._pointer, *structs, None)
        for (member, function, *structs), _ in spy.call_args_list
    ]

    def again(owner: Job = job) -> None:
        for call in calls:
            assert call() == 0

    return again


def measure_overhead(alone: dist.ProcessGroup, rounds: int) -> list[str]:
    """Whole calls on one rank with one short token. The library's own work is counted too."""
    batch = Batch(1, 128, 8, 32)
    x, ids, weights = batch.x, batch.ids, batch.weights
    group, buffer = Group(batch.config, alone), Buffer(alone)
    elastic = ElasticBuffer(alone, num_max_tokens_per_rank=1)
    x_with_grad = x.clone().requires_grad_()
    results = torch.zeros(32, 1, 128, dtype=torch.bfloat16)

    def allocating() -> None:
        group.combine(group.dispatch(x, ids, weights).rows)

    def as_deep_ep() -> None:
        rows, _, handle, _, _ = buffer.low_latency_dispatch(x, ids, 1, 32, use_fp8=False)
        assert isinstance(rows, torch.Tensor)
        buffer.low_latency_combine(rows, ids, weights, handle)

    def with_hooks() -> None:
        _, _, handle, _, hook = buffer.low_latency_dispatch(x, ids, 1, 32, return_recv_hook=True)
        assert hook
        hook()
        hook = buffer.low_latency_combine(results, ids, weights, handle, return_recv_hook=True)[2]
        assert hook
        hook()

    def as_v2(do_expand: bool, do_cpu_sync: bool) -> Job:
        def job() -> None:
            rows, _, _, handle, _ = elastic.dispatch(
                x, ids, weights, num_experts=32, do_expand=do_expand, do_cpu_sync=do_cpu_sync
            )
            assert isinstance(rows, torch.Tensor)
            elastic.combine(rows, handle)

        return job

    def with_autograd() -> None:
        group.combine(group.dispatch(x_with_grad, ids, weights).rows)

    jobs = {
        "The library's two calls alone, through ctypes": bare_calls(through_ubep(batch, group)),
        "ubep.torch, with out=": through_ubep(batch, group),
        "ubep.torch, allocating its outputs": allocating,
        "ubep.torch, compiled": torch.compile(allocating, fullgraph=True),
        "ubep.torch, recording for autograd": with_autograd,
        "DeepEP V1, low latency": as_deep_ep,
        "DeepEP V1, with fp8; a call and its hook": with_hooks,
        "DeepEP V2": as_v2(do_expand=False, do_cpu_sync=False),
        "DeepEP V2, expanded": as_v2(do_expand=True, do_cpu_sync=False),
        "DeepEP V2, with a CPU sync": as_v2(do_expand=False, do_cpu_sync=True),
    }
    return [f"{call_us(job, rounds):6.1f}  {name}" for name, job in jobs.items()]


def play(rank: int, store: str, options: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(rank)
    dist.init_process_group(
        "gloo", f"file://{store}", timeout=TIMEOUT, rank=rank, world_size=options.ranks
    )
    lines = [
        "Median microseconds a round",
        "tokens      ubep  gloo by pick  gloo by rank  times the best",
    ]
    for tokens in options.tokens:
        batch = Batch(tokens, options.hidden, options.topk, options.experts)
        lines.append(compare_rounds(batch, options.rounds))
    alone = dist.new_group([0])
    if rank == 0:
        assert isinstance(alone, dist.ProcessGroup)
        lines += ["", "Median microseconds a call, with next to nothing to move"]
        print(*lines, *measure_overhead(alone, 20 * options.rounds), sep="\n")
    dist.barrier()
    dist.destroy_process_group()


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tokens", type=positive, nargs="+", default=[32, 128])
    for name, default in {
        "ranks": 2,
        "hidden": 7168,
        "topk": 8,
        "experts": 256,
        "rounds": 200,
    }.items():
        parser.add_argument(f"--{name}", type=positive, default=default)
    options = parser.parse_args()
    if options.experts % options.ranks or options.topk > options.experts:
        parser.error("--experts must be a multiple of --ranks, and at least --topk")
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    with tempfile.TemporaryDirectory() as folder:
        context = multiprocessing.get_context("fork")
        ranks = [
            context.Process(target=play, args=(rank, f"{folder}/store", options))
            for rank in range(options.ranks)
        ]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
    return int(any(process.exitcode for process in ranks))


if __name__ == "__main__":
    sys.exit(main())
