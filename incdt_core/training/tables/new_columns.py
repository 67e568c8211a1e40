"""What the new files of a retraining must hold."""

import difflib
import shlex
from collections.abc import Sequence

import pyarrow as pa

from incdt_core.training.tables.job import Plan
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.selection import left_out
from incdt_schemas.columns.values import Kind, kind_of
from incdt_schemas.errors import InputError, quoted
from incdt_schemas.records.manifest import Training
from incdt_schemas.sources.examining import examine
from incdt_schemas.sources.table import Table

_AFRESH = "or pass --full to start afresh. If that version is held back, accept it with `incdt promote`."


def column_faults(encoding: Encoding, table: Table) -> dict[str, str]:
    """Why some of a model's columns cannot be read from a table as they were learnt."""
    faults = {}
    for column in encoding.inputs.values():
        if column.name not in table.fields:
            faults[column.name] = _lost(column.name)
        elif column.name in table.conflicts:
            faults[column.name] = table.conflicts[column.name]
        else:
            arrow_type = table.fields[column.name].type
            kind, was = kind_of(arrow_type), column.source_kind
            is_respelled = column.is_categorical and kind is Kind.CATEGORY
            if kind is None or not (is_respelled or Kind.EMPTY in (kind, was) or kind.family is was.family):
                faults[column.name] = _retyped(column.name, arrow_type, was)
    return faults


def planned(table: Table, encoding: Encoding, training: Training, features: Sequence[str]) -> Plan:
    """For a run that builds on a version, which reads `features`. Refuses a lost or retyped column."""
    settings, label = training.settings, encoding.label
    table = table.with_missing(name for name in features if name in settings.optional and name not in table.fields)
    needed = [label.name, *settings.side_columns, *(name for name in features if name not in settings.optional)]
    known = {
        *needed,
        *features,
        *(column.name for column in encoding.derived),
        *settings.ignore,
        *table.partition_keys,
        *(notice.column for notice in training.notices),
    }
    new = [name for name in table.fields if name not in known]
    lost = (name for name in needed if name not in table.fields or name in table.lacking)
    faults = [*(_lost(name, new, name in features) for name in lost), *column_faults(encoding, table).values()]
    if faults:
        raise InputError(faults[0])
    table.require(needed, "to learn from")
    table.require_testable(label.name, "as the label")
    plan = Plan(settings=settings, table=table, features=tuple(features), notices=())
    if settings.columns or not new:
        return plan
    if not plan.rounds_learner:
        reason = "it is new since the model was trained; `incdt retrain --full` learns it"
        return plan.replace(notices=tuple(left_out(name, reason) for name in new))
    # A column that is still empty, or on which the files disagree, can join on a later night.
    waiting = {name for name in new if name in table.conflicts or kind_of(table.fields[name].type) is Kind.EMPTY}
    others = tuple(name for name in table.fields if name not in {*new, label.name, *settings.side_columns} - waiting)
    text = [column.name for column in encoding.inputs.values() if column.is_categorical]
    table, added, notices = examine(
        table, settings.model_copy(update={"ignore": others, "categorical": (), "text": (), "monotone": {}}), text
    )
    added, notices = [name for name in added if name in new], [each for each in notices if each.column in new]
    settings = settings.model_copy(update={"optional": (*settings.optional, *added)})
    return plan.replace(settings=settings, table=table, features=(*features, *added), notices=tuple(notices))


def _lost(name: str, new: Sequence[str] = (), is_feature: bool = True) -> str:
    renaming = shlex.quote(f"{name}={difflib.get_close_matches(name, new, 1, 0)[0] if new else 'NEW'}")
    without = f" To go on without it, pass --ignore {shlex.quote(name)}, {_AFRESH}" if is_feature else ""
    return (
        f"The new files have lost column {quoted(name)}, which the model reads. "
        f"Put it back, or pass --rename {renaming} if it was renamed.{without}"
    )


def _retyped(name: str, arrow_type: pa.DataType, was: Kind | None) -> str:
    learnt = "text" if was is Kind.CATEGORY else f"a {was}"
    return f"Column {quoted(name)} now holds {arrow_type}, but the model learnt it as {learnt}. Convert it, {_AFRESH}"
