"""The whole job of `incdt retrain`: find what is new, learn it, judge the result, and publish."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import numpy as np

from incdt_core.features.category_counts import CATEGORY_COUNTS_FILE
from incdt_core.learners.registry import changed_settings, learner_type
from incdt_core.rows.reservoir import RESERVOIR_FILE, Reservoir
from incdt_core.store import column_changes, ledger, promotion
from incdt_core.store.lineage import settled_positive
from incdt_core.store.versions import ModelStore, ModelVersion, Trained
from incdt_core.training.in_order.online_learner import OnlineLearner
from incdt_core.training.tables.gating import judged_retraining, sample_for
from incdt_core.training.tables.in_process import finished, train_frame
from incdt_core.training.tables.job import Plan, Retraining, TrainingJob
from incdt_core.training.tables.judging import Judge, Screening, is_comparable
from incdt_core.training.tables.new_columns import planned
from incdt_core.training.tables.row_sample import RowSample, SampleTimesStep
from incdt_pipelines.console import say
from incdt_pipelines.jobs import train
from incdt_pipelines.jobs.checksums import read_checksums
from incdt_pipelines.jobs.input_table import open_table
from incdt_pipelines.jobs.new_files import Choice, choose, refuse_compacted
from incdt_pipelines.jobs.rolling_window import window_filter
from incdt_pipelines.jobs.runner import Runner
from incdt_pipelines.jobs.work_folders import RunFolder, remove_old_work, resumable_job, work_folder
from incdt_schemas.columns.values import Kind
from incdt_schemas.errors import CorrectionError, InputError, NoRowsError, listing, quoted, suggestion
from incdt_schemas.records.manifest import Event, LoggedFile, Manifest
from incdt_schemas.records.quality import Fault
from incdt_schemas.records.reservoir_size import ReservoirSize
from incdt_schemas.records.settings import ReadSettings, TrainSettings, rejoined
from incdt_schemas.sources.databases.source import is_database
from incdt_schemas.sources.examining import as_learnt
from incdt_schemas.sources.expected import Expected
from incdt_schemas.sources.inputs import Inputs, find_inputs
from incdt_schemas.sources.lakes.snapshots import snapshots_of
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
    accepts: bool = False


class Outcome(NamedTuple):
    status: Literal["nothing new", "promoted", "stored", "held back"]
    # The version that was made, or the current one if none was.
    manifest: Manifest
    files: ledger.SortedFiles
    # All the input files that are in quarantine, and what this run has put there.
    quarantined: Sequence[str]
    set_aside: Event | None = None
    pruned: Sequence[int] = ()


def retrain_model(request: Request, store: ModelStore, runner: Runner) -> Outcome:
    # Before the lock, which would make the folder of a model that is not there.
    store.manifest()
    with store.writing():
        current, events = ModelVersion(store.folder), store.events()
        if request.last is not None:
            request = _as_window(request, current.manifest.training.settings)
        settings = _settings(current, request)
        found = _find(request, settings)
        found_validation = find_inputs(request.validation) if request.validation else None
        try:
            before = None if request.is_full else current.manifest.training
            found = found.for_training(settings, before, rows_are_new=request.rows_are_new)
            choice = _choose(request, found, current, events, runner)
        except CorrectionError as error:
            if settings.on_correction != "rebuild":
                raise
            if lost := ledger.left_out(current.manifest.training, found.files, partial(read_checksums, runner)):
                raise InputError(
                    f"{error} No rebuild was made, since these inputs lack the learnt {listing(lost, 3)}."
                ) from error
            say(f"{error.cause}. Rebuilding, as on_correction asks.")
            request = dataclasses.replace(request, is_full=True)
            settings = settings.model_copy(update={} if request.where is None else {"where": request.where})
            found = found.for_training(settings)
            choice = _choose(request, found, current, events, runner)
        parent = work_folder(store, request.work_dir, runner)
        if not choice.chosen:
            remove_old_work(store, parent)
            return _nothing_new(request, store, current, settings, choice)
        asked = dataclasses.replace(request, inputs=(), work_dir=None)
        identity = (choice.chosen, settings.model_dump_json(), current.version, asked, found_validation, len(events))
        with resumable_job(store, parent, identity) as job:
            night = _Night(request, job, runner, choice, current)
            try:
                night.plan(found, settings)
            except NoRowsError:
                if request.is_full:
                    raise
                # A day with no rows is no fault.
                return _nothing_new(request, store, current, settings, choice)
            manifest = store.publish(night.learnt(found_validation), promote=False)
            read = partial(read_checksums, runner)
            if found_validation and (seen := ledger.learnt_among(found_validation.files, manifest, read)):
                say(f"Warning: the model has learnt {listing(seen, 3)}, so --validation flatters it.")
            # First, so that a kill cannot leave a broken file unreported.
            if set_aside := night.quarantine(store, manifest):
                store.log(set_aside)
            status = train.decide(store, manifest, current.version, promotes=request.promotes)
        pruned = promotion.prune(store, settings.keep_versions)
    learnt = {entry.checksum for entry in manifest.training.ledger}
    new = [file for file in (*choice.sorted_files.new, *choice.retried) if choice.checksums[file] in learnt]
    quarantined = [file.path for file in choice.quarantined if status != "promoted" or file not in new]
    quarantined += [file.path for file in set_aside.files] if set_aside else []
    return Outcome(
        status, manifest, choice.sorted_files._replace(new=sorted(new)), sorted(quarantined), set_aside, pruned
    )


def _nothing_new(
    request: Request, store: ModelStore, current: ModelVersion, settings: TrainSettings, choice: Choice
) -> Outcome:
    """A setting that decides nothing about learning needs no rows to change."""
    if request.new_names or request.ignored:
        say("--rename and --ignore are stored only with a new version, so pass them again with new files.")
    before, quarantined = current.manifest.training, [file.path for file in choice.quarantined]
    changes = {
        key: getattr(settings, key) for key in CHANGEABLE if getattr(settings, key) != getattr(before.settings, key)
    }
    if not changes:
        return Outcome("nothing new", current.manifest, choice.sorted_files, quarantined)
    if settings.decision_threshold is not None:
        changes["positive"] = settled_positive(current.model, before)
    training = before.replace(
        settings=before.settings.model_copy(update=changes), parent=current.version, drift=None, gate=None
    )
    manifest = store.publish(dataclasses.replace(store.trained(current.manifest), training=training), promote=False)
    status = train.decide(store, manifest, current.version, promotes=request.promotes, reason="Only settings changed.")
    pruned = promotion.prune(store, settings.keep_versions)
    return Outcome(status, manifest, choice.sorted_files._replace(new=[]), quarantined, pruned=pruned)


def _settings(current: ModelVersion, request: Request) -> TrainSettings:
    if not request.is_full and (fixed := [key for key in request.changes if key not in CHANGEABLE]):
        raise InputError(
            f"retrain keeps the stored settings, and can set only {listing(CHANGEABLE)}. "
            f"To change {quoted(fixed[0])}, pass --full too."
        )
    columns = [column.name for column in current.model.encoding.columns]
    training = current.manifest.training
    known = [*columns, *training.settings.ignore, *(notice.column or "" for notice in training.notices)]
    stored = column_changes.amended_settings(training, columns, request.new_names, rejoined(request.ignored, known))
    window = {"where": request.where} if request.is_full else {}
    replaced = {"threshold": None, "cost": None} if {"threshold", "cost"} & request.changes.keys() else {}
    if request.changes.keys() <= set(CHANGEABLE):
        return TrainSettings.parse({**stored.model_dump(), **replaced, **request.changes, **window})
    return changed_settings(stored, {**replaced, **window, **request.changes})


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
    if request.changes.get("time", stored.time) is not None:
        return dataclasses.replace(
            request, where=stored.where if request.where is None else request.where, is_full=True
        )
    is_stored = request.where is None
    where = window_filter(
        request.inputs, request.last, stored.where if is_stored else request.where, is_stored=is_stored
    )
    say(f"The last {request.last} are the partitions where {where}.")
    return dataclasses.replace(request, where=where, is_full=True)


def _choose(request: Request, found: Inputs, current: ModelVersion, events: Sequence[Event], runner: Runner) -> Choice:
    before, read = current.manifest.training, partial(read_checksums, runner)
    choice = choose(
        found, before, events, read, is_full=request.is_full, rows_are_new=request.rows_are_new, accepts=request.accepts
    )
    is_same = {choice.checksums[file] for file in choice.chosen} == {entry.checksum for entry in before.ledger}
    is_asked = request.new_names or request.ignored or request.changes.keys() - set(CHANGEABLE)
    # Where rows and not files make the window, it may be another length tonight.
    is_by_files = request.last is not None and before.settings.time is None
    return choice._replace(chosen=[]) if is_by_files and is_same and not is_asked else choice


def _expected(settings: TrainSettings, current: ModelVersion, request: Request) -> Expected:
    """In a text file, what the model learnt as text stays text, even on a day when it looks like numbers."""
    overrides = {key: value for key, value in request.changes.items() if key in ReadSettings.model_fields}
    expected = Expected.of(settings, current.model.encoding, overrides)
    if not request.is_full:
        return expected
    # Starting afresh, any other column may take a new kind.
    kinds = {name: kind if kind is Kind.CATEGORY else Kind.EMPTY for name, kind in expected.kinds.items()}
    return dataclasses.replace(expected, kinds=kinds)


class _Night:
    """A run that has files to learn."""

    def __init__(self, request: Request, job: RunFolder, runner: Runner, choice: Choice, current: ModelVersion) -> None:
        self._request, self._job, self._runner, self._choice, self._current = request, job, runner, choice, current

    def plan(self, found: Inputs, settings: TrainSettings) -> None:
        """Screens the new files, and leaves the broken ones out of the plan unless no other is new."""
        job, choice, before = self._job, self._choice, self._current.manifest.training.settings
        if self._request.new_names or self._request.ignored:
            self._current = _amended(self._current, settings, job)
        if job.has(Plan):
            return
        asked = [name for name in settings.ignore if name not in before.ignore and name not in settings.rename.values()]

        def planned_on(parts: list[Part], folder: str) -> Plan:
            expected = _expected(settings, self._current, self._request)
            table = open_table(found._replace(files=sorted(parts)), folder, self._runner, expected)
            return self._plan_of(_with_ignored(table, settings, asked), settings)

        plan = planned_on(choice.chosen, job.folder)
        if choice.retried and choice.sorted_files.new:
            # A file in quarantine that no longer fits the model must not stop the others.
            with contextlib.suppress(InputError):
                plan = planned_on([*choice.chosen, *choice.retried], job.path("retried"))
        screening, retried = Screening(), self._positions(plan, choice.retried)
        if sample := self._sample(plan):
            file_rows = [plan.table.files[at].rows for at in self._positions(plan, choice.sorted_files.new)]
            refuse_compacted(choice, self._current, sample, file_rows)
            screening = Judge(self._current, plan).screened(sample, retried, train_frame)
        if self._request.accepts:
            screening = screening.replace(faults={}, is_change=False, is_accepted=True)
        has_good = sample and not set(np.unique(sample.files).tolist()) <= screening.faults.keys()
        plan = plan.replace(table=plan.table.without([at for at in screening.faults if has_good or at in retried]))
        job.save(screening)
        job.save(self._with_judged_share(plan))

    def learnt(self, found_validation: Inputs | None) -> Trained:
        job, runner, choice = self._job, self._runner, self._choice
        held_out = found_validation and train.open_validation(job, found_validation, runner)
        train.learn(job, runner)
        if job.plan.retraining and job.plan.retraining.nights:
            runner.run_step(SampleTimesStep(job))
        left_out = [at for at in job.load(Screening).faults if not job.plan.table.files[at].rows]
        parts = {at: part for at, part in enumerate(self._parts) if at not in left_out}
        if any(job.checksums[at] != choice.checksums[part] for at, part in parts.items()):
            raise InputError("An input file changed during the run. Run again once its writer has finished.")
        trained = judged_retraining(finished(job), job, self._sample(job.plan), held_out, runner.run_step)
        trained = train.validated(column_changes.with_dropped_notices(trained), held_out, job, runner)
        entries = (*choice.entries, *(trained.training.ledger[at] for at in parts))
        training = trained.training.replace(ledger=entries, snapshots=snapshots_of(parts.values(), choice.snapshots))
        return dataclasses.replace(trained, training=training)

    def quarantine(self, store: ModelStore, manifest: Manifest) -> Event | None:
        """Of the files that are broken, or that made the version worse."""
        plan, screening, gate = self._job.plan, self._job.load(Screening), manifest.training.gate
        new = self._positions(plan, self._choice.sorted_files.new)
        faults: dict[int, Fault] = {at: fault for at, (fault, _) in screening.faults.items() if at in new}
        reason = screening.reason_for(faults)
        # After a change of settings or columns, that is the likelier cause.
        is_by_rows = plan.builds_on_version and not (self._request.new_names or self._request.ignored)
        if gate and not gate.passed and not gate.blamed and is_by_rows:
            faults, reason = dict.fromkeys(new, "harm") | faults, f"{reason} {gate.reason}".strip()  # type: ignore[assignment]
        parts = {self._parts[at]: fault for at, fault in sorted(faults.items())}
        # A database's rows are read again until they are learnt.
        parts = {part: fault for part, fault in parts.items() if not is_database(part.path)}
        logged = (
            LoggedFile(checksum=self._choice.checksums[part], path=part.path, fault=parts[part]) for part in parts
        )
        return store.event("quarantine", reason=reason, files=tuple(logged)) if parts else None

    @cached_property
    def _parts(self) -> list[Part]:
        by_path = {part.path: part for part in self._choice.checksums}
        return [by_path[file.path] for file in self._job.plan.table.files]

    def _positions(self, plan: Plan, parts: Iterable[Part]) -> set[int]:
        paths = {part.path for part in parts}
        return {at for at, file in enumerate(plan.table.files) if file.path in paths}

    def _sample(self, plan: Plan) -> RowSample | None:
        assert plan.retraining
        new, folder = plan.retraining.new_files, self._job.path("screen")
        if not (any(plan.table.files[at].rows for at in new) and is_comparable(self._current, plan)):
            return None
        return sample_for(self._current, plan, new, folder, self._runner.run_step)

    def _plan_of(self, table: Table, settings: TrainSettings) -> Plan:
        current, request, choice = self._current, self._request, self._choice
        before, encoding = current.manifest.training, current.model.encoding
        retraining = Retraining(
            store=current.store.folder, version=current.version, start="afresh", new_files=(), judged_share=0
        )
        if request.is_full:
            is_retyped = "categorical" in request.changes
            plan = Plan.of(
                settings, table, [each.name for each in encoding.columns if each.is_categorical and not is_retyped]
            )
            if request.last is not None and settings.time is not None:
                plan = plan.within_last(request.last)
            learnt = ledger.relocated(before.ledger, choice.checksums)
            replacing = ledger.replacements(choice.sorted_files, learnt)
            retraining = retraining.replace(
                replacing_files=[at for at, file in enumerate(table.files) if file.path in replacing]
            )
            if before.blend and settings.time is None:
                numbers = {entry.path: entry.number for entry in learnt}
                last = max(numbers.values(), default=0) + 1
                retraining = retraining.replace(nights=[numbers.get(file.path, last) for file in table.files])
        else:
            settings = settings.among(table.fields)
            table = as_learnt(table, encoding, settings)
            plan = planned(table, encoding, before.replace(settings=settings), _features(current, settings))
            retraining = retraining.replace(
                start="regrow" if _can_regrow(current, plan) else "continue",
                rows_before=before.rows,
                skipped_before=before.skipped_rows,
                first_file_number=max((entry.number for entry in before.ledger), default=0) + 1,
            )
        new = sorted(self._positions(plan, [*choice.sorted_files.new, *choice.retried]))
        return plan.replace(retraining=retraining.replace(new_files=new))

    def _with_judged_share(self, plan: Plan) -> Plan:
        retraining = plan.retraining
        assert retraining
        if self._request.validation or plan.settings.gate_metric == "none" or not is_comparable(self._current, plan):
            return plan
        if replacing := [plan.table.files[at].path for at in retraining.replacing_files]:
            say(
                f"Version {retraining.version} may have learnt the rows of {listing(replacing, 3)}, so the two "
                "versions are not compared on them. To compare on other rows, pass --validation."
            )
        rows = sum(plan.table.files[at].rows for at in {*retraining.new_files} - {*retraining.replacing_files})
        share = min(_JUDGED_SHARE, _MOST_JUDGED_ROWS / rows) if rows >= _LEAST_ROWS_TO_JUDGE else 0
        return plan.replace(retraining=retraining.replace(judged_share=share))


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
