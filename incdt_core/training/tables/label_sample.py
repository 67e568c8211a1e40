"""What the survey keeps of targets and weights: a sample by hash, and the rows with the extreme values."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from incdt_core.runtime.hashing import hash_limit
from incdt_core.training.tables.job import Plan
from incdt_schemas.arrays import Array
from incdt_schemas.columns.outcomes import targets_of, weights_of
from incdt_schemas.columns.values import without_dictionaries
from incdt_schemas.sources.table import Slice

_SAMPLE_ROWS = 100_000


@dataclass
class LabelSample:
    """Of labelled rows, in the label and the weight."""

    usual: list[pa.Table] = field(default_factory=list)
    extremes: list[pa.Table] = field(default_factory=list)

    def add(self, plan: Plan, place: Slice, batch: pa.RecordBatch, is_labelled: Array) -> None:
        settings, (labelled,) = plan.settings, is_labelled.nonzero()
        table = without_dictionaries(
            pa.Table.from_batches([batch.select([settings.label, *filter(None, [settings.weight])])])
        )
        numbers = [targets_of(table[settings.label], settings.label)] if settings.task == "regression" else []
        numbers += [weights_of(table[settings.weight], settings.weight, is_labelled)] if settings.weight else []
        ends = [end(each[labelled]) for each in numbers for end in (np.argmin, np.argmax) if len(labelled)]
        self.extremes.append(table.take(labelled[ends]))
        self.usual.append(
            table.filter(is_labelled & (plan.row_hashes(place) <= hash_limit(_SAMPLE_ROWS / plan.table.rows)))
        )

    @staticmethod
    def joined(samples: list["LabelSample"]) -> tuple[pa.Table, pa.Table]:
        return (
            pa.concat_tables(table for sample in samples for table in sample.usual),
            pa.concat_tables(table for sample in samples for table in sample.extremes),
        )
