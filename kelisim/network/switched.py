"""Topologies of switches: one switch, the fat tree and the rail-optimised fat tree."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from kelisim.errors import ScenarioError
from kelisim.network.links import Cables, Floats, Grade, Ints, Links, Loads, add_up
from kelisim.network.topology import Topology
from kelisim.network.wiring import Exchange, Site

_USUAL_RADIX = 64


@dataclass(frozen=True)
class Tier:
    """The links above one level of a tree, as the first link of each direction.

    Equal-cost paths are shared evenly, so all that leaves a switch upwards is one link.
    """

    up: int
    down: int
    above: Callable[[Ints], Ints]
    """The member of this level that each end lies below."""
    count: int
    detour_s: float


def tier(
    links: Links,
    count: int,
    grade: Grade,
    cables: Cables,
    above: Callable[[Ints], Ints] = lambda ends: ends,
    detour_s: float = 0.0,
) -> Tier:
    up = links.add(count, grade, cables)
    down = links.add(count, grade, lambda i: [(b, a) for a, b in cables(i)])
    return Tier(up, down, above, count, detour_s)


@dataclass(frozen=True)
class Tree:
    """A flow climbs until its source and target lie below the same switch."""

    tiers: Sequence[Tier]

    def send(self, loads: Loads, sources: Ints, targets: Ints, weights: Floats) -> None:
        for level in self.tiers:
            leaving, entering = level.above(sources), level.above(targets)
            apart = leaving != entering
            crossing = np.count_nonzero(apart)
            if not crossing:
                return
            if crossing < len(apart):
                sources, targets, weights = sources[apart], targets[apart], weights[apart]
                leaving, entering = leaving[apart], entering[apart]
            loads.add(level.up, leaving, weights)
            loads.add(level.down, entering, weights)
            loads.detour(level.detour_s)

    def exchange(self, loads: Loads, traffic: Exchange) -> None:
        for level in self.tiers:
            gathered = traffic.gathered(level.above(traffic.ends))
            leaving, entering = gathered.totals()
            if not leaving.any():
                return
            loads.add(level.up, gathered.ends, leaving)
            loads.add(level.down, gathered.ends, entering)
            loads.detour(level.detour_s)

    def reduce(self, loads: Loads, rows: Ints, weight: float) -> None:
        """Each row of ends reduces in the switches: one stream up and one down on every link."""
        ones = np.ones(rows.size)
        traffic = Exchange(np.arange(len(rows)).repeat(rows.shape[1]), rows.ravel(), ones, ones)
        for level in self.tiers:
            gathered = traffic.gathered(level.above(traffic.ends))
            branches = add_up(gathered.sets, np.ones(len(gathered.sets)))[gathered.sets]
            used = gathered.ends[branches > 1]
            if len(used):
                loads.add(level.up, used, np.full(len(used), weight))
                loads.add(level.down, used, np.full(len(used), weight))
                loads.detour(level.detour_s)

    def neighbours(self, end: int) -> dict[int, float]:
        return {}


def single_switch(topology: Topology, site: Site, links: Links) -> Tree:
    def cables(end: int) -> list[tuple[str, str]]:
        return [(site.end_name(end), f"{site.prefix(end // site.size)}switch")]

    return Tree([tier(links, site.size * site.copies, site.grade, cables)])


@dataclass(frozen=True)
class _Layout:
    """How one copy of a fat tree is cut into leaves and pods."""

    rails: int
    leaf_ends: int
    leaves: int
    pod_leaves: int

    @property
    def pods(self) -> int:
        return ceil(self.leaves / self.pod_leaves)


def _lay_out(topology: Topology, site: Site) -> _Layout:
    rails = site.ends_per_node if topology.kind == "rail" else 1
    radix = topology.radix or _USUAL_RADIX
    while True:
        leaf_ends = radix // 2
        if rails == 1 and leaf_ends >= site.ends_per_node:
            leaf_ends -= leaf_ends % site.ends_per_node  # a node's NICs stay on one leaf
        leaves = ceil(site.size / (rails * leaf_ends)) * rails
        if leaves <= radix and topology.levels != 3:
            return _Layout(rails, leaf_ends, leaves, leaves)
        if leaves <= radix * radix // 2 and topology.levels != 2:
            return _Layout(rails, leaf_ends, leaves, radix // 2)
        if topology.radix:
            raise ScenarioError(
                f"{topology.levels or 3} levels of switches with {radix} ports cannot join "
                f"{site.size:,} {site.noun}. Raise it, or leave it out so that it grows to fit.",
                "radix",
            )
        radix *= 2


def fat_tree(topology: Topology, site: Site, links: Links) -> Tree:
    """Leaves hold consecutive ends; on rails, the same NIC of consecutive nodes."""
    layout = _lay_out(topology, site)
    rails, leaves, pods = layout.rails, layout.leaves, layout.pods
    uplinks = ceil(layout.leaf_ends / topology.oversubscription)
    # A spine of a two-level tree has twice a leaf's downward ports, so few leaves need few spines.
    spines = uplinks if pods > 1 else ceil(uplinks * leaves / (2 * layout.leaf_ends))
    spines = min(spines, uplinks)
    cores = ceil(pods / 2)

    def leaf_of(ends: Ints) -> Ints:
        if site.copies > 1:
            return ends // site.size * leaves + ends % site.size // layout.leaf_ends
        if rails == 1:
            return ends // layout.leaf_ends
        nodes = ends // rails
        return ends + (nodes // layout.leaf_ends - nodes) * rails

    def pod_of(ends: Ints) -> Ints:
        leaf = leaf_of(ends)
        if site.copies > 1:
            return leaf // leaves * pods + leaf % leaves // layout.pod_leaves
        return leaf // layout.pod_leaves

    def end_cables(end: int) -> list[tuple[str, str]]:
        copy, leaf = divmod(int(leaf_of(np.array(end))), leaves)
        return [(site.end_name(end), f"{site.prefix(copy)}leaf {leaf}")]

    def leaf_cables(index: int) -> list[tuple[str, str]]:
        at, leaf = site.prefix(index // leaves), index % leaves
        first = leaf // layout.pod_leaves * spines
        return [(f"{at}leaf {leaf}", f"{at}spine {first + s}") for s in range(spines)]

    def pod_cables(index: int) -> list[tuple[str, str]]:
        at, first = site.prefix(index // pods), index % pods * spines
        return [
            (f"{at}spine {first + s}", f"{at}core {s * cores + c}")
            for s in range(spines)
            for c in range(cores)
        ]

    leaf_grade, pod_grade = _uplink_grades(topology, site, layout)
    hop_s = leaf_grade.latency_s
    tiers = [tier(links, site.size * site.copies, site.grade, end_cables)]
    if leaves > 1:
        tiers.append(tier(links, leaves * site.copies, leaf_grade, leaf_cables, leaf_of, 2 * hop_s))
    if pods > 1:
        tiers.append(tier(links, pods * site.copies, pod_grade, pod_cables, pod_of, 4 * hop_s))
    return Tree(tiers)


def _uplink_grades(topology: Topology, site: Site, layout: _Layout) -> tuple[Grade, Grade]:
    within = "scale-up " if site.shared else ""
    leaf = Grade(
        f"{within}leaf uplink",
        site.grade.nominal * layout.leaf_ends / topology.oversubscription,
        site.grade.efficiency * (1.0 if site.lossless else topology.ecmp_efficiency),
        0.0 if site.lossless else topology.hop_latency,
    )
    pod_rate = leaf.nominal * layout.pod_leaves
    return leaf, replace(leaf, link_class=f"{within}spine uplink", nominal=pod_rate)
