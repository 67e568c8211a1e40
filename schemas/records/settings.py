"""Everything that decides what a training run learns. All of it is stored with the model."""

import codecs
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from incdt_schemas.errors import InputError, quoted, suggestion
from incdt_schemas.records.reservoir_size import AUTO, ReservoirSetting

MOST_BINS = 255
_DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|", "space": " "}
_DERIVING_LEARNERS = ("hoeffding", "boosted")
_NOT_ENCODINGS = ("unicode-escape", "raw-unicode-escape", "idna", "utf-7")


def split_names(names: Any) -> Any:
    """At commas. As in a CSV file, a name in double quotes may hold one."""
    if not isinstance(names, str):
        return names
    found = re.findall(r'\s*"((?:[^"]|"")*)"\s*(?:,|$)|([^,]+),?', names)
    return [name for in_quotes, bare in found if (name := in_quotes.replace('""', '"') or bare.strip())]


def rejoined(names: Sequence[str], columns: Collection[str]) -> tuple[str, ...]:
    """Puts together again the name of a column that `split_names` has cut at its commas."""
    whole = list(names)
    for column in sorted((column for column in columns if "," in column), key=len, reverse=True):
        pieces = [piece.strip() for piece in column.split(",") if piece.strip()]
        if not all(piece in columns for piece in pieces):
            starts = (at for at in range(len(whole)) if whole[at : at + len(pieces)] == pieces)
            if (start := next(starts, None)) is not None:
                whole[start : start + len(pieces)] = [column]
    return tuple(whole)


def column_names(names: str | Iterable[str]) -> list[str]:
    """For an argument in Python, where one name may stand alone."""
    return [names] if isinstance(names, str) else list(names)


def split_pairs(pairs: Any) -> Any:
    """`a=1,b=2` as a dictionary."""
    if not isinstance(pairs, str) or "=" not in pairs:
        return pairs
    return dict(pair.rpartition("=")[::2] for pair in split_names(pairs))


Names = Annotated[tuple[str, ...], BeforeValidator(split_names)]
# TOML and Python give a class in the label's own type. Numbers become text unaided.
ClassName = Annotated[str, BeforeValidator(lambda name: str(name).lower() if isinstance(name, bool) else name)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]


class Settings(BaseModel):
    """A group of settings that refuses unknown keys and values out of range."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
        key = ".".join(str(part) for part in problem["loc"])
        reason = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            raise InputError(f"There is no setting {quoted(key)}. {suggestion(key, cls.model_fields)}")
        if problem["type"] == "missing":
            raise InputError(f"No {key} was given. Pass --{key}.")
        if not key:
            raise InputError(reason)
        raise InputError(f"The setting {key} cannot be {problem['input']!r}: {reason[0].lower()}{reason[1:]}.")


class ReadSettings(Settings):
    """Overrides of what is detected in text files. None leaves it to the detection."""

    delimiter: str | None = None
    encoding: str | None = None
    header_line: int | None = Field(default=None, ge=0, le=1000)
    decimal: Literal["point", "comma"] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    missing: Names | None = None
    sheet: str | None = None

    @field_validator("delimiter", "encoding", "header_line", "decimal", "date_order", "missing", "sheet", mode="before")
    @classmethod
    def _take_auto(cls, value: Any) -> Any:
        return None if value == "auto" else value

    @field_validator("delimiter")
    @classmethod
    def _check_delimiter(cls, name: str | None) -> str | None:
        delimiter = name and _DELIMITERS.get(name, name)
        if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\\\r\n\0'):
            raise ValueError(f"write one ASCII character, or one of {', '.join(_DELIMITERS)}")
        return delimiter

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str | None) -> str | None:
        try:
            if name is None or (codecs.lookup(name).name not in _NOT_ENCODINGS and b"a,\n".decode(name) == "a,\n"):
                return name and codecs.lookup(name).name.removesuffix("-sig")
        except (LookupError, ValueError):
            pass
        raise ValueError("name one such as cp1251 or shift_jis; UTF-8, UTF-16 and UTF-32 are found unaided")


Share = Annotated[float, Field(gt=0, lt=1)]
Cost = Annotated[float, Field(gt=0, le=1e100)]


class TrainSettings(ReadSettings):
    label: str
    learner: str = "hoeffding"
    task: Literal["classification", "regression"] = "classification"
    columns: Names = ()
    ignore: Names = ()
    categorical: Names = ()
    text: Names = ()
    derive: Literal["auto", "off"] = "auto"
    # Columns that later rows to learn from may lack. A column that joins a model late is one.
    optional: Names = ()
    id: str | None = None
    time: str | None = None
    half_life: str = "auto"
    # By a name that a column has in some files, the name that the model knows it by.
    rename: dict[str, str] = {}
    positive: ClassName | None = None
    sampling_rates: dict[ClassName, Annotated[float, Field(gt=0, le=1)]] = {}
    weight: str | None = None
    exposure: str | None = None
    class_weight: Annotated[
        Literal["balanced"] | dict[ClassName, Annotated[float, Field(ge=0, le=1e100)]] | None,
        BeforeValidator(split_pairs),
    ] = None
    monotone: Annotated[dict[str, Literal["up", "down"]], BeforeValidator(split_pairs)] = {}
    threshold: Share | None = None
    # Of a positive row that is missed, and of a false alarm.
    cost: Annotated[dict[Literal["fn", "fp"], Cost] | None, BeforeValidator(split_pairs)] = None
    holdout: Share | None = None
    where: str | None = None
    memory: ByteSize = Field(default=ByteSize(256_000_000), ge=1000)
    seed: Seed = 0
    keep_order: bool = False
    head_rows: int = Field(default=1_000_000, ge=1)
    round_growth: float = Field(default=0.2, ge=0.01, le=10)
    max_rounds: int = Field(default=50, ge=1, le=250)
    bins: int = Field(default=MOST_BINS, ge=2, le=MOST_BINS)
    reservoir: ReservoirSetting = AUTO
    gate_metric: Literal["log_loss", "brier", "error", "none"] = "log_loss"
    gate_tolerance: float = Field(default=0.01, ge=0)
    on_drift: Literal["report", "hold"] = "report"
    on_correction: Literal["refuse", "rebuild"] = "refuse"
    keep_versions: int = Field(default=30, ge=1)
    learner_settings: dict[str, Any] = {}

    @property
    def is_weighted(self) -> bool:
        return self.weight is not None or bool(self.class_weight)

    @property
    def derives(self) -> bool:
        return self.derive == "auto" and self.learner in _DERIVING_LEARNERS

    @property
    def derives_ratios(self) -> bool:
        """One tree gains from them on some tables, and loses on as many."""
        return self.derives and self.learner == "boosted"

    @property
    def loss(self) -> str:
        """What a regression minimises. Only `boosted` has a choice."""
        chosen = self.learner_settings.get("loss", "squared")
        return chosen if chosen != "auto" else "squared" if self.exposure is None else "poisson"

    @property
    def variance_power(self) -> float | None:
        """For a loss on the log of the mean: the power of the mean with which the label's variance grows."""
        return {"poisson": 1.0, "tweedie": self.learner_settings.get("power"), "gamma": 2.0}.get(self.loss)

    @property
    def side_columns(self) -> list[str]:
        """Those that a run reads for a role of their own, beside the label."""
        return [name for name in (self.id, self.weight, self.exposure, self.time) if name is not None]

    @property
    def has_plain_labels(self) -> bool:
        """Whether a row says no more than its class."""
        return self.task == "classification" and not self.is_weighted

    @property
    def decision_threshold(self) -> float | None:
        """From this probability on, predicting the positive class has the lower expected cost."""
        if not self.cost:
            return self.threshold
        missed, false_alarm = self.cost.get("fn", 1.0), self.cost.get("fp", 1.0)
        return false_alarm / (missed + false_alarm)

    def refuse_holdout(self, way: str) -> None:
        if self.holdout is not None:
            raise InputError(f"{way} learns every row as it comes, and holds none out. Leave out holdout.")

    def predicts_as(self, other: Self) -> bool:
        """Whether models with these two settings answer one question, and so can be compared."""
        return (self.label, self.task) == (other.label, other.task)

    def drops(self, column: str) -> bool:
        return column in self.ignore or (bool(self.columns) and column not in (*self.columns, self.exposure))

    def among(self, columns: Collection[str]) -> Self:
        """With whole names for those of a table's columns that have a comma."""
        lists = ("columns", "ignore", "categorical", "text")
        return self.model_copy(update={key: rejoined(getattr(self, key), columns) for key in lists})

    def flat(self) -> dict[str, Any]:
        """As JSON values, by the keys that --set takes."""
        return self.model_dump(mode="json", exclude={"learner_settings"}) | self.learner_settings

    @field_validator("threshold", "cost", mode="before")
    @classmethod
    def _take_none(cls, value: Any) -> Any:
        return None if isinstance(value, str) and value == "none" else value

    @field_validator("derive", mode="before")
    @classmethod
    def _take_boolean(cls, value: Any) -> Any:
        return {True: "auto", False: "off"}[value] if isinstance(value, bool) else value

    @field_validator("half_life")
    @classmethod
    def _check_half_life(cls, text: str) -> str:
        is_length = re.fullmatch(r"[1-9][0-9]{0,5}[smhdw]|(?=.*[1-9])[0-9]{1,18}(\.[0-9]{1,9})?", text)
        if not (is_length or text in ("auto", "none")):
            raise ValueError("write auto, none, a length of time such as 30d, or a number above 0")
        return text

    @model_validator(mode="after")
    def _check_roles(self) -> Self:
        if self.columns and self.ignore:
            raise ValueError("--columns and --ignore were both given. Pass one of them.")
        if self.label == self.id or self.label in (*self.columns, *self.ignore):
            raise ValueError(f"{quoted(self.label)} is the label. Take it out of --columns, --ignore and --id.")
        if self.weight is not None and self.weight in (self.label, self.id, *self.columns, *self.categorical):
            raise ValueError(f"The weight {quoted(self.weight)} can have no other role. Pass another column.")
        others = (self.label, self.id, self.weight, *self.ignore, *self.categorical, *self.monotone)
        if self.exposure is not None and self.exposure in others:
            raise ValueError(f"The exposure {quoted(self.exposure)} can have no other role. Pass another column.")
        if self.exposure is not None and self.task != "regression":
            raise ValueError("--exposure is for counts and amounts. Pass --task regression, or leave it out.")
        if self.task == "regression":
            given = {
                "positive": self.positive,
                "--sampling-rate": self.sampling_rates,
                "class_weight": self.class_weight,
                "--threshold": self.threshold,
                "--cost": self.cost,
            }
            for name in filter(given.get, given):
                raise ValueError(f"{name} is for classes, and the task is regression. Leave one of them out.")
            if self.gate_metric in ("brier", "error"):
                raise ValueError(
                    "A regression model is judged by its own loss. Leave out gate_metric, or set it to none."
                )
        if self.time is not None and self.time in (self.label, self.weight):
            raise ValueError(f"The time {quoted(self.time)} can be neither the label nor the weight. Pass another.")
        if self.time is None and self.half_life[-1] in "smhdw":
            raise ValueError(f"A half_life of {self.half_life} needs --time. Without it, give a number of nights.")
        if self.text and not self.derives:
            raise ValueError("--text needs derived features: the learner hoeffding or boosted, and derive=auto.")
        for name in {self.label, *self.side_columns, *self.categorical, *self.monotone} & set(self.text):
            raise ValueError(f"{quoted(name)} is named in --text, and can have no other role. Take it out of one.")
        if self.threshold and self.cost:
            raise ValueError("--threshold and --cost were both given, and costs set a threshold. Pass one of them.")
        if self.id in self.columns:
            raise ValueError(f"The id {quoted(str(self.id))} is never a feature. Take it out of --columns.")
        return self
