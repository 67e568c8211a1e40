"""The whole job of `incdt retrain`: find what is new, learn it, judge the result, and publish."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

from incdt_core.features.category_counts import CATEGORY_COUNTS_FILE
from incdt_core.learners.registry import learner_type
from incdt_core.rows.recent_rows import RECENT_ROWS_FILE
from incdt_core.rows.reservoir import RESERVOIR_FILE, Reservoir
from incdt_core.store import column_changes, ledger, promotion
from incdt_core.store.stream_log import STREAM_METRICS
from incdt_core.store.versions import ModelStore, ModelVersion, Trained
from incdt_core.training.in_order.online_learner import OnlineLearner
from incdt_core.training.tables.gate_step import JUDGING, VALIDATION, Judgement, JudgeStep
from incdt_core.training.tables.job import Plan, Retraining, TrainingJob
from incdt_core.training.tables.new_columns import check_new_table
from incdt_core.training.tables.result import collect, reference_for
from incdt_pipelines.console import say
from incdt_pipelines.jobs import train
from incdt_pipelines.jobs.checksums import read_checksums
from incdt_pipelines.jobs.input_table import open_table
from incdt_pipelines.jobs.rolling_window import window_filter
from incdt_pipelines.jobs.runner import Runner
from incdt_pipelines.jobs.work_folders import remove_old_work, resumable_job, work_folder
from incdt_pipelines.progress import Stage, poll_seconds_for, showing_progress
from incdt_schemas.columns.values import Kind
from incdt_schemas.errors import CorrectionError, InputError, NoRowsError, listing, quoted, suggestion
from incdt_schemas.records.manifest import Event, LedgerEntry, Manifest, Snapshot, Training
from incdt_schemas.records.reservoir_size import ReservoirSize
from incdt_schemas.records.settings import ReadSettings, TrainSettings, rejoined
from incdt_schemas.sources.examining import as_learnt
from incdt_schemas.sources.expected import Expected
from incdt_schemas.sources.inputs import Inputs, find_inputs
from incdt_schemas.sources.lakes.snapshots import follow, snapshots_of
from incdt_schemas.sources.source import Part
from incdt_schemas.sources.table import Table

# The settings that decide nothing about what is learnt, so that they can change on any night.
CHANGEABLE = (
    "gate_metric",
    "gate_tolerance",
    "on_drift",
    "on_correction",
    "keep_versions",
    "reservoir",
    "threshold",
    "cost",
    *ReadSettings.model_fields,
)
_JUDGED_SHARE = 0.2
_MOST_JUDGED_ROWS = 200_000
_LEAST_ROWS_TO_JUDGE = 100
# A rebuild that keeps less than this share of the rows is judged even if no row is new.
_SHRUNKEN_SHARE = 0.9


@dataclass(frozen=True)
class Request:
    inputs: Sequence[str]
    validation: Sequence[str] = ()
    where: str | None = None
    is_full: bool = False
    promotes: bool = True
    rows_are_new: bool = False
    changes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    work_dir: str | None = None
    new_names: Mapping[str, str] = dataclasses.field(default_factory=dict)
    ignored: Sequence[str] = ()
    last: str | None = None


class Outcome(NamedTuple):
    status: Literal["nothing new", "promoted", "stored", "held back"]
    # The version that was made, or the current one if none was.
    manifest: Manifest
    files: ledger.SortedFiles
    pruned: Sequence[int] = ()


class _Choice(NamedTuple):
    chosen: list[Part]
    sorted_files: ledger.SortedFiles
    checksums: dict[Part, str]
    # What the new version builds on. Afresh, these are empty.
    entries: Sequence[LedgerEntry]
    snapshots: Sequence[Snapshot]


def retrain_model(request: Request, store: ModelStore, runner: Runner) -> Outcome:
    # Before the lock, which would make the folder of a model that is not there.
    store.manifest()
    with store.writing():
        current, events = ModelVersion(store.folder), store.events()
        if request.last is not None:
            request = _as_window(request, current.manifest.training.settings)
        settings = _settings(current, request)
        before = current.manifest.training.settings
        asked = [name for name in settings.ignore if name not in before.ignore and name not in settings.rename.values()]
        found = _find(request, settings)
        found_validation = find_inputs(request.validation) if request.validation else None
        read = partial(read_checksums, runner)
        try:
            learnt = None if request.is_full else current.manifest.training
            found = found.for_training(settings, learnt, rows_are_new=request.rows_are_new)
            choice = _choose(request, found, current.manifest.training, events, read)
        except CorrectionError as error:
            if settings.on_correction != "rebuild":
                raise
            if lost := ledger.left_out(current.manifest.training, found.files, read):
                raise InputError(
                    f"{error} No rebuild was made, since these inputs lack the learnt {listing(lost, 3)}."
                ) from error
            say(f"{error.cause}. Rebuilding, as on_correction asks.")
            request = dataclasses.replace(request, is_full=True)
            settings = settings.model_copy(update={} if request.where is None else {"where": request.where})
            found = found.for_training(settings)
            choice = _choose(request, found, current.manifest.training, events, read)
        chosen, sorted_files, checksums = choice.chosen, choice.sorted_files, choice.checksums
        if not chosen:
            remove_old_work(store, work_folder(store, request.work_dir, runner))
            return _nothing_new(request, current, sorted_files)

        identity = (chosen, settings.model_dump_json(), current.version, request.is_full, found_validation, len(events))
        with resumable_job(store, work_folder(store, request.work_dir, runner), identity) as job:
            if request.new_names or request.ignored:
                current = _amended(current, settings, job)
            if not job.has(Plan):
                expected = _expected(settings, current, request)
                try:
                    table = open_table(found._replace(files=chosen), job.folder, runner, expected)
                except NoRowsError:
                    if request.is_full:
                        raise
                    # A day with no rows is no fault.
                    return _nothing_new(request, ModelVersion(store.folder), sorted_files)
                table = _with_ignored(table, settings, asked)
                _plan(job, table, settings, current, request, choice, events)
            held_out = found_validation and train.open_validation(job, found_validation, runner)
            train.learn(job, runner)
            if job.checksums != tuple(checksums[file] for file in chosen):
                raise InputError("An input file changed during the run. Run again once its writer has finished.")
            trained = _judged(job, column_changes.with_dropped_notices(collect(job)), held_out, runner)
            manifest = store.publish(_with_past(trained, choice), promote=False)
            if found_validation and (seen := ledger.learnt_among(found_validation.files, manifest, read)):
                say(f"Warning: the model has learnt {listing(seen, 3)}, so --validation flatters it.")
            status = _decide(store, manifest, current.version, request)
        pruned = promotion.prune(store, settings.keep_versions)
    return Outcome(status, manifest, sorted_files, pruned)


def _nothing_new(request: Request, current: ModelVersion, files: ledger.SortedFiles) -> Outcome:
    if request.new_names or request.ignored:
        say("--rename and --ignore are stored only with a new version, so pass them again with new files.")
    return Outcome("nothing new", current.manifest, files)


def _settings(current: ModelVersion, request: Request) -> TrainSettings:
    for key in request.changes:
        if key not in CHANGEABLE:
            raise InputError(
                f"retrain keeps the stored settings, and can set only {listing(CHANGEABLE)}. "
                f"To change {quoted(key)}, run `incdt train` into the same folder."
            )
    columns = [column.name for column in current.model.encoding.columns]
    training = current.manifest.training
    known = [*columns, *training.settings.ignore, *(notice.column or "" for notice in training.notices)]
    stored = column_changes.amended_settings(training, columns, request.new_names, rejoined(request.ignored, known))
    window = {"where": request.where} if request.is_full else {}
    replaced = {"threshold": None, "cost": None} if {"threshold", "cost"} & request.changes.keys() else {}
    return TrainSettings.parse({**stored.model_dump(), **replaced, **request.changes, **window})


def _amended(current: ModelVersion, settings: TrainSettings, job: TrainingJob) -> ModelVersion:
    """A copy in the work folder, which the run builds on and is judged against."""
    store = ModelStore(job.path("amended"), is_private=True)
    if not job.has(Plan):
        store.publish(
            column_changes.amended(current.store.trained(current.manifest), settings), version=current.version
        )
    return ModelVersion(store.folder, current.version)


def _with_ignored(table: Table, settings: TrainSettings, asked: Collection[str]) -> Table:
    """A column that was ignored on an earlier night need not be there. One that is `asked` for now must be."""
    for name in rejoined(list(asked), table.fields):
        if name not in table.fields:
            raise InputError(
                f"The input has no column {quoted(name)} named in --ignore. {suggestion(name, table.fields)}"
            )
    return table.with_missing(name for name in settings.among(table.fields).ignore if name not in table.fields)


def _find(request: Request, settings: TrainSettings) -> Inputs:
    if request.where is None and settings.where:
        say(f"Keeping to the stored --where {quoted(settings.where)}. Pass another to widen it.")
    return find_inputs(request.inputs, (settings.where if request.where is None else request.where) or None)


def _as_window(request: Request, stored: TrainSettings) -> Request:
    assert request.last is not None
    is_stored = request.where is None
    where = window_filter(
        request.inputs, request.last, stored.where if is_stored else request.where, is_stored=is_stored
    )
    say(f"The last {request.last} are the partitions where {where}.")
    return dataclasses.replace(request, where=where, is_full=True)


def _choose(
    request: Request, found: Inputs, before: Training, events: Sequence[Event], read: ledger.Checksummer
) -> _Choice:
    followed = follow(found.files, () if request.is_full else before.snapshots, rows_are_new=request.rows_are_new)
    checksums = ledger.checksums_of(followed.parts, before.ledger, read)
    entries = ledger.relocated(before.ledger, checksums)
    kinds = ledger.sort_files(checksums, entries, promotion.excluded_files(events))
    kinds.learnt.extend(followed.learnt)
    chosen = _files_to_learn(request, kinds, entries)
    is_same = {checksums[file] for file in chosen} == {entry.checksum for entry in entries}
    if request.last is not None and is_same and not (request.new_names or request.ignored):
        chosen = []
    return _Choice(chosen, kinds, checksums, () if request.is_full else entries, followed.snapshots)


def _files_to_learn(request: Request, kinds: ledger.SortedFiles, entries: Sequence[LedgerEntry]) -> list[Part]:
    if kinds.copies:
        say(f"Passing over copies of other new files: {listing((file.path for file in kinds.copies), 3)}")
    if request.is_full:
        if not (kinds.new or kinds.learnt):
            raise train.all_excluded()
        return sorted([*kinds.new, *kinds.learnt])
    if not request.rows_are_new:
        ledger.refuse_rewritten(kinds.new, entries)
    if gone := ledger.vanished_beside(kinds.new, entries, [*kinds.learnt, *kinds.excluded]):
        say(
            f"Warning: learnt files are gone from beside the new ones: {listing(gone, 3)}. "
            "If they were compacted into them, their rows now count twice, and --full puts that right."
        )
    return kinds.new


def _expected(settings: TrainSettings, current: ModelVersion, request: Request) -> Expected:
    """In a text file, what the model learnt as text stays text, even on a day when it looks like numbers."""
    overrides = {key: value for key, value in request.changes.items() if key in ReadSettings.model_fields}
    expected = Expected.of(settings, current.model.encoding, overrides)
    if not request.is_full:
        return expected
    # Starting afresh, any other column may take a new kind.
    kinds = {name: kind if kind is Kind.CATEGORY else Kind.EMPTY for name, kind in expected.kinds.items()}
    return dataclasses.replace(expected, kinds=kinds)


def _plan(
    job: TrainingJob,
    table: Table,
    settings: TrainSettings,
    current: ModelVersion,
    request: Request,
    choice: _Choice,
    events: Sequence[Event],
) -> None:
    before = current.manifest.training
    new_paths = {file.path for file in choice.sorted_files.new}
    new_files = tuple(at for at, file in enumerate(table.files) if file.path in new_paths)
    learnt = ledger.relocated(before.ledger, choice.checksums)
    replacing = ledger.replacements(choice.sorted_files, learnt) if request.is_full else set()
    replacing_files = tuple(at for at in new_files if table.files[at].path in replacing)
    new_rows = sum(table.files[at].rows for at in {*new_files} - {*replacing_files})
    is_gated = not request.validation and settings.gate_metric != "none"
    has_shrunk = request.is_full and table.rows < _SHRUNKEN_SHARE * (before.rows + before.skipped_rows)
    if judges_kept_rows := is_gated and has_shrunk and new_rows < _LEAST_ROWS_TO_JUDGE <= table.rows:
        new_files, replacing_files, new_rows = tuple(range(len(table.files))), (), table.rows
    if is_gated and replacing_files:
        say(
            f"Version {current.version} may have learnt the rows of {listing(sorted(replacing), 3)}, so the two "
            "versions are not compared on them. To compare on other rows, pass --validation."
        )
    is_judged = is_gated and new_rows >= _LEAST_ROWS_TO_JUDGE
    retraining = Retraining(
        store=current.store.folder,
        version=current.version,
        start="afresh",
        new_files=new_files,
        replacing_files=replacing_files,
        judges_kept_rows=judges_kept_rows,
        judged_share=min(_JUDGED_SHARE, _MOST_JUDGED_ROWS / new_rows) if is_judged else 0,
        suspects=tuple(sorted(promotion.suspect_files(events))),
    )
    if request.is_full:
        plan = Plan.of(settings, table, [each.name for each in current.model.encoding.columns if each.is_categorical])
    else:
        settings = settings.among(table.fields)
        table = as_learnt(table, current.model.encoding, settings)
        features = _features(current, settings)
        notices = check_new_table(table, current.model.encoding, before.replace(settings=settings), features)
        plan = Plan(settings=settings, table=table, features=tuple(features), notices=tuple(notices))
        retraining = retraining.replace(
            start="regrow" if _can_regrow(current, plan) else "continue",
            rows_before=before.rows,
            skipped_before=before.skipped_rows,
            first_file_number=max((entry.number for entry in before.ledger), default=0) + 1,
        )
    # A stream measures no histograms, but they can be made from the rows that it kept.
    is_measured = before.reference and STREAM_METRICS not in before.metrics
    if reference := before.reference if is_measured else reference_for(_raw_rows_only(current)):
        job.save(reference)
    job.save(plan.replace(retraining=retraining))


def _raw_rows_only(current: ModelVersion) -> Trained:
    found = {name: current.store.read_optional(current.manifest, name) for name in (RESERVOIR_FILE, RECENT_ROWS_FILE)}
    return Trained(current.model, current.manifest.training, {}, {name: rows for name, rows in found.items() if rows})


def _features(current: ModelVersion, settings: TrainSettings) -> list[str]:
    if learner_type(settings.learner).keeps_order(settings):
        return OnlineLearner.resume(current.store.trained(current.manifest)).features
    return [column.name for column in current.model.encoding.columns]


def _can_regrow(current: ModelVersion, plan: Plan) -> bool:
    """Growing again keeps a small first day from fixing the top of the tree for ever."""
    rows = current.manifest.training.rows
    if not plan.rounds_learner or plan.rounds_learner.takes_head(continues=True) or rows >= plan.head_rows:
        return False
    if plan.settings.id and CATEGORY_COUNTS_FILE in current.manifest.checksums:
        # The reservoir holds no ids, so one customer's rows would have a say in each other's groups.
        return False
    stored = current.store.read_optional(current.manifest, RESERVOIR_FILE)
    return Reservoir.from_bytes(ReservoirSize(), stored).holds_all(rows)


def _judged(job: TrainingJob, trained: Trained, held_out: Table | None, runner: Runner) -> Trained:
    if held_out:
        trained = train.validated(trained, held_out, job, runner)
        job.save_candidate(trained.model)
        job.save(held_out, VALIDATION)
    with showing_progress([Stage(JUDGING, job.plan.new_rows)], job.progress.rows, poll_seconds_for(job.folder)):
        runner.run_step(JudgeStep(job))
    judgement = job.load(Judgement)
    return dataclasses.replace(
        trained, training=trained.training.replace(drift=judgement.drift, gate=judgement.verdict)
    )


def _with_past(trained: Trained, choice: _Choice) -> Trained:
    entries, snapshots = (*choice.entries, *trained.training.ledger), snapshots_of(choice.chosen, choice.snapshots)
    return dataclasses.replace(trained, training=trained.training.replace(ledger=entries, snapshots=snapshots))


def _decide(
    store: ModelStore, manifest: Manifest, judged_against: int, request: Request
) -> Literal["promoted", "stored", "held back"]:
    verdict = manifest.training.gate
    if verdict and not verdict.passed:
        promotion.hold(store, manifest, verdict.reason)
        return "held back"
    if not request.promotes:
        return "stored"
    # An object store has no lock to keep a rollback out.
    if store.current_version() != judged_against:
        raise InputError(
            f"The current version changed during the run, so version {manifest.version} is stored but not promoted. "
            "Run again."
        )
    promotion.promote(store, manifest.version, verdict.reason if verdict else "The gate is switched off.")
    return "promoted"
