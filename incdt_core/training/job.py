"""A training run's work folder, and the records that its steps leave there for each other."""

import math
from functools import cached_property
from typing import Any, Self, TypeVar

from incdt_core.growth.budget import Budget
from incdt_core.growth.rule import SplitRule
from incdt_core.learners import learner_type
from incdt_core.learners.histogram_learner import HistogramLearner
from incdt_core.learners.interface import Setup
from incdt_core.learners.reservoir_learner import ReservoirLearner
from incdt_core.steps import ProgressMarks
from incdt_schemas import files
from incdt_schemas.encoding import Encoding, Label, Record
from incdt_schemas.features import choose_features
from incdt_schemas.manifest import Notice
from incdt_schemas.reading.table import Table
from incdt_schemas.settings import TrainSettings

Stored = TypeVar("Stored", bound=Record)

HEAD_BYTES = 256_000_000


class Plan(Record):
    settings: TrainSettings
    table: Table
    features: tuple[str, ...]
    notices: tuple[Notice, ...]

    @classmethod
    def of(cls, settings: TrainSettings, table: Table, notices: tuple[Notice, ...] = ()) -> Self:
        features, left_out = choose_features(table.fields, settings, table.partition_keys)
        table.require_testable(settings.label, "as the label")
        if settings.id is not None:
            table.require_testable(settings.id, "as the id")
        table.require(features, "to learn from")
        return cls(settings=settings, table=table, features=tuple(features), notices=(*notices, *left_out))

    @property
    def head_rows(self) -> int:
        return min(self.settings.head_rows, HEAD_BYTES // (len(self.features) + 2))

    @cached_property
    def shares(self) -> list[float]:
        """The share of all rows that has been seen after the head, and after each round."""
        first = self.head_rows / self.table.rows
        if first >= 1:
            return [1.0]
        rounds = min(math.ceil(-math.log(first) / math.log1p(self.settings.round_growth)), self.settings.max_rounds)
        # Rounded, so that the last digit of a logarithm cannot move a row to another round.
        return [float(f"{first ** (1 - done / rounds):.9e}") for done in range(rounds + 1)]

    @property
    def rounds(self) -> int:
        return 0 if is_learnt_in_order(self.settings) else len(self.shares) - 1


class Survey(Record):
    """What the label and id columns say, read in full."""

    label: Label
    rows: int
    # The file and row at which each class first occurs, rarest class first.
    first_rows: tuple[tuple[int, int], ...]
    checksums: tuple[str, ...]
    design_effect: float
    notices: tuple[Notice, ...]


class Profile(Record):
    encoding: Encoding
    notices: tuple[Notice, ...]


class Chunk(Record):
    """A file of encoded rows, in the order of their rounds. Round 0 is the head."""

    name: str
    rows_by_round: tuple[int, ...]


class Chunks(Record):
    chunks: tuple[Chunk, ...]


def is_learnt_in_order(settings: TrainSettings) -> bool:
    return settings.keep_order or not issubclass(learner_type(settings.learner), HistogramLearner)


def is_learnt_from_sample(settings: TrainSettings) -> bool:
    """Such a learner has no rounds, yet its reservoir can be drawn in parallel."""
    return not settings.keep_order and issubclass(learner_type(settings.learner), ReservoirLearner)


class TrainingJob:
    """Only the folder's name travels through the pipeline; each worker reads what it needs."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def __reduce__(self) -> tuple[Any, ...]:
        return TrainingJob, (self.folder,)

    def path(self, *names: str | int) -> str:
        return files.join(self.folder, *map(str, names))

    def has(self, record_type: type[Record], name: str = "") -> bool:
        return files.exists(self._record_path(record_type, name))

    def save(self, record: Record, name: str = "") -> None:
        files.write(self._record_path(type(record), name), record.model_dump_json().encode())

    def load(self, record_type: type[Stored], name: str = "") -> Stored:
        return record_type.model_validate_json(files.read(self._record_path(record_type, name)))

    def remove(self) -> None:
        # The plan goes first: a folder without one is never resumed.
        files.remove(self._record_path(Plan, ""))
        files.remove_folder(self.folder)

    def _record_path(self, record_type: type[Record], name: str) -> str:
        return self.path("records", f"{record_type.__name__.lower()}{name}.json")

    @property
    def progress(self) -> ProgressMarks:
        return ProgressMarks(self.folder)

    @cached_property
    def plan(self) -> Plan:
        return self.load(Plan)

    @cached_property
    def survey(self) -> Survey:
        return self.load(Survey)

    @cached_property
    def profile(self) -> Profile:
        return self.load(Profile)

    @property
    def encoding(self) -> Encoding:
        return self.profile.encoding

    @property
    def setup(self) -> Setup:
        return Setup(self.encoding, self.plan.settings, self.survey.design_effect)

    @property
    def budget(self) -> Budget:
        return Budget.of(self.plan.settings.memory, self.encoding)

    @property
    def learner_type(self) -> type[HistogramLearner]:
        found = learner_type(self.plan.settings.learner)
        assert issubclass(found, HistogramLearner)
        return found

    @cached_property
    def rule(self) -> SplitRule:
        return self.learner_type.split_rule(self.setup)
