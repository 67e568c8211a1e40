"""Fits a table to a run: by its first rows for a new model, and by what a stored one has learnt for a retraining."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from incdt_schemas.columns.column import Column
from incdt_schemas.columns.declared import declared_in
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import Label
from incdt_schemas.columns.names import holds_values, is_value
from incdt_schemas.columns.selection import choose_features
from incdt_schemas.columns.times import times_of
from incdt_schemas.columns.values import Kind, decoded_if_text, is_bytes, kind_of, plain
from incdt_schemas.errors import InputError, listing
from incdt_schemas.records.notices import Notice, warning
from incdt_schemas.records.settings import TrainSettings
from incdt_schemas.sources.table import Table
from incdt_schemas.sources.text.source import TEXT_FORMATS
from incdt_schemas.sources.text.string_columns import TextJudge, TextReading, free_text
from incdt_schemas.storage import files

_FIRST_ROWS = 256
_JUDGED_ROWS = 1_000_000
_TYPE_OF_KIND = {
    Kind.NUMBER: pa.float64(),
    Kind.BOOLEAN: pa.bool_(),
    Kind.DATE: pa.timestamp("us", "UTC"),
    Kind.TIMESTAMP: pa.timestamp("us", "UTC"),
    Kind.CATEGORY: pa.string(),
}


class Examined(NamedTuple):
    table: Table
    features: list[str]
    notices: list[Notice]


def examine(table: Table, settings: TrainSettings, known_as_text: Collection[str] = ()) -> Examined:
    """Refuses a table that the settings do not fit."""
    table = _with_bytes_as_text(table, settings)
    features, notices = choose_features(table.fields, settings, table.partition_keys)
    table.require_testable(settings.label, "as the label")
    if settings.weight is not None:
        table.require_testable(settings.weight, "as the weight")
    if settings.id is not None:
        table.require_testable(settings.id, "as the id")
    if settings.time is not None:
        table.require_testable(settings.time, "as the time")
        times_of(_first_rows(table, [settings.time]).column(0), settings.time)
    table.require(features, "to learn from", may_lack=True)
    named = {*settings.categorical, *settings.text, *known_as_text, *table.partition_keys}
    text = [name for name in features if name not in named and table.fields[name].type == pa.string()]
    text = [name for name in text if not declared_in(table.fields[name])]
    first = _first_rows(table, text)
    notices += free_text({name: first[name] for name in text}, settings)
    gone = {notice.column for notice in notices}
    features, text = ([name for name in names if name not in gone] for names in (features, text))
    # Text files have had every cell judged already.
    if text and not any(file.format in TEXT_FORMATS for file in table.files):
        readings = _readings(table, first.select(text), settings)
        table = table.retyped({name: reading.arrow_type for name, reading in readings.items()}, readings)
        notices += [reading.notice for reading in readings.values()]
    folder = files.common_folder(file.path for file in table.files)
    for name in filter(table.lacking.get, features):
        absent = listing((files.relative(path, folder) for path in table.lacking[name]), 3)
        notices.append(warning(f"is not in {absent}, and is read as missing there", column=name))
    return Examined(table, features, notices)


def as_learnt(table: Table, encoding: Encoding, settings: TrainSettings) -> Table:
    """Each column in the kind that the model learnt, where its cells may be other spellings of that."""
    table, label = _with_bytes_as_text(table, settings, list(encoding.inputs)), encoding.label
    types: dict[str, pa.DataType] = {}
    readings: dict[str, Column | Label | None] = {}
    for column in (each for each in encoding.inputs.values() if each.name in table.fields):
        found = kind_of(table.fields[column.name].type)
        if settings.drops(column.name):
            types[column.name], readings[column.name] = pa.null(), None
        elif found and _is_respelled(table, column, found, settings):
            types[column.name], readings[column.name] = _TYPE_OF_KIND[column.kind], column
    found = kind_of(table.fields[label.name].type) if label.name in table.fields else None
    if found not in (None, Kind.EMPTY, kind_of(label.arrow_type)):
        types[label.name], readings[label.name] = label.arrow_type, label
    return table.retyped(types, readings)


def check_readable(table: Table, columns: Sequence[Column]) -> None:
    """Refuses a retyped column before a job starts. Text is judged by its first rows, and later cell by cell."""
    for column in columns:
        cells = pa.nulls(0, table.fields[column.name].type)
        if not column.is_categorical and not holds_values(cells.type):
            cells = _first_rows(table, [column.name]).column(0)
        column.conformed(cells)


def _is_respelled(table: Table, column: Column, found: Kind, settings: TrainSettings) -> bool:
    if Kind.EMPTY in (found, column.source_kind) or found.family is column.source_kind.family:
        return False
    if found is Kind.CATEGORY:
        try:
            check_readable(table, [column])
        except InputError:
            return False
        return True
    # Numbers in place of names such as `gold` are a new coding, which would leave every row unseen.
    may_be_values = any(map(is_value, column.categories)) or (column.is_hashed and not column.categories)
    return column.is_categorical and (column.name in settings.categorical or may_be_values)


def _with_bytes_as_text(table: Table, settings: TrainSettings, learnt: Collection[str] = ()) -> Table:
    named = {settings.label, settings.id, *settings.categorical, *settings.text, *learnt}
    held = [name for name, field in table.fields.items() if is_bytes(field.type) and name not in table.conflicts]
    judged = [name for name in held if name not in named and not settings.drops(name)]
    first = _first_rows(table, judged)
    for name in judged:
        cells = decoded_if_text(plain(first[name]))
        # Arrow takes any bytes below 128 for text, and a Parquet interval is mostly zeros.
        if cells.type == pa.string() and not pc.match_substring(cells, "\0").true_count:
            named.add(name)
    return table.retyped({name: pa.string() for name in held if name in named}, {}) if held else table


def _first_rows(table: Table, columns: list[str]) -> pa.Table:
    batches = [batch for _, batch in table.read(table.first_rows(_FIRST_ROWS), columns)] if columns else []
    return pa.Table.from_batches(batches) if batches else pa.table({name: [] for name in columns})


def _readings(table: Table, first: pa.Table, settings: TrainSettings) -> dict[str, TextReading]:
    judge = TextJudge(first.schema.names, settings)
    judge.observe(first)
    later = table.first_rows(_JUDGED_ROWS, _FIRST_ROWS) if judge.open_columns else []
    for _, batch in table.read(later, judge.open_columns, as_dictionaries=True):
        judge.observe(batch)
        if not judge.open_columns:
            break
    return judge.readings()
