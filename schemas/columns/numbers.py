"""Numbers as people write them: with either decimal mark, thousands marks, currencies and accountants' signs."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from incdt_schemas.arrays import Array

# Postcodes, hexadecimal ids and ids too long for a float parse as numbers, but lose their meaning.
_CODE = r"^0[0-9xX]"
_LONG_ID = r"^[0-9]{17,}$"
_CURRENCY = r"(?:(?:US|CA|AU|NZ|HK|MX|[ACRS])?\$|\p{Sc}|\b(?:USD|EUR|GBP|CHF|kr\b\.?|zł|Kč))"
# Excel's accounting formats write zero as a dash: beside the currency, or else padded to the place of the units.
_DASH = "[-\u2013\u2212]"
ACCOUNTING_ZERO = rf"^[\s\xa0]*(?:{_CURRENCY}[\s\xa0]*{_DASH}|{_DASH}[\s\xa0]*{_CURRENCY})[\s\xa0]*$|^ +-   *$"
_REWRITINGS = (
    ("[\u2212\u2013]", "-"),
    (rf"^([-+(]?) *{_CURRENCY} *", r"\1"),
    (rf" *{_CURRENCY}([-)]?)$", r"\1"),
    (r"^\( *(.+?) *\)$", r"-\1"),
    (r"^([^-]+?) *-$", r"-\1"),
    (r"^([-+]) +", r"\1"),
    (" ?%$", "e-2"),
)
# An exponent that no one writes. It marks a float that came typed, so its point is a decimal one in any country.
_TYPED_EXPONENT = "e[-+][0-9]{4}$"


def marked(number: float) -> str:
    """As a cell among text."""
    digits, _, exponent = repr(number).partition("e")
    return f"{digits}e{int(exponent or 0):+05d}" if "." in digits else repr(number)


def unmarked(cells: pa.Array) -> pa.Array:
    """For where marked numbers turn out to be names."""
    return pc.replace_substring_regex(cells, r"^(-?[0-9]+\.[0-9]+)e\+0000$", r"\1")


def integers(cells: pa.Array, *, takes_codes: bool) -> pa.Array | None:
    """The cells are trimmed, and null where missing. Each function gives None unless every cell fits."""
    numbers = cast_if_all_fit(cells, pa.int64())
    return None if numbers is None or _has_codes(cells, "^0[xX]" if takes_codes else _CODE) else numbers


def decimals(cells: pa.Array, mark: str, *, takes_codes: bool) -> pa.Array | None:
    numbers = cast_if_all_fit(cells, pa.float64()) if mark == "." else None
    if numbers is None and (bare := _bare(cells, mark)) is not None:
        numbers = cast_if_all_fit(bare, pa.float64())
    if numbers is None or takes_codes:
        return numbers
    is_huge = pc.greater_equal(numbers, 1e16)
    has_long_ids = is_huge.true_count and pc.match_substring_regex(cells.filter(is_huge), _LONG_ID).true_count
    return None if has_long_ids or _has_codes(cells, _CODE) else numbers


def _bare(cells: pa.Array, mark: str) -> pa.Array | None:
    """The cells as Arrow reads numbers."""
    if pc.match_substring_regex(cells, r"[^-0-9.,]|-$").true_count:
        # This turns full-width digits and no-break spaces into the usual ones.
        cells = pc.utf8_normalize(cells, "NFKC")
        for pattern, replacement in _REWRITINGS:
            cells = pc.replace_substring_regex(cells, pattern, replacement)
    if mark == "," and pc.match_substring(cells, "e").true_count:
        cells = pc.replace_substring_regex(cells, rf"\.([0-9]+{_TYPED_EXPONENT})", r",\1")
    thousands = f"[{',' if mark == '.' else '.'} '\u2019]"
    # In India, the groups before the last have two digits.
    whole = rf"[0-9]*|[1-9][0-9]{{0,2}}({thousands}[0-9]{{3}})+|[1-9][0-9]?(,[0-9]{{2}})+,[0-9]{{3}}"
    number = rf"^[-+]?(({whole})([{mark}][0-9]*)?([eE][-+]?[0-9]+)?|(?i:inf|infinity))$"
    if pc.match_substring_regex(cells, number).false_count:
        return None
    if pc.match_substring_regex(cells, thousands).true_count:
        cells = pc.replace_substring_regex(cells, thousands, "")
    return cells if mark == "." else pc.replace_substring(cells, mark, ".")


def _has_codes(cells: pa.Array, pattern: str) -> bool:
    # A regular expression is slow, so it sees only the few cells that may match.
    text, starts, stops = _spans(cells)
    suspects = (_bytes_at(text, starts) == ord("0")) & (stops - starts > 1) & (_bytes_at(text, starts + 1) != ord("."))
    return bool(suspects.any() and pc.match_substring_regex(cells.filter(suspects), pattern).true_count)


def are_bare(cells: pa.Array) -> bool:
    """Whether every cell starts with a digit or a minus and ends with a digit, and none starts with two zeros.

    Such a cell has no padding, and is none of the usual words for a missing value.
    """
    text, starts, stops = _spans(cells)
    first, last = _bytes_at(text, starts), _bytes_at(text, stops - 1)
    is_bare = (stops > starts) & ((first - ord("0") < 10) | (first == ord("-"))) & (last - ord("0") < 10)
    is_bare &= (first != ord("0")) | (_bytes_at(text, starts + 1) != ord("0")) | (stops - starts == 1)
    return bool((is_bare | np.asarray(cells.is_null()) if cells.null_count else is_bare).all())


def _spans(cells: pa.Array | pa.ChunkedArray) -> tuple[Array, Array, Array]:
    """The bytes of all cells, and where each starts and stops. Looking there costs a tenth of one of Arrow's passes."""
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    _, offsets, text = cells.buffers()
    offset_type = np.int64 if cells.type == pa.large_string() else np.int32
    bounds = np.frombuffer(offsets or bytes(8), offset_type, cells.offset + len(cells) + 1)[cells.offset :].astype(
        np.intp
    )
    return np.frombuffer(text or b"\0", np.uint8), bounds[:-1], bounds[1:]


def _bytes_at(text: Array, places: Array) -> Array:
    return text.take(places, mode="clip")


def cast_if_all_fit(cells: pa.Array, arrow_type: pa.DataType) -> pa.Array | None:
    try:
        return cells.cast(arrow_type)
    except pa.ArrowInvalid:
        return None
