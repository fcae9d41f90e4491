"""Expert parallelism for a model of transformers 5, whose MoE layers each have an `experts`."""

import torch

from ubep.errors import BadInput
from ubep.torch.arrivals import Arrivals
from ubep.torch.experts import through_group
from ubep.torch.group import Group


class SpreadExperts(torch.nn.Module):
    """Stands in for a layer's experts, and keeps only the weights of this rank's slots.

    Without `out`, each call makes an output of the exact size.
    """

    def __init__(
        self, experts: torch.nn.Module, group: Group, layer: int, out: Arrivals | None
    ) -> None:
        super().__init__()
        own = [max(expert, 0) for expert in group.placements[layer][group.rank]]
        for name, weights in list(experts.named_parameters(recurse=False)):
            setattr(experts, name, torch.nn.Parameter(weights.detach()[own], requires_grad=False))
        experts.num_experts = len(own)  # type: ignore[assignment]
        self.local, self._group, self._layer, self._out = experts, group, layer, out

    def forward(
        self, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
    ) -> torch.Tensor:
        given = hidden_states.flatten(0, -2), top_k_index, top_k_weights
        sums = through_group(self._group, self.local, *given, self._layer, self._out)
        return sums.view_as(hidden_states)


def _check_layer(name: str, experts: torch.nn.Module, count: int) -> None:
    shapes = [tuple(weights.shape[:1]) for weights in experts.parameters(recurse=False)]
    if getattr(experts, "num_experts", None) != count or set(shapes) != {(count,)}:
        raise BadInput(
            f"{name} is not {count} experts in stacked weights, as transformers 5 has them: its "
            f"num_experts is {getattr(experts, 'num_experts', None)}"
        )


def spread_experts(model: torch.nn.Module, group: Group) -> int:
    """Sends every MoE layer's tokens through `group`, and returns the number of such layers.

    From then on all ranks must run the model equally often, each on its own batch. With
    `routes=True`, each layer counts its rows and keeps no output of the worst case. With
    `layers`, each has its own placement, which must be in force by now.
    """
    config = group.config
    plain = config.payload == "plain" and not (config.shared_expert or config.result_rows)
    if not plain or group.sizes.by_rank or config.alignment or config.slot_capacity:
        raise BadInput(
            "spread_experts needs a group with the default payload and layout, and neither "
            "shared_expert nor result_rows"
        )
    layers = {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(getattr(layer, "experts", None), torch.nn.Module)
    }
    if not layers:
        raise BadInput(f"{type(model).__name__} has no layer with `experts`")
    for name, layer in layers.items():
        _check_layer(f"{name}.experts", layer.get_submodule("experts"), config.experts)
    if config.combine_hidden not in (0, config.hidden):
        raise BadInput("spread_experts needs results as wide as the tokens, and no combine_hidden")
    if config.layers not in (0, 1, len(layers)):
        raise BadInput(f"the group has {config.layers} layers, but the model has {len(layers)}")
    out = None if config.routes else group.new_arrivals(origins=False)
    for index, layer in enumerate(layers.values()):
        experts = layer.get_submodule("experts")
        layer.experts = SpreadExperts(experts, group, index if config.layers > 1 else 0, out)
    return len(layers)
