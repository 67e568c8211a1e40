"""Scores a row that comes alone, from the leaves as they are."""

from collections.abc import Callable

from incdt_core.learners.adaptive.arena import LEFT, TOP, Arena, Cells, Layout, scoring_node
from incdt_core.learners.adaptive.counting_leaves import BayesLayout, score_at
from incdt_core.learners.adaptive.linear_leaves import LinearLayout, read_terms, score_terms
from incdt_core.runtime.compilation import hot_kernel


def scoring_kernel(leaves: BayesLayout | LinearLayout) -> Callable[..., None]:
    """It leaves the row's scores in `Arena.probabilities`."""
    return _by_linear_leaves if isinstance(leaves, LinearLayout) else _by_counting_leaves


@hot_kernel
def _by_linear_leaves(arena: Arena, layout: Layout, linear: LinearLayout, cells: Cells) -> None:
    leaf = scoring_node(arena, layout, arena.nodes[TOP].links[LEFT], cells, 0)
    score_terms(arena, linear, leaf, read_terms(layout.offsets, linear, cells, 0))


@hot_kernel
def _by_counting_leaves(arena: Arena, layout: Layout, bayes: BayesLayout, cells: Cells) -> None:
    leaf = scoring_node(arena, layout, arena.nodes[TOP].links[LEFT], cells, 0)
    score_at(arena, layout.offsets, bayes, leaf, cells, 0)
