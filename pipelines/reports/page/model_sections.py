"""The sections on the model itself: an ensemble's columns, a list's rules, and a tree's segments, nodes and changes."""

from functools import cached_property
from typing import Any, cast

import numpy as np

from incdt_core.explain.partial_dependence import Dependence, EnsembleDependence, tree_dependence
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
from incdt_core.rows.downsampling import kept_shares
from incdt_pipelines.reports.page.columns_section import columns_view, shown_columns
from incdt_pipelines.reports.page.subject import BaseSubject
from incdt_schemas.arrays import Array

# The reader chooses among these.
_LEAST_SIZES = (0.001, 0.01, 0.05)
_SEGMENTS = 5
_LEADING_CLASSES = 4
_MOST_LISTED = 5
_SCORES_FOR_EFFECTS = 8000
_LEAST_ROWS_FOR_EFFECTS = 200


class EnsembleSubject(BaseSubject):
    @property
    def needs_sample(self) -> bool:
        return True

    @cached_property
    def dependences(self) -> dict[int, Dependence]:
        dependence = EnsembleDependence(cast(EnsembleModel, self.model))
        if self.stored_rows is None or not self.model.used_columns.size:
            return dependence.around(shown_columns(self), self.usual)
        label = self.model.encoding.label
        rows = self.stored_rows[: max(_SCORES_FOR_EFFECTS // len(label.classes), _LEAST_ROWS_FOR_EFFECTS)]
        kept = kept_shares(label, self.training.settings.sampling_rates)[label.positions(rows[label.name])]
        return dependence.among_rows(shown_columns(self), rows, 1 / kept)

    def sections(self) -> dict[str, Any]:
        columns = columns_view(self, self.usual[self.positive], self.opening.dependences)
        return {"columns": columns, "tree_count": cast(EnsembleModel, self.model).trees.tree_count}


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

    @cached_property
    def dependences(self) -> dict[int, Dependence]:
        return {at: tree_dependence(self.model, at) for at in shown_columns(self)}

    def sections(self) -> dict[str, Any]:
        return {
            "tree": _tree_data(self),
            "segments": _segments(self),
            # A rare class lies in small segments.
            "first_segments": int(self.is_regression or self.base_rate >= _LEAST_SIZES[1]),
            "columns": columns_view(self, self.scores[0], self.opening.dependences),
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
    def learnt_stops(self) -> Array:
        return learnt_stops(self.model, self.positive, self.training.settings.sampling_rates)

    @cached_property
    def sizes(self) -> Array:
        """Each node's share of the population that the model learnt from."""
        rows = self.model.tree.summed_upward(self.learnt_stops)[0]
        return rows / rows[0]

    @cached_property
    def passing(self) -> Array:
        """float64 [2, nodes]: the rows through each node and the positives among them, of the given rows if any."""
        stops = self.measured_stops(self.findings) if self.findings else self.learnt_stops
        return self.model.tree.summed_upward(stops)

    def learnt_ranking(self) -> ScoreCounts:
        rows, positives = self.learnt_stops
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
    """They are chosen by the model's own scores. Those whose rows do not bear their score out are listed apart."""
    tree = subject.model.tree
    rows, positives = tree.summed_upward(subject.learnt_stops)
    excess = positives - rows * positives[0] / rows[0]

    def extremes(sign: int, least_size: float) -> dict[str, Any]:
        # Smoothing gives a node some of its parent's rare class, even if it has learnt no row of it.
        sizes = np.where(sign * excess > 0, subject.sizes, 0)
        nodes = extreme_segments(tree, sign * subject.scores, sizes, least_size, _SEGMENTS)
        found = sorted((_segment(subject, node) for node in nodes), key=lambda each: -sign * (each["rate"] or 0))
        confirmed = [each for each in found if each["rate"] is not None and sign * (each["rate"] - usual) > 0]
        return {"confirmed": confirmed, "unconfirmed": [each for each in found if each not in confirmed]}

    usual = subject.passing[1, 0] / (subject.passing[0, 0] or 1)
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
        "isWeighted": subject.weight is not None,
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
    """Those near 1 keep all their digits, since their distance from it shows."""
    rounded = np.char.mod(f"%.{digits}g", numbers).astype(np.float64)
    return np.where(np.abs(numbers - 1) < 0.002, numbers, rounded).tolist()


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
    }


def _tested(model: TreeModel, node: int) -> str | None:
    return None if model.tree.is_leaf[node] else printable(model.encoding.columns[model.tree.column[node]].name)


SUBJECTS: dict[str, type[BaseSubject]] = {"tree": TreeSubject, "ensemble": EnsembleSubject, "rules": RulesSubject}


def subject_type(model: Model) -> type[BaseSubject]:
    return for_kind(model, SUBJECTS, "report")
