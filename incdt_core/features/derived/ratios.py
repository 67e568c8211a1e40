"""Ratios and differences of columns that move together, such as rooms and households.

Trees need many splits to undo such a pair, although an additive model does not. So the test here is whether the
feature alone explains more than its two columns do each alone.
"""

import itertools
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from incdt_core.features.derived.candidates import LEAST_ROWS, is_free
from incdt_core.features.derived.counting import first_statistics, outcomes_of
from incdt_core.features.derived.evidence import coarse_codes
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.derived.derivation import OF_NUMBERS, Derivation
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.values import Kind
from incdt_schemas.records.settings import TrainSettings

# A quick look at this many rows tells whether a trial is worth its time.
GLANCED_ROWS = 4096
_MOST_ROWS = 16_384
_BINS = 16
_MOST_COLUMNS = 24
_MOST_PAIRS = 64
_MOST_KEPT = 8
_LEAST_CORRELATION = 0.3
# Of the outcomes' variance, and in rows' worth of it.
_LEAST_EXCESS = 0.012
_LEAST_EXCESS_ROWS = 16


def is_amount(column: Column, settings: TrainSettings) -> bool:
    is_varied = column.kind is Kind.NUMBER and len(column.edges) >= _BINS
    return settings.derives_ratios and is_varied and is_free(column, settings) and column.name != settings.time


def ratios_among(encoding: Encoding, rows: pa.Table, settings: TrainSettings, clusters: Array) -> list[Derivation]:
    """Those that half of these labelled rows suggest, and the other half bears out."""
    amounts = [
        each for each in encoding.inputs.values() if is_amount(each, settings) and each.name in rows.schema.names
    ]
    if len(amounts) < 2 or rows.num_rows < LEAST_ROWS:
        return []
    rows, clusters = rows[:: rows.num_rows // _MOST_ROWS + 1], clusters[:: rows.num_rows // _MOST_ROWS + 1]
    numbers = {column.name: column.values(rows[column.name]) for column in amounts}
    outcomes = outcomes_of(first_statistics(encoding.label, rows, None), encoding.label, rows)
    is_held_out = (clusters >> np.uint64(32)) % np.uint64(2) == 1
    suggesting, held_out = (
        _Excess({name: values[half] for name, values in numbers.items()}, outcomes[half])
        for half in (~is_held_out, is_held_out)
    )
    best = (max(pair, key=suggesting.of) for pair in suggesting.candidates())
    suggested = sorted((each for each in best if suggesting.of(each) > 0), key=suggesting.of, reverse=True)
    return [each for each in suggested[: 2 * _MOST_KEPT] if held_out.of(each) > 0][:_MOST_KEPT]


class _Excess:
    def __init__(self, numbers: Mapping[str, Array], outcomes: Array) -> None:
        self._numbers, self._weights = numbers, outcomes[:, 0] / max(outcomes[:, 0].sum(), 1)
        hits = outcomes[:, 1:].T / max(outcomes[:, 0].sum(), 1)
        self._residuals = hits - hits.sum(axis=1, keepdims=True) * self._weights
        self._variance = (self._residuals**2 / np.maximum(self._weights, 1e-300)).sum() or 1.0
        self._least = max(_LEAST_EXCESS, _LEAST_EXCESS_ROWS * (self._weights**2).sum())
        self._codes = {name: coarse_codes(values, _BINS) for name, values in numbers.items()}
        self._shares: dict[object, float] = {name: self._share(codes) for name, codes in self._codes.items()}

    def candidates(self) -> list[list[Derivation]]:
        """For each pair of columns."""
        leading = sorted(self._numbers, key=lambda name: -self._shares[name])[:_MOST_COLUMNS]
        if len(names := [name for name in self._numbers if name in leading]) < 2:
            return []
        ranks = np.array([self._codes[name] for name in names], np.float64)
        centred = np.where(ranks > 0, ranks - (ranks.sum(axis=1) / np.maximum((ranks > 0).sum(axis=1), 1))[:, None], 0)
        centred /= np.sqrt((centred**2).sum(axis=1, keepdims=True)) + 1e-300
        correlations = np.einsum("ir,jr->ij", centred, centred).round(2)
        pairs = sorted(itertools.combinations(range(len(names)), 2), key=lambda pair: -correlations[pair])
        return [
            [Derivation(transform=transform, sources=(names[one], names[other])) for transform in OF_NUMBERS[::-1]]
            for one, other in pairs[:_MOST_PAIRS]
            if correlations[one, other] >= _LEAST_CORRELATION
        ]

    def of(self, derivation: Derivation) -> float:
        """What the feature explains beyond its columns, and beyond the least that counts."""
        if (key := (derivation.transform, derivation.sources)) not in self._shares:
            values = derivation.values([self._numbers[name] for name in derivation.sources])
            self._shares[key] = self._share(coarse_codes(values, _BINS))
        return self._shares[key] - sum(max(self._shares[name], 0) for name in derivation.sources) - self._least

    def _share(self, codes: Array) -> float:
        weights = np.maximum(np.bincount(codes, self._weights), 1e-300)
        explained = sum((np.bincount(codes, each) ** 2 / weights).sum() for each in self._residuals) / self._variance
        # Rounded, so that the last digit of a sum cannot change a choice.
        return round(float(explained - (len(weights) - 1) * (self._weights**2).sum()), 5)
