"""Keeps the type of a column with no value, which its writer had to guess, from deciding anything."""

from collections.abc import Collection, Sequence

import pyarrow as pa

from incdt_schemas.columns.values import Kind, is_blank, kind_of
from incdt_schemas.sources.expected import Expected
from incdt_schemas.sources.registry import source_of
from incdt_schemas.sources.source import Part, Selection
from incdt_schemas.sources.unifying import FileSchema, Unified, unify

_BATCH_ROWS = 10_000


def unify_filled(
    parts: Sequence[Part], row_groups: Sequence[Sequence[int]], schemas: list[FileSchema], expected: Expected
) -> Unified:
    """Cells are read only for a column on whose kind the files disagree, with each other or with the model."""
    unified = unify(schemas, expected)
    disputed = {name for name, kinds in unified.kinds.items() if len(kinds - {Kind.EMPTY}) > 1} - expected.dropped
    if not disputed:
        return unified
    blanks = []
    retyped = []
    for part, groups, file, stored in zip(parts, row_groups, schemas, unified.stored_names, strict=True):
        # A name that is absent, or there twice, has no position.
        places = {name: file.schema.get_field_index(stored.get(name, name) or "") for name in disputed}
        fields = {name: file.schema.field(at) for name, at in places.items() if at >= 0}
        typed = {field.name: name for name, field in fields.items() if kind_of(field.type) not in (None, Kind.EMPTY)}
        blank = _blank_among(typed, part, groups)
        blanks.append(dict.fromkeys(typed[own] for own in blank))
        schema = pa.schema(field.with_type(pa.null()) if field.name in blank else field for field in file.schema)
        retyped.append(file._replace(schema=schema))
    unified = unify(retyped, expected)
    return unified._replace(stored_names=[own | blank for own, blank in zip(unified.stored_names, blanks, strict=True)])


def _blank_among(names: Collection[str], part: Part, row_groups: Sequence[int]) -> set[str]:
    blank = set(names)
    start = 0
    # The first rows rule most columns out, so that only the others are read to the end.
    for stop in (min(_BATCH_ROWS, sum(row_groups)), sum(row_groups)):
        if blank and start < stop:
            for _, batch in source_of(part).read(
                part, Selection(row_groups, [range(start, stop)], [*blank]), _BATCH_ROWS
            ):
                blank = {name for name in blank if is_blank(batch[name])}
        start = stop
    return blank
