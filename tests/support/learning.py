"""Learning in order, with no command and no store."""

from incdt_core.learners.registry import resolve_settings
from incdt_core.training.in_order.score_first import ScoringLearner
from incdt_schemas.columns.label import Label


def online_for(table, learner, **settings):
    features = [name for name in table.schema.names if name != "label"]
    return ScoringLearner(resolve_settings({"label": "label", "learner": learner, **settings}), features)


def learnt(table, learner, **settings):
    online = online_for(table, learner, **settings)
    online.learn(table)
    return online


def facts_of(online):
    return online.live()[0].facts()


def hits_ahead(online, table):
    """Whether each row was predicted rightly before it was learnt. The classes are 0 and 1."""
    scores = online.score_then_learn(table, Label.of("label", table["label"].type, "01"))
    return scores.probabilities.argmax(axis=1) == table["label"].to_numpy()
