"""Tells of settings that were given, and that the run had no use for."""

from collections.abc import Iterator
from typing import NamedTuple

from incdt_core.learners.registry import learner_type, resolve_settings
from incdt_core.models.model import Size
from incdt_schemas.records.notices import Notice, warning
from incdt_schemas.records.settings import ReadSettings, TrainSettings

# For a learner, the settings that it reads only while another has one of some values.
_NEEDS: dict[str, list[tuple[tuple[str, ...], str, tuple[object, ...]]]] = {
    "boosted": [(("quantile",), "loss", ("quantile",)), (("power",), "loss", ("tweedie",))],
    "vfdt": [(("drift_window",), "drift", (True,))],
    "c45": [(("confidence", "raise_subtrees"), "prune", (True,))],
    "window-c45": [(("confidence", "raise_subtrees"), "prune", (True,))],
    "cart": [(("complexity",), "prune", (True,)), (("significance",), "regrow", ("significant",))],
}
_OF_CELLS = ("decimal", "date_order", "missing")


class Run(NamedTuple):
    """What a run has done."""

    size: Size
    rows: int = 0
    has_head: bool = False
    # None for a run that is not one in rounds.
    rounds: int | None = None
    # None where the input is no table.
    reads_text: bool | None = None
    # Whether a column of strings, in Parquet or a frame, was read as numbers or dates.
    parses_strings: bool = False


def idle_notices(settings: TrainSettings, run: Run, before: TrainSettings | None = None) -> list[Notice]:
    """Only for settings that differ from their defaults, and from those of the version `before` the run."""
    values, reasons = settings.flat(), dict(_reasons(settings, run))
    defaults = resolve_settings({"label": settings.label, "learner": settings.learner})
    usual = defaults.flat(), before.flat() if before else {}
    return [
        warning(f"The setting {key} had no effect, because {reason}", cause="idle_setting")
        for key, reason in reasons.items()
        if key in values and all(key not in each or each[key] != values[key] for each in usual)
    ]


def _reasons(settings: TrainSettings, run: Run) -> Iterator[tuple[str, str]]:
    for keys, reason in (*_of_the_run(settings, run), *_of_the_learner(settings, run)):
        yield from ((key, reason) for key in keys)


def _of_the_run(settings: TrainSettings, run: Run) -> Iterator[tuple[tuple[str, ...], str]]:
    if run.rounds == 0:
        yield ("round_growth", "max_rounds"), "every row fitted the head, and no round was needed"
    if run.rounds is None:
        yield ("round_growth", "max_rounds"), "this run learns in no rounds"
    # The pool of `boosted` is as large as a head, however it learns.
    if settings.learner != "boosted":
        if not run.has_head:
            yield ("head_rows", "head_evidence"), "this run grows no head"
        elif not run.rounds and run.rows <= TrainSettings.model_fields["head_rows"].default:
            yield ("head_rows",), "every row fits the head without it"
    if run.reads_text is False:
        idle = (key for key in ReadSettings.model_fields if not (run.parses_strings and key in _OF_CELLS))
        yield tuple(idle), "no input is a text file or a workbook"
    if settings.gate_metric == "none":
        yield ("gate_tolerance",), "gate_metric is none"


def _of_the_learner(settings: TrainSettings, run: Run) -> Iterator[tuple[tuple[str, ...], str]]:
    name, own = settings.learner, settings.learner_settings
    if learner_type(name).uses_raw_values:
        yield ("bins",), f"{name} learns from values and not from bins"
    for keys, needed, values in _NEEDS.get(name, ()):
        if needed in own and own[needed] not in values:
            yield keys, f"{needed} is {str(own[needed]).lower()}"
    if name == "hoeffding" and run.has_head:
        yield ("n_min",), "it paces the tests of a run in order, and this run is not one"
        if not run.rounds:
            yield ("evidence",), "every row fitted the head, where head_evidence decides"
    # Elsewhere a limit can leave a smaller tree: by a split into many branches, by another limit, or by equal scores.
    limits = [key for key in ("max_leaves", "max_depth") if own.get(key)]
    if name in ("hoeffding", "vfdt") and not settings.monotone:
        if "max_leaves" in limits and run.size.leaves < own["max_leaves"]:
            yield ("max_leaves",), f"the tree has no more than {run.size.leaves:,} without it"
        if limits == ["max_depth"] and run.size.depth < own["max_depth"]:
            yield ("max_depth",), f"the tree's depth is {run.size.depth:,} without it"
