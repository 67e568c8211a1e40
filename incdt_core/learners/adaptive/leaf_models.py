"""What a kind of leaf model offers outside the compiled loops."""

import abc
from typing import Any, ClassVar

import numpy as np

from incdt_core.features.revision import Revision
from incdt_core.learners.adaptive.arena import Arena, Fields
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import Column

# Leaves see a number in at most this many steps, since an exported table holds each.
NUMERIC_CELLS = 64
_MOST_DEVIATIONS = 4.0


class Leaves(abc.ABC):
    """Each node has a model: float64 [`model_rows`, classes], all zero in a new leaf."""

    node_fields: ClassVar[Fields]
    model_rows: int
    # int64 [columns + 1]: the model's rows before the first belong to no column, and then each column has a range.
    row_offsets: Array
    # What the kernels need to know of the encoding.
    layout: Any
    # int32 [codes of all columns]: the cells of an exported table. Empty where leaves have none.
    cell_of_code: Array

    @abc.abstractmethod
    def export(self, arena: Arena, leaves: Array) -> tuple[Array, Array, Array]:
        """The leaves' probabilities; a mask of those that have a table; and float64 [tables, cells, classes]."""

    @abc.abstractmethod
    def counts(self, arena: Arena, leaves: Array) -> Array:
        """int64 [leaves, classes]: the rows to show for each."""

    @abc.abstractmethod
    def check(self, nodes: Array, models: Array) -> None:
        """Raises ValueError for finite models that would not give probabilities."""

    def revised(self, models: Array, revision: Revision, new: "Leaves") -> Array:
        """The models in a new encoding. Columns with new bins start again."""
        revised = np.zeros((len(models), new.model_rows, revision.new.class_count))
        first = self.row_offsets[0]
        revised[:, :first, revision.class_positions] = models[:, :first]
        for column in np.flatnonzero(~revision.cleared):
            (start, stop), target = self.row_offsets[column : column + 2], new.row_offsets[column]
            revised[:, target : target + stop - start, revision.class_positions] = models[:, start:stop]
        return revised

    def of_cells(self, by_code: Array) -> Array:
        return by_code[np.unique(self.cell_of_code, return_index=True)[1]]

    @property
    def cell_count(self) -> int:
        return int(self.cell_of_code.max(initial=-1)) + 1


def is_number(column: Column) -> bool:
    """Leaves take a number with only two values as they take a category."""
    return not column.is_categorical and len(column.edges) >= 2


def standard_values(column: Column, cells: Array) -> Array:
    """For each code of a number, the middle of its cell, in rough deviations from the median. 0 for missing."""
    # Bins hold about equal numbers of rows, so the edges stand for the column. The division keeps sums finite.
    edges = np.array(column.edges) / 8
    bounds = np.concatenate([2 * edges[:1] - edges[1], edges, 2 * edges[-1:] - edges[-2]])
    middles = (bounds[1:] + bounds[:-1]) / 2
    low, median, high = middles[[len(middles) // 6, len(middles) // 2, -1 - len(middles) // 6]]
    with np.errstate(all="ignore"):
        values = np.nan_to_num((middles - median) / (high - low) * 2).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
    bands = cells[1:] - cells[1]
    return np.append(0, (np.bincount(bands, values) / np.bincount(bands))[bands])
