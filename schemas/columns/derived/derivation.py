"""The transforms that make a feature from input columns."""

import enum
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from incdt_schemas.arrays import Array
from incdt_schemas.records.record import Record

SECONDS_A_DAY = 86_400
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_DAYS_FROM_YEAR_0_TO_1970 = 719_468


class Transform(enum.StrEnum):
    TIME_OF_DAY = "time_of_day"
    WEEKDAY = "weekday"
    DAY_OF_MONTH = "day_of_month"
    MONTH = "month"
    DAYS_BETWEEN = "days_between"
    DIFFERENCE = "difference"
    RATIO = "ratio"
    MEAN = "mean"
    FREQUENCY = "frequency"
    WORD_SCORE = "word_score"
    WORD_COUNT = "word_count"


CALENDAR = (Transform.TIME_OF_DAY, Transform.WEEKDAY, Transform.DAY_OF_MONTH, Transform.MONTH)
OF_DATES = (*CALENDAR, Transform.DAYS_BETWEEN)
OF_NUMBERS = (Transform.DIFFERENCE, Transform.RATIO)
OF_VALUES = (Transform.MEAN, Transform.FREQUENCY)
OF_WORDS = (Transform.WORD_SCORE, Transform.WORD_COUNT)
CATEGORIES = {Transform.WEEKDAY: WEEKDAYS, Transform.MONTH: MONTHS}
_NAMES = {
    Transform.TIME_OF_DAY: "time of day of {all}",
    Transform.WEEKDAY: "weekday of {all}",
    Transform.DAY_OF_MONTH: "day of month of {all}",
    Transform.MONTH: "month of {all}",
    Transform.DAYS_BETWEEN: "days from {0} to {1}",
    Transform.DIFFERENCE: "{0} minus {1}",
    Transform.RATIO: "{0} per {1}",
    Transform.MEAN: "{mean} by {all}",
    Transform.FREQUENCY: "rows per million by {all}",
    Transform.WORD_SCORE: "word score of {all}{for_class}",
    Transform.WORD_COUNT: "word count of {all}",
}


class Derivation(Record):
    transform: Transform
    sources: Annotated[tuple[str, ...], Field(min_length=1, max_length=2)]
    # The class that a mean or a word score speaks of. None in a regression.
    of_class: str | None = None

    @model_validator(mode="after")
    def _check_sources(self) -> Self:
        wanted = 2 if self.transform in (Transform.DAYS_BETWEEN, *OF_NUMBERS) else 1
        if self.transform not in OF_VALUES and len(self.sources) != wanted:
            raise ValueError(f"{self.transform} takes {wanted} columns")
        return self

    @property
    def name(self) -> str:
        return _NAMES[self.transform].format(
            *self.sources,
            all=" and ".join(self.sources),
            mean="mean target" if self.of_class is None else f"share of {self.of_class}",
            for_class="" if self.of_class is None else f" for {self.of_class}",
        )

    @property
    def is_arithmetic(self) -> bool:
        """Any other feature is looked up in label statistics."""
        return self.transform in (*OF_DATES, *OF_NUMBERS)

    def values(self, operands: Sequence[Array]) -> Array:
        """Of an arithmetic feature, from what `Column.values` gives for its sources."""
        if self.transform in OF_DATES:
            operands = [np.floor(microseconds / 1e6) for microseconds in operands]
        with np.errstate(all="ignore"):
            return self.calculated(operands, np.floor, lambda one, other: one / np.where(other, other, np.nan))

    def calculated(
        self, operands: Sequence[Any], floor: Callable[[Any], Any], divide: Callable[[Any, Any], Any]
    ) -> Any:
        """The one formula of an arithmetic feature, for numpy, SQL and ONNX. Dates come as whole UTC seconds.

        `divide` gives a missing value where it would divide by 0.
        """

        def remainder(number: Any, divisor: int) -> Any:
            return number - floor(number / divisor) * divisor

        first, last = operands[0], operands[-1]
        if self.transform is Transform.RATIO:
            return divide(first, last)
        if self.transform is Transform.DIFFERENCE:
            return first - last
        if self.transform is Transform.DAYS_BETWEEN:
            return (last - first) / SECONDS_A_DAY
        if self.transform is Transform.TIME_OF_DAY:
            return floor(remainder(first, SECONDS_A_DAY) / 60)
        days = floor(first / SECONDS_A_DAY)
        if self.transform is Transform.WEEKDAY:
            return remainder(days + WEEKDAYS.index("Thursday"), 7)
        # Neri and Schneider's algorithm, in which a year starts in March.
        day_of_century = floor(remainder((days + _DAYS_FROM_YEAR_0_TO_1970) * 4 + 3, 146_097) / 4)
        day_of_year = floor(remainder(day_of_century * 4 + 3, 1461) / 4)
        fifths = day_of_year * 5 + 461
        if self.transform is Transform.MONTH:
            return remainder(floor(fifths / 153) - 1, 12)
        return floor(remainder(fifths, 153) / 5) + 1
