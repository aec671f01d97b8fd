"""Workloads on one system: the queue, serving, and bills that add up."""

import random

import numpy as np
import pytest
from pytest import approx

import kelisim
from kelisim.studies.lifetime.view import in_repair
from tests.support.plans import (
    DAY_S,
    HOUR_S,
    NEVER,
    SERVING,
    STEP_TOKENS,
    TRAINING,
    YEAR_S,
    live,
    serving,
    training,
    warned,
)


def days(answer):
    return {
        each.name: None if each.start_s is None else (each.start_s / DAY_S, each.end_s / DAY_S)
        for each in answer.workloads
    }


def test_workloads_queue_in_order_and_one_that_fits_passes():
    answer = live(
        serving("first", duration="10 days"),
        serving("large", devices=32, start="1 day", duration="10 days"),
        serving("small", start="2 days", duration="3 days"),
        serving("next", after=["small", "large"]),
        serving("late", devices=32, start="50 days"),
    )
    expected = {"first": (0, 10), "large": (10, 20), "small": (2, 5), "next": (20, 100)}
    assert days(answer) == expected | {"late": None}
    assert [each.queued_s / DAY_S for each in answer.workloads] == [0, 9, 0, 0, 50]
    assert warned(answer, "late: it never started")


def test_the_queue_keeps_the_spares_free():
    answer = live(serving("a", duration="10 days"), serving("b"), failures={"spares": 8})
    assert days(answer)["b"] == (10, 100)


def test_a_daily_load_is_served_up_to_the_capacity():
    one = kelisim.simulate(SERVING | {"system": {"device": "h100-sxm"}})
    workload = serving(load=[0.25, 2], start="6 h", duration="33 h")
    answer = live(workload, failures=NEVER)
    (service,) = answer.workloads
    busy_s = (6 * 0.25 + 12 + 12 * 0.25 + 3) * HOUR_S
    assert service.tokens == approx(16 * one.tokens_per_s * busy_s)
    assert service.output_tokens == approx(service.tokens * 10 / 40)
    assert service.demand_served == approx(busy_s / (busy_s + 15 * HOUR_S))
    assert warned(answer, "demand peaks at 2 times")


def test_a_rate_is_served_in_full_while_there_is_room():
    (service,) = live(serving(rate=3), failures=NEVER).workloads
    assert service.requests == approx(3 * 100 * DAY_S)
    assert service.tokens == approx(40 * service.requests)


def test_a_replica_is_up_for_mtbf_over_mtbf_and_its_downtime():
    failures = {"mtbf": "9 h", "hardware_share": 0, "detection": "20 min", "restart": "40 min"}
    (service,) = live(serving(), failures=failures).workloads
    assert service.availability == approx(0.9, abs=3 * 0.09 / np.sqrt(service.failures))
    assert service.demand_served == approx(service.availability)


def test_a_failed_node_stops_all_its_replicas_until_it_is_back():
    failures = {"mtbf": "72 h", "hardware_share": 1, "detection": 0, "restart": 0, "repair": "1 h"}
    answer = live(serving(), failures=failures, devices=16, duration="1 year")
    (service,) = answer.workloads
    assert service.availability == approx(0.9, abs=3 * 0.09 / np.sqrt(service.failures))
    assert answer.availability == approx(service.availability, abs=1e-5)
    assert warned(answer, "failures left")


def test_a_scenario_that_hardly_loads_its_devices_is_warned_of():
    trickle = {**SERVING, "inference": {"rate": 1, "count": 5, "output_len": 4}}
    assert warned(live(serving(scenario=trickle)), "count as full load")
    assert not warned(live(serving()), "count as full load")


def test_a_run_that_fills_the_system_costs_what_its_steps_cost():
    step = kelisim.simulate(TRAINING | {"system": {"device": "h100-sxm", "devices": 16}})
    workload = training(tokens=1e6 * STEP_TOKENS, checkpoint={"overhead": 0})
    (run,) = live(workload, devices=16, failures=NEVER).workloads
    assert run.cost_usd == approx(1e6 * step.cost_usd, rel=1e-4)
    for part, joules in step.energy_by_part_j.items():
        assert run.energy_by_part_j[part] == approx(1e6 * joules, rel=1e-4)


@pytest.mark.parametrize(("years", "paid"), [(1, 0.25), (4, 1), (9, 1)])
def test_the_hardware_is_paid_for_once_at_most(years, paid):
    system = {"costs": {"years": 4, "electricity": 0.2}}
    answer = live(training(), serving(), system=system, duration=f"{years} years")
    assert answer.cost_by_part_usd == approx(
        {"hardware": paid * answer.price_usd, "electricity": 0.2 * answer.energy_j / 3.6e6}
    )


def test_rent_is_due_for_idle_devices_too():
    system = {"device": {"base": "h100-sxm", "rent": 2}, "costs": {"basis": "rented"}}
    answer = live(serving(devices=8), system=system, duration=None)
    assert answer.cost_by_part_usd == approx({"rent": 2 * 32 * 5 * YEAR_S / HOUR_S})
    assert answer.idle.cost_usd == approx(0.75 * answer.cost_usd)


@pytest.mark.parametrize("seed", range(5))
def test_time_energy_and_cost_add_up(seed):
    draw = random.Random(seed).choice
    workloads = [
        draw([training, serving])(
            f"job {at}",
            devices=draw([4, 8, 16, 32]),
            start=draw([0, "3 days"]),
            duration=draw(["2 days", "9 days", None]),
        )
        for at in range(4)
    ]
    failures = {"mtbf": draw(["1 day", "9 days"]), "repair": draw([0, "1 min", "2 days"])}
    answer = live(*workloads, failures=failures, duration="20 days", seed=seed)
    bills = [*answer.workloads, answer.idle]
    assert sum(bill.device_s for bill in bills) == approx(32 * 20 * DAY_S)
    for bill in (*bills, answer):
        assert sum(bill.energy_by_part_j.values()) == approx(bill.energy_j)
        assert sum(bill.cost_by_part_usd.values()) == approx(bill.cost_usd)
    equipment = answer.life.equipment
    assert answer.cost_usd == approx(equipment.cost_usd(20 * DAY_S, answer.energy_j))
    assert equipment.idle_w < answer.energy_j / answer.duration_s < equipment.peak_w

    started = [each for each in answer.workloads if each.start_s is not None]
    for each in started:
        assert sum(o.devices for o in started if o.start_s <= each.start_s < o.end_s) <= 32
        assert 0 <= each.availability <= 1
        if each.kind == "training":
            assert min(each.breakdown_s.values()) >= 0
            assert sum(each.breakdown_s.values()) == approx(each.end_s - each.start_s)
            assert each.tokens / STEP_TOKENS * each.step_s == approx(each.breakdown_s["training"])
    assert in_repair(answer.life).value.max() <= 32


def test_a_seed_repeats_and_the_spread_is_of_the_seeds_that_follow():
    def lived(**keys):
        return live(training(tokens=1e12), failures={"mtbf": "1 day", "repair": 0}, **keys)

    answer = lived(seed=7, seeds=3)
    times_s = [lived(seed=seed).workloads[0].time_to_train_s for seed in (7, 8, 9)]
    spread = answer.workloads[0].spread["time_to_train_s"]
    assert answer.workloads[0].time_to_train_s == times_s[0]
    assert (spread.low, spread.high) == (min(times_s), max(times_s))
    assert spread.low < spread.mean < spread.high
