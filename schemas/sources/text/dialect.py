"""The delimiter and the quoting of a CSV file, going by its first rows."""

import csv
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from incdt_schemas.errors import InputError
from incdt_schemas.limits import MOST_LINE_BYTES, check_columns
from incdt_schemas.records.settings import ReadSettings
from incdt_schemas.sources.text.header import SAMPLE_ROWS, Header, Row, usual_width

# Of two that fit as well, the first is the less likely to be part of a cell.
_DELIMITER_NAMES = {"\t": "tabs", ";": "semicolons", "|": "pipes", ",": "commas"}

_SAMPLE_CHARACTERS = 1 << 18
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\n')
# The header that R's write.table gives by default.
_QUOTED_NAMES = re.compile(r'"[^"\n]*"( "[^"\n]*")+\n')


class Dialect(NamedTuple):
    delimiter: str
    # Whether a quote in a quoted cell is written \" as Spark does, and not doubled.
    has_backslashes: bool
    # Whether blanks stand between a delimiter and an opening quote.
    has_padded_quotes: bool

    def facts(self) -> list[str]:
        delimiter = (_DELIMITER_NAMES | {" ": "spaces"}).get(self.delimiter, f"the delimiter {self.delimiter!r}")
        return [delimiter, *['quotes written \\"'] * self.has_backslashes]

    def whole_rows(self, lines: bytes) -> tuple[bytes, bytes]:
        """Divides lines that start with a row into whole rows, and a last row whose quoted cell is still open."""
        if b'"' not in lines:
            return lines, b""
        delimiter = re.escape(self.delimiter.encode())
        at_cell_start = rb"(?<![^\n%b])" % delimiter
        plain = rb'[^"\\]++|\\.' if self.has_backslashes else rb'[^"]++'
        opened = rb'"(?:%b|"")*+' % plain
        if self.has_padded_quotes:
            # Arrow knows a quote only at the start of a cell. Each match takes a whole cell, so none starts within.
            lines = re.sub(rb'(?s)%b *+(%b"?)' % (at_cell_start, opened), rb"\1", lines)
        # No cell is open after a lone quote that follows text, so only what comes after the last one is scanned.
        skipped = rb'(?:.*"(?<=[^"\\\n%b]")(?!"))?+' % delimiter
        closed = re.compile(rb'(?s)%b(?:%b|%b%b"|(?!%b)")*+' % (skipped, plain, at_cell_start, opened, at_cell_start))
        end = len(lines)
        while after_quotes := lines.rfind(b'"', 0, end) + 1:
            open_at = closed.match(lines, 0, after_quotes).end()  # type: ignore[union-attr]
            if open_at == after_quotes:
                break
            end = lines.rfind(b"\n", 0, open_at) + 1
        return lines[:end], lines[end:]


def detect(start: str, path: str, settings: ReadSettings) -> tuple[Dialect, Header]:
    """`start` holds the file's first lines."""
    csv.field_size_limit(max(csv.field_size_limit(), MOST_LINE_BYTES))
    stated = _SEPARATOR_LINE.match(start)
    first_line = max(settings.header_line or 1, 2 if stated else 1)
    lines = list(itertools.islice(_sample_lines(start, first_line), SAMPLE_ROWS))
    sample = "".join(lines)
    if "\0" in sample.partition("\n")[0]:
        raise InputError(f"{path} is not a table in text. Save it as CSV with a header, or as Parquet.")
    named = settings.delimiter if settings.delimiter and settings.delimiter in sample else stated and stated[1]
    named = named or (" " if _QUOTED_NAMES.match(sample) else None)
    delimiters = [named] if named and named.isascii() and named not in '"\\\0' else _DELIMITER_NAMES
    delimiters = [delimiter for delimiter in delimiters if delimiter in sample] or [","]
    check_columns(max(len(line.split(delimiter)) for delimiter in delimiters for line in lines[:1] or [""]), path)
    readings = {
        (delimiter, has_backslashes): _rows(lines, first_line, delimiter, has_backslashes)
        for has_backslashes in (False, True)[: 1 + ('\\"' in sample)]
        for delimiter in delimiters
    }
    (delimiter, has_backslashes), rows = max(readings.items(), key=lambda reading: _regularity(reading[1]))
    has_padded_quotes = delimiter != " " and bool(re.search(f'{re.escape(delimiter)} +"[^"]', _unquoted(sample)))
    # An unquoted comma in each row would also explain one cell more than the header has.
    header = Header(rows, path, settings.header_line, may_have_row_names=delimiter != "," or sample.startswith('"'))
    return Dialect(delimiter, has_backslashes, has_padded_quotes), header


def _sample_lines(start: str, first_line: int) -> Iterator[str]:
    characters = 0
    for count, line in enumerate(itertools.islice(re.finditer(r"[^\n]*\n", start), first_line - 1, None)):
        if characters > _SAMPLE_CHARACTERS and count > 8:
            return
        characters += len(line[0])
        yield line[0]


def _unquoted(sample: str) -> str:
    """Without the cells that are quoted in the usual way."""
    return re.sub(r'(?<![^\n,;\t|])"[^"]*+(?:""[^"]*+)*+"', "", sample)


def _rows(lines: list[str], first_line: int, delimiter: str, has_backslashes: bool) -> list[Row]:
    """Those that are not empty."""
    escape = "\\" if has_backslashes else None
    reader = csv.reader(lines, delimiter=delimiter, escapechar=escape, skipinitialspace=delimiter != " ")
    rows, lines_read = [], 0
    try:
        for cells in reader:
            row = Row(first_line + lines_read, first_line + reader.line_num - 1, [cell.strip() for cell in cells])
            rows += [row] if row.filled else []
            lines_read = reader.line_num
    except csv.Error:
        pass
    return rows


def _regularity(rows: list[Row]) -> tuple[int, int, int]:
    width = usual_width(rows)
    fitting = sum(len(row.cells) == width for row in rows) if width > 1 else 0
    # The wrong reading of a quote leaves it in the cell, beside its backslash.
    return fitting, width, -sum(cell.endswith('"') and "\\" in cell for row in rows for cell in row.cells)
