"""The sections on the model itself: an ensemble's columns, a list's rules, and a tree's segments, nodes and changes."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, cast

import numpy as np

from incdt_core.explain.partial_dependence import EnsembleDependence, partial_dependence
from incdt_core.explain.segments import extreme_segments, learnt_rows, learnt_stops
from incdt_core.explain.tree_changes import NO_TWIN, TreeChanges
from incdt_core.models.conditions import plain_words
from incdt_core.models.description import printable
from incdt_core.models.ensemble_model import EnsembleModel
from incdt_core.models.kinds import for_kind
from incdt_core.models.model import Model
from incdt_core.models.rules_model import RulesModel
from incdt_core.models.tree_description import NodeRules
from incdt_core.models.tree_model import TreeModel
from incdt_core.quality.metrics import ScoreCounts, Tally
from incdt_pipelines.reports.page.columns_section import columns_view
from incdt_pipelines.reports.page.subject import BaseSubject
from incdt_schemas.arrays import Array

# The reader chooses among these, and starts at the second.
_LEAST_SIZES = (0.001, 0.01, 0.05)
_SEGMENTS = 5
_LEADING_CLASSES = 4
_MOST_LISTED = 5
# A smaller move does not show in a percentage.
_LEAST_MOVE = 0.001


class EnsembleSubject(BaseSubject):
    @property
    def needs_sample(self) -> bool:
        return True

    def sections(self) -> dict[str, Any]:
        model, usual = cast(EnsembleModel, self.model), self.usual
        dependence = EnsembleDependence(model)
        columns = columns_view(
            self, usual[self.positive], lambda position, most: dependence.effects(position, self.positive, usual, most)
        )
        return {"columns": columns, "tree_count": model.trees.tree_count}


class RulesSubject(BaseSubject):
    def sections(self) -> dict[str, Any]:
        model = cast(RulesModel, self.model)
        return {
            "prior": model.prior[self.positive],
            "listed": [
                {
                    "clauses": self.plain_clauses(rule.conditions),
                    "needs_any": rule.needs_any,
                    "coverage": rule.coverage,
                    "score": rule.probabilities[self.positive],
                    "weights": model.weights_for(rule, self.positive),
                }
                for rule in model.rules
            ],
            "importances": {name: share for name, share in model.importances.items() if share},
        }


class TreeSubject(BaseSubject):
    scripts = ("tree.js", "controls.js")

    def sections(self) -> dict[str, Any]:
        columns = columns_view(
            self, self.scores[0], lambda at, most: partial_dependence(self.model, at, self.positive, most)
        )
        return {
            "tree": _tree_data(self),
            "segments": _segments(self),
            "columns": columns,
            "shape": _shape_changes(self),
        }

    @property
    def model(self) -> TreeModel:
        return cast(TreeModel, self.stored.model)

    @property
    def earlier_tree(self) -> TreeModel | None:
        return self.earlier.model if self.earlier and isinstance(self.earlier.model, TreeModel) else None

    @property
    def scores(self) -> Array:
        return self.model.tree.probabilities[:, self.positive]

    @cached_property
    def _learnt_stops(self) -> Array:
        return learnt_stops(self.model, self.positive, self.training.settings.sampling_rates)

    @cached_property
    def sizes(self) -> Array:
        """Each node's share of the population that the model learnt from."""
        rows = self.model.tree.summed_upward(self._learnt_stops)[0]
        return rows / rows[0]

    @cached_property
    def passing(self) -> Array:
        """float64 [2, nodes]: the rows through each node and the positives among them, of the given rows if any."""
        stops = self.measured_stops(self.findings) if self.findings else self._learnt_stops
        return self.model.tree.summed_upward(stops)

    def learnt_ranking(self) -> ScoreCounts:
        rows, positives = self._learnt_stops
        return ScoreCounts.of(self.scores, positives, rows - positives)

    def learnt_measures(self) -> dict[str, Any]:
        tree, label = self.model.tree, self.model.encoding.label
        if label.regression or tree.bayes:
            return {}
        rows = learnt_rows(self.model, self.training.settings.sampling_rates)
        confusion = np.zeros((len(label.classes) + 1, len(label.classes)))
        np.add.at(confusion[:-1].T, self.model.choose(tree.probabilities), rows)
        measures = Tally(self.training.rows, 0, 0.0, confusion, self.ranking).report(label.json_classes(), ranks=False)
        return measures | {"log_loss": None}

    @cached_property
    def changes(self) -> TreeChanges | None:
        return TreeChanges.between(self.earlier_tree, self.model) if self.earlier_tree else None

    @cached_property
    def rules(self) -> NodeRules:
        return NodeRules(self.model.tree, self.model.encoding)

    def clauses(self, node: int) -> list[tuple[str, str]]:
        return self.plain_clauses(self.rules.conditions(node).items())


def _segments(subject: TreeSubject) -> list[dict[str, Any]]:
    """They are chosen by the model's own scores, so that their rates on given rows are not flattered by the choice."""

    def extremes(sign: int, least_size: float) -> list[dict[str, Any]]:
        nodes = extreme_segments(subject.model.tree, sign * subject.scores, subject.sizes, least_size, _SEGMENTS)
        found = (_segment(subject, node) for node in nodes)
        return sorted(found, key=lambda segment: (segment["rate"] is None, -sign * (segment["rate"] or 0)))

    return [{"size": size, "highest": extremes(1, size), "lowest": extremes(-1, size)} for size in _LEAST_SIZES]


def _segment(subject: TreeSubject, node: int) -> dict[str, Any]:
    (rows, positives), (all_rows, all_positives) = subject.passing[:, node], subject.passing[:, 0]
    return {
        "node": node,
        "clauses": subject.clauses(node),
        "rows": round(rows),
        "size": rows / (all_rows or 1),
        "rate": positives / rows if rows else None,
        "lift": positives / rows * all_rows / all_positives if rows and all_positives else None,
        "caught": positives / (all_positives or 1),
    }


def _tree_data(subject: TreeSubject) -> dict[str, Any]:
    """The tree for the page's script, as a list by node for each fact."""
    model, tree = subject.model, subject.model.tree
    phrases: dict[str, int] = {"": 0}
    phrase_of_node = [0]
    for node in range(1, tree.node_count):
        position = int(tree.column[tree.parent[node]])
        words = plain_words(model.encoding.columns[position], subject.rules.conditions(node)[position])
        phrase_of_node.append(phrases.setdefault(words, len(phrases)))
    leading = np.argsort(-tree.probabilities, axis=1, kind="stable")[:, :_LEADING_CLASSES]
    has_many_classes = model.encoding.class_count > 2
    return {
        "target": subject.target,
        "spread": _spread(subject) if subject.is_regression else None,
        "columns": [printable(column.name) for column in model.encoding.columns],
        "classes": [printable(name) for name in model.encoding.label.classes],
        "phrases": list(phrases),
        "phrase": phrase_of_node,
        "column": tree.column.tolist(),
        "childCount": tree.child_count.tolist(),
        "size": _short(subject.sizes),
        "score": _short(subject.scores, digits=12 if subject.is_regression else 5),
        "learnt": tree.counts.sum(axis=1).tolist(),
        "given": _short(subject.passing, digits=10) if subject.findings else None,
        "leading": leading.tolist() if has_many_classes else None,
        "leadingScore": _short(np.take_along_axis(tree.probabilities, leading, axis=1)) if has_many_classes else None,
        "spreading": np.flatnonzero(tree.spreads).tolist(),
        "bayes": np.flatnonzero(tree.is_bayes_leaf).tolist(),
        "fresh": np.flatnonzero(subject.changes.twin == NO_TWIN).tolist() if subject.changes else [],
    }


def _spread(subject: TreeSubject) -> float:
    """The standard deviation of the predicted targets, which sets the range of the colors."""
    squares = (subject.scores - subject.scores[0]) ** 2
    return float(np.sqrt(squares @ (subject.sizes * subject.model.tree.is_leaf))) or 1.0


def _short(numbers: Array, digits: int = 5) -> list[Any]:
    return np.char.mod(f"%.{digits}g", numbers).astype(np.float64).tolist()


def _shape_changes(subject: TreeSubject) -> dict[str, Any] | None:
    earlier, changes = subject.earlier_tree, subject.changes
    if not earlier or not changes:
        return None
    return {
        "kept_nodes": int((changes.twin != NO_TWIN).sum()),
        "parting_count": len(changes.partings),
        "partings": [
            {
                "node": node,
                "clauses": subject.clauses(node),
                "size": subject.sizes[node],
                "before": _tested(earlier, changes.twin[node]),
                "after": _tested(subject.model, node),
            }
            for node in changes.partings[:_MOST_LISTED]
        ],
        "moves": list(_moves(subject, earlier, changes)),
    }


def _tested(model: TreeModel, node: int) -> str | None:
    return None if model.tree.is_leaf[node] else printable(model.encoding.columns[model.tree.column[node]].name)


def _moves(subject: TreeSubject, earlier: TreeModel, changes: TreeChanges) -> Iterator[dict[str, Any]]:
    """The finest segments that both trees have, by how far their score moved and how many rows that touches."""
    old, target = earlier.encoding.label, subject.model.encoding.label.regression
    if subject.positive_name not in old.classes or bool(old.regression) != bool(target):
        return
    nodes = np.union1d(np.flatnonzero(subject.model.tree.is_leaf & (changes.twin != NO_TWIN)), changes.partings)
    nodes = nodes.astype(np.int64)
    before = earlier.tree.probabilities[changes.twin[nodes], old.classes.index(subject.positive_name)]
    moved = np.abs(subject.scores[nodes] - before)
    moved = np.where(moved > _LEAST_MOVE * (target.scale if target else 1), moved * subject.sizes[nodes], 0)
    for at in np.argsort(-moved, kind="stable")[: min(_MOST_LISTED, np.count_nonzero(moved))]:
        node = int(nodes[at])
        scores = {"before": before[at], "after": subject.scores[node]}
        yield {"node": node, "clauses": subject.clauses(node), "size": subject.sizes[node], **scores}


SUBJECTS: dict[str, type[BaseSubject]] = {"tree": TreeSubject, "ensemble": EnsembleSubject, "rules": RulesSubject}


def subject_type(model: Model) -> type[BaseSubject]:
    return for_kind(model, SUBJECTS, "report")
