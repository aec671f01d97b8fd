"""How `auto` chooses, and how near it comes to timed collectives."""

import csv
from functools import cache

import numpy as np
import pytest

from kelisim.network.collectives import Communicator
from kelisim.network.parts import ScaleUp
from tests.network.machines import everyone, machine, strided
from tests.support.shared import SHARED, needs_shared

SIZES = np.geomspace(8, 1e11, 60)
OPS = ["all_reduce", "reduce_scatter", "all_gather", "all_to_all", "broadcast", "shift", "to_host"]


def chosen(fabric, groups, size, library="nccl"):
    return Communicator(fabric, groups, library).plan("all_reduce", size).algorithm


def test_many_nodes_use_a_tree_for_little_and_a_ring_for_much():
    fabric = machine(256)
    assert chosen(fabric, everyone(256), 1e4) == "tree"
    assert chosen(fabric, everyone(256), 1e11) == "ring"


def test_only_a_switch_that_reduces_is_asked_to():
    assert chosen(machine(8, scale_up="nvswitch-3"), everyone(8), 1e10) == "in-switch"
    assert chosen(machine(8, scale_up="nvswitch-2"), everyone(8), 1e10) == "ring"
    assert chosen(machine(64, topology={"reduces": True}), strided(64, 8), 1e10) == "in-switch"


def test_the_custom_all_reduce_serves_small_buffers_in_one_node():
    fabric = machine(16)
    by_size = [chosen(fabric, everyone(8), size, "custom") for size in (1e4, 4e6, 1e8)]
    assert by_size == ["one-shot", "two-shot", "ring"]
    assert chosen(fabric, everyone(3), 1e4, "custom") == "ring"
    assert chosen(fabric, everyone(16), 1e4, "custom") == chosen(fabric, everyone(16), 1e4)
    assert chosen(machine(8, scale_up="pcie"), everyone(4), 1e4, "custom") == "ring"


def test_the_choice_ignores_siblings_oversubscription_and_slow_links():
    nic, groups = {"base": "connectx-6", "per_node": 1}, strided(512, 8)
    slow = [{"rank": 0, "slowdown": 9}]
    crowded = machine(512, nic=nic, topology={"oversubscription": 8}, slow_links=slow)
    quiet = machine(512, nic=nic)
    for size in SIZES[::4]:
        assert chosen(crowded, groups, size) == chosen(quiet, groups[5:6], size)


@pytest.mark.parametrize("scale_up", ScaleUp.names())
def test_alone_more_bytes_take_longer_and_never_beat_lossless_links(scale_up):
    for ranks in (4, 32):
        real, lossless = (
            Communicator(machine(32, scale_up=scale_up, lossless=flag), everyone(ranks), "custom")
            for flag in (False, True)
        )
        for op in OPS:
            seconds = real.seconds(op, SIZES)
            assert (np.diff(seconds) > 0).all()
            assert (seconds > lossless.seconds(op, SIZES)).all()


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("members", [4, 24])
def test_arrays_numbers_and_plans_give_one_time(op, members):
    fabric = machine(24, 6, scale_up="nvswitch-3")
    group = Communicator(fabric, np.arange(24).reshape(-1, members), "custom")
    for size, seconds in zip(SIZES.tolist(), group.seconds(op, SIZES), strict=True):
        plan = group.plan(op, size)
        assert plan.seconds == group.seconds(op, size) == seconds
        played = 0.0
        for leg in plan.legs:
            rate = (fabric.links.capacity(leg.pattern.links) / leg.pattern.weights).min()
            played += leg.latency_s + leg.size_bytes / min(rate, leg.max_rate)
        assert played == pytest.approx(seconds, rel=1e-12)


SCALE_UPS = {
    "a100-40gb": "nvswitch-2",
    "a100-80gb": "nvswitch-2",
    "h100-sxm": "nvswitch-3",
    "h200": "nvswitch-3",
    "b200": "nvswitch-4",
    "gb200": "nvl72",
    "mi300x": "infinity-fabric-mi300x",
}


@cache
def benchmarked(device, ranks, per_node, gbps, library):
    nic, host = ("connectx-6", 32e9) if gbps == "200" else ("connectx-7", 64e9)
    fabric = machine(ranks, per_node, scale_up=SCALE_UPS[device], nic=nic, host_bandwidth=host)
    return Communicator(fabric, everyone(ranks), "custom" if library == "custom" else "nccl")


@needs_shared
def test_auto_is_near_timed_collectives():
    errors = {"in a node": [], "across nodes": []}
    with (SHARED / "measurements" / "collectives.csv").open() as file:
        for row in csv.DictReader(file):
            ranks, per_node = int(row["ranks"]), int(row["devices_per_node"])
            gbps = row["nic_gbps_per_device"]
            group = benchmarked(row["device"], ranks, per_node, gbps, row["library"])
            ratio = group.seconds(row["op"], float(row["bytes"])) / float(row["time_s"])
            errors["across nodes" if ranks > per_node else "in a node"].append(abs(ratio - 1))
    means = {where: float(np.mean(each)) for where, each in errors.items()}
    assert means["in a node"] < 0.09
    assert means["across nodes"] < 0.08
