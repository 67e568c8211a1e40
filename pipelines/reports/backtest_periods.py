"""What `incdt backtest` measured in each period, as text and as a chart."""

from collections.abc import Iterator
from typing import Any

from incdt_pipelines.console import counted, table_lines
from incdt_pipelines.reports.charts import Axis, Mark, Panel, Series, chart
from incdt_pipelines.reports.measures import TITLES, capitalised, measure_text


def _title(result: dict[str, Any]) -> str:
    first, later = counted(result["first_periods"], "period"), counted(len(result["periods"]), "later one")
    return f"{result['learner']}, trained on {first} of {result['every']} and retrained on {later}"


def _decision(period: dict[str, Any]) -> str:
    return f"quarantined ({period['fault']})" if period["fault"] else period["status"]


def backtest_lines(result: dict[str, Any]) -> Iterator[str]:
    periods = result["periods"]
    yield _title(result)
    yield f"The {TITLES[result['metric']]} of each period before it was learnt. The frozen model is the first one."
    whole: dict[str, Any] = result | {"start": "all", "rows": sum(period["rows"] for period in periods)}
    rows = [
        (str(each["start"]), f"{each['rows']:,}", measure_text(each["loss"]), measure_text(each["frozen_loss"]))
        for each in (*periods, whole)
    ]
    decisions = ["gate", *map(_decision, periods), f"{result['promoted']:,} of {len(periods):,} promoted"]
    for line, decision in zip(table_lines([("from", "rows", "retrained", "frozen"), *rows]), decisions, strict=True):
        yield f"{line}  {decision}"


def backtest_chart(result: dict[str, Any]) -> str:
    periods, metric = result["periods"], TITLES[result["metric"]]
    places = list(range(result["first_periods"] + 1, result["first_periods"] + 1 + len(periods)))
    series = [
        Series("frozen", places, [period["frozen_loss"] for period in periods], style="reference"),
        Series("retrained", places, [period["loss"] for period in periods]),
    ]
    marks = [
        Mark(at, _decision(each)) for at, each in zip(places, periods, strict=True) if each["status"] != "promoted"
    ]
    across = Axis(f"period, from {periods[0]['start']} to {periods[-1]['start']}")
    panel = Panel(f"{capitalised(metric)} before each period was learnt", series, across, Axis(metric, low=0), marks)
    return chart([panel], title=_title(result), columns=1, panel_size=(860, 340))
