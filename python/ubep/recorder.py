"""Records the routing of a Hugging Face MoE model.

It listens at the entrance of each layer's experts, not at the router. So it sees the choices after
any bias, group limit or hash, which the top-k of the logits would miss.
"""

from dataclasses import dataclass
from types import TracebackType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ubep.errors import BadInput
from ubep.files import AnyPath
from ubep.trace import Trace, as_array

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module


@dataclass
class _Routes:
    ids: NDArray[Any]
    weights: NDArray[Any]


def _is_llama4_router(module: "Module") -> bool:
    """Llama 4 runs every expert on every token, so its experts are never told the choices."""
    return type(module).__name__ == "Llama4Router"


def _find_sites(model: "Module") -> dict[str, "Module"]:
    modules = dict(model.named_modules())
    routers = {name: module for name, module in modules.items() if _is_llama4_router(module)}
    return routers or {
        name: module
        for name, module in modules.items()
        if name.rpartition(".")[2] == "experts" and hasattr(module, "num_experts")
    }


def _find_stack(model: "Module", sites: list[str]) -> "Module":
    """The innermost model that holds all the layers. One call of it is one step."""
    stack = model
    for name, module in model.named_modules():
        if hasattr(module, "base_model") and all(site.startswith(f"{name}.") for site in sites):
            stack = module
    return stack


def _cannot_record(site: "Module") -> BadInput:
    return BadInput(
        f"{type(site).__name__} is not called with the chosen ids and their weights, so this "
        "architecture cannot be recorded; save its ids yourself, as a ubep.Trace"
    )


def _real_tokens(mask: Any, tokens: int) -> NDArray[np.bool_]:
    """A mask of [batch][past + new] says which are padding. One of any other form does not."""
    if getattr(mask, "ndim", 0) != 2 or tokens % len(mask) or tokens > mask.numel():
        return np.ones(tokens, dtype=bool)
    return as_array(mask[:, -(tokens // len(mask)) :], "the attention mask").astype(bool).ravel()


class Recorder:
    """Records every forward pass of a transformers 5 model inside its `with` block.

        with ubep.Recorder(model) as recorder:
            model.generate(**inputs, max_new_tokens=32)
        recorder.save("trace.npz")

    A pass is a step. Layers without experts, and padding, are left out.
    """

    def __init__(self, model: "Module") -> None:
        self._sites = _find_sites(model)
        if not self._sites:
            raise BadInput(
                f"{type(model).__name__} has no module `experts` that is given the router's "
                "choices; is it a mixture of experts, in the classes of transformers 5?"
            )
        self._stack = _find_stack(model, list(self._sites))
        self._experts = max(int(vars(site)["num_experts"]) for site in self._sites.values())
        self._hooks: list[Any] = []
        self._layers: list[_Routes] | None = None  # of the pass that is running
        self._steps: list[_Routes] = []

    def __enter__(self) -> "Recorder":
        if self._hooks:
            raise BadInput("this Recorder is recording already")
        for site in self._sites.values():
            self._hooks.append(
                site.register_forward_hook(self._after_llama4_router)
                if _is_llama4_router(site)
                else site.register_forward_pre_hook(self._before_experts, with_kwargs=True)
            )
        self._hooks.append(self._stack.register_forward_pre_hook(self._start_step))
        self._hooks.append(self._stack.register_forward_hook(self._end_step, with_kwargs=True))
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        while self._hooks:
            self._hooks.pop().remove()

    def _before_experts(self, site: "Module", args: Any, kwargs: Any) -> None:
        tensors = [value for value in (*args, *kwargs.values()) if hasattr(value, "dtype")][1:]
        ids = [tensor for tensor in tensors if not tensor.is_floating_point()]
        weights = [tensor for tensor in tensors if tensor.is_floating_point()]
        if len(ids) != 1 or len(weights) != 1 or ids[0].shape != weights[0].shape:
            raise _cannot_record(site)
        self._add_layer(ids[0], weights[0])

    def _after_llama4_router(self, router: Any, _args: Any, output: Any) -> None:
        scores, logits = output
        ids = logits.topk(router.top_k, dim=1).indices
        self._add_layer(ids, scores.gather(1, ids))

    def _add_layer(self, ids: "Tensor", weights: "Tensor") -> None:
        # Gradient checkpointing runs layers again, outside any pass.
        if self._layers is None:
            return
        shape = (-1, ids.shape[-1])
        chosen = as_array(ids, "ids").reshape(shape)
        # An id past the last expert is a choice that is sent nowhere, as in LongCat.
        chosen = np.where(chosen < self._experts, chosen, -1)
        narrow = chosen.astype(np.int16 if self._experts <= 2**15 else np.int32)
        shares = as_array(weights, "weights").reshape(shape).astype(np.float32)
        self._layers.append(_Routes(narrow, shares))

    def _start_step(self, _stack: "Module", _args: Any) -> None:
        self._layers = []

    def _end_step(self, _stack: "Module", args: Any, kwargs: Any, _output: Any) -> None:
        layers, self._layers = self._layers, None
        if not layers:
            raise _cannot_record(next(iter(self._sites.values())))
        shapes = sorted({layer.ids.shape for layer in layers})
        if len(shapes) > 1:
            raise BadInput(f"a trace has one [tokens][top-k], but these layers have {shapes}")
        if self._steps and len(layers) != self._steps[0].ids.shape[1]:
            first = self._steps[0].ids.shape[1]
            raise BadInput(f"this pass ran {len(layers)} MoE layers, and the first ran {first}")
        mask = kwargs.get("attention_mask", args[1] if len(args) > 1 else None)
        real = _real_tokens(mask, shapes[0][0])
        if real.any():
            ids = np.stack([layer.ids[real] for layer in layers], axis=1)
            weights = np.stack([layer.weights[real] for layer in layers], axis=1)
            self._steps.append(_Routes(ids, weights))

    def trace(self) -> Trace:
        """All that has been recorded so far."""
        if not self._steps:
            raise BadInput("nothing was recorded; run the model inside the `with` block")
        tokens = [len(step.ids) for step in self._steps]
        return Trace(
            ids=np.concatenate([step.ids for step in self._steps]),
            weights=np.concatenate([step.weights for step in self._steps]),
            step=np.repeat(np.arange(len(tokens), dtype=np.int32), tokens),
            experts=self._experts,
        )

    def save(self, path: AnyPath) -> None:
        self.trace().save(path)
