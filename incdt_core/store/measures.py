"""The best evidence that a stored version holds of how well it does."""

from typing import Any

from incdt_core.store.stream_log import STREAM_METRICS
from incdt_schemas.records.manifest import Training
from incdt_schemas.records.quality import REGRESSION_MEASURES

MEASURES = ("auc", "accuracy", "log_loss", *REGRESSION_MEASURES)


def measures_of(training: Training) -> dict[str, Any]:
    """Where they come from, on how many rows, and the measures. Empty for a version that has none."""
    for source in ("validation", STREAM_METRICS):
        if (report := training.metrics.get(source)) and report["rows"]:
            found = {key: report[key] for key in MEASURES if report.get(key) is not None}
            return {"source": source, "rows": report["rows"], **found}
    if training.gate and (check := training.gate.comparison):
        return {"source": "gate", "rows": check.rows, training.gate.metric: check.loss}
    if training.curve and STREAM_METRICS not in training.metrics:
        point, is_regression = training.curve[-1], training.settings.model_dump().get("task") == "regression"
        return {"source": "curve", "rows": point.scored_rows, "loss" if is_regression else "log_loss": point.log_loss}
    return {}
