"""Drives a learner in order, with an encoding that is made from past rows only.

During the warm-up every row is kept, and the model is what a replay of them gives. After it, the encoding is revised
at fixed row counts from the latest rows. So the model never depends on how the rows were cut into batches.
"""

import copy
import dataclasses
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from incdt_core.features.bin_edges import balancing_weights
from incdt_core.features.derived.counting import UNSETTLED_COUNTS_FILE, counts_from_file, counts_to_file
from incdt_core.features.derived.learnt_values import without_learnt_values
from incdt_core.features.derived.upkeep import standing_notices, with_revised_bins, without_idle_text
from incdt_core.features.profiling import (
    Profile,
    Sample,
    check_classes,
    is_named_category,
    label_of,
    may_be_identifier,
    profile_column,
    revise_column,
    with_classes,
)
from incdt_core.features.raw_categories import with_every_category
from incdt_core.features.revision import Revision
from incdt_core.features.target_scaling import (
    learnt_targets,
    limit_notices,
    regression_label,
    require_learnable,
    with_weights,
)
from incdt_core.learners.forgetting.memory import Memory, forgets_in_order
from incdt_core.learners.idle_settings import Run, idle_notices
from incdt_core.learners.protocols import Learner, Setup
from incdt_core.learners.registry import follows_drift, learner_type
from incdt_core.models.model import Model
from incdt_core.rows.binned_rows import is_binned
from incdt_core.rows.clusters import copies_notice, id_notices
from incdt_core.rows.id_correlation import allowing_for_copies, with_id_correlations
from incdt_core.rows.labelled import ID_HASH_COLUMN, Rows, ids_in, with_id_hashes
from incdt_core.rows.recent_rows import RECENT_ROWS_FILE, RecentRows, rows_to_store, stored_rows
from incdt_core.rows.reservoir import RESERVOIR_FILE, Reservoir, joined_tables
from incdt_core.runtime.hashing import row_hashes
from incdt_core.store.lineage import child_of, settled_positive
from incdt_core.store.publishing import (
    memory_of,
    restored_learner,
    scoring_model,
    sorted_notices,
    trained_from,
    with_memory,
)
from incdt_core.store.versions import Trained
from incdt_core.training.in_order.deriving import Deriver, with_selected
from incdt_core.training.in_order.history import History, Trace, has_new_values, with_group_notices
from incdt_core.training.in_order.periods import Periods
from incdt_core.training.in_order.sampler import Sampler
from incdt_core.training.in_order.schedule import PROBE_GAP, is_regrouping_due, replay_span, revision_gap, warm_up_rows
from incdt_schemas.arrays import Array
from incdt_schemas.columns.batches import Batch, cells_of
from incdt_schemas.columns.column import LEARNT
from incdt_schemas.columns.declared import declared_in
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import UNKNOWN_CLASS, Label
from incdt_schemas.columns.names import Classes
from incdt_schemas.columns.outcomes import targets_of, weights_of
from incdt_schemas.columns.selection import affordable_bins
from incdt_schemas.columns.values import Kind, is_blank, is_present, plain, to_text
from incdt_schemas.errors import InputError, quoted
from incdt_schemas.records.held_out import HeldOutErrors, latest_errors
from incdt_schemas.records.notices import Notice
from incdt_schemas.records.settings import TrainSettings

_WARM_UP_HASHES = "warm_up_hashes"
_WARM_UP_EFFECT = "warm_up_design_effect"
# A learner is set up again only once copies or ids have raised the design effect by this factor.
_LEAST_RISE_OF_EFFECT = 1.05


class OnlineLearner:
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
        self.features = [name for name in features if name not in (*self._weight, ID_HASH_COLUMN)]
        self.features = [name for name in self.features if not name.startswith(LEARNT)]
        features = self.features
        self.rows = self.skipped_rows = 0
        # The version that the next one inherits from.
        self.parent: Trained | None = None
        self._is_resumed = False
        self._earlier_errors: HeldOutErrors | None = None
        self._notices, self._design_effect = list(notices), design_effect
        self._profile_notices: list[Notice] = []
        # Why the version that it resumed left out the columns whose cells it has not stored.
        self._emptied: dict[str | None, Notice] = {}
        self._recent = RecentRows(warm_up_rows(len(features)))
        self._classes = Classes(settings.label)
        self._history = History()
        self._deriver = Deriver(settings)
        # In the warm-up: the profiled rows, with the values of their derived features.
        self._profiled = pa.table({})
        # None in the warm-up, and where nothing is forgotten.
        self._periods: Periods | None = None
        self._is_warming_up = True
        self._learner_type = learner_type(settings.learner)
        self._uses_raw_values = self._learner_type.uses_raw_values
        # In the warm-up these lag behind, until the model is asked for.
        self._learning: tuple[Learner, Setup] | None = None
        self._profiled_rows = self._learnt_rows = self._replayed_rows = 0
        self._sampler = Sampler(self._learner_type.reservoir_size(settings, len(features)))

    @classmethod
    def resume(cls, trained: Trained) -> Self:
        """Goes on from a stored version, whether a table or a stream made it."""
        training, encoding = trained.training, trained.model.encoding
        stored = trained.raw_rows.get(RECENT_ROWS_FILE)
        recent = None if stored is None else stored_rows(stored, encoding)
        columns = list(encoding.inputs)
        features = columns if recent is None else recent.schema.names[1:]
        online = cls(training.settings, features, training.notices, training.design_effect)
        online.rows, online.skipped_rows, online._is_resumed = training.rows, training.skipped_rows, True
        online.parent, online._earlier_errors = trained.without_rows(), training.errors
        online._classes = encoding.label.known()
        # Binned rows have lost their words and their exact times, so a replay could not derive features again.
        is_whole = recent is not None and not (encoding.derived and is_binned(recent))
        held_rows = recent.num_rows if is_whole and recent else 0
        online._is_warming_up = held_rows == online.rows < online._recent.capacity
        if recent is not None:
            online._recent.add(without_learnt_values(recent) if online._is_warming_up else recent)
        if online._is_warming_up:
            # The replay makes these again.
            online._notices = [notice for notice in training.notices if notice.column not in features]
            emptied = {name for name in features if name not in columns and recent and is_blank(recent[name])}
            online._emptied = {notice.column: notice for notice in training.notices if notice.column in emptied}
            effect = trained.state.get(_WARM_UP_EFFECT, np.array(training.design_effect))
            if effect.shape or not 1 <= effect < np.inf:
                raise InputError("The model's learning state is damaged (its design effect is wrong). Train it again.")
            online._design_effect = float(effect)
            stored_hashes = trained.state.get(_WARM_UP_HASHES, np.zeros(0))
            is_stored = stored_hashes.shape == (online.rows,)
            hashes = stored_hashes if is_stored else row_hashes(training.settings.seed, 0, range(online.rows))
            online._sampler.expect(hashes.astype(np.uint64), after_rows=0)
            return online
        setup = Setup(encoding, training.settings, training.design_effect)
        online._learning = restored_learner(online._learner_type, setup, trained), setup
        online._history = History.from_files(trained.raw_rows, encoding.label)
        online._deriver = Deriver(training.settings, encoding.statistics)
        if encoding.statistics:
            online._deriver.add(counts_from_file(trained.raw_rows.get(UNSETTLED_COUNTS_FILE), encoding.statistics))
        if (forgets_in_order(training.settings) or training.blend) and (memory := memory_of(trained)):
            online._periods = Periods(memory, training.settings)
        sampler = online._sampler
        sampler.reservoir = Reservoir.from_bytes(sampler.reservoir.size, trained.raw_rows.get(RESERVOIR_FILE))
        return online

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
            hashes = hashes[is_present(self._labels(batch))]
        self._sampler.expect(hashes, after_rows=self.rows if self._is_warming_up else 0)
        return table

    def _learn_labelled(self, table: pa.Table) -> None:
        while table.num_rows:
            table = table.slice(self._warm_up(table) if self._is_warming_up else self._learn_until_revision(table))

    def labelled(self, batch: Batch) -> pa.Table:
        """The `columns` of the rows that have a label. The others are counted as skipped."""
        names = [name for name in self.columns if name not in self._id or name in batch.schema.names]
        table = pa.table([self._labels(batch), *(plain(cells_of(batch, name)) for name in names[1:])], names=names)
        if self._is_warming_up or not self._sampler.reservoir.offered:
            # Fields carry what a file declares, and joined tables keep those of the first.
            declaring = (field.with_metadata(batch.schema.field(field.name).metadata or {}) for field in table.schema)
            table = pa.Table.from_arrays(table.columns, schema=pa.schema(declaring))
        if self._learning and not self._is_warming_up:
            for column in self._learning[1].encoding.inputs.values():
                column.check_type(table[column.name].type)
        is_unlabelled = pc.is_null(table.column(0), nan_is_null=True)
        if pc.any(is_unlabelled).as_py():
            table = table.filter(pc.invert(is_unlabelled))
        for name in self._weight:
            weights = weights_of(table[name], name, np.ones(table.num_rows, np.bool_))
            table = table.set_column(names.index(name), name, pa.array(weights))
        self._check_targets(table)
        self.skipped_rows += batch.num_rows - table.num_rows
        return with_id_hashes(table, self.settings)

    def _check_targets(self, table: pa.Table) -> None:
        """Before the rows are kept, since the warm-up would meet a bad one in every replay."""
        if self.settings.exposure is not None or self.settings.variance_power:
            require_learnable(self.settings, learnt_targets(self.settings, table))

    def _labels(self, batch: Batch) -> pa.Array:
        cells = cells_of(batch, self.settings.label)
        if self.settings.task == "regression":
            return pa.array(targets_of(cells, self.settings.label), from_pandas=True)
        self._classes.names |= dict.fromkeys(declared_in(batch.schema.field(self.settings.label)))
        return self._classes.conformed(cells)

    @property
    def stop_reason(self) -> str | None:
        """The learner's. In the warm-up it shows only once the model has been asked for."""
        return self._learning[0].stop_reason if self._learning else None

    def model(self) -> Model:
        learner, setup = self._settled()
        blend = self._periods.blended(learner.model(setup.encoding)) if self._periods else None
        model = copy.copy(scoring_model(learner, setup, blend))
        model.errors = latest_errors(self._earlier_errors, learner.held_out_errors())
        settled = self.parent and settled_positive(self.parent.model, self.parent.training)
        if model.cut_off and settled and self.settings.positive is None:
            return model.with_cut_off(model.cut_off._replace(positive=model.encoding.label.classes.index(settled)))
        return model

    @property
    def is_blended(self) -> bool:
        """Whether `model` is more than the learner's own."""
        return self._periods is not None and self._periods.is_blended

    @property
    def memory_bytes(self) -> int:
        return self._settled()[0].memory_bytes

    def trained(self) -> Trained:
        (learner, setup), reservoir = self._settled(), self.reservoir()
        notices = learner.notices_after(self._standing_notices(), self.rows, reservoir)
        trained = trained_from(learner, setup, self.rows, self.skipped_rows, notices)
        trained = child_of(self.parent, trained, errors=latest_errors(self._earlier_errors, trained.training.errors))
        notices = list(trained.training.notices)
        if self._recent and follows_drift(self.settings):
            notices += sorted_notices(trained.model, self._recent.table().column(0))
        if self._periods:
            trained = with_memory(trained, self._periods.memory, ends_period=False)
        if not self._is_resumed:
            notices += idle_notices(self.settings, Run(trained.model.size))
        trained = dataclasses.replace(trained, training=trained.training.replace(notices=tuple(notices)))
        if self._is_warming_up:
            state = {**trained.state, _WARM_UP_HASHES: self._sampler.waiting_hashes[: self.rows]}
            state[_WARM_UP_EFFECT] = np.array(self._design_effect)
            trained = dataclasses.replace(trained, state=state)
        if not reservoir.size.is_off:
            trained = dataclasses.replace(trained, raw_rows={RESERVOIR_FILE: reservoir.to_bytes()})
        if not self._is_warming_up and self._learner_type.reads_passing_rows:
            trained = dataclasses.replace(trained, raw_rows={**trained.raw_rows, **self._history.to_files(self.rows)})
        if not self._is_warming_up and (unsettled := self._deriver.unsettled()):
            raw_rows = {**trained.raw_rows, UNSETTLED_COUNTS_FILE: counts_to_file(unsettled)}
            trained = dataclasses.replace(trained, raw_rows=raw_rows)
        if not self._recent:
            return trained
        # Until the warm-up ends, text that looks like an identifier may yet prove to be a category.
        used = [*self.features * self._is_warming_up, *(column.sample_name for column in setup.encoding.columns)]
        recent = rows_to_store(self._latest(), {self.settings.label, *used, *self._weight, ID_HASH_COLUMN})
        return dataclasses.replace(trained, raw_rows={**trained.raw_rows, RECENT_ROWS_FILE: recent})

    def _standing_notices(self) -> list[Notice]:
        encoding = self._up_to_date()[1].encoding
        notices = standing_notices(with_group_notices(self._notices + self._profile_notices, encoding), encoding)
        notices += [notice for notice in self._classes.notices() if notice not in notices]
        rows_an_id, effect = self._history.id_effect(encoding.label, self.rows)
        if repeats := id_notices(self.settings, rows_an_id, effect, is_allowed_for=self._learner_type.reads_codes()):
            notices = [*(each for each in notices if each.cause != "repeated_id"), *repeats]
        if (copies := self._history.copies.copy_effect(encoding, self.rows)) == 1:
            return notices
        notice = copies_notice(self.settings.learner, copies, is_allowed_for=self._learner_type.reads_codes())
        return [*(each for each in notices if each.cause != "copies"), notice]

    def reservoir(self) -> Reservoir:
        """The sample of the rows so far, in the label and the columns that the model uses."""
        if self._is_warming_up:
            return self._sampler.preview(self._used(self._latest()))
        return self._sampler.reservoir

    def _latest(self) -> pa.Table:
        """The recent rows, with the values of their derived features."""
        encoding, recent = self._up_to_date()[1].encoding, self._recent.table()
        if not (self._is_warming_up and encoding.derived):
            return recent
        return joined_tables([self._profiled, self._deriver.learnt(encoding, recent.slice(self._profiled_rows))])

    def _used(self, table: pa.Table) -> pa.Table:
        encoding = self._up_to_date()[1].encoding
        if len(encoding.inputs) == len(self.features) and not self._id:
            return table
        derived = (column.sample_name for column in encoding.derived)
        return table.select([self.settings.label, *encoding.inputs, *self._weight, *derived])

    def _settled(self) -> tuple[Learner, Setup]:
        learner, setup = self._up_to_date()
        return learner.settled(setup, self.reservoir, self.rows)

    def _warm_up(self, table: pa.Table) -> int:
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
        samples = self._samples(recent := self._recent.table(), encoding.label, list(encoding.inputs))
        # New edges would clear the histograms behind a stopped learner's Bayes leaves for good.
        if not learner.stop_reason:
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
        raised = self._setup(setup.encoding, self._recent.table(), self.rows, setup.design_effect)
        if learner.reads_codes() and raised.design_effect >= _LEAST_RISE_OF_EFFECT * setup.design_effect:
            setup = raised
            self._learning = learner.restore(setup, learner.state(), learner.state_format), setup
        self._up_to_date()[0].look_back(lambda: Rows.of(setup.encoding, self._recent.table()))

    def _setup(self, encoding: Encoding, recent: pa.Table, rows: int, least_effect: float) -> Setup:
        """With the design effect that the history of so many rows shows."""
        copies = self._history.copies.copy_effect(encoding, rows)
        effect = max(least_effect, copies, self._history.id_effect(encoding.label, rows)[1])
        if effect > 1 and (ids := ids_in(recent)) is not None and self._learner_type.reads_codes():
            encoding = with_id_correlations(encoding, Rows.of(encoding, recent).codes, ids)
        return Setup(allowing_for_copies(encoding, copies, effect), self.settings, effect)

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
        if self._is_warming_up and self._replayed_rows < self.rows:
            self._replay()
        assert self._learning
        return self._learning

    def _replay(self) -> None:
        recent = self._recent.table()
        is_over = self.rows == self._recent.capacity
        profiled_rows = self.rows if is_over else self._replay_span().start
        label = _first_label(self.settings, recent, recent.slice(0, profiled_rows))
        if not self._learning or (profiled_rows, label) != (self._profiled_rows, self._learning[1].encoding.label):
            samples = self._samples(recent.slice(0, profiled_rows), label, self.features)
            profiles = [self._profile(sample, is_over) for sample in samples]
            encoding = Encoding(label=label, columns=tuple(profile.column for profile in profiles if profile.column))
            encoding = with_every_category(encoding, recent) if self._uses_raw_values else encoding
            encoding, self._profiled = with_selected(
                encoding, recent.slice(0, profiled_rows), self.settings, is_first=True
            )
            encoding, notices = without_idle_text(encoding, self.settings)
            self._deriver = Deriver(self.settings, encoding.statistics)
            self._start(encoding, self._profiled)
            self._profile_notices = [*(profile.notice for profile in profiles if profile.notice), *notices]
            self._profiled_rows = profiled_rows
        if not self._learnt_rows and self._learning and self._learning[1].encoding.derived:
            self._teach(self._profiled)
            self._learnt_rows = profiled_rows
        if self._learnt_rows < self.rows:
            self._teach(recent.slice(self._learnt_rows))
        self._learnt_rows = self._replayed_rows = self.rows

    def _profile(self, sample: Sample, starts_stream: bool) -> Profile:
        if sample.name in self._emptied and (is_blank(sample.cells) or may_be_identifier(sample)):
            return Profile(None, self._emptied[sample.name])
        return profile_column(sample, starts_stream=starts_stream)

    def _start(self, encoding: Encoding, profiled: pa.Table) -> None:
        """Begins the replay anew, unless the learner has no use for the bins that have changed."""

        def layout(of: Encoding) -> tuple[Label, list[tuple[str, Kind]]]:
            return of.label, [(column.name, column.kind) for column in of.columns]

        self._history = History()
        rows = Rows.of(encoding, profiled)
        self._history.add(Trace.of(profiled, rows, self._crowding_bins(encoding), 0), encoding, 0)
        if self._uses_raw_values and self._learning and layout(self._learning[1].encoding) == layout(encoding):
            self._revise(encoding)
            return
        setup = self._setup(encoding, profiled, profiled.num_rows, self._design_effect)
        self._learner_type.require_room(self.settings.memory, encoding)
        self._learning, self._learnt_rows = (self._learner_type(setup), setup), 0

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

    def _samples(self, table: pa.Table, label: Label, names: Sequence[str]) -> list[Sample]:
        weights = balancing_weights(label.positions(table.column(0)))
        bins = self._bins(label)
        named = {field.name for field in table.schema if is_named_category(field, self.settings.categorical)}
        exposure, text, derives = self.settings.exposure, self.settings.text, self.settings.derives
        return [
            Sample(name, table[name], weights, name in named, bins, name == exposure, name in text, derives)
            for name in names
        ]


def _first_label(settings: TrainSettings, recent: pa.Table, profiled: pa.Table) -> Label:
    """The classes of all rows so far, with the scales of the profiled ones."""
    if settings.task == "regression":
        label = regression_label(settings, profiled, profiled)
    else:
        classes = pc.unique(to_text(pc.unique(recent.column(0)))).to_pylist()
        check_classes(settings.label, len(classes), recent.num_rows, are_first_rows=True)
        label = label_of(recent.field(0), classes)
    class_rows = np.bincount(label.positions(profiled.column(0)), minlength=len(label.classes))
    return with_weights(label, settings, profiled, profiled, class_rows)
