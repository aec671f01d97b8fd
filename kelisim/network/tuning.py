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
# NVIDIA/nccl 5067397c, src/graph/tuning.cc: without flags, a step waits for three posts to the NIC.
_POSTS_PER_FENCE = 3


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
    max_rate: float = inf


def tuner_for(fabric: Fabric, shape: Shape, group: Ints) -> "Tuner":
    """The tuner of a group, shared by all the groups that look the same to the library."""
    spec = fabric.spec
    if "as seen" not in fabric.memo:
        topology = Topology.read("switch") if spec.topology.is_switched else spec.topology
        fabric.memo["as seen"] = Fabric(replace(spec, topology=topology, slow_links=()))
    anywhere = spec.topology.is_switched or shape.nodes == 1
    key = (shape.cells, (group % spec.devices_per_node if anywhere else group).tobytes())
    if key not in fabric.memo:
        if anywhere:
            nodes = np.arange(shape.nodes).repeat(shape.cells) % spec.nodes
            group = group % spec.devices_per_node + nodes * spec.devices_per_node
        fabric.memo[key] = Tuner(spec, fabric.memo["as seen"], shape, group)
    tuner: Tuner = fabric.memo[key]
    return tuner


class Tuner:
    """Prices one group on `as_seen`: the fabric, as far as the library knows it."""

    def __init__(self, spec: FabricSpec, as_seen: Fabric, shape: Shape, group: Ints) -> None:
        self._spec = spec
        self._as_seen = as_seen
        self._shape = shape
        self._group = group
        # One kernel moves all that a rank sends, at the most as fast as it does inside a node.
        self._fastest_kernel = 0.0
        if spec.scale_up.bandwidth and not spec.lossless:
            rate = spec.scale_up.bandwidth * spec.achieved(spec.scale_up.efficiency)
            self._fastest_kernel = 1 / rate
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
            kernel = max(local, self._fastest_kernel) if local else 0.0
            paced = max(
                kernel * copying / costs.local_share,
                network / costs.network_share,
                1 / costs.max_rate,
            )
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
        """Seconds for each byte sent, on the busiest link between a node's devices, and beyond."""
        if route not in self._busiest:
            traffic, links = Traffic(self._as_seen), self._as_seen.links
            route(traffic, self._shape, self._group[None])
            pattern = traffic.loads.pattern()
            seconds = pattern.weights / links.capacity(pattern.links)
            inside = self._as_seen.inside_links
            a, b = np.searchsorted(pattern.links, [inside.start, inside.stop])
            local = seconds[a:b].max(initial=0.0)
            other = max(seconds[:a].max(initial=0.0), seconds[b:].max(initial=0.0))
            self._busiest[route] = float(local), float(other)
        return self._busiest[route]


@cache
def _protocols(*, point_to_point: bool) -> tuple[Protocol, ...]:
    every = (Protocol.named(name) for name in Protocol.names())
    return tuple(protocol for protocol in every if protocol.point_to_point == point_to_point)


def _costs(spec: FabricSpec, op: CollectiveOp, algorithm: str, shape: Shape) -> list[_Costs]:
    """One for each protocol that an algorithm can use."""
    scale_up = spec.scale_up
    if spec.lossless:
        return [_Costs(0.0, spec.step_s(0.0), spec.step_s(0.0))]
    if op in ("to_host", "from_host"):  # a copy engine, with no protocol
        return [_Costs(scale_up.launch_latency)]
    protocols = _protocols(point_to_point=algorithm == "direct")
    if algorithm != "in-switch":
        return [_protocol_costs(spec, protocol, algorithm, shape) for protocol in protocols]
    simple = next(protocol for protocol in protocols if not protocol.flagged)
    costs = _protocol_costs(spec, simple, algorithm, shape)
    if shape.per_node == 1 or not algorithms.reduces_inside(spec):
        return [costs]
    share = scale_up.switch_efficiency
    return [replace(costs, launch_s=scale_up.switch_latency, local_step_s=0, local_share=share)]


def _protocol_costs(spec: FabricSpec, protocol: Protocol, algorithm: str, shape: Shape) -> _Costs:
    scale_up, nic = spec.scale_up, spec.nic
    local = protocol.local_share * (scale_up.low_latency_efficiency if protocol.flagged else 1.0)
    network = protocol.network_share
    local_step_s = scale_up.latency * protocol.local_step
    if algorithm in ("tree", "in-switch"):
        local, network = local * protocol.tree_share, network * protocol.tree_share
    elif algorithm == "direct":
        network *= nic.point_to_point_efficiency
    elif algorithm == "ring" and shape.nodes > 1:
        posts = 1 if protocol.flagged else _POSTS_PER_FENCE
        local_step_s = max(local_step_s, posts * nic.post_overhead)
    ceiling = protocol.network_ceiling if shape.nodes > 1 else None
    return _Costs(
        launch_s=scale_up.launch_latency * protocol.launch,
        local_step_s=local_step_s,
        network_step_s=nic.latency * protocol.network_step,
        peer_s=nic.peer_overhead,
        local_share=local,
        network_share=network,
        own_copy=protocol.own_copy,
        max_rate=ceiling * spec.efficiency if ceiling else inf,
    )
