"""One pass over labelled rows that gathers all that a report shows of them."""

import functools
import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from incdt_core.models.model import Model
from incdt_core.quality.drift import BinCounts
from incdt_core.quality.errors import ErrorCounts
from incdt_core.quality.metrics import AnyTally, ScoreCounts, merged, tally_of
from incdt_core.rows.recent_rows import RECENT_ROWS_FILE
from incdt_core.rows.reservoir import RESERVOIR_FILE
from incdt_core.scoring.evaluation import Evaluation
from incdt_core.scoring.table_steps import ScoringStep, Task
from incdt_core.scoring.version_moves import MOST_COMPARED_ROWS, ComparedRows, Comparison
from incdt_core.store.versions import ModelVersion
from incdt_schemas.arrays import Array
from incdt_schemas.columns.batches import Batch
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.label import NO_LABEL
from incdt_schemas.columns.outcomes import TargetScale, targets_of
from incdt_schemas.records.quality import Drift
from incdt_schemas.sources.table import Table
from incdt_schemas.storage.arrow_files import read_rows

_MOST_CLASSES = 12
_MOST_SAMPLE_ROWS = 100_000
_MOST_SAMPLE_SCORES = 4_000_000


def reported_classes(model: Model, positive: int) -> list[int]:
    """Those that a reader can choose among: the positive one, and of more than two classes the commonest others."""
    others = [at for at in np.argsort(-model.class_rows, kind="stable").tolist() if at != positive]
    return [positive, *(others[: _MOST_CLASSES - 1] if len(others) > 1 else [])]


@dataclass(frozen=True)
class Measured:
    """One version on the rows."""

    # As `evaluate` reports them.
    measures: dict[str, Any]
    # By the name of each reported class that the version knows. Empty for regression.
    rankings: dict[str, ScoreCounts]
    errors: ErrorCounts | None

    @classmethod
    def parse(cls, stored: dict[str, Any]) -> Self:
        rankings = {name: ScoreCounts(*np.array(arrays)) for name, arrays in stored["rankings"].items()}
        errors = stored["errors"] and ErrorCounts(
            TargetScale(**stored["errors"][0]), *map(np.array, stored["errors"][1:])
        )
        return cls(stored["measures"], rankings, errors)


@dataclass(frozen=True)
class Findings:
    """What labelled rows show of a version."""

    own: Measured
    earlier: Measured | None
    # float64 [1 + reported classes, nodes]: the weight of all rows that stop at each node, and then of each class's.
    # For regression the second is the weighted sum of the targets.
    stops: Array
    drift: Drift | None
    changed_predictions: int

    @classmethod
    def parse(cls, result: dict[str, Any]) -> Self:
        own, *earlier = map(Measured.parse, result["records"])
        drift = result["drift"] and Drift.model_validate(result["drift"])
        return cls(own, next(iter(earlier), None), np.array(result["stops"]), drift, result["changed_predictions"])


@dataclass(frozen=True)
class _VersionSums:
    tally: AnyTally
    rankings: dict[str, ScoreCounts]
    errors: ErrorCounts | None

    def __add__(self, other: Self) -> "_VersionSums":
        return _VersionSums(
            merged([self.tally, other.tally]),
            {name: ScoreCounts.merged([own, other.rankings[name]]) for name, own in self.rankings.items()},
            self.errors + other.errors if self.errors and other.errors else None,
        )

    def as_json(self, evaluation: Evaluation) -> dict[str, Any]:
        errors = self.errors
        return {
            "measures": evaluation.report({None: self.tally}),
            "rankings": {
                name: np.stack([each.scores, each.positives, each.negatives]).tolist()
                for name, each in self.rankings.items()
            },
            "errors": errors
            and [errors.regression.model_dump(), errors.by_prediction.tolist(), errors.by_error.tolist()],
        }


@dataclass(frozen=True)
class _Sums:
    # The version's, and then the earlier version's.
    versions: list[_VersionSums]
    stops: Array
    bins: BinCounts | None
    changed_predictions: int

    def __add__(self, other: Self) -> "_Sums":
        return _Sums(
            list(map(operator.add, self.versions, other.versions)),
            self.stops + other.stops,
            self.bins + other.bins if self.bins and other.bins else None,
            self.changed_predictions + other.changed_predictions,
        )

    def as_json(self, evaluations: list[Evaluation]) -> dict[str, Any]:
        stored = evaluations[0].stored
        reference = stored.manifest.training.reference
        return {
            "records": [sums.as_json(each) for sums, each in zip(self.versions, evaluations, strict=True)],
            "stops": self.stops.tolist(),
            "drift": self.bins.drift(reference, stored.version).model_dump() if reference and self.bins else None,
            "changed_predictions": self.changed_predictions,
        }


class InspectStep(ScoringStep[tuple[_Sums, list[ComparedRows]]]):
    """Also scores the `earlier` version, if it predicts the same thing from columns that the table has."""

    def __init__(self, evaluation: Evaluation, earlier: ModelVersion | None, table: Table) -> None:
        evaluation.check(table)
        encoding = evaluation.stored.model.encoding
        label = encoding.label
        evaluation = replace(evaluation, positive=label.classes[evaluation.positive_class])
        self._evaluations = [evaluation]
        types = {name: field.type for name, field in table.fields.items()}
        if earlier and _is_comparable(evaluation, earlier, types):
            self._evaluations.append(replace(evaluation, stored=earlier))
        names = [name for each in self._evaluations for name in each.columns]
        if evaluation.stored.manifest.training.reference:
            names += [column.name for column in encoding.inputs.values() if _is_readable(column, types)]
        super().__init__(names, encoding.class_count)

    def run(self, task: Task) -> tuple[_Sums, list[ComparedRows]]:
        evaluation, *earlier = self._evaluations
        random = np.random.default_rng(task[0])
        total, compared = None, []
        for batch in self._batches(task):
            sums = _sums_of(batch, self._evaluations)
            total = sums if total is None else total + sums
            if earlier and (is_drawn := random.random(batch.num_rows) < MOST_COMPARED_ROWS / self.table.rows).any():
                compared.append(_compared(evaluation, earlier[0].stored, batch.filter(is_drawn)))
        assert total
        return total, compared

    def finish(self, results: list[tuple[_Sums, list[ComparedRows]]]) -> None:
        evaluation, *earlier = self._evaluations
        total = functools.reduce(operator.add, (sums for sums, _ in results))
        compared = (part for _, parts in results for part in parts)
        moves = _comparison(evaluation, earlier[0].stored).moves(compared) if earlier else None
        self._save_result(total.as_json(self._evaluations) | {"moves": moves})


def _is_readable(column: Column, types: Mapping[str, pa.DataType]) -> bool:
    return column.name in types and column.takes(types[column.name])


def _is_comparable(evaluation: Evaluation, earlier: ModelVersion, types: Mapping[str, pa.DataType]) -> bool:
    label, old = evaluation.stored.model.encoding.label, earlier.model.encoding
    is_same_task = (old.label.name, bool(old.label.regression)) == (label.name, bool(label.regression))
    is_readable = all(_is_readable(column, types) for column in earlier.model.used_inputs)
    return is_same_task and is_readable and evaluation.positive in old.label.classes


def _comparison(evaluation: Evaluation, earlier: ModelVersion) -> Comparison:
    model = evaluation.stored.model
    names = [model.encoding.label.classes[at] for at in reported_classes(model, evaluation.positive_class)]
    return Comparison(earlier.model, model, names)


def _compared(evaluation: Evaluation, earlier: ModelVersion, batch: Batch) -> ComparedRows:
    label = evaluation.stored.model.encoding.label
    weights = evaluation.weights(batch, label.positions(batch[label.name]))
    return _comparison(evaluation, earlier).rows_of(batch, weights)


def stored_rows(stored: ModelVersion) -> pa.Table | None:
    """A sample of the rows that the version keeps of its training. None where it keeps none."""
    kept = (stored.store.read_optional(stored.manifest, name) for name in (RESERVOIR_FILE, RECENT_ROWS_FILE))
    rows = next((rows for rows in map(read_rows, filter(None, kept)) if rows.num_rows), None)
    label = stored.model.encoding.label
    if rows is None or not {label.name, *stored.model.columns} <= set(rows.schema.names):
        return None
    return rows.slice(0, min(_MOST_SAMPLE_ROWS, _MOST_SAMPLE_SCORES // len(label.classes)))


def _on_stored_rows(stored: ModelVersion, positive: int, rows: pa.Table) -> Evaluation:
    """With the training's weights, and with downsampling undone."""
    weight = stored.manifest.training.settings.weight
    name = stored.model.encoding.label.classes[positive]
    return Evaluation(stored, name, weight if weight in rows.schema.names else None, is_downsampled=True)


def sample_findings(stored: ModelVersion, positive: int) -> Findings | None:
    """On the `stored_rows`."""
    if (rows := stored_rows(stored)) is None:
        return None
    evaluations = [_on_stored_rows(stored, positive, rows)]
    return Findings.parse(_sums_of(rows, evaluations).as_json(evaluations) | {"drift": None})


def sample_moves(stored: ModelVersion, earlier: ModelVersion, positive: int) -> dict[str, Any] | None:
    """`Comparison.moves` on the `stored_rows`, if the earlier version can score them."""
    if (rows := stored_rows(stored)) is None:
        return None
    evaluation = _on_stored_rows(stored, positive, rows)
    # A column that this version leaves out is stored empty.
    types = {field.name: field.type for field in rows.schema if field.type != pa.null()}
    if not _is_comparable(evaluation, earlier, types):
        return None
    return _comparison(evaluation, earlier).moves([_compared(evaluation, earlier, rows.slice(0, MOST_COMPARED_ROWS))])


def _sums_of(batch: Batch, evaluations: list[Evaluation]) -> _Sums:
    evaluation = evaluations[0]
    model, reference = evaluation.stored.model, evaluation.stored.manifest.training.reference
    label, classes = model.encoding.label, reported_classes(model, evaluation.positive_class)
    labels = label.positions(batch[label.name])
    weights, is_labelled = evaluation.weights(batch, labels), labels != NO_LABEL
    rows, weights, labels = batch.filter(is_labelled), weights[is_labelled], labels[is_labelled]
    scores, names = [each.stored.model.scores(rows) for each in evaluations], [label.classes[at] for at in classes]
    own, other = (_predictions(evaluations[at].stored.model, scores[at]) for at in (0, -1))
    outcomes = [targets_of(rows[label.name], label.name)] if label.regression else [labels == at for at in classes]
    stops, nodes = model.stops(model.used_values(rows)), model.size.nodes if model.kind == "tree" else 1
    return _Sums(
        [_version_sums(*pair, rows, weights, names) for pair in zip(evaluations, scores, strict=True)],
        np.stack([np.bincount(stops, weights * outcome, nodes) for outcome in (1, *outcomes)]),
        BinCounts.of(reference, model, rows, scores[0]) if reference else None,
        int((own != other).sum()),
    )


def _predictions(model: Model, scores: Array) -> Array:
    label = model.encoding.label
    return scores[:, 0] if label.regression else np.array(label.classes, dtype=object)[model.choose(scores)]


def _version_sums(evaluation: Evaluation, scores: Array, rows: Batch, weights: Array, names: list[str]) -> _VersionSums:
    model = evaluation.stored.model
    label, cells = model.encoding.label, rows[model.encoding.label.name]
    tally = tally_of(model, scores, cells, weights, evaluation.positive_class)
    if label.regression:
        errors = ErrorCounts.of(label.regression, scores[:, 0], targets_of(cells, label.name), weights)
        return _VersionSums(tally, {}, errors)
    labels, rankings = label.positions(cells), {}
    for at in (label.classes.index(name) for name in names if name in label.classes):
        # A score for each row and class would be too many to keep.
        is_rounded = at != evaluation.positive_class and not model.has_fixed_scores
        sides = (weights * (labels == at), weights * (labels != at))
        rankings[label.classes[at]] = ScoreCounts.of(scores[:, at], *sides, is_rounded=is_rounded)
    return _VersionSums(tally, rankings, None)
