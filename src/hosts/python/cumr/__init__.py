"""GPU memory management whose policy is a Lua script.

`cumr.torch` and `cumr.cupy` put a policy under those libraries, and `cumr.snapshot` converts
traces. Importing any of them loads neither a framework nor the driver.
"""

from . import cupy as cupy
from . import snapshot as snapshot
from . import torch as torch
from ._buffer import Buffer
from ._figures import (
    CacheUsage,
    GroupUsage,
    HostCopies,
    LeftAwake,
    QuotaUsage,
    Sleeper,
    SleepResult,
    Stats,
)
from ._group import group_usage, join_group, leave_group
from ._native import Error, OutOfMemoryError, version
from ._policy import Policy
from ._sleep import configure_host_copies, host_copies_usage, let_sleep
from ._tags import tag
from ._tracing import report_failures

__version__ = version()

# Without the submodules, or `from cumr import *` would shadow the frameworks.
__all__ = [
    "Buffer",
    "CacheUsage",
    "Error",
    "GroupUsage",
    "HostCopies",
    "LeftAwake",
    "OutOfMemoryError",
    "Policy",
    "QuotaUsage",
    "SleepResult",
    "Sleeper",
    "Stats",
    "configure_host_copies",
    "group_usage",
    "host_copies_usage",
    "join_group",
    "leave_group",
    "let_sleep",
    "report_failures",
    "tag",
]
