"""The stages of training on a table, as links of one chain."""

import dataclasses
import uuid
from functools import partial

import apache_beam as beam

from incdt_core.training.tables.job import TrainingJob
from incdt_core.training.tables.rounds import Round
from incdt_core.training.tables.stages import Alone, run_alone, stages_of
from incdt_schemas.records.settings import TrainSettings
from incdt_transforms.stages import metrics
from incdt_transforms.stages.rounds import LearnRound
from incdt_transforms.stages.steps import RunStep


class LearnTable(beam.PTransform):
    """The stages of a run up to the last of `rounds`. Round 0 is all that comes before the first round.

    One worker learns the rounds up to `alone_until`. Where the runner `has_one_worker` and there is one shard,
    nothing can be spread, so the stages are one link: Beam takes longer to set each up than a small table to learn.
    """

    def __init__(
        self,
        job: TrainingJob,
        settings: TrainSettings,
        shards: int,
        rounds: range,
        alone_until: int = 0,
        *,
        has_one_worker: bool = False,
    ) -> None:
        super().__init__()
        self._job, self._rounds, self._shards = job, rounds, shards
        self._stages = list(stages_of(job, settings, shards, rounds, alone_until))
        if has_one_worker and shards == 1:
            self._stages = [Alone("LearnAlone", partial(run_alone, self._stages))]

    def expand(self, chain: beam.PCollection) -> beam.PCollection:
        pipeline = uuid.uuid4().hex
        for stage in self._stages:
            match stage:
                case Round():
                    shared = dataclasses.replace(stage, pipeline=pipeline)
                    chain |= f"Round{stage.number}" >> LearnRound(shared, self._shards)
                case Alone():
                    chain |= stage.name >> beam.Map(lambda _, run=stage.run: run())
                case _:
                    chain |= RunStep(stage, self._shards)
        measure = partial(_measure, self._job, self._rounds)
        return chain | "Measure" >> beam.Map(lambda _: measure())


def _measure(job: TrainingJob, rounds: range) -> None:
    """Counts what these rounds have added."""
    if not job.plan.rounds_learner:
        metrics.ROWS_LEARNT.inc(job.survey.rows)
        return
    done = range(rounds.start, min(rounds.stop, job.plan.rounds + 1))
    records = job.round_records(done)
    metrics.ROUNDS.inc(sum(number > 0 and number not in job.plan.passes for number in done))
    metrics.ROWS_LEARNT.inc(sum(record.rows for record in records))
    metrics.SPLITS.inc(max(sum(record.splits for record in records), 0))
