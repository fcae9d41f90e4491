"""From a tensor to a pointer. The library trusts its pointers, so all checks are here."""

import ctypes
from collections.abc import Iterable
from typing import NoReturn

import torch

from ubep.errors import BadInput

Shape = tuple[int, ...]
CPU = torch.device("cpu")


def address(
    name: str, tensor: object, device: torch.device, dtype: torch.dtype, shape: Shape
) -> int:
    """Of a tensor that is exactly so. Nothing is ever converted or copied."""
    if (
        isinstance(tensor, torch.Tensor)
        and tensor.dtype is dtype
        and tensor.layout is torch.strided
        and tensor.shape == shape
        and (tensor.is_cpu if device is CPU else tensor.device == device)  # the first is quicker
        and tensor.is_contiguous()
        and not (tensor.requires_grad and torch.is_grad_enabled())
    ):
        return tensor.data_ptr()
    _refuse(name, tensor, device, dtype, shape)


def _refuse(
    name: str, tensor: object, device: torch.device, dtype: torch.dtype, shape: Shape
) -> NoReturn:
    tensor = as_tensor(name, tensor)
    if tensor.device != device:
        raise BadInput(f"{name} is on device {tensor.device}, but the group is on {device}")
    if tensor.dtype is not dtype:
        raise BadInput(f"{name} has dtype {tensor.dtype}, and must have {dtype}")
    if tensor.layout is not torch.strided:
        raise BadInput(f"{name} has layout {tensor.layout}, and must be dense")
    if tensor.shape != shape:
        raise BadInput(f"{name} has shape {list(tensor.shape)}, and must have {list(shape)}")
    if not tensor.is_contiguous():
        raise BadInput(f"{name} has strides {list(tensor.stride())}, and must be contiguous")
    raise BadInput(
        f"{name} requires grad, and has no gradient here: use torch.no_grad(), or a whole dispatch "
        "and combine"
    )


def as_tensor(name: str, tensor: object) -> torch.Tensor:
    if not isinstance(tensor, torch.Tensor):
        raise BadInput(f"{name} is {type(tensor).__name__}, and must be a tensor")
    return tensor


def matrix_shape(name: str, tensor: object) -> Shape:
    shape = as_tensor(name, tensor).shape
    if len(shape) != 2:
        raise BadInput(f"{name} has shape {list(shape)}, and must have two dimensions")
    return shape


def point_at_ids(
    struct: ctypes.Structure, name: str, ids: object, device: torch.device, shape: Shape
) -> None:
    """The library's tokens and sums each have a field for 32-bit ids, and one for 64-bit ids."""
    if getattr(ids, "dtype", None) is torch.int32:
        struct.ids = address(name, ids, device, torch.int32, shape)
    else:
        struct.wide_ids = address(name, ids, device, torch.int64, shape)


def ids_address(name: str, ids: object, device: torch.device, shape: Shape) -> int:
    """Of int32 or int64."""
    is_narrow = getattr(ids, "dtype", None) is torch.int32
    return address(name, ids, device, torch.int32 if is_narrow else torch.int64, shape)


def picks_shape(name: str, tensor: object, tokens: int, topk: int) -> Shape:
    """What ids or weights must have. With no tokens their width means nothing, and may be any."""
    return (tokens, topk if tokens else matrix_shape(name, tensor)[1])


def spoil(
    sums: object, counts: Iterable[torch.Tensor] = (), indices: Iterable[torch.Tensor | None] = ()
) -> None:
    """After a failure, so that what an output held before is not taken for a result.

    The library does the same, but only in the calls that reach it.
    """
    with torch.inference_mode():  # in which any tensor may be written
        if isinstance(sums, torch.Tensor) and sums.is_floating_point():
            sums.fill_(torch.nan)
        for tensor in counts:
            tensor.zero_()
        for index in indices:
            if index is not None:
                index.fill_(-1)


def check_apart(name: str, tensor: torch.Tensor, out: torch.Tensor) -> None:
    start, out_start = tensor.data_ptr(), out.data_ptr()
    if start < out_start + out.nbytes and out_start < start + tensor.nbytes:
        raise BadInput(f"out overlaps {name}, which is still being read while it is written")
