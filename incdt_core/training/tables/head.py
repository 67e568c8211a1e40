"""Round 0: the rows with the lowest hashes are learnt in memory, by a new learner or by that of the stored version."""

from incdt_core.features.revision import Revision
from incdt_core.learners.rounds import RoundsLearner
from incdt_core.store.publishing import restored_learner, scoring_model
from incdt_core.training.tables.checkpoints import LEARNING, START, Checkpoint, copy_start, is_round_done
from incdt_core.training.tables.encoded_rows import StoredRows
from incdt_core.training.tables.job import RoundRecord, TrainingJob


def carry_version_over(job: TrainingJob, shards: int) -> None:
    """For a run with no head: leaves the stored learner as a head would, before the rows are encoded."""
    if not (job.plan.has_head or is_round_done(job, START)):
        learner = _starting_learner(job)
        checkpoint = Checkpoint.first(job, learner, shards)
        checkpoint.save(learner)
        checkpoint.write_snapshot(START, learner.snapshot(job.survey.rows))


def learn_head(job: TrainingJob, shards: int) -> None:
    plan = job.plan
    if is_round_done(job, 0):
        return
    if not plan.has_head:
        job.save(RoundRecord(), "-0")
        copy_start(job, job, 0)
        return
    learner = _starting_learner(job)
    if plan.passes:
        learner.expect_passes()
    splits_before, rounds = learner.split_count, [0] if plan.rounds else [0, plan.judged_round]
    if plan.judged_share and not plan.rounds:
        learner.learn_head(StoredRows.of(job, [0]).read(), is_followed=False)
        job.save_candidate(scoring_model(learner, job.setup))
        # A first head learns better than a round, so it is learnt again with the judged rows. A later one is too dear.
        learner, rounds = (learner, [plan.judged_round]) if plan.continues else (_starting_learner(job), rounds)
    rows = StoredRows.of(job, rounds).read()
    points = tuple(learner.learn_head(rows, is_followed=plan.rounds > 0))
    new_rows = learner.rows_seen - plan.rows_before
    splits = learner.split_count - splits_before
    job.save(RoundRecord(points=points, rows=new_rows, splits=splits, errors=learner.held_out_errors()), "-0")
    job.progress.mark(LEARNING, 0, new_rows)
    checkpoint = Checkpoint.first(job, learner, shards)
    checkpoint.save(learner)
    checkpoint.mark_done(learner)


def _starting_learner(job: TrainingJob) -> RoundsLearner:
    if not job.plan.continues:
        return job.rounds_learner(job.setup)
    trained = job.current.store.trained(job.current.manifest)
    revision = Revision(trained.model.encoding, job.encoding)
    learner = restored_learner(job.rounds_learner, job.setup._replace(encoding=revision.old), trained)
    learner.revise(revision)
    return learner
