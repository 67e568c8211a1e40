"""A tree in its table's own words: conditions, an outline for a terminal or a notebook, and what each column gains."""

import heapq
import html
from collections.abc import Container, Iterator

import numpy as np

from incdt_core.models.conditions import Condition, clause, comparison, shorter_side
from incdt_core.models.description import outcome, percent
from incdt_core.models.tree import Tree
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import Encoding

_MOST_LISTED = 8
# Past this depth an outline stops indenting, and numbers the levels.
_MOST_INDENTS = 30
_FIRST_NODES = 21
_MOST_NODES = 1001
_STYLE = "font-family:monospace;line-height:1.25;white-space:pre;overflow-x:auto;margin:0.5em 0"


def information_gained(tree: Tree, encoding: Encoding) -> Array:
    children = np.arange(1, tree.node_count)
    parents = tree.parent[children]
    if encoding.label.regression:
        moved = (tree.probabilities[children, 0] - tree.probabilities[parents, 0]) / encoding.label.regression.scale
        return np.bincount(tree.column[parents], tree.reach[children] * moved**2, minlength=len(encoding.columns))
    counts = tree.counts[children].astype(np.float64)
    # Children are compared with their own sum, since a parent has also seen rows from before they existed.
    family = np.zeros(tree.counts.shape)
    np.add.at(family, parents, counts)
    with np.errstate(all="ignore"):
        own, shared = (array / array.sum(axis=1, keepdims=True) for array in (counts, family[parents]))
        divergence = np.where(counts > 0, own * np.log(own / shared), 0.0).sum(axis=1)
    gained = np.maximum(tree.reach[children] * divergence, 0.0)
    return np.bincount(tree.column[parents], gained, minlength=len(encoding.columns))


def branch_condition(tree: Tree, encoding: Encoding, node: int) -> Condition:
    """What takes a whole row from a node's parent to the node."""
    parent = tree.parent[node]
    branch = node - tree.first_child[parent]
    takes_missing = bool(tree.missing_branch[parent] == branch)
    if not encoding.categorical[tree.column[parent]]:
        threshold = float(tree.threshold[parent])
        return Condition(takes_missing, above=threshold) if branch else Condition(takes_missing, at_most=threshold)
    listed, branches = tree.listed_categories(parent)
    is_complement = bool(tree.unseen_branch[parent] == branch)
    categories = frozenset(listed[(branches == branch) != is_complement].tolist())
    return Condition(takes_missing, categories=categories, is_complement=is_complement)


class NodeRules:
    """The rows that reach each node, as one condition for each column on its path. Each is worked out once."""

    def __init__(self, tree: Tree, encoding: Encoding) -> None:
        self._tree = tree
        self._encoding = encoding
        self._known: dict[int, dict[int, Condition]] = {0: {}}

    def conditions(self, node: int) -> dict[int, Condition]:
        """By the column's position, in the order in which the path first tests them."""
        path = []
        while node not in self._known:
            path.append(node)
            node = int(self._tree.parent[node])
        conditions = self._known[node]
        for step in reversed(path):
            column = int(self._tree.column[self._tree.parent[step]])
            added = branch_condition(self._tree, self._encoding, step)
            conditions = {**conditions, column: conditions[column] & added if column in conditions else added}
            self._known[step] = conditions
        return conditions

    def clauses(self, node: int, *, is_exact: bool = False) -> list[str]:
        columns = self._encoding.columns
        return [clause(columns[at], condition, is_exact=is_exact) for at, condition in self.conditions(node).items()]


def branch_text(tree: Tree, encoding: Encoding, node: int) -> str:
    column = encoding.columns[tree.column[tree.parent[node]]]
    condition = branch_condition(tree, encoding, node)
    test = comparison(column, shorter_side(column, condition), _MOST_LISTED)
    return f"{test} or missing" if column.has_missing and condition.adds_missing else test


def indented_nodes(tree: Tree, opened: Container[int]) -> Iterator[tuple[int, int, str]]:
    """Depth first, the root and the children of opened nodes: each with its depth, and the lines that lead to it."""
    # A stack, since a tree can be deeper than Python's recursion.
    pending = [(0, 0, "", True)]
    while pending:
        node, depth, indent, is_last = pending.pop()
        yield node, depth, f"{indent}{'└─' if is_last else '├─'}"
        if node in opened:
            inner = indent + ("   " if is_last else "│  ") if 0 < depth < _MOST_INDENTS else indent
            children = tree.children(node)
            pending += [(child, depth + 1, inner, child == children[-1]) for child in reversed(children)]


def outline(tree: Tree, encoding: Encoding, positive: str, most_nodes: int | None = None) -> Iterator[str]:
    """The tree as lines of text. With `most_nodes`, the branches that hold the most rows are opened first."""
    opened = _opened_nodes(tree, most_nodes or tree.node_count)
    below = tree.subtree_size - 1
    for node, depth, indent in indented_nodes(tree, opened):
        text = f"{indent} {branch_text(tree, encoding, node)}" if node else "all rows"
        level_note = f", level {depth}" if depth > _MOST_INDENTS else ""
        hidden = "" if node in opened or not below[node] else f" … {below[node]:,} more nodes"
        score = outcome(encoding.label, tree.probabilities[node], positive)
        yield f"{text}: {score} ({percent(tree.reach[node])} of rows{level_note}){hidden}"


def _opened_nodes(tree: Tree, most_nodes: int) -> set[int]:
    opened: set[int] = set()
    shown = 1
    frontier = [(-1.0, 0)]
    while frontier:
        _, node = heapq.heappop(frontier)
        if not tree.is_leaf[node] and (node == 0 or shown + tree.child_count[node] <= most_nodes):
            opened.add(node)
            shown += tree.child_count[node]
            for child in tree.children(node):
                heapq.heappush(frontier, (-tree.reach[child], child))
    return opened


def tree_html(tree: Tree, encoding: Encoding, title: str, positive: str | None = None) -> str:
    """The branches that hold the most rows, and more of the tree behind a fold. It needs no script."""
    label = encoding.label
    named = None if positive is None else label.find(positive)
    # The rarer class, and the last one in a tie.
    shown = label.classes[-1 - int(np.argmin(tree.probabilities[0, ::-1])) if named is None else named]

    def lines(most_nodes: int) -> str:
        return f'<pre style="{_STYLE}">{html.escape(chr(10).join(outline(tree, encoding, shown, most_nodes)))}</pre>'

    size = f"{tree.node_count:,} node{'s' * (tree.node_count > 1)}, depth {tree.depth}"
    page = f"<b>{html.escape(title)}</b> predicts {html.escape(label.name)}: {size}{lines(_FIRST_NODES)}"
    if tree.bayes:
        page += "<p>A leaf's own model also weighs the columns, so a row's score may differ from its leaf's.</p>"
    if tree.node_count > _FIRST_NODES:
        more = "The whole tree" if tree.node_count <= _MOST_NODES else f"The {_MOST_NODES:,} largest nodes"
        page += f"<details><summary>{more}</summary>{lines(_MOST_NODES)}</details>"
    return f"<div>{page}</div>"
