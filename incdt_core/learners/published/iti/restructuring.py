"""The ways in which the tree changes. Each marks as stale the nodes whose rows it changed, and no others."""

from incdt_core.learners.published.iti.tables import insert_row
from incdt_core.learners.published.iti.workspace import (
    NONE,
    ROOT,
    Workspace,
    child_for,
    free_node,
    link,
    list_rows,
    list_subtree,
    new_leaf,
    passes,
    unlink,
)
from incdt_core.models.tree import LEAF
from incdt_core.runtime.compilation import as_int64, kernel
from incdt_schemas.arrays import Array


@kernel
def add_row(work: Workspace, number: int, row: int, updates_tables: bool) -> None:
    """Takes a row down from a node to its leaf. Tables that are not updated are dropped, but for the root's."""
    while True:
        node = work.nodes[number]
        if updates_tables and node.table != NONE:
            insert_row(work, number, row)
        elif number != ROOT:
            node.table = NONE
        node.rows += 1
        node.is_stale = True
        work.counts[number, work.labels[row]] += 1
        if node.column == LEAF:
            link(work.links, work.nodes, number, row)
            return
        number = child_for(work, number, row)


@kernel
def _pull_out_row(work: Workspace, parent: int, number: int, row: int) -> None:
    """Takes a row out of the subtree `number`. A test that is left with an empty side gives way to its other side."""
    while True:
        node = work.nodes[number]
        # The most that one row can add to the entropy of any test.
        fall = work.n_log_n[node.rows] - work.n_log_n[node.rows - 1] + 2
        for column in range(len(work.categorical)):
            work.least_entropy[number, column] -= fall
        node.rows -= 1
        node.table, node.is_stale = NONE, True
        work.counts[number, work.labels[row]] -= 1
        if node.column == LEAF:
            unlink(work.links, work.nodes, number, row)
            return
        child = child_for(work, number, row)
        if work.nodes[child].column == LEAF and work.nodes[child].rows == 1:
            above, sibling = work.nodes[parent], node.left + node.right - child
            if above.left == number:
                above.left = sibling
            else:
                above.right = sibling
            free_node(work, child)
            free_node(work, number)
            return
        parent, number = number, child


@kernel
def move_cut(work: Workspace, number: int, order: Array, cut: float, missing_goes_left: bool) -> None:
    """Pulls out the rows between the node's old and new cut, and adds them on the other side."""
    node = work.nodes[number]
    values = work.values[node.column]
    for row in order:
        goes_left = passes(values[row], False, cut, missing_goes_left)
        if goes_left != passes(values[row], False, node.cut, node.missing_goes_left):
            _pull_out_row(work, number, node.right if goes_left else node.left, row)
            add_row(work, node.left if goes_left else node.right, row, False)


@kernel
def transpose(work: Workspace, number: int, column: int, cut: float, missing_goes_left: bool, sides: Array) -> None:
    """Gives a node the children that a new test needs. `sides` is scratch, int32 [node room, 2].

    From the leaves up, each subtree is made to start with the test, and `sides` holds what then hangs on each side of
    it. Once both children of a node start with it, the two levels swap: the node's own test moves down to both sides,
    and the two middle grandchildren change places. A subtree whose rows all go one way is kept whole, marks and all.
    """
    nodes = work.nodes
    for at in range(list_subtree(work, number) - 1, -1, -1):
        below = as_int64(work.listed_nodes[at])
        node = nodes[below]
        if node.column == LEAF:
            _divide_leaf(work, below, column, cut, missing_goes_left, below == number, sides)
            continue
        for side in range(2):
            first, second = sides[node.left, side], sides[node.right, side]
            if first == NONE or second == NONE:
                sides[below, side] = max(first, second)
            elif first == node.left and second == node.right and below != number:
                sides[below, side] = below
            else:
                sides[below, side] = _joined(work, below, first, second)
        if below != number and below != sides[below, 0] and below != sides[below, 1]:
            free_node(work, below)
    nodes[number].left, nodes[number].right = sides[number, 0], sides[number, 1]


@kernel
def _divide_leaf(
    work: Workspace, leaf: int, column: int, cut: float, missing_goes_left: bool, stays: bool, sides: Array
) -> None:
    nodes, links, values, is_category = work.nodes, work.links, work.values[column], work.categorical[column]
    row, left_rows = nodes[leaf].first_row, 0
    while row != NONE:
        left_rows += passes(values[row], is_category, cut, missing_goes_left)
        row = links[row, 1]
    if left_rows in (0, as_int64(nodes[leaf].rows)):
        sides[leaf, 0], sides[leaf, 1] = (leaf, NONE) if left_rows else (NONE, leaf)
        return
    left, right, row = new_leaf(work), new_leaf(work), nodes[leaf].first_row
    while row != NONE:
        following = links[row, 1]
        target = left if passes(values[row], is_category, cut, missing_goes_left) else right
        link(links, nodes, target, row)
        work.counts[target, work.labels[row]] += 1
        nodes[target].rows += 1
        row = following
    sides[leaf, 0], sides[leaf, 1] = left, right
    if not stays:
        free_node(work, leaf)


@kernel
def _joined(work: Workspace, tester: int, left: int, right: int) -> int:
    """A new node with the test of `tester`, and the sum of its children's counts."""
    number = new_leaf(work)
    node, model = work.nodes[number], work.nodes[tester]
    node.column, node.cut, node.missing_goes_left = model.column, model.cut, model.missing_goes_left
    node.left, node.right, node.rows = left, right, work.nodes[left].rows + work.nodes[right].rows
    for label in range(work.counts.shape[1]):
        work.counts[number, label] = work.counts[left, label] + work.counts[right, label]
    return number


@kernel
def collapse(work: Workspace, number: int) -> None:
    """Makes a leaf of a node, with all the rows below it."""
    node = work.nodes[number]
    for at in range(1, list_rows(work, number)):
        free_node(work, work.listed_nodes[at])
    node.column, node.first_row = LEAF, NONE
    for row in work.listed_rows[: node.rows]:
        link(work.links, work.nodes, number, row)
