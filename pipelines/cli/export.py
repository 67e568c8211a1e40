import enum
import sys
from typing import Annotated

import typer

from incdt_core.exports.dialects import DIALECTS
from incdt_core.store.versions import ModelVersion, software_version
from incdt_pipelines.cli import options
from incdt_pipelines.console import say, show, size_text
from incdt_schemas.errors import InputError, require_known
from incdt_schemas.storage import files

_TABLE = "input"


class Format(enum.StrEnum):
    SQL = "sql"
    ONNX = "onnx"
    RULES = "rules"
    DOT = "dot"


def export(
    context: typer.Context,
    model: options.ModelFolder,
    form: Annotated[Format, typer.Option("--format", help="What to write.", show_default=False)],
    dialect: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"For SQL: {', '.join(DIALECTS)}. The first is the default.")
    ] = None,
    table: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"For SQL: the table to score; {_TABLE} by default.")
    ] = None,
    output: Annotated[str | None, typer.Option(metavar="FILE", help="A file, in place of standard output.")] = None,
    version: options.Version = None,
    as_json: options.AsJson = False,
) -> None:
    """Write a model as SQL, ONNX, rules or a Graphviz drawing."""
    if form is not Format.SQL and (dialect, table) != (None, None):
        raise InputError(f"--dialect and --table are for --format sql. Leave them out for {form}.")
    if dialect is not None:
        require_known("dialect", dialect, DIALECTS)
    if form is Format.ONNX and output is None:
        raise InputError("An ONNX model is not text. Name a file for it with --output.")
    options.reach_remote_files(context, model, output)
    path = None if output is None else options.output_file(output)
    stored = ModelVersion(model, version)
    content = _exported(stored, form, dialect or "ansi", _TABLE if table is None else table)
    facts = {"version": stored.version, "fingerprint": stored.manifest.fingerprint, "format": form.value}
    if path is not None:
        files.write(path, content)
        line = f"Wrote version {stored.version} as {form} to {output} ({size_text(len(content))})"
        show(facts | {"output": path, "bytes": len(content)}, [line], as_json=as_json)
    elif as_json:
        show(facts | {"text": content.decode()}, [], as_json=True)
    else:
        _print_exactly(content)


def _exported(stored: ModelVersion, form: Format, dialect: str, table: str) -> bytes:
    from incdt_core.exports import sql, text
    from incdt_core.models.model import ranked_class

    title = f"incdt model, version {stored.version}, fingerprint {stored.model.fingerprint}."
    if form is Format.SQL:
        query = sql.to_sql(stored.model, DIALECTS[dialect], table, title)
        if len(query) > (most := DIALECTS[dialect].most_view_characters):
            say(f"Warning: the query has {len(query):,} characters, too many for a view in {dialect} ({most:,}).")
        return query.encode()
    if form is Format.RULES:
        return text.to_rules(stored.model, title, ranked_class(stored.model, stored.manifest.training)).encode()
    if form is Format.DOT:
        return text.to_dot(stored.model, stored.manifest.training.positive, title).encode()
    try:
        from incdt_core.exports.onnx_graph import to_onnx
    except ModuleNotFoundError as error:
        raise InputError("--format onnx needs the package onnx. Install it with `pip install onnx`.") from error
    return to_onnx(stored.model, software_version(), stored.version)


def _print_exactly(content: bytes) -> None:
    """In UTF-8 whatever the locale, since a replaced character would change what a query matches."""
    if hasattr(sys.stdout, "buffer"):
        sys.stdout.buffer.write(content)
    else:
        sys.stdout.write(content.decode())
