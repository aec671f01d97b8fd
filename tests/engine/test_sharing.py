import math
import random
from fractions import Fraction

import pytest

from kelisim.engine.sharing import Demand, max_min_fair


def random_problem(seed):
    rng = random.Random(seed)
    capacity = [rng.randint(1, 12) for _ in range(rng.randint(1, 6))]
    demands = [
        Demand(
            [
                (link, rng.choice([1, 1, 2, 8]))
                for link in rng.sample(range(len(capacity)), rng.randint(1, len(capacity)))
            ],
            rng.choice([math.inf, math.inf, 1, 0.25]),
        )
        for _ in range(rng.randint(1, 8))
    ]
    return demands, capacity


def loads(demands, rates, capacity):
    used = [0] * len(capacity)
    for demand, rate in zip(demands, rates, strict=True):
        for link, weight in demand.uses:
            used[link] += rate * weight
    return used


def filled_by_bisection(demands, capacity):
    """Finds the highest common rate by trial, and keeps those demands that cannot pass it."""
    fixed = {}

    def feasible(level, raised=None):
        rates = [fixed.get(i, level) + (i == raised) * 1e-7 for i in range(len(demands))]
        capped = all(rate <= each.max_rate for rate, each in zip(rates, demands, strict=True))
        used = loads(demands, rates, capacity)
        return capped and all(load <= most for load, most in zip(used, capacity, strict=True))

    while len(fixed) < len(demands):
        low, high = 0.0, 16.0
        for _ in range(40):
            middle = (low + high) / 2
            low, high = (middle, high) if feasible(middle) else (low, middle)
        fixed |= {i: low for i in range(len(demands)) if i not in fixed and not feasible(low, i)}
    return [fixed[i] for i in range(len(demands))]


def test_rates_are_those_found_by_trial():
    for seed in range(80):
        demands, capacity = random_problem(seed)
        rates = [each.rate for each in max_min_fair(demands, capacity)]
        assert rates == pytest.approx(filled_by_bisection(demands, capacity), abs=1e-6), seed


def test_no_link_is_overfilled_and_each_flow_is_the_fastest_on_a_full_link():
    for seed in range(500):
        demands, capacity = random_problem(seed)
        allotted = max_min_fair(demands, capacity)
        rates = [each.rate for each in allotted]
        used = loads(demands, rates, capacity)
        assert all(load <= most * (1 + 1e-9) for load, most in zip(used, capacity, strict=True))
        for demand, (rate, link) in zip(demands, allotted, strict=True):
            if link is None:
                assert rate == pytest.approx(demand.max_rate)
                continue
            assert link in dict(demand.uses)
            assert used[link] == pytest.approx(capacity[link])
            rivals = (r for r, d in zip(rates, demands, strict=True) if link in dict(d.uses))
            assert max(rivals) <= rate * (1 + 1e-9)


def test_what_a_held_flow_leaves_goes_to_the_others():
    demands = [Demand([(0, 1), (1, 1)]), Demand([(0, 1)]), Demand([(1, 2)])]
    rates = [each.rate for each in max_min_fair(demands, [10, 1])]
    assert rates == pytest.approx([Fraction(1, 3), Fraction(29, 3), Fraction(1, 3)])
