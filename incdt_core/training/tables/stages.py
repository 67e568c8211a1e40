"""The order of a table's stages, for each way of learning. Beam and the estimators both run these lists."""

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from incdt_core.features.category_counts import CATEGORY_COUNTS_FILE
from incdt_core.learners.protocols import Learner, Way
from incdt_core.rows.clusters import COPY_SAMPLE_FILE, copies_notice
from incdt_core.rows.reservoir import RESERVOIR_FILE
from incdt_core.runtime.steps import Step
from incdt_core.store.publishing import trained_from
from incdt_core.store.versions import Trained
from incdt_core.training.tables.checkpoints import LEARNING, Checkpoint
from incdt_core.training.tables.encode import READING, EncodeStep
from incdt_core.training.tables.head_start import grow_head
from incdt_core.training.tables.in_order import learn_in_order, saved_result
from incdt_core.training.tables.job import Curve, TrainingJob
from incdt_core.training.tables.lone_rounds import learn_rounds_alone
from incdt_core.training.tables.profile import ProfileStep
from incdt_core.training.tables.rounds import Round
from incdt_core.training.tables.sample import SampleStep
from incdt_core.training.tables.start import carry_version_over
from incdt_core.training.tables.survey import SURVEYING, SurveyStep
from incdt_core.training.tables.votes import VoteStep, learn_head, saved_learner, vote_alone
from incdt_schemas.storage import files


class Alone(NamedTuple):
    """A stage that one worker runs."""

    name: str
    run: Callable[[], None]


Stage: TypeAlias = Step[Any, Any] | Alone | Round


class Driver(NamedTuple):
    # From the job, its shards and the rounds to run. Round 0 is all that comes before the first round.
    stages: Callable[[TrainingJob, int, range], Iterator[Stage]]
    result: Callable[[TrainingJob], Trained]
    # The names under which the stages mark their progress through the table's rows.
    passes: tuple[str, ...]


def _in_order(job: TrainingJob, shards: int, rounds: range) -> Iterator[Stage]:
    yield SurveyStep(job)
    yield Alone("LearnAlone", partial(learn_in_order, job))


def _from_sample(job: TrainingJob, shards: int, rounds: range) -> Iterator[Stage]:
    yield from (SurveyStep(job), ProfileStep(job, shards), SampleStep(job))


def _encoded(job: TrainingJob, shards: int) -> Iterator[Stage]:
    yield SurveyStep(job, takes_checksums=False)
    for attempt in job.draft, job:
        yield ProfileStep(attempt, shards)
        yield Alone("DraftCarryOver" if attempt.is_draft else "CarryOver", partial(carry_version_over, attempt, shards))
        yield EncodeStep(attempt)


def _by_votes(job: TrainingJob, shards: int, rounds: range) -> Iterator[Stage]:
    if 0 in rounds:
        yield from (*_encoded(job, shards), Alone("Head", partial(learn_head, job)))
    if shards > 1:
        yield from (VoteStep(job, number, shards) for number in rounds if number)
    elif rounds.stop > 1:
        yield Alone("LearnAlone", partial(vote_alone, job))


def _in_rounds(job: TrainingJob, shards: int, rounds: range) -> Iterator[Stage]:
    if 0 in rounds:
        yield from (*_encoded(job, shards), Alone("Head", partial(grow_head, job, shards)))
    if shards > 1:
        yield from (Round(job, number) for number in rounds if number)
    elif rounds.stop > 1:
        yield Alone("LearnAlone", partial(learn_rounds_alone, job))


def _after_rounds(job: TrainingJob) -> Trained:
    return _result(job, Checkpoint.load(job, job.plan.rounds).learner(job, job.plan.rounds))


def _after_votes(job: TrainingJob) -> Trained:
    return _result(job, saved_learner(job, job.plan.rounds))


def _result(job: TrainingJob, learner: Learner) -> Trained:
    plan = job.plan
    rows = plan.rows_before + job.survey.rows
    notices = [notice for notice in job.profile.notices if notice.cause != "copies"]
    if job.inspection.copies > 1:
        notices.append(copies_notice(plan.settings.learner, job.inspection.copies, is_allowed_for=True))
    trained = trained_from(learner, job.setup, rows, job.skipped_rows, notices)
    curve = tuple(point for number in range(plan.rounds + 1) for point in job.load(Curve, f"-{number}").points)
    raw_rows = {name: files.read(job.path(name)) for name in (RESERVOIR_FILE, COPY_SAMPLE_FILE)}
    path = job.path(CATEGORY_COUNTS_FILE)
    if (
        counts := files.read(path)
        if files.exists(path)
        else plan.continues and job.earlier_raw_rows(CATEGORY_COUNTS_FILE)
    ):
        raw_rows[CATEGORY_COUNTS_FILE] = counts
    return dataclasses.replace(trained, training=trained.training.replace(curve=curve), raw_rows=raw_rows)


DRIVERS = {
    Way.IN_ORDER: Driver(_in_order, saved_result, (SURVEYING, LEARNING)),
    Way.SAMPLE: Driver(_from_sample, saved_result, (SURVEYING, LEARNING)),
    Way.ROUNDS: Driver(_in_rounds, _after_rounds, (SURVEYING, READING, LEARNING)),
    Way.VOTES: Driver(_by_votes, _after_votes, (SURVEYING, READING, LEARNING)),
}
