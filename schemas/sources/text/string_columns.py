"""Text in Parquet or in a frame: the numbers and dates that only a blank cell has kept as text, and free text."""

from collections.abc import Collection, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from incdt_schemas.columns.selection import left_out
from incdt_schemas.columns.spellings import TYPES, Spelling, first_misfit, parse, present
from incdt_schemas.columns.values import plain
from incdt_schemas.errors import InputError, quoted
from incdt_schemas.records.notices import Notice, warning
from incdt_schemas.records.record import Record
from incdt_schemas.records.settings import ReadSettings, TrainSettings
from incdt_schemas.sources.expected import Expected
from incdt_schemas.sources.text.evidence import TextColumn
from incdt_schemas.sources.text.inference import FileEvidence, infer_types

LEAST_CELLS = 30
_BYTES_OF_FREE_TEXT = 500
_MOST_BYTES_READ_AS_WORDS = 8000
_DISTINCT_SHARE_OF_FREE_TEXT = 0.9
_KEPT_AS_TEXT = (Spelling.EMPTY, Spelling.BOOLEAN, Spelling.YES_OR_NO, Spelling.TEXT)


class TextReading(Record):
    """How a column of text gives numbers or dates."""

    name: str
    spelling: Spelling
    also_missing: tuple[str, ...]

    @property
    def arrow_type(self) -> pa.DataType:
        return TYPES[self.spelling]

    @property
    def notice(self) -> Notice:
        text = f"holds {self._noun} as text, and is read as {self._noun}. If they are names, pass it in --categorical"
        return warning(text, column=self.name)

    @property
    def _noun(self) -> str:
        return "numbers" if self.arrow_type == pa.float64() else "dates"

    def conformed(self, cells: pa.Array) -> pa.Array:
        if cells.type != pa.string():
            return cells
        cells = present(cells, self.also_missing)
        if (values := parse(cells, self.spelling, takes_codes=True)) is not None:
            return values
        at = first_misfit(cells, lambda some: parse(some, self.spelling, takes_codes=True) is not None)
        raise InputError(
            f"Column {quoted(self.name)} starts with {self._noun} as text, but has {quoted(cells[at].as_py()[:60])}. "
            "If that means a missing value, name it in --set missing=A,B. If all are names, pass it in --categorical."
        )


def free_text(first_cells: Mapping[str, pa.Array], settings: TrainSettings) -> list[Notice]:
    """Found in a few rows, since a sample of the usual size would not fit in memory."""
    found = []
    most_bytes = _MOST_BYTES_READ_AS_WORDS if settings.derives else _BYTES_OF_FREE_TEXT
    for name, cells in first_cells.items():
        cells = plain(cells).drop_null()
        is_long = len(cells) >= LEAST_CELLS and pc.mean(pc.binary_length(cells)).as_py() > most_bytes
        if is_long and len(cells.unique()) > _DISTINCT_SHARE_OF_FREE_TEXT * len(cells):
            found.append(left_out(name, "it is free text, and nearly every row has its own"))
    return found


class TextJudge:
    """Judges columns of text by the rules for a text file. Whole numbers may be codes, so they need more to show."""

    def __init__(self, names: Collection[str], settings: ReadSettings) -> None:
        self._expected = Expected(settings)
        self._columns = {name: TextColumn(name, self._expected) for name in names}
        self._cells = dict.fromkeys(names, 0)
        self._widths: dict[str, set[int]] = {name: set() for name in names}
        self._spell_missing: set[str] = set()

    @property
    def open_columns(self) -> list[str]:
        return [name for name, column in self._columns.items() if column.evidence.fitting != [Spelling.TEXT]]

    def observe(self, batch: pa.RecordBatch | pa.Table) -> None:
        for name in self.open_columns:
            distinct = plain(batch[name].unique())
            self._columns[name].observe(distinct)
            values = present(distinct, self._expected.settings.missing or ())
            self._cells[name] += batch.num_rows - batch[name].null_count
            self._widths[name].update(pc.binary_length(values).drop_null().unique().to_pylist())
            if values.null_count > distinct.null_count:
                self._spell_missing.add(name)

    def readings(self) -> dict[str, TextReading]:
        evidence = FileEvidence("", columns={name: self._columns[name].evidence for name in self.open_columns})
        (inferred,) = infer_types([evidence], self._expected)
        found = {}
        for name, (spelling, *_) in inferred.types.items():
            if spelling is Spelling.INTEGER:
                is_regression = name in self._spell_missing and len(self._widths[name]) > 1
                spelling = Spelling.POINT if is_regression else Spelling.TEXT
            if spelling not in _KEPT_AS_TEXT and self._cells[name] >= LEAST_CELLS:
                found[name] = TextReading(
                    name=name, spelling=spelling, also_missing=self._expected.settings.missing or ()
                )
        return found


def readings_of(rows: pa.Table, names: Collection[str], settings: ReadSettings) -> dict[str, TextReading]:
    """For the first rows of a stream."""
    judge = TextJudge([name for name in names if rows[name].type == pa.string() and len(rows) >= LEAST_CELLS], settings)
    judge.observe(rows)
    return judge.readings()
