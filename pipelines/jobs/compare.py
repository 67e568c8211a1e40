"""The job of `incdt compare`: one read of a table in file order, for several learners."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from incdt_core.research.races.learning_curves import judge
from incdt_core.research.races.race import Race, TableEntrant
from incdt_core.rows.directions import positive_position
from incdt_core.rows.reservoir import Reservoir
from incdt_core.runtime.hashing import hash_limit, id_hashes, row_hashes
from incdt_core.scoring.evaluation import unmatched_labels
from incdt_core.training.in_order.one_pass import for_one_pass
from incdt_core.training.tables.job import Plan
from incdt_pipelines.jobs.input_table import open_table
from incdt_pipelines.jobs.one_pass_input import planned_job, survey_of
from incdt_pipelines.jobs.runner import Runner
from incdt_pipelines.progress import showing_rows
from incdt_schemas.arrays import Array
from incdt_schemas.columns.label import Label
from incdt_schemas.columns.names import Classes
from incdt_schemas.columns.values import is_present
from incdt_schemas.errors import InputError, quoted
from incdt_schemas.records.reservoir_size import ReservoirSize
from incdt_schemas.records.settings import TrainSettings
from incdt_schemas.sources.expected import Expected
from incdt_schemas.sources.inputs import find_inputs
from incdt_schemas.sources.table import Slice, Table

HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT_ROWS = 200_000
_MOST_HELD_OUT_CELLS = 25_000_000
# Doubling from here passes through the thesis's 10,000.
_FIRST_CHECKPOINT = 1250
_MOST_DOUBLINGS = 11
# So that being held out has nothing to do with a row's place in the reservoir.
_HOLDING_OUT_SEED = 0x5EED


def compare_on_table(
    inputs: Sequence[str],
    settings_by_name: Mapping[str, TrainSettings],
    runner: Runner,
    validation: Sequence[str] = (),
    share_read: float = 1.0,
) -> dict[str, Any]:
    """What `judge` gives. The first settings say how the table is read."""
    settings = next(iter(settings_by_name.values()))
    if not all(each.has_plain_labels for each in settings_by_name.values()):
        raise InputError("compare takes neither regression nor weights. Use `train --validation` for each instead.")
    found_validation = find_inputs(validation) if validation else None
    with planned_job(inputs, settings, runner) as job:
        plan = job.plan
        reading = _Reading(plan, max(round(plan.table.rows * share_read), 1))
        if found_validation:
            expected = Expected.of_fields(settings, plan.table.fields)
            reading.hold_out_table(open_table(found_validation, job.path("validation"), runner, expected))
        effect = 1.0 if settings.id is None else survey_of(job, runner).design_effect
        rehearsing, entrants = (
            [TableEntrant(name, for_one_pass(own), plan.features, effect) for name, own in settings_by_name.items()]
            for _ in range(2)
        )
        with showing_rows("learning", reading.rows, lambda: reading.rows_read):
            batches = reading.training_batches()
            first = next(batches)
            # Loads the kernels, whose time would otherwise go to whichever learner needs them first.
            Race(rehearsing, _FIRST_CHECKPOINT).run([first[:_FIRST_CHECKPOINT]])
            checkpoints = Race(entrants, _first_checkpoint(reading.rows)).run(itertools.chain([first], batches))
    if not checkpoints and not reading.held_out.offered:
        raise InputError(f"No row has a value in the label {quoted(settings.label)}. Check --label.")
    if not checkpoints or reading.held_out.offered < 2:
        raise InputError("Too few rows have a label for some to be learnt and others held out. Pass more rows.")
    label = Label.of(settings.label, plan.table.fields[settings.label].type, checkpoints[-1].rows_by_class)
    if (label.positions(reading.held_out.table.column(0)) < 0).all():
        raise InputError(unmatched_labels(label))
    positive = _positive(settings, label, checkpoints[-1].rows_by_class)
    return {
        "settings": {entrant.name: entrant.settings.model_dump(mode="json") for entrant in entrants},
        "skipped_rows": reading.skipped_rows,
        **judge(checkpoints, reading.held_out.table, positive, settings.id if reading.holds_ids else None),
    }


class _Reading:
    """Sets the held-out rows aside as the others pass."""

    def __init__(self, plan: Plan, rows: int) -> None:
        self._plan, self._settings, self.rows = plan, plan.settings, min(rows, plan.table.rows)
        self.columns = [plan.settings.label, *plan.features]
        self.rows_read = self.skipped_rows = 0
        self._classes = Classes(plan.settings.label)
        self.holds_ids = plan.settings.id is not None
        most = min(_MOST_HELD_OUT_ROWS, _MOST_HELD_OUT_CELLS // len(self.columns))
        self.held_out = Reservoir(ReservoirSize(rows=most))
        self._share = min(HELD_OUT_SHARE, most / self.rows)

    def hold_out_table(self, table: Table) -> None:
        """In place of a share of the rows."""
        table.require(self.columns, "to validate on")
        self._share, self.holds_ids = 0.0, self._settings.id in table.fields
        for place, batch in self._batches(table, table.rows):
            self.held_out.offer(batch, self._row_hashes(place), is_present(batch.column(0)))

    def training_batches(self) -> Iterator[pa.RecordBatch]:
        for place, batch in self._batches(self._plan.table, self.rows):
            is_labelled, hashes = is_present(batch.column(0)), self._row_hashes(place)
            is_held_out = np.zeros(batch.num_rows, np.bool_)
            if self._share:
                drawn = hashes
                if self._settings.id is not None:
                    ids = batch[self._settings.id]
                    drawn = np.where(ids.is_valid(), id_hashes(self._settings.seed, ids), hashes)
                is_held_out = drawn <= hash_limit(self._share)
                self.held_out.offer(batch, hashes, is_labelled & is_held_out)
            yield batch.filter(is_labelled & ~is_held_out)
            self.rows_read += batch.num_rows
            self.skipped_rows += int(np.count_nonzero(~is_labelled))

    def _batches(self, table: Table, rows: int) -> Iterator[tuple[Slice, pa.RecordBatch]]:
        columns = [*self.columns, str(self._settings.id)] if self.holds_ids else self.columns
        for place, batch in table.read(table.first_rows(rows), columns):
            yield place, batch.set_column(0, batch.field(0), self._classes.conformed(batch.column(0)))

    def _row_hashes(self, place: Slice) -> Array:
        return row_hashes(self._settings.seed ^ _HOLDING_OUT_SEED, place.file, place.rows)


def _first_checkpoint(rows: int) -> int:
    if rows < 8 * _FIRST_CHECKPOINT:
        return max(rows // 16, 1)
    return _FIRST_CHECKPOINT << max((rows // _FIRST_CHECKPOINT).bit_length() - _MOST_DOUBLINGS, 0)


def _positive(settings: TrainSettings, label: Label, rows_by_class: Mapping[str, int]) -> str | None:
    """The class that AUC is for: the one named, or the positive one of two."""
    if settings.positive is not None:
        return label.classes[label.require(settings.positive)]
    rows = np.array([rows_by_class[name] for name in label.classes])
    return label.classes[positive_position(label, rows, settings)] if len(label.classes) == 2 else None
