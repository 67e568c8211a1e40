"""The words and values whose rows differ most from the others, of those that many rows share."""

import numpy as np
import pyarrow as pa

from incdt_core.explain.effects import Effect
from incdt_core.models.description import printable
from incdt_core.models.model import Model
from incdt_schemas.columns.derived.keys import md5_keys
from incdt_schemas.columns.derived.label_statistics import ALL_ROWS, Counts, LabelStatistics
from incdt_schemas.columns.derived.words import term_keys

_NAMES_A_SIDE = 8


def telling_names(model: Model, output: int) -> dict[str, list[Effect]]:
    """By a title. A score is the share of the rows that have this class, or their mean target."""
    statistics, classes = model.encoding.statistics, model.encoding.label.classes
    if not statistics:
        return {}
    # Of two classes, one is counted.
    is_other = len(classes) == 2 and statistics.classes == (classes[1 - output],)
    if statistics.classes and not is_other and classes[output] not in statistics.classes:
        return {}
    outcome = statistics.classes.index(classes[output]) if classes[output] in statistics.classes else 0
    used = (model.encoding.columns[position].derivation for position in model.used_columns)
    subjects = {statistics.counts_of(each).subject for each in used if each and not each.is_arithmetic}
    found = {}
    for counts in (each for each in statistics.counts if each.subject in subjects and each.common_names):
        effects = _effects(statistics, counts, outcome)
        effects = [each._replace(score=1 - each.score) for each in effects[::-1]] if is_other else effects
        found[f"{'Words in' if counts.of_words else 'Values of'} {printable(counts.sources[0])}"] = effects
    return found


def _effects(statistics: LabelStatistics, counts: Counts, outcome: int) -> list[Effect]:
    """The highest score first."""
    names, entries = list(counts.common_names), statistics.entries_of(counts).by_key()
    keys = term_keys(names) if counts.of_words else md5_keys(pa.array(names))
    (known,) = np.isin(keys, entries.keys).nonzero()
    sums, totals = (
        entries.sums[entries.keys.searchsorted(keys[known])],
        entries.sums[entries.keys == ALL_ROWS].sum(axis=0),
    )
    means = sums[:, 1 + outcome] / sums[:, 0]
    # As in a t-test, a name tells more the more rows have it.
    strengths = (means - totals[1 + outcome] / max(totals[0], 1)) * sums[:, 0] ** 0.25
    order = np.argsort(-strengths, kind="stable")
    higher, lower = order[strengths[order] > 0], order[strengths[order] < 0]
    scores = statistics.low + (statistics.high - statistics.low) * means
    effects = (
        Effect(printable(names[known[at]]), float(scores[at]), float(sums[at, 0] / totals[0]))
        for at in [*higher[:_NAMES_A_SIDE], *lower[-_NAMES_A_SIDE:]]
    )
    return sorted(effects, key=lambda each: -each.score)
