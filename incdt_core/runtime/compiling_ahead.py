"""Compiles a job's kernels side by side, in processes of their own, since numba compiles one at a time.

kernels.json lists, for each usual job, the kernels that it calls with their types, in the order of their first call.
The job works through them from the start and the helpers from the end, and the cache's locks keep them apart. A list
that is out of date costs only time. scripts/list_kernels.py writes it.
"""

import contextlib
import functools
import gc
import importlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numba import from_dtype, types

from incdt_core.runtime.kernel_cache import compile_unless_taken, is_cache_shared, is_compiled
from incdt_core.runtime.threads import thread_count
from incdt_schemas.records.settings import TrainSettings

KERNEL_LISTS = Path(__file__).with_name("kernels.json")
# Each takes about 300 MB, and more would only wait for the largest kernel.
_MOST_HELPERS = 3
# A job on another table may pass over a few of the listed kernels, and is not to start helpers for them each time.
_LEAST_SHARE_MISSING = 0.25
_NO_PATH_OF_ITS_OWN = "-P"


def job_name(settings: TrainSettings) -> str:
    """Weights, regression and learning in order have kernels of their own."""
    target = "classes" if settings.has_plain_labels else "regression" if settings.task == "regression" else "weights"
    return f"{settings.learner}, {target}{', in order' * settings.keep_order}"


@contextlib.contextmanager
def compiling_ahead(settings: TrainSettings) -> Iterator[None]:
    """For a training in this process. The helpers end with the block, or with this process if it is killed."""
    name, helpers = job_name(settings), []
    try:
        with contextlib.suppress(OSError):
            for _ in range(_helpers_wanted(name)):
                command = [sys.executable, _NO_PATH_OF_ITS_OWN, "-m", __name__, name]
                # Whatever stops a helper stops the job too, with its reason, or does not matter to it.
                quiet = subprocess.DEVNULL
                helpers.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet))
        yield
    finally:
        for helper in helpers:
            helper.kill()
            helper.communicate()


def _helpers_wanted(name: str) -> int:
    # In a frozen program, `sys.executable` is not Python.
    if thread_count() == 1 or not is_cache_shared() or not sys.executable or getattr(sys, "frozen", False):
        return 0
    listed = listed_kernels(name)
    missing = sum(not is_compiled(*entry) for entry in listed)
    return min(thread_count() - 1, _MOST_HELPERS) if missing > _LEAST_SHARE_MISSING * len(listed) else 0


@functools.cache
def listed_kernels(name: str) -> list[tuple[Any, tuple[Any, ...]]]:
    """Each kernel with the types of its arguments. Passes over what no longer exists."""
    listed = []
    for kernel, *arguments in json.loads(KERNEL_LISTS.read_text()).get(name, ()):
        with contextlib.suppress(ImportError, AttributeError):
            listed.append((_named(kernel), tuple(map(_type_of, arguments))))
    return listed


def described(argument: Any) -> Any:
    """A numba type as the list holds it, such as "int64" or "float64 2C readonly". `_type_of` reads that."""
    if isinstance(argument, types.Array):
        return f"{argument.dtype} {argument.ndim}{argument.layout}{'' if argument.mutable else ' readonly'}"
    if isinstance(argument, types.BaseNamedTuple):
        return [name_of(argument.instance_class), *map(described, argument.types)]
    if isinstance(argument, types.BaseTuple):
        return ["", *map(described, argument.types)]
    return argument.literal_value if isinstance(argument, types.IntegerLiteral) else str(argument)


def name_of(value: Any) -> str:
    return f"{value.__module__}:{value.__qualname__}"


def _type_of(description: Any) -> Any:
    if isinstance(description, int):
        return types.literal(description)
    if isinstance(description, list):
        name, *members = description
        return types.BaseTuple.from_types(list(map(_type_of, members)), _named(name) if name else None)
    dtype, *shape = description.split()
    scalar = from_dtype(np.dtype(dtype))
    return types.Array(scalar, int(shape[0][:-1]), shape[0][-1], readonly="readonly" in shape) if shape else scalar


def _named(name: str) -> Any:
    module, _, member = name.partition(":")
    return getattr(importlib.import_module(module), member)


def _help_with(name: str) -> None:
    gc.disable()
    for kernel, signature in reversed(listed_kernels(name)):
        # A kernel may have come to take other types since it was listed.
        with contextlib.suppress(Exception):
            compile_unless_taken(kernel, signature)


def _end_with_job() -> None:
    """A job that a signal ends cleans nothing up, but the system closes its end of the pipe."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    threading.Thread(target=_end_with_job, daemon=True).start()
    _help_with(sys.argv[1])
