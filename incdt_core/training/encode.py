"""Reads the table once, and writes its rows encoded and ordered by round.

An encoded row is one code a column, then its class as two bytes. Where a run goes on from a stored tree, the row's
leaf in that tree stands between them: its tests were made under older encodings, so only raw values can pass them.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from incdt_core.coding import encode_into
from incdt_core.growth.growing_tree import GrowingTree
from incdt_core.growth.raw_routing import leaves_of_rows
from incdt_core.hashing import hash_limit
from incdt_core.sampling.reservoir import RESERVOIR_FILE
from incdt_core.steps import Step
from incdt_core.training.checkpoints import START, Checkpoint
from incdt_core.training.job import Chunk, Chunks, TrainingJob
from incdt_core.training.sample import input_changed, merged_samples, sampled_batches
from incdt_schemas import files
from incdt_schemas.arrays import Array
from incdt_schemas.encoding import NO_LABEL, Encoding
from incdt_schemas.errors import InputError
from incdt_schemas.reading.table import Slice

READING = "reading"
_CHUNK_BYTES = 32_000_000
_CLASS = np.dtype("<u2")
_NODE = np.dtype("<i4")


class Piece(NamedTuple):
    """Some rows of one chunk."""

    chunk: str
    rows: range


def row_bytes(job: TrainingJob) -> int:
    return len(job.encoding.columns) + job.plan.continues * _NODE.itemsize + _CLASS.itemsize


def first_nodes(job: TrainingJob, rows: Array) -> Array | None:
    """The node from which each row's codes lead on. None where that is the root."""
    return _node_cells(rows) if job.plan.continues else None


def _node_cells(rows: Array) -> Array:
    return rows[:, -_NODE.itemsize - _CLASS.itemsize : -_CLASS.itemsize].view(_NODE)[:, 0]


def pieces_of_round(job: TrainingJob, number: int) -> list[Piece]:
    pieces = []
    for chunk in job.load(Chunks).chunks:
        start = sum(chunk.rows_by_round[:number])
        pieces.append(Piece(chunk.name, range(start, start + chunk.rows_by_round[number])))
    return [piece for piece in pieces if piece.rows]


def read_pieces(job: TrainingJob, pieces: Iterable[Piece]) -> tuple[Array, Array]:
    """The encoded rows, and their int32 labels."""
    pieces, width = list(pieces), row_bytes(job)
    rows = np.empty((sum(len(piece.rows) for piece in pieces), width), np.uint8)
    filled = 0
    for chunk, wanted in pieces:
        content = files.read(job.path("rows", chunk), wanted.start * width, len(wanted) * width)
        if len(content) != len(wanted) * width:
            raise InputError(f"The work folder {job.folder} is damaged. Delete it, and run again.")
        rows[filled : filled + len(wanted)] = np.frombuffer(content, np.uint8).reshape(-1, width)
        filled += len(wanted)
    return rows, rows[:, -_CLASS.itemsize :].view(_CLASS)[:, 0].astype(np.int32)


@dataclass
class EncodeStep(Step[tuple[int, list[Slice]], Chunks]):
    job: TrainingJob

    def is_done(self) -> bool:
        return self.job.has(Chunks)

    def tasks(self) -> list[tuple[int, list[Slice]]]:
        return list(enumerate(self.job.plan.table.tasks(len(self.job.encoding.columns))))

    def run(self, task: tuple[int, list[Slice]]) -> Chunks:
        number, slices = task
        if self.job.has(Chunks, f"-{number}"):
            return self.job.load(Chunks, f"-{number}")
        chunks = (self._write(f"{number}-{at}", *encoded) for at, encoded in enumerate(self._encoded_chunks(*task)))
        written = Chunks(chunks=tuple(chunks))
        self.job.progress.mark(READING, number, sum(len(piece.rows) for piece in slices))
        self.job.save(written, f"-{number}")
        return written

    def finish(self, results: list[Chunks]) -> None:
        chunks = tuple(chunk for result in results for chunk in result.chunks)
        if sum(sum(chunk.rows_by_round) for chunk in chunks) != self.job.survey.rows:
            raise input_changed()
        files.write(self.job.path(RESERVOIR_FILE), merged_samples(self.job, len(results)).to_bytes())
        self.job.save(Chunks(chunks=chunks))

    def _encoded_chunks(self, task: int, slices: list[Slice]) -> Iterator[tuple[Array, Array]]:
        """Rows in the table's order, with the round of each. A row with no label is in the round after the last."""
        plan, encoding, width = self.job.plan, self.job.encoding, row_bytes(self.job)
        limits = np.array([hash_limit(share) for share in plan.shares])
        capacity = min(sum(len(piece.rows) for piece in slices), max(_CHUNK_BYTES // (width + 8), 1))
        rows, rounds, filled = np.empty((capacity, width), np.uint8), np.empty(capacity, np.uint8), 0
        stored_tree = Checkpoint.load(self.job, START).tree if plan.continues else None
        for whole in sampled_batches(self.job, task, slices):
            for start in range(0, len(whole.labels), capacity):
                batch, labels, hashes, is_judged = whole.slice(start, capacity)
                if filled + batch.num_rows > capacity:
                    yield rows[:filled], rounds[:filled]
                    filled = 0
                target = slice(filled, filled + batch.num_rows)
                _encode(encoding, batch, stored_tree, rows[target])
                rows[target, -_CLASS.itemsize :].view(_CLASS)[:, 0] = labels
                # A run that goes on from a tree has no head.
                rounds[target] = np.maximum(np.searchsorted(limits, hashes), int(plan.continues))
                rounds[target][is_judged] = plan.judged_round
                rounds[target][labels == NO_LABEL] = plan.judged_round + 1
                filled = target.stop
        yield rows[:filled], rounds[:filled]

    def _write(self, name: str, rows: Array, rounds: Array) -> Chunk:
        rows_by_round = np.bincount(rounds, minlength=self.job.plan.judged_round + 2)[:-1]
        order = np.argsort(rounds, kind="stable")[: rows_by_round.sum()]
        with files.writing(self.job.path("rows", name)) as file:
            file.write(rows.take(order, axis=0).reshape(-1).data)
        return Chunk(name=name, rows_by_round=tuple(rows_by_round.tolist()))


def _encode(encoding: Encoding, batch: pa.RecordBatch, tree: GrowingTree | None, rows: Array) -> None:
    _, *feature_cells = batch.columns
    if tree is None:
        values = (column.values(cells) for column, cells in zip(encoding.columns, feature_cells, strict=True))
        encode_into(encoding, values, rows)
        return
    all_values = encoding.values(batch)
    encode_into(encoding, all_values, rows)
    tests = tree.column, tree.left_child, tree.threshold, tree.right_codes
    _node_cells(rows)[:] = leaves_of_rows(all_values, rows, encoding.categorical, *tests)
