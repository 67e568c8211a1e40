"""Names, thresholds and shares, as any kind of model shows them to people."""

import math
from datetime import datetime, timedelta

from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.derived.derivation import Transform
from incdt_schemas.columns.label import Label
from incdt_schemas.columns.values import Kind
from incdt_schemas.errors import quoted

# A sum of shares may miss 1 by this much.
_ROUNDING_ERROR = 1e-12


def printable(name: str) -> str:
    return name if name.isprintable() and name.strip() == name and name else quoted(name)


def escaped_controls(text: str) -> str:
    """The text with each character that cannot be shown written as its escape, such as `\\n`."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def threshold_text(column: Column, threshold: float) -> str:
    if column.derivation and column.derivation.transform is Transform.TIME_OF_DAY and 0 <= threshold < 1440:
        return "{:02d}:{:02d}".format(*divmod(math.floor(threshold), 60))
    if column.kind.family is Kind.TIMESTAMP:
        try:
            moment = datetime(1970, 1, 1) + timedelta(microseconds=math.floor(threshold))
        except OverflowError:
            return f"{threshold:.0f} microseconds after 1970"
        return moment.date().isoformat() if column.kind is Kind.DATE else moment.isoformat(sep=" ")
    return repr(float(threshold)).removesuffix(".0")


def percent(share: float) -> str:
    """Only none is 0.0%, and only all is 100.0%."""
    gap = min(share, 1 - share)
    if gap >= 0.001 or share == 0 or share > 1 - _ROUNDING_ERROR:
        return f"{share:.1%}"
    return f"{share:.3%}" if gap >= 1e-5 else "<0.001%" if share < 0.5 else ">99.999%"


def decimal_text(ratio: float, places: int) -> str:
    """With more places where these would round it to 0 or to 1."""
    while round(ratio, places) in (0, 1) and abs(ratio - round(ratio)) > _ROUNDING_ERROR:
        places += 1
    return f"{ratio:.{places}f}"


def number_text(target: float) -> str:
    """To five digits or more."""
    return f"{target:,.0f}" if 1e4 <= abs(target) < 1e15 else f"{target:,.5g}"


def outcome(label: Label, scores: Array, positive: str) -> str:
    """A regression's prediction. For two classes, the positive one's probability, and for more the likeliest one's."""
    if label.regression:
        return number_text(scores[0])
    shown = label.classes.index(positive) if len(label.classes) == 2 else int(scores.argmax())
    return f"{percent(scores[shown])} {printable(label.classes[shown])}"
