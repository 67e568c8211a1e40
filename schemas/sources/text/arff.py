"""Weka's ARFF, dense or sparse, as Arrow batches."""

import datetime
import functools
import re
from collections.abc import Iterator

import pyarrow as pa

from incdt_schemas.sources.text.declared_columns import (
    MISSING_MARK,
    Cells,
    DeclaredColumn,
    LineError,
    Lines,
    add_column,
    declared_values,
    excerpt,
    open_lines,
    read_rows,
)

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_WORD = r"""[^ \t,{}%'"]++"""
# Blanks are skipped. What is left over as one character is a comma, a brace or a quote that never closes.
_TOKEN = re.compile(rf"{_QUOTED}|{_WORD}|%.*|[^ \t]")
_PHRASE = re.compile(rf"{_QUOTED}|{_WORD}(?:[ \t]+{_WORD})*|%.*|[^ \t]")
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|[0-3][0-7]{2}|[0-7]{1,2}|.)")
_ESCAPED = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
_COMMENT_LINE = re.compile(r"\n[ \t]*%.*")

_ISO_DATE = "yyyy-MM-dd'T'HH:mm:ss"
# By Java's letter: strptime's code for a run of one letter, of two, and so on. The last serves for longer runs.
_DATE_CODES = {
    "y": "YyY",
    "M": "mmbB",
    "E": "aaaA",
    **dict(zip("dDHhmsSaZX", "djHIMSfpzz", strict=True)),
    "z": "Z",
}


def read_batches(path: str, encoding: str | None = None) -> Iterator[pa.RecordBatch]:
    """Numbers as float64, dates as timestamps in UTC, and nominal and string columns as strings."""
    with open_lines(path, encoding) as lines:
        columns = _read_header(lines)
        split = functools.partial(_split_row, omitted=[_omitted(column) for column in columns])
        yield from read_rows(lines, columns, _as_csv, split)


def _tokens(line: str, pattern: re.Pattern[str] = _TOKEN) -> list[str]:
    """Without commas or the comment. Quoted tokens keep their quotes."""
    tokens = [token for token in pattern.findall(line.rstrip("\n")) if token != "," and token[0] != "%"]
    if "'" in tokens or '"' in tokens:
        raise LineError("A quote is never closed. Close it, or put the value in quotes of the other kind.")
    return tokens


def _text(token: str) -> str:
    if token in ("{", "}"):
        raise LineError(f"A {token} is out of place. Put it in quotes if it is part of a value.")
    if token[0] not in "'\"":
        return token
    if "\\" not in token:
        return token[1:-1]
    text = _ESCAPE.sub(_unescape, token[1:-1])
    # Java writes a character beyond 16 bits as two escapes.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace") if "\\u" in token else text


def _unescape(escape: re.Match[str]) -> str:
    code = escape[1]
    if code[0] in "01234567":
        return chr(int(code, 8))
    return chr(int(code[1:], 16)) if len(code) == 5 else _ESCAPED.get(code, code)


def _cell(token: str) -> str | None:
    return None if token == MISSING_MARK else _text(token)


def _read_header(lines: Lines) -> list[DeclaredColumn]:
    columns: dict[str, DeclaredColumn] = {}
    for line in lines:
        if line.lstrip().lower().startswith("@relation") or not (tokens := _tokens(line)):
            continue
        keyword = tokens[0].lower()
        if keyword == "@attribute":
            add_column(columns, _column(line, tokens))
        elif keyword != "@data":
            raise LineError(f"Expected @relation, @attribute or @data, but found {excerpt(tokens[0])}. Is this ARFF?")
        elif not columns:
            raise LineError("No column is declared. Put an @attribute line for each before @data.")
        elif len(tokens) > 1:
            raise LineError("Text follows @data. Start the rows on the next line.")
        else:
            return list(columns.values())
    raise LineError("The file ends before its @data line. Add one after the @attribute lines.")


def _column(line: str, tokens: list[str]) -> DeclaredColumn:
    if len(tokens) < 3:
        raise LineError("An @attribute needs a name and a type, as in: @attribute age numeric")
    name, kind = _text(tokens[1]), tokens[2].lower()
    if kind == "{":
        if tokens[-1] != "}":
            raise LineError(f"The values of {excerpt(name)} must end with }} on the same line.")
        # Where commas divide the values, a blank is part of one.
        phrases = _tokens(line, _PHRASE) if "," in _TOKEN.findall(line) else tokens
        values = [_text(token) for token in phrases[phrases.index("{") + 1 : -1]]
        return DeclaredColumn(name, pa.string(), declared_values(values))
    if kind in ("numeric", "real", "integer"):
        return DeclaredColumn(name, pa.float64())
    if kind == "string":
        return DeclaredColumn(name, pa.string())
    if kind == "date":
        pattern = " ".join(map(_text, tokens[3:])) or _ISO_DATE
        return DeclaredColumn(name, pa.timestamp("us"), date_format=_strptime_format(pattern))
    if kind == "relational":
        raise LineError(f"{excerpt(name)} is relational, and a tree needs one value a cell. Flatten it first.")
    raise LineError(
        f"{excerpt(name)} has the unknown type {excerpt(tokens[2])}. "
        "Use numeric, string, date or {a list}, and quote a name that has blanks."
    )


def _strptime_format(pattern: str) -> str:
    """From a pattern of Java's SimpleDateFormat."""
    used = set()

    def translate(part: re.Match[str]) -> str:
        if not (letter := part[1]):
            return "'" if part[0] == "''" else part[0].strip("'").replace("%", "%%")
        if letter not in _DATE_CODES or _DATE_CODES[letter] in used:
            raise LineError(f"The {part[0]} in the date format cannot be read. Write the dates as {_ISO_DATE}.")
        used.add(_DATE_CODES[letter])
        return "%" + _DATE_CODES[letter][: len(part[0])][-1]

    return re.sub(r"([A-Za-z])\1*|'[^']*'|%", translate, pattern)


def _omitted(column: DeclaredColumn) -> str | None:
    """What a sparse row means by leaving a column out: its zero."""
    if column.values is not None:
        return column.values[0] if column.values else None
    if column.date_format is not None:
        return datetime.datetime.fromtimestamp(0, datetime.UTC).strftime(column.date_format)
    return "" if pa.types.is_string(column.type) else "0"


def _as_csv(block: str) -> tuple[str, str] | None:
    if "%" in block:
        block = _COMMENT_LINE.sub("", "\n" + block)
    quotes = "".join(quote for quote in "'\"" if quote in block)
    if len(quotes) > 1 or any(mark in block for mark in "%{}\\"):
        return None
    if not quotes:
        return block.replace(", ", ",") if " " in block else block, ""
    # Arrow would take a quote in the middle of a cell for text.
    well_quoted = rf"(?:[^{quotes}]*+(?<![^,\n]){quotes}[^{quotes}\n]*+{quotes}(?=[,\n]))*+[^{quotes}]*+"
    return (block, quotes) if re.fullmatch(well_quoted, block) else None


def _split_row(line: str, omitted: Cells) -> Cells | None:
    if not (tokens := _tokens(line)):
        return None
    if tokens[0] == "{":
        return _sparse_cells(_without_weight(tokens), omitted)
    tokens = _without_weight(tokens)
    # Weka divides cells at blanks too, but files from elsewhere leave values with blanks unquoted.
    if len(tokens) > len(omitted) and len(phrases := _without_weight(_tokens(line, _PHRASE))) == len(omitted):
        tokens = phrases
    return [_cell(token) for token in tokens]


def _without_weight(tokens: list[str]) -> list[str]:
    if len(tokens) < 4 or tokens[-3] != "{" or tokens[-1] != "}":
        return tokens
    if not re.fullmatch(r"1(\.0*)?", tokens[-2]):
        raise LineError(f"The row has the weight {excerpt(tokens[-2])}, and rows cannot be weighted. Remove it.")
    return tokens[:-3]


def _sparse_cells(tokens: list[str], omitted: Cells) -> Cells:
    if tokens[-1] != "}" or len(tokens) % 2:
        raise LineError("A sparse row must be pairs of a position and a value in braces, as in: {0 1.5, 3 yes}")
    cells, previous = omitted.copy(), -1
    for position, token in zip(tokens[1:-1:2], tokens[2:-1:2], strict=True):
        if not (position.isdecimal() and len(position) < 10 and previous < int(position) < len(cells)):
            raise LineError(f"{excerpt(position)} is out of place. Positions must rise, from 0 to {len(cells) - 1}.")
        previous = int(position)
        cells[previous] = _cell(token)
    return cells
