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


@dataclass(frozen=True)
class CacheUsage:
    """The figures of a CachingMemoryResource; `reserved_bytes` is its physical memory."""

    live_bytes: int
    reserved_bytes: int
    pending_bytes: int
    largest_free_block: int


@dataclass(frozen=True)
class QuotaUsage:
    """`available_bytes` is the largest request that all limits admit. None means no limit."""

    used_bytes: int
    limit: int | None
    available_bytes: int | None


@dataclass(frozen=True)
class GroupUsage:
    """A group's physical memory on one device. None means that nothing limits it."""

    name: str
    budget: int | None
    held_bytes: int
    own_bytes: int
    available_bytes: int | None
    member_count: int
