"""The ways in which a column of text cells can be read, and the values that each gives."""

import bisect
import contextlib
import datetime
import enum
import re
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from incdt_schemas.columns import dates, numbers

# Among text these are missing too. `NA` may be Namibia, and `None` or `-` an answer.
MISSING_TEXT = ("?", "NULL", "null", "\\N", "N/A", "n/a", "#N/A", "NaN", "nan", "<NA>")
SPREADSHEET_ERRORS = ("#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#NV")
MISSING_VALUES = (
    *("", *MISSING_TEXT, *SPREADSHEET_ERRORS, "NA", "na", "N/a", "n.a.", "Null", "None", "NAN", "NaT", ".", "-"),
    *("--", "\u2013", "\u2014", "0000-00-00", "0000-00-00 00:00:00"),
)
_MISSING_VALUES = pa.array(MISSING_VALUES)
PADDING = " \t\n\0\xa0"
# `NA` is a value beside codes like these, or in a column with such a name.
ABBREVIATION = "^[A-Z]{2,5}$"
PLACE = re.compile("country|nation|region|continent|market|territory|iso", re.IGNORECASE)
TRUE_WORDS = ("true", "yes", "y", "t", "1", "wahr", "vrai", "verdadero")
FALSE_WORDS = ("false", "no", "n", "f", "0", "falsch", "faux", "falso")
# A cast that fails costs far more than one that works, so each is tried on a few cells first.
_TRIAL_CELLS = 16
_CELLS_WORTH_A_LOOK = 500


class Spelling(enum.Enum):
    """Narrowest first."""

    EMPTY = enum.auto()
    BOOLEAN = enum.auto()
    INTEGER = enum.auto()
    POINT = enum.auto()
    COMMA = enum.auto()
    ISO_DATE = enum.auto()
    DAY_FIRST = enum.auto()
    MONTH_FIRST = enum.auto()
    ISO_TIME = enum.auto()
    ISO_TIME_WITH_ZONE = enum.auto()
    DAY_FIRST_TIME = enum.auto()
    MONTH_FIRST_TIME = enum.auto()
    CLOCK = enum.auto()
    YES_OR_NO = enum.auto()
    TEXT = enum.auto()


TYPES = {
    Spelling.EMPTY: pa.null(),
    Spelling.INTEGER: pa.int64(),
    Spelling.ISO_TIME_WITH_ZONE: pa.timestamp("us", "UTC"),
    Spelling.TEXT: pa.string(),
    **dict.fromkeys((Spelling.BOOLEAN, Spelling.YES_OR_NO), pa.bool_()),
    **dict.fromkeys((Spelling.POINT, Spelling.COMMA, Spelling.CLOCK), pa.float64()),
    **dict.fromkeys((Spelling.ISO_DATE, Spelling.DAY_FIRST, Spelling.MONTH_FIRST), pa.date32()),
    **dict.fromkeys((Spelling.ISO_TIME, Spelling.DAY_FIRST_TIME, Spelling.MONTH_FIRST_TIME), pa.timestamp("us")),
}
# Where a spelling and its rival both fit a column and give other values, the column is ambiguous.
RIVALS = {
    Spelling.POINT: Spelling.COMMA,
    Spelling.DAY_FIRST: Spelling.MONTH_FIRST,
    Spelling.DAY_FIRST_TIME: Spelling.MONTH_FIRST_TIME,
}
_DATES = frozenset({Spelling.DAY_FIRST, Spelling.MONTH_FIRST})
_TIMES = frozenset({Spelling.DAY_FIRST_TIME, Spelling.MONTH_FIRST_TIME})
# What else is sure to fit the cells that a spelling fits, with the same values.
IMPLIED = {
    Spelling.EMPTY: frozenset(Spelling),
    Spelling.INTEGER: frozenset({Spelling.POINT, Spelling.COMMA}),
    Spelling.ISO_DATE: _DATES | _TIMES | {Spelling.ISO_TIME},
    Spelling.ISO_TIME: _TIMES,
    Spelling.ISO_TIME_WITH_ZONE: _TIMES,
    Spelling.DAY_FIRST: frozenset({Spelling.DAY_FIRST_TIME}),
    Spelling.MONTH_FIRST: frozenset({Spelling.MONTH_FIRST_TIME}),
}
# For cells that come with a type.
_SPELLING_OF_TYPE = {
    TYPES[each]: each
    for each in (Spelling.BOOLEAN, Spelling.INTEGER, Spelling.POINT, Spelling.ISO_DATE, Spelling.ISO_TIME)
}
_NARROWER = {pa.float64(): pa.int64(), pa.timestamp("us"): pa.date32()}
# Python tests one cell sooner than Arrow can compile a pattern, which counts where files are many.
_SHAPES = {
    Spelling.CLOCK: re.compile(dates.CLOCK_PATTERN),
    **dict.fromkeys(_DATES | _TIMES, re.compile(dates.PATTERN)),
    **dict.fromkeys((Spelling.POINT, Spelling.COMMA), re.compile(r"^\W*([a-zčł]{1,3}\W*)?(\d|inf|nan)")),
}


def typed_or_text(values: Sequence[Any], as_text: Callable[[Any], str | None]) -> pa.Array:
    """Cells of JSON or of a workbook, in their own type. Only a column that mixes types becomes text."""
    types = set(map(type, values)) - {type(None)}
    if {float, str} <= types and all(each in MISSING_VALUES for each in values if isinstance(each, str)):
        return typed_or_text([None if isinstance(each, str) else each for each in values], as_text)
    if types <= {int, float} or types in ({bool}, {datetime.datetime}):
        with contextlib.suppress(OverflowError, pa.ArrowInvalid):
            return pa.array(values)
    spelled = (numbers.marked(each) if type(each) is float else each for each in values)
    return pa.array([each if each is None or isinstance(each, str) else as_text(each) for each in spelled], pa.string())


def present(cells: pa.Array, also_missing: Sequence[str] = ()) -> pa.Array:
    """Trimmed, and null where a column of numbers, booleans or dates has no value."""
    if cells.type in _SPELLING_OF_TYPE:
        return _present_typed(cells, also_missing)
    is_long = len(cells) >= _CELLS_WORTH_A_LOOK and isinstance(cells, pa.StringArray)
    if is_long and not also_missing and numbers.are_bare(cells):
        return cells
    cells = pc.utf8_trim(pc.replace_substring_regex(cells, numbers.ACCOUNTING_ZERO, "0"), PADDING)
    missing = pa.concat_arrays([_MISSING_VALUES, pa.array(also_missing)]) if also_missing else _MISSING_VALUES
    is_missing = pc.is_in(cells, missing)
    return pc.if_else(is_missing, None, cells) if is_missing.true_count else cells


def _present_typed(cells: pa.Array, also_missing: Sequence[str]) -> pa.Array:
    """Whole floats are integers and midnights are dates, since JSON and workbooks do not tell them apart."""
    is_missing = pc.is_null(cells, nan_is_null=True)
    if also_missing:
        is_missing = pc.or_(is_missing, pc.is_in(cells.cast(pa.string()), pa.array(also_missing)))
    cells = pc.if_else(is_missing, None, cells)
    narrowed = cells.cast(_NARROWER.get(cells.type, cells.type), safe=False)
    return narrowed if narrowed.cast(cells.type, safe=False).equals(cells) else cells


def first_misfit(cells: pa.Array, all_fit: Callable[[pa.Array], bool]) -> int:
    """The position of the first cell that does not fit together with those before it. There must be one."""
    if not all_fit(cells[:1]):
        return 0
    return bisect.bisect(range(len(cells) - 1), False, key=lambda last: not all_fit(cells[: last + 1]))


def parse(cells: pa.Array, spelling: Spelling, *, takes_codes: bool = False) -> pa.Array | None:
    """Cells that `present` gave, or None if one does not fit. `takes_codes` makes `007` a number."""
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), TYPES[spelling])
    if own := _SPELLING_OF_TYPE.get(cells.type):
        if spelling is own or spelling in IMPLIED.get(own, ()) or spelling is RIVALS.get(own):
            return cells.cast(TYPES[spelling], safe=False)
        # Among words, 0 and 1 may stand for no and yes.
        is_flag = spelling is Spelling.YES_OR_NO and own in (Spelling.BOOLEAN, Spelling.INTEGER)
        return parse(cells.cast(pa.string()), spelling) if is_flag else None
    first = cells[0] if cells[0].is_valid else cells.drop_null()[0]
    if spelling in _SHAPES and not _SHAPES[spelling].match(first.as_py()[:200].lower()):
        return None
    if len(cells) > _TRIAL_CELLS and parse(cells[:_TRIAL_CELLS], spelling, takes_codes=takes_codes) is None:
        return None
    if spelling is Spelling.EMPTY:
        return None
    if spelling is Spelling.BOOLEAN:
        return _booleans(cells, TRUE_WORDS[:1], FALSE_WORDS[:1])
    if spelling is Spelling.YES_OR_NO:
        return _booleans(cells, TRUE_WORDS, FALSE_WORDS)
    if spelling is Spelling.CLOCK:
        return dates.seconds(cells)
    if spelling is Spelling.INTEGER:
        return numbers.integers(cells, takes_codes=takes_codes)
    if spelling in (Spelling.POINT, Spelling.COMMA):
        return numbers.decimals(cells, "." if spelling is Spelling.POINT else ",", takes_codes=takes_codes)
    if spelling in _DATES | _TIMES:
        return dates.times(cells, is_day_first=spelling in RIVALS, with_time=spelling in _TIMES)
    return numbers.cast_if_all_fit(cells, TYPES[spelling])


def _booleans(cells: pa.Array, true_words: Sequence[str], false_words: Sequence[str]) -> pa.Array | None:
    positions = pc.index_in(pc.ascii_lower(cells), pa.array([*true_words, *false_words]))
    return pc.less(positions, len(true_words)) if positions.null_count == cells.null_count else None


def convert(cells: pa.Array, arrow_type: pa.DataType, *, is_known: bool = False) -> pa.Array | None:
    """The cells in that type, or None if one does not fit it or is ambiguous. For cells that come without a file.

    Where the column `is_known` to have the type, `007` is a number and `yes` is true.
    """
    if arrow_type == pa.string():
        return cells
    cells = present(cells)
    for spelling in Spelling:
        if TYPES[spelling] != arrow_type or (spelling is Spelling.YES_OR_NO and not is_known):
            continue
        if (values := parse(cells, spelling, takes_codes=is_known)) is None:
            continue
        # Without a comma, a point is taken as in JSON.
        is_plain = spelling is Spelling.POINT and not pc.match_substring(cells, ",").true_count
        other = parse(cells, RIVALS[spelling]) if spelling in RIVALS and not is_plain else None
        return values if other is None or other.equals(values) else None
    return None


def narrowest(cells: pa.Array, so_far: pa.DataType) -> pa.Array:
    """The cells in the narrowest type that also holds earlier cells of the type `so_far`."""
    every_type = tuple(dict.fromkeys(TYPES[spelling] for spelling in Spelling))
    wider = {pa.null(): every_type[1:], pa.int64(): (pa.float64(),), pa.date32(): (pa.timestamp("us"),)}
    attempts = (convert(cells, candidate) for candidate in (so_far, *wider.get(so_far, ())))
    return next((converted for converted in attempts if converted is not None), cells)
