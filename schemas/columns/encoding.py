"""How a model sees a table: each column's kind, its bins or categories, and the label's classes.

A cell has two forms. Its *value* is a float64 that trees test: the number itself, or a category's position, and NaN
where missing. Its *code* is one byte that only indexes histograms.

An encoding's columns are the *features*, which are all that a learner sees. Each is an *input*, which a table holds, or
is derived from inputs.
"""

import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import Annotated, Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import ConfigDict, Field, model_validator

from incdt_schemas.arrays import Array, require
from incdt_schemas.columns.conforming import Fitted, conform, fit_type, wrong_kind
from incdt_schemas.columns.derived.derivation import CATEGORIES, OF_DATES, Derivation
from incdt_schemas.columns.derived.keys import keys_of
from incdt_schemas.columns.derived.label_statistics import LabelStatistics, Lookup
from incdt_schemas.columns.derived.sources import LookUp, Sources
from incdt_schemas.columns.extensions import is_period
from incdt_schemas.columns.names import Categories, Classes, composed, folded, holds_values
from incdt_schemas.columns.outcomes import (
    MOST_TARGET,
    MOST_WEIGHT,
    Damping,
    Exposure,
    TargetScale,
    Weights,
    rates_of,
    targets_of,
    weights_of,
)
from incdt_schemas.columns.values import (
    Kind,
    by_name,
    has_names,
    is_bytes,
    is_plainly,
    is_present,
    kind_of,
    plain,
    plain_type,
    positions_among,
    to_numbers,
    to_text,
)
from incdt_schemas.errors import InputError, listing, quoted, suggestion
from incdt_schemas.records.record import Record
from incdt_schemas.records.settings import MOST_BINS

MISSING_CODE = 0
RARE_CODE = 1
FIRST_CATEGORY_CODE = 2
MOST_CODES = MOST_BINS + 1
# A column with more values than codes gives this many a code each. The other codes stay free for groups of the rest.
MOST_OWN_CODES = 224
UNSEEN_CATEGORY = -1
# Python finds this many names among the categories before Arrow has built its set of them.
_FEW_CELLS = 128

NO_LABEL = -1
UNKNOWN_CLASS = -2
MOST_CLASSES = 1000
# A regression label has this one class, so that a model gives one number for each row.
REGRESSION_CLASS = "amount"

# In a sample of learnt rows, this and a derived feature's name head the values that the rows were learnt with.
LEARNT = "_incdt_feature "

Batch: TypeAlias = pa.RecordBatch | pa.Table


class Group(Record):
    """Values of a column that are too many to have a code each, and whose rows have similar classes."""

    # One of the column's categories.
    name: str
    members: tuple[str, ...]


class Column(Record):
    name: str
    kind: Kind
    # What the table holds, which differs from `kind` where numbers or dates are read as categories.
    source_kind: Kind
    # A number's code is 1 + the count of edges below it.
    edges: Annotated[tuple[float, ...], Field(max_length=MOST_BINS - 1)] = ()
    finite_range: tuple[float, float] | None = None
    # Whether the profiled rows had a gap. Descriptions mention missing values only then.
    has_missing: bool = False
    # Only ever appended to, so that a position keeps its meaning.
    categories: tuple[str, ...] = ()
    groups: tuple[Group, ...] = ()
    # How often two profiled rows had the same value. None where the column cannot show that a row is a copy.
    match_chance: Annotated[float, Field(ge=0, le=1)] | None = None
    # The share of the learnt rows whose value is no category and in no group, since the codes ran out.
    uncoded_share: Annotated[float, Field(ge=0, le=1)] = 0.0
    # How alike the rows of one id are in this column. It is 1 until it has been measured.
    id_correlation: Annotated[float, Field(ge=0, le=1)] = 1.0
    derivation: Derivation | None = None
    # It has more values than codes. Its categories are those that many rows share, and others are kept only as hashes.
    is_hashed: bool = False
    # It is read only for its words, and has no categories.
    is_text: bool = False

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if any(map(operator.ge, self.edges, self.edges[1:])):
            raise ValueError("edges must rise")
        if not {group.name for group in self.groups} <= set(self.categories):
            raise ValueError("a group must be a category")
        if len(self.position_of_name) != len(self.categories) + sum(len(group.members) for group in self.groups):
            raise ValueError("categories must differ")
        if self.derivation and self.categories != CATEGORIES.get(self.derivation.transform, ()):
            raise ValueError("a derived feature has other categories than its transform")
        return self

    @property
    def may_lack_codes(self) -> bool:
        """Whether its values may have outnumbered its codes."""
        return bool(self.groups) or self.is_hashed or len(self.categories) >= MOST_OWN_CODES

    @property
    def sources(self) -> tuple[str, ...]:
        """The inputs that it reads."""
        return self.derivation.sources if self.derivation else (self.name,)

    @property
    def sample_name(self) -> str:
        """Its name in a sample of learnt rows."""
        return LEARNT + self.name if self.derivation else self.name

    @cached_property
    def is_categorical(self) -> bool:
        return self.kind is Kind.CATEGORY

    @property
    def code_count(self) -> int:
        if self.is_categorical:
            return min(FIRST_CATEGORY_CODE + len(self.categories), MOST_CODES)
        return len(self.edges) + 2

    @cached_property
    def position_of_name(self) -> dict[str, int]:
        """For each category, and then for each member of a group."""
        positions = {name: position for position, name in enumerate(self.categories)}
        for group in self.groups:
            positions |= dict.fromkeys(group.members, positions[group.name])
        return positions

    def names_at(self, positions: Iterable[int]) -> tuple[str, ...]:
        """The values, as a table holds them, that belong to these categories."""
        members = {group.name: group.members for group in self.groups}
        categories = (self.categories[position] for position in sorted(positions))
        return tuple(name for category in categories for name in members.get(category, [category]))

    @property
    def own_categories(self) -> list[str]:
        """Those that are a value of the table, and not a group."""
        grouped = {group.name for group in self.groups}
        return [name for name in self.categories if name not in grouped]

    @cached_property
    def _lookup(self) -> tuple[pa.Array, Array]:
        """The known names and their values. The last two values are for an unseen name and for a missing one."""
        known = self.position_of_name
        return pa.array(list(known), pa.string()), np.array([*known.values(), UNSEEN_CATEGORY, np.nan])

    @cached_property
    def known(self) -> Categories:
        return Categories(self.position_of_name, are_values=self.source_kind not in (Kind.CATEGORY, Kind.EMPTY))

    def knows(self, cells: pa.Array | pa.ChunkedArray) -> bool:
        """Whether a glance shows that each cell is one of its categories, as it spells them, or is missing."""
        return _are_few_names(cells) and self.known.are_known(cells.to_pylist())

    def conformed(self, cells: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
        """Any container's cells as `values` takes them: numbers read from text, and categories spelt as learnt."""
        if self.is_text:
            return conform(cells, self.kind, self.name)
        if self.is_categorical:
            if self.knows(cells):
                return cells
            return self.known.respelled(cells if has_names(cells.type) else conform(cells, self.kind, self.name))
        if self.kind is Kind.NUMBER and is_period(cells.type):
            # The first release learnt periods by their ordinal numbers.
            return cells.cast(cells.type.storage_type)
        return conform(to_text(cells) if is_bytes(cells.type) else cells, self.kind, self.name)

    def takes(self, arrow_type: pa.DataType) -> bool:
        """Whether `values` takes cells of this type."""
        kind = kind_of(arrow_type)
        return kind is not None and (
            self.is_categorical or Kind.EMPTY in (kind, self.kind) or kind.family is self.kind.family
        )

    def check_type(self, arrow_type: pa.DataType) -> None:
        if not self.takes(arrow_type):
            raise wrong_kind(self.name, str(arrow_type), self.kind)

    def values(self, cells: pa.Array | pa.ChunkedArray) -> Array:
        if self.kind is Kind.EMPTY or cells.null_count == len(cells):
            return np.full(len(cells), np.nan)
        self.check_type(cells.type)
        if self.derivation or not self.is_categorical:
            return to_numbers(cells)
        if self.is_text:
            return np.where(is_present(cells), UNSEEN_CATEGORY, np.nan)
        if _are_few_names(cells):
            position = self.position_of_name.get
            found = [np.nan if name is None else position(name, UNSEEN_CATEGORY) for name in cells.to_pylist()]
            return np.array(found, np.float64)
        names, values = self._lookup
        return values.take(positions_among(cells, names, unknown=len(names), missing=len(names) + 1))


class Label(Record):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    name: str
    # The Arrow type that predictions take.
    type: str
    # Class names, sorted by their typed values.
    classes: Annotated[tuple[str, ...], Field(max_length=MOST_CLASSES)]
    regression: TargetScale | None = Field(default=None, alias="amount")
    weights: Weights | None = None
    # Its column is one of the encoding's, and has no edges, so no model tests it.
    exposure: Exposure | None = None

    @model_validator(mode="after")
    def _check_regression(self) -> Self:
        if self.regression and (self.type, self.classes) != ("double", (REGRESSION_CLASS,)):
            raise ValueError("a regression label has no classes")
        return self

    @property
    def is_plain(self) -> bool:
        """Whether a row says no more than its class."""
        return not (self.regression or self.weights)

    @property
    def columns(self) -> list[str]:
        """What `outcomes` reads, beside the exposure."""
        return [self.name, *([self.weights.column] if self.weights and self.weights.column is not None else [])]

    def outcomes(self, batch: Batch, positions: Array) -> Array:
        """float64 [rows, 2]: each row's class or target, and its weight. Targets and weights are on their scales."""
        values, weights = positions, self.row_weights(batch, positions)
        if self.regression:
            targets = targets_of(cells_of(batch, self.name), self.name)
            if exposure := self.exposure:
                targets, exposures = rates_of(targets, cells_of(batch, exposure.column), exposure.column)
                weights = weights * exposure.weights(exposures)
            scaled = np.nan_to_num((targets - self.regression.middle) / self.regression.scale)
            # The label of a row with no weight must reach no limit and no check.
            values = np.where(weights > 0, np.clip(scaled, -MOST_TARGET, MOST_TARGET), 0.0)
        return np.column_stack([values, np.minimum(weights, MOST_WEIGHT)])

    @property
    def is_damped(self) -> bool:
        return bool(self.weights and self.weights.damping)

    def damping_of(self, values: Array) -> tuple[Array, Array]:
        """For the classes or targets of `outcomes`: each row's cap, and the mean of its class's capped weights."""
        known = self.weights.damping if self.weights else {}
        found = (known.get(name, Damping(cap=MOST_WEIGHT, mean=1)) for name in self.classes)
        by_class = np.array([(each.cap, each.mean) for each in found])
        caps, means = by_class[np.zeros(len(values), np.int64) if self.regression else values.astype(np.int64)].T
        return caps, means

    def row_weights(self, batch: Batch, positions: Array) -> Array:
        """float64 [rows], which are about 1 on average."""
        if not self.weights:
            return np.ones(len(positions))
        weights = np.append(self.class_weights, [1.0, 1.0])[positions] / self.weights.scale
        if (name := self.weights.column) is None:
            return weights
        return weights * weights_of(cells_of(batch, name), name, positions != NO_LABEL)

    @property
    def class_weights(self) -> Array:
        by_position = {
            self.find(name): weight for name, weight in (self.weights.by_class if self.weights else {}).items()
        }
        return np.array([by_position.get(position, 1.0) for position in range(len(self.classes))])

    @property
    def strata(self) -> "Label":
        """Classes by which to tell whether rows are alike. For regression they are the low and the high ones."""
        if not self.regression:
            return self
        return _Halves(name=self.name, type="string", classes=_HALVES, middle=(self.exposure or self.regression).middle)

    @classmethod
    def of(cls, name: str, arrow_type: pa.DataType, classes: Iterable[str]) -> Self:
        names, type_name = pa.array(set(classes), pa.string()), str(plain_type(arrow_type))
        try:
            values = names.cast(_parse_type(type_name)).to_pylist()
        except (ValueError, OverflowError, pa.ArrowNotImplementedError):
            # The format has no name for the type, or a class is none of its values.
            type_name, values = "string", names.to_pylist()
        by_value = sorted(zip(values, names.to_pylist(), strict=True))
        return cls(name=name, type=type_name, classes=tuple(class_name for _, class_name in by_value))

    @property
    def arrow_type(self) -> pa.DataType:
        return _parse_type(self.type)

    @cached_property
    def typed_classes(self) -> pa.Array:
        return pa.array(() if self.regression else self.classes, pa.string()).cast(self.arrow_type)

    def json_classes(self) -> list[bool | int | float | str]:
        typed = self.typed_classes.to_pylist()
        return [
            value if isinstance(value, int | float) and np.isfinite(float(value)) else name
            for value, name in zip(typed, self.classes, strict=False)
        ]

    def positions(self, cells: pa.Array | pa.ChunkedArray) -> Array:
        """int32: each row's class, or NO_LABEL, or UNKNOWN_CLASS."""
        if self.regression:
            return np.where(np.isnan(targets_of(cells, self.name)), np.int32(NO_LABEL), np.int32(0))
        found = positions_among(cells, pa.array(self.classes, pa.string()), unknown=UNKNOWN_CLASS, missing=NO_LABEL)
        if found.min(initial=0) != UNKNOWN_CLASS:
            return found
        return positions_among(
            self.respelled(cells), pa.array(self.classes, pa.string()), unknown=UNKNOWN_CLASS, missing=NO_LABEL
        )

    def known(self) -> Classes:
        return Classes(self.name, self.classes, are_values=self.type != "string")

    def respelled(self, cells: pa.Array | pa.ChunkedArray) -> pa.Array:
        """Text: each row's class in the model's spelling, a new class in its own, and null for a missing label."""
        coded = by_name(cells)
        names = coded.dictionary.fill_null("")
        meant = pa.array(self.known().meant_by(names.to_pylist(), as_values=holds_values(cells.type)), pa.string())
        return pc.if_else(coded.dictionary.is_valid(), meant, None).take(coded.indices)

    def fit(self, cells: pa.Array | pa.ChunkedArray) -> Fitted:
        """Classes in this label's own spelling and type, which predictions keep."""
        may_differ = has_names(cells.type) and (cells.type == pa.string() or cells.type != self.arrow_type)
        return fit_type(self.respelled(cells) if may_differ else cells, self.arrow_type)

    def conformed(self, cells: pa.Array | pa.ChunkedArray) -> pa.Array:
        """As `fit`, where every cell must fit."""
        if self.regression:
            return pa.array(targets_of(cells, self.name), from_pandas=True)
        fitted = self.fit(cells)
        is_number = kind_of(cells.type) in (Kind.NUMBER, Kind.BOOLEAN)
        if self.type == "string" and is_number and (self.positions(fitted.cells) < 0).all():
            # Text would take any number for a new class, but these are a new coding.
            fitted = fitted._replace(misfits=np.flatnonzero(fitted.cells.is_valid()))
        if len(fitted.misfits):
            raise InputError(
                f"Column {quoted(self.name)} now holds {cells.type}, such as "
                f"{quoted(to_text(cells)[int(fitted.misfits[0])].as_py()[:60])}, but the model learnt the classes "
                f"{listing(self.classes, 6)}. Convert it, or train afresh, as `incdt retrain --full` does."
            )
        return fitted.cells

    def find(self, text: str) -> int | None:
        """The class that a user means by `text`, which may be `True` for `true` or `1.0` for `1`."""
        (meant,) = self.known().meant_by([text])
        return self.classes.index(meant) if meant in self.classes else None

    def require(self, text: str) -> int:
        position = self.find(text)
        if position is None:
            raise InputError(f"{quoted(self.name)} has no class {quoted(text)}. {suggestion(text, self.classes)}")
        return position


_HALVES = ("a low amount", "a high amount")


class _Halves(Label):
    middle: float

    def positions(self, cells: pa.Array | pa.ChunkedArray) -> Array:
        """Of targets, or of the halves' own names."""
        if cells.type == pa.string() and len(cells) and cells[0].as_py() in _HALVES:
            return super().positions(cells)
        targets = targets_of(cells, self.name)
        return np.where(np.isnan(targets), NO_LABEL, targets > self.middle).astype(np.int32)


def _are_few_names(cells: pa.Array | pa.ChunkedArray) -> bool:
    return len(cells) <= _FEW_CELLS and pa.types.is_string(cells.type)


def _parse_type(name: str) -> pa.DataType:
    if decimal := re.fullmatch(r"decimal128\((\d+), (\d+)\)", name):
        return pa.decimal128(int(decimal[1]), int(decimal[2]))
    return pa.type_for_alias(name)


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
            position = _position_in(schema, column.name)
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
                yield batch.column(_position_in(schema, column.sample_name))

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


def cells_of(batch: Batch, name: str) -> pa.Array | pa.ChunkedArray:
    return batch.column(_position_in(batch.schema, name))


def _position_in(schema: pa.Schema, name: str) -> int:
    position = schema.get_field_index(name)
    if position < 0:
        raise InputError(f"The rows have no column {quoted(name)}. {suggestion(name, schema.names)}")
    return position
