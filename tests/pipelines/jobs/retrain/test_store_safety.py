"""Kills, a full disk and two jobs at once."""

import errno
import os
import shutil
import subprocess
import sys
import threading

import pytest

from incdt_core import load_model
from incdt_core.store import promotion
from incdt_core.store.versions import ModelStore
from incdt_pipelines.jobs import night
from incdt_schemas.storage import files
from support.command import refuse, run, succeed, train
from support.days import day, with_shuffled_labels


def states_of_the_disk(monkeypatch, model, copies, is_wanted, action):
    """Copies the model's folder before each change that `action` makes to it, which is what a kill there leaves."""
    states, lock = [], threading.RLock()

    def copying(change):
        def wrapped(*paths, **options):
            with lock:
                if str(paths[-1]).startswith(str(model)) and os.path.exists(paths[0]) and is_wanted(str(paths[-1])):
                    states.append(shutil.copytree(model, copies / str(len(states))))
                return change(*paths, **options)

        return wrapped

    with monkeypatch.context() as patch:
        for owner, name in ((os, "replace"), (os, "link"), (os, "remove"), (shutil, "rmtree")):
            patch.setattr(owner, name, copying(getattr(owner, name)))
        result = action()
    return states, result


def restore(model, state):
    shutil.rmtree(model)
    shutil.copytree(state, model)


@pytest.mark.parametrize(
    ("is_wanted", "least_states"),
    [
        pytest.param(lambda path: "/_work/" not in path, 10, id="publish"),
        pytest.param(lambda path: "/_work/" in path, 25, id="work folder", marks=pytest.mark.thorough),
    ],
)
@pytest.mark.slow
def test_a_kill_at_any_write_leaves_a_store_that_opens_and_retrains(
    nights, tmp_path, monkeypatch, is_wanted, least_states
):
    nights.start(head_rows=2000, round_growth=1, keep_versions=1)
    nights.add(day(1))
    before = nights.retrain()
    nights.add(day(2))
    states, after = states_of_the_disk(monkeypatch, nights.model, tmp_path / "states", is_wanted, nights.retrain)
    assert (len(states) >= least_states, after["pruned"]) == (True, [1])
    seen = set()
    for state in states:
        restore(nights.model, state)
        seen.add(load_model(nights.model).fingerprint)
        history = nights.run("versions")
        assert history["log"][-1]["version"] == history["current"]
        for entry in history["versions"]:
            promotion.whole_version(ModelStore(nights.model), entry["version"])
        again = nights.retrain()
        assert (again["fingerprint"], again["rows"], again["files"]) == (after["fingerprint"], 6000, 3)
        assert files.list_files(f"{nights.model}.private") == []
    assert seen == {before["fingerprint"], after["fingerprint"]}


def test_a_kill_during_a_rollback_never_frees_the_files_that_it_excludes(nights, tmp_path, monkeypatch):
    nights.start()
    nights.add(day(1))
    nights.retrain()

    def roll_back():
        return nights.run("rollback", "--exclude")

    states, _ = states_of_the_disk(monkeypatch, nights.model, tmp_path / "states", bool, roll_back)
    assert len(states) == 3
    for state in states:
        restore(nights.model, state)
        history = nights.run("versions")
        assert history["current"] == 2 or history["excluded"]
        assert nights.retrain()["status"] == "nothing new"


def test_a_disk_that_fills_at_any_write_of_a_publish_leaves_the_current_version(nights, monkeypatch):
    before = nights.start()
    nights.add(day(1))
    sync, failures = os.fsync, 0
    while True:
        left = [failures]

        def sync_until_full(descriptor, left=left):
            if os.path.isfile(descriptor):
                left[0] -= 1
            if left[0] < 0:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            sync(descriptor)

        monkeypatch.setattr(os, "fsync", sync_until_full)
        outcome = run(*nights.retrain_arguments())
        if outcome.status == 0:
            break
        failures += 1
        assert (outcome.status, "No space left" in outcome.err, "Traceback" in outcome.err) == (1, True, False)
        assert load_model(nights.model).fingerprint == before["fingerprint"]
        assert list(nights.model.rglob("*.tmp")) == []
    assert (failures >= 7, nights.run("describe")["rows"]) == (True, 4000)


def test_a_disk_that_fills_while_rows_are_encoded_stops_with_the_cause(nights, monkeypatch):
    nights.start()
    nights.add(day(1))
    replace = os.replace

    def replace_unless_rows(source, target):
        if "/rows/" in str(target):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", replace_unless_rows)
        outcome = run(*nights.retrain_arguments())
    assert (outcome.status, "No space left" in outcome.err) == (1, True)
    assert nights.retrain()["rows"] == 4000


def test_a_second_job_is_refused_and_a_dead_jobs_lock_needs_nobody(nights):
    nights.start()
    nights.add(day(1))
    holding = (
        "import sys; from incdt_core.store.versions import ModelStore\n"
        "with ModelStore(sys.argv[1]).writing(): print(flush=True); sys.stdin.read()"
    )
    command = [sys.executable, "-c", holding, nights.model]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        assert "Another job" in refuse(*nights.retrain_arguments())
        assert "Another job" in refuse("rollback", "--model", nights.model)
        assert nights.run("versions")["current"] == 1
        holder.kill()
    assert nights.retrain()["status"] == "promoted"


@pytest.mark.s3
def test_on_s3_a_night_is_learnt_or_held_back_and_a_rollback_under_way_is_respected(nights, s3, s3_folder, monkeypatch):
    model, flags = f"{s3_folder}/model", ["--", *s3.flags]
    arguments = ["retrain", nights.data, "--model", model, *flags]
    nights.add(day(0))
    train(nights.data, model, *flags)
    nights.add(day(1))
    assert succeed(*arguments)["rows"] == 4000
    nights.add(with_shuffled_labels(day(2)))
    assert run(*arguments).status == 3
    succeed("exclude", "--version", 3, "--model", model, *flags)

    nights.add(day(3))
    collect = night.finished

    def collect_after_a_rollback(job):
        promotion.roll_back(ModelStore(model), None, "", exclude=False)
        return collect(job)

    monkeypatch.setattr(night, "finished", collect_after_a_rollback)
    assert "stored but not promoted" in refuse(*arguments)
    history = succeed("versions", "--model", model, *flags)
    assert [entry["state"] for entry in history["versions"]] == ["current", "rolled back", "held back", "stored"]


@pytest.mark.flink
def test_flink_retrains_to_the_local_model(nights, tmp_path, flink_flags):
    nights.start(head_rows=2000, round_growth=1)
    nights.add(day(1))
    local = succeed("retrain", nights.data, "--model", shutil.copytree(nights.model, tmp_path / "local"))
    on_flink = nights.retrain("--", *flink_flags)
    assert (on_flink["fingerprint"], on_flink["gate"]) == (local["fingerprint"], local["gate"])
