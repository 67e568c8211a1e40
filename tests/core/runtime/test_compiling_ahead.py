import json
import os
import select
import subprocess
import sys

import numba
import numpy as np
import pytest

from incdt_core.features.row_layout import RowLayout
from incdt_core.learners.registry import resolve_settings
from incdt_core.runtime import compiling_ahead as ahead
from support.shared_data import REPOSITORY

SETTINGS = resolve_settings({"label": "label"})


def test_types_come_back_from_their_descriptions():
    fixed = np.zeros((2, 3), np.uint8)
    fixed.flags.writeable = False
    for value in (
        1,
        0.5,
        True,
        np.uint64(1),
        fixed,
        fixed[:, 0],
        np.zeros(2, bool),
        (1, 2),
        (1, fixed),
        RowLayout.plain(np.arange(3)),
    ):
        assert ahead._type_of(json.loads(json.dumps(ahead.described(numba.typeof(value))))) == numba.typeof(value)


@pytest.mark.slow
def test_most_of_the_list_is_what_a_training_calls():
    """The list may lag a little. Once this fails, run scripts/list_kernels.py."""
    script = "import json, list_kernels; print(json.dumps(list_kernels.kernels_of('hoeffding', 'classes')))"
    name, called = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=REPOSITORY / "scripts"))
    listed = json.loads(ahead.KERNEL_LISTS.read_text())[name]
    assert sum(kernel in called for kernel in listed) >= 0.75 * max(len(listed), len(called))


def test_a_helper_compiles_what_is_listed_and_passes_over_what_is_out_of_date(tmp_path):
    hashing = "incdt_core.runtime.hashing"
    listed = [[f"{hashing}:_row_hashes", *["int64"] * 4], [f"{hashing}:gone"], [f"{hashing}:_value_hashes", "int64"]]
    (tmp_path / "list.json").write_text(json.dumps({"job": listed}))
    start = f"import pathlib, {ahead.__name__} as ahead; ahead.KERNEL_LISTS = pathlib.Path('list.json'); "
    report = "print([ahead.is_compiled(*entry) for entry in ahead.listed_kernels('job')])"

    def run(script):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, "-c", start + script], cwd=tmp_path, env=environment, text=True)

    assert run(f"{report}; ahead._help_with('job')") == "[False, False]\n"
    assert run(report) == "[True, False]\n"


@pytest.mark.parametrize(
    ("threads", "is_compiled", "count"), [(1, False, 0), (2, False, 1), (64, False, 3), (2, True, 0)]
)
def test_helpers_start_only_for_work_and_spare_cores_and_end_with_the_job(monkeypatch, threads, is_compiled, count):
    started, popen = [], subprocess.Popen

    def start_idle(command, **options):
        started.append(popen([sys.executable, "-c", "import time; time.sleep(60)"], **options))
        return started[-1]

    monkeypatch.setenv("INCDT_THREADS", str(threads))
    monkeypatch.setattr(ahead, "is_compiled", lambda *_: is_compiled)
    monkeypatch.setattr(subprocess, "Popen", start_idle)
    with pytest.raises(KeyError), ahead.compiling_ahead(SETTINGS):
        assert [helper.poll() for helper in started] == [None] * count
        raise KeyError
    assert all(helper.poll() for helper in started)


def test_a_helper_ends_with_a_job_that_is_killed(tmp_path):
    # The pipe comes to its end once neither the job nor its helper is left to write to it.
    ended, held = os.pipe()
    script = f"""
import functools, os, subprocess
from incdt_core.learners.registry import resolve_settings
from incdt_core.runtime.compiling_ahead import compiling_ahead
subprocess.Popen = functools.partial(subprocess.Popen, pass_fds=[{held}])
with compiling_ahead(resolve_settings(dict(label="label"))):
    os._exit(0)
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "INCDT_THREADS": "2"}
    subprocess.run([sys.executable, "-c", script], env=environment, pass_fds=[held], check=True)
    os.close(held)
    with open(ended) as pipe:
        assert select.select([pipe], [], [], 60)[0]
    assert not list(tmp_path.rglob("*.nbc"))
