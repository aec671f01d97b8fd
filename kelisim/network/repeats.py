"""Routes traffic once for all the places where it repeats, such as every stage of a pipeline."""

from dataclasses import dataclass
from math import lcm

import numpy as np

from kelisim.network.algorithms import Route
from kelisim.network.fabric import Fabric
from kelisim.network.groups import Shape
from kelisim.network.links import Ints, Pattern
from kelisim.network.traffic import Traffic


@dataclass(frozen=True)
class Routed:
    pattern: Pattern
    detour_s: float
    """The latency that its longest route has beyond the shortest possible."""


def routed(fabric: Fabric, route: Route, shape: Shape, rows: Ints) -> Routed:
    """The loads of groups; moved from those of like groups elsewhere, if there have been any."""
    per_node = fabric.spec.devices_per_node
    tiers, origin = _origin(fabric, shape, int(rows.min()) // per_node, int(rows.max()) // per_node)
    key = (route, shape.cells, tiers, (rows - origin * per_node).tobytes())
    if key not in fabric.memo:
        traffic = Traffic(fabric)
        route(traffic, shape, rows)
        pattern = traffic.loads.pattern()
        fabric.memo[key] = origin, pattern, traffic.loads.detour_s, fabric.links.per_bank(pattern)
    first_origin, pattern, detour_s, per_bank = fabric.memo[key]
    if origin != first_origin:
        offsets = _offsets(fabric, origin) - _offsets(fabric, first_origin)
        pattern = Pattern(pattern.links + offsets.repeat(per_bank), pattern.weights)
    return Routed(pattern, detour_s)


def _origin(fabric: Fabric, shape: Shape, first: int, last: int) -> tuple[int, int]:
    """How many tiers the traffic among nodes `first` to `last` may climb, and where it starts.

    That is the nearest node, at or before `first`, from which those tiers look as from node 0.
    """
    if shape.nodes == 1:
        return 0, first
    if fabric.direct:
        return 1, 0
    nics, period, climbed = fabric.spec.nics_per_node, 1, 1
    for level in fabric.nics.tiers[1:]:
        ends = [first // period * period * nics, (last // period + 1) * period * nics - 1]
        lowest, highest = level.above(np.array(ends)).tolist()
        if lowest == highest:
            break
        period, climbed = lcm(period * nics, level.period) // nics, climbed + 1
    return climbed, first // period * period


def _offsets(fabric: Fabric, node: int) -> Ints:
    """For each bank, how many of its links come before those of a node."""
    key = ("offsets", node)
    if key not in fabric.memo:
        spec = fabric.spec
        above = {
            first: int(level.above(np.array(node * spec.nics_per_node)))
            for level in fabric.nics.tiers[1:]
            for first in (level.up, level.down)
        }
        offsets = [above.get(b.first, b.count // spec.nodes * node) for b in fabric.links.banks]
        fabric.memo[key] = np.array(offsets)
    found: Ints = fabric.memo[key]
    return found
