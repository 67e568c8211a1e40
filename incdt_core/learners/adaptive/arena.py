"""Nodes that come and go, as the compiled loops see them.

Node TOP is no part of a tree: the root hangs on its left, and it counts every row. Any node may have an *alternate*, a
subtree that learns from the same rows and may take its place. No decision depends on a node's number.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from incdt_core.models.tree import LEAF
from incdt_core.rows.labelled import Rows
from incdt_core.runtime.compilation import as_int64, hot_helper, hot_kernel
from incdt_core.statistics.counting import NO_SLOT
from incdt_core.statistics.splits import MASK_BYTES
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import MISSING_CODE

TOP = 0
# No link leads to TOP, so its number can stand for "none".
NO_NODE = 0
LEFT, RIGHT, ALTERNATE = 0, 1, 2

# One element of a record array. Kernels read and write its fields as attributes.
Record = Any
Fields = list[tuple[Any, ...]]

NODE_FIELDS: Fields = [
    ("column", np.int32),
    ("links", np.int32, (3,)),
    ("threshold", np.float64),
    ("slot", np.int32),
    # A closed node scores as a leaf, while its children learn out of sight.
    ("is_closed", np.bool_),
    ("right_codes", np.uint8, (MASK_BYTES,)),
    ("rows_by_side", np.int64, (2,)),
    # The numbers of the first row that the node counted, and that its histogram did.
    ("born", np.int64),
    ("slot_since", np.int64),
    ("rows_until_test", np.int64),
    # Both fade, and decide what is kept when memory is short.
    ("visits", np.int64),
    ("mistakes", np.int64),
]
TALLIES = ("rows", "alarms", "last_alarm", "replacements", "recalls", "next_review")
CLOCK = np.dtype((np.record, [(name, np.int64) for name in (*TALLIES, "free_nodes", "free_slots")]))
STEP = np.dtype(
    (
        np.record,
        [
            *[(name, np.int32) for name in ("node", "owner", "link", "child_step", "alternate_step")],
            ("is_visible", np.bool_),
            ("is_wrong", np.bool_),
            ("loss", np.float64),
        ],
    ),
    align=True,
)
# Alarms this close together count as one.
_ROWS_BETWEEN_ALARMS = 500


class Arena(NamedTuple):
    clock: Array  # CLOCK [1]
    nodes: Array  # records [nodes] of NODE_FIELDS and the learner's own
    blank: Array  # one such record, as a new leaf has it
    counts: Array  # int64 [nodes, classes]
    models: Array  # float64 [nodes, rows of a leaf's model, classes]
    histograms: Array  # int32 [slots, codes, classes]
    # Stacks, whose heights are in the clock.
    free_nodes: Array  # int32 [nodes]
    free_slots: Array  # int32 [slots]
    # STEP [nodes]: the nodes that the current row reaches. A node comes before its child and its alternate.
    trail: Array
    probabilities: Array  # float64 [classes]: the latest that a leaf gave


class Layout(NamedTuple):
    offsets: Array  # int64 [columns + 1]
    categorical: Array  # bool [columns]
    edges: Array  # float64 [columns, 256]


class Cells(NamedTuple):
    values: Array  # float64 [columns, rows]
    codes: Array  # uint8 [rows, columns]
    labels: Array  # int32 [rows]

    @classmethod
    def of(cls, rows: Rows) -> "Cells":
        # One type for each array, so that a loop compiles once.
        arrays = rows.values, rows.codes, rows.labels
        return cls(*[array if array.flags.carray else array.copy() for array in arrays])


class Task(NamedTuple):
    """One call's rows, and where their scores go."""

    learnt: Cells
    scored: Cells
    # Rows are scored apart, or by the probabilities that learning them computes anyway, or not at all.
    scores_ahead: bool
    scores_own: bool
    probabilities: Array  # float64 [rows, classes]
    alarmed: Array  # bool [rows]
    start: int
    stop: int
    # A loop returns early when fewer are free, so that the arena can grow.
    least_free_nodes: int
    least_free_slots: int


@hot_helper
def must_return(arena: Arena, task: Task) -> bool:
    clock = arena.clock[0]
    return clock.free_nodes < task.least_free_nodes or clock.free_slots < task.least_free_slots


@hot_helper
def finish_row(arena: Arena, label: int) -> None:
    arena.counts[TOP, label] += 1
    arena.clock[0].rows += 1


@hot_helper
def raise_alarm(arena: Arena, task: Task, row: int) -> None:
    clock = arena.clock[0]
    if not clock.alarms or clock.rows - clock.last_alarm > _ROWS_BETWEEN_ALARMS:
        clock.alarms += 1
        clock.last_alarm = clock.rows
        task.alarmed[row] = True


@hot_helper
def code_side(node: Record, code: int) -> int:
    return (node.right_codes[code >> 3] >> (code & 7)) & 1


@hot_helper
def side_of_row(node: Record, layout: Layout, cells: Cells, row: int) -> int:
    """On raw values, so that a test outlives a revision of the bins."""
    column, at = np.uint64(node.column), np.uint64(row)
    if layout.categorical[column]:
        return code_side(node, as_int64(cells.codes[at, column]))
    value = cells.values[column, at]
    return code_side(node, MISSING_CODE) if math.isnan(value) else as_int64(value > node.threshold)


@hot_helper
def scoring_node(arena: Arena, layout: Layout, root: int, cells: Cells, row: int) -> int:
    number = as_int64(root)
    while arena.nodes[number].column != LEAF and not arena.nodes[number].is_closed:
        node = arena.nodes[number]
        number = as_int64(node.links[side_of_row(node, layout, cells, row)])
    return number


@hot_helper
def _add_step(arena: Arena, at: int, owner: int, link: int, is_visible: bool) -> None:
    step = arena.trail[np.uint64(at)]
    step.node, step.owner, step.link, step.is_visible = arena.nodes[owner].links[link], owner, link, is_visible
    step.child_step = step.alternate_step = 0


@hot_helper
def lay_trail(arena: Arena, layout: Layout, cells: Cells, row: int) -> int:
    """Fills `arena.trail` and returns its length. Visible steps lead to the node that scores the row."""
    _add_step(arena, 0, TOP, LEFT, True)
    at, length = 0, 1
    while at < length:
        step = arena.trail[np.uint64(at)]
        node = arena.nodes[np.uint32(step.node)]
        if node.column != LEAF:
            _add_step(
                arena, length, step.node, side_of_row(node, layout, cells, row), step.is_visible and not node.is_closed
            )
            step.child_step = length
            length += 1
        if node.links[ALTERNATE] != NO_NODE:
            _add_step(arena, length, step.node, ALTERNATE, False)
            step.alternate_step = length
            length += 1
        at += 1
    return length


@hot_helper
def judge(arena: Arena, task: Task, step: Record, row: int) -> None:
    """Records how `arena.probabilities` did on the row, and passes them on if the step's node is the scoring one."""
    label = task.learnt.labels[row]
    step.is_wrong, step.loss = likeliest(arena.probabilities) != label, brier_loss(arena.probabilities, label)
    if task.scores_own and step.is_visible and (not step.child_step or arena.nodes[step.node].is_closed):
        pass_on(arena, task, row)


@hot_helper
def likeliest(probabilities: Array) -> int:
    best, highest = 0, -1.0
    for label in range(len(probabilities)):
        if probabilities[label] > highest:
            best, highest = label, probabilities[label]
    return best


@hot_helper
def brier_loss(probabilities: Array, label: int) -> float:
    """Half the Brier score, which runs from 0 to 1."""
    squares = 1.0
    for other in range(len(probabilities)):
        squares += probabilities[other] ** 2
    return squares / 2 - probabilities[label]


@hot_helper
def pass_on(arena: Arena, task: Task, row: int) -> None:
    for label in range(len(arena.probabilities)):
        task.probabilities[row, label] = arena.probabilities[label]


@hot_helper
def follow_child(arena: Arena, step: Record) -> None:
    """An inner node does as well as the child that took the row."""
    below = arena.trail[np.uint32(step.child_step)]
    step.is_wrong, step.loss = below.is_wrong, below.loss


@hot_helper
def count_visit(arena: Arena, step: Record, label: int) -> None:
    node = arena.nodes[np.uint32(step.node)]
    arena.counts[np.uint32(step.node), np.uint32(label)] += 1
    node.visits += 1
    node.mistakes += step.is_wrong
    if step.child_step:
        node.rows_by_side[np.uint32(arena.trail[np.uint32(step.child_step)].link)] += 1


@hot_helper
def add_to_histogram(arena: Arena, layout: Layout, slot: int, cells: Cells, row: int, weight: int) -> None:
    # Unsigned indices spare numba's check for negative ones.
    held, at, label = np.uint64(slot), np.uint64(row), np.uint64(cells.labels[row])
    for column in range(np.uint64(len(layout.categorical))):
        arena.histograms[held, np.uint64(layout.offsets[column]) + cells.codes[at, column], label] += weight


@hot_helper
def count_until_test(arena: Arena, layout: Layout, node: Record, cells: Cells, row: int) -> bool:
    """Adds the row to the node's histogram, which it starts if one is free. Whether the node is due for a test."""
    if node.slot == NO_SLOT:
        if not arena.clock[0].free_slots:
            return False
        take_slot(arena, node)
    add_to_histogram(arena, layout, node.slot, cells, row, 1)
    node.rows_until_test -= 1
    return node.rows_until_test <= 0


@hot_helper
def _clear(array: Array) -> None:
    cells = array.flat
    for at in range(array.size):
        cells[at] = 0


@hot_helper
def take_slot(arena: Arena, node: Record) -> None:
    clock = arena.clock[0]
    clock.free_slots -= 1
    node.slot, node.slot_since = arena.free_slots[clock.free_slots], clock.rows
    _clear(arena.histograms[node.slot])


@hot_helper
def release_slot(arena: Arena, node: Record) -> None:
    if node.slot != NO_SLOT:
        arena.free_slots[arena.clock[0].free_slots] = node.slot
        arena.clock[0].free_slots += 1
        node.slot = NO_SLOT


@hot_helper
def new_leaf(arena: Arena, owner: int, link: int) -> int:
    """Hangs a blank leaf on a link that is not in use, to count from the next row on. A node must be free."""
    clock = arena.clock[0]
    clock.free_nodes -= 1
    number = arena.free_nodes[clock.free_nodes]
    arena.nodes[number] = arena.blank[0]
    node, above = arena.nodes[number], arena.nodes[owner]
    above.links[link], node.born = number, clock.rows + 1
    node.visits, node.mistakes = above.visits // 2, above.mistakes // 2
    _clear(arena.counts[number])
    _clear(arena.models[number])
    return number


@hot_helper
def cut_link(arena: Arena, owner: int, link: int) -> None:
    """Frees all that hangs on a link. The stack of free nodes is also the queue of those still to look below."""
    clock, at = arena.clock[0], arena.clock[0].free_nodes
    if arena.nodes[owner].links[link] != NO_NODE:
        arena.free_nodes[at] = arena.nodes[owner].links[link]
        arena.nodes[owner].links[link] = NO_NODE
        clock.free_nodes += 1
    while at < clock.free_nodes:
        node = arena.nodes[arena.free_nodes[at]]
        release_slot(arena, node)
        node.column = LEAF
        for below in range(3):
            if node.links[below] != NO_NODE:
                arena.free_nodes[clock.free_nodes] = node.links[below]
                node.links[below] = NO_NODE
                clock.free_nodes += 1
        at += 1


@hot_helper
def collapse(arena: Arena, number: int) -> None:
    """Makes an inner node a leaf."""
    for side in range(2):
        cut_link(arena, number, side)
    arena.nodes[number].column, arena.nodes[number].is_closed = LEAF, False


@hot_helper
def swap_with_alternate(arena: Arena, step: Record) -> int:
    """The alternate takes the node's place, and the node becomes its alternate. Returns the one now in place."""
    node = arena.nodes[step.node]
    alternate = node.links[ALTERNATE]
    arena.nodes[step.owner].links[step.link] = alternate
    node.links[ALTERNATE] = arena.nodes[alternate].links[ALTERNATE]
    arena.nodes[alternate].links[ALTERNATE] = step.node
    return alternate


@hot_helper
def replace_with_alternate(arena: Arena, step: Record) -> None:
    cut_link(arena, swap_with_alternate(arena, step), ALTERNATE)
    arena.clock[0].replacements += 1


@hot_kernel
def cut(arena: Arena, owner: int, link: int) -> None:
    cut_link(arena, owner, link)


@hot_kernel
def prune(arena: Arena, numbers: Array, wanted_free: int) -> None:
    """Cuts all that hangs below each of the nodes in turn, until enough are free."""
    for number in numbers:
        if arena.clock[0].free_nodes >= wanted_free:
            return
        collapse(arena, number)
        cut_link(arena, number, ALTERNATE)


@hot_kernel
def breadth_first(links: Array, root: int, follows: Array, order: Array) -> int:
    """Puts the nodes from `root` on into `order`, along the links where `follows` holds. Returns how many."""
    order[0], at, length = root, 0, 1
    while at < length:
        for link in range(3):
            if follows[order[at], link] and links[order[at], link] != NO_NODE:
                order[length] = links[order[at], link]
                length += 1
        at += 1
    return length
