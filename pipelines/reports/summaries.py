"""Stored versions and metrics as JSON objects, and as text for people."""

from collections.abc import Iterator
from typing import Any

from incdt_core.learners.registry import keeps_raw_rows
from incdt_core.models.description import percent, printable
from incdt_core.models.kinds import MODEL_KINDS
from incdt_core.models.model import Model
from incdt_core.rows.binned_rows import BINNED_FILES
from incdt_pipelines.console import counted, size_text, table_lines
from incdt_pipelines.reports.measures import TITLES, measure_text
from incdt_schemas.records.manifest import Manifest
from incdt_schemas.records.quality import REGRESSION_MEASURES

_HEADLINES = ("accuracy", "log_loss", "auc", "average_precision", *REGRESSION_MEASURES)
_MOST_DERIVED_SHOWN = 3
_MOST_CLASSES_SHOWN = 12


def version_facts(manifest: Manifest, model: Model) -> dict[str, Any]:
    training, label = manifest.training, model.encoding.label
    return {
        "version": manifest.version,
        "learner": training.settings.learner,
        "kind": model.kind,
        "rows": training.rows,
        "skipped_rows": training.skipped_rows,
        "label": label.name,
        "classes": label.json_classes(),
        "class_rows": model.class_rows.tolist(),
        "positive": None if label.regression else label.json_classes()[label.classes.index(training.positive)],
        "threshold": model.cut_off and model.cut_off.threshold,
        **model.size._asdict(),
        "has_raw_rows": keeps_raw_rows(training.settings) or not manifest.checksums.keys().isdisjoint(BINNED_FILES),
        "memory_bytes": training.memory_bytes,
        "fingerprint": model.fingerprint,
        "created": manifest.created.isoformat(timespec="seconds"),
        "rounds": training.rounds,
        "files": len(training.ledger),
        "snapshots": [each.model_dump(exclude={"learnt_files", "partly_learnt"}) for each in training.snapshots],
        "columns": {name: column.kind.value for name, column in model.encoding.inputs.items()},
        "derived": [column.name for column in model.encoding.derived],
        "importances": model.importances,
        "notices": [notice.model_dump(exclude={"cause"}) for notice in training.notices],
        "settings": training.settings.model_dump(mode="json"),
        "learner_facts": training.learner_facts,
        "blend": training.blend and training.blend.model_dump(mode="json"),
        "metrics": training.metrics,
    }


def overview_lines(facts: dict[str, Any]) -> Iterator[str]:
    skipped = f"; skipped {counted(facts['skipped_rows'], 'row')} without a label" if facts["skipped_rows"] else ""
    name = f"{facts['learner']} {MODEL_KINDS[facts['kind']].noun}"
    article = "an" if facts["learner"].startswith(tuple("aeiou")) else "a"
    yield f"Version {facts['version']}: {article} {name} from {counted(facts['rows'], 'row')}{skipped}"
    total = max(sum(facts["class_rows"]), 1)
    classes = [
        f"{_class_text(name)} {percent(rows / total)}"
        for name, rows in zip(facts["classes"], facts["class_rows"], strict=False)
    ] or ["a number"]
    more = f" and {len(classes) - _MOST_CLASSES_SHOWN} more" if len(classes) > _MOST_CLASSES_SHOWN else ""
    yield f"  {printable(facts['label'])}: {', '.join(classes[:_MOST_CLASSES_SHOWN])}{more}"
    if exposure := facts["settings"]["exposure"]:
        yield f"  predicts a rate times {printable(exposure)}"
    if facts["threshold"]:
        yield f"  predicts {_class_text(facts['positive'])} from a probability of {facts['threshold']:.6g}"
    size = f"{size_text(facts['memory_bytes'])} of {size_text(facts['settings']['memory'])}"
    leaves = counted(facts["leaves"], "leaf", "leaves")
    yield f"  {counted(facts['nodes'], 'node')}, {leaves}, depth {facts['depth']}, {size}"
    if derived := [printable(name) for name in facts["derived"]]:
        more = f"; and {len(derived) - _MOST_DERIVED_SHOWN} more" if len(derived) > _MOST_DERIVED_SHOWN else ""
        yield f"  derived: {'; '.join(derived[:_MOST_DERIVED_SHOWN])}{more}"
    if facts["has_raw_rows"]:
        yield "  its folder holds raw rows, so protect it as you do the table"
    if blend := facts["blend"]:
        parts = (
            f"{weight:g} times " + ("the model of all rows" if name == "none" else f"one with a half-life of {name}")
            for name, weight in blend["weights"].items()
        )
        yield f"  blend, chosen on {counted(blend['rows'], 'later row')}: {', plus '.join(parts) or 'only a constant'}"
    for name, value in facts["learner_facts"].items():
        shown = printable(value) if isinstance(value, str) else format(value, ".4g" if type(value) is float else ",")
        yield f"  {printable(name)}: {shown}"
    for table in facts["snapshots"]:
        yield f"  up to snapshot {table['snapshot']} of {printable(table['path'])}"
    if validation := facts["metrics"].get("validation"):
        yield f"  on {counted(validation['rows'], 'validation row')}: {headline(validation)}"
    if (window := facts["metrics"].get("stream")) and window["rows"]:
        yield f"  streamed, {window_text(window)}"


def window_text(window: dict[str, Any]) -> str:
    return f"last {counted(window['rows'], 'row')}: {headline(window)}"


def importance_lines(facts: dict[str, Any], most: int) -> Iterator[str]:
    used = [(printable(name), percent(share)) for name, share in facts["importances"].items() if share]
    if used:
        yield f"Importance ({len(used):,} of {counted(len(facts['importances']), 'column')} used)"
        yield from table_lines(used[:most])


def notice_lines(facts: dict[str, Any], most: int = 20) -> Iterator[str]:
    for topic, title, joint in (("left_out", "Left out", ": "), ("warning", "Notes", " ")):
        notices = [notice for notice in facts["notices"] if notice["topic"] == topic]
        if notices:
            yield title
        for notice in notices[:most]:
            yield f"  {'' if notice['column'] is None else printable(notice['column']) + joint}{notice['text']}"
        if len(notices) > most:
            yield f"  and {len(notices) - most:,} more; `incdt describe --json` lists them"


def headline(report: dict[str, Any]) -> str:
    return ", ".join(f"{TITLES[key]} {measure_text(report[key])}" for key in _HEADLINES if key in report)


def evaluation_lines(report: dict[str, Any]) -> Iterator[str]:
    skipped = f"; skipped {report['skipped_rows']:,} without a label" if report["skipped_rows"] else ""
    yield f"Version {report['version']} on {counted(report['rows'], 'row')}{skipped}"
    yield f"  {headline(report)}"
    if report.get("lift"):
        yield f"Lift by decile, for {_class_text(report['positive'])}"
        deciles = [
            (str(row["decile"]), percent(row["positive_rate"]), f"{row['lift']:.2f}", percent(row["captured"]))
            for row in report["lift"]
        ]
        yield from table_lines([("decile", "rate", "lift", "captured"), *deciles])
    if report["classes"]:
        yield from _confusion_lines(report)
    if "by" in report:
        keys = [key for key in _HEADLINES if key in report]
        groups = [
            (
                "(missing)" if row["group"] is None else printable(row["group"]),
                f"{row['rows']:,}",
                *(measure_text(row[key]) for key in keys),
            )
            for row in report["by"]
        ]
        yield "By group"
        yield from table_lines([("", "rows", *(TITLES[key] for key in keys)), *groups])


def _confusion_lines(report: dict[str, Any]) -> Iterator[str]:
    names = [_class_text(name) for name in report["classes"]]
    is_narrow = len(names) <= _MOST_CLASSES_SHOWN

    def cells(weights: list[float]) -> list[str]:
        return (
            [f"{weight:,}" if isinstance(weight, int) else f"{weight:,.1f}" for weight in weights] if is_narrow else []
        )

    rows = [
        [name, *cells(weights), measure_text(measures["precision"]), measure_text(measures["recall"])]
        for name, weights, measures in zip(names, report["confusion_matrix"], report["by_class"], strict=True)
    ]
    if any(report["unknown_classes"]):
        rows.append(["(not in the model)", *cells(report["unknown_classes"]), "", measure_text(0)])
    yield (
        "Confusion matrix: rows are actual classes, columns are predicted"
        if is_narrow
        else "By class (--json has the confusion matrix)"
    )
    yield from table_lines([["", *(names if is_narrow else []), "precision", "recall"], *rows])


def _class_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else printable(str(value))
