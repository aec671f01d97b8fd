"""The two models are independent, so how near they come is a fact about both."""

import numpy as np
import pytest

import kelisim
from kelisim.analytic import inputs
from kelisim.analytic.memory import peak_bytes
from kelisim.analytic.numbers import Work
from kelisim.analytic.step import step_time
from kelisim.mapping.layout import Layout
from kelisim.mapping.machine import Machine
from tests.support.scenarios import random_scenarios, small


@pytest.fixture(scope="module")
def pairs():
    scenarios = random_scenarios(200, seed=1)
    return [(kelisim.estimate(each), kelisim.simulate(each)) for each in scenarios]


@pytest.mark.xdist_group("two hundred scenarios")
class TestOverRandomScenarios:
    def test_they_cover_every_strategy(self, pairs):
        trainings = [played.scenario.training for _, played in pairs]
        assert len({training.schedule for training in trainings}) == 6
        assert {training.zero_stage for training in trainings} == {0, 1, 2, 3}
        assert len({kind for training in trainings for kind in training.offload}) == 3
        for key in ("exposed_cp", "exposed_ep", "recompute"):
            assert any(played.breakdown_s[key] for _, played in pairs)

    def test_totals_are_within_2_percent_at_the_median_and_10_at_the_95th(self, pairs):
        errors = [abs(estimated.total_s / played.total_s - 1) for estimated, played in pairs]
        assert np.median(errors) <= 0.02
        assert np.percentile(errors, 95) <= 0.10

    def test_peak_memory_is_within_2_percent_at_the_median_and_15_at_the_95th(self, pairs):
        errors = [abs(e.memory.peak_bytes / p.memory.peak_bytes - 1) for e, p in pairs]
        assert np.median(errors) <= 0.02
        assert np.percentile(errors, 95) <= 0.15

    def test_each_breakdown_adds_up_and_no_term_is_negative(self, pairs):
        for result in (result for pair in pairs for result in pair):
            assert sum(result.breakdown_s.values()) == pytest.approx(result.total_s, rel=1e-9)
            assert min(result.breakdown_s.values()) >= -1e-12 * result.total_s


@pytest.mark.parametrize(
    "schedule", ["gpipe", "1f1b", "interleaved", "zb-h1", "zb-v", "dualpipe-v"]
)
@pytest.mark.parametrize(("zero_stage", "pp"), [(1, 2), (2, 2), (3, 2), (3, 1)])
def test_many_plans_at_once_equal_each_alone(schedule, zero_stage, pp):
    layouts = [
        Layout(
            Machine(
                small(
                    parallel={"tp": 2, "pp": pp, "dp": 8},
                    training__schedule=schedule,
                    training__zero_stage=zero_stage,
                    training__dp_overlap=True,
                    training__offload=["activations"],
                    training__global_batch=128,
                    training__micro_batch=micro_batch,
                )
            )
        )
        for micro_batch in (1, 2, 4)
    ]
    plan, state = inputs.plan_of(layouts[0]), inputs.state_of(layouts[0])
    works, sizes = list(map(inputs.work_of, layouts)), list(map(inputs.sizes_of, layouts))
    work = Work(*map(np.stack, zip(*works, strict=True)))
    by_microbatch = ("saved_bytes", "owed_bytes", "working_bytes")
    size = sizes[0]._replace(**{k: np.stack([getattr(s, k) for s in sizes]) for k in by_microbatch})

    alone_s = [step_time(plan, each, state).total_s for each in works]
    alone_bytes = [
        sum(peak_bytes(plan, s, w.microbatches).values()) for s, w in zip(sizes, works, strict=True)
    ]
    assert step_time(plan, work, state).total_s == pytest.approx(alone_s)
    assert sum(peak_bytes(plan, size, work.microbatches).values()) == pytest.approx(
        np.array(alone_bytes)
    )
