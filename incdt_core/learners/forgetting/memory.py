"""What a model remembers of its latest periods, and how that goes from one period to the next."""

import copy
import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Self, cast

import numpy as np

from incdt_core.features.revision import Revision
from incdt_core.learners.boosted.state import revised_trees
from incdt_core.learners.forgetting.blending import (
    History,
    Weights,
    blend,
    chosen_weights,
    staged_margins,
    unit_of,
    usual_margins,
)
from incdt_core.learners.forgetting.kept_rows import KeptRows
from incdt_core.learners.protocols import Setup
from incdt_core.learners.registry import learner_type
from incdt_core.learners.rounds import CodedRows, RoundsLearner
from incdt_core.models.ensemble_model import EnsembleModel
from incdt_core.models.model import Model
from incdt_core.models.tree_model import TreeModel
from incdt_schemas.arrays import Array, Arrays, prefixed, require, stored_array, under
from incdt_schemas.columns.column import MISSING_CODE
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.records.quality import Blend
from incdt_schemas.records.reservoir_size import OFF
from incdt_schemas.records.settings import TrainSettings

PREFIX = "recent_"
# In periods. With the learner's own model, which never forgets, these are the rates that `auto` blends.
AUTO_HALF_LIVES = (1.0, 6.0)
_MOST_ROWS = 250_000
_MOST_GAIN_FROM_RISING = 0.1
# The history alone takes a few megabytes.
_LEAST_MEMORY = 16_000_000
_LEAST_FITTED_ROWS = 100
_HISTORY_HALF_LIFE = 3.0
# For each period.
_HISTORY_ROWS = 5000
_HISTORY_SCORES = 20_000
# While the plain model does best, recent ones are tried only this often.
_PERIODS_BETWEEN_TRIALS = 4


def forgets(settings: TrainSettings) -> bool:
    is_wanted = settings.memory >= _LEAST_MEMORY if settings.half_life == "auto" else settings.half_life != "none"
    return is_wanted and "forgetting" in learner_type(settings.learner).abilities


def forgets_in_order(settings: TrainSettings) -> bool:
    """A single tree changes with every row, and a recent one only with each period. So it must be asked for."""
    is_asked = settings.time is not None or settings.half_life != "auto"
    return forgets(settings) and (is_asked or "pool" in learner_type(settings.learner).abilities)


def most_kept_rows(settings: TrainSettings, column_count: int) -> int:
    """For each half-life."""
    # A learner with a pool keeps codes anyway.
    if settings.reservoir == OFF and not forgets_in_order(settings):
        return 0
    return max(min(settings.memory // 8 // (column_count + 33), _MOST_ROWS), 1)


@dataclasses.dataclass
class Memory:
    """Its arrays are replaced and never changed, so a shallow copy can go on by itself."""

    # The learner's own model as it was when the last period ended, and then the recent models, if any were fitted.
    models: list[Model]
    # Under the encoding of those models. A run in order holds the `open` period's rows apart until it ends.
    kept: KeptRows
    open: KeptRows
    history: History
    # By column, the periods whose rows lay beyond nearly all earlier ones.
    rises: Array
    # On the clock of `KeptRows.times`, which counts periods unless a half-life in time is set.
    now: float = 0.0
    periods: int = 0
    is_tried: bool = False
    weights: Weights | None = None

    @classmethod
    def start(cls, model: Model) -> Self:
        encoding = model.encoding
        history = History.empty(1 + len(AUTO_HALF_LIVES), encoding.class_count)
        return cls(
            [model], KeptRows.empty(encoding), KeptRows.empty(encoding), history, np.zeros(len(encoding.columns))
        )

    @classmethod
    def restore(cls, state: Arrays, model: Model) -> Self:
        """`model` is the version's, as it was learnt. Raises ValueError for arrays that cannot be trusted."""
        stored = under(PREFIX, state)
        now, periods, is_tried, count, saved = stored_array(stored, "facts", np.float64, (5,))
        require(count in (0, 1, 1 + len(AUTO_HALF_LIVES)) and np.isfinite([now, periods, saved]), "a count is wrong")
        encoding = model.encoding
        if count:
            encoding = Encoding.model_validate_json(stored_array(stored, "encoding", np.uint8, (None,)).tobytes())
        models = [model.from_arrays(encoding, under(f"model{at}_", stored)) for at in range(int(count))] or [model]
        kept, opened = (KeptRows.from_arrays(under(name, stored), encoding) for name in ("kept_", "open_"))
        history = History.from_arrays(under("history_", stored), 1 + len(AUTO_HALF_LIVES), encoding.class_count)
        rises = stored_array(stored, "rises", np.float64, (len(encoding.columns),))
        memory = cls(models, kept, opened, history, rises, now, int(periods), bool(is_tried))
        if saved:
            of_stages = stored_array(stored, "weights", np.float64, history.parts.shape[1:3])
            memory.weights = Weights(
                of_stages, stored_array(stored, "intercepts", np.float64, (encoding.class_count,)), saved
            )
        return memory

    def state(self, *, is_published: bool) -> Arrays:
        """The learner's own model need not be stored again where it `is_published` as it is."""
        models = [] if is_published and len(self.models) == 1 else self.models
        facts = self.now, self.periods, self.is_tried, len(models), self.weights.saved if self.weights else 0
        stored = {"facts": np.array(facts, np.float64), "rises": self.rises}
        for name, part in {"kept_": self.kept, "open_": self.open, "history_": self.history}.items():
            stored |= prefixed(name, part._asdict())  # type: ignore[attr-defined]
        for at, model in enumerate(models):
            stored |= prefixed(f"model{at}_", model.to_arrays())
        if models:
            stored["encoding"] = np.frombuffer(self.encoding.model_dump_json().encode(), np.uint8)
        if self.weights:
            stored |= {"weights": self.weights.of_stages, "intercepts": self.weights.intercepts}
        return prefixed(PREFIX, stored)

    @property
    def encoding(self) -> Encoding:
        return self.models[0].encoding

    def score(self, rows: KeptRows, values: Array, periods: float, stand_in: Array | None = None) -> None:
        """Notes what the models say of some of a period's rows, which none has learnt.

        `stand_in` holds another model's margins, where the first has learnt them.
        """
        first, encoding, count = self.models[0], self.encoding, len(rows.ranks)
        margins = [staged_margins(model, values) for model in self.models]
        margins[0] = margins[0] if stand_in is None else stand_in
        # A model that was not fitted is taken to be as good as the first, so that these rows do not judge it.
        margins += margins[:1] * (self.history.parts.shape[1] - len(margins))
        offsets = usual_margins(first)
        parts = ((np.stack(margins, axis=1) - offsets) / unit_of(first)).astype(np.float32)
        lives = -_HISTORY_HALF_LIFE * np.log2((np.arange(count) + 0.5) / max(count, 1)).round(3)
        newer = History(parts, np.tile(offsets, (count, 1)), rows.truths(encoding), rows.outcomes[:, 1], lives)
        self.history = self.history.aged(periods, newer)
        self.is_tried |= len(self.models) > 1
        self.periods += 1

    @property
    def most_scored_rows(self) -> int:
        return min(_HISTORY_ROWS, max(_HISTORY_SCORES // self.encoding.class_count, _LEAST_FITTED_ROWS))

    def scored_rows(self, ranks: Array) -> Array:
        """The positions of those of a period's rows that the history takes, by rank."""
        return np.argsort(ranks, kind="stable")[: self.most_scored_rows]

    def first_under(self, encoding: Encoding) -> Model:
        return _under(self.models[0], encoding)

    def note_rises(self, risen: Collection[str]) -> None:
        self.rises = self.rises + [column.name in risen for column in self.encoding.columns]

    def follow(self, model: Model) -> None:
        """Takes the learner's own model after a period, whose encoding may be another."""
        old, new = self.encoding, model.encoding
        self.kept, self.open = self.kept.under(old, new), self.open.under(old, new)
        rises = dict(zip((column.name for column in old.columns), self.rises, strict=True))
        self.rises = np.array([rises.get(column.name, 0.0) for column in new.columns])
        self.models, self.weights = [model], None
        if old.label.classes != new.label.classes:
            self.history = History.empty(self.history.parts.shape[1], new.class_count)

    def forget_all(self) -> None:
        """After a real change, which earlier rows say nothing of."""
        fresh = self.start(self.models[0])
        self.kept, self.open, self.history = fresh.kept, fresh.open, fresh.history

    def keep(self, rows: KeptRows, now: float, half_lives: Sequence[float], most_rows: int) -> None:
        self.now, joined = now, KeptRows.joined([self.kept, rows])
        self.kept = joined.take(
            np.flatnonzero(np.bincount(np.concatenate([joined.remaining(each, now, most_rows) for each in half_lives])))
        )

    def fit_recent(self, setup: Setup, half_lives: Sequence[float]) -> None:
        encoding = self.encoding
        learner_class = cast(type[RoundsLearner], learner_type(setup.settings.learner))
        settings = setup.settings
        # By their rows, which half-lives share until some have aged.
        fitted: dict[bytes, Model] = {}
        recent = []
        # A column that only rises lets trees fit days that never return.
        is_dropped = [any(map(settings.drops, column.sources)) for column in encoding.columns]
        is_unused = self._is_rising | np.array(is_dropped, np.bool_)
        most_rows = most_kept_rows(settings, len(encoding.columns))
        for half_life in half_lives:
            remaining = self.kept.remaining(half_life, self.now, most_rows)
            rows = self.kept.take(remaining)
            if np.count_nonzero(rows.outcomes[:, 1]) < _LEAST_FITTED_ROWS:
                return
            rows.codes[:, is_unused] = MISSING_CODE
            targets = rows.outcomes[:, 0].astype(np.int32) if encoding.label.is_plain else rows.outcomes
            if (key := remaining.tobytes()) not in fitted:
                own = Setup(encoding, settings, setup.design_effect)
                learner = learner_class.quick(own, len(targets)) if settings.half_life == "auto" else learner_class(own)
                learner.learn_head(CodedRows(rows.codes, targets, folds=rows.folds, is_plain=True), is_followed=False)
                fitted[key] = learner.model(encoding)
            recent.append(fitted[key])
        self.models = [self.models[0], *recent]

    @property
    def _is_rising(self) -> Array:
        return (self.rises > 0) & (2 * self.rises >= self.periods)

    @property
    def _rests_on_rising_columns(self) -> bool:
        """Such a tree puts all later rows in the leaves of its last few days. A period or two cannot show that risk."""
        own = self.models[0]
        gains = own.information_gained
        return isinstance(own, TreeModel) and gains[self._is_rising].sum() > _MOST_GAIN_FROM_RISING * gains.sum()

    def choose(self, setup: Setup) -> None:
        """Sets the weights, from the history."""
        settings = setup.settings
        # One tree cannot be a sum of trees, and a sum would pass a limit on their number.
        adds_up = isinstance(self.models[0], EnsembleModel) and not settings.learner_settings["max_trees"]
        usable = list(range(len(self.models) if self.is_tried else 1)) if settings.half_life == "auto" else [1]
        if usable[0] == 0 and len(self.models) > 1 and self._rests_on_rising_columns:
            usable = usable[:0:-1] or [len(self.models) - 1]
        if max(usable) >= len(self.models):
            return
        self.weights = chosen_weights(self.history, self.models, usable, adds_up, setup.design_effect)
        if self.weights is None and usable[0]:
            of_stages = np.zeros(self.history.parts.shape[1:3])
            of_stages[usable[0], -1] = 1
            self.weights = Weights(of_stages, np.zeros(self.encoding.class_count), 1e-9)

    def is_trial_due(self, setup: Setup) -> bool:
        """Whether recent models are worth fitting now."""
        if setup.settings.half_life != "auto" or self.periods % _PERIODS_BETWEEN_TRIALS == 1:
            return True
        trial = copy.copy(self)
        trial.models = self.models[:1] * self.history.parts.shape[1]
        trial.choose(setup)
        return trial.weights is not None

    def blended(self, model: Model) -> Model:
        """`model` is the learner's own, which may have learnt more since the last period ended."""
        if self.weights is None or model.encoding.label.classes != self.encoding.label.classes:
            return model
        recent = [_under(each, model.encoding) for each in self.models[1:]]
        return blend([model, *(recent or [model] * len(AUTO_HALF_LIVES))], self.weights)

    def record(self, settings: TrainSettings) -> Blend | None:
        if self.weights is None:
            return None
        of_models = self.weights.of_stages[:, 1:].sum(axis=1).round(2).tolist()
        names = ["none", *(f"{each:g}" for each in AUTO_HALF_LIVES)]
        names[1] = names[1] if settings.half_life == "auto" else settings.half_life
        weights = {name: weight for name, weight in zip(names, of_models, strict=True) if weight}
        intercepts = tuple(self.weights.intercepts.tolist())
        return Blend(
            weights=weights, intercepts=intercepts, rows=len(self.history.lives), saved=round(self.weights.saved, 4)
        )


def with_encoding(state: Arrays, change: Callable[[Encoding], Encoding]) -> Arrays:
    """A learning state whose memory, if it has one, has other names for its columns."""
    if (stored := state.get(f"{PREFIX}encoding")) is None:
        return state
    changed = change(Encoding.model_validate_json(stored.tobytes())).model_dump_json().encode()
    return {**state, f"{PREFIX}encoding": np.frombuffer(changed, np.uint8)}


def _under(model: Model, encoding: Encoding) -> Model:
    """For an encoding of a run in order, which only adds categories and moves edges."""
    if model.encoding is encoding:
        return model
    if isinstance(model, EnsembleModel):
        return model.with_trees(revised_trees(model.trees, Revision(model.encoding, encoding)), model.baseline).under(
            encoding
        )
    return model.from_arrays(encoding, model.to_arrays())
