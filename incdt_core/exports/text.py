"""A model for people to read: as rules, and as a Graphviz drawing."""

import textwrap
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from incdt_core.models.description import outcome, percent, printable
from incdt_core.models.ensemble_model import EnsembleModel
from incdt_core.models.kinds import for_kind
from incdt_core.models.model import Model
from incdt_core.models.rules_model import RulesModel
from incdt_core.models.tree_description import NodeRules, branch_text
from incdt_core.models.tree_model import TreeModel
from incdt_schemas.arrays import Array
from incdt_schemas.errors import InputError, quoted

_UNKNOWN = (
    "The rules may not hold for categories or missing values unseen in training, which `incdt predict` can score."
)
_WIDEST_LINE = 36
_MOST_LINES = 12
_WHITE, _BLUE = np.array([255, 255, 255]), np.array([125, 175, 250])

# The sentences that say how the rules are read, and each rule's heading and lines.
_Listing = tuple[list[str], Iterable[tuple[str, list[str]]]]


def to_rules(model: Model, title: str, ranked: int | None = None) -> str:
    """`ranked` is the class whose score puts the rules in order. With None it is each rule's likeliest."""
    preamble, rules = for_kind(model, _LISTINGS, "text")(model, ranked)
    lines = [f"# {sentence}" for sentence in (title, *preamble, _UNKNOWN)]
    last_heading = None
    for heading, body in rules:
        lines += [*(["", heading] if heading != last_heading else []), *body]
        last_heading = heading
    return "\n".join([*lines, ""])


def rule_texts(model: Model, ranked: int | None) -> list[str]:
    _, rules = for_kind(model, _LISTINGS, "text")(model, ranked)
    return ["\n".join([heading, *body]) for heading, body in rules]


def _if_lines(clauses: list[str], joint: str = "AND") -> list[str]:
    first, *others = clauses or ["true"]
    return [f"  IF   {first}", *(f"  {joint}  {clause}" for clause in others)]


def _then_lines(model: Model, scores: Array) -> list[str]:
    label = model.encoding.label
    if label.regression:
        return [f"  THEN {printable(label.name)} is {scores[0]:.9g}"]
    shares = (f"{quoted(name)} {share:.6g}" for name, share in zip(label.classes, scores, strict=True))
    predicted = label.classes[model.choose(scores[np.newaxis])[0]]
    return [f"  THEN {printable(label.name)} is {quoted(predicted)}", f"  WITH {', '.join(shares)}"]


def _tree_listing(model: TreeModel, ranked: int | None) -> _Listing:
    """A rule for each leaf, the highest score first, and among equals the largest."""
    tree = model.tree
    if tree.is_bayes_leaf.any():
        raise InputError(
            "This model cannot be written as rules: its naive Bayes leaves give each row a score of its own. "
            "Use --format sql, onnx or dot."
        )
    preamble = ["A row meets exactly one rule."]
    if tree.spreads.any():
        preamble = [
            "A row meets one rule, unless a test finds its value missing or unseen and has no branch for that.",
            "Then the row follows every branch of that test, weighted by the branch's share of the rows.",
        ]
    paths = NodeRules(tree, model.encoding)
    leaves = np.flatnonzero(tree.is_leaf)
    ranking = tree.probabilities.max(axis=1) if ranked is None else tree.probabilities[:, ranked]
    rules = []
    for leaf in leaves[np.lexsort((-tree.reach[leaves], -ranking[leaves]))].tolist():
        lines = _if_lines(paths.clauses(leaf)) + _then_lines(model, tree.probabilities[leaf])
        rules.append((f"Leaf {leaf}: {percent(tree.reach[leaf])} of rows", lines))
    return preamble, rules


def _ensemble_listing(model: EnsembleModel, ranked: int | None) -> _Listing:
    """Tree by tree, and within a tree the rule that raises the score most comes first."""
    label = model.encoding.label
    shown = 1 if ranked is None else ranked
    model = model.speaking_of(shown)
    titles = [model.title_of(output) for output in range(len(label.classes))]
    preamble = ["A row meets exactly one rule of each tree."]
    starts = [f"Start {title} at {start:.9g}" for title, start in zip(titles, model.baseline, strict=True)]
    if len(titles) == 2:
        preamble += [starts[shown], "Its probability is 1 / (1 + exp(-log odds))."]
    else:
        preamble += starts if label.regression else [*starts, "The probabilities are the softmax of the margins."]
    rules = []
    for number, (output, boosted) in enumerate(zip(model.trees.output, model.trees.each(), strict=True), start=1):
        tree = boosted.as_tree(model.encoding)
        paths = NodeRules(tree, model.encoding)
        values = tree.probabilities[:, 0]
        for leaf in sorted(np.flatnonzero(tree.is_leaf).tolist(), key=values.__getitem__, reverse=True):
            line = f"  IF {' AND '.join(paths.clauses(leaf)) or 'true'} THEN ADD {values[leaf]:.9g}"
            rules.append((f"Tree {number}, for {titles[output]}", [line]))
    return preamble, rules


def _rules_listing(model: RulesModel, ranked: int | None) -> _Listing:
    """In the list's own order, which decides between them."""
    label = model.encoding.label
    preamble = [
        "A row takes the first rule that it meets.",
        "If it meets none, it takes the first of those with the largest share of their conditions met.",
    ]
    shown = 1 if ranked is None else ranked
    if model.is_weighted:
        odds = model.prior[shown] / model.prior[1 - shown]
        start = f"The odds that {printable(label.name)} is {quoted(label.classes[shown])} start at {odds:.6g}."
        preamble = [start, "Every rule multiplies them."]
    rules = []
    for number, rule in enumerate(model.rules):
        lines = _if_lines(model.clauses(rule), "OR " if rule.needs_any else "AND")
        if_met, if_unmet = model.weights_for(rule, shown)
        weights = [f"  THEN times {if_met:.6g}", f"  ELSE times {if_unmet:.6g}"]
        lines += weights if model.is_weighted else _then_lines(model, rule.probabilities)
        rules.append((f"Rule {number}: {percent(rule.coverage)} of rows", lines))
    return preamble, rules or [("Rule for all rows", _if_lines([]) + _then_lines(model, model.prior))]


_LISTINGS: dict[str, Callable[..., _Listing]] = {
    "tree": _tree_listing,
    "ensemble": _ensemble_listing,
    "rules": _rules_listing,
}


def to_dot(model: Model, positive: str, title: str) -> str:
    if isinstance(model, EnsembleModel):
        raise InputError("Boosted trees are too many to draw. Use --format rules, or `incdt report`.")
    if not isinstance(model, TreeModel):
        raise InputError(f"This model is a {model.noun}, and has no tree to draw. Use --format rules.")
    return "\n".join([f"// {title}", "digraph tree {", *(f"  {line}" for line in _dot_lines(model, positive)), "}", ""])


def _dot_lines(model: TreeModel, positive: str) -> Iterator[str]:
    tree = model.tree
    classes = model.encoding.label.classes
    has_bayes = tree.is_bayes_leaf
    yield "rankdir=LR;"
    yield 'node [shape=box, style="rounded,filled", color="#8a919c", fontname=Helvetica, fontsize=11];'
    yield 'edge [color="#8a919c", fontname=Helvetica, fontsize=10, arrowhead=none];'
    shown = tree.probabilities[:, classes.index(positive)] if len(classes) == 2 else tree.probabilities.max(axis=1)
    shown = shown - shown.min() if model.encoding.label.regression else shown
    shades = np.rint(_WHITE + np.outer(shown / (shown.max() or 1), _BLUE - _WHITE)).astype(np.uint8)
    for node in range(tree.node_count):
        lines = [
            outcome(model.encoding.label, tree.probabilities[node], positive),
            f"{percent(tree.reach[node])} of rows",
        ]
        lines += [f"leaf {node}"] if tree.is_leaf[node] else []
        lines += ["then naive Bayes"] if has_bayes[node] else []
        lines += ["unknown: every branch"] if tree.spreads[node] else []
        yield f'{node} [label={_dot_label(lines)}, fillcolor="#{shades[node].tobytes().hex()}"];'
        if node:
            label = _dot_label([branch_text(tree, model.encoding, node)])
            yield f"{tree.parent[node]} -> {node} [label={label}, penwidth={1 + 7 * tree.reach[node]:.1f}];"


def _dot_label(lines: list[str]) -> str:
    wrapped = (part for line in lines for part in textwrap.wrap(line, _WIDEST_LINE, max_lines=_MOST_LINES))
    # Graphviz reads backslashes and HTML's entities inside quotes.
    escapes = {ord("\\"): "\\\\", ord('"'): '\\"', ord("&"): "&amp;"}
    return '"' + "\\n".join(part.translate(escapes) for part in wrapped) + '"'
