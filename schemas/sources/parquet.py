"""Parquet files as a `TableSource`: ranges of rows from one file, in bounded memory."""

import collections
import contextlib
import functools
import itertools
import math
import tempfile
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from incdt_schemas.columns.extensions import register_those_of
from incdt_schemas.errors import InputError
from incdt_schemas.limits import MOST_BATCH_BYTES, MOST_BATCH_CELLS, check_columns
from incdt_schemas.sources.source import Layout, Part, Selection, TableSource
from incdt_schemas.storage import files
from incdt_schemas.storage.file_system import FileInfo

PARQUET = "parquet"

_SUFFIXES = (".parquet", ".parq", ".pq")
_MAGIC = b"PAR1"
_READ_BUFFER_BYTES = 1 << 18
# Writers end a page, and a dictionary, at about this size.
_PAGE_BYTES = 1 << 20
# Columns that would take more than this side by side are decoded in strips.
MOST_READER_BYTES = 300_000_000
_STRIP_BYTES = 48_000_000
_SMALL_DICTIONARY_BYTES = 16_000
# Even as one cell in every row, it makes no batch too large.
_HARMLESS_DICTIONARY_BYTES = 2_000


class ParquetFiles(TableSource):
    def part_id(self, part: Part) -> str:
        return files.checksum(part.path)

    def layout(self, part: Part) -> Layout:
        return Layout(*inspect(_rows_path(part)))

    def read(
        self, part: Part, selection: Selection, batch_rows: int, *, as_dictionaries: bool = False
    ) -> Iterator[tuple[int, pa.RecordBatch]]:
        return read_ranges(_rows_path(part), *selection, batch_rows, as_dictionaries=as_dictionaries)

    def whole_number_bounds(self, part: Part, selection: Selection) -> dict[str, tuple[int, int]]:
        """From the footer, for the row groups that the ranges touch."""
        row_groups, ranges, columns = selection
        with _opened(_rows_path(part)) as file:
            groups = [group for run, _, _ in _runs(row_groups, ranges) for group in run]
            places = {
                leaf.path: at
                for at, leaf in enumerate(map(file.schema.column, range(file.metadata.num_columns)))
                if leaf.path in columns and leaf.name == leaf.path and leaf.logical_type.type in ("NONE", "INT")
            }
            bounds, by_group = {}, [_chunks_of(file, group, places.values()) for group in groups]
            for name, *chunks in zip(places, *by_group, strict=True):
                told = [chunk.statistics for chunk in chunks]
                if all(
                    each and each.has_min_max and each.null_count == 0 and isinstance(each.min, int) for each in told
                ):
                    bounds[name] = min(each.min for each in told), max(each.max for each in told)
            return bounds


def format_of(file: FileInfo) -> str | None:
    if file.path.lower().removesuffix(".gz").endswith(_SUFFIXES):
        return PARQUET
    # Hive names its Parquet files without a suffix.
    return PARQUET if file.size and files.read(file.path, 0, len(_MAGIC)) == _MAGIC else None


def _rows_path(part: Part) -> str:
    return part.parquet_path or part.path


@contextlib.contextmanager
def _opened(path: str, **options: Any) -> Iterator[pq.ParquetFile]:
    try:
        with files.reading(path) if files.is_remote(path) else pa.OSFile(path) as source:
            # Buffered pages, so that one huge row group is never held whole.
            opening = functools.partial(
                pq.ParquetFile,
                source,
                buffer_size=_READ_BUFFER_BYTES,
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",
                page_checksum_verification=True,
                **options,
            )
            file = opening()
            yield opening() if register_those_of(file.schema_arrow) else file
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{path} is gone or may not be read. Check the file, and run again.") from error
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        # Arrow reports damage as a plain OSError with no number; the others are faults of the system or of a store.
        is_outage = isinstance(error, OSError) and (error.errno or type(error) is not OSError)
        if is_outage or isinstance(error, MemoryError):
            raise
        reason = " ".join(str(error).split()).rstrip(".")[:200]
        raise InputError(
            f"{path} is cut off, damaged or not Parquet ({reason}). Write it again, or leave it out."
        ) from error


def _chunks_of(file: pq.ParquetFile, group: int, places: Collection[int]) -> list[pq.ColumnChunkMetaData]:
    """What the footer says of some columns in a row group.

    Asked for a damaged entry, pyarrow ends the process. A reader of no rows meets the same damage first, and raises.
    """
    if places:
        next(file.reader.iter_batches(0, [group], list(places), use_threads=False), None)
    return list(map(file.metadata.row_group(group).column, places))


def inspect(path: str) -> tuple[pa.Schema, tuple[int, ...]]:
    """A file's schema, and the rows in each of its row groups."""
    with _opened(path) as file:
        check_columns(len(file.schema_arrow), path)
        groups = tuple(file.metadata.row_group(group).num_rows for group in range(file.num_row_groups))
        return file.schema_arrow, groups


def read_ranges(
    path: str,
    row_groups: Sequence[int],
    ranges: Sequence[range],
    columns: Collection[str],
    batch_rows: int,
    *,
    as_dictionaries: bool = False,
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Batches with the position of their first row. The ranges rise and do not overlap."""
    with _opened(path) as file:
        text = _text_columns(file, columns)
        for groups, position, stop in _runs(row_groups, ranges):
            most_rows = min(batch_rows, MOST_BATCH_BYTES // _row_bytes(file, path, groups, text) + 1)
            most_rows = min(most_rows, MOST_BATCH_CELLS // max(len(columns), 1))
            largest = max(file.metadata.row_group(group).total_byte_size for group in groups)
            is_wide = reader_bytes(len(columns), largest) > MOST_READER_BYTES
            few_valued = _few_valued(file, groups, text) if as_dictionaries and not is_wide else []
            reopened = _opened(path, metadata=file.metadata, read_dictionary=few_valued)
            with reopened if few_valued else contextlib.nullcontext(file) as coded:
                if is_wide:
                    batches = _in_strips(file, groups, list(columns), most_rows, stop - position)
                else:
                    batches = coded.iter_batches(most_rows, groups, list(columns), use_threads=False)
                for batch in batches:
                    for wanted in ranges:
                        first, last = max(wanted.start, position), min(wanted.stop, position + batch.num_rows)
                        if first < last:
                            yield first, batch.slice(first - position, last - first)
                    position += batch.num_rows
                    if position >= stop:
                        break
                else:
                    raise OSError("it holds fewer rows than its footer says")


def reader_bytes(column_count: int, row_group_bytes: int) -> int:
    """What Arrow holds to decode columns side by side: a buffer for each, its page twice, and its dictionary."""
    return column_count * _READ_BUFFER_BYTES + 3 * min(column_count * _PAGE_BYTES, row_group_bytes)


def _in_strips(
    file: pq.ParquetFile, groups: Sequence[int], columns: list[str], batch_rows: int, most_rows: int
) -> Iterator[pa.RecordBatch]:
    """Decodes a row group a few columns at a time into a temporary file, and joins each batch's strips from there."""
    for number in groups:
        group = file.metadata.row_group(number)
        strip_count = min(reader_bytes(len(columns), group.total_byte_size) // _STRIP_BYTES + 1, len(columns))
        strips_by_batch = collections.defaultdict(list)
        with tempfile.SpooledTemporaryFile(_STRIP_BYTES) as spill:
            for first in range(strip_count):
                strips = file.iter_batches(batch_rows, [number], columns[first::strip_count], use_threads=False)
                for at, strip in enumerate(itertools.islice(strips, math.ceil(most_rows / batch_rows))):
                    strips_by_batch[at].append(spill.tell())
                    with pa.ipc.new_stream(pa.PythonFile(spill, "w"), strip.schema) as writer:
                        writer.write_batch(strip)
            for starts in strips_by_batch.values():
                # Or the allocator would keep what so many columns have freed.
                pa.default_memory_pool().release_unused()
                found: dict[str, tuple[pa.Field, pa.Array]] = {}
                for start in starts:
                    spill.seek(start)
                    strip = pa.ipc.open_stream(pa.PythonFile(spill, "r")).read_next_batch()
                    found.update(zip(strip.schema.names, zip(strip.schema, strip.columns, strict=True), strict=True))
                fields, cells = zip(*(found[name] for name in columns), strict=True)
                yield pa.record_batch(list(cells), schema=pa.schema(fields))
        most_rows -= group.num_rows


def _text_columns(file: pq.ParquetFile, columns: Collection[str]) -> dict[str, int]:
    """The place in a row group of each of the columns that is stored as bytes."""
    wanted, leaves = set(columns), enumerate(map(file.schema.column, range(file.metadata.num_columns)))
    return {leaf.path: at for at, leaf in leaves if leaf.physical_type == "BYTE_ARRAY" and leaf.path in wanted}


def _few_valued(file: pq.ParquetFile, groups: Sequence[int], text: dict[str, int]) -> list[str]:
    """After `_row_bytes`, which has checked these entries of the footer."""
    chunks = {name: [file.metadata.row_group(group).column(at) for group in groups] for name, at in text.items()}
    return [
        name
        for name, of_column in chunks.items()
        if file.schema.column(text[name]).logical_type.type == "STRING"
        and all(0 < _dictionary_bytes(chunk) <= _SMALL_DICTIONARY_BYTES for chunk in of_column)
    ]


def _row_bytes(file: pq.ParquetFile, path: str, groups: Sequence[int], text: dict[str, int]) -> int:
    """At least 1, and enough for the widest row group, so that batches of long text can take fewer rows."""
    widest = 1
    for number in groups:
        group = file.metadata.row_group(number)
        chunks = _chunks_of(file, number, text.values())
        row_bytes = sum(chunk.total_uncompressed_size for chunk in chunks) // group.num_rows
        # A dictionary stores a long cell once, however many rows have it.
        if suspects := [
            chunk.path_in_schema for chunk in chunks if _dictionary_bytes(chunk) > _HARMLESS_DICTIONARY_BYTES
        ]:
            with _opened(path, metadata=file.metadata, read_dictionary=suspects) as coded:
                for batch in itertools.islice(coded.iter_batches(1, [number], suspects, use_threads=False), 1):
                    names = (cells.dictionary for cells in batch.columns if pa.types.is_dictionary(cells.type))
                    row_bytes += sum(pc.max(pc.binary_length(each)).as_py() or 0 for each in names)
        widest = max(widest, row_bytes)
    return widest


def _dictionary_bytes(chunk: pq.ColumnChunkMetaData) -> int:
    """An upper bound: the chunk unpacked, less its other pages as they are stored."""
    if not chunk.has_dictionary_page:
        return 0
    other_pages = chunk.total_compressed_size - (chunk.data_page_offset - chunk.dictionary_page_offset)
    return chunk.total_uncompressed_size - other_pages


def _runs(row_groups: Sequence[int], ranges: Sequence[range]) -> list[tuple[list[int], int, int]]:
    """Row groups that are decoded in one go, their first row, and the row after which decoding can stop."""
    runs: list[tuple[list[int], int, int]] = []
    for group, (start, stop) in enumerate(itertools.pairwise(itertools.accumulate(row_groups, initial=0))):
        ends = [min(wanted.stop, stop) for wanted in ranges if max(wanted.start, start) < min(wanted.stop, stop)]
        if not ends:
            continue
        groups, first = runs.pop()[:2] if runs and runs[-1][2] == start else ([], start)
        groups.append(group)
        runs.append((groups, first, ends[-1]))
    return runs
