"""What every kind of table can do: name a part by a stable id, and read it as Arrow batches."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, Protocol

import pyarrow as pa


class Part(NamedTuple):
    """Rows that are learnt together and only once, such as one file. Path, size and time cache its id."""

    path: str
    size: int
    modified: float
    # Chooses the part's source.
    format: str
    # Where its rows lie as Parquet, if not at `path`.
    parquet_path: str = ""
    # For a file of a Delta or Iceberg table: the snapshot that it is read in.
    pin: str = ""


class Layout(NamedTuple):
    schema: pa.Schema
    # The rows in each of the runs that can be read apart from the others.
    row_groups: tuple[int, ...]
    # As in JSON lines, where a key that no record has is a column of missing values.
    may_lack_columns: bool = False


class Selection(NamedTuple):
    """Some cells of a part."""

    row_groups: Sequence[int]
    # They rise and do not overlap.
    ranges: Sequence[range]
    # As the part spells them.
    columns: Collection[str]


class TableSource(Protocol):
    def part_id(self, part: Part) -> str:
        """What the ledger holds. It stays the same when a part is moved, and changes when its rows do."""

    def layout(self, part: Part) -> Layout: ...

    def read(
        self, part: Part, selection: Selection, batch_rows: int, *, as_dictionaries: bool = False
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Batches of about `batch_rows` or fewer, with the position of their first row.

        With `as_dictionaries`, text with few values may come as a dictionary array, which spares a copy of each cell.
        """

    def whole_number_bounds(self, part: Part, selection: Selection) -> dict[str, tuple[int, int]]:
        """The least and the greatest cell of columns of integers or booleans with no gap, where known unread."""
        return {}
