"""The types that columns of text cells turn out to have."""

import pyarrow as pa
import pyarrow.compute as pc

# Missing only among numbers, booleans and dates: among other text, `NA` may be Namibia.
_MISSING_SPELLINGS = pa.array(["", "?", "NA", "N/A", "#N/A", "n/a", "NULL", "null", "None", "NaN", "nan"])
_BOOLEAN_SPELLINGS = pa.array(["true", "True", "TRUE", "false", "False", "FALSE"])
# Postcodes and hexadecimal ids parse as numbers, but lose their meaning.
_CODE = r"^[+-]?0[0-9xX]"
# A cast that fails costs far more than one that works, so each is tried on a few cells first.
_TRIAL_CELLS = 16

# Narrowest first. Any cell is a string.
CANDIDATES = (
    pa.null(),
    pa.bool_(),
    pa.int64(),
    pa.float64(),
    pa.date32(),
    pa.timestamp("us"),
    pa.timestamp("us", "UTC"),
    pa.string(),
)


def convert(cells: pa.Array, arrow_type: pa.DataType) -> pa.Array | None:
    """The cells in that type, or None if one does not fit it."""
    if arrow_type == pa.string():
        return cells
    if len(cells) > _TRIAL_CELLS and convert(cells[:_TRIAL_CELLS], arrow_type) is None:
        return None
    cells = pc.ascii_trim_whitespace(cells)
    is_missing = pc.is_in(cells, _MISSING_SPELLINGS)
    if is_missing.true_count:
        cells = pc.if_else(is_missing, None, cells)
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), arrow_type)
    if arrow_type == pa.null():
        return None
    if arrow_type == pa.bool_() and pc.is_in(cells, _BOOLEAN_SPELLINGS).true_count < len(cells) - cells.null_count:
        return None
    if arrow_type in (pa.int64(), pa.float64()) and pc.match_substring_regex(cells, _CODE).true_count:
        return None
    try:
        return cells.cast(arrow_type)
    except pa.ArrowInvalid:
        return None


def narrowest(cells: pa.Array, so_far: pa.DataType) -> pa.Array:
    """The cells in the narrowest type that also holds earlier cells of the type `so_far`."""
    wider = {pa.null(): CANDIDATES[1:], pa.int64(): (pa.float64(),), pa.date32(): (pa.timestamp("us"),)}
    attempts = (convert(cells, candidate) for candidate in (so_far, *wider.get(so_far, ())))
    return next((converted for converted in attempts if converted is not None), cells)
