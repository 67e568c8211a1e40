"""The section on the columns that a model uses: their importance, and a plot of each one's effect."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from incdt_core.explain.effects import Effect, counted_shares, effects_of, estimated_shares
from incdt_core.explain.partial_dependence import Dependence
from incdt_core.explain.telling_names import telling_names
from incdt_core.models.description import printable
from incdt_pipelines.reports.charts.axes import Axis, Scale
from incdt_pipelines.reports.page.subject import BaseSubject

_MOST_COLUMNS = 40
_MOST_TICKS = 4


def shown_columns(subject: BaseSubject) -> list[int]:
    """The positions of the tested features, the most important first."""
    order = np.argsort(-subject.model.information_gained, kind="stable")
    return order[subject.model.tests_by_column[order] > 0][:_MOST_COLUMNS].tolist()


def columns_view(subject: BaseSubject, usual: float, dependences: Mapping[int, Dependence]) -> dict[str, Any]:
    """`dependences` are those of the `shown_columns`."""
    model = subject.model
    columns = model.encoding.columns
    tests = dict.fromkeys(model.encoding.inputs, 0)
    for column, count in zip(columns, model.tests_by_column.tolist(), strict=True):
        tests |= {name: tests[name] + count for name in column.sources}
    shares = model.importances
    earlier = subject.earlier.model.importances if subject.earlier else {}
    shown = [
        {
            "name": printable(name),
            "kind": "text" if model.encoding.inputs[name].is_text else model.encoding.inputs[name].kind.value,
            "share": shares[name],
            "earlier": earlier.get(name, 0.0) if subject.earlier else None,
            "tests": tests[name],
        }
        for name in list(filter(tests.get, shares))[:_MOST_COLUMNS]
    ]
    axis = Axis(unit="number" if subject.is_regression else "percent")
    effects = {printable(columns[at].name): _effects(subject, at, each) for at, each in dependences.items()}
    return {
        "shown": shown,
        "highest": max([*shares.values(), *earlier.values(), 1e-9]),
        "more": sum(map(bool, tests.values())) - len(shown),
        "untested": [name for name, count in tests.items() if not count],
        "effects": effect_plots(effects, usual, axis),
        "names": effect_plots(telling_names(model, subject.positive), usual, axis),
        "are_rows_counted": subject.stored_rows is not None,
    }


def _effects(subject: BaseSubject, position: int, dependence: Dependence) -> list[Effect]:
    encoding = subject.model.encoding
    column = encoding.columns[position]
    if (rows := subject.stored_rows) is not None:
        shares = counted_shares(
            column, dependence, encoding.values(encoding.conformed(rows, [position]), [position])[0]
        )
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
