"""Text files become Parquet once, so that everything after them can seek, split and skip columns."""

from collections.abc import Collection, Iterator
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from incdt_schemas import files
from incdt_schemas.reading import arff, c45_names, delimited, text_types
from incdt_schemas.reading.inputs import ARFF, C45, InputFile

_DECLARING_READERS = {ARFF: arff.read_batches, C45: c45_names.read_batches}


def stage(file: InputFile, target: str, verbatim: Collection[str]) -> None:
    """Writes a text file as Parquet. Each column takes the narrowest type of all its cells, unless it is verbatim."""
    types: dict[int, pa.DataType] = {}
    with files.writing(target) as sink:
        if file.format in _DECLARING_READERS:
            _write(_DECLARING_READERS[file.format](file.path), sink)
            return
        # A late cell can widen a type. The first pass has then settled every type, so a second one is the last.
        while not _write(_typed_batches(file, types, verbatim), sink):
            sink.seek(0)
            sink.truncate()


def _typed_batches(
    file: InputFile, types: dict[int, pa.DataType], verbatim: Collection[str]
) -> Iterator[pa.RecordBatch]:
    """Widens `types`, by column position, as it goes."""
    for batch in delimited.read_batches(file.path):
        columns = []
        for position, (name, cells) in enumerate(zip(batch.schema.names, batch.columns, strict=True)):
            so_far = pa.string() if name in verbatim else types.get(position, pa.null())
            columns.append(text_types.narrowest(cells, so_far))
            types[position] = columns[-1].type
        yield pa.record_batch(columns, names=batch.schema.names)


def _write(batches: Iterator[pa.RecordBatch], sink: BinaryIO) -> bool:
    """False if the batches' types changed on the way. Either way it reads them all."""
    first = next(batches)
    while not first.num_rows and (following := next(batches, None)) is not None:
        first = following
    is_uniform = True
    with pq.ParquetWriter(sink, first.schema, compression="lz4", write_statistics=False) as writer:
        writer.write_batch(first)
        for batch in batches:
            is_uniform = is_uniform and batch.schema == first.schema
            if is_uniform:
                writer.write_batch(batch)
    return is_uniform
