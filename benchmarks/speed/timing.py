"""Runs each side in a process of its own, so that none inherits another's memory."""

import json
import multiprocessing
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

Result = TypeVar("Result")

_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def incdt(*arguments: object, cores: int | None = None, **environment: str) -> tuple[dict, float, float]:
    """The command's JSON, its seconds from start to exit, and its peak resident bytes."""
    command = "-m", "incdt_pipelines", arguments[0], "--json", *arguments[1:]
    output, seconds, peak = python(*command, cores=cores, **environment)
    return json.loads(output), seconds, peak


def python(*arguments: object, cores: int | None = None, **environment: str) -> tuple[bytes, float, float]:
    """The same for any program, with what it printed. `cores` needs Linux."""
    command = [sys.executable, *map(str, arguments)]
    if cores:
        command = ["taskset", "--cpu-list", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores])), *command]
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | environment)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {command}")
    return output, time.perf_counter() - started, usage.ru_maxrss * _RSS_UNIT


def apart(function: Callable[..., Result], *arguments: Any) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def settle_cache(folder: Path) -> None:
    """Puts a table in the system's cache. One that would fill half of the memory is put out of it, on Linux."""
    paths, memory = sorted(folder.iterdir()), os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    os.sync()
    fits = sum(path.stat().st_size for path in paths) < memory / 2
    for path in paths:
        with path.open("rb") as file:
            while fits and file.read(1 << 20):
                pass
            if not fits and sys.platform == "linux":
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def own_peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RSS_UNIT
