"""Learns a table row by row in file order, saving as it goes."""

import dataclasses
import time
from collections.abc import Iterator

from incdt_core.runtime.threads import read_ahead
from incdt_core.store.versions import ModelStore, Trained
from incdt_core.training.in_order.online_learner import OnlineLearner
from incdt_core.training.in_order.window_scorer import WindowScorer
from incdt_core.training.tables.checkpoints import LEARNING
from incdt_core.training.tables.job import TrainingJob
from incdt_schemas.records.quality import CurvePoint
from incdt_schemas.sources.table import Slice

_LEAST_SECONDS_BETWEEN_SAVES = 2
# Saving takes no more than about a twentieth of the time.
_LEARNING_TIME_A_SAVE = 20


def saved_progress(job: TrainingJob) -> ModelStore:
    return ModelStore(job.path("in-order"), is_private=True)


def saved_result(job: TrainingJob) -> Trained:
    store = saved_progress(job)
    return store.trained(store.manifest())


def learn_in_order(job: TrainingJob) -> None:
    plan, store = job.plan, saved_progress(job)
    online, curve = _resumed(job, store)
    first = plan.rows_before + plan.skipped_before
    scorer = WindowScorer(
        range(first, first + plan.table.rows), curve, is_dear=not plan.learner_type.reads_passing_rows
    )
    next_save = time.monotonic() + _LEAST_SECONDS_BETWEEN_SAVES
    position = first
    for number, task in enumerate(plan.table.tasks(len(plan.features))):
        task_rows = sum(len(piece.rows) for piece in task)
        unread = list(_after(task, online.rows + online.skipped_rows - position))
        position += task_rows
        for place, batch in read_ahead(plan.table.read(unread, online.columns)):
            hashes = plan.row_hashes(place)
            while batch.num_rows:
                seen = online.rows + online.skipped_rows
                until_judged = first + plan.judged_from - seen
                if not until_judged:
                    job.save_candidate(online.model())
                taken = scorer.room(seen, min(batch.num_rows, until_judged) if until_judged > 0 else batch.num_rows)
                scorer.score(online, batch.slice(0, taken))
                online.learn(batch.slice(0, taken), hashes[:taken])
                batch, hashes = batch.slice(taken), hashes[taken:]
                if online.rows and not scorer.is_in_window and (started := time.monotonic()) > next_save:
                    _save(online, scorer, store)
                    took = time.monotonic() - started
                    next_save = started + max(_LEAST_SECONDS_BETWEEN_SAVES, _LEARNING_TIME_A_SAVE * took)
        job.progress.mark(LEARNING, number, task_rows)
    _save(online, scorer, store)


def _resumed(job: TrainingJob, store: ModelStore) -> tuple[OnlineLearner, tuple[CurvePoint, ...]]:
    """From this run's own progress, or else from the version that it goes on from."""
    plan, effect = job.plan, job.survey.design_effect
    if store.current_version() is not None:
        trained = saved_result(job)
    elif plan.continues:
        trained = job.current.store.trained(job.current.manifest)
    else:
        return OnlineLearner(plan.settings, plan.features, design_effect=effect), ()
    if any(notice.cause == "copies" for notice in trained.training.notices):
        effect = max(effect, trained.training.design_effect)
    training = trained.training.replace(settings=plan.settings, design_effect=effect)
    return OnlineLearner.resume(dataclasses.replace(trained, training=training)), training.curve


def _after(slices: list[Slice], skipped_rows: int) -> Iterator[Slice]:
    for file, rows in slices:
        if skipped_rows < len(rows):
            yield Slice(file, rows[max(skipped_rows, 0) :])
        skipped_rows -= len(rows)


def _save(online: OnlineLearner, scorer: WindowScorer, store: ModelStore) -> None:
    trained = online.trained()
    store.publish(dataclasses.replace(trained, training=trained.training.replace(curve=tuple(scorer.points))))
    store.prune(keep=1)
