"""Arrow batches to encoded rows, in one pass that stays in the processor's cache."""

import numpy as np
import pyarrow as pa

from incdt_core.arrow_cells import CellSources, load_values
from incdt_core.coding import BLOCK_ROWS, Codebook, code_column, codebook_of
from incdt_core.compilation import kernel
from incdt_core.growth.row_layout import RowLayout
from incdt_core.intrinsics import WORD_BITS
from incdt_schemas.arrays import Array
from incdt_schemas.encoding import Encoding


class BatchEncoder:
    """For one thread."""

    def __init__(self, encoding: Encoding, layout: RowLayout) -> None:
        self._book, self._layout, self._sources = codebook_of(encoding), layout, CellSources(encoding.columns)

    def encode(self, batch: pa.RecordBatch, rows: Array) -> None:
        """Fills the words of `rows` that hold cells. The batch has the encoding's columns, in their order."""
        if len(rows):
            sources = self._sources.locate(batch.columns)
            _encode(sources, self._book, self._layout, rows.view(np.uint64))


@kernel
def _encode(sources: Array, book: Codebook, layout: RowLayout, words: Array) -> None:
    """A block's words are gathered one at a time, so that only whole words are turned from columns into rows."""
    all_values = np.empty(BLOCK_ROWS)
    codes, gathered = np.zeros(BLOCK_ROWS, np.uint64), np.zeros(BLOCK_ROWS, np.uint64)
    for start in range(0, len(words), BLOCK_ROWS):
        block = words[start : start + BLOCK_ROWS]
        values = all_values[: len(block)]
        for place in range(len(layout.columns)):
            column = layout.columns[place]
            load_values(sources[column], start, values)
            code_column(values, book, column, codes)
            word, shift = layout.first_bit[place] // WORD_BITS, np.uint64(layout.first_bit[place] % WORD_BITS)
            if place < layout.packed_count:
                for row in range(len(block)):
                    gathered[row] |= ((np.uint64(1) << codes[row]) >> np.uint64(1)) << shift
            else:
                for row in range(len(block)):
                    gathered[row] |= codes[row] << shift
            if place + 1 == len(layout.columns) or layout.first_bit[place + 1] // WORD_BITS != word:
                for row in range(len(block)):
                    block[row, np.uint64(word)], gathered[row] = gathered[row], 0
