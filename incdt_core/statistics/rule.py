"""What tells histogram learners apart: when a leaf is tested, and which column, if any, it splits on."""

import enum
from typing import NamedTuple, Protocol, Self, runtime_checkable

from incdt_core.statistics.splits import ColumnGains
from incdt_schemas.arrays import Array


class Phase(enum.Enum):
    HEAD = enum.auto()
    ROUNDS = enum.auto()
    ROW_BY_ROW = enum.auto()


class SplitRule(Protocol):
    criterion: int
    # A node's probabilities are its counts plus this many rows that follow its parent's.
    smoothing: float
    has_bayes_leaves: bool

    def rows_until_test(self, rows: Array, phase: Phase) -> Array | int:
        """How many more rows leaves that hold `rows` wait for before their next test."""

    def choose(self, gains: ColumnGains, leaves: Array, dropped: Array, phase: Phase) -> tuple[Array, Array]:
        """Each leaf's column, or NO_SPLIT, and the split's merit. May set more of `dropped`: bool [leaves, columns]."""


class HeadBars(NamedTuple):
    """The evidence that a head's splits need."""

    # To be tried, and to stay. What a split lacks for staying, those below it can make up.
    grown: float
    kept: float
    # The most that a split needs to stay, where the one above it is far stronger.
    sure: float


@runtime_checkable
class PruningRule(SplitRule, Protocol):
    """Its merits are evidence in nats. A head grows past what it keeps, and looks at pairs of columns."""

    design_effect: float
    root_evidence: float
    head_bars: HeadBars
    # Whether a trial may scale `smoothing`, since the user has not set it.
    is_smoothing_open: bool

    def deeper(self) -> Self | None:
        """The rule for a table on which weak splits pay. None if the user has set the bar."""
