"""Importing this gives transformers the expert parallelism `ep_implementation="ubep"`.

docs/guide/engines.md is the manual.
"""

import weakref
from typing import Any, cast

from ubep import build
from ubep.errors import Broken, NotInstalled

build.require("torch", "ubep.transformers")
build.require("transformers", "ubep.transformers")

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402
from torch import Tensor  # noqa: E402
from torch.distributed.device_mesh import DeviceMesh  # noqa: E402

from ubep.torch import Config, Group, Opaque  # noqa: E402
from ubep.torch.config import timeout_ms  # noqa: E402
from ubep.torch.experts import through_group, through_group_exactly  # noqa: E402

try:
    from transformers.distributed.expert_parallel import EPImplementation, EPImplementationInterface
except ImportError as error:
    raise NotInstalled(
        "ubep.transformers needs a transformers that has EPImplementationInterface, such as 5.27: "
        "pip install --upgrade transformers"
    ) from error

PASS_TOKENS = 4096
"""A rank with more tokens sends them in several passes, so a group's size is fixed."""
_WINDOW_TOKENS = 256
# As long as NCCL's, since a rank waits here while a peer loads weights or reads a longer prompt.
_TIMEOUT_MS = 600_000
_SUMMED = (torch.bfloat16, torch.float16)


class _Groups:
    """One model's groups: one for each shape of layer, made when that is first called."""

    def __init__(self, mesh: DeviceMesh) -> None:
        self._mesh = mesh
        self._made: dict[tuple[object, ...], Group] = {}

    def fitting(self, x: Tensor, topk: int, experts: int) -> Group:
        hidden = x.shape[1]
        key = (hidden, topk, experts, x.dtype, x.device)
        if key not in self._made:
            form: dict[str, Any]
            if x.dtype in _SUMMED:
                # Without dedup a sum is rounded once, as in one process.
                form = {"max_tokens": PASS_TOKENS, "hidden": hidden, "topk": topk, "dedup": False}
                form |= {"dtype": x.dtype, "window_tokens": min(_WINDOW_TOKENS, PASS_TOKENS)}
            else:
                form = {"max_tokens": PASS_TOKENS * topk, "hidden": hidden * x.itemsize, "topk": 1}
                form |= {"payload": Opaque(x.dtype, hidden), "window_tokens": 1}  # no rounds
            limit = timeout_ms(default=_TIMEOUT_MS)
            config = Config(experts=experts, routes=True, timeout_ms=limit, **form)
            self._made[key] = Group(config, self._mesh.get_group(), x.device)
        return self._made[key]

    def drop_if_broken(self, group: Group) -> None:
        """So do its peers, and the next call makes a new one."""
        try:
            group.poll()
        except Broken:
            self._made = {key: other for key, other in self._made.items() if other is not group}
            group.close(with_peers=False)


# By the identity of a mesh, which is a model's own. Were a later model to take over an earlier
# one's groups, ranks could disagree on whether those have been freed.
_groups_of: "weakref.WeakValueDictionary[int, _Groups]" = weakref.WeakValueDictionary()


def _is_true_anywhere(group: Group, is_true: bool) -> bool:
    """A rank for which it is counts a token for each rank. No row moves."""
    shape = (group.ranks if is_true else 0, group.config.topk)
    ids = torch.full(shape, -1, device=group.device)
    if is_true:
        ids[:, 0] = torch.arange(group.ranks, device=group.device) * group.sizes.slots_per_rank
    return bool(group.count_rows(ids).rows)


def _share_of(whole: Tensor, mesh: DeviceMesh) -> Tensor:
    return whole.tensor_split(mesh.size())[mesh.get_local_rank()]


def _gathered(share: Tensor, mesh: DeviceMesh) -> Tensor:
    whole = share.new_empty(mesh.size() * len(share), *share.shape[1:])
    dist.all_gather(list(whole.tensor_split(mesh.size())), share.contiguous(), mesh.get_group())
    return whole


class _Moved(torch.autograd.Function):
    """Between a batch that all ranks of a mesh hold, and equal shares of it."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, mesh: DeviceMesh, to_share: bool) -> Tensor:
        ctx.mesh, ctx.to_share = mesh, to_share
        return _share_of(tensor, mesh) if to_share else _gathered(tensor, mesh)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return (_gathered if ctx.to_share else _share_of)(grad, ctx.mesh), None, None


class UbepEP(EPImplementation):
    """Takes one layer's tokens to their experts and back, through a group that all layers share."""

    def __init__(self, experts: torch.nn.Module, ep_mesh: DeviceMesh, tp_mesh: DeviceMesh) -> None:
        super().__init__(experts, ep_mesh, tp_mesh)
        self._experts = experts
        self._expert_count = cast(int, experts.num_experts) * ep_mesh.size()
        self._groups = _groups_of.setdefault(id(ep_mesh), _Groups(ep_mesh))

    # The number of passes depends on the other ranks' batches.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        mesh, tokens = self.tp_mesh, len(hidden_states)
        if mesh.size() == 1:
            return self._in_passes(hidden_states, top_k_index, top_k_weights)
        # These ranks hold the same batch, so each sends a share. Padding picks no expert.
        padding = (0, 0, 0, -tokens % mesh.size())
        x, ids, weights = (
            _Moved.apply(torch.nn.functional.pad(tensor, padding, value=value), mesh, True)
            for tensor, value in ((hidden_states, 0), (top_k_index, -1), (top_k_weights, 0))
        )
        sums: Tensor = _Moved.apply(self._in_passes(x, ids, weights), mesh, False)
        return sums[:tokens]

    def _in_passes(self, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        group = self._groups.fitting(x, ids.shape[1], self._expert_count)
        through = through_group if x.dtype in _SUMMED else through_group_exactly
        if torch.is_grad_enabled() and not x.requires_grad:
            trained = (weights, *self._experts.parameters())
            x = x.detach().requires_grad_(any(tensor.requires_grad for tensor in trained))
        sums: list[Tensor] = []
        has_more = True
        try:
            while has_more:
                part = slice(len(sums) * PASS_TOKENS, (len(sums) + 1) * PASS_TOKENS)
                has_more = _is_true_anywhere(group, len(x) > part.stop)
                sums.append(through(group, self.experts_forward, x[part], ids[part], weights[part]))
        except BaseException:  # which may only be a checkpoint that has what it needs
            self._groups.drop_if_broken(group)
            raise
        return sums[0] if len(sums) == 1 else torch.cat(sums)


EPImplementationInterface.register("ubep", UbepEP)
