"""The learners by name, and the settings that each takes."""

import pkgutil
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from incdt_core.learners.foreign_names import advice_for, our_setting
from incdt_core.learners.limits import TreeLimitSettings
from incdt_schemas.errors import InputError, quoted, require_known, suggestion
from incdt_schemas.records.reservoir_size import AUTO, OFF
from incdt_schemas.records.settings import TrainSettings

if TYPE_CHECKING:
    from incdt_core.learners.protocols import Learner

# Named and not imported, so that the command's help can list them without loading numba.
LEARNERS = {
    "hoeffding": "incdt_core.learners.hoeffding.hoeffding_learner:HoeffdingLearner",
    "boosted": "incdt_core.learners.boosted.boosted_learner:BoostedLearner",
    "vfdt": "incdt_core.learners.published.vfdt:VfdtLearner",
    "c45": "incdt_core.learners.published.c45.c45_learners:C45Learner",
    "iti": "incdt_core.learners.published.iti.iti_learner:ItiLearner",
    "iadem": "incdt_core.learners.published.iadem.iadem_learner:IademLearner",
    "adaptive": "incdt_core.learners.adaptive.adaptive_learner:AdaptiveLearner",
    "hat": "incdt_core.learners.published.hat:HatLearner",
    "efdt": "incdt_core.learners.published.efdt_id4:EfdtLearner",
    "cvfdt": "incdt_core.learners.published.cvfdt:CvfdtLearner",
    "sliding-box": "incdt_core.learners.published.pools.pool_learners:SlidingBoxLearner",
    "health-point": "incdt_core.learners.published.pools.pool_learners:HealthPointLearner",
    "window-c45": "incdt_core.learners.published.c45.c45_learners:WindowC45Learner",
    "id4": "incdt_core.learners.published.efdt_id4:Id4Learner",
    "cart": "incdt_core.learners.published.cart.cart_learner:CartLearner",
    "olin": "incdt_core.learners.published.olin.olin_learner:OlinLearner",
    "iolin": "incdt_core.learners.published.olin.olin_learner:IolinLearner",
    "stagger": "incdt_core.learners.published.stagger.stagger_learner:StaggerLearner",
    "aq11": "incdt_core.learners.published.aq11.aq11_learner:Aq11Learner",
}
_GENERAL_KEYS = TrainSettings.model_fields.keys() - {"learner_settings"}
_LIMITED = ("hoeffding", "boosted", "vfdt", "c45", "cart", "iti")
# Their state is raw rows, or they learn from the reservoir.
_NEED_ROWS = {"c45", "iti", "cart", "olin", "iolin", "aq11", "cvfdt", "sliding-box", "health-point", "window-c45"}
_FOR_DRIFT = {
    "adaptive",
    "hat",
    "cvfdt",
    "sliding-box",
    "health-point",
    "window-c45",
    "olin",
    "iolin",
    "stagger",
    "aq11",
}


def learner_type(name: str) -> type["Learner"]:
    require_known("learner", name, LEARNERS)
    return pkgutil.resolve_name(LEARNERS[name])


def learns_in_rounds(settings: TrainSettings) -> bool:
    """Whether it is a `RoundsLearner` that need not keep the rows' order."""
    learner = learner_type(settings.learner)
    return learner.reads_passing_rows and not learner.keeps_order(settings)


def resolve_settings(values: Mapping[str, Any]) -> TrainSettings:
    """Checks flat keys, the run's and its learner's together, and fills in every default."""
    settings = TrainSettings.parse({key: value for key, value in values.items() if key in _GENERAL_KEYS})
    learner = learner_type(settings.learner)
    _require_abilities(settings, learner.abilities)
    settings, settings_type = learner.resolve(settings), learner.settings_type
    own = {key: value for key, value in values.items() if key not in _GENERAL_KEYS}
    refuse_unknown(settings.learner, own)
    return settings.model_copy(update={"learner_settings": settings_type.parse(own).model_dump(mode="json")})


def changed_settings(stored: TrainSettings, changes: Mapping[str, Any]) -> TrainSettings:
    """Another learner keeps those of the stored settings that it has too, unless they were only defaults."""
    kept = stored.flat()
    if (learner := changes.get("learner", stored.learner)) != stored.learner:
        defaults = resolve_settings({"label": stored.label, "learner": stored.learner}).flat()
        known = {*TrainSettings.model_fields, *learner_type(learner).settings_type.model_fields}
        kept = {
            key: value for key, value in kept.items() if key in known and (key == "label" or value != defaults[key])
        }
    if changes.get("label", stored.label) != stored.label:
        kept.pop("positive", None)
    return resolve_settings({**kept, **changes})


def refuse_unknown(learner: str, keys: Iterable[str]) -> None:
    """Names them all at once, since parameters that were copied from another library come in numbers."""
    known = [*learner_type(learner).settings_type.model_fields, *sorted(_GENERAL_KEYS)]
    faults = [
        f"The learner {learner} has no setting {quoted(key)}. {_remedy(key, known)}" for key in keys if key not in known
    ]
    if faults:
        raise InputError("\n".join(faults))


def _remedy(key: str, known: Collection[str]) -> str:
    ours = our_setting(key) or key
    advice = advice_for(key)
    able = [name for name in _LIMITED if ours not in known and ours in _shared_settings(name)]
    return f"{advice} These have it: {', '.join(able)}.".lstrip() if able else advice or suggestion(key, known)


def _shared_settings(learner: str) -> Collection[str]:
    """Those that a user may expect of any learner."""
    own = learner_type(learner).settings_type.model_fields.keys()
    return own if learner == "boosted" else own & TreeLimitSettings.model_fields.keys()


def _require_abilities(settings: TrainSettings, abilities: frozenset[str]) -> None:
    needs = {
        "regression": (settings.task == "regression", "learn a regression"),
        "weights": (settings.is_weighted, "weigh rows or classes"),
        "forgetting": (settings.half_life not in ("auto", "none"), "forget by a half-life"),
        "monotone": (bool(settings.monotone), "keep a column monotone"),
    }
    for ability, (is_needed, task) in needs.items():
        if is_needed and ability not in abilities:
            able = [name for name in ("hoeffding", "boosted") if ability in learner_type(name).abilities]
            raise InputError(f"The learner {settings.learner} cannot {task}. Pass --learner {' or '.join(able)}.")


def keeps_raw_rows(settings: TrainSettings) -> bool:
    """Whether a version stores raw rows, because its learner needs them or its user asked for a reservoir."""
    return settings.learner in _NEED_ROWS or settings.reservoir not in (AUTO, OFF)


def follows_drift(settings: TrainSettings) -> bool:
    """Whether the learner is made to give up what it knew when the rows change."""
    return settings.learner in _FOR_DRIFT or bool(settings.learner_settings.get("drift"))
