import itertools

import numpy as np
import pyarrow as pa

from support.learning import facts_of, learnt, online_for


def accuracy(online, table):
    return np.mean(online.model().predict_proba(table).argmax(axis=1) == table["label"].to_numpy())


def test_a_change_of_test_discards_the_subtree():
    a, b, c = np.random.default_rng(0).integers(0, 2, (3, 4000))
    table = pa.table({"a": a, "b": b, "c": c, "label": np.where(np.arange(4000) < 600, a & (b | c), c)})
    online = learnt(table[:600], "id4")
    before = online.model()
    assert before.tree.column[0] == 0 and accuracy(online, table[:600]) == 1
    for row in range(600, 4000):
        online.learn(table[row : row + 1])
        if (after := online.model()).tree.column[0] != 0:
            break
    assert (after.tree.column[0], after.size.nodes) == (2, 3)
    assert facts_of(online)["subtrees discarded"] > 0


def test_it_never_settles_on_a_majority_of_five_which_iti_learns():
    """The columns are equally good, so each pass over all 32 cases passes the lead between them."""
    cases, random = np.array([*itertools.product([0, 1], repeat=5)]), np.random.default_rng(0)
    table = pa.table({f"x{at}": cases[:, at] for at in range(5)} | {"label": (cases.sum(axis=1) > 2).astype(int)})
    id4, discarded, accuracies = online_for(table, "id4"), [], []
    for _ in range(10):
        id4.learn(table.take(np.concatenate([random.permutation(32) for _ in range(30)])))
        discarded.append(facts_of(id4)["subtrees discarded"])
        accuracies.append(accuracy(id4, table))
    assert min(np.diff(discarded)) > 30
    assert max(accuracies) < 0.9
    assert accuracy(learnt(table, "iti", prune=False), table) == 1
