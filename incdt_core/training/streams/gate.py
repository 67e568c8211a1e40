"""Decides whether a stream's new version may become the current one.

Rows are scored before they are learnt, and screened in blocks as a night's files are. The versions that learn a broken
block are held, until the rows are calm again or have shown a real change.
"""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from incdt_core.models.model import Model
from incdt_core.quality.gate import STANDARD_ERRORS, Gate
from incdt_core.quality.losses import PairedLoss
from incdt_core.quality.pairing import paired_loss
from incdt_core.quality.screening import MOST_PERIODS, Finding, Observed, Screen, Signal, levels_of
from incdt_core.store.versions import ModelVersion
from incdt_schemas.arrays import Array
from incdt_schemas.columns.outcomes import targets_of
from incdt_schemas.errors import InputError
from incdt_schemas.records.manifest import Training
from incdt_schemas.records.quality import Fault, Level, Period, Verdict
from incdt_schemas.records.settings import TrainSettings

# Rows are judged in blocks, so that good ones cannot dilute bad ones.
_BLOCK_ROWS = 2000
_MOST_BLOCKS_A_UNIT = 4
_LEAST_CALM_ROWS = 500
_MOST_SCORES_A_BLOCK = 100_000
_MOST_WATCHED_COLUMNS = 16
# Neighbouring rows are alike, so what is usual comes from several blocks, and each look allows for many looks.
_BLOCKS_OF_A_LEVEL = 5
_LOOKS = 20


class Evidence(NamedTuple):
    """What a sample of a block's labelled rows says of two versions that had not learnt them."""

    version: int
    classes: tuple[str, ...]
    rows: int
    seen: Observed
    farthest: float
    # For the newest version while it is held: its loss against that of `version`, and its signal.
    challenger: int | None = None
    paired: PairedLoss | None = None
    signal: Signal | None = None


def evidence_of(
    stored: ModelVersion, challenger: ModelVersion | None, table: pa.Table, hashes: Array, scores: Array | None = None
) -> list[Evidence]:
    """A block at a time. `scores` are those of `stored`, if they are at hand."""
    model, training, label = stored.model, stored.manifest.training, stored.model.encoding.label
    if not table.num_rows or (not label.regression and np.count_nonzero(model.class_rows) < 2):
        return []
    tested = np.argsort(-model.tests_by_column, kind="stable")[: len(model.used_columns)]
    names = list(dict.fromkeys(name for at in tested for name in model.encoding.columns[at].sources))
    watched = [
        model.encoding.inputs[name] for name in names[:_MOST_WATCHED_COLUMNS] if not training.settings.drops(name)
    ]
    most, found = min(_BLOCK_ROWS, _MOST_SCORES_A_BLOCK // model.encoding.class_count + 1), []
    for block in np.array_split(
        np.arange(table.num_rows), np.clip(table.num_rows // _BLOCK_ROWS, 1, _MOST_BLOCKS_A_UNIT)
    ):
        taken = block[np.arange(count := min(len(block), most)) * len(block) // count]
        rows, farthest = table.take(taken), 0.0
        if label.regression:
            targets = targets_of(table[label.name].slice(block[0], len(block)), label.name)
            farthest = float(np.abs(targets - label.regression.middle).max())
        seen = Observed.of(model, training, rows, watched, None if scores is None else scores[taken])
        evidence = Evidence(stored.version, label.classes, len(block), seen, farthest)
        found.append(_challenged(evidence, stored, challenger, rows, hashes[taken]) if challenger else evidence)
    return found


def _challenged(
    evidence: Evidence, stored: ModelVersion, other: ModelVersion, rows: pa.Table, hashes: Array
) -> Evidence:
    training = stored.manifest.training
    try:
        paired = paired_loss(
            stored.model, other.model, rows, hashes, _metric(training.settings), training.settings.sampling_rates
        )
        seen = Observed.of(other.model, training, rows, ()).known(other.model)
    except InputError:
        # The rows were typed for the current version, and the other has taken a column in another kind.
        return evidence
    return evidence._replace(
        challenger=other.version, paired=paired, signal=Signal.of(other.model, seen, training.design_effect)
    )


def _metric(settings: TrainSettings) -> str:
    return "log_loss" if settings.gate_metric == "none" else settings.gate_metric


class StreamGate:
    """Its fields are replaced and never changed, so a shallow copy can try some evidence out."""

    def __init__(self, settings: TrainSettings, current: ModelVersion | None, first_judged: int = 0) -> None:
        """Evidence on versions before `first_judged` is dropped, unless it is on `current`."""
        self._settings, self._first_judged = settings, first_judged
        self._start = self._version = current.version if current else 0
        self._judged: tuple[Model, Training] | None = None
        self.periods: tuple[Period, ...] = ()
        self.levels: tuple[Level, ...] = ()
        self._has_record = False
        if current:
            training = current.manifest.training
            self._judged, self.periods, self.levels = (current.model, training), training.periods, training.levels
            # Whoever promotes a held version says that its past is no guide.
            self._has_record = not training.gate or training.gate.passed
        self._block: tuple[Evidence, ...] = ()
        self._calm: tuple[Observed, ...] = ()
        # The first fault that the versions since the current one have learnt, and the worst.
        self.alarm: Verdict | None = None
        self.fault: Fault = "harm"
        # In an alarm: the blocks since the last broken one, and whether they have shown that the trouble is over.
        self._trial: tuple[Evidence, ...] = ()
        self.is_calm = self.is_change = False
        # The first version that has learnt all the suspect rows. None until it is published.
        self._first_challenger: int | None = None

    def follow(self, model: Model, training: Training) -> None:
        """For a version that is not held."""
        self._judged = model, training

    def add(self, evidence: Evidence) -> bool | None:
        """Whether the open block, which this joins, is good. None while it stays open."""
        is_stale = evidence.version != self._start and evidence.version < self._first_judged
        if is_stale or self._judged is None or evidence.classes != self._judged[0].encoding.label.classes:
            return None
        model, training = self._judged
        self._version = evidence.version
        self._block = block = (*(each for each in self._block if each.classes == evidence.classes), evidence)
        seen, farthest = Observed.joined([each.seen for each in block]), max(each.farthest for each in block)
        record = training.replace(periods=self.periods, levels=self.levels)
        finding = Screen(model, record, self._version, has_record=self._has_record).finding(
            seen, farthest, tests=_LOOKS
        )
        if finding.fault:
            self._raise(finding, evidence)
            return False
        rows, self._trial = sum(each.rows for each in block), (*self._trial, evidence) if self.alarm else ()
        if rows < _BLOCK_ROWS and not (self.alarm and rows >= _LEAST_CALM_ROWS and finding.is_sound):
            return None
        self._block, self.is_calm = (), bool(self.alarm)
        if finding.period and not self.alarm:
            self.periods = (*self.periods, finding.period)[-MOST_PERIODS:]
            self._calm = (*self._calm, seen)[-_BLOCKS_OF_A_LEVEL:]
            self.levels = levels_of(model.encoding.label, Observed.joined(self._calm), self.levels, farthest)
        return True

    def trial(self) -> Verdict | None:
        """How a version that has learnt all the suspect rows did on the calm ones, where that could clear them."""
        first = self._first_challenger or math.inf
        paired = sum(
            (each.paired for each in self._trial if each.paired and (each.challenger or 0) >= first), PairedLoss.empty()
        )
        return self._gate.compared(paired) if paired.is_enough and self.fault == "lost the lead" else None

    def held(self, version: int) -> None:
        self._first_challenger = self._first_challenger or version

    def release(self) -> None:
        self.alarm, self._first_challenger, self._trial = None, None, ()
        self.is_calm = self.is_change = False

    @property
    def _gate(self) -> Gate:
        assert self._judged
        model = self._judged[0]
        metric = model.regression_loss.name if model.encoding.label.regression else _metric(self._settings)
        return Gate(self._version, metric, self._settings.gate_tolerance, "new rows")

    def _raise(self, finding: Finding, evidence: Evidence) -> None:
        assert finding.fault
        if not self.alarm or self.fault in ("lost the lead", "harm"):
            self.fault = finding.fault
        alarm = self.alarm or self._gate.saying(False, finding.reason).replace(collapse=finding.check)
        self.release()
        self.alarm, self._block = alarm, ()
        if evidence.signal and self.fault == "lost the lead":
            # A version that has learnt such rows predicts the next ones, which shuffled labels would not let it.
            margin = STANDARD_ERRORS * evidence.signal.error
            self.is_change = evidence.signal.value > max(finding.signal.value, 0) + margin
