"""The gate for a table: which of its new files are broken, and whether the version that learnt the others is worse."""

import collections
from collections.abc import Collection, Iterable
from functools import cached_property

import numpy as np
from pydantic import Field

from incdt_core.learners.protocols import Setup
from incdt_core.models.model import Model
from incdt_core.quality.drift import BinCounts
from incdt_core.quality.gate import STANDARD_ERRORS, Gate, drift_reason, usual_lead
from incdt_core.quality.losses import PairedLoss, judged_losses
from incdt_core.quality.pairing import paired_loss, paired_scores
from incdt_core.quality.screening import Finding, Observed, Screen, Signal
from incdt_core.rows.recent_rows import RECENT_ROWS_FILE
from incdt_core.rows.reservoir import RESERVOIR_FILE
from incdt_core.store.publishing import as_learnt, memory_of
from incdt_core.store.stream_log import STREAM_METRICS
from incdt_core.store.versions import ModelVersion, Trained
from incdt_core.training.tables.job import Plan
from incdt_core.training.tables.later_rows import TrainFrame, model_of_sample
from incdt_core.training.tables.new_columns import column_faults
from incdt_core.training.tables.result import with_reference
from incdt_core.training.tables.row_sample import RowSample
from incdt_schemas.arrays import Array
from incdt_schemas.columns.times import times_of
from incdt_schemas.errors import listing
from incdt_schemas.records.manifest import Event, Training
from incdt_schemas.records.quality import Check, Drift, Fault, JudgedOn, Period, Reference, Verdict
from incdt_schemas.records.record import Record
from incdt_schemas.sources.databases.source import is_database

_MOST_REASONS = 3
_LEAST_OLDEST_ROWS = 200
_MOST_SCREENED_ROWS = 30_000
_MOST_SCORES_AT_ONCE = 2_000_000


class Screening(Record):
    """By the files' positions in the table."""

    faults: dict[int, tuple[Fault, str]] = Field(default_factory=dict)
    # Whether the rows that will be learnt follow other rules than those before them.
    is_change: bool = False
    # Whether a person has vouched for the files.
    is_accepted: bool = False
    # These speak of the rows that will be learnt.
    collapse: Check | None = None
    period: Period | None = None
    drift: Drift | None = None

    def reason_for(self, files: Iterable[int]) -> str:
        return " ".join(list(dict.fromkeys(self.faults[at][1] for at in files))[:_MOST_REASONS])


def is_comparable(current: ModelVersion, plan: Plan) -> bool:
    return plan.settings.predicts_as(current.manifest.training.settings)


class Judge:
    def __init__(self, current: ModelVersion, plan: Plan) -> None:
        self._current, self._plan = current, plan
        self._model = current.model
        self._faulty = column_faults(self._model.encoding, plan.table)
        # Columns that the current version tests and the rows no longer offer, which only a fresh start allows.
        self.unreadable = [name for name in self._model.columns if name in self._faulty]
        self._scored: tuple[RowSample, Array] | None = None

    @cached_property
    def training(self) -> Training:
        """The current version's. A stream measures no histograms, but they can be made from the rows that it kept."""
        store, manifest = self._current.store, self._current.manifest
        stored = manifest.training
        if stored.reference and stored.levels and STREAM_METRICS not in stored.metrics:
            return stored
        found = {name: store.read_optional(manifest, name) for name in (RESERVOIR_FILE, RECENT_ROWS_FILE)}
        made = with_reference(Trained(self._model, stored, {}, {name: rows for name, rows in found.items() if rows}))
        return made.replace(reference=made.reference or stored.reference, levels=stored.levels or made.levels)

    def screened(self, sample: RowSample, retried: Collection[int], train: TrainFrame) -> Screening:
        """`retried` are files from the quarantine. They come out if they pass now, or if the new ones bear them out."""
        settings, tonight = self._plan.settings, set(np.unique(sample.files).tolist()) - set(retried)
        is_gated = settings.gate_metric != "none" and not self.unreadable
        findings = self._findings(sample, tonight, set(retried)) if is_gated else {}
        lost = [file for file, finding in findings.items() if finding.fault == "lost the lead"]
        is_change = self._bears_out(sample.fair_part({*lost} - tonight), sample.fair_part({*lost} & tonight), train)
        for file in (file for file in lost if self._is_read_again(file)):
            rows = sample.fair_part([file])
            is_change |= self._bears_out(rows.take(is_older := self._oldest(rows, 1 / 2)), rows.take(~is_older), train)
        faults = {
            file: (each.fault, each.reason)
            for file, each in findings.items()
            if each.fault and not (is_change and file in lost)
        }
        learnt = sample.fair_part(({*tonight, *retried} - faults.keys()) or tonight)
        whole = self._finding(learnt) if learnt.table.num_rows and not self.unreadable else Finding()
        reference = self.training.reference
        drift = self._drift(learnt, reference) if reference and learnt else None
        if drift and settings.on_drift == "hold" and (reason := drift_reason(drift, self._model)):
            faults = dict.fromkeys([*tonight, *retried], ("drift", reason)) | faults
        is_change |= bool(tonight) and {*tonight, *retried} <= faults.keys()
        return Screening(faults=faults, is_change=is_change, collapse=whole.check, period=whole.period, drift=drift)

    def gate(self, judged_on: JudgedOn) -> Gate:
        settings = self._plan.settings
        metric = self._model.regression_loss.name if settings.task == "regression" else settings.gate_metric
        return Gate(self._current.version, metric, settings.gate_tolerance, judged_on)

    def on_rows(self, candidate: Model, trained: Trained, rows: RowSample, judged_on: JudgedOn) -> Verdict:
        """Neither the current version nor `candidate` has learnt them."""
        settings = self._plan.settings
        rates = {} if judged_on == "validation" else settings.sampling_rates
        rows = self._thinned(rows, _MOST_SCORES_AT_ONCE)
        paired = paired_loss(self._model, candidate, rows.table, rows.hashes, settings.gate_metric, rates)
        # A version that knows a customer by heart does better on that customer than its worth.
        repeats = judged_on == "new rows" and any(each.cause == "repeated_id" for each in trained.training.notices)
        trials = [point.log_loss for point in self.training.curve if point.method == "trial"]
        least = trials[-1] if repeats and trials and settings.gate_metric == "log_loss" else 0.0
        return self.gate(judged_on).compared(paired, least_expected=least)

    def on_kept_rows(self, candidate: Model) -> Verdict | None:
        """For a day that is too small to spare rows. None where the current version has kept none."""
        settings = self._plan.settings
        memory = memory_of(self._current.store.trained(self._current.manifest))
        if memory is None or candidate.encoding.label.classes != memory.encoding.label.classes:
            return None
        rows = memory.kept.take(np.arange(len(memory.kept.ranks))[-_MOST_SCREENED_ROWS:])
        models = [as_learnt(each, settings) for each in (self._model, candidate)]
        values = (
            rows.under(memory.encoding, each.encoding).values(each.encoding)[each.used_columns] for each in models
        )
        before, after = (model.score_values(each) for model, each in zip(models, values, strict=True))
        labelled = rows.truths(memory.encoding), rows.outcomes[:, 1], rows.folds.astype(np.uint64)
        paired = paired_scores(self._model, after, before, *labelled, settings.gate_metric)
        lead = paired_scores(
            self._model, np.tile(self._model.usual, (len(before), 1)), before, *labelled, settings.gate_metric
        )
        # Either version may know these rows by heart, so only the loss of half of the lead counts.
        return self.gate("kept rows").compared(paired, allowed=lead.excess / 2) if paired.is_enough else None

    def unjudged(self) -> Verdict:
        return self.gate("new rows").compared(PairedLoss.empty())

    def on_own_holdouts(self, trained: Trained) -> Verdict:
        before, after = usual_lead(self._model, self.training), usual_lead(trained.model, trained.training)
        return self.gate("own holdouts").by_leads(before, after)

    def objection(self, candidate: Model) -> Verdict | None:
        """What holds a version back whatever its loss."""
        version, lead = self._current.version, usual_lead(self._model, self.training)
        if self.unreadable:
            reason = (
                f"It cannot be compared with version {version}, which needs {listing(self.unreadable, 3)} as before."
            )
        elif self._model.columns and not candidate.columns and lead and lead.is_clear:
            reason = f"The new version gives every row the same score, where version {version} has a lead over that."
        else:
            return None
        return self.gate("new rows").saying(False, reason)

    def _findings(self, sample: RowSample, tonight: set[int], retried: set[int]) -> dict[int, Finding]:
        """Of the broken files. Each is judged alone, and then the new ones together, since small ones show little."""
        by_file = {file: self._thinned(sample.take(sample.files == file)) for file in sorted(tonight | retried)}
        seen = {file: self._observed(rows) for file, rows in by_file.items() if rows.table.num_rows}
        by_nature = self._partitioning([seen[file] for file in tonight])
        label = self._model.encoding.label
        findings = {
            file: self._screen.finding(each, by_file[file].farthest(label), by_nature, tests=len(seen))
            for file, each in seen.items()
        }
        for file in (file for file in seen if self._is_read_again(file)):
            # The rows of a night that was held back come again, and later ones must not hide them.
            rows, share = by_file[file], 1 / 2
            while not findings[file].fault and share * rows.table.num_rows >= _LEAST_OLDEST_ROWS:
                findings[file], share = self._finding(rows.take(self._oldest(rows, share))), share / 2
        rest = [file for file in tonight if not findings[file].fault]
        if len(rest) > 1 and (together := self._finding(sample.fair_part(rest))).fault:
            findings |= dict.fromkeys([file for file in rest if not findings[file].is_sound] or rest, together)
        # A small file would get out by chance, if it only had to show no fault.
        findings |= {
            file: Finding("harm")
            for file in retried & seen.keys()
            if not (findings[file].fault or findings[file].is_sound)
        }
        return {file: finding for file, finding in findings.items() if finding.fault}

    def _is_read_again(self, file: int) -> bool:
        path = self._plan.table.files[file].path
        is_timed = is_database(path) and self._plan.settings.time is not None
        return is_timed and any(each.path == path for event in self._holds for each in event.files)

    @cached_property
    def _holds(self) -> list[Event]:
        return [event for event in self._current.store.events() if event.action == "hold"]

    def _oldest(self, rows: RowSample, share: float) -> Array:
        name = str(self._plan.settings.time)
        times = times_of(rows.table[name], name)
        return times <= np.sort(times)[int((len(times) - 1) * share)]

    def _partitioning(self, by_file: list[Observed]) -> set[str]:
        """The label or the columns that have one value in most of the files, and not the same one."""
        firsts: dict[str, list[float]] = collections.defaultdict(list)
        for seen in by_file:
            for name, values in (seen.values | {self._plan.settings.label: seen.truths}).items():
                if len(distinct := np.unique(values)) == 1:
                    firsts[name].append(distinct[0])
        return {name for name, each in firsts.items() if 2 * len(each) > len(by_file) and len(np.unique(each)) > 1}

    def _bears_out(self, earlier: RowSample, later: RowSample, train: TrainFrame) -> bool:
        """Whether a model of the earlier rows predicts the later ones better than the current version does."""
        if not (earlier.table.num_rows and later.table.num_rows):
            return False
        setup, later = Setup(self._model.encoding, self._plan.settings), self._thinned(later)
        signals, losses = [], []
        for model in self._model, model_of_sample(self._thinned(earlier).table, setup, train):
            seen = Observed.of(model, self.training, later.table, ()).known(model)
            signals.append(Signal.of(model, seen, self.training.design_effect))
            losses.append(judged_losses(model, seen.scores, seen.truths, seen.weights)[:, 0].sum())
        # Targets of another size keep their ranks, so there the loss must tell.
        if self._model.encoding.label.regression and 2 * losses[1] < losses[0]:
            return signals[1].value > max(signals[0].value / 2, STANDARD_ERRORS * signals[1].error)
        return signals[1].value > max(signals[0].value, 0) + STANDARD_ERRORS * signals[1].error

    def _finding(self, rows: RowSample) -> Finding:
        return self._screen.finding(self._observed(self._thinned(rows)), rows.farthest(self._model.encoding.label))

    def _observed(self, rows: RowSample) -> Observed:
        watched = [column for column in self._model.used_inputs if not self._plan.settings.drops(column.name)]
        return Observed.of(self._model, self.training, rows.table, watched, self._scores(rows))

    def _scores(self, rows: RowSample) -> Array:
        """On a night of one file, the file, the night and its drift all ask for the same rows."""
        if not (self._scored and self._scored[0].has_rows_of(rows)):
            self._scored = rows, self._model.scores(rows.table)
        return self._scored[1]

    def _thinned(self, rows: RowSample, most: int = _MOST_SCREENED_ROWS) -> RowSample:
        most = min(most, _MOST_SCORES_AT_ONCE // self._model.encoding.class_count)
        ranks: Array = rows.ranks
        return rows.take(ranks < np.partition(ranks, most)[most]) if len(ranks) > most else rows

    def _drift(self, rows: RowSample, reference: Reference) -> Drift:
        encoding, table = self._model.encoding, self._thinned(rows, _MOST_SCORES_AT_ONCE).table
        columns = [name for name in encoding.inputs if name not in self._faulty]
        scores = None if self.unreadable else self._scores(self._thinned(rows))
        counts = BinCounts.of(reference, self._model, table.select([encoding.label.name, *columns]), scores)
        return counts.drift(reference, self._current.version)

    @cached_property
    def _screen(self) -> Screen:
        return Screen(self._model, self.training, self._current.version)
