"""The order of a table's stages. Beam and the estimators both run this list."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from incdt_core.learners.registry import learner_type, learns_in_rounds
from incdt_core.runtime.steps import Step, run_in_process
from incdt_core.training.tables.count_steps import CountCategoriesStep, CountLabelsStep
from incdt_core.training.tables.encode import EncodeStep
from incdt_core.training.tables.head import carry_version_over, learn_head
from incdt_core.training.tables.in_order import learn_in_order
from incdt_core.training.tables.job import TrainingJob
from incdt_core.training.tables.profile import ProfileStep
from incdt_core.training.tables.rounds import Round, learn_rounds_alone
from incdt_core.training.tables.row_sample import SampleLatestStep, SampleTimesStep
from incdt_core.training.tables.sample import SampleStep
from incdt_core.training.tables.survey import SurveyStep
from incdt_schemas.records.settings import TrainSettings


class Alone(NamedTuple):
    """A stage that one worker runs."""

    name: str
    run: Callable[[], None]


Stage: TypeAlias = Step[Any, Any] | Alone | Round


def stages_of(
    job: TrainingJob, settings: TrainSettings, shards: int, rounds: range, alone_until: int = 0
) -> Iterator[Stage]:
    """Round 0 is all that comes before the first round. One worker learns the rounds up to `alone_until`."""
    if learner_type(settings.learner).keeps_order(settings):
        yield from (SurveyStep(job), Alone("LearnAlone", partial(learn_in_order, job)))
        return
    if not learns_in_rounds(settings):
        yield from (SurveyStep(job), *_profiling(job, shards), SampleStep(job))
        return
    if 0 in rounds:
        yield SurveyStep(job, takes_checksums=False)
        if settings.time is not None:
            yield from (SampleTimesStep(job), SampleLatestStep(job))
        for attempt, prefix in (job.draft, "Draft"), (job, ""):
            yield from _profiling(attempt, shards)
            yield Alone(f"{prefix}CarryOver", partial(carry_version_over, attempt, shards))
            yield EncodeStep(attempt)
        yield Alone("Head", partial(learn_head, job, shards))
    alone_until = rounds.stop - 1 if shards == 1 else min(alone_until, rounds.stop - 1)
    if alone_until >= max(rounds.start, 1):
        yield Alone("LearnAlone", partial(learn_rounds_alone, job, alone_until))
    yield from (Round(job, number) for number in rounds if number > alone_until)


def _profiling(job: TrainingJob, shards: int) -> Iterator[Stage]:
    yield ProfileStep(job, shards)
    if shards > 1:
        yield from (CountCategoriesStep(job, shards), CountLabelsStep(job, shards))


def run_alone(stages: Iterable[Stage]) -> None:
    """The stages of one shard, one after another in this process."""
    for stage in stages:
        if isinstance(stage, Step):
            if not stage.is_done():
                run_in_process(stage)
        else:
            # One shard has no rounds to merge.
            assert isinstance(stage, Alone)
            stage.run()
