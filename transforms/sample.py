"""The reservoir as a transform."""

import functools
import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa

from incdt_core.rows.reservoir import Reservoir
from incdt_core.runtime.hashing import row_hashes
from incdt_schemas.arrays import Array
from incdt_schemas.columns.values import plain
from incdt_schemas.records.reservoir_size import ReservoirSetting, ReservoirSize
from incdt_schemas.records.settings import Seed, Settings
from incdt_transforms.stages.elements import InBatches
from incdt_transforms.stages.placement import Keyed

_SINGLE, _REPEATED = "single", "repeated"


class _SampleSettings(Settings):
    size: ReservoirSetting
    seed: Seed


class Sample(beam.PTransform):
    """Emits one Arrow table: a uniform sample of a bounded PCollection of Arrow batches, dictionaries or `beam.Row`s.

    The same batches give the same sample, in any order and on any number of workers. Single rows are batched as they
    come, so their sample depends on the runner's bundles.

    Parameters
    ----------
    size : int or str
        A number of rows, or of bytes such as "5MB".
    seed : int, default=0

    Examples
    --------
    >>> with beam.Pipeline("FnApiRunner") as pipeline:
    ...     _ = pipeline | beam.Create([pa.table({"id": range(1000)})]) | Sample(10) | beam.Map(len) | beam.Map(print)
    10
    """

    def __init__(self, size: int | str, *, seed: int = 0) -> None:
        super().__init__()
        self._settings = _SampleSettings.parse({"size": size, "seed": seed})

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        seed, size = self._settings.seed, ReservoirSize.parse(self._settings.size)
        # A PCollection has no positions, so a batch's content stands in for its file.
        named = batches | "Batch" >> beam.ParDo(InBatches()) | "Name" >> beam.Map(_named).with_output_types(Keyed)
        # Equal batches must not share their hashes. Only names are shuffled to find them.
        counts = named | "Names" >> beam.Keys() | "Count" >> beam.combiners.Count.PerElement()
        copies = beam.pvalue.AsDict(counts | "Repeated" >> beam.Filter(lambda counted: counted[1] > 1))
        parted = named | "Part" >> beam.FlatMap(_by_copies, copies).with_outputs(_REPEATED, main=_SINGLE)
        one_of_each = parted[_REPEATED] | "Key" >> beam.Map(lambda pair: pair).with_output_types(Keyed)
        one_of_each |= "One of each" >> beam.CombinePerKey(lambda equal: next(filter(None, equal), None))
        # Each part is sampled where it lies, since a runner may move whatever is flattened.
        lowest = _LowestHashes(size)
        hashed = beam.FlatMapTuple(lambda name, held: _hashed(name, held[0], held[1], seed))
        sampled = hashed | beam.CombineGlobally(lowest).without_defaults()
        samples = parted[_SINGLE] | "Single" >> sampled, one_of_each | "Repeats" >> sampled
        merged = samples | beam.Flatten() | "Merge" >> beam.CombineGlobally(lowest)
        return merged | "Rows" >> beam.Map(lambda reservoir: reservoir.table)


def _by_copies(named: Keyed, copies: dict[int, int]) -> Iterator[Any]:
    name, table = named
    counted = name, (table, copies.get(name, 1))
    yield beam.pvalue.TaggedOutput(_REPEATED, counted) if name in copies else counted


def _named(batch: Any) -> Keyed:
    # A copy, since the bytes of a slice depend on what it was cut from.
    columns = [pa.concat_arrays([plain(cells)]) for cells in batch.columns]
    table, sink = pa.table(columns, names=batch.schema.names), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return int.from_bytes(hashlib.sha256(sink.getvalue()).digest()[:8]) >> 2, table


def _hashed(name: int, table: pa.Table, copies: int, seed: int) -> Iterator[tuple[pa.Table, Array]]:
    for copy in range(copies):
        yield table, row_hashes(seed, name, range(copy * table.num_rows, (copy + 1) * table.num_rows))


class _LowestHashes(beam.CombineFn):
    def __init__(self, size: ReservoirSize) -> None:
        self._size = size

    def create_accumulator(self) -> Reservoir:
        return Reservoir(self._size)

    def add_input(self, reservoir: Reservoir, more: tuple[pa.Table, Array] | Reservoir) -> Reservoir:
        if isinstance(more, Reservoir):
            reservoir.merge(more)
        else:
            reservoir.offer(*more)
        return reservoir

    def merge_accumulators(self, reservoirs: Iterable[Reservoir]) -> Reservoir:
        return functools.reduce(self.add_input, reservoirs, self.create_accumulator())

    def extract_output(self, reservoir: Reservoir) -> Reservoir:
        return reservoir
