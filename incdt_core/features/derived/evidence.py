"""Whether a feature says more of the label than the others do, by score tests on what an additive model leaves.

Trees would take as long as the training itself. Evidence is in standard errors.
"""

import math

import numpy as np

from incdt_schemas.arrays import Array

# In rows.
_SHRINKAGE = 20.0
_LARGEST_STEP = 2.0
# Each pair of rows is compared both ways, which doubles the variance.
_BOTH_WAYS = 2


class AdditiveModel:
    """A logistic model of each outcome, with one term for each code of each feature."""

    def __init__(self, outcomes: Array, clusters: Array) -> None:
        """`outcomes` is as `outcomes_of` gives it. Rows with equal `clusters` are not independent."""
        self._weights = outcomes[:, 0] / max(outcomes[:, 0].mean(), 1)
        self._hits = outcomes[:, 1:].T / max(outcomes[:, 0].mean(), 1)
        distinct, cluster = np.unique(clusters, return_inverse=True)
        self._cluster = cluster if len(distinct) < len(cluster) else None
        usual = (self._hits.sum(axis=1, keepdims=True) + 0.5) / (self._weights.sum() + 1)
        self._damping = _SHRINKAGE * usual * (1 - usual)
        self._move_to(np.log(usual / (1 - usual)).repeat(len(clusters), axis=1))

    def gain(self, codes: Array) -> float:
        """How far a step on these codes would lower the loss, less what chance would give."""
        residuals, hessians, squares = (_sums(codes, each) for each in (self._residuals, self._hessians, self._squares))
        return float(((residuals**2 - squares) / (hessians + self._damping)).sum())

    def step(self, codes: Array) -> None:
        self._move_to(self._margins + self._steps(codes).take(codes, axis=1))

    def evidence_of_score(self, scores: Array) -> float:
        """For float64 [rows, outcomes] from other rows' labels, each of which should rise with its outcome."""
        hessians, totals = self._hessians, self._hessians.sum(axis=1, keepdims=True) + 1e-300

        def centred(values: Array) -> Array:
            return values - (values * hessians).sum(axis=1, keepdims=True) / totals

        own, margins = centred(scores.T), centred(self._margins)
        spread = (margins**2 * hessians).sum(axis=1, keepdims=True) + 1e-9
        own = own - margins * (own * margins * hessians).sum(axis=1, keepdims=True) / spread
        return self._standardised((own * self._residuals).sum(axis=0)) if np.ptp(scores, axis=0).any() else 0.0

    def evidence_of_shape(self, codes: Array, cycles: Array) -> float:
        """Steps that are fitted on the even `cycles` are tested on the odd ones, and the other way round.

        The rows of one cycle and code may share a shock, as those of one day do.
        """
        codes, halves = codes.astype(np.int64), cycles % 2
        tested = self._steps(2 * codes + halves, 2 * codes.max() + 2).take(2 * codes + 1 - halves, axis=1)
        products = (tested * self._residuals).sum(axis=0)
        left = self._residuals - self._hessians * self._steps(codes).take(codes, axis=1)
        cells = np.unique(cycles * 256 + codes, return_inverse=True)[1]
        # Fitting the steps has taken one cell's worth of each code's spread.
        freedom = (cells.max() + 1) / max(cells.max() + 1 - len(np.unique(codes)), 1)
        return self._standardised(products, freedom * (np.bincount(cells, (tested * left).sum(axis=0)) ** 2).sum())

    def _steps(self, codes: Array, count: int = 0) -> Array:
        steps = _sums(codes, self._residuals, count) / (_sums(codes, self._hessians, count) + self._damping)
        return steps.clip(-_LARGEST_STEP, _LARGEST_STEP)

    def _standardised(self, products: Array, least_variance: float = 0.0) -> float:
        by_cluster = products if self._cluster is None else np.bincount(self._cluster, products)
        variance = _BOTH_WAYS * max(float((by_cluster**2).sum()), least_variance)
        # Rounded, so that the last digit of a sum cannot change a choice.
        return round(float(products.sum()) / math.sqrt(variance), 2) if variance else 0.0

    def _move_to(self, margins: Array) -> None:
        self._margins = margins.clip(-12, 12)
        expected = 1 / (1 + np.exp(-self._margins))
        self._residuals = self._hits - self._weights * expected
        self._hessians = self._weights * expected * (1 - expected)

    @property
    def _squares(self) -> Array:
        return self._residuals**2


def _sums(codes: Array, by_outcome: Array, count: int = 0) -> Array:
    return np.array([np.bincount(codes, each, count) for each in by_outcome])


def coarse_codes(values: Array, bins: int) -> Array:
    """int64 [rows]: 0 where missing, and otherwise a bin of about equal rows."""
    known = np.sort(values[:: len(values) // 8192 + 1])
    known = known[~np.isnan(known)]
    edges = np.unique(known[np.arange(1, bins) * len(known) // bins]) if len(known) else known
    return np.where(np.isnan(values), 0, 1 + edges.searchsorted(values))
