"""Gives codes to a column with more values than codes, by grouping the values whose rows have similar classes.

A group has a fixed meaning, such as twice the usual odds of one class, so a tree's tests stay true when values move
from one group to another. A row never has a say in the group that it is learnt in.
"""

import math
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from incdt_core.features.category_counts import FOLDS, MOST_COUNTED_VALUES, CategoryCounts
from incdt_core.features.profiling import LEAST_SHARE_OF_AN_OWN_CODE, category_room, merged_notice
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import MOST_OWN_CODES, Column, Group
from incdt_schemas.columns.label import Label
from incdt_schemas.columns.values import positions_among
from incdt_schemas.records.notices import Notice, warning

# Shared among the classes. One more group is for values with the usual odds.
_LEVELS = 24
_MOST_CLASSES = 8
_HIGHEST_LOG_ODDS_RATIO = 3.6
# In standard errors. Below it, the values are taken not to differ in their classes.
_LEAST_EVIDENCE = 5.0
_NO_GROUP = -1
# Stands for any value that has no code.
_UNKNOWN = "\0"


class FoldedCodes(NamedTuple):
    """The category in which a row is learnt, by its value and its fold."""

    values: pa.Array
    # int32 [values, folds]: positions among the column's categories, or their count for none.
    positions: Array

    def categories_of(self, column: Column, cells: pa.Array, folds: Array) -> pa.DictionaryArray:
        """The cells, with each value's name replaced by its category's."""
        found = positions_among(cells, self.values, unknown=-1, missing=-2)
        positions = np.where(found < 0, np.int32(len(column.categories)), self.positions[np.maximum(found, 0), folds])
        return pa.DictionaryArray.from_arrays(pa.array(positions, mask=found == -2), [*column.categories, _UNKNOWN])

    def to_table(self) -> pa.Table:
        return pa.table([self.values, *self.positions.T], names=["value", *map(str, range(FOLDS))])

    @classmethod
    def from_table(cls, table: pa.Table) -> Self:
        return cls(table["value"].combine_chunks(), np.column_stack(table.columns[1:]))


class Coding(NamedTuple):
    column: Column
    # None without groups, where no row's code depends on any label.
    folded: FoldedCodes | None
    notice: Notice | None


def coded_by_counts(column: Column, counts: CategoryCounts, label: Label, bins: int, *, is_new: bool) -> Coding:
    """Unless the column `is_new`, a tree knows its categories, and so they are only added to."""
    values, classes, rows = _dense(counts.settled(), label.strata)
    totals, room = rows.sum(axis=(1, 2)), category_room(bins)
    commonest = np.argsort(-totals, kind="stable")
    known = [] if is_new else column.categories
    is_known = np.asarray(pc.is_in(values, value_set=pa.array(known, pa.string())))
    unknown = commonest[~is_known[commonest]]

    def with_own(taken: Array) -> Column:
        return column.replace(categories=(*known, *values.take(np.sort(taken)).to_pylist()), groups=column.groups)

    def measured(coded: Column) -> Column:
        has_code = np.asarray(pc.is_in(values, value_set=pa.array(list(coded.position_of_name), pa.string())))
        share = round(float(totals[~has_code].sum() / max(totals.sum(), 1)), 2)
        # Past the most that are counted, any number of rows may lack a code.
        return coded.replace(uncoded_share=1.0 if len(values) >= MOST_COUNTED_VALUES else share)

    if not column.groups and len(known) + len(unknown) <= room:
        return Coding(measured(with_own(unknown)), None, None)
    own_room = max(min(room, MOST_OWN_CODES) - len(known), 0)
    is_common = totals[unknown] >= LEAST_SHARE_OF_AN_OWN_CODE * totals.sum()
    # A grouped value stays grouped however common it becomes: the model's tests know its group, and no code of its own.
    is_grouped = pc.is_in(values, value_set=pa.array(list(column.position_of_name) * (not is_new), pa.string()))
    own = unknown[is_common & ~np.asarray(is_grouped)[unknown]][
        : max(min(own_room, room - len(known) - _LEVELS - 1), 0)
    ]
    others = np.setdiff1d(unknown, own)
    prior_rows = _prior_rows(rows[others], must_group=bool(column.groups))
    if prior_rows is None or (len(known) >= room and not column.groups):
        merged = with_own(unknown[is_common][:own_room]).replace(match_chance=None)
        return Coding(measured(merged), None, merged_notice(column.name, len(values), len(merged.categories)))

    # For each value, its group by all the rows, and then by the rows outside each fold.
    by_fold, names = rows[others], _group_names(classes)
    whole = by_fold.sum(axis=1)
    groups = np.column_stack(
        [_groups(part, whole.sum(axis=0), prior_rows) for part in (whole, *(whole - by_fold.swapaxes(0, 1)))]
    )
    column = _with_groups(with_own(own), names, groups, values.take(others), room)
    position = {name: at for at, name in enumerate(column.categories)}
    of_group = np.array([position.get(name, len(position)) for name in [*names, _UNKNOWN]], np.int32)
    plain = column.own_categories
    of_plain = np.array([position[name] for name in plain], np.int32).repeat(FOLDS).reshape(-1, FOLDS)
    folded_values = pa.concat_arrays([pa.array(plain, pa.string()), values.take(others)])
    folded = FoldedCodes(folded_values, np.concatenate([of_plain, of_group[groups[:, 1:]]]))
    return Coding(measured(column), folded, grouped_notice(column))


def grouped_notice(column: Column) -> Notice:
    grouped, own = sum(len(group.members) for group in column.groups), len(column.own_categories)
    text = f"has too many values to test one by one, so {grouped:,} of them are grouped by the classes of their rows"
    if grouped + own >= MOST_COUNTED_VALUES:
        text += ". That is the most that can be counted, and any others are treated as one"
    return warning(text, column=column.name, cause="merged_categories")


def _dense(counts: pa.Table, label: Label) -> tuple[pa.Array, list[str], Array]:
    """The sorted values, the commonest classes, and int64 [values, folds, those classes and then all others]."""
    values, labels = pc.unique(counts["value"]).sort(), label.positions(counts["class"])
    rows = counts["rows"].to_numpy()
    by_class = np.bincount(labels, rows, len(label.classes))
    kept = np.sort(np.argsort(-by_class, kind="stable")[: min(np.count_nonzero(by_class), _MOST_CLASSES)])
    place = np.full(len(by_class), len(kept))
    place[kept] = np.arange(len(kept))
    dense = np.zeros((len(values), FOLDS, len(kept) + 1), np.int64)
    cells = pc.index_in(counts["value"], value_set=values).to_numpy(), counts["fold"].to_numpy(), place[labels]
    np.add.at(dense, cells, rows)
    return values, [label.classes[at] for at in kept], dense


def _prior_rows(rows: Array, *, must_group: bool) -> float | None:
    """How many rows of the usual classes each value's own are mixed with. None where the values do not differ.

    It follows from how often two rows of one value share a class. Only rows in different folds are paired, so that a
    customer's rows, or a row's copies, are no evidence.
    """
    by_class = rows.sum(axis=(0, 1))
    rows, shares = rows[:, :, by_class > 0], by_class[by_class > 0] / max(by_class.sum(), 1)
    in_fold, in_value = rows.sum(axis=2), np.maximum(rows.sum(axis=(1, 2)), 1)
    excess = (rows - in_fold[:, :, np.newaxis] * shares) / np.sqrt(shares)
    alike = math.fsum(((excess.sum(axis=1) ** 2).sum(axis=1) - (excess**2).sum(axis=(1, 2))) / in_value)
    pairs, freedom = in_fold.sum(axis=1) ** 2.0 - (in_fold**2.0).sum(axis=1), len(shares) - 1
    standard_error = math.sqrt(2 * max(freedom, 0) * math.fsum(pairs / in_value**2.0))
    # Rows of one fold that are alike make every sum vary more than independent rows would.
    spread = math.fsum((excess**2).sum(axis=(1, 2)) / in_value) / max(freedom * len(in_value), 1)
    if not must_group and (not standard_error or alike < _LEAST_EVIDENCE * standard_error * max(spread, 1)):
        return None
    correlation = alike / (freedom * math.fsum(pairs / in_value)) if standard_error else 0.0
    # Rounded, so that the last digit of a sum cannot move a value to another group.
    return float(f"{1 / min(max(correlation, 1e-6), 0.9) - 1:.3g}")


def _groups(rows: Array, by_class: Array, prior_rows: float) -> Array:
    """For [values, classes and others], each value's place among `_group_names`, or _NO_GROUP where it has no row."""
    class_count, total = len(by_class) - 1, rows.sum(axis=1, keepdims=True)
    usual = (by_class[:-1] + 0.5) / (by_class.sum() + 1)
    shares = (rows[:, :-1] + prior_rows * usual) / (total + prior_rows)
    # The class that stands out most, and how many levels its odds lie above the usual ones.
    chosen = (shares * np.log(shares / usual)).argmax(axis=1)
    share = shares[np.arange(len(rows)), chosen]
    odds_ratio = share / (1 - share) * (1 - usual[chosen]) / usual[chosen]
    levels = _LEVELS // class_count
    level = np.clip(np.rint(np.log(odds_ratio) * levels / _HIGHEST_LOG_ODDS_RATIO), 0, levels).astype(np.int64)
    return np.where(total[:, 0] == 0, _NO_GROUP, np.where(level == 0, 0, chosen * levels + level))


def _group_names(classes: list[str]) -> list[str]:
    levels = _LEVELS // len(classes)
    ratios = [math.exp(level * _HIGHEST_LOG_ODDS_RATIO / levels) for level in range(1, levels + 1)]
    raised = (f"(values with {ratio:.2g} times the usual odds of {name})" for name in classes for ratio in ratios)
    return ["(values with the usual odds)", *raised]


def _with_groups(column: Column, names: list[str], groups: Array, values: pa.Array, room: int) -> Column:
    """Adds the groups that occur, the fullest first for as long as there is room, and lists all their members anew."""
    sizes = np.bincount(groups[groups != _NO_GROUP], minlength=len(names))
    occurring = (names[at] for at in np.argsort(-sizes, kind="stable") if sizes[at])
    new = [name for name in occurring if name not in column.categories][: max(room - len(column.categories), 0)]
    added = [name for name in names if name in new]
    members = {name: tuple(values.filter(groups[:, 0] == at).to_pylist()) for at, name in enumerate(names)}
    listed = tuple(
        Group(name=name, members=members.get(name, ())) for name in [*(g.name for g in column.groups), *added]
    )
    return column.replace(categories=(*column.categories, *added), groups=listed, match_chance=None)
