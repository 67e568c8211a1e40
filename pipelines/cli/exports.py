"""The commands that hand a model to other systems: `export` and `mlflow`."""

import enum
from typing import Annotated

from typer import Option

from incdt_core.exports.dialects import DIALECTS
from incdt_core.store.versions import ModelVersion, software_version
from incdt_pipelines.cli import options
from incdt_pipelines.cli.command import Output
from incdt_pipelines.console import say, size_text
from incdt_schemas.errors import InputError, require_known
from incdt_schemas.storage import files

_TABLE = "input"


class Format(enum.StrEnum):
    SQL = "sql"
    ONNX = "onnx"
    RULES = "rules"
    DOT = "dot"


def export(
    model: options.ModelFolder,
    form: Annotated[Format, Option("--format", help="What to write.", show_default=False)],
    dialect: Annotated[
        str | None, Option(metavar="NAME", help=f"For SQL: {', '.join(DIALECTS)}. The first is the default.")
    ] = None,
    table: Annotated[
        str | None, Option(metavar="NAME", help=f"For SQL: the table to score; {_TABLE} by default.")
    ] = None,
    output: Annotated[str | None, Option(metavar="FILE", help="A file, in place of standard output.")] = None,
    version: options.Version = None,
) -> Output:
    """Write a model as SQL, ONNX, rules or a Graphviz drawing."""
    if form is not Format.SQL and (dialect, table) != (None, None):
        raise InputError(f"--dialect and --table are for --format sql. Leave them out for {form}.")
    if dialect is not None:
        require_known("dialect", dialect, DIALECTS)
    if form is Format.ONNX and output is None:
        raise InputError("An ONNX model is not text. Name a file for it with --output.")
    path = None if output is None else options.output_file(output)
    stored = ModelVersion(model, version)
    content = _exported(stored, form, dialect or "ansi", _TABLE if table is None else table)
    facts = {"version": stored.version, "fingerprint": stored.manifest.fingerprint, "format": form.value}
    if path is None:
        # As bytes, since a character that the locale lacks would be replaced, and change what a query matches.
        return Output(facts | {"text": content.decode()}, content)
    files.write(path, content)
    line = f"Wrote version {stored.version} as {form} to {output} ({size_text(len(content))})"
    return Output(facts | {"output": path, "bytes": len(content)}, [line])


def _exported(stored: ModelVersion, form: Format, dialect: str, table: str) -> bytes:
    from incdt_core.exports import sql, text
    from incdt_core.models.model import ranked_class

    title = f"incdt model, version {stored.version}, fingerprint {stored.model.fingerprint}."
    positive = ranked_class(stored.model, stored.manifest.training)
    if form is Format.SQL:
        query = sql.to_sql(stored.model.speaking_of(positive or 0), DIALECTS[dialect], table, title)
        if len(query) > (most := DIALECTS[dialect].most_view_characters):
            say(f"Warning: the query has {len(query):,} characters, too many for a view in {dialect} ({most:,}).")
        return query.encode()
    if form is Format.RULES:
        return text.to_rules(stored.model, title, positive).encode()
    if form is Format.DOT:
        return text.to_dot(stored.model, stored.manifest.training.positive, title).encode()
    try:
        from incdt_core.exports.onnx_graph import to_onnx
    except ModuleNotFoundError as error:
        raise InputError("--format onnx needs the package onnx. Install it with `pip install onnx`.") from error
    return to_onnx(stored.model, software_version(), stored.version, positive)


def mlflow(
    model: options.ModelFolder,
    tracking_uri: Annotated[
        str, Option(metavar="URI", envvar="MLFLOW_TRACKING_URI", help="A server, or sqlite:///mlflow.db.")
    ],
    experiment: Annotated[str, Option(metavar="NAME", help="The experiment, which is made if it is new.")] = "incdt",
    register: Annotated[
        str | None, Option(metavar="NAME", help="Also add the version to this registered model.")
    ] = None,
    version: options.Version = None,
) -> Output:
    """Log a version to MLflow, with its settings, measures and report."""
    stored = ModelVersion(model, version)
    facts = {"version": stored.version, "fingerprint": stored.model.fingerprint}
    from incdt_pipelines.jobs.mlflow_run import log_version

    facts |= log_version(stored, tracking_uri, experiment, register)
    lines = [f"Logged version {stored.version} as run {facts['run_id']}. Load it as {facts['model_uri']}"]
    lines += [f"Registered it as version {facts['registered_version']} of {register}"] if register else []
    return Output(facts, lines)
