"""ITI, as section 5.2.3 of Khouzam's thesis gives it. It keeps its rows, and they are all of its state."""

from typing import Literal, Self

import numpy as np

from incdt_core.features.revision import Revision
from incdt_core.learners.limits import SizeSettings
from incdt_core.learners.protocols import Learner, Scores, Setup
from incdt_core.learners.published.iti.repair import add_each, add_together
from incdt_core.learners.published.iti.tree_export import finish_tree
from incdt_core.learners.published.iti.workspace import Workspace, clear_tree
from incdt_core.learners.published.kept_rows import checked_rows
from incdt_core.models.tree import Tree
from incdt_core.models.tree_limits import Limits, limited
from incdt_core.models.tree_predictor import score_rows
from incdt_core.rows.labelled import Rows
from incdt_schemas.arrays import Array, Arrays, require
from incdt_schemas.errors import InputError

# The room for tables, in tables of every row. The least holds a few paths; the most holds a deep tree whole.
_LEAST_TABLES = 12
_MOST_TABLES = 48
_LEAST_ROW_ROOM = 64
# Nodes are numbered in 32 bits.
_MOST_ROWS = 2**29
_ROWS_SCORED_AHEAD = 64


class ItiSettings(SizeSettings):
    mode: Literal["lazy", "normal", "error-correcting", "batch"] = "lazy"
    prune: bool = True


class ItiLearner(Learner):
    settings_type = ItiSettings
    uses_raw_values = True
    _work: Workspace
    _finished: Tree | None

    def __init__(self, setup: Setup) -> None:
        self._settings = ItiSettings.parse(setup.settings.learner_settings)
        self._encoding, self._memory = setup.encoding, int(setup.settings.memory)
        self._start_empty()

    @classmethod
    def restore(cls, setup: Setup, state: Arrays, state_format: int) -> Self:
        values, labels = checked_rows(state, setup.encoding)
        require("is_full" in state and state["is_full"].shape == (), "is_full is lost or mistyped")
        learner = cls(setup)
        learner._keep(values, labels)
        # With a larger budget it goes on.
        learner._is_full |= bool(state["is_full"]) and learner._kept == learner._most_rows
        return learner

    def state(self) -> Arrays:
        return {
            "values": self._work.values[:, : self._kept].copy(),
            "labels": self._work.labels[: self._kept].copy(),
            "is_full": np.array(self._is_full),
        }

    @property
    def memory_bytes(self) -> int:
        row_room = len(self._work.labels)
        return self._bytes(row_room, self._tables(row_room))

    @property
    def stop_reason(self) -> str | None:
        if not self._is_full:
            return None
        return (
            f"iti keeps its rows, and --memory of {self._memory:,} bytes holds {self._kept:,} of them. "
            "The model is the tree of those rows. Raise --memory, or use --learner hoeffding."
        )

    @property
    def rebuilds_tree(self) -> bool:
        return self._settings.mode == "batch"

    def facts(self) -> dict[str, int | float | str]:
        return {"rows kept": self._kept}

    def learn(self, rows: Rows) -> None:
        if self._settings.mode == "error-correcting":
            self._learn_mistakes(rows)
            return
        self._keep(rows.values, rows.labels)
        if self._settings.mode == "normal":
            add_each(self._work, self._kept)

    def score_then_learn(self, scored: Rows, learnt: Rows) -> Scores:
        if self.rebuilds_tree:
            return super().score_then_learn(scored, learnt)
        scores = Scores.blank(len(learnt.labels), self._encoding.class_count)
        for row in range(len(learnt.labels)):
            if self._is_full:
                scores.probabilities[row:] = score_rows(self.tree(), scored[row:])
                break
            scores.probabilities[row] = score_rows(self.tree(), scored[row : row + 1])
            self.learn(learnt[row : row + 1])
        return scores

    def revise(self, revision: Revision) -> None:
        work, self._encoding, self._finished = self._work, revision.new, None
        revision.renumber(work.values[:, : self._kept])
        is_retyped = (revision.old.categorical != revision.new.categorical).any()
        if is_retyped or revision.old.class_count != revision.new.class_count:
            # The count of classes is in every description length, so no node would stay fresh.
            values, labels, was_full = work.values[:, : self._kept], work.labels[: self._kept], self._is_full
            self._start_empty()
            self._keep(values, revision.class_positions[labels])
            self._is_full |= was_full
            return
        for column, positions in revision.category_positions.items():
            cuts = work.nodes["cut"]
            is_moved = (work.nodes["column"] == column) & (cuts >= 0)
            cuts[is_moved] = positions[cuts[is_moved].astype(np.int64)]

    def tree(self) -> Tree:
        if self._finished is None:
            if self._settings.mode == "batch":
                clear_tree(self._work)
            add_together(self._work, self._kept)
            tree = finish_tree(self._work, self._encoding, self._settings.prune)
            self._finished = limited(tree, Limits.of(dict(self._settings)))
        return self._finished

    def _learn_mistakes(self, rows: Rows) -> None:
        start = 0
        while start < len(rows.labels) and not self._is_full:
            ahead = rows[start : start + _ROWS_SCORED_AHEAD]
            probabilities = score_rows(self.tree(), ahead)
            # A tie is no right answer, so the first row is always kept.
            own = probabilities[np.arange(len(ahead.labels)), ahead.labels]
            is_wrong = ((probabilities >= own[:, np.newaxis]).sum(axis=1) > 1) | (not self._kept)
            (wrong,) = is_wrong.nonzero()
            self._keep(ahead.values[:, wrong[:1]], ahead.labels[wrong[:1]])
            start += wrong[0] + 1 if len(wrong) else len(ahead.labels)

    def _start_empty(self) -> None:
        fixed = self._bytes(0, _LEAST_TABLES)
        self._most_rows = min((self._memory - fixed) // (self._bytes(1, _LEAST_TABLES) - fixed), _MOST_ROWS)
        if self._most_rows < 2:
            raise InputError(
                f"--memory of {self._memory:,} bytes cannot hold two rows of this table, which take iti "
                f"{self._bytes(2, _LEAST_TABLES):,}. Raise --memory, or use fewer columns."
            )
        self._kept, self._is_full = 0, False
        self._finished = None
        row_room, encoding = self._room_for(0), self._encoding
        self._work = Workspace.blank(encoding.categorical, encoding.class_count, row_room, self._tables(row_room))

    def _keep(self, values: Array, labels: Array) -> None:
        """Stores as many of the rows as fit. The tree takes them in later."""
        start, stop = self._kept, min(self._kept + len(labels), self._most_rows)
        self._is_full |= stop - start < len(labels)
        if stop > len(self._work.labels):
            self._work = self._work.enlarged(self._room_for(stop), self._tables(self._room_for(stop)))
        if stop > start:
            self._work.values[:, start:stop] = values[:, : stop - start]
            self._work.labels[start:stop] = labels[: stop - start]
            self._kept, self._finished = stop, None

    def _room_for(self, rows: int) -> int:
        return min(max(1 << (rows - 1).bit_length(), _LEAST_ROW_ROOM), self._most_rows)

    def _tables(self, row_room: int) -> int:
        fixed = self._bytes(row_room, 0)
        return min((self._memory - fixed) // max(self._bytes(row_room, 1) - fixed, 1), _MOST_TABLES)

    def _bytes(self, row_room: int, tables: int) -> int:
        return Workspace.bytes_for(len(self._encoding.columns), self._encoding.class_count, row_room, tables)
