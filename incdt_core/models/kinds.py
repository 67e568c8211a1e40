"""The kinds of model. Explanations, exports and reports stand above models, and each has a table of them by name."""

from collections.abc import Mapping
from typing import TypeVar

from incdt_core.models.ensemble_model import EnsembleModel
from incdt_core.models.model import Model
from incdt_core.models.rules_model import RulesModel
from incdt_core.models.tree_model import TreeModel
from incdt_schemas.errors import InputError

MODEL_KINDS: dict[str, type[Model]] = {kind.kind: kind for kind in (TreeModel, EnsembleModel, RulesModel)}

Code = TypeVar("Code")


def for_kind(model: Model, by_kind: Mapping[str, Code], name: str) -> Code:
    if model.kind not in by_kind:
        raise InputError(f"A model of the kind {model.kind} has no {name}. Train one with another --learner.")
    return by_kind[model.kind]
