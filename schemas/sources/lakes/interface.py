"""What is asked of a table format's own library."""

import abc
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from incdt_schemas.columns.values import Kind
from incdt_schemas.errors import InputError
from incdt_schemas.sources.partitions import Partition


class DataFile(NamedTuple):
    path: str
    size: int
    # For --where. It lacks the keys that the table was not partitioned by when the file was written.
    partition: Partition
    # By column, the value that every row has if the file does not hold the column.
    constants: dict[str, Any]


class PartitionKey(NamedTuple):
    column: str
    kind: Kind
    # From cells of the column to the key's values.
    spelled: Callable[[pa.Array], list[str | None]]


class Change(NamedTuple):
    """One commit. Files go by their names within the table."""

    snapshot: int
    parent: int
    operation: str
    added: list[str]
    removed: list[str]
    # Whether the added files hold just the rows of the removed ones.
    is_compaction: bool
    # Whether it marks rows as deleted without saying in which files.
    may_delete_anywhere: bool = False
    # The removed files that also held dead rows.
    with_dead_rows: Collection[str] = ()


class LostHistoryError(Exception):
    """The log no longer leads from one snapshot to the other."""


class Lake(abc.ABC):
    """One snapshot of a table."""

    title: str
    root: str
    # What opens this very snapshot again.
    location: str
    table_id: str
    snapshot: int
    schema: pa.Schema
    keys: dict[str, PartitionKey]

    @abc.abstractmethod
    def data_files(self, snapshot: int) -> dict[str, DataFile]:
        """By name, the live files of this snapshot or an earlier one. Refuses dead rows in those of this one."""

    @abc.abstractmethod
    def changes_since(self, snapshot: int) -> Iterator[Change]:
        """Oldest first."""

    def stored_names(self, stored: pa.Schema) -> dict[str, str]:
        """By each of the table's columns that a file holds, its name there."""
        return {name: name for name in self.schema.names if name in stored.names}

    def name_of(self, path: str) -> str:
        """It stays the same when the table is moved."""
        return path.removeprefix(f"{self.root}/")

    def unsupported(self, feature: str, remedy: str) -> InputError:
        return InputError(f"The {self.title} table {self.root} uses {feature}, which incdt cannot read. {remedy}")

    def unreadable(self, error: Exception) -> InputError:
        reason = " ".join(str(error).split()).rstrip(".")[:200] or type(error).__name__
        return InputError(f"The log of the {self.title} table {self.root} cannot be read ({reason}). Check the table.")
