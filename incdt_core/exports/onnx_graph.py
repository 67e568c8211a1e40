"""A model as an ONNX graph: its inputs and outputs. `onnx_operators` adds what lies between."""

import itertools
import json
from collections.abc import Sequence

import numpy as np
import onnx
import pyarrow as pa
from onnx import TensorProto, helper

from incdt_core.exports.onnx_features import RUNTIME_DOMAIN, FeatureGraph
from incdt_core.exports.onnx_operators import SCORE_OPERATORS, Graph, refusal
from incdt_core.models.cut_off import CutOff
from incdt_core.models.kinds import for_kind
from incdt_core.models.model import ONNX_MISSING_TEXT, Model
from incdt_core.models.tree import TIE
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import FIRST_CATEGORY_CODE, MISSING_CODE, RARE_CODE, Column
from incdt_schemas.columns.values import Kind
from incdt_schemas.errors import quoted

OUTPUTS = ("prediction", "probabilities")
_OPSET = 18
# By the version of the operators for machine learning.
_IR_VERSIONS = {2: 8, 5: 10}


def to_onnx(model: Model, software: str, version: int, positive: int | None = None) -> bytes:
    columns = model.graph_columns
    _check_columns(columns)
    taken = {column.name for column in columns}
    graph = Graph(name for number in itertools.count() if (name := f"v{number}") not in taken)
    features, used = FeatureGraph(graph, model.encoding), [model.encoding.columns[at] for at in model.used_columns]
    values = [features.value(column) if column.derivation else _read(graph, column) for column in used or columns]
    probabilities = for_kind(model, SCORE_OPERATORS, "onnx")(graph, model, values)
    if model.encoding.label.exposure:
        probabilities = graph.add("Mul", probabilities, graph.as_column(values[model.exposure_place]))
    outputs = (
        _amount(graph, probabilities) if model.encoding.label.regression else _classified(graph, model, probabilities)
    )
    versions = {"": _OPSET, "ai.onnx.ml": graph.ml_version}
    versions |= {node.domain: 1 for node in graph.nodes if node.domain == RUNTIME_DOMAIN}
    exported = helper.make_model(
        helper.make_graph(graph.nodes, "incdt", [_input(column) for column in columns], outputs, graph.constants),
        opset_imports=list(itertools.starmap(helper.make_opsetid, versions.items())),
        ir_version=_IR_VERSIONS[graph.ml_version],
        producer_name="incdt",
        producer_version=software,
        model_version=version,
    )
    facts = {"classes": json.dumps(model.encoding.label.json_classes()), "fingerprint": model.fingerprint}
    if model.classes and positive is not None:
        facts["positive"] = json.dumps(model.encoding.label.json_classes()[positive])
    helper.set_model_props(exported, facts | {"missing_text": ONNX_MISSING_TEXT})
    return exported.SerializeToString()


def _amount(graph: Graph, scores: str) -> list[onnx.ValueInfoProto]:
    graph.nodes.append(helper.make_node("Squeeze", [scores, graph.constant([1])], [OUTPUTS[0]]))
    return [helper.make_tensor_value_info(OUTPUTS[0], TensorProto.DOUBLE, ["rows"])]


def _classified(graph: Graph, model: Model, probabilities: str) -> list[onnx.ValueInfoProto]:
    ranked = _ranked_by_cut_off(graph, probabilities, model.cut_off, len(model.classes)) if model.cut_off else None
    if not model.has_fixed_scores:
        highest = graph.add("ReduceMax", probabilities, [1])
        is_tied = graph.add("GreaterOrEqual", probabilities, graph.add("Sub", highest, TIE))
        probabilities = graph.add("Where", is_tied, highest, probabilities)
    classes = _classes(model)
    prediction = graph.add("Gather", classes, graph.add("ArgMax", ranked or probabilities, axis=1, keepdims=0))
    for value, name in zip((prediction, probabilities), OUTPUTS, strict=True):
        graph.nodes.append(helper.make_node("Identity", [value], [name]))
    return [
        helper.make_tensor_value_info(OUTPUTS[0], helper.np_dtype_to_tensor_dtype(classes.dtype), ["rows"]),
        helper.make_tensor_value_info(OUTPUTS[1], TensorProto.DOUBLE, ["rows", len(classes)]),
    ]


def _ranked_by_cut_off(graph: Graph, probabilities: str, cut_off: CutOff, class_count: int) -> str:
    """A row's first highest entry is that of its prediction."""
    add, is_positive = graph.add, np.arange(class_count) == cut_off.positive
    decided = add("Where", add("GreaterOrEqual", probabilities, cut_off.least), 2.0, -2.0)
    ranked = add("Where", is_positive, decided, probabilities)
    return graph.cast(add("GreaterOrEqual", ranked, add("Sub", add("ReduceMax", ranked, [1]), TIE)), TensorProto.DOUBLE)


def _check_columns(columns: Sequence[Column]) -> None:
    if not columns:
        raise refusal("it has no column, and a graph needs an input")
    for column in columns:
        if column.name in ("", *OUTPUTS):
            raise refusal(f"an input cannot have the name {quoted(column.name)}")
        if ONNX_MISSING_TEXT in column.position_of_name:
            raise refusal(
                f"{quoted(column.name)} has the category {quoted(ONNX_MISSING_TEXT)}, which marks missing text"
            )


def _input(column: Column) -> onnx.ValueInfoProto:
    if column.is_categorical:
        meaning = f"Text, or {ONNX_MISSING_TEXT}."
        return helper.make_tensor_value_info(column.name, TensorProto.STRING, ["rows"], meaning)
    unit = {Kind.BOOLEAN: "0 or 1", Kind.DATE: "UTC microseconds", Kind.TIMESTAMP: "UTC microseconds"}
    meaning = f"{unit.get(column.kind, 'A number')}, or NaN where missing."
    return helper.make_tensor_value_info(column.name, TensorProto.DOUBLE, ["rows"], meaning)


def _read(graph: Graph, column: Column) -> str:
    """float64 [rows]: the number, or the code of the category."""
    if not column.is_categorical:
        return column.name
    positions = _with_pandas_spellings(column)
    slots = graph.add(
        "LabelEncoder",
        column.name,
        domain="ai.onnx.ml",
        keys_strings=[ONNX_MISSING_TEXT, *positions],
        values_int64s=[MISSING_CODE, *(FIRST_CATEGORY_CODE + at for at in positions.values())],
        default_int64=RARE_CODE,
    )
    return graph.cast(slots, TensorProto.DOUBLE)


def _with_pandas_spellings(column: Column) -> dict[str, int]:
    """As text, pandas gives `3.0` for a whole number in a column with gaps, and `True` for a boolean."""
    spelling = {Kind.NUMBER: "{}.0".format, Kind.BOOLEAN: str.title}.get(column.source_kind)
    known = column.position_of_name
    others = {spelling(name): at for name, at in known.items() if name.lstrip("-").isalnum()} if spelling else {}
    return known | {name: at for name, at in others.items() if name not in known}


def _classes(model: Model) -> Array:
    label = model.encoding.label
    if pa.types.is_boolean(label.arrow_type) or pa.types.is_integer(label.arrow_type):
        return label.typed_classes.to_numpy(zero_copy_only=False)
    if pa.types.is_floating(label.arrow_type):
        return label.typed_classes.to_numpy()
    return np.array(label.classes, dtype=object)
