"""Arrow batches to encoded rows, in one pass that stays in the processor's cache."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from incdt_core.features.arrow_cells import CellSources, add_flags, load_values
from incdt_core.features.binning import BLOCK_ROWS, Codebook, code_column, codebook_of
from incdt_core.features.profile_check import CHECK_STRIDE, Spans
from incdt_core.features.row_layout import RowLayout
from incdt_core.runtime.compilation import inlined_kernel, kernel
from incdt_core.runtime.hashing import absorb_values, absorbed, mix
from incdt_core.runtime.intrinsics import WORD_BITS
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import MOST_CODES
from incdt_schemas.columns.encoding import Encoding

# Missing, and either side of one edge.
_CODES_OF_A_FLAG = 3


class _Inspection(NamedTuple):
    """What the kernel finds out about the rows while it has their values."""

    low: Array
    high: Array
    is_checked: Array  # bool [columns]
    outliers: Array  # int64 [columns, 256], to add to
    # A row's hash takes the values of these plain columns, and these bits of the words that hold packed ones.
    is_hashed: Array  # bool [columns]
    hashed_bits: Array  # uint64 [words]


class BatchEncoder:
    """For one thread. `outliers` counts, by column and code, the checked cells that lay outside `spans`."""

    def __init__(self, encoding: Encoding, layout: RowLayout, spans: Spans | None = None) -> None:
        self._book, self._layout, self._sources = codebook_of(encoding), layout, CellSources(encoding.columns)
        spans, is_hashed = spans or Spans.unchecked(len(encoding.columns)), encoding.identifying
        self.outliers = np.zeros((len(encoding.columns), MOST_CODES), np.int64)
        bits = np.zeros((layout.cell_count // 8 + 1) * WORD_BITS, np.bool_)
        for column, first in zip(layout.columns[: layout.packed_count], layout.first_bit, strict=False):
            bits[first : first + encoding.columns[column].code_count - 1] = is_hashed[column]
        words = np.packbits(bits, bitorder="little").view(np.uint64)
        self._inspection = _Inspection(*spans[:2], spans.fair_share < np.inf, self.outliers, is_hashed, words)

    def encode(self, batch: pa.RecordBatch, rows: Array, labels: Array | None = None, first_row: int = 0) -> Array:
        """Fills the words of `rows` that hold cells. The batch has the encoding's columns, in their order.

        Returns uint64 [rows], equal for the copies of a row. Only rows that have one of the int32 `labels` are checked
        for outliers, and `first_row` is where the batch starts in its file.
        """
        hashes = np.zeros(len(rows), np.uint64)
        if len(rows):
            sources, first = self._sources.locate(batch.columns), -first_row % CHECK_STRIDE
            checked = first + CHECK_STRIDE * np.flatnonzero([] if labels is None else labels[first::CHECK_STRIDE] >= 0)
            _encode(sources, self._book, self._layout, self._inspection, checked, rows.view(np.uint64), hashes)
        return hashes


@inlined_kernel
def _count_strays(values: Array, codes: Array, checked: Array, low: Array, high: Array, outliers: Array) -> None:
    for place in checked:
        row = np.uint64(place) % np.uint64(BLOCK_ROWS)
        if values[row] < low[codes[row]] or values[row] > high[codes[row]]:
            outliers[codes[row]] += 1


@inlined_kernel
def _gather(codes: Array, is_packed: bool, shift: np.uint64, gathered: Array) -> None:
    if is_packed:
        for row in range(len(gathered)):
            gathered[row] |= ((np.uint64(1) << codes[row]) >> np.uint64(1)) << shift
    else:
        for row in range(len(gathered)):
            gathered[row] |= codes[row] << shift


@kernel
def _encode(
    sources: Array,
    book: Codebook,
    layout: RowLayout,
    inspection: _Inspection,
    checked: Array,
    words: Array,
    hashes: Array,
) -> None:
    """A block's words are gathered one at a time, so that only whole words are turned from columns into rows."""
    low, high, is_checked, outliers, is_hashed, hashed_bits = inspection
    all_values, next_checked = np.empty(BLOCK_ROWS), 0
    codes, all_gathered = np.zeros(BLOCK_ROWS, np.uint64), np.zeros(BLOCK_ROWS, np.uint64)
    for start in range(0, len(words), BLOCK_ROWS):
        block = words[start : start + BLOCK_ROWS]
        values, gathered = all_values[: len(block)], all_gathered[: len(block)]
        states, first_checked = hashes[start : start + BLOCK_ROWS], next_checked
        while next_checked < len(checked) and checked[next_checked] < start + BLOCK_ROWS:
            next_checked += 1
        for place in range(len(layout.columns)):
            column = layout.columns[place]
            word, shift = layout.first_bit[place] // WORD_BITS, np.uint64(layout.first_bit[place] % WORD_BITS)
            is_packed, source = place < layout.packed_count, sources[column]
            is_flag = is_packed and book.offsets[column + 1] - book.offsets[column] == _CODES_OF_A_FLAG
            edge, bit = book.edges[column, 0], np.uint64(1) << shift
            if not (is_flag and add_flags(source, start, edge, low[column, 1], high[column, 2], bit, gathered)):
                load_values(source, start, values)
                code_column(values, book, column, codes)
                _gather(codes, is_packed, shift, gathered)
                if is_checked[column]:
                    in_block = checked[first_checked:next_checked]
                    _count_strays(values, codes, in_block, low[column], high[column], outliers[column])
                if is_hashed[column] and not is_packed:
                    absorb_values(values, states)
            if place + 1 == len(layout.columns) or layout.first_bit[place + 1] // WORD_BITS != word:
                for row in range(len(block) if hashed_bits[word] else 0):
                    states[row] = absorbed(states[row], gathered[row] & hashed_bits[word])
                for row in range(len(block)):
                    block[row, np.uint64(word)], gathered[row] = gathered[row], 0
        for row in range(len(block)):
            states[row] = mix(~states[row])
