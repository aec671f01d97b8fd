"""Loads by arithmetic, against walking each flow over the networkx graph."""

from collections import Counter
from itertools import pairwise, permutations, product
from math import lcm, prod

import networkx as nx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kelisim.network.benchmark import ideal_fabric
from kelisim.network.collectives import Communicator
from kelisim.network.fabric import Fabric
from tests.network.machines import SIX_TOPOLOGIES, everyone, machine, on_every_link


def dimension_order_paths(source, target, dims, wraps):
    """Every way to walk one dimension after another by the fewest steps."""
    paths = [[np.unravel_index(source, dims)]]
    goal = np.unravel_index(target, dims)
    for axis, length in enumerate(dims):
        gap = goal[axis] - paths[0][-1][axis]
        moves = {gap, gap - length, gap + length} if wraps and length > 2 else {gap}
        moves = [move for move in moves if abs(move) == min(map(abs, moves))]
        paths = [
            path
            + [
                (*at[:axis], (at[axis] + np.sign(move) * step) % length, *at[axis + 1 :])
                for step in range(1, abs(move) + 1)
            ]
            for path in paths
            for at in [path[-1]]
            for move in moves
        ]
    return [[int(np.ravel_multi_index(at, dims)) for at in path] for path in paths]


class Walker:
    def __init__(self, fabric):
        self.spec, self.graph, self.loads = fabric.spec, fabric.graph(), Counter()
        self.per_node = self.spec.devices_per_node
        self.scale_up = self.only(lambda kind: kind.startswith("scale-up"))
        self.pcie = self.only(lambda kind: kind.startswith("pcie") or kind == "nic port")
        self.network = self.only(lambda kind: kind in ("nic", "leaf uplink", "spine uplink"))
        self.node_links = self.only(lambda kind: kind == "node link")

    def only(self, wanted):
        edges = self.graph.edges(data="link_class")
        return nx.DiGraph((a, b) for a, b, kind in edges if wanted(kind))

    def rank(self, rank):
        if rank < self.spec.devices:
            return f"rank {rank}"
        return "node {} socket {}".format(*divmod(rank, self.per_node))

    def spread(self, paths, size):
        for path in paths:
            for edge in pairwise(path):
                assert self.graph.has_edge(*edge)
                self.loads[edge] += size / len(paths)

    def shortest(self, graph, a, b, size):
        self.spread(list(nx.all_shortest_paths(graph, a, b)), size)

    def across(self, graph, topology, count, a, b, name, size):
        if topology.kind in ("ring", "mesh", "torus"):
            paths = dimension_order_paths(a, b, topology.dims or (count,), topology.kind != "mesh")
            self.spread([[name(end) for end in path] for path in paths], size)
        else:
            self.shortest(graph, name(a), name(b), size)

    def inside(self, a, b, size):
        first = a - a % self.per_node
        if a != b and self.spec.scale_up.over_pcie:
            self.shortest(self.pcie, self.rank(a), self.rank(b), size)
        elif a != b:
            topology, ends = self.spec.scale_up.topology, (a - first, b - first)
            self.across(
                self.scale_up, topology, self.per_node, *ends, lambda i: self.rank(first + i), size
            )

    def nics(self, rank):
        """A node's NICs and devices share one interval out evenly."""
        nics = self.spec.nics_per_node
        node, place = divmod(rank, self.per_node)
        parts = lcm(nics, self.per_node)
        own = range(place * parts // self.per_node, (place + 1) * parts // self.per_node)
        return [f"node {node} nic {part * nics // parts}" for part in own]

    def send(self, a, b, size, mixed):
        spec, nodes = self.spec, (a // self.per_node, b // self.per_node)
        if nodes[0] == nodes[1]:
            self.inside(a, b, size)
            return
        if spec.topology.kind == "rail" and spec.nics_per_node > 1 and not spec.scale_up.over_pcie:
            relay = nodes[0] * self.per_node + b % self.per_node
            self.inside(a, relay, size)
            a, mixed = relay, False
        ends = list((product if mixed else zip)(self.nics(a), self.nics(b)))
        for out, into in ends:
            self.shortest(self.pcie, self.rank(a), out, size / len(ends))
            self.shortest(self.pcie, into, self.rank(b), size / len(ends))
            if spec.topology.is_switched:
                self.shortest(self.network, out, into, size / len(ends))
            else:
                self.spread([[out, f"node {nodes[0]}"]], size / len(ends))
                self.spread([[f"node {nodes[1]}", into]], size / len(ends))
        if not spec.topology.is_switched:
            self.across(self.node_links, spec.topology, spec.nodes, *nodes, "node {}".format, size)

    def agrees_with(self, loads):
        cables = Counter(link for *_, link in self.graph.edges(data="link"))
        assert set(loads.nonzero()[0].tolist()) <= set(cables)
        for a, b, link in self.graph.edges(data="link"):
            if link is not None:
                assert abs(loads[link] / cables[link] - self.loads[a, b]) < 1e-9, (a, b)


@st.composite
def shapes(draw, most):
    """A topology, and the number of ends that it joins."""
    kind = draw(st.sampled_from([*SIX_TOPOLOGIES, "rail", "fat-tree", "full", "graph"]))
    count = draw(st.integers(2, most))
    if kind in ("mesh", "torus"):
        lengths = st.lists(st.integers(1, 5), min_size=1, max_size=3)
        dims = draw(lengths.filter(lambda dims: 1 < prod(dims) <= most))
        return {"kind": kind, "dims": dims}, prod(dims)
    if kind in ("fat-tree", "rail"):
        radix, ratio = draw(st.sampled_from([8, 12])), draw(st.sampled_from([1, 2]))
        return {"kind": kind, "radix": radix, "oversubscription": ratio}, count
    if kind == "graph":
        vertices = [*range(count), "a", "b"]
        pairs = {(draw(st.integers(0, b - 1)), b) for b in range(1, len(vertices)) for _ in "ab"}
        return {"links": [[vertices[a], vertices[b]] for a, b in sorted(pairs)]}, count
    return kind, count


@st.composite
def machines(draw):
    (inside, per_node), (between, nodes) = draw(shapes(6)), draw(shapes(10))
    over_pcie = draw(st.integers(0, 5)) == 5
    return machine(
        nodes * per_node - draw(st.integers(0, per_node - 1)),
        per_node,
        scale_up="pcie" if over_pcie else {"topology": inside, "bandwidth": 3e11},
        nic={"bandwidth": 1e9, "per_node": draw(st.sampled_from([None, None, 1, 2, 3, 8]))},
        topology=between,
        pcie_switch=draw(st.sampled_from([None, "pcie-gen4", "pcie-gen5"])),
    )


@settings(max_examples=100)
@given(machines(), st.data())
def test_sends_load_the_links_that_they_cross(fabric, data):
    ranks = st.integers(0, fabric.spec.devices - 1)
    pairs = data.draw(st.lists(st.lists(ranks, min_size=2, max_size=2, unique=True), min_size=1))
    (leg,) = Communicator(fabric, pairs).plan("send_recv", 1e9).legs
    walker = Walker(fabric)
    for a, b in pairs:
        walker.send(a, b, 1.0, mixed=False)
    walker.agrees_with(on_every_link(fabric, leg.pattern))


@settings(max_examples=100)
@given(machines(), st.data())
def test_all_to_all_loads_the_links_that_its_pairs_cross(fabric, data):
    ranks = data.draw(st.permutations(range(fabric.spec.devices)))
    members = data.draw(st.integers(2, min(7, len(ranks))))
    groups = np.reshape(ranks[: members * min(2, len(ranks) // members)], (-1, members))
    (leg,) = Communicator(fabric, groups).plan("all_to_all", members).legs
    walker = Walker(fabric)
    for group in groups.tolist():
        for a, b in permutations(group, 2):
            walker.send(a, b, 1.0, mixed=True)
    walker.agrees_with(on_every_link(fabric, leg.pattern) * leg.size_bytes)


@pytest.mark.parametrize("topology", ["fat-tree", "rail"])
@pytest.mark.parametrize("nics", [1, 2, 3, 5])
@pytest.mark.parametrize("group", [[0, 1], [0, 3], [1, 4, 10]])
def test_a_route_does_not_depend_on_those_found_before_it(topology, nics, group):
    fabric = machine(
        48,
        2,
        scale_up="infinity-fabric-mi250",
        nic={"bandwidth": 1e9, "per_node": nics},
        topology={"kind": topology, "radix": 8, "levels": 3},
        pcie_switch="pcie-gen5",
    )
    for moved in range(0, 48 - max(group), 2):
        after_others, first = (
            Communicator(each, np.array([group]) + moved).plan("all_to_all", 1e6)
            for each in (fabric, Fabric(fabric.spec))
        )
        assert after_others.seconds == first.seconds
        loads = [on_every_link(fabric, plan.legs[0].pattern) for plan in (after_others, first)]
        assert np.array_equal(*loads)


@pytest.mark.parametrize("kind", ["mesh", "torus"])
@pytest.mark.parametrize("dims", [[90], [91], [9, 10], [2, 5, 3, 4]])
def test_a_large_all_to_all_on_a_grid_is_the_sum_of_its_pairs(kind, dims):
    fabric = ideal_fabric({"kind": kind, "dims": dims}, prod(dims), 1e9)
    group = np.random.default_rng(0).permutation(prod(dims))[:70]
    (whole,) = Communicator(fabric, [group]).plan("all_to_all", 70).legs
    (pairs,) = Communicator(fabric, list(permutations(group, 2))).plan("send_recv", 1).legs
    loads = on_every_link(fabric, whole.pattern) * whole.size_bytes
    assert np.allclose(loads, on_every_link(fabric, pairs.pattern), rtol=0, atol=1e-9)


@pytest.mark.parametrize("topology", [*SIX_TOPOLOGIES, "full"])
def test_the_graph_is_connected_and_every_link_has_its_figures(topology):
    graph = machine(8 * 9, topology=topology, pcie_switch="pcie-gen4").graph()
    assert nx.is_strongly_connected(graph)
    assert all(f["bandwidth"] > 0 and f["latency"] >= 0 for *_, f in graph.edges(data=True))


@pytest.mark.parametrize(("units", "leaves", "spines"), [(1, 8, 4), (2, 16, 8), (4, 32, 16)])
def test_rails_have_the_switches_of_a_dgx_superpod(units, leaves, spines):
    kinds = Counter(name.split()[0] for name in machine(256 * units, topology="rail").graph())
    assert (kinds["leaf"], kinds["spine"], kinds["core"]) == (leaves, spines, 0)


@pytest.mark.parametrize("levels", [2, 3])
@pytest.mark.parametrize("ratio", [1, 4])
def test_oversubscription_divides_the_bisection(levels, ratio):
    topology = {"kind": "fat-tree", "radix": 8, "levels": levels, "oversubscription": ratio}
    graph = ideal_fabric(topology, 32, 1.0).graph()
    graph.add_edges_from(("source", f"rank {rank}") for rank in range(16))
    graph.add_edges_from((f"rank {rank}", "sink") for rank in range(16, 32))
    assert nx.maximum_flow_value(graph, "source", "sink", "bandwidth") == 16 / ratio


def test_a_million_devices_need_no_graph():
    ranks, size = 2**20, 1e9
    fabric = machine(ranks, lossless=True)
    seconds = Communicator(fabric, everyone(ranks)).seconds("all_gather", size)
    assert seconds == pytest.approx(size * (ranks - 1) / ranks / (8 * 25e9))
