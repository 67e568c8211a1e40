"""The settings of `boosted`. None leaves one to the learner, which goes by the number of rows."""

from typing import Annotated, Literal

from pydantic import Field

from incdt_core.models.ensemble import MOST_LEAVES
from incdt_schemas.records.settings import Settings


class BoostedSettings(Settings):
    loss: Literal["auto", "squared", "poisson", "tweedie", "gamma", "quantile"] = "auto"
    power: float = Field(default=1.5, gt=1, lt=2)
    quantile: float = Field(default=0.5, gt=0, lt=1)
    learning_rate: float | None = Field(default=None, gt=0, le=1)
    max_trees: int | None = Field(default=None, ge=1, le=10**6)
    max_leaves: int = Field(default=MOST_LEAVES, ge=2, le=MOST_LEAVES)
    max_depth: int | None = Field(default=None, ge=1, le=10**6)
    min_leaf_rows: int = Field(default=5, ge=1, le=10**9)
    l2: float | None = Field(default=None, gt=0, le=1e12)
    evidence: float = Field(default=1.0, ge=0, le=1e12)
    passes: Literal["auto"] | Annotated[int, Field(ge=1, le=200)] = "auto"
