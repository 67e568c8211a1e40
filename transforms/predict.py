"""Predictions and metrics for a PCollection of Arrow batches or of rows."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.utils.windowed_value import WindowedValue

from incdt_core.models.one_row import require_keys
from incdt_core.scoring.evaluation import Evaluation, Tallies
from incdt_core.scoring.predictor import Predictor
from incdt_core.store.versions import ModelVersion
from incdt_schemas.records.settings import column_names
from incdt_transforms.stages.elements import InBatches, rows_to_score
from incdt_transforms.stages.metrics import ROWS_SCORED


class Predict(beam.PTransform):
    """Turns each batch into an Arrow table of the kept columns, `prediction` and `probability_<class>`.

    A dictionary or a `beam.Row` becomes a dictionary of the same.

    Parameters
    ----------
    model : str or path
        The model's folder.
    keep : sequence of str, default=()
        Input columns to copy, such as the id.
    explain : bool, default=False
        Adds the columns of `incdt predict --explain`.
    interval : float, optional
        For regression, adds `lower` and `upper`, which hold this share of the labels between them.
    version : int, optional
        By default, the one that is current when the transform is made, so that every worker uses the same.

    Examples
    --------
    >>> from incdt_core import TreeClassifier
    >>> TreeClassifier().fit({"days_idle": range(200)}, ["stays"] * 150 + ["leaves"] * 50).save("churn")
    1
    >>> with beam.Pipeline("FnApiRunner") as pipeline:
    ...     scored = pipeline | beam.Create([{"id": 7, "days_idle": 180}]) | Predict("churn", keep=["id"])
    ...     _ = scored | beam.Map(lambda row: print(row["id"], row["prediction"]))
    7 leaves
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        keep: Sequence[str] = (),
        explain: bool = False,
        interval: float | None = None,
        version: int | None = None,
    ) -> None:
        super().__init__()
        self._predictor = Predictor(ModelVersion(model, version), column_names(keep), explain, interval)
        self._predictor.check()

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        return batches | "Score" >> beam.ParDo(_PredictFn(self._predictor))


class _PredictFn(InBatches):
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    def of_batch(self, batch: Any) -> Iterator[pa.Table]:
        ROWS_SCORED.inc(batch.num_rows)
        self._predictor.stored.model.warns_of_unseen = True
        yield self._predictor.predict(batch)

    def of_rows(self, rows: list[WindowedValue]) -> Iterator[WindowedValue]:
        stored, keep, records = self._predictor.stored, self._predictor.keep, [row.value for row in rows]
        for record in records:
            require_keys(record, keep, "is named in keep")
        (scored,) = self.of_batch(rows_to_score(records, stored, keep))
        # Kept cells go on as they came, whatever Arrow made of them.
        for row, scores in zip(rows, scored.drop_columns(keep).to_pylist(), strict=True):
            yield row.with_value({name: row.value[name] for name in keep} | scores)


class Evaluate(beam.PTransform):
    """Reduces labelled batches or rows to one dictionary, the same as `incdt evaluate --json` prints.

    In windows it gives one for each. That of a window with no label has 0 `rows`, and None for each measure.

    Parameters
    ----------
    model : str or path
        The model's folder.
    positive : str or int, optional
        The class for AUC and lift. By default, the model's own.
    weight : str, optional
        A column of sample weights.
    by : str, optional
        A column whose values are also measured separately.
    version : int, optional
        By default, the current one.

    Examples
    --------
    >>> from incdt_core import TreeClassifier
    >>> TreeClassifier().fit({"days_idle": range(200)}, ["stays"] * 150 + ["leaves"] * 50).save("churn")
    1
    >>> rows = [{"days_idle": 3, "label": "stays"}, {"days_idle": 180, "label": "stays"}]
    >>> with beam.Pipeline("FnApiRunner") as pipeline:
    ...     _ = pipeline | beam.Create(rows) | Evaluate("churn") | beam.Map(lambda report: print(report["accuracy"]))
    0.5
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        positive: str | int | None = None,
        weight: str | None = None,
        by: str | None = None,
        version: int | None = None,
    ) -> None:
        super().__init__()
        stored = ModelVersion(model, version)
        self._evaluation = Evaluation(stored, None if positive is None else str(positive), weight, by)
        # Read now, so that a wrong folder or version shows before the job starts.
        label = stored.model.encoding.label
        if self._evaluation.positive is not None:
            label.require(self._evaluation.positive)

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        is_whole = batches.windowing.is_default()
        combine = beam.CombineGlobally(_EvaluateFn(self._evaluation, needs_labels=is_whole))
        tallies = batches | "Tally" >> beam.ParDo(_TallyFn(self._evaluation))
        return tallies | (combine if is_whole else combine.without_defaults())


class _TallyFn(InBatches):
    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation = evaluation

    def table(self, rows: list[Any]) -> pa.Table:
        return rows_to_score(rows, self._evaluation.stored, self._evaluation.columns)

    def of_rows(self, rows: list[WindowedValue]) -> Iterator[WindowedValue]:
        for batch in super().of_rows(rows):
            yield from map(batch.with_value, self.of_batch(batch.value))

    def of_batch(self, batch: Any) -> Iterator[Any]:
        ROWS_SCORED.inc(batch.num_rows)
        yield self._evaluation.tally(batch)


class _EvaluateFn(beam.CombineFn):
    def __init__(self, evaluation: Evaluation, needs_labels: bool) -> None:
        self._evaluation, self._needs_labels = evaluation, needs_labels

    def create_accumulator(self) -> Tallies:
        return {}

    def add_input(self, tallies: Tallies, more: Tallies) -> Tallies:
        return self._evaluation.merge([tallies, more])

    def merge_accumulators(self, parts: Iterable[Tallies]) -> Tallies:
        return self._evaluation.merge(parts)

    def extract_output(self, tallies: Tallies) -> dict[str, Any]:
        return self._evaluation.report(tallies, needs_labels=self._needs_labels)
