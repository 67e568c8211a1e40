"""The commands that describe a model to a person: `describe` and `report`."""

import itertools
from dataclasses import replace
from functools import partial
from typing import Annotated

from typer import Argument, Option

from incdt_core.scoring.evaluation import Evaluation
from incdt_core.store.versions import ModelStore, ModelVersion
from incdt_pipelines.cli import options
from incdt_pipelines.cli.command import Output, runner_for
from incdt_pipelines.console import size_text
from incdt_pipelines.reports import summaries
from incdt_schemas.errors import InputError
from incdt_schemas.storage import files


def describe(
    model: options.ModelFolder,
    version: options.Version = None,
    nodes: Annotated[int, Option(metavar="N", min=0, help="The most nodes to print; 0 prints all.")] = 61,
) -> Output:
    """Print a model's tree and the importance of its columns."""
    store = ModelStore(model)
    manifest = store.manifest(version)
    loaded = store.model(manifest)
    facts = summaries.version_facts(manifest, loaded)
    lines = itertools.chain(
        summaries.overview_lines(facts),
        [f"  fingerprint {facts['fingerprint']}", ""],
        loaded.outline(manifest.training.positive, nodes),
        ["(--nodes 0 prints the whole tree)", ""] if 0 < nodes < facts["nodes"] else [""],
        summaries.importance_lines(facts, most=20),
        summaries.notice_lines(facts),
    )
    return Output(facts, lines)


def report(
    model: options.ModelFolder,
    inputs: Annotated[
        list[str] | None,
        Argument(metavar="INPUT", help="Labelled rows to measure the model on.", show_default=False),
    ] = None,
    output: Annotated[str, Option(metavar="FILE", help="The page to write.")] = "report.html",
    positive: Annotated[
        str | None, Option(metavar="CLASS", help="The class whose scores the page shows first.")
    ] = None,
    weight: options.Weight = None,
    version: options.Version = None,
    against: Annotated[
        int | None, Option(metavar="N", help="The version to compare with; the previous one by default.")
    ] = None,
    where: options.Where = None,
    assignments: options.ReadingAssignments = None,
    shards: options.Shards = None,
) -> Output:
    """Write one HTML page on a model: what it does, its quality, drift and changes."""
    from incdt_core.scoring.report_findings import Findings, InspectStep, sample_findings, sample_moves
    from incdt_pipelines.reports.page import quality_section, rendering
    from incdt_pipelines.reports.page.model_sections import subject_type

    if not inputs and (weight, where) != (None, None):
        raise InputError("--weight and --where are for labelled rows. Name an INPUT, or leave them out.")
    path, stored = options.output_file(output), ModelVersion(model, version)
    if positive is not None and stored.model.encoding.label.regression:
        raise InputError("This is a regression model, which has no classes. Leave out --positive.")
    evaluation, earlier = Evaluation(stored, positive, weight), _earlier(stored, against)
    subject = subject_type(stored.model)(stored, evaluation.positive_class, earlier)
    if inputs:
        from incdt_pipelines.jobs.scoring_input import ScoringInput

        rows = ScoringInput(inputs, runner_for(shards, *inputs, model), where, options.assigned(assignments))
        result = rows.evaluate(stored, partial(InspectStep, evaluation, earlier))
        subject = replace(subject, findings=Findings.parse(result), learnt_files=tuple(result["learnt_files"]))
        subject = replace(subject, inputs=tuple(inputs), where=where, weight=weight, moves=result["moves"])
    else:
        sample = sample_findings(stored, subject.positive) if subject.needs_sample else None
        moves = sample_moves(stored, earlier, subject.positive) if earlier else None
        subject = replace(subject, sample=sample, moves=moves)
    page = rendering.render(subject).encode()
    files.write(path, page)
    facts = {
        "output": path,
        "bytes": len(page),
        "version": stored.version,
        "against": earlier and earlier.version,
        "measured_on": quality_section.measures(subject)["source"],
    }
    lines = [f"Wrote the report on version {stored.version} to {output} ({size_text(len(page))})"]
    if not inputs:
        lines.append(
            "Its curves come from the training rows, which flatter the model. Pass a labelled test table as INPUT."
        )
    return Output(facts, lines)


def _earlier(stored: ModelVersion, against: int | None) -> ModelVersion | None:
    """The version named, or else the one that this was retrained from, or else the newest before it."""
    store, versions = stored.store, stored.store.versions()
    if against is not None and against not in versions:
        raise InputError(
            f"The model has no version {against}. Pass --against with one of {', '.join(map(str, versions))}."
        )
    parent = stored.manifest.training.parent
    if against is None:
        against = parent if parent in versions else max((at for at in versions if at < stored.version), default=None)
    return None if against is None else ModelVersion(store.folder, against)
