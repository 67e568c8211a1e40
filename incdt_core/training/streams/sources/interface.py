"""What a stream needs of its source: to cut units where it left off, and to read any unit again."""

import abc
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from incdt_core.store.stream_units import Position, Unit
from incdt_core.training.streams.job import Backlog, Notes, StreamJob
from incdt_schemas.arrays import Array
from incdt_schemas.records.manifest import LedgerEntry
from incdt_schemas.sources.text import json_lines


class GivenUpError(Exception):
    """The source could not be reached, and the stream was asked to stop meanwhile."""


class UnreadableError(Exception):
    """A whole unit gives no rows. Its file is at fault, and not the file system."""


@dataclass
class Records:
    """A unit's records. A record's *place* is its index among them."""

    table: pa.Table
    # int64 [rows]: each row's place.
    places: Array
    # By place: the file or partition, and the line, row or offset there.
    sources: pa.Array
    positions: Array
    content: Callable[[int], Any]
    # Why records gave no row, by place.
    faults: dict[int, str] = field(default_factory=dict)
    size: int = 0
    # Whether text cells may stand for numbers and dates.
    is_text: bool = False
    # All of a table's columns, read or not. None for JSON, where an absent column is no fault.
    header: Sequence[str] | None = None
    partition_keys: tuple[str, ...] = ()
    # When the oldest record arrived, in seconds of Unix time.
    arrived: float | None = None

    @classmethod
    def of_json(cls, messages: pa.Array, sources: pa.Array, positions: Array) -> "Records":
        table, places, faults = json_lines.parse(messages)

        def content(place: int) -> str:
            return messages[place].as_py().decode(errors="backslashreplace")

        return cls(table, places, sources, positions, content, faults, messages.nbytes, is_text=True)


def named_sources(names: Sequence[str], records: Sequence[int]) -> pa.Array:
    return pa.DictionaryArray.from_arrays(np.repeat(np.arange(len(names), dtype=np.int32), records), list(names))


class Source(abc.ABC):
    """The planner cuts with one instance, and each shard reads with its own."""

    backlog = Backlog()
    # Whether rows are expected although none can be cut, so that the stream is not idle.
    is_expecting = False
    # Whether the last cut looked for new records. One that only spared the store shows no idleness.
    has_looked = True
    # Set by the planner: most positions have no record.
    is_sparse = False
    # With late labels: a unit, and a time before which nothing came that the units up to it lack.
    caught_up: tuple[int, float] | None = None

    def __init__(self, job: StreamJob) -> None:
        self.job, self.notes = job, Notes(job)

    def know(self, ledger: Sequence[LedgerEntry], position: Position) -> None:  # noqa: B027
        """Says what has been learnt already, before the first cut."""

    @abc.abstractmethod
    def cut(self, position: Position, most_rows: int) -> Unit | None:
        """The unit after `position`, or None if there are no new records."""

    @abc.abstractmethod
    def read(self, unit: Unit, columns: Collection[str] | None) -> Records:
        """It may return more than the columns that are asked for."""

    def close(self) -> None:  # noqa: B027
        """Frees connections and open files."""
