"""Reads some rows of text as a table's file would be read, for a stream, which never has all of its rows."""

from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from incdt_schemas.columns.spellings import Spelling
from incdt_schemas.columns.values import Kind
from incdt_schemas.sources.expected import Expected
from incdt_schemas.sources.text.evidence import TextColumn
from incdt_schemas.sources.text.inference import FileEvidence, infer_types


class ReadRows(NamedTuple):
    # A column with a cell that does not fit stays text, so that the caller can set only that row aside.
    columns: dict[str, pa.Array]
    ambiguities: list[str]
    facts: list[str]


def read_text(cells: Mapping[str, pa.Array], expected: Expected) -> ReadRows:
    columns = {name: TextColumn(name, expected) for name in cells}
    parsed = {name: column.observe(cells[name]) for name, column in columns.items()}
    evidence = FileEvidence("the stream", columns={name: column.evidence for name, column in columns.items()})
    (inferred,) = infer_types([evidence], expected)
    is_comma = expected.settings.decimal == "comma" or "decimal commas" in inferred.facts
    read, ambiguities = {}, []
    for name, choice in inferred.types.items():
        values = parsed[name].get(choice.spelling)
        read[name] = columns[name].values(cells[name], choice) if values is None else values
        if name in inferred.faults and columns[name].evidence.fitting[0] is not Spelling.TEXT:
            ambiguities.append(inferred.faults[name])
        elif choice.spelling is Spelling.TEXT and is_comma and expected.kinds.get(name) is Kind.NUMBER:
            read[name] = _with_points(read[name])
    return ReadRows(read, ambiguities, inferred.described())


def _with_points(cells: pa.Array) -> pa.Array:
    """Cell by cell, 1.234 would pass for a little over one."""
    has_comma_form = pc.match_substring_regex(cells, r"^[-+]?([0-9]+|[1-9][0-9]{0,2}(\.[0-9]{3})+)(,[0-9]+)?$")
    return pc.if_else(has_comma_form, pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", "."), cells)
