"""From a unit's records to rows in the kinds that the model knows. A record that does not fit them gets a fault."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from incdt_core.training.streams.job import Notes, Status, StreamJob
from incdt_core.training.streams.sources.interface import Records, UnreadableError
from incdt_schemas.arrays import Array
from incdt_schemas.columns import spellings
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.conforming import Fitted, fit, fit_type, likeliest_kind
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.names import Classes
from incdt_schemas.columns.numbers import unmarked
from incdt_schemas.columns.outcomes import bad_weights, numbers_in, outside_loss
from incdt_schemas.columns.selection import choose_features, named_columns
from incdt_schemas.columns.values import (
    Kind,
    decoded_if_text,
    is_blank,
    is_bytes,
    is_present,
    kind_of,
    plain,
    to_text,
)
from incdt_schemas.errors import InputError, quoted, suggestion
from incdt_schemas.records.notices import Notice
from incdt_schemas.sources.expected import Expected
from incdt_schemas.sources.text.stream_rows import read_text
from incdt_schemas.sources.text.string_columns import free_text, readings_of

_SHOWN_CHARACTERS = 60


class TypedRows(NamedTuple):
    # The label, then the features.
    table: pa.Table
    kept: dict[str, pa.Array]
    places: Array
    faults: dict[int, str]
    notices: list[Notice]


class RowTyper:
    def __init__(self, job: StreamJob) -> None:
        self._job, self._settings, self._notes = job, job.settings, Notes(job)
        self._weight = [] if job.settings.weight is None else [job.settings.weight]
        # With late labels every row has an id of its own.
        self._id = [] if job.settings.id is None or job.labels else [job.settings.id]
        self._kept_types: dict[str, pa.DataType] = {}
        self._encoding: Encoding | None = None
        self._expected = Expected.of(job.settings)

    def wanted(self, status: Status) -> set[str] | None:
        if status.is_warming_up:
            return None
        roles = [self._settings.label, *self._weight, *self._id]
        return {*roles, *status.features, *self._job.keep, *self._settings.rename}

    def typed(self, records: Records, status: Status, encoding: Encoding | None) -> TypedRows:
        inputs = encoding.inputs if encoding else {}
        known = {name: column for name, column in inputs.items() if column.kind is not Kind.EMPTY}
        expected = self._expected_by(encoding)
        records = _respelled(records, expected)
        self._settings = self._settings.among(records.table.schema.names)
        records, unread = self._examined(records, known)
        table, label = records.table, self._settings.label
        present = {name: plain(cells) for name, cells in zip(table.schema.names, table.columns, strict=True)}
        features, notices = self._features(records, status, encoding is not None)
        if not encoding:
            features = [name for name in features if name not in {notice.column for notice in unread}]
            notices = [*notices, *unread]
        ids = {name: to_text(present[name]) for name in self._id if name in present and kind_of(present[name].type)}
        present = {name: cells for name, cells in present.items() if name not in expected.dropped}
        lost = [
            name for name in known if name not in present and name not in (*expected.dropped, *self._settings.optional)
        ]
        if lost and records.header is not None:
            raise UnreadableError(f"The file has no column {quoted(lost[0])}, which the model learns from.")
        if encoding is None and label not in present and present and not self._job.labels:
            self._notes.once(f"These rows have no label {quoted(label)}. {suggestion(label, present)}")
        names = [label, *features, *known, *self._weight, *filter(None, [self._settings.exposure])]
        used = {name: present.get(name, pa.nulls(table.num_rows)) for name in names}
        columns: dict[str, pa.Array] = {}
        faults = dict(records.faults)
        for name, cells in (used | self._read_text(records, used, expected)).items():
            if name == label:
                fitted, wanted = self._fit_label(cells, encoding, records)
            elif name in self._weight:
                is_bad = bad_weights(cells) & (is_present(columns[label]) | bool(self._job.labels))
                fitted, wanted = _fit_numbers(cells)._replace(misfits=np.flatnonzero(is_bad)), "a weight of 0 or more"
            elif name == self._settings.exposure:
                fitted, wanted = self._fit_exposure(cells, columns[label]), "a possible exposure"
            else:
                fitted, wanted = self._fit_feature(name, cells, known.get(name), records)
            columns[name] = fitted.cells
            for row in fitted.misfits.tolist():
                shown = quoted(str(cells[row].as_py())[:_SHOWN_CHARACTERS])
                fault = f"column {quoted(name)} holds {shown}, which is not {wanted}"
                faults.setdefault(int(records.places[row]), fault)
        kept = {name: self._kept(name, present.get(name), records) for name in self._job.keep}
        typed, places = pa.table(columns | ids), records.places
        if len(faults) > len(records.faults):
            is_good = ~np.isin(places, list(faults))
            typed, places = typed.filter(is_good), places[is_good]
            kept = {name: cells.filter(is_good) for name, cells in kept.items()}
        return TypedRows(typed, kept, places, faults, notices)

    def _examined(self, records: Records, known: Collection[str]) -> tuple[Records, list[Notice]]:
        """Reads typed text as a table's would be read. Also finds the new columns that are free text."""
        table, settings = records.table, self._settings
        named = {settings.label, settings.id, *settings.categorical, *settings.ignore, *records.partition_keys, *known}
        named |= set(settings.text)
        for at, field in enumerate(() if records.is_text else table.schema):
            if is_bytes(field.type):
                cells = to_text(table[at]) if field.name in named else decoded_if_text(plain(table[at]))
                table = table.set_column(at, field.name, cells)
        text = [field.name for field in table.schema if field.type == pa.string() and field.name not in named]
        for name, reading in readings_of(table, [] if records.is_text else text, settings).items():
            if name not in self._job.keep:
                table = table.set_column(
                    table.schema.get_field_index(name), name, reading.conformed(plain(table[name]))
                )
        return dataclasses.replace(records, table=table), free_text(
            {name: records.table[name] for name in text if records.table[name].type == pa.string()}, settings
        )

    def _expected_by(self, encoding: Encoding | None) -> Expected:
        if encoding is not self._encoding:
            self._encoding, self._expected = encoding, Expected.of(self._settings, encoding)
        return self._expected

    def _read_text(self, records: Records, used: dict[str, pa.Array], expected: Expected) -> dict[str, pa.Array]:
        """The columns of text, as the other commands read them."""
        text = {name: cells for name, cells in used.items() if cells.type == pa.string()}
        if not records.is_text or not text:
            return {}
        read = read_text(text, expected)
        for ambiguity in read.ambiguities:
            if records.header is not None:
                raise UnreadableError(ambiguity)
            self._notes.once(ambiguity)
        for fact in read.facts:
            self._notes.once(f"Detected {fact}.")
        # A column of names keeps its type for the whole stream, which a few rows cannot decide.
        return {
            name: cells
            for name, cells in read.columns.items()
            if name not in self._settings.categorical or cells.type == pa.string()
        }

    def _features(self, records: Records, status: Status, has_model: bool) -> tuple[Sequence[str], list[Notice]]:
        settings, fields = self._settings, {field.name: field for field in records.table.schema}
        fields |= {name: pa.field(name, pa.null()) for name in records.header or () if name not in fields}
        named = [name for names in named_columns(settings).values() for name in names if name != settings.label]
        if records.header is not None and not has_model:
            for name in self._job.keep:
                if name not in fields:
                    raise InputError(
                        f"The input has no column {quoted(name)} named in --keep. {suggestion(name, fields)}"
                    )
            named = []
        elif fields:
            for name in [*self._job.keep, *(() if has_model else named)]:
                if name not in fields:
                    self._notes.once(f"These rows have no column {quoted(name)}. {suggestion(name, fields)}")
        padded = fields | {name: pa.field(name, pa.null()) for name in (settings.label, *named) if name not in fields}
        chosen, notices = choose_features(padded, settings, records.partition_keys)
        if not has_model or (status.is_warming_up and records.header is None):
            return list(dict.fromkeys([*status.features, *chosen])), notices
        for name in sorted({*chosen} - {*status.features, *self._job.keep})[:10]:
            self._notes.once(f"Passing over column {quoted(name)}, which the model does not learn from.")
        return status.features, []

    def _fit_label(self, cells: pa.Array, encoding: Encoding | None, records: Records) -> tuple[Fitted, str]:
        """Also says what a cell that does not fit should have been."""
        name = self._settings.label
        if self._settings.task == "regression":
            fitted, power = _fit_numbers(cells), self._settings.variance_power
            (outside,) = outside_loss(numbers_in(fitted.cells)[0], power).nonzero()
            wanted = f"a number that loss={self._settings.loss} can learn" if power else "a number"
            return fitted._replace(misfits=np.union1d(fitted.misfits, outside)), wanted
        if encoding:
            return encoding.label.fit(cells), f"of the type {encoding.label.type}"
        return self._fit_feature(name, Classes(name).conformed(cells), None, records)

    def _fit_exposure(self, cells: pa.Array, labels: pa.Array) -> Fitted:
        """A row that is only scored may lack it. One whose label is not 0 must have some, as must one that waits."""
        exposures, targets = numbers_in(cells)[0], numbers_in(labels)[0]
        is_bad = bad_weights(cells) & (is_present(cells) | is_present(labels) | bool(self._job.labels))
        is_bad |= (exposures == 0) & ((np.abs(targets) > 0) | bool(self._job.labels))
        return _fit_numbers(cells)._replace(misfits=np.flatnonzero(is_bad))

    def _fit_feature(self, name: str, cells: pa.Array, column: Column | None, records: Records) -> tuple[Fitted, str]:
        found = Kind.EMPTY if is_blank(cells) else kind_of(cells.type)
        kind = column.kind if column else found or Kind.CATEGORY
        is_text = found is Kind.CATEGORY and (records.is_text or name in records.partition_keys)
        if is_text and not column and name not in (*self._settings.categorical, *self._settings.text):
            kind = likeliest_kind(cells)
        if not (column and column.is_categorical) or found in (None, Kind.EMPTY):
            return fit(pa.nulls(len(cells)) if found is Kind.EMPTY else cells, kind), f"a {kind}"
        # Between numbers and text, `1.0` is the category `1`, and 1234 may be `01234`.
        is_respelled = (found is Kind.CATEGORY) != (column.source_kind is Kind.CATEGORY)
        return Fitted(plain(column.conformed(cells)) if is_respelled else cells), f"a {kind}"

    def _kept(self, name: str, cells: pa.Array | None, records: Records) -> pa.Array:
        """A kept column never makes a dead letter. It keeps one type from file to file for as long as it can."""
        so_far = self._kept_types.get(name, pa.null())
        if cells is None or cells.null_count == len(cells):
            return pa.nulls(records.table.num_rows, so_far)
        if records.header is None and cells.type == pa.string():
            cells = unmarked(cells)
        if records.is_text and records.header is not None:
            cells = spellings.narrowest(cells, so_far)
        elif cells.type != so_far != pa.null() and records.is_text and kind_of(cells.type):
            fitted = fit_type(cells, so_far)
            cells = cells if len(fitted.misfits) else fitted.cells
        self._kept_types[name] = cells.type
        return cells


def _respelled(records: Records, expected: Expected) -> Records:
    """With the model's names for columns that the records spell in another case."""
    names = records.table.schema.names
    if (spelled := expected.aligned(names)) == names:
        return records
    header = records.header and expected.aligned(records.header)
    return dataclasses.replace(records, table=records.table.rename_columns(spelled), header=header)


def _fit_numbers(cells: pa.Array) -> Fitted:
    numbers, is_bad = numbers_in(cells)
    return Fitted(pa.array(numbers, from_pandas=True), np.flatnonzero(is_bad))
