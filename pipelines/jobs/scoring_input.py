"""The files that a stored model is to score, and the whole job of measuring it on them."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from incdt_core.models.description import percent
from incdt_core.scoring.table_steps import EvaluateStep, ScoringStep
from incdt_core.store.ledger import learnt_among
from incdt_core.store.versions import ModelVersion
from incdt_pipelines.console import say
from incdt_pipelines.jobs.checksums import read_checksums
from incdt_pipelines.jobs.input_table import open_table
from incdt_pipelines.jobs.runner import Runner
from incdt_schemas.errors import listing, quoted
from incdt_schemas.records.settings import TrainSettings
from incdt_schemas.sources.expected import Expected
from incdt_schemas.sources.inputs import find_inputs
from incdt_schemas.sources.table import Table


class ScoringInput:
    """`overrides` are settings for reading text."""

    def __init__(
        self, paths: Sequence[str], runner: Runner, where: str | None = None, overrides: Mapping[str, str] | None = None
    ) -> None:
        self.paths = paths
        self.runner = runner
        self.found = find_inputs(paths, where)
        self._overrides = overrides

    @contextlib.contextmanager
    def opened(self, stored: ModelVersion, copied: Sequence[str] = ()) -> Iterator[tuple[Table, str]]:
        """The table, and a scratch folder."""
        expected = Expected.of(stored.manifest.training.settings, stored.model.encoding, self._overrides)
        expected = dataclasses.replace(expected, copied=frozenset(copied))
        with self.runner.scratch() as scratch:
            yield open_table(self.found, scratch, self.runner, expected), scratch

    def evaluate(self, stored: ModelVersion, step_for: Callable[[Table], ScoringStep[Any]]) -> dict[str, Any]:
        """The result of a step that measures the version on these rows."""
        with self.opened(stored) as (table, scratch):
            report = step_for(table).result_on(table, scratch, self.runner.run_scoring)
        warn_of_unknown_classes(report)
        if learnt := learnt_among(self.found.files, stored.manifest, partial(read_checksums, self.runner)):
            say(
                f"Warning: version {stored.version} has learnt from {listing(learnt, 3)}, so these figures "
                "flatter it. Evaluate on rows that it has not seen."
            )
        return report | {"learnt_files": learnt}

    def validate(self, stored: ModelVersion) -> dict[str, Any]:
        def step_for(table: Table) -> EvaluateStep:
            warn_if_unweighted(stored.manifest.training.settings, table)
            return EvaluateStep.for_validation(stored, table)

        return self.evaluate(stored, step_for)


def warn_if_unweighted(settings: TrainSettings, validation: Table) -> None:
    if settings.weight is not None and settings.weight not in validation.fields:
        say(f"Warning: the validation rows lack the weight {quoted(settings.weight)}, so they all count alike.")


def warn_of_unknown_classes(report: Mapping[str, Any]) -> None:
    if unknown := sum(report.get("unknown_classes", ())):
        share = unknown / (unknown + sum(map(sum, report["confusion_matrix"])))
        classes = listing((each if isinstance(each, str) else json.dumps(each) for each in report["classes"]), 6)
        say(f"Warning: {percent(share)} of the rows have a label that is none of {classes}. They count as errors.")
