"""The one protocol by which the tree and the ensemble learn in rounds.

    snapshot   once           the model is frozen
    count      each shard     its rows become statistics
    merge      anywhere       statistics add up, with the same result in any order and grouping
    advance    once           the model grows from the merged statistics

Statistics travel in *blocks*, which are small enough for a shuffle. Before `advance`, each block makes its *proposal*
apart from the others. What a block *carries* from round to round, such as its leaves' histograms, is saved with it.

After a table's last rows, a learner may ask for further *passes*. Each is one more round, over all of those rows.
"""

import abc
import dataclasses
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, Self

import pyarrow as pa

from incdt_core.features.revision import Revision
from incdt_core.features.row_layout import RowLayout
from incdt_core.learners.protocols import Learner, Setup
from incdt_core.rows.labelled import Rows
from incdt_schemas.arrays import Array, Arrays
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.records.quality import CurvePoint
from incdt_schemas.records.settings import TrainSettings


class RowRun(abc.ABC):
    """Consecutive encoded rows of a round, which may not have been read yet."""

    # The first row's place in the round.
    position: int
    count: int
    row_bytes: int
    # Whether each read is a slow request, so that few large ones are best.
    is_remote = False

    @abc.abstractmethod
    def cut(self, parts: int) -> list[Self]:
        """Into runs of equal length."""

    @abc.abstractmethod
    def read(self, room: Array | None = None) -> "CodedRows":
        """Into the first rows of `room`, if that is given."""

    def runs(self, most_bytes: int) -> list[Self]:
        return self.cut(1 + self.count * self.row_bytes // most_bytes)

    def aligned_runs(self, most_rows: int) -> list[Self]:
        """Most of which every pass cuts alike, and so finds their `cache`."""
        return self.cut(max(-(-self.count // most_rows), 1))

    def read_soon(self) -> None:  # noqa: B027
        """A hint to the disk."""

    def cache(self, arrays: Arrays) -> None:  # noqa: B027
        """Leaves something with these rows for the next pass. It may be lost, so it must not change the model."""

    def cached(self) -> Arrays:
        return {}

    def mark_counted(self) -> None:  # noqa: B027
        """For the progress of a further pass."""


@dataclasses.dataclass
class CodedRows(RowRun):
    cells: Array  # uint8 [rows, bytes], in the learner's `row_layout`
    targets: Array  # as `Rows.targets`
    position: int = 0
    # uint8: equal for rows that a holdout must not part.
    folds: Array | None = None
    # int32: the node from which each row's codes lead on, where the tests above it were made under other bins.
    nodes: Array | None = None
    # Whether byte j is the code of column j, whatever the learner's own layout.
    is_plain: bool = False

    def __post_init__(self) -> None:
        self.count, self.row_bytes = self.cells.shape

    def cut(self, parts: int) -> list[Self]:
        return [self._part(slice(self.count * at // parts, self.count * (at + 1) // parts)) for at in range(parts)]

    def read(self, room: Array | None = None) -> "CodedRows":
        if room is not None:
            room[: self.count] = self.cells
        return self

    def _part(self, rows: slice) -> Self:
        folds, nodes = (None if each is None else each[rows] for each in (self.folds, self.nodes))
        return type(self)(self.cells[rows], self.targets[rows], self.position + rows.start, folds, nodes, self.is_plain)


class Statistics(Protocol):
    @property
    def size(self) -> int:
        """In bytes."""


class Tally(Protocol):
    """What one shard has counted so far. A runner may pickle it."""

    def shipment(self, block: int) -> Statistics: ...


class Snapshot(abc.ABC):
    """A frozen model. It holds all that a shard needs, and no rows."""

    @property
    @abc.abstractmethod
    def identity(self) -> Hashable:
        """Equal for two snapshots of one encoding on which the same rows count alike."""

    @abc.abstractmethod
    def to_arrays(self) -> Arrays: ...

    @abc.abstractmethod
    def coded(self, rows: Rows, position: int) -> CodedRows:
        """A stream's rows as `count` takes them."""

    def start_nodes(self, batch: pa.RecordBatch) -> Array:
        """`CodedRows.nodes`, for a learner that names "node" among its `row_fields`."""
        raise NotImplementedError

    @abc.abstractmethod
    def tally(self, shard_rows: int, block_count: int) -> Tally:
        """An empty one."""

    @abc.abstractmethod
    def count(self, rows: RowRun, tally: Any) -> None:
        """Adds the rows to the tally."""

    @abc.abstractmethod
    def merge(self, parts: Sequence[Any]) -> Statistics:
        """For statistics of one block."""

    def counted(self, rows: RowRun) -> Any:
        """The rows' statistics, in one block."""
        tally = self.tally(rows.count, block_count=1)
        self.count(rows, tally)
        return tally.shipment(0)

    def propose(self, merged: Any, carried: Arrays, block: int, block_count: int) -> tuple[Any, Arrays]:
        """What a block tells `advance`, and what it carries on to the next round."""
        return merged, carried


class RoundContext(NamedTuple):
    """What a table can tell its learner of a round."""

    # Whether the table is only a small addition to the rows that were learnt before it.
    is_small_addition: bool = False
    # In the last round of a run that started from nothing: all of its rows, to read again.
    all_rows: RowRun | None = None
    # Where the learner was told to `expect_passes`, and this round ends one: how many more it may ask for.
    passes_left: int | None = None


class RoundsLearner(Learner):
    """Its statistics are sums, so shards can count on a frozen model."""

    # Scoring a row takes about as long as counting this many of its cells.
    cells_to_score_a_row = 0

    @classmethod
    def keeps_order(cls, settings: TrainSettings) -> bool:
        return settings.keep_order

    @classmethod
    def row_layout(cls, encoding: Encoding) -> RowLayout:
        return RowLayout.plain(encoding.code_offsets)

    @classmethod
    @abc.abstractmethod
    def row_fields(cls, *, continues: bool) -> tuple[str, ...]:
        """Which of "fold" and "node" its encoded rows need, in a run that `continues` a stored version or not."""

    @classmethod
    def takes_head(cls, *, continues: bool) -> bool:
        return True

    @classmethod
    def most_passes(cls, settings: TrainSettings) -> int:
        """Over a table that has rounds, in a run that starts from nothing."""
        return 1

    def expect_passes(self) -> None:
        """Before the head."""
        raise NotImplementedError

    @property
    def wants_pass(self) -> bool:
        """Whether its next round is a further pass."""
        return False

    @classmethod
    def quick(cls, setup: Setup, rows: int) -> Self:
        """For a model of that many recent rows, which is fitted again every period."""
        return cls(setup)

    @property
    @abc.abstractmethod
    def rows_seen(self) -> int: ...

    @property
    @abc.abstractmethod
    def split_count(self) -> int: ...

    @abc.abstractmethod
    def learn_head(self, rows: CodedRows, *, is_followed: bool) -> Iterable[CurvePoint]:
        """Learns rows in memory, which rounds may follow. Its points of the learning curve may be made lazily."""

    @abc.abstractmethod
    def snapshot(self, round_rows: int) -> Snapshot: ...

    @abc.abstractmethod
    def advance(self, snapshot: Any, proposals: Sequence[Any], context: RoundContext) -> Iterable[CurvePoint]:
        """Ends a round. Returns how the snapshot did on the round's rows."""

    def learn_round(self, rows: RowRun, context: RoundContext) -> Iterable[CurvePoint]:
        """The four steps on one worker. A learner whose blocks carry anything overrides this, to keep that in place."""
        snapshot = self.snapshot(rows.count)
        return self.advance(snapshot, [snapshot.counted(rows)], context)

    @abc.abstractmethod
    def open_snapshot(self) -> Snapshot | None:
        """For a stream, whose round has no end that shards could know. None while there is nothing to count on."""

    @abc.abstractmethod
    def take(self, statistics: Any, revision: Revision) -> None:
        """Adds what a stream's shard counted, and advances when that is due. The snapshot may be out of date."""

    @classmethod
    @abc.abstractmethod
    def restore_snapshot(cls, setup: Setup, layout: RowLayout, arrays: Arrays) -> Snapshot:
        """Only for a run's own files, since it checks nothing."""

    @abc.abstractmethod
    def statistics_bytes(self, rounds: int) -> int:
        """The most that all blocks together can come to in that many rounds."""

    def checkpoint(self) -> Arrays:
        """Its state, without what the blocks carry."""
        return self.state()

    def carried(self, block: int, block_count: int) -> Arrays:
        return {}

    @classmethod
    def from_checkpoint(cls, setup: Setup, checkpoint: Arrays, carried: Iterable[Arrays] | None) -> Self:
        """Without `carried` it can only `advance`, and give a `snapshot` and a `checkpoint`."""
        return cls.restore(setup, checkpoint, cls.state_format)
