"""A version as it would be if its table had always had today's columns: some under new names, and some not at all."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from incdt_core.features.category_counts import CATEGORY_COUNTS_FILE
from incdt_core.learners.forgetting.memory import with_encoding
from incdt_core.rows.recent_rows import RECENT_ROWS_FILE
from incdt_core.rows.reservoir import RESERVOIR_FILE
from incdt_core.store.versions import Trained
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.errors import InputError, quoted, suggestion
from incdt_schemas.records.manifest import Training
from incdt_schemas.records.notices import warning
from incdt_schemas.records.settings import TrainSettings
from incdt_schemas.storage.arrow_files import read_rows, rows_to_bytes


def amended_settings(
    training: Training, columns: Sequence[str], new_names: Mapping[str, str], ignored: Sequence[str]
) -> TrainSettings:
    """`columns` are the model's."""
    settings = training.settings
    others = [*settings.side_columns, *settings.ignore, *(notice.column for notice in training.notices)]
    known = [settings.label, *columns, *filter(None, others)]
    # A nightly job may pass the same option again.
    new_names = {old: new for old, new in new_names.items() if settings.rename.get(old) != new}
    for old, new in new_names.items():
        if old not in known:
            swapped = (
                "Write the model's name first, as in --rename OLD=NEW." if new in known else suggestion(old, known)
            )
            raise InputError(f"The model has no column {quoted(old)} to rename. {swapped}")
        if not new or new in (settings.label, settings.id, *columns) or list(new_names.values()).count(new) > 1:
            raise InputError(f"The model would have two columns named {quoted(new)}. Pass another name in --rename.")

    def now(names: Sequence[str]) -> list[str]:
        return [new_names.get(name, name) for name in names]

    ignored, earlier = now(ignored), dict(zip(settings.rename, now(list(settings.rename.values())), strict=True))
    chosen = [name for name in now(settings.columns) if name not in ignored or name == settings.label]
    if settings.columns and not chosen:
        raise InputError("--ignore names every column of the model. Leave one, or run `incdt train` with others.")
    changes = {
        "label": new_names.get(settings.label, settings.label),
        "id": settings.id and new_names.get(settings.id, settings.id),
        "time": settings.time and new_names.get(settings.time, settings.time),
        "weight": settings.weight and new_names.get(settings.weight, settings.weight),
        "exposure": settings.exposure and new_names.get(settings.exposure, settings.exposure),
        "monotone": {new_names.get(name, name): way for name, way in settings.monotone.items()},
        "columns": chosen,
        "ignore": [] if chosen else list(dict.fromkeys([*now(settings.ignore), *ignored])),
        "categorical": [name for name in now(settings.categorical) if name not in ignored],
        "text": [name for name in now(settings.text) if name not in ignored],
        "optional": now(settings.optional),
        "rename": {old: new for old, new in (earlier | dict(new_names)).items() if old != new},
    }
    return TrainSettings.parse(settings.model_dump() | changes)


def amended(trained: Trained, settings: TrainSettings) -> Trained:
    """The model's tests stay. Its raw rows lose the dropped columns, so a tree that grows again does without them."""

    def now(name: str) -> str:
        return new_names.get(name, name)

    model, training = trained.model, trained.training
    # An earlier name may belong to another column by now.
    new_names = {old: new for old, new in settings.rename.items() if old not in training.settings.rename}

    def renamed(old: Encoding) -> Encoding:
        weights = old.label.weights and old.label.weights.replace(column=settings.weight)
        statistics = old.statistics and old.statistics.replace(
            counts=tuple(each.replace(sources=tuple(map(now, each.sources))) for each in old.statistics.counts)
        )
        exposure = old.label.exposure and old.label.exposure.replace(column=settings.exposure)
        label = old.label.replace(name=settings.label, weights=weights, exposure=exposure)
        return Encoding(label=label, columns=tuple(map(renamed_column, old.columns)), statistics=statistics)

    def renamed_column(old: Column) -> Column:
        if not old.derivation:
            return old.replace(name=now(old.name))
        derivation = old.derivation.replace(sources=tuple(map(now, old.sources)))
        return old.replace(name=derivation.name, derivation=derivation)

    encoding = renamed(model.encoding)
    new_names |= {each.sample_name: renamed_column(each).sample_name for each in model.encoding.derived}
    dropped = [column.sample_name for column in encoding.columns if any(map(settings.drops, column.sources))]
    notices = [notice.replace(column=notice.column and now(notice.column)) for notice in training.notices]
    reference = training.reference and training.reference.replace(
        columns=tuple(each.replace(name=now(each.name)) for each in training.reference.columns),
        classes=training.reference.classes.replace(name=settings.label),
    )
    training = training.replace(
        settings=settings,
        notices=tuple(notice for notice in notices if notice.column not in (*settings.ignore, *dropped)),
        reference=reference,
        levels=tuple(level.replace(name=now(level.name)) for level in training.levels),
        frame_columns=tuple(map(now, training.frame_columns)),
    )
    raw_rows = dict(trained.raw_rows)
    for name in raw_rows.keys() & {RESERVOIR_FILE, RECENT_ROWS_FILE}:
        rows = read_rows(raw_rows[name])
        cells = [
            pa.nulls(len(rows)) if now(field.name) in dropped else rows[at] for at, field in enumerate(rows.schema)
        ]
        fields = (
            field.with_name(now(field.name)).with_type(each.type)
            for field, each in zip(rows.schema, cells, strict=True)
        )
        raw_rows[name] = rows_to_bytes(pa.table(cells, schema=pa.schema(fields, rows.schema.metadata)))
    if CATEGORY_COUNTS_FILE in raw_rows:
        counts = read_rows(raw_rows[CATEGORY_COUNTS_FILE])
        names = pa.array(map(now, counts["column"].to_pylist()), pa.string())
        counts = counts.drop_columns("column").append_column("column", names)
        raw_rows[CATEGORY_COUNTS_FILE] = rows_to_bytes(counts.filter(~np.isin(names, dropped)))
    state = with_encoding(trained.state, renamed)
    return Trained(model.from_arrays(encoding, model.to_arrays()), training, state, raw_rows)


def with_dropped_notices(trained: Trained) -> Trained:
    """In place of what a run says of a column that it finds empty."""
    training, model = trained.training, trained.model
    dropped = list(filter(training.settings.drops, model.encoding.inputs))
    text = "is ignored, and read as missing where a table lacks it. The model tests it until `incdt retrain --full`"
    notices = [notice for notice in training.notices if notice.column not in dropped]
    notices += [warning(text, column=name) for name in dropped if name in model.columns]
    return Trained(model, training.replace(notices=tuple(notices)), trained.state, trained.raw_rows)
