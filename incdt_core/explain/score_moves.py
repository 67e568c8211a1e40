"""The groups of rows whose scores differ most between two models of any kind. They are found on the rows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from incdt_core.models.conditions import Condition, plain_words
from incdt_core.models.description import printable
from incdt_core.models.tree_description import NodeRules
from incdt_core.models.tree_model import TreeModel
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import MOST_CODES, Column

_MOST_GROUPS = 5
_MOST_CONDITIONS = 3
_MOST_CATEGORIES = 2
_MOST_LEVELS = 16
_LEAST_SHARE = 0.01
_LEAST_ROWS = 30
# As a share of the scores' standard deviation.
_LEAST_MOVE = 0.01
# One more condition must make the move this many times larger.
_LEAST_GROWTH = 1.15
# Groups are ranked by their mean move times this power of their size, so that one which moved alike is not cut up.
_SIZE_POWER = 0.05
# The same for a group that may be narrowed further.
_ROOMY_SIZE_POWER = 0.5
# How many first conditions are followed up.
_STARTS = 5
_MISSING = Condition(True, is_complement=False)


class Move(NamedTuple):
    # Each column's name, and what follows it.
    clauses: list[tuple[str, str]]
    share: float
    # Weighted means over the group's rows.
    before: float
    after: float
    actual: float


class _Group(NamedTuple):
    move: float
    share: float
    # By the column's name.
    conditions: dict[str, tuple[Column, Condition]]
    rows: Array


def _merit(group: _Group) -> float:
    return group.move * group.share**_SIZE_POWER / _LEAST_GROWTH ** min(len(group.conditions), _MOST_CONDITIONS)


class MoveSearch:
    """Greedy subgroup discovery on a sample. `values` is float64 [columns, rows]."""

    def __init__(self, columns: Sequence[Column], values: Array, weights: Array) -> None:
        self._columns = columns
        self._values = values
        self._weights = weights / weights.sum()
        self._least_rows = min(_LEAST_ROWS, len(weights))
        self._codes = [_codes(column, cells) for column, cells in zip(columns, values, strict=True)]
        self._nodes: list[_Group] = []

    def add_nodes(self, model: TreeModel, stops: Array) -> None:
        """A tree's own groups compete too, since they may have more conditions than a search. `stops` is by row."""
        tree, columns = model.tree, model.encoding.columns
        rules = NodeRules(tree, model.encoding)
        counts, shares = tree.summed_upward(
            np.stack([np.bincount(stops, part, tree.node_count) for part in (None, self._weights)]).astype(np.float64)
        )
        is_large = (counts >= self._least_rows) & (shares >= _LEAST_SHARE)
        nodes = np.arange(tree.node_count)
        # From the deepest level up, `stops` holds each row's node on that level, or its leaf above it.
        for depth, level in reversed(list(enumerate(tree.levels))[1:]):
            for node in nodes[level][is_large[level]].tolist() if depth <= _MOST_LEVELS else ():
                conditions = {columns[at].name: (columns[at], each) for at, each in rules.conditions(node).items()}
                self._nodes.append(_Group(0.0, float(shares[node]), conditions, np.flatnonzero(stops == node)))
            stops = np.where(np.isin(stops, nodes[level]), tree.parent[stops], stops)

    def largest(self, before: Array, after: Array, actual: Array) -> list[Move]:
        """The largest first. One group's rows count as unmoved in the search for the next, so they overlap little."""
        weights = self._weights
        least_move = _LEAST_MOVE * max(before.std(), after.std()) + 1e-9 * np.abs(after).max()
        left = after - before
        moves = []
        for _ in range(_MOST_GROUPS):
            weighted = left * weights
            nodes = (node._replace(move=abs(weighted[node.rows].sum()) / node.share) for node in self._nodes)
            best = max(self._highest(left), self._highest(-left), *nodes, key=_merit)
            if best.move <= least_move:
                break
            clauses = [(printable(name), plain_words(*pair)) for name, pair in best.conditions.items()]
            means = (float(np.average(each[best.rows], weights=weights[best.rows])) for each in (before, after, actual))
            moves.append(Move(clauses, best.share, *means))
            left[best.rows] = 0
        return sorted(moves, key=lambda move: -abs(move.after - move.before))

    def _highest(self, moves: Array) -> _Group:
        """From all rows, by one condition at a time, towards the highest mean."""
        groups = [_Group(float(moves @ self._weights), 1.0, {}, np.arange(len(moves)))]
        found = list(groups)
        for step in range(_MOST_CONDITIONS):
            found += [each for group in groups for each in self._narrowed(group, moves, _SIZE_POWER, 1)]
            if step < _MOST_CONDITIONS - 1:
                count = 1 if step else _STARTS
                groups = [each for group in groups for each in self._narrowed(group, moves, _ROOMY_SIZE_POWER, count)]
        return max(found, key=_merit)

    def _narrowed(self, group: _Group, moves: Array, power: float, count: int) -> Iterator[_Group]:
        """By the best condition of each of the best columns."""
        choices = sorted(self._choices(group.rows, moves, power), key=lambda choice: -choice[0])
        for _, at, condition in choices[:count]:
            rows = group.rows[condition.passed_by(self._values[at, group.rows])]
            column = self._columns[at]
            whole = group.conditions[column.name][1] & condition if column.name in group.conditions else condition
            move, share = np.average(moves[rows], weights=self._weights[rows], returned=True)
            yield _Group(float(move), float(share), group.conditions | {column.name: (column, whole)}, rows)

    def _choices(self, rows: Array, moves: Array, power: float) -> Iterator[tuple[float, int, Condition]]:
        """For each column that can divide the rows: its best condition's merit, its position and that condition."""
        weights = self._weights[rows]
        parts = (None, weights, weights * moves[rows])
        for at, column in enumerate(self._columns):
            codes = self._codes[at][rows]
            # By code: the rows, their weight and their weighted move.
            sums = np.stack([np.bincount(codes, part, MOST_CODES + 2) for part in parts])
            present = sums[:, 2:]
            if column.is_categorical:
                means = np.divide(present[2], present[1], out=np.full(MOST_CODES, -np.inf), where=present[1] > 0)
                order = np.argsort(-means, kind="stable")[: min(_MOST_CATEGORIES, np.count_nonzero(present[1]))]
                (common,) = np.nonzero(present[0] >= self._least_rows)
                sides = [present[:, order].cumsum(axis=1), present[:, common]]
            else:
                below = present[:, : len(column.edges)].cumsum(axis=1)
                sides = [below, present.sum(axis=1, keepdims=True) - below]
            counts, sizes, totals = np.hstack([*sides, sums[:, :1]])
            is_allowed = (sizes >= _LEAST_SHARE) & (counts >= self._least_rows) & (counts < len(rows))
            if not is_allowed.any():
                continue
            merits = np.where(is_allowed, totals * np.maximum(sizes, _LEAST_SHARE) ** (power - 1), -np.inf)
            place = int(merits.argmax())
            second = place - sides[0].shape[1]
            if place == len(merits) - 1:
                condition = _MISSING
            elif column.is_categorical:
                chosen = order[: place + 1] if second < 0 else common[[second]]
                condition = Condition(False, categories=frozenset(chosen.tolist()), is_complement=False)
            elif second < 0:
                condition = Condition(False, at_most=column.edges[place])
            else:
                condition = Condition(False, above=column.edges[second])
            yield float(merits[place]), at, condition


def _codes(column: Column, cells: Array) -> Array:
    """int64: 0 where missing, 1 for a category that no condition will name, and else 2 + the bin or the category."""
    if column.is_categorical:
        places = np.where(cells < MOST_CODES, cells, -1)
    else:
        places = np.searchsorted(np.array(column.edges), cells)
    return np.where(np.isnan(cells), 0, places + 2).astype(np.int64)
