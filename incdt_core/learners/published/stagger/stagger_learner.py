"""STAGGER: odds from weighted Boolean features, which its mistakes lead it to combine."""

import math
from collections.abc import Iterator
from typing import Self

import numpy as np
from pydantic import Field

from incdt_core.features.revision import Revision
from incdt_core.learners.protocols import Setup
from incdt_core.learners.published.rules_learner import RulesLearner
from incdt_core.learners.published.stagger.features import (
    AT_MOST,
    CLOCK,
    EQUALS,
    ESTABLISHED,
    FEATURE,
    FREE,
    IS_MISSING,
    MOST_PARTS,
    SIMPLE,
    Description,
    correlation,
    likelihood_ratio,
    score_then_learn,
)
from incdt_core.learners.published.state_arrays import record_arrays, stored_counts, stored_records
from incdt_core.models.conditions import Condition
from incdt_core.models.rules import Rule
from incdt_core.models.rules_model import RulesModel
from incdt_core.rows.labelled import Rows
from incdt_core.statistics.budget import too_little_memory
from incdt_schemas.arrays import Array, Arrays, require, within
from incdt_schemas.columns.column import FIRST_CATEGORY_CODE
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.values import Kind
from incdt_schemas.errors import InputError, listing, quoted
from incdt_schemas.records.settings import Settings

_BYTES_A_FEATURE = FEATURE.itemsize + 32
_BYTES_A_CODE = 16
_OTHER_BYTES = 100


class StaggerSettings(Settings):
    fading: float = Field(default=0.01, ge=0, lt=1)
    max_features: int = Field(default=32, ge=0, le=10_000)


class StaggerLearner(RulesLearner):
    settings_type = StaggerSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._class_rows = np.zeros(setup.encoding.class_count, np.int64)
        features = np.zeros(self._settings.max_features, FEATURE)
        histogram = np.zeros((setup.encoding.code_offsets[-1], 2))
        self._adopt(setup.encoding, features, np.zeros((len(features) + 1, 2, 2)), histogram, np.zeros(1, CLOCK))

    @classmethod
    def restore(cls, setup: Setup, state: Arrays, state_format: int) -> Self:
        learner, encoding = cls(setup), setup.encoding
        features = stored_records(state, "feature", FEATURE)
        _check_features(features, encoding)
        counts = stored_counts(state, "counts", (len(features) + 1, 2, 2), np.float64)
        histogram = stored_counts(state, "histogram", (encoding.code_offsets[-1], 2), np.float64)
        clock = stored_counts(state, "clock", (len(CLOCK.names or ()),))
        learner._class_rows = stored_counts(state, "class_rows", (encoding.class_count,))
        learner._adopt(encoding, features, counts, histogram, clock.view(CLOCK))
        return learner

    def state(self) -> Arrays:
        features, counts, histogram, clock, *_ = self._description
        own = {"counts": counts, "histogram": histogram, "clock": clock.view(np.int64), "class_rows": self._class_rows}
        return record_arrays("feature", features) | {name: array.copy() for name, array in own.items()}

    @property
    def memory_bytes(self) -> int:
        features, _, histogram, *_ = self._description
        return len(features) * _BYTES_A_FEATURE + len(histogram) * _BYTES_A_CODE + _OTHER_BYTES

    def facts(self) -> dict[str, int | float | str]:
        clock = self._description.clock[0]
        return {"features proposed": int(clock["proposed"]), "features retracted": int(clock["retracted"])}

    def revise(self, revision: Revision) -> None:
        _require_two_classes(revision.new)
        features, counts, histogram, clock, *_ = self._description
        known, self._class_rows = revision.old.class_count, revision.by_class(self._class_rows)
        revised = revision.by_class(counts[..., :known]), revision.histograms(histogram[np.newaxis, :, :known])[0]
        # Until the second class comes, its counts are zero.
        counts, histogram = (np.append(array, 0 * array, axis=-1)[..., :2].copy() for array in revised)
        self._adopt(revision.new, features, counts, histogram, clock)

    def model(self, encoding: Encoding) -> RulesModel:
        features, counts, *_ = self._description
        prior = counts[-1, 1, : encoding.class_count] + 0.5
        may_speak = (features["status"] >= ESTABLISHED) & ~features["is_superseded"]
        judged = {at: correlation(counts, at) for at in np.flatnonzero(may_speak).tolist()}
        speaking = sorted((at for at in judged if judged[at][1]), key=lambda at: -abs(judged[at][0]))
        rules = [self._rule(number) for number in speaking]
        return RulesModel(encoding, rules, prior / prior.sum(), self._class_rows.copy(), is_weighted=True)

    def _rule(self, number: int) -> Rule:
        features, counts, *_ = self._description
        feature = features[number]
        met = counts[number, 1] + 0.5
        parts = zip(
            features[feature["parts"][: feature["part_count"]]], feature["values"], feature["is_negated"], strict=False
        )
        conditions = tuple(
            (int(simple["column"]), _condition(simple["test"], float(value), bool(is_negated)))
            for simple, value, is_negated in parts
        )
        coverage = float(counts[number, 1].sum() / counts[number].sum())
        weights = (likelihood_ratio(counts, number, side) for side in (1, 0))
        return Rule(conditions, met / met.sum(), coverage, bool(feature["needs_any"]), *weights)

    def _run(self, scored: Array, learnt: Rows) -> Array:
        # One type for each array, so that the kernel compiles once.
        scored, values, codes, labels = (
            np.require(each, requirements=("C", "W")) for each in (scored, learnt.values, learnt.codes, learnt.labels)
        )
        log_odds = score_then_learn(self._description, scored, values, codes, labels, self._settings.fading)
        self._class_rows += np.bincount(learnt.labels, minlength=len(self._class_rows))
        if len(self._class_rows) == 1:
            return np.ones((len(log_odds), 1))
        return np.exp(-np.logaddexp(0, np.column_stack([log_odds, -log_odds])))

    def _adopt(self, encoding: Encoding, features: Array, counts: Array, histogram: Array, clock: Array) -> None:
        """Adds the simple features that the encoding has gained."""
        _require_two_classes(encoding)
        simple = features[features["status"] == SIMPLE]
        values = np.where(simple["test"] == EQUALS, simple["values"][:, 0], -math.inf)
        known = set(zip(simple["column"].tolist(), simple["test"].tolist(), values.tolist(), strict=True))
        added = np.array([each for each in _simple_features(encoding) if each not in known]).reshape(-1, 3)
        whole = np.zeros(len(features) + len(added), FEATURE)
        whole[: len(features)], new = features, whole[len(features) :]
        new["status"] = SIMPLE
        new["part_count"] = 1
        new["parts"][:, 0] = np.arange(len(features), len(whole))
        new["column"], new["test"], new["values"][:, 0] = added.T
        counts = np.concatenate([counts[:-1], np.zeros((len(added), 2, 2)), counts[-1:]])
        self._description = Description(whole, counts, histogram, clock, encoding.code_offsets, encoding.edges_by_code)
        if self.memory_bytes > self._budget:
            raise too_little_memory(self._budget, "the features", self.memory_bytes)


def _require_two_classes(encoding: Encoding) -> None:
    if encoding.class_count > 2:
        raise InputError(
            f"stagger learns two classes, and {quoted(encoding.label.name)} has at least "
            f"{listing(encoding.label.classes)}. Use --learner aq11 for rules, or adaptive for a concept that drifts."
        )


def _simple_features(encoding: Encoding) -> Iterator[tuple[int, int, float]]:
    for position, column in enumerate(encoding.columns):
        yield position, IS_MISSING, -math.inf
        if column.is_categorical:
            count = column.code_count - FIRST_CATEGORY_CODE
            # The second of two values would only say the same again.
            yield from ((position, EQUALS, value) for value in range(1 if count == 2 else count))
        elif column.kind is not Kind.EMPTY:
            yield position, AT_MOST, -math.inf


def _condition(test: int, value: float, is_negated: bool) -> Condition:
    if test == IS_MISSING:
        return Condition(takes_missing=not is_negated, is_complement=is_negated)
    if test == EQUALS:
        return Condition(takes_missing=is_negated, categories=frozenset([int(value)]), is_complement=is_negated)
    return Condition(takes_missing=True, above=value) if is_negated else Condition(takes_missing=False, at_most=value)


def _check_features(features: Array, encoding: Encoding) -> None:
    status, part_count = features["status"], features["part_count"]
    require(
        within(status, FREE, SIMPLE + 1) & within(features["test"], AT_MOST, IS_MISSING + 1), "a feature has no kind"
    )
    is_whole = np.where(status == SIMPLE, part_count == 1, within(part_count, 2, MOST_PARTS + 1))
    require(np.where(status == FREE, part_count == 0, is_whole), "a feature has the wrong number of parts")
    require([within(features[name], 0, len(features)).all() for name in ("parent", "parts")], "a part names no feature")
    is_used = np.arange(MOST_PARTS) < part_count[:, np.newaxis]
    parts, values = features[features["parts"][is_used]], features["values"][is_used]
    require((parts["status"] == SIMPLE) & ~np.isnan(values), "a part is not a simple feature")
    require(within(features["column"][status == SIMPLE], 0, len(encoding.columns)), "a feature names no column")
    is_named = within(values, 0, encoding.category_counts[parts["column"]])
    require((parts["test"] != EQUALS) | is_named, "a feature names no category")
