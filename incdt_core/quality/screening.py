"""The gate's first question: are these rows broken? It is asked of the current version, before they are learnt.

A change of season moves a model's loss, so the loss itself says little. What counts is the *signal* that is left once
a slope and an intercept are refitted, and whether the label and the used columns look as they did.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from incdt_core.models.description import percent
from incdt_core.models.model import Model
from incdt_core.quality.gate import STANDARD_ERRORS, usual_lead
from incdt_core.quality.losses import as_sampled, judged_losses, log_losses
from incdt_core.quality.pairing import weights_in
from incdt_core.quality.stacking import Link, Stack
from incdt_schemas.arrays import Array
from incdt_schemas.columns.batches import Batch
from incdt_schemas.columns.column import Column
from incdt_schemas.columns.label import Label
from incdt_schemas.columns.outcomes import targets_of
from incdt_schemas.columns.values import Kind
from incdt_schemas.errors import quoted
from incdt_schemas.records.manifest import Training
from incdt_schemas.records.quality import Check, Fault, Level, Period

MOST_PERIODS = 365
# Fewer rows say too little to stand for a night.
LEAST_PERIOD_ROWS = 200
_RECENT_PERIODS = 20
# Until there are earlier nights, they are taken to differ by this share of the usual signal.
_PRIOR_SPREAD = 0.2
# A night that keeps this share of the usual signal is never broken, however alike the earlier nights were.
_ENOUGH_SIGNAL = 0.6
_LEAST_SIGNAL = 0.03
_LEAST_ROWS = 20
_LEAST_NUMBERS = 5
_LEVEL_ROWS = 10_000
_UNIT_FACTOR = 8
# A regression target that jumps by less may be a real change, which the next night can bear out.
_SUSPECT_FACTOR = 2.5
_UNFORESEEN_FACTOR = 2
_OUTLIER_FACTOR = 30
# A run of one value is taken as broken once chance would give it this seldom, in nats.
_SURPRISE = 20
# Whole numbers with no more values than this, such as a day of the month, jump about by nature.
_MOST_SMALL_COUNTS = 64
# A column that was empty for this share of the learnt rows may be empty again. The signal still judges such rows.
_SHARE_LEARNT_EMPTY = 0.1


class Observed(NamedTuple):
    """Labelled rows, as the current version sees them."""

    scores: Array
    # The positions of their classes, which are negative for unknown ones, or their regression targets.
    truths: Array
    weights: Array
    values: dict[str, Array]

    @classmethod
    def of(
        cls, model: Model, training: Training, rows: Batch, columns: Iterable[Column], scores: Array | None = None
    ) -> Self:
        label = model.encoding.label
        positions = label.positions(rows[label.name])
        scores = as_sampled(model.scores(rows) if scores is None else scores, label, training.settings.sampling_rates)
        truths = targets_of(rows[label.name], label.name) if label.regression else positions
        values = {column.name: column.values(column.conformed(rows[column.name])) for column in columns}
        return cls(scores, truths, weights_in(label, rows), values)

    @classmethod
    def joined(cls, parts: Sequence["Observed"]) -> Self:
        *by_row, values = zip(*parts, strict=True)
        shared = (name for name in values[0] if all(name in each for each in values))
        scores, truths, weights = map(np.concatenate, by_row)
        return cls(scores, truths, weights, {name: np.concatenate([each[name] for each in values]) for name in shared})

    def known(self, model: Model) -> "Observed":
        """Without the rows of classes that the model does not know, or with no exposure."""
        return self.take(np.isfinite(self.scores[:, 0]) if model.encoding.label.regression else self.truths >= 0)

    def take(self, rows: Array | slice) -> "Observed":
        values = {name: cells[rows] for name, cells in self.values.items()}
        return Observed(self.scores[rows], self.truths[rows], self.weights[rows], values)


class Signal(NamedTuple):
    value: float
    error: float
    # The loss of the best constant on these rows.
    baseline: float

    @classmethod
    def of(cls, model: Model, seen: Observed, design_effect: float) -> Self:
        weights = seen.weights
        if not weights.any():
            return cls(0.0, math.inf, 0.0)
        rows = weights.sum() ** 2 / (weights**2).sum() / design_effect
        if model.encoding.label.regression:
            # Ranks, so that no tail decides.
            one, other = (_centred_ranks(each, weights) for each in (seen.scores[:, 0], seen.truths))
            spread = math.sqrt((weights * one**2).sum() * (weights * other**2).sum())
            correlation = float((weights * one * other).sum() / spread) if spread else 0.0
            return cls(correlation, 1 / math.sqrt(rows) if other.any() else math.inf, 1.0)
        link, labels = Link.of(model), seen.truths.astype(np.int64)
        shares = np.bincount(labels, weights, seen.scores.shape[1]) / weights.sum()
        # One overconfident leaf is no collapse.
        margins = link.margins(np.maximum(seen.scores, model.usual / 100))
        margins = margins - np.average(margins, axis=0, weights=weights)
        sign = 1 if weights @ (margins[np.arange(len(labels)), labels] - margins @ shares) >= 0 else -1
        offsets = np.broadcast_to(link.margins(shares[np.newaxis]), margins.shape)
        stack = Stack(link, sign * margins[np.newaxis], offsets, labels, weights / weights.sum())
        constant = float(stack.losses(np.zeros(1 + len(shares))).sum())
        if constant < 1e-9:
            return cls(0.0, math.inf, 0.0)
        refitted = float(stack.losses(stack.fitted(np.ones(1), 1e-3, 1e-6)).sum())
        return cls(sign * math.sqrt(max(1 - refitted / constant, 0)), 1 / math.sqrt(2 * rows * constant), constant)

    def loss_at(self, value: float) -> float:
        return self.baseline * (1 - value * abs(value))


class Finding(NamedTuple):
    fault: Fault | None = None
    reason: str = ""
    check: Check | None = None
    period: Period | None = None
    signal: Signal = Signal(0.0, math.inf, 0.0)

    @property
    def is_sound(self) -> bool:
        """Whether the rows show that they are good, and not only fail to show that they are broken."""
        return not self.fault and self.signal.value > STANDARD_ERRORS * self.signal.error


class Screen:
    def __init__(self, model: Model, training: Training, version: int, *, has_record: bool = True) -> None:
        """Without a record, only the `periods` say what is usual."""
        self._model, self._training, self._version = model, training, version
        self._label = model.encoding.label
        self._columns = model.encoding.inputs
        self._levels = {level.name: level for level in training.levels}
        signals = np.array([period.signal for period in training.periods[-_RECENT_PERIODS:]])
        lead = usual_lead(model, training) if has_record and not len(signals) else None
        from_curve = math.sqrt(max(lead.share, 0)) if lead else 0.0
        self._usual = float(np.median(signals)) if len(signals) else from_curve
        squares = ((signals - self._usual) ** 2).sum() + 2 * (_PRIOR_SPREAD * self._usual) ** 2
        self._spread = math.sqrt(squares / (len(signals) + 1))

    def finding(
        self, seen: Observed, farthest: float = 0.0, by_nature: Collection[str] = (), tests: int = 1
    ) -> Finding:
        """`farthest` is the largest distance of a regression target from its middle, in the rows that `seen` samples.

        The label or the columns in `by_nature` may be constant. Among many `tests`, each allows more for chance.
        """
        known = seen.known(self._model)
        if not len(known.truths):
            reason = (
                f"Version {self._version} knows none of the classes in {len(seen.truths):,} new rows, "
                "so the label's values may have been renamed."
            )
            return (
                Finding("renamed", reason)
                if len(seen.truths) >= _LEAST_ROWS and not self._label.regression
                else Finding()
            )
        signal = Signal.of(self._model, known, self._training.design_effect * (1 + math.log(tests) / 4.5))
        exposures = known.values.get(self._label.exposure.column, 1.0) if self._label.exposure else 1.0
        losses = judged_losses(self._model, known.scores, known.truths, known.weights, exposures)
        loss, baseline, _ = losses.sum(axis=0) / (known.weights.sum() or 1)
        period = Period(rows=len(known.truths), loss=loss, baseline=baseline, signal=round(signal.value, 4))
        check = self._check(signal, period.rows, min(self._usual, self._promised(known)))
        finding = Finding(None, "", check, period, signal)
        is_hurt = signal.value < min(0.8 * self._usual, self._usual - STANDARD_ERRORS * signal.error)
        faults = [] if self._label.name in by_nature else list(self._label_faults(known, farthest))
        for name in (name for name in seen.values if name not in by_nature):
            faults += self._column_faults(name, seen.values[name], is_hurt)
        if faults:
            fault, what = faults[0]
            return finding._replace(fault=fault, reason=f"In {len(seen.truths):,} new rows, {what}.")
        if check is None or check.passed:
            return finding
        is_flipped = signal.value < -max(self._usual / 2, signal.error)
        outcome = "point the wrong way, so the labels may be flipped" if is_flipped else "have lost their lead"
        reason = (
            f"Version {self._version}'s performance collapsed on {period.rows:,} new rows: its scores {outcome}. "
            f"Their signal is {signal.value:.2f}, where {self._usual:.2f} is usual."
        )
        return finding._replace(fault="flipped" if is_flipped else "lost the lead", reason=reason)

    def _promised(self, seen: Observed) -> float:
        """The signal that the scores themselves promise. It is low in a file of one segment, whose rows score alike."""
        if self._label.regression:
            return float(seen.scores.std() / (seen.truths.std() or 1))
        own, pooled = (float((each * log_losses(each)).sum()) for each in (seen.scores, seen.scores.mean(axis=0)))
        return math.sqrt(max(1 - own / len(seen.scores) / pooled, 0)) if pooled else 0.0

    def _check(self, signal: Signal, rows: int, usual: float) -> Check | None:
        """None where the version has no lead to lose, or the rows cannot show one."""
        error = signal.error
        if usual < _LEAST_SIGNAL or math.isinf(error):
            return None
        beyond_chance = usual - STANDARD_ERRORS * error
        below_other_nights = min(usual - STANDARD_ERRORS * math.hypot(self._spread, error), _ENOUGH_SIGNAL * usual)
        # However much nights differ, one with no signal at all is broken.
        least = max(below_other_nights, min(STANDARD_ERRORS * error, _ENOUGH_SIGNAL * usual, beyond_chance))
        expected, by_chance = signal.loss_at(usual), signal.loss_at(beyond_chance)
        return Check(
            rows=rows,
            loss=signal.loss_at(signal.value),
            expected=expected,
            allowed=signal.loss_at(least) - by_chance,
            standard_error=(by_chance - expected) / STANDARD_ERRORS,
            passed=signal.value >= least,
        )

    def _label_faults(self, seen: Observed, farthest: float) -> Iterable[tuple[Fault, str]]:
        name, rows = f"the label {quoted(self._label.name)}", len(seen.truths) / self._training.design_effect
        if not (scale := self._label.regression):
            usual, labels = self._model.class_rows / max(self._model.class_rows.sum(), 1), seen.truths.astype(np.int64)
            commonest, share = int(usual.argmax()), float(np.mean(labels == usual.argmax()))
            # A rare class comes in bursts, and a small file may lack it. A model's own scores say how likely that is.
            surprise = -np.log(np.maximum(seen.scores[:, labels[0]], usual[labels[0]])).mean() * rows
            if (labels == labels[0]).all() and surprise > _SURPRISE:
                yield "constant", f"{name} is always {quoted(self._label.classes[labels[0]])}"
            if rows >= _LEAST_ROWS and usual[commonest] >= 0.85 and max(share, 1 - usual[commonest]) <= 0.25:
                shares = f"{percent(share)}, where {percent(usual[commonest])} is usual"
                yield "flipped", f"{name} is {quoted(self._label.classes[commonest])} in {shares}, so it may be flipped"
            return
        if (before := self._levels.get(self._label.name)) is None:
            return
        now = level_of(self._label.name, seen.truths)
        if now.commonest == 1 and -math.log(before.commonest or 1) * (rows - 1) > _SURPRISE:
            yield "constant", f"{name} is always {seen.truths[0]:g}"
        # A file of one segment may have other targets by nature, and then the scores follow them.
        sizes = np.abs(seen.truths).sum(), np.abs(seen.scores).sum()
        is_unforeseen = max(sizes) > _UNFORESEEN_FACTOR * min(sizes)
        if is_unforeseen and (factor := _unit_factor(before, now, _UNIT_FACTOR)):
            yield "unit", f"{name} is about {factor:.3g} times its usual size, so its unit may have changed"
        is_enough = np.count_nonzero(seen.truths) >= LEAST_PERIOD_ROWS
        if is_unforeseen and is_enough and (factor := _unit_factor(before, now, _SUSPECT_FACTOR)):
            yield "lost the lead", f"{name} is about {factor:.3g} times its usual size"
        # It must also outweigh all the rows so far, since a long tail goes on setting records.
        if farthest > max(_OUTLIER_FACTOR * before.farthest, math.sqrt(self._training.rows) * scale.scale):
            far = f"{farthest:.6g} from its median, where no earlier one lay over {before.farthest:.6g} away"
            yield "outlier", f"{name} has a value {far}"

    def _column_faults(self, name: str, values: Array, is_hurt: bool) -> Iterable[tuple[Fault, str]]:
        """A file for each day or region has columns that are constant or empty by nature. Those do no harm."""
        if (before := self._levels.get(name)) is None or len(values) < _LEAST_ROWS or name not in self._columns:
            return
        column, now = self._columns[name], level_of(name, values)
        subject, present = f"column {quoted(name)}", values[~np.isnan(values)]
        may_be_empty = self._training.filled_late.get(name, 0) > _SHARE_LEARNT_EMPTY * self._training.rows
        if now.missing >= 0.98 and before.missing <= (0.9 if is_hurt else 0.2) and not may_be_empty:
            yield "emptied", f"{subject} is {percent(now.missing)} missing, where {percent(before.missing)} is usual"
        is_zeroed = not column.is_categorical and before.commonest < 0.02 and np.isin(present[:1], (0, -1)).all()
        if now.commonest == 1 and len(present) >= _LEAST_ROWS and before.commonest < 0.9 and (is_hurt or is_zeroed):
            yield "constant", f"{subject} has one value, where it usually varies"
        if column.kind is not Kind.NUMBER or not column.finite_range:
            return
        lowest, highest = column.finite_range
        is_known = (present >= lowest) & (present <= highest) & (present == np.floor(present))
        is_small_count = len(column.edges) <= _MOST_SMALL_COUNTS and is_known.all()
        if not is_small_count and (factor := _unit_factor(before, now, _UNIT_FACTOR)):
            yield "unit", f"{subject} is about {factor:.3g} times its usual size, so its unit may have changed"


def level_of(name: str, values: Array) -> Level:
    present = np.sort(values[~np.isnan(values)])
    runs = np.diff(np.flatnonzero(np.concatenate([[True], present[1:] != present[:-1], [True]])))
    sizes = np.sort(np.abs(present[(present != 0) & np.isfinite(present)]))
    low, high = sizes[[len(sizes) // 4, len(sizes) * 9 // 10]] if len(sizes) >= _LEAST_NUMBERS else (0, 0)
    missing, commonest = 1 - len(present) / max(len(values), 1), runs.max() / len(present) if len(present) else 0
    # Two digits are enough, and give no row's value away.
    sizes_kept = {key: f"{size:.2g}" for key, size in {"low": low, "high": high, "spread": high - low}.items()}
    return Level(name=name, missing=round(missing, 4), commonest=commonest, **sizes_kept)  # type: ignore[arg-type]


def levels_after(model: Model, rows: Batch, before: Sequence[Level], farthest: float = 0.0) -> tuple[Level, ...]:
    """Once a sample of labelled rows has been learnt."""
    if before and rows.num_rows < LEAST_PERIOD_ROWS:
        return tuple(before)
    label, present = model.encoding.label, set(rows.schema.names)
    columns = (column for column in model.used_inputs if column.name in present)
    some = rows.take(np.arange(0, rows.num_rows, rows.num_rows // _LEVEL_ROWS + 1))
    values = {column.name: column.values(column.conformed(some[column.name])) for column in columns}
    targets = targets_of(rows[label.name], label.name) if label.regression else np.zeros(0)
    return levels_of(label, Observed(targets, targets, targets, values), before, farthest)


def levels_of(label: Label, seen: Observed, before: Sequence[Level], farthest: float) -> tuple[Level, ...]:
    # A column that has had one value in good rows, as a month does, may have one again.
    highest = {level.name: level.commonest for level in before}
    found = (level_of(name, values) for name, values in seen.values.items())
    levels = [level.replace(commonest=max(level.commonest, highest.get(level.name, 0))) for level in found]
    if label.regression:
        earlier = (level.farthest for level in before if level.name == label.name)
        farthest = max(farthest, float(np.abs(seen.truths - label.regression.middle).max(initial=0)), *earlier)
        levels.append(level_of(label.name, seen.truths).replace(farthest=f"{farthest:.2g}"))
    return tuple(levels)


def _unit_factor(before: Level, now: Level, limit: float) -> float | None:
    """A change of unit moves small and large numbers alike."""
    if not (before.low and now.low):
        return None
    least, most = sorted([now.low / before.low, now.high / before.high])
    spread = now.spread / before.spread if now.spread and before.spread else least
    has_grown, has_shrunk = min(least, 2 * spread) >= limit, max(most, spread / 2) <= 1 / limit
    return math.sqrt(least * most) if has_grown or has_shrunk else None


def _centred_ranks(values: Array, weights: Array) -> Array:
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2)[inverse]
    return ranks - np.average(ranks, weights=weights) if len(counts) > 1 else np.zeros(len(values))
