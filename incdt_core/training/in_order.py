"""Learns a table row by row in file order, saving as it goes."""

import time
from collections.abc import Iterator

from incdt_core.hashing import row_hashes
from incdt_core.online import OnlineLearner
from incdt_core.store import ModelStore
from incdt_core.threads import read_ahead
from incdt_core.training.checkpoints import LEARNING
from incdt_core.training.job import TrainingJob
from incdt_schemas.reading.table import Slice

_LEAST_SECONDS_BETWEEN_SAVES = 2
# Saving takes no more than about a twentieth of the time.
_LEARNING_TIME_A_SAVE = 20


def saved_progress(job: TrainingJob) -> ModelStore:
    return ModelStore(job.path("in-order"))


def learn_in_order(job: TrainingJob, tasks: list[list[Slice]]) -> None:
    plan, store = job.plan, saved_progress(job)
    if store.current_version() is None:
        online = OnlineLearner(plan.settings, plan.features, design_effect=job.survey.design_effect)
    else:
        online = OnlineLearner.resume(store.trained(store.manifest()))
    next_save = time.monotonic() + _LEAST_SECONDS_BETWEEN_SAVES
    position = 0
    for number, task in enumerate(tasks):
        task_rows = sum(len(piece.rows) for piece in task)
        unread = list(_after(task, online.rows + online.skipped_rows - position))
        position += task_rows
        for place, batch in read_ahead(plan.table.read(unread, online.columns)):
            online.learn(batch, row_hashes(plan.settings.seed, place.file, place.rows))
            if online.rows and (started := time.monotonic()) > next_save:
                _save(online, store)
                took = time.monotonic() - started
                next_save = started + max(_LEAST_SECONDS_BETWEEN_SAVES, _LEARNING_TIME_A_SAVE * took)
        job.progress.mark(LEARNING, number, task_rows)
    _save(online, store)


def _after(slices: list[Slice], skipped_rows: int) -> Iterator[Slice]:
    for file, rows in slices:
        if skipped_rows < len(rows):
            yield Slice(file, rows[max(skipped_rows, 0) :])
        skipped_rows -= len(rows)


def _save(online: OnlineLearner, store: ModelStore) -> None:
    store.publish(online.trained())
    store.prune(keep=1)
