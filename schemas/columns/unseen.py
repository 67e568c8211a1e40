"""Counts the scored rows that hold a category which the model does not know."""

import collections
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from incdt_schemas.columns.batches import Batch, cells_of
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.errors import listing, quoted

LEAST_ROWS = 20
_NOTABLE_SHARE = 0.05
# Of the rows that had a code in training. A column with more values than codes meets new ones all the time.
_NOTABLE_SHARE_AMONG_MANY = 0.4
_DEVIATIONS = 3
_EXAMPLES = 3


@dataclass
class Unseen:
    rows: int = 0
    rows_by_column: collections.Counter[str] = field(default_factory=collections.Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, encoding: Encoding, used: Iterable[int], batch: Batch) -> Self:
        unseen = cls(batch.num_rows)
        for column in encoding.inputs_of(used):
            if column.is_categorical and not column.is_text and not column.knows(cells := cells_of(batch, column.name)):
                hashed = encoding.hashed_values(column)
                rows, examples = column.known.unseen(cells, _EXAMPLES, hashed.holds if hashed else None)
                if rows:
                    unseen.rows_by_column[column.name], unseen.examples[column.name] = rows, examples
        return unseen

    def add(self, other: "Unseen") -> None:
        self.rows += other.rows
        self.rows_by_column += other.rows_by_column
        self.examples = other.examples | self.examples

    def warnings(self, encoding: Encoding) -> list[str]:
        columns = {column.name: column for column in encoding.columns}
        return [
            f"In {rows:,} of {self.rows:,} rows, {quoted(name)} holds a category that the model does not know, "
            f"such as {listing(example[:60] for example in self.examples[name])}. "
            "Check how the column is written, or retrain."
            for name, rows in self.rows_by_column.most_common()
            if self.rows >= LEAST_ROWS and rows >= self.rows * self._notable_share(columns[name])
        ]

    def _notable_share(self, column: Column) -> float:
        usual = column.uncoded_share
        if not (usual or column.may_lack_codes):
            return _NOTABLE_SHARE
        chance = _DEVIATIONS * math.sqrt(usual * (1 - usual) / self.rows)
        return usual + max(_NOTABLE_SHARE_AMONG_MANY * (1 - usual), chance, _NOTABLE_SHARE)
