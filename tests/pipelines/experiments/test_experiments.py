"""The article's experiments, at a small size."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest

from incdt_core.research.races import oracle_games
from incdt_core.research.races.oracle_games import Game
from incdt_pipelines.experiments import EXPERIMENTS, find_experiment
from incdt_schemas.columns.label import Label
from support.command import run
from support.learning import online_for
from support.tables import generated

NAMES = [name for name, place in EXPERIMENTS.items() if ".article:" in place]


@pytest.mark.parametrize("name", NAMES)
def test_each_prints_a_table_and_writes_a_chart_of_every_series(name, tmp_path, monkeypatch):
    monkeypatch.setattr(oracle_games, "_SCORED_TURNS", 1)
    outcome = run("experiment", name, "--scale", 0.01, "--output", tmp_path)
    assert outcome.status == 0, outcome.err
    result = json.loads((tmp_path / f"{name}.json").read_text())
    assert result["seeds"] == 2
    drawn = " ".join(ElementTree.parse(tmp_path / f"{name}.svg").getroot().itertext())
    for series, estimate in result["accuracy"].items():
        assert series in outcome.out
        assert all(word in drawn for word in series.split())
        assert all(0 <= mean <= 1 for mean in estimate["mean"])
    assert outcome.out.splitlines()[1:] == find_experiment(name).lines(result)


@pytest.mark.parametrize("learner", ["sliding-box", "health-point", "window-c45"])
def test_a_game_scores_as_the_learner_does_on_the_generated_table(learner):
    # This seed opens with every class, so the learner meets none later than the game's does.
    table = generated("oracle", 3200, seed=5, concept_seed=5)
    online = online_for(table, learner, window=25, seed=5)
    online.learn(table[:200])
    scores = online.score_then_learn(table[200:], Label.of("label", table["label"].type, "012"))
    is_hit = scores.probabilities.argmax(axis=1) == table["label"].to_numpy()[200:]
    game = Game(5)
    assert np.array_equal(game.play({"learner": learner, "window": 25}).is_hit, is_hit)
    assert is_hit.mean() > game.fit_whole().is_hit.mean() + 0.2
