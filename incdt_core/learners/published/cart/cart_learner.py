"""Incremental CART. It keeps its rows, and grows a subtree again when another split has become better."""

import math
from statistics import NormalDist
from typing import Literal, Self

import numpy as np
from pydantic import Field

from incdt_core.features.revision import Revision
from incdt_core.learners.limits import SizeSettings
from incdt_core.learners.protocols import Setup
from incdt_core.learners.published.cart.grower import NODE, ROOT, Workspace, add_rows, catch_up, listed_by, subtree
from incdt_core.learners.published.cart.pruning import UNPRUNED, pruned_tree, validated_complexity
from incdt_core.learners.published.kept_rows import RowKeepingLearner, checked_rows
from incdt_core.models.tree import LEAF, Tree, parents_of
from incdt_core.rows.labelled import Rows
from incdt_schemas.arrays import Array, Arrays, require, stored_array, within
from incdt_schemas.limits import MOST_DEPTH

_STORED_FIELDS = ("column", "cut", "above_cut", "missing_goes_left", "listed_count", "examined_rows")
# A row's label and link, its share of the tests' categories, and the scratch space of a search.
_OTHER_BYTES_A_ROW = 120
_ROWS_BETWEEN_TIDYING = 4096


class CartSettings(SizeSettings):
    regrow: Literal["significant", "always"] = "significant"
    significance: float = Field(default=0.05, gt=0, lt=0.5)
    recheck: float = Field(default=0.25, ge=0, le=10)
    prune: bool = True
    # In errors a leaf. None leaves it to a cross-validation.
    complexity: float | None = Field(default=None, ge=0)


class CartLearner(RowKeepingLearner):
    settings_type = CartSettings
    is_slow_to_start = True
    _work: Workspace
    _listed: Array
    _tidy_length: int
    # The rows of the last cross-validation, and its complexity.
    _validated: tuple[int, float]

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        is_tested = self._settings.regrow == "significant"
        self._least_lead = -NormalDist().inv_cdf(self._settings.significance) if is_tested else -math.inf

    @classmethod
    def restore(cls, setup: Setup, state: Arrays, state_format: int) -> Self:
        learner = cls(setup)
        (values, labels) = checked_rows(state, setup.encoding)
        learner._is_full = bool(stored_array(state, "is_full", np.bool_, ())) and len(labels) == learner._most_rows
        learner._load(values, labels, state)
        return learner

    def state(self) -> Arrays:
        work = self._work
        nodes = work.nodes[subtree(work.nodes, ROOT)]
        for name in ("cut", "above_cut", "missing_goes_left"):
            nodes[name][nodes["column"] == LEAF] = 0
        return {
            **super().state(),
            **{f"node_{name}": nodes[name].copy() for name in _STORED_FIELDS},
            "listed": listed_by(nodes, self._listed),
            "regrowths": np.array(work.usage["regrowths"][0]),
        }

    @property
    def memory_bytes(self) -> int:
        return self._least_bytes(self._room_for(self._kept))

    def facts(self) -> dict[str, int | float | str]:
        pruning = {"errors that a leaf costs": self._complexity()} if self._settings.prune else {}
        return {**super().facts(), "subtrees regrown": int(self._work.usage["regrowths"][0]), **pruning}

    def learn(self, rows: Rows) -> None:
        first = self._kept
        self._keep(rows.values, rows.labels)
        for start in range(first, self._kept, _ROWS_BETWEEN_TIDYING):
            stop = min(start + _ROWS_BETWEEN_TIDYING, self._kept)
            self._listed = add_rows(self._work, stop, self._settings.recheck, self._least_lead, self._listed)
            if self._work.usage["listed"][0] > 2 * self._tidy_length + stop:
                self._tidy()

    def revise(self, revision: Revision) -> None:
        nodes = self._tidy()
        self._encoding = revision.new
        self._finished = None
        revision.renumber(self._work.values[:, : self._kept])
        column_of_listed = np.repeat(nodes["column"], nodes["listed_count"])
        for column, positions in revision.category_positions.items():
            self._listed[column_of_listed == column] = positions[self._listed[column_of_listed == column]]
        self._work = self._work._replace(categorical=revision.new.categorical)
        if revision.old.class_count != revision.new.class_count:
            state = self.state()
            self._start_empty()
            self._is_full = bool(state["is_full"])
            self._load(state["values"], revision.class_positions[state["labels"]].astype(np.int32), state)

    def _unlimited_tree(self) -> Tree:
        if self._settings.regrow == "always":
            self._listed = catch_up(self._work, self._listed)
        complexity = self._complexity() if self._settings.prune else UNPRUNED
        return pruned_tree(self._work, self._listed, self._encoding, complexity)

    def _complexity(self) -> float:
        """A cross-validation is dear, so it is repeated only when the rows have doubled."""
        if self._settings.complexity is not None:
            return self._settings.complexity
        if (rows := 1 << self._kept.bit_length() >> 1) != self._validated[0]:
            values, labels = self._work.values[:, :rows], self._work.labels[:rows]
            self._validated = rows, validated_complexity(values, labels, self._encoding)
        return self._validated[1]

    def _start_empty(self) -> None:
        super()._start_empty()
        self._work = Workspace.blank(self._encoding.categorical, self._encoding.class_count, 0)
        self._listed = np.zeros(0, np.int32)
        self._tidy_length = 0
        self._validated = 0, 0.0

    def _least_bytes(self, rows: int) -> int:
        node_bytes = NODE.itemsize + 8 * self._encoding.class_count
        return rows * (8 * len(self._encoding.columns) + 2 * node_bytes + _OTHER_BYTES_A_ROW)

    def _enlarge(self, row_room: int) -> None:
        self._work = self._work.enlarged(row_room)

    def _tidy(self) -> Array:
        """Drops the categories of tests that have gone. Returns a copy of the nodes, in the order of the list."""
        order = subtree(self._work.nodes, ROOT)
        nodes = self._work.nodes[order]
        self._listed = listed_by(nodes, self._listed)
        self._work.nodes["first_listed"][order] = np.cumsum(nodes["listed_count"]) - nodes["listed_count"]
        self._work.usage["listed"] = self._tidy_length = len(self._listed)
        return nodes

    def _load(self, values: Array, labels: Array, state: Arrays) -> None:
        """Sends the rows down the stored tests. If they no longer all fit, those that do are learnt again."""
        if len(labels) > self._most_rows:
            self.learn(Rows(self._encoding, values, labels))
            return
        self._keep(values, labels)
        work, count = self._work, len(stored_array(state, "node_column", np.int32, (None,)))
        require(0 < count <= len(work.nodes), "it has more nodes than its rows allow")
        nodes = work.nodes[:count]
        self._listed = stored_array(state, "listed", np.int32, (None,))
        for name in _STORED_FIELDS:
            nodes[name] = stored_array(state, f"node_{name}", NODE[name].type, (count,))
        _link(nodes, self._listed, self._encoding.category_counts)
        work.usage["nodes"], work.usage["listed"] = count, len(self._listed)
        work.usage["regrowths"] = stored_array(state, "regrowths", np.int64, ())
        add_rows(work, self._kept, math.inf, 0.0, self._listed)
        require(count == 1 or nodes["rows"].all(), "a node has no row")


def _link(nodes: Array, listed: Array, category_counts: Array) -> None:
    """Completes stored nodes, which are in breadth-first order. Raises ValueError unless kernels can trust them."""
    is_inner = nodes["column"] != LEAF
    counts = nodes["listed_count"]
    nodes["left"] = 2 * np.cumsum(is_inner) - 1
    nodes["right"], nodes["first_listed"] = nodes["left"] + 1, np.cumsum(counts) - counts
    is_tree = len(nodes) == 2 * is_inner.sum() + 1 and (~is_inner | (nodes["left"] > np.arange(len(nodes)))).all()
    require(is_tree, "its nodes do not form a tree")
    require(within(nodes["column"], LEAF, len(category_counts)), "a test names no column")
    require(~np.isnan(nodes["cut"]) & (nodes["cut"] <= nodes["above_cut"]), "a cut is not a number")
    require((counts == 0) | (is_inner & (counts > 0)), "a category list is out of place")
    require(counts.sum(dtype=np.int64) == len(listed), "its category lists differ in length")
    require(within(listed, 0, category_counts[np.repeat(nodes["column"], counts)]), "a test names no category")
    require(nodes["examined_rows"] >= 0, "a count is negative")
    depths = [0]
    for parent in parents_of(2 * is_inner)[1:].tolist():
        depths.append(depths[parent] + 1)
    require(depths[-1] <= MOST_DEPTH, "its tree is too deep")
    nodes["depth"] = depths
