"""The ways that a library can run a collective, and what each costs a group that is alone.

NCCL knows the inside of a node and its own group. It knows nothing of sibling groups, slow links
or oversubscription, so none of them enters the choice.
"""

from dataclasses import dataclass, replace
from functools import cache
from math import inf
from typing import Literal

import numpy as np

from kelisim.network import algorithms
from kelisim.network.algorithms import CollectiveOp, Phase, Route
from kelisim.network.fabric import Fabric
from kelisim.network.groups import Shape
from kelisim.network.links import Ints
from kelisim.network.parts import Protocol
from kelisim.network.spec import FabricSpec
from kelisim.network.topology import Topology
from kelisim.network.traffic import Traffic

Library = Literal["nccl", "custom"]

# vllm-project/vllm, custom_all_reduce.py: larger buffers and other groups go to NCCL.
_CUSTOM_MOST_BYTES = 8 * 2**20
_CUSTOM_GROUPS = (2, 4, 6, 8)
# The one-shot kernel is a launch, a barrier and a read; the two-shot repeats the last two.
_TWO_SHOT_LATENCY = 5 / 3


@dataclass(frozen=True)
class Pace:
    """A phase, with what a protocol makes of it."""

    phase: Phase
    latency_s: float
    max_rate: float


@dataclass(frozen=True, eq=False)
class Option:
    """An algorithm with a protocol. Alone, it takes `latency_s + size * seconds_per_byte`."""

    algorithm: str
    paces: tuple[Pace, ...]
    latency_s: float
    seconds_per_byte: float
    most_bytes: float = inf


@dataclass(frozen=True)
class _Costs:
    """Latencies, and rates as shares of what the links can carry."""

    launch_s: float = 0.0
    local_step_s: float = 0.0
    network_step_s: float = 0.0
    peer_s: float = 0.0
    local_share: float = 1.0
    network_share: float = 1.0
    own_copy: float = 0.0


def tuner_for(fabric: Fabric, shape: Shape, group: Ints) -> "Tuner":
    """The tuner of a group, shared by all the groups that look the same to the library."""
    spec = fabric.spec
    if "as seen" not in fabric.memo:
        topology = Topology.read("switch") if spec.topology.is_switched else spec.topology
        fabric.memo["as seen"] = Fabric(replace(spec, topology=topology, slow_links=()))
    if spec.topology.is_switched or shape.nodes == 1:
        nodes = np.arange(shape.nodes).repeat(shape.cells) % spec.nodes
        group = group % spec.devices_per_node + nodes * spec.devices_per_node
    key = ("tuner", group.tobytes())
    if key not in fabric.memo:
        fabric.memo[key] = Tuner(spec, fabric.memo["as seen"], shape, group)
    tuner: Tuner = fabric.memo[key]
    return tuner


class Tuner:
    def __init__(self, spec: FabricSpec, as_seen: Fabric, shape: Shape, group: Ints) -> None:
        self._spec = spec
        self._as_seen = as_seen
        self._shape = shape
        self._group = group
        self._options: dict[tuple[str, str, str], list[Option]] = {}
        self._busiest: dict[Route, tuple[float, float]] = {}

    def options(self, op: CollectiveOp, algorithm: str, library: Library) -> list[Option]:
        """Those to choose from; of equally quick ones, the first is to be taken."""
        key = (op, algorithm, library)
        if key not in self._options:
            names = self._candidates(op) if algorithm == "auto" else [algorithm]
            options = [option for name in names for option in self._with_protocols(op, name)]
            if library == "custom" and op == "all_reduce" and algorithm in ("auto", "direct"):
                options += self._custom()
            self._options[key] = options
        return self._options[key]

    def _candidates(self, op: CollectiveOp) -> list[str]:
        spec, shape = self._spec, self._shape
        if op in ("reduce_scatter", "all_gather", "broadcast"):
            return ["ring"]
        if op != "all_reduce":
            return ["direct"]
        names = ["ring"]
        if shape.is_even and shape.nodes > 1:
            names.append("tree")
        inside = shape.per_node > 2 and algorithms.reduces_inside(spec)
        if shape.is_even and (inside or (shape.nodes > 1 and spec.topology.reduces)):
            names.append("in-switch")
        return names

    def _with_protocols(self, op: CollectiveOp, algorithm: str) -> list[Option]:
        phases = algorithms.phases(algorithm, op, self._shape, self._spec)
        every = _costs(self._spec, op, algorithm, self._shape)
        return [self._option(algorithm, phases, costs) for costs in every]

    def _custom(self) -> list[Option]:
        spec, shape, scale_up = self._spec, self._shape, self._spec.scale_up
        all_linked = scale_up.topology.kind in ("switch", "full") and not scale_up.over_pcie
        if shape.nodes > 1 or shape.members not in _CUSTOM_GROUPS or spec.lossless:
            return []
        if shape.members > 2 and not all_linked:
            return []
        one = _Costs(scale_up.custom_latency, local_share=scale_up.custom_efficiency)
        two = replace(one, launch_s=one.launch_s * _TWO_SHOT_LATENCY)
        options = (
            self._option("one-shot", algorithms.one_shot(shape, spec), one),
            self._option("two-shot", algorithms.direct("all_reduce", shape, spec), two),
        )
        return [replace(option, most_bytes=_CUSTOM_MOST_BYTES) for option in options]

    def _option(self, algorithm: str, phases: list[Phase], costs: _Costs) -> Option:
        paces: list[Pace] = []
        seconds_per_byte = 0.0
        for phase in phases:
            local, network = self._busiest_links(phase.route)
            copying = 1 + costs.own_copy * phase.kept / phase.sent
            paced = max(local * copying / costs.local_share, network / costs.network_share)
            latency_s = (
                (0.0 if paces else costs.launch_s)
                + phase.local_steps * costs.local_step_s
                + phase.network_steps * costs.network_step_s
                + max(phase.remote_peers - 1, 0) * costs.peer_s
            )
            paces.append(Pace(phase, latency_s, 1 / paced if paced > max(local, network) else inf))
            seconds_per_byte += phase.sent * paced
        latency_s = sum(pace.latency_s for pace in paces)
        return Option(algorithm, tuple(paces), latency_s, seconds_per_byte)

    def _busiest_links(self, route: Route) -> tuple[float, float]:
        """Seconds for each byte sent, on the busiest link inside a node and between nodes."""
        if route not in self._busiest:
            traffic, links = Traffic(self._as_seen), self._as_seen.links
            route(traffic, self._shape, self._group[None])
            pattern = traffic.loads.pattern()
            seconds = pattern.weights / links.capacity(pattern.links)
            # Links are numbered PCIe first, then scale-up, then from the NICs outwards.
            last = self._as_seen.inside is self._as_seen.pcie.tree
            inside = 0 if last else self._as_seen.pcie.link_count
            a, b = np.searchsorted(pattern.links, [inside, self._as_seen.nics.tiers[0].up])
            local = seconds[a:b].max(initial=0.0)
            other = max(seconds[:a].max(initial=0.0), seconds[b:].max(initial=0.0))
            self._busiest[route] = float(local), float(other)
        return self._busiest[route]


@cache
def _protocols() -> tuple[Protocol, ...]:
    return tuple(Protocol.named(name) for name in Protocol.names())


def _costs(spec: FabricSpec, op: CollectiveOp, algorithm: str, shape: Shape) -> list[_Costs]:
    """One for each protocol that an algorithm can use."""
    scale_up = spec.scale_up
    if spec.lossless:
        return [_Costs(0.0, spec.step_s(0.0), spec.step_s(0.0))]
    if op in ("to_host", "from_host"):  # a copy engine, with no protocol
        return [_Costs(scale_up.launch_latency)]
    if algorithm == "in-switch":
        bulk = _protocol_costs(spec, _protocols()[-1], algorithm)
        if shape.per_node == 1 or not algorithms.reduces_inside(spec):
            return [bulk]
        share = scale_up.switch_efficiency
        return [replace(bulk, launch_s=scale_up.switch_latency, local_step_s=0, local_share=share)]
    return [_protocol_costs(spec, protocol, algorithm) for protocol in _protocols()]


def _protocol_costs(spec: FabricSpec, protocol: Protocol, algorithm: str) -> _Costs:
    scale_up, nic = spec.scale_up, spec.nic
    local = protocol.local_share * (scale_up.low_latency_efficiency if protocol.flagged else 1.0)
    network = protocol.network_share
    if algorithm in ("tree", "in-switch"):
        local, network = local * protocol.tree_share, network * protocol.tree_share
    if algorithm == "direct":
        network *= nic.point_to_point_efficiency
    return _Costs(
        launch_s=scale_up.launch_latency * protocol.launch,
        local_step_s=scale_up.latency * protocol.local_step,
        network_step_s=nic.latency * protocol.network_step,
        peer_s=nic.peer_overhead,
        local_share=local,
        network_share=network,
        own_copy=protocol.own_copy,
    )
