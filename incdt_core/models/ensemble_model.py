"""The kind of model that is a sum of trees."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np

from incdt_core.models.description import number_text, percent, printable
from incdt_core.models.ensemble import Ensemble, nodes_of
from incdt_core.models.model import REGRESSION_LOSSES, Model, RegressionLoss, Size
from incdt_core.models.tree import TIE
from incdt_core.models.tree_description import branch_text, indented_nodes
from incdt_core.runtime.collector import collector_paused
from incdt_core.runtime.logarithms import stable_log
from incdt_schemas.arrays import Array, Arrays, require, stored_array, within
from incdt_schemas.columns.batches import Batch
from incdt_schemas.columns.column import FIRST_CATEGORY_CODE, RARE_CODE
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.limits import MOST_ROWS

_LARGEST_MARGIN = 1e200


class EnsembleModel(Model):
    """A row's *margin* for an output is the baseline plus one leaf's value from each of that output's trees.

    Margins are log odds for classes, the log of the target under a deviance, and otherwise the target.

    Parameters
    ----------
    trees
        The boosted trees, with their leaves' values after shrinkage.
    baseline, usual_margins
        float64 [outputs]: the margins before the first tree, and those of the best model without tests.
    class_rows
        int64 [classes]: the rows that were learnt.
    loss
        What a regression has minimised.

    Examples
    --------
    >>> import pyarrow as pa
    >>> from incdt_core import TreeClassifier
    >>> rows = pa.table({"calls": [0, 1, 8, 9] * 500, "left": [False, False, True, True] * 500})
    >>> model = TreeClassifier("boosted").fit(rows, "left").model_
    >>> model.kind, model.trees.tree_count > 1
    ('ensemble', True)
    """

    kind = noun = "ensemble"
    method = "boosted trees"

    def __init__(
        self,
        encoding: Encoding,
        trees: Ensemble,
        baseline: Array,
        usual_margins: Array,
        class_rows: Array,
        loss: RegressionLoss,
    ) -> None:
        super().__init__(encoding)
        self.trees = trees
        self.baseline = baseline
        self.regression_loss = loss
        self.class_rows = class_rows
        self._usual_margins = usual_margins

    @classmethod
    def from_arrays(cls, encoding: Encoding, arrays: Arrays) -> Self:
        outputs = (encoding.class_count,)
        baseline, usual = (stored_array(arrays, name, np.float64, outputs) for name in ("baseline", "usual"))
        class_rows = stored_array(arrays, "class_rows", np.int64, outputs)
        loss, quantile = stored_array(arrays, "loss", np.int64, ()), stored_array(arrays, "quantile", np.float64, ())
        require(np.abs([baseline, usual]) < _LARGEST_MARGIN, "a baseline is out of range")
        require(within(class_rows, 0, MOST_ROWS), "a count is out of range")
        require(within(loss, 0, len(REGRESSION_LOSSES)) & within(quantile, 0, 1), "it names no loss")
        # Format 2 has neither.
        power, zero_width = (
            float(stored_array(arrays, name, np.float64, ()))
            if name in arrays
            else RegressionLoss._field_defaults[name]
            for name in ("power", "zero_width")
        )
        require(1 <= power <= 2 and 0 <= zero_width < _LARGEST_MARGIN, "it names no loss")
        regression_loss = RegressionLoss(REGRESSION_LOSSES[loss], float(quantile), power, zero_width)
        return cls(encoding, Ensemble.from_arrays(arrays, encoding), baseline, usual, class_rows, regression_loss)

    def to_arrays(self) -> Arrays:
        return self.trees.to_arrays(self.encoding) | {
            "baseline": self.baseline,
            "usual": self._usual_margins,
            "class_rows": self.class_rows,
            "loss": np.array(REGRESSION_LOSSES.index(self.regression_loss.name)),
            **{name: np.array(getattr(self.regression_loss, name)) for name in ("quantile", "power", "zero_width")},
        }

    def under(self, encoding: Encoding) -> Self:
        """For an encoding with the same codes."""
        if encoding is self.encoding:
            return self
        return type(self)(
            encoding, self.trees, self.baseline, self._usual_margins, self.class_rows, self.regression_loss
        )

    def with_trees(self, trees: Ensemble, baseline: Array) -> Self:
        return type(self)(self.encoding, trees, baseline, self._usual_margins, self.class_rows, self.regression_loss)

    @property
    def is_logarithmic(self) -> bool:
        """Whether the margin is the log of a target."""
        return bool(self.encoding.label.regression) and self.regression_loss.is_deviance

    def _deciding(self) -> tuple[list[Any], list[Array]]:
        trees, encoding = self.trees, self.encoding
        # Names, not positions: the order of a table's columns and of a column's categories decides nothing.
        by_name = sorted(self.used_columns.tolist(), key=lambda position: encoding.columns[position].name)
        named: list[Any] = [self.kind, self.is_logarithmic, encoding.label.classes]
        named += [self.regression_loss.zero_width] if self.regression_loss.zero_width else []
        rank = np.zeros(len(encoding.columns))
        rank[by_name] = np.arange(len(by_name))
        numbers = [self.baseline, trees.output, trees.leaf_count, trees.leaf, rank[trees.column], trees.value]
        numbers += [trees.thresholds(encoding), trees.missing_goes_right]
        for position in by_name:
            column = encoding.columns[position]
            named.append([column.name, column.kind.family, sorted(column.categories)])
            if column.is_categorical:
                order = FIRST_CATEGORY_CODE + np.argsort(np.array(column.categories, object))
                sides = np.unpackbits(trees.right_codes[trees.column == position], axis=1, bitorder="little")
                numbers.append(np.packbits(sides[:, [RARE_CODE, *order]]))
        return named, numbers

    @cached_property
    def _tests(self) -> Any:
        from incdt_core.models.ensemble_predictor import Tests

        return Tests.of(self.trees, self.encoding, self.used_columns)

    @cached_property
    def _used_encoding(self) -> Encoding:
        return self.encoding.replace(columns=tuple(self.encoding.columns[at] for at in self.used_columns))

    def codes_of(self, values: Array) -> Array:
        """uint8 [used columns, rows], from `used_values`."""
        from incdt_core.features.binning import encode_rows

        return np.ascontiguousarray(encode_rows(self._used_encoding, values).T)

    def margins(self, codes: Array) -> Array:
        """float64 [outputs, rows]."""
        from incdt_core.models.ensemble_predictor import add_scores
        from incdt_core.models.vector_tests import NUMBER_ROWS

        rows = codes.shape[1]
        if rows % NUMBER_ROWS:
            # Rows that do not fill a vector would take each split one by one.
            codes = np.concatenate([codes, np.zeros((len(codes), -rows % NUMBER_ROWS), np.uint8)], axis=1)
        sums = np.zeros((len(self.baseline), codes.shape[1]))
        add_scores(self._tests, codes, sums)
        return sums[:, :rows] + self.baseline[:, np.newaxis]

    def outputs(self, margins: Array) -> Array:
        """float64 [rows, outputs]: probabilities, or the target."""
        if self.encoding.label.regression:
            return (np.exp(margins) if self.is_logarithmic else self.regression_loss.with_exact_zeros(margins)).T
        below = margins - margins.max(axis=0)
        odds = np.exp(np.where(below >= -TIE, 0.0, below))
        return np.ascontiguousarray((odds / odds.sum(axis=0)).T)

    def _score(self, rows: Batch) -> Array:
        from incdt_core.models.ensemble_predictor import codes_by_column

        return self.outputs(self.margins(codes_by_column(self.encoding, self.used_columns, rows)))

    def score_values(self, values: Array) -> Array:
        return self.outputs(self.margins(self.codes_of(values)))

    @cached_property
    def _row_kernel(self) -> tuple[Callable[..., None], tuple[Array, ...]]:
        with collector_paused():
            from incdt_core.models.ensemble_row import row_margins

        trees, encoding = self.trees, self.encoding
        edges = np.where(encoding.categorical[:, np.newaxis], np.nan, encoding.edges_by_code)[self.used_columns]
        walk = trees.walk(list(map(bytes, trees.right_codes)))
        return row_margins, (edges, *walk, trees.output, trees.value)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_row_kernel"}

    def score_row(self, values: list[float]) -> list[float]:
        row_margins, arrays = self._row_kernel
        cells = np.array(values + [0.0] * len(self.baseline))
        row_margins(cells, np.empty(len(values) + 2 * self.trees.tree_count, np.int32), *arrays)
        margins = cells[len(values) :] + self.baseline
        if self.encoding.label.regression:
            return self.outputs(margins).tolist()
        # As `outputs`, whose calls to numpy would take as long as the trees.
        highest = max(listed := margins.tolist())
        odds = [1.0 if margin - highest >= -TIE else math.exp(margin - highest) for margin in listed]
        total = sum(odds)
        return [each / total for each in odds]

    def leaves(self, values: Array) -> Array:
        codes = self.codes_of(values)
        leaves = np.zeros((self.trees.tree_count, values.shape[1]), np.int64)
        for of_rows, tree in zip(leaves, self.trees.each(), strict=True):
            goes_right = np.unpackbits(tree.right_codes, axis=1, bitorder="little").astype(np.bool_)
            for split, column in enumerate(np.searchsorted(self.used_columns, tree.column)):
                of_rows[(of_rows == tree.leaf[split]) & goes_right[split][codes[column]]] = split + 1
        return leaves.T

    def reweighted(self, class_weights: Array) -> Self:
        return self.with_trees(self.trees, self.baseline + stable_log(class_weights))

    @property
    def usual(self) -> Array:
        return self.outputs(self._usual_margins[:, np.newaxis])[0]

    @cached_property
    def size(self) -> Size:
        leaves = len(self.trees.value)
        return Size(max(leaves + len(self.trees.leaf), 1), max(leaves, 1), self.trees.depth())

    @cached_property
    def tests_by_column(self) -> Array:
        return np.bincount(self.trees.column, minlength=len(self.encoding.columns))

    @property
    def information_gained(self) -> Array:
        """No more in all than the label holds, since the gains of trees that grew from the same gradients overlap."""
        gained = np.bincount(self.trees.column, self.trees.gain, len(self.encoding.columns))
        if self.encoding.label.regression:
            return gained
        shares = self.usual[self.usual > 0]
        return gained * min(-(shares @ np.log(shares)) / (gained.sum() or 1), 1)

    def speaking_of(self, output: int) -> Self:
        """The same probabilities. With two classes the other margin is 0, so this output's is its log odds."""
        if len(self.baseline) != 2:
            return self
        signs = np.where(self.trees.output == output, 1, -1).repeat(self.trees.leaf_count)
        # A copy with nothing cached.
        model = self.under(self.encoding.replace()).with_cut_off(self.cut_off)
        model.trees = self.trees._replace(
            output=np.full_like(self.trees.output, output), value=signs * self.trees.value
        )
        model.baseline = self.baseline - self.baseline[1 - output]
        return model

    def title_of(self, output: int) -> str:
        """What an output's margin is."""
        label = self.encoding.label
        if label.regression:
            per = f" per {printable(label.exposure.column)}" if label.exposure else ""
            return f"{'the log of ' * self.is_logarithmic}{printable(label.name)}{per}"
        return f"the {'log odds' if len(label.classes) == 2 else 'margin'} of {printable(label.classes[output])}"

    def outline(self, positive: str, most_nodes: int | None = None) -> Iterator[str]:
        label, count = self.encoding.label, self.trees.tree_count
        shown = 0 if label.regression else label.classes.index(positive)
        usual = (
            number_text(self.usual[0]) if label.regression else f"{percent(self.usual[shown])} {printable(positive)}"
        )
        yield f"all rows: {usual}{f'; each of {count:,} trees adds the value of one leaf' if count else ''}"
        room = most_nodes or self.size.nodes
        for number, tree in enumerate(self.speaking_of(shown).trees.each()):
            if room < 3:
                yield f"… {count - number:,} more trees"
                return
            yield f"Tree {number + 1}, for {self.title_of(int(tree.output[0]))}"
            splits = min(len(tree.leaf), (room - 1) // 2)
            yield from self._tree_lines(tree, splits)
            room -= 2 * splits + 1

    def _tree_lines(self, tree: Ensemble, shown_splits: int) -> Iterator[str]:
        """A tree's first splits are its best."""
        splits = nodes_of(tree.leaf.tolist())[0]
        opened = {node for node, split in enumerate(splits) if 0 <= split < shown_splits}
        nodes = tree.as_tree(self.encoding)
        for node, _, indent in itertools.islice(indented_nodes(nodes, opened), 1, None):
            score = f"{nodes.probabilities[node, 0]:+.4g} ({percent(nodes.reach[node])} of rows)"
            yield f"{indent} {branch_text(nodes, self.encoding, node)}: {score}{' …' * (splits[node] >= shown_splits)}"
