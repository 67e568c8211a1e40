"""How a model sees a table: its label and its columns.

An encoding's columns are the *features*, which are all that a learner sees. Each is an *input*, which a table holds, or
is derived from inputs.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from incdt_schemas.arrays import Array, require
from incdt_schemas.columns.batches import Batch, cells_of, position_in
from incdt_schemas.columns.column import MOST_CODES, Column
from incdt_schemas.columns.derived.derivation import OF_DATES
from incdt_schemas.columns.derived.keys import keys_of
from incdt_schemas.columns.derived.label_statistics import LabelStatistics, Lookup
from incdt_schemas.columns.derived.sources import LookUp, Sources
from incdt_schemas.columns.label import Label
from incdt_schemas.columns.names import composed, folded, holds_values
from incdt_schemas.columns.values import (
    Kind,
    by_name,
    has_names,
    is_plainly,
    plain,
)
from incdt_schemas.records.record import Record


class Encoding(Record):
    label: Label
    columns: tuple[Column, ...]
    statistics: LabelStatistics | None = None

    @cached_property
    def inputs(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns if not column.derivation}

    @cached_property
    def derived(self) -> list[Column]:
        return [column for column in self.columns if column.derivation]

    def inputs_of(self, positions: Iterable[int]) -> list[Column]:
        """Those that these features read, in the encoding's order."""
        names = {name for position in positions for name in self.columns[position].sources}
        return [column for name, column in self.inputs.items() if name in names]

    def by_input(self, by_feature: Array, positions: Sequence[int]) -> Array:
        """Adds up what these features have, for each of their `inputs_of`. A feature's inputs get equal parts."""
        if not self.derived:
            return by_feature
        place = {column.name: at for at, column in enumerate(self.inputs_of(positions))}
        summed = np.zeros((len(place), *by_feature.shape[1:]))
        for position, own in zip(positions, by_feature, strict=True):
            for name in (sources := self.columns[position].sources):
                summed[place[name]] += own / len(sources)
        return summed

    def check_derivations(self) -> None:
        """Raises ValueError for any that cannot be worked out."""
        for derivation in filter(None, (column.derivation for column in self.derived)):
            require(set(derivation.sources) <= self.inputs.keys(), "a feature is derived from no input")
            families = {self.inputs[name].kind.family for name in derivation.sources}
            if derivation.is_arithmetic:
                wanted = Kind.TIMESTAMP if derivation.transform in OF_DATES else Kind.NUMBER
                require(families == {wanted}, "a feature is derived from the wrong kind")
            else:
                require(self.statistics is not None, "a feature has no label statistics")
                assert self.statistics
                self.statistics.output_of(derivation)
                self.statistics.lookup(self.statistics.counts_of(derivation))

    @property
    def class_count(self) -> int:
        return len(self.label.classes)

    def with_columns(self, columns: Iterable[Column]) -> Self:
        """Each takes the place of the column of its name."""
        by_name = {column.name: column for column in columns}
        return self.replace(columns=tuple(by_name.get(column.name, column) for column in self.columns))

    @cached_property
    def code_offsets(self) -> Array:
        """int64 [columns + 1]: column j owns cells `offsets[j]:offsets[j + 1]` of a leaf's histogram."""
        return np.cumsum([0, *(column.code_count for column in self.columns)], dtype=np.int64)

    @cached_property
    def categorical(self) -> Array:
        return np.array([column.is_categorical for column in self.columns], dtype=np.bool_)

    @cached_property
    def category_counts(self) -> Array:
        return np.array([len(column.categories) for column in self.columns], dtype=np.int64)

    @cached_property
    def exposure_position(self) -> int | None:
        exposure = self.label.exposure
        return [column.name for column in self.columns].index(exposure.column) if exposure else None

    @cached_property
    def identifying(self) -> Array:
        """bool [columns]: those in which the copies of a row must agree."""
        return np.array([column.match_chance is not None and not column.groups for column in self.columns], np.bool_)

    @cached_property
    def edges_by_code(self) -> Array:
        """float64 [columns, 256]: each column's edges, padded with infinity."""
        table = np.full((len(self.columns), MOST_CODES), np.inf)
        for row, column in zip(table, self.columns, strict=True):
            row[: len(column.edges)] = column.edges
        return table

    def conformed(self, batch: Batch, wanted: Sequence[int]) -> Batch:
        """With the inputs of the wanted features as `Column.conformed` gives them."""
        schema = batch.schema
        for column in self.inputs_of(wanted):
            position = position_in(schema, column.name)
            cells = batch.column(position)
            if column.is_categorical or not is_plainly(cells.type, column.kind):
                conformed = self.conformed_cells(column, cells)
                batch = batch if conformed is cells else batch.set_column(position, column.name, conformed)
        return batch

    def values(self, batch: Batch, wanted: Sequence[int] | None = None) -> Array:
        """float64 [columns, rows], of every column or of the wanted ones."""
        columns = self.columns if wanted is None else [self.columns[position] for position in wanted]
        values = np.empty((len(columns), batch.num_rows))
        for row, column, cells in zip(values, columns, self.cells(batch, columns), strict=True):
            row[:] = column.values(cells)
        return values

    def cells(self, batch: Batch, columns: Iterable[Column]) -> Iterator[pa.Array | pa.ChunkedArray]:
        """What each feature's `values` takes. A derived one is worked out, unless the batch is of learnt rows."""
        sources = self.sources(batch)
        schema = batch.schema
        for column in columns:
            if column.derivation and schema.get_field_index(column.sample_name) < 0:
                yield pa.array(sources.feature(column.derivation))
            else:
                yield batch.column(position_in(schema, column.sample_name))

    def sources(self, batch: Batch, look_up: LookUp | None = None) -> Sources:
        return Sources(self.inputs, partial(cells_of, batch), self.statistics, look_up)

    def hashed_values(self, column: Column) -> Lookup | None:
        """All that the model knows of an input whose categories are only its common values."""
        if not (column.is_hashed and self.statistics):
            return None
        own = (counts for counts in self.statistics.counts if counts.subject == ((column.name,), False))
        return next(map(self.statistics.lookup, own), None)

    def conformed_cells(self, column: Column, cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
        """As `Column.conformed`. A value that is known by its hash stays as it is, and other spellings become it."""
        if (known := self.hashed_values(column)) is None or not has_names(cells.type):
            return column.conformed(cells)
        coded = by_name(cells)
        is_new = known.positions(keys_of(coded.dictionary)) < 0
        if not is_new.any():
            return coded
        new = coded.dictionary.filter(is_new)
        as_values = holds_values(cells.type)
        is_value = as_values or column.source_kind is not Kind.CATEGORY
        if all(name is not None and column.known.is_plainly_new(name, is_value) for name in new.to_pylist()):
            return coded
        named = column.known.respelled(new, as_values=as_values)
        tidy = composed(folded(new, as_values=column.source_kind is not Kind.CATEGORY))
        meant = pc.if_else(known.positions(keys_of(tidy)) >= 0, tidy, plain(named))
        return pa.DictionaryArray.from_arrays(
            coded.indices, pc.replace_with_mask(coded.dictionary, is_new, meant), safe=False
        )
