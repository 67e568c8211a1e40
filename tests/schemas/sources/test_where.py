import pytest

from incdt_schemas import InputError
from incdt_schemas.columns.values import Kind
from incdt_schemas.sources.partitions import parse_where


def test_a_long_run_of_spaces_is_read_or_refused_without_hanging():
    spaces = "\r " * 50_000
    assert parse_where(f"{spaces}shop id{spaces}!={spaces}'7'{spaces}and a<1") == [
        ("shop id", "!=", "7"),
        ("a", "<", "1"),
    ]
    with pytest.raises(InputError, match="cannot be read"):
        parse_where(f"month>=2026-01,{spaces}")


@pytest.mark.parametrize(
    ("found", "where", "kind", "holds"),
    [
        ("2026-01-02 00:00:00", "at>=2026-01-02T00:00:00", None, True),
        ("2026-01-02 00:00:00", "at>2026-01-02", None, False),
        ("2026-1-10", "at>2026-01-09", None, True),
        ("20260102", "at>2026-01-03", None, False),
        ("2026-01", "at>=2026-01", None, True),
        ("9007199254740993", "at=9007199254740992", None, False),
        ("True", "at=true", None, True),
        ("10", "at>9", None, True),
        ("10", "at>9", Kind.CATEGORY, False),
        ("01", "at=1", Kind.CATEGORY, False),
        ("2026-01-02-05", "at='2026-01-02 06:00+01:00'", Kind.TIMESTAMP, True),
    ],
)
def test_a_partition_is_compared_by_its_type(found, where, kind, holds):
    assert parse_where(where)[0].holds({"at": found}, kind) is holds
