"""Decides whether a retrained version may become the current one."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from incdt_core.models.model import Model
from incdt_core.quality.losses import PairedLoss, class_shares
from incdt_schemas.columns.values import Kind
from incdt_schemas.errors import quoted
from incdt_schemas.records.manifest import Training
from incdt_schemas.records.quality import Check, CurvePoint, Drift, JudgedOn, Verdict

STANDARD_ERRORS = 3
# The key of a version's metrics for the lead that a stream's versions have had lately.
STREAM_LEAD = "stream_lead"
METRIC_NAMES = {"log_loss": "log loss", "brier": "Brier score", "error": "error rate"}
_REGRESSION_LOSS_NAMES = {"squared": "squared error", "poisson": "Poisson deviance", "quantile": "quantile loss"}
_REGRESSION_LOSS_NAMES |= {"tweedie": "Tweedie deviance", "gamma": "gamma deviance"}
METRIC_NAMES |= _REGRESSION_LOSS_NAMES
# A score has collapsed when it has lost this much of its usual lead over the class shares.
_COLLAPSE_SHARE = 0.5
_RECORD_ROWS = 10_000
_LEAST_RENAMED_ROWS = 30


class FileScore(NamedTuple):
    """How the current version did on one new file, against always giving its class shares."""

    loss: PairedLoss
    # Rows of classes that the version does not know, which `loss` leaves out.
    unknown_rows: int
    # For regression: the loss by itself.
    alone: PairedLoss = PairedLoss.empty()

    def joined(self, other: "FileScore") -> "FileScore":
        return FileScore(self.loss + other.loss, self.unknown_rows + other.unknown_rows, self.alone + other.alone)


class Lead(NamedTuple):
    """How far the loss has lain below that of the usual score, which is the baseline, and on how many rows."""

    lead: float
    rows: int
    # Only regression needs it.
    baseline: float = 0.0


NO_SCORE = FileScore(PairedLoss.empty(), 0)


def usual_lead(model: Model, training: Training) -> Lead | None:
    """How far a version's loss lay below that of its class shares lately, and on how many rows."""
    if STREAM_LEAD in training.metrics:
        return Lead(*training.metrics[STREAM_LEAD])
    return _lead_on_curve(training.curve) or _apparent_lead(model, training.rows)


def _lead_on_curve(curve: Sequence[CurvePoint]) -> Lead | None:
    lead, rows = 0.0, 0
    for point in reversed(curve):
        # A model of half the rows is another model.
        if rows >= _RECORD_ROWS or 2 * point.rows < curve[-1].rows:
            break
        lead += point.scored_rows * (point.prior_log_loss - (point.bounded_log_loss or point.log_loss))
        rows += point.scored_rows
        # Trials share their scored rows.
        if point.method == "trial":
            break
    return Lead(lead / rows, rows, curve[-1].prior_log_loss) if rows else None


def _apparent_lead(model: Model, rows: int) -> Lead | None:
    """For a version with no curve: half of the lead that its leaves show on the rows that they learnt.

    None for a model whose leaves say nothing of how it does on other rows.
    """
    counts = model.leaf_rows
    if counts is None or not counts.any():
        return None
    shares = class_shares(model.class_rows)
    # From the counts, since the stored probabilities may be corrected for downsampling.
    smoothed = (counts + shares) / (counts.sum(axis=1, keepdims=True) + 1)
    return Lead(float((counts * np.log(smoothed / shares)).sum() / counts.sum()) / 2, rows)


def drift_reason(drift: Drift, model: Model) -> str | None:
    """Names the largest of the large shifts that can move a score. Dates are left out, since they always drift."""
    used = (model.encoding.columns[position] for position in model.used_columns)
    watched = {column.name for column in used if column.kind not in (Kind.DATE, Kind.TIMESTAMP)}
    shifts = [(f"Column {quoted(each.before.name)}", each) for each in drift.columns if each.before.name in watched]
    for name, shift in [*shifts, ("The label", drift.classes), ("The score", drift.scores)]:
        if shift and shift.level == "large":
            return f"{name} has drifted far in {drift.rows:,} new rows (PSI {shift.psi:.2f}), and on_drift is hold."
    return None


@dataclass(frozen=True)
class Gate:
    version: int
    metric: str
    tolerance: float
    judged_on: JudgedOn
    lead: Lead | None

    def verdict(self, paired: PairedLoss, scores: Mapping[str, FileScore], suspects: Collection[str]) -> Verdict:
        """`scores` are by checksum. `suspects` were blamed before, and good files must not dilute them now."""
        comparison = self._comparison(paired)
        groups = [[name for name in scores if (name in suspects) == is_suspect] for is_suspect in (True, False)]
        collapsed = [group for group in groups if self._has_collapsed(_total(scores[name] for name in group))]
        if collapsed:
            blamed = [
                name
                for group in collapsed
                for name in [name for name in group if self._has_collapsed(scores[name])] or group
            ]
            score = _total(scores[name] for name in blamed)
            collapse = self._collapse(score)
            return self.saying(False, self._collapse_reason(score, collapse), blamed).replace(
                comparison=comparison, collapse=collapse
            )
        passed = comparison is None or comparison.passed
        return self.saying(passed, self._comparison_reason(comparison), () if passed else scores).replace(
            comparison=comparison, collapse=self._collapse(_total(scores.values()))
        )

    def saying(self, passed: bool, reason: str, blamed: Iterable[str] = ()) -> Verdict:
        return Verdict(
            passed=passed,
            reason=reason,
            against_version=self.version,
            metric=self.metric,
            tolerance=self.tolerance,
            judged_on=self.judged_on,
            blamed=tuple(blamed),
        )

    def _comparison(self, paired: PairedLoss) -> Check | None:
        if not paired.is_enough:
            return None
        return _check(paired, paired.baseline, self.tolerance * paired.baseline, paired.standard_error)

    def _collapse(self, score: FileScore) -> Check | None:
        paired = score.loss
        if self.lead is None or not paired.is_enough:
            return None
        lead, lead_rows, usual_baseline = self.lead
        # Targets in another unit leave the lead as large as ever, beside a loss that dwarfs it.
        if score.alone.is_enough and -paired.excess * usual_baseline < _COLLAPSE_SHARE * lead * paired.baseline:
            soared = _check(score.alone, usual_baseline - lead, usual_baseline + lead, score.alone.standard_error)
            if lead > 0 and not soared.passed:
                return soared
        allowed = max(_COLLAPSE_SHARE * abs(lead), self.tolerance * paired.baseline)
        # The usual lead was measured too, and has an error of its own.
        error = paired.standard_error * math.sqrt(1 + paired.rows / lead_rows)
        return _check(paired, paired.baseline - lead, allowed, error)

    def _has_collapsed(self, score: FileScore) -> bool:
        check = self._collapse(score)
        return _has_other_classes(score) or (check is not None and not check.passed)

    def _collapse_reason(self, score: FileScore, check: Check | None) -> str:
        if check is None or _has_other_classes(score):
            return (
                f"Version {self.version} knows none of the classes in {score.unknown_rows:,} new rows, "
                "so the label's values may have been renamed."
            )
        return (
            f"Version {self.version}'s performance collapsed on {check.rows:,} new rows, so they may be faulty: its "
            f"{_REGRESSION_LOSS_NAMES.get(self.metric, 'log loss')} is "
            f"{check.loss:.4f} where {check.expected:.4f} was expected, and {_limit(check):.4f} is the limit."
        )

    def _comparison_reason(self, check: Check | None) -> str:
        rows = "validation rows" if self.judged_on == "validation" else self.judged_on
        if check is None:
            return f"There were too few {rows} to compare the new version with version {self.version}."
        return (
            f"The new version's {METRIC_NAMES[self.metric]} on {check.rows:,} {rows} is {check.loss:.4f}, and version "
            f"{self.version}'s is {check.expected:.4f}. Up to {_limit(check):.4f} passes, which allows "
            f"{100 * self.tolerance:g}% plus {STANDARD_ERRORS} standard errors."
        )


def _has_other_classes(score: FileScore) -> bool:
    return score.unknown_rows >= _LEAST_RENAMED_ROWS and not score.loss.rows


def _total(scores: Iterable[FileScore]) -> FileScore:
    total = NO_SCORE
    for score in scores:
        total = total.joined(score)
    return total


def _limit(check: Check) -> float:
    return check.expected + check.allowed + STANDARD_ERRORS * check.standard_error


def _check(paired: PairedLoss, expected: float, allowed: float, error: float) -> Check:
    loss = paired.baseline + paired.excess
    check = Check(rows=paired.rows, loss=loss, expected=expected, allowed=allowed, standard_error=error, passed=True)
    return check.replace(passed=loss <= _limit(check))
