"""From a learner to what a version holds, and back."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np
import pyarrow as pa

from incdt_core.features.profiling import regression_notices
from incdt_core.learners.forgetting.memory import PREFIX, Memory, forgets
from incdt_core.learners.forgetting.periods import first_memory
from incdt_core.learners.protocols import Learner, Setup
from incdt_core.models.cut_off import cut_off_of
from incdt_core.models.ensemble_model import EnsembleModel
from incdt_core.models.model import Model, reweighted
from incdt_core.rows.directions import mistyped_notices, positive_position
from incdt_core.rows.downsampling import kept_shares
from incdt_core.rows.reservoir import RESERVOIR_FILE, Reservoir
from incdt_core.store.versions import Trained
from incdt_schemas.arrays import Array
from incdt_schemas.columns.label import Label
from incdt_schemas.errors import InputError, quoted
from incdt_schemas.records.manifest import Training
from incdt_schemas.records.notices import Notice, warning
from incdt_schemas.records.reservoir_size import ReservoirSize
from incdt_schemas.records.settings import TrainSettings

AnyLearner = TypeVar("AnyLearner", bound=Learner)

# Of the label's entropy.
_LEAKED_SHARE = 0.9
_ROWS_TO_SPOT_A_LEAK = 50
_LEAST_RUN_OF_A_CLASS = 100
_CHANCE_OF_A_RUN = 1e-9


def scoring_model(learner: Learner, setup: Setup, own: Model | None = None) -> Model:
    """`own` stands in for the learner's model."""
    model = for_population(own or learner.model(setup.encoding), setup.settings)
    if setup.settings.decision_threshold is None:
        return model
    positive = positive_position(model.encoding.label, model.class_rows, setup.settings)
    return model.with_cut_off(cut_off_of(setup.settings, positive))


def trained_from(learner: Learner, setup: Setup, rows: int, skipped_rows: int, notices: Iterable[Notice]) -> Trained:
    model, label = scoring_model(learner, setup), setup.encoding.label
    # A column that was constant in the profiled rows may have moved in the others.
    tested = {column.name for column in setup.encoding.inputs_of(np.flatnonzero(model.tests_by_column))}
    kept = [
        notice
        for notice in notices
        if not (notice.topic == "left_out" and notice.column in tested)
        and notice.cause
        not in ("one_leaf", "stopped", "leak", "mistyped", "amount", "idle_setting", "one_class_at_the_end")
    ]
    if learner.stop_reason:
        kept.append(stop_notice(learner.stop_reason))
    training = Training(
        settings=setup.settings,
        rows=rows,
        skipped_rows=skipped_rows,
        memory_bytes=learner.memory_bytes,
        positive=label.classes[positive_position(label, model.class_rows, setup.settings)],
        state_format=learner.state_format,
        design_effect=setup.design_effect,
        learner_facts=learner.facts(),
        errors=learner.held_out_errors(),
        curve=tuple(filter(None, [learner.latest_point()])),
        notices=(
            *kept,
            *_why_one_leaf(learner, model, rows, kept),
            *_leaks(model),
            *mistyped_notices(label, model.class_rows, setup.settings),
            *regression_notices(setup.encoding.label),
        ),
    )
    return Trained(model, training, learner.state())


def setup_of(trained: Trained) -> Setup:
    """Its positive class is named, so that a model of some of the rows cannot choose another."""
    training, encoding = trained.training, trained.model.encoding
    named = {} if encoding.label.regression else {"positive": training.positive}
    return Setup(encoding, training.settings.model_copy(update=named), training.design_effect)


def with_memory(trained: Trained, memory: Memory, *, ends_period: bool = True) -> Trained:
    """`trained` holds the learner's own model, and the result their blend."""
    settings, own = trained.training.settings, as_learnt(trained.model, trained.training.settings)
    blend = memory.blended(own)
    state = {name: array for name, array in trained.state.items() if not name.startswith(PREFIX)}
    state |= memory.state(is_published=blend is own and ends_period)
    if blend is own:
        return dataclasses.replace(trained, state=state)
    trees = {"trees": blend.trees.tree_count} if isinstance(blend, EnsembleModel) else {}
    training = trained.training.replace(
        blend=memory.record(settings), learner_facts=trained.training.learner_facts | trees
    )
    return Trained(for_population(blend, settings), training, state, trained.raw_rows)


def memory_of(trained: Trained) -> Memory | None:
    """None for a model that does not forget."""
    settings = trained.training.settings
    if not forgets(settings):
        return None
    model = as_learnt(trained.model, settings)
    if any(name.startswith(PREFIX) for name in trained.state):
        with _refusing_damage():
            return Memory.restore(trained.state, model)
    # A first training with no clock is one period, of which its reservoir is a sample.
    sample = Reservoir.from_bytes(ReservoirSize(), trained.raw_rows.get(RESERVOIR_FILE)).table
    return first_memory(model, sample, trained.training.rows) if sample.num_rows else Memory.start(model)


def restored_learner(learner_type: type[AnyLearner], setup: Setup, trained: Trained) -> AnyLearner:
    with _refusing_damage():
        return learner_type.restore(setup, trained.state, trained.training.state_format)


@contextlib.contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(
            f"The model's learning state is damaged ({error}). Train it again, or pass --full to `incdt retrain`."
        ) from error


def stop_notice(reason: str) -> Notice:
    return warning(f"Learning has stopped. {reason}", cause="stopped")


def for_population(model: Model, settings: TrainSettings) -> Model:
    """Undoes downsampling in the probabilities themselves, so that every way of scoring agrees."""
    rates = settings.sampling_rates
    return model.reweighted(1 / kept_shares(model.encoding.label, rates)) if rates else model


def as_learnt(model: Model, settings: TrainSettings) -> Model:
    """The model for downsampled rows, as it was before `for_population`."""
    rates = settings.sampling_rates
    return model.reweighted(kept_shares(model.encoding.label, rates)) if rates else model


def population_probabilities(probabilities: Array, label: Label, settings: TrainSettings) -> Array:
    """For an array [rows, classes] of probabilities that were learnt from downsampled rows."""
    if not settings.sampling_rates:
        return probabilities
    return reweighted(probabilities, 1 / kept_shares(label, settings.sampling_rates))


def sorted_notices(model: Model, latest: pa.ChunkedArray) -> list[Notice]:
    """For a learner that follows drift, whose rows could not be shuffled. `latest` are the last rows' labels."""
    label = model.encoding.label
    backwards = label.positions(latest)[::-1]
    run = int(np.append(backwards != backwards[0], True).argmax())
    share = model.class_rows[backwards[0]] / max(model.class_rows.sum(), 1)
    if run < _LEAST_RUN_OF_A_CLASS or share**run > _CHANCE_OF_A_RUN:
        return []
    text = (
        f"is {quoted(label.classes[backwards[0]])} in all the latest rows, and this learner follows the latest rows. "
        "If they are sorted by class, shuffle them"
    )
    return [warning(text, column=label.name, cause="one_class_at_the_end")]


def _leaks(model: Model) -> list[Notice]:
    counts = model.class_rows
    shares = counts[counts > 0] / max(counts.sum(), 1)
    if counts.sum() < _ROWS_TO_SPOT_A_LEAK or len(shares) < 2:
        return []
    if model.kind == "ensemble" and model.encoding.label.weights:
        # Its gains are those of weighted rows, so the entropy must be too.
        shares = model.usual[model.usual > 0]
    explained = model.information_by_input / -(shares * np.log(shares)).sum()
    text = "gives the label away, so it may be a leak. If it is known only after the outcome, pass it in --ignore"
    leaking = itertools.compress(model.encoding.inputs, explained >= _LEAKED_SHARE)
    return [warning(text, column=name, cause="leak") for name in leaking]


def _why_one_leaf(learner: Learner, model: Model, rows: int, notices: list[Notice]) -> list[Notice]:
    if model.size.nodes > 1:
        return []
    left_out = {notice.column for notice in notices if notice.topic == "left_out"}
    (present,) = model.class_rows.nonzero()
    if rows == 1:
        reason = "there is only one row"
    elif len(present) == 1 and not model.encoding.label.regression:
        reason = f"every row has the class {quoted(model.encoding.label.classes[present[0]])}"
    elif left_out >= model.encoding.inputs.keys():
        reason = "every column is constant or left out"
    elif learner.stop_reason:
        reason = "learning stopped before the first split"
    elif len(model.used_columns):
        reason = f"no split has helped in {rows:,} rows; the model inside the leaf still uses the columns"
    else:
        reason = learner.why_unsplit(rows)
    outcome = "is one leaf" if model.kind == "tree" else "tests no column"
    return [warning(f"The {model.noun} {outcome}, because {reason}", cause="one_leaf")]
