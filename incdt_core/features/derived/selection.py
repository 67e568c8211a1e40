"""Tries derived features on a sample, and keeps those that other rows confirm."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from incdt_core.features.bin_edges import balancing_weights
from incdt_core.features.binning import encode_rows
from incdt_core.features.derived import candidates
from incdt_core.features.derived.common_names import with_common_names
from incdt_core.features.derived.counting import Counted, counted, first_statistics, outcomes_of
from incdt_core.features.derived.evidence import AdditiveModel, coarse_codes
from incdt_core.features.derived.learnt_values import Seen
from incdt_core.features.derived.ordering import Places
from incdt_core.features.derived.ratios import ratios_among
from incdt_core.features.profiling import Sample, profile_column
from incdt_schemas.arrays import Array
from incdt_schemas.columns.column import UNSEEN_CATEGORY, Column
from incdt_schemas.columns.derived.derivation import (
    CALENDAR,
    CATEGORIES,
    OF_VALUES,
    OF_WORDS,
    Derivation,
    Transform,
)
from incdt_schemas.columns.derived.label_statistics import Counts, Entries
from incdt_schemas.columns.derived.words import has_phrases
from incdt_schemas.columns.encoding import Encoding
from incdt_schemas.columns.selection import affordable_bins
from incdt_schemas.columns.values import Kind
from incdt_schemas.records.settings import TrainSettings

# In standard errors. Once one pair has this much, others need only point the right way,
# since trees gain from many weak ones.
LEAST_EVIDENCE = 4.0
_LEAST_EVIDENCE_OF_FURTHER_PAIRS = 0.0
_MOST_FEATURES = 96
_BYTES_A_FEATURE = 250_000
_MOST_BASE_FEATURES = 24
_BASE_BINS = 32
# Finer ones would fit the very days whose weekday is on trial.
_BASE_BINS_OF_A_DATE = 4
_MOST_DATES = 6
_MOST_PAIRED_COLUMNS = 9
_LEAST_REFINEMENT = 1.02
_BINS_OF_A_STATISTIC = 64
# The first is tried first.
_SMOOTHINGS = (8.0, 2.0, 32.0, 128.0)
# It is not chosen, since a small first sample would choose too much for all later rows.
_SMOOTHING_OF_WORDS = 2.0
_CYCLE_UNITS = dict(zip(CALENDAR, ("D", "W", "M", "Y"), strict=True))
_DAYS_A_CYCLE = dict(zip(CALENDAR, (1, 7, 30, 365), strict=True))


# By some columns: how many values they have together, and the sum of the squares of those values' rows.
_Shapes = dict[tuple[str, ...], tuple[int, int]]


class Trial(NamedTuple):
    """A sample of labelled rows, with the values of the features that were chosen before."""

    rows: pa.Table
    # The same, without the cells that a stored sample knows only roughly.
    exact: pa.Table
    places: Places
    clusters: Array
    # Whether rows see only earlier ones, so that a count would tell the time.
    is_in_order: bool
    # Whether the model starts from these rows. A ratio gains too little to join one whose earlier rows lack it.
    is_first: bool


class Selection(NamedTuple):
    # Its new statistics are empty.
    encoding: Encoding
    # What the sample adds to them.
    counted: Counted


class _Tried(NamedTuple):
    counts: Counts
    entries: Entries
    values: Array
    evidence: float


def selected(encoding: Encoding, trial: Trial, settings: TrainSettings, taken: Collection[str] = ()) -> Selection:
    """New features come last, and get none of the `taken` names."""
    if trial.rows.num_rows < candidates.LEAST_ROWS or settings.memory < candidates.LEAST_MEMORY:
        return Selection(encoding, {})
    return _Selector(encoding, trial, settings, taken).selection()


class _Selector:
    def __init__(self, encoding: Encoding, trial: Trial, settings: TrainSettings, taken: Collection[str]) -> None:
        self._encoding, self._trial, self._settings = encoding, trial, settings
        label = encoding.label
        named = None if settings.positive is None else label.find(settings.positive)
        positive = None if named is None else label.classes[named]
        self._statistics = encoding.statistics or first_statistics(label, trial.rows, positive)
        self._outcomes = outcomes_of(self._statistics, label, trial.rows)
        self._labels = label, trial.rows[label.name]
        self._sources = encoding.sources(trial.exact)
        self._inputs = [each for each in encoding.inputs.values() if candidates.is_free(each, settings)]
        self._names = {*taken, label.name, *(column.name for column in encoding.columns)}
        self._room = min(_MOST_FEATURES, settings.memory // _BYTES_A_FEATURE) - len(encoding.derived)
        self._model = AdditiveModel(self._outcomes, trial.clusters)
        self._terms: list[Array] = []
        self._gains: dict[str, float] = {}
        self._added: list[Column] = []
        self._counts = {each.subject: each for each in self._statistics.counts}
        self._counted: Counted = {}

    def selection(self) -> Selection:
        if self._trial.is_first:
            self._try_ratios()
        if any(candidates.is_source(each, self._trial.exact[each.name], *self._labels) for each in self._inputs):
            self._fit_base()
            self._try_dates()
            self._try_words()
            self._try_pairs(self._try_values())
        counts = [
            with_common_names(each, self._sources, self._outcomes, self._trial.clusters)
            for each in self._counts.values()
        ]
        statistics = self._statistics.replace(counts=tuple(counts)) if counts else None
        encoding = self._encoding.replace(columns=(*self._encoding.columns, *self._added), statistics=statistics)
        return Selection(encoding, self._counted)

    def _fit_base(self) -> None:
        encoding, by_name = self._encoding, {}
        all_codes = encode_rows(encoding, encoding.values(self._trial.rows)).T
        for column, codes in zip(encoding.columns, all_codes, strict=True):
            bins = _BASE_BINS_OF_A_DATE if column.kind.family is Kind.TIMESTAMP else _BASE_BINS
            edges = 1 if column.is_categorical else -(-column.code_count // bins)
            by_name[column.name] = (codes.astype(np.int64) + edges - 1) // edges
            self._gains[column.name] = round(self._model.gain(by_name[column.name]), 2)
        for name in sorted(by_name, key=lambda name: -self._gains[name])[:_MOST_BASE_FEATURES]:
            self._add_term(by_name[name])
        self._refit()

    def _add_term(self, codes: Array) -> None:
        self._terms.append(codes)
        self._model.step(codes)

    def _refit(self) -> None:
        for codes in self._terms:
            self._model.step(codes)

    def _try_dates(self) -> None:
        dates = [each.name for each in self._by_gain(filter(candidates.is_date, self._inputs))][:_MOST_DATES]
        for transform, name in itertools.product(CALENDAR, dates):
            derivation = Derivation(transform=transform, sources=(name,))
            if derivation.name not in self._names and (cycles := self._cycles(transform, name)) is not None:
                values = self._sources.feature(derivation)
                self._try_shape(derivation, values, calendar_codes(transform, values), cycles)
        # From the earlier to the later one, so that most gaps are positive.
        dates.sort(key=lambda name: np.median(self._encoding.inputs[name].edges))
        for pair in itertools.combinations(dates, 2):
            derivation, other_way = (Derivation(transform=Transform.DAYS_BETWEEN, sources=pair[::by]) for by in (1, -1))
            if self._names.isdisjoint([derivation.name, other_way.name]):
                values = self._sources.feature(derivation)
                self._try_shape(derivation, values, coarse_codes(values, 16), self._halves)

    def _cycles(self, transform: Transform, name: str) -> Array | None:
        """None where the rows span too few for one to confirm another."""
        times = self._sources.numbers(name)
        known = times[np.abs(times) < 2**62]
        if not len(known) or np.ptp(known) < 1.9 * _DAYS_A_CYCLE[transform] * 86_400e6:
            return None
        moments = np.where(np.abs(times) < 2**62, times, known[0]).astype("datetime64[us]")
        return moments.astype(f"datetime64[{_CYCLE_UNITS[transform]}]").astype(np.int64)

    @property
    def _halves(self) -> Array:
        return (self._trial.clusters >> np.uint64(24)).astype(np.int64) % 256

    def _try_shape(self, derivation: Derivation, values: Array, codes: Array, cycles: Array) -> None:
        if self._room > 0 and self._model.evidence_of_shape(codes, cycles) >= LEAST_EVIDENCE:
            self._add(derivation, values)
            self._add_term(codes)

    def _try_ratios(self) -> None:
        for derivation in ratios_among(self._encoding, self._trial.rows, self._settings, self._trial.clusters):
            if self._room > 0 and derivation.name not in self._names:
                self._add(derivation, self._encoding.sources(self._trial.rows).feature(derivation))

    def _try_words(self) -> None:
        tried = []
        for column in self._inputs:
            name = column.name
            if ((name,), True) in self._counts:
                self._sources.keep_terms(name)
            elif column.is_text or (column.is_hashed and has_phrases(self._trial.exact[name])):
                self._sources.keep_terms(name)
                tried.append(self._tried(Counts(sources=(name,), of_words=True, smoothing=1), [_SMOOTHING_OF_WORDS]))
        self._keep([each for each in tried if each.evidence >= LEAST_EVIDENCE])

    def _try_values(self) -> list[Column]:
        """Returns the columns whose values may be paired."""
        exact, tried = self._trial.exact, []
        members = [each for each in self._inputs if candidates.has_keys(each, exact[each.name])]
        members = [each for each in members if each.is_hashed or len(each.categories) > 1]
        for column in self._inputs:
            is_counted = ((column.name,), False) in self._counts
            is_hashed = column.is_hashed and column in members
            if not is_counted and (
                is_hashed or candidates.behaves_like_an_id(column, exact[column.name], *self._labels)
            ):
                tried.append(self._tried_alone(column))
        is_name = {each.name: each.is_categorical for each in self._inputs}
        of_an_id = max(LEAST_EVIDENCE, candidates.least_evidence_of_an_id(exact.num_rows))
        self._keep(
            [
                each
                for each in tried
                if each.evidence >= (LEAST_EVIDENCE if is_name[each.counts.sources[0]] else of_an_id)
            ]
        )
        ids = [each for each in self._inputs if not each.is_categorical and ((each.name,), False) in self._counts]
        return members + ids

    def _tried_alone(self, column: Column) -> _Tried:
        is_rare = column.values(self._trial.exact[column.name]) == UNSEEN_CATEGORY if column.is_categorical else None
        tried = self._tried(Counts(sources=(column.name,), smoothing=1), _SMOOTHINGS, is_rare)
        self._gains[column.name] = max(self._gains[column.name], tried.evidence * abs(tried.evidence))
        if self._trial.is_in_order:
            return tried
        of_frequency = self._model.evidence_of_shape(coarse_codes(tried.values[:, 0], 8), self._halves)
        return tried._replace(evidence=max(tried.evidence, of_frequency))

    def _try_pairs(self, members: list[Column]) -> None:
        many = [each for each in members if candidates.has_many_values(each) or not each.is_categorical]
        leading = self._by_gain(many)[: _MOST_PAIRED_COLUMNS * 2 // 3]
        ranked = [*leading, *self._by_gain(each for each in members if each not in leading)]
        # Columns or pairs that part the rows alike, as a name and its code do, are tried once.
        shapes: _Shapes = {}
        names = [each.name for each in ranked if many and self._is_new([each.name], shapes)][:_MOST_PAIRED_COLUMNS]
        order, anchors, tried = list(self._encoding.inputs), {each.name for each in many}, []
        for pair in itertools.combinations(sorted(names, key=order.index), 2):
            if anchors.intersection(pair) and (pair, False) not in self._counts and self._is_new(pair, shapes):
                tried.append(self._tried(Counts(sources=pair, smoothing=1), _SMOOTHINGS[:1]))
        has_pairs = any(len(sources) > 1 for sources, _ in self._counts)
        if not (has_pairs or any(each.evidence >= LEAST_EVIDENCE for each in tried)):
            return
        confirmed = [each for each in tried if each.evidence >= _LEAST_EVIDENCE_OF_FURTHER_PAIRS]
        # A pair's statistics are read against those of its values alone, by which other spellings are known too.
        paired = {name for each in confirmed for name in each.counts.sources}
        lacking = [each for each in many if each.name in paired and ((each.name,), False) not in self._counts]
        self._keep([self._tried_alone(each) for each in lacking], is_last=True)
        self._keep(confirmed, is_last=True)

    def _is_new(self, names: Sequence[str], shapes: _Shapes) -> bool:
        sizes = np.unique(self._sources.keys(names), return_counts=True)[1]
        shape = len(sizes), int((sizes**2).sum())
        is_finer = len(names) == 1 or len(sizes) > _LEAST_REFINEMENT * max(shapes[name,][0] for name in names)
        is_new = is_finer and shape not in shapes.values()
        shapes[tuple(names)] = shape
        return is_new

    def _tried(self, counts: Counts, smoothings: Sequence[float], is_tested: Array | None = None) -> _Tried:
        """With the smoothing that has the most evidence."""
        entries = counted(counts, self._sources, self._outcomes, self._trial.places.parts)
        sources = self._sources.looking_up(Seen(self._statistics, {counts.subject: entries}).by(self._trial.places))
        usual = self._statistics.values(counts, *np.zeros((2, 1, self._outcomes.shape[1]), np.int64))[:, 1:]
        found = []
        for smoothed in (counts.replace(smoothing=each) for each in smoothings):
            values = sources.looked_up(smoothed)
            scores = values[:, 1:] if is_tested is None else np.where(is_tested[:, np.newaxis], values[:, 1:], usual)
            found.append(_Tried(smoothed, entries, values, self._model.evidence_of_score(scores - usual)))
            if found[0].evidence < LEAST_EVIDENCE / 2:
                break
        return max(found, key=lambda each: each.evidence)

    def _keep(self, confirmed: list[_Tried], *, is_last: bool = False) -> None:
        """The strongest first, for as long as there is room."""
        for tried in sorted(confirmed, key=lambda each: -each.evidence):
            counts, (of_outcomes, of_rows) = tried.counts, OF_WORDS if tried.counts.of_words else OF_VALUES
            derivations = [Derivation(transform=of_rows, sources=counts.sources)] + [
                Derivation(transform=of_outcomes, sources=counts.sources, of_class=name)
                for name in self._statistics.classes or [None]
            ]
            if len(derivations) > self._room or not self._names.isdisjoint(each.name for each in derivations):
                continue
            self._counts[counts.subject], self._counted[counts.subject] = counts, tried.entries
            for derivation, values in zip(derivations, tried.values.T, strict=True):
                self._add(derivation, values)
                if not is_last:
                    self._add_term(coarse_codes(values, 16))
        if confirmed and not is_last:
            self._refit()

    def _add(self, derivation: Derivation, values: Array) -> None:
        weights = balancing_weights(self._encoding.label.positions(self._trial.rows[self._encoding.label.name]))
        self._added.append(derived_column(derivation, values, weights, derived_bins(self._encoding, self._settings)))
        self._names.add(derivation.name)
        self._room -= 1

    def _by_gain(self, columns: Iterable[Column]) -> list[Column]:
        return sorted(columns, key=lambda each: -self._gains[each.name])


def calendar_codes(transform: Transform, values: Array) -> Array:
    """int64 [rows], for a test. The time of day is tested by its hour."""
    return np.nan_to_num(1 + values // (60 if transform is Transform.TIME_OF_DAY else 1), posinf=0, neginf=0).astype(
        np.int64
    )


def derived_bins(encoding: Encoding, settings: TrainSettings) -> int:
    features = len(encoding.inputs) + min(_MOST_FEATURES, settings.memory // _BYTES_A_FEATURE)
    return affordable_bins(settings, features, encoding.class_count)


def bins_of(derivation: Derivation, bins: int) -> int:
    return bins if derivation.is_arithmetic else min(bins, _BINS_OF_A_STATISTIC)


def derived_column(derivation: Derivation, values: Array, weights: Array, bins: int) -> Column:
    if categories := CATEGORIES.get(derivation.transform):
        column = Column(name=derivation.name, kind=Kind.CATEGORY, source_kind=Kind.NUMBER, categories=categories)
        return column.replace(derivation=derivation, has_missing=bool(np.isnan(values).any()))
    sample = Sample(derivation.name, pa.array(values), weights, False, bins_of(derivation, bins))
    profiled = profile_column(sample).column
    assert profiled
    return profiled.replace(kind=Kind.NUMBER, source_kind=Kind.NUMBER, derivation=derivation, match_chance=None)
