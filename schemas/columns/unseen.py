"""Counts the scored rows that hold a category which the model does not know."""

import collections
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from incdt_schemas.columns.encoding import MOST_OWN_CODES, Batch, Encoding, cells_of
from incdt_schemas.errors import listing, quoted

_LEAST_ROWS = 20
_NOTABLE_SHARE = 0.05
# A column with more values than codes had rows without a code in training too.
_NOTABLE_SHARE_AMONG_MANY = 0.4
_EXAMPLES = 3


@dataclass
class Unseen:
    rows: int = 0
    rows_by_column: collections.Counter[str] = field(default_factory=collections.Counter)
    examples: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, encoding: Encoding, used: Iterable[int], batch: Batch) -> Self:
        unseen = cls(batch.num_rows)
        for column in (encoding.columns[position] for position in used):
            if column.is_categorical:
                rows, examples = column.known.unseen(cells_of(batch, column.name), _EXAMPLES)
                if rows:
                    unseen.rows_by_column[column.name], unseen.examples[column.name] = rows, examples
        return unseen

    def add(self, other: "Unseen") -> None:
        self.rows += other.rows
        self.rows_by_column += other.rows_by_column
        self.examples = other.examples | self.examples

    def warnings(self, encoding: Encoding) -> list[str]:
        crowded = {each.name for each in encoding.columns if each.groups or len(each.categories) >= MOST_OWN_CODES}
        return [
            f"In {rows / self.rows:.0%} of the rows, {quoted(name)} holds a category that the model does not know, "
            f"such as {listing(example[:60] for example in self.examples[name])}. "
            "Check how the column is written, or retrain."
            for name, rows in self.rows_by_column.most_common()
            if self.rows >= _LEAST_ROWS
            and rows >= self.rows * (_NOTABLE_SHARE_AMONG_MANY if name in crowded else _NOTABLE_SHARE)
        ]
