"""An estimator's X, y and parameters as a table and its settings, with the errors that scikit-learn's users know."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.utils.validation import column_or_1d

from incdt_core.learners.registry import resolve_settings
from incdt_schemas.columns.declared import DECLARED_KEY
from incdt_schemas.columns.outcomes import targets_of
from incdt_schemas.columns.values import is_bytes, kind_of, to_text
from incdt_schemas.errors import InputError, listing, quoted, suggestion
from incdt_schemas.records.settings import TrainSettings
from incdt_schemas.sources import column_names
from incdt_schemas.sources.frames import cells_to_arrow, frame_to_arrow, positional_names

_COLUMN_SETTINGS = ("columns", "ignore", "categorical", "text")


def is_named(columns: Sequence[str]) -> bool:
    return set(columns) != set(positional_names(len(columns)))


def rows_of(X: Any) -> pa.Table:
    table = frame_to_arrow(X)
    if not table.num_rows:
        raise InputError(f"Found array with 0 sample(s) (shape={table.shape}) while a minimum of 1 is required.")
    return table


def rows_and_labels(X: Any, y: Any, task: str) -> tuple[pa.Table, pa.Array, str]:
    """`y` holds the labels, or names the column of X that does. Also returns a name for them that X does not use."""
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    rows = rows_of(X)
    if isinstance(y, str):
        if y not in rows.schema.names:
            raise InputError(f"X has no column {quoted(y)} to use as y. {suggestion(y, rows.schema.names)}")
        return rows.drop_columns(y), labels_of(rows[y], task), y
    labels = labels_of(y, task)
    if len(labels) != rows.num_rows:
        raise InputError(f"Found input variables with inconsistent numbers of samples: [{len(rows)}, {len(labels)}].")
    name = getattr(y, "name", None)
    return rows, labels, unused_name(name if name and isinstance(name, str) else "label", rows.schema.names)


def unused_name(name: str, taken: Sequence[str]) -> str:
    while name in taken:
        name += "_"
    return name


def labels_of(y: Any, task: str = "classification") -> pa.Array:
    is_column = isinstance(y, pa.Array | pa.ChunkedArray) or (hasattr(y, "name") and not hasattr(y, "columns"))
    if not is_column:
        y = np.asarray(y, dtype=object if isinstance(y, list | tuple) else None)
        y = y if y.ndim == 1 else column_or_1d(y, warn=True)
    labels = cells_to_arrow(y)
    if task == "regression":
        return pa.array(targets_of(labels, "y"), from_pandas=True)
    labels = to_text(labels) if is_bytes(labels.type) else labels
    if kind_of(labels.type) is None:
        raise InputError(f"Unknown label type: {labels.type}. Pass classes that are text, whole numbers or booleans.")
    if pa.types.is_floating(labels.type):
        if pc.any(pc.is_inf(labels)).as_py():
            raise InputError("Input y contains infinity. Pass None or NaN for a row that has no label.")
        if pc.any(pc.greater(pc.abs(pc.subtract(labels, pc.floor(labels))), 0)).as_py():
            raise InputError(
                "Unknown label type: continuous. A classifier needs classes. Use TreeRegressor for regression."
            )
    return labels


def weights_for(sample_weight: Any, rows: pa.Table) -> pa.Array | None:
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight)
    if weights.ndim and weights.shape != (rows.num_rows,):
        raise InputError(
            f"sample_weight has the shape {weights.shape}. Pass one weight for each of the {len(rows):,} rows."
        )
    return cells_to_arrow(np.broadcast_to(weights, rows.num_rows).copy())


def with_labels(rows: pa.Table, labels: pa.Array, name: str, classes: Any = None) -> pa.Table:
    """`classes` count even where no row has them."""
    field = pa.field(name, labels.type)
    if classes is not None:
        declared = to_text(labels_of(classes)).drop_null()
        if strangers := set(to_text(pc.unique(labels)).drop_null().to_pylist()) - set(declared.to_pylist()):
            raise InputError(
                f"y holds {listing(sorted(strangers))}, which `classes` lacks. Add it, or pass no classes."
            )
        field = field.with_metadata({DECLARED_KEY: json.dumps(declared.to_pylist())})
    return pa.Table.from_arrays([*rows.columns, labels], schema=pa.schema([*rows.schema, field]))


def aligned(rows: pa.Table, columns: Sequence[str], needed: Sequence[str], settings: TrainSettings) -> pa.Table:
    """The needed ones of the columns seen at fit time: by name where both sides have names, or else by position."""
    if (names := rows.schema.names) == needed == columns and not settings.rename:
        return rows
    names = column_names.aligned(column_names.renamed(names, settings.rename), columns)
    if not is_named(names) and set(columns) == {name[1:] for name in names}:
        # A file gave pandas' numbers as names.
        names = [name[1:] for name in names]
    if set(names) == set(columns) or (is_named(columns) and is_named(names)):
        rows, present = rows.rename_columns(names), {*names}
        for name in (name for name in needed if name not in present and settings.drops(name)):
            rows = rows.append_column(name, pa.nulls(rows.num_rows))
            present.add(name)
        if lost := [name for name in needed if name not in present]:
            raise InputError(
                "The feature names should match those that were passed during fit. "
                f"Feature names seen at fit time, yet now missing: {listing(lost)}."
            )
        return rows.select(needed)
    if rows.num_columns != len(columns):
        estimator = "TreeRegressor" if settings.task == "regression" else "TreeClassifier"
        raise InputError(
            f"X has {rows.num_columns} features, but {estimator} is expecting {len(columns)} features as input."
        )
    return rows.rename_columns(list(columns)).select(needed)


def settings_of(parameters: Mapping[str, Any], label: str, columns: Sequence[str]) -> TrainSettings:
    """None stands for a setting's default."""
    given = {key: _plain(value) for key, value in parameters.items() if value is not None}
    for key in ("label", "where"):
        if key in given:
            raise InputError(f"An estimator has no setting {quoted(key)}. X and y say which rows it learns.")
    for key in _COLUMN_SETTINGS:
        if isinstance(given.get(key), list | tuple):
            given[key] = [_column_name(column, columns, key) for column in given[key]]
    for key in ("sampling_rates", "class_weight"):
        if isinstance(given.get(key), Mapping):
            given[key] = {str(name): _plain(value) for name, value in given[key].items()}
    if isinstance(given.get("monotone"), Mapping):
        given["monotone"] = {_column_name(name, columns, "monotone"): way for name, way in given["monotone"].items()}
    if "positive" in given:
        given["positive"] = str(given["positive"])
    return resolve_settings({"label": label, **given})


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _column_name(column: Any, columns: Sequence[str], key: str) -> Any:
    if not isinstance(column, int | np.integer):
        return column
    if column >= len(columns) and str(column) in columns:
        return str(column)
    if isinstance(column, bool) or not 0 <= column < len(columns):
        raise InputError(f"The setting {key} holds {column}. Pass names, or positions below {len(columns)}.")
    return columns[int(column)]
