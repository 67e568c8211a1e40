"""Gathers a finished run's work folder into what a version holds."""

import dataclasses

import numpy as np

from incdt_core.publishing import trained_from
from incdt_core.sampling.reservoir import RESERVOIR_FILE
from incdt_core.store import Trained
from incdt_core.training.checkpoints import Carried, Checkpoint
from incdt_core.training.in_order import saved_progress
from incdt_core.training.job import TrainingJob, is_learnt_in_order
from incdt_schemas import files
from incdt_schemas.manifest import LedgerEntry


def collect(job: TrainingJob) -> Trained:
    plan, survey = job.plan, job.survey
    if is_learnt_in_order(plan.settings):
        store = saved_progress(job)
        trained = store.trained(store.manifest())
    else:
        trained = _after_rounds(job)
        if files.exists(job.path(RESERVOIR_FILE)):
            trained = dataclasses.replace(trained, raw_rows={RESERVOIR_FILE: files.read(job.path(RESERVOIR_FILE))})
    ledger = tuple(
        LedgerEntry(
            number=at, checksum=checksum, path=file.path, size=file.size, modified=file.modified, rows=file.rows
        )
        for at, (file, checksum) in enumerate(zip(plan.table.files, survey.checksums, strict=True))
    )
    notices = (*plan.notices, *survey.notices, *trained.training.notices)
    training = trained.training.replace(ledger=ledger, rounds=plan.rounds, notices=notices)
    return dataclasses.replace(trained, training=training)


def _after_rounds(job: TrainingJob) -> Trained:
    encoding = job.encoding
    tree, block_count = Checkpoint.load(job, job.plan.rounds)
    blocks = [Carried.load(job, job.plan.rounds, block) for block in range(block_count)]
    active = tree.active_leaves()
    widest = np.result_type(*(block.histograms for block in blocks))
    histograms = np.zeros((len(active), encoding.code_offsets[-1], encoding.class_count), widest)
    dropped = np.zeros((len(active), len(encoding.columns)), np.bool_)
    while blocks:
        blocks.pop().copy_into(active, histograms, dropped)
    learner = job.learner_type.from_leaves(job.setup, tree, histograms, dropped)
    return trained_from(learner, job.setup, tree.rows_seen, job.plan.table.rows - tree.rows_seen, job.profile.notices)
