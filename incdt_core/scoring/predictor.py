"""What `predict` makes of a batch, in the command and in the transform."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from incdt_core.explain.explainer import BaseExplainer, explainer_of
from incdt_core.models.intervals import INTERVAL_NAMES
from incdt_core.models.model import Model, check_kept
from incdt_core.store.versions import ModelVersion
from incdt_schemas.columns.batches import Batch


@dataclass
class Predictor:
    """It pickles as the version's name."""

    stored: ModelVersion
    keep: Sequence[str] = ()
    explains: bool = False
    interval: float | None = None

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_scorer"}

    @functools.cached_property
    def _scorer(self) -> Model | BaseExplainer:
        model = self.stored.model
        return explainer_of(model, self.stored.manifest.training) if self.explains else model

    @property
    def outputs_per_row(self) -> int:
        model = self.stored.model
        return model.encoding.class_count + (len(model.columns) if self.explains else 0)

    def check(self) -> None:
        check_kept(self.keep, [*self.stored.model.output_names, *self._scorer.output_names])
        if self.interval is not None:
            check_kept(self.keep, INTERVAL_NAMES)
            self.stored.model.intervals(self.interval)

    def conformed(self, rows: Batch) -> Batch:
        """Looks each text up once, for a caller that both scores and inspects the rows. Kept columns stay as given."""
        encoding, used = self.stored.model.encoding, self.stored.model.used_columns
        return encoding.conformed(rows, [at for at in used if set(encoding.columns[at].sources).isdisjoint(self.keep)])

    def predict(self, rows: Batch) -> pa.Table:
        return self.stored.model.with_interval(self._scorer.predict(rows, self.keep), self.interval)
