import subprocess
import sys

import pytest

from incdt_pipelines.jobs import compiling
from support.command import refuse, run, succeed

COUNTING = """
import sys
from numba.core import event
from incdt_pipelines.cli.app import run
with event.install_recorder("numba:compile") as recorder:
    assert not any(run(line.split()) for line in sys.argv[1:])
print("compiled:", *{happened.data["dispatcher"].py_func.__name__ for _, happened in recorder.buffer})
"""


@pytest.mark.thorough
def test_nothing_is_left_to_compile_for_another_table(tmp_path, monkeypatch, customers):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    subprocess.run([sys.executable, "-m", "incdt_pipelines", "compile"], check=True)
    lines = [f"train {customers} --label label --model m", f"predict {customers} --model m --output scores"]
    output = subprocess.check_output([sys.executable, "-c", COUNTING, *lines], cwd=tmp_path, text=True)
    assert output.splitlines()[-1] == "compiled:"


@pytest.fixture
def only(monkeypatch):
    def only(*commands):
        monkeypatch.setattr(compiling, "_dry_runs", lambda learner: [compiling._DryRun(learner, list(commands))])

    return only


def test_it_names_the_learners_and_the_folder(only):
    only("--version")
    facts = succeed("compile", "--learner", "vfdt", "--learner", "vfdt")
    assert facts["learners"] == ["vfdt"]
    assert facts["folder"].endswith("incdt")


def test_a_job_that_fails_fails_it_with_the_reason(only):
    only("describe --model absent")
    outcome = run("compile")
    assert outcome.status == 1
    assert "Compiling for hoeffding stopped" in outcome.err and "absent" in outcome.err


def test_an_unknown_learner_and_a_cache_that_would_be_lost_are_refused(monkeypatch):
    assert "hoeffding" in refuse("compile", "--learner", "hoefding")
    monkeypatch.setattr(compiling, "is_cache_shared", lambda: False)
    assert "NUMBA_CACHE_DIR" in refuse("compile")
