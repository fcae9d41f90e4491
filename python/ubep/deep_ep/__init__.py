"""DeepEP's V1 and V2 interfaces, as engines call them. docs/guide/deep-ep.md is the manual."""

from ubep import build

build.require("torch", "ubep.deep_ep")

import torch  # noqa: E402

from ubep.deep_ep.buffer import Buffer  # noqa: E402
from ubep.deep_ep.elastic import ElasticBuffer, EPHandle  # noqa: E402
from ubep.deep_ep.events import EventHandle, EventOverlap  # noqa: E402
from ubep.deep_ep.prefill import Config  # noqa: E402

topk_idx_t = torch.int64

__all__ = [
    "Buffer",
    "Config",
    "EPHandle",
    "ElasticBuffer",
    "EventHandle",
    "EventOverlap",
    "topk_idx_t",
]
