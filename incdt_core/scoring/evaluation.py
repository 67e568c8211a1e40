"""Scores labelled Arrow batches against a stored model, overall and by group."""

import collections
import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from incdt_core.models.model import Model
from incdt_core.quality.metrics import AnyTally, merged, tally_of
from incdt_core.rows.downsampling import kept_shares
from incdt_core.store.versions import ModelVersion
from incdt_schemas.arrays import Array
from incdt_schemas.columns.batches import Batch, cells_of
from incdt_schemas.columns.label import NO_LABEL, Label
from incdt_schemas.columns.outcomes import weights_of
from incdt_schemas.columns.values import to_text
from incdt_schemas.errors import InputError, listing, quoted
from incdt_schemas.sources.examining import check_readable
from incdt_schemas.sources.table import Table

MOST_GROUPS = 1000
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?")

# By the text of the `by` column. Without that column, and where it is missing, the key is None.
Tallies = dict[str | None, AnyTally]


@dataclass(frozen=True)
class Evaluation:
    stored: ModelVersion
    positive: str | None = None
    weight: str | None = None
    by: str | None = None
    # Whether the rows were downsampled as the training rows were, so that each must count for those that were dropped.
    is_downsampled: bool = False

    @property
    def columns(self) -> list[str]:
        model = self.stored.model
        return [model.encoding.label.name, *model.columns, *filter(None, [self.weight, self.by])]

    @cached_property
    def positive_class(self) -> int:
        named = self.stored.manifest.training.positive if self.positive is None else self.positive
        return self.stored.model.encoding.label.require(named)

    def check(self, table: Table) -> None:
        """Refuses a table that cannot be evaluated, before a job starts."""
        label = self.stored.model.encoding.label
        for role, name in (("as the label", label.name), ("for --weight", self.weight), ("for --by", self.by)):
            if name is not None:
                table.require_testable(name, role)
        if self.positive is not None:
            label.require(self.positive)
        check_columns(table, self.stored.model)

    def tally(self, batch: Batch) -> Tallies:
        model = self.stored.model
        label, cells = model.encoding.label, cells_of(batch, model.encoding.label.name)
        scores, weights = model.scores(batch), self.weights(batch, label.positions(cells))
        if self.by is None:
            return {None: tally_of(model, scores, cells, weights, self.positive_class)}
        groups = to_text(cells_of(batch, self.by)).dictionary_encode(null_encoding="encode")
        self._check_groups(len(groups.dictionary))
        group_of_row = groups.indices.to_numpy()
        order, bounds = np.argsort(group_of_row, kind="stable"), np.cumsum([0, *np.bincount(group_of_row)])
        members = (order[start:stop] for start, stop in itertools.pairwise(bounds))
        return {
            name: tally_of(model, scores[rows], cells.take(rows), weights[rows], self.positive_class)
            for name, rows in zip(groups.dictionary.to_pylist(), members, strict=True)
        }

    def merge(self, parts: Iterable[Tallies]) -> Tallies:
        by_group = collections.defaultdict(list)
        for part in parts:
            for name, tally in part.items():
                by_group[name].append(tally)
        self._check_groups(len(by_group))
        return {name: merged(tallies) for name, tallies in by_group.items()}

    def report(self, tallies: Tallies, *, needs_labels: bool = True) -> dict[str, Any]:
        label, training = self.stored.model.encoding.label, self.stored.manifest.training
        if needs_labels and not any(tally.rows for tally in tallies.values()):
            raise InputError(f"No row has a value in the label {quoted(label.name)}. Evaluate on labelled rows.")
        total = merged(tallies.values())
        if needs_labels and not label.regression and not total.confusion[:-1].any() and total.confusion[-1].any():
            raise InputError(unmatched_labels(label))
        classes = label.json_classes()
        choices = (self.positive, training.settings.positive, training.settings.decision_threshold)
        ranks = len(classes) <= 2 or any(choice is not None for choice in choices)
        report = {
            "version": self.stored.version,
            "classes": classes,
            "positive": classes[self.positive_class] if classes else None,
        }
        report |= total.report(classes, ranks=ranks)
        if self.by is None:
            return report
        names = sorted(tallies, key=_natural_order)
        return report | {"by": [{"group": name, **tallies[name].report(classes, ranks=ranks)} for name in names]}

    def weights(self, batch: Batch, labels: Array) -> Array:
        weights = np.ones(batch.num_rows)
        if self.weight is not None:
            weights = weights_of(cells_of(batch, self.weight), self.weight, labels != NO_LABEL)
        if not self.is_downsampled:
            return weights
        shares = kept_shares(self.stored.model.encoding.label, self.stored.manifest.training.settings.sampling_rates)
        # The appended entries answer for the two negative positions: no label, and an unknown class.
        return weights / np.append(shares, [1, 1])[labels]

    def _check_groups(self, count: int) -> None:
        if count > MOST_GROUPS:
            raise InputError(f"--by {quoted(str(self.by))} has over {MOST_GROUPS:,} values. Choose a coarser column.")


def check_columns(table: Table, model: Model) -> None:
    table.require(model.columns, "for the model to read")
    check_readable(table, model.used_inputs)


def unmatched_labels(label: Label) -> str:
    return (
        f"No value of the label {quoted(label.name)} is one of the model's classes, which are "
        f"{listing(label.classes, 6)}, so no prediction can be right. Write the labels as those."
    )


def _natural_order(name: str | None) -> tuple[int, float, str]:
    """Numbers by size, then other text as it sorts, and the missing group last."""
    if name is None:
        return 2, 0, ""
    return (0, float(name), name) if _NUMBER.fullmatch(name) else (1, 0, name)
