"""Who sends to whom in the algorithms' phases, for each byte that a rank sends."""

import numpy as np

from kelisim.network.groups import Shape
from kelisim.network.links import Ints
from kelisim.network.traffic import Traffic, following


def ring(traffic: Traffic, shape: Shape, rows: Ints) -> None:
    """Many rings at once: each member is where one of them leaves its node, so all NICs work."""
    if shape.nodes == 1:
        traffic.circulate(rows, 1.0)
    else:
        _through_nodes(traffic, shape, rows, shape.members)


def chain(traffic: Traffic, shape: Shape, rows: Ints) -> None:
    """Rings that stop before they return to the first node."""
    if shape.nodes > 1:
        _through_nodes(traffic, shape, rows, shape.members - shape.cells[-1])
    elif traffic.fabric.spec.scale_up.topology.is_switched:
        traffic.send(rows[:, :-1], rows[:, 1:], 1.0)
    else:
        traffic.circulate(rows, 1.0)


def _through_nodes(traffic: Traffic, shape: Shape, rows: Ints, senders: int) -> None:
    if shape.is_even:
        k = shape.per_node
        traffic.circulate(shape.in_nodes(rows), (k - 1) / k)
        ahead = np.concatenate([rows[:, k:], rows[:, :k]], axis=1)
        traffic.send(rows[:, :senders], ahead[:, :senders], 1 / k)
        return
    cells = np.array(shape.cells)
    starts = cells.cumsum() - cells
    for k in sorted(set(shape.cells)):
        columns = starts[cells == k, None] + np.arange(k)
        traffic.circulate(rows[:, columns].reshape(-1, k), (k - 1) / k)
    # A ring is cut into as many parts as it takes to load both nodes' members evenly.
    after = np.roll(np.arange(shape.nodes), -1)
    parts = np.lcm(cells, cells[after]) * (starts < senders)
    cell = np.arange(shape.nodes).repeat(parts)
    part = np.arange(len(cell)) - (parts.cumsum() - parts)[cell]
    sources = starts[cell] + part % cells[cell]
    targets = starts[after[cell]] + part % cells[after[cell]]
    traffic.send(rows[:, sources], rows[:, targets], np.tile(1 / parts[cell], len(rows)))


def ring_in_node(traffic: Traffic, shape: Shape, rows: Ints) -> None:
    traffic.circulate(shape.in_nodes(rows), 1.0)


def ring_on_rail(traffic: Traffic, shape: Shape, rows: Ints) -> None:
    shift(traffic, shape, shape.on_rails(rows))


def everyone(traffic: Traffic, shape: Shape, rows: Ints) -> None:
    traffic.exchange(rows, 1 / (rows.shape[1] - 1))


def everyone_in_node(traffic: Traffic, shape: Shape, rows: Ints) -> None:
    everyone(traffic, shape, shape.in_nodes(rows))


def everyone_on_rail(traffic: Traffic, shape: Shape, rows: Ints) -> None:
    everyone(traffic, shape, shape.on_rails(rows))


def from_root(traffic: Traffic, shape: Shape, rows: Ints) -> None:
    others = shape.members - 1
    traffic.send(rows[:, :1].repeat(others, axis=1), rows[:, 1:], 1 / others)


def swap(traffic: Traffic, shape: Shape, rows: Ints, distance: int) -> None:
    traffic.send(rows, rows[:, np.arange(shape.members) ^ distance], 1.0)


def pairs(traffic: Traffic, shape: Shape, rows: Ints) -> None:
    traffic.send(rows[:, 0], rows[:, 1], 1.0)


def shift(traffic: Traffic, shape: Shape, rows: Ints) -> None:
    traffic.send(rows, following(rows), 1.0)


def to_host(traffic: Traffic, shape: Shape, rows: Ints) -> None:
    traffic.host(rows, 1.0, outward=True)


def from_host(traffic: Traffic, shape: Shape, rows: Ints) -> None:
    traffic.host(rows, 1.0, outward=False)


def _binary_tree(members: int) -> tuple[Ints, Ints]:
    """Children and their parents, numbered in order so that odd members are leaves.

    The two trees are those of Sanders, Speck and Traeff, as NCCL lays them.
    """
    children = np.arange(1, members)
    lowest_bit = children & -children
    parents = (children ^ lowest_bit) | (lowest_bit << 1)
    return children, np.where(parents < members, parents, children ^ lowest_bit)


def _two_trees(members: int) -> tuple[Ints, Ints]:
    """A tree, and its mirror image or shift, whose inner members are the first one's leaves."""
    children, parents = (
        np.concatenate([side, (side + 1) % members if members % 2 else members - 1 - side])
        for side in _binary_tree(members)
    )
    return children, parents


def tree_fan(members: int) -> float:
    """What the busiest member of `double_tree` sends, for each byte that is reduced."""
    edges = np.bincount(np.concatenate(_two_trees(members)), minlength=1)
    return float(edges.max()) / 2


def double_tree(traffic: Traffic, rows: Ints, weight: float) -> None:
    """Each row reduces up two trees and broadcasts down them."""
    if rows.shape[1] > 1:
        children, parents = _two_trees(rows.shape[1])
        both_ways = np.concatenate([children, parents]), np.concatenate([parents, children])
        traffic.send(rows[:, both_ways[0]], rows[:, both_ways[1]], weight / 2)


def tree_broadcast(traffic: Traffic, shape: Shape, rows: Ints) -> None:
    """The first node feeds two trees over the others, each with half of the data."""
    k, rails = shape.per_node, shape.on_rails(rows)
    traffic.circulate(shape.in_nodes(rows), (k - 1) / k)
    if shape.nodes > 1:
        # Member 0 of a tree has one child, so without it the rest are a tree too.
        children, parents = _binary_tree(shape.nodes)
        others = shape.nodes - 1
        twin = np.arange(others, 0, -1) if others % 2 == 0 else np.roll(np.arange(1, others + 1), 1)
        twin = np.concatenate([[0], twin])
        sources = np.concatenate([parents, twin[parents]])
        targets = np.concatenate([children, twin[children]])
        traffic.send(rails[:, sources], rails[:, targets], 0.5 / k)
