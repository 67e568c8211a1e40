"""The section on what changed since an earlier version."""

from collections.abc import Iterator
from typing import Any

from incdt_core.models.description import printable
from incdt_core.store.versions import ModelVersion
from incdt_pipelines.reports.measures import TITLES, capitalised, measure_text
from incdt_pipelines.reports.page.quality_section import measures, ranking_measures
from incdt_pipelines.reports.page.subject import BaseSubject
from incdt_schemas.errors import listing
from incdt_schemas.records.quality import OWN_LOSSES, REGRESSION_MEASURES
from incdt_schemas.records.settings import TrainSettings

_MOST_LISTED = 5
_MOST_NOTES = 20
_MEASURES = ("auc", "average_precision", "log_loss", "accuracy", *REGRESSION_MEASURES)
_LOSSES = ("log_loss", "rmse", "mae", *OWN_LOSSES)


def changes_view(subject: BaseSubject) -> dict[str, Any] | None:
    if not (earlier := subject.earlier):
        return None
    before, after = _sizes(earlier), _sizes(subject.stored)
    notes = list(_notes(earlier, subject.stored))
    return {
        "version": earlier.version,
        "is_same": earlier.model.fingerprint == subject.model.fingerprint,
        "sizes": [(name, before[name], after[name]) for name in after],
        "measures": list(_measures(subject)),
        "moves": subject.moves and subject.moves["by_class"].get(subject.positive_name),
        "notes": notes[:_MOST_NOTES] + [f"And {len(notes) - _MOST_NOTES:,} more."] * (len(notes) > _MOST_NOTES),
    }


def _sizes(stored: ModelVersion) -> dict[str, int]:
    nodes, leaves, depth = stored.model.size
    return {"Rows learnt": stored.manifest.training.rows, "Nodes": nodes, "Leaves": leaves, "Depth": depth}


def _measures(subject: BaseSubject) -> Iterator[dict[str, Any]]:
    if not (subject.findings and subject.findings.earlier):
        return
    earlier = subject.findings.earlier.measures | ranking_measures(subject.earlier_ranking)
    own = measures(subject)
    for key in _MEASURES:
        before = earlier.get(key)
        after = own.get(key)
        if before is not None and after is not None:
            change = 0 if measure_text(before) == measure_text(after) else after - before
            # A coverage is best at its aim, and neither higher nor lower.
            gain = 0 if key.endswith("coverage") else -change if key in _LOSSES else change
            yield {"name": capitalised(TITLES[key]), "before": before, "after": after, "gain": gain}


def _notes(earlier: ModelVersion, stored: ModelVersion) -> Iterator[str]:
    was, now = earlier.manifest.training, stored.manifest.training
    old, new = earlier.model.encoding, stored.model.encoding
    old_columns, new_columns = ({column.name: column for column in encoding.columns} for encoding in (old, new))
    old_files, new_files = (
        {entry.checksum: "/".join(entry.path.split("/")[-2:]) for entry in each.ledger} for each in (was, now)
    )
    differences = {
        "New files": [name for checksum, name in new_files.items() if checksum not in old_files],
        "Files no longer learnt": [name for checksum, name in old_files.items() if checksum not in new_files],
        "New classes": [name for name in new.label.classes if name not in old.label.classes],
        "New columns": [name for name in new_columns if name not in old_columns],
        "Columns no longer read": [name for name in old_columns if name not in new_columns],
    }
    for name, column in new_columns.items():
        if name in old_columns:
            added = set(column.categories) - set(old_columns[name].categories)
            differences[f"New values of {printable(name)}"] = sorted(added)
    yield from (f"{title}: {listing(names, _MOST_LISTED)}." for title, names in differences.items() if names)
    before, after = setting_texts(was.settings), setting_texts(now.settings)
    for key in after:
        if key in before and before[key] != after[key]:
            yield f"The setting {key} went from {before[key]} to {after[key]}."


def setting_texts(settings: TrainSettings) -> dict[str, str]:
    return {key: _setting_text(value) for key, value in settings.flat().items()}


def _setting_text(value: object) -> str:
    if isinstance(value, dict):
        value = [f"{key}={part}" for key, part in value.items()]
    if isinstance(value, list):
        return ", ".join(printable(str(part)) for part in value) or "none"
    return str(value).lower() if value is None or isinstance(value, bool) else printable(str(value))
