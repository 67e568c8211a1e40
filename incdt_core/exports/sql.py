"""A model as one SELECT.

Derived features and an ensemble's margins become helper columns. Only label statistics and groups need joins.
"""

import csv

from incdt_core.exports.dialects import Ansi, refusal
from incdt_core.exports.sql_conditions import ROWS, ColumnSql, case, chained, class_literal
from incdt_core.exports.sql_features import FeatureSql
from incdt_core.exports.sql_writers import SQL_WRITERS
from incdt_core.models.cut_off import CutOff
from incdt_core.models.kinds import for_kind
from incdt_core.models.model import Model
from incdt_core.models.tree import TIE
from incdt_schemas.errors import InputError, quoted


def to_sql(model: Model, dialect: Ansi, table: str, title: str = "") -> str:
    """`title` is for a comment, and must be the program's own text."""
    writer = for_kind(model, SQL_WRITERS, "sql")(model, dialect)
    features = FeatureSql(model, dialect, table := _table_name(table, dialect))
    _check_names([*model.columns, *model.output_names, *features.names, *(helpers := writer.helpers())], dialect)
    prediction, *names = map(dialect.identifier, model.output_names)
    literals = [class_literal(value, dialect) for value in model.classes]
    comment = " ".join(filter(None, [title, dialect.note]))
    start = f"SELECT{f' -- {comment}' if comment else ''}\n  {ROWS}.*,\n"
    grouped = (at for at in model.used_columns if model.encoding.columns[at].groups)
    joins = (ColumnSql(model.encoding, at, dialect).lookup_join(table) for at in grouped)
    source = "\n".join([f"FROM {features.source()} AS {ROWS}", *joins])
    if features.names and len(source) > dialect.most_characters:
        reason = (
            f"its label statistics would pass the limit of {dialect.most_characters:,} characters for {dialect.name}"
        )
        raise refusal(f"{reason}, as they would not with a lower --memory or with --set derive=off")
    if helpers:
        added = ",\n".join(f"  {writer.whole(value)} AS {dialect.identifier(name)}" for name, value in helpers.items())
        source = f"FROM (SELECT\n  {ROWS}.*,\n{added}\n{source}{dialect.fence}) AS {ROWS}"
    outputs, exposure = [], model.encoding.label.exposure
    factor = f" * {ROWS}.{dialect.identifier(exposure.column)}" if exposure else ""
    for position, name in enumerate(names or [prediction]):
        outputs.append(f"  CAST({writer.whole(writer.probability(position))} AS {dialect.double}){factor} AS {name}")
        _check_length(sum(map(len, outputs)), dialect)
    probabilities = ",\n".join(outputs)
    if not names:
        query = f"{start}{probabilities}\n{source}\n"
    elif model.has_fixed_scores:
        query = f"{start}  {writer.whole(writer.prediction(literals))} AS {prediction},\n{probabilities}\n{source}\n"
    else:
        chosen = _chosen([f"{ROWS}.{name}" for name in names], literals, model.cut_off, dialect)
        source = f"FROM (SELECT\n  {ROWS}.*,\n{probabilities}\n{source}{dialect.fence}) AS {ROWS}"
        query = f"{start}  {writer.whole(chosen)} AS {prediction}\n{source}\n"
    _check_length(len(query), dialect)
    return query


def _check_names(names: list[str], dialect: Ansi) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if (key := dialect.name_as_compared(name)) in seen:
            raise refusal(
                f"the columns {quoted(seen[key])} and {quoted(name)} would have one name in {dialect.name} SQL"
            )
        seen[key] = name


def _check_length(characters: int, dialect: Ansi) -> None:
    if characters > dialect.most_characters:
        raise refusal(f"the query would pass the limit of {dialect.most_characters:,} characters for {dialect.name}")


def _table_name(table: str, dialect: Ansi) -> str:
    try:
        (parts,) = csv.reader([table], delimiter=".", strict=True)
        if parts:
            return ".".join(map(dialect.identifier, parts))
    except (csv.Error, ValueError):
        pass
    raise InputError(
        f"--table {quoted(table)} is not a table's name in {dialect.name} SQL. "
        "Write NAME or SCHEMA.NAME, with double quotes round a part that holds a dot."
    )


def _chosen(names: list[str], literals: list[str], cut_off: CutOff | None, dialect: Ansi) -> str:
    if cut_off is None or len(names) == 1:
        return _likeliest(names, literals, dialect)
    names, literals = list(names), list(literals)
    reached = f"{names.pop(cut_off.positive)} >= {dialect.real(cut_off.least)}", literals.pop(cut_off.positive)
    return case([reached], _likeliest(names, literals, dialect), indent="  ")


def _likeliest(names: list[str], literals: list[str], dialect: Ansi) -> str:
    """The first class that no later one leads by more than rounding."""
    _check_length(len(names) * sum(map(len, names)), dialect)
    choices = [
        (chained(" AND ", [f"{name} + {dialect.real(TIE)} >= {later}" for later in names[position + 1 :]]), literal)
        for position, (name, literal) in enumerate(zip(names[:-1], literals, strict=False))
    ]
    return case(choices, literals[-1], indent="  ")
