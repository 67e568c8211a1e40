"""Calls a kernel without numba's dispatch, which takes ten times as long over an arena as scoring a row does."""

from collections.abc import Callable
from typing import Any

import numba
from numba.extending import is_jitted


class DirectCall:
    """Only the first call's types are looked at, so every later call must have the same."""

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        self.run: Callable[..., Any] = self._first if is_jitted(kernel) else kernel

    def __reduce__(self) -> tuple[Any, ...]:
        return DirectCall, (self._kernel,)

    def _first(self, *arguments: Any) -> Any:
        self.run = self._kernel.compile(tuple(map(numba.typeof, arguments)))
        return self.run(*arguments)
