"""An ensemble's margin as a short walk through tables of numbers, for engines that cannot take its trees as CASE.

A row's cells become codes. A step looks up the code's bit in the split's mask, and moves to the left or right node.
"""

import abc
import base64
import json
import math
from collections.abc import Mapping

import numpy as np

from incdt_core.exports.dialects import Ansi
from incdt_core.exports.sql_conditions import ColumnSql, case
from incdt_core.models.ensemble import MOST_LEAVES, Ensemble
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import FIRST_CATEGORY_CODE, MISSING_CODE, MOST_CODES, RARE_CODE
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.values import Kind

# Six bytes for a leaf's value. A thousand trees then round a margin by about 1e-13 of the largest value.
_VALUE_BITS = 47


class TreeTables(abc.ABC):
    """For the trees of one output, which have at least one split."""

    def __init__(self, trees: Ensemble, encoding: Encoding, columns: Mapping[int, ColumnSql], dialect: Ansi) -> None:
        self._trees = trees
        self._dialect = dialect
        self._codes = []
        masks = [b""] * len(trees.leaf)
        for position in np.unique(trees.column).tolist():
            (splits,) = (trees.column == position).nonzero()
            code, codes = self._coded(encoding, position, columns[position], np.unique(trees.cut[splits]).tolist())
            sides = np.unpackbits(trees.right_codes[splits], axis=1, bitorder="little")[:, codes]
            for split, mask in zip(splits, np.packbits(sides, axis=1, bitorder="little"), strict=True):
                masks[split] = mask.tobytes()
            self._codes.append(code)
        self._walk = trees.walk(masks)

    def _coded(self, encoding: Encoding, position: int, cell: ColumnSql, cuts: list[int]) -> tuple[str, list[int]]:
        """The column's code in SQL, and the model's code for each of those. Only edges that are tested count."""
        column = encoding.columns[position]
        if column.is_categorical:
            named = range(column.code_count - FIRST_CATEGORY_CODE)
            choices = [(cell.among([at]), str(FIRST_CATEGORY_CODE + at)) for at in named]
            code = case([*choices, (cell.present(), str(RARE_CODE))], str(MISSING_CODE))
            return code, list(range(column.code_count))
        cuts = [cut for cut in cuts if cut <= len(column.edges)]
        edges = [column.edges[cut - 1] for cut in cuts]
        if edges and column.source_kind is Kind.NUMBER:
            choices = [(cell.present(), f"1 + {self._count_below(edges, cell.number)}")]
        else:
            choices = [(cell.compared(edge, is_above=False), str(1 + at)) for at, edge in enumerate(edges)]
            choices.append((cell.present(), str(1 + len(edges))))
        # Padded to one length, so that columns share their masks.
        codes = [MISSING_CODE, 1, *(cut + 1 for cut in cuts), *[MOST_CODES - 1] * (MOST_CODES - 2 - len(cuts))]
        return case(choices, str(MISSING_CODE)), codes

    @abc.abstractmethod
    def _count_below(self, edges: list[float], number: str) -> str: ...

    @abc.abstractmethod
    def summed(self) -> str:
        """The sum of the values of a row's leaves."""


class SparkTables(TreeTables):
    """Spark's parser runs out of memory on long lists, so each table is one string, which it reads once."""

    @staticmethod
    def _table(numbers: Array, element: str = "INT") -> str:
        return f"from_json('{json.dumps(numbers.ravel().tolist(), separators=(',', ':'))}', 'ARRAY<{element}>')"

    def _count_below(self, edges: list[float], number: str) -> str:
        return f"size(filter({self._table(np.array(edges), 'DOUBLE')}, edge -> edge < {number}))"

    def summed(self) -> str:
        table, (roots, splits, masks) = self._table, self._walk
        code = f"codes[{table(splits[:, 0])}[node]]"
        side = f"getbit({table(masks)}[{table(splits[:, 1])}[node] + shiftright({code}, 3)], {code} & 7)"
        step = f"(node, level) -> IF(node < 0, node,\n    {table(splits[:, 2:])}[2 * node + {side}])"
        trees = table(np.arange(len(roots)))
        leaf = f"aggregate(array_repeat(0, {table(self._trees.depths())}[tree]), {table(roots)}[tree], {step})"
        total = f"aggregate({trees}, 0D, (total, tree) -> total +\n    {table(self._trees.value, 'DOUBLE')}[~{leaf}])"
        codes = ",\n    ".join(self._codes)
        return f"transform(array(array(\n    {codes})), codes -> {total})[0]"


class BigQueryTables(TreeTables):
    """BigQuery limits a query's length, so each table is base64 text of whole numbers, in as few bytes as they need."""

    def _count_below(self, edges: list[float], number: str) -> str:
        listed = ", ".join(map(self._dialect.real, edges))
        return f"(SELECT COUNT(*) FROM UNNEST([{listed}]) AS edge WHERE edge < {number})"

    def summed(self) -> str:
        roots, splits, masks = self._walk
        unit = math.ldexp(1, max(math.frexp(np.abs(self._trees.value).max())[1] - _VALUE_BITS, -1000))
        fields = [f"[{', '.join(self._codes)}] AS codes"]

        def table(name: str, numbers: Array, position: str) -> str:
            lowest = int(numbers.min())
            width = max(math.ceil((int(numbers.max()) - lowest).bit_length() / 8), 1)
            packed = (numbers.astype("<i8").reshape(-1, 1) - lowest).view(np.uint8)[:, :width].tobytes()
            fields.append(f"TO_CODE_POINTS(FROM_BASE64('{base64.b64encode(packed).decode()}')) AS {name}")
            terms = (f"{256**at} * m.{name}[OFFSET({width} * ({position}) + {at})]" for at in range(width))
            return f"({lowest} + {' + '.join(terms)})"

        code = f"m.codes[OFFSET({table('columns', splits[:, 0], '{node}')})]"
        mask = table("masks", masks, f"{table('starts', splits[:, 1], '{node}')} + ({code} >> 3)")
        # A child is stored by its distance from the split, which takes fewer bytes. A leaf's stays negative.
        own = np.arange(len(splits))[:, np.newaxis]
        distances = splits[:, 2:] + np.where(splits[:, 2:] < 0, own - MOST_LEAVES, -own)
        distance = table("children", distances, f"2 * {{node}} + (({mask} >> ({code} & 7)) & 1)")
        child = f"{distance} + IF({distance} < 0, {MOST_LEAVES} - {{node}}, {{node}})"
        depth = self._trees.depth()
        value = table("leaves", np.rint(self._trees.value / unit), f"-1 - n{depth}")
        steps = (
            f"UNNEST([IF(n{level} < 0, n{level}, {child.format(node=f'n{level}')})]) AS n{level + 1}"
            for level in range(depth)
        )
        sources = [f"UNNEST([STRUCT({', '.join(fields)})]) AS m", f"UNNEST({roots.tolist()}) AS n0", *steps]
        joined = ",\n    ".join(sources)
        return f"(SELECT SUM(CAST({value} AS FLOAT64)) * {self._dialect.real(unit)} FROM\n    {joined})"


TREE_TABLES: dict[str, type[TreeTables]] = {"spark": SparkTables, "bigquery": BigQueryTables}
