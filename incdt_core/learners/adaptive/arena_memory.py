"""The arena from outside the compiled loops: its budget, its growth, what it keeps when full, and its stored form."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from incdt_core.features.revision import Revision
from incdt_core.learners.adaptive.arena import (
    ALTERNATE,
    CLOCK,
    LEFT,
    NO_NODE,
    RIGHT,
    STEP,
    TALLIES,
    TOP,
    Arena,
    Task,
    breadth_first,
    prune,
)
from incdt_core.learners.adaptive.leaf_models import Leaves
from incdt_core.learners.adaptive.splitting import MOST_HISTOGRAM_ROWS
from incdt_core.models.tree import LEAF
from incdt_core.statistics.counting import NO_SLOT
from incdt_schemas.arrays import Array, Arrays, narrowed, require, within
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.errors import InputError

# TOP, the root and its children.
_NODES_OF_A_STUMP = 4
_NODES_A_SLOT = 3
_FIRST_NODES, _FIRST_SLOTS = 32, 8
_LEAST_REVIEW_ROWS = 2000
_REVIEW_ROWS_A_NODE = 4


@dataclass(frozen=True)
class ArenaBudget:
    """What the budget pays for. The formula decides what is learnt, so it is part of the stored format."""

    node_bytes: int
    slot_bytes: int
    most_nodes: int
    most_slots: int

    @classmethod
    def of(cls, total_bytes: int, encoding: Encoding, blank: Array, leaves: Leaves) -> Self:
        # Half the nodes are leaves, whose tables take room once the tree is exported.
        floats = encoding.class_count * (1 + leaves.model_rows + leaves.cell_count // 2)
        node_bytes = blank.itemsize + STEP.itemsize + 4 + 8 * floats
        slot_bytes = 4 * int(encoding.code_offsets[-1]) * encoding.class_count + 4
        if total_bytes < (needed := _NODES_OF_A_STUMP * node_bytes + slot_bytes):
            raise InputError(
                f"--memory leaves {total_bytes:,} bytes for the tree, and one split of this table takes {needed:,}. "
                "Raise --memory, or use fewer columns."
            )
        slots = min(total_bytes * 3 // 4 // slot_bytes, total_bytes // (slot_bytes + _NODES_A_SLOT * node_bytes))
        slots = max(slots, 1)
        return cls(node_bytes, slot_bytes, min((total_bytes - slots * slot_bytes) // node_bytes, 2**31 - 1), slots)


class AdaptingTree:
    """A tree with its alternates and shelved trees. The arrays grow at moments that depend on the rows alone."""

    def __init__(self, room: ArenaBudget, blank: Array, arrays: Arrays) -> None:
        """`arrays` are those of `packed`."""
        self.room = room
        nodes = arrays["nodes"]
        counts = arrays["counts"]
        clock = np.zeros(1, CLOCK)
        for name, tally in zip(TALLIES, arrays["tallies"], strict=True):
            clock[name] = tally
        histograms = arrays["histograms"].astype(np.int32, copy=False)
        stacks = np.zeros(0, np.int32), np.zeros(0, np.int32)
        scratch = np.zeros(0, STEP), np.zeros(counts.shape[1])
        self.arena = Arena(clock, nodes, blank, counts, arrays["models"], histograms, *stacks, *scratch)
        self._resize(*arrays["capacity"].tolist())

    @classmethod
    def one_leaf(cls, room: ArenaBudget, blank: Array, encoding: Encoding, leaves: Leaves) -> Self:
        nodes = blank.repeat(2)
        nodes["links"][TOP, LEFT] = 1
        arrays = {
            "nodes": nodes,
            "counts": np.zeros((2, encoding.class_count), np.int64),
            "models": np.zeros((2, leaves.model_rows, encoding.class_count)),
            "histograms": np.zeros((0, encoding.code_offsets[-1], encoding.class_count), np.int32),
            "tallies": np.zeros(len(TALLIES), np.int64),
            "capacity": np.array([min(_FIRST_NODES, room.most_nodes), min(_FIRST_SLOTS, room.most_slots)]),
        }
        return cls(room, blank, arrays)

    @property
    def clock(self) -> np.record:
        return self.arena.clock[0]

    @property
    def root(self) -> int:
        return int(self.arena.nodes["links"][TOP, LEFT])

    @property
    def memory_bytes(self) -> int:
        return len(self.arena.nodes) * self.room.node_bytes + len(self.arena.histograms) * self.room.slot_bytes

    def below(self, root: int, follows: Array | bool = True) -> Array:
        """The numbers of a node and all below it, breadth first. `follows` is bool [nodes, links]."""
        links = self.arena.nodes["links"]
        order = np.empty(len(links), np.int64)
        return order[: breadth_first(links, root, np.broadcast_to(follows, links.shape).copy(), order)]

    def visible(self, root: int) -> Array:
        """The tree that scores, without alternates and without what is below closed nodes."""
        return self.below(root, ~self.arena.nodes["is_closed"][:, np.newaxis] & [True, True, False])

    def tally(self, name: str) -> int:
        """A field of the clock. A record's attribute is slow to read, which shows when rows come one by one."""
        return self.arena.clock[name].item()

    def least_free(self) -> tuple[int, int]:
        """The free nodes and slots below which the arrays grow."""
        nodes, slots = len(self.arena.nodes), len(self.arena.histograms)
        return (nodes // 4) * (nodes < self.room.most_nodes), (slots // 4) * (slots < self.room.most_slots)

    def is_ready_for(self, task: Task) -> bool:
        """Whether the next row needs neither a review nor larger arrays."""
        rows, *_, next_review, free_nodes, free_slots = self.arena.clock.item()
        return rows < next_review and free_nodes >= task.least_free_nodes and free_slots >= task.least_free_slots

    def grow(self, wanted_nodes: int = 0) -> None:
        """Keeps `least_free`, with `wanted_nodes` to spare if the budget allows."""
        while True:
            nodes, slots = len(self.arena.nodes), len(self.arena.histograms)
            least_nodes, least_slots = self.least_free()
            if self.tally("free_nodes") < least_nodes + wanted_nodes and nodes < self.room.most_nodes:
                self._resize(min(2 * nodes, self.room.most_nodes), slots)
            elif self.tally("free_slots") < least_slots:
                self._resize(nodes, min(2 * slots, self.room.most_slots))
            else:
                return

    def review(self, *, inner_nodes_count: bool) -> None:
        """Once the budget is spent, prunes where fewest rows go, and moves histograms to where most mistakes are."""
        nodes, clock = self.arena.nodes, self.clock
        if len(nodes) == self.room.most_nodes and clock.free_nodes < max(len(nodes) // 8, 1):
            self._prune(len(nodes) // 4)
        if len(self.arena.histograms) == self.room.most_slots and not clock.free_slots:
            self._deal_slots(inner_nodes_count)
        nodes["visits"] >>= 1
        nodes["mistakes"] >>= 1
        clock.next_review = clock.rows + max(_LEAST_REVIEW_ROWS, _REVIEW_ROWS_A_NODE * (len(nodes) - clock.free_nodes))

    def copy_visible(self, root: int) -> int:
        """A copy that hangs on no link yet and has no histograms, or NO_NODE if there is no room for it."""
        originals = self.visible(root)
        self.grow(len(originals))
        arena, clock = self.arena, self.clock
        if clock.free_nodes < len(originals):
            return NO_NODE
        clock.free_nodes -= len(originals)
        copies = arena.free_nodes[clock.free_nodes :][: len(originals)]
        nodes = self._renumbered(originals, copies)
        nodes["column"][nodes["is_closed"]] = LEAF
        nodes["is_closed"], nodes["slot"] = False, NO_SLOT
        arena.nodes[copies] = nodes
        arena.counts[copies] = arena.counts[originals]
        arena.models[copies] = arena.models[originals]
        return int(copies[0])

    def packed(self) -> Arrays:
        """Only what is in use, numbered breadth first from TOP, so that equal trees give equal arrays."""
        arena, order = self.arena, self.below(TOP)
        nodes = self._renumbered(order, np.arange(len(order)))
        has_slot = nodes["slot"] != NO_SLOT
        histograms = arena.histograms[nodes["slot"][has_slot]]
        nodes["slot"][has_slot] = np.arange(len(histograms))
        return {
            "nodes": nodes,
            "counts": arena.counts[order],
            "models": arena.models[order],
            "histograms": histograms,
            "tallies": np.array([self.clock[name] for name in TALLIES]),
            "capacity": np.array([len(arena.nodes), len(arena.histograms)]),
        }

    def state(self) -> Arrays:
        arrays = self.packed()
        nodes = arrays.pop("nodes")
        fields = {f"node_{name}": nodes[name].copy() for name in nodes.dtype.names or ()}
        return {**arrays, **fields, "histograms": narrowed(arrays["histograms"])}

    @classmethod
    def restore(cls, room: ArenaBudget, blank: Array, encoding: Encoding, leaves: Leaves, state: Arrays) -> Self:
        """Raises ValueError unless every index is in range, because the kernels trust them."""
        count, classes = state.get("node_column", np.zeros(0)).size, encoding.class_count
        nodes = blank.repeat(count)
        for name in blank.dtype.names or ():
            nodes[name] = stored_like(state, f"node_{name}", nodes[name].shape, nodes[name].dtype)
            require(name == "threshold" or np.isfinite(nodes[name]).all(), f"{name} is not finite")
        _check_nodes(nodes, encoding)
        slots = int(np.count_nonzero(nodes["slot"] != NO_SLOT))
        shapes: Mapping[str, tuple[int, ...]] = {
            "counts": (count, classes),
            "histograms": (slots, int(encoding.code_offsets[-1]), classes),
            "tallies": (len(TALLIES),),
            "capacity": (2,),
        }
        arrays = {name: stored_like(state, name, shape, np.dtype(np.int64)) for name, shape in shapes.items()}
        require([array.min(initial=0) >= 0 for array in arrays.values()], "a count is negative")
        require(arrays["histograms"].max(initial=0) <= 2 * MOST_HISTOGRAM_ROWS, "a histogram is too full")
        least, most = np.array([[count, max(slots, 1)], [room.most_nodes, room.most_slots]])
        require(within(arrays["capacity"], least, most + 1), "it is over its budget")
        models = stored_like(state, "models", (count, leaves.model_rows, classes), np.dtype(np.float64))
        require(np.isfinite(models), "a leaf's model is not finite")
        leaves.check(nodes, models)
        arrays |= {"counts": arrays["counts"].astype(np.int64), "histograms": arrays["histograms"].astype(np.int32)}
        return cls(room, blank, arrays | {"nodes": nodes, "models": models.copy()})

    def revised(self, room: ArenaBudget, revision: Revision, old_leaves: Leaves, new_leaves: Leaves) -> Self:
        """In a new encoding, whose larger nodes and histograms may mean fewer of them."""
        self._prune(len(self.arena.nodes) - room.most_nodes)
        holders = self._by_promise(self.below(TOP))
        self.arena.nodes["slot"][holders[self.arena.nodes["slot"][holders] != NO_SLOT][room.most_slots :]] = NO_SLOT
        arrays = self.packed()
        arrays["counts"] = revision.by_class(arrays["counts"])
        arrays["models"] = old_leaves.revised(arrays["models"], revision, new_leaves)
        arrays["histograms"] = revision.histograms(arrays["histograms"])
        arrays["capacity"] = np.minimum(arrays["capacity"], [room.most_nodes, room.most_slots])
        return type(self)(room, self.arena.blank, arrays)

    def _renumbered(self, numbers: Array, new_numbers: Array) -> Array:
        """Copies of the nodes' records. Links to any other node are cut."""
        renumbering = np.full(len(self.arena.nodes), NO_NODE, np.int32)
        renumbering[numbers] = new_numbers
        nodes = self.arena.nodes[numbers]
        nodes["links"] = renumbering[nodes["links"]]
        return nodes

    def _resize(self, node_count: int, slot_count: int) -> None:
        arena, clock = self.arena, self.clock
        free_nodes = np.append(arena.free_nodes[: clock.free_nodes], np.arange(len(arena.nodes), node_count)[::-1])
        free_slots = np.append(arena.free_slots[: clock.free_slots], np.arange(len(arena.histograms), slot_count)[::-1])
        clock.free_nodes, clock.free_slots = len(free_nodes), len(free_slots)
        self.arena = arena._replace(
            **{name: _padded(getattr(arena, name), node_count) for name in ("nodes", "counts", "models", "trail")},
            histograms=_padded(arena.histograms, slot_count),
            free_nodes=_padded(free_nodes.astype(np.int32), node_count),
            free_slots=_padded(free_slots.astype(np.int32), slot_count),
        )

    def _prune(self, wanted_free: int) -> None:
        if self.clock.free_nodes >= wanted_free:
            return
        # Deepest first among equals.
        deepest_first = self.below(TOP)[:0:-1]
        least_visited = deepest_first[np.argsort(self.arena.nodes["visits"][deepest_first], kind="stable")]
        prune(self.arena, least_visited, wanted_free)

    def _by_promise(self, numbers: Array) -> Array:
        # A holder's mistakes count double, so that near equals do not keep emptying each other's histograms.
        promise = self.arena.nodes["mistakes"][numbers] << (self.arena.nodes["slot"][numbers] != NO_SLOT)
        return numbers[np.argsort(-promise, kind="stable")]

    def _deal_slots(self, inner_nodes_count: bool) -> None:
        nodes, learning = self.arena.nodes, self.below(self.root)
        slots = nodes["slot"]
        is_leaf = nodes["column"][learning] == LEAF
        ranked = self._by_promise(learning[is_leaf | inner_nodes_count | (slots[learning] != NO_SLOT)])
        kept, others = np.split(ranked, [len(self.arena.histograms)])
        takers, givers = kept[slots[kept] == NO_SLOT], others[slots[others] != NO_SLOT]
        slots[takers], slots[givers] = slots[givers], NO_SLOT
        self.arena.histograms[slots[takers]], nodes["slot_since"][takers] = 0, self.clock.rows


def stored_like(state: Arrays, name: str, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """The stored array, if it has this shape and `dtype` holds its values."""
    require(name in state and state[name].shape == shape and np.can_cast(state[name].dtype, dtype), f"{name} is wrong")
    return state[name].astype(dtype, copy=False) if dtype.kind == "f" else state[name]


def _padded(array: Array, length: int) -> Array:
    if len(array) == length:
        return array
    padded = np.zeros((length, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


def _check_nodes(nodes: Array, encoding: Encoding) -> None:
    links = nodes["links"]
    is_inner = nodes["column"] != LEAF
    fault = "its nodes do not form a tree"
    require(len(nodes) >= 2 and links[TOP, LEFT] == 1 and links[TOP, ALTERNATE] == NO_NODE, fault)
    # Breadth first, every node but TOP is named once and in order, by a node before it.
    require(np.array_equal(links[links != NO_NODE], np.arange(1, len(nodes))), fault)
    require((links == NO_NODE) | (links > np.arange(len(nodes))[:, np.newaxis]), fault)
    require((links[1:, [LEFT, RIGHT]] != NO_NODE) == is_inner[1:, np.newaxis], fault)
    require(is_inner | ~nodes["is_closed"], "a leaf is closed")
    require(within(nodes["column"], LEAF, len(encoding.columns)), "a test names no column")
    require(~np.isnan(nodes["threshold"]), "a threshold is not a number")
    require([(nodes[name] >= 0).all() for name in ("rows_by_side", "visits", "mistakes")], "a count is negative")
    require(nodes["rows_until_test"] <= MOST_HISTOGRAM_ROWS, "a test is too far off")
    slots = nodes["slot"][nodes["slot"] != NO_SLOT]
    require(np.array_equal(slots, np.arange(len(slots))), "its histograms are out of order")
    require(nodes["slot"][TOP] == NO_SLOT, "its histograms are out of order")
