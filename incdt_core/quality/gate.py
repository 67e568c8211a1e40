"""The gate's second question: is the new version worse than the current one? `screening` asks the first."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from incdt_core.models.description import number_text, percent
from incdt_core.models.model import Model
from incdt_core.quality.losses import PairedLoss, class_shares
from incdt_schemas.columns.values import Kind
from incdt_schemas.errors import quoted
from incdt_schemas.records.manifest import Training
from incdt_schemas.records.quality import Check, CurvePoint, Drift, JudgedOn, Verdict

STANDARD_ERRORS = 3
# Where the metrics of a version of format 2 hold the lead that its stream had had lately.
STREAM_LEAD = "stream_lead"
METRIC_NAMES = {"log_loss": "log loss", "brier": "Brier score", "error": "error rate"}
_REGRESSION_LOSS_NAMES = {"squared": "squared error", "poisson": "Poisson deviance", "quantile": "quantile loss"}
_REGRESSION_LOSS_NAMES |= {"tweedie": "Tweedie deviance", "gamma": "gamma deviance"}
METRIC_NAMES |= _REGRESSION_LOSS_NAMES
# Two versions that were measured on different rows differ clearly once one has lost this much of the lead.
_LOST_SHARE = 0.5
_CLEAR_LEAD = 0.01
_RECORD_ROWS = 10_000


class Lead(NamedTuple):
    """How far the loss has lain below that of the usual score, which is the baseline, and on how many rows."""

    lead: float
    rows: int
    baseline: float

    @property
    def share(self) -> float:
        return self.lead / self.baseline if self.baseline > 0 else 0.0

    @property
    def is_clear(self) -> bool:
        return self.share > max(_CLEAR_LEAD, STANDARD_ERRORS**2 / max(self.rows, 1))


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
    lead, baseline = (float((counts * np.log(each)).sum() / counts.sum()) for each in (smoothed / shares, 1 / shares))
    return Lead(lead / 2, rows, baseline)


def drift_reason(drift: Drift, model: Model) -> str | None:
    """Names the largest of the large shifts that can move a score. Dates are left out, since they always drift."""
    watched = {column.name for column in model.used_inputs if column.kind not in (Kind.DATE, Kind.TIMESTAMP)}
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

    def compared(self, paired: PairedLoss, *, least_expected: float = 0.0, allowed: float = 0.0) -> Verdict:
        """The current version is credited with no loss below `least_expected`. `allowed` may widen the tolerance."""
        rows = "validation rows" if self.judged_on == "validation" else self.judged_on
        if not paired.is_enough:
            return self.saying(
                True, f"There were too few {rows} to compare the new version with version {self.version}."
            )
        expected = max(paired.baseline, least_expected)
        error = paired.standard_error
        if self.metric in _REGRESSION_LOSS_NAMES:
            # These losses have no bound, so a ruined version's own errors would widen the margin that excuses it.
            error = min(error, paired.baseline_error)
        loss, allowed = paired.baseline + paired.excess, max(self.tolerance * expected, allowed)
        limit = expected + allowed + STANDARD_ERRORS * error
        check = Check(
            rows=paired.rows, loss=loss, expected=expected, allowed=allowed, standard_error=error, passed=loss <= limit
        )
        new, current, most = (_shown(readable_loss(self.metric, each)) for each in (loss, expected, limit))
        of_what = " more squared error" if self.metric == "squared" else ""
        reason = (
            f"The new version's {readable_name(self.metric)} on {check.rows:,} {rows} is {new}, and version "
            f"{self.version}'s is {current}. Up to {most} passes, which allows "
            f"{100 * allowed / (expected or 1):.3g}%{of_what} plus {STANDARD_ERRORS} standard errors."
        )
        return self.saying(check.passed, reason).replace(comparison=check)

    def by_leads(self, before: Lead | None, after: Lead | None) -> Verdict:
        """Where no rows are new to both versions, each is judged by the rows that it held out itself."""
        if not (before and before.is_clear and after):
            return self.saying(True, f"No rows were new to both the new version and version {self.version}.")
        reason = (
            f"On rows that each had not learnt, the new version saves {percent(max(after.share, 0))} of a constant's "
            f"loss, and version {self.version} saved {percent(before.share)}. At least half of that passes."
        )
        return self.saying(after.share >= _LOST_SHARE * before.share, reason)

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


def metric_of(model: Model) -> str:
    """The key of the model's own loss in METRIC_NAMES."""
    return model.regression_loss.name if model.encoding.label.regression else "log_loss"


def readable_name(metric: str) -> str:
    """People are shown the root of a squared error, which has the label's unit."""
    return "RMSE" if metric == "squared" else METRIC_NAMES[metric]


def readable_loss(metric: str, loss: Any) -> Any:
    return np.sqrt(np.maximum(loss, 0)) if metric == "squared" else loss


def _shown(loss: float) -> str:
    return f"{loss:.4f}" if 1e-3 <= loss < 100 else number_text(loss)
