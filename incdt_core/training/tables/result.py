"""Gathers a finished run's work folder into what a version holds."""

import dataclasses

from incdt_core.features.category_counts import CATEGORY_COUNTS_FILE
from incdt_core.learners.idle_settings import Run, idle_notices
from incdt_core.quality.curve import thinned
from incdt_core.quality.drift import reference_of
from incdt_core.quality.screening import levels_after
from incdt_core.rows.clusters import COPY_SAMPLE_FILE, ID_SAMPLE_FILE, copies_notice
from incdt_core.rows.recent_rows import RECENT_ROWS_FILE
from incdt_core.rows.reservoir import RESERVOIR_FILE
from incdt_core.store.lineage import child_of, settled_positive
from incdt_core.store.publishing import trained_from
from incdt_core.store.versions import Trained
from incdt_core.training.tables.checkpoints import Checkpoint
from incdt_core.training.tables.held_out import errors_after
from incdt_core.training.tables.in_order import saved_result
from incdt_core.training.tables.job import TrainingJob
from incdt_schemas.records.manifest import LedgerEntry, Training, Watermark
from incdt_schemas.records.notices import Notice
from incdt_schemas.records.reservoir_size import ReservoirSize
from incdt_schemas.sources.databases.source import watermarks_after
from incdt_schemas.sources.lakes.snapshots import snapshots_of
from incdt_schemas.sources.text.source import TEXT_FORMATS
from incdt_schemas.sources.text.string_columns import TextReading
from incdt_schemas.storage import files
from incdt_schemas.storage.arrow_files import read_rows


def collect(job: TrainingJob) -> Trained:
    """The ledger holds this run's files only."""
    plan, survey = job.plan, job.survey
    trained = _after_rounds(job) if plan.rounds_learner else saved_result(job)
    ledger = tuple(
        LedgerEntry(
            number=plan.file_number(at),
            checksum=checksum,
            **file.model_dump(include={"path", "size", "modified"}),
            rows=file.rows,
        )
        for at, (file, checksum) in enumerate(zip(plan.table.files, job.checksums, strict=True))
    )
    # The survey speaks of the id over all rows so far.
    own = (notice for notice in trained.training.notices if notice.cause not in ("repeated_id", "idle_setting"))
    has_parent = plan.retraining and plan.settings.predicts_as(job.current.manifest.training.settings)
    trained = child_of(
        Trained(job.current.model, job.current.manifest.training, {}) if has_parent else None,
        trained,
        parent=plan.retraining.version if plan.retraining else None,
        ledger=ledger,
        snapshots=snapshots_of(file.part for file in plan.table.files),
        watermarks=watermarks_after((file.part for file in plan.table.files if file.rows), _watermarks_before(job)),
        rounds=plan.fresh_rounds,
        errors=errors_after(job, trained),
        notices=tuple(dict.fromkeys((*plan.notices, *survey.notices, *own, *_idle_notices(job, trained)))),
        # A model that is learnt afresh starts a curve of its own.
        **(
            {}
            if plan.continues and plan.learner_type.reads_passing_rows
            else {"curve": thinned(trained.training.curve)}
        ),
    )
    training = trained.training
    needs_positive = training.settings.decision_threshold is not None or training.settings.monotone
    if needs_positive and not survey.label.regression and settled_positive(trained.model, training) is not None:
        # A threshold or a direction must stay with its class, even if later rows make that the commoner one.
        training = training.replace(settings=training.settings.model_copy(update={"positive": training.positive}))
    trained = dataclasses.replace(trained, training=training)
    raw_rows = dict(trained.raw_rows)
    if ReservoirSize.parse(plan.settings.reservoir).is_off:
        raw_rows.clear()
    elif files.exists(job.path(ID_SAMPLE_FILE)):
        raw_rows[ID_SAMPLE_FILE] = files.read(job.path(ID_SAMPLE_FILE))
    training = with_reference(trained)
    if plan.builds_on_version:
        # They speak of the latest rows, which the gate's own sample holds.
        training = training.replace(levels=trained.training.levels)
    else:
        # A fresh start has learnt other rows than its parent.
        training = training.replace(filled_late={})
    return dataclasses.replace(trained, training=training, raw_rows=raw_rows)


def _watermarks_before(job: TrainingJob) -> tuple[Watermark, ...]:
    retraining = job.plan.retraining
    return job.current.manifest.training.watermarks if retraining and retraining.start != "afresh" else ()


def _after_rounds(job: TrainingJob) -> Trained:
    plan = job.plan
    notices = [notice for notice in job.profile.notices if notice.cause != "copies"]
    if job.inspection.copies > 1:
        notices.append(copies_notice(plan.settings.learner, job.inspection.copies, is_allowed_for=True))
    learner = Checkpoint.load(job, plan.rounds)[0].learner()
    trained = trained_from(learner, job.setup, plan.rows_before + job.survey.rows, job.skipped_rows, notices)
    curve = tuple(point for record in job.round_records(range(plan.rounds + 1)) for point in record.points)
    names = RESERVOIR_FILE, COPY_SAMPLE_FILE, CATEGORY_COUNTS_FILE
    raw_rows = {name: files.read(job.path(name)) for name in names if files.exists(job.path(name))}
    if (
        plan.continues
        and CATEGORY_COUNTS_FILE not in raw_rows
        and (counts := job.earlier_raw_rows(CATEGORY_COUNTS_FILE))
    ):
        raw_rows[CATEGORY_COUNTS_FILE] = counts
    return dataclasses.replace(trained, training=trained.training.replace(curve=curve), raw_rows=raw_rows)


def _idle_notices(job: TrainingJob, trained: Trained) -> list[Notice]:
    plan = job.plan
    reads_text = any(file.format in TEXT_FORMATS for file in plan.table.files)
    rounds = plan.rounds if plan.rounds_learner else None
    parses_strings = any(isinstance(reading, TextReading) for reading in plan.table.readings.values())
    has_head = plan.has_head and not plan.continues
    run = Run(trained.model.size, plan.rows_so_far, has_head, rounds, reads_text, parses_strings)
    return idle_notices(plan.settings, run, job.current.manifest.training.settings if plan.retraining else None)


def with_reference(trained: Trained) -> Training:
    """With what later rows are compared to, from the reservoir or else from the latest rows, unless both are gone."""
    model, training = trained.model, trained.training
    for name in (RESERVOIR_FILE, RECENT_ROWS_FILE):
        if name in trained.raw_rows and (sample := read_rows(trained.raw_rows[name])).num_rows:
            reference = reference_of(model, training.positive, sample)
            return training.replace(reference=reference, levels=levels_after(model, sample, ()))
    return training.replace(reference=None, levels=())
