"""Dispatch and combine for mixture-of-experts models, simulated or for real.

Importing this package does not import PyTorch.
"""

import importlib
from typing import TYPE_CHECKING

from ubep.build import VERSION, left_out
from ubep.errors import (
    BadId,
    BadInput,
    Broken,
    Error,
    LostExpert,
    Mismatch,
    NotInstalled,
    Overflow,
    Timeout,
    Unsupported,
)

__version__ = VERSION
__all__ = [
    "BadId",
    "BadInput",
    "Broken",
    "Error",
    "LostExpert",
    "Mismatch",
    "NotInstalled",
    "Overflow",
    "Placed",
    "Plan",
    "Rebalanced",
    "Recorder",
    "Records",
    "Replay",
    "Timeout",
    "Trace",
    "Unsupported",
    "balance",
    "left_out",
    "load_trace",
    "place",
    "plan",
    "rebalance",
    "replay",
    "trace_stats",
]

if TYPE_CHECKING:
    from ubep.analysis import balance, load_trace, place, plan, replay, trace_stats
    from ubep.rebalancing import Rebalanced, rebalance
    from ubep.recorder import Recorder
    from ubep.records import Placed, Plan, Records, Replay
    from ubep.trace import Trace
else:
    # On first use, so that the `ubep` command starts without NumPy.
    def __getattr__(name):
        modules = ("records", "trace", "recorder", "analysis", "rebalancing")
        for module in modules if name in __all__ else ():
            if found := vars(importlib.import_module(f"ubep.{module}")).get(name):
                return found
        raise AttributeError(f"module 'ubep' has no attribute '{name}'")

    def __dir__():
        return sorted({*globals(), *__all__})
