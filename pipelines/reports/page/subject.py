"""What a report is about, and the numbers that its sections share."""

import abc
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self, cast

import numpy as np
import pyarrow as pa

from incdt_core.models.conditions import Condition, plain_words
from incdt_core.models.description import number_text, percent, printable
from incdt_core.models.model import Model
from incdt_core.quality.metrics import ScoreCounts
from incdt_core.rows.downsampling import kept_shares
from incdt_core.scoring.report_findings import Findings, reported_classes, stored_rows
from incdt_core.store.versions import ModelVersion
from incdt_schemas.arrays import Array
from incdt_schemas.records.manifest import Training

_NO_RANKING = ScoreCounts.of(*np.zeros((3, 0)))


@dataclass(frozen=True)
class BaseSubject(abc.ABC):
    # The files of page/ that the kind's sections need.
    scripts: ClassVar[tuple[str, ...]] = ()

    stored: ModelVersion
    # The position of the class that rates and curves are for.
    positive: int
    earlier: ModelVersion | None = None
    # None where the report was given no rows.
    findings: Findings | None = None
    learnt_files: tuple[str, ...] = ()
    # The given rows, as the user named them.
    inputs: tuple[str, ...] = ()
    where: str | None = None
    weight: str | None = None
    # Without given rows: on the stored sample, for a model whose own counts say too little.
    sample: Findings | None = None
    # What `Comparison.moves` found on the given rows, or else on the stored sample.
    moves: dict[str, Any] | None = None
    # The subject that the page opens with, where this is for another class. It keeps what all classes share.
    first: "BaseSubject | None" = None

    @property
    def model(self) -> Model:
        return self.stored.model

    @property
    def training(self) -> Training:
        return self.stored.manifest.training

    @property
    def is_regression(self) -> bool:
        return bool(self.model.encoding.label.regression)

    @property
    def needs_sample(self) -> bool:
        return self.is_regression

    @property
    def measured(self) -> Findings | None:
        return self.findings or self.sample

    @property
    def opening(self) -> Self:
        return cast(Self, self.first or self)

    @property
    def classes(self) -> list[int]:
        return reported_classes(self.model, self.opening.positive)

    @cached_property
    def views(self) -> list[Self]:
        """This subject for each class that the reader can choose, itself first."""
        return [self, *(replace(self, positive=at, first=self) for at in self.classes[1:])]

    @cached_property
    def stored_rows(self) -> pa.Table | None:
        return self.first.stored_rows if self.first else stored_rows(self.stored)

    @property
    def usual(self) -> Array:
        """float64 [classes]: the scores of a model with no tests, with downsampling undone."""
        usual = self.model.usual / kept_shares(self.model.encoding.label, self.training.settings.sampling_rates)
        return usual if self.is_regression else usual / usual.sum()

    @property
    def base_rate(self) -> float:
        """The share of the rows that are positive, or their mean target."""
        if self.measured and (rows := self.measured.stops[0].sum()):
            return float(self.measured_stops(self.measured)[1].sum() / rows)
        rows = (self.ranking.positives + self.ranking.negatives).sum()
        return float(self.ranking.positives.sum() / rows if rows else self.usual[self.positive])

    def measured_stops(self, findings: Findings) -> Array:
        """float64 [2, nodes]: the rows that stop at each node, and the positive ones or the sum of their targets."""
        return findings.stops[[0, 1 + self.classes.index(self.positive)]]

    def plain_clauses(self, conditions: Iterable[tuple[int, Condition]]) -> list[tuple[str, str]]:
        """Each column's name, and what follows it."""
        columns = self.model.encoding.columns
        return [(printable(columns[at].name), plain_words(columns[at], condition)) for at, condition in conditions]

    def score_text(self, score: float) -> str:
        return number_text(score) if self.is_regression else percent(score)

    @property
    def positive_name(self) -> str:
        return self.model.encoding.label.classes[self.positive]

    @property
    def target(self) -> str:
        """The positive class in a sentence, where a bare `1`, `true` or `yes` would say nothing."""
        if self.is_regression:
            return printable(self.model.encoding.label.name)
        name = self.positive_name
        is_flag = self.model.encoding.label.type != "string" or len(name) <= 3 or name.lower() in ("true", "false")
        return f"{printable(self.model.encoding.label.name)} = {printable(name)}" if is_flag else printable(name)

    @cached_property
    def ranking(self) -> ScoreCounts:
        """Empty for regression."""
        if self.is_regression:
            return _NO_RANKING
        return self.measured.own.rankings[self.positive_name] if self.measured else self.learnt_ranking()

    @property
    def earlier_ranking(self) -> ScoreCounts | None:
        earlier = self.findings.earlier if self.findings else None
        return earlier.rankings.get(self.positive_name) if earlier else None

    def learnt_ranking(self) -> ScoreCounts:
        """How the model scores the rows that it learnt. Empty unless its own counts tell."""
        return _NO_RANKING

    def learnt_measures(self) -> dict[str, Any]:
        """What its own counts tell of its predictions for those rows, by the keys of `evaluate`."""
        return {}

    @abc.abstractmethod
    def sections(self) -> dict[str, Any]:
        """The names that page/<kind>.html uses. The one under the kind's own name goes to the page's script."""
