"""A column's partial dependence as a few labelled points, each of which stands for enough rows."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from incdt_core.explain.partial_dependence import Dependence
from incdt_core.models.description import printable, threshold_text
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.values import Kind
from incdt_schemas.records.quality import Histogram

_MOST_POINTS = 8
_LEAST_SHARE = 0.005
_LEAST_ROWS = 30
# A cut must explain this share of what the first one did.
_LEAST_GAIN = 1e-3


class Effect(NamedTuple):
    """One point of an effect plot."""

    label: str
    score: float
    # Of the rows.
    share: float


def counted_shares(column: Column, dependence: Dependence, cells: Array) -> Array:
    """float64 [values]: how a sample of the column's values is spread over those of the dependence."""
    values = dependence.values[:-1]
    present = cells[~np.isnan(cells)]
    places = np.searchsorted(values, present[np.isin(present, values)] if column.is_categorical else present)
    return np.append(np.bincount(places, minlength=len(values)), len(cells) - len(present)) / len(cells)


def estimated_shares(column: Column, dependence: Dependence, histogram: Histogram | None) -> Array:
    """The same without rows. Each bin of a stored histogram is spread evenly over the values that it holds."""
    values = dependence.values[:-1]
    if histogram is None:
        return np.append(np.ones(len(values)), column.has_missing) / (len(values) + column.has_missing)
    if histogram.categories is not None:
        known = dict(zip(histogram.categories, histogram.shares, strict=True))
        other = histogram.other / max(len(column.categories) - len(known), 1)
        return np.array([*(known.get(name, other) for name in column.categories[: len(values)]), histogram.missing])
    ends = np.union1d(np.union1d(values, histogram.edges), column.edges)
    bins = np.searchsorted(histogram.edges, ends)
    pieces = np.array(histogram.shares)[bins] / np.bincount(bins)[bins]
    return np.append(np.bincount(np.searchsorted(values, ends), pieces, len(values)), histogram.missing)


def effects_of(column: Column, dependence: Dependence, output: int, shares: Array, rows: int) -> list[Effect]:
    """Numbers rise, and categories run from the highest score down. The `shares` were measured on that many `rows`."""
    least = max(_LEAST_SHARE, min(_LEAST_ROWS / max(rows, 1), 0.2))
    scores = dependence.scores[:, output]
    summarise = _categories if column.is_categorical else _ranges
    effects = summarise(column, dependence.values[:-1], scores[:-1], shares[:-1], least) if shares[:-1].any() else []
    effects.append(Effect("(missing)", float(scores[-1]), float(shares[-1])))
    return [effect for effect in effects if effect.share >= least]


def _pooled(label: str, scores: Array, shares: Array) -> Effect:
    return Effect(label, float(np.average(scores, weights=shares)), float(shares.sum()))


def _categories(column: Column, values: Array, scores: Array, shares: Array, least: float) -> list[Effect]:
    """Those that explain most of the scores' variance are named, and the others are pooled."""
    explained = shares * (scores - np.average(scores, weights=shares)) ** 2
    order = np.argsort(-explained, kind="stable")
    named = order[shares[order] >= least][:_MOST_POINTS]
    effects = [Effect(printable(column.categories[at]), float(scores[at]), float(shares[at])) for at in named]
    effects.sort(key=lambda effect: -effect.score)
    others = np.setdiff1d(np.flatnonzero(shares), named)
    if len(others):
        label = f"({len(others):,} more)" if len(others) > 1 else printable(column.categories[others[0]])
        effects.append(_pooled(label, scores[others], shares[others]))
    return effects


def _ranges(column: Column, ends: Array, scores: Array, shares: Array, least: float) -> list[Effect]:
    """They cover every number. As in a regression tree, the next cut is the one that explains most."""
    bounds = [0, len(ends)]
    first_gain = 0.0
    while len(bounds) <= _MOST_POINTS:
        gain, cut = max(_best_cut(scores, shares, start, stop, least) for start, stop in itertools.pairwise(bounds))
        if gain <= _LEAST_GAIN * first_gain:
            break
        first_gain = first_gain or gain
        bounds = sorted([*bounds, cut])
    return [
        _pooled(_range_text(column, ends[start - 1] if start else None, ends[stop - 1]), scores[part], shares[part])
        for start, stop in itertools.pairwise(bounds)
        for part in [slice(start, stop)]
    ]


def _best_cut(scores: Array, shares: Array, start: int, stop: int, least: float) -> tuple[float, int]:
    """The squared error that it saves, and where the upper side starts."""
    weights = shares[start:stop]
    # The scores' own rounding must not pass for an effect.
    if np.allclose(scores[start:stop], scores[start], rtol=1e-9, atol=0):
        return 0.0, start
    below = np.cumsum(weights)
    above = below[-1] - below
    sums = np.cumsum(weights * (scores[start:stop] - np.average(scores[start:stop], weights=weights)))
    is_allowed = np.minimum(below, above) >= least
    gains = np.divide(sums**2 * below[-1], below * above, out=np.zeros(len(sums)), where=is_allowed)
    return float(gains.max()), start + int(gains.argmax()) + 1


def _range_text(column: Column, above: float | None, at_most: float) -> str:
    if above is None and at_most == math.inf:
        return "any value"
    if column.kind is Kind.BOOLEAN:
        return "false" if above is None else "true"
    # Lines must not break between a sign and its number.
    bounds = [] if above is None else [f">\N{NO-BREAK SPACE}{threshold_text(column, above)}"]
    bounds += [] if at_most == math.inf else [f"≤\N{NO-BREAK SPACE}{threshold_text(column, at_most)}"]
    return ", ".join(bounds)
