"""GPU memory management whose policy is a Lua script.

`cumr.torch` and `cumr.cupy` put a policy under those libraries, and `cumr.snapshot` converts
traces. Importing any of them loads neither a framework nor the driver.
"""

from . import cupy as cupy
from . import snapshot as snapshot
from . import torch as torch
from ._buffer import Buffer
from ._figures import CacheUsage, QuotaUsage, Stats
from ._native import Error, OutOfMemoryError, version
from ._policy import Policy
from ._tags import tag

__version__ = version()

# Without the submodules, or `from cumr import *` would shadow the frameworks.
__all__ = [
    "Buffer",
    "CacheUsage",
    "Error",
    "OutOfMemoryError",
    "Policy",
    "QuotaUsage",
    "Stats",
    "tag",
]
