"""The kernels' cache, and the two private settings of numba that compilation.py uses."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from incdt_core.runtime.compilation import cold_helper, hot_helper, hot_kernel, kernel
from support.shared_data import REPOSITORY

IMPORTED = """
import enum
import numpy as np
from incdt_core.runtime.compilation import hot_helper, kernel

NUMBER = 1
PAIR = (0, np.int64(2))
ARRAY = np.append(np.zeros(5000, np.int64), [3, *[0] * 5000])
Colour = enum.IntEnum("Colour", {"RED": 4})
ATTRIBUTE = 5

@kernel
def called():
    return 6

@hot_helper
def helper():
    return 7
"""
USES = {
    "NUMBER": "NUMBER",
    "PAIR": "PAIR[1]",
    "ARRAY": "ARRAY[5000]",
    "Colour": "Colour.RED.value",
    "incdt_imported": "incdt_imported.ATTRIBUTE",
    "called": "called()",
    "helper": "helper()",
}
USER = """
{import_line}
from incdt_core.runtime.compilation import kernel

@kernel
def answer():
    return {use}
"""
RUN = f"""
import importlib
kernels = [importlib.import_module(f"user_{{number}}").answer for number in range({len(USES)})]
print(*(kernel() for kernel in kernels), "compiled", sum(len(kernel.stats.cache_misses) for kernel in kernels))
"""


@pytest.fixture
def run(tmp_path):
    """Calls one kernel for each way of using an import, in a new process."""
    for number, (name, use) in enumerate(USES.items()):
        import_line = f"import {name}" if name == "incdt_imported" else f"from incdt_imported import {name}"
        (tmp_path / f"user_{number}.py").write_text(USER.format(import_line=import_line, use=use))

    def run(imported):
        (tmp_path / "incdt_imported.py").write_text(imported)
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", "-c", RUN]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).strip()

    return run


@pytest.mark.slow
def test_the_cache_is_used_until_an_imported_constant_or_kernel_changes(run, tmp_path):
    assert run(IMPORTED) == "1 2 3 4 5 6 7 compiled 7"
    assert run(IMPORTED) == "1 2 3 4 5 6 7 compiled 0"
    edited = IMPORTED
    for number in ("= 1", "int64(2", "[3", ": 4", "= 5", "return 6", "return 7"):
        edited = edited.replace(number, f"{number}0")
    assert run(edited) == "10 20 30 40 50 60 70 compiled 7"
    cached = list(tmp_path.rglob("*.nbi"))
    assert cached and all(path.is_relative_to(tmp_path / "cache/incdt") for path in cached)


def test_other_code_keeps_its_own_cache_folder():
    before = numba.config.CACHE_DIR
    kernel(_zeros)
    assert before == numba.config.CACHE_DIR


def _zeros():
    return np.zeros(3).sum()


@hot_helper
def _zeros_in_a_hot_helper():
    return np.zeros(3).sum()


@cold_helper
def _zeros_in_a_cold_helper():
    return np.zeros(3).sum()


def _through_a_hot_helper():
    return _zeros_in_a_hot_helper()


def _through_a_cold_helper():
    return _zeros_in_a_cold_helper()


def test_hot_code_counts_no_references_and_so_cannot_allocate():
    assert kernel(_zeros)() == hot_kernel(_through_a_cold_helper)() == 0
    for compiled in (hot_kernel(_zeros_again), kernel(_through_a_hot_helper)):
        with pytest.raises(numba.TypingError, match="zeros"):
            compiled()


def _zeros_again():
    """A function of its own, since the cache does not tell two compilations of one function apart."""
    return np.zeros(3).sum()


def test_no_other_module_uses_the_private_settings():
    sources = (path for top in ("incdt_core", "transforms", "pipelines") for path in (REPOSITORY / top).rglob("*.py"))
    users = {path.name for path in sources if any(name in path.read_text() for name in ("_nrt", "config.CACHE_DIR"))}
    assert users == {"compilation.py"}
