"""The section on the columns that a model uses: their importance, and a plot of each one's effect."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from incdt_core.explain.effects import Effect, counted_shares, effects_of, estimated_shares
from incdt_core.explain.partial_dependence import Dependence
from incdt_core.models.description import printable
from incdt_pipelines.reports.charts.axes import Axis, Scale
from incdt_pipelines.reports.page.subject import BaseSubject

_MOST_COLUMNS = 40
_MOST_TICKS = 4


def shown_columns(subject: BaseSubject) -> list[int]:
    """The positions of the tested columns, the most important first."""
    model = subject.model
    position = {column.name: at for at, column in enumerate(model.encoding.columns)}
    return [position[name] for name in model.importances if model.tests_by_column[position[name]]][:_MOST_COLUMNS]


def columns_view(subject: BaseSubject, usual: float, dependences: Mapping[int, Dependence]) -> dict[str, Any]:
    """`dependences` are those of the `shown_columns`."""
    model = subject.model
    columns = model.encoding.columns
    tests = model.tests_by_column
    shares = model.importances
    earlier = subject.earlier.model.importances if subject.earlier else {}
    shown = [
        {
            "name": printable(columns[at].name),
            "kind": columns[at].kind.value,
            "share": shares[columns[at].name],
            "earlier": earlier.get(columns[at].name, 0.0) if subject.earlier else None,
            "tests": int(tests[at]),
        }
        for at in dependences
    ]
    effects = {printable(columns[at].name): _effects(subject, at, each) for at, each in dependences.items()}
    return {
        "shown": shown,
        "highest": max([*shares.values(), *earlier.values(), 1e-9]),
        "more": np.count_nonzero(tests) - len(shown),
        "untested": [column.name for column, count in zip(columns, tests, strict=True) if not count],
        "effects": effect_plots(effects, usual, Axis(unit="number" if subject.is_regression else "percent")),
        "are_rows_counted": subject.stored_rows is not None,
    }


def _effects(subject: BaseSubject, position: int, dependence: Dependence) -> list[Effect]:
    column = subject.model.encoding.columns[position]
    if (rows := subject.stored_rows) is not None:
        shares = counted_shares(column, dependence, column.values(column.conformed(rows[column.name])))
        return effects_of(column, dependence, subject.positive, shares, rows.num_rows)
    histograms = subject.training.reference.columns if subject.training.reference else ()
    shares = estimated_shares(column, dependence, next((each for each in histograms if each.name == column.name), None))
    return effects_of(column, dependence, subject.positive, shares, subject.training.rows)


def effect_plots(effects: Mapping[str, Sequence[Effect]], usual: float, axis: Axis) -> dict[str, Any]:
    """A plot for each title, of bars from the usual score. All share one axis, which holds every point."""
    scores = np.array([usual, *(effect.score for each in effects.values() for effect in each)])
    is_near_zero = 0 <= 3 * scores.min() < scores.max()
    scale = Scale(replace(axis, low=0) if is_near_zero else axis, scores, _MOST_TICKS)

    def place(score: float) -> float:
        return round(100 * float(scale.share(np.array(score))), 1)

    def bar(effect: Effect) -> dict[str, Any]:
        start, stop = sorted([place(usual), place(effect.score)])
        side = "above" if effect.score > usual else "below"
        return effect._asdict() | {"start": start, "length": round(stop - start, 1), "side": side}

    return {
        "usual": usual,
        "usual_place": place(usual),
        "ticks": [(place(at), text) for at, text in scale.ticks.items()],
        "plots": [(title, list(map(bar, each))) for title, each in effects.items() if each],
    }
