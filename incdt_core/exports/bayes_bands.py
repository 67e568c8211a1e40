"""Which cell of a naive Bayes table each value of a column reads."""

from dataclasses import dataclass

import numpy as np

from incdt_core.models.tree import BayesLeaves
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import FIRST_CATEGORY_CODE, MISSING_CODE, RARE_CODE
from incdt_schemas.columns.encoding import Encoding


@dataclass(frozen=True)
class Bands:
    missing: int
    # Numbers: `cells[i]` is for the values above `edges[i - 1]` and up to `edges[i]`.
    # Categories: a cell for each of the column's categories, and last the one for unseen values.
    cells: Array
    edges: Array


def bands_of(bayes: BayesLeaves, encoding: Encoding, position: int) -> Bands:
    column = encoding.columns[position]
    by_code = bayes.cell_of_code[encoding.code_offsets[position] : encoding.code_offsets[position + 1]]
    missing = int(by_code[MISSING_CODE])
    if column.is_categorical:
        codes = FIRST_CATEGORY_CODE + np.arange(len(column.categories))
        codes = np.append(np.where(codes < len(by_code), codes, RARE_CODE), RARE_CODE)
        return Bands(missing, by_code[codes], np.empty(0))
    (changes,) = np.diff(by_code[1:]).nonzero()
    return Bands(missing, by_code[1:][np.append(changes, -1)], np.array(column.edges, np.float64)[changes])
