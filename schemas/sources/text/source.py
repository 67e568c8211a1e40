"""Text files as a `TableSource`. Their rows are read from the Parquet copies that `conversion` makes."""

import re

from incdt_schemas.sources import parquet
from incdt_schemas.sources.source import Layout, Part
from incdt_schemas.sources.text import c45_names
from incdt_schemas.storage import files
from incdt_schemas.storage.file_system import FileInfo

CSV = "csv"
ARFF = "arff"
C45 = "c45"
JSON_LINES = "json lines"
TEXT_FORMATS = (CSV, ARFF, C45, JSON_LINES)

_JSON_START = re.compile(rb'[\xef\xbb\xbf\s]*(\[\s*)?\{\s*"')
_SUFFIXES = {
    CSV: (".csv", ".tsv", ".psv", ".tab", ".xlsx", ".xlsm"),
    ARFF: (".arff",),
    JSON_LINES: (".jsonl", ".ndjson", ".json"),
}


class TextFiles(parquet.ParquetFiles):
    def layout(self, part: Part) -> Layout:
        return super().layout(part)._replace(may_lack_columns=part.format == JSON_LINES)


def format_of(file: FileInfo) -> str | None:
    for file_format, suffixes in _SUFFIXES.items():
        if file.path.lower().removesuffix(".gz").endswith(suffixes):
            return file_format
    return C45 if c45_names.holds_declared_rows(file.path) else None


def sniffed_format(path: str) -> str:
    """For a file that is named by itself, which is taken for text whatever it is called."""
    return JSON_LINES if _JSON_START.match(files.read(path, 0, 64)) else CSV
