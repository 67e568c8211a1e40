"""The format of a file, and the source that reads each format."""

from incdt_schemas.sources import parquet
from incdt_schemas.sources.databases.source import DATABASE, DatabaseTables
from incdt_schemas.sources.lakes.source import DELTA, ICEBERG, LakeFiles
from incdt_schemas.sources.source import Part, TableSource
from incdt_schemas.sources.text import source as text
from incdt_schemas.storage.file_system import FileInfo

_SOURCES: dict[str, TableSource] = {
    **dict.fromkeys(text.TEXT_FORMATS, text.TextFiles()),
    **dict.fromkeys([DELTA, ICEBERG], LakeFiles()),
    DATABASE: DatabaseTables(),
    parquet.PARQUET: parquet.ParquetFiles(),
}


def format_of(file: FileInfo) -> str | None:
    """Parquet comes last, since it opens any file that is left."""
    return text.format_of(file) or parquet.format_of(file)


def source_of(part: Part) -> TableSource:
    return _SOURCES[part.format]


def part_id(part: Part) -> str:
    return source_of(part).part_id(part)
