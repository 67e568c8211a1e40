"""The sliding-box and health-point learners of Piël's article (3.3.1 and 3.3.2)."""

import abc
import bisect
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field

from incdt_core.features.revision import Revision
from incdt_core.learners.protocols import Learner, Scores, Setup
from incdt_core.learners.published.kept_rows import DEFAULT_WINDOW, Window
from incdt_core.learners.published.pools.nodes import MISSING, NODE, STEP, ordered
from incdt_core.learners.published.pools.pool import Pool, Shape, finish_tree
from incdt_core.learners.published.pools.selection import Rules, learn_rows
from incdt_core.learners.published.pools.state import load_pool, pool_arrays
from incdt_core.models.tree import LEAF, Tree
from incdt_core.rows.labelled import Rows
from incdt_core.statistics.budget import too_little_memory
from incdt_schemas.arrays import Array, Arrays
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.records.settings import Settings

_LEAST_WINDOW = 2
# A budget too small for the settings shrinks the trees to this many leaves, and then the window.
_LEAVES_BEFORE_WINDOW = 16
# A call into the kernel cannot be interrupted, so it is kept short.
_ROWS_A_CALL = 4096


class PoolSettings(Settings):
    window: Window = DEFAULT_WINDOW
    pool_size: int = Field(default=100, ge=2, le=2000)
    max_leaves: int = Field(default=64, ge=2, le=10_000)
    first_generations: int = Field(default=50, ge=0, le=100_000)
    # The two improvements of the article's section 6.
    aim_mutations: bool = False
    merge_trees: bool = False


class SlidingBoxSettings(PoolSettings):
    generations: int = Field(default=10, ge=1, le=100_000)


class HealthPointSettings(PoolSettings):
    newborn_health: float = Field(default=1, ge=0, le=1e9)
    max_health: float = Field(default=100, gt=0, le=1e9)


class PoolLearner(Learner):
    settings_type: ClassVar[type[PoolSettings]]
    uses_raw_values = True

    @staticmethod
    @abc.abstractmethod
    def rules(settings: Any) -> Rules: ...

    def __init__(self, setup: Setup) -> None:
        settings = self.settings_type.parse(setup.settings.learner_settings)
        columns = len(setup.encoding.columns)
        self._rules = self.rules(settings)
        shape = self._shape = _affordable_shape(settings, columns, int(setup.settings.memory))
        self.pool = Pool(
            trees=np.zeros((shape.trees, shape.nodes), NODE),
            health=np.zeros(shape.trees),
            values=np.full((columns, shape.window), MISSING),
            labels=np.zeros(shape.window, np.int32),
            is_hit=np.zeros((shape.trees, shape.window), np.bool_),
            hits=np.zeros(shape.trees, np.int64),
            counters=np.zeros(2, np.int64),
            random=np.array([setup.settings.seed], np.uint64),
            categorical=setup.encoding.categorical.copy(),
            path=np.zeros(shape.nodes, STEP),
            class_count=setup.encoding.class_count,
            aims=settings.aim_mutations,
            merges=settings.merge_trees,
        )
        self.pool.trees["column"][:, 0] = LEAF
        self.pool.trees["end"][:, 0] = 1

    @classmethod
    def restore(cls, setup: Setup, state: Arrays, state_format: int) -> Self:
        learner = cls(setup)
        load_pool(learner.pool, state, setup.encoding)
        return learner

    def state(self) -> Arrays:
        return pool_arrays(self.pool)

    @property
    def memory_bytes(self) -> int:
        return self._shape.bytes_for(len(self.pool.values))

    def facts(self) -> dict[str, int | float | str]:
        trees, nodes, window = self._shape
        return {"rows in a window": window, "trees in the pool": trees, "most leaves in a tree": (nodes + 1) // 2}

    def learn(self, rows: Rows) -> None:
        self._learn(rows, rows, np.zeros((0, self.pool.class_count)))

    def score_then_learn(self, scored: Rows, learnt: Rows) -> Scores:
        scores = Scores.blank(len(learnt.labels), self.pool.class_count)
        self._learn(scored, learnt, scores.probabilities)
        return scores

    def _learn(self, scored: Rows, learnt: Rows, probabilities: Array) -> None:
        for start in range(0, len(learnt.labels), _ROWS_A_CALL):
            part = slice(start, start + _ROWS_A_CALL)
            values = ordered(learnt.values[:, part])
            labels = learnt.labels[part].astype(np.int32)
            ahead = values if scored is learnt else ordered(scored.values[:, part])
            learn_rows(self.pool, self._rules, values, labels, ahead, probabilities[part])

    def revise(self, revision: Revision) -> None:
        encoding: Encoding = revision.new
        pool = self.pool = self.pool._replace(categorical=encoding.categorical.copy(), class_count=encoding.class_count)
        is_node = np.arange(pool.trees.shape[1]) < pool.trees["end"][:, :1]
        pool.labels[:] = revision.class_positions[pool.labels]
        for column, positions in {LEAF: revision.class_positions, **revision.category_positions}.items():
            _renumber(pool.trees["value"], is_node & (pool.trees["column"] == column), positions)
            if column != LEAF:
                _renumber(pool.values[column], np.True_, positions)

    def tree(self) -> Tree:
        return finish_tree(self.pool)


class SlidingBoxLearner(PoolLearner):
    settings_type = SlidingBoxSettings

    @staticmethod
    def rules(settings: SlidingBoxSettings) -> Rules:
        return Rules(settings.first_generations, settings.generations, newborn_health=0.0, most_health=0.0)


class HealthPointLearner(PoolLearner):
    settings_type = HealthPointSettings

    @staticmethod
    def rules(settings: HealthPointSettings) -> Rules:
        return Rules(settings.first_generations, 0, float(settings.newborn_health), float(settings.max_health))


def _renumber(values: Array, is_chosen: Array | np.bool_, positions: Array) -> None:
    is_chosen = is_chosen & (values != MISSING)
    values[is_chosen] = positions[values[is_chosen].astype(np.int64)]


def _affordable_shape(settings: PoolSettings, columns: int, memory: int) -> Shape:
    def shape(leaves: int, window: int) -> Shape:
        return Shape(settings.pool_size, 2 * leaves - 1, window)

    few = min(settings.max_leaves, _LEAVES_BEFORE_WINDOW)
    window = bisect.bisect(range(1, settings.window + 1), memory, key=lambda rows: shape(few, rows).bytes_for(columns))
    if window < _LEAST_WINDOW:
        needed = shape(few, _LEAST_WINDOW).bytes_for(columns)
        raise too_little_memory(memory, f"a pool of {settings.pool_size} trees", needed, "lower pool_size")
    sizes = range(1, settings.max_leaves + 1)
    return shape(bisect.bisect(sizes, memory, key=lambda leaves: shape(leaves, window).bytes_for(columns)), window)
