"""What follows for an encoding and its notices once features are chosen, and how their bins keep up with later rows."""

from collections.abc import Collection, Iterable

import pyarrow as pa

from incdt_core.features.bin_edges import balancing_weights
from incdt_core.features.derived.selection import bins_of, derived_bins
from incdt_core.features.profiling import Sample, revise_column
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.selection import left_out
from incdt_schemas.records.notices import Notice
from incdt_schemas.records.settings import TrainSettings

_LEAST_ROWS_TO_MOVE_EDGES = 256


def without_idle_text(
    encoding: Encoding, settings: TrainSettings, known: Collection[str] = ()
) -> tuple[Encoding, list[Notice]]:
    """Text that has given no feature is left out, unless it is named in --text or a model has `known` it before."""
    needed = {*known, *settings.text, *(name for column in encoding.derived for name in column.sources)}
    idle = [name for name, column in encoding.inputs.items() if column.is_text and name not in needed]
    if not idle:
        return encoding, []
    reason = "it is free text, nearly every row has its own, and its words do not predict the label"
    columns = tuple(column for column in encoding.columns if column.name not in idle)
    return encoding.replace(columns=columns), [left_out(name, reason) for name in idle]


def standing_notices(notices: Iterable[Notice], encoding: Encoding) -> list[Notice]:
    """A column's rare values are not treated as one where they have statistics."""
    sources = {name for column in encoding.derived for name in column.sources}
    return [each for each in notices if not (each.cause == "merged_categories" and each.column in sources)]


def with_revised_bins(encoding: Encoding, learnt: pa.Table, settings: TrainSettings) -> Encoding:
    """From labelled rows with their learnt values."""
    if not encoding.derived or learnt.num_rows < _LEAST_ROWS_TO_MOVE_EDGES:
        return encoding
    weights = balancing_weights(encoding.label.positions(learnt[encoding.label.name]))
    bins = derived_bins(encoding, settings)
    return encoding.with_columns(
        revise_column(each, Sample(each.name, learnt[each.sample_name], weights, False, bins_of(each.derivation, bins)))
        for each in encoding.derived
        if each.derivation and not each.is_categorical
    )
