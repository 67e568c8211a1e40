"""Lets a formula that is written with Python's operators build SQL or ONNX."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Operand:
    # The SQL, or the name of the ONNX value.
    text: str
    # Takes an operator's sign, and then `text` and another's text or a number. It gives the text of the result.
    apply: Callable[[str, str, Any], str]

    def __add__(self, other: Any) -> "Operand":
        return self.combined("+", other)

    def __sub__(self, other: Any) -> "Operand":
        return self.combined("-", other)

    def __mul__(self, other: Any) -> "Operand":
        return self.combined("*", other)

    def __truediv__(self, other: Any) -> "Operand":
        return self.combined("/", other)

    def __mod__(self, other: Any) -> "Operand":
        return self.combined("%", other)

    def combined(self, sign: str, other: Any) -> "Operand":
        return Operand(self.apply(sign, self.text, other.text if isinstance(other, Operand) else other), self.apply)

    def mapped(self, function: Callable[[str], str]) -> "Operand":
        return Operand(function(self.text), self.apply)
