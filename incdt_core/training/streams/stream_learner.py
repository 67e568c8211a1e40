"""The online learner, for rows whose columns are not known in advance and for counts that shards made."""

from collections.abc import Iterable
from functools import cached_property
from typing import cast

import pyarrow as pa

from incdt_core.features.profiling import Profile, Sample, may_be_identifier
from incdt_core.features.revision import Revision
from incdt_core.learners.registry import keeps_raw_rows, learns_in_rounds
from incdt_core.learners.rounds import RoundsLearner
from incdt_core.rows.labelled import Rows, with_id_hashes
from incdt_core.training.in_order.online_learner import OnlineLearner
from incdt_core.training.in_order.schedule import revision_gap, warm_up_rows
from incdt_core.training.streams.shard_counts import Routing, Share
from incdt_schemas.arrays import Array
from incdt_schemas.columns.conforming import fit
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.selection import left_out
from incdt_schemas.columns.values import Kind, kind_of
from incdt_schemas.records.notices import Notice


class StreamLearner(OnlineLearner):
    @property
    def is_warming_up(self) -> bool:
        return self._is_warming_up

    def take(self, table: pa.Table, hashes: Array, notices: Iterable[Notice]) -> None:
        """Learns labelled rows in order. During the warm-up, a new column becomes a feature."""
        if self._is_warming_up:
            self._notices += [notice for notice in notices if notice not in self._notices]
            if new := [name for name in table.schema.names[1:] if name not in self.columns]:
                self._add_features(new)
        self.learn(self._joinable(table), hashes)

    def routing(self, incarnation: str, epoch: int) -> Routing | None:
        """None while rows must be learnt one by one."""
        if self._is_warming_up or not (learns_in_rounds(self.settings) and self.settings.has_plain_labels):
            return None
        learner, (encoding, _, design_effect) = self._up_to_date()
        if (snapshot := cast(RoundsLearner, learner).open_snapshot()) is None:
            return None
        return Routing(
            incarnation,
            epoch,
            encoding,
            snapshot,
            rows_seen=self.rows,
            design_effect=design_effect,
            sample_stride=max(revision_gap(self.rows) // self._recent.capacity, 1),
            ceiling=self._sampler.reservoir.ceiling,
            bins=self._bins(encoding.label),
        )

    def merge(self, share: Share, counted_in: Encoding) -> None:
        learner, (encoding, *_) = self._up_to_date()
        rows = share.rows
        if share.shipment:
            cast(RoundsLearner, learner).take(share.shipment, Revision(counted_in, encoding))
        is_revision_due = rows >= self._rows_until_revision()
        self._history.add(share.trace, encoding, rows_before := self.rows)
        self.rows += rows
        self._deriver.add(share.counted)
        self._sampler.reservoir.offer(self._used(self._as_learnt(share.candidates, encoding)), share.hashes)
        self._sampler.reservoir.offered += rows - len(share.hashes)
        if share.sample.num_rows:
            self._recent.add(sample := self._as_learnt(share.sample, encoding))
            if self._periods:
                self._periods.add(sample, Rows.of(encoding, sample), rows_before, sample.num_rows / rows)
        if is_revision_due and self._recent:
            self._revise_columns(self.rows - revision_gap(rows_before))

    def _as_learnt(self, table: pa.Table, encoding: Encoding) -> pa.Table:
        return self._deriver.learnt(encoding, with_id_hashes(self._joinable(table), self.settings))

    def _profile(self, sample: Sample, starts_stream: bool) -> Profile:
        """The first versions may have a handful of rows, and must not store their ids as categories."""
        if not (starts_stream or keeps_raw_rows(self.settings)) and may_be_identifier(sample):
            return Profile(None, left_out(sample.name, "so far, nearly every row has its own text"))
        return super()._profile(sample, starts_stream)

    @cached_property
    def _kinds(self) -> dict[str, Kind | None]:
        """The first kind that each column has shown."""
        return {field.name: kind_of(field.type) for field in (self._recent.table().schema if self._recent else ())}

    def _joinable(self, table: pa.Table) -> pa.Table:
        """Shards that meet a column's first values at once may read them differently. The first reading stands."""
        columns, present = [], set(table.schema.names)
        for name in self.columns:
            cells = table[name] if name in present else pa.nulls(table.num_rows)
            if (kind := self._kinds.get(name)) and kind is not Kind.EMPTY:
                cells = fit(cells, kind).cells
            else:
                self._kinds[name] = kind_of(cells.type)
            columns.append(cells)
        return pa.table(columns, names=self.columns)

    def _add_features(self, names: list[str]) -> None:
        self.features += names
        # A wide table has a shorter warm-up, which the next row may end.
        self._recent.capacity = max(warm_up_rows(len(self.features)), self.rows + 1)
        for name in names:
            self._recent.add_empty_column(name)
        self._learning = None
        self._warm_up.replayed_rows = 0
