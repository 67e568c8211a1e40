"""The job of `incdt prequential`: each row is scored, and then learnt."""

import math
from collections.abc import Sequence
from typing import Any

from incdt_core.runtime.threads import read_ahead
from incdt_core.training.in_order.one_pass import OnePassLearner, for_one_pass
from incdt_core.training.in_order.prequential import Prequential
from incdt_core.training.tables.job import Survey
from incdt_pipelines.jobs.one_pass_input import planned_job, survey_of
from incdt_pipelines.jobs.runner import Runner
from incdt_pipelines.progress import showing_rows
from incdt_schemas.errors import InputError
from incdt_schemas.records.settings import TrainSettings

_USUAL_WINDOWS = 100
_LEAST_USUAL_WINDOW = 100
_MOST_WINDOWS = 10_000


def prequential_on_table(
    inputs: Sequence[str], settings: TrainSettings, runner: Runner, delay: int, window: int | None
) -> dict[str, Any]:
    if settings.task == "regression":
        raise InputError(
            "prequential measures classes. For regression, `incdt stream` scores each row before it learns it."
        )
    settings.refuse_holdout("prequential")
    with planned_job(inputs, settings, runner) as job:
        plan = job.plan
        # The classes are read first, so that every row's probabilities are over the same ones.
        survey = survey_of(job, runner)
        _check_lengths(survey, delay, window)
        online = OnePassLearner(for_one_pass(settings), plan.features, plan.notices, survey.design_effect)
        run = Prequential(
            online, survey.label, _positive(settings, survey), window or _usual_window(survey.rows), delay
        )
        with showing_rows("learning", survey.rows, lambda: run.rows):
            for _, batch in read_ahead(plan.table.read(plan.table.everything, online.columns)):
                run.feed(batch)
    return {
        "learner": settings.learner,
        **run.report(),
        "nodes": online.model().size.nodes,
        "memory_bytes": online.memory_bytes,
        "settings": settings.model_dump(mode="json"),
    }


def _check_lengths(survey: Survey, delay: int, window: int | None) -> None:
    if delay >= survey.rows:
        raise InputError(f"With --delay {delay}, none of the {survey.rows:,} labels would ever come. Lower --delay.")
    if window and window < (least := math.ceil(survey.rows / _MOST_WINDOWS)):
        raise InputError(
            f"--window {window} cuts {survey.rows:,} rows into too many windows. Raise it to {least} or more."
        )


def _usual_window(rows: int) -> int:
    """1, 2 or 5 times a power of ten."""
    roughly = max(rows / _USUAL_WINDOWS, _LEAST_USUAL_WINDOW)
    power = 10 ** math.floor(math.log10(roughly))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= roughly)


def _positive(settings: TrainSettings, survey: Survey) -> int | None:
    if settings.positive is not None:
        return survey.label.require(settings.positive)
    if settings.decision_threshold is not None:
        raise InputError("prequential must know which class a threshold is for. Pass --set positive=CLASS.")
    # With two classes, AUC is the same for either.
    return len(survey.label.classes) - 1 if len(survey.label.classes) <= 2 else None
