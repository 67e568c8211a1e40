"""What a retraining found, as text for whoever reads the night's log."""

from collections.abc import Iterator, Mapping

from incdt_core.models.description import percent, printable
from incdt_pipelines.console import counted, table_lines
from incdt_schemas.columns.values import Kind
from incdt_schemas.errors import listing
from incdt_schemas.records.quality import Drift, Shift

_MOST_COLUMNS_SHOWN = 8
_MOST_CLASSES_SHOWN = 6
_NOTABLE_CHANGE = 0.01


def drift_lines(drift: Drift, kinds: Mapping[str, str]) -> Iterator[str]:
    """Dates are later every night, so only their gaps are news."""
    dates = {name for name, kind in kinds.items() if kind in (Kind.DATE.value, Kind.TIMESTAMP.value)}
    columns = [each for each in drift.columns if each.before.name not in dates or _remarks(each)]
    moved = [shift for shift in columns if shift.level != "none"]
    apart = ", apart from dates" if len(columns) < len(drift.columns) else ""
    yield (
        f"Drift in {counted(drift.rows, 'new row')}, compared with version {drift.against_version}: "
        f"{len(moved):,} of {counted(len(columns), 'column')} moved{apart}"
    )
    notable = [*moved, *(shift for shift in columns if shift.level == "none" and _remarks(shift))]
    shown = (notable or columns[:1])[:_MOST_COLUMNS_SHOWN]
    rows = [(printable(shift.before.name), shift, _remarks(shift)) for shift in shown]
    if drift.scores:
        rows.append(("(scores)", drift.scores, []))
    is_regression = drift.classes.before.categories is None
    name, shares = ("(targets)", []) if is_regression else ("(classes)", list(_class_shares(drift.classes)))
    rows.append((name, drift.classes, [*shares, *_remarks(drift.classes)]))
    table = table_lines([("", "PSI"), *((name, f"{shift.psi:.3f}") for name, shift, _ in rows)])
    yield table[0]
    for line, (_, shift, remarks) in zip(table[1:], rows, strict=True):
        yield f"{line}  {'; '.join(remarks if shift.level == 'none' else [shift.level, *remarks])}".rstrip()
    if len(notable) > len(shown):
        yield f"  and {len(notable) - len(shown):,} more; --json lists them"


def _remarks(shift: Shift) -> list[str]:
    before, after, remarks = shift.before, shift.after, []
    if abs(after.missing - before.missing) >= _NOTABLE_CHANGE * (1 + 4 * min(before.missing, after.missing) ** 0.5):
        remarks.append(f"missing {percent(before.missing)} -> {percent(after.missing)}")
    # A column with very many values always has some that the model has no code for.
    if after.unseen > 2 * before.unseen or after.unseen > before.unseen + 5 * _NOTABLE_CHANGE:
        examples = f", such as {listing(shift.unseen_values[:3])}" if shift.unseen_values else ""
        remarks.append(f"unseen values in {percent(after.unseen)}{examples}")
    return remarks


def _class_shares(shift: Shift) -> list[str]:
    shares = zip(shift.before.categories or (), shift.before.shares, shift.after.shares, strict=True)
    most_moved = sorted(shares, key=lambda share: -round(abs(share[2] - share[1]), 6))[:_MOST_CLASSES_SHOWN]
    return [", ".join(f"{printable(name)} {percent(was)} -> {percent(now)}" for name, was, now in most_moved)]
