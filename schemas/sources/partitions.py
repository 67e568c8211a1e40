"""Hive partitions: the `key=value` folders of a path, and the --where filter over them."""

import functools
import operator
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from incdt_schemas.columns.values import Kind
from incdt_schemas.errors import InputError, listing, quoted

Partition = dict[str, str | None]

_NULL = "__HIVE_DEFAULT_PARTITION__"
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}
_VALUE = r"""'[^']*'|"[^"]*"|[^\s,<>=!'"]+"""
# Possessive, since a long run of spaces could otherwise be divided in cubically many ways.
_CONDITION = re.compile(rf"\s*+([^<>=!,]++)({'|'.join(_COMPARISONS)})\s*+({_VALUE})\s*+(?:,|\band\b|\bAND\b|$)")
_NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")
# A year or a month stands for its first day.
_LOOSE_DATE = re.compile(r"([0-9]{4})(?:[-/]([0-9]{1,2})(?:[-/]([0-9]{1,2}))?)?")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")


class Condition(NamedTuple):
    key: str
    comparison: str
    value: str

    def holds(self, partition: Mapping[str, str | None], kind: Kind | None = None) -> bool:
        """`kind` is that of a lake's key. A folder's name has none, and is taken as the first that both sides fit."""
        found = partition.get(self.key)
        if found is None:
            return False
        if kind is not None and _value_of(self.value, kind) is None:
            raise InputError(
                f"--where compares {quoted(self.key)}, a {kind}, with {quoted(self.value)}. Write a {kind}."
            )
        kinds = (Kind.NUMBER, Kind.TIMESTAMP, Kind.BOOLEAN) if kind is None else (kind,)
        pairs = ((_value_of(found, each), _value_of(self.value, each)) for each in kinds)
        return _COMPARISONS[self.comparison](*next((pair for pair in pairs if None not in pair), (found, self.value)))


@functools.lru_cache(maxsize=4096)
def _value_of(text: str, kind: Kind) -> Any:
    """None where the text spells no such value."""
    if kind is Kind.NUMBER:
        return Decimal(text) if _NUMBER.fullmatch(text) else None
    if kind is Kind.BOOLEAN:
        return {"false": False, "true": True}.get(text.lower())
    if kind.family is not Kind.TIMESTAMP:
        return text
    if parts := _LOOSE_DATE.fullmatch(text):
        text = "-".join(f"{int(part or 1):02d}" for part in parts.groups())
    try:
        time = datetime.fromisoformat(text.removesuffix(" UTC"))
    except ValueError:
        return None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def partition_of(path: str) -> Partition:
    pairs = (folder.partition("=") for folder in path.split("/")[:-1])
    return {unquote(key): None if value == _NULL else unquote(value) for key, equals, value in pairs if key and equals}


def key_type(values: Iterable[str | None]) -> pa.DataType:
    return pa.int64() if all(value is None or _INTEGER.fullmatch(value) for value in values) else pa.string()


def parse_where(where: str) -> list[Condition]:
    conditions: list[Condition] = []
    position = 0
    while position < len(where) or not conditions:
        match = _CONDITION.match(where, position)
        if not match:
            raise InputError(
                f'--where {quoted(where)} cannot be read. Write conditions such as "month>=2026-01 and region=north".'
            )
        conditions.append(Condition(match[1].rstrip(), match[2], match[3].strip("'\"")))
        position = match.end()
    return conditions


def require_keys(conditions: Iterable[Condition], keys: Collection[str]) -> None:
    for condition in conditions:
        if condition.key not in keys:
            known = f"The partition keys are {listing(sorted(keys))}." if keys else "These inputs have none."
            raise InputError(f"--where selects key=value folders, and {quoted(condition.key)} is no such key. {known}")
