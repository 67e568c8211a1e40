"""The oracle game of Piël's article (section 2)."""

from typing import Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from incdt_core.research.generators.interface import LABEL, Generator
from incdt_core.runtime.hashing import row_hashes
from incdt_schemas.arrays import Array
from incdt_schemas.columns.label import MOST_CLASSES
from incdt_schemas.records.settings import Seed, Settings


class OracleSettings(Settings):
    oracles: int = Field(default=20, ge=1, le=10_000)
    # The rows that an oracle classifies before the next one speaks.
    quota: int = Field(default=100, ge=1, le=10**15)
    classes: int = Field(default=3, ge=2, le=MOST_CLASSES)
    order: Literal["cycle", "random"] = "cycle"
    concept_seed: Seed = 0


class Oracle(Generator):
    """Each oracle cuts [0, 1) into as many intervals as there are classes, and draws a class for each."""

    settings_type = OracleSettings
    settings: OracleSettings

    def __init__(self, seed: int, settings: OracleSettings) -> None:
        super().__init__(seed, settings)
        random = np.random.default_rng(settings.concept_seed)
        self.cuts = np.sort(random.random((settings.oracles, settings.classes - 1)), axis=1)
        self.classes = random.integers(settings.classes, size=(settings.oracles, settings.classes), dtype=np.int16)

    def speakers(self, rows: range) -> Array:
        """The oracle that classifies each of these rows."""
        settings = self.settings
        turns = np.arange(rows.start, rows.stop) // settings.quota
        if settings.order == "random":
            turns = row_hashes(self.seed, 0, range(turns[0], turns[-1] + 1))[turns - turns[0]]
        return (turns % settings.oracles).astype(np.int64)

    def block(self, first_row: int, random: np.random.Generator) -> pa.RecordBatch:
        x, speakers = random.random(self.block_rows), self.speakers(range(first_row, first_row + self.block_rows))
        intervals = sum(x > cuts[speakers] for cuts in self.cuts.T)
        return pa.record_batch({"x": x, LABEL: self.classes[speakers, intervals]})

    def facts(self) -> dict[str, Any]:
        return {"oracles": self.settings.oracles, "quota": self.settings.quota}
