"""How large a reservoir may grow: `25800` is rows, `5MB` is bytes, and `off` keeps nothing.

`auto` is the usual size. With it a version stores the rows as codes, unless its learner needs them raw.
"""

from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, ByteSize, TypeAdapter

NO_CAP = 2**62
OFF = "off"
AUTO = "auto"
USUAL_SIZE = "16MB"
_BYTES = TypeAdapter(ByteSize)


class ReservoirSize(NamedTuple):
    rows: int = NO_CAP
    bytes: int = NO_CAP

    @classmethod
    def parse(cls, size: Any) -> Self:
        text = str(USUAL_SIZE if size == AUTO else size).strip().lower()
        if text in (OFF, "false"):
            return cls(rows=0)
        try:
            if text[-1:] == "b":
                return cls(bytes=min(_BYTES.validate_python(text), NO_CAP))
            if (rows := int(text.removesuffix("rows").replace(",", ""))) >= 0:
                return cls(rows=min(rows, NO_CAP))
        except (ValueError, OverflowError):
            pass
        raise ValueError("Write a number of rows such as 25800, a size such as 5MB, auto or off")

    @property
    def is_off(self) -> bool:
        return not (self.rows and self.bytes)


def _checked(size: Any) -> str:
    return OFF if ReservoirSize.parse(size).is_off else str(size).strip()


ReservoirSetting = Annotated[str, BeforeValidator(_checked)]
