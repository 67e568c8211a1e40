"""Another library's parameter leads to ours, by every way in."""

import re

import pytest

from incdt_core import TreeClassifier
from incdt_core.learners.foreign_names import ADVICE, OTHER_NAMES, advice_for
from incdt_core.learners.registry import resolve_settings
from incdt_schemas import InputError
from incdt_transforms import Train
from support import command
from support.days import Nights, day
from support.manual import DOCS

SETTINGS = resolve_settings({"label": "label", "learner": "boosted"}).flat().keys()


def test_every_setting_that_is_named_exists_and_no_other_name_is_one():
    advised = {name for advice in ADVICE.values() for name in re.findall(r'(?<![{])"(\w+)"(?![}:])', advice)}
    assert {*OTHER_NAMES, *advised} <= SETTINGS
    assert SETTINGS.isdisjoint(" ".join([*OTHER_NAMES.values(), *ADVICE]).split())


def test_the_guides_table_agrees_with_the_errors():
    table = (DOCS / "guides/choosing-a-learner.md").read_text().partition("| In LightGBM")[2].partition("\n\n")[0]
    rows = re.findall(r"^\| (.*`.*) \| (.*) \|$", table, re.MULTILINE)
    assert len(rows) > 15
    for theirs, ours in rows:
        for name in set(re.findall(r"`(\w+)`", theirs)) - SETTINGS - {"pred_contrib"}:
            assert all(word in advice_for(name) for word in re.findall(r"`([^`]+)`", ours)), name


def test_the_commands_and_the_transform_say_what_to_use(tmp_path):
    nights = Nights(tmp_path)
    nights.start()
    start = ["train", nights.data, "--label", "label", "--model", nights.model]
    (tmp_path / "a.toml").write_text("random_state = 1")
    assert 'calls it "max_trees". These have it: boosted.' in command.refuse(*start, "--set", "n_estimators=9")
    assert 'calls it "seed"' in command.refuse(*start, "--config", tmp_path / "a.toml")
    assert 'calls it "max_leaves"' in command.refuse(*start, "--num-leaves=31")
    assert 'calls it "bins"' in command.refuse(*nights.retrain_arguments("--set", "max_bin=9"))
    with pytest.raises(InputError, match='"exposure"'):
        Train(nights.model, label="label", base_margin="years")


def test_an_estimator_says_what_to_use():
    with pytest.raises(InputError, match=r'"max_trees"\.\n.*"seed"\.\n.*INCDT_THREADS'):
        TreeClassifier("boosted", n_estimators=9, random_state=0, n_jobs=2).fit(day(0), "label")
    with pytest.raises(InputError, match='calls it "l2"'):
        TreeClassifier("boosted").set_params(reg_lambda=1)
    with pytest.raises(TypeError, match=r"eval_set.*holds rows out by itself"):
        TreeClassifier("boosted").fit(day(0), "label", eval_set=[(day(1), "label")])
