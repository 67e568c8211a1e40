"""The rows that the work folder holds.

An encoded row is whole words long: its cells, padding, and its class as two bytes. Where a run goes on from a stored
tree, the row's leaf in that tree stands before the class: its tests were made under older encodings, so only raw
values can pass them. Before those stand an amount, a weight and a fold, where the run needs them.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from incdt_core.features.row_layout import WORD_BYTES
from incdt_core.learners.protocols import Way
from incdt_core.training.tables.job import TrainingJob
from incdt_schemas.arrays import Array
from incdt_schemas.errors import InputError
from incdt_schemas.storage import disk_hints, files

_CLASS = np.dtype("<u2")
_NODE = np.dtype("<i4")


class Piece(NamedTuple):
    """Some rows of one chunk."""

    chunk: str
    rows: range


def _tail(job: TrainingJob) -> np.dtype:
    label = job.encoding.label
    fields = [
        ("amount", "<f8", label.amount),
        ("weight", "<f4", label.weights),
        ("fold", "u1", job.plan.way is Way.VOTES),
        ("node", _NODE, job.plan.continues_tree),
        ("class", _CLASS, True),
    ]
    return np.dtype([(name, dtype) for name, dtype, is_kept in fields if is_kept])


def row_bytes(job: TrainingJob) -> int:
    used = job.layout.cell_count + _tail(job).itemsize
    return used + -used % WORD_BYTES


def tail_cells(job: TrainingJob, rows: Array) -> Array:
    """A view of what follows each row's cells, by name."""
    return rows[:, -_tail(job).itemsize :].view(_tail(job))[:, 0]


def outcomes_in(job: TrainingJob, rows: Array) -> Array:
    """As `Label.outcomes` gave them."""
    tail, label = tail_cells(job, rows), job.encoding.label
    outcomes = np.ones((len(rows), 2))
    outcomes[:, 0] = tail["amount" if label.amount else "class"]
    if label.weights:
        outcomes[:, 1] = tail["weight"]
    return outcomes


def class_cells(rows: Array) -> Array:
    return rows[:, -_CLASS.itemsize :].view(_CLASS)[:, 0]


def node_cells(rows: Array) -> Array:
    """The node from which each row's codes lead on."""
    return rows[:, -_NODE.itemsize - _CLASS.itemsize : -_CLASS.itemsize].view(_NODE)[:, 0]


def pieces_of_round(job: TrainingJob, number: int) -> list[Piece]:
    pieces = []
    for chunk in job.chunks:
        start = sum(chunk.rows_by_round[:number])
        pieces.append(Piece(chunk.name, range(start, start + chunk.rows_by_round[number])))
    return [piece for piece in pieces if piece.rows]


def row_count(pieces: Iterable[Piece]) -> int:
    return sum(len(piece.rows) for piece in pieces)


def read_pieces(job: TrainingJob, pieces: Iterable[Piece], room: Array | None = None) -> tuple[Array, Array]:
    """The encoded rows, in the first rows of `room` if given, and their labels as the target takes them."""
    pieces, width = list(pieces), row_bytes(job)
    labels = np.empty(row_count(pieces), np.int32)
    rows = np.empty((len(labels), width), np.uint8) if room is None else room[: len(labels)]

    def read(placed: tuple[Piece, int]) -> bool:
        (chunk, wanted), first = placed
        target = slice(first, first + len(wanted))
        is_whole = files.read_into(job.path("rows", chunk), wanted.start * width, rows[target].reshape(-1).data)
        labels[target] = class_cells(rows[target])
        return is_whole

    firsts = itertools.accumulate((len(piece.rows) for piece in pieces), initial=0)
    if not all(job.fetched(read, zip(pieces, firsts, strict=False))):
        raise InputError(f"The work folder {job.folder} is damaged. Delete it, and run again.")
    return rows, labels if job.encoding.label.is_plain else outcomes_in(job, rows)


def read_soon(job: TrainingJob, pieces: Iterable[Piece]) -> None:
    width = row_bytes(job)
    for chunk, wanted in pieces:
        disk_hints.read_soon(job.path("rows", chunk), wanted.start * width, len(wanted) * width)


def remove_encoded_rows(job: TrainingJob) -> None:
    """Once the last round is saved."""
    files.remove_folder(job.path("rows"))


def dealt(pieces: list[Piece], count: int) -> list[list[Piece]]:
    """The pieces cut into `count` runs of equal rows."""
    total = row_count(pieces)
    remaining = list(reversed(pieces))

    def take(rows: int) -> Iterator[Piece]:
        while rows:
            chunk, available = remaining.pop()
            yield Piece(chunk, available[:rows])
            if len(available) > rows:
                remaining.append(Piece(chunk, available[rows:]))
            rows -= min(len(available), rows)

    bounds = (total * run // count for run in range(count + 1))
    return [list(take(stop - start)) for start, stop in itertools.pairwise(bounds)]
