"""The whole job of `incdt train`: plan, run pipelines until the rounds are done, publish."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from incdt_core.runtime.threads import meanwhile
from incdt_core.store import ledger, promotion
from incdt_core.store.versions import ModelStore, Trained
from incdt_core.training.tables import validation
from incdt_core.training.tables.checkpoints import LEARNING, remove_spent_files, rounds_done
from incdt_core.training.tables.encode import READING
from incdt_core.training.tables.encoded_rows import pass_name, remove_encoded_rows
from incdt_core.training.tables.gating import judged_training
from incdt_core.training.tables.in_process import finished
from incdt_core.training.tables.job import Plan, RoundRecord, Survey, TrainingJob
from incdt_core.training.tables.rounds import small_rounds
from incdt_core.training.tables.sorted_rows import shuffled_if_sorted
from incdt_core.training.tables.survey import SURVEYING
from incdt_pipelines.console import say
from incdt_pipelines.jobs.checksums import read_checksums
from incdt_pipelines.jobs.input_table import open_table
from incdt_pipelines.jobs.runner import Runner
from incdt_pipelines.jobs.scoring_input import warn_if_unweighted, warn_of_unknown_classes
from incdt_pipelines.jobs.work_folders import RunFolder, resumable_job, work_folder
from incdt_pipelines.progress import Stage, poll_seconds_for, showing_progress
from incdt_schemas.columns.values import Kind, kind_of
from incdt_schemas.errors import InputError, listing
from incdt_schemas.records.manifest import Manifest
from incdt_schemas.records.quality import NightLoss
from incdt_schemas.records.settings import TrainSettings
from incdt_schemas.sources.expected import Expected
from incdt_schemas.sources.inputs import Inputs, find_inputs
from incdt_schemas.sources.table import Table
from incdt_schemas.storage import files
from incdt_transforms.stages.steps import start
from incdt_transforms.stages.tables import LearnTable

# Locally a pipeline starts at once, and short ones free their work files sooner. On a cluster a start takes minutes.
_LOCAL_ROUNDS_A_PIPELINE = 4
_CLUSTER_ROUNDS_A_PIPELINE = 25
# Most runs need no more, and a cluster takes about a second for each pass that it skips.
_PASSES_A_PIPELINE = 6

Status = Literal["promoted", "stored", "held back"]


def train_table(
    inputs: Sequence[str],
    store: ModelStore,
    settings: TrainSettings,
    runner: Runner,
    validation_inputs: Sequence[str] = (),
    work_dir: str | None = None,
    *,
    promotes: bool = True,
) -> tuple[Manifest, Status]:
    if validation_inputs and settings.holdout:
        raise InputError("--holdout and --validation were both given. Pass one of them.")
    found = _without_excluded(find_inputs(inputs, settings.where).for_training(settings), store, runner)
    found_validation = find_inputs(validation_inputs) if validation_inputs else None
    identity = found.files, settings.model_dump_json()
    with store.writing(), resumable_job(store, work_folder(store, work_dir, runner), identity) as job:
        if not job.has(Plan):
            job.save(Plan.of(settings, open_table(found, job.folder, runner, Expected.of(settings))).holding_out())
        held_out = found_validation and open_validation(job, found_validation, runner)
        learn(job, runner)
        with meanwhile(lambda: remove_encoded_rows(job)):
            trained = judged_training(validated(finished(job), held_out, job, runner), job, store, runner.run_step)
            manifest = store.publish(trained, promote=False)
        gate = manifest.training.gate
        against = gate.against_version if gate else store.current_version()
        return manifest, decide(store, manifest, against, promotes=promotes, reason="Trained from scratch.")


def decide(
    store: ModelStore,
    manifest: Manifest,
    against: int | None,
    *,
    promotes: bool,
    reason: str = "The gate is switched off.",
    night: NightLoss | None = None,
) -> Status:
    """`reason` is logged for a version with no verdict."""
    verdict = manifest.training.gate
    if verdict and not verdict.passed:
        promotion.hold(store, manifest, verdict.reason, night)
        return "held back"
    if not promotes:
        return "stored"
    # An object store has no lock to keep a rollback out.
    if store.current_version() != against:
        raise InputError(
            f"The current version changed during the run, so version {manifest.version} is stored but not promoted. "
            "Run again."
        )
    promotion.promote(store, manifest.version, verdict.reason if verdict else reason, night)
    return "promoted"


def _without_excluded(found: Inputs, store: ModelStore, runner: Runner) -> Inputs:
    if files.exists(store.folder) or not (excluded := promotion.excluded_files(store.events())):
        return found
    known = store.manifest().training.ledger if store.current_version() else ()
    kinds = ledger.sort_files(ledger.checksums_of(found.files, known, partial(read_checksums, runner)), (), excluded)
    if not kinds.new:
        raise all_excluded()
    if kinds.excluded:
        paths = listing((file.path for file in kinds.excluded), 3)
        say(f"Passing over excluded files: {paths}. `incdt exclude --undo` lets them in again.")
    return found._replace(files=sorted([*kinds.new, *kinds.copies]))


def all_excluded() -> InputError:
    return InputError(
        "Every input file is excluded or in quarantine. Pass other inputs, or run `incdt exclude --undo`."
    )


def open_validation(job: TrainingJob, found: Inputs, runner: Runner) -> Table:
    """Before the training, so that a wrong file does not cost a run."""
    fields = job.plan.table.fields
    text_columns = [name for name, field in fields.items() if kind_of(field.type) is Kind.CATEGORY]
    table = open_table(found, job.path("validation"), runner, Expected.of_fields(job.plan.settings, fields))
    table.require([job.plan.settings.label], "to validate on")
    table.require([name for name in job.plan.features if name not in text_columns], "to validate on")
    warn_if_unweighted(job.plan.settings, table)
    return table


def learn(job: RunFolder, runner: Runner) -> None:
    runner.take_over(job.folder)
    if not job.has(Survey) and (shuffled := shuffled_if_sorted(job)) is not job.plan:
        job.save(shuffled)
        job.plan = shuffled
    plan = job.plan
    names = (SURVEYING, READING, LEARNING) if plan.rounds_learner else (SURVEYING, LEARNING)

    def rows_done(stage: str) -> int:
        rows = job.progress.rows(stage)
        # Rows without a label are dropped as they are read, so the rounds never see them.
        is_short = rows and stage not in (SURVEYING, READING) and READING in names and job.has(Survey)
        return rows + plan.table.rows - job.survey.rows if is_short else rows

    step = _LOCAL_ROUNDS_A_PIPELINE if runner.is_local else _CLUSTER_ROUNDS_A_PIPELINE
    if runner.shards == 1:
        step = plan.rounds + 1
    stages = [Stage(name, plan.table.rows) for name in names]
    if passes := plan.passes:
        # A pass grows its trees after its last rows, and later ones may never come.
        ends = (partial(job.has, RoundRecord, f"-{number}") for number in range(passes.start - 1, passes.stop))
        stages[-1].has_ended = next(ends)
        stages += [Stage(pass_name(plan, number), plan.table.rows, next(ends)) for number in passes]
    with showing_progress(stages, rows_done, poll_seconds_for(job.folder)):
        while (first := rounds_done(job)) <= plan.rounds:
            rounds = range(first, min(first + step, plan.rounds + 1))
            if runner.shards > 1 and passes:
                rounds = rounds[: max(passes.start - first, 0) + _PASSES_A_PIPELINE]
            alone_until = small_rounds(plan) * runner.chose_shards
            chain = LearnTable(job, plan.settings, runner.shards, rounds, alone_until, has_one_worker=runner.is_local)
            runner.run(lambda pipeline, chain=chain: start(pipeline) | chain)  # type: ignore[misc]
            job.require_own()
            remove_spent_files(job)
            if rounds.stop > plan.rounds:
                break


def validated(trained: Trained, held_out: Table | None, job: TrainingJob, runner: Runner) -> Trained:
    trained = validation.validated(trained, job, held_out, runner.run_scoring)
    if held_out:
        warn_of_unknown_classes(trained.training.metrics["validation"])
    return trained
