"""Where Megatron-Core looks for these."""

from ubep.deep_ep import EventHandle, EventOverlap

__all__ = ["EventHandle", "EventOverlap"]
