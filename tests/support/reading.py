"""Reads files as a job does, without a pipeline."""

import tempfile
from typing import NamedTuple

import pyarrow as pa

from incdt_schemas.records.settings import ReadSettings
from incdt_schemas.sources.expected import Expected
from incdt_schemas.sources.inputs import find_inputs
from incdt_schemas.sources.parquet import PARQUET
from incdt_schemas.sources.table import Table
from incdt_schemas.sources.text.conversion import convert, reconcile, with_kinds_of_parquet


class Read(NamedTuple):
    # Without the columns that have a conflict.
    table: pa.Table
    conflicts: dict[str, str]
    printed: str
    second_passes: int


def read(*paths, expected=None, **settings):
    expected = expected or Expected(ReadSettings.parse(settings))
    found = find_inputs([str(path) for path in paths]).files
    with tempfile.TemporaryDirectory() as folder:
        targets = {file: f"{folder}/{number}" for number, file in enumerate(found) if file.format != PARQUET}
        of_text = with_kinds_of_parquet(expected, found)
        conversion = reconcile([convert(file, target, of_text) for file, target in targets.items()], of_text)
        for number, types in conversion.retyped.items():
            convert(*list(targets.items())[number], of_text, types=types)
        parts = [file._replace(parquet_path=targets.get(file, "")) for file in found]
        table = Table.open(parts, expected, conversion.faults)
        names = [name for name in table.fields if name not in table.conflicts]
        batches = [batch for task in table.tasks(1) for _, batch in table.read(task, names)]
    return Read(pa.Table.from_batches(batches), table.conflicts, "\n".join(conversion.lines), len(conversion.retyped))
