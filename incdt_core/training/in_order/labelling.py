"""Takes a batch's labelled rows, with their labels, weights and ids as a run in order keeps them."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from incdt_core.features.target_scaling import learnt_targets, require_learnable
from incdt_core.rows.labelled import with_id_hashes
from incdt_schemas.columns.batches import Batch, cells_of
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.declared import declared_in
from incdt_schemas.columns.names import Classes
from incdt_schemas.columns.outcomes import targets_of, weights_of
from incdt_schemas.columns.values import plain
from incdt_schemas.records.settings import TrainSettings


class Labeller:
    """`classes` keep the spelling that each came in first."""

    def __init__(self, settings: TrainSettings) -> None:
        self._settings = settings
        self.classes = Classes(settings.label)

    def labels(self, batch: Batch) -> pa.Array:
        name = self._settings.label
        cells = cells_of(batch, name)
        if self._settings.task == "regression":
            return pa.array(targets_of(cells, name), from_pandas=True)
        self.classes.names |= dict.fromkeys(declared_in(batch.schema.field(name)))
        return self.classes.conformed(cells)

    def labelled(self, batch: Batch, columns: Sequence[str], known: Iterable[Column], *, is_first: bool) -> pa.Table:
        """The label is the first of `columns`. Those that are `known` must have kept their kinds."""
        settings = self._settings
        names = [name for name in columns if name != settings.id or name in batch.schema.names]
        table = pa.table([self.labels(batch), *(plain(cells_of(batch, name)) for name in names[1:])], names=names)
        if is_first:
            # Fields carry what a file declares, and joined tables keep those of the first.
            declaring = (field.with_metadata(batch.schema.field(field.name).metadata or {}) for field in table.schema)
            table = pa.Table.from_arrays(table.columns, schema=pa.schema(declaring))
        for column in known:
            column.check_type(table[column.name].type)
        is_unlabelled = pc.is_null(table.column(0), nan_is_null=True)
        if pc.any(is_unlabelled).as_py():
            table = table.filter(pc.invert(is_unlabelled))
        if (name := settings.weight) is not None:
            weights = weights_of(table[name], name, np.ones(table.num_rows, np.bool_))
            table = table.set_column(names.index(name), name, pa.array(weights))
        if settings.exposure is not None or settings.variance_power:
            # Before the rows are kept, since the warm-up would meet a bad one in every replay.
            require_learnable(settings, learnt_targets(settings, table))
        return with_id_hashes(table, settings)
