"""Decides whether a stream's new version may become the current one.

Rows are scored before they are learnt, so each one tests the current version. If its score collapses on them, the
versions that learn them are suspect. They are held until a later one has matched the current version on calm rows.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from incdt_core.models.model import Model
from incdt_core.quality.gate import NO_SCORE, FileScore, Gate, Lead, usual_lead
from incdt_core.quality.losses import PairedLoss, as_sampled
from incdt_core.quality.pairing import against_usual, paired_loss
from incdt_core.store.versions import ModelVersion
from incdt_schemas.arrays import Array
from incdt_schemas.errors import InputError
from incdt_schemas.records.quality import Verdict
from incdt_schemas.records.settings import TrainSettings

# Rows are judged in blocks, so that good ones cannot dilute bad ones.
_BLOCK_ROWS = 2000
_LEAST_ROWS = 500
_RECORD_ROWS = 20_000
_MOST_SCORES_AT_ONCE = 1_000_000


class Evidence(NamedTuple):
    """What some labelled rows say of two versions that had not learnt them."""

    version: int
    score: FileScore
    # The newest version while it is held, and its loss against that of `version`.
    challenger: int | None
    paired: PairedLoss


def evidence_of(
    stored: ModelVersion, challenger: ModelVersion | None, table: pa.Table, hashes: Array, scores: Array | None = None
) -> list[Evidence]:
    """A block at a time. `scores` are those of `stored`, if they are at hand."""
    model, settings, found = stored.model, stored.manifest.training.settings, []
    if not model.encoding.label.regression and np.count_nonzero(model.class_rows) < 2:
        return []
    step = max(min(max(_BLOCK_ROWS, table.num_rows // 16), _MOST_SCORES_AT_ONCE // model.encoding.class_count), 1)
    for start in range(0, table.num_rows, step):
        rows, own_hashes = table.slice(start, step), hashes[start : start + step]
        own = model.scores(rows) if scores is None else scores[start : start + step]
        own = as_sampled(own, model.encoding.label, settings.sampling_rates)
        paired = _paired(model, challenger.model, rows, own, own_hashes, settings) if challenger else PairedLoss.empty()
        score = against_usual(model, own, rows, own_hashes)
        found.append(Evidence(stored.version, score, challenger.version if challenger else None, paired))
    return found


def _paired(
    current: Model, challenger: Model, rows: pa.Table, scores: Array, hashes: Array, settings: TrainSettings
) -> PairedLoss:
    metric = "log_loss" if settings.gate_metric == "none" else settings.gate_metric
    try:
        return paired_loss(current, challenger, rows, scores, hashes, metric, settings.sampling_rates)
    except InputError:
        # The rows were typed for the current version, and the other has taken a column in another kind.
        return PairedLoss.empty()


class StreamGate:
    def __init__(self, settings: TrainSettings, current: ModelVersion | None, first_judged: int = 0) -> None:
        """Evidence on versions before `first_judged` is dropped, unless it is on `current`."""
        self._settings, self._first_judged = settings, first_judged
        self._start = self._version = current.version if current else 0
        self._metric: str = "log_loss" if settings.gate_metric == "none" else settings.gate_metric
        self.lead = usual_lead(current.model, current.manifest.training) if current else None
        if current:
            self.follow(current.model)
        self._block = NO_SCORE
        # The collapse that the versions since the current one have learnt.
        self.alarm: Verdict | None = None
        # The first version that has learnt all the suspect rows. None until it is published.
        self._first_challenger: int | None = None
        self._paired = self._open_paired = PairedLoss.empty()

    def follow(self, model: Model) -> None:
        if model.encoding.label.regression:
            self._metric = model.regression_loss.name

    def add(self, evidence: Evidence) -> None:
        if evidence.version != self._start and evidence.version < self._first_judged:
            return
        self._version, self._block = evidence.version, self._block.joined(evidence.score)
        if self._first_challenger is not None and (evidence.challenger or 0) >= self._first_challenger:
            self._open_paired += evidence.paired
        if self._block_rows >= _BLOCK_ROWS and not self._notice_collapse():
            if not self.alarm:
                self._remember(self._block.loss)
            self._paired += self._open_paired
            self._block, self._open_paired = NO_SCORE, PairedLoss.empty()

    def trial(self) -> Verdict | None:
        """Before a version is published: how a suspect version did on calm rows, once there are enough of those."""
        self._notice_collapse()
        paired = self._paired + self._open_paired
        if not self.alarm or paired.rows < _LEAST_ROWS or not paired.is_enough:
            return None
        return self._gate.verdict(paired, {}, ())

    def held(self, version: int) -> None:
        self._first_challenger = self._first_challenger or version

    def release(self) -> None:
        self.alarm = self._first_challenger = None
        self._paired = self._open_paired = PairedLoss.empty()

    @property
    def _block_rows(self) -> int:
        return self._block.loss.rows + self._block.unknown_rows

    @property
    def _gate(self) -> Gate:
        # A version that has no lead has none to lose.
        lead = self.lead if self.lead and self.lead.lead > 0 else None
        return Gate(self._version, self._metric, self._settings.gate_tolerance, "new rows", lead)

    def _notice_collapse(self) -> bool:
        verdict = self._gate.verdict(PairedLoss.empty(), {"": self._block}, ())
        if verdict.passed:
            return False
        first = self.alarm
        self.release()
        self.alarm, self._block = first or verdict.replace(blamed=()), NO_SCORE
        return True

    def _remember(self, loss: PairedLoss) -> None:
        if loss.rows:
            usual = self.lead or Lead(0.0, 0, 0.0)
            rows = max(min(usual.rows + loss.rows, _RECORD_ROWS), loss.rows)
            share = loss.rows / rows
            lead, baseline = usual.lead * (1 - share) - loss.excess * share, usual.baseline * (1 - share)
            self.lead = Lead(lead, rows, baseline + loss.baseline * share)
