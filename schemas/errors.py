"""The errors that a user is shown without a traceback, and the wording that they share."""

import difflib
import json
from collections.abc import Collection, Iterable


class InputError(ValueError):
    """Bad data, settings or stored model. The message names the cause and the remedy."""


class CorrectionError(InputError):
    """Rows that a model has learnt have changed, so only a fresh start can follow the table."""

    def __init__(self, cause: str, remedy: str = "Pass --full to learn the table afresh.") -> None:
        super().__init__(f"{cause}. Rows cannot be unlearnt. {remedy}")
        self.cause = cause


class NoRowsError(InputError):
    """None of a table's files has a row."""


class JobError(RuntimeError):
    """A pipeline failed for a reason other than its input."""


def quoted(text: str) -> str:
    """Users' text in quotes, with control characters escaped so that it cannot steer a terminal."""
    return json.dumps(text, ensure_ascii=not text.isprintable())


def listing(names: Iterable[str], most: int = 12) -> str:
    names = list(names)
    shown = ", ".join(quoted(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def correction(name: str, known: Iterable[str]) -> str:
    """A sentence that points from a mistyped name to the nearest one that exists. Empty where none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.75)
    return f"Did you mean {quoted(by_lower_case[close[0]])}?" if close else ""


def suggestion(name: str, known: Iterable[str]) -> str:
    """The same, or else one that lists them."""
    names = list(dict.fromkeys(known))
    return correction(name, names) or f"Choose from {listing(names, most=24)}."


def require_known(noun: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise InputError(f"There is no {noun} {quoted(name)}. {suggestion(name, known)}")
