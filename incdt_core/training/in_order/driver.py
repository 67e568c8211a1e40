"""Drives a learner in order, with an encoding that is made from past rows only.

During the warm-up every row is kept, and the model is what a replay of them gives. After it, the encoding is revised
at fixed row counts from the latest rows. So the model never depends on how the rows were cut into batches.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from incdt_core.features.derived.learnt_values import without_learnt_values
from incdt_core.features.derived.upkeep import with_revised_bins
from incdt_core.features.profiling import Profile, Sample, check_classes, revise_column, with_classes
from incdt_core.features.raw_categories import with_every_category
from incdt_core.features.revision import Revision
from incdt_core.features.target_scaling import limit_notices
from incdt_core.learners.forgetting.memory import Memory, forgets_in_order
from incdt_core.learners.protocols import Learner, Setup
from incdt_core.learners.registry import learner_type
from incdt_core.rows.labelled import ID_HASH_COLUMN, Rows
from incdt_core.rows.recent_rows import RecentRows
from incdt_core.rows.reservoir import joined_tables
from incdt_core.runtime.hashing import row_hashes
from incdt_core.training.in_order.deriving import Deriver, with_selected
from incdt_core.training.in_order.history import History, Trace, has_new_values
from incdt_core.training.in_order.labelling import Labeller
from incdt_core.training.in_order.periods import Periods
from incdt_core.training.in_order.sampler import Sampler
from incdt_core.training.in_order.schedule import PROBE_GAP, is_regrouping_due, replay_span, revision_gap, warm_up_rows
from incdt_core.training.in_order.warm_up import WarmUp, samples_of
from incdt_schemas.arrays import Array
from incdt_schemas.columns.batches import Batch
from incdt_schemas.columns.column import LEARNT
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import UNKNOWN_CLASS, Label
from incdt_schemas.columns.selection import affordable_bins
from incdt_schemas.columns.values import Kind, is_present, to_text
from incdt_schemas.errors import InputError, quoted
from incdt_schemas.records.notices import Notice
from incdt_schemas.records.settings import TrainSettings

# A learner is set up again only once copies or ids have raised the design effect by this factor.
_LEAST_RISE_OF_EFFECT = 1.05


class Driver:
    def __init__(
        self,
        settings: TrainSettings,
        features: Sequence[str],
        notices: Iterable[Notice] = (),
        design_effect: float = 1.0,
    ) -> None:
        self._weight = [] if settings.weight is None else [settings.weight]
        self._id = [] if settings.id is None else [settings.id]
        self.settings = settings
        features = [name for name in features if name not in (*self._weight, ID_HASH_COLUMN)]
        self.features = features = [name for name in features if not name.startswith(LEARNT)]
        self.rows = self.skipped_rows = 0
        self._notices = list(notices)
        self._recent = RecentRows(warm_up_rows(len(features)))
        self._labeller = Labeller(settings)
        self._history = History()
        self._deriver = Deriver(settings)
        self._warm_up = WarmUp(settings, design_effect)
        # None in the warm-up, and where nothing is forgotten.
        self._periods: Periods | None = None
        self._is_warming_up = True
        self._learner_type = learner_type(settings.learner)
        self._uses_raw_values = self._learner_type.uses_raw_values
        # In the warm-up it lags behind, until the model is asked for.
        self._learning: tuple[Learner, Setup] | None = None
        self._sampler = Sampler(self._learner_type.reservoir_size(settings, len(features)))

    @property
    def columns(self) -> list[str]:
        """What `learn` reads. Rows may come without the id."""
        return [self.settings.label, *self.features, *self._weight, *self._id]

    def learn(self, batch: Batch, hashes: Array | None = None) -> None:
        """`hashes` places the rows for the reservoir. Without them, all rows so far are taken as file 0."""
        self._learn_labelled(self._admitted(batch, hashes))

    def _admitted(self, batch: Batch, hashes: Array | None = None) -> pa.Table:
        """The labelled rows, whose hashes now wait for `_count_learnt`."""
        if hashes is None:
            position = self.rows + self.skipped_rows
            hashes = row_hashes(self.settings.seed, 0, range(position, position + batch.num_rows))
        table = self.labelled(batch)
        if table.num_rows < batch.num_rows:
            hashes = hashes[is_present(self._labeller.labels(batch))]
        self._sampler.expect(hashes, after_rows=self.rows if self._is_warming_up else 0)
        return table

    def _learn_labelled(self, table: pa.Table) -> None:
        while table.num_rows:
            take = self._keep_for_replay if self._is_warming_up else self._learn_until_revision
            table = table.slice(take(table))

    def labelled(self, batch: Batch) -> pa.Table:
        """The `columns` of the rows that have a label. The others are counted as skipped."""
        known = self._learning[1].encoding.inputs.values() if self._learning and not self._is_warming_up else ()
        is_first = self._is_warming_up or not self._sampler.reservoir.offered
        table = self._labeller.labelled(batch, self.columns, known, is_first=is_first)
        self.skipped_rows += batch.num_rows - table.num_rows
        return table

    @property
    def stop_reason(self) -> str | None:
        """The learner's. In the warm-up it shows only once the model has been asked for."""
        return self._learning[0].stop_reason if self._learning else None

    def _latest(self) -> pa.Table:
        """The recent rows, with the values of their derived features."""
        encoding, recent = self._up_to_date()[1].encoding, self._recent.table()
        if not (self._is_warming_up and encoding.derived):
            return recent
        profiled = self._warm_up.profiled
        return joined_tables([profiled, self._deriver.learnt(encoding, recent.slice(profiled.num_rows))])

    def _used(self, table: pa.Table) -> pa.Table:
        encoding = self._up_to_date()[1].encoding
        if len(encoding.inputs) == len(self.features) and not self._id:
            return table
        derived = (column.sample_name for column in encoding.derived)
        return table.select([self.settings.label, *encoding.inputs, *self._weight, *derived])

    def _keep_for_replay(self, table: pa.Table) -> int:
        taken = table.slice(0, self._recent.capacity - self.rows)
        self._count_learnt(taken)
        return taken.num_rows

    def _count_learnt(self, table: pa.Table, rows: Rows | None = None) -> None:
        """Ends the warm-up or revises the encoding, if these rows reach the point for it. `rows` are their values."""
        rows_before, is_revision_due = self.rows, table.num_rows == self._rows_until_revision()
        if self._is_warming_up:
            table = without_learnt_values(table)
        else:
            encoding = self._up_to_date()[1].encoding
            table = self._deriver.learnt(encoding, table)
            self._deriver.add(self._deriver.counted(encoding, table))
        self._recent.add(table)
        self.rows += table.num_rows
        if not self._is_warming_up:
            self._sampler.offer(self._used(table))
            if self._learner_type.reads_passing_rows:
                rows = rows or self._rows(table)
                self._history.add(
                    Trace.of(table, rows, self._crowding_bins(rows.encoding), rows_before), rows.encoding, rows_before
                )
                if self._periods:
                    self._periods.add(table, rows, rows_before)
                is_revision_due |= (
                    self.rows % PROBE_GAP == 0 and self._has_new_values(table, rows, slice(-1, None)).any()
                )
            if is_revision_due:
                self._revise_columns(self.rows - revision_gap(self.rows - 1))
        elif self.rows == self._recent.capacity:
            self._recent.replace(self._latest())
            self._sampler.offer(self._used(self._recent.table()))
            self._is_warming_up = False
            self._start_periods()
            self._regroup()

    def _start_periods(self) -> None:
        """Before values are grouped by the labels of these very rows."""
        if forgets_in_order(self.settings):
            (learner, setup), table = self._up_to_date(), self._recent.table()
            self._periods = Periods(Memory.start(model := learner.model(setup.encoding)), self.settings)
            self._periods.add(table, Rows.of(setup.encoding, table), 0)
            self._periods.end(setup, lambda: model, is_scored=False)

    def _has_new_values(self, table: pa.Table, rows: Rows, probed: slice) -> Array:
        learner, setup = self._up_to_date()
        if not range(table.num_rows)[probed] or not learner.reads_codes() or learner.stop_reason:
            return np.zeros(0, np.bool_)
        return has_new_values(setup.encoding, table, rows.values, self._bins(setup.encoding.label), probed)

    def _revise_columns(self, rows_before: int) -> None:
        """`rows_before` is about where the last revision was."""
        learner, (encoding, *_) = self._up_to_date()
        recent = self._recent.table()
        # New edges would clear the histograms behind a stopped learner's Bayes leaves for good.
        if not learner.stop_reason:
            samples = samples_of(
                recent, encoding.label, list(encoding.inputs), self.settings, self._bins(encoding.label)
            )
            encoding = encoding.with_columns(map(revise_column, encoding.inputs.values(), samples))
            self._revise(with_revised_bins(encoding, recent, self.settings))
            if is_regrouping_due(rows_before, self.rows):
                self._regroup()
        fading: tuple[float, float | None] = 1.0, None
        if self._periods and self._periods.is_due(rows_before, self.rows):
            (learner, setup), before = self._up_to_date(), self._periods.now
            self._periods.end(setup, lambda: learner.model(setup.encoding))
            fading = self._periods.fading_since(before, recent.schema)
        if self.settings.derives and not learner.stop_reason:
            encoding = self._deriver.settled(self._up_to_date()[1].encoding, *fading)
            self._derive(encoding, selects=rows_before.bit_length() < self.rows.bit_length())

    def _derive(self, encoding: Encoding, *, selects: bool) -> None:
        """Takes on its label statistics, and if it `selects`, the further features that the latest rows confirm."""
        count = len(encoding.columns)
        if selects:
            encoding, recent = with_selected(encoding, self._recent.table(), self.settings, is_first=False)
            encoding = encoding.with_columns(each.replace(has_missing=True) for each in encoding.columns[count:])
            self._recent.replace(recent)
        self._revise(encoding)
        self._deriver = Deriver(self.settings, encoding.statistics)
        if len(encoding.columns) > count:
            # The sampled rows were learnt without them.
            self._sampler.reservoir.offer(self._used(self._recent.table()[:0]), np.zeros(0, np.uint64))

    def _regroup(self) -> None:
        """Brings in what the history has shown: groups of categories, copies and repeated ids."""
        encoding = self._up_to_date()[1].encoding
        self._revise(self._history.regrouped(encoding, self._bins(encoding.label)))
        learner, setup = self._up_to_date()
        raised = self._history.allowed_for(setup, self._recent.table(), self.rows)
        if learner.reads_codes() and raised.design_effect >= _LEAST_RISE_OF_EFFECT * setup.design_effect:
            setup = raised
            self._learning = learner.restore(setup, learner.state(), learner.state_format), setup
        self._up_to_date()[0].look_back(lambda: Rows.of(setup.encoding, self._recent.table()))

    def _bins(self, label: Label) -> int:
        return affordable_bins(self.settings, len(self.features), len(label.classes))

    def _crowding_bins(self, encoding: Encoding) -> int | None:
        return self._bins(encoding.label) if self._learner_type.reads_codes() and not self.settings.derives else None

    def _rows_until_revision(self) -> int:
        if self._is_warming_up:
            return min(self._replay_span().stop, self._recent.capacity) - self.rows
        return revision_gap(self.rows) - self.rows % revision_gap(self.rows)

    def _replay_span(self) -> range:
        return replay_span(self.rows)

    def _until_new_encoding(self, table: pa.Table, label: Label) -> tuple[pa.Table, Array]:
        """The first rows, up to the next revision or a new class, and their classes."""
        labels = label.positions(table.column(0).slice(0, self._rows_until_revision()))
        (unknown,) = (labels == UNKNOWN_CLASS).nonzero()
        rows = unknown[0] if len(unknown) else len(labels)
        return table.slice(0, rows), labels[:rows]

    def _up_to_date(self) -> tuple[Learner, Setup]:
        if not self.rows:
            raise InputError(f"No row has a value in the label {quoted(self.settings.label)}. Check --label.")
        if self._is_warming_up and self._warm_up.replayed_rows < self.rows:
            self._replay()
        assert self._learning
        return self._learning

    def _replay(self) -> None:
        recent = self._recent.table()
        is_over = self.rows == self._recent.capacity
        profiled_rows = self.rows if is_over else self._replay_span().start
        profiled = recent.slice(0, profiled_rows)
        label = self._warm_up.label(recent, profiled)
        made_from = self._learning and (self._warm_up.profiled.num_rows, self._learning[1].encoding.label)
        if made_from != (profiled_rows, label):
            samples = samples_of(profiled, label, self.features, self.settings, self._bins(label))
            profiles = [self._profile(sample, is_over) for sample in samples]
            self._start(*self._warm_up.encoded(label, profiles, recent, profiled))
        warm_up = self._warm_up
        if not warm_up.learnt_rows and self._learning and self._learning[1].encoding.derived:
            self._teach(warm_up.profiled)
            warm_up.learnt_rows = profiled_rows
        if warm_up.learnt_rows < self.rows:
            self._teach(recent.slice(warm_up.learnt_rows))
        warm_up.learnt_rows = warm_up.replayed_rows = self.rows

    def _profile(self, sample: Sample, starts_stream: bool) -> Profile:
        return self._warm_up.profile(sample, starts_stream)

    def _start(self, encoding: Encoding, warm_up: WarmUp) -> None:
        """Begins the replay anew, unless the learner has no use for the bins that have changed."""

        def layout(of: Encoding) -> tuple[Label, list[tuple[str, Kind]]]:
            return of.label, [(column.name, column.kind) for column in of.columns]

        profiled = warm_up.profiled
        self._deriver = Deriver(self.settings, encoding.statistics)
        self._history = History()
        rows = Rows.of(encoding, profiled)
        self._history.add(Trace.of(profiled, rows, self._crowding_bins(encoding), 0), encoding, 0)
        if self._uses_raw_values and self._learning and layout(self._learning[1].encoding) == layout(encoding):
            self._revise(encoding)
        else:
            least = Setup(encoding, self.settings, warm_up.design_effect)
            setup = self._history.allowed_for(least, profiled, profiled.num_rows)
            self._learner_type.require_room(self.settings.memory, encoding)
            self._learning = self._learner_type(setup), setup
            warm_up.learnt_rows = 0
        self._warm_up = warm_up

    def _learn_until_revision(self, table: pa.Table) -> int:
        encoding = self._up_to_date()[1].encoding
        known, labels = self._until_new_encoding(table, encoding.label)
        if not known.num_rows:
            check_classes(self.settings.label, encoding.class_count + 1, self.rows, are_first_rows=True)
            self._revise(encoding.replace(label=with_classes(encoding.label, to_text(table.column(0)[:1]).to_pylist())))
            return 0
        if not self._learner_type.reads_passing_rows:
            self._count_learnt(known)
            return known.num_rows
        known, rows = self._until_new_value(known, labels)
        self._up_to_date()[0].learn(rows)
        self._count_learnt(known, rows)
        return known.num_rows

    def _until_new_value(self, table: pa.Table, labels: Array) -> tuple[pa.Table, Rows]:
        """The first rows, up to a probed one that will bring a revision forward."""
        table = self._deriver.learnt(self._up_to_date()[1].encoding, table)
        rows, first = self._rows(table, labels), -(self.rows + 1) % PROBE_GAP
        probed = slice(first, None, PROBE_GAP)
        if self._is_warming_up or not (is_new := self._has_new_values(table, rows, probed)).any():
            return table, rows
        stop = first + PROBE_GAP * int(is_new.argmax()) + 1
        return table.slice(0, stop), rows[:stop]

    def _teach(self, table: pa.Table) -> None:
        assert self._learning
        if self._learner_type.reads_passing_rows:
            rows = self._rows(table)
            self._learning[0].learn(rows)

    def _rows(self, table: pa.Table, labels: Array | None = None) -> Rows:
        encoding = self._widen(table)
        rows = Rows.of(encoding, self._deriver.learnt(encoding, table), labels)
        if rows.outcomes is not None and not self._is_warming_up:
            self._notices += [
                each
                for each in limit_notices(rows.encoding.label, self.settings, rows.outcomes)
                if each not in self._notices
            ]
        return rows

    def _widen(self, table: pa.Table) -> Encoding:
        """The encoding for these rows. A learner of raw values gets their new categories first."""
        assert self._learning
        learner, (encoding, *_) = self._learning
        is_open = self._uses_raw_values and not learner.stop_reason
        if is_open and (widened := with_every_category(encoding, table)) is not encoding:
            self._revise(encoding := widened)
        return encoding

    def _revise(self, encoding: Encoding) -> None:
        assert self._learning
        learner, setup = self._learning
        revision = Revision(setup.encoding, encoding)
        if revision.changes_codes:
            learner.revise(revision)
        self._learning = learner, setup._replace(encoding=encoding)
        if self._periods and encoding.label.classes != setup.encoding.label.classes:
            self._periods.follow(learner.model(encoding))
