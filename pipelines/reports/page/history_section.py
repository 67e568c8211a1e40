"""The section on a model's history: its loss on each night's rows before it learnt them, and what the gate did."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np

from incdt_core.quality.gate import metric_of, readable_loss, readable_name
from incdt_pipelines.reports.charts import Axis, Mark, Panel, Series
from incdt_pipelines.reports.page.quality_section import drawn
from incdt_pipelines.reports.page.subject import BaseSubject
from incdt_schemas.records.manifest import Event

_MOST_NIGHTS = 365
_MOST_LISTED = 10
# Beyond this ratio, one broken night would flatten all the others.
_MOST_LINEAR_RANGE = 10
_RED = 7


@dataclass
class _Night:
    time: datetime
    quarantine: Event | None = None
    # The promotion or the hold that ended it.
    decision: Event | None = None

    @property
    def is_held(self) -> bool:
        return self.decision is not None and self.decision.action == "hold"

    @property
    def state(self) -> str:
        return "quarantined" if self.quarantine else "held back" if self.is_held else ""


def history_view(subject: BaseSubject) -> dict[str, Any] | None:
    """Of the model's whole folder, since a night that was quarantined is in no current version."""
    metric = metric_of(subject.model)
    nights = _nights(subject.stored.store.events(), subject.model.encoding.label.name, metric)
    first = max(len(nights) - _MOST_NIGHTS, 0) + 1
    nights = nights[first - 1 :]
    scored = [night.decision and night.decision.night for night in nights]
    is_stream = not any(scored)
    pairs = [
        (each.loss, each.baseline) if each else (np.nan, np.nan)
        for each in (subject.training.periods if is_stream else scored)
    ]
    if len(pairs) < 2 and not (any(scored) and nights[0].state):
        return None
    if is_stream:
        nights, first = [], 1
    losses, baselines = readable_loss(metric, np.array(pairs)).T
    numbers = first + np.arange(len(losses))
    is_held = np.array([night.is_held for night in nights] or [False] * len(losses))
    is_line = ~is_held & ~np.isnan(losses)
    series = [
        Series("the current version", numbers[is_line], losses[is_line]),
        Series("one score for all", numbers[is_line], baselines[is_line], style="reference"),
    ]
    if is_held.any():
        series.append(Series("on rows not learnt", numbers[is_held], losses[is_held], style="points", color=_RED))
    notable = [(number, night) for number, night in zip(numbers.tolist(), nights, strict=False) if night.state]
    panel = Panel(
        "",
        series,
        Axis("block of rows" if is_stream else "night", ticks=_whole_ticks(numbers.tolist())),
        Axis(readable_name(metric), log=bool(np.nanmax(losses) > _MOST_LINEAR_RANGE * np.nanmin(losses) > 0)),
        [Mark(number, night.state) for number, night in notable],
    )
    return {
        "is_stream": is_stream,
        "name": readable_name(metric),
        "count": len(losses),
        "days": sorted({night.time.date().isoformat() for night in nights}),
        "chart": drawn(panel, fills_page=True),
        "listed": [_entry(number, night) for number, night in notable[::-1][:_MOST_LISTED]],
        "more": max(len(notable) - _MOST_LISTED, 0),
    }


def _nights(events: Iterable[Event], label: str, metric: str) -> list[_Night]:
    """Since the folder's model last had another label or loss. A run logs its quarantine just before its decision."""
    nights: list[_Night] = []
    before = None
    for event in events:
        if event.action == "quarantine":
            nights.append(_Night(event.time, quarantine=event))
        elif event.night and (event.night.label, event.night.metric) != (label, metric):
            nights = []
        elif event.night and before == "quarantine":
            nights[-1].decision = event
        elif event.night:
            nights.append(_Night(event.time, decision=event))
        before = event.action
    return nights


def _whole_ticks(numbers: list[int]) -> dict[float, str] | None:
    """A short axis would otherwise have half nights."""
    return {number: str(number) for number in numbers} if len(numbers) < 4 else None


def _entry(number: int, night: _Night) -> dict[str, Any]:
    event = night.quarantine or night.decision
    assert event
    files = night.quarantine.files if night.quarantine else ()
    return {
        "number": number,
        "time": night.time,
        "state": night.state,
        "files": ["/".join(file.path.split("/")[-2:]) for file in files],
        "reason": event.reason,
        "learnt_others": bool(night.decision) and not night.is_held,
    }
