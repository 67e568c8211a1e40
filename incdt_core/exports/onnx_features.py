"""Derived features in ONNX, from the graph's inputs."""

import functools
from typing import Any

import numpy as np
from onnx import TensorProto

from incdt_core.exports.arithmetic import Operand
from incdt_core.exports.onnx_operators import Graph
from incdt_schemas.columns.column import FIRST_CATEGORY_CODE, MISSING_CODE, Column
from incdt_schemas.columns.derived.derivation import OF_DATES, OF_WORDS, Derivation
from incdt_schemas.columns.derived.keys import LARGEST_NUMBER, MISSING_NAME, joined_key
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.errors import InputError, quoted

# ONNX Runtime's own operators.
RUNTIME_DOMAIN = "com.microsoft"
_OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "%": "Mod"}


class FeatureGraph:
    def __init__(self, graph: Graph, encoding: Encoding) -> None:
        self._graph, self._encoding = graph, encoding
        self._key = functools.cache(self._add_key)
        self._position = functools.cache(self._add_position)

    def value(self, column: Column) -> str:
        """float64 [rows]: a derived feature's number, or the code of its category."""
        add, derivation, statistics = self._graph.add, column.derivation, self._encoding.statistics
        assert derivation
        if derivation.is_arithmetic:
            value = self._calculated(derivation)
            if not column.is_categorical:
                return value
            return add("Where", add("IsNaN", value), float(MISSING_CODE), add("Add", value, float(FIRST_CATEGORY_CODE)))
        if derivation.transform in OF_WORDS:
            raise InputError(
                f"This model cannot be written as ONNX, which cannot work out {quoted(derivation.name)}. "
                f"Use --format sql, or train with that column in --ignore or with --set derive=off."
            )
        assert statistics
        values = statistics.lookup(counts := statistics.counts_of(derivation)).values
        position = self._position(statistics.counts.index(counts))
        return add("Gather", np.ascontiguousarray(values[:, statistics.output_of(derivation)]), position)

    def _calculated(self, derivation: Derivation) -> str:
        add = self._graph.add

        def floor(number: Operand) -> Operand:
            return number.mapped(lambda value: add("Floor", value))

        def divide(one: Operand, other: Operand) -> Operand:
            return one / other.mapped(lambda value: add("Where", add("Equal", value, 0.0), np.nan, value))

        operands = [Operand(name, functools.partial(self._applied, float)) for name in derivation.sources]
        if derivation.transform in OF_DATES:
            operands = [floor(microseconds / 1e6) for microseconds in operands]
        return derivation.calculated(operands, floor, divide).text

    def _applied(self, number_type: type, sign: str, one: str, other: Any) -> str:
        return self._graph.add(_OPERATORS[sign], one, other if isinstance(other, str) else number_type(other))

    def _add_position(self, number: int) -> str:
        """Among the keys of these statistics, or after them."""
        statistics = self._encoding.statistics
        assert statistics
        keys = statistics.lookup(counts := statistics.counts[number]).onnx_keys
        key = joined_key([Operand(self._key(name), functools.partial(self._applied, int)) for name in counts.sources])
        # The operator needs a key, and no value has a negative one.
        listed = {"keys_int64s": [*keys.tolist(), -1], "values_int64s": list(range(len(keys) + 1))}
        return self._graph.add("LabelEncoder", key.text, domain="ai.onnx.ml", default_int64=len(keys), **listed)

    def _add_key(self, name: str) -> str:
        """As `murmur_keys`."""
        graph, add, text = self._graph, self._graph.add, name
        if not self._encoding.inputs[name].is_categorical:
            is_whole = add("And", add("Less", add("Abs", name), LARGEST_NUMBER), add("Equal", name, add("Floor", name)))
            digits = graph.cast(graph.cast(add("Where", is_whole, name, 0.0)), TensorProto.STRING)
            text = add("Where", is_whole, digits, np.array(MISSING_NAME, object))
        high, low = (
            graph.cast(add("MurmurHash3", text, domain=RUNTIME_DOMAIN, seed=seed, positive=1)) for seed in range(2)
        )
        return add("Add", add("Mul", high, 2**24), add("Div", low, 2**8))
