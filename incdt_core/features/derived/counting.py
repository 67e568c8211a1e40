"""Label statistics as integer sums, which add up to the same in any order and grouping, within a budget."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from incdt_core.features.derived.onnx_keys import murmur_keys
from incdt_core.features.derived.ordering import FOLD_BITS, FOLD_MASK
from incdt_schemas.arrays import Array
from incdt_schemas.columns.batches import Batch
from incdt_schemas.columns.derived.label_statistics import ALL_ROWS, ONE_ROW, Counts, Entries, LabelStatistics
from incdt_schemas.columns.derived.sources import Sources
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import NO_LABEL, Label
from incdt_schemas.storage.arrow_files import damaged, read_rows, rows_to_bytes

# By `Counts.subject`.
Counted: TypeAlias = dict[tuple[tuple[str, ...], bool], Entries]

# What the latest rows of a run in order have added, which its model's statistics do not hold yet.
UNSETTLED_COUNTS_FILE = "unsettled-counts.arrow"
MOST_OUTCOMES = 16
# A model's statistics take one in this many bytes of the budget.
_BUDGET_A_STORED_BYTE = 8
_MOST_WEIGHT = 16
# On each side, this share of the targets that differ from the median is clipped.
_CLIPPED_SHARE = 0.01
_LEAST_WEIGHT = ONE_ROW // 32
_PART_BITS = np.uint64(8)


def first_statistics(label: Label, rows: Batch, positive: str | None) -> LabelStatistics:
    """With no counts yet, from a sample of labelled rows."""
    values, weights = _labels(label, rows)
    low, high, classes = 0.0, 1.0, []
    if label.regression:
        ordered = np.sort(values[weights > 0])
        unusual = ordered[ordered != ordered[len(ordered) // 2 :][:1]]
        clipped = int(_CLIPPED_SHARE * len(unusual))
        ends = [*unusual[clipped : len(unusual) - clipped], *ordered[len(ordered) // 2 :][:1]] or [0.0]
        low, high = float(np.min(ends)), float(np.max(ends))
    else:
        class_rows = np.bincount(values.astype(np.int64), weights > 0, len(label.classes))
        commonest = np.argsort(-class_rows, kind="stable")[: np.clip(np.count_nonzero(class_rows), 1, MOST_OUTCOMES)]
        classes = [label.classes[at] for at in np.sort(commonest)]
        if len(classes) == 2:
            classes = [positive if positive in classes else classes[1]]
    usual_weight = float(f"{weights[weights > 0].mean():.3g}") if weights.any() else 1.0
    unmeasured = LabelStatistics(
        classes=tuple(classes), low=low, high=high, usual=(0,) * max(len(classes), 1), usual_weight=usual_weight
    )
    totals = outcomes_of(unmeasured, label, rows).sum(axis=0)
    return unmeasured.replace(usual=tuple((totals[1:] / max(totals[0], 1)).round(5).tolist()))


def outcomes_of(statistics: LabelStatistics, label: Label, rows: Batch) -> Array:
    """int64 [rows, 1 + outcomes]: what each row adds. A row with no label adds nothing."""
    values, weights = _labels(label, rows)
    weights = np.rint(ONE_ROW * np.minimum(weights / statistics.usual_weight, _MOST_WEIGHT))
    if label.regression:
        outcomes = [np.clip((values - statistics.low) / (statistics.high - statistics.low or 1), 0, 1)]
    else:
        outcomes = [values == label.find(name) for name in statistics.classes]
    return np.column_stack([weights, *(np.rint(weights * each) for each in outcomes)]).astype(np.int64)


def _labels(label: Label, rows: Batch) -> tuple[Array, Array]:
    """The classes or targets, and the weights. Those of classes are left out, as they say nothing of a value."""
    positions = label.positions(rows[label.name])
    if label.weights and label.weights.by_class:
        label = label.replace(weights=label.weights.replace(by_class={}))
    values, weights = label.outcomes(rows, positions).T
    values = values * label.regression.scale + label.regression.middle if label.regression else values
    return values, weights * (positions != NO_LABEL)


def counted(counts: Counts, sources: Sources, outcomes: Array, parts: Array) -> Entries:
    def entries(keys: Array, rows: Array | slice, onnx_keys: Array) -> Entries:
        return _added_up(Entries(keys, parts[rows], onnx_keys, outcomes[rows]))

    totals = entries(np.full(len(parts), ALL_ROWS), slice(None), np.zeros(len(parts), np.int64))
    if counts.of_words:
        found = sources.terms(counts.sources[0])
        return summed([totals, *(entries(terms.keys, first + terms.rows, 0 * terms.keys) for first, terms in found)])
    own = entries(sources.keys(counts.sources), slice(None), sources.keys(counts.sources, murmur_keys))
    return Entries(*map(np.concatenate, zip(totals, own, strict=True)))


def counted_in(encoding: Encoding, rows: Batch, parts: Array) -> Counted:
    """Rows that come with a feature as they were learnt have been counted for it already."""
    if not (statistics := encoding.statistics):
        return {}
    names = set(rows.schema.names)
    derivations = (each.derivation for each in encoding.derived if each.sample_name not in names)
    wanted = {statistics.counts_of(each).subject for each in derivations if each and not each.is_arithmetic}
    sources, outcomes = encoding.sources(rows), outcomes_of(statistics, encoding.label, rows)
    return {
        each.subject: counted(each, sources, outcomes, parts) for each in statistics.counts if each.subject in wanted
    }


def summed(parts: Iterable[Entries]) -> Entries:
    return _added_up(Entries(*map(np.concatenate, zip(*parts, strict=True))))


def _added_up(entries: Entries) -> Entries:
    coded = pa.array(entries.keys.view(np.uint64) << _PART_BITS | entries.parts).dictionary_encode()
    of_entry, distinct = coded.indices.to_numpy(), coded.dictionary.to_numpy()
    # These floats hold whole numbers, and so are exact.
    sums = np.column_stack([np.bincount(of_entry, each, len(distinct)) for each in entries.sums.T]).astype(np.int64)
    onnx_keys = np.zeros(len(distinct), np.int64)
    onnx_keys[of_entry] = entries.onnx_keys
    order = np.argsort(distinct)
    found = Entries((distinct >> _PART_BITS).view(np.int64), distinct.astype(np.uint8), onnx_keys, sums)
    return found.take(order[sums[order, 0] > 0])


def heaviest(entries: Entries, most: int) -> Entries:
    """No more entries than that, of whole keys."""
    if len(entries.keys) <= most:
        return entries
    whole = entries.by_key()
    sizes = np.diff(entries.keys.searchsorted(whole.keys), append=len(entries.keys))
    order = np.argsort(-whole.sums[:, 0], kind="stable")
    is_kept = np.zeros(len(order), np.bool_)
    is_kept[order[np.cumsum(sizes[order]) <= most]] = True
    return entries.take((is_kept | (whole.keys == ALL_ROWS)).repeat(sizes))


def entry_room(memory: int, statistics: LabelStatistics) -> int:
    """How many entries the whole budget holds."""
    return memory // (25 + 8 * len(statistics.usual))


class Tally:
    """Adds up the entries of a run.

    Past its room it keeps the keys that `known` shows to be common, and of the others those with the lowest hashes.
    Which those are depends on no order of rows.
    """

    def __init__(self, statistics: LabelStatistics, memory: int, known: Counted, part_count: int) -> None:
        self._room = entry_room(memory, statistics) // 2 // max(len(statistics.counts), 2)
        most = self._room // part_count
        self._common = {subject: heaviest(entries.by_key(), most).keys for subject, entries in known.items()}
        self._loose = {each.subject: [Entries.empty(len(statistics.usual))] for each in statistics.counts}

    def add(self, found: Counted) -> None:
        for subject in found.keys() & self._loose.keys():
            loose = self._loose[subject]
            loose.append(found[subject])
            if len(loose) > 64 or sum(len(each.keys) for each in loose[1:]) > max(len(loose[0].keys), self._room // 4):
                self._settle(subject)

    def counted(self) -> Counted:
        return {subject: self._settle(subject) for subject in self._loose}

    def _settle(self, subject: tuple[tuple[str, ...], bool]) -> Entries:
        loose = self._loose[subject]
        entries = summed(loose) if len(loose) > 1 else loose[0]
        if len(entries.keys) > self._room:
            is_common = np.isin(entries.keys, self._common.get(subject, ())) | (entries.keys == ALL_ROWS)
            entries = entries.take(is_common | (np.cumsum(~is_common) <= self._room))
        self._loose[subject] = [entries]
        return entries


def stored_counts(statistics: LabelStatistics | None) -> Counted:
    return {each.subject: statistics.entries_of(each) for each in statistics.counts} if statistics else {}


def joined_counts(*found: Mapping[tuple[tuple[str, ...], bool], Entries]) -> Counted:
    """For the subjects of the first."""
    return {subject: summed(each[subject] for each in found if subject in each) for subject in found[0]}


def settled(
    statistics: LabelStatistics, found: Counted, memory: int, *, has_ids: bool, shares: Sequence[float] = ()
) -> LabelStatistics:
    """With these entries as those of earlier rows. Of the first slices, only the `shares` are left."""
    by_slice = np.append(np.round(shares, 6), np.ones(2**FOLD_BITS))

    def collapsed(entries: Entries) -> Entries:
        sums = (entries.sums * by_slice[entries.parts >> FOLD_BITS, np.newaxis]).astype(np.int64)
        entries = _added_up(entries._replace(parts=entries.parts & FOLD_MASK * has_ids, sums=sums))
        return entries.take(entries.sums[:, 0] >= _LEAST_WEIGHT)

    all_entries = [collapsed(found[each.subject]) for each in statistics.counts]
    # What the smaller ones leave of their equal shares goes to the larger ones.
    most = room = entry_room(memory, statistics) // _BUDGET_A_STORED_BYTE
    for left, size in zip(range(len(all_entries), 0, -1), sorted(len(each.keys) for each in all_entries), strict=True):
        most = room // left
        room -= min(size, most)
    pairs = zip(statistics.counts, all_entries, strict=True)
    return statistics.replace(counts=tuple(each.replace(entries=heaviest(own, most).packed()) for each, own in pairs))


def counts_to_file(found: Counted) -> bytes:
    """For `UNSETTLED_COUNTS_FILE`. A line holds the entries of the statistics in its place."""
    return rows_to_bytes(pa.table({"entries": pa.array([each.packed() for each in found.values()], pa.binary())}))


def counts_from_file(content: bytes | None, statistics: LabelStatistics) -> Counted:
    """As entries of earlier rows. Empty for None, which is what a deleted file leaves."""
    try:
        packed = [] if content is None else read_rows(content)["entries"].cast(pa.binary()).to_pylist()
        found = [Entries.unpacked(each, len(statistics.usual)) for each in packed]
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        raise damaged(UNSETTLED_COUNTS_FILE) from error
    return {counts.subject: entries for counts, entries in zip(statistics.counts, found, strict=False)}
