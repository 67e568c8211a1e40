"""One schema from the schemas of a table's files."""

import collections
from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from incdt_schemas.columns.declared import DECLARED_KEY, declared_in, declaring
from incdt_schemas.columns.extensions import is_period
from incdt_schemas.columns.values import Kind, has_names, is_bytes, kind_of, plain_type, to_text
from incdt_schemas.errors import quoted
from incdt_schemas.limits import MOST_NESTING, check_columns
from incdt_schemas.sources.expected import Expected


class FileSchema(NamedTuple):
    path: str
    schema: pa.Schema
    may_lack_columns: bool


class Unified(NamedTuple):
    fields: dict[str, pa.Field]
    conflicts: dict[str, str]
    # By column, the files that lack it although others have it.
    lacking: dict[str, list[str]]
    # Text columns in which 1, 1.0 and "1" are one name.
    mixed: set[str]
    # For each file: its own spelling of the table's names, where that differs, and None for a column that it lacks.
    stored_names: list[dict[str, str | None]]
    # By column: the kinds that the files and the model give it.
    kinds: dict[str, set[Kind | None]]


def unify(schemas: list[FileSchema], expected: Expected) -> Unified:
    unified = Unified({}, {}, {}, set(), [], {})
    fields, conflicts = unified.fields, unified.conflicts
    typed_by: dict[str, str] = {}
    declared: dict[str, dict[str, None]] = collections.defaultdict(dict)
    # Most files of a table are alike.
    keys = [(_signature(file.schema), file.may_lack_columns) for file in schemas]
    distinct = dict(zip(reversed(keys), reversed(schemas), strict=True))
    names_by_key = {}
    for key in dict.fromkeys(keys):
        path, schema, _ = distinct[key]
        names = names_by_key[key] = expected.aligned(schema.names, fields)
        for name, field in zip(names, schema, strict=True):
            arrow_type = plain_type(field.type)
            if is_period(field.type) and expected.kinds.get(name) is Kind.NUMBER:
                # The first release learnt periods by their ordinal numbers.
                arrow_type = field.type.storage_type
            if name in expected.copied and field.type in (pa.uuid(), pa.json_()):
                arrow_type = field.type
            if _is_too_deep(arrow_type):
                arrow_type = pa.binary()
                conflicts[name] = (
                    f"Column {quoted(name)} of {path} is nested past the limit of {MOST_NESTING} levels. Leave it out."
                )
            unified.kinds.setdefault(name, {expected.kinds.get(name, Kind.EMPTY)}).add(kind_of(arrow_type))
            known = fields.setdefault(name, pa.field(name, pa.null()))
            common = _common_type(known.type, arrow_type)
            if common is None and name in expected.named and has_names(known.type) and has_names(arrow_type):
                common = pa.string()
                unified.mixed.add(name)
            if common is None:
                conflicts[name] = (
                    f"The files' schemas conflict: column {quoted(name)} is {known.type} in {typed_by[name]} "
                    f"but {arrow_type} in {path}. Give it one type, or name it in --categorical or --ignore."
                )
            elif common != known.type:
                fields[name], typed_by[name] = known.with_type(common), path
            if field.metadata and DECLARED_KEY in field.metadata:
                declared[name] |= dict.fromkeys(declared_in(field))
        check_columns(len(fields), path)
    for name, values in declared.items():
        fields[name] = fields[name].with_metadata(declaring(values))
    features = [name for name in expected.kinds if name not in expected.named]
    if all(file.may_lack_columns for file in schemas) and any(name in fields for name in features):
        fields |= {name: pa.field(name, pa.null()) for name in features if name not in fields}
    fields |= {name: pa.field(name, pa.null()) for name in sorted(expected.dropped) if name not in fields}
    stored = {key: _stored_names(distinct[key], names, fields, conflicts) for key, names in names_by_key.items()}
    unified.stored_names.extend(stored[key] for key in keys)
    for file, own_names in zip(schemas, unified.stored_names, strict=True):
        for name, own in own_names.items():
            if own is None and not (
                file.may_lack_columns or name in expected.dropped or types.is_null(fields[name].type)
            ):
                unified.lacking.setdefault(name, []).append(file.path)
    return unified


def _signature(schema: pa.Schema) -> str:
    return schema.to_string(truncate_metadata=False, show_schema_metadata=False, element_size_limit=1 << 30)


def as_names(cells: pa.Array) -> pa.Array:
    encoded = to_text(cells).dictionary_encode()
    names = pc.replace_substring_regex(encoded.dictionary, r"^(-?[0-9]+)\.0+$", r"\1")
    lower = pc.ascii_lower(names)
    return pc.if_else(pc.is_in(lower, pa.array(["true", "false"])), lower, names).take(encoded.indices)


def _stored_names(
    file: FileSchema, names: list[str], fields: Mapping[str, pa.Field], conflicts: dict[str, str]
) -> dict[str, str | None]:
    stored: dict[str, str | None] = {
        name: own for name, own in zip(names, file.schema.names, strict=True) if name != own
    }
    occurrences = collections.Counter(names)
    for name in fields:
        if occurrences[name] > 1:
            conflicts[name] = f"{file.path} has two columns named {quoted(name)}. Rename one, or leave them out."
        elif not occurrences[name]:
            stored[name] = None
    return stored


def _is_too_deep(arrow_type: pa.DataType) -> bool:
    level = [arrow_type]
    for _ in range(MOST_NESTING + 1):
        if not (level := [each.field(at).type for each in level for at in range(each.num_fields)]):
            return False
    return True


def _common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType | None:
    if first == second or types.is_null(second):
        return first
    if types.is_null(first):
        return second
    both = (first, second)
    if all(either == pa.string() or is_bytes(either) for either in both):
        return pa.string() if pa.string() in both else pa.binary()
    if all(map(types.is_signed_integer, both)) or all(map(types.is_unsigned_integer, both)):
        return max(both, key=lambda either: either.bit_width)
    if all(map(types.is_duration, both)):
        return pa.duration("us")
    if all(map(types.is_time, both)):
        return pa.time64("us")
    kinds = {kind_of(first), kind_of(second)}
    # A text file gives times of day and durations as seconds.
    if kinds <= {Kind.NUMBER, Kind.BOOLEAN} and (pa.float64() in both or not any(map(types.is_temporal, both))):
        whole = all(either == pa.bool_() or (types.is_integer(either) and either != pa.uint64()) for either in both)
        return pa.int64() if whole else pa.float64()
    return pa.timestamp("us", "UTC") if kinds <= {Kind.DATE, Kind.TIMESTAMP} else None
