"""A learner that follows drift would take a table that is sorted by class for a series of concepts, each of one class.

Such a table is read from a shuffled copy. Where each file holds several classes, rows stay within their files, since
the order of those may be that of time.
"""

import contextlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from incdt_core.learners.registry import follows_drift
from incdt_core.training.tables.job import Plan, TrainingJob
from incdt_schemas.arrays import Array
from incdt_schemas.columns.label import MOST_CLASSES
from incdt_schemas.columns.values import by_name
from incdt_schemas.records.notices import warning
from incdt_schemas.sources.table import Copy
from incdt_schemas.storage import files

# A sorted file changes class once for each class. A few files that were joined, or stray rows, add some more.
_MOST_CHANGES_A_CLASS = 4
# Shuffled, the rows would change class at least this many times as often.
_LEAST_RATIO_TO_CHANCE = 20
_BYTES_AT_ONCE = 64_000_000


def shuffled_if_sorted(job: TrainingJob) -> Plan:
    plan = job.plan
    if plan.table.shuffled or plan.settings.keep_order or not follows_drift(plan.settings):
        return plan
    counts, changes = _class_counts(plan)
    by_chance = _changes_by_chance(counts.sum(axis=0))
    if not 0 < changes <= min(_MOST_CHANGES_A_CLASS * counts.size, by_chance / _LEAST_RATIO_TO_CHANCE):
        return plan
    copy = _shuffled_copy(job, keeps_files=2 * sum(map(_changes_by_chance, counts)) > by_chance)
    text = "The rows are sorted by class, which would pass for drift, so they were shuffled. --keep-order prevents that"
    return plan.replace(table=plan.table.replace(shuffled=copy), notices=(*plan.notices, warning(text, cause="sorted")))


def _class_counts(plan: Plan) -> tuple[Array, int]:
    """int64 [files, classes], and how often a labelled row's class differs from the last one's."""
    table, numbers, changes, last = plan.table, dict[str, int](), -1, -1
    counts = np.zeros((len(table.files), MOST_CLASSES), np.int64)
    for place, batch in table.read(table.everything, [plan.settings.label], as_dictionaries=True):
        coded = by_name(batch.column(0).drop_null())
        own = np.array([numbers.setdefault(name, len(numbers)) for name in coded.dictionary.to_pylist()], np.int64)
        if len(numbers) > MOST_CLASSES:
            # The survey refuses it.
            return counts, 0
        labels = np.append(last, own[coded.indices.to_numpy()])
        counts[place.file] += np.bincount(labels[1:], minlength=MOST_CLASSES)
        changes += int(np.count_nonzero(np.diff(labels)))
        last = labels[-1]
    return counts[:, : len(numbers)], changes


def _changes_by_chance(counts: Array) -> float:
    return float(counts.sum() - (counts**2.0).sum() / max(counts.sum(), 1))


def _shuffled_copy(job: TrainingJob, *, keeps_files: bool) -> Copy:
    """In bounded memory: runs of rows are sorted by a random key, and then merged one range of keys at a time."""
    first = next(_sorted_runs(job.plan, keeps_files))
    bounds = np.append(np.arange(0, job.plan.table.rows, first.num_rows), np.inf)
    paths = []
    for number, run in enumerate(_sorted_runs(job.plan, keeps_files)):
        paths.append(job.path("shuffling", number))
        with files.writing(paths[-1]) as sink, pa.ipc.new_file(sink, run.schema) as writer:
            starts = run.columns[-1].to_numpy().searchsorted(bounds)
            for start, rows in zip(starts, np.diff(starts), strict=False):
                writer.write_batch(run.slice(start, rows))
    path, schema, row_groups = job.path("shuffled.parquet"), first.schema.remove(first.num_columns - 1), []
    with contextlib.ExitStack() as stack:
        runs = [pa.ipc.open_file(stack.enter_context(files.reading(each))) for each in paths]
        writer = stack.enter_context(pq.ParquetWriter(stack.enter_context(files.writing(path)), schema))
        for number in range(len(bounds) - 1):
            if rows := _by_key([run.get_batch(number) for run in runs]):
                writer.write_batch(rows.remove_column(len(schema)), row_group_size=rows.num_rows)
                row_groups.append(rows.num_rows)
    files.remove_all(paths)
    return Copy(path=path, columns=frozenset(schema.names), row_groups=tuple(row_groups))


def _sorted_runs(plan: Plan, keeps_files: bool) -> Iterator[pa.RecordBatch]:
    """Their last column is the key, which is about the row's place in the copy."""
    table, settings = plan.table.replace(holdout=None), plan.settings
    roles = (settings.label, settings.id, settings.weight, settings.time)
    names = [*(name for name in roles if name in table.fields), *plan.features]
    held: list[pa.RecordBatch] = []
    held_bytes = 0
    for place, batch in table.read(table.everything, names):
        start, stop = plan.file_starts[place.file : place.file + 2] if keeps_files else (0, table.rows)
        held.append(batch.append_column("", pa.array(start + plan.row_hashes(place) / 2**64 * (stop - start))))
        held_bytes += held[-1].nbytes
        if held_bytes >= _BYTES_AT_ONCE:
            yield _by_key(held)
            held, held_bytes = [], 0
    if held:
        yield _by_key(held)


def _by_key(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    rows = pa.concat_batches(batches)
    return rows.take(np.argsort(rows.columns[-1].to_numpy(), kind="stable"))
