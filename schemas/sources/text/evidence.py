"""One column of a text file: which spellings fit all its cells so far, and its values in the one that is chosen."""

import re
import unicodedata
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from incdt_schemas.columns.names import Categories
from incdt_schemas.columns.numbers import unmarked
from incdt_schemas.columns.spellings import (
    ABBREVIATION,
    IMPLIED,
    MISSING_TEXT,
    PADDING,
    PLACE,
    RIVALS,
    TYPES,
    Spelling,
    first_misfit,
    parse,
    present,
)
from incdt_schemas.columns.values import Kind, kind_of, to_text
from incdt_schemas.sources.expected import Expected

_JUDGED_CELLS = 256


class Cell(NamedTuple):
    # Among the file's rows of data, from 1.
    row: int
    text: str


class ColumnType(NamedTuple):
    spelling: Spelling
    # For text: whether `NA` is missing.
    drops_na: bool = False
    is_nested: bool = False


@dataclass
class Evidence:
    """What a column's cells have shown. It is small, and travels from the workers to where files are compared."""

    fitting: list[Spelling]
    # By the first of two rivals: a cell that they read differently.
    contested: dict[Spelling, Cell] = field(default_factory=dict)
    # The cell that made the column text, and whether nearly all the others until then were numbers or dates.
    stray: Cell | None = None
    is_stray_rare: bool = False
    # The spellings of yes and no, for as long as the column has no other cell.
    words: set[str] = field(default_factory=set)
    has_na: bool = False
    # An empty cell shows that the file has another way to say missing, and `DE` that `NA` is a code.
    na_may_be_value: bool = False
    is_nested: bool = False
    # Typed fractions fit either decimal mark, but suggest that the file's writer uses the point.
    has_floats: bool = False


class TextColumn:
    def __init__(self, name: str, expected: Expected) -> None:
        self.name = name
        kind = expected.kinds.get(name, Kind.EMPTY)
        self._takes_codes = kind.family is Kind.NUMBER and name not in expected.named
        self._is_boolean = kind is Kind.BOOLEAN
        self._also_missing = expected.settings.missing
        self._categories = set(expected.categories.get(name, ())) if kind is Kind.CATEGORY else set()
        self._known = Categories(self._categories)
        self._keeps_spelling = name in expected.exact
        self._blank = "" if name in expected.blank_is_category else None
        self.evidence = Evidence([spelling for spelling in Spelling if _may_be(spelling, kind)])
        self.evidence.na_may_be_value = bool(PLACE.search(name)) or any(
            re.fullmatch(ABBREVIATION, category) and category != "YES" for category in self._categories
        )
        self._rows = self._values = 0

    def observe(self, cells: pa.Array) -> dict[Spelling, pa.Array]:
        """Narrows the evidence. Returns the values in those spellings that had to be tried."""
        evidence, before = self.evidence, self.evidence.fitting
        evidence.na_may_be_value |= bool(cells.null_count)
        if before == [Spelling.TEXT]:
            self._observe_text(cells)
            return {}
        trimmed = present(cells, self._also_missing or ())
        evidence.has_floats |= trimmed.type == pa.float64()
        parsed: dict[Spelling, pa.Array] = {}
        fitting = {Spelling.TEXT}
        for spelling in before:
            if spelling in fitting or self._is_ruled_out(spelling, parsed):
                continue
            if (values := parse(trimmed, spelling, takes_codes=self._takes_codes)) is not None:
                if self._keeps_spelling and _loses_spelling(trimmed, values, spelling):
                    continue
                parsed[spelling] = values
                fitting |= {spelling, *IMPLIED.get(spelling, ())}
        evidence.fitting = [spelling for spelling in before if spelling in fitting]
        for spelling, rival in RIVALS.items():
            is_open = spelling in parsed and rival in parsed and spelling not in evidence.contested
            if is_open and (row := pc.index(pc.not_equal(parsed[spelling], parsed[rival]), True).as_py()) >= 0:
                evidence.contested[spelling] = Cell(self._rows + row + 1, trimmed[row].as_py())
        if Spelling.YES_OR_NO in parsed:
            evidence.words.update(trimmed.unique().drop_null().cast(pa.string()).to_pylist())
        if evidence.fitting[0] in (Spelling.YES_OR_NO, Spelling.TEXT):
            self._find_stray(trimmed, before)
            self._observe_text(cells)
        elif trimmed.null_count > cells.null_count and cells.type == pa.string():
            evidence.has_na |= bool(pc.equal(cells, "NA").true_count)
        self._rows, self._values = self._rows + len(cells), self._values + len(cells) - trimmed.null_count
        return parsed

    def _is_ruled_out(self, spelling: Spelling, parsed: dict[Spelling, pa.Array]) -> bool:
        # 0 and 1 count as no and yes only among other words, in a column that is known to hold them.
        return spelling is Spelling.YES_OR_NO and Spelling.INTEGER in parsed and not self._is_boolean

    def _observe_text(self, cells: pa.Array) -> None:
        evidence = self.evidence
        if cells.type == pa.string() and not (evidence.has_na and evidence.na_may_be_value):
            distinct = pc.ascii_trim_whitespace(cells.unique())
            evidence.has_na |= bool(pc.equal(distinct, "NA").true_count)
            if not evidence.na_may_be_value:
                others = distinct.filter(
                    pc.invert(pc.is_in(distinct, pa.array(["NA", "NULL", "YES", "TRUE", "FALSE"])))
                )
                evidence.na_may_be_value = bool(pc.match_substring_regex(others, ABBREVIATION).true_count)

    def _find_stray(self, cells: pa.Array, before: list[Spelling]) -> None:
        """The first cell that none of the spellings fits together with those before it."""
        spellings = [spelling for spelling in before if spelling not in (Spelling.YES_OR_NO, Spelling.TEXT)]
        if self.evidence.stray or not spellings:
            return

        def fit(part: pa.Array, takes_codes: bool = self._takes_codes) -> bool:
            return any(parse(part, spelling, takes_codes=takes_codes) is not None for spelling in spellings)

        good = first_misfit(cells, fit)
        self.evidence.stray = Cell(self._rows + good + 1, str(cells[good].as_py())[:60])
        following = cells[good + 1 :].drop_null()[:_JUDGED_CELLS]
        fitting = self._values + good - cells[:good].null_count
        # A leading zero is no stray: it shows a column of codes.
        if not fit(cells[good : good + 1], takes_codes=True):
            self.evidence.is_stray_rare = fitting >= _JUDGED_CELLS or (fitting + len(following) >= 9 and fit(following))

    def values(self, cells: pa.Array, chosen: ColumnType) -> pa.Array | None:
        """None only if the file has changed since it was observed."""
        if chosen.spelling is not Spelling.TEXT:
            return parse(present(cells, self._also_missing or ()), chosen.spelling, takes_codes=True)
        cells = as_text(cells)
        encoded = cells.dictionary_encode()
        names = _tidy(encoded.dictionary if self._takes_codes else unmarked(encoded.dictionary))
        missing = {"", *(MISSING_TEXT if self._also_missing is None else self._also_missing)}
        missing |= {"NA"} if chosen.drops_na else set()
        names = pc.if_else(pc.is_in(names, pa.array(missing - self._categories, pa.string())), None, names)
        if self._categories:
            is_known = pc.is_in(encoded.dictionary, pa.array(self._categories, pa.string()))
            names = self._known.respelled(pc.if_else(is_known, encoded.dictionary, names), ()).dictionary_decode()
        cells = cells if names.equals(encoded.dictionary) else names.take(encoded.indices)
        return cells if self._blank is None else pc.if_else(encoded.is_valid(), cells, self._blank)


def as_text(cells: pa.Array) -> pa.Array:
    """For typed cells in a column that holds text elsewhere."""
    text = cells.cast(pa.string())
    return pc.replace_substring_regex(text, r"( 00:00:00)?\.0+$", "") if pa.types.is_timestamp(cells.type) else text


def _loses_spelling(cells: pa.Array, values: pa.Array, spelling: Spelling) -> bool:
    """As names, `1.10` is not `1.1` and `1e3` is not `1000`. But pandas writes 7 as `7.0` on a day with a gap."""
    if spelling not in (Spelling.POINT, Spelling.COMMA, Spelling.CLOCK) or cells.type != pa.string():
        return False
    written = unmarked(pc.replace_substring(cells, ",", ".") if spelling is Spelling.COMMA else cells)
    return bool(pc.not_equal(pc.replace_substring_regex(written, r"\.0+$", ""), to_text(values)).true_count)


def _may_be(spelling: Spelling, kind: Kind) -> bool:
    if kind is Kind.EMPTY or spelling is Spelling.TEXT:
        return True
    found = kind_of(TYPES[spelling])
    return kind is not Kind.CATEGORY and found is not None and found.family in (Kind.EMPTY, kind.family)


def _tidy(names: pa.Array) -> pa.Array:
    """Without padding, and with each accented letter as one character, which macOS writes as two."""
    names = pc.utf8_trim(names, PADDING)
    has_accents = pc.match_substring_regex(names, r"[\p{M}\x{1100}-\x{11ff}]")
    composed = [unicodedata.normalize("NFC", name) for name in names.filter(has_accents).to_pylist()]
    return pc.replace_with_mask(names, has_accents, pa.array(composed, pa.string())) if composed else names
