"""A batch learner made incremental: it keeps nothing of passing rows, and learns from the reservoir when asked."""

import abc
from collections.abc import Callable, Iterable
from typing import Self

import numpy as np

from incdt_core.features.profiling import Sample, profile_raw_column
from incdt_core.features.revision import Revision
from incdt_core.learners.protocols import Learner, Setup
from incdt_core.rows.clusters import COPY_SAMPLE_FILE, ClusterSample, copies_notice, sampled_contents
from incdt_core.rows.labelled import Rows
from incdt_core.rows.reservoir import Reservoir
from incdt_schemas.arrays import Arrays
from incdt_schemas.columns.declared import declared_in
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.errors import InputError, quoted
from incdt_schemas.records.notices import Notice, warning
from incdt_schemas.records.reservoir_size import AUTO, OFF, ReservoirSize
from incdt_schemas.records.settings import TrainSettings

# Learning unpacks the sample, which must fit in this much beside one more budget.
_WORKING_BYTES = 600_000_000
_WORKING_BYTES_A_CELL = 16
_OWN_CAUSES = ("lost_reservoir", "copies")


class SampleLearner(Learner):
    """Whoever drives it offers the rows to a reservoir, and gets the tree from `fitted`."""

    reads_passing_rows = False

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.notices: list[Notice] = []
        self._sample_rows = self._sample_bytes = 0
        self._fit: tuple[Self, int] | None = None

    @abc.abstractmethod
    def fit(self, rows: Rows, class_order: list[int]) -> None:
        """Learns afresh. `class_order` holds the classes' positions in the order that the input declares."""

    @property
    def rebuilds_tree(self) -> bool:
        return True

    @classmethod
    def keeps_order(cls, settings: TrainSettings) -> bool:
        return settings.keep_order

    @classmethod
    def resolve(cls, settings: TrainSettings) -> TrainSettings:
        if settings.reservoir == OFF:
            raise InputError(f"The learner {settings.learner} learns from the reservoir. Do not switch it off.")
        if settings.reservoir != AUTO:
            return settings
        return settings.model_copy(update={"reservoir": f"{int(settings.memory)}B"})

    @classmethod
    def reservoir_size(cls, settings: TrainSettings, column_count: int) -> ReservoirSize:
        """The reservoir is its only memory, so --memory caps it too."""
        size = super().reservoir_size(settings, column_count)
        workable_rows = (_WORKING_BYTES + settings.memory) // (_WORKING_BYTES_A_CELL * (column_count + 1))
        return ReservoirSize(min(size.rows, workable_rows), min(size.bytes, int(settings.memory)))

    def settled(self, setup: Setup, reservoir: Callable[[], Reservoir], rows: int) -> tuple[Self, Setup]:
        """Fitting is dear, so it is done again only once `rows` has changed."""
        if self._fit is None or self._fit[1] != rows:
            self._fit = self.fitted(setup, reservoir()), rows
        return self._fit[0], self._fit[0].setup

    @classmethod
    def fitted(cls, setup: Setup, reservoir: Reservoir) -> Self:
        """A learner whose own `setup` has the same columns and classes, with every category of the sample."""
        sample, label, settings = reservoir.table, setup.encoding.label, setup.settings
        if not sample.num_rows:
            raise InputError(f"The reservoir has no row for {settings.learner}. Raise --memory and `reservoir`.")
        weights = np.ones(sample.num_rows)
        profiles = [
            profile_raw_column(
                Sample(column.name, sample[column.name], weights, column.is_categorical, settings.bins),
                declared_in(sample.schema.field(column.name)),
            )
            for column in setup.encoding.columns
        ]
        encoding = Encoding(label=label, columns=tuple(profile.column for profile in profiles if profile.column))
        learner = cls(setup._replace(encoding=encoding))
        names = dict.fromkeys([*declared_in(sample.schema.field(label.name)), *label.classes])
        rows = Rows(encoding, encoding.values(sample), label.positions(sample[label.name]))
        learner.fit(rows, [label.classes.index(name) for name in names if name in label.classes])
        learner.notices = [profile.notice for profile in profiles if profile.notice]
        copies = ClusterSample(COPY_SAMPLE_FILE)
        copies.add(*sampled_contents(rows, sample.num_rows), sample.num_rows)
        if (effect := copies.copy_effect(encoding, sample.num_rows)) > 1:
            learner.notices.append(copies_notice(settings.learner, effect, is_allowed_for=False))
        learner._sample_rows, learner._sample_bytes = sample.num_rows, reservoir.used_bytes
        return learner

    def notices_after(self, earlier: Iterable[Notice], rows: int, reservoir: Reservoir) -> list[Notice]:
        """What the sample shows replaces what was said of its columns before."""
        columns = {column.name for column in self.setup.encoding.columns}
        lost = f"{quoted(self.setup.settings.learner)} has forgotten the rows of a deleted reservoir"
        kept = [notice for notice in earlier if notice.column not in columns and notice.cause not in _OWN_CAUSES]
        return [*kept, *self.notices, *([warning(lost, cause="lost_reservoir")] if reservoir.offered < rows else [])]

    @classmethod
    def restore(cls, setup: Setup, state: Arrays, state_format: int) -> Self:
        return cls(setup)

    def state(self) -> Arrays:
        return {}

    def learn(self, rows: Rows) -> None:
        pass

    def revise(self, revision: Revision) -> None:
        pass

    @property
    def memory_bytes(self) -> int:
        """The sample's, as the thesis counts it."""
        return self._sample_bytes

    def facts(self) -> dict[str, int | float | str]:
        return {"rows in the sample": self._sample_rows}
