"""What an estimator has learnt. It goes on learning from tables and dictionaries, and checks each before it does."""

import dataclasses
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from incdt_core.estimators.arguments import aligned, labels_of, with_labels
from incdt_core.estimators.record_buffer import WaitingRecords
from incdt_core.estimators.record_scoring import LiveScorer, ModelScorer
from incdt_core.estimators.records import with_text_keys
from incdt_core.features.derived.learnt_values import without_learnt_values
from incdt_core.features.profiling import check_classes
from incdt_core.learners.protocols import GROWTH_BETWEEN_EXPORTS
from incdt_core.models.model import Model
from incdt_core.models.one_row import require_keys
from incdt_core.rows.recent_rows import RECENT_ROWS_FILE
from incdt_core.rows.reservoir import with_columns
from incdt_core.store.publishing import stop_notice
from incdt_core.store.versions import Trained
from incdt_core.training.in_order.score_first import ScoringLearner
from incdt_schemas.columns.conforming import conform
from incdt_schemas.columns.label import Label
from incdt_schemas.columns.names import Classes
from incdt_schemas.columns.values import Kind, is_blank, kind_of, plain, to_text
from incdt_schemas.errors import InputError, listing, quoted
from incdt_schemas.records.notices import Notice
from incdt_schemas.records.settings import TrainSettings
from incdt_schemas.sources.examining import examine
from incdt_schemas.sources.frames import FrameTable, records_to_arrow
from incdt_schemas.sources.text.string_columns import LEAST_CELLS
from incdt_schemas.storage.arrow_files import read_rows


class Fitted:
    """`columns` are those of X, in order. Each of `_trained`, `_online` and `_model` is made when it is needed."""

    def __init__(self, settings: TrainSettings, columns: Sequence[str], trained: Trained | None = None) -> None:
        self.settings, self.columns = settings, list(columns)
        self._trained, self._model = trained, trained.model if trained else None
        self._online: ScoringLearner | None = None
        # What earlier rows held, by column, and the names of their classes.
        self._types: dict[str, pa.DataType] = {}
        self._classes: set[str] = set()
        learnt = trained.model.encoding.inputs.values() if trained else ()
        self._stored_columns = {column.name: column for column in learnt}
        self._categorical = {*settings.categorical, *(column.name for column in learnt if column.is_categorical)}
        self._late_keys = set() if settings.weight is None else {settings.weight}
        self._waiting = WaitingRecords(is_regression=settings.task == "regression")
        self._scorer: LiveScorer | ModelScorer | None = None
        self._has_warned_of_stop = False
        self.learns_records = False
        self.has_cut_off = settings.decision_threshold is not None

    @classmethod
    def of(cls, trained: Trained) -> "Fitted":
        columns = trained.training.frame_columns or list(trained.model.encoding.inputs)
        return cls(trained.training.settings, columns, trained)

    @classmethod
    def from_first_rows(
        cls, settings: TrainSettings, rows: pa.Table, labels: pa.Array, classes: Any, columns: Sequence[str] = ()
    ) -> "Fitted":
        """`columns` are those of X, where the rows have a weight beside them."""
        settings.refuse_holdout("Learning by parts")
        fitted, table = cls(settings, columns or rows.schema.names), with_labels(rows, labels, settings.label, classes)
        fitted._start(table)
        # Whatever is wrong with the settings shows now, and not at the first prediction.
        fitted.model()
        # A few rows make any column look constant.
        warn_of(fitted.trained().training.notices if rows.num_rows >= LEAST_CELLS else (), settings)
        return fitted

    def __reduce__(self) -> tuple[Any, ...]:
        return Fitted.of, (self.trained(),), {"learns_records": self.learns_records}

    def model(self) -> Model:
        self._learn_waiting()
        if self._model is None:
            self._model = self._learner().model()
            self._warn_of_stop()
        return self._model

    def trained(self) -> Trained:
        self._learn_waiting()
        if self._trained is None:
            self._trained = self._learner().trained()
        return dataclasses.replace(self._trained, training=self._trained.training.replace(frame_columns=self.columns))

    def learn(self, rows: pa.Table, labels: pa.Array, classes: Any = None, weights: pa.Array | None = None) -> None:
        self._learn_waiting()
        name = self.settings.weight
        if name is None and weights is not None:
            raise InputError(
                "This model began without weights. Pass sample_weight from the first call on, or call fit."
            )
        if name is not None and weights is None:
            weights = rows[name] if name in rows.schema.names else pa.array(np.ones(rows.num_rows))
        ids = [self.settings.id] if self.settings.id in self.columns and self.settings.id in rows.schema.names else []
        if not set(self.columns).isdisjoint(rows.schema.names):
            rows = with_columns(rows, (name for name in self.settings.optional if name in self.columns))
        rows = aligned(rows, self.columns, [*self._learner().features, *ids], self.settings)
        rows = rows if name is None else rows.append_column(name, weights)
        self._learn(with_labels(rows, labels, self.settings.label, classes))

    def learn_record(self, x: Mapping[Any, Any], y: Any) -> None:
        if (name := self.settings.weight) is not None and name not in x:
            x = {**x, name: 1.0}
        waiting = self._waiting
        if not waiting.add(x, y):
            self._learn_unfamiliar(with_text_keys(x), y)
        elif len(waiting.rows) >= waiting.most_rows:
            self._learn_waiting()

    def score_record(self, x: Mapping[Any, Any]) -> tuple[list[Any], list[float]]:
        """The classes, and the probability of each."""
        scorer = self._scorer
        if scorer is None or not scorer.catch_up(self._waiting.rows):
            scorer = self._scorer = self._new_scorer()
        elif scorer.has_stopped:
            self._warn_of_stop()
        return scorer.classes, scorer.score(x)

    def _check_keys(self, x: Mapping[str, Any], needed: Iterable[str]) -> None:
        """An absent key is a missing value, unless an unknown key may stand in its place."""
        absent = [name for name in needed if name not in x and not self.settings.drops(name)]
        unknown = absent and sorted(x.keys() - {*self.columns, *self._late_keys, self.settings.label})
        if unknown and self.learns_records:
            # In River's loops a new key is scored before it is learnt, so only another spelling is sure to be a fault.
            spellings = set(map(_letters_of, unknown))
            absent = [name for name in absent if _letters_of(name) in spellings]
        if unknown:
            require_keys(dict.fromkeys(unknown), absent, "the model reads")

    def _new_scorer(self) -> LiveScorer | ModelScorer:
        self._learn_waiting()
        if self._online is None:
            # A model that only scores need not wake its learner.
            return ModelScorer(self.model(), 0, self._check_keys)
        learner, encoding, _ = self._online.live()
        if self._online.is_blended or learner.rebuilds_tree or encoding.derived:
            return ModelScorer(self.model(), int(self._online.rows * GROWTH_BETWEEN_EXPORTS), self._check_keys)
        return LiveScorer(self._online, self._waiting.layout, self._check_keys)

    def _learn_unfamiliar(self, x: Mapping[str, Any], y: Any) -> None:
        self._learn_waiting()
        self.learns_records = True
        labels, label = labels_of([y], self.settings.task), self.settings.label
        if label in x:
            raise InputError(f"x has the key {quoted(label)}, which is the name of this model's label. Rename it.")
        table = self._conformed(with_labels(records_to_arrow([x], self._learner().columns[1:]), labels, label))
        if new := [name for name in x if name not in self.columns and name not in self._late_keys]:
            table = self._widened(table, records_to_arrow([x], new))
        self._learn(table)
        # Text that stands for a number or a known class must be read each time.
        is_read = any(isinstance(x.get(field.name), str) and field.type != pa.string() for field in table.schema)
        is_known = self.settings.task == "regression" or to_text(labels)[0].as_py() in (None, *self._classes)
        if not is_read and is_known and self.settings.weight is None:
            self._waiting.note_passed(x, y, labels)

    def _widened(self, table: pa.Table, added: pa.Table) -> pa.Table:
        """Takes on new keys by learning every row again, for as long as all the rows are kept."""
        learner, earlier = self._learner(), _recent_rows(self.trained())
        if earlier is None or earlier.num_rows < learner.rows:
            names = added.schema.names
            warnings.warn(
                f"The keys {listing(names)} came too late to be learnt. Pass them from the start.", stacklevel=5
            )
            self._late_keys.update(names)
            return table
        for field in added.schema:
            earlier = earlier.append_column(field, pa.nulls(earlier.num_rows, field.type))
            table = table.append_column(field, added[field.name])
        self._start(earlier)
        self._learner().parent = learner.parent
        self._learner().skipped_rows = learner.skipped_rows
        self.columns += added.schema.names
        return table.select(self._learner().columns)

    def _learn_waiting(self) -> None:
        if self._waiting.rows:
            table = self._conformed(self._waiting.take(self.settings.label, self._types))
            self._online_learn(table, self._scorer.taught_rows if self._scorer else 0)

    def _start(self, table: pa.Table) -> None:
        frame, features, notices = examine(FrameTable.of(table), self.settings)
        self._online = ScoringLearner(self.settings, features, notices)
        batches = frame.read(frame.everything, self._online.columns)
        self._learn(pa.Table.from_batches(batch for _, batch in batches))
        self._lay_out()

    def _learn(self, table: pa.Table) -> None:
        learner, label = self._learner(), self.settings.label
        table = self._conformed(table)
        if self.settings.task == "regression":
            self._online_learn(table)
            return
        known = Classes(label, self._classes)
        classes = self._classes.union(to_text(pc.unique(known.conformed(table[label]))).drop_null().to_pylist())
        check_classes(label, len(classes), learner.rows + table.num_rows)
        self._online_learn(table)
        self._classes = classes

    def _online_learn(self, table: pa.Table, taught_rows: int = 0) -> None:
        """The learner has met the first `taught_rows` already."""
        learner = self._learner()
        self._trained = self._model = self._scorer = None
        if taught_rows:
            learner.count_taught(table.slice(0, taught_rows))
        if taught_rows < table.num_rows:
            learner.learn(table.slice(taught_rows))
        retyped = [field for field in table.schema if self._types.get(field.name) != field.type]
        for field in retyped:
            self._types[field.name] = _joined_type(self._types.get(field.name, pa.null()), field.type) or pa.string()
        if retyped:
            self._lay_out()
        self._warn_of_stop()

    def _lay_out(self) -> None:
        floats = {name for name, arrow_type in self._types.items() if arrow_type == pa.float64()}
        self._waiting.lay_out(self._learner().features, floats - self._categorical)

    def _conformed(self, table: pa.Table) -> pa.Table:
        """In types that can join the earlier rows', since the learner keeps some of those."""
        for position, field in enumerate(table.schema):
            known = self._types.get(field.name, pa.null())
            if known != field.type:
                cells = self._joinable(field.name, plain(table.column(position)), known)
                table = table.set_column(position, field.with_type(cells.type), cells)
        return table

    def _joinable(self, name: str, cells: pa.Array, known: pa.DataType) -> pa.Array:
        if is_blank(cells):
            return pa.nulls(len(cells), known)
        if known == pa.null():
            # A stored model may know the column although it keeps no row of it.
            column = self._stored_columns.get(name)
            return column.conformed(cells) if column and not column.takes(cells.type) else cells
        if _joined_type(known, cells.type):
            return cells
        if name == self.settings.label and kind_of(cells.type):
            return Label.of(name, known, self._classes).conformed(cells)
        if kind_of(known) is Kind.CATEGORY or name in self._categorical:
            column = self.model().encoding.inputs.get(name)
            named = column.conformed(cells) if column and column.is_categorical else cells
            return plain(conform(named, Kind.CATEGORY, name))
        if pa.types.is_duration(known) or pa.types.is_time(known):
            raise InputError(
                f"Column {quoted(name)} holds {cells.type}, but earlier rows held {known}. Give it one type."
            )
        cells = conform(cells, kind_of(known) or Kind.CATEGORY, name)
        return cells if _joined_type(known, cells.type) else cells.cast(known)

    def _learner(self) -> ScoringLearner:
        if self._online is None:
            assert self._trained
            self._online, label = ScoringLearner.resume(self._trained), self._trained.model.encoding.label
            recent = _recent_rows(self._trained)
            self._types = {label.name: label.arrow_type} | {f.name: f.type for f in (recent.schema if recent else ())}
            self._classes = set(label.classes)
            self._lay_out()
        return self._online

    def _warn_of_stop(self) -> None:
        if not self._has_warned_of_stop and (reason := self._learner().stop_reason):
            self._has_warned_of_stop = True
            warnings.warn(stop_notice(reason).text, stacklevel=4)


def warn_of(notices: Iterable[Notice], settings: TrainSettings) -> None:
    """What changes the meaning of the model. The rest is only in `notices_`."""
    for notice in notices:
        is_lost = notice.topic == "left_out" and notice.column != settings.id
        if is_lost or notice.cause in ("stopped", "idle_setting") or notice.column == settings.label:
            warnings.warn(str(notice), stacklevel=3)


def _letters_of(key: str) -> str:
    return "".join(filter(str.isalnum, key)).casefold()


def _joined_type(known: pa.DataType, new: pa.DataType) -> pa.DataType | None:
    try:
        schemas = [pa.schema([("", known)]), pa.schema([("", new)])]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return None


def _recent_rows(trained: Trained) -> pa.Table | None:
    stored = trained.raw_rows.get(RECENT_ROWS_FILE)
    return None if stored is None else without_learnt_values(read_rows(stored))
