"""Reads a retraining's new rows once more, and its validation rows, for the drift report and the gate."""

import functools
import operator
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa

from incdt_core.models.model import Model
from incdt_core.quality.drift import BinCounts
from incdt_core.quality.gate import NO_SCORE, FileScore, Gate, drift_reason, usual_lead
from incdt_core.quality.losses import (
    PairedLoss,
    as_sampled,
)
from incdt_core.quality.pairing import against_usual, paired_loss
from incdt_core.runtime.steps import Step
from incdt_core.training.tables.job import Retraining, TrainingJob
from incdt_core.training.tables.new_columns import column_faults
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import NO_LABEL
from incdt_schemas.errors import listing
from incdt_schemas.records.quality import Drift, Reference, Verdict
from incdt_schemas.records.record import Record
from incdt_schemas.sources.table import Slice, Table

JUDGING = "judging"
VALIDATION = "-validation"
_MOST_SCORES_AT_ONCE = 1_000_000


class Judgement(Record):
    drift: Drift | None
    # None where the gate is switched off.
    verdict: Verdict | None


class Task(NamedTuple):
    number: int
    is_validation: bool
    slices: list[Slice]


@dataclass
class Findings:
    paired: PairedLoss = field(default_factory=PairedLoss.empty)
    # By position in the table.
    scores: dict[int, FileScore] = field(default_factory=dict)
    # By whether their files were held back or rolled back before.
    bin_counts: dict[bool, BinCounts] = field(default_factory=dict)


@dataclass
class JudgeStep(Step[Task, Findings]):
    job: TrainingJob

    def is_done(self) -> bool:
        return self.job.has(Judgement)

    def tasks(self) -> list[Task]:
        table, new_files = self.job.plan.table, set(self._retraining.new_files)
        width = len(self.job.current.model.encoding.columns)
        tasks = [(False, [piece for piece in task if piece.file in new_files]) for task in table.tasks(width)]
        if self._validation and self._is_gated:
            tasks += [(True, task) for task in self._validation.tasks(width)]
        return [Task(number, *task) for number, task in enumerate(tasks) if task[1]]

    def run(self, task: Task) -> Findings:
        if task.is_validation:
            return self._on_validation(task.slices)
        findings = self._on_new_rows(task.slices)
        self.job.progress.mark(JUDGING, task.number, sum(len(piece.rows) for piece in task.slices))
        return findings

    def finish(self, results: list[Findings]) -> None:
        is_off = self.job.plan.settings.gate_metric == "none"
        verdict = None if is_off else self._verdict(results)
        if self._retraining.judges_kept_rows:
            # No file is new, so none has drifted and none is to blame.
            self.job.save(Judgement(drift=None, verdict=verdict and verdict.replace(blamed=())))
            return
        if self.job.plan.settings.on_drift == "hold" and (verdict is None or verdict.passed):
            verdict = self._drift_verdict(results) or verdict
        self.job.save(Judgement(drift=self._drift(results, (True, False)), verdict=verdict))

    def _drift(self, results: list[Findings], groups: Collection[bool]) -> Drift | None:
        counts = [counts for each in results for group, counts in each.bin_counts.items() if group in groups]
        if not (counts and self._reference):
            return None
        return functools.reduce(operator.add, counts).drift(self._reference, self._retraining.version)

    def _drift_verdict(self, results: list[Findings]) -> Verdict | None:
        """Files that were held back are measured apart, so that good days cannot dilute them."""
        for group in (True, False):
            if (drift := self._drift(results, [group])) and (reason := drift_reason(drift, self.job.current.model)):
                blamed = [self.job.checksums[at] for at in self._retraining.new_files if self._is_suspect(at) == group]
                return self._gate.saying(False, reason, blamed)
        return None

    def _is_suspect(self, file: int) -> bool:
        return self.job.checksums[file] in self._retraining.suspects

    @property
    def _gate(self) -> Gate:
        settings, version = self.job.plan.settings, self._retraining.version
        lead = usual_lead(self.job.current.model, self.job.current.manifest.training)
        return Gate(
            version,
            self.job.current.model.regression_loss.name if settings.task == "regression" else settings.gate_metric,
            settings.gate_tolerance,
            "validation" if self._validation else "kept rows" if self._retraining.judges_kept_rows else "new rows",
            lead,
        )

    def _verdict(self, results: list[Findings]) -> Verdict:
        gate, version = self._gate, self._retraining.version
        if self._unreadable:
            lost = listing(self._unreadable, 3)
            return gate.saying(False, f"It cannot be compared with version {version}, which needs {lost} as before.")
        scores: dict[str, FileScore] = {}
        for findings in results:
            for file, score in findings.scores.items():
                checksum = self.job.checksums[file]
                scores[checksum] = scores.get(checksum, NO_SCORE).joined(score)
        paired = sum((findings.paired for findings in results), PairedLoss.empty())
        return gate.verdict(paired, scores, set(self._retraining.suspects))

    def _on_new_rows(self, slices: list[Slice]) -> Findings:
        plan, current, findings = self.job.plan, self.job.current.model, Findings()
        label, rates = current.encoding.label, plan.settings.sampling_rates
        faults = column_faults(current.encoding, plan.table)
        columns = [column.name for column in current.encoding.columns if column.name not in faults]
        is_compared = self._is_gated and self._retraining.judged_share > 0
        read = [*columns, *(self._candidate.columns if is_compared else ())]
        for place, batch, is_labelled in self._batches(plan.table, slices, read):
            hashes, is_judged = plan.holdout_hashes(place, batch), plan.is_judged(place, batch)
            if not is_labelled.all():
                batch, hashes, is_judged = batch.filter(is_labelled), hashes[is_labelled], is_judged[is_labelled]
            if not batch.num_rows:
                continue
            probabilities = None if self._unreadable else current.scores(batch)
            if self._reference:
                counts = BinCounts.of(self._reference, current, batch.select([label.name, *columns]), probabilities)
                so_far = findings.bin_counts.get(group := self._is_suspect(place.file))
                findings.bin_counts[group] = so_far + counts if so_far else counts
            if probabilities is None or not self._is_gated:
                continue
            probabilities = as_sampled(probabilities, label, rates)
            score = against_usual(current, probabilities, batch, hashes)
            findings.scores[place.file] = findings.scores.get(place.file, NO_SCORE).joined(score)
            if is_compared and is_judged.any():
                findings.paired += self._paired(
                    batch.filter(is_judged), probabilities[is_judged], hashes[is_judged], rates
                )
        return findings

    def _on_validation(self, slices: list[Slice]) -> Findings:
        assert self._validation
        current, findings = self.job.current.model, Findings()
        for place, batch, _ in self._batches(self._validation, slices, [*current.columns, *self._candidate.columns]):
            hashes = self.job.plan.holdout_hashes(place, batch)
            findings.paired += self._paired(batch, current.scores(batch), hashes, rates={})
        return findings

    def _paired(self, batch: pa.RecordBatch, of_current: Array, hashes: Array, rates: dict[str, float]) -> PairedLoss:
        metric = self.job.plan.settings.gate_metric
        return paired_loss(self.job.current.model, self._candidate, batch, of_current, hashes, metric, rates)

    def _batches(
        self, table: Table, slices: list[Slice], columns: list[str]
    ) -> Iterator[tuple[Slice, pa.RecordBatch, Array]]:
        """With each, which of its rows have a label."""
        label, id_name = self.job.survey.label, self.job.plan.settings.id
        ids = [id_name] if id_name in table.fields and id_name not in table.conflicts else []
        ids += [name for name in label.columns[1:] if name in table.fields]
        most_rows = _MOST_SCORES_AT_ONCE // len(label.classes)
        for (file, rows), whole in table.read(slices, [label.name, *ids, *columns]):
            for start in range(0, len(rows), most_rows):
                batch = whole.slice(start, most_rows)
                yield Slice(file, rows[start : start + most_rows]), batch, label.positions(batch.column(0)) != NO_LABEL

    @property
    def _retraining(self) -> Retraining:
        assert self.job.plan.retraining
        return self.job.plan.retraining

    @property
    def _is_gated(self) -> bool:
        return self.job.plan.settings.gate_metric != "none" and not self._unreadable

    @cached_property
    def _unreadable(self) -> list[str]:
        """Columns that the current version tests and the rows no longer offer, which only --full allows."""
        model = self.job.current.model
        tables = filter(None, [self.job.plan.table, self._validation])
        faulty = {name for table in tables for name in column_faults(model.encoding, table)}
        return [name for name in model.columns if name in faulty]

    @cached_property
    def _validation(self) -> Table | None:
        return self.job.load(Table, VALIDATION) if self.job.has(Table, VALIDATION) else None

    @cached_property
    def _reference(self) -> Reference | None:
        return self.job.load(Reference) if self.job.has(Reference) else None

    @cached_property
    def _candidate(self) -> Model:
        return self.job.load_candidate()
