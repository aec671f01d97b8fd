from math import log

import pytest

import kelisim
from tests.support.scenarios import small

ON_TWO_NODES = {
    "model__layers": 2,
    "parallel__tp": 2,
    "parallel__dp": 2,
    "system__devices_per_node": 2,
    "training__micro_batch": 4,
}
DECODING = {
    "model": "llama3-8b",
    "system": {"device": "a100-80gb"},
    "inference": {"batch": 1, "input_len": 16, "output_len": 16},
}


def test_elasticities_agree_with_finite_differences_of_another_step():
    scenario = small(**ON_TWO_NODES)
    figures = kelisim.design_sensitivity(scenario, jobs=1).figures
    sizes = [abs(each.elasticity) for each in figures]
    assert sizes == sorted(sizes, reverse=True)
    for figure in figures[:6]:
        low_s, high_s = (
            kelisim.simulate(kelisim.load(scenario, {figure.key: figure.value * factor})).total_s
            for factor in (0.99, 1.01)
        )
        expected = log(high_s / low_s) / log(1.01 / 0.99)
        assert figure.elasticity == pytest.approx(expected, abs=0.01), figure.key


def test_without_latencies_the_elasticities_of_all_rates_add_up_to_minus_one():
    """Euler's theorem: with every rate doubled, the time halves."""
    answer = kelisim.design_sensitivity(small(**ON_TWO_NODES, stack="ideal"), jobs=1)
    rates = [each for each in answer.figures if each.key.endswith(("bandwidth", "peak_flops"))]
    assert sum(each.elasticity for each in rates) == pytest.approx(-1, abs=0.01)


def test_decoding_one_request_follows_memory_and_not_arithmetic():
    figures = kelisim.design_sensitivity(DECODING, jobs=1).figures
    by_key = {each.key: each.elasticity for each in figures}
    assert figures[0].key == "system.device.memory_bandwidth" and figures[0].elasticity < -0.6
    assert abs(by_key["system.device.peak_flops"]) < 0.05


def test_a_figure_at_its_limit_is_taken_from_one_side():
    scenario = small(model__layers=2, training__micro_batch=4, system__power_cap=700)
    figures = kelisim.design_sensitivity(scenario, jobs=1).figures
    [cap] = [each for each in figures if each.key == "system.power_cap"]
    assert cap.raised_s is None and cap.elasticity < 0
