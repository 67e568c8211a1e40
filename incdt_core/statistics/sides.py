"""Turns a split of the codes that a leaf has seen into a test of every code."""

from incdt_core.runtime.compilation import hot_kernel
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import MISSING_CODE, MOST_CODES, RARE_CODE


@hot_kernel
def fill_sides(ordering: Array, size: int, count: int, is_categorical: bool, heavier: int, right_codes: Array) -> int:
    """Of the `count` codes in `ordering`, the first `size` go left. `heavier` is 1 if most rows go right.

    Fills uint8 [32] with a bit for each code that goes right. For numbers, returns the last code that goes left.
    """
    # What the leaf never saw goes with most of its rows; an unseen category goes with the rare ones, if any came.
    unseen, last_left, first_right = heavier, 0, MOST_CODES
    for at in range(count):
        unseen = int(at >= size) if ordering[at] == RARE_CODE else unseen
        if at < size:
            last_left = max(last_left, ordering[at])
        elif ordering[at] != MISSING_CODE:
            first_right = min(first_right, ordering[at])
    # The cut falls midway through a gap of empty bins. With only missing on the right, it is above every number.
    cut = MOST_CODES - 1 if first_right == MOST_CODES else (last_left + first_right - 1) // 2
    for code in range(MOST_CODES):
        side = heavier if code == MISSING_CODE else unseen if is_categorical else int(code > cut)
        right_codes[code >> 3] = (right_codes[code >> 3] if code & 7 else 0) | side << (code & 7)
    for at in range(count):
        byte, bit = ordering[at] >> 3, 1 << (ordering[at] & 7)
        right_codes[byte] = right_codes[byte] | bit if at >= size else right_codes[byte] & ~bit
    return cut


@hot_kernel
def sort_codes(keys: Array, ordering: Array, count: int) -> None:
    """Sorts the first `count` codes by `keys[code]`, stably. Columns have few categories at a leaf."""
    for last in range(1, count):
        code, at = ordering[last], last
        while at > 0 and keys[ordering[at - 1]] > keys[code]:
            ordering[at] = ordering[at - 1]
            at -= 1
        ordering[at] = code
