"""A regression's errors on rows that it had not learnt, from which its intervals are made. It holds no input column."""

from typing import Annotated, Self

import numpy as np
from pydantic import ConfigDict, Field, model_validator

from incdt_schemas.arrays import Array
from incdt_schemas.records.record import Record

MOST_ERRORS = 5000
# Earlier errors fill up to this many, which measure a coverage of 90% to within 0.7%.
_ENOUGH_ERRORS = 2000


class HeldOutErrors(Record):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    # Little-endian float32 [rows, 2], oldest first: the prediction, and the label less the prediction.
    pairs: Annotated[bytes, Field(max_length=8 * MOST_ERRORS, repr=False)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not np.isfinite(self.array).all():
            raise ValueError("errors must be finite")
        return self

    def __hash__(self) -> int:
        return hash(self.pairs)

    @classmethod
    def of(cls, predictions: Array, targets: Array) -> Self | None:
        """From evenly spaced rows among those that have both."""
        pairs = np.column_stack([predictions, targets - predictions])
        pairs = pairs[(np.abs(pairs) < np.finfo(np.float32).max).all(axis=1)]
        taken = np.linspace(0, len(pairs) - 1, min(len(pairs), MOST_ERRORS)).astype(np.int64)
        return cls(pairs=pairs[taken].astype("<f4").tobytes()) if len(taken) else None

    @property
    def array(self) -> Array:
        return np.frombuffer(self.pairs, "<f4").reshape(-1, 2).astype(np.float64)


def latest_errors(earlier: HeldOutErrors | None, later: HeldOutErrors | None) -> HeldOutErrors | None:
    """The later ones, and as many of the earlier as make them enough."""
    if not (earlier and later):
        return later or earlier
    return HeldOutErrors(pairs=(earlier.pairs + later.pairs)[-max(8 * _ENOUGH_ERRORS, len(later.pairs)) :])
