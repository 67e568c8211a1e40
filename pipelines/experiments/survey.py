"""The systems of section 5.2.1 of Khouzam's thesis, raced on the STAGGER concepts and on any tables."""

import itertools
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from incdt_core.learners.registry import resolve_settings
from incdt_core.research.generators import make_generator
from incdt_core.research.generators.interface import LABEL
from incdt_core.training.in_order.one_pass import OnePassLearner, for_one_pass
from incdt_core.training.in_order.prequential import Prequential
from incdt_pipelines.console import size_text, table_lines
from incdt_pipelines.experiments.interface import Experiment, Request, Result
from incdt_pipelines.jobs.one_pass_input import planned_job, survey_of
from incdt_pipelines.jobs.runner import Runner
from incdt_pipelines.progress import showing_rows
from incdt_pipelines.reports.charts import Axis, Panel, Series, chart
from incdt_schemas.columns.label import Label
from incdt_schemas.errors import InputError

# In the thesis's order, and then incdt's own two.
SYSTEMS: dict[str, dict[str, Any]] = {
    "cart": {"learner": "cart"},
    "c45": {"learner": "c45"},
    "id4": {"learner": "id4"},
    # The same tree as in its other modes, without an export after every row.
    "iti": {"learner": "iti", "mode": "batch"},
    "stagger": {"learner": "stagger"},
    "vfdt": {"learner": "vfdt"},
    "cvfdt": {"learner": "cvfdt"},
    "VFDTc": {"learner": "vfdt", "leaves": "naive-bayes", "drift": True},
    "olin": {"learner": "olin"},
    "iolin": {"learner": "iolin"},
    "iadem": {"learner": "iadem"},
    "IADEMc": {"learner": "iadem", "leaves": "naive-bayes"},
    "aq11": {"learner": "aq11"},
    "hoeffding": {"learner": "hoeffding"},
    "adaptive": {"learner": "adaptive"},
}
_CONCEPTS, _ROWS_A_CONCEPT = 3, 10_000
_MOST_ROWS = 50_000
_LEAST_ROWS = 100
_UNTIMED_ROWS = 600
_AXES = {
    "accuracy": Axis("accuracy", unit="percent"),
    "nodes": Axis("nodes", log=True),
    "memory_bytes": Axis("memory", log=True, unit="bytes"),
    "rows_a_second": Axis("rows a second of CPU", log=True),
}


class _Course(NamedTuple):
    name: str
    rows: pa.Table
    label: Label
    features: Sequence[str]


class Survey(Experiment):
    title = "The survey's systems, each scoring a row and then learning it (5.2.1)"
    may_take_table = True

    def run(self, request: Request) -> Result:
        seed, runner = request.seed or 0, Runner(request.beam_flags)
        courses = [_concepts(request, seed), *(_first_rows(path, request, runner) for path in request.inputs)]
        tables: list[Result] = [{"name": course.name, "rows": len(course.rows), "systems": {}} for course in courses]

        def rows_done() -> int:
            return sum(table["rows"] * len(table["systems"]) for table in tables)

        with showing_rows("racing", len(SYSTEMS) * sum(table["rows"] for table in tables), rows_done):
            for (course, table), name in itertools.product(zip(courses, tables, strict=True), SYSTEMS):
                table["systems"][name] = _measured(course, SYSTEMS[name] | {"seed": seed})
        return {"seed": seed, "tables": tables}

    def lines(self, result: Result) -> list[str]:
        rows, refusals = [["", "accuracy", "nodes", "memory", "rows/s"]], []
        for table in result["tables"]:
            rows.append([f"{table['name']}, {table['rows']:,} rows", "", "", "", ""])
            for name, one in table["systems"].items():
                if "refusal" in one:
                    rows.append([f"  {name}", "refused", "", "", ""])
                    refusals.append(f"{table['name']}: {one['refusal']}")
                    continue
                sizes = f"{one['nodes']:,}", size_text(one["memory_bytes"]), f"{one['rows_a_second']:,}"
                rows.append([f"  {name}", f"{one['accuracy']:.1%}", *sizes])
        return ["", *table_lines(rows), *([""] if refusals else []), *refusals]

    def charts(self, result: Result) -> dict[str, str]:
        names, tables = list(result["tables"][0]["systems"]), result["tables"]
        systems = Axis(low=0.4 - len(names), high=0.6, ticks={-at: name for at, name in enumerate(names)})

        def points(at: int, key: str) -> Series:
            # Each table has its own height within a system's row, so that equal values do not hide each other.
            heights = [0.5 * (0.5 - (at + 0.5) / len(tables)) - row for row in range(len(names))]
            return Series(
                tables[at]["name"], [tables[at]["systems"][name].get(key) for name in names], heights, style="points"
            )

        panels = [
            Panel("", [points(at, key) for at in range(len(tables))], axis, systems) for key, axis in _AXES.items()
        ]
        return {"survey": chart(panels, title=self.title, columns=2, panel_size=(460, 440))}


def _concepts(request: Request, seed: int) -> _Course:
    period = request.scaled(_ROWS_A_CONCEPT, _LEAST_ROWS)
    rows = pa.Table.from_batches(make_generator("stagger", seed, {"period": period}).batches(range(_CONCEPTS * period)))
    features = [name for name in rows.schema.names if name != LABEL]
    return _Course("STAGGER concepts", rows, Label.of(LABEL, rows[LABEL].type, "01"), features)


def _first_rows(path: str, request: Request, runner: Runner) -> _Course:
    settings = resolve_settings({"label": request.label})
    with planned_job([path], settings, runner) as job:
        plan = job.plan
        label = survey_of(job, runner).label
        parts = plan.table.first_rows(min(plan.table.rows, request.scaled(_MOST_ROWS, _LEAST_ROWS)))
        rows = pa.Table.from_batches(batch for _, batch in plan.table.read(parts, [label.name, *plan.features]))
    return _Course(path.rstrip("/").rpartition("/")[2].removesuffix(".parquet"), rows, label, plan.features)


def _measured(course: _Course, system: dict[str, Any]) -> Result:
    settings = for_one_pass(resolve_settings({"label": course.label.name, **system}))
    try:
        # The short run loads the kernels.
        for rows in (course.rows[:_UNTIMED_ROWS], course.rows):
            online, started = OnePassLearner(settings, course.features), time.process_time()
            run = Prequential(online, course.label, None, len(rows))
            run.feed(rows)
            seconds = time.process_time() - started
        nodes = online.model().size.nodes
    except InputError as error:
        return {"refusal": str(error)}
    speed = round(run.rows / max(seconds, 1e-6))
    return {
        "accuracy": run.report()["accuracy"],
        "nodes": nodes,
        "memory_bytes": online.memory_bytes,
        "rows_a_second": speed,
    }
