"""A run in order as its users see it: it gives models and versions, and goes on from a stored one."""

import copy
import dataclasses
from typing import Self

from incdt_core.features.derived.counting import UNSETTLED_COUNTS_FILE, counts_from_file, counts_to_file
from incdt_core.features.derived.learnt_values import without_learnt_values
from incdt_core.features.derived.upkeep import standing_notices
from incdt_core.learners.forgetting.memory import forgets_in_order
from incdt_core.learners.idle_settings import Run, idle_notices
from incdt_core.learners.protocols import Learner, Setup
from incdt_core.learners.registry import follows_drift
from incdt_core.models.model import Model
from incdt_core.rows.binned_rows import is_binned
from incdt_core.rows.labelled import ID_HASH_COLUMN
from incdt_core.rows.recent_rows import RECENT_ROWS_FILE, rows_to_store, stored_rows
from incdt_core.rows.reservoir import RESERVOIR_FILE, Reservoir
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
from incdt_core.training.in_order.deriving import Deriver
from incdt_core.training.in_order.driver import Driver
from incdt_core.training.in_order.history import History, with_group_notices
from incdt_core.training.in_order.periods import Periods
from incdt_core.training.in_order.warm_up import WarmUp
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.records.held_out import HeldOutErrors, latest_errors
from incdt_schemas.records.notices import Notice


class OnlineLearner(Driver):
    # The version that the next one inherits from.
    parent: Trained | None = None
    _is_resumed = False
    _earlier_errors: HeldOutErrors | None = None

    @classmethod
    def resume(cls, trained: Trained) -> Self:
        """Goes on from a stored version, whether a table or a stream made it."""
        training, encoding = trained.training, trained.model.encoding
        stored = trained.raw_rows.get(RECENT_ROWS_FILE)
        recent = None if stored is None else stored_rows(stored, encoding)
        features = list(encoding.inputs) if recent is None else recent.schema.names[1:]
        online = cls(training.settings, features, training.notices, training.design_effect)
        online.rows, online.skipped_rows, online._is_resumed = training.rows, training.skipped_rows, True
        online.parent, online._earlier_errors = trained.without_rows(), training.errors
        online._labeller.classes = encoding.label.known()
        # Binned rows have lost their words and their exact times, so a replay could not derive features again.
        is_whole = recent is not None and not (encoding.derived and is_binned(recent))
        held_rows = recent.num_rows if is_whole and recent else 0
        online._is_warming_up = held_rows == online.rows < online._recent.capacity
        if recent is not None:
            online._recent.add(without_learnt_values(recent) if online._is_warming_up else recent)
        if online._is_warming_up:
            # The replay makes these again.
            online._notices = [notice for notice in training.notices if notice.column not in features]
            online._warm_up, hashes = WarmUp.resume(trained, recent)
            online._sampler.expect(hashes, after_rows=0)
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
        training = trained.training.replace(notices=tuple(notices))
        state = trained.state
        if self._is_warming_up:
            state = {**state, **self._warm_up.state(self._sampler.waiting_hashes[: self.rows])}
        raw_rows = trained.raw_rows if reservoir.size.is_off else {RESERVOIR_FILE: reservoir.to_bytes()}
        raw_rows = {**raw_rows, **self._files(setup.encoding)}
        return dataclasses.replace(trained, training=training, state=state, raw_rows=raw_rows)

    def _files(self, encoding: Encoding) -> dict[str, bytes]:
        """What a version keeps of its rows, beside the reservoir."""
        files: dict[str, bytes] = {}
        if not self._is_warming_up and self._learner_type.reads_passing_rows:
            files |= self._history.to_files(self.rows)
        if not self._is_warming_up and (unsettled := self._deriver.unsettled()):
            files[UNSETTLED_COUNTS_FILE] = counts_to_file(unsettled)
        if self._recent:
            # Until the warm-up ends, text that looks like an identifier may yet prove to be a category.
            used = [*self.features * self._is_warming_up, *(column.sample_name for column in encoding.columns)]
            kept = {self.settings.label, *used, *self._weight, ID_HASH_COLUMN}
            files[RECENT_ROWS_FILE] = rows_to_store(self._latest(), kept)
        return files

    def _standing_notices(self) -> list[Notice]:
        encoding = self._up_to_date()[1].encoding
        notices = standing_notices(with_group_notices(self._notices + self._warm_up.notices, encoding), encoding)
        notices += [notice for notice in self._labeller.classes.notices() if notice not in notices]
        return self._history.with_notices(notices, encoding, self.settings, self.rows)

    def reservoir(self) -> Reservoir:
        """The sample of the rows so far, in the label and the columns that the model uses."""
        if self._is_warming_up:
            return self._sampler.preview(self._used(self._latest()))
        return self._sampler.reservoir

    def _settled(self) -> tuple[Learner, Setup]:
        learner, setup = self._up_to_date()
        return learner.settled(setup, self.reservoir, self.rows)
