"""The experiments on synthetic data of section 6.3 of Khouzam's thesis, with its seeds, sizes and noise."""

import abc
import statistics
import time
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

from incdt_core.research.generators.random_tree import RandomTreeSettings
from incdt_core.research.races.caching_vfdt import CachingVfdt
from incdt_core.research.races.random_trees import Contender, race_on_random_tree
from incdt_pipelines.console import duration_text, table_lines
from incdt_pipelines.experiments.interface import Experiment, Request, Result
from incdt_pipelines.progress import showing_rows
from incdt_pipelines.reports import comparison
from incdt_pipelines.reports.charts import Axis, Panel, Series, chart

RESERVOIR_ROWS = {"200KB": 1000, "1MB": 5200, "5MB": 25_800, "40MB": 207_000}
LEARNERS = ("vfdt", "c45", "hoeffding")

_SAMPLE_SEED = 1234
_TEST_ROWS = 50_000
_LEAST_ROWS = 2000
_ACCURACY = Axis("accuracy", unit="percent")
_ROWS = Axis("rows seen", log=True)


def settings_at(learner: str, memory: str) -> dict[str, Any]:
    return {"learner": learner, "memory": memory, "reservoir": RESERVOIR_ROWS[memory] if learner == "c45" else "off"}


def _at(memory: str, suffix: str = "") -> list[Contender]:
    return [Contender(learner + suffix, settings_at(learner, memory)) for learner in LEARNERS]


def _concept(**changes: Any) -> RandomTreeSettings:
    return RandomTreeSettings.parse({"concept_seed": 4, "noise": 0.1, **changes})


class Stream(NamedTuple):
    name: str
    concept: RandomTreeSettings
    contenders: list[Contender]


class RandomTreeExperiment(Experiment):
    """Each stream is made once, and feeds all its contenders."""

    # Names the file of the default chart.
    stem: ClassVar[str]
    rows: ClassVar[int]
    first_checkpoint: ClassVar[int] = 10_000

    @abc.abstractmethod
    def streams(self) -> list[Stream]: ...

    def run(self, request: Request) -> Result:
        streams = self.streams()
        rows = request.scaled(self.rows, _LEAST_ROWS)
        done = 0
        seed = _SAMPLE_SEED if request.seed is None else request.seed

        def advance(more: int) -> None:
            nonlocal done
            done += more

        def race(stream: Stream) -> Result:
            started = time.process_time()
            result = race_on_random_tree(
                stream.concept,
                stream.contenders,
                seed=seed,
                rows=rows,
                test_rows=min(_TEST_ROWS, rows),
                first_checkpoint=min(self.first_checkpoint, max(rows // 4, 1)) if self.first_checkpoint else rows,
                on_progress=advance,
            )
            return {"name": stream.name, "seconds": round(time.process_time() - started, 3), **result}

        with showing_rows("learning", rows * len(streams), lambda: done):
            return {"seed": seed, "streams": [race(stream) for stream in streams]}

    def lines(self, result: Result) -> list[str]:
        return [line for stream in result["streams"] for line in self._stream_lines(stream)]

    def pairs(self, stream: Result) -> list[tuple[str, str]]:
        """Whose difference is printed."""
        return [(name, "c45") for name in stream["curves"] if name != "c45"]

    def _stream_lines(self, stream: Result) -> Iterator[str]:
        yield ""
        yield (
            f"{stream['name']}: a concept of {stream['concept_nodes']:,} nodes, {stream['rows']:,} rows, "
            f"{stream['held_out_rows']:,} test rows, {duration_text(stream['seconds'])} of CPU"
        )
        yield from comparison.final_lines(stream)
        yield from comparison.difference_lines(stream, self.pairs(stream))

    def charts(self, result: Result) -> dict[str, str]:
        panels = [
            Panel(
                "{name} ({concept_nodes:,} nodes)".format(**one), comparison.series(one, "accuracy"), _ROWS, _ACCURACY
            )
            for one in result["streams"]
        ]
        return {self.stem: chart(panels, title=self.title)}


class C45Parameters(RandomTreeExperiment):
    title = "C4.5's parameters on two concepts (6.3.2)"
    stem = "c45-parameters"
    rows = 10_000_000

    def streams(self) -> list[Stream]:
        # What the thesis found best on its first concept.
        tuned = Contender("c45 tuned", settings_at("c45", "5MB") | {"confidence": 3e-4, "min_rows": 2})
        return [Stream(f"concept seed {seed}", _concept(concept_seed=seed), [*_at("5MB"), tuned]) for seed in (4, 111)]


class Memory(RandomTreeExperiment):
    title = "Memory of 200 KB to 40 MB (6.3.3)"
    rows = 350_000_000

    def streams(self) -> list[Stream]:
        contenders = [contender for memory in RESERVOIR_ROWS for contender in _at(memory, f" {memory}")]
        return [Stream("concept seed 4", _concept(), contenders)]

    def pairs(self, stream: Result) -> list[tuple[str, str]]:
        return [(f"{name} {memory}", f"c45 {memory}") for memory in RESERVOIR_ROWS for name in ("vfdt", "hoeffding")]

    def charts(self, result: Result) -> dict[str, str]:
        (stream,) = result["streams"]

        def panels(measure: str, axis: Axis) -> Iterator[Panel]:
            for memory in RESERVOIR_ROWS:
                of_memory = {"curves": {name: stream["curves"][f"{name} {memory}"] for name in LEARNERS}}
                yield Panel(memory, comparison.series(of_memory, measure), _ROWS, axis)

        return {
            "memory": chart(list(panels("accuracy", _ACCURACY)), title=self.title, columns=2),
            "memory-nodes": chart(list(panels("nodes", Axis("nodes", log=True))), title=self.title, columns=2),
        }


class ConceptSize(RandomTreeExperiment):
    title = "Concept size (6.3.4)"
    stem = "concept-size"
    rows = 10_000_000

    def streams(self) -> list[Stream]:
        return [Stream(f"max prune level {level}", _concept(max_prune_level=level), _at("5MB")) for level in (18, 7)]


class Noise(RandomTreeExperiment):
    title = "Noise from 0 to 30% (6.3.5)"
    rows = 5_000_000
    # Only the end is judged.
    first_checkpoint = 0

    def streams(self) -> list[Stream]:
        return [Stream(f"noise {noise}%", _concept(noise=noise / 100), _at("5MB")) for noise in range(0, 31, 5)]

    def charts(self, result: Result) -> dict[str, str]:
        streams = result["streams"]
        axis = Axis("noise", unit="percent")
        noise = [stream["concept"]["noise"] for stream in streams]
        accuracy = [Series(name, noise, [one["curves"][name][-1]["accuracy"] for one in streams]) for name in LEARNERS]
        leads = [
            comparison.lead_series(name, noise, [comparison.leads(one, name, "c45", "accuracy")[-1] for one in streams])
            for name in ("vfdt", "hoeffding")
        ]
        panels = [
            Panel("Accuracy", accuracy, axis, _ACCURACY),
            Panel("Lead over c45, with its 95% interval", leads, axis, Axis("lead in accuracy", unit="percent")),
        ]
        return {"noise": chart(panels, title=self.title)}


class EarlyLead(RandomTreeExperiment):
    """The thesis's VFDT led from the first rows, and the original paper's did not. VFML differs in two ways."""

    title = "Why VFDT might lead from the first rows: the kind of noise, and rows cached at leaves"
    rows = 320_000
    first_checkpoint = 1250
    _NOISE_MODES = ("change", "redraw")
    _CONCEPT_SEEDS = (4, 111, 1, 2, 3)
    _RIVALS = ("vfdt", "vfdt cached", "hoeffding")

    def streams(self) -> list[Stream]:
        contenders = [*_at("40MB"), Contender("vfdt cached", settings_at("vfdt", "40MB"), CachingVfdt)]
        return [
            Stream(f"{mode}, concept seed {seed}", _concept(concept_seed=seed, noise_mode=mode), contenders)
            for mode in self._NOISE_MODES
            for seed in self._CONCEPT_SEEDS
        ]

    def lines(self, result: Result) -> list[str]:
        lines = [f"Lead over c45 in points of accuracy: the mean of {len(self._CONCEPT_SEEDS)} concepts, and its range"]
        for mode in self._NOISE_MODES:
            by_rival = [self._leads(result, mode, name) for name in self._RIVALS]
            table = [["rows", *self._RIVALS]]
            table += [
                [f"{rows:,}", *map(comparison.lead_text, leads)]
                for rows, *leads in zip(self._rows(result), *by_rival, strict=True)
            ]
            lines += ["", f"noise_mode={mode}", *table_lines(table)]
        return lines

    def charts(self, result: Result) -> dict[str, str]:
        rows = self._rows(result)
        axis = Axis("lead over c45 in accuracy", unit="percent")
        level = Series("c45", rows, [0] * len(rows), style="reference")
        panels = []
        for mode in self._NOISE_MODES:
            leads = [comparison.lead_series(name, rows, self._leads(result, mode, name)) for name in self._RIVALS]
            title = f"noise_mode={mode}: mean and range of {len(self._CONCEPT_SEEDS)} concepts"
            panels.append(Panel(title, [*leads, level], _ROWS, axis))
        return {"early-lead": chart(panels, title=self.title)}

    def _rows(self, result: Result) -> list[int]:
        return [point["rows"] for point in result["streams"][0]["stream"]]

    def _leads(self, result: Result, mode: str, name: str) -> list[comparison.Lead]:
        streams = (stream for stream in result["streams"] if stream["concept"]["noise_mode"] == mode)
        by_stream = ([lead.value for lead in comparison.leads(stream, name, "c45", "accuracy")] for stream in streams)
        return [
            comparison.Lead(statistics.mean(leads), min(leads), max(leads)) for leads in zip(*by_stream, strict=True)
        ]
