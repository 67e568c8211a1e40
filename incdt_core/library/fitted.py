"""What an estimator has learnt. It goes on learning from tables and dictionaries, and checks each before it does."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from incdt_core.library.arguments import aligned, labels_of, with_labels
from incdt_core.library.record_scoring import RecordScorer
from incdt_core.model import Model
from incdt_core.online import OnlineLearner
from incdt_core.publishing import STOPPED
from incdt_core.recent_rows import RECENT_ROWS_FILE
from incdt_core.store import Trained
from incdt_schemas.errors import InputError, listing, quoted
from incdt_schemas.features import choose_features
from incdt_schemas.manifest import Training
from incdt_schemas.profiling import check_classes
from incdt_schemas.reading.frames import records_to_arrow
from incdt_schemas.settings import TrainSettings
from incdt_schemas.values import Kind, kind_of, plain, to_text

# Dictionaries wait until there are this many cells, or until the model is asked for.
_WAITING_CELLS = 200_000


class Fitted:
    """`columns` are those of X, in order. Each of `_trained`, `_online` and `_model` is made when it is needed."""

    def __init__(self, settings: TrainSettings, columns: Sequence[str], trained: Trained | None = None) -> None:
        self.settings, self.columns = settings, list(columns)
        self._trained, self._model = trained, trained.model if trained else None
        self._origin: Training | None = trained.training if trained else None
        self._online: OnlineLearner | None = None
        # What earlier rows held, by column, and the names of their classes.
        self._types: dict[str, pa.DataType] = {}
        self._classes: set[str] = set()
        # A dictionary may wait only if an earlier one has passed the checks with the same types and class.
        self._passed_cells: set[tuple[Any, type]] = set()
        self._passed_labels: set[tuple[Any, type]] = set()
        self._late_keys: set[str] = set()
        self._waiting: list[dict[str, Any]] = []
        self._scorer: RecordScorer | None = None
        self._rows_since_scorer = 0
        self._has_warned_of_stop = False

    @classmethod
    def of(cls, trained: Trained) -> "Fitted":
        columns = trained.training.frame_columns or [column.name for column in trained.model.encoding.columns]
        return cls(trained.training.settings, columns, trained)

    @classmethod
    def from_first_rows(cls, settings: TrainSettings, rows: pa.Table, labels: pa.Array, classes: Any) -> "Fitted":
        fitted, table = cls(settings, rows.schema.names), with_labels(rows, labels, settings.label, classes)
        fitted._start(table)
        # Whatever is wrong with the settings shows now, and not at the first prediction.
        fitted.model()
        return fitted

    def __reduce__(self) -> tuple[Any, ...]:
        return Fitted.of, (self.trained(),)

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
            if origin := self._origin:
                # The files that the model has learnt stay learnt, or `incdt retrain` would count them twice.
                kept = {"ledger": origin.ledger, "rounds": origin.rounds, "reference": origin.reference}
                self._trained = dataclasses.replace(self._trained, training=self._trained.training.replace(**kept))
        return dataclasses.replace(self._trained, training=self._trained.training.replace(frame_columns=self.columns))

    def learn(self, rows: pa.Table, labels: pa.Array, classes: Any = None) -> None:
        self._learn_waiting()
        rows = aligned(rows, self.columns, self._learner().features)
        self._learn(with_labels(rows, labels, self.settings.label, classes))
        self._scorer = None

    def learn_record(self, x: Mapping[Any, Any], y: Any) -> None:
        try:
            is_familiar = (y, type(y)) in self._passed_labels
        except TypeError:
            is_familiar = False
        if is_familiar and self._passed_cells.issuperset(zip(x, map(type, x.values()), strict=True)):
            self._waiting.append({**x, self.settings.label: y})
            if len(self._waiting) * (len(x) + 1) >= _WAITING_CELLS:
                self._learn_waiting()
        else:
            self._learn_unfamiliar(x, y)
        self._rows_since_scorer += 1

    def score_record(self, x: Mapping[str, Any], lag_rows: int) -> dict[Any, float]:
        # A young model changes fast, so it lags by a tenth of its rows at most.
        if self._scorer is None or self._rows_since_scorer > min(lag_rows, self._scorer.rows // 10):
            self._scorer, self._rows_since_scorer = RecordScorer(self.model()), 0
        return self._scorer.score(x)

    def _learn_unfamiliar(self, x: Mapping[str, Any], y: Any) -> None:
        self._learn_waiting()
        labels, label = labels_of([y]), self.settings.label
        if label in x:
            raise InputError(f"x has the key {quoted(label)}, which is the name of this model's label. Rename it.")
        table = self._conformed(with_labels(records_to_arrow([x], self._learner().features), labels, label))
        if new := [name for name in x if name not in self.columns and name not in self._late_keys]:
            table = self._widened(table, records_to_arrow([x], new))
        self._learn(table)
        self._passed_cells.update(zip(x, map(type, x.values()), strict=True))
        self._passed_labels.add((y, type(y)))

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
        self._learner().skipped_rows = learner.skipped_rows
        self.columns += added.schema.names
        return table.select(self._learner().columns)

    def _learn_waiting(self) -> None:
        if not self._waiting:
            return
        waiting, self._waiting, names = self._waiting, [], self._learner().columns
        try:
            layout = pa.struct([(name, self._types.get(name, pa.null())) for name in names])
            table = pa.Table.from_struct_array(pa.array(waiting, layout, from_pandas=True))
        except (pa.ArrowException, OverflowError, TypeError):
            table = self._conformed(records_to_arrow(waiting, names))
        self._online_learn(table)

    def _start(self, table: pa.Table) -> None:
        features, notices = choose_features({field.name: field for field in table.schema}, self.settings)
        self._online = OnlineLearner(self.settings, features, notices)
        self._learn(table.select(self._online.columns))

    def _learn(self, table: pa.Table) -> None:
        learner, label = self._learner(), self.settings.label
        table = self._conformed(table)
        classes = self._classes.union(to_text(pc.unique(table[label])).drop_null().to_pylist())
        check_classes(label, len(classes), learner.rows + table.num_rows)
        self._online_learn(table)
        self._classes = classes

    def _online_learn(self, table: pa.Table) -> None:
        self._learner().learn(table)
        self._trained = self._model = None
        for field in table.schema:
            if (known := self._types.get(field.name, pa.null())) != field.type:
                self._types[field.name] = _joined_type(known, field.type)
        self._warn_of_stop()

    def _conformed(self, table: pa.Table) -> pa.Table:
        """In types that can join the earlier rows', since the learner keeps some of those."""
        for position, field in enumerate(table.schema):
            known = self._types.get(field.name)
            if known is None or known == field.type:
                continue
            cells = plain(table.column(position))
            if pc.all(pc.is_null(cells, nan_is_null=True)).as_py():
                cells = pa.nulls(len(cells), known)
            elif _joined_type(known, cells.type) is None:
                cells = self._converted(field.name, cells, known)
            table = table.set_column(position, field.with_type(cells.type), cells)
        return table

    def _converted(self, name: str, cells: pa.Array, known: pa.DataType) -> pa.Array:
        kind, known_kind = kind_of(cells.type), kind_of(known)
        if kind and known_kind and name != self.settings.label:
            if known_kind is Kind.CATEGORY:
                return to_text(cells)
            if kind.family is known_kind and not pa.types.is_duration(known) and not pa.types.is_time(known):
                return cells.cast(known)
        raise InputError(f"Column {quoted(name)} holds {cells.type}, but earlier rows held {known}. Give it one type.")

    def _learner(self) -> OnlineLearner:
        if self._online is None:
            assert self._trained
            self._online, label = OnlineLearner.resume(self._trained), self._trained.model.encoding.label
            recent = _recent_rows(self._trained)
            self._types = {label.name: label.arrow_type} | {f.name: f.type for f in (recent.schema if recent else ())}
            self._classes = set(label.classes)
        return self._online

    def _warn_of_stop(self) -> None:
        if not self._has_warned_of_stop and (reason := self._learner().stop_reason):
            self._has_warned_of_stop = True
            warnings.warn(f"{STOPPED} {reason}", stacklevel=4)


def _joined_type(known: pa.DataType, new: pa.DataType) -> pa.DataType | None:
    try:
        schemas = [pa.schema([("", known)]), pa.schema([("", new)])]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return None


def _recent_rows(trained: Trained) -> pa.Table | None:
    stored = trained.raw_rows.get(RECENT_ROWS_FILE)
    return None if stored is None else pa.ipc.open_stream(stored).read_all()
