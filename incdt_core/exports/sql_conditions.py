"""Conditions on one column, and classes, in SQL."""

import contextlib
import math
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np

from incdt_core.exports.dialects import Ansi, refusal
from incdt_core.models.conditions import Condition
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.values import Kind
from incdt_schemas.errors import InputError, quoted

ROWS = "t"
ALWAYS, NEVER = "TRUE", "FALSE"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
# Engines parse a chain of operators into a tree as deep as it is long, and allow a depth of about 1,000.
_LONGEST_CHAIN = 40


def chained(operator: str, terms: Sequence[str]) -> str:
    while len(terms) > _LONGEST_CHAIN:
        starts = range(0, len(terms), _LONGEST_CHAIN)
        terms = [f"({operator.join(terms[start : start + _LONGEST_CHAIN])})" for start in starts]
    return operator.join(terms)


def any_of(conditions: Sequence[str]) -> str:
    possible = [condition for condition in conditions if condition != NEVER] or [NEVER]
    return possible[0] if len(possible) == 1 else f"({chained(' OR ', possible)})"


def unless(condition: str) -> str:
    """True where the condition is false or unknown."""
    return ALWAYS if condition == NEVER else f"({condition}) IS NOT TRUE"


def case(choices: Iterable[tuple[str, str]], otherwise: str, indent: str | None = None) -> str:
    """On one line, unless it has an indent and several choices."""
    whens = [(condition, value) for condition, value in choices if condition != NEVER]
    while whens and whens[-1][1] == otherwise:
        whens.pop()
    if not whens:
        return otherwise
    is_short = indent is None or (len(whens) == 1 and not whens[0][1].endswith("END"))
    inner, outer = (" ", " ") if is_short else (f"\n{indent}  ", f"\n{indent}")
    tests = "".join(f"{inner}WHEN {condition} THEN {value}" for condition, value in whens)
    return f"CASE{tests}{inner}ELSE {otherwise}{outer}END"


def feature_name(position: int) -> str:
    """Of the helper column that holds a derived feature."""
    return f"feature_{position}"


class ColumnSql:
    """Apart from `meets`, only a present value can meet these, so that `unless` one of them takes missing values."""

    def __init__(self, encoding: Encoding, position: int, dialect: Ansi) -> None:
        column = self._column = encoding.columns[position]
        self._dialect = dialect
        self._lookup = f"g{position}"
        self._cell = f"{ROWS}.{dialect.identifier(feature_name(position) if column.derivation else column.name)}"
        self.number = dialect.number(self._cell)

    def meets(self, condition: Condition) -> str:
        """For the condition of one branch, which has a single bound at most."""
        if not self._column.is_categorical:
            threshold = condition.at_most if condition.above is None else condition.above
            side = self.compared(threshold, is_above=(condition.above is not None) != condition.takes_missing)
            return unless(side) if condition.takes_missing else side
        named = self.among(condition.categories)
        if condition.is_complement:
            return unless(named) if condition.takes_missing else f"({self.present()} AND {unless(named)})"
        return any_of([named, unless(self.present())]) if condition.takes_missing else named

    def present(self) -> str:
        # Only a number can be NaN.
        if self._column.source_kind is Kind.NUMBER:
            return any_of([self._number_test(0.0, is_above=False), self._number_test(0.0, is_above=True)])
        return f"{self._cell} IS NOT NULL"

    def compared(self, threshold: float, *, is_above: bool) -> str:
        """Where the value is above the threshold, or where it is at most that."""
        kind = self._column.source_kind
        if kind is Kind.EMPTY:
            return NEVER
        if kind is Kind.BOOLEAN and 0 <= threshold < 1:
            return self._cell if is_above else f"NOT {self._cell}"
        if kind is Kind.NUMBER and threshold != math.inf:
            return self._number_test(threshold, is_above)
        if kind.family is Kind.TIMESTAMP:
            with contextlib.suppress(OverflowError):
                return self._time_test(_EPOCH + math.floor(threshold) * _MICROSECOND, is_above)
        # The threshold lies beyond every value that the column can hold.
        return self.present() if is_above == (threshold < 0) else NEVER

    def among(self, positions: Collection[int]) -> str:
        if self._column.derivation and positions:
            return f"{self._cell} IN ({', '.join(map(str, sorted(positions)))})"
        if self._column.groups and positions:
            return f"{self._lookup}.category IN ({', '.join(map(str, sorted(positions)))})"
        return self._named(positions)

    def lookup_join(self, table: str) -> str:
        """For a column with groups, whose many values are listed once here and not in every test."""
        positions = range(len(self._column.categories))
        category = case([(self._named([position]), str(position)) for position in positions], "NULL", indent="  ")
        values = f"(SELECT DISTINCT {self._cell} FROM {table} AS {ROWS}) AS {ROWS}"
        lookup = f"SELECT {self._cell} AS cell, {category} AS category\n  FROM {values}"
        return f"LEFT JOIN ({lookup}) AS {self._lookup} ON {self._lookup}.cell = {self._cell}"

    def _named(self, positions: Collection[int]) -> str:
        names = self._column.names_at(positions)
        if not names:
            return NEVER
        try:
            return self._among(names)
        except InputError:
            raise
        except (ValueError, KeyError, OverflowError):
            column = self._column
            raise refusal(
                f"a category of the {column.source_kind} column {quoted(column.name)} has no literal in SQL"
            ) from None

    def _among(self, names: Sequence[str]) -> str:
        kind, cell = self._column.source_kind, self._cell
        if kind is Kind.TIMESTAMP:
            moments = (datetime.fromisoformat(name) for name in names)
            return any_of([self._at(moment if moment.tzinfo else moment.replace(tzinfo=UTC)) for moment in moments])
        if kind is Kind.BOOLEAN:
            literals = [{"true": "TRUE", "false": "FALSE"}[name] for name in names]
        elif kind is not Kind.NUMBER:
            literals = [self._dialect.text(name) for name in names]
        elif all(name.removeprefix("-").isdecimal() for name in names):
            literals = [str(int(name)) for name in names]
        else:
            cell = self.number
            literals = [self._dialect.threshold(number) for name in names for number in _numbers_named(name)]
        return f"{cell} = {literals[0]}" if len(literals) == 1 else f"{cell} IN ({', '.join(literals)})"

    def _number_test(self, threshold: float, is_above: bool) -> str:
        # "Just under 0" and minus infinity have no literal that every engine reads, but the next float has.
        following = math.nextafter(threshold, math.inf)
        uses_following = threshold == -math.inf or following == 0
        bound = following if uses_following else threshold
        if is_above:
            return self._dialect.above(self._cell, bound, or_equal=uses_following)
        return f"{self.number} {'<' if uses_following else '<='} {self._dialect.threshold(bound)}"

    def _time_test(self, moment: datetime, is_above: bool) -> str:
        sign = ">" if is_above else "<="
        if self._column.source_kind is Kind.DATE:
            return f"{self._cell} {sign} '{moment.date().isoformat()}'"
        # With all six digits, the text also sorts rightly in SQLite, which keeps times as text.
        return f"{self._dialect.moment(self._cell)} {sign} '{moment.astimezone(UTC).isoformat(' ', 'microseconds')}'"

    def _at(self, moment: datetime) -> str:
        after = self._time_test(moment - _MICROSECOND, is_above=True)
        return f"({after} AND {self._time_test(moment, is_above=False)})"


def _numbers_named(name: str) -> list[float]:
    """A float64 and a float32 can both have a name such as 0.1, and they differ."""
    number = float(name)
    if not math.isfinite(number):
        raise ValueError(name)
    with np.errstate(over="ignore"):
        narrow = np.float32(number)
    return sorted({number, float(narrow)}) if float(str(narrow)) == number else [number]


def class_literal(value: object, dialect: Ansi) -> str:
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, int | Decimal):
        return f"{Decimal(value):f}"
    if isinstance(value, float):
        if not math.isfinite(value):
            raise refusal(f"the class {value} has no literal in SQL")
        return f"CAST({dialect.threshold(value)} AS {dialect.double})"
    return dialect.text(value.isoformat() if type(value) is date else str(value))
