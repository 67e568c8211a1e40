"""Reads Parquet files as a PCollection of Arrow batches."""

import os
from collections.abc import Iterator, Sequence

import apache_beam as beam
import pyarrow as pa

from incdt_schemas.errors import InputError
from incdt_schemas.records.settings import column_names
from incdt_schemas.sources.inputs import find_inputs
from incdt_schemas.sources.parquet import PARQUET
from incdt_schemas.sources.table import Slice, Table


class ReadTable(beam.PTransform):
    """Emits Arrow tables with one schema from Parquet, Delta or Iceberg. Hive partition keys become columns.

    Parameters
    ----------
    *inputs : str or path
        Files, folders or globs.
    columns : sequence of str, optional
        By default, all.
    where : str, optional
        A filter of partitions, such as "month>=2026-01".

    Examples
    --------
    >>> import pyarrow.parquet as pq
    >>> pq.write_to_dataset(pa.table({"month": [1, 2], "spend": [30, 45]}), "sales", ["month"])
    >>> with beam.Pipeline("FnApiRunner") as pipeline:
    ...     _ = pipeline | ReadTable("sales", where="month>1") | beam.Map(lambda table: print(table.to_pylist()))
    [{'spend': 45, 'month': 2}]
    """

    def __init__(
        self, *inputs: str | os.PathLike[str], columns: Sequence[str] | None = None, where: str | None = None
    ) -> None:
        super().__init__()
        found = find_inputs([os.fspath(path) for path in inputs], where).files
        for file in found:
            if file.format != PARQUET:
                raise InputError(f"ReadTable reads Parquet, and {file.path} is not. Use one of Beam's text readers.")
        self._table = Table.open(found)
        self._columns = column_names(self._table.fields if columns is None else columns)
        self._table.require(self._columns, "to read")

    def expand(self, pipeline: beam.Pipeline) -> beam.PCollection:
        tasks = self._table.tasks(len(self._columns))
        return pipeline | beam.Create(tasks) | "Read" >> beam.FlatMap(_read, self._table, self._columns)


def _read(task: list[Slice], table: Table, columns: list[str]) -> Iterator[pa.Table]:
    return (pa.table(batch) for _, batch in table.read(task, columns))
