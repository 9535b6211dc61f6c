import itertools
import math

import pytest

from profcollect.analysis.optimiser import Optimiser

POINTS = list(itertools.product([1, 2, 4, 8, 16, 32], range(1, 9), ["a", "b", "c"], [0, 1], range(5)))


def cost(point):
    tile, unroll, method, flag, _ = point
    if tile * unroll > 128:
        return None
    return (1 + abs(math.log2(tile / 8))) * (1 + (unroll - 3) ** 2 / 9) * (1 + (method != "b")) * (2 - flag)


def search(points, seed, budget, width=1):
    optimiser, tried = Optimiser(points, seed), []
    while len(tried) < budget and (rows := optimiser.ask(width)):
        tried += rows
        for row in rows:
            optimiser.tell(row, cost(points[row]))
    return tried


@pytest.mark.parametrize("width", [1, 4])
def test_it_finds_the_best_of_288_settings_in_48_distinct_trials(width):
    for seed in range(3):
        tried = search(POINTS, seed, 48, width)
        assert len(set(tried)) == 48
        assert min(filter(None, (cost(POINTS[row]) for row in tried))) == 1


def test_the_seed_decides_its_choices():
    assert search(POINTS, 1, 15) == search(POINTS, 1, 15) != search(POINTS, 2, 15)


@pytest.mark.parametrize("points", [POINTS[:1], POINTS[:14], POINTS[-14:]])
def test_it_ends_once_all_are_tried_even_if_they_tie_or_fail(points):
    assert sorted(search(points, 0, 99)) == list(range(len(points)))
