"""C4.5 from start to finish: grow, collapse, prune."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from incdt_core.learners.limits import SizeSettings
from incdt_core.learners.published.c45.branching import Table
from incdt_core.learners.published.c45.grower import grow_nodes
from incdt_core.learners.published.c45.pruning import prune
from incdt_core.learners.published.c45.skeleton import finish_tree, skeleton_of
from incdt_core.learners.published.c45.splitting import rules_for
from incdt_core.models.tree import Tree
from incdt_core.models.tree_limits import Limits, limited
from incdt_schemas.arrays import Array, require
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.values import Kind


class C45Settings(SizeSettings):
    """With J48's defaults."""

    # J48's -C. Lower prunes more; above one half the bound on a leaf's error would fall below the error itself.
    confidence: float = Field(default=0.25, ge=1e-9, le=0.5)
    # -M: a test needs two branches with this many rows.
    min_rows: int = Field(default=2, ge=1, lt=2**31)
    # Off with -U, -S and -O.
    prune: bool = True
    raise_subtrees: bool = True
    collapse: bool = True


def grow_c45(
    encoding: Encoding, values: Array, labels: Array, settings: C45Settings, class_order: Sequence[int] | None = None
) -> Tree:
    """The tree that J48 learns from `values`, float64 [columns, rows], and `labels`, int32 [rows].

    Rows with a negative label teach nothing, and an unseen category counts as missing. The order of columns and of
    categories breaks ties, and categories and classes count even where no row has them, so the encoding must list
    what a file declares to get J48's tree for that file. `class_order` holds the classes' positions in declared
    order. It shapes nothing, and only decides the prediction at a leaf where classes tie.
    """
    class_order = range(encoding.class_count) if class_order is None else class_order
    require(encoding.class_count and sorted(class_order) == [*range(encoding.class_count)], "classes are amiss")
    table = _table(encoding, values, labels)
    is_empty = np.array([column.kind is Kind.EMPTY for column in encoding.columns], np.bool_)
    # As in J48, rows without a label still count towards the table's size and offer their values as thresholds.
    nodes = grow_nodes(table, rules_for(table, is_empty, len(labels), settings.min_rows))
    skeleton = skeleton_of(nodes, values, table.categorical, settings.collapse)
    if settings.prune:
        prune(table, skeleton, settings.confidence, settings.raise_subtrees)
    return limited(finish_tree(table, skeleton, class_order), Limits.of(dict(settings)))


def _table(encoding: Encoding, values: Array, labels: Array) -> Table:
    """The labelled rows, checked, because the kernels trust their indices."""
    require(values.shape == (len(encoding.columns), len(labels)), "the values do not match the columns and labels")
    require(labels < encoding.class_count, "a label names no class")
    if not (labelled := labels >= 0).all():
        values, labels = values[:, labelled], labels[labelled]
    categorical = encoding.categorical
    branch_count = np.where(categorical, encoding.category_counts, 2)
    if categorical.any():
        highest = np.fmax.reduce(values, axis=1, initial=-1)
        require(~categorical | (highest < branch_count), "a value names no category")
        if (categorical & (np.fmin.reduce(values, axis=1, initial=0) < 0)).any():
            values = np.where(categorical[:, None] & (values < 0), np.nan, values)
    # One layout, so that the kernels are compiled once.
    values, labels = np.require(values, np.float64, ["C", "W"]), np.require(labels, np.int32, ["C", "W"])
    return Table(values, labels, categorical, branch_count, encoding.class_count)
