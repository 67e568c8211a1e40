"""What the survey keeps of targets and weights: a sample by hash, and the rows with the extreme values."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from incdt_core.features.target_scaling import learnt_targets
from incdt_core.runtime.hashing import hash_limit
from incdt_core.training.tables.job import Plan
from incdt_schemas.arrays import Array
from incdt_schemas.columns.outcomes import weights_of
from incdt_schemas.columns.values import without_dictionaries
from incdt_schemas.sources.table import Slice

_SAMPLE_ROWS = 100_000


@dataclass
class LabelSample:
    """Of labelled rows, in the label, the weight and the exposure."""

    usual: list[pa.Table] = field(default_factory=list)
    extremes: list[pa.Table] = field(default_factory=list)

    def add(self, plan: Plan, place: Slice, batch: pa.RecordBatch, is_labelled: Array) -> None:
        settings, (labelled,) = plan.settings, is_labelled.nonzero()
        names = [settings.label, *filter(None, [settings.weight, settings.exposure])]
        table = without_dictionaries(pa.Table.from_batches([batch.select(names)]))
        numbers = [learnt_targets(settings, table)[labelled]] if settings.task == "regression" else []
        numbers += [weights_of(table[name], name, is_labelled)[labelled] for name in names[1:]]
        ends = [end(each) for each in numbers for end in (np.nanargmin, np.nanargmax) if not np.isnan(each).all()]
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
