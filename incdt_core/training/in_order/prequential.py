"""Test, then train: every row is scored before it is learnt, and judged beside two baselines that use no column."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from incdt_core.learners.protocols import Scores
from incdt_core.models.cut_off import cut_off_of
from incdt_core.quality.losses import log_losses, of_true_class
from incdt_core.quality.metrics import Tally
from incdt_core.training.in_order.score_first import ScoringLearner
from incdt_schemas.arrays import Array
from incdt_schemas.columns.batches import Batch
from incdt_schemas.columns.label import Label

MOST_LISTED_DRIFTS = 1000
# Bounds the arrays of rows by classes.
_CELLS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Stretch:
    """How the model and the baselines did on consecutive rows."""

    tally: Tally
    majority_hits: int
    majority_loss: float
    last_label_hits: int
    drifts: int

    @classmethod
    def merged(cls, parts: list[Self]) -> Self:
        return cls(
            Tally.merged(part.tally for part in parts),
            sum(part.majority_hits for part in parts),
            sum(part.majority_loss for part in parts),
            sum(part.last_label_hits for part in parts),
            sum(part.drifts for part in parts),
        )

    def measures(self, *, ranks: bool) -> dict[str, Any]:
        """A measure that these rows do not define is None."""
        rows, confusion = self.tally.rows, self.tally.confusion[:-1]
        accuracy = float(np.trace(confusion) / rows)
        by_chance = float(confusion.sum(axis=0) @ confusion.sum(axis=1) / rows**2)
        return {
            "rows": rows,
            "accuracy": accuracy,
            "log_loss": self.tally.loss / rows + 0.0,
            **({"auc": self.tally.ranking.auc()} if ranks else {}),
            "kappa": _kappa(accuracy, by_chance),
            "temporal_kappa": _kappa(accuracy, self.last_label_hits / rows),
            "baselines": {
                "majority": {"accuracy": self.majority_hits / rows, "log_loss": self.majority_loss / rows + 0.0},
                "last_label": {"accuracy": self.last_label_hits / rows},
            },
            "drifts": self.drifts,
        }


def _kappa(accuracy: float, baseline: float) -> float | None:
    return (accuracy - baseline) / (1 - baseline) if baseline < 1 else None


class Prequential:
    """Feeds a learner. A row's label reaches it, and the baselines, once `delay` later rows have been scored.

    `label` holds every class of the rows to come. `positive` is the class for AUC, or None for no AUC.
    """

    def __init__(self, online: ScoringLearner, label: Label, positive: int | None, window: int, delay: int = 0) -> None:
        self.online, self._label, self._positive = online, label, positive
        self._window, self._delay = window, delay
        self._cut_off = None if positive is None else cut_off_of(online.settings, positive)
        self.rows = 0
        self._waiting: list[pa.Table] = []
        self._known_counts, self._last_known = np.zeros(len(label.classes), np.int64), 0
        self._open: list[Stretch] = []
        self._closed: list[Stretch] = []
        self._windows: list[dict[str, Any]] = []
        self._drift_rows: list[int] = []

    def feed(self, batch: Batch) -> None:
        table = self.online.labelled(batch)
        while table.num_rows:
            blind_rows = self._delay - self.rows
            taken = table.slice(0, min(_CELLS_AT_ONCE // len(self._label.classes), max(blind_rows, 0) or math.inf))
            table = table.slice(taken.num_rows)
            if blind_rows > 0:
                self._waiting.append(taken)
                scores = Scores.blank(taken.num_rows, len(self._label.classes))
                scores.probabilities[:] = 1 / len(self._label.classes)
                self._judge(taken, scores, np.zeros(0, np.int32))
                continue
            learnt = self._release(taken)
            scores = self.online.score_then_learn(learnt, self._label, taken if self._delay else None)
            self._judge(taken, scores, self._label.positions(learnt.column(0)))

    def report(self) -> dict[str, Any]:
        """Needs at least one labelled row."""
        ranks, classes = self._positive is not None, self._label.json_classes()
        last = [self._window_measures(Stretch.merged(self._open))] if self._open else []
        return {
            **Stretch.merged(self._closed + self._open).measures(ranks=ranks),
            "skipped_rows": self.online.skipped_rows,
            "classes": classes,
            "delay": self._delay,
            "window": self._window,
            "windows": self._windows + last,
            "drift_rows": self._drift_rows,
        }

    def _release(self, arrived: pa.Table) -> pa.Table:
        """As many of the oldest waiting rows as have just arrived."""
        queue = pa.concat_tables([*self._waiting, arrived], promote_options="permissive")
        self._waiting = [queue.slice(arrived.num_rows)] if self._delay else []
        return queue.slice(0, arrived.num_rows)

    def _judge(self, table: pa.Table, scores: Scores, revealed: Array) -> None:
        """`revealed` holds the label that came after each row was scored, or nothing before the first one came."""
        labels = self._label.positions(table.column(0))
        counts, last_label = self._baselines(revealed, len(labels))
        # The same estimate as a tree's root makes.
        of_truth = (of_true_class(counts, labels) + 1 / counts.shape[1]) / (counts.sum(axis=1) + 1)
        majority_loss = log_losses(of_truth)
        is_majority, is_last = counts.argmax(axis=1) == labels, last_label == labels
        room = MOST_LISTED_DRIFTS - len(self._drift_rows)
        self._drift_rows += (self.rows + 1 + np.flatnonzero(scores.alarms)[:room]).tolist()
        start = 0
        while start < len(labels):
            part = slice(start, min(start + self._window - self.rows % self._window, len(labels)))
            tally = Tally.of(
                scores.probabilities[part], labels[part], np.ones(part.stop - start), self._positive or 0, self._cut_off
            )
            hits, drifts = (int(is_majority[part].sum()), int(is_last[part].sum())), int(scores.alarms[part].sum())
            self._open.append(Stretch(tally, hits[0], float(majority_loss[part].sum()), hits[1], drifts))
            self.rows, start = self.rows + tally.rows, part.stop
            if self.rows % self._window == 0:
                self._closed.append(Stretch.merged(self._open))
                self._windows.append(self._window_measures(self._closed[-1]))
                self._open = []
            self._open, self._closed = _compacted(self._open), _compacted(self._closed)

    def _baselines(self, revealed: Array, rows: int) -> tuple[Array, Array]:
        """For each row, the rows known of each class and the last known label."""
        steps = np.zeros((rows + 1, len(self._known_counts)), np.int64)
        steps[0] = self._known_counts
        steps[1 + np.arange(len(revealed)), revealed] = 1
        counts, last_label = np.cumsum(steps, axis=0), np.full(rows + 1, self._last_known)
        last_label[1 : 1 + len(revealed)] = revealed
        self._known_counts, self._last_known = counts[-1].copy(), int(last_label[-1])
        return counts[:-1], last_label[:-1]

    def _window_measures(self, window: Stretch) -> dict[str, Any]:
        return {"last_row": self.rows, **window.measures(ranks=self._positive is not None)}


def _compacted(parts: list[Stretch]) -> list[Stretch]:
    """Merges once the later parts outweigh the first, so that memory stays flat and each score is sorted few times."""
    sizes = [len(part.tally.ranking.scores) + part.tally.confusion.size for part in parts]
    return [Stretch.merged(parts)] if len(parts) > 64 or sum(sizes[1:]) > 4 * sum(sizes[:1]) + 500_000 else parts
