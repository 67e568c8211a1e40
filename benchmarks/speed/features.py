"""Each feature on a public table, through the command, the estimators and the transforms."""

import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from incdt_core import TreeClassifier, load_model
from incdt_pipelines.jobs.compiling import compile_learners

from . import peers, tables
from .bench import COMMAND, ESTIMATORS, TRANSFORMS, Bench, Line
from .timing import apart, incdt, python

_PROGRAMS = Path(__file__).with_name("programs.py")
# The model that scores learns this many rows, or the peer of its size would take far longer to train than to score.
_ROWS_OF_A_SCORER = 50_000
_RIVERS_ROWS = 20_000
_STREAMED_BATCH = 10_000
# A peer's explanations take about a millisecond a row.
_EXPLAINED_SHARE = 1 / 100


def on_small_table(bench: Bench) -> Iterator[Line]:
    return _Features(bench.scratch, "adult", tables.public("adult")).lines()


def on_large_table(bench: Bench) -> Iterator[Line]:
    return _Features(bench.scratch, "flights_3m", tables.public("flights_3m")[: bench.rows(3_000_000)]).lines()


class _Features:
    def __init__(self, folder: Path, name: str, table: pa.Table) -> None:
        self._folder, self._name, self._table = folder, name, table
        self._rows = self._written("rows", table)
        self._models = (folder / f"model-{number}" for number in range(100))

    def lines(self) -> Iterator[Line]:
        compile_learners(["hoeffding", "boosted"])
        yield from self._training("hoeffding", "Train one tree")
        yield from self._training("boosted", "Train `boosted`")
        yield self._from_csv()
        yield from self._scoring()
        yield from self._streaming()

    def _training(self, learner: str, task: str) -> Iterator[Line]:
        """The command learns all but the last hundredth, which then comes as a night's rows."""
        model, cut = next(self._models), len(self._table) * 99 // 100
        days = self._written(f"days-{learner}", self._table[:cut])
        facts, command, _ = incdt("train", days, "--label=label", f"--learner={learner}", "--model", model)
        peer = _lightgbm("train", days, next(self._models), *([1, facts["leaves"]] if learner == "hoeffding" else []))
        estimators = apart(_estimator, "fit", days, learner)
        transforms = _program("beam_train", days, next(self._models), learner)
        yield from self._beside(task, "LightGBM", peer, command, estimators, transforms)
        pq.write_table(self._table[cut:], days / "night.parquet")
        task = task.replace("Train", "Retrain") + ", 1% more"
        yield Line(task, self._name, "LightGBM", COMMAND, incdt("retrain", days, "--model", model)[1], peer[0])

    def _from_csv(self) -> Line:
        pyarrow.csv.write_csv(self._table, path := self._folder / "rows.csv")
        facts, seconds, _ = incdt("train", path, "--label=label", "--model", next(self._models))
        peer = _lightgbm("train", path, next(self._models), 1, facts["leaves"])
        return Line("Train one tree on CSV", self._name, "LightGBM", COMMAND, seconds, peer[0])

    def _scoring(self) -> Iterator[Line]:
        """With `boosted`, beside as many trees of as many leaves."""
        sample, model, peers_model = self._every("sample", _ROWS_OF_A_SCORER), next(self._models), next(self._models)
        leaves = incdt("train", sample, "--label=label", "--learner=boosted", "--model", model)[0]["leaves"]
        trees = load_model(model).trees.tree_count
        _lightgbm("train", sample, peers_model, trees, round(leaves / trees))
        few = self._every("few", max(round(len(self._table) * _EXPLAINED_SHARE), 5000))
        for task, rows, command in (
            ("predict", self._rows, ["predict", "--output", next(self._models)]),
            ("evaluate", self._rows, ["evaluate"]),
            ("explain", few, ["predict", "--explain", "--output", next(self._models)]),
        ):
            seconds = incdt(command[0], rows, "--model", model, *command[1:])[1]
            estimators = apart(
                _estimator, {"predict": "predict_proba", "evaluate": "score"}.get(task, task), rows, model
            )
            transforms = _program(f"beam_{task}", rows, model, next(self._models))
            peer = _lightgbm(task, rows, peers_model, next(self._models))
            name = f"Explain {pq.ParquetDataset(few).read().num_rows:,} rows" if rows == few else task.title()
            yield from self._beside(name, "LightGBM", peer, seconds, estimators, transforms)

    def _streaming(self) -> Iterator[Line]:
        first = self._table[:_RIVERS_ROWS]
        river = apart(peers.river, first) * len(self._table) / len(first)
        options = "--label=label", "--model", next(self._models), "--output", next(self._models), "--stop-after-idle=0"
        # A hold would leave rows unlearnt.
        options += ("--gate=warn",)
        command, estimators = incdt("stream", self._rows, *options)[1], apart(_estimator, "partial_fit", self._rows, "")
        transforms = _program("beam_stream", self._rows, next(self._models), next(self._models))
        yield from self._beside("Score and learn a stream", "River", (river, river), command, estimators, transforms)

    def _beside(
        self, task: str, name: str, peer: tuple[float, float], command: float, estimators: float, transforms: float
    ) -> Iterator[Line]:
        """`peer` has the seconds of its whole process, and those of its work on rows in memory."""
        yield Line(task, self._name, name, COMMAND, command, peer[0])
        yield Line(task, self._name, name, ESTIMATORS, estimators, peer[1])
        yield Line(task, self._name, name, TRANSFORMS, transforms, peer[0])

    def _every(self, name: str, rows: int) -> Path:
        """That many rows, evenly spaced."""
        return self._written(name, self._table[:: max(len(self._table) // rows, 1)][:rows])

    def _written(self, name: str, table: pa.Table) -> Path:
        (folder := self._folder / name).mkdir()
        pq.write_table(table, folder / "rows.parquet", row_group_size=250_000)
        return folder


def _program(*arguments: object) -> float:
    return python(_PROGRAMS, *arguments)[1]


def _lightgbm(task: str, *arguments: object) -> tuple[float, float]:
    output, seconds, _ = python(_PROGRAMS, f"lightgbm_{task}", *arguments)
    return seconds, float(output)


def _estimator(method: str, folder: Path, model: str | Path) -> float:
    """The seconds of a call on a frame, once the kernels are loaded. `model` is a folder, or a learner to fit."""
    warnings.simplefilter("ignore", UserWarning)
    frame = pq.read_table(folder).to_pandas(strings_to_categorical=True)
    labels = frame.pop("label")

    def call(rows: slice) -> None:
        if method == "fit":
            TreeClassifier(str(model)).fit(frame[rows], labels[rows])
        elif method == "partial_fit":
            learner = TreeClassifier()
            for start in range(len(frame))[rows][::_STREAMED_BATCH]:
                batch = slice(start, start + _STREAMED_BATCH)
                if start:
                    learner.predict_proba(frame[batch])
                learner.partial_fit(frame[batch], labels[batch])
        else:
            getattr(stored, method)(frame[rows], *[labels[rows]] * (method == "score"))

    stored = TreeClassifier.load(model) if isinstance(model, Path) else None
    call(slice(_STREAMED_BATCH + 1 if method == "partial_fit" else 1000))
    started = time.perf_counter()
    call(slice(None))
    return time.perf_counter() - started
