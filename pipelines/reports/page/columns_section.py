"""The section on the columns that a model uses: their importance, and the score by value."""

from collections.abc import Callable
from typing import Any

from incdt_core.explain.partial_dependence import Effects
from incdt_core.models.conditions import plain_words
from incdt_core.models.description import printable
from incdt_pipelines.reports.page.subject import BaseSubject

_MOST_COLUMNS = 40
_MOST_EFFECTS = 12
# Of the way from the foot of the bars to the usual score. A smaller move is left grey.
_LEAST_MOVE = 0.1


def columns_view(subject: BaseSubject, usual: float, effects_of: Callable[[int, int], Effects]) -> dict[str, Any]:
    """`effects_of` takes a column's position, and the most values to give."""
    model = subject.model
    shares, earlier = model.importances, subject.earlier.model.importances if subject.earlier else {}
    tests, position = model.tests_by_column, {column.name: at for at, column in enumerate(model.encoding.columns)}
    used = [name for name in shares if tests[position[name]]]
    effects = {name: effects_of(position[name], _MOST_EFFECTS) for name in used[:_MOST_COLUMNS]}
    scores = [usual, *(score for each in effects.values() for _, score in each)]

    def bars(name: str) -> list[dict[str, Any]]:
        # Targets have no natural zero, so all columns share the range of their effects.
        foot = min(scores) - (max(scores) - min(scores)) / 10
        top = max(scores)
        if not subject.is_regression:
            foot = 0
            top = max([min(2 * usual, 1), *(score for _, score in effects[name])])
        column = model.encoding.columns[position[name]]
        least = _LEAST_MOVE * (usual - foot)
        return [
            {
                "name": plain_words(column, condition).removeprefix("is "),
                "score": score,
                "height": (score - foot) / (top - foot or 1),
                "side": "above" if score > usual + least else "below" if score < usual - least else "",
                "is_value": not condition.takes_missing,
            }
            for condition, score in effects[name]
        ]

    shown = [
        {
            "name": printable(name),
            "kind": model.encoding.columns[position[name]].kind.value,
            "share": shares[name],
            "earlier": earlier.get(name, 0.0) if subject.earlier else None,
            "tests": int(tests[position[name]]),
            "effects": bars(name),
        }
        for name in effects
    ]
    return {
        "shown": shown,
        "highest": max([*shares.values(), *earlier.values(), 1e-9]),
        "more": len(used) - len(shown),
        "untested": [name for name in shares if not tests[position[name]]],
    }
