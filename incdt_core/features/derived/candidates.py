"""Which input columns are worth deriving features from. Every table takes these tests, so they are cheap."""

import math

import numpy as np
import pyarrow as pa

from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.label import Label
from incdt_schemas.columns.values import Kind, kind_of, to_numbers
from incdt_schemas.records.settings import TrainSettings

LEAST_ROWS = 200
# A smaller budget has no room for statistics, or for more features.
LEAST_MEMORY = 1_000_000
# Trees find the pairs of fewer values by themselves.
_MANY_VALUES = 64
_MOST_MATCH_CHANCE = 1 / 16
USUAL_TRIAL_ROWS = 32_768
_ROWS_A_VALUE = 20
_LEAST_IDS = 32
_MOST_STRAYS = 0.02
_MOST_TESTED_ROWS = 131_072
_LEAST_EVIDENCE = 3.0
# Amounts repeat by customer too. A number counts as an id only where that matters: by this squared evidence a row.
_LEAST_EVIDENCE_A_ROW = 0.002
_LEAST_BREADTH = 2.5
_MOST_LIKENESS_OF_NEIGHBOURS = 0.3


def is_free(column: Column, settings: TrainSettings) -> bool:
    """A feature that is derived from a monotone column could turn the other way."""
    return not (column.name in settings.monotone or column.name == settings.exposure or settings.drops(column.name))


def is_date(column: Column) -> bool:
    return column.kind.family is Kind.TIMESTAMP and len(column.edges) > 1


def has_many_values(column: Column) -> bool:
    is_spread = len(column.categories) >= _MANY_VALUES and (column.match_chance or 0) <= _MOST_MATCH_CHANCE
    return (column.is_hashed or is_spread) and not column.is_text


def has_keys(column: Column, cells: pa.Array | pa.ChunkedArray) -> bool:
    """Whether it is a column of categories whose names SQL can spell as we do."""
    if column.source_kind is Kind.NUMBER and column.is_categorical:
        return kind_of(cells.type) is not Kind.NUMBER or not (to_numbers(cells) % 1 > 0).any()
    return column.source_kind is Kind.CATEGORY and not column.is_text


def least_evidence_of_an_id(rows: int) -> float:
    return max(_LEAST_EVIDENCE, math.sqrt(_LEAST_EVIDENCE_A_ROW * rows))


def behaves_like_an_id(
    column: Column, cells: pa.Array | pa.ChunkedArray, label: Label, labels: pa.ChunkedArray
) -> bool:
    """Whether it holds whole numbers whose own rows have alike classes, and whose neighbours' rows do not."""
    if column.kind is not Kind.NUMBER or len(column.edges) < _LEAST_IDS - 1 or not _are_whole(to_numbers(cells[:256])):
        return False
    values, strata = to_numbers(cells[:_MOST_TESTED_ROWS]), label.strata.positions(labels[:_MOST_TESTED_ROWS])
    is_present = np.isfinite(values)
    values, strata = values[is_present], strata[is_present]
    if len(values) < LEAST_ROWS or not _are_whole(values):
        return False
    is_dense = np.ptp(values) < len(values)
    of_row = (values - values.min()).astype(np.int64) if is_dense else np.unique(values, return_inverse=True)[1]
    hits = strata == np.bincount(strata).argmax()
    rows, excess = np.bincount(of_row), hits - hits.mean()
    rows, sums, squares = (
        each[rows > 0] for each in (rows, np.bincount(of_row, excess), np.bincount(of_row, excess**2))
    )
    # Each value's mean product of two of its rows, and that of a row of its own and one of the next value's.
    pairs = np.maximum(rows * (rows - 1), 1)
    own, weights = (sums**2 - squares) / pairs, pairs / (rows + 10.0)
    beside, shared = (sums / rows)[1:] * (sums / rows)[:-1], np.minimum(rows[1:], rows[:-1])
    error = hits.var() * np.sqrt(2 * (weights**2 / pairs)[rows > 1].sum())
    if len(rows) < _LEAST_IDS or not error or (own * weights).sum() < least_evidence_of_an_id(len(values)) * error:
        return False
    # One value that stands out, such as an age of 0, does not make an id.
    if (own * weights).sum() < _LEAST_BREADTH * np.sqrt(((own * weights) ** 2).sum()):
        return False
    return bool(np.average(beside, weights=shared) < _MOST_LIKENESS_OF_NEIGHBOURS * np.average(own, weights=weights))


def is_source(column: Column, cells: pa.Array | pa.ChunkedArray, label: Label, labels: pa.ChunkedArray) -> bool:
    """`labels` are the label's cells in the same rows."""
    is_plain_to_see = is_date(column) or column.is_text or has_many_values(column)
    return is_plain_to_see or behaves_like_an_id(column, cells, label, labels)


def trial_rows(column: Column, cells: pa.Array | pa.ChunkedArray, label: Label, labels: pa.ChunkedArray) -> int:
    """How large a sample can confirm the column's features. Values must recur in it."""
    if not is_source(column, cells, label, labels):
        return 0
    return USUAL_TRIAL_ROWS if is_date(column) else max(_ROWS_A_VALUE * len(cells.unique()), USUAL_TRIAL_ROWS)


def _are_whole(values: Array) -> bool:
    """All but a few strays."""
    return bool(((values > np.floor(values)) | (np.abs(values) >= 2**53)).sum() <= _MOST_STRAYS * len(values))
