"""How a model sees one column: its kind, and its bins or categories.

A cell has two forms. Its *value* is a float64 that trees test: the number itself, or a category's position, and NaN
where missing. Its *code* is one byte that only indexes histograms.
"""

import operator
from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, model_validator

from incdt_schemas.arrays import Array
from incdt_schemas.columns.conforming import conform, wrong_kind
from incdt_schemas.columns.derived.derivation import CATEGORIES, Derivation
from incdt_schemas.columns.extensions import is_period
from incdt_schemas.columns.names import Categories
from incdt_schemas.columns.values import (
    Kind,
    has_names,
    is_bytes,
    is_present,
    kind_of,
    positions_among,
    to_numbers,
    to_text,
)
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

# In a sample of learnt rows, this and a derived feature's name head the values that the rows were learnt with.
LEARNT = "_incdt_feature "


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


def _are_few_names(cells: pa.Array | pa.ChunkedArray) -> bool:
    return len(cells) <= _FEW_CELLS and pa.types.is_string(cells.type)
