"""The warm-up of a run in order, whose encoding is made afresh from the rows so far, which are then replayed."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from incdt_core.features.bin_edges import balancing_weights
from incdt_core.features.derived.upkeep import without_idle_text
from incdt_core.features.profiling import (
    Profile,
    Sample,
    check_classes,
    is_named_category,
    label_of,
    may_be_identifier,
    profile_column,
)
from incdt_core.features.raw_categories import with_every_category
from incdt_core.features.target_scaling import regression_label, with_weights
from incdt_core.learners.registry import learner_type
from incdt_core.runtime.hashing import row_hashes
from incdt_core.store.versions import Trained
from incdt_core.training.in_order.deriving import with_selected
from incdt_schemas.arrays import Array, Arrays
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import Label
from incdt_schemas.columns.values import is_blank, to_text
from incdt_schemas.errors import InputError
from incdt_schemas.records.notices import Notice
from incdt_schemas.records.settings import TrainSettings

_HASHES = "warm_up_hashes"
_EFFECT = "warm_up_design_effect"


@dataclasses.dataclass
class WarmUp:
    """The row counts lag behind the run's, until its model is asked for."""

    settings: TrainSettings
    design_effect: float
    # Why the version that it resumed left out the columns whose cells it has not stored.
    emptied: dict[str | None, Notice] = dataclasses.field(default_factory=dict)
    # The rows that made the encoding, with the values of their derived features, and what they showed.
    profiled: pa.Table = dataclasses.field(default_factory=lambda: pa.table({}))
    notices: list[Notice] = dataclasses.field(default_factory=list)
    learnt_rows: int = 0
    replayed_rows: int = 0

    @classmethod
    def resume(cls, trained: Trained, recent: pa.Table | None) -> tuple[Self, Array]:
        """Also returns the hashes of the version's rows."""
        training = trained.training
        effect = trained.state.get(_EFFECT, np.array(training.design_effect))
        if effect.shape or not 1 <= effect < np.inf:
            raise InputError("The model's learning state is damaged (its design effect is wrong). Train it again.")
        unused = set(recent.schema.names[1:] if recent else ()) - trained.model.encoding.inputs.keys()
        blank = {name for name in unused if recent and is_blank(recent[name])}
        emptied = {notice.column: notice for notice in training.notices if notice.column in blank}
        hashes = trained.state.get(_HASHES, np.zeros(0))
        if hashes.shape != (training.rows,):
            hashes = row_hashes(training.settings.seed, 0, range(training.rows))
        return cls(training.settings, float(effect), emptied), hashes.astype(np.uint64)

    def state(self, hashes: Array) -> Arrays:
        return {_HASHES: hashes, _EFFECT: np.array(self.design_effect)}

    def label(self, recent: pa.Table, profiled: pa.Table) -> Label:
        """The classes of all rows so far, with the scales of the profiled ones."""
        settings = self.settings
        if settings.task == "regression":
            label = regression_label(settings, profiled, profiled)
        else:
            classes = pc.unique(to_text(pc.unique(recent.column(0)))).to_pylist()
            check_classes(settings.label, len(classes), recent.num_rows, are_first_rows=True)
            label = label_of(recent.field(0), classes)
        class_rows = np.bincount(label.positions(profiled.column(0)), minlength=len(label.classes))
        return with_weights(label, settings, profiled, profiled, class_rows)

    def profile(self, sample: Sample, starts_stream: bool) -> Profile:
        if sample.name in self.emptied and (is_blank(sample.cells) or may_be_identifier(sample)):
            return Profile(None, self.emptied[sample.name])
        return profile_column(sample, starts_stream=starts_stream)

    def encoded(
        self, label: Label, profiles: Sequence[Profile], recent: pa.Table, profiled: pa.Table
    ) -> tuple[Encoding, Self]:
        """The encoding of these profiles, with the features that their rows confirm, and the warm-up that has it."""
        encoding = Encoding(label=label, columns=tuple(profile.column for profile in profiles if profile.column))
        if learner_type(self.settings.learner).uses_raw_values:
            encoding = with_every_category(encoding, recent)
        encoding, profiled = with_selected(encoding, profiled, self.settings, is_first=True)
        encoding, of_text = without_idle_text(encoding, self.settings)
        notices = [*(profile.notice for profile in profiles if profile.notice), *of_text]
        return encoding, dataclasses.replace(self, profiled=profiled, notices=notices)


def samples_of(table: pa.Table, label: Label, names: Sequence[str], settings: TrainSettings, bins: int) -> list[Sample]:
    weights = balancing_weights(label.positions(table.column(0)))
    named = {field.name for field in table.schema if is_named_category(field, settings.categorical)}
    exposure = settings.exposure
    return [
        Sample(
            name, table[name], weights, name in named, bins, name == exposure, name in settings.text, settings.derives
        )
        for name in names
    ]
