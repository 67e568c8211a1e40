"""The steps that score a whole table: one writes predictions, one tallies their quality."""

import json
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, BinaryIO, Self

import pyarrow as pa
import pyarrow.parquet as pq

from incdt_core.runtime.steps import ProgressMarks, Result, Step, threads_within
from incdt_core.scoring.csv_output import csv_lines
from incdt_core.scoring.evaluation import Evaluation, Tallies
from incdt_core.scoring.predictor import Predictor
from incdt_core.store.versions import ModelVersion
from incdt_schemas.columns.label import NO_LABEL
from incdt_schemas.columns.unseen import Unseen
from incdt_schemas.columns.values import without_dictionaries
from incdt_schemas.records.settings import TrainSettings
from incdt_schemas.sources.table import Slice, Table
from incdt_schemas.storage import files

SCORING = "scoring"
_ROW_GROUP_BYTES = 32_000_000
# Bounds the probabilities held at once, for a model with very many classes.
_MOST_SCORES_AT_ONCE = 4_000_000

Task = tuple[int, list[Slice]]


class ScoringStep(Step[Task, Result]):
    """The table and the result pass through a folder that workers can reach, which keeps the job's graph small."""

    folder: str

    def __init__(self, columns: list[str], outputs_per_row: int) -> None:
        self._columns = list(dict.fromkeys(columns))
        self._outputs_per_row = outputs_per_row

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "table"}

    def result_on(self, table: Table, folder: str, run: Callable[["ScoringStep[Any]"], None]) -> dict[str, Any]:
        """Has `run` run the step."""
        self.folder = folder
        self.table = table
        files.write(files.join(folder, "table.json"), table.model_dump_json().encode())
        run(self)
        return json.loads(files.read(files.join(folder, "result.json")))

    @cached_property
    def table(self) -> Table:
        return Table.model_validate_json(files.read(files.join(self.folder, "table.json")))

    @property
    def most_threads(self) -> int:
        usual_memory = TrainSettings.model_fields["memory"].default
        return threads_within(usual_memory, self.table.reading_bytes(len(self._columns)) + 8 * _MOST_SCORES_AT_ONCE)

    def tasks(self) -> list[Task]:
        return list(enumerate(self.table.tasks(len(self._columns) + self._outputs_per_row)))

    def _batches(self, task: Task, *, as_dictionaries: bool = False) -> Iterator[pa.RecordBatch]:
        number, slices = task
        most_rows = _MOST_SCORES_AT_ONCE // self._outputs_per_row
        for _, batch in self.table.read(slices, self._columns, as_dictionaries=as_dictionaries):
            yield from (batch.slice(start, most_rows) for start in range(0, batch.num_rows, most_rows))
        ProgressMarks(self.folder).mark(SCORING, number, sum(len(piece.rows) for piece in slices))

    def _save_result(self, result: dict[str, Any]) -> None:
        files.write(files.join(self.folder, "result.json"), json.dumps(result, allow_nan=False).encode())


class PredictStep(ScoringStep[tuple[str, Unseen]]):
    """Writes one file for each task. In name order the files keep the table's order, and those of CSV join into one."""

    def __init__(self, predictor: Predictor, output: str, extension: str) -> None:
        super().__init__([*predictor.keep, *predictor.stored.model.columns], predictor.outputs_per_row)
        self._predictor = predictor
        self._output = output
        self._extension = extension

    def run(self, task: Task) -> tuple[str, Unseen]:
        name = f"part-{task[0]:06d}.{self._extension}"
        unseen = Unseen()
        predictions = self._predictions(task, unseen)
        with files.writing(files.join(self._output, name)) as sink:
            if self._extension == "parquet":
                _write_parquet(predictions, sink)
            else:
                for number, table in enumerate(predictions):
                    sink.write(csv_lines(table, has_header=not (task[0] or number)))
        return name, unseen

    def _predictions(self, task: Task, unseen: Unseen) -> Iterator[pa.Table]:
        for batch in map(self._predictor.conformed, self._batches(task, as_dictionaries=True)):
            unseen.add(self._predictor.stored.model.unseen(batch))
            # Kept columns go out in the table's own types.
            yield without_dictionaries(self._predictor.predict(batch), len(self._predictor.keep))

    def finish(self, results: list[tuple[str, Unseen]]) -> None:
        unseen = Unseen()
        for _, part in results:
            unseen.add(part)
        warnings = unseen.warnings(self._predictor.stored.model.encoding)
        self._save_result({"rows": unseen.rows, "files": [name for name, _ in results], "warnings": warnings})


def _write_parquet(tables: Iterator[pa.Table], sink: BinaryIO) -> None:
    pending = [next(tables)]
    with pq.ParquetWriter(sink, pending[0].schema) as writer:
        for table in tables:
            if sum(each.nbytes for each in pending) >= _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(pending))
                pending.clear()
            pending.append(table)
        writer.write_table(pa.concat_tables(pending))


class EvaluateStep(ScoringStep[Tallies]):
    def __init__(self, evaluation: Evaluation, table: Table) -> None:
        evaluation.check(table)
        super().__init__(evaluation.columns, evaluation.stored.model.encoding.class_count)
        self._evaluation = evaluation

    @classmethod
    def for_validation(cls, stored: ModelVersion, table: Table) -> Self:
        """Rows are weighted as in training. A holdout was downsampled with the training rows, and no other table is."""
        weight = stored.manifest.training.settings.weight
        weight = weight if weight in table.fields else None
        return cls(Evaluation(stored, weight=weight, is_downsampled=table.holdout is not None), table)

    def run(self, task: Task) -> Tallies:
        label = self._evaluation.stored.model.encoding.label
        tallies: Tallies = {}
        for batch in self._batches(task):
            if self.table.holdout:
                # The training rows come too, without their labels, and need no score.
                batch = batch.filter(label.positions(batch[label.name]) != NO_LABEL)
            tallies = self._evaluation.merge([tallies, self._evaluation.tally(batch)])
        return tallies

    def finish(self, results: list[Tallies]) -> None:
        self._save_result(self._evaluation.report(self._evaluation.merge(results), needs_labels=not self.table.holdout))
