"""A race on rows that a random tree labels, made as they are needed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from incdt_core.learners.protocols import Learner, Setup
from incdt_core.learners.registry import resolve_settings
from incdt_core.research.generators.interface import LABEL
from incdt_core.research.generators.random_tree import RandomTree, RandomTreeSettings
from incdt_core.research.races.learning_curves import judge
from incdt_core.research.races.race import EncodedEntrant, Race
from incdt_core.rows.labelled import Rows
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import Label
from incdt_schemas.columns.values import Kind

_FIRST_TEST_ROW = 10**15


class Contender(NamedTuple):
    name: str
    # The keys of `incdt train --set`.
    settings: Mapping[str, Any]
    # A variant that is not in the registry.
    variant: type[Learner] | None = None


def race_on_random_tree(
    concept: RandomTreeSettings,
    contenders: Sequence[Contender],
    *,
    seed: int,
    rows: int,
    test_rows: int,
    first_checkpoint: int,
    on_progress: Callable[[int], None] = lambda rows: None,
) -> dict[str, Any]:
    """What `judge` gives. The test rows are those of the stream that lie far beyond any that is learnt."""
    generator = RandomTree(seed, concept)
    encoding = binary_encoding(concept)
    entrants = [
        EncodedEntrant(name, Setup(encoding, resolve_settings({"label": LABEL, "seed": seed, **settings})), variant)
        for name, settings, variant in contenders
    ]

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in generator.batches(range(rows)):
            yield batch
            on_progress(batch.num_rows)

    checkpoints = Race(entrants, first_checkpoint, partial(binary_rows, encoding)).run(batches())
    held_out = pa.Table.from_batches(generator.batches(range(_FIRST_TEST_ROW, _FIRST_TEST_ROW + test_rows)))
    return {"concept": concept.model_dump(), **generator.facts(), **judge(checkpoints, held_out)}


def binary_rows(encoding: Encoding, batch: pa.RecordBatch) -> Rows:
    """Values stay a byte each and lie row by row, which several learners in turn read far faster than floats."""
    *columns, labels = (cells.to_numpy() for cells in batch.columns)
    values = np.stack(columns).view(np.uint8).T.copy()
    rows = Rows(encoding, values.T, labels.astype(np.int32))
    # Fills the cached property: with one edge and no gaps, a code is the value plus one.
    vars(rows)["codes"] = values + 1
    return rows


def binary_encoding(concept: RandomTreeSettings) -> Encoding:
    """What profiling these columns would give."""
    assert not concept.numeric_columns
    columns = (
        Column(name=f"x{column}", kind=Kind.NUMBER, source_kind=Kind.NUMBER, edges=(0.0,), finite_range=(0, 1))
        for column in range(concept.binary_columns)
    )
    return Encoding(label=Label.of(LABEL, pa.int8(), map(str, range(concept.classes))), columns=tuple(columns))
