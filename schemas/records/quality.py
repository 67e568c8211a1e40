"""What a version stores for people and for the gate: histograms, drift, the verdict and the learning curve."""

from typing import Literal

from incdt_schemas.records.record import Record

# The customary reading of the population stability index.
MODERATE_PSI = 0.1
LARGE_PSI = 0.25

# A regression that is not by squared error is measured by one of these first.
OWN_LOSSES = ("poisson_deviance", "tweedie_deviance", "gamma_deviance", "quantile_loss")
REGRESSION_MEASURES = (*OWN_LOSSES, "coverage", "rmse", "mae", "r2", "interval_coverage")

# "kept rows" are some that both versions have learnt. "own holdouts" are each version's own.
JudgedOn = Literal["validation", "new rows", "kept rows", "own holdouts"]
# Why rows are quarantined. Those that only "lost the lead" may be the first of a real change.
Fault = Literal["lost the lead", "flipped", "renamed", "unit", "outlier", "emptied", "constant", "drift", "harm"]


class Histogram(Record):
    """How rows are spread over a few bins. `shares`, `other`, `unseen` and `missing` sum to 1."""

    # The column; for scores, the class whose probability is binned; for classes, the label.
    name: str
    # Numbers: bin i holds the values above `edges[i - 1]` and up to `edges[i]`. Times are UTC microseconds.
    edges: tuple[float, ...] = ()
    # Categories: bin i holds `categories[i]`. None for numbers.
    categories: tuple[str, ...] | None = None
    shares: tuple[float, ...]
    # Categories that the model knows but that have no bin here, and those that it does not know.
    other: float = 0.0
    unseen: float = 0.0
    missing: float = 0.0

    @property
    def cells(self) -> tuple[float, ...]:
        return (*self.shares, self.other, self.unseen, self.missing)


class Reference(Record):
    """The rows that a version has learnt, as later rows are compared with them."""

    # How many rows the columns' shares were measured on.
    sampled_rows: int
    columns: tuple[Histogram, ...]
    scores: Histogram
    classes: Histogram


class Shift(Record):
    """The same bins in the reference and in the new rows."""

    before: Histogram
    after: Histogram
    psi: float
    # By the size of `psi`, but "none" unless that is also more than chance would give in so few rows.
    level: Literal["none", "moderate", "large"]
    # A few of the values that the model did not know.
    unseen_values: tuple[str, ...] = ()


class Drift(Record):
    """The labelled rows that a run added, against the reference of the version that was current."""

    against_version: int
    rows: int
    # The highest PSI first.
    columns: tuple[Shift, ...]
    # Both sides are scored by `against_version`. None where it could not score the new rows.
    scores: Shift | None
    classes: Shift


class Check(Record):
    """A mean loss against what it should be. It fails if `loss - expected > allowed + 3 * standard_error`."""

    rows: int
    loss: float
    expected: float
    allowed: float
    standard_error: float
    passed: bool


class Level(Record):
    """How a column, or a regression target, looked in the latest rows that were learnt."""

    name: str
    missing: float
    # The share of the present cells that hold the commonest value. For a column, the highest in any period.
    commonest: float
    # The lower quartile and the ninth decile of the sizes of its numbers, without zeros. 0 where it has too few.
    low: float = 0.0
    high: float = 0.0
    # The distance between those two, which a change of unit scales too and a counter's jump does not.
    spread: float = 0.0
    # For a regression target: the largest distance from its middle, in all rows so far.
    farthest: float = 0.0


class Period(Record):
    """How the current version did on a night's rows, or on a block of a stream, before they were learnt."""

    rows: int
    loss: float
    # The same for always giving the version's usual score.
    baseline: float
    # The root of the share of a constant's loss that the scores save, once a slope and an intercept are refitted.
    # It is negative where the slope is. For regression it is the rank correlation.
    signal: float


class NightLoss(Record):
    """How the current version did on a retraining's new rows. If all were broken, it is on those."""

    label: str
    metric: str
    rows: int
    loss: float
    baseline: float


class Blend(Record):
    """How a version forgets, and how it is calibrated. Its model has all of this built in."""

    # The weight of each model in the scores, by its half-life: "none" for the one that keeps every row.
    weights: dict[str, float]
    # By class, on the scale of the margins.
    intercepts: tuple[float, ...]
    # The later rows that chose them, and the share of the loss that they saved there.
    rows: int
    saved: float


class Verdict(Record):
    """What the gate said of a retrained version."""

    passed: bool
    # One or more whole sentences.
    reason: str
    against_version: int
    metric: str
    # As a share of the current version's loss.
    tolerance: float
    judged_on: JudgedOn
    # The candidate's loss, where the current version's is expected. None where there were too few rows.
    comparison: Check | None = None
    # The current version's loss on the new rows once a slope and an intercept are refitted, against earlier nights'.
    collapse: Check | None = None
    # The checksums of the files that a failed check points to.
    blamed: tuple[str, ...] = ()
    # For a stream's hold: what is wrong with its rows.
    fault: Fault | None = None


class CurvePoint(Record):
    """A tree, scored on rows that it had not learnt."""

    # The rows that the tree had learnt.
    rows: int
    nodes: int
    scored_rows: int
    log_loss: float
    # The log loss, on the same rows, of always giving the tree's class shares.
    prior_log_loss: float
    # For the gate: the log loss with no probability taken as below a hundredth of its class's share.
    bounded_log_loss: float | None = None
    # "next rows": the growing tree, on the rows that it learnt next.
    # "trial": a tree grown on part of the head for this curve alone, on other rows of the head.
    method: Literal["next rows", "trial"]
