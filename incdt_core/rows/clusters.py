"""Rows that are not independent: those of one id, and copies of one row.

A *cluster* is the rows that share a hash. Whole clusters are sampled, so any split of the rows gives the same sample.
"""

import math
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from incdt_core.rows.labelled import Rows
from incdt_core.runtime.hashing import hash_limit, value_hashes
from incdt_core.runtime.logarithms import stable_log
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import Label
from incdt_schemas.records.notices import Notice, warning
from incdt_schemas.records.settings import TrainSettings
from incdt_schemas.storage.arrow_files import damaged, read_rows, rows_to_bytes

# A retraining needs the stored samples to see that an id or a row comes again on another day.
ID_SAMPLE_FILE, COPY_SAMPLE_FILE = "id-sample.arrow", "copy-sample.arrow"
# About this many rows are sampled, however many there are.
_SAMPLE_ROWS = {ID_SAMPLE_FILE: 200_000, COPY_SAMPLE_FILE: 30_000}
_SCHEMA = pa.schema({"id": pa.uint64(), "class": pa.string(), "count_all": pa.int64()})
_MOST_LOOSE_TABLES = 64
LEAST_NOTABLE_EFFECT = 1.05
# Rows also match by chance where columns have few values. Copies match far more often, and share their class.
_LEAST_MATCHES_OVER_CHANCE = 100
_LEAST_AGREEMENT = 0.8
# A larger share of the rows is a common case, such as a customer who did nothing, and no fault of a join.
_LARGEST_SHARE_OF_COPIES = 0.01


class _Pairs(NamedTuple):
    """For each pair of a cluster and a class that has rows."""

    rows: Array
    cluster: Array
    label: Array


class ClusterSample:
    """`name` is the file that stores it. Every method's `rows` are all the rows so far, and may only grow."""

    def __init__(self, name: str) -> None:
        self.name, self._tables = name, [_SCHEMA.empty_table()]

    def limit(self, rows: int) -> np.uint64:
        """The highest hash in the sample."""
        return hash_limit(_SAMPLE_ROWS[self.name] / max(rows, 1))

    def add(self, hashes: Array, classes: pa.Array, rows: int) -> None:
        """For rows whose hashes are within the limit, and the names of their classes."""
        self._tables.append(pa.table([hashes, classes, np.ones(len(hashes), np.int64)], _SCHEMA).drop_null())
        if len(self._tables) > _MOST_LOOSE_TABLES:
            self._settled(rows)

    def merge(self, other: Self) -> None:
        self._tables += other._tables

    def to_bytes(self, rows: int) -> bytes:
        return rows_to_bytes(self._settled(rows))

    @classmethod
    def from_bytes(cls, name: str, content: bytes | None, label: Label) -> Self:
        """An empty one for None, which is what a deleted file leaves."""
        sample = cls(name)
        try:
            table = _SCHEMA.empty_table() if content is None else read_rows(content)
        except (pa.ArrowException, OSError) as error:
            raise damaged(name) from error
        if table.schema.types != _SCHEMA.types or any(cells.null_count for cells in table.columns):
            raise damaged(name)
        if (label.strata.positions(table.column(1)) < 0).any() or (table.column(2).to_numpy() < 1).any():
            raise damaged(name)
        sample._tables = [pa.table(table.columns, _SCHEMA)]
        return sample

    def design_effect(self, label: Label, rows: int) -> tuple[float, float]:
        """Rows a cluster, and the variance of the class totals over what independent rows would give."""
        pairs = self._pairs(label, rows)
        if not len(pairs.rows):
            return 1.0, 1.0
        # Sums of whole numbers, which are exact in any order.
        sizes, total = np.bincount(pairs.cluster, pairs.rows), pairs.rows.sum()
        share = np.bincount(pairs.label, pairs.rows) / total
        squared_sizes = (sizes**2).sum()
        crossed = np.bincount(pairs.label, pairs.rows * sizes[pairs.cluster])
        clustered = (pairs.rows**2).sum() - 2 * (crossed * share).sum() + squared_sizes * (share**2).sum()
        independent = total * (share * (1 - share)).sum()
        effect = np.clip(clustered / independent, 1, squared_sizes / total) if independent else 1.0
        return total / len(sizes), round(float(effect), 3)

    def copy_effect(self, encoding: Encoding, rows: int) -> float:
        """How many times a typical row occurs, where rows are copied. Otherwise 1.

        Rows of rare classes weigh most, since they decide the splits. The mean is geometric, so a few rows with very
        many copies cannot hold back what all the others show.
        """
        if not self._has_repeats(rows):
            return 1.0
        chance = math.prod(column.match_chance or 1.0 for column in encoding.columns)
        pairs = self._pairs(encoding.label, rows)
        sizes = np.bincount(pairs.cluster, pairs.rows)[pairs.cluster]
        share = (np.bincount(pairs.label, pairs.rows) / max(pairs.rows.sum(), 1))[pairs.label]
        weights = pairs.rows * (1 - share) * (sizes <= _LARGEST_SHARE_OF_COPIES * rows)
        is_copied = (sizes > 1) & (weights > 0)
        if not is_copied.any():
            return 1.0
        matches = np.average(sizes - 1, weights=weights) / rows
        same_class = (pairs.rows[is_copied] - 1) / (sizes[is_copied] - 1)
        agreement = np.average((same_class - share[is_copied]) / (1 - share[is_copied]), weights=weights[is_copied])
        if matches < _LEAST_MATCHES_OVER_CHANCE * chance or agreement < _LEAST_AGREEMENT:
            return 1.0
        effect = round(math.exp(np.average(stable_log(sizes), weights=weights)), 3)
        return effect if effect >= LEAST_NOTABLE_EFFECT else 1.0

    def share_of(self, hashes: Array, rows: int) -> float:
        """The share of these rows that are among the sampled ones. 0 where chance could explain a match."""
        contents = hashes[hashes <= self.limit(rows)]
        # Rows that often match each other would match the many earlier ones too.
        if not len(contents) or 1 - len(np.unique(contents)) / len(contents) > min(len(hashes) / rows, 1) / 10:
            return 0.0
        return float(np.isin(contents, self._settled(rows)["id"].to_numpy()).mean())

    def _has_repeats(self, rows: int) -> bool:
        """Far quicker than counting them, and most tables have none."""
        table = pa.concat_tables(self._tables)
        hashes = table["id"].to_numpy()
        ordered = np.sort(hashes[hashes <= self.limit(rows)])
        return bool((ordered[1:] == ordered[:-1]).any() or (table["count_all"].to_numpy() > 1).any())

    def _settled(self, rows: int) -> pa.Table:
        """One line for each pair of a cluster and a class, in their order."""
        table = pa.concat_tables(self._tables)
        table = table.filter(table["id"].to_numpy() <= self.limit(rows))
        summed = table.group_by(["id", "class"], use_threads=False).aggregate([("count_all", "sum")])
        ordered = summed.select(["id", "class", "count_all_sum"]).sort_by([("id", "ascending"), ("class", "ascending")])
        self._tables = [pa.table(ordered.columns, _SCHEMA).combine_chunks()]
        return self._tables[0]

    def _pairs(self, label: Label, rows: int) -> _Pairs:
        table = self._settled(rows)
        _, cluster = np.unique(table["id"].to_numpy(), return_inverse=True)
        return _Pairs(table["count_all"].to_numpy().astype(np.float64), cluster, label.strata.positions(table["class"]))


def sampled_contents(rows: Rows, row_count: int) -> tuple[Array, pa.Array]:
    """For `ClusterSample.add`: those of the rows that a sample of the contents of `row_count` rows takes."""
    contents = value_hashes(rows.values, np.flatnonzero(rows.encoding.identifying))
    return _taken(rows, contents, contents <= ClusterSample(COPY_SAMPLE_FILE).limit(row_count))


def sampled_ids(rows: Rows, row_count: int) -> tuple[Array, pa.Array]:
    """The same for a sample of the ids."""
    ids = np.zeros(len(rows.labels), np.uint64) if rows.ids is None else rows.ids
    return _taken(rows, ids, (ids != 0) & (ids <= ClusterSample(ID_SAMPLE_FILE).limit(row_count)))


def _taken(rows: Rows, hashes: Array, is_taken: Array) -> tuple[Array, pa.Array]:
    return hashes[is_taken], pa.array(rows.encoding.label.strata.classes, pa.string()).take(rows.strata[is_taken])


def remedy(learner: str, effect: float, *, is_allowed_for: bool) -> str:
    if is_allowed_for:
        return f"to avoid overfitting, every {effect:.1f} rows count as one when a split is tested"
    return f"{learner} takes rows to be independent, so its tree may be too large"


def copies_notice(learner: str, effect: float, *, is_allowed_for: bool) -> Notice:
    text = (
        "Many rows are exact copies of others, as a faulty join or oversampling leaves them. A typical row occurs "
        f"{effect:.1f} times; {remedy(learner, effect, is_allowed_for=is_allowed_for)}. Remove the copies if you can"
    )
    return warning(text, cause="copies")


def id_notices(settings: TrainSettings, rows_an_id: float, effect: float, *, is_allowed_for: bool) -> list[Notice]:
    text = f"has {rows_an_id:.1f} rows per id; {remedy(settings.learner, effect, is_allowed_for=is_allowed_for)}"
    return [warning(text, column=settings.id, cause="repeated_id")] if rows_an_id >= LEAST_NOTABLE_EFFECT else []
