"""With this package's parent folder on PYTHONPATH, `import deep_ep` gives ubep's."""

from ubep.deep_ep import *  # noqa: F403
from ubep.deep_ep import __all__ as __all__
