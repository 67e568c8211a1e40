"""The sections on how good a model is: headline figures, ranking curves, a regression's errors, the learning curve."""

from collections.abc import Callable
from decimal import ROUND_FLOOR, Context, Decimal
from typing import Any

import numpy as np

from incdt_core.models.description import printable
from incdt_core.models.tree import TIE
from incdt_core.quality.errors import ErrorCounts
from incdt_core.quality.gate import metric_of, readable_loss, readable_name
from incdt_core.quality.metrics import ScoreCounts
from incdt_pipelines.reports.charts import Axis, Panel, Series, chart
from incdt_pipelines.reports.page.subject import BaseSubject
from incdt_schemas.arrays import Array

_CALIBRATION_BINS = 12
# Of each of the three kinds of step that the cut-off's slider takes.
_CUT_OFFS = 150
_Z_95 = 1.96
# A chart's size in pixels, by the room that its card has. report.css shows one of them.
_SIZES = {"narrow": (330, 260), "wide": (540, 300)}

Curve = Callable[[ScoreCounts], tuple[Array, Array]]
_GROUPS = 20
_BARS = 40
# The share of the errors that the charts leave out at each end.
_TAIL = 0.005


def measures(subject: BaseSubject) -> dict[str, Any]:
    """The best figures at hand, and their `source`: the given rows, the stored validation, or the training rows."""
    ranks = ranking_measures(subject.ranking)
    if subject.findings:
        return subject.findings.own.measures | ranks | {"source": "input"}
    label, validation = subject.model.encoding.label, subject.training.metrics.get("validation")
    if validation:
        is_ranked = "auc" in validation and validation["positive"] == label.json_classes()[subject.positive]
        if is_ranked or len(label.classes) != 2:
            return validation | ({} if is_ranked else ranking_measures(None)) | {"source": "validation"}
    own = subject.sample.own.measures if subject.sample else {"rows": subject.training.rows} | subject.learnt_measures()
    return own | ranks | {"source": "training"}


def ranking_measures(ranking: ScoreCounts | None) -> dict[str, Any]:
    if ranking is None:
        return dict.fromkeys(("auc", "average_precision", "lift"))
    return {"auc": ranking.auc(), "average_precision": ranking.average_precision(), "lift": ranking.deciles()}


def class_figures(subject: BaseSubject) -> list[dict[str, Any]]:
    """For each of more than two classes. All come from the same rows, so stored validation gives no ranking."""
    found, names = measures(subject), subject.model.encoding.label.classes
    if len(names) <= 2 or "by_class" not in found:
        return []
    rankings = {} if found["source"] == "validation" else {view.positive: view.ranking for view in subject.views}
    return [
        {"position": at, "name": printable(name), "rows": sum(rows), **of_class, **ranking_measures(rankings.get(at))}
        for at, (name, rows, of_class) in enumerate(
            zip(names, found["confusion_matrix"], found["by_class"], strict=True)
        )
    ]


def drawn(panel: Panel, *, fills_page: bool = False) -> str:
    """Once for each width of its card, since a chart that shrinks takes its labels with it."""
    sizes = _SIZES | ({"widest": (1100, 300)} if fills_page else {})
    return "".join(
        f'<div class="for-{name}">{chart([panel], panel_size=size, inline=True)}</div>' for name, size in sizes.items()
    )


def _drawn(panels: dict[str, Panel]) -> dict[str, str]:
    return {key: drawn(panel) for key, panel in panels.items()}


def _gains(ranking: ScoreCounts, shares: Array) -> Array:
    """The share of positives among the top shares of rows. A cut through a tie shares it in proportion."""
    rows, hits = np.cumsum([0, *(ranking.positives + ranking.negatives)]), np.cumsum([0, *ranking.positives])
    return np.interp(shares * rows[-1], rows, hits) / hits[-1]


def _rate(ranking: ScoreCounts) -> float:
    return float(ranking.positives.sum() / (ranking.positives + ranking.negatives).sum())


def _roc(ranking: ScoreCounts) -> tuple[Array, Array]:
    negatives, positives = np.cumsum([0, *ranking.negatives]), np.cumsum([0, *ranking.positives])
    return negatives / negatives[-1], positives / positives[-1]


def _precision_recall(ranking: ScoreCounts) -> tuple[Array, Array]:
    rows = np.cumsum(ranking.positives + ranking.negatives)
    # Within a tie the curve bends, so it is also sampled between the distinct scores.
    shares = np.union1d(rows[rows > 0] / rows[-1], np.geomspace(1e-4, 1, 400))
    recall = _gains(ranking, shares)
    precision = recall * _rate(ranking) / shares
    return np.append(0, recall), np.append(precision[0], precision)


def _lift(ranking: ScoreCounts) -> tuple[Array, Array]:
    shares = np.linspace(0.01, 1, 199)
    return shares, _gains(ranking, shares) / shares


def _calibration(name: str, ranking: ScoreCounts) -> Series:
    """Bins hold equal parts of rows and of expected positives, so that a rare class's high scores get their own."""
    rows = ranking.positives + ranking.negatives
    expected = rows * ranking.scores
    mass = rows / rows.sum() + expected / (expected.sum() or 1)
    bins = ((np.cumsum(mass) - mass / 2) / mass.sum() * _CALIBRATION_BINS).astype(np.int64)
    count, predicted, hits = (
        np.bincount(bins, part)[np.bincount(bins, rows) > 0] for part in (rows, expected, ranking.positives)
    )
    # Wilson's interval.
    middle = (hits + _Z_95**2 / 2) / (count + _Z_95**2)
    reach = _Z_95 * np.sqrt(np.maximum(hits * (1 - hits / count), 0) + _Z_95**2 / 4) / (count + _Z_95**2)
    return Series(name, predicted / count, hits / count, middle - reach, middle + reach, style="points")


def has_both_sides(ranking: ScoreCounts) -> bool:
    return bool(ranking.positives.sum() > 0 and ranking.negatives.sum() > 0)


def ranking_charts(subject: BaseSubject) -> dict[str, str]:
    ranking, name = subject.ranking, f"version {subject.stored.version}"
    earlier = subject.earlier_ranking

    def lines(curve: Curve, chance: list[float]) -> list[Series]:
        series = [Series(name, *curve(ranking)), Series("chance", [0, 1], chance, style="reference")]
        if earlier and subject.earlier:
            series.insert(1, Series(f"version {subject.earlier.version}", *curve(earlier), style="dashed"))
        return series

    def share(title: str, high: float | None = 1) -> Axis:
        return Axis(title, unit="percent", low=0, high=high)

    calibration = _calibration(name, ranking)
    highest = float(np.max([calibration.x, calibration.y]))
    perfect = Series("perfect", [0, highest], [0, highest], style="reference")
    precision = lines(_precision_recall, [_rate(ranking)] * 2)
    lift = Axis("lift", unit="times", low=0)
    panels = {
        "roc": Panel("", lines(_roc, [0, 1]), share("false positive rate"), share("true positive rate")),
        "precision": Panel("", precision, share("recall"), share("precision", None)),
        "lift": Panel("", lines(_lift, [1, 1]), share("rows, from the highest score down"), lift),
        "calibration": Panel("", [calibration, perfect], share("score", None), share("actual rate", None)),
    }
    return _drawn(panels)


def cut_offs(subject: BaseSubject) -> dict[str, Any]:
    """The slider's steps. Each is a score that rows have, and takes all rows with that score or a higher one."""
    ranking, cut_off = subject.ranking, subject.model.cut_off
    is_held = ranking.positives + ranking.negatives > 0
    scores, hits = ranking.scores[is_held], np.cumsum(ranking.positives)[is_held]
    rows = np.cumsum(ranking.positives + ranking.negatives)[is_held]
    steps = np.arange(len(scores))
    own = np.count_nonzero(scores >= cut_off.least) - 1 if cut_off and cut_off.positive == subject.positive else -1
    if len(steps) > 3 * _CUT_OFFS:
        # Even in rows, even in positives, and close together at the top, where a rare class is.
        even = np.linspace(0, 1, _CUT_OFFS)
        top = np.geomspace(1, len(steps), _CUT_OFFS).astype(np.int64) - 1
        found = [np.searchsorted(rows, even * rows[-1]), np.searchsorted(hits, even * hits[-1]), top]
        steps = np.unique(np.append(found, own).clip(0, len(steps) - 1))
    shares = rows[steps] / rows[-1]
    below = np.append(scores[1:], 0)[steps]
    thresholds = list(map(_short_threshold, below.tolist(), scores[steps].tolist()))
    start = int(np.abs(shares - min(0.1, 2 * _rate(ranking))).argmin())
    if cut_off and own >= 0:
        start = int(np.searchsorted(steps, own))
        thresholds[start] = f"{cut_off.threshold:.6g}"
    return {
        "share": shares.tolist(),
        "caught": (hits[steps] / hits[-1]).tolist(),
        "precision": (hits[steps] / rows[steps]).tolist(),
        "threshold": thresholds,
        "start": start,
        "is_own": bool(own >= 0),
    }


def _short_threshold(below: float, score: float) -> str:
    """A number of few digits that takes this score and not the next one below."""
    for digits in range(2, 18):
        threshold = Context(digits, rounding=ROUND_FLOOR).create_decimal(Decimal(min(score, 1 - 1e-15)))
        if threshold > below + 2 * TIE:
            break
    return f"{threshold.normalize():g}"


def loss_name(subject: BaseSubject) -> str:
    return readable_name(metric_of(subject.model))


def loss_of(subject: BaseSubject, loss: float) -> float:
    """A stored loss, in the terms of `loss_name`."""
    return float(readable_loss(metric_of(subject.model), loss))


def learning_charts(subject: BaseSubject) -> dict[str, str]:
    points = sorted(subject.training.curve, key=lambda point: point.rows)
    if len(points) < 2:
        return {}
    rows, axis, name = [point.rows for point in points], Axis("rows learnt", log=True), f"the {subject.model.noun}"
    prior = "one prediction for all" if subject.is_regression else "class shares alone"
    losses = [
        Series(name, rows, [loss_of(subject, point.log_loss) for point in points]),
        Series(prior, rows, [loss_of(subject, point.prior_log_loss) for point in points], style="reference"),
    ]
    nodes = [Series(name, [*rows, subject.training.rows], [*(each.nodes for each in points), subject.model.size.nodes])]
    loss = Panel("", losses, axis, Axis(loss_name(subject)))
    return _drawn({"loss": loss, "size": Panel("", nodes, axis, Axis("nodes", low=0))})


def error_charts(subject: BaseSubject) -> dict[str, str]:
    found = subject.measured
    if not (found and (errors := found.own.errors) and errors.by_error.any()):
        return {}
    name = f"version {subject.stored.version}"
    (predicted, actual, rmse) = errors.groups(_GROUPS)
    low, high = errors.error_at(_TAIL), errors.error_at(1 - _TAIL)
    reach = max(-low, high, errors.regression.scale / 1000)
    edges, sizes = np.linspace(-reach, reach, _BARS + 2), np.linspace(0, reach, 100)

    def lines(name: str, counts: ErrorCounts, *, is_earlier: bool = False) -> list[Series]:
        points = [
            ((edges[1:] + edges[:-1]) / 2, np.diff(counts.share_below(edges))),
            (sizes, counts.share_below(sizes) - counts.share_below(-sizes)),
            counts.groups(_GROUPS)[::2],
        ]
        return [Series(name, *each, style="dashed" if is_earlier else "line") for each in points]

    versions = [lines(name, errors)]
    if subject.earlier and found.earlier and found.earlier.errors:
        versions.append(lines(f"version {subject.earlier.version}", found.earlier.errors, is_earlier=True))
    spread, within, by_size = zip(*versions, strict=True)
    ends = [min(predicted.min(), actual.min()), max(predicted.max(), actual.max())]
    rows = "share of rows"
    groups = [
        Series(name, predicted, actual, actual - rmse, actual + rmse, style="points"),
        Series("perfect", ends, ends, style="reference"),
    ]
    return _drawn(
        {
            "actual": Panel("", groups, Axis("predicted"), Axis("actual")),
            "spread": Panel("", spread, Axis("predicted less actual"), Axis(rows, unit="percent", low=0)),
            "within": Panel("", within, Axis("size of error", low=0), Axis(rows, unit="percent", low=0, high=1)),
            "by_size": Panel("", by_size, Axis("predicted"), Axis("RMSE", low=0)),
        }
    )
