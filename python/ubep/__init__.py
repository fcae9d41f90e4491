"""Dispatch and combine for mixture-of-experts models, simulated or for real.

Importing this package does not import PyTorch.
"""

from ubep.build import VERSION, left_out
from ubep.errors import (
    BadId,
    BadInput,
    Broken,
    Error,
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
    "Mismatch",
    "NotInstalled",
    "Overflow",
    "Timeout",
    "Unsupported",
    "left_out",
]
