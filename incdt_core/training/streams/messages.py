"""What passes from the planner to the shards, and from the shards to the merger. Any of it may come twice."""

from dataclasses import dataclass, field
from typing import TypeAlias

import pyarrow as pa

from incdt_core.store.stream_units import Unit
from incdt_core.training.streams.gate import Evidence
from incdt_core.training.streams.job import Backlog, Status
from incdt_core.training.streams.label_join_store import Arrivals
from incdt_core.training.streams.recent_quality import Scored
from incdt_core.training.streams.shard_counts import Share
from incdt_schemas.arrays import Array
from incdt_schemas.records.notices import Notice


@dataclass(frozen=True)
class Tick:
    """Stands in for timers, which the local runner fires after every bundle."""

    backlog: Backlog = field(default_factory=Backlog)
    is_last: bool = False
    # See `Source`.
    caught_up: tuple[int, float] | None = None


@dataclass(frozen=True)
class Assignment:
    unit: Unit
    status: Status
    # Whether it may have been sent before.
    is_repeat: bool = False


@dataclass
class Work:
    """A unit whose predictions and dead letters are written."""

    unit: Unit
    dead_letters: int = 0
    is_lost: bool = False
    record_bytes: float | None = None
    is_sparse: bool = False
    skipped_rows: int = 0
    scored: Scored | None = None
    # Labelled rows for the merger to learn one by one, and their hashes for the reservoir.
    rows: tuple[pa.Table, Array] | None = None
    share: Share | None = None
    evidence: list[Evidence] = field(default_factory=list)
    # With late labels: what the merger must join before it can learn it.
    arrivals: Arrivals | None = None
    notices: list[Notice] = field(default_factory=list)


@dataclass
class Pooled:
    """Small units of one shard, whose statistics it has added up. The first unit's share holds them all."""

    works: list[Work]


Message: TypeAlias = Work | Pooled | Tick
