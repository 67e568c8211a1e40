"""What a version stores for people and for the gate: histograms, drift, the verdict and the learning curve."""

from typing import Literal

from incdt_schemas.records.record import Record

# The customary reading of the population stability index.
MODERATE_PSI = 0.1
LARGE_PSI = 0.25

# A regression that is not by squared error is measured by one of these first.
OWN_LOSSES = ("poisson_deviance", "tweedie_deviance", "gamma_deviance", "quantile_loss")
REGRESSION_MEASURES = (*OWN_LOSSES, "coverage", "rmse", "mae", "r2", "interval_coverage")

# "kept rows" are those of a rebuild that drops many rows and adds few.
JudgedOn = Literal["validation", "new rows", "kept rows"]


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
    # The current version's bounded log loss on the new rows, where its record on the learning curve is expected.
    collapse: Check | None = None
    # The checksums of the files that a failed check points to.
    blamed: tuple[str, ...] = ()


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
