"""CSV and its kin as batches of text cells.

Arrow parses a block of whole rows at a time. Its streaming reader can deadlock its own threads when a file is given up.
"""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from incdt_schemas.errors import InputError
from incdt_schemas.limits import MOST_CELL_BYTES, MOST_LINE_BYTES
from incdt_schemas.records.settings import ReadSettings
from incdt_schemas.sources.text import dialect
from incdt_schemas.sources.text.header import BAD_ROW
from incdt_schemas.sources.text.lines import TextFile
from incdt_schemas.sources.text.threads import map_ahead

# Blank lines, comments, a code fence and the count that a database prints below its rows.
_NOT_A_ROW = re.compile(r"[\s,;|]*|#\s.*|```|\(\d+ rows?( affected)?\)")


class DelimitedFile:
    def __init__(self, path: str, settings: ReadSettings, *, is_lenient: bool = False) -> None:
        self._path = path
        self._text = TextFile(path, settings.encoding, is_lenient=is_lenient)
        blocks = self._text.blocks()
        start = next(blocks, b"")
        # A very wide header may fill the first block.
        start += next(blocks, b"") if start.count(b"\n") < 10 else b""
        blocks.close()
        self.dialect, self.header = dialect.detect(start.decode(errors="replace"), path, settings)
        # What follows the last whole row: the start of a row whose quoted cell is still open.
        self._open_row = b""

    def facts(self) -> list[str]:
        """What was detected. It is complete once the rows are read."""
        return [*self._text.facts(), *self.dialect.facts(), *self.header.facts]

    def batches(self, threads: int = 1) -> Iterator[pa.RecordBatch]:
        """For a table: every cell as text, and null where it is empty. A malformed row is refused."""
        return self.header.data_rows(self._checked(threads))

    def records(self) -> Iterator[pa.Table]:
        """For a stream: at least one table. A malformed row keeps its place, with its text in `BAD_ROW`."""
        schema = self.header.schema.append(pa.field(BAD_ROW, pa.string()))
        yield schema.empty_table()
        for block in self._blocks():
            decodable = block if block.isascii() else block.decode(errors="replace").encode()
            rows, invalid = self._parse(decodable)
            texts = pa.nulls(len(rows), pa.string())
            if decodable != block:
                joined = pc.binary_join_element_wise(*rows.columns, self.dialect.delimiter, null_handling="replace")
                texts = pc.if_else(pc.match_substring(joined, "\ufffd"), joined, None)
            rows = rows.append_column(BAD_ROW, texts)
            if bad := {row.number: row.text for row in invalid if not _NOT_A_ROW.fullmatch(row.text)}:
                numbers = np.setdiff1d(np.arange(len(rows) + len(invalid)) + 1, [row.number for row in invalid])
                rows = pa.concat_tables([rows, pa.table({BAD_ROW: list(bad.values())})], promote_options="default")
                rows = rows.take(np.argsort([*numbers, *bad]))
            yield rows
        if len(self._open_row) > MOST_CELL_BYTES:
            raise self._unclosed_quote()
        if self._open_row:
            yield pa.Table.from_pylist([{BAD_ROW: self._open_row.decode(errors="replace")}], schema)

    def _checked(self, threads: int) -> Iterator[pa.RecordBatch]:
        rows_before = self.header.last_line
        for rows, invalid in map_ahead(self._parse, self._blocks(), threads):
            if bad := next((row for row in invalid if not _NOT_A_ROW.fullmatch(row.text)), None):
                raise InputError(
                    f"Row {rows_before + bad.number:,} of {self._path} has {bad.actual_columns:,} "
                    f"cell{'s' * (bad.actual_columns != 1)}, but the header has {bad.expected_columns:,} "
                    f"(read with {', '.join(self.facts()[1:])}). The file may be cut off, or a cell may need quotes. "
                    "If it is laid out otherwise, pass --set delimiter=... or --set header_line=N."
                )
            rows_before += len(rows) + len(invalid)
            yield from rows.to_batches()
        if self._open_row:
            raise self._unclosed_quote()

    def _blocks(self) -> Iterator[bytes]:
        """The rows below the header, in blocks that can be parsed apart."""
        lines_left = self.header.last_line
        for block in self._text.blocks():
            if lines_left:
                *skipped, block = block.split(b"\n", lines_left)
                lines_left -= len(skipped)
            block, self._open_row = self.dialect.whole_rows(self._open_row + block)
            if block:
                yield block
            if len(self._open_row) > MOST_LINE_BYTES:
                raise self._unclosed_quote()

    def _parse(self, block: bytes) -> tuple[pa.Table, list[csv.InvalidRow]]:
        """The rows that have the header's number of cells, and the others."""
        invalid = []

        def set_aside(row: csv.InvalidRow) -> str:
            invalid.append(row)
            return "skip"

        # Arrow numbers the rows only when it reads on one thread.
        reading = csv.ReadOptions(block_size=len(block) + 1, use_threads=False, column_names=self.header.names)
        parsing = csv.ParseOptions(
            delimiter=self.dialect.delimiter,
            escape_char="\\" if self.dialect.has_backslashes else False,
            newlines_in_values=True,
            invalid_row_handler=set_aside,
        )
        # `TextFile` has checked the encoding.
        converting = csv.ConvertOptions(
            column_types=self.header.schema, null_values=[""], strings_can_be_null=True, check_utf8=False
        )
        try:
            return csv.read_csv(pa.BufferReader(block), reading, parsing, converting), invalid
        except pa.ArrowInvalid as error:
            raise InputError(f"{self._path} cannot be read as CSV ({str(error)[:200]}). Write it again.") from error

    def _unclosed_quote(self) -> InputError:
        return InputError(
            f"A quote in {self._path} is never closed, or a quoted cell passes the limit of {MOST_CELL_BYTES:,} bytes. "
            "Put a cell that starts with a quote in quotes, and double the quotes within it."
        )
