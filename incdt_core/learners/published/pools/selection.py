"""Which trees die and which breed: by generations on a box of rows, or by health points at every row."""

from typing import NamedTuple

import numpy as np

from incdt_core.learners.published.pools.mutation import breed, merge_into_best, plant
from incdt_core.learners.published.pools.nodes import leaf_of
from incdt_core.learners.published.pools.pool import (
    BEST,
    ROWS_SEEN,
    Pool,
    count_leaves,
    elect,
    fill_probabilities,
    judge,
)
from incdt_core.runtime.compilation import cold_helper, hot_helper, kernel
from incdt_schemas.arrays import Array

# Until the window is first full, a new pool gets this many generations whenever the rows have doubled.
_EARLY_GENERATIONS = 10


class Rules(NamedTuple):
    first_generations: int
    # For each later box. With none, the pool lives by health points.
    generations: int
    newborn_health: float
    most_health: float


@cold_helper
def _ranking(pool: Pool) -> Array:
    """The members in the order of `elect`."""
    trees, hits, best = pool.trees, pool.hits, pool.counters[BEST]
    order, merits = np.empty(len(hits), np.int64), np.empty(len(hits), np.int64)
    for member in range(len(hits)):
        merit, at = (hits[member] << 17) - 2 * trees[member, 0].end + (member == best), member
        while at and merits[at - 1] < merit:
            order[at], merits[at] = order[at - 1], merits[at - 1]
            at -= 1
        order[at], merits[at] = member, merit
    return order


@kernel
def evolve(pool: Pool, generations: int) -> None:
    """In each generation, mutations of the better half replace the worse half. Every tree must have been judged."""
    for _ in range(generations):
        order = _ranking(pool)
        for rank in range(len(order) // 2):
            breed(pool, order[rank], order[len(order) - 1 - rank])
        elect(pool)
        if pool.merges:
            merge_into_best(pool, 0.0)
    elect(pool)


@hot_helper
def _share_health(pool: Pool, rules: Rules, slot: int) -> bool:
    """One step of the health-point learner, for the row that has just come. Says whether the best tree has changed."""
    trees, hits, is_hit, health, values = pool.trees, pool.hits, pool.is_hit, pool.health, pool.values
    label, total, earlier_best = pool.labels[slot], 0, pool.counters[BEST]
    for member in range(len(trees)):
        tree = trees[member]
        is_right = tree[leaf_of(tree, values, slot)].value == label
        hits[member] += np.int64(is_right) - np.int64(is_hit[member, slot])
        is_hit[member, slot] = is_right
        total += hits[member]
    has_erred = not is_hit[earlier_best, slot]
    best = elect(pool)
    is_merged = pool.merges and merge_into_best(pool, rules.newborn_health)
    points_a_hit, weakest, births = len(trees) / max(total, 1), (best + 1) % len(trees), 0
    for member in range(len(trees)):
        health[member] = min(max(health[member] + hits[member] * points_a_hit - 1, 0.0), rules.most_health)
        if member != best and health[member] < health[weakest]:
            weakest = member
        if health[member] == 0 and hits[member] < hits[best]:
            breed(pool, best, member)
            health[member], births = rules.newborn_health, births + 1
    if has_erred and not births:
        # Points only change hands, so a pool of equally wrong trees would otherwise never change.
        breed(pool, best, weakest)
        health[weakest] = rules.newborn_health
    return elect(pool) != best or best != earlier_best or is_merged


@cold_helper
def _select(pool: Pool, rules: Rules, slot: int) -> bool:
    """Says whether the best tree may have changed."""
    seen, window = pool.counters[ROWS_SEEN], len(pool.labels)
    if seen <= window:
        if seen < window and seen & (seen - 1):
            return False
        plant(pool)
        evolve(pool, rules.first_generations if seen == window else _EARLY_GENERATIONS)
        for member in range(len(pool.health)):
            pool.health[member] = rules.newborn_health
        return True
    if not rules.generations:
        return _share_health(pool, rules, slot)
    if seen % window:
        return False
    for member in range(len(pool.trees)):
        judge(pool, member)
    evolve(pool, rules.generations)
    return True


@kernel
def learn_rows(pool: Pool, rules: Rules, values: Array, labels: Array, scored: Array, probabilities: Array) -> None:
    """Unless `probabilities` is empty, fills it for each row of `scored` before that row of `values` is learnt."""
    is_scoring, window, counters = len(probabilities) > 0, pool.values, pool.counters
    counts, are_counts_stale = np.empty((pool.trees.shape[1] * is_scoring, pool.class_count), np.int64), True
    for row in range(len(labels)):
        slot = counters[ROWS_SEEN] % len(pool.labels)
        if is_scoring:
            if are_counts_stale:
                count_leaves(pool, counts)
            tree = pool.trees[counters[BEST]]
            leaf = leaf_of(tree, scored, row)
            fill_probabilities(counts[leaf], int(tree[leaf].value), probabilities[row])
            counts[leaf_of(tree, values, row), labels[row]] += 1
            if counters[ROWS_SEEN] >= len(pool.labels):
                counts[leaf_of(tree, window, slot), pool.labels[slot]] -= 1
        for column in range(len(values)):
            window[column, slot] = values[column, row]
        pool.labels[slot] = labels[row]
        counters[ROWS_SEEN] += 1
        are_counts_stale = _select(pool, rules, slot)
