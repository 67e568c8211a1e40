import numpy as np
import pyarrow as pa
import pytest

from incdt_core.training.in_order.online_learner import OnlineLearner
from support.command import train
from support.learning import facts_of, hits_ahead, learnt, online_for
from support.tables import generated, write


def stream(rows, flips):
    """From row 12,000 on, the label turns round where `flips` holds."""
    a, b, c = np.random.default_rng(0).random((3, rows))
    label = np.where(a > 0.3, (b > 0.5) | (a > 0.65), 0).astype(bool)
    label ^= flips(a) & (np.arange(rows) >= 12_000)
    return pa.table({"a": a, "b": b, "c": c, "label": label.astype(np.int8)})


FLIPS = {"everywhere": lambda a: a >= 0, "in a part": lambda a: (a > 0.3) & (a <= 0.65)}


@pytest.mark.parametrize("where", FLIPS)
def test_it_prunes_what_has_drifted_and_learns_it_again(where):
    table = stream(24_000, FLIPS[where])
    online = online_for(table, "vfdt", drift=True, tau=0.1)
    assert hits_ahead(online, table)[-3000:].mean() > 0.98
    assert online.model().size.nodes < learnt(table, "vfdt", tau=0.1).model().size.nodes
    assert facts_of(online)["subtrees pruned for drift"] == 1
    tree = online.model().tree
    assert tree.column[0] == 0 and tree.share[1] == pytest.approx(tree.threshold[0], abs=0.02)
    assert online.model().class_rows.sum() == 24_000


@pytest.mark.parametrize("where", FLIPS)
def test_batches_and_a_resumed_run_give_one_tree(where):
    table, settings = stream(17_000, FLIPS[where]), {"drift": True, "tau": 0.1}
    online = learnt(table[:9001], "vfdt", **settings)
    for start in range(9001, 17_000, 1777):
        online = OnlineLearner.resume(online.trained())
        online.learn(table[start : start + 1777])
    assert online.model().fingerprint == learnt(table, "vfdt", **settings).model().fingerprint


def test_without_drift_it_gives_vfdts_own_tree():
    table = generated("sea", 30_000, drift="none", noise=0.1)
    assert learnt(table, "vfdt", drift=True).model().fingerprint == learnt(table, "vfdt").model().fingerprint


def test_the_command_learns_in_order_unasked(tmp_path):
    table = stream(15_000, FLIPS["everywhere"])
    facts = train(write(tmp_path / "t.parquet", table), tmp_path / "m", learner="vfdt", drift=True)
    assert facts["fingerprint"] == learnt(table, "vfdt", drift=True).model().fingerprint
