"""Several processes at one cache. These fail when numba changes the private parts that kernel_cache.py uses."""

import os
import subprocess
import sys

import pytest

MODULE = """
import os, time
from numba.extending import overload
from incdt_core.runtime.compilation import kernel

def pause(): ...

@overload(pause)
def _():
    print("compiling", flush=True)
    while os.path.exists("hold"):
        time.sleep(0.01)
    return lambda: None

@kernel
def doubled(number):
    pause()
    return 2 * number
"""
CALL = """
import logging, sys
from incdt_core.runtime import kernel_cache
from slow import doubled
logging.basicConfig(level="INFO", stream=sys.stdout, format="%(name)s")
kernel_cache._notice._left = 0
print(doubled(21), len(doubled.stats.cache_misses), "numba.np.linalg" in sys.modules)
"""
CALLER = """
import numba
from slow import doubled
print(doubled(21), numba.njit(lambda number: doubled(doubled(number)))(21), len(doubled.stats.cache_hits))
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "slow.py").write_text(MODULE)
    environment, started = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}, []

    def start():
        command = [sys.executable, "-u", "-c", CALL]
        started.append(subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_a_second_process_says_that_it_waits_and_takes_the_firsts_work_without_loading_the_compiler(start, tmp_path):
    (tmp_path / "hold").touch()
    first = start()
    assert {first.stdout.readline().strip(), first.stdout.readline().strip()} == {"incdt.compiling", "compiling"}
    second = start()
    assert second.stdout.readline() == "incdt.compiling\n"
    (tmp_path / "hold").unlink()
    assert first.stdout.read().endswith("42 1 True\n")
    assert second.stdout.read() == "42 0 False\n"


def test_a_killed_process_leaves_its_kernel_to_the_next(start, tmp_path):
    (tmp_path / "hold").touch()
    first = start()
    assert first.stdout.readline()
    first.kill()
    first.wait()
    (tmp_path / "hold").unlink()
    assert start().stdout.read().endswith("42 1 True\n")


def test_a_run_that_cannot_write_the_cache_leaves_no_folder_behind(tmp_path):
    (tmp_path / "slow.py").write_text(MODULE)
    (temporary := tmp_path / "temporary").mkdir()
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "slow.py"), "TMPDIR": str(temporary)}
    assert "42 1" in subprocess.check_output([sys.executable, "-c", CALL], cwd=tmp_path, env=environment, text=True)
    assert not list(temporary.iterdir())


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        pytest.param("nbc", lambda whole: whole[: len(whole) // 2], marks=pytest.mark.thorough),
        ("nbc", lambda whole: whole[:1000] + bytes(512) + whole[1512:]),
        pytest.param("nbi", lambda _: b"", marks=pytest.mark.thorough),
    ],
)
@pytest.mark.slow
def test_a_damaged_file_is_compiled_again_and_replaced(start, tmp_path, suffix, damage):
    start().wait()
    (path,) = (tmp_path / "cache").rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert [start().stdout.read().splitlines()[-1].split()[:2] for _ in range(2)] == [["42", "1"], ["42", "0"]]


def test_a_kernel_from_the_cache_can_be_compiled_into_a_new_caller(start, tmp_path):
    assert start().stdout.read().endswith("42 1 True\n")
    (tmp_path / "caller.py").write_text(CALLER)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    printed = subprocess.check_output([sys.executable, "caller.py"], cwd=tmp_path, env=environment, text=True)
    assert printed == "42 84 1\n"
