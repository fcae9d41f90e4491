"""Dispatch and combine for mixture-of-experts models, simulated or for real.

Importing this package does not import PyTorch.
"""

from ubep.build import VERSION, left_out
from ubep.errors import BadInput, Error, NotInstalled

__version__ = VERSION
__all__ = ["BadInput", "Error", "NotInstalled", "left_out"]
