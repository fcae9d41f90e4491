"""What DeepEP's calls have in common in their arguments."""

import functools

import torch

from ubep.errors import BadInput, Unsupported
from ubep.torch import Opaque
from ubep.torch.tensors import address, as_tensor, matrix_shape

Rows = torch.Tensor | tuple[torch.Tensor, torch.Tensor]
Bias = torch.Tensor | tuple[torch.Tensor, torch.Tensor]
ResultForm = tuple[int, torch.dtype]  # the width and dtype of what a combine sums

SUMMED_DTYPES = (torch.bfloat16, torch.float16)

_opaque = functools.cache(Opaque)  # to make one takes a twentieth of a call


def refuse(call: str, **options: object) -> None:
    """Those that are switched off ask for nothing, and pass."""
    for name, value in options.items():
        if value is not None and not (isinstance(value, int) and value == 0):
            raise Unsupported(f"ubep does not support `{name}` in {call}")


def likely_results(width: int, dtype: torch.dtype) -> ResultForm:
    """For such dispatched rows. A group needs to know, but DeepEP is told only by the combine."""
    return width, dtype if dtype in SUMMED_DTYPES else torch.bfloat16


def local_experts(num_experts: int, ranks: int) -> int:
    if not hasattr(num_experts, "__index__") or num_experts <= 0 or num_experts % ranks:
        raise BadInput(f"num_experts is {num_experts}, and must be a multiple of the {ranks} ranks")
    return num_experts // ranks


def check_cap(name: str, cap: int, tokens: int) -> None:
    if not hasattr(cap, "__index__") or cap < 1 or tokens > cap:
        raise BadInput(
            f"x has {tokens} tokens, but {name} is {cap!r}; it must be at least that, and at "
            "least 1"
        )


def check_alignment(expert_alignment: int) -> None:
    if not hasattr(expert_alignment, "__index__") or expert_alignment < 1:
        raise BadInput(f"expert_alignment is {expert_alignment!r}, and must be at least 1")


def check_totals(totals: torch.Tensor, device: torch.device, slots: int) -> None:
    address("cumulative_local_expert_recv_stats", totals, device, torch.int32, (slots,))


def aligned(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def unpack(x: Rows) -> tuple[torch.Tensor, torch.Tensor | None, Opaque]:
    """The rows, their scales as a contiguous matrix, and the form of both."""
    if not isinstance(x, tuple):
        hidden = matrix_shape("x", x)[1]
        return x, None, _opaque(x.dtype, hidden)
    if len(x) != 2:
        raise BadInput(f"x is a tuple of {len(x)}, and must be a tensor or (rows, scales)")
    rows, (tokens, hidden) = x[0], matrix_shape("x", x[0])
    # Engines make these by column. They are a thirty-second of the rows, so a copy is cheap.
    scales = as_tensor("x's scales", x[1]).contiguous()
    scales = scales[:, None] if scales.dim() == 1 else scales
    payload = _opaque(rows.dtype, hidden, scales.dtype, matrix_shape("x's scales", scales)[1])
    address("x's scales", scales, rows.device, scales.dtype, (tokens, payload.scales))
    return rows, scales, payload


def pack_like(x: Rows, rows: torch.Tensor, scales: torch.Tensor | None) -> Rows:
    if scales is None:
        return rows
    return rows, scales[:, 0] if x[1].dim() == 1 else scales


def biases(bias: Bias | None, results: torch.Tensor, tokens: int) -> list[torch.Tensor]:
    if bias is None:
        return []
    given = [each for each in (bias if isinstance(bias, tuple) else [bias]) if each is not None]
    for each in given:
        address("bias", each, results.device, results.dtype, (tokens, results.shape[1]))
    return given
