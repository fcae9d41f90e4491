"""Decodes with a model's experts spread over the ranks, and compares with one process.

torchrun --nproc-per-node 4 spread_model.py ibm-granite/granite-3.1-1b-a400m-instruct
"""

import argparse
import sys
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
import transformers

from ubep.torch import Config, Group, spread_experts

PROMPTS = (
    "A mixture of experts sends each token to",
    "def greatest_common_divisor(a, b):\n    while",
    "Paris est la capitale de",
    "Twelve times twelve is 144, and thirteen times thirteen is",
)


@dataclass
class Comparison:
    """The spread model's distance from each single one: see `distance`."""

    from_stock: float
    from_matched: float
    from_exact: float
    rounding: float  # the stock model's distance from the exact one
    same_tokens: int  # as the stock model chose
    tokens: int

    @property
    def agrees(self) -> bool:
        """A last bit can change a later layer's routing, so two runs in bf16 can lie as far apart
        as either does from fp32, or farther. The matched model has no such excuse."""
        return self.from_matched <= self.rounding


def decode(model: Any, prompt: torch.Tensor, steps: int, fed: torch.Tensor | None) -> torch.Tensor:
    """The logits of a prefill and of each step after it. It goes on with `fed`, or greedily."""
    model.generation_config.eos_token_id = None  # all ranks must take equally many steps
    output = model.generate(
        prompt[None],
        attention_mask=torch.ones_like(prompt[None]),
        max_new_tokens=steps + 1,
        do_sample=False,
        prefix_allowed_tokens_fn=None
        if fed is None
        else lambda _, so_far: [int(fed[len(so_far) - len(prompt)])],
        output_logits=True,
        return_dict_in_generate=True,
    )
    return torch.cat(output.logits).float()


def distance(logits: torch.Tensor, expected: torch.Tensor) -> float:
    """The root-mean-square difference of the logits, over their standard deviation."""
    return float((logits - expected).square().mean().sqrt() / expected.std(-1).mean())


def experts_of(model: Any) -> list[Any]:
    return [module for name, module in model.named_modules() if name.endswith(".experts")]


@torch.no_grad()
def single_process(model: Any, prompts: list[torch.Tensor], steps: int) -> list[torch.Tensor]:
    """Logits [prompts, steps + 1, vocabulary] of three models, all on the first one's tokens.

    The stock model is in bf16. The matched one multiplies results by their weights in fp32, as ubep
    does, where the stock one may round each product. The exact one is all in fp32.
    """
    stock = torch.stack([decode(model, prompt, steps, None) for prompt in prompts])

    def again() -> torch.Tensor:
        pairs = zip(prompts, stock.argmax(2), strict=True)
        return torch.stack([decode(model, prompt, steps, fed) for prompt, fed in pairs])

    hooks = [
        experts.register_forward_pre_hook(lambda _, given: (*given[:2], given[2].float()))
        for experts in experts_of(model)
    ]
    matched = again()
    for hook in hooks:
        hook.remove()
    for weights in model.parameters():  # `model.to` would round the rotary buffers on the way back
        weights.data = weights.data.float()
    exact = again()
    for weights in model.parameters():
        weights.data = weights.data.bfloat16()
    return [stock, matched, exact]


def group_for(model: Any, max_tokens: int) -> Group:
    experts = experts_of(model)[0]
    hidden, topk = model.config.hidden_size, model.config.num_experts_per_tok
    # Without dedup a sum is rounded once, as in one process.
    return Group(
        Config(
            max_tokens=max_tokens,
            hidden=hidden,
            topk=topk,
            experts=experts.num_experts,
            dedup=False,
        )
    )


@torch.no_grad()
def compare(model: Any, prompts: list[torch.Tensor], singles: list[torch.Tensor]) -> Comparison:
    """Each rank decodes its own prompt with the spread model."""
    (stock, matched, exact), rank = singles, dist.get_rank()
    own = decode(model, prompts[rank], stock.shape[1] - 1, stock[rank].argmax(1))
    spread = torch.empty_like(stock)
    dist.all_gather(list(spread.unbind()), own)
    same = spread.argmax(2) == stock.argmax(2)
    return Comparison(
        from_stock=distance(spread, stock),
        from_matched=distance(spread, matched),
        from_exact=distance(spread, exact),
        rounding=distance(stock, exact),
        same_tokens=int(same.sum()),
        tokens=same.numel(),
    )


def swap_two_experts(group: Group) -> None:
    """Sends the first and the last expert's tokens to each other's weights."""
    placement = group.placement
    placement[0][0], placement[-1][-1] = placement[-1][-1], placement[0][0]
    group.set_placement(placement)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a name on Hugging Face, or a folder")
    parser.add_argument("--steps", type=int, default=8, help="of decoding, after the prefill")
    options = parser.parse_args()
    dist.init_process_group("gloo")
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16)
    texts = [PROMPTS[rank % len(PROMPTS)] for rank in range(dist.get_world_size())]
    prompts = [torch.tensor(tokenizer(text).input_ids) for text in texts]

    leads = dist.get_rank() == 0
    singles: list[Any] = single_process(model, prompts, options.steps) if leads else [None] * 3
    dist.broadcast_object_list(singles)
    with group_for(model, max(map(len, prompts))) as group:
        layers = spread_experts(model, group)
        right = compare(model, prompts, singles)
        swap_two_experts(group)
        wrong = compare(model, prompts, singles)
    if leads:
        print(f"{layers} layers over {group.ranks} ranks. Stock is {right.rounding:.4f} from fp32.")
        print("Distance from:         stock  matched    fp32  same tokens")
        for name, c in [("spread", right), ("two experts swapped", wrong)]:
            print(
                f"{name:20} {c.from_stock:7.4f} {c.from_matched:8.4f} {c.from_exact:7.4f}  "
                f"{c.same_tokens} of {c.tokens}: it {'agrees' if c.agrees else 'differs'}"
            )
    dist.destroy_process_group()
    return 0 if right.agrees and not wrong.agrees else 1


if __name__ == "__main__":
    sys.exit(main())
