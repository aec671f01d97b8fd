import math

import pytest

import kelisim
from tests.support.serving import served

STACK = {"base": "ideal", "step_overhead": "1 s"}
JOB = {"input_len": 1, "output_len": 1, "max_batch": 1, "rate": 1, "count": 800}


def test_capacity_is_where_erlangs_md1_distribution_puts_it():
    # Up to one service time, P(wait <= t) = (1 - use) exp(use t).
    slo = {"ttft": "2 s", "attainment": (1 - 0.5) * math.exp(0.5)}
    found = kelisim.capacity(served(JOB | {"slo": slo}, stack=STACK))
    assert found.rate_per_s == pytest.approx(0.5, rel=0.1)
    assert found.low_per_s <= found.rate_per_s <= found.high_per_s
    assert {each.limited_by for each in found.seeds} == {"ttft"}


def test_a_loose_slo_does_not_let_capacity_pass_the_service_rate():
    found = kelisim.capacity(served(JOB | {"slo": {"ttft": "1 h"}}, stack=STACK), seeds=1)
    assert found.rate_per_s == pytest.approx(1, rel=0.1)
    assert found.seeds[0].limited_by == "overload"


def test_an_slo_that_no_rate_meets_gives_zero_and_a_warning():
    job = JOB | {"count": 50, "slo": {"ttft": "0.5 s"}}
    found = kelisim.capacity(served(job, stack=STACK), seeds=1)
    assert found.rate_per_s == 0
    assert "No rate meets the SLO" in found.warnings[0]


def test_capacity_needs_an_slo():
    with pytest.raises(kelisim.ScenarioError, match="needs an SLO"):
        kelisim.capacity(served(JOB))
