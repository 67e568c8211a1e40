"""The learning curve of a run in order."""

import bisect
from collections.abc import Sequence

import numpy as np

from incdt_core.models.model import Model
from incdt_core.quality.curve import point_from_losses, row_losses
from incdt_core.training.in_order.online_learner import OnlineLearner
from incdt_schemas.arrays import Array
from incdt_schemas.columns.batches import Batch
from incdt_schemas.records.quality import CurvePoint

_LEAST_WINDOW_GAP = 500
_MOST_WINDOW_ROWS = 2000
_EVEN_WINDOWS = 20


class WindowScorer:
    """At fixed places the model is frozen, and scores the rows that come next.

    Places count all rows, labelled or not, from the model's first. Where a model `is_dear` to get, they double.
    """

    def __init__(self, run: range, points: Sequence[CurvePoint], *, is_dear: bool) -> None:
        self.points = list(points)
        # Each window's start, and then its stop.
        self._bounds: list[int] = []
        start = run.start or _LEAST_WINDOW_GAP
        while start < run.stop:
            gap = max(start if is_dear else min(start // 3, len(run) // _EVEN_WINDOWS), _LEAST_WINDOW_GAP)
            self._bounds += [start, min(start + min(gap, _MOST_WINDOW_ROWS), run.stop)]
            start += gap
        self._frozen: tuple[Model, int] | None = None
        self._losses: list[Array] = []

    @property
    def is_in_window(self) -> bool:
        return self._frozen is not None

    def room(self, place: int, most: int) -> int:
        """How many rows `score` may be given at this place."""
        following = bisect.bisect_right(self._bounds, place)
        return min(most, self._bounds[following] - place) if following < len(self._bounds) else most

    def score(self, online: OnlineLearner, batch: Batch) -> None:
        """Takes every batch before the learner does."""
        place = online.rows + online.skipped_rows
        following = bisect.bisect_right(self._bounds, place)
        if following % 2 and place == self._bounds[following - 1] and online.rows:
            self._frozen = online.model(), online.rows
        if not self._frozen:
            return
        model, learnt_rows = self._frozen
        self._losses.append(row_losses(model, batch, online.settings.sampling_rates))
        if place + batch.num_rows == self._bounds[following]:
            losses, self._frozen, self._losses = np.concatenate(self._losses), None, []
            if len(losses):
                self.points.append(point_from_losses(model, learnt_rows, losses))
