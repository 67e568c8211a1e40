"""Takes a run on a table through the gate: its files before it learns, and its version afterwards."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from incdt_core.quality.screening import LEAST_PERIOD_ROWS, MOST_PERIODS, levels_after
from incdt_core.runtime.steps import run_in_process
from incdt_core.store.versions import ModelStore, ModelVersion, Trained
from incdt_core.training.tables.in_process import train_frame
from incdt_core.training.tables.job import Plan, TrainingJob
from incdt_core.training.tables.judging import Judge, Screening, is_comparable
from incdt_core.training.tables.later_rows import after_night, blended_like
from incdt_core.training.tables.row_sample import RowSample, SampleRowsStep
from incdt_schemas.errors import InputError
from incdt_schemas.records.quality import Verdict
from incdt_schemas.sources.table import Table

Run = Callable[[Any], None]


def sample_for(current: ModelVersion, plan: Plan, of_files: Collection[int] | None, folder: str, run: Run) -> RowSample:
    """With the columns of both versions."""
    job, encoding = TrainingJob(folder), current.model.encoding
    if not job.has(Plan):
        job.save(plan)
    step = SampleRowsStep(job, list(encoding.inputs), of_files)
    if not step.is_done():
        run(step)
    return RowSample.load(job, encoding.label)


def judged_retraining(
    trained: Trained, job: TrainingJob, sample: RowSample | None, held_out: Table | None, run: Run
) -> Trained:
    """With what the night's rows have taught its blend, and with the verdict. `sample` is of the new files."""
    plan, screening = job.plan, job.load(Screening)
    assert plan.retraining
    if not is_comparable(job.current, plan):
        return trained
    judge, rows, learnt, versions = Judge(job.current, plan), None, None, iter([trained])
    if sample:
        learnt = sample.fair_part([at for at in plan.retraining.new_files if plan.table.files[at].rows])
        is_judged = plan.is_judged(learnt.files, learnt.positions, learnt.hashes)
        rows = learnt.take(is_judged)
        if plan.builds_on_version and learnt:
            versions = after_night(trained, job, learnt, is_judged, is_change=screening.is_change)

    def compared(version: Trained) -> Verdict:
        if screening.is_accepted:
            return judge.gate("new rows").saying(True, "The new files were accepted as they are.")
        if held_out:
            its_plan = plan.replace(table=held_out, retraining=None)
            its_rows = sample_for(job.current, its_plan, None, job.path("validation", "gate"), run)
            return judge.on_rows(version.model, version, its_rows.take(its_rows.is_fair), "validation")
        if not plan.builds_on_version and not rows:
            return judge.on_own_holdouts(version)
        verdict = (
            judge.on_rows(blended_like(version, job.load_candidate()), version, rows, "new rows") if rows else None
        )
        if verdict and verdict.comparison:
            return verdict
        return judge.on_kept_rows(version.model) or verdict or judge.unjudged()

    trained, verdict = next(versions), None
    if broken := [at for at in screening.faults if plan.table.files[at].rows]:
        blamed = (job.checksums[at] for at in broken)
        verdict = judge.gate("new rows").saying(False, screening.reason_for(broken), blamed)
    elif plan.settings.gate_metric != "none":
        verdict = judge.objection(trained.model) or compared(trained)
        # If no plainer blend passes either, the first is the one that is held back.
        for plainer in () if verdict.passed else versions:
            if (its_verdict := judge.objection(plainer.model) or compared(plainer)).passed:
                trained, verdict = plainer, its_verdict
                break
    training = trained.training
    if plan.builds_on_version and learnt:
        farthest = learnt.farthest(trained.model.encoding.label)
        training = training.replace(levels=levels_after(trained.model, learnt.table, judge.training.levels, farthest))
    periods = () if screening.is_change else training.periods
    if screening.period and not screening.is_change and screening.period.rows >= LEAST_PERIOD_ROWS:
        periods = (*periods, screening.period)[-MOST_PERIODS:]
    gate = verdict and verdict.replace(collapse=screening.collapse)
    return dataclasses.replace(trained, training=training.replace(periods=periods, drift=screening.drift, gate=gate))


def judged_training(trained: Trained, job: TrainingJob, store: ModelStore, run: Run = run_in_process) -> Trained:
    """For a first training into a folder that may have a current version. The gate leaves its model as it is."""
    plan = job.plan
    try:
        current = ModelVersion(store.folder)
        if plan.settings.gate_metric == "none" or not is_comparable(current, plan):
            return trained
        judge = Judge(current, plan.replace(settings=plan.settings.model_copy(update={"on_drift": "report"})))
        if judge.unreadable:
            return trained
        known = {entry.checksum for entry in current.manifest.training.ledger}
        screening = Screening()
        if new := [at for at, checksum in enumerate(job.checksums) if checksum not in known]:
            screening = judge.screened(sample_for(current, plan, new, job.path("screen"), run), (), train_frame)
    except InputError:
        # There is none, it is damaged, or it cannot read these rows. Training again is the remedy for all three.
        return trained
    # Rows that follow other rules are the usual reason to train again, so a lost lead alone is no fault.
    if broken := [at for at, (fault, _) in screening.faults.items() if fault not in ("lost the lead", "renamed")]:
        verdict = judge.gate("new rows").saying(False, screening.reason_for(broken), np.take(job.checksums, broken))
    else:
        verdict = judge.objection(trained.model) or judge.on_own_holdouts(trained)
    return dataclasses.replace(trained, training=trained.training.replace(gate=verdict))
