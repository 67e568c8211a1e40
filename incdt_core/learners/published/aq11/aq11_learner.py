"""AQ11 with partial memory: rules for each class, revised from each new row and a few extreme old ones."""

import math
from typing import Self

import numpy as np
from pydantic import Field

from incdt_core.features.revision import Revision
from incdt_core.learners.protocols import Setup
from incdt_core.learners.published.aq11.memory import CLOCK, HIGH, LOW, ROW, RULE, Memory, Shapes, enclose, rows_with
from incdt_core.learners.published.aq11.revising import rate, score_then_learn
from incdt_core.learners.published.aq11.star import scratch_shapes
from incdt_core.learners.published.rules_learner import RulesLearner
from incdt_core.learners.published.state_arrays import record_arrays, stored_counts
from incdt_core.models.conditions import Condition
from incdt_core.models.rules import Rule
from incdt_core.models.rules_model import RulesModel
from incdt_core.rows.labelled import Rows
from incdt_core.statistics.budget import too_little_memory
from incdt_schemas.arrays import Array, Arrays, require, stored_array, within
from incdt_schemas.columns.column import FIRST_CATEGORY_CODE, MISSING_CODE, RARE_CODE
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.records.settings import Settings

_PRESENT_CELL = 1


class Aq11Settings(Settings):
    lifetime: int = Field(default=1000, ge=2, le=10**15)
    max_rules: int = Field(default=100, ge=2, le=10_000)
    beam: int = Field(default=2, ge=1, le=100)


class Aq11Learner(RulesLearner):
    settings_type = Aq11Settings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._start_empty(setup.encoding)

    @classmethod
    def restore(cls, setup: Setup, state: Arrays, state_format: int) -> Self:
        learner, classes = cls(setup), setup.encoding.class_count
        lengths = {kind: len(stored_array(state, f"{kind}_label", np.int64, (None,))) for kind in ("rule", "row")}
        checked = {}
        for name, blank in learner.state().items():
            kind = name.partition("_")[0]
            shape = (lengths[kind], *blank.shape[1:]) if kind in lengths else blank.shape
            read = stored_counts if name in ("class_rows", "rows_seen", "rule_counts") else stored_array
            checked[name] = read(state, name, dtype=blank.dtype.type, shape=shape)
        require(within(np.append(checked["rule_label"], checked["row_label"]), 0, classes), "a label names no class")
        require(
            np.array_equal(np.unique(checked["row_owner"]), np.arange(lengths["rule"])),
            "its rows and rules do not match",
        )
        require(checked["rule_label"][checked["row_owner"]] == checked["row_label"], "its rows and rules do not match")
        require(within(checked["rule_born"], 0, checked["rows_seen"] + 1), "a rule dates from a row that never came")
        learner._load(checked)
        return learner

    def state(self) -> Arrays:
        memory, clock = self._memory, self._memory.clock[0]
        rules, rows = memory.rule_order[: clock["rules"]], memory.row_order[: clock["rows"]]
        return {
            "class_rows": self._class_rows.copy(),
            "rows_seen": np.array(clock["rows_seen"]),
            **record_arrays("rule", memory.rules[rules]),
            "rule_counts": memory.counts[rules],
            "rule_tested": memory.tested[rules],
            "rule_bounds": memory.reach.bounds[rules],
            "rule_cells": memory.reach.cells[rules],
            **record_arrays("row", memory.rows[rows]),
            "row_owner": np.argsort(memory.rule_order)[memory.rows["owner"][rows]],
            "row_values": memory.values[rows],
        }

    @property
    def memory_bytes(self) -> int:
        clock = self._memory.clock[0]
        shapes = int(clock["rules"]) + scratch_shapes(self._settings.beam)
        return shapes * self._rule_bytes + int(clock["rows"]) * self._row_bytes

    def facts(self) -> dict[str, int | float | str]:
        return {"rows kept": int(self._memory.clock["rows"][0])}

    def revise(self, revision: Revision) -> None:
        state, old = self.state(), self._memory.offsets
        self._start_empty(revision.new)
        for name in ("class_rows", "rule_counts"):
            state[name] = revision.by_class(state[name])
        for name in ("rule_label", "row_label"):
            state[name] = revision.class_positions[state[name]]
        # A new category goes on as it went while it had no name.
        new = self._memory.offsets
        column = np.repeat(np.arange(len(new) - 1), np.diff(new))
        code = np.arange(new[-1]) - new[column]
        old_cells = old[column] + np.where(code < np.diff(old)[column], code, RARE_CODE)
        state["rule_cells"] = state["rule_cells"][:, old_cells]
        self._load(state)

    def model(self, encoding: Encoding) -> RulesModel:
        memory = self._memory
        clock = self._memory.clock[0]
        rules = []
        for rule in memory.rule_order[: clock["rules"]]:
            label, born = memory.rules[rule]
            probabilities = np.empty(encoding.class_count)
            age = clock["rows_seen"] - born + 1
            rate(memory.counts[rule], label, probabilities)
            conditions = tuple((at, self._condition(rule, at)) for at in np.flatnonzero(memory.tested[rule]).tolist())
            rules.append(Rule(conditions, probabilities, min(float(memory.counts[rule].sum() / age), 1.0)))
        rules.sort(key=lambda rule: -rule.probabilities.max())
        prior = (self._class_rows + 1 / encoding.class_count) / (self._class_rows.sum() + 1)
        return RulesModel(encoding, rules, prior, self._class_rows.copy(), is_weighted=False)

    def _condition(self, rule: int, column: int) -> Condition:
        memory = self._memory
        cells = memory.reach.cells[rule, memory.offsets[column] : memory.offsets[column + 1]]
        takes_missing = bool(cells[MISSING_CODE])
        bounds = memory.reach.bounds[rule, column].tolist()
        if memory.categorical[column]:
            listed = frozenset(np.flatnonzero(cells[FIRST_CATEGORY_CODE:] != cells[RARE_CODE]).tolist())
            return Condition(takes_missing, categories=listed, is_complement=bool(cells[RARE_CODE]))
        above = None if math.isnan(bounds[LOW]) else bounds[LOW]
        at_most = math.inf if math.isnan(bounds[HIGH]) else bounds[HIGH]
        return Condition(takes_missing, above, at_most, is_complement=bool(cells[_PRESENT_CELL]))

    def _run(self, scored: Array, learnt: Rows) -> Array:
        self._class_rows += np.bincount(learnt.labels, minlength=len(self._class_rows))
        scored, values, labels = (np.array(each, order="C") for each in (scored.T, learnt.values.T, learnt.labels))
        return score_then_learn(self._memory, scored, values, labels, self._settings.lifetime)

    def _start_empty(self, encoding: Encoding) -> None:
        """Rules get up to half of the budget, and rows the rest."""
        settings, columns, classes = self._settings, len(encoding.columns), encoding.class_count
        offsets = np.append(0, np.cumsum(np.where(encoding.categorical, np.diff(encoding.code_offsets), 2)))
        self._rule_bytes = 33 * columns + 2 * int(offsets[-1]) + 8 * classes + RULE.itemsize + 8
        self._row_bytes = 8 * columns + ROW.itemsize + 8
        scratch = scratch_shapes(settings.beam)
        rules = min(settings.max_rules, self._budget // 2 // self._rule_bytes - scratch)
        if rules < 2:
            raise too_little_memory(self._budget, "two rules", 2 * (2 + scratch) * self._rule_bytes)
        shapes = rules + scratch
        # A rule keeps one row for each face of its box at most.
        on_faces = rules * (2 * columns + int(offsets[-1]) + 1) + 1
        rows = min(settings.lifetime, (self._budget - shapes * self._rule_bytes) // self._row_bytes, on_faces)
        self._class_rows = np.zeros(classes, np.int64)
        self._memory = Memory(
            encoding.categorical,
            offsets,
            np.zeros(1, CLOCK),
            np.zeros((rows, columns)),
            np.zeros(rows, ROW),
            np.zeros(rules, RULE),
            np.arange(rows),
            np.arange(rules),
            np.zeros((rules, classes), np.int64),
            np.zeros((shapes, columns), np.bool_),
            *(Shapes(np.zeros((shapes, columns, 2)), np.zeros((shapes, offsets[-1]), np.bool_)) for _ in range(2)),
        )

    def _load(self, state: Arrays) -> None:
        """Into an empty memory. If it is too small, the newest rules and rows stay."""
        memory, owner = self._memory, state["row_owner"]
        rows = np.flatnonzero(owner >= len(state["rule_label"]) - len(memory.rules))[-len(memory.rows) :]
        rules, new_owner = np.unique(owner[rows], return_inverse=True)
        by_rule = {"counts": memory.counts, "tested": memory.tested, **memory.reach._asdict()}
        for name, array in (by_rule | {name: memory.rules[name] for name in RULE.names or ()}).items():
            array[: len(rules)] = state[f"rule_{name}"][rules]
        for name, array in ({"values": memory.values} | {name: memory.rows[name] for name in ROW.names or ()}).items():
            array[: len(rows)] = new_owner if name == "owner" else state[f"row_{name}"][rows]
        memory.clock[0] = (state["rows_seen"], len(rows), len(rules))
        self._class_rows = state["class_rows"]
        for rule in range(len(rules)):
            enclose(memory, rule, rows_with(memory, rule, rule))
