"""Names, thresholds and shares, as any kind of model shows them to people."""

import math
from datetime import datetime, timedelta

from incdt_schemas.arrays import Array
from incdt_schemas.columns.encoding import Column, Label
from incdt_schemas.columns.values import Kind
from incdt_schemas.errors import quoted


def printable(name: str) -> str:
    return name if name.isprintable() and name.strip() == name and name else quoted(name)


def escaped_controls(text: str) -> str:
    """The text with each character that cannot be shown written as its escape, such as `\\n`."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def threshold_text(column: Column, threshold: float) -> str:
    if column.kind.family is Kind.TIMESTAMP:
        try:
            moment = datetime(1970, 1, 1) + timedelta(microseconds=math.floor(threshold))
        except OverflowError:
            return f"{threshold:.0f} microseconds after 1970"
        return moment.date().isoformat() if column.kind is Kind.DATE else moment.isoformat(sep=" ")
    return repr(float(threshold)).removesuffix(".0")


def percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 or share == 0 else f"{share:.3%}" if share >= 1e-5 else "<0.001%"


def number_text(target: float) -> str:
    """To five digits or more."""
    return f"{target:,.0f}" if 1e4 <= abs(target) < 1e15 else f"{target:,.5g}"


def outcome(label: Label, scores: Array, positive: str) -> str:
    """A regression's prediction. For two classes, the positive one's probability, and for more the likeliest one's."""
    if label.regression:
        return number_text(scores[0])
    shown = label.classes.index(positive) if len(label.classes) == 2 else int(scores.argmax())
    return f"{percent(scores[shown])} {printable(label.classes[shown])}"
