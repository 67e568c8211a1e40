"""Test, then train: each row is scored by the model of the rows before it."""

import numpy as np
import pyarrow as pa

from incdt_core.learners.protocols import Learner, Scores
from incdt_core.models.model import Model
from incdt_core.rows.labelled import Rows
from incdt_core.store.publishing import population_probabilities
from incdt_core.training.in_order.online_learner import OnlineLearner
from incdt_core.training.in_order.schedule import PROBE_GAP
from incdt_schemas.columns.batches import Batch
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.label import Label


class ScoringLearner(OnlineLearner):
    # For a blend, or a learner of the reservoir: the fit that scores passing rows, and the row count that ends it.
    _scoring_fit: tuple[Model, int] | None = None

    def score_then_learn(self, batch: Batch, label: Label, ahead: Batch | None = None) -> Scores:
        """Learns as `learn` does, and gives each labelled row the probabilities of the model from just before it.

        They follow the classes of `label`, which must hold every class of the rows so far. A class that the model has
        yet to meet gets 0, and the very first row gets equal shares. Where labels come late, `ahead` holds a later row
        for each labelled one, and is scored in its place.
        """
        table = self._admitted(batch)
        scored = table if ahead is None else ahead
        if scored.num_rows != table.num_rows:
            raise ValueError("there must be one row ahead for each labelled row")
        scores, start = Scores.blank(table.num_rows, len(label.classes)), 0
        while start < table.num_rows:
            rest = table.slice(start)
            classes, part = self._score_then_learn_some(rest if ahead is None else scored.slice(start), rest)
            stop = start + len(part.alarms)
            positions = label.positions(pa.array(classes or label.classes, pa.string()))
            scores.probabilities[start:stop, positions] = part.probabilities if classes else 1 / len(positions)
            scores.alarms[start:stop], start = part.alarms, stop
        return scores

    def live(self) -> tuple[Learner, Encoding, int]:
        """The learner, its encoding, and how many rows of known classes a caller may teach it before `count_taught`."""
        learner, setup = self._up_to_date()
        return learner, setup.encoding, min(self._rows_until_revision(), PROBE_GAP - self.rows % PROBE_GAP)

    def count_taught(self, batch: Batch) -> None:
        """Does all that `learn` does, but for the teaching."""
        table = self._admitted(batch)
        if table.num_rows:
            if self._uses_raw_values:
                # The encoding notes a column's first gap.
                self._widen(table)
            self._warm_up.learnt_rows = self.rows + table.num_rows
            self._count_learnt(table)

    def _score_then_learn_some(self, scored: Batch, table: pa.Table) -> tuple[tuple[str, ...], Scores]:
        """Takes as many rows as share one encoding. Returns its classes, and the scores of those rows."""
        if not self.rows:
            self._learn_labelled(table.slice(0, 1))
            return (), Scores.blank(1, 0)
        learner, (encoding, *_) = self._up_to_date()
        is_delayed = scored is not table
        first_row, (table, labels) = table.slice(0, 1), self._until_new_encoding(table, encoding.label)
        if not table.num_rows:
            # A row of a new class is scored before the model hears of the class.
            probabilities = self.model().scores(scored.slice(0, 1))
            self._learn_labelled(first_row)
            return encoding.label.classes, Scores(probabilities, np.zeros(1, np.bool_))
        if not learner.reads_passing_rows:
            probabilities = self._fit_until_revision(encoding.label).scores(scored.slice(0, table.num_rows))
            self._count_learnt(table)
            return encoding.label.classes, Scores(probabilities, np.zeros(table.num_rows, np.bool_))
        table, learnt = self._until_new_value(table, labels)
        encoding = learnt.encoding
        if self.is_blended:
            probabilities = self._fit_until_revision(encoding.label).scores(scored.slice(0, table.num_rows))
            learner.learn(learnt)
            self._count_learnt(table, learnt)
            return encoding.label.classes, Scores(probabilities, np.zeros(table.num_rows, np.bool_))
        # A row is learnt without the label statistics of its own id, and scored with them.
        is_other = is_delayed or (encoding.statistics and self.settings.id is not None)
        ahead = Rows(encoding, encoding.values(scored.slice(0, table.num_rows)), learnt.labels) if is_other else learnt
        probabilities, alarms = learner.score_then_learn(ahead, learnt)
        self._warm_up.learnt_rows = self.rows + table.num_rows
        self._count_learnt(table, learnt)
        probabilities = population_probabilities(probabilities, encoding.label, self.settings)
        return encoding.label.classes, Scores(probabilities, alarms)

    def _fit_until_revision(self, label: Label) -> Model:
        """Fitting is dear, so one fit scores until the next revision or a new class."""
        held = self._scoring_fit
        if not held or self.rows >= held[1] or held[0].encoding.label != label:
            held = self._scoring_fit = self.model(), self.rows + self._rows_until_revision()
        return held[0]
