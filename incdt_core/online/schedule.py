"""The row counts at which an encoding is made again. They decide what is learnt, so they depend on no batch."""

_MOST_RECENT_ROWS = 8192
_LEAST_RECENT_ROWS = 256
_RECENT_CELLS = 4_000_000
_LEAST_REVISION_GAP = 4096
_MOST_REVISION_GAP = 131_072


def warm_up_rows(column_count: int) -> int:
    return min(max(_RECENT_CELLS // max(column_count, 1), _LEAST_RECENT_ROWS), _MOST_RECENT_ROWS)


def replay_gap(rows: int) -> int:
    """In the warm-up, a replay starts afresh at each multiple of this: four times in each doubling of the rows."""
    return max(1 << rows.bit_length() >> 3, 1)


def revision_gap(rows: int) -> int:
    """After the warm-up, the encoding is revised at each multiple of this."""
    return min(max(replay_gap(rows), _LEAST_REVISION_GAP), _MOST_REVISION_GAP)
