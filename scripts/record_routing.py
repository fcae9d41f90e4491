#!/usr/bin/env python3
"""Record which experts a Hugging Face MoE model picks for a text, as .npy [tokens][layers][top-k].

Needs numpy, torch and transformers 5. The ids are taken from each router's own output, since the
top-k of its logits is wrong for routers with biases or group limits. Layers without a router are
left out.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from transformers import AutoModel, AutoTokenizer


class RecordingError(Exception):
    """The model or the text cannot give the trace that was asked for."""


def find_routers(model: torch.nn.Module) -> list[torch.nn.Module]:
    return [module for module in model.modules() if type(module).__name__.endswith("Router")]


def chosen_experts(output: Any) -> torch.Tensor:
    """A router returns its logits, weights and ids in some order; only the ids are integers."""
    parts = output if isinstance(output, tuple) else (output,)
    ids = [part for part in parts if torch.is_tensor(part) and not part.is_floating_point()]
    if len(ids) != 1:
        raise RecordingError("this model's routers do not return the ids that they chose")
    return ids[0].reshape(-1, ids[0].shape[-1])


def record(model: torch.nn.Module, token_ids: list[int]) -> npt.NDArray[np.int64]:
    routers = find_routers(model)
    if not routers:
        raise RecordingError("the model has no router module; is it a mixture of experts?")
    layers: list[torch.Tensor] = []
    for router in routers:
        router.register_forward_hook(lambda _m, _in, out: layers.append(chosen_experts(out)))
    with torch.inference_mode():
        model(input_ids=torch.tensor([token_ids]), use_cache=False)
    return torch.stack(layers, dim=1).numpy()


def tokenize(model_name: str, text: Path, count: int | None) -> list[int]:
    content = text.read_text(encoding="utf-8-sig")
    token_ids: list[int] = AutoTokenizer.from_pretrained(model_name)(content)["input_ids"]
    if len(token_ids) < (count or 1):
        raise RecordingError(f"{text} has {len(token_ids)} tokens, and {count or 1} are needed")
    return token_ids[:count]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("text", type=Path, help="a UTF-8 file, run as one prompt")
    parser.add_argument("out", type=Path, help="the .npy file to write")
    parser.add_argument("--tokens", type=int, help="keep the first N tokens (default: all)")
    args = parser.parse_args()
    if args.tokens is not None and args.tokens < 1:
        parser.error("--tokens must be 1 or more")

    try:
        token_ids = tokenize(args.model, args.text, args.tokens)
        ids = record(AutoModel.from_pretrained(args.model, dtype=torch.float32), token_ids)
        with args.out.open("wb") as out:
            np.save(out, ids.astype(np.min_scalar_type(ids.max())))
    except (RecordingError, OSError, UnicodeDecodeError) as error:
        print(f"record_routing: {error}", file=sys.stderr)
        return 2
    tokens, layers, topk = ids.shape
    print(f"{args.out}: {tokens} tokens, {layers} layers, top-{topk}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
