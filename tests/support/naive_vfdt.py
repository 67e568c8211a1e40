"""VFDT in plain Python, slow and obvious. Rows are lists of small whole numbers or of strings."""

import itertools
import math
from collections import Counter


def entropy(counts):
    rows = sum(counts.values())
    return -sum(count / rows * math.log2(count / rows) for count in counts.values() if count)


def gini(counts):
    rows = sum(counts.values())
    return 1 - sum((count / rows) ** 2 for count in counts.values())


def candidate_sides(values):
    """Every set of values that could go left: each subset of categories, or each prefix of numbers."""
    values = sorted(values)
    if isinstance(values[0], str):
        return [set(side) for size in range(1, len(values)) for side in itertools.combinations(values, size)]
    return [set(values[:size]) for size in range(1, len(values))]


def best_split(counts_by_value, impurity):
    """The drop in impurity, the values on the left, and each side's class counts."""
    total = sum(counts_by_value.values(), Counter())
    best = (0.0, None, None)
    for side in candidate_sides(counts_by_value):
        left = sum((counts_by_value[value] for value in side), Counter())
        children = (left, total - left)
        gain = impurity(total) - sum(child.total() / total.total() * impurity(child) for child in children)
        if gain > best[0] + 1e-12:
            best = (gain, side, children)
    return best


class Node:
    def __init__(self, number, counts, counted_since):
        self.number, self.counts, self.counted_since = number, counts, counted_since
        self.column = self.statistics = None

    def activate(self, columns, now):
        self.statistics = {column: {} for column in range(columns)}
        self.active_since, self.rows = now, 0

    def child_for(self, row):
        value = row[self.column]
        return self.children[value not in self.left_values if isinstance(value, str) else value > self.threshold]


class NaiveVfdt:
    def __init__(self, columns, classes, *, criterion, delta, tau, n_min, drop_poor_attributes, room_for_leaves):
        """`room_for_leaves` says how many leaves can be active in a tree of a given number of nodes."""
        self.columns, self.delta, self.tau, self.n_min = columns, delta, tau, n_min
        self.impurity, self.range = (entropy, math.log2(classes)) if criterion == "gain" else (gini, 1)
        self.drops, self.room_for_leaves = drop_poor_attributes, room_for_leaves
        self.nodes = [Node(0, Counter(), 0)]
        self.nodes[0].activate(columns, 0)
        self.seen, self.next_review = 0, 10_000
        self.events = Counter()

    def learn(self, row, label):
        if self.seen == self.next_review:
            self.events["revived"] += self.keep_most_promising([node for node in self.nodes if node.column is None])
            self.next_review += max(10_000, 10 * len(self.nodes))
        self.seen += 1
        leaf = self.nodes[0]
        while leaf.column is not None:
            leaf.counts[label] += 1
            leaf = leaf.child_for(row)
        leaf.counts[label] += 1
        if leaf.statistics is None:
            return
        for column, counts_by_value in leaf.statistics.items():
            counts_by_value.setdefault(row[column], Counter())[label] += 1
        leaf.rows += 1
        if leaf.rows % self.n_min == 0:
            self.test(leaf)

    def test(self, leaf):
        splits = {column: best_split(counts, self.impurity) for column, counts in leaf.statistics.items()}
        ranked = sorted(splits, key=lambda column: -round(splits[column][0], 12))
        best_gain, left_values, children = splits[ranked[0]]
        if best_gain < 1e-10:
            return
        second_gain = splits[ranked[1]][0] if len(ranked) > 1 else 0
        bound = math.sqrt(self.range**2 * math.log(1 / self.delta) / (2 * leaf.rows))
        if best_gain - second_gain > bound or bound < self.tau:
            if self.room_for_leaves(len(self.nodes) + 2):
                self.events["by bound" if best_gain - second_gain > bound else "by tie"] += 1
                self.split(leaf, ranked[0], left_values, children)
        elif self.drops:
            for column in ranked[2:]:
                if best_gain - splits[column][0] > bound:
                    del leaf.statistics[column]
                    self.events["dropped"] += 1

    def split(self, leaf, column, left_values, children):
        if not isinstance(max(left_values), str):
            leaf.threshold = (max(left_values) + min(leaf.statistics[column].keys() - left_values) - 1) // 2
        leaf.column, leaf.left_values, leaf.statistics = column, left_values, None
        leaf.children = [Node(len(self.nodes) + side, children[side], leaf.active_since) for side in (0, 1)]
        self.nodes += leaf.children
        self.keep_most_promising([node for node in self.nodes if node.statistics is not None] + leaf.children)

    def keep_most_promising(self, leaves):
        """Returns how many became active."""

        def promise(leaf):
            errors = leaf.counts.total() - max(leaf.counts.values(), default=0)
            return errors / (self.seen - leaf.counted_since)

        ranked = sorted(leaves, key=lambda leaf: (-promise(leaf), leaf.number))
        room = self.room_for_leaves(len(self.nodes))
        for leaf in ranked[room:]:
            self.events["deactivated"] += leaf.statistics is not None
            leaf.statistics = None
        started = [leaf for leaf in ranked[:room] if leaf.statistics is None]
        for leaf in started:
            leaf.activate(self.columns, self.seen)
        return len(started)
