"""The errors that calibrate a regression's intervals, after a run on a table."""

import itertools

import numpy as np

from incdt_core.features.target_scaling import learnt_targets
from incdt_core.store.versions import Trained
from incdt_core.training.tables.job import TrainingJob
from incdt_schemas.columns.outcomes import targets_of
from incdt_schemas.records.held_out import MOST_ERRORS, HeldOutErrors, latest_errors
from incdt_schemas.sources.table import Slice

_WINDOWS = 200
_WINDOW_ROWS = 4 * MOST_ERRORS // _WINDOWS
# A version that has learnt less than this share of the rows errs too much to speak for its successor.
_LEAST_SHARE_LEARNT = 0.25


def errors_after(job: TrainingJob, trained: Trained) -> HeldOutErrors | None:
    """Those of the earlier version on the new rows, or else those of the learner on rows that it held out."""
    plan, own = job.plan, trained.training.errors
    if not trained.model.encoding.label.regression:
        return None
    if plan.rounds_learner:
        own = next((each.errors for each in job.round_records(range(plan.rounds, -1, -1)) if each.errors), None)
    if not plan.builds_on_version or (own and plan.rows_before < _LEAST_SHARE_LEARNT * trained.training.rows):
        return own
    return latest_errors(job.current.manifest.training.errors or own, _on_new_rows(job))


def _on_new_rows(job: TrainingJob) -> HeldOutErrors | None:
    plan, model, parts = job.plan, job.current.model, [np.zeros((2, 0))]
    label, step = model.encoding.label, max(plan.table.rows // _WINDOWS, _WINDOW_ROWS)
    windows = [
        Slice(file, range(first, min(first + _WINDOW_ROWS, stop - start)))
        for file, (start, stop) in enumerate(itertools.pairwise(plan.file_starts))
        for first in range(0 if step == _WINDOW_ROWS else -start % step, stop - start, step)
    ]
    for _, batch in plan.table.read(windows, [*label.columns, *model.columns]):
        batch = batch.filter(~np.isnan(learnt_targets(plan.settings, batch)))
        parts.append(np.stack([model.scores(batch)[:, 0], targets_of(batch[label.name], label.name)]))
    return HeldOutErrors.of(*np.hstack(parts))
