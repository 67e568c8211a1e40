"""JSON objects as a table, whether they are lines, messages or one array. An absent key is a missing cell."""

import codecs
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from incdt_schemas.arrays import Array
from incdt_schemas.columns.spellings import typed_or_text
from incdt_schemas.errors import InputError
from incdt_schemas.limits import MOST_COLUMNS, MOST_LINE_BYTES, check_columns
from incdt_schemas.records.settings import ReadSettings
from incdt_schemas.sources.text.lines import TextFile

# A column of whole JSON messages. A stream reads a Parquet file that has it as those messages.
MESSAGE = "_incdt_message"

# Comments and a code fence.
_NOT_A_RECORD = re.compile(rb"\s*(//|#|```)")
_ARRAY_START = re.compile(rb"(\s*+(//|#|```).*+)*+\s*\[(?=\s*([{\]]|\Z))")
_BETWEEN_RECORDS = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder()
# Arrow's parser recurses, and would overflow the stack.
_MOST_BRACKETS = 500
_MOST_CELLS = 4_000_000


class Parsed(NamedTuple):
    """Strings stay text, and so does every cell of a column whose values differ in type."""

    table: pa.Table
    # int64 [rows]: the record that each row came from. Blank records give neither a row nor a fault.
    records: Array
    faults: dict[int, str]


class JsonFile:
    """JSON lines, or one array of objects."""

    def __init__(self, path: str, settings: ReadSettings, *, is_lenient: bool = False) -> None:
        self._path = path
        self._text = TextFile(path, settings.encoding, is_lenient=is_lenient)
        self._is_array = False

    def facts(self) -> list[str]:
        return [*self._text.facts(), "a JSON array" if self._is_array else "JSON lines"]

    def records(self) -> Iterator[pa.Table]:
        """For a stream: each line unparsed, blank ones included, so that they can be numbered."""
        yield pa.table({MESSAGE: pa.array([], pa.binary())})
        yield from (pa.table({MESSAGE: lines}) for lines in self._lines())

    def batches(self, threads: int = 1) -> Iterator[pa.RecordBatch]:
        """Each has the keys that its own records have. Every line must be a record."""
        lines_before = 0
        keys: set[str] = set()
        for block in self._lines():
            parts = list(_affordable_parts(block))
            # Counted first, since giving out very many columns takes long.
            for lines in parts if len(parts) > 1 else ():
                keys.update(parse(lines).table.schema.names)
                check_columns(len(keys), self._path)
            for lines in parts:
                table = self._table(lines, lines_before)
                keys.update(table.schema.names)
                check_columns(len(keys), self._path)
                yield from table.combine_chunks().to_batches()
                lines_before += len(lines)
        if not keys:
            raise InputError(f"{self._path} is empty: no record has a key. Write it again, or leave it out.")

    def _table(self, lines: pa.Array, lines_before: int) -> pa.Table:
        parsed = parse(lines)
        for position, fault in parsed.faults.items():
            if not _NOT_A_RECORD.match(lines[position].as_py()):
                raise InputError(
                    f"{'Record' if self._is_array else 'Line'} {lines_before + position + 1:,} of {self._path} "
                    f"cannot be read: {fault}. Write one whole object a line, or one array of objects."
                )
        return parsed.table

    def _lines(self) -> Iterator[pa.Array]:
        return (pa.array(block.split(b"\n")[:-1], pa.binary()) for block in self._text.blocks(self._array_as_lines))

    def _array_as_lines(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """A record at a time, however long the array's one line is. Chunks that start no array pass as they are."""
        first = next(chunks, b"")
        if not (start := _ARRAY_START.match(first)):
            yield from itertools.chain([first], chunks)
            return
        self._is_array = True
        rest = ""
        count = 0
        for text in codecs.iterdecode(itertools.chain([first[start.end() :]], chunks), "utf-8", "surrogateescape"):
            records, rest = _whole_records(rest + text)
            count += len(records)
            yield "".join(records).encode(errors="surrogateescape")
            if len(rest) > MOST_LINE_BYTES:
                break
        if rest.strip().rstrip("`").rstrip() != "]":
            raise InputError(
                f"{self._path} is a JSON array that is cut off or damaged after record {count:,}. Write it again."
            )


def _whole_records(text: str) -> tuple[list[str], str]:
    """The records at the start of the text, each on one line, and the rest of the text."""
    records: list[str] = []
    position = 0
    while True:
        start = _BETWEEN_RECORDS.match(text, position).end()  # type: ignore[union-attr]
        try:
            _, position = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError):
            return records, text[start:]
        records.append(text[start:position].replace("\n", " ").replace("\r", " ") + "\n")


def _affordable_parts(lines: pa.Array) -> Iterator[pa.Array]:
    """Each key takes room in every row, which adds up where records have keys of their own, at any depth."""
    content = np.frombuffer(lines.buffers()[2] or b"", np.uint8)
    start, stop = np.frombuffer(lines.buffers()[1], np.int32)[[lines.offset, lines.offset + len(lines)]]
    quotes = start + np.flatnonzero(content[start : max(stop - 1, start)] == ord('"')).astype(np.int32)
    (ends_key,) = np.isin(content[quotes[1:] + 1], list(b": \t")).nonzero()
    if len(lines) > 1 and len(lines) * len(ends_key) > _MOST_CELLS:
        between = pa.Array.from_buffers(pa.binary(), len(quotes) - 1, [None, pa.py_buffer(quotes), lines.buffers()[2]])
        if len(lines) * len(between.take(ends_key).unique()) > _MOST_CELLS:
            yield from _affordable_parts(lines[: len(lines) // 2])
            yield from _affordable_parts(lines[len(lines) // 2 :])
            return
    yield lines


def parse(records: pa.Array) -> Parsed:
    """`records` holds bytes. Null, which is what Kafka's tombstones hold, counts as blank."""
    records = records.fill_null(b"")
    if (table := _parse_together(records)) is not None:
        return Parsed(table, np.arange(len(records)), {})
    objects, faults = {}, {}
    keys: set[str] = set()
    for position, record in enumerate(records.to_pylist()):
        if record.strip():
            try:
                objects[position] = _parse_one(record, keys)
            except ValueError as error:
                faults[position] = str(error)
    positions = np.array(list(objects), np.int64)
    table = _parse_together(records.take(positions)) if len(objects) < len(records) else None
    return Parsed(_table_of(list(objects.values())) if table is None else table, positions, faults)


def _parse_together(records: pa.Array) -> pa.Table | None:
    """None unless Arrow reads each record as exactly one row."""
    if not len(records):
        return None
    try:
        text = pc.ascii_trim_whitespace(records.cast(pa.string()))
        # With these ends no object can span two records, so an equal count means one object in each.
        if pc.and_(pc.starts_with(text, "{"), pc.ends_with(text, "}")).false_count or _may_be_deep(text):
            return None
        joined = pc.binary_join(pa.ListArray.from_arrays([0, len(text)], text), "\n")[0].as_buffer()
        table = _read(joined, [])
        # Arrow turns text that looks like a time into one, which would rename categories.
        if times := [field.name for field in table.schema if pa.types.is_timestamp(field.type)]:
            table = _read(joined, times).select(table.schema.names)
        table.validate(full=True)
    except (pa.ArrowException, UnicodeError):
        return None
    return table if table.num_rows == len(records) and table.num_columns else None


def _may_be_deep(text: pa.Array) -> bool:
    long = text.filter(pc.greater(pc.binary_length(text), _MOST_BRACKETS))
    brackets = pc.add(pc.count_substring(long, "["), pc.count_substring(long, "{"))
    return bool(pc.greater(brackets, _MOST_BRACKETS).true_count)


def _read(content: pa.Buffer, text_columns: list[str]) -> pa.Table:
    return pyarrow.json.read_json(
        pa.BufferReader(content),
        pyarrow.json.ReadOptions(use_threads=False, block_size=content.size + 1),
        pyarrow.json.ParseOptions(explicit_schema=pa.schema((name, pa.string()) for name in text_columns)),
    )


def _parse_one(record: bytes, keys: set[str]) -> dict[str, Any]:
    """Raises ValueError with the reason. Adds to `keys`."""
    try:
        parsed = json.loads(record.decode("utf-8-sig"))
        if b"\\u" in record:
            json.dumps(parsed, ensure_ascii=False).encode()
    except UnicodeError:
        raise ValueError("it is not text in UTF-8") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"it is not JSON ({error})") from None
    if not isinstance(parsed, dict):
        raise ValueError("it is JSON, but not an object")
    if len(keys) + len(parsed) > MOST_COLUMNS and len(keys | parsed.keys()) > MOST_COLUMNS:
        raise ValueError(f"with it, the records have more than {MOST_COLUMNS:,} different keys")
    keys.update(parsed)
    return parsed


def _table_of(objects: list[dict[str, Any]]) -> pa.Table:
    columns = {}
    for name in dict.fromkeys(key for parsed in objects for key in parsed):
        values = [parsed.get(name) for parsed in objects]
        cells = typed_or_text(values, json.dumps)
        nested = sum(isinstance(value, list | dict) for value in values)
        # As bytes, a column of lists or objects is left out, as it is when Arrow reads it.
        columns[name] = cells.cast(pa.binary()) if 2 * nested > len(cells) - cells.null_count else cells
    # A table without columns cannot say how many rows it has, unless it once had some.
    return pa.table(columns) if columns else pa.table([pa.nulls(len(objects))], names=["_"]).select([])
