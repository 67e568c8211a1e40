"""C4.5's pair of files as Arrow batches: STEM.names declares the columns, and STEM.data or STEM.test holds the rows."""

import re
from collections.abc import Iterator

import pyarrow as pa

from incdt_schemas.errors import InputError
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
from incdt_schemas.storage import files

CLASS_COLUMN = "class"

# A name and what ends it. A dot ends one only before a blank, a comment or the end of the line.
_NAME = re.compile(r"((?:[^\\,:|.\n]|\\.?|\.(?=[^\s|]))*+)([,:.]|\|.*|\n|$)")
# In rows, a colon is text and only the last dot ends anything.
_CELL = re.compile(r"((?:[^\\,|.]|\\.?|\.(?![ \t]*(?:\||$)))*+)(,|.*)")
_COMMENT = re.compile(r"\|.*")
_LAST_DOT = re.compile(r"\.[ \t]*\n")
_BLANKS = re.compile(r"[ \t]+")
_SUFFIX = re.compile(r"\.(names|data|test)(\.gz)?$", re.IGNORECASE)


def read_batches(path: str, encoding: str | None = None) -> Iterator[pa.RecordBatch]:
    """The rows of a .data or .test file; for a .names file, those of its .data. Ignored columns are left out."""
    with open_lines(_beside(path, "names"), encoding) as lines:
        columns = _read_names(lines)
    with open_lines(rows_path(path), encoding) as lines:
        yield from read_rows(lines, columns, _as_csv, _split_row)


def is_header(path: str) -> bool:
    return _role(path) == "names"


def is_held_out(path: str) -> bool:
    return _role(path) == "test"


def rows_path(path: str) -> str:
    """The .data file of a .names file. Any other path as it is."""
    return _beside(path, "data") if is_header(path) else path


def holds_declared_rows(path: str) -> bool:
    """Whether this is a .data or .test file with its .names beside it. Without one it may be any text."""
    try:
        return _role(path) in ("data", "test") and bool(_beside(path, "names"))
    except InputError:
        return False


def _role(path: str) -> str | None:
    return own[1].lower() if (own := _SUFFIX.search(path)) else None


def _beside(path: str, suffix: str) -> str:
    own = _SUFFIX.search(path)
    if own and own[1].lower() == suffix:
        return path
    stem = path[: own.start()] if own else path
    for candidate in (f"{stem}.{suffix}", f"{stem}.{suffix.upper()}", f"{stem}.{suffix}.gz"):
        if files.exists(candidate):
            return candidate
    raise InputError(f"{path} needs {stem}.{suffix} beside it, and there is none. Put the two files in one folder.")


def _text(written: str) -> str:
    text = _BLANKS.sub(" ", written).strip(" ")
    return re.sub(r"\\(.)", r"\1", text) if "\\" in text else text


def _entries(lines: Lines) -> Iterator[tuple[str | None, list[str]]]:
    """Each entry's name if it has one, and its list. A line break ends it, unless after , or :"""
    name = None
    values: list[str] = []
    for written, ending in (found for line in lines for found in _NAME.findall(line)):
        text = _text(written)
        if not text and ending not in (",", ":", "."):
            continue
        if ending == ":" and (name is not None or values):
            raise LineError("A colon is out of place. End the entry before it with a dot.")
        if not text and ending != ".":
            raise LineError(f"A name is missing before a {excerpt(ending)}. Add it.")
        if ending == ":":
            name = text
            continue
        if text:
            values.append(text)
        if ending != "," and (name is not None or values):
            yield name, values
            name = None
            values = []
    if name is not None or values:
        yield name, values


def _read_names(lines: Lines) -> list[DeclaredColumn]:
    classes: tuple[str, ...] = ()
    columns: dict[str, DeclaredColumn] = {}
    for name, values in _entries(lines):
        if not classes and name is not None:
            raise LineError("The classes must come first, as in: yes, no.")
        if not classes:
            classes = declared_values(values)
        elif name is None:
            raise LineError(f"Expected a name and a colon before {excerpt(values[0])}, as in: age: continuous.")
        else:
            add_column(columns, _column(name, values))
    if not columns:
        raise LineError("No column is declared. List the classes, then each column, as in: age: continuous.")
    # Later versions of the format name the column that holds the class, in place of a list of classes.
    if len(classes) == 1 and classes[0] in columns:
        if columns[classes[0]].is_ignored:
            raise LineError(f"The class {excerpt(classes[0])} is ignored. List its values.")
        return list(columns.values())
    name = CLASS_COLUMN
    while name in columns:
        name += "_"
    return [*columns.values(), DeclaredColumn(name, pa.string(), classes)]


def _column(name: str, values: list[str]) -> DeclaredColumn:
    if not values:
        raise LineError(f"{excerpt(name)} has no type. Write continuous, discrete N, ignore or a list of values.")
    kind = values[0].lower() if len(values) == 1 else ""
    if kind == "continuous":
        return DeclaredColumn(name, pa.float64())
    if kind in ("ignore", "label"):
        return DeclaredColumn(name, pa.string(), is_ignored=True)
    if re.fullmatch(r"discrete( \d+)?", kind):
        return DeclaredColumn(name, pa.string())
    if kind in ("date", "time", "timestamp") or values[0].startswith("= "):
        raise LineError(f"{excerpt(name)} is declared in a way that only C5.0 reads. Make it continuous, or ignore.")
    return DeclaredColumn(name, pa.string(), declared_values([values[0].removeprefix("[ordered] "), *values[1:]]))


def _as_csv(block: str) -> tuple[str, str] | None:
    if "\\" in block:
        return None
    block = _LAST_DOT.sub("\n", _COMMENT.sub("", block))
    if "\t" in block or "  " in block:
        block = _BLANKS.sub(" ", block)
    return block.replace(", ", ",").replace(" \n", "\n") if " " in block else block, ""


def _split_row(line: str) -> Cells | None:
    cells: Cells = []
    for written, ending in _CELL.findall(line):
        cells.append(None if written.strip(" \t") == MISSING_MARK else _text(written))
        if ending != ",":
            break
    if cells == [""]:
        return None
    if "" in cells:
        raise LineError(f"Value {cells.index('') + 1} is empty. Write {MISSING_MARK} for a missing value.")
    return cells
