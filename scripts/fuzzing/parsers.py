"""The targets that read text."""

import json
import random
from pathlib import Path
from unittest import mock

import pyarrow as pa

from fuzzing.mutation import mutated, resaved
from incdt_schemas.columns import conforming
from incdt_schemas.columns.values import Kind, kind_of, to_numbers, to_text
from incdt_schemas.records.settings import ReadSettings
from incdt_schemas.sources.expected import Expected
from incdt_schemas.sources.partitions import parse_where, partition_of
from incdt_schemas.sources.text import json_lines, lines
from incdt_schemas.sources.text.delimited import DelimitedFile
from support.reading import read

_CELLS = (
    ("1", "-7", "007", "0x1F", "9223372036854775808", "+3"),
    ("1.234", "1,234", "0,5", "1.234,5", "1e999", "(5)", "5%", "$1", "\uff15", "-inf", "1 000"),
    ("true", "FALSE", "yes", "N", "0"),
    ("2024-01-31", "01/02/2024", "31.12.99", "7 Sept 0001", "Feb 29, 2023", "9999/12/31"),
    ("2024-01-31 10:00:00", "2024-01-31T10:00Z", "2024-01-31T10", "1/2/2024 1:00:59.1234567 PM", "1/2/24 0:00 -99"),
    ("DE", "Köln", "e\u0301", 'a "b"', "a\nb", " x ", "Total", "\u2019"),
)
_GAPS = ("", " ", "NA", "?", "NULL", "-", "#N/A")
_TOKENS = (*(cell for cells in _CELLS for cell in cells), *_GAPS)
_NAMES = ("a", "A", "b", "c d", "c_d", "", "a_2", "column_2", "é", "a.b")
_OVERRIDES = {
    "delimiter": (",", ";", "tab", "space", "a"),
    "encoding": ("cp1251", "shift_jis", "utf8"),
    "header_line": (0, 1, 2, 40),
    "decimal": ("point", "comma"),
    "date_order": ("dmy", "mdy"),
    "missing": ("", "1,DE"),
}
_ARFF = r"""% A comment
@relation 'a table'
@attribute size numeric
@attribute 'the kind' {a, 'b c', "d\u00e9"}
@attribute note string
@attribute seen date "yyyy-MM-dd HH:mm"
@data
1.5,a,x,"2024-01-31 10:00"
?,'b c','it\'s',?
{0 2, 1 "d\u00e9"}
3,a,y,? {1}
"""
_ARFF_TOKENS = (
    "@data\n",
    "@attribute x ",
    "date ",
    "relational",
    "\\u",
    "\\ud800",
    "{}",
    "{9 1}",
    "EEE",
    "z",
    "D",
    "X",
)
_NAMES_FILE = "yes, no. | classes\nage: continuous.\nkind: a, b\\,c,\n d.\nid: ignore.\ncode: discrete 3.\n"
_DATA_FILE = "1.5, a, 7, x, yes.\n?, b\\,c, 8, y, no | note\n2,d,9,?,no\n"
_NAMES_TOKENS = ("continuous", "ignore", "label", "discrete 9", "class:", "[ordered] ", ":= ", "kind.\n", ". ")


def _rows(chance: random.Random) -> tuple[list[str], list[list[str]]]:
    pools = [
        [*chance.sample(chance.choice(_CELLS), chance.randint(1, 3)), *chance.sample(_GAPS, chance.randint(0, 1))]
        for _ in range(chance.randint(1, 4))
    ]
    rows = [[chance.choice(pool) for pool in pools] for _ in range(chance.choice([1, 3, 8, 24]))]
    return chance.choices(_NAMES, k=len(pools)), rows


def _expected(chance: random.Random) -> Expected:
    given = {key: chance.choice(values) for key, values in _OVERRIDES.items() if chance.random() < 0.08}
    kinds = {name: chance.choice(list(Kind)) for name in chance.sample(_NAMES, chance.choice([0, 0, 5]))}
    categories = {name: tuple(chance.sample(_TOKENS, 3)) for name in kinds}
    return Expected(ReadSettings.parse(given), kinds=kinds, categories=categories, named=frozenset("b"))


class _Files:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.last_input: object = None

    def read(self, chance: random.Random, contents: dict[str, bytes], expected: Expected) -> None:
        self.last_input = contents, expected
        for name, content in contents.items():
            (self.folder / name).write_bytes(content)
        # Small blocks put their ends inside the few rows that there are.
        with mock.patch.object(lines, "BLOCK_BYTES", chance.choice([64, 1 << 16, 1 << 16])):
            table = read(*(self.folder / name for name in contents), expected=expected).table
        table.validate(full=True)
        for cells in table.columns:
            if kind := kind_of(cells.type):
                (to_text if kind is Kind.CATEGORY else to_numbers)(cells)


def _fit_as_a_stream_does(chance: random.Random, table: pa.Table) -> None:
    for cells in table.columns[:2]:
        conforming.fit(cells, chance.choice([Kind.NUMBER, Kind.BOOLEAN, Kind.DATE, Kind.TIMESTAMP, Kind.CATEGORY]))


class Delimited(_Files):
    def run(self, chance: random.Random) -> None:
        delimiter, (names, rows) = chance.choice(",;\t|"), _rows(chance)

        def line(cells: list[str]) -> str:
            quoted = (
                '"' + cell.replace('"', '""') + '"' if {*cell} & {delimiter, "\n", '"'} else cell for cell in cells
            )
            return delimiter.join(quoted) + "\n"

        above = chance.choice(["", "", "", "Title\n\n", f"sep={delimiter}\n", f"# a{delimiter}b\n"])
        text, expected = (above + "".join(map(line, [names, *rows]))).encode(), _expected(chance)
        contents = {
            f"{n}.csv": resaved(chance, mutated(chance, text, _TOKENS)) for n in range(chance.choice([1, 1, 2]))
        }
        if chance.random() < 0.85:
            self.read(chance, contents, expected)
            return
        self.last_input = contents, expected
        (self.folder / "0.csv").write_bytes(contents["0.csv"])
        list(DelimitedFile(str(self.folder / "0.csv"), expected.settings, is_lenient=True).records())
        _fit_as_a_stream_does(chance, pa.table({"cells": [row[0] for row in rows]}))


class JsonLines(_Files):
    def run(self, chance: random.Random) -> None:
        names, rows = _rows(chance)
        others = [None, 1, 2.5, 10**30, True, float("nan"), [], [1, "a"], {"x": {"y": 1}}, {}, "\ud800"]
        typed = {name: chance.sample(others, chance.randint(1, 2)) for name in chance.sample(_NAMES, 2)}
        records = (
            dict(zip(names, row, strict=True))
            | {name: chance.choice(pool) for name, pool in typed.items() if chance.random() < 0.7}
            for row in rows
        )
        text = "".join(json.dumps(record) + "\n" for record in records).encode()
        if chance.random() < 0.6:
            text = mutated(chance, text, [*_TOKENS, "null", '"a":1,', "{}\n", "\\u0000", "[[", "}{", "// c\n"])
        if chance.random() < 0.8:
            self.read(chance, {"t.jsonl": resaved(chance, text)}, _expected(chance))
            return
        self.last_input = text
        _fit_as_a_stream_does(chance, json_lines.parse(pa.array(text.split(b"\n"), pa.binary())).table)


class Arff(_Files):
    def run(self, chance: random.Random) -> None:
        # Without its odd rows, a file takes Arrow's path.
        text = _ARFF if chance.random() < 0.6 else _ARFF.partition("?,'b")[0] + "2,a,y,?\n" * 5
        content = resaved(chance, mutated(chance, text.encode(), [*_ARFF_TOKENS, *_TOKENS[:17]]))
        self.read(chance, {"t.arff": content}, Expected())


class Names(_Files):
    def run(self, chance: random.Random) -> None:
        rows = _DATA_FILE if chance.random() < 0.6 else _DATA_FILE.replace("b\\,c", "a")
        contents = {"t.names": _NAMES_FILE.encode(), "t.data": rows.encode()}
        for name in chance.sample(list(contents), chance.choice([1, 1, 2])):
            contents[name] = resaved(chance, mutated(chance, contents[name], [*_NAMES_TOKENS, *_TOKENS[:17]]))
        self.read(chance, contents, Expected())


class Where(_Files):
    def run(self, chance: random.Random) -> None:
        tokens = [">=", "!=", "==", "<", " and ", "AND", " or ", "month", "1e5", "9" * 400, "%2F", "/", "=", "\u0663"]
        where, path = (
            mutated(chance, text, tokens).decode(errors="surrogateescape")
            for text in (b"month>=2026-01 and shop != '7', n<2.5", b"/t/month=2026-02/shop=8/n=1/part.parquet")
        )
        self.last_input = where, path
        for condition in parse_where(where):
            condition.holds(partition_of(path))
