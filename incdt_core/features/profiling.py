"""Settles a column's kind and its bins or categories from a sample, and revises them when later rows outgrow them."""

import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from incdt_core.features.bin_edges import cuts, distinct_values, finite_edges, readable_edges
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import MOST_OWN_CODES, UNSEEN_CATEGORY, Column
from incdt_schemas.columns.declared import declared_in
from incdt_schemas.columns.derived.keys import are_pseudonyms
from incdt_schemas.columns.derived.words import has_phrases
from incdt_schemas.columns.label import MOST_CLASSES, Label
from incdt_schemas.columns.selection import left_out
from incdt_schemas.columns.values import Kind, is_blank, kind_of, plain, to_numbers, to_text
from incdt_schemas.errors import InputError, quoted
from incdt_schemas.records.notices import Notice, warning
from incdt_schemas.records.settings import rejoined

_MOST_CATEGORIES = 254
_IDENTIFIER_DISTINCT_SHARE = 0.9
# The first rows of a stream show few of a column's repeats, even where each value will come thousands of times.
_EARLY_IDENTIFIER_DISTINCT_SHARE = 0.98
_ROWS_TO_SPOT_AN_IDENTIFIER = 30
_MOST_BYTES_OF_A_NAME = 64
_ROWS_FOR_MATCH_CHANCE = 2048
_CROWDED_BIN_SHARE = 0.05
# More than marks or ratings have.
_MOST_FRACTIONS = 50
_MOST_NUMBERED_CLASSES = 20
# Among too many values, one needs this share of the rows for a code of its own. Each code is a chance of a false split.
LEAST_SHARE_OF_AN_OWN_CODE = 0.002
_LEAST_ROWS_OF_A_NAME = 10


class Sample(NamedTuple):
    """One column's cells in labelled rows, with the rows' balancing weights."""

    name: str
    cells: pa.Array | pa.ChunkedArray
    weights: Array
    as_category: bool
    bins: int
    # An exposure gets no edges, so that no model can test it.
    is_exposure: bool = False
    is_text: bool = False
    # Whether rare values and text are left to derived features.
    derives: bool = False
    # The label's cells in the same rows, for a table.
    labels: pa.ChunkedArray | None = None


class Profile(NamedTuple):
    # None for an identifier. A constant stays in the encoding, so that it is learnt if it moves.
    column: Column | None
    notice: Notice | None = None


def check_classes(label: str, class_count: int, rows: int, *, are_first_rows: bool = False) -> None:
    """The first rows of many show most classes only once, even where each will come often."""
    is_unique = rows >= _ROWS_TO_SPOT_AN_IDENTIFIER and class_count > _IDENTIFIER_DISTINCT_SHARE * rows
    if class_count > MOST_CLASSES or (class_count > max(rows / 2, 100) and not are_first_rows) or is_unique:
        raise InputError(
            f"The label {quoted(label)} has {class_count:,} values or more in {rows:,} rows, so it looks like an id "
            f"or a regression target. For regression, pass --task regression. Otherwise choose a column of at most "
            f"{MOST_CLASSES:,} classes."
        )


def label_of(field: pa.Field, classes: Iterable[str]) -> Label:
    """A class that the file declares counts even where no row has it."""
    names = {*classes, *declared_in(field)}
    if len(names) > MOST_CLASSES:
        raise InputError(f"The label {quoted(field.name)} declares over {MOST_CLASSES:,} classes. Group its values.")
    if kind_of(field.type) is Kind.NUMBER and sum("." in name for name in names) > _MOST_FRACTIONS:
        raise InputError(
            f"The label {quoted(field.name)} has {len(names):,} different numbers with fractions, so it looks like a "
            "regression target. To predict it, pass --task regression. For classes, group its values first."
        )
    return Label.of(field.name, field.type, names)


def regression_notices(label: Label) -> list[Notice]:
    if len(label.classes) <= _MOST_NUMBERED_CLASSES or kind_of(label.arrow_type) is not Kind.NUMBER:
        return []
    text = (
        f"has {len(label.classes):,} different numbers, each learnt as a class of its own. "
        "If it is a regression target, pass --task regression"
    )
    return [warning(text, column=label.name, cause="amount")]


def category_room(bins: int) -> int:
    """How many categories a column can have."""
    return max(min(bins - 1, _MOST_CATEGORIES), 2)


def has_spare_codes(column: Column, bins: int) -> bool:
    """Whether a value that the column has not met can still get a code of its own."""
    if column.is_categorical:
        return not (column.groups or column.is_hashed) and len(column.categories) < min(
            category_room(bins), MOST_OWN_CODES
        )
    return len(column.edges) < bins // 4


def profile_column(sample: Sample, *, is_whole_table: bool = True, starts_stream: bool = False) -> Profile:
    sample = _untyped_if_blank(sample)
    source_kind = kind_of(sample.cells.type)
    assert source_kind is not None
    if sample.is_exposure:
        column = Column(name=sample.name, kind=Kind.NUMBER, source_kind=Kind.NUMBER)
        finite_range = _finite_range(column.values(sample.cells))
        return Profile(column.replace(finite_range=finite_range, match_chance=_match_chance(sample.cells)))
    if source_kind is Kind.CATEGORY or sample.as_category:
        return _profile_categories(sample, source_kind, starts_stream)
    values, weights = _present_numbers(sample)
    column = Column(
        name=sample.name,
        kind=source_kind,
        source_kind=source_kind,
        edges=tuple(_edges(source_kind, *cuts(values, weights, sample.bins)).tolist()),
        finite_range=_finite_range(values),
        has_missing=len(values) < len(sample.cells),
        match_chance=_match_chance(sample.cells),
    )
    if not len(values):
        return Profile(column, left_out(sample.name, "it is empty"))
    if not column.edges and not is_whole_table:
        # Rows outside the sample may differ, so the one value gets a bin of its own.
        around = finite_edges(np.array([np.nextafter(values[0], -np.inf), values[0]]))
        column = column.replace(edges=tuple(around))
    if values.min() == values.max() and not column.has_missing:
        return Profile(column, left_out(sample.name, "it is constant"))
    if pa.types.is_integer(sample.cells.type) and len(values) >= 100 and _counts_rows(values):
        text = "has a different whole number in every row. If it is an identifier, pass it as --id or --ignore"
        return Profile(column, warning(text, column=sample.name))
    return Profile(column)


def may_be_identifier(sample: Sample) -> bool:
    """Whether it is text with so few cells, and so few repeats, that it is too early to tell."""
    present = len(sample.cells) - sample.cells.null_count
    if sample.as_category or kind_of(sample.cells.type) is not Kind.CATEGORY or present >= _ROWS_TO_SPOT_AN_IDENTIFIER:
        return False
    return len(_ranked_categories(sample)[0]) > _IDENTIFIER_DISTINCT_SHARE * present


def profile_raw_column(sample: Sample, declared: Sequence[str] = ()) -> Profile:
    """For a learner that needs no codes. Every category is kept, the declared ones first and in their order."""
    sample = _untyped_if_blank(sample)
    source_kind = kind_of(sample.cells.type)
    assert source_kind is not None
    if source_kind is not Kind.CATEGORY and not sample.as_category:
        return profile_column(sample)
    names, present = _ranked_categories(sample)
    column = Column(
        name=sample.name,
        kind=Kind.CATEGORY,
        source_kind=source_kind,
        categories=tuple(dict.fromkeys([*declared, *sorted(names.to_pylist())])),
        has_missing=present < len(sample.cells),
        match_chance=_match_chance(sample.cells) if len(names) < present else None,
    )
    is_useless = len(names) + column.has_missing <= 1
    return Profile(column, left_out(sample.name, f"it is {'constant' if present else 'empty'}") if is_useless else None)


def _untyped_if_blank(sample: Sample) -> Sample:
    """So that the column's first values decide its kind."""
    return sample._replace(cells=pa.nulls(len(sample.cells))) if is_blank(sample.cells) else sample


def is_named_category(field: pa.Field, categorical: Sequence[str]) -> bool:
    """Whether the user or the file says so, which holds even for text that looks like an identifier."""
    return field.name in rejoined(categorical, [field.name]) or bool(declared_in(field))


def revise_column(column: Column, sample: Sample) -> Column:
    """The column with codes for what a later sample shows. Category codes keep their meaning; new edges change it."""
    column.check_type(sample.cells.type)
    if column.kind is Kind.EMPTY:
        return (profile_column(sample).column or column).replace(has_missing=True)
    if sample.cells.null_count and not column.has_missing:
        column = column.replace(has_missing=True)
    if column.is_categorical:
        if kind_of(sample.cells.type) is Kind.CATEGORY and sample.cells.null_count < len(sample.cells):
            column = column if column.source_kind is Kind.CATEGORY else column.replace(source_kind=Kind.CATEGORY)
        if column.is_hashed:
            return column if column.is_text else _with_common_names(column, sample)
        known = set(column.categories)
        if column.groups or known.issuperset(to_text(pc.unique(plain(sample.cells))).drop_null().to_pylist()):
            return column
        names, _ = _ranked_categories(sample)
        new, room = [name for name in names.to_pylist() if name not in known], category_room(sample.bins)
        if sample.derives and len(known) + len(new) > room:
            return _with_common_names(column, sample)
        added = new[: max(min(room, MOST_OWN_CODES) - len(known), 0)] if len(known) + len(new) > room else new
        column = column.replace(categories=(*column.categories, *added)) if added else column
        return column if len(added) == len(new) else _with_uncoded_share(column, sample)
    values, weights = _present_numbers(sample)
    if not len(values):
        return column
    # The ends of the known range stand in for the earlier rows, so that a constant which moves gets an edge.
    ends = column.finite_range or ()
    values = np.append(values, ends)
    if not sample.is_exposure and _is_crowded(column, np.sort(values), sample.bins):
        weights = np.append(weights, [weights.min()] * len(ends))
        column = column.replace(edges=tuple(_revised_edges(column, values, weights, sample.bins).tolist()))
    finite_range = _finite_range(values)
    return column if finite_range == column.finite_range else column.replace(finite_range=finite_range)


def with_classes(label: Label, names: Iterable[str]) -> Label:
    return Label.of(label.name, label.arrow_type, [*label.classes, *names]).replace(weights=label.weights)


def _is_crowded(column: Column, ordered: Array, bins: int) -> bool:
    """Whether too many rows share a bin with a commoner value, so that finer edges could tell them apart."""
    most_share = 0 if has_spare_codes(column, bins) else max(_CROWDED_BIN_SHARE, 4 / bins)
    bounds = np.concatenate([[0], ordered.searchsorted(column.edges, side="right"), [len(ordered)]])
    starts, stops = bounds[:-1], bounds[1:]
    is_full = (stops - starts) / len(ordered) > most_share
    starts, stops = starts[is_full], stops[is_full]
    is_mixed = ordered[starts] != ordered[stops - 1]
    for start, stop in zip(starts[is_mixed], stops[is_mixed], strict=True):
        commonest = np.unique(ordered[start:stop], return_counts=True)[1].max()
        if (stop - start - commonest) / len(ordered) > most_share:
            return True
    return False


def _revised_edges(column: Column, values: Array, weights: Array, bins: int) -> Array:
    old = np.array(column.edges)
    kept = old[np.linspace(0, len(old) - 1, min(len(old), bins // 2)).round().astype(np.int64)]
    lower, upper = cuts(values, weights, max(bins - len(kept), 2))
    is_new = np.searchsorted(kept, lower) == np.searchsorted(kept, upper)
    return np.union1d(kept, _edges(column.kind, lower[is_new], upper[is_new]))[: bins - 1]


def _present_numbers(sample: Sample) -> tuple[Array, Array]:
    values = to_numbers(sample.cells)
    is_present = ~np.isnan(values)
    return (values, sample.weights) if is_present.all() else (values[is_present], sample.weights[is_present])


def _edges(kind: Kind, lower: Array, upper: Array) -> Array:
    # A date reads best as one that occurs.
    return readable_edges(lower, upper) if kind is Kind.NUMBER else finite_edges(lower)


def _finite_range(values: Array) -> tuple[float, float] | None:
    if not len(values):
        return None
    low, high = (min(max(float(end), -sys.float_info.max), sys.float_info.max) for end in (values.min(), values.max()))
    # Adding 0 turns -0 into 0.
    return low + 0.0, high + 0.0


def _match_chance(cells: pa.Array | pa.ChunkedArray) -> float | None:
    """A row number or a time of loading differs even between copies of a row, so such a column has none."""
    stride = len(cells) // _ROWS_FOR_MATCH_CHANCE + 1
    spread = plain(cells if stride == 1 else cells.take(np.arange(0, len(cells), stride)))
    if kind_of(spread.type) is Kind.CATEGORY:
        rows = pc.value_counts(spread).field("counts").to_numpy()
        matches = int((rows * (rows - 1)).sum())
    else:
        matches = _equal_pairs(to_numbers(spread))
    if not matches and (pa.types.is_integer(spread.type) or pa.types.is_temporal(spread.type)):
        return None
    # As if one pair had matched, where none did.
    return min(max(matches, 2) / max(len(spread) * (len(spread) - 1), 1), 1.0)


def _equal_pairs(values: Array) -> int:
    """In either order. Two NaNs are equal."""
    ordered = np.sort(values)
    (repeats,) = ((ordered[1:] == ordered[:-1]) | np.isnan(ordered[:-1])).nonzero()
    if not len(repeats):
        return 0
    # Each repeat pairs with all of its value that stand before it.
    return 2 * int((repeats + 1 - ordered.searchsorted(ordered[repeats])).sum())


def _counts_rows(values: Array) -> bool:
    return np.ptp(values) >= len(values) - 1 and len(distinct_values(values)) == len(values)


def _ranked_categories(sample: Sample) -> tuple[pa.Array, int]:
    """Category names, heaviest first and then by name, and the number of cells that are not missing."""
    encoded = to_text(plain(sample.cells)).dictionary_encode()
    present = encoded.indices.drop_null().to_numpy()
    weights = sample.weights[encoded.is_valid().to_numpy(zero_copy_only=False)]
    ranking = pa.table({"name": encoded.dictionary, "weight": np.bincount(present, weights).astype(np.float64)})
    order = pc.sort_indices(ranking, [("weight", "descending"), ("name", "ascending")])
    return encoded.dictionary.take(order), len(present)


def _with_uncoded_share(column: Column, sample: Sample) -> Column:
    share = round(float(np.mean(column.values(sample.cells) == UNSEEN_CATEGORY)), 2)
    return column if share == column.uncoded_share else column.replace(uncoded_share=share)


def _with_common_names(column: Column, sample: Sample) -> Column:
    """For a column with more values than codes, whose rare ones the model must not name."""
    names, rows = pc.value_counts(to_text(sample.cells).drop_null()).flatten()
    least = max(LEAST_SHARE_OF_AN_OWN_CODE * len(sample.cells), _LEAST_ROWS_OF_A_NAME)
    common = pa.table({"name": names, "rows": rows}).filter(rows.to_numpy() >= least)
    ranked = plain(common.sort_by([("rows", "descending"), ("name", "ascending")])["name"])
    new = [name for name in ranked.filter(~are_pseudonyms(ranked)).to_pylist() if name not in column.categories]
    added = new[: max(min(category_room(sample.bins), MOST_OWN_CODES) - len(column.categories), 0)]
    if column.is_hashed and not added:
        return column
    categories = (*column.categories, *sorted(added))
    return _with_uncoded_share(column.replace(categories=categories, is_hashed=True, match_chance=None), sample)


def merged_notice(name: str, value_count: int, coded: int) -> Notice:
    merged = f"all but the {coded} most common are" if coded else "none is common or predicts the label, so all are"
    text = f"has {value_count:,} values or more; {merged} treated as one"
    return warning(text, column=name, cause="merged_categories")


def _profile_categories(sample: Sample, source_kind: Kind, starts_stream: bool) -> Profile:
    names, present = _ranked_categories(sample)
    may_repeat_later = starts_stream and names.nbytes <= _MOST_BYTES_OF_A_NAME * len(names)
    distinct_share = _EARLY_IDENTIFIER_DISTINCT_SHARE if may_repeat_later else _IDENTIFIER_DISTINCT_SHARE
    is_unique = present >= _ROWS_TO_SPOT_AN_IDENTIFIER and len(names) > distinct_share * present
    is_unique &= not sample.as_category
    has_missing = present < len(sample.cells)
    bare = Column(name=sample.name, kind=Kind.CATEGORY, source_kind=source_kind, has_missing=has_missing)
    if sample.derives and source_kind is Kind.CATEGORY and (sample.is_text or (is_unique and has_phrases(names))):
        return Profile(bare.replace(is_text=True, is_hashed=True, uncoded_share=1.0))
    if is_unique:
        return Profile(None, left_out(sample.name, "nearly every row has its own text, as an identifier does"))
    room = category_room(sample.bins)
    if sample.derives and (len(names) > room or are_pseudonyms(names).any()):
        column = _with_common_names(bare, sample)
        return Profile(column, merged_notice(sample.name, len(names), len(column.categories)))
    coded = len(names) if len(names) <= room else min(room, MOST_OWN_CODES)
    categories = tuple(sorted(names[:coded].to_pylist()))
    column = bare.replace(
        categories=categories, match_chance=_match_chance(sample.cells) if coded == len(names) else None
    )
    if not present:
        return Profile(column, left_out(sample.name, "it is empty"))
    if len(names) == 1 and not has_missing:
        return Profile(column, left_out(sample.name, "it is constant"))
    if coded < len(names):
        return Profile(_with_uncoded_share(column, sample), merged_notice(sample.name, len(names), coded))
    return Profile(column)
