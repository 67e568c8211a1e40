"""The sizes past which input or a stored model is refused. docs/reference/limits.md gives the same figures."""

import pyarrow as pa
import pyarrow.compute as pc

from incdt_schemas.errors import InputError, quoted

MOST_COLUMNS = 20_000
MOST_CELL_BYTES = 1_000_000
MOST_LINE_BYTES = 32_000_000
# A batch of long text takes fewer rows, so as to stay near this.
MOST_BATCH_BYTES = 32_000_000
MOST_BATCH_CELLS = MOST_BATCH_BYTES // 8
MOST_NESTING = 50
MOST_DEPTH = 10_000
# No table reaches it. It keeps sums of a stored model's counts within 64 bits.
MOST_ROWS = 2**60


def most_stored_bytes(memory: int) -> int:
    """For each file of a version, unpacked."""
    return 1_000_000_000 + 4 * memory


def check_columns(count: int, where: str) -> None:
    if count > MOST_COLUMNS:
        raise InputError(
            f"There are {count:,} columns or more in {where}, and the limit is {MOST_COLUMNS:,}. "
            "Write the table with fewer."
        )


def has_long_cell(cells: pa.Array) -> bool:
    may_have = cells.type == pa.string() and cells.nbytes > MOST_CELL_BYTES
    return may_have and (pc.max(pc.binary_length(cells)).as_py() or 0) > MOST_CELL_BYTES


def cell_too_long(column: str, path: str) -> InputError:
    return InputError(
        f"Column {quoted(column)} of {path} has a cell of more than {MOST_CELL_BYTES:,} bytes, which is the limit. "
        "Leave the column out with --ignore."
    )
