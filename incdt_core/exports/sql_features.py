"""Derived features in SQL: a subquery that adds a column for each. Label statistics are joined to it as text."""

from typing import Any

from incdt_core.exports.arithmetic import Operand
from incdt_core.exports.dialects import Ansi
from incdt_core.exports.sql_conditions import ROWS, feature_name
from incdt_core.models.model import Model
from incdt_schemas.columns.derived import words
from incdt_schemas.columns.derived.derivation import OF_DATES, OF_WORDS, Derivation
from incdt_schemas.columns.derived.keys import LARGEST_NUMBER, MISSING_NAME, joined_key
from incdt_schemas.columns.derived.label_statistics import WEIGHTS_A_UNIT, Counts
from incdt_schemas.columns.values import Kind
from incdt_schemas.errors import InputError, quoted


class FeatureSql:
    def __init__(self, model: Model, dialect: Ansi, table: str) -> None:
        self._encoding, self._dialect, self._table = model.encoding, dialect, table
        used = ((at, model.encoding.columns[at].derivation) for at in model.used_columns.tolist())
        self._derivations = {feature_name(position): derivation for position, derivation in used if derivation}
        # By their aliases, in an order in which each needs only earlier ones.
        self._joins: dict[str, str] = {}

    @property
    def names(self) -> list[str]:
        return list(self._derivations)

    def source(self) -> str:
        """What to select from in place of the table."""
        if not self._derivations:
            return self._table
        dialect = self._dialect
        added = ",\n".join(
            f"  CAST({self._value(derivation)} AS {dialect.double}) AS {dialect.identifier(name)}"
            for name, derivation in self._derivations.items()
        )
        source = "\n".join([f"FROM {self._table} AS {ROWS}", *self._joins.values()])
        return f"(SELECT\n  {ROWS}.*,\n{added}\n{source}{dialect.fence})"

    def _value(self, derivation: Derivation) -> str:
        dialect, statistics = self._dialect, self._encoding.statistics
        if derivation.is_arithmetic:
            read = dialect.seconds if derivation.transform in OF_DATES else dialect.number
            return derivation.calculated(
                [Operand(read(self._cell(name)), _applied) for name in derivation.sources],
                lambda number: number.mapped("FLOOR({})".format),
                lambda one, other: one / other.mapped("NULLIF({}, 0)".format),
            ).text
        if not (dialect.has_words if derivation.transform in OF_WORDS else dialect.has_md5):
            raise InputError(
                f"This model cannot be written as {dialect.name} SQL, which cannot work out {quoted(derivation.name)}. "
                f"Choose another --dialect, or train with --set derive=off."
            )
        assert statistics
        counts, output = statistics.counts_of(derivation), statistics.output_of(derivation)
        alias = f"s{statistics.counts.index(counts)}"
        if alias not in self._joins:
            self._joins[alias] = (self._join_of_words if counts.of_words else self._join_of_values)(counts, alias)
        return f"COALESCE({alias}.v{output}, {dialect.real(statistics.lookup(counts).values[-1, output])})"

    def _cell(self, name: str) -> str:
        return f"{ROWS}.{self._dialect.identifier(name)}"

    def _outputs(self, counts: Counts) -> list[int]:
        statistics = self._encoding.statistics
        assert statistics
        used = (each for each in self._derivations.values() if not each.is_arithmetic)
        return sorted({statistics.output_of(each) for each in used if statistics.counts_of(each) is counts})

    def _entries(self, counts: Counts, outputs: list[int]) -> str:
        """A SELECT of the key `k` and of each output. One long text is read far sooner than a list of VALUES."""
        statistics = self._encoding.statistics
        assert statistics
        dialect, lookup = self._dialect, statistics.lookup(counts)
        values = lookup.values[:, outputs]
        is_telling = (values[:-1] != values[-1]).any(axis=1)
        rows = zip(lookup.keys[is_telling].tolist(), (values[:-1][is_telling] + 0.0).tolist(), strict=True)
        listed = [":".join([str(key), *(repr(each).removesuffix(".0") for each in own)]) for key, own in rows]
        fields = [f"CAST({dialect.field('e', 0)} AS BIGINT) AS k"] + [
            f"CAST({dialect.field('e', 1 + place)} AS {dialect.double}) AS v{output}"
            for place, output in enumerate(outputs)
        ]
        # No value has a negative key.
        return (
            f"SELECT {', '.join(fields)}\n  FROM {dialect.items(','.join(listed) or '-1' + ':0' * len(outputs), 'e')}"
        )

    def _join_of_values(self, counts: Counts, alias: str) -> str:
        key = joined_key([Operand(self._key(name), _applied) for name in counts.sources]).text
        return f"LEFT JOIN ({self._entries(counts, self._outputs(counts))}) AS {alias} ON {alias}.k = {key}"

    def _key(self, name: str) -> str:
        """Each distinct value is hashed once."""
        dialect, alias = self._dialect, f"k{list(self._encoding.inputs).index(name)}"
        cell = f"COALESCE({self._text(name)}, {dialect.text(MISSING_NAME)})"
        distinct = f"(SELECT DISTINCT {cell} AS cell FROM {self._table} AS {ROWS}) AS {ROWS}"
        hashed = f"(SELECT cell, {dialect.md5('cell')} AS digest FROM {distinct}) AS {ROWS}"
        keyed = f"SELECT cell, {dialect.key('digest')} AS k\n  FROM {hashed}"
        self._joins.setdefault(alias, f"LEFT JOIN ({keyed}) AS {alias} ON {alias}.cell = {cell}")
        return f"{alias}.k"

    def _text(self, name: str) -> str:
        dialect, column, cell = self._dialect, self._encoding.inputs[name], self._cell(name)
        if column.source_kind is not Kind.NUMBER:
            return f"CAST({cell} AS {dialect.string})"
        number = dialect.number(cell)
        digits = f"CAST(CAST({cell if column.is_categorical else number} AS BIGINT) AS {dialect.string})"
        return (
            f"CASE WHEN ABS({number}) < {dialect.real(LARGEST_NUMBER)} AND {number} = FLOOR({number}) THEN {digits} END"
        )

    def _join_of_words(self, counts: Counts, alias: str) -> str:
        dialect, text = self._dialect, self._dialect.text
        cell = f"SUBSTR({self._text(counts.sources[0])}, 1, {words.MOST_CHARACTERS})"
        lowered = f"TRANSLATE(cell, {text(words.UPPER_CASE)}, {text(words.LOWER_CASE)})"
        spaced = f"REGEXP_REPLACE({lowered}, {text(words.SEPARATORS)}, ' ', 'g')"
        spaced = "REGEXP_REPLACE({}, {}, {}, 'g')".format(spaced, text(words.STANDS_ALONE), text(r" \1 "))
        earlier = Operand("LAG(k) OVER (PARTITION BY id ORDER BY place)", _applied)
        outputs = [output for output in self._outputs(counts) if output]
        scores = (
            f"SUM(v{at}) / ({WEIGHTS_A_UNIT} * SQRT(CAST(MAX(n) AS {dialect.double}))) AS v{at}" for at in outputs
        )
        steps = {
            "cells": f"SELECT DISTINCT {cell} AS cell FROM {self._table} AS {ROWS}",
            "split": f"SELECT MD5(cell) AS id, STRING_TO_ARRAY({spaced}, ' ') AS words FROM incdt_cells{dialect.fence}",
            "words": "SELECT id, UNNEST(words) AS word, GENERATE_SUBSCRIPTS(words, 1) AS place FROM incdt_split",
            "hashed": f"SELECT id, place, MD5(word) AS digest FROM incdt_words WHERE word <> ''{dialect.fence}",
            "keyed": f"SELECT id, place, {dialect.key('digest')} AS k, COUNT(*) OVER (PARTITION BY id) AS n "
            "FROM incdt_hashed",
            "terms": "SELECT id, n, k FROM incdt_keyed UNION "
            f"SELECT id, n, {joined_key([earlier, Operand('k', _applied)]).text} FROM incdt_keyed",
        }
        named = ",\n  ".join(f"incdt_{name} AS ({step})" for name, step in steps.items())
        weighted = f"incdt_terms LEFT JOIN ({self._entries(counts, outputs)}) AS weights USING (k)"
        summed = f"SELECT {', '.join(['id', 'MAX(n) AS v0', *scores])}\n  FROM {weighted} GROUP BY id"
        return f"LEFT JOIN (WITH {named}\n  {summed}) AS {alias} ON {alias}.id = MD5({cell})"


def _applied(sign: str, one: str, other: Any) -> str:
    return f"MOD({one}, {other})" if sign == "%" else f"({one} {sign} {other})"
