"""Kafka messages in a schema registry's Avro, in the Arrow types that Parquet would give their values."""

import collections
import contextlib
import dataclasses
import json
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from incdt_core.training.streams.sources.inbox import joined_rows
from incdt_core.training.streams.sources.interface import Records
from incdt_schemas.arrays import Array
from incdt_schemas.columns.spellings import typed_or_text
from incdt_schemas.columns.values import to_text
from incdt_schemas.errors import InputError

try:
    from confluent_kafka.schema_registry import SchemaRegistryClient, SchemaRegistryError
    from confluent_kafka.schema_registry.avro import AvroDeserializer
except ImportError as error:
    raise InputError("Avro needs more packages. Install them with `pip install 'confluent-kafka[avro]'`.") from error

# A zero, and then the schema's id.
_FRAME_BYTES = 5
_NO_SUCH_SCHEMA = 40403
_TYPES = {
    "float": pa.float32(),
    "timestamp-nanos": pa.timestamp("ns", "UTC"),
    "local-timestamp-nanos": pa.timestamp("ns"),
}


class AvroMessages:
    def __init__(self, settings: Mapping[str, str], wait: Callable[[str], None]) -> None:
        """`wait` is called with the cause of an outage, before each new attempt."""
        numbers = {key: int(value) for key, value in settings.items() if value.isdecimal() and _is_number(key)}
        try:
            self._registry = SchemaRegistryClient({"max.retries": 0, "timeout": 10, **settings, **numbers})
        except (ValueError, TypeError, OSError) as error:
            # Without its text, which may hold a password.
            raise InputError(
                f"The schema registry's client refuses its settings ({type(error).__name__}). "
                "Check the schema.registry lines of --kafka-config."
            ) from None
        self._deserializer, self._wait = AvroDeserializer(self._registry), wait
        # By a message's first bytes, why its schema cannot be used.
        self._faults: dict[bytes, str | None] = {}
        self._types: dict[bytes, dict[str, pa.DataType]] = {}

    def records(self, messages: Sequence[bytes | None], sources: pa.Array, positions: Array) -> Records:
        """Messages that are not Avro are read as JSON."""
        decoded, faults = self._decoded(messages)
        others = [None if place in decoded or place in faults else each for place, each in enumerate(messages)]
        records = Records.of_json(pa.array(others, pa.binary()), sources, positions)
        by_frame = collections.defaultdict(list)
        for place in decoded:
            by_frame[(messages[place] or b"")[:_FRAME_BYTES]].append(place)
        tables = [_table_of([decoded[place] for place in own], self._types[frame]) for frame, own in by_frame.items()]
        places = np.concatenate([records.places, *by_frame.values()]).astype(np.int64)

        def content(place: int) -> str:
            if place in decoded:
                return json.dumps(decoded[place], default=_as_text)
            return (messages[place] or b"").decode(errors="backslashreplace")

        return dataclasses.replace(
            records,
            table=joined_rows([records.table, *tables]).take(np.argsort(places)) if tables else records.table,
            places=np.sort(places),
            content=content,
            faults=records.faults | faults,
            size=sum(len(each or b"") for each in messages),
            is_text=bool(len(records.places)),
        )

    def _decoded(self, messages: Sequence[bytes | None]) -> tuple[dict[int, dict[str, Any]], dict[int, str]]:
        """By place: the records, and why others cannot be read."""
        decoded, faults = {}, {}
        for place, message in enumerate(messages):
            if not message or message[0] or len(message) <= _FRAME_BYTES:
                continue
            if (frame := message[:_FRAME_BYTES]) not in self._faults:
                self._faults[frame] = self._fetch(frame)
            if fault := self._faults[frame]:
                faults[place] = fault
                continue
            try:
                record = self._deserializer(message)
            except (OSError, MemoryError):
                raise
            except Exception as error:
                # The schema is at hand, so the message is at fault. Damage raises errors of many classes.
                faults[place] = f"it does not fit its Avro schema ({type(error).__name__})"
                continue
            if isinstance(record, dict) and record:
                decoded[place] = record
            else:
                faults[place] = "it is Avro, but not a record with fields"
        return decoded, faults

    def _fetch(self, frame: bytes) -> str | None:
        """Fills the client's cache. An outage is outlasted, since it must never make a dead letter."""
        schema_id = int.from_bytes(frame[1:])
        while True:
            try:
                schema = self._registry.get_schema(schema_id)
                self._fetch_references(schema)
            except SchemaRegistryError as error:
                if error.error_code == _NO_SUCH_SCHEMA:
                    return f"the registry has no schema {schema_id}"
                if 400 <= error.http_status_code < 500 and error.http_status_code not in (408, 429):
                    raise InputError(
                        f"The schema registry answers with status {error.http_status_code}. "
                        "Check its address and the login in --kafka-config."
                    ) from None
                self._wait(f"status {error.http_status_code}")
            except Exception as error:
                # The client lets through the errors of whichever HTTP library it has found.
                self._wait(type(error).__name__)
            else:
                self._types[frame] = _declared_types(schema.schema_str or "")
                return None if schema.schema_type in (None, "AVRO") else f"its schema is {schema.schema_type}, not Avro"

    def _fetch_references(self, schema: Any) -> None:
        for reference in schema.references or ():
            self._fetch_references(self._registry.get_version(reference.subject, reference.version, True).schema)


def _is_number(key: str) -> bool:
    return key.startswith(("cache.", "retries.")) or key in ("timeout", "max.retries")


def _declared_types(schema_text: str) -> dict[str, pa.DataType]:
    """For the fields whose Python values do not show their type."""
    with contextlib.suppress(ValueError, KeyError, TypeError):
        declared = {}
        for field in json.loads(schema_text)["fields"]:
            union = field["type"] if isinstance(field["type"], list) else [field["type"]]
            names = [each.get("logicalType", each["type"]) if isinstance(each, dict) else each for each in union]
            if len(held := [name for name in names if name != "null"]) == 1 and str(held[0]) in _TYPES:
                declared[field["name"]] = _TYPES[str(held[0])]
        return declared
    return {}


def _table_of(records: list[dict[str, Any]], types: Mapping[str, pa.DataType]) -> pa.Table:
    names = dict.fromkeys(name for record in records for name in record)
    return pa.table({name: _cells([record.get(name) for record in records], types.get(name)) for name in names})


def _cells(values: list[Any], arrow_type: pa.DataType | None) -> pa.Array:
    types = set(map(type, values)) - {type(None)}
    if any(issubclass(each, dict | list | tuple) for each in types):
        # No model reads such a column, so only its being nested matters.
        return pa.nulls(len(values), pa.list_(pa.string()))
    if len(types) == 1 and uuid.UUID not in types:
        with contextlib.suppress(pa.ArrowException, OverflowError):
            return pa.array(values, arrow_type)
    return typed_or_text(values, _as_text)


def _as_text(value: Any) -> str:
    if isinstance(value, bytes):
        return to_text(pa.array([value]))[0].as_py()
    return json.dumps(value) if isinstance(value, bool) else str(value)
