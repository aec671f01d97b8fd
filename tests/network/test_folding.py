"""Folded links against the real ones, and sibling groups against lone ones."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kelisim.network.collectives import Communicator
from kelisim.network.folding import fold_links
from tests.network.machines import SIX_TOPOLOGIES, machine, on_every_link, strided


def patterns_of_a_job(fabric, tp, pp):
    grid = np.arange(fabric.spec.devices).reshape(pp, -1, tp)
    plans = []
    for stage, ranks in enumerate(grid):
        onwards = np.stack([ranks.ravel(), grid[(stage + 1) % pp].ravel()], axis=1)
        plans += [
            Communicator(fabric, ranks).plan("all_gather", 1e8),
            Communicator(fabric, ranks.T).plan("all_reduce", 1e8),
            Communicator(fabric, ranks.T).plan("all_to_all", 1e8),
            Communicator(fabric, ranks).plan("to_host", 1e8),
            Communicator(fabric, onwards).plan("send_recv", 1e8),
        ]
    return [leg.pattern for plan in plans for leg in plan.legs]


@st.composite
def jobs(draw):
    tp, dp, pp = (draw(st.sampled_from(each)) for each in ([1, 2, 4], [2, 3, 8], [1, 2, 4]))
    tapered = {"radix": 16, "oversubscription": 2}
    fabric = machine(
        tp * dp * pp,
        draw(st.sampled_from([2, 4, 6])),
        scale_up=draw(st.sampled_from(["nvswitch-3", "infinity-fabric-mi250", "pcie"])),
        nic={"bandwidth": 25e9, "per_node": draw(st.sampled_from([None, 1, 2]))},
        topology=draw(st.sampled_from([*SIX_TOPOLOGIES, tapered])),
        pcie_switch="pcie-gen4",
        slow_links=draw(st.sampled_from([[], [{"rank": 1, "slowdown": 2}]])),
    )
    return fabric, patterns_of_a_job(fabric, tp, pp)


@given(jobs())
def test_unfolding_gives_back_every_load_and_capacity(job):
    fabric, patterns = job
    folded = fold_links(fabric, patterns)
    for pattern in patterns:
        weights = np.zeros(len(folded.capacity))
        for link, weight in folded.route(pattern):
            weights[link] = weight
        assert np.allclose(folded.unfold(weights), on_every_link(fabric, pattern), rtol=1e-9)
        assert weights @ folded.copies == pytest.approx(pattern.weights.sum())
        capacity = folded.unfold(folded.capacity)[pattern.links]
        assert (capacity == fabric.links.capacity(pattern.links)).all()
    assert sum(folded.copies) == len(np.unique(np.concatenate([p.links for p in patterns])))
    assert len(set(folded.names)) == len(folded.link_class) == len(folded.nominal)


@given(jobs(), st.integers(0, 99))
def test_the_fullest_link_is_a_binding_one_at_any_rates(job, seed):
    fabric, patterns = job
    folded, random = fold_links(fabric, patterns), np.random.default_rng(seed)
    every = fabric.links.capacity(np.arange(fabric.links.count))
    for _ in range(5):
        rates = random.random(len(patterns)) * (random.random(len(patterns)) < 0.4)
        real, binding = np.zeros(len(every)), np.zeros(len(folded.capacity))
        for rate, pattern in zip(rates, patterns, strict=True):
            real += rate * on_every_link(fabric, pattern) / every
            for link, weight in folded.binding_route(pattern):
                binding[link] += rate * weight / folded.capacity[link]
        assert binding.max() == pytest.approx(real.max(), rel=1e-9, abs=0)


def test_the_folded_links_do_not_grow_with_the_machine():
    def count(devices):
        fabric = machine(devices, topology="switch", pcie_switch="pcie-gen5")
        groups = Communicator(fabric, strided(devices, 8))
        (leg,) = groups.plan("all_gather", 1e9).legs
        folded = fold_links(fabric, [leg.pattern, leg.pattern])
        assert len(folded.binding_route(leg.pattern)) == 1
        return dict(zip(folded.link_class, folded.copies, strict=True))

    for devices in (64, 4096):
        assert count(devices) == {"pcie": 2 * devices, "nic": 2 * devices}


def test_nothing_folds_to_nothing():
    assert fold_links(machine(8), []).capacity == []


def unfolded_seconds(fabric, groups, op, size):
    """Every group as a flow of its own, at the rate that its fullest link or its ceiling leaves."""
    legs = [Communicator(fabric, [group]).plan(op, size).legs[0] for group in groups]
    loads = sum(on_every_link(fabric, leg.pattern) for leg in legs)
    rates = [(fabric.links.capacity(g.pattern.links) / loads[g.pattern.links]).min() for g in legs]
    return max(
        leg.latency_s + leg.size_bytes / min(rate, leg.max_rate)
        for leg, rate in zip(legs, rates, strict=True)
    )


@given(
    st.sampled_from([*SIX_TOPOLOGIES, {"radix": 16, "oversubscription": 4}]),
    st.sampled_from([1, 2, 8]),
    st.sampled_from([2, 4, 8]),
    st.sampled_from(["all_reduce", "all_gather", "all_to_all", "shift"]),
    st.sampled_from([1e3, 1e6, 1e9]),
)
def test_siblings_together_take_as_long_as_each_on_its_own_flow(topology, nics, tp, op, size):
    nic = {"bandwidth": 25e9, "per_node": nics}
    fabric = machine(64, scale_up="nvswitch-3", nic=nic, topology=topology, pcie_switch="pcie-gen4")
    for groups in (strided(64, tp), strided(64, tp).T):
        together = Communicator(fabric, groups).seconds(op, size)
        assert together == pytest.approx(unfolded_seconds(fabric, groups, op, size), rel=1e-9)


@pytest.mark.parametrize("op", ["all_reduce", "all_gather", "all_to_all"])
@pytest.mark.parametrize("size", [1e3, 1e6, 1e9])
def test_groups_cut_unevenly_go_at_the_pace_of_the_slowest(op, size):
    fabric = machine(24, 6)
    for groups in (strided(24, 4), strided(24, 4).T):
        together = Communicator(fabric, groups).seconds(op, size)
        assert together == pytest.approx(unfolded_seconds(fabric, groups, op, size), rel=0.03)
