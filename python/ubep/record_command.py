"""`ubep record`."""

import argparse
from pathlib import Path
from typing import Any

from ubep import build
from ubep.errors import BadInput
from ubep.files import Input, check_output, model_input
from ubep.recorder import Recorder
from ubep.text import printable

SUMMARY = "save the routing of a Hugging Face MoE model as a trace"


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("ubep record", description=SUMMARY, allow_abbrev=False)
    parser.add_argument("model", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("texts", type=Path, nargs="+", metavar="text", help="UTF-8; one prompt")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the .npz to write")
    parser.add_argument("--tokens", type=int, metavar="N", help="cut each prompt to N tokens")
    parser.add_argument(
        "--decode", type=int, default=0, metavar="N", help="greedy steps after each prompt (0)"
    )
    parser.add_argument("--dtype", default="auto", choices=["auto", "float32", "bfloat16"])
    parser.add_argument("--device", default="cpu", help="such as cuda (cpu)")
    parser.add_argument(
        "--compact", action="store_true", help="leave out the router's weights, and compress"
    )
    given = parser.parse_args(arguments)
    if given.tokens is not None and given.tokens < 1:
        parser.error("--tokens must be 1 or more")
    if given.decode < 0:
        parser.error("--decode must be 0 or more")
    return given


def _read_text(path: Path) -> str:
    try:
        raw = path.read_bytes()
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise BadInput(f"{path}: cannot read it: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise BadInput(f"{path}: byte {error.start} is not UTF-8; convert it with iconv") from None
    if not text.strip():
        raise BadInput(f"{path}: it holds no text")
    return text


def _load(loader: Any, name: str, **options: Any) -> Any:
    try:
        return loader.from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise BadInput(f"{name}: transformers cannot load it: {cause}") from None


def _check_device(torch: Any, device: str) -> None:
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise BadInput(f"--device {device}: {str(error).splitlines()[0]}") from None


def _tokenize(tokenizer: Any, path: Path, text: str, given: argparse.Namespace, most: int) -> Any:
    token_ids = tokenizer(text, return_tensors="pt")["input_ids"][:, : given.tokens]
    if not token_ids.numel():
        raise BadInput(f"{path}: the model's tokenizer finds no token in it")
    if most and token_ids.numel() + given.decode > most:
        raise BadInput(
            f"{path}: {token_ids.numel()} tokens and {given.decode} of --decode are over the "
            f"model's {most} positions; cut it with --tokens"
        )
    return token_ids.to(given.device)


def main(arguments: list[str]) -> None:
    given = _parse(arguments)
    check_output(given.output, [*map(Input, given.texts), model_input(given.model)])
    texts = [(path, _read_text(path)) for path in given.texts]
    torch = build.require("torch", "ubep record")
    transformers = build.require("transformers", "ubep record")
    _check_device(torch, given.device)

    config = _load(transformers.AutoConfig, given.model).get_text_config()
    positions = getattr(config, "max_position_embeddings", 0)
    tokenizer = _load(transformers.AutoTokenizer, given.model)
    prompts = [_tokenize(tokenizer, path, text, given, positions) for path, text in texts]
    model = _load(transformers.AutoModelForCausalLM, given.model, dtype=given.dtype)
    model.to(given.device)
    with Recorder(model) as recorder:
        for prompt in prompts:
            # The pass over the prompt gives the first new token.
            model.generate(
                prompt,
                attention_mask=torch.ones_like(prompt),
                max_new_tokens=given.decode + 1,
                do_sample=False,
                num_beams=1,
            )
    trace = recorder.trace()
    if given.compact:
        trace.weights = None
    trace.save(given.output, compress=given.compact)
    print(printable(f"Wrote {given.output}: {trace}"))
