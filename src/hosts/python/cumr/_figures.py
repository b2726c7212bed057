"""What a policy reports. Bytes are as requested unless a field says otherwise."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Stats:
    """The figures of all allocations. A tag's include those of the tags beneath it."""

    current_bytes: int
    peak_bytes: int
    current_count: int
    total_bytes: int
    total_count: int
    by_tag: Mapping[str, "Stats"] = field(default_factory=dict)
    sleeping_bytes: int = 0


@dataclass(frozen=True)
class CacheUsage:
    """The figures of a CachingMemoryResource; `reserved_bytes` is its physical memory."""

    live_bytes: int
    reserved_bytes: int
    pending_bytes: int
    largest_free_block: int
    sleeping_bytes: int = 0


@dataclass(frozen=True)
class QuotaUsage:
    """`available_bytes` is the largest request that all limits admit. None means no limit."""

    used_bytes: int
    limit: int | None
    available_bytes: int | None
    sleeping_bytes: int = 0


@dataclass(frozen=True)
class LeftAwake:
    """The bytes that a sleep could not move: in total, and by cause."""

    bytes: int
    exported: int
    imported: int
    other_tags: int
    in_use: int


@dataclass(frozen=True)
class SleepResult:
    """`bytes` is the physical memory that has gone back to the device."""

    bytes: int
    left_awake: LeftAwake


@dataclass(frozen=True)
class Sleeper:
    """A tag with pages of its own. `bytes` is the physical memory that it has, or needs to wake."""

    tag: str
    bytes: int
    is_asleep: bool
    is_in_use: bool
    idle_seconds: float


@dataclass(frozen=True)
class HostCopies:
    """`pinned_bytes` includes what is kept for the next sleep."""

    pinned_bytes: int
    ordinary_bytes: int
    file_bytes: int


@dataclass(frozen=True)
class GroupUsage:
    """A group's physical memory on one device. None means that nothing limits it."""

    name: str
    budget: int | None
    held_bytes: int
    own_bytes: int
    available_bytes: int | None
    member_count: int
