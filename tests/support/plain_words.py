"""Applies the conditions that a report shows to rows."""

import re

import numpy as np


def meeting(frame, clauses):
    """Reads plain words as a person would."""
    meets = np.ones(len(frame), bool)
    for clause in clauses:
        name, words, or_missing = re.fullmatch(r"(\w+) is (.+?)(, or missing)?", clause).groups()
        cells = frame[name]
        if bounds := re.findall(r"(over|at most) ([\d.]+)", words):
            holds = np.all([cells > float(at) if side == "over" else cells <= float(at) for side, at in bounds], axis=0)
        elif words in ("missing", "present"):
            holds = cells.isna() == (words == "missing")
        else:
            named = cells.astype(str).str.lower().isin(re.split(", | or ", words.removeprefix("not ")))
            holds = cells.notna() & (named != words.startswith("not "))
        meets &= holds | (cells.isna() & bool(or_missing))
    return np.asarray(meets)
