"""Chooses a blend of several models on later rows, and builds it into one model of their kind.

A model's *stages* are its first trees, in a few lengths. Weighting them is early stopping on later rows.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from incdt_core.models.ensemble import Ensemble
from incdt_core.models.ensemble_model import EnsembleModel
from incdt_core.models.model import Model
from incdt_core.models.tree_model import TreeModel
from incdt_core.quality.stacking import Link, Stack
from incdt_schemas.arrays import Array, Arrays, require, stored_array

# In trees for each output. The first is the model's baseline alone, and the last is the whole model.
STAGES = (0, 16, 64, math.inf)
# The weights lean towards the plain model as this many rows would pull them.
_PRIOR_ROWS = 20
# Rows of one period share their base rate, and so say less of the next period's than their number suggests.
_INTERCEPT_PENALTY = 0.5
# A blend must beat the plain model by this many standard errors, and by this share of its loss.
_LEAST_EVIDENCE = 2.5
_LEAST_SAVING = 0.001


class History(NamedTuple):
    """What the models said of rows before they learnt them."""

    parts: Array  # float32 [rows, models, stages, outputs]: margins, less the offsets
    offsets: Array  # float64 [rows, outputs]: the margins of the usual score
    truths: Array
    weights: Array
    # How many more periods each row stays.
    lives: Array

    @classmethod
    def empty(cls, models: int, outputs: int) -> Self:
        return cls(np.zeros((0, models, len(STAGES), outputs), np.float32), np.zeros((0, outputs)), *np.zeros((3, 0)))

    @classmethod
    def from_arrays(cls, arrays: Arrays, models: int, outputs: int) -> Self:
        parts = stored_array(arrays, "parts", np.float32, (None, models, len(STAGES), outputs))
        by_row = [stored_array(arrays, name, np.float64, (len(parts),)) for name in cls._fields[2:]]
        history = cls(parts, stored_array(arrays, "offsets", np.float64, (len(parts), outputs)), *by_row)
        require([np.isfinite(each).all() for each in history], "a score is not finite")
        require(outputs == 1 or np.isin(history.truths, range(outputs)), "a row has no class")
        return history

    def aged(self, periods: float, newer: "History") -> "History":
        older = self._replace(lives=self.lives - periods)
        return History(*(np.concatenate([old[older.lives > 0], new]) for old, new in zip(older, newer, strict=True)))


class Weights(NamedTuple):
    of_stages: Array  # [models, stages]
    intercepts: Array
    saved: float


def unit_of(model: Model) -> float:
    """Margins are stored in this unit, since a regression target's own may not fit a float32."""
    scale = model.encoding.label.regression
    return scale.scale if scale and not Link.of(model).is_logarithmic else 1.0


def usual_margins(model: Model) -> Array:
    return Link.of(model).margins(model.usual[np.newaxis])[0]


def staged_margins(model: Model, values: Array) -> Array:
    """float64 [rows, stages, outputs], from the values of all columns."""
    link, values = Link.of(model), values[model.used_columns]
    if not isinstance(model, EnsembleModel):
        whole = link.margins(model.score_values(values))
        return np.stack([np.broadcast_to(usual_margins(model), whole.shape), *[whole] * (len(STAGES) - 1)], axis=1)
    stage = _stage_of_tree(model)
    added = (model.with_trees(model.trees.take(stage == at), model.baseline * (not at)) for at in range(len(STAGES)))
    codes = model.codes_of(values)
    own = (part.margins(codes[np.searchsorted(model.used_columns, part.used_columns)]).T for part in added)
    return link.centred(np.cumsum(np.stack(list(own), axis=1), axis=1))


def chosen_weights(
    history: History, models: Sequence[Model], usable: Sequence[int], adds_up: bool, design_effect: float
) -> Weights | None:
    """None while the first usable model, as it is, does about as well. Unless models `add up`, one is chosen."""
    rows, *shape, outputs = history.parts.shape
    if not history.weights.any():
        return None
    link, plain = Link.of(models[0]), np.zeros(shape)
    plain[usable[0], -1] = 1
    parts = history.parts.reshape(rows, -1, outputs).transpose(1, 0, 2).astype(np.float64) * unit_of(models[0])
    stack = Stack(link, parts, history.offsets, history.truths, history.weights)

    def fitted(some: Sequence[int]) -> tuple[Array, Array]:
        is_free, prior = np.zeros(shape, np.bool_), np.zeros(shape)
        is_free[some, slice(1, None) if isinstance(models[0], EnsembleModel) else slice(-1, None)] = True
        # The latest base rate is a constant, which any model can take.
        is_free[1, 0] = 1 in usable
        prior[some[0], -1] = 1
        own = stack._replace(parts=parts[is_free.ravel()])
        found = np.zeros(is_free.size + outputs)
        found[np.append(is_free, np.ones(outputs, np.bool_))] = own.fitted(
            prior[is_free], _PRIOR_ROWS, _INTERCEPT_PENALTY
        )
        # Rounded, so that the last digits of a sum cannot change the model.
        found[:-outputs] = found[:-outputs].round(2)
        found[-outputs:] = (found[-outputs:] / unit_of(models[0])).round(3) * unit_of(models[0])
        return stack.losses(found), found

    losses, found = min(map(fitted, [usable] if adds_up else [[each] for each in usable]), key=lambda fit: fit[0].sum())
    before = stack.losses(np.append(plain, np.zeros(outputs)))
    gains = before - losses
    saved = gains.sum() / max(before.sum(), 1e-300)
    if saved < _LEAST_SAVING or gains.sum() < _LEAST_EVIDENCE * math.sqrt(design_effect * rows * gains.var()):
        return None
    return Weights(found[:-outputs].reshape(shape), found[-outputs:], float(saved))


def blend(models: Sequence[Model], weights: Weights) -> Model:
    """The first model keeps every row. All have its encoding."""
    first, link = models[0], Link.of(models[0])
    of_models = weights.of_stages.sum(axis=1)
    constant = usual_margins(first) * (1 - of_models.sum()) + weights.intercepts
    if isinstance(first, EnsembleModel):
        parts = []
        for model, by_stage in zip(models, weights.of_stages, strict=True):
            assert isinstance(model, EnsembleModel)
            constant = constant + by_stage.sum() * link.centred(model.baseline)
            # A tree is in its own stage and in every later one.
            parts.append(_scaled(model.trees, np.cumsum(by_stage[::-1])[::-1][_stage_of_tree(model)]))
        return first.with_trees(Ensemble.joined(parts), constant)
    constant = constant + weights.of_stages[:, 0] @ np.array([usual_margins(model) for model in models])
    chosen, slope = models[int(weights.of_stages[:, -1].argmax())], weights.of_stages[:, -1].max()
    assert isinstance(chosen, TreeModel)
    scores = link.scores(constant + slope * link.margins(chosen.tree.probabilities))
    # The root counts all the rows that were learnt, whichever of them its tree was grown on.
    counts = np.vstack([first.class_rows, chosen.tree.counts[1:]])
    return TreeModel(first.encoding, dataclasses.replace(chosen.tree, probabilities=scores, counts=counts))


def _stage_of_tree(model: EnsembleModel) -> Array:
    """The first stage that holds each."""
    outputs = max(len(np.unique(model.trees.output)), 1)
    return np.searchsorted(STAGES, np.arange(model.trees.tree_count) // outputs, side="right")


def _scaled(trees: Ensemble, by_tree: Array) -> Ensemble:
    gain = (trees.gain * by_tree.repeat(trees.leaf_count - 1)).astype(np.float32)
    return trees._replace(value=trees.value * by_tree.repeat(trees.leaf_count), gain=gain).take(by_tree > 0)
