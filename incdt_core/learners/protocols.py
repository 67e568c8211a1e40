"""How drivers feed any learner in order. Some can also learn in `rounds`, or from a sample (`sample_learner`)."""

import abc
from collections.abc import Callable, Iterable
from typing import ClassVar, NamedTuple, Self

import numpy as np

from incdt_core.features.revision import Revision
from incdt_core.models.model import Model
from incdt_core.models.tree import Tree
from incdt_core.models.tree_model import TreeModel
from incdt_core.models.tree_predictor import score_values
from incdt_core.rows.labelled import Rows
from incdt_core.rows.reservoir import Reservoir
from incdt_core.statistics.budget import Budget
from incdt_schemas.arrays import Array, Arrays
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.records.held_out import HeldOutErrors
from incdt_schemas.records.notices import Notice
from incdt_schemas.records.quality import CurvePoint
from incdt_schemas.records.reservoir_size import ReservoirSize
from incdt_schemas.records.settings import Settings, TrainSettings

# A learner that cannot score between rows exports its tree again whenever its rows have grown by this share.
GROWTH_BETWEEN_EXPORTS = 1 / 32


class Setup(NamedTuple):
    """What a learner is made from."""

    encoding: Encoding
    settings: TrainSettings
    # How many rows are worth one independent row, where an id repeats or rows are copied.
    design_effect: float = 1.0


class Scores(NamedTuple):
    """What a learner said of each row before it learnt the next."""

    probabilities: Array  # float64 [rows, classes]
    # bool [rows]: learning the row made the learner give up a part of its tree as out of date.
    alarms: Array

    @classmethod
    def blank(cls, rows: int, class_count: int) -> Self:
        return cls(np.zeros((rows, class_count)), np.zeros(rows, np.bool_))


class Learner(abc.ABC):
    """Learns rows in order. How the rows are cut into calls never changes the result."""

    settings_type: ClassVar[type[Settings]]
    # Which it can do of "regression", "weights", "monotone" and "forgetting".
    abilities: ClassVar[frozenset[str]] = frozenset()
    # Raise it when `state` changes, and let `restore` read the older ones.
    state_format: ClassVar[int] = 1
    # Such a learner reads `Rows.values` and never codes or edges. Its encoding names every category by its first row
    # at the latest, in sorted order, so a revision moves positions. A category that no row has yet must decide nothing.
    uses_raw_values: ClassVar[bool] = False
    # Without this it hears of no passing row, and all that it knows comes from the reservoir, in `settled`.
    reads_passing_rows: ClassVar[bool] = True
    # A run that stores no model then starts it afresh 6 times in the warm-up and not 48.
    is_slow_to_start: ClassVar[bool] = False
    # For the default `score_then_learn`: the last exported tree, its encoding, and how many more rows it scores.
    _export: tuple[Tree, Encoding, int] | None = None

    @abc.abstractmethod
    def __init__(self, setup: Setup) -> None: ...

    @classmethod
    def resolve(cls, settings: TrainSettings) -> TrainSettings:
        """The run's settings, for a learner that needs other defaults or refuses some values."""
        return settings

    @classmethod
    def keeps_order(cls, settings: TrainSettings) -> bool:
        """Whether it must get a table's rows one by one, in the table's order."""
        return True

    @classmethod
    def reads_codes(cls) -> bool:
        """Whether it counts passing rows by code. Only such a learner has a split test that allows for alike rows."""
        return cls.reads_passing_rows and not cls.uses_raw_values

    @classmethod
    def require_room(cls, memory: int, encoding: Encoding) -> None:
        """Refuses a budget in which it could learn nothing."""
        if cls.reads_codes():
            Budget.of(memory, encoding).require_room_for_root()

    @classmethod
    def reservoir_size(cls, settings: TrainSettings, column_count: int) -> ReservoirSize:
        return ReservoirSize.parse(settings.reservoir)

    @classmethod
    @abc.abstractmethod
    def restore(cls, setup: Setup, state: Arrays, state_format: int) -> Self:
        """The learner that `state` came from. Raises ValueError for arrays that its kernels cannot trust."""

    @abc.abstractmethod
    def state(self) -> Arrays: ...

    @abc.abstractmethod
    def learn(self, rows: Rows) -> None: ...

    def score_then_learn(self, scored: Rows, learnt: Rows) -> Scores:
        """Scores the first row of `scored`, learns the first of `learnt`, and so on. Both have the same length.

        They are the same rows unless labels come late, and the labels of `scored` are never read. Override this to
        score each row as `tree` would at that moment. The default scores with a tree that lags by up to 3% of the rows.
        """
        encoding, start, row_count = learnt.encoding, 0, len(learnt.labels)
        scores, every_column = Scores.blank(row_count, encoding.class_count), np.arange(len(encoding.columns))
        while start < row_count:
            if self._export is None or self._export[1] is not encoding or not self._export[2]:
                tree = self.tree()
                self._export = tree, encoding, max(int(tree.counts[0].sum() * GROWTH_BETWEEN_EXPORTS), 1)
            tree, _, rows_left = self._export
            part = slice(start, min(start + rows_left, row_count))
            scores.probabilities[part] = score_values(tree, encoding, every_column, scored[part].values)
            self.learn(learnt[part])
            self._export, start = (tree, encoding, rows_left - (part.stop - start)), part.stop
        return scores

    def learn_row(self, row: Rows) -> None:
        """`learn` for one row, whose arrays the caller will fill again."""
        self.learn(row)

    def score_row(self, row: Rows) -> Array | None:
        """float64 [classes], as `tree` would give them, and valid until the next call. None if it takes `tree`."""
        return None

    @property
    def rebuilds_tree(self) -> bool:
        """Whether `tree` learns all rows again, which is too dear to ask for after each."""
        return False

    @abc.abstractmethod
    def revise(self, revision: Revision) -> None:
        """Later rows come in the new encoding."""

    def look_back(self, recent: Callable[[], Rows]) -> None:  # noqa: B027
        """Now and then it is offered the latest rows again, for what its statistics cannot show."""

    def settled(self, setup: Setup, reservoir: Callable[[], Reservoir], rows: int) -> tuple["Learner", Setup]:
        """The learner to ask for the model of the first `rows` rows, and the setup that this model is in."""
        return self, setup

    def why_unsplit(self, rows: int) -> str:
        """Ends the sentence "The tree is one leaf, because"."""
        return f"no split has passed this learner's test in {rows:,} rows; the default learner may need fewer"

    def notices_after(self, earlier: Iterable[Notice], rows: int, reservoir: Reservoir) -> list[Notice]:
        """Those of the run's notices that hold for a settled learner, and its own."""
        return [notice for notice in earlier if not (self.uses_raw_values and notice.cause == "merged_categories")]

    def tree(self) -> Tree:
        """A learner of another kind of model overrides `model` and `score_then_learn` in its place."""
        raise NotImplementedError

    def model(self, encoding: Encoding) -> Model:
        """What is stored. Override this for a kind of model that is not one tree."""
        return TreeModel(encoding, self.tree())

    @property
    @abc.abstractmethod
    def memory_bytes(self) -> int: ...

    @property
    def stop_reason(self) -> str | None:
        """A sentence for the user, once the learner passes over all further rows."""
        return None

    def latest_point(self) -> CurvePoint | None:
        """For a learner that holds rows out by itself: how its model last did on rows that it had not learnt."""
        return None

    def held_out_errors(self) -> HeldOutErrors | None:
        """For regression: on the latest rows that it scored before it learnt them. They are no part of its state."""
        return None

    def facts(self) -> dict[str, int | float | str]:
        """What only this learner can say of its tree, by a name in plain words. `describe` prints them."""
        return {}
