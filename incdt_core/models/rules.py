"""A rule, and a list of rules as arrays to store."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from incdt_core.models.conditions import Condition
from incdt_schemas.arrays import Array, Arrays, require, stored_array, within
from incdt_schemas.columns.encoding import Encoding


class Rule(NamedTuple):
    # Each with its column's position.
    conditions: tuple[tuple[int, Condition], ...]
    # float64 [classes], among the rows that meet it.
    probabilities: Array
    # The share of rows that meet it.
    coverage: float
    # Whether one of its conditions is enough.
    needs_any: bool = False
    # In a weighted list: what the last class's odds are multiplied by for a row that meets it, and for any other.
    if_met: float = 1.0
    if_unmet: float = 1.0

    @property
    def needed(self) -> int:
        """How many conditions a row must pass to meet it."""
        return 1 if self.needs_any else len(self.conditions)


_BY_RULE = {
    "length": np.int32,
    "coverage": np.float64,
    "needs_any": np.bool_,
    "if_met": np.float64,
    "if_unmet": np.float64,
}
_BY_CONDITION = {
    "column": np.int32,
    "takes_missing": np.bool_,
    # NaN for none.
    "above": np.float64,
    "at_most": np.float64,
    "is_complement": np.bool_,
    "category_count": np.int32,
}


def rule_arrays(rules: Sequence[Rule], class_count: int) -> Arrays:
    conditions = [pair for rule in rules for pair in rule.conditions]
    by_rule = [(len(rule.conditions), *rule[2:]) for rule in rules]
    by_condition = [
        (column, one.takes_missing, one.above, one.at_most, one.is_complement, len(one.categories))
        for column, one in conditions
    ]
    return {
        **{
            name: np.array([record[at] for record in records], dtype)
            for layout, records in ((_BY_RULE, by_rule), (_BY_CONDITION, by_condition))
            for at, (name, dtype) in enumerate(layout.items())
        },
        "category": np.array([at for _, one in conditions for at in sorted(one.categories)], np.int32),
        "probabilities": np.array([rule.probabilities for rule in rules], np.float64).reshape(-1, class_count),
    }


def rules_from(arrays: Arrays, encoding: Encoding) -> list[Rule]:
    """Raises ValueError for arrays that are no rules over these columns."""
    lengths = stored_array(arrays, "length", np.int32, (None,))
    require(lengths >= 0, "a count is negative")
    by_rule = [stored_array(arrays, name, dtype, lengths.shape) for name, dtype in _BY_RULE.items()]
    shape = (int(lengths.sum(dtype=np.int64)),)
    column, takes_missing, above, at_most, is_complement, counts = (
        stored_array(arrays, name, dtype, shape) for name, dtype in _BY_CONDITION.items()
    )
    require(counts >= 0, "a count is negative")
    categories = stored_array(arrays, "category", np.int32, (int(counts.sum(dtype=np.int64)),))
    probabilities = stored_array(arrays, "probabilities", np.float64, (len(lengths), encoding.class_count))
    check_probabilities(probabilities)
    require(within(column, 0, len(encoding.columns)), "a condition names no column")
    require(within(categories, 0, encoding.category_counts[column.repeat(counts)]), "a condition names no category")
    is_unbounded = np.isnan(above) & (at_most == np.inf)
    require(np.where(encoding.categorical[column], is_unbounded, ~np.isnan(at_most)), "a bound is out of place")
    _, coverage, needs_any, if_met, if_unmet = by_rule
    require(within(coverage, 0, 1 + 1e-9), "a share is out of range")
    require(within(np.append(if_met, if_unmet), 1e-300, 1e300), "a weight is out of range")
    require((lengths > 0) | ~needs_any, "a rule can never be met")
    lower = [None if np.isnan(bound) else bound for bound in above.tolist()]
    listed = (frozenset(part.tolist()) for part in np.split(categories, np.cumsum(counts)))
    conditions = map(Condition, takes_missing.tolist(), lower, at_most.tolist(), listed, is_complement.tolist())
    pairs = zip(column.tolist(), conditions, strict=True)
    return [
        Rule(tuple(next(pairs) for _ in range(length)), shares, *rest)
        for shares, length, *rest in zip(probabilities, *(array.tolist() for array in by_rule), strict=True)
    ]


def check_probabilities(probabilities: Array) -> None:
    require(probabilities > 0, "a probability is not positive")
    require(np.abs(probabilities.sum(axis=-1) - 1) < 1e-6, "probabilities do not sum to 1")
