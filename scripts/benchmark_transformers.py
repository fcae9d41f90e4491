#!/usr/bin/env python3
"""Tokens/s of stock generate() with ep_implementation="ubep", beside the built-in "all_to_all".

torchrun --nproc-per-node 2 scripts/benchmark_transformers.py

Both models are loaded, and take turns. Each rank has its own prompts, with FSDP for the dense
weights; or with --shared-batch all have the same, with tensor parallelism.
"""

import argparse
import statistics
import time
from typing import Any

import torch
import torch.distributed as dist
import transformers
from transformers.distributed import DistributedConfig

import ubep.transformers  # noqa: F401

IMPLEMENTATIONS = ("all_to_all", "ubep")


class Clock:
    """A streamer, to which generate() gives the prompt and then each step's tokens."""

    def __init__(self) -> None:
        self.times_s: list[float] = []

    def put(self, _: torch.Tensor) -> None:
        self.times_s.append(time.perf_counter())

    def end(self) -> None:
        pass


def timed(model: Any, prompts: torch.Tensor, steps: int) -> tuple[float, float, torch.Tensor]:
    """The slowest rank's seconds for the prefill and for the steps after it, and the new tokens."""
    clock = Clock()
    dist.barrier()
    output = model.generate(
        prompts,
        attention_mask=torch.ones_like(prompts),
        min_new_tokens=steps + 1,
        max_new_tokens=steps + 1,
        do_sample=False,
        streamer=clock,
    )
    start, first, *_, last = clock.times_s
    spans = torch.tensor([first - start, last - first], device=prompts.device)
    dist.all_reduce(spans, dist.ReduceOp.MAX)
    return float(spans[0]), float(spans[1]), output[:, prompts.shape[1] :]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="ibm-granite/granite-3.1-1b-a400m-instruct")
    parser.add_argument("--dtype", choices=["bfloat16", "float16", "float32"], default="bfloat16")
    parser.add_argument("--shared-batch", action="store_true")
    for flag, default, meaning in [
        ("--batch", 1, "prompts on each rank"),
        ("--prompt-tokens", 64, "in each"),
        ("--steps", 16, "of decoding, after the prefill"),
        ("--repeats", 5, "of which the median counts"),
    ]:
        parser.add_argument(flag, type=int, default=default, help=f"{meaning} (default {default})")
    options = parser.parse_args()
    if min(options.batch, options.prompt_tokens, options.steps, options.repeats) < 1:
        parser.error("--batch, --prompt-tokens, --steps and --repeats must each be at least 1")
    return options


def load(options: argparse.Namespace, implementation: str, ranks: int) -> Any:
    layout: dict[str, Any] = {"tp_size" if options.shared_batch else "fsdp_size": ranks}
    config = DistributedConfig(ep_size=ranks, ep_implementation=implementation, **layout)
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(
        options.model, dtype=options.dtype, distributed_config=config
    )
    if not options.shared_batch:
        model.set_reshard_after_forward(
            False
        )  # or to gather the dense weights takes most of a step
    return model


def main() -> None:
    options = parse()
    dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    if ranks < 2:
        raise SystemExit(
            "Expert parallelism needs 2 or more ranks: give torchrun --nproc-per-node."
        )
    transformers.logging.disable_progress_bar()
    models = {name: load(options, name, ranks) for name in IMPLEMENTATIONS}
    rng = torch.Generator().manual_seed(0 if options.shared_batch else rank)
    shape = (options.batch, options.prompt_tokens)
    prompts = torch.randint(models["ubep"].config.vocab_size, shape, generator=rng)
    prompts = prompts.to(models["ubep"].device)

    runs: dict[str, list[tuple[float, float, torch.Tensor]]] = {name: [] for name in models}
    for model in models.values():
        timed(model, prompts, 1)
    for repeat in range(options.repeats):
        for name in IMPLEMENTATIONS[:: -1 if repeat % 2 else 1]:
            runs[name].append(timed(models[name], prompts, options.steps))

    if rank == 0:
        sequences = options.batch * (1 if options.shared_batch else ranks)
        print(f"{options.model}, {ranks} ranks: tokens/s, as median (least to most)")
        print(f"{'':12}{'prefill':>28}{'decode':>28}")
        for name, found in runs.items():
            cells = []
            for phase, tokens in enumerate((options.prompt_tokens, options.steps)):
                rates = [sequences * tokens / float(run[phase]) for run in found]
                cells.append(
                    f"{statistics.median(rates):.2f} ({min(rates):.2f} to {max(rates):.2f})"
                )
            print(f"{name:12}{cells[0]:>28}{cells[1]:>28}")
        same = runs["ubep"][0][2] == runs["all_to_all"][0][2]
        print(f"On rank 0, {int(same.sum())} of {same.numel()} new tokens are the same.")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
