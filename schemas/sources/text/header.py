"""Where the header of a delimited file or a sheet is, and which of the rows below it are not data."""

import collections
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from incdt_schemas.errors import InputError
from incdt_schemas.limits import check_columns
from incdt_schemas.sources.column_names import PANDAS_INDEX, usable_names

SAMPLE_ROWS = 200
# The last column of a stream's copy of a file: the text of each malformed row, and null for the others.
BAD_ROW = "_incdt_bad_row"

_MOST_ROWS_ABOVE = 50
_FIGURE = re.compile(r"[-+(]?[$€£]?\d[\d.,:/ -]*\)?%?|\d(\.\d+)?[eE][-+]?\d+")
_UNIT = re.compile(r"|-|[(\[].*[)\]]")
_TOTAL = re.compile(r"\s*(grand )?(totals?|sum|summe|gesamt|totale|totaal):?\s*", re.IGNORECASE)


class Row(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def figures(self) -> int:
        return sum(map(_is_figure, self.cells))


class Header:
    """Found in the first `rows` that are not empty. `line` is the setting `header_line`."""

    def __init__(self, rows: list[Row], path: str, line: int | None, *, may_have_row_names: bool = False) -> None:
        if not rows:
            where = f"from line {line} on" if line else "at all"
            raise InputError(f"{path} is empty: it has no header and no rows {where}. Write it again, or leave it out.")
        # What was detected. It is complete once the rows are read.
        self.facts: list[str] = []
        if line == 0:
            self.facts.append("no header")
            self._written = [""] * usual_width(rows)
            self.last_line = rows[0].first_line - 1
        else:
            self._read(rows[0 if line else _header_position(rows) :], usual_width(rows), may_have_row_names)
        check_columns(len(self._written), path)
        self.names = usable_names(self._written)
        self.schema = pa.schema((name, pa.string()) for name in self.names)
        pairs = list(zip(self.names, self._written, strict=True))
        self.unnamed = {name for name, written in pairs if not written}
        renamed = [name for name, written in pairs if written and name.startswith(f"{written}_")]
        self.facts += [f"a repeated name, read as {name!r}" for name in renamed[:3]]

    def _read(self, rows: list[Row], width: int, may_have_row_names: bool) -> None:
        header, *below = rows
        width = usual_width(below) if below else width
        self._written = _fitted(header, below, width)
        self.last_line = header.last_line
        if may_have_row_names and len(self._written) + 1 == width and _have_row_names(below):
            self.facts.append("a first column of row names")
            self._written.insert(0, "")
        if header.first_line != 1:
            self.facts.append(f"the header on line {header.first_line}")
        if _has_units(below, len(self._written)):
            self.facts.append("a row of units")
            self.last_line = below[0].last_line

    def data_rows(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """At least one batch. Drops empty rows, the headers of files that were joined, and a last row of totals."""
        last = pa.RecordBatch.from_pylist([], schema=self.schema)
        has_header_again = False
        for batch in batches:
            rows = _without_rows(batch, self._is_name) if batch.num_columns > 1 else batch
            has_header_again |= len(rows) < len(batch)
            if len(rows := _without_rows(rows, _is_blank)):
                if len(last):
                    yield last
                last = rows
        if has_header_again:
            self.facts.append("a repeated header, left out")
        if len(last) > 1 and _ends_in_total(last):
            self.facts.append("a last row of totals, left out")
            last = last[:-1]
        yield last

    def _is_name(self, position: int, cells: pa.Array) -> pa.Array:
        if not (name := self._written[position]):
            return cells.is_null()
        return pc.equal(pc.utf8_trim(cells.cast(pa.string()), " \ufeff"), name).fill_null(False)


def _is_blank(_: int, cells: pa.Array) -> pa.Array:
    return pc.utf8_is_space(cells).fill_null(True) if cells.type == pa.string() else cells.is_null()


def _without_rows(batch: pa.RecordBatch, holds: Callable[[int, pa.Array], pa.Array]) -> pa.RecordBatch:
    """Drops the rows in which it holds for every cell. The first column mostly shows that there is none."""
    found = pa.scalar(True)
    for position in range(batch.num_columns):
        found = pc.and_(found, holds(position, batch.column(position)))
        if not found.true_count:
            return batch
    return batch.filter(pc.invert(found))


def _ends_in_total(batch: pa.RecordBatch) -> bool:
    first = batch.column(batch.schema.names[0] == PANDAS_INDEX and not batch.column(0)[-1].is_valid)
    word = first[-1].as_py()
    if not _TOTAL.fullmatch(str(word)) or pc.equal(first, word).true_count > 1:
        return False
    rest = [cells[-1].as_py() for cells in batch.columns if cells[-1].as_py() != word]
    return None in rest and not any(re.search("[a-zA-Z]{2}", str(cell or "")) for cell in rest)


def usual_width(rows: list[Row]) -> int:
    widths = collections.Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return widths.most_common(1)[0][0] if widths else 1


def _is_figure(cell: str) -> bool:
    return len(cell) < 64 and bool(_FIGURE.fullmatch(cell))


def _header_position(rows: list[Row]) -> int:
    """Titles, export details and group names are shorter or emptier than the header below them."""
    width = usual_width(rows)
    regular = [row.cells for row in rows if len(row.cells) == width]
    used = sum(map(any, zip(*regular, strict=True)))
    fitting = [
        position
        for position, row in enumerate(rows[:_MOST_ROWS_ABOVE])
        if width <= len(row.cells) + (len(row.cells) > 1) and not any(row.cells[width:])
    ]
    full = [at for at in fitting if 2 * rows[at].filled > used and not rows[at].cells[0].startswith("# ")]
    if not full or (full[0] and 2 * rows[full[0]].figures >= rows[full[0]].filled):
        # What is full is data already.
        return fitting[0] if fitting and not rows[fitting[0]].figures else 0
    position = full[0]
    if position and rows[position].figures and not rows[position - 1].figures:
        return position - 1
    # Where rows hold figures, a fuller row without any is not one of them.
    for later in full[1:]:
        has_figures = [row.figures > 0 for row in rows[later + 1 : later + 6]]
        is_fuller = rows[later].filled > rows[position].filled or rows[position].figures
        is_header = not rows[later].figures and len(set(rows[later].cells) - {""}) == rows[later].filled == used
        if not (is_fuller and is_header and has_figures and all(has_figures)) or rows[position].cells[0] == "":
            break
        position = later
    return position


def _fitted(header: Row, below: list[Row], width: int) -> list[str]:
    """The header with as many names as the rows have cells, where a trailing delimiter is all that differs."""
    names = [header.cells[0].removeprefix("# "), *header.cells[1:]]
    if len(names) > width > 1 and not any(names[width:]):
        return names[:width]
    if len(names) + 1 == width and not any(row.cells[-1] for row in below if len(row.cells) == width):
        return [*names, ""]
    return names


def _have_row_names(rows: list[Row]) -> bool:
    """For rows of one cell more than the header, as R's write.table gives them."""
    whole = [row.cells for row in rows if len(row.cells) == len(rows[0].cells)]
    # The sample may end inside the last row.
    return len({cells[0] for cells in whole}) == len(whole) >= max(len(rows) - 1, 2)


def _has_units(rows: list[Row], width: int) -> bool:
    """Whether the first row has words over the columns of figures, and nothing that could be data over the others."""
    later = [row.cells for row in rows[1:20] if len(row.cells) == width]
    if len(later) < 2 or len(rows[0].cells) != width or rows[0].figures:
        return False
    columns = zip(*later, strict=True)
    holds_figures = [any(column) and all(map(_is_figure, filter(None, column))) for column in columns]
    pairs = list(zip(rows[0].cells, holds_figures, strict=True))
    units = [cell for cell, is_over_figures in pairs if is_over_figures and cell]
    others = [cell for cell, is_over_figures in pairs if not is_over_figures]
    # With figures in every column, only brackets tell units from a row of missing values.
    return bool(units) and all(map(_UNIT.fullmatch, others or units))
