"""Routes traffic between ranks: inside a node, to the NICs, and across the network."""

import numpy as np

from kelisim.network.fabric import Fabric
from kelisim.network.links import Floats, Ints, Loads, add_up, run_starts
from kelisim.network.switched import Tree
from kelisim.network.wiring import Exchange


class Traffic:
    """The bytes that one leg of an algorithm puts on a fabric's links."""

    def __init__(self, fabric: Fabric) -> None:
        self.fabric = fabric
        self.loads = Loads()
        spec = fabric.spec
        self._per_node = spec.devices_per_node
        # NCCL's PXN: data first moves, inside its node, to the device on its target's rail.
        self._keeps_to_rails = (
            spec.topology.kind == "rail" and spec.nics_per_node > 1 and not spec.scale_up.over_pcie
        )

    def send(self, sources: Ints, targets: Ints, weight: float | Floats) -> None:
        """Each source sends to its target."""
        sources, targets = sources.ravel(), targets.ravel()
        weights = weight if isinstance(weight, np.ndarray) else np.full(len(sources), weight)
        nodes_apart = targets // self._per_node - sources // self._per_node
        remote = np.count_nonzero(nodes_apart)
        if remote < len(sources):
            if not remote:
                self._send_inside(sources, targets, weights)
                return
            local = nodes_apart == 0
            self._send_inside(sources[local], targets[local], weights[local])
            sources, targets, weights = sources[~local], targets[~local], weights[~local]
            nodes_apart = nodes_apart[~local]
        if self._keeps_to_rails:
            relays = targets - nodes_apart * self._per_node
            self._send_inside(sources, relays, weights)
            sources = relays
        self._send_across(sources, targets, weights)

    def _send_inside(self, sources: Ints, targets: Ints, weights: Floats) -> None:
        fabric, moves = self.fabric, sources != targets
        if moves.any():
            sockets = fabric.sockets_of(sources[moves]), fabric.sockets_of(targets[moves])
            fabric.inside.send(self.loads, *sockets, weights[moves])

    def _send_across(self, sources: Ints, targets: Ints, weights: Floats) -> None:
        fabric = self.fabric
        leaving, shares = self._through_pcie(sources, weights, outward=True)
        entering, _ = self._through_pcie(targets, weights, outward=False)
        fabric.nics.send(self.loads, leaving, entering, shares)
        if fabric.direct:
            nodes = sources // self._per_node, targets // self._per_node
            fabric.direct.send(self.loads, *nodes, weights)

    def _through_pcie(self, ranks: Ints, weights: Floats, *, outward: bool) -> tuple[Ints, Floats]:
        """Carry bytes between ranks and their NICs; the result is the NICs and their bytes."""
        nics, lanes = self.fabric.nics_of(ranks), self.fabric.lanes
        if lanes > 1:
            ranks, weights = ranks.repeat(lanes), weights.repeat(lanes) / lanes
        self.fabric.pcie.nic(self.loads, ranks, nics, weights, outward=outward)
        return nics, weights

    def exchange(self, rows: Ints, weight: float) -> None:
        """Every rank sends `weight` to every other of its row. Rows are sorted."""
        fabric, members = self.fabric, rows.shape[1]
        ranks, ones = rows.ravel(), np.ones(rows.size)
        groups = np.arange(len(rows)).repeat(members)
        # A cell is the part of a group that lies in one node.
        starts = run_starts(groups * fabric.spec.nodes + ranks // self._per_node)
        sizes = np.diff(starts, append=len(ranks))
        cells = np.arange(len(starts)).repeat(sizes)
        if len(starts) < len(ranks):
            local = Exchange(cells, fabric.sockets_of(ranks), ones * weight, ones)
            fabric.inside.exchange(self.loads, local)
        if len(starts) == len(rows):
            return
        remote = weight * (members - sizes[cells])
        self._through_pcie(ranks, remote, outward=False)
        if self._keeps_to_rails:
            self._exchange_on_rails(ranks, groups, cells, weight)
            return
        nics, _ = self._through_pcie(ranks, remote, outward=True)
        shares = np.full(len(nics), 1 / fabric.lanes)
        # All pairs of a group, less those within a cell.
        for sets, sign in ((groups, weight), (cells, -weight)):
            flows = Exchange(sets.repeat(fabric.lanes), nics, shares * sign, shares)
            fabric.nics.exchange(self.loads, flows)
        if fabric.direct:
            nodes = ranks // self._per_node
            fabric.direct.exchange(self.loads, Exchange(groups, nodes, ones * weight, ones))

    def _exchange_on_rails(self, ranks: Ints, groups: Ints, cells: Ints, weight: float) -> None:
        """Each cell has a relay at every place in a node where its group has a member."""
        fabric, per_node = self.fabric, self._per_node
        starts, places = run_starts(cells), ranks % per_node
        senders = np.diff(starts, append=len(ranks)) * weight
        ones = np.ones(len(ranks))
        at_place = add_up(groups * per_node + places, ones, (int(groups[-1]) + 1) * per_node)
        wanted = at_place.reshape(-1, per_node)[groups[starts]]
        wanted[cells, places] -= 1
        cell, place = wanted.nonzero()
        relays, targets = (ranks - places)[starts[cell]] + place, wanted[cell, place]
        idle_relays, idle_ranks = np.zeros(len(relays)), np.zeros(len(ranks))
        to_relays = Exchange(
            np.concatenate([cells, cell]),
            fabric.sockets_of(np.concatenate([ranks, relays])),
            np.concatenate([ones * weight, idle_relays]),
            np.concatenate([idle_ranks, targets]),
        )
        fabric.inside.exchange(self.loads, to_relays)
        self._through_pcie(relays, senders[cell] * targets, outward=True)
        lanes = fabric.lanes
        rails = np.concatenate(
            [groups[starts[cell]] * per_node + place, groups * per_node + places]
        )
        across = Exchange(
            (rails[:, None] * lanes + np.arange(lanes)).ravel(),
            fabric.nics_of(np.concatenate([relays, ranks])),
            np.concatenate([senders[cell], idle_ranks]).repeat(lanes) / lanes,
            np.concatenate([idle_relays, ones]).repeat(lanes),
        )
        fabric.nics.exchange(self.loads, across)

    def circulate(self, rows: Ints, weight: float) -> None:
        """Each row, which lies in one node, runs rings in which every rank sends `weight`.

        Below a switch one ring fills a device's link. Without one, NCCL lays as many rings as
        it takes to use every link between the members.
        """
        if rows.shape[1] < 2:
            return
        fabric = self.fabric
        if isinstance(fabric.inside, Tree):
            sockets = fabric.sockets_of(rows)
            weights = np.full(rows.size, weight)
            fabric.inside.send(self.loads, sockets.ravel(), following(sockets).ravel(), weights)
            return
        places = rows % self._per_node
        while len(rows):
            alike = (places == places[0]).all(axis=1)
            a, b, shares = self._rings(tuple(places[0].tolist()))
            weights = np.tile(shares * weight, np.count_nonzero(alike))
            self._send_inside(rows[alike][:, a].ravel(), rows[alike][:, b].ravel(), weights)
            rows, places = rows[~alike], places[~alike]

    def _rings(self, places: tuple[int, ...]) -> tuple[Ints, Ints, Floats]:
        """Which members send to which, and what share: by the links' rates if they join all."""
        member = {place: i for i, place in enumerate(places)}
        linked = [
            {member[b]: rate for b, rate in self.fabric.inside.neighbours(a).items() if b in member}
            for a in places
        ]
        reached, frontier = {0}, {0}
        while frontier:
            frontier = {b for a in frontier for b in linked[a]} - reached
            reached |= frontier
        if len(reached) < len(places):
            linked = [{(i + 1) % len(places): 1.0} for i in range(len(places))]
        sources = np.array([a for a, rates in enumerate(linked) for _ in rates])
        targets = np.array([b for rates in linked for b in rates])
        rates = np.array([rate for rates in linked for rate in rates.values()])
        return sources, targets, rates / add_up(sources, rates)[sources]

    def reduce_inside(self, rows: Ints, weight: float) -> None:
        """Each row, which lies in one node, sends to its switch and takes the result back."""
        assert isinstance(self.fabric.inside, Tree)
        self.fabric.inside.reduce(self.loads, self.fabric.sockets_of(rows), weight)

    def reduce_across(self, rows: Ints, weight: float) -> None:
        """Each row, which has one rank in a node, reduces in the network's switches."""
        lanes, weights = self.fabric.lanes, np.full(rows.size, weight)
        self._through_pcie(rows.ravel(), weights, outward=False)
        nics, _ = self._through_pcie(rows.ravel(), weights, outward=True)
        by_lane = nics.reshape(*rows.shape, lanes).transpose(0, 2, 1).reshape(-1, rows.shape[1])
        self.fabric.nics.reduce(self.loads, by_lane, weight / lanes)

    def host(self, ranks: Ints, weight: float, *, outward: bool) -> None:
        """Each rank sends to its host's memory, or takes from it."""
        weights = np.full(ranks.size, weight)
        self.fabric.pcie.host(self.loads, ranks.ravel(), weights, outward=outward)


def following(rows: Ints) -> Ints:
    """The next member of each row, cyclically."""
    return np.concatenate([rows[:, 1:], rows[:, :1]], axis=1)
