"""ITI's tree, built top down from lists of rows in the most obvious way."""

import math
from collections import Counter

TIE = 1e-6


def entropy(labels):
    """Rows times entropy, in nats."""
    return sum(count * math.log(len(labels) / count) for count in Counter(labels).values())


def candidates(values):
    """Every test of one column in the order of ties, each as the side of every row: True for left."""
    present = sorted({value for value in values if value is not None})
    has_missing = None in values
    if any(isinstance(value, str) for value in present):
        asked = [*present, *[None] * has_missing]
        return [[value == name for value in values] for name in (asked[:1] if len(asked) == 2 else asked)]
    cuts = [(cut, False) for cut in (present if has_missing else present[:-1])]
    cuts += [(cut, True) for cut in present[:-1] if has_missing]
    return [[missing_left if value is None else value <= cut for value in values] for cut, missing_left in cuts]


def best_test(columns, labels):
    offers = []
    for name, values in columns.items():
        tests, best, best_gain = candidates(values), None, 0
        for sides in tests:
            parts = ([label for label, at in zip(labels, sides, strict=True) if at == side] for side in (True, False))
            gain = entropy(labels) - sum(map(entropy, parts))
            if gain > best_gain + TIE:
                best, best_gain = sides, gain
        if best:
            offers.append((best_gain, name, best, len(tests)))
    chosen, best_ratio = None, 0
    for gain, name, sides, count in offers:
        if 2 * gain + TIE >= max(offer[0] for offer in offers) and gain / entropy(sides) > best_ratio + 1e-7:
            chosen, best_ratio = (name, sides, count), gain / entropy(sides)
    return chosen


def build(columns, labels, rows, classes, prune):
    """A leaf is its sorted row numbers, and a node is (column, left, right). Returns it with its length in bits."""
    own = [labels[row] for row in rows]
    exceptions = len(own) - max(Counter(own).values())
    leaf_bits = 1 + math.log2(classes) + exceptions * (math.log2(len(own)) + math.log2(max(classes - 1, 1)))
    test = best_test({name: [values[row] for row in rows] for name, values in columns.items()}, own)
    if test is None:
        return rows, leaf_bits
    name, sides, count = test
    (left, left_bits), (right, right_bits) = (
        build(columns, labels, [row for row, at in zip(rows, sides, strict=True) if at == side], classes, prune)
        for side in (True, False)
    )
    node_bits = 1 + math.log2(len(columns) * count) + left_bits + right_bits
    return (rows if prune and leaf_bits < node_bits - 1e-9 else (name, left, right)), min(leaf_bits, node_bits)
