"""Reference histograms of the rows that a model has learnt, and how far later rows are from them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from incdt_core.features.bin_edges import cuts, finite_edges, readable_edges
from incdt_core.models.model import Model
from incdt_schemas.arrays import Array
from incdt_schemas.columns.batches import Batch
from incdt_schemas.columns.column import UNSEEN_CATEGORY, Column
from incdt_schemas.columns.outcomes import targets_of
from incdt_schemas.columns.values import Kind, positions_among, to_text
from incdt_schemas.records.quality import LARGE_PSI, MODERATE_PSI, Drift, Histogram, Reference, Shift

_NUMBER_BINS = 10
_CATEGORY_BINS = 20
_MOST_SAMPLE_ROWS = 50_000
_LEAST_SAMPLE_ROWS = 1000
_SAMPLE_CELLS = 1_000_000
_UNSEEN_VALUES_SHOWN = 5
# Strict, since every column is looked at every night.
_DEVIATIONS_BEYOND_CHANCE = 5
# The cells that follow a histogram's bins.
_OTHER, _UNSEEN, _MISSING = -3, -2, -1


def reference_rows(column_count: int) -> int:
    """How many rows a reference is measured on."""
    return min(max(_SAMPLE_CELLS // max(column_count, 1), _LEAST_SAMPLE_ROWS), _MOST_SAMPLE_ROWS)


def reference_of(model: Model, positive: str, sample: pa.Table) -> Reference:
    """From the first rows of a labelled sample."""
    label, sample = model.encoding.label, sample.slice(0, reference_rows(len(model.encoding.columns)))
    columns = []
    for column in model.encoding.inputs.values():
        values = column.values(sample[column.name])
        bins = _category_bins(column, values) if column.is_categorical else _number_bins(column.name, values)
        columns.append(_filled(bins, _count_column(bins, column, sample[column.name], values)))
    scores = model.scores(sample)[:, label.classes.index(positive)]
    score_bins = _number_bins(positive, scores)
    class_bins = Histogram(name=label.name, categories=label.classes, shares=(0,) * len(label.classes))
    if label.regression:
        class_bins = _number_bins(label.name, targets_of(sample[label.name], label.name))
    return Reference(
        sampled_rows=sample.num_rows,
        columns=tuple(columns),
        scores=_filled(score_bins, _count_numbers(score_bins, scores)),
        classes=_filled(class_bins, _count_labels(class_bins, sample[label.name])[0]),
    )


@dataclass(frozen=True)
class BinCounts:
    """Labelled rows, counted in the cells of a reference. Sums, so they merge in any grouping."""

    columns: dict[str, Array]
    scores: Array
    classes: Array
    # By column or label, the values that sort first, so that the choice does not depend on the grouping.
    unseen_values: dict[str, list[str]]

    @classmethod
    def of(cls, reference: Reference, model: Model, rows: Batch, probabilities: Array | None) -> Self:
        """Counts the reference's columns that the rows have. All goes by name, since a stream's model outgrows it."""
        label, present = model.encoding.label, set(rows.schema.names)
        bins_by_name = {bins.name: bins for bins in reference.columns if bins.name in present}
        columns, unseen_values = {}, {}
        for column in model.encoding.inputs.values():
            if bins := bins_by_name.get(column.name):
                cells = rows[column.name]
                values = column.values(cells)
                columns[column.name] = _count_column(bins, column, cells, values)
                if column.is_categorical and not column.is_hashed and columns[column.name][_UNSEEN]:
                    unseen_values[column.name] = _first_names(cells.filter(values == UNSEEN_CATEGORY))
        labels, unseen_values[label.name] = _count_labels(reference.classes, rows[label.name])
        scores = np.zeros(0) if probabilities is None else probabilities[:, label.classes.index(reference.scores.name)]
        return cls(columns, _count_numbers(reference.scores, scores), labels, unseen_values)

    def __add__(self, other: Self) -> Self:
        unseen_values = {
            name: sorted({*self.unseen_values.get(name, ()), *other.unseen_values.get(name, ())})[:_UNSEEN_VALUES_SHOWN]
            for name in {*self.unseen_values, *other.unseen_values}
        }
        columns = {name: counts + other.columns[name] for name, counts in self.columns.items()}
        return type(self)(columns, self.scores + other.scores, self.classes + other.classes, unseen_values)

    def drift(self, reference: Reference, version: int) -> Drift:
        def shift(before: Histogram, counts: Array, unseen_values: Iterable[str] = ()) -> Shift:
            psi, level = stability(np.array(before.cells) * reference.sampled_rows, counts)
            after = _filled(before, counts)
            return Shift(before=before, after=after, psi=psi, level=level, unseen_values=tuple(unseen_values))

        columns = [
            shift(before, self.columns[before.name], self.unseen_values.get(before.name, ()))
            for before in reference.columns
            if before.name in self.columns
        ]
        return Drift(
            against_version=version,
            rows=int(self.classes.sum()),
            columns=tuple(sorted(columns, key=lambda column: -column.psi)),
            scores=shift(reference.scores, self.scores) if self.scores.any() else None,
            classes=shift(reference.classes, self.classes, self.unseen_values[reference.classes.name]),
        )


def stability(before: Array, after: Array) -> tuple[float, Literal["none", "moderate", "large"]]:
    """The population stability index of two sets of counts, and how to read it."""
    is_occupied = before + after > 0
    # Half a row in each cell keeps an empty one from making the index infinite.
    was, now = ((counts[is_occupied] + 0.5) / (counts[is_occupied] + 0.5).sum() for counts in (before, after))
    psi = float(((now - was) * np.log(now / was)).sum())
    # Without drift, this multiple of the index is chi-square.
    statistic, degrees = psi / (1 / before.sum() + 1 / after.sum()), len(was) - 1
    if psi < MODERATE_PSI or statistic < degrees + _DEVIATIONS_BEYOND_CHANCE * (math.sqrt(2 * degrees) + 1):
        return psi, "none"
    return psi, "moderate" if psi < LARGE_PSI else "large"


def _number_bins(name: str, values: Array) -> Histogram:
    present = values[~np.isnan(values)]
    edges = readable_edges(*cuts(present, np.ones(len(present)), _NUMBER_BINS))
    if len(present) and not len(edges):
        # A constant has a bin to itself, so that a move either way shows.
        edges = finite_edges(np.array([np.nextafter(present[0], -np.inf), present[0]]))
    return Histogram(name=name, edges=tuple(edges), shares=(0,) * (len(edges) + 1))


def _category_bins(column: Column, values: Array) -> Histogram:
    rows = np.bincount(values[values >= 0].astype(np.int64), minlength=len(column.categories))
    names = tuple(column.categories[at] for at in np.argsort(-rows, kind="stable")[:_CATEGORY_BINS])
    return Histogram(name=column.name, categories=names, shares=(0,) * len(names))


def _filled(bins: Histogram, counts: Array) -> Histogram:
    *shares, other, unseen, missing = np.round(counts / max(counts.sum(), 1), 9).tolist()
    return bins.replace(shares=tuple(shares), other=other, unseen=unseen, missing=missing)


def _count_column(bins: Histogram, column: Column, cells: pa.Array | pa.ChunkedArray, values: Array) -> Array:
    if column.kind is Kind.EMPTY:
        # Any value is one that the model has not seen.
        values = np.where(cells.is_valid().to_numpy(zero_copy_only=False), UNSEEN_CATEGORY, np.nan)
    elif not column.is_categorical:
        return _count_numbers(bins, values)
    cell_count = len(bins.cells)
    cell_of_name = {name: cell for cell, name in enumerate(bins.categories or ())}
    rows = np.bincount(np.nan_to_num(values + 2).astype(np.int64), minlength=len(column.categories) + 2)
    targets = [_MISSING, _UNSEEN, *(cell_of_name.get(name, _OTHER) for name in column.categories)]
    return np.bincount(np.array(targets) % cell_count, rows, cell_count).astype(np.int64)


def _count_numbers(bins: Histogram, values: Array) -> Array:
    # With so few edges, a comparison for each beats a search.
    missing = np.count_nonzero(np.isnan(values))
    above = np.array([len(values) - missing, *(np.count_nonzero(values > edge) for edge in bins.edges), 0])
    return np.array([*-np.diff(above), 0, 0, missing], np.int64)


def _count_labels(bins: Histogram, cells: pa.Array | pa.ChunkedArray) -> tuple[Array, list[str]]:
    """And the first of the classes that have no bin."""
    if bins.categories is None:
        return _count_numbers(bins, targets_of(cells, bins.name)), []
    cell_count, classes = len(bins.cells), pa.array(bins.categories, pa.string())
    labels = positions_among(cells, classes, unknown=cell_count + _UNSEEN, missing=cell_count + _MISSING)
    return np.bincount(labels, minlength=cell_count), _first_names(cells.filter(labels == cell_count + _UNSEEN))


def _first_names(cells: pa.Array | pa.ChunkedArray) -> list[str]:
    return pc.unique(to_text(cells)).sort()[:_UNSEEN_VALUES_SHOWN].to_pylist()
