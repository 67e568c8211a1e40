"""Derived features for a run in order, where a row is coded from the statistics of earlier revisions alone."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from incdt_core.features.derived import candidates
from incdt_core.features.derived.counting import (
    Counted,
    Tally,
    counted_in,
    joined_counts,
    settled,
    stored_counts,
)
from incdt_core.features.derived.learnt_values import Seen, with_learnt_values, without_learnt_values
from incdt_core.features.derived.ordering import FOLD_MASK, FOLDS, Ordering, Places, copied_columns
from incdt_core.features.derived.ratios import ratios_among
from incdt_core.features.derived.selection import Trial, selected
from incdt_core.rows.labelled import ids_in
from incdt_core.runtime.hashing import row_hashes
from incdt_schemas.arrays import Array
from incdt_schemas.columns.derived.label_statistics import LabelStatistics
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.records.settings import TrainSettings


class Deriver:
    """Holds what the rows since the last revision have added to an encoding's statistics."""

    def __init__(self, settings: TrainSettings, statistics: LabelStatistics | None = None) -> None:
        self._settings, self._statistics = settings, statistics
        self._has_ids = settings.id is not None

    @cached_property
    def _stored(self) -> Counted:
        return stored_counts(self._statistics)

    @cached_property
    def _tally(self) -> Tally | None:
        part_count = FOLDS if self._has_ids else 1
        return Tally(self._statistics, self._settings.memory, self._stored, part_count) if self._statistics else None

    @cached_property
    def _seen(self) -> Seen | None:
        """Without ids, a row sees all that scoring does."""
        return Seen(self._statistics, self._stored) if self._statistics and self._has_ids else None

    def learnt(self, encoding: Encoding, table: pa.Table) -> pa.Table:
        """For rows that have not been counted yet."""
        if not encoding.derived:
            return table
        return with_learnt_values(encoding, table, self._seen.by(self._places(table)) if self._seen else None)

    def counted(self, encoding: Encoding, table: pa.Table) -> Counted:
        if not encoding.statistics:
            return {}
        return counted_in(encoding, without_learnt_values(table), self._places(table).parts & FOLD_MASK)

    def add(self, found: Counted) -> None:
        if self._tally:
            self._tally.add(found)

    def unsettled(self) -> Counted:
        return self._tally.counted() if self._tally else {}

    def settled(self, encoding: Encoding, share: float = 1.0, time: float | None = None) -> Encoding:
        """With the rows so far, and that share of the earlier ones."""
        if not encoding.statistics:
            return encoding
        found, memory = joined_counts(self._stored, self.unsettled()), self._settings.memory
        statistics = settled(encoding.statistics, found, memory, has_ids=self._has_ids, shares=[share])
        return encoding.replace(statistics=statistics if time is None else statistics.replace(time=time))

    def _places(self, table: pa.Table) -> Places:
        return Ordering(has_ids=self._has_ids).places(_hashes(table))


def with_selected(
    encoding: Encoding, table: pa.Table, settings: TrainSettings, *, is_first: bool
) -> tuple[Encoding, pa.Table]:
    """With the features that these rows confirm, and with the rows' learnt values of those too.

    New statistics hold these rows, of which each has seen only earlier ones.
    """
    if not settings.derives or table.num_rows < candidates.LEAST_ROWS:
        return encoding, table
    sources = (
        candidates.is_source(each, table[name], encoding.label, table[0]) for name, each in encoding.inputs.items()
    )
    if not (any(sources) or (is_first and ratios_among(encoding, table, settings, _hashes(table)))):
        return encoding, table
    times, has_ids = np.arange(table.num_rows, dtype=np.float64), settings.id is not None
    ordering = Ordering.of_times(times, has_ids=has_ids).replace(copied=copied_columns(encoding, table))
    clusters = ordering.clusters(encoding, table, _hashes(table))
    # A copy of a row must not see it, so the copies share a fold as an id's rows do.
    places = ordering.replace(has_ids=has_ids or bool(ordering.copied)).places(clusters, times)
    encoding, found = selected(
        encoding, Trial(table, table, places, clusters, True, is_first), settings, table.schema.names
    )
    if not (found and (statistics := encoding.statistics)):
        return encoding, with_learnt_values(encoding, table)
    table = with_learnt_values(encoding, table, Seen(statistics, found).by(places))
    statistics = settled(statistics, stored_counts(statistics) | found, settings.memory, has_ids=has_ids)
    return encoding.replace(statistics=statistics), table


def _hashes(table: pa.Table) -> Array:
    """Of the rows' ids, or else of their places."""
    ids = ids_in(table)
    return row_hashes(0, 0, range(table.num_rows)) if ids is None else ids
