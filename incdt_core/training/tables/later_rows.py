"""Gives a finished run what later rows have chosen: its blend of recent models, and its calibration."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from incdt_core.learners.forgetting.memory import Memory, forgets
from incdt_core.learners.forgetting.periods import (
    Clock,
    Period,
    end_period,
    keep_rows,
    refit,
    risen_in,
    score_period,
    ungrouped,
)
from incdt_core.learners.protocols import Setup
from incdt_core.learners.registry import learns_in_rounds
from incdt_core.models.model import Model
from incdt_core.store.publishing import as_learnt, for_population, memory_of, setup_of, with_memory
from incdt_core.store.versions import Trained
from incdt_core.training.tables.deriving import Learnt
from incdt_core.training.tables.job import TrainingJob
from incdt_core.training.tables.row_sample import RowSample, SampleLatestStep, starts_in_time
from incdt_schemas.arrays import Array
from incdt_schemas.columns.times import times_of
from incdt_schemas.records.settings import TrainSettings
from incdt_schemas.storage import files

TrainFrame = Callable[[pa.Table, TrainSettings], Trained]

# A table is cut into this many periods, of which the last is held out.
_PERIODS = 4
_LEAST_LATER_ROWS = 100


def model_of_sample(sample: pa.Table, setup: Setup, train: TrainFrame) -> Model:
    """One like that of `setup`, from a sample in memory."""
    settings, columns = setup.settings, setup.encoding.inputs.values()
    names = [each.name for each in columns if each.name in sample.schema.names and not settings.drops(each.name)]
    plain: dict[str, object] = {
        "time": None,
        "half_life": "none",
        "holdout": None,
        "where": None,
        "ignore": (),
        "columns": (),
        "rename": {},
    }
    named = [setup.encoding.inputs[name] for name in names]
    plain["text"] = tuple(each.name for each in named if each.is_text)
    plain["categorical"] = tuple(each.name for each in named if each.is_categorical and not each.is_text)
    settings = settings.model_copy(update=plain)
    return train(sample.select(list(dict.fromkeys([settings.label, *settings.side_columns, *names]))), settings).model


def _period(job: TrainingJob, sample: RowSample) -> Period:
    """With the derived features as the run has learnt them."""
    if not job.encoding.derived:
        return sample.period()
    is_judged = job.plan.is_judged(sample.files, sample.positions, sample.hashes)
    return sample.period()._replace(table=Learnt(job).of(sample.table, sample.hashes, is_judged))


def with_later_rows(trained: Trained, job: TrainingJob, train: TrainFrame) -> Trained:
    """For a fresh start with a clock. A model of the earlier rows stands in for the one of all rows."""
    if not starts_in_time(job.plan):
        return trained
    setup, settings, encoding = setup_of(trained), job.plan.settings, trained.model.encoding
    stem = SampleLatestStep.stem if files.exists(job.path(SampleLatestStep.stem, "all")) else "sample"
    sample = RowSample.load(job, encoding.label, stem)
    sample = sample.take(sample.is_fair)
    whole, clock = _period(job, sample), Clock.of(settings, sample.table.schema)
    if settings.time is not None:
        times = times_of(whole.table[settings.time], settings.time)
    else:
        assert job.plan.retraining
        times = np.take(job.plan.retraining.nights, sample.files)
    ends = np.unique(np.sort(times)[np.arange(1, _PERIODS) * len(times) // _PERIODS])
    *earlier, latest = (
        whole.take(np.flatnonzero(np.searchsorted(ends, times, "right") == at)) for at in range(len(ends) + 1)
    )
    memory = Memory.start(as_learnt(trained.model, settings))

    def keep(period: Period) -> None:
        keep_rows(memory, period.kept(ungrouped(encoding), clock), setup, clock, 1.0)

    for period in earlier:
        keep(period)
    before = pa.concat_tables(period.table for period in earlier)
    if min(before.num_rows, latest.table.num_rows) >= _LEAST_LATER_ROWS:
        stand_in = as_learnt(model_of_sample(before, setup, train), settings)
        if stand_in.encoding.label.classes == encoding.label.classes:
            memory.note_rises(risen_in(latest.unlearnt().rows(stand_in.encoding)))
            memory.fit_recent(setup, clock.half_lives)
            score_period(memory, latest, stand_in)
    keep(latest)
    memory.follow(memory.models[0])
    refit(memory, setup, clock)
    return with_memory(trained, memory)


def after_night(
    trained: Trained, job: TrainingJob, sample: RowSample, is_judged: Array, *, is_change: bool
) -> Iterator[Trained]:
    """The blend, and then plainer ones in case the gate finds that it has overshot. A run in order has its own."""
    settings = trained.training.settings
    if job.plan.keeps_order or not forgets(settings):
        yield trained
        return
    memory, own = memory_of(job.current.store.trained(job.current.manifest)), as_learnt(trained.model, settings)
    assert memory
    # The errors of a model of far fewer rows say little of its successor's.
    is_scored = _PERIODS * job.plan.rows_before >= trained.training.rows
    end_period(
        memory, _period(job, sample), own, setup_of(trained), is_judged, is_change=is_change, is_scored=is_scored
    )
    yield with_memory(trained, memory)
    if weights := memory.weights:
        yield with_memory(
            trained, dataclasses.replace(memory, weights=weights._replace(intercepts=0 * weights.intercepts))
        )
        if settings.half_life == "auto":
            yield with_memory(trained, dataclasses.replace(memory, weights=None))


def blended_like(trained: Trained, model: Model) -> Model:
    """`model` is the learner's own, before it had learnt the rows that the gate judges on."""
    settings = trained.training.settings
    if not (trained.training.blend and learns_in_rounds(settings) and (memory := memory_of(trained))):
        return model
    return for_population(memory.blended(as_learnt(model, settings)), settings)
