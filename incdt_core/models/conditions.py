"""The values of one column that pass a test, and how to say them."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from incdt_core.models.description import printable, threshold_text
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.values import Kind
from incdt_schemas.errors import listing, quoted


@dataclass(frozen=True)
class Condition:
    """The values of one column that pass: a range of numbers or a set of categories, and perhaps missing ones."""

    takes_missing: bool
    # None, since even minus infinity would leave out a value.
    above: float | None = None
    at_most: float = math.inf
    # Positions among the column's categories. With `is_complement` all others pass, unseen ones included.
    categories: frozenset[int] = frozenset()
    is_complement: bool = True

    def __and__(self, other: Self) -> "Condition":
        own, others = self.categories, other.categories
        if self.is_complement:
            categories = own | others if other.is_complement else others - own
        else:
            categories = own - others if other.is_complement else own & others
        return Condition(
            self.takes_missing and other.takes_missing,
            max((bound for bound in (self.above, other.above) if bound is not None), default=None),
            min(self.at_most, other.at_most),
            categories,
            self.is_complement and other.is_complement,
        )

    def holds(self, number: float) -> bool:
        return (self.above is None or number > self.above) and number <= self.at_most

    def passed_by(self, values: Array) -> Array:
        """bool [rows], from one column's values."""
        passes = values <= self.at_most
        if self.above is not None:
            passes &= values > self.above
        if self.categories or not self.is_complement:
            passes &= np.isin(values, list(self.categories), invert=self.is_complement)
        return passes | np.isnan(values) if self.takes_missing else passes

    @property
    def takes_no_value(self) -> bool:
        return not self.holds(self.at_most) or not (self.is_complement or self.categories)

    @property
    def adds_missing(self) -> bool:
        return self.takes_missing and not self.takes_no_value

    @property
    def takes_every_value(self) -> bool:
        return self.above is None and self.at_most == math.inf and self.is_complement and not self.categories


def shorter_side(column: Column, condition: Condition) -> Condition:
    """The same known values, by the shorter list. Not for a column whose values may have outnumbered its codes."""
    others = len(column.categories) - len(condition.categories)
    named = len(condition.categories)
    if column.may_lack_codes or not 0 < others < named + condition.is_complement:
        return condition
    categories = frozenset(range(len(column.categories))) - condition.categories
    return dataclasses.replace(condition, categories=categories, is_complement=not condition.is_complement)


def clause(column: Column, condition: Condition, *, is_exact: bool = False) -> str:
    """Unless it `is_exact`, it passes over what training never saw: new categories, and gaps where there were none."""
    test = comparison(column, condition if is_exact else shorter_side(column, condition))
    return f"({test} or missing)" if (is_exact or column.has_missing) and condition.adds_missing else test


def comparison(column: Column, condition: Condition, most_listed: int | None = None) -> str:
    """The test of a value that is present, such as `age > 30`."""
    name = printable(column.name)
    if text := _without_comparison(column, condition):
        return f"{name} {text}"
    if column.is_categorical:
        names = [column.categories[position] for position in sorted(condition.categories)]
        values = quoted(names[0]) if len(names) == 1 else f"in {{{listing(names, most_listed or len(names))}}}"
        # A weekday or a month is no text of the table's.
        values = _alternatives(names) if column.derivation else values
        return f"{name} is {'not ' if condition.is_complement else ''}{values}"
    if condition.at_most == math.inf and condition.above is not None:
        return f"{name} > {threshold_text(column, condition.above)}"
    lower = "" if condition.above is None else f"{threshold_text(column, condition.above)} < "
    return f"{lower}{name} <= {threshold_text(column, condition.at_most)}"


def plain_words(column: Column, condition: Condition) -> str:
    """What follows the column's name. For people: it passes over what training never saw."""
    if text := _without_comparison(column, condition):
        words = text
    elif column.is_categorical:
        condition = shorter_side(column, condition)
        names = [printable(column.categories[position]) for position in sorted(condition.categories)]
        words = f"is {'not ' if condition.is_complement else ''}{_alternatives(names)}"
    else:
        over, up_to = ("after", "no later than") if column.kind.family is Kind.TIMESTAMP else ("over", "at most")
        bounds = [] if condition.above is None else [f"{over} {threshold_text(column, condition.above)}"]
        bounds += [] if condition.at_most == math.inf else [f"{up_to} {threshold_text(column, condition.at_most)}"]
        words = f"is {' and '.join(bounds)}"
    return f"{words}, or missing" if column.has_missing and condition.adds_missing else words


def _alternatives(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} or {names[-1]}"


def _without_comparison(column: Column, condition: Condition) -> str | None:
    if condition.takes_no_value:
        return "is missing" if condition.takes_missing else "can have no value"
    if condition.takes_every_value:
        return "is present"
    if column.kind is Kind.BOOLEAN and condition.holds(0) != condition.holds(1):
        return "is true" if condition.holds(1) else "is false"
    return None
