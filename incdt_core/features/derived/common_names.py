"""The only words and rare values that a model names: the most telling of those that many rows share."""

import collections
from collections.abc import Iterator

import numpy as np

from incdt_core.features.derived.counting import counted
from incdt_schemas.arrays import Array
from incdt_schemas.columns.derived.keys import MISSING_NAME, PSEUDONYM
from incdt_schemas.columns.derived.label_statistics import ALL_ROWS, ONE_ROW, Counts
from incdt_schemas.columns.derived.sources import Sources
from incdt_schemas.columns.values import plain

# The rows of one id, or the copies of one row, count as one.
_LEAST_SHARING_ROWS = 20
_NAMES_A_SIDE = 30


def with_common_names(counts: Counts, sources: Sources, outcomes: Array, clusters: Array) -> Counts:
    """From a sample. Earlier names stay while there is room."""
    if len(counts.sources) > 1:
        return counts
    whole = counted(counts, sources, outcomes, np.zeros(len(outcomes), np.uint8))
    common = whole.take((whole.sums[:, 0] >= _LEAST_SHARING_ROWS * ONE_ROW) & (whole.keys != ALL_ROWS))
    rows, usual = common.sums[:, :1], outcomes[:, 1:].sum(axis=0) / max(outcomes[:, 0].sum(), 1)
    order = np.argsort(((common.sums[:, 1:] / rows - usual) * np.sqrt(np.sqrt(rows))), axis=0, kind="stable")
    most = max(_NAMES_A_SIDE // len(usual), 8)
    sharing = collections.defaultdict(set)
    for name, row in _rows_with(counts, sources, common.keys[np.append(order[:most], order[-most:])]):
        sharing[name].add(clusters[row])
    shared = (name for name, own in sharing.items() if len(own) >= _LEAST_SHARING_ROWS)
    names = sorted(name for name in shared if name != MISSING_NAME and not name.startswith(PSEUDONYM))
    return counts.replace(common_names=tuple(dict.fromkeys([*names, *counts.common_names]))[: 4 * most * len(usual)])


def _rows_with(counts: Counts, sources: Sources, keys: Array) -> Iterator[tuple[str, int]]:
    if not counts.of_words:
        (rows,) = np.isin(sources.keys(counts.sources), keys).nonzero()
        yield from zip(
            plain(sources.names(counts.sources[0]).take(rows)).fill_null(MISSING_NAME).to_pylist(), rows, strict=True
        )
        return
    for first, terms in sources.terms(counts.sources[0]):
        (found,) = np.isin(terms.keys, keys).nonzero()
        yield from zip(terms.names(found), first + terms.rows[found], strict=True)
