"""A retraining that has files to learn: it screens them, learns the good ones, and judges the result."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from incdt_core.features.category_counts import CATEGORY_COUNTS_FILE
from incdt_core.features.derived.candidates import has_many_values
from incdt_core.learners.registry import learner_type
from incdt_core.quality.gate import metric_of
from incdt_core.rows.reservoir import RESERVOIR_FILE, Reservoir
from incdt_core.store import column_changes, ledger
from incdt_core.store.versions import ModelStore, ModelVersion, Trained
from incdt_core.training.in_order.online_learner import OnlineLearner
from incdt_core.training.in_order.schedule import is_regrouping_due
from incdt_core.training.tables.gating import judged_retraining, sample_for
from incdt_core.training.tables.in_process import finished, train_frame
from incdt_core.training.tables.job import Plan, Retraining, TrainingJob
from incdt_core.training.tables.judging import Judge, Screening, is_comparable
from incdt_core.training.tables.new_columns import planned
from incdt_core.training.tables.row_sample import RowSample, SampleTimesStep
from incdt_pipelines.console import say
from incdt_pipelines.jobs import train
from incdt_pipelines.jobs.input_table import open_table
from incdt_pipelines.jobs.new_files import Choice, refuse_compacted, refuse_learnt_without_files
from incdt_pipelines.jobs.runner import Runner
from incdt_pipelines.jobs.work_folders import RunFolder
from incdt_schemas.columns.values import Kind
from incdt_schemas.errors import InputError, listing, quoted, suggestion
from incdt_schemas.records.manifest import Event, LoggedFile, Manifest
from incdt_schemas.records.quality import Fault, NightLoss
from incdt_schemas.records.reservoir_size import ReservoirSize
from incdt_schemas.records.settings import ReadSettings, TrainSettings, rejoined
from incdt_schemas.sources.databases.source import is_database
from incdt_schemas.sources.examining import as_learnt
from incdt_schemas.sources.expected import Expected
from incdt_schemas.sources.inputs import Inputs
from incdt_schemas.sources.lakes.snapshots import snapshots_of
from incdt_schemas.sources.source import Part
from incdt_schemas.sources.table import Table

_JUDGED_SHARE = 0.2
_MOST_JUDGED_ROWS = 200_000
_LEAST_ROWS_TO_JUDGE = 100
_GROWTH_WORTH_REGROWING = 0.04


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


class Night:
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
            if not (self._request.is_full or self._request.rows_are_new):
                refuse_learnt_without_files(self._current, sample, sum(file_rows))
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

    def loss(self) -> NightLoss | None:
        period, model = self._job.load(Screening).period, self._current.model
        if period is None:
            return None
        measured = period.model_dump(exclude={"signal"})
        return NightLoss(label=model.encoding.label.name, metric=metric_of(model), **measured)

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
                settings,
                table,
                [each.name for each in encoding.inputs.values() if each.is_categorical and not is_retyped],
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
    return list(current.model.encoding.inputs)


def _can_regrow(current: ModelVersion, plan: Plan) -> bool:
    """Growing again keeps a small first day from fixing the top of the tree for ever."""
    rows, inputs = current.manifest.training.rows, current.model.encoding.inputs.values()
    if not plan.rounds_learner or rows >= plan.head_rows:
        return False
    has_statistics = plan.settings.derives and any(map(has_many_values, inputs))
    # A learner with a pool starts again by itself, but from the label statistics that each row had on its own night.
    has_grown = plan.table.rows >= _GROWTH_WORTH_REGROWING * rows or is_regrouping_due(rows, rows + plan.table.rows)
    if plan.rounds_learner.takes_head(continues=True) and not (has_statistics and has_grown):
        return False
    if plan.settings.id and (has_statistics or CATEGORY_COUNTS_FILE in current.manifest.checksums):
        # The reservoir holds no ids, so one customer's rows would have a say in each other's groups.
        return False
    stored = current.store.read_optional(current.manifest, RESERVOIR_FILE)
    return Reservoir.from_bytes(ReservoirSize(), stored).holds_all(rows)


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


def _expected(settings: TrainSettings, current: ModelVersion, request: Request) -> Expected:
    """In a text file, what the model learnt as text stays text, even on a day when it looks like numbers."""
    overrides = {key: value for key, value in request.changes.items() if key in ReadSettings.model_fields}
    expected = Expected.of(settings, current.model.encoding, overrides)
    if not request.is_full:
        return expected
    # Starting afresh, any other column may take a new kind.
    kinds = {name: kind if kind is Kind.CATEGORY else Kind.EMPTY for name, kind in expected.kinds.items()}
    return dataclasses.replace(expected, kinds=kinds)
