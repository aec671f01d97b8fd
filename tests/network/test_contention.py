"""Shared and slow links."""

import numpy as np
import pytest

from kelisim.network.collectives import Communicator
from tests.network.machines import everyone, machine, on_every_link, strided

SIZE = 1e9


def seconds(fabric, groups, op, size=SIZE):
    return Communicator(fabric, groups).seconds(op, size)


def uplink_bytes(fabric, groups, op):
    (leg,) = Communicator(fabric, groups).plan(op, 1).legs
    loads, edges = on_every_link(fabric, leg.pattern), fabric.graph().edges(data=True)
    return sum(loads[f["link"]] for *_, f in edges if f["link_class"].endswith("uplink"))


@pytest.mark.parametrize("ratio", [2, 4, 8])
def test_oversubscription_slows_all_to_all_past_one_leaf(ratio):
    fabric = machine(128, topology={"oversubscription": ratio}, lossless=True)
    leaving_a_leaf = 32 * SIZE * 96 / 128
    expected = leaving_a_leaf / (32 * 25e9 / ratio)
    assert seconds(fabric, everyone(128), "all_to_all") == pytest.approx(expected)
    assert seconds(fabric, everyone(32), "all_to_all") == pytest.approx(SIZE * 24 / 32 / 25e9)


def test_hash_collisions_cost_what_oversubscription_does():
    hashed, tapered = (
        seconds(machine(128, topology=topology), everyone(128), "all_to_all")
        for topology in ({"ecmp_efficiency": 0.5}, {"oversubscription": 2})
    )
    assert hashed == pytest.approx(tapered)
    assert hashed > seconds(machine(128), everyone(128), "all_to_all")


def test_rails_keep_a_unit_of_32_nodes_off_the_spines():
    assert uplink_bytes(machine(256, topology="rail"), everyone(256), "all_to_all") == 0
    assert uplink_bytes(machine(256, topology="fat-tree"), everyone(256), "all_to_all") > 0


def test_a_route_through_the_spines_has_two_more_hops():
    fabric = machine(64, topology={"hop_latency": "1 us"})
    near, far = (seconds(fabric, [[0, target]], "send_recv", 8) for target in (8, 32))
    assert far - near == pytest.approx(2e-6)


@pytest.mark.parametrize("op", ["to_host", "from_host"])
def test_two_devices_share_their_switchs_uplink(op):
    fabric = machine(8, pcie_switch="pcie-gen4", lossless=True)
    assert seconds(fabric, [[0, 2]], op) == pytest.approx(SIZE / 31.5e9)
    assert seconds(fabric, [[0, 1]], op) == pytest.approx(2 * SIZE / 31.5e9)


def test_a_nic_uses_the_uplink_only_from_another_switch_or_through_the_host():
    def crossing(**nic):
        fabric = machine(16, nic={"base": "connectx-6", **nic}, pcie_switch="pcie-gen4")
        return uplink_bytes(fabric, [[7, 15]], "send_recv")

    assert (crossing(), crossing(per_node=1), crossing(gpu_direct=False)) == (0, 4, 4)


def test_offload_and_the_nic_share_a_devices_pcie_link():
    fabric = machine(16, pcie_switch="pcie-gen4")
    (offload,) = Communicator(fabric, [[0]]).plan("to_host", SIZE).legs
    (send,) = Communicator(fabric, [[0, 8]]).plan("send_recv", SIZE).legs
    (shared,) = np.intersect1d(offload.pattern.links, send.pattern.links)
    assert fabric.links.name(shared) == "rank 0 to node 0 pcie 0"


def test_a_nic_faster_than_the_host_link_is_not_behind_it():
    fabric = machine(16, nic="connectx-8", pcie_switch="pcie-gen4", lossless=True)
    assert seconds(fabric, [[0, 8]], "send_recv") == pytest.approx(SIZE / 100e9)


def test_peers_without_scale_up_links_meet_at_the_uplinks():
    fabric = machine(4, 4, scale_up="pcie", pcie_switch="pcie-gen4", lossless=True)
    assert seconds(fabric, [[0, 1], [2, 3]], "all_reduce") == pytest.approx(SIZE / 31.5e9)
    assert seconds(fabric, [[0, 2], [1, 3]], "all_reduce") == pytest.approx(2 * SIZE / 31.5e9)


@pytest.mark.parametrize(
    ("slow", "others", "groups", "ranks"),
    [
        ({"rank": 3}, {}, everyone(8), [3]),
        ({"rank": 11, "link": "nic"}, {}, strided(64, 8), [11]),
        ({"rank": 3}, {"nic": {"bandwidth": 25e9, "per_node": 4}}, strided(64, 8), [2, 3]),
        ({"node": 1}, {}, everyone(64), list(range(8, 16))),
        ({"leaf": 0}, {"topology": {"oversubscription": 4}}, everyone(64), []),
        ({"between": [1, 2]}, {"topology": "ring"}, everyone(64), []),
        ({"rank": 9, "link": "scale-up"}, {"scale_up": "gaudi2-mesh"}, [[8, 9]], [9]),
        ({"between": [8, 9], "link": "scale-up"}, {"scale_up": "gaudi2-mesh"}, [[8, 9]], [8, 9]),
    ],
)
def test_a_ring_goes_at_the_pace_of_its_slowest_link(slow, others, groups, ranks):
    healthy = machine(64, lossless=True, **others)
    fabric = machine(64, lossless=True, slow_links=[{**slow, "slowdown": 3}], **others)
    expected = 3 * seconds(healthy, groups, "all_gather")
    assert seconds(fabric, groups, "all_gather") == pytest.approx(expected)
    assert fabric.slowed_ranks().tolist() == ranks
    assert seconds(fabric, [[48, 56]], "send_recv") == seconds(healthy, [[48, 56]], "send_recv")


def test_a_link_with_ten_times_the_latency_delays_an_all_reduce():
    def on_torus(*slow_links):
        fabric = machine(8, 1, topology={"kind": "torus", "dims": [2, 2, 2]}, slow_links=slow_links)
        return seconds(fabric, everyone(8), "all_reduce", 1e4)

    assert on_torus({"between": [0, 1], "latency_factor": 10}) > on_torus()


def test_the_stacks_efficiency_scales_the_bandwidth_alone():
    def parts(efficiency):
        group = Communicator(machine(32, efficiency=efficiency), everyone(32))
        plan = group.plan("all_gather", 1e11)
        return plan.legs[0].latency_s, plan.seconds - plan.legs[0].latency_s

    assert parts(0.5) == pytest.approx((parts(1)[0], 2 * parts(1)[1]))
