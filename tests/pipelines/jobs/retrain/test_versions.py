"""`versions`, `promote`, `rollback`, `exclude` and retention."""

import shutil

import pytest

from incdt_core.store.versions import ModelStore
from support.command import refuse, run
from support.days import Nights, day, with_shuffled_labels
from support.tables import write


@pytest.fixture(scope="module")
def four_versions(tmp_path_factory):
    nights = Nights(tmp_path_factory.mktemp("versions"))
    nights.start()
    for seed in (1, 2):
        nights.add(day(seed))
        nights.retrain()
    nights.add(with_shuffled_labels(day(3)))
    nights.held_back()
    return nights


@pytest.fixture
def nights(four_versions, tmp_path):
    """Versions 1 to 3 were promoted in turn, and version 4 was held back."""
    nights = Nights(tmp_path)
    shutil.copytree(four_versions.data.parent, tmp_path, dirs_exist_ok=True)
    return nights


def states(nights):
    return {entry["version"]: entry["state"] for entry in nights.run("versions")["versions"]}


def test_a_held_version_is_kept_with_its_reason_and_can_be_promoted(nights):
    assert states(nights) == {1: "replaced", 2: "replaced", 3: "current", 4: "held back"}
    assert "collapsed" in nights.run("versions")["versions"][3]["reason"]
    assert nights.run("promote", 4, "--reason", "a \x1b[2J new offer") == {"version": 4, "previous": 3}
    assert nights.retrain()["status"] == "nothing new"
    log = nights.run("versions")["log"]
    assert [(event["action"], event["version"]) for event in log][2:] == [
        ("promote", 3),
        ("quarantine", None),
        ("hold", 4),
        ("promote", 4),
    ]
    text = run("versions", "--model", nights.model).out
    assert ("new offer" in text, "\x1b" in text) == (True, False)


def test_a_version_that_a_stream_replaced_is_shown_so(nights):
    nights.run("stream", nights.data, "--stop-after-idle", 0, "--gate", "off")
    assert states(nights)[3] == "replaced"


def test_a_store_without_a_current_version_says_how_to_choose_one_and_can_exclude(nights):
    (nights.model / "current.json").unlink()
    assert "`incdt promote`; the newest is 4" in refuse(*nights.retrain_arguments())
    assert len(nights.run("exclude", nights.data / "day-004.parquet")["excluded"]) == 1


def test_each_rollback_goes_further_back(nights):
    assert [nights.run("rollback")["version"] for _ in range(2)] == [2, 1]
    assert states(nights) == {1: "current", 2: "rolled back", 3: "rolled back", 4: "held back"}
    assert "No version that was current before" in refuse("rollback", "--model", nights.model)
    assert nights.run("describe")["rows"] == 2000


def test_rolled_back_files_come_again_unless_they_are_excluded(nights):
    nights.run("exclude", "--version", 4)
    nights.run("rollback")
    assert nights.retrain()["rows"] == 6000
    assert nights.run("rollback", "--exclude")["unlearnt_files"] == [str(nights.data / "day-003.parquet")]
    assert (nights.retrain()["status"], len(nights.retrain()["excluded_files"])) == ("nothing new", 2)
    assert nights.retrain("--full")["rows"] == 4000


def test_no_promote_stores_a_version_that_a_rollback_passes_over(nights):
    nights.run("exclude", "--version", 4)
    shutil.move(Nights(nights.data.parent / "more").add(day(4)), nights.data / "next.parquet")
    result = nights.retrain("--no-promote")
    assert (result["status"], result["version"], result["current"]) == ("stored", 5, 3)
    assert nights.retrain()["version"] == 6
    assert nights.run("rollback")["version"] == 3


def test_retention_keeps_the_current_version_and_the_one_before_it(nights):
    write(nights.data / "next.parquet", with_shuffled_labels(day(4)))
    assert nights.held_back("--set", "keep_versions=1")["pruned"] == [1, 4]
    assert states(nights) == {2: "replaced", 3: "current", 5: "held back"}


def test_a_damaged_version_cannot_be_promoted_but_can_be_left(nights):
    (nights.model / "versions/000004/state.npz.zst").write_bytes(b"")
    assert "damaged" in refuse("promote", 4, "--model", nights.model)
    (nights.model / "versions/000003/manifest.json").write_text("{")
    assert states(nights)[3] == "damaged"
    assert nights.run("rollback")["version"] == 2


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["promote"], "Name one version"),
        (["promote", 9], "no version 9"),
        (["rollback", "--version", 4], "not older"),
        (["exclude"], "Name either"),
        (["exclude", "--version", 9], "no version 9"),
        (["exclude", "--version", 2], "has learnt every file"),
        (["exclude", "absent.parquet"], "No file was found"),
    ],
)
def test_a_bad_request_changes_nothing(nights, arguments, words):
    events = ModelStore(nights.model).events()
    assert words in refuse(*arguments, "--model", nights.model)
    assert ModelStore(nights.model).events() == events


@pytest.mark.parametrize("command", [["versions"], ["promote", 1], ["rollback"], ["exclude", "--version", 1]])
def test_a_mistyped_folder_is_not_created(tmp_path, command):
    assert "There is no model" in refuse(*command, "--model", tmp_path / "absent")
    assert list(tmp_path.iterdir()) == []
