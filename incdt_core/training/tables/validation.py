"""Measures a finished model on the rows that the setting `holdout` kept from it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from incdt_core.models.cut_off import cut_off_of
from incdt_core.quality.metrics import AnyTally, merged, tally_of
from incdt_core.rows.downsampling import kept_shares
from incdt_core.runtime.steps import MOST_READING_THREADS, Step
from incdt_core.runtime.threads import map_in_threads
from incdt_core.store.versions import Trained
from incdt_core.training.tables.job import TrainingJob
from incdt_schemas.columns.encoding import NO_LABEL
from incdt_schemas.columns.outcomes import weights_of
from incdt_schemas.errors import InputError
from incdt_schemas.records.record import Record
from incdt_schemas.sources.table import Slice

_MOST_SCORES_AT_ONCE = 1_000_000


class Validation(Record):
    # As `evaluate` reports them.
    measures: dict[str, Any]


@dataclasses.dataclass
class ValidateStep(Step[list[Slice], AnyTally]):
    """Rows count by their weights, and as many times as undoes downsampling."""

    job: TrainingJob
    positive: int

    def tasks(self) -> list[list[Slice]]:
        return self.job.plan.table.tasks(len(self.job.plan.features))

    def run(self, task: list[Slice]) -> AnyTally:
        settings, table = self.job.plan.settings, self.job.plan.table
        assert table.holdout
        model = self.job.load_candidate().with_cut_off(cut_off_of(settings, self.positive))
        label, held = model.encoding.label, table.replace(holdout=table.holdout.replace(shows_held=True))
        # The appended entries answer for a class that the model does not know.
        class_weights = np.append(1 / kept_shares(label, settings.sampling_rates), [1, 1])
        tallies: list[AnyTally] = []
        step = _MOST_SCORES_AT_ONCE // model.encoding.class_count
        for _, whole in held.read(task, [*label.columns, *model.columns]):
            labelled = whole.filter(label.positions(whole.column(0)) != NO_LABEL)
            for batch in (labelled.slice(start, step) for start in range(0, max(labelled.num_rows, 1), step)):
                weights = class_weights[label.positions(batch.column(0))]
                if settings.weight is not None:
                    weights *= weights_of(batch[settings.weight], settings.weight, weights > 0)
                tallies = [merged([*tallies, tally_of(model, model.scores(batch), batch[0], weights, self.positive)])]
        return tallies[0]

    def finish(self, results: list[AnyTally]) -> None:
        classes, settings = self.job.load_candidate().encoding.label.json_classes(), self.job.plan.settings
        ranks = len(classes) <= 2 or settings.positive is not None or settings.decision_threshold is not None
        named = {"classes": classes, "positive": classes[self.positive] if classes else None}
        self.job.save(Validation(measures=named | merged(results).report(classes, ranks=ranks)))


def _run_here(step: Step[Any, Any]) -> None:
    step.finish(map_in_threads(step.run, step.tasks(), MOST_READING_THREADS))


def with_holdout_measures(
    trained: Trained, job: TrainingJob, run: Callable[[Step[Any, Any]], None] = _run_here
) -> Trained:
    if job.plan.table.holdout is None:
        return trained
    job.save_candidate(trained.model)
    run(ValidateStep(job, trained.model.encoding.label.classes.index(trained.training.positive)))
    measures, training = job.load(Validation).measures, trained.training
    if not measures["rows"]:
        raise InputError(f"--holdout {training.settings.holdout:g} drew no labelled row. Raise it, or leave it out.")
    # Training took the held rows for ones without a label.
    training = training.replace(metrics={"validation": measures}, skipped_rows=training.skipped_rows - measures["rows"])
    return dataclasses.replace(trained, training=training)
