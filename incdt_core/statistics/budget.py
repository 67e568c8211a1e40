"""The memory budget: what a growing tree costs, and which leaves keep histograms."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from incdt_core.statistics.targets import target_of
from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.errors import InputError


@dataclass(frozen=True)
class Budget:
    """The formula is part of the stored format, since it decides which leaves learn."""

    total_bytes: int
    node_bytes: int
    histogram_bytes: int

    @classmethod
    def of(cls, total_bytes: int, encoding: Encoding) -> Self:
        channels = target_of(encoding).channel_count
        histogram_bytes = 8 * int(encoding.code_offsets[-1]) * channels + len(encoding.columns) + 8
        return cls(total_bytes, 80 + 8 * channels, histogram_bytes)

    def require_room_for_root(self) -> None:
        if not self.spare_splits(1):
            raise too_little_memory(self.total_bytes, "one leaf", self.used_bytes(3, 1))

    def used_bytes(self, nodes: int, active_leaves: int) -> int:
        return nodes * self.node_bytes + active_leaves * self.histogram_bytes

    def active_leaves(self, nodes: int) -> int:
        return max((self.total_bytes - nodes * self.node_bytes) // self.histogram_bytes, 0)

    def spare_splits(self, nodes: int) -> int:
        """How many more splits still leave room for one histogram."""
        return max((self.total_bytes - self.used_bytes(nodes, 1)) // (2 * self.node_bytes), 0)


def too_little_memory(memory: int, what: str, needed: int, remedy: str = "use fewer columns") -> InputError:
    return InputError(
        f"--memory of {memory:,} bytes cannot hold {what} of this table, which would take {needed:,}. "
        f"Raise --memory, or {remedy}."
    )


def most_promising(leaves: Array, promise_of: Callable[[Array], Array], most: int) -> Array:
    """A mask of the `most` leaves with the highest promise. Older wins a tie."""
    if len(leaves) <= most or not most:
        return np.full(len(leaves), most > 0)
    promise = promise_of(leaves)
    lowest_kept = np.partition(promise, -most)[-most]
    is_kept = promise > lowest_kept
    (tied,) = (promise == lowest_kept).nonzero()
    is_kept[tied[np.argsort(leaves[tied])[: most - np.count_nonzero(is_kept)]]] = True
    return is_kept
