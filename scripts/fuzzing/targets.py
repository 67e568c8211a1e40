import random
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from fuzzing import parsers
from fuzzing.models import StoredModels
from incdt_schemas.errors import InputError


class Target(Protocol):
    last_input: object

    def run(self, chance: random.Random) -> None: ...


TARGETS: dict[str, Callable[[Path], Target]] = {
    "delimited": parsers.Delimited,
    "json": parsers.JsonLines,
    "arff": parsers.Arff,
    "names": parsers.Names,
    "where": parsers.Where,
    "model": StoredModels,
}


def run_case(target: Target, seed: int, case: int) -> bool:
    """Whether the input was accepted."""
    try:
        target.run(random.Random(f"{seed} {case}"))
    except InputError:
        return False
    return True
