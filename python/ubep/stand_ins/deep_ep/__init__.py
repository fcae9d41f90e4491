"""With this package's parent folder on PYTHONPATH, `import deep_ep` gives ubep's."""

from ubep.deep_ep import Buffer, Config, EventHandle, EventOverlap, topk_idx_t

__all__ = ["Buffer", "Config", "EventHandle", "EventOverlap", "topk_idx_t"]
